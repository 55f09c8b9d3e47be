"""The implicit function theorem: where `f(x, p) == 0`, the derivative of x is `-inv(f_x) @ f_p`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.derive.defined import Defined, closure, jumps_in
from symgrad.derive.jacobian import jacobian, streams
from symgrad.derive.reverse import pullback
from symgrad.functions import make
from symgrad.functions.marks import except_at
from symgrad.functions.reals import by_precision
from symgrad.graph import Node
from symgrad.graph.companions import stopped
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.stable import stabilise
from symgrad.routines.solve import solve_rows


def implicit(unknown: Node, residual: Node, found: Node, radius: Node, refusal: str = "") -> Node:
    """`found`, with the derivatives of the root of `residual`, a formula in the `unknown`.

    All four have one shape. The derivatives are NaN unless a step of Newton's method from `found`
    is within the radius. So a jump does not pass for a root, and a negative radius means failure.
    With a `refusal`, they raise that in place of being NaN.
    """
    inputs, outputs, parameters = closure([unknown], [residual])
    rule = Implicit(inputs, tuple(stabilise(outputs)), refusal)
    return g.call(rule, [stopped(found), stopped(radius), *parameters])[0]


@dataclass(frozen=True)
class Implicit(Defined):
    """Given a root, a radius and the parameters: the root."""

    refusal: str = ""
    name = "root"
    tags = ("root",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        values = [results[0], *operands[2:]]
        (x, *parameters), [residual] = self.opened(values)
        targets = [p for p, want in zip(parameters, wanted[2:]) if want]
        weights, radius, cotangent = (g.placeholder(g.REAL, x.shape) for _ in range(3))
        solve = _by_element if is_elementwise(residual, x) else _by_matrix
        solved, is_near = solve(residual, x, radius, cotangent)
        sign = self._sign(is_near)
        found = pullback([residual], [weights], targets)
        found = g.replace(found, {weights: g.build(x.shape, solved * sign)})
        # No slope leads to what places a jump. This is 0, unless the point is no root.
        doubt = (sign + 1) * g.element(cotangent)
        doubt = g.reduce_all("sum", doubt)
        placing = set(g.walk(jumps_in(residual, x)))
        found = [
            g.build(own.shape, g.element(own) + doubt) if p in placing else own
            for p, own in zip(targets, found)
        ]
        given = dict(zip([x, *parameters, radius, cotangent], [*values, operands[1], *cotangents]))
        back = dict(zip(targets, g.replace(found, given)))
        return [None, None, *map(back.get, parameters)]

    def tolerance(self, operands: Sequence[Any]) -> tuple[float, float]:
        radius = float(operands[1].max(initial=0))
        return 0.0, radius / 100 if math.isfinite(radius) else 0.0

    def _sign(self, is_near: Node) -> Node:
        """A factor, since a select of the result would have slope 0."""
        if self.refusal:
            return g.require(is_near, -g.ONE, g.Diagnostic("derivative", self.refusal))
        return except_at(~is_near, g.real(math.nan), -g.ONE)


def is_elementwise(residual: Node, x: Node) -> bool:
    """Whether each entry of the residual depends on no entry of x but its own."""
    if g.fixed(g.volume(x.shape)) == 1:
        return True
    return all(stream.row == stream.column for stream in streams([residual], [x])[0][0])


def slopes(residual: Node, x: Node) -> Node:
    """The diagonal of the Jacobian, if that is all of it."""
    return pullback([residual], [g.build(x.shape, g.ONE)], [x])[0]


def _by_element(residual: Node, x: Node, radius: Node, cotangent: Node) -> tuple[Node, Node]:
    """An entry of `inv(f_x).T @ cotangent`, and whether Newton's step is within the radius."""
    slope = g.element(slopes(residual, x))
    step = make("abs", g.element(residual) / slope)
    return g.element(cotangent) / slope, step <= g.element(radius)


def jacobian_matrix(residual: Node, x: Node) -> Node:
    shape, count = x.shape, g.volume(x.shape)
    [[block]] = jacobian([residual], [x])
    return g.tabulate(
        (count, count),
        lambda i, j: g.read(block, [*g.unravelled(i, shape), *g.unravelled(j, shape)]),
    )


def solved_for(matrix: Node, side: Node, transpose: bool) -> Node:
    """An entry of the solution, which has the shape of the right side."""
    shape = side.shape
    row = g.tabulate((1, g.volume(shape)), lambda _, k: g.read(side, g.unravelled(k, shape)))
    rows = solve_rows(matrix, row, (), transpose)
    return g.read(rows, [0, g.flat_position(g.axes(shape), shape)])


def _by_matrix(residual: Node, x: Node, radius: Node, cotangent: Node) -> tuple[Node, Node]:
    shape, count, matrix = x.shape, g.volume(x.shape), jacobian_matrix(residual, x)
    solved = functools.partial(solved_for, matrix)
    # Roots that are not isolated leave a matrix that only rounding keeps from being singular.
    i, j = g.axes((count, count))
    sizes = g.build(shape, make("abs", g.element(x)) + g.element(radius))
    terms = make("abs", g.read(matrix, [i, j])) * g.read(sizes, g.unravelled(j, shape))
    uneven = by_precision(1e-16, 1e-7) * (1 + g.to_real(i * i * 37 % 101) / 50)
    rounding = g.build([count], uneven * g.reduce("sum", [j], terms))
    rounding = g.tabulate(shape, lambda *at: g.read(rounding, [g.flat_position(at, shape)]))
    is_near = make("abs", solved(residual, False)) <= g.element(radius)
    is_near &= make("abs", solved(rounding, False)) <= 1e-2 * g.element(sizes) + g.element(radius)
    return solved(cotangent, True), ~g.reduce_all("any", ~is_near)
