"""`scipy.linalg.lu_factor`, whose factors the user sees, and `lu_solve`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op, Shape
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents
from symgrad.routines.lu import Factorise
from symgrad.routines.matrices import broadcast_call, by_rows, matmul, part, square, transposed
from symgrad.routines.solve import solve
from symgrad.routines.solve_triangular import SolveTriangular


def lu_factor(a: Node) -> tuple[Node, Node]:
    """Both factors in one matrix, and the row that each was exchanged with."""
    a = square("lu_factor", a)
    factors, pivots = g.call(LuFactor(), [transposed(a)], a.shape[:-2])
    return transposed(factors), g.build(pivots.shape, g.element(pivots) - 1)


def lu_solve(factors: Node, pivots: Node, b: Node, transpose: bool) -> Node:
    if (a := _factorised(factors, pivots)) is not None:
        # The derivative is then one more solve, and not that of the factors.
        return solve(transposed(a) if transpose else a, b)
    fit, factors = Fit("lu_solve", factors, b), square("lu_solve", factors)
    pivots = fit.resized(pivots, factors.shape[:-1])
    order, inverse = g.call(Exchanges(), [pivots], pivots.shape[:-1])

    def permuted(rows: Node, by: Node) -> Node:
        shape = (*fit.broadcast([rows.shape[:-2], by.shape[:-1]]), *rows.shape[-2:])
        *at, i, j = g.axes(shape)
        return g.build(shape, part(rows, at, i, part(by, at, j)))

    def solved(rows: Node) -> Node:
        rows = rows if transpose else permuted(rows, order)
        for lower in (not transpose, transpose):
            routine = SolveTriangular(lower, transpose, unit_diagonal=lower)
            [rows] = broadcast_call(routine, fit, (factors, 2), (rows, 2))
        return permuted(rows, inverse) if transpose else rows

    return by_rows(fit, factors.shape[-1], b, solved)


def _factorised(factors: Node, pivots: Node) -> Node | None:
    """The matrix, if these are what `lu_factor` gave for it."""
    read = g.peek(g.element(factors))
    call = read.args[0].args[0] if read.op is Op.READ and read.args[0].op is Op.RESULT else read
    if call.op is not Op.CALL or not isinstance(call.site.routine, LuFactor):
        return None
    a = transposed(call.args[-1])
    own = g.results(call)
    is_same = read is g.peek(g.element(transposed(own[0]))) and factors.shape == a.shape
    return a if is_same and g.peek(g.element(pivots)) is g.element(own[1]) - 1 else None


@dataclass(frozen=True)
class LuFactor(Factorise):
    """The same, with a derivative."""

    name = "lu_factor"
    tags = ("lu_factor",)
    display = "line"  # type: ignore[assignment]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        if cotangents[0] is None:
            return [None]
        factors, cotangent = transposed(results[0]), transposed(cotangents[0])
        i, j = g.axes(shape := factors.shape)
        below = lambda a: g.select(j < i, g.element(a), g.ZERO)
        above = lambda a: g.select(j < i, g.ZERO, g.element(a))
        lower = g.build(shape, below(factors) + g.to_real(g.equal(i, j)))
        left = matmul(transposed(lower), g.build(shape, below(cotangent)))
        right = matmul(g.build(shape, above(cotangent)), transposed(g.build(shape, above(factors))))
        inner = g.build(shape, below(left) + above(right))
        [inner] = g.call(SolveTriangular(lower=False), [factors, inner])
        [inner] = g.call(SolveTriangular(True, True, True), [factors, transposed(inner)])
        _, inverse = g.call(Exchanges(), [g.build(shape[:1], g.element(results[1]) - 1)])
        return [g.build(shape, g.read(inner, [i, g.read(inverse, [j])]))]

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> None:
        return None

    def closed_form(self, operands: Sequence[Any]) -> None:
        return None


@dataclass(frozen=True)
class Exchanges(g.Routine):
    """From pivots: the order in which they leave the rows, and its inverse."""

    name = "exchanges"
    tags = ("lu_factor.exchanges",)
    title = "The order of the rows in scipy.linalg.lu_factor"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.INT, shapes[0])] * 2

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        [pivots] = operands
        orders = np.empty(pivots.shape, np.int64)
        for at in np.ndindex(batch):
            order = list(range(pivots.shape[-1]))
            for k, other in enumerate(np.clip(pivots[at], 0, len(order) - 1).tolist()):
                order[k], order[other] = order[other], order[k]
            orders[at] = order
        return orders, np.argsort(orders)

    def pullback(self, *_: Any) -> Cotangents:
        return [None]
