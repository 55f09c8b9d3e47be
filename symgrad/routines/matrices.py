"""What the routines of linear algebra share: views and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.fitting import Fit


def square(name: str, a: Node, dtype: g.DType = g.REAL) -> Node:
    """The operand of the function of this name, as square matrices."""
    fit = Fit(name, a)
    if len(a.shape) < 2:
        raise fit.error("it needs square matrices, in the last two axes")
    n = fit.same(*a.shape[-2:])
    return converted(fit.resized(a, (*a.shape[:-2], n, n)), dtype)


def converted(a: Node, dtype: g.DType) -> Node:
    return g.build(a.shape, g.convert(g.element(a), dtype)) if a.dtype != dtype else a


def part(array: Node, batch: Sequence[Node], *at: Node | int) -> Node:
    """The element `at` of the item at a position in the batch, with NumPy's broadcasting."""
    own = array.shape[: len(array.shape) - len(at)]
    leading = [0 if g.fixed(n) == 1 else i for i, n in zip(batch[len(batch) - len(own) :], own)]
    return g.read(array, [*leading, *at])


def transposed(a: Node) -> Node:
    *batch, rows, columns = a.shape
    return g.tabulate((*batch, columns, rows), lambda *at: part(a, at[:-2], at[-1], at[-2]))


def negated(a: Node) -> Node:
    return g.build(a.shape, -g.element(a))


def matmul(a: Node, b: Node) -> Node:
    """The products of matrices with the same batch."""
    shape = (*a.shape[:-1], b.shape[-1])
    *batch, i, j, k = g.axes((*shape, a.shape[-1]))
    return g.build(shape, g.reduce("sum", [k], part(a, batch, i, k) * part(b, batch, k, j)))


def eye(n: Node) -> Node:
    return g.tabulate((n, n), lambda i, j: g.to_real(g.equal(i, j)))


def lower_triangle(a: Node) -> Node:
    *_, i, j = g.axes(a.shape)
    return g.build(a.shape, g.select(j <= i, g.element(a), g.ZERO))


def folded(a: Node) -> Node:
    """The cotangent of the lower triangle of a symmetric matrix, given that of the whole."""
    i, j = g.axes(a.shape)
    below = g.select(j < i, g.read(a, (i, j)) + g.read(a, (j, i)), g.ZERO)
    return g.build(a.shape, g.select(g.equal(i, j), g.read(a, (i, j)), below))


def poison(failed: Node) -> Node:
    """A factor that is NaN where `failed` holds. A select of the result would have slope 0."""
    return g.select(failed, math.nan, g.ONE)
