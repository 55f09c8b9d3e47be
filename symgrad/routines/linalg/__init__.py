"""Linear algebra on nodes whose last two axes are a matrix, and whose other axes are a batch.

Small matrices of a fixed size become scalar formulas: here if they need no pivoting, and else in
`rewrite.linalg`. All others are calls of LAPACK. Both follow one rule: what does not exist, for a
singular or indefinite matrix, is NaN for that matrix alone.
"""

from __future__ import annotations

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.fitting import Fit, is_unit
from symgrad.routines.linalg import lapack, unrolled
from symgrad.routines.linalg.matrices import eye, matmul, part, transposed


def solve(a: Node, b: Node) -> Node:
    """`x` with `a @ x == b`. As in NumPy, `b` is a vector if it has one axis, else matrices."""
    fit = Fit("solve", a, b)
    a, b = _square("solve", a), _converted(b, g.REAL)
    if not b.shape:
        raise fit.error("the right side must be a vector or a matrix")
    columns = b if len(b.shape) > 1 else g.tabulate((*b.shape, 1), lambda i, _: g.read(b, [i]))
    n = fit.same(a.shape[-1], columns.shape[-2])
    batch = fit.broadcast([a.shape[:-2], columns.shape[:-2]])

    def widened(m: Node, width: Node) -> Node:
        own = [g.integer(1)] * (len(batch) + 2 - len(m.shape)) + list(m.shape[:-2])
        leading = [1 if is_unit(length) else full for length, full in zip(own, batch)]
        return g.tabulate((*leading, n, width), lambda *at: part(m, at[:-2], *at[-2:]))

    a, columns = widened(a, n), widened(columns, columns.shape[-1])
    x = fit.checked(lapack.solve(a, columns, batch))
    return x if len(b.shape) > 1 else g.tabulate(x.shape[:-1], lambda *at: g.read(x, (*at, 0)))


def inv(a: Node) -> Node:
    a = _square("inv", a)
    return solve(a, eye(a.shape[-1]))


def det(a: Node) -> Node:
    a = _square("det", a)
    return (unrolled if unrolled.is_small(a) else lapack).det(a)


def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of the determinant and the logarithm of its magnitude: 0 and -inf if singular."""
    return lapack.slogdet(_square("slogdet", a))


def cholesky(a: Node, upper: bool = False) -> Node:
    """The lower factor, from the lower triangle alone; or the upper from the upper."""
    if upper:
        return transposed(cholesky(transposed(_square("cholesky", a))))
    a = _square("cholesky", a)
    return (unrolled if unrolled.is_small(a) else lapack).cholesky(a)


def eigh(a: Node, upper: bool = False) -> tuple[Node, Node]:
    """The eigenvalues in increasing order and the eigenvectors, from one triangle."""
    a = _square("eigh", a)
    values, vectors, _ = g.call(lapack.Eigh(), [transposed(a) if upper else a], a.shape[:-2])
    return values, vectors


def matrix_power(a: Node, exponent: int) -> Node:
    """By repeated squaring. Integers and Booleans stay what they are, unless it inverts."""
    if exponent < 0:
        return matrix_power(inv(a), -exponent)
    a = _square("matrix_power", a, a.dtype)
    power = None
    for digit in f"{exponent:b}"[::-1]:
        if digit == "1":
            power = a if power is None else _converted(matmul(power, a), a.dtype)
        a = _converted(matmul(a, a), a.dtype)
    return power or g.tabulate(a.shape, lambda *at: g.convert(g.equal(*at[-2:]), a.dtype))


def _converted(a: Node, dtype: g.DType) -> Node:
    return g.build(a.shape, g.convert(g.element(a), dtype)) if a.dtype != dtype else a


def _square(name: str, a: Node, dtype: g.DType = g.REAL) -> Node:
    fit = Fit(name, a)
    if len(a.shape) < 2:
        raise fit.error("it needs square matrices, in the last two axes")
    n = fit.same(*a.shape[-2:])
    return _converted(fit.resized(a, (*a.shape[:-2], n, n)), dtype)
