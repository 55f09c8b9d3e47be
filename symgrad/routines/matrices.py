"""What the routines of linear algebra share: views of matrices, and their entries as formulas."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.fitting import Fit

Rows: TypeAlias = Sequence[Sequence[Node]]

#: The largest matrices that are unrolled. Beyond, compiling costs more than it tends to save.
_LARGEST_UNROLLED = 4
#: The largest that have a closed form. Expansion by minors takes 2**n steps.
_LARGEST_EXPANDED = 8

C_SWAP = """
static void sg_swap(double *a, int64_t i, int64_t j)
{
    double first = a[i];
    a[i] = a[j];
    a[j] = first;
}
"""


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


def is_small(a: Node) -> bool:
    return 0 < (g.fixed(a.shape[-1]) or 0) <= _LARGEST_UNROLLED


def entries(a: Node, at: Sequence[Node]) -> Rows:
    """Those of a small matrix, at a position in the batch."""
    n = a.shape[-1].literal
    return [[part(a, at, i, j) for j in range(n)] for i in range(n)]


def is_expandable(a: Rows) -> bool:
    return 0 < len(a) <= _LARGEST_EXPANDED


def minors() -> Callable[[Rows], Node]:
    """A determinant of tuples by expansion, which remembers the minors that it has seen."""

    @functools.cache
    def det(rows: Rows) -> Node:
        terms = [
            (-entry if j % 2 else entry) * det(without(rows, 0, j))
            for j, entry in enumerate(rows[0] if rows else ())
            if not g.is_value(entry, 0)
        ]
        return g.add_all(terms) if rows else g.ONE

    return det


def without(rows: Rows, i: int, j: int) -> Rows:
    return tuple([(*row[:j], *row[j + 1 :]) for k, row in enumerate(rows) if k != i])
