"""The implicit function theorem: where `f(x, p) == 0`, the derivative of x is `-inv(f_x) @ f_p`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.derive.defined import Defined, closure, stopped
from symgrad.derive.jacobian import jacobian, streams
from symgrad.derive.reverse import pullback
from symgrad.functions import make
from symgrad.functions.marks import except_at
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.stable import stabilise
from symgrad.routines.solve import solve_rows


def implicit(unknown: Node, residual: Node, found: Node, radius: Node) -> Node:
    """`found`, with the derivatives of the root of `residual`, a formula in the `unknown`.

    All four have one shape. The derivatives are NaN unless a step of Newton's method from `found`
    is within the radius. So a jump does not pass for a root, and a negative radius means failure.
    """
    inputs, outputs, parameters = closure([unknown], [residual])
    rule = Implicit(inputs, tuple(stabilise(outputs)))
    return g.call(rule, [stopped(found), stopped(radius), *parameters])[0]


@dataclass(frozen=True)
class Implicit(Defined):
    """Given a root, a radius and the parameters: the root."""

    name = "root"
    tags = ("root",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        values = [results[0], *operands[2:]]
        (x, *parameters), [residual] = self.opened(values)
        targets = [p for p, want in zip(parameters, wanted[2:]) if want]
        weights, radius, cotangent = (g.placeholder(g.REAL, x.shape) for _ in range(3))
        weigh = _by_element if is_elementwise(residual, x) else _by_matrix
        found = pullback([residual], [weights], targets)
        found = g.replace(found, {weights: weigh(residual, x, radius, cotangent)})
        given = dict(zip([x, *parameters, radius, cotangent], [*values, operands[1], *cotangents]))
        back = dict(zip(targets, g.replace(found, given)))
        return [None, None, *map(back.get, parameters)]


def is_elementwise(residual: Node, x: Node) -> bool:
    """Whether each entry of the residual depends on no entry of x but its own."""
    if g.fixed(g.volume(x.shape)) == 1:
        return True
    return all(stream.row == stream.column for stream in streams([residual], [x])[0][0])


def slopes(residual: Node, x: Node) -> Node:
    """The diagonal of the Jacobian, if that is all of it."""
    return pullback([residual], [g.build(x.shape, g.ONE)], [x])[0]


def _sign(step: Node, radius: Node) -> Node:
    """-1, or NaN where the step is too long. A select of the result would have slope 0."""
    return except_at(~(make("abs", step) <= radius), g.real(math.nan), -g.ONE)


def _by_element(residual: Node, x: Node, radius: Node, cotangent: Node) -> Node:
    def weight(f: Node, slope: Node, own: Node, ct: Node) -> Node:
        return ct * (_sign(f / slope, own) / slope)

    return mapped(weight, residual, slopes(residual, x), radius, cotangent)


def _by_matrix(residual: Node, x: Node, radius: Node, cotangent: Node) -> Node:
    shape, count = x.shape, g.volume(x.shape)
    [[block]] = jacobian([residual], [x])
    matrix = g.tabulate(
        (count, count),
        lambda i, j: g.read(block, [*g.unravelled(i, shape), *g.unravelled(j, shape)]),
    )

    def solved(side: Node, transpose: bool) -> Node:
        row = g.tabulate((1, count), lambda _, k: g.read(side, g.unravelled(k, shape)))
        rows = solve_rows(matrix, row, (), transpose)
        return g.read(rows, [0, g.flat_position(g.axes(shape), shape)])

    is_far = ~(make("abs", solved(residual, False)) <= g.element(radius))
    anywhere = g.reduce("any", [i for i in g.axes(shape) if i.op is Op.INDEX], is_far)
    return g.build(shape, solved(cotangent, True) * except_at(anywhere, g.real(math.nan), -g.ONE))
