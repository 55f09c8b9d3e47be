"""`np.linalg` on complex matrices."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from symgrad.base.errors import InputError
from symgrad.frontend.array import asarray
from symgrad.frontend.complex.array import joined, on_nodes
from symgrad.frontend.complex.rules import on_complex, real_call, refusal
from symgrad.frontend.dispatch import MAY_RAISE, implements
from symgrad.frontend.numpy.linalg import EighResult, SlogdetResult
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph.shapes import fixed_int
from symgrad.routines import complex_matrices as matrices
from symgrad.routines.cholesky import cholesky
from symgrad.routines.eig import eig
from symgrad.routines.matrices import square


@on_complex(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return on_nodes("solve", lambda *x: matrices.solve(*map(ComplexNode.of, x)), a, b)


on_complex(np.linalg.inv)(lambda a: on_nodes("inv", matrices.inv, a))
on_complex(np.linalg.det)(lambda a: on_nodes("det", matrices.det, a))
on_complex(np.linalg.slogdet)(lambda a: SlogdetResult(*on_nodes("slogdet", matrices.slogdet, a)))


@on_complex(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    def rule(own: ComplexNode) -> ComplexNode:
        whole = matrices.hermitian(own.map(functools.partial(square, "cholesky")), upper)
        factor = matrices.extracted(cholesky(matrices.embedded(whole)))
        return matrices.adjoint(factor) if upper else factor

    return on_nodes("cholesky", rule, a)


@on_complex(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InputError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return EighResult(*hermitian_eigh(a, UPLO.upper() == "U"))


def hermitian_eigh(a: Any, upper: bool, driver: str = "") -> Any:
    return on_nodes("eigh", lambda own: matrices.eigh(own, upper, driver), a)


on_complex(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


@on_complex(np.linalg.eig)
@implements(np.linalg.eig)
def _eig(a: Any) -> EigResult:
    return EigResult(*on_nodes("eig", eig, a))


on_complex(np.linalg.eigvals)(implements(np.linalg.eigvals)(lambda a: _eig(a).eigenvalues))
MAY_RAISE.update([np.linalg.eig, np.linalg.eigvals])


@on_complex(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    count = fixed_int(n, "The exponent of matrix_power")
    return on_nodes("matrix_power", lambda own: matrices.matrix_power(own, count), a)


def _embedded(a: Any) -> Any:
    return on_nodes(
        "A matrix", lambda own: matrices.embedded(ComplexNode.of(own)), np.atleast_2d(asarray(a))
    )


def through_reals(function: Any, *arrays: Any, **options: Any) -> Any:
    """For a function of matrices that is made of sums, products, adjoints and inverses."""
    reals = [None if a is None else _embedded(a) for a in arrays]
    return on_nodes("A matrix", matrices.extracted, real_call(function, *reals, **options))


on_complex(np.linalg.pinv)(
    lambda a, rcond=None, *, rtol=1e-15: through_reals(np.linalg.pinv, a, rcond=rcond, rtol=rtol)
)
on_complex(np.linalg.matrix_rank)(lambda A, tol=None: np.linalg.matrix_rank(_embedded(A), tol) // 2)


@on_complex(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    twice = np.linalg.svdvals(_embedded(x))
    return (twice[..., ::2] + twice[..., 1::2]) / 2


@on_complex(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise refusal(np.linalg.svd)
    return _svdvals(a)


@on_complex(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    b = asarray(b)
    sides = _embedded(b if b.ndim > 1 else b[:, None])[:, ::2]
    x, residuals, rank, _ = np.linalg.lstsq(_embedded(a), sides, rcond)
    x = joined(x[::2], x[1::2])
    return x if b.ndim > 1 else x[:, 0], residuals, rank // 2, _svdvals(a)


_SPECTRAL: dict[Any, Any] = {2: np.max, -2: np.min, "nuc": np.sum}


def _of_moduli(function: Any, is_matrix: Any) -> None:
    @on_complex(function)
    def norm(x: Any, *args: Any, **options: Any) -> Any:
        named = dict(zip(["ord", "axis", "keepdims"], args)) | options
        x = asarray(x)
        if named.get("ord") in _SPECTRAL and is_matrix(x, named.get("axis")):
            axes = tuple(named.get("axis") or (-2, -1))
            size = _SPECTRAL[named["ord"]](_svdvals(np.moveaxis(x, axes, (-2, -1))), axis=-1)
            return np.expand_dims(size, axes) if named.get("keepdims") else size
        return function(abs(x), **named)


_of_moduli(np.linalg.norm, lambda x, axis: (x.ndim if axis is None else np.size(axis)) == 2)
_of_moduli(np.linalg.vector_norm, lambda *_: False)
_of_moduli(np.linalg.matrix_norm, lambda *_: True)


@on_complex(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    size = functools.partial(np.linalg.matrix_norm, ord=2 if p is None else p)
    return (
        size(x) / size(x, ord=-(p or 2)) if p in (None, 2, -2) else size(x) * size(np.linalg.inv(x))
    )
