"""What unrolled linear algebra and LAPACK's share: views of matrices, and what singular means."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node


def part(array: Node, batch: Sequence[Node], *at: Node | int) -> Node:
    """The element `at` of the item at a position in the batch, with NumPy's broadcasting."""
    own = array.shape[: len(array.shape) - len(at)]
    leading = [0 if g.fixed(n) == 1 else i for i, n in zip(batch[len(batch) - len(own) :], own)]
    return g.read(array, [*leading, *at])


def transposed(a: Node) -> Node:
    *batch, rows, columns = a.shape
    return g.tabulate((*batch, columns, rows), lambda *at: part(a, at[:-2], at[-1], at[-2]))


def matmul(a: Node, b: Node) -> Node:
    """The products of matrices with the same batch."""
    shape = (*a.shape[:-1], b.shape[-1])
    *batch, i, j, k = g.axes((*shape, a.shape[-1]))
    return g.build(shape, g.reduce("sum", [k], part(a, batch, i, k) * part(b, batch, k, j)))


def eye(n: Node) -> Node:
    return g.tabulate((n, n), lambda i, j: g.to_real(g.equal(i, j)))


def is_noise(pivot: Node, subtracted: Node) -> Node:
    """Whether a pivot is within 16 ulp of 0, at the magnitude of what was subtracted from it.

    Elimination seldom leaves an exact zero: [[1, 2, 3], [4, 5, 6], [7, 8, 9]] ends in 1e-16.
    Absorption needs no epsilon, so it holds in either precision, and at any scale.
    """
    scale = 32 * subtracted
    return g.equal(scale + make("abs", pivot), scale)


def poison(failed: Node) -> Node:
    """A factor that is NaN where `failed` holds. A select of the result would have slope 0."""
    return g.select(failed, math.nan, g.ONE)
