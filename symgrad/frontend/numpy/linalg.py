"""The functions of `np.linalg` that factorise, on symbolic arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.dispatch import MAY_RAISE, implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.norms import norm
from symgrad.frontend.numpy.products import matmul
from symgrad.frontend.numpy.shaping import moveaxis, ravel, reshape
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import fixed_int
from symgrad.routines.cholesky import cholesky
from symgrad.routines.determinant import det, slogdet
from symgrad.routines.eigh import are_eigenvectors, eigh
from symgrad.routines.matrices import by_rows, matrix, part, poison, square, symmetric, transposed
from symgrad.routines.qr import qr
from symgrad.routines.solve import inv, matrix_power, solve
from symgrad.routines.svd import svd

_RAISING = "cholesky inv solve eigh eigvalsh svd svdvals pinv lstsq tensorinv tensorsolve"
MAY_RAISE.update(getattr(np.linalg, name) for name in _RAISING.split())


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


implements(np.linalg.solve)(lambda a, b: solve(as_node(a), as_node(b)))
implements(np.linalg.det)(lambda a: det(as_node(a)))


@implements(np.linalg.inv)
def _inv(a: Any) -> Node:
    """Orthogonal and diagonal matrices need no solve, through which `derive.spectra` cannot see."""
    if are_eigenvectors(a := square("inv", as_node(a))):
        return transposed(a)
    *at, i, j = g.axes(a.shape)
    entry = g.peek(g.element(a))
    if entry.op is g.Op.SELECT and entry.args[::2] == (g.equal(i, j), g.ZERO):
        own = g.read(a, [*at, i, i])
        scale = g.stored(poison(g.reduce("any", [i], g.equal(own, 0.0))))
        return g.build(a.shape, g.select(g.equal(i, j), 1 / own, g.ZERO) * scale)
    return inv(a)


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*slogdet(as_node(a)))


@implements(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Node:
    return cholesky(as_node(a), bool(upper))


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InputError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return EighResult(*eigh(as_node(a), UPLO.upper() == "U"))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Node:
    return _eigh(a, UPLO).eigenvalues


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Node:
    return matrix_power(as_node(a), fixed_int(n, "The exponent of matrix_power"))


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    # The signs of the vectors of a symmetric matrix are not NumPy's, which takes them from `eigh`.
    u, values, v = svd(_read(a, "svd", hermitian), bool(full_matrices and compute_uv))
    return SVDResult(u, values, transposed(v)) if compute_uv else values


implements(np.linalg.svdvals)(lambda x: svd(as_node(x))[1])


def _read(a: Any, name: str, hermitian: bool) -> Node:
    return symmetric(square(name, as_node(a))) if hermitian else matrix(name, as_node(a))


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(
            f'np.linalg.qr takes mode "reduced", "complete" or "r", not {mode!r}.'
        )
    q, r = qr(as_node(a), mode == "complete")
    return r if mode == "r" else QRResult(q, r)


class Truncated:
    """The singular values of a matrix that are above `atol + rtol * largest`, and their vectors."""

    def __init__(self, a: Node, rtol: Any = None, atol: Any = 0.0) -> None:
        self.u, self.values, self.v = svd(a)
        *at, k = g.axes(self.values.shape)
        rtol = EPSILON * g.imax(*a.shape[-2:]) if rtol is None else as_node(rtol)
        fit = Fit("A tolerance", a)
        for own in (rtol, atol := as_node(atol)):
            fit.broadcast_to(own.shape, a.shape[:-2])
        least = part(atol, at) + part(rtol, at) * g.read(self.values, [*at, 0])
        is_kept = fit.checked(g.element(self.values) > least)
        self.rank = g.build(a.shape[:-2], g.reduce("sum", [k], g.to_int(is_kept)))
        self._inverses = g.select(is_kept, 1 / g.element(self.values), g.ZERO)

    def times_inverse(self, rows: Node) -> Node:
        """Each column divided by its singular value, or 0 if that is not kept."""
        *at, _, k = g.axes(rows.shape)
        inverses = g.build(self.values.shape, self._inverses)
        return g.build(rows.shape, g.element(rows) * part(inverses, at, k))

    def inverse(self) -> Node:
        return matmul(self.times_inverse(self.v), transposed(self.u))


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Node:
    return Truncated(_read(a, "pinv", hermitian), rtol if rcond is None else rcond).inverse()


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Node:
    a = as_node(A)
    if len(a.shape) < 2:
        return g.to_int(g.reduce("any", g.axes(a.shape), g.to_bool(g.element(a))))
    tolerances = (rtol, 0.0) if tol is None else (0.0, tol)
    return Truncated(_read(a, "matrix_rank", hermitian), *tolerances).rank


def least_squares(a: Node, b: Node, rtol: Any) -> tuple[Node, Node, Node, Node]:
    """The shortest solution, the sum of squares of each residual, the rank and singular values."""
    fit = Fit("lstsq", a, b)
    if len(a.shape) != 2 or len(b.shape) not in (1, 2):
        raise fit.error("it takes one matrix, and a vector or a matrix as the right side")
    (m, n), own = a.shape, Truncated(matrix("lstsq", a), rtol)
    solved = lambda rows: matmul(own.times_inverse(matmul(rows, own.u)), transposed(own.v))
    x = by_rows(fit, m, b, solved)
    *_, i = at = g.axes((*b.shape[1:], m))
    residual = g.read(b, at[::-1]) - g.read(matmul(a, x), at[::-1])
    message = (
        "lstsq gives no residuals for a matrix that is not tall or not of full rank. "
        "Compute them as b - a @ x."
    )
    total = g.reduce("sum", [i], g.powi(residual, 2))
    total = g.require((m > n) & g.equal(own.rank, n), total, g.Diagnostic("shape", message))
    return x, g.build(b.shape[1:], total), own.rank, own.values


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Node, ...]:
    a = as_node(a)
    if rcond is not None:  # As in LAPACK.
        rcond = mapped(lambda x: g.select((x > 0) & (x < 1), x, EPSILON / 2), as_node(rcond))
    x, residuals, *rest = least_squares(a, as_node(b), rcond)
    residuals = ravel(residuals)
    count = residuals.shape[0] * g.imin(g.pos(a.shape[0] - a.shape[1]), 1)
    return x, g.tabulate([count], lambda k: g.read(residuals, [k])), *rest


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Node:
    a = matrix("cond", as_node(x))
    if p in (None, 2, -2):
        return mapped(g.div, norm(a, p or 2, (-2, -1)), norm(a, -(p or 2), (-2, -1)))
    size, inverse = norm(a, p, (-2, -1)), norm(inv(a), p, (-2, -1))
    return mapped(lambda x, y: g.select(g.isnan(y) & ~g.isnan(x), np.inf, x * y), size, inverse)


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Node:
    shape, ind = as_node(a).shape, fixed_int(ind, "ind")
    flat = reshape(a, (g.volume(shape[:ind]), g.volume(shape[ind:])))
    return reshape(inv(flat), (*shape[ind:], *shape[:ind]))


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Node:
    a = as_node(a) if axes is None else moveaxis(a, axes, tuple(range(-len(axes), 0)))
    rank = len(as_node(b).shape)
    flat = reshape(a, (g.volume(a.shape[:rank]), g.volume(a.shape[rank:])))
    return reshape(solve(flat, ravel(b)), a.shape[rank:])
