"""Rules for `scipy.linalg`, like those for NumPy's functions. They are not read.

Their parameters are SciPy's. Those for overwriting, checks and work space change nothing here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.linalg as la

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.complex.linalg import through_reals
from symgrad.frontend.complex.rules import on_complex
from symgrad.frontend.dispatch import MAY_RAISE, implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.diagonals import diag
from symgrad.frontend.numpy.linalg import Truncated, least_squares
from symgrad.frontend.numpy.norms import norm
from symgrad.frontend.numpy.products import matmul
from symgrad.frontend.numpy.shaping import with_rank
from symgrad.frontend.python.scipy import banded_eigenvalues, complex_linalg, null_space  # noqa: F401
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import fixed_int
from symgrad.routines.cholesky import cholesky
from symgrad.routines.determinant import det
from symgrad.routines.eigh import eigh
from symgrad.routines.frechet import expm, logm, real_power
from symgrad.routines.lu_factor import lu_factor, lu_solve
from symgrad.routines.matrices import (
    broadcast_call,
    by_rows,
    eye,
    matrix,
    part,
    square,
    symmetric,
    transposed,
)
from symgrad.routines.qr import qr
from symgrad.routines.riccati import Riccati, riccati
from symgrad.routines.solve import matrix_power, solve
from symgrad.routines.solve_banded import solve_banded
from symgrad.routines.solve_triangular import SolveTriangular
from symgrad.routines.svd import svd
from symgrad.routines.sylvester import stein, sylvester

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def _raising(function: Any) -> Callable[[_Rule], _Rule]:
    """`implements`, for a function that raises where the rule gives NaN."""
    MAY_RAISE.add(function)
    return implements(function)


def _refuse(function: str, option: str, way_out: str) -> UnsupportedError:
    return UnsupportedError(f"scipy.linalg.{function} does not take {option} here. {way_out}")


def _from_triangle(name: str, a: Any, lower: bool) -> Node:
    a = square(name, as_node(a))
    return symmetric(a if lower else transposed(a))


def _is_transposed(trans: Any) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InputError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}.')
    return trans not in (0, "N")


# Solves


@_raising(la.solve_triangular)
def _triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Node:  # fmt: skip
    fit = Fit("solve_triangular", a := as_node(a), b := as_node(b))
    a = square(fit.operation, a)
    routine = SolveTriangular(bool(lower), _is_transposed(trans), bool(unit_diagonal))
    return by_rows(fit, a.shape[-1], b, lambda x: broadcast_call(routine, fit, (a, 2), (x, 2))[0])


@_raising(la.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Node:
    return cholesky(with_rank(a, 2), not lower)


@_raising(la.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Node, bool]:
    return _cholesky(a, lower), lower


@_raising(la.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Node:
    factor, lower = c_and_lower
    fit = Fit("cho_solve", factor := as_node(factor), b := as_node(b))
    factor = square(fit.operation, factor)

    def solved(rows: Node) -> Node:
        for transpose in (not lower, bool(lower)):
            routine = SolveTriangular(bool(lower), transpose)
            [rows] = broadcast_call(routine, fit, (factor, 2), (rows, 2))
        return rows

    return by_rows(fit, factor.shape[-1], b, solved)


@_raising(la.solve)
def _solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: Any = None, transposed: bool = False,
) -> Node:  # fmt: skip
    a, b = square("solve", with_rank(a, 2)), with_rank(b, 1)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cho_factor(a, lower), b)
    if assume_a in ("upper triangular", "lower triangular"):
        return _triangular(a, b, int(transposed), assume_a == "lower triangular")
    *at, i, j = g.axes(a.shape)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle("solve", a, lower)
    elif half := {"diagonal": 1, "tridiagonal": 2}.get(assume_a):
        a = g.build(a.shape, g.select((i - j < half) & (j - i < half), g.element(a), g.ZERO))
    elif assume_a not in (None, "gen", "general", "banded"):
        raise InputError(f"{assume_a!r} is no structure that scipy.linalg.solve knows.")
    return solve(g.build(a.shape, g.read(a, [*at, j, i])) if transposed else a, b)


@_raising(la.inv)
def _inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: Any = None,
    lower: bool = False,
) -> Node:  # fmt: skip
    a = square("inv", as_node(a))
    return _solve(a, eye(a.shape[-1]), lower, assume_a=assume_a)


@implements(la.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Node:
    return det(as_node(a))


@_raising(la.lu_factor)
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Node, Node]:
    return lu_factor(as_node(a))


@_raising(la.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Node:
    factors, pivots = map(as_node, lu_and_piv)
    return lu_solve(factors, pivots, as_node(b), _is_transposed(trans))


@_raising(la.solve_banded)
def _solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False,
    check_finite: bool = True,
) -> Node:  # fmt: skip
    below, above = (fixed_int(count, "The number of diagonals") for count in l_and_u)
    fit = Fit("solve_banded", ab := matrix("solve_banded", as_node(ab)), b := as_node(b))
    ab = fit.resized(ab, (*ab.shape[:-2], g.integer(below + above + 1), ab.shape[-1]))

    def entry(*at: Node) -> Node:
        *batch, i, j = at
        is_stored = (i - j <= below) & (j - i <= above)
        return g.select(is_stored, g.read(ab, [*batch, above + i - j, j]), g.ZERO)

    return solve_banded(fit, entry, (*ab.shape[:-2], ab.shape[-1]), max(below, above), b)


@_raising(la.solveh_banded)
def _solveh_banded(
    ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, lower: bool = False,
    check_finite: bool = True,
) -> Node:  # fmt: skip
    fit = Fit("solveh_banded", ab := matrix("solveh_banded", as_node(ab)), b := as_node(b))
    half = fixed_int(Array(ab).shape[-2], "The number of diagonals") - 1

    def entry(*at: Node) -> Node:
        low, high = g.imin(*at[-2:]), g.imax(*at[-2:])
        return g.read(ab, [*at[:-2], *((high - low, low) if lower else (half + low - high, high))])

    return solve_banded(fit, entry, (*ab.shape[:-2], ab.shape[-1]), half, b)


@_raising(la.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Node:
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    return solve(_toeplitz(*sides), as_node(b))


@_raising(la.lstsq)
def _lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, lapack_driver: Any = None,
) -> tuple[Any, ...]:  # fmt: skip
    a = as_node(a)
    x, residuals, rank, values = least_squares(a, as_node(b), EPSILON if cond is None else cond)
    if lapack_driver == "gelsy" or (a.shape[0] > a.shape[1]) is g.FALSE:
        residuals = g.build([0], g.ZERO)
    return x, residuals, rank, None if lapack_driver == "gelsy" else values


@_raising(la.pinv)
def _pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    own = Truncated(matrix("pinv", as_node(a)), rtol, 0.0 if atol is None else atol)
    return (own.inverse(), own.rank) if return_rank else own.inverse()


@_raising(la.pinvh)
def _pinvh(
    a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    return _pinv(_from_triangle("pinvh", a, lower), atol=atol, rtol=rtol, return_rank=return_rank)


_raising(la.solve_sylvester)(lambda a, b, q: sylvester(as_node(a), as_node(b), as_node(q)))


@_raising(la.solve_continuous_lyapunov)
def _lyapunov(a: Any, q: Any) -> Node:
    return sylvester(a := with_rank(a, 2), a, with_rank(q, 2), turn_b=True)


@_raising(la.solve_discrete_lyapunov)
def _discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Node:
    return stein(with_rank(a, 2), with_rank(q, 2))


def _riccati(function: Any) -> None:
    @_raising(function)
    def real(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Node:
        a, b, q, r = (with_rank(x, 2) for x in (a, b, q, r))
        routine = Riccati(function is la.solve_discrete_are, bool(balanced))
        s = None if s is None else with_rank(s, 2)
        if e is None:
            return riccati(routine, a, b, q, r, s)
        # It is an equation without `e` for `e.T @ x @ e`.
        e = with_rank(e, 2)
        x = riccati(routine, solve(e, a), solve(e, b), q, r, s)
        return symmetric(solve(transposed(e), transposed(solve(transposed(e), x))))

    @on_complex(function)
    def in_parts(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Any:
        x = through_reals(function, a, b, q, r, e, s, balanced=balanced)
        return (x + x.mT.conj()) / 2


_riccati(la.solve_continuous_are)
_riccati(la.solve_discrete_are)


# Decompositions


@_raising(la.eigh)
def _eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False,
    overwrite_a: bool = False, overwrite_b: bool = False, type: int = 1, check_finite: bool = True,
    subset_by_index: Any = None, subset_by_value: Any = None, driver: Any = None,
) -> Any:  # fmt: skip
    if subset_by_value is not None:
        raise _refuse("eigh", "subset_by_value", "Use subset_by_index, or np.where on all values.")
    if b is None:
        values, vectors = eigh(as_node(a), not lower, "" if eigvals_only else driver or "evr")
    else:
        if type not in (1, 2, 3):
            raise InputError(f"type must be 1, 2 or 3, not {type!r}.")
        # With `b == factor @ factor.T`, it is an ordinary problem. The vectors are turned back by a
        # product, through which `derive.spectra` can see.
        a, factor = _from_triangle("eigh", a, lower), cholesky(_from_triangle("eigh", b, lower))
        inverse = _triangular(factor, eye(factor.shape[-1]), lower=True)
        turn = inverse if type == 1 else transposed(factor)
        values, vectors = eigh(matmul(matmul(turn, a), transposed(turn)), not lower)
        vectors = matmul(factor if type == 3 else transposed(inverse), vectors)
    if subset_by_index is not None:
        first, last = (fixed_int(k, "subset_by_index") for k in subset_by_index)
        fit = Fit("eigh", values)
        fit.need(g.boolean(0 <= first <= last) & (last < values.shape[-1]), "no such subset")
        values, vectors = (
            fit.tabulate(
                (*x.shape[:-1], last + 1 - first),
                lambda *at, x=x: g.read(x, [*at[:-1], at[-1] + first]),
            )
            for x in (values, vectors)
        )
    return values if eigvals_only else (values, vectors)


_raising(la.eigvalsh)(lambda a, b=None, **options: _eigh(a, b, eigvals_only=True, **options))


@on_complex(la.eig)
@_raising(la.eig)
def _eig(
    a: Any, b: Any = None, left: bool = False, right: bool = True, overwrite_a: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Any:  # fmt: skip
    if left or b is not None:
        way_out = "Use eig(a.T) for left vectors, and eig(solve(b, a)) for a pair of matrices."
        raise _refuse("eig", "left=True" if left else "b", way_out)
    values, vectors = np.linalg.eig(asarray(a))
    return (values, vectors) if right else values


@on_complex(la.eigvals)
@_raising(la.eigvals)
def _eigvals(a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _eig(a, b, right=False)


@_raising(la.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False,
    check_finite: bool = True, lapack_driver: str = "gesdd",
) -> Any:  # fmt: skip
    u, values, v = svd(as_node(a), bool(full_matrices and compute_uv), lapack_driver)
    return (u, values, transposed(v)) if compute_uv else values


_raising(la.svdvals)(lambda a, overwrite_a=False, check_finite=True: svd(as_node(a))[1])


@_raising(la.qr)
def _qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full",
    pivoting: bool = False, check_finite: bool = True,
) -> tuple[Node, ...]:  # fmt: skip
    if pivoting or mode not in ("full", "economic", "r"):
        raise _refuse("qr", "pivoting" if pivoting else f"mode={mode!r}", "Leave it out.")
    return qr(as_node(a), mode != "economic")[mode == "r" :]


@_raising(la.polar)
def _polar(a: Any, side: str = "right") -> tuple[Node, Node]:
    if side not in ("left", "right"):
        raise InputError(f'side must be "left" or "right", not {side!r}.')
    u, values, v = svd(as_node(a))
    own = v if side == "right" else u
    *at, _, k = g.axes(own.shape)
    stretched = g.build(own.shape, g.element(own) * part(values, at, k))
    return matmul(u, transposed(v)), matmul(stretched, transposed(own))


@_raising(la.orthogonal_procrustes)
def _procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Node, Node]:
    product = matmul(transposed(matrix("orthogonal_procrustes", as_node(A))), B)
    return _polar(product)[0], norm(product, "nuc", (-2, -1))


@implements(la.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Node:
    return norm(a, ord, axis, keepdims)


# Functions of a matrix

implements(la.expm)(lambda A: expm(with_rank(A, 2)))
_raising(la.logm)(lambda A: logm(with_rank(A, 2)))
_raising(la.sqrtm)(lambda A: real_power(with_rank(A, 2), g.real(0.5)))


@_raising(la.fractional_matrix_power)
def _fractional_power(A: Any, t: Any) -> Node:
    a, exponent = square("fractional_matrix_power", as_node(A)), g.to_real(as_node(t))
    if exponent.shape:
        raise Fit("fractional_matrix_power", exponent).error("the exponent must be a number")
    if exponent.op is g.Op.CONST and exponent.value.is_integer():
        return matrix_power(a, int(exponent.value))
    return real_power(a, exponent)


# Constructors


def _vectors(name: str, *given: Any) -> tuple[list[Node], g.Shape, Fit]:
    """Along the last axis, and the batch that they broadcast to."""
    fit = Fit(name, *(nodes := [with_rank(x, 1) for x in given]))
    return nodes, fit.broadcast([x.shape[:-1] for x in nodes]), fit


@implements(la.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Node:
    (c, r), batch, fit = _vectors("toeplitz", c, c if r is None else r)
    *at, i, j = g.axes(shape := (*batch, c.shape[-1], r.shape[-1]))
    return g.build(shape, fit.checked(g.select(j <= i, part(c, at, i - j), part(r, at, j - i))))


@implements(la.hankel)
def _hankel(c: Any, r: Any = None) -> Node:
    (c, last), batch, fit = _vectors("hankel", c, c if r is None else r)
    *at, i, j = g.axes(shape := (*batch, m := c.shape[-1], last.shape[-1]))
    rest = g.zero(c.dtype) if r is None else part(last, at, i + j - m + 1)
    return g.build(shape, fit.checked(g.select(i + j < m, part(c, at, i + j), rest)))


@implements(la.circulant)
def _circulant(c: Any) -> Node:
    c = with_rank(c, 1)
    *at, i, j = g.axes(shape := (*c.shape, n := c.shape[-1]))
    return g.build(shape, g.select(j <= i, part(c, at, i - j), part(c, at, i - j + n)))


@implements(la.companion)
def _companion(a: Any) -> Node:
    [a], batch, fit = _vectors("companion", a)
    fit.need(a.shape[-1] >= 2, "it needs two coefficients or more")
    *at, i, j = g.axes(shape := (*batch, *[g.pos(a.shape[-1] - 1)] * 2))
    first = -g.to_real(part(a, at, j + 1)) / part(a, at, 0)
    return g.build(shape, fit.checked(g.select(g.equal(i, 0), first, g.to_real(g.equal(i, j + 1)))))


@implements(la.diagsvd)
def _diagsvd(s: Any, M: Any, N: Any) -> Node:
    fit = Fit("diagsvd", s := as_node(s))
    shape = fit.shape((M, N))
    entries = diag(fit.resized(s, (g.imin(*shape),)))
    return fit.tabulate(shape, lambda i, j: g.select(g.equal(i, j), g.read(entries, [i, i]), 0))


@implements(la.block_diag)
def _block_diag(*arrs: Any) -> Node:
    fit = Fit("block_diag", *(blocks := [with_rank(x, 2) for x in arrs]))
    batch = fit.broadcast([x.shape[:-2] for x in blocks])
    sizes = [sum([x.shape[axis] for x in blocks], g.integer(0)) for axis in (-2, -1)]
    *at, i, j = g.axes(shape := (*batch, *sizes))
    entry = g.FALSE
    for block in blocks:
        entry = g.select(g.in_range([i, j], block.shape[-2:]), part(block, at, i, j), entry)
        i, j = i - block.shape[-2], j - block.shape[-1]
    return g.build(shape, fit.checked(entry))
