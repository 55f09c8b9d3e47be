"""`scipy.linalg` on complex matrices, by `np.linalg` or by its own rules for real ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la

from symgrad.frontend.array import asarray
from symgrad.frontend.complex.array import joined, parts
from symgrad.frontend.complex.linalg import hermitian_eigh, through_reals
from symgrad.frontend.complex.rules import on_complex, real_call, refusal


def _hermitian(a: Any, lower: bool) -> Any:
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + half.conj().mT + np.tril(np.triu(asarray(a).real))


def _turned(a: Any, trans: Any) -> Any:
    return {"N": a, "T": a.mT, "C": a.mT.conj()}["NTC"[trans] if type(trans) is int else trans]


@on_complex(la.solve_triangular)
def _triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *_: Any,
    **__: Any,
) -> Any:
    a = asarray(a)
    own = np.tril(a, -unit_diagonal) if lower else np.triu(a, +unit_diagonal)
    return np.linalg.solve(_turned(own + _eye(a) if unit_diagonal else own, trans), b)


def _eye(a: Any) -> Any:
    return real_call(np.eye, a.shape[-1])


@on_complex(la.solve)
def _solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: Any = None, transposed: bool = False,
) -> Any:  # fmt: skip
    a = asarray(a)
    if transposed or assume_a in ("diagonal", "tridiagonal"):
        raise refusal(la.solve)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, lower), lower), b)
    if assume_a in ("her", "hermitian"):
        a = _hermitian(a, lower)
    elif assume_a in ("sym", "symmetric"):
        a = np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    elif assume_a in ("upper triangular", "lower triangular"):
        a = np.tril(a) if assume_a == "lower triangular" else np.triu(a)
    return np.linalg.solve(a, b)


@on_complex(la.inv)
def _inv(a: Any, *_: Any, assume_a: Any = None, lower: bool = False, **__: Any) -> Any:
    return _solve(a, _eye(asarray(a)), lower, assume_a=assume_a)


@on_complex(la.cholesky)
def _cholesky(a: Any, lower: bool = False, *_: Any, **__: Any) -> Any:
    return np.linalg.cholesky(a, upper=not lower)


@on_complex(la.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, *_: Any, **__: Any) -> Any:
    factor, lower = c_and_lower
    first, second = ("N", "C") if lower else ("C", "N")
    return _triangular(factor, _triangular(factor, b, first, lower), second, lower)


@on_complex(la.eigh)
def _eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False,
    subset_by_index: Any = None, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, driver: Any = None,
) -> Any:  # fmt: skip
    a, (first, last) = asarray(a), subset_by_index or (0, None)
    kept = slice(first, None if last is None else last + 1)
    if b is not None:
        inverse = np.linalg.inv(np.linalg.cholesky(_hermitian(asarray(b), lower)))
        a = inverse @ _hermitian(a, lower) @ inverse.mT.conj()
    own = driver or ("evr" if b is None else "evd")
    values, vectors = hermitian_eigh(
        a + 0j, not lower, "" if eigvals_only else own.replace("g", "e")
    )
    vectors = vectors if b is None else inverse.mT.conj() @ vectors
    return values[..., kept] if eigvals_only else (values[..., kept], vectors[..., kept])


on_complex(la.eigvalsh)(lambda a, b=None, **options: _eigh(a, b, eigvals_only=True, **options))
on_complex(la.cho_factor)(lambda a, lower=False, *_, **__: (_cholesky(a, lower), lower))
on_complex(la.det)(lambda a, *_, **__: np.linalg.det(a))
on_complex(la.svdvals)(lambda a, *_, **__: np.linalg.svdvals(a))
on_complex(la.norm)(
    lambda a, ord=None, axis=None, keepdims=False, **_: np.linalg.norm(a, ord, axis, keepdims)
)
on_complex(la.pinv)(
    lambda a, *, atol=None, rtol=None: through_reals(la.pinv, a, atol=atol, rtol=rtol)
)
on_complex(la.fractional_matrix_power)(
    lambda A, t: through_reals(la.fractional_matrix_power, A, t=t)
)
on_complex(la.expm)(lambda A: through_reals(la.expm, A))
on_complex(la.logm)(lambda A: through_reals(la.logm, A))
on_complex(la.sqrtm)(lambda A: through_reals(la.sqrtm, A))
on_complex(la.solve_sylvester)(lambda a, b, q: through_reals(la.solve_sylvester, a, b, q))
for _function in la.solve_continuous_lyapunov, la.solve_discrete_lyapunov:
    on_complex(_function)(lambda a, q, *, _function=_function: through_reals(_function, a, q))


def _constructing(function: Any) -> Any:
    @on_complex(function)
    def construct(*arrays: Any) -> Any:
        return joined(*[real_call(function, *own) for own in zip(*map(parts, arrays))])

    return construct


for _function in la.hankel, la.circulant, la.block_diag:
    _constructing(_function)
_toeplitz = _constructing(la.toeplitz)
on_complex(la.toeplitz)(lambda c, r=None: _toeplitz(c, np.conj(c) if r is None else r))


@on_complex(la.solve_banded)
def _solve_banded(l_and_u: Any, ab: Any, b: Any, *_: Any, **__: Any) -> Any:
    """With a block of 2 by 2 for each entry, the bands are twice as wide and one more."""
    (below, above), (real, imag), b = l_and_u, map(asarray, parts(ab)), asarray(b) + 0j
    if real.ndim != 2 or b.ndim > 2:
        raise refusal(la.solve_banded)
    zero = np.zeros_like(real[:1])
    # Between a band's real parts, the columns have imaginary parts below them or above by turns.
    even = np.concatenate([zero, _woven(real, imag)])
    odd = np.concatenate([_woven(-imag, real), zero])
    x = real_call(
        la.solve_banded, (2 * below + 1, 2 * above + 1), _woven(even.T, odd.T).T, _woven(*parts(b))
    )
    return joined(x[::2], x[1::2])


def _woven(a: Any, b: Any) -> Any:
    return np.stack([a, b], 1).reshape(2 * a.shape[0], *a.shape[1:])
