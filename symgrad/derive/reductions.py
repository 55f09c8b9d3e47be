"""The slope of a reduction in one of its terms."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.rewrite.ragged import conditions, ranges

#: Up to this many factors, the product of the others is written out rather than scanned.
_SHORT_PRODUCT = 4


def slope(node: Node) -> tuple[Node, Node]:
    """Where the reduction depends on its body, and the slope there."""
    body, *over = node.args
    if node.kind == "sum":
        return g.TRUE, g.ONE
    if node.kind == "prod":
        return g.TRUE, _others(body, over)
    best = g.stored(node)
    selected = ~(body < best) if node.kind == "max" else ~(best < body)
    if ranges(inside := conditions(node.kind, g.peek(body))[0]):
        selected &= inside
    ties = g.reduce("sum", over, g.to_real(selected))
    return selected, g.stop(g.stored(g.select(g.isnan(best), best, 1 / ties)))


def _others(factor: Node, over: Sequence[Node]) -> Node:
    """The product of all the factors but this one. It does not divide, so zeros are exact."""
    *outer, last = over
    if outer:
        return _others(factor, [last]) * _others(g.reduce("prod", [last], factor), outer)
    length = g.extent(last)
    if length.op in (Op.CONST, Op.SIZE) and 0 < guess(length) <= _SHORT_PRODUCT:
        [other] = g.fresh([length], factor, last)
        rest = g.select(g.equal(other, last), g.ONE, g.substitute(g.stored(factor), {last: other}))
        return g.reduce("prod", [other], rest)

    indices = [last, *g.by_number(factor.free - {last})]
    factors = g.array_over(indices, factor)
    shape = factors.shape[1:]
    product, row = g.placeholder(g.REAL, shape), g.placeholder(g.REAL, shape)
    step = [g.build(shape, g.element(product) * g.element(row)), product]
    before, after = (
        g.scan(
            length, [(product, g.build(shape, g.ONE))], [(row, factors)], step, g.Control(reverse)
        )[1]
        for reverse in (False, True)
    )
    return g.read(before, indices) * g.read(after, indices)
