"""What the routines of linear algebra share: views and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit, is_unit


def square(name: str, a: Node, dtype: g.DType = g.REAL) -> Node:
    """The operand of the function of this name, as square matrices."""
    fit = Fit(name, a)
    if len(a.shape) < 2:
        raise fit.error("it needs square matrices, in the last two axes")
    n = fit.same(*a.shape[-2:])
    return converted(fit.resized(a, (*a.shape[:-2], n, n)), dtype)


def matrix(name: str, a: Node) -> Node:
    """The operand of the function of this name, as real matrices of any shape."""
    if len(a.shape) < 2:
        raise Fit(name, a).error("it needs matrices, in the last two axes")
    return converted(a, g.REAL)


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


def off_diagonal(a: Node) -> Node:
    return g.build(a.shape, g.select(g.equal(*g.axes(a.shape)), g.ZERO, g.element(a)))


def folded(a: Node) -> Node:
    """The cotangent of the lower triangle of a symmetric matrix, given that of the whole."""
    i, j = g.axes(a.shape)
    below = g.select(j < i, g.read(a, (i, j)) + g.read(a, (j, i)), g.ZERO)
    return g.build(a.shape, g.select(g.equal(i, j), g.read(a, (i, j)), below))


def poison(failed: Node) -> Node:
    """A factor that is NaN where `failed` holds. A select of the result would have slope 0."""
    return g.select(failed, math.nan, g.ONE)


def summed(arrays: Sequence[Node]) -> Node:
    return mapped(lambda *terms: g.add_all(terms), *arrays)


def diagonal_matrix(values: Node) -> Node:
    *at, i, j = g.axes(shape := (*values.shape, values.shape[-1]))
    return g.build(shape, g.select(g.equal(i, j), g.read(values, [*at, i]), g.ZERO))


def symmetric(a: Node) -> Node:
    """The matrix that a lower triangle stands for."""
    *at, i, j = g.axes(a.shape)
    return g.build(a.shape, g.select(j <= i, g.element(a), g.read(a, [*at, j, i])))


def broadcast_call(routine: g.Routine, fit: Fit, *operands: tuple[Node, int]) -> list[Node]:
    """A call on arrays, each with the number of its own axes. The others broadcast."""
    batch = fit.broadcast([a.shape[: len(a.shape) - rank] for a, rank in operands])
    arrays, leading = [], []
    for a, rank in operands:
        lengths, core = a.shape[: len(a.shape) - rank], a.shape[len(a.shape) - rank :]
        first = len(batch) - len(lengths)
        own = tuple([first + k for k, n in enumerate(lengths) if not is_unit(n)])
        at = g.axes(shape := (*[batch[k] for k in own], *core))
        place = dict(zip(own, at))
        position = [place.get(first + k, g.integer(0)) for k in range(len(lengths))]
        arrays.append(g.build(shape, fit.checked(g.read(a, [*position, *at[len(own) :]]))))
        leading.append(own)
    return g.call(routine, arrays, batch, leading)


def by_rows(fit: Fit, n: Node, b: Node, solve: Callable[[Node], Node]) -> Node:
    """A solver of rows, for a right side as NumPy takes it: one vector, or matrices of columns."""
    b = converted(b, g.REAL)
    if not b.shape:
        raise fit.error("the right side must be a vector or a matrix")
    is_vector = len(b.shape) == 1
    rows = g.tabulate((1, *b.shape), lambda _, i: g.read(b, [i])) if is_vector else transposed(b)
    x = transposed(solve(fit.resized(rows, (*rows.shape[:-1], n))))
    return g.tabulate(x.shape[:-1], lambda *at: g.read(x, (*at, 0))) if is_vector else x


def of_finite(function: Callable[..., Sequence[np.ndarray]], a: np.ndarray) -> list[np.ndarray]:
    """The results of a factorisation, which are NaN for each matrix that is not finite."""
    broken = ~np.isfinite(a).all(axis=(-2, -1))
    if not broken.any():
        return list(function(a))
    results = list(function(np.where(broken[..., None, None], 0, a)))
    for result in results:
        result[broken] = np.nan
    return results
