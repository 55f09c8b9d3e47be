"""Calls of routines on small operands of a fixed size, as scalar formulas.

This comes after differentiation. The derivative of a solve is then a few more solves, and reads as
algebra; that of the unrolled elimination would be a thicket of selects.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.routines.matrices import part


def unroll_routines(roots: Sequence[Node]) -> list[Node]:
    if not any(_formulas(node) for node in g.walk_steps(roots) if node.op is Op.CALL):
        return list(roots)
    return g.transform(roots, _unrolled)


def _unrolled(node: Node) -> Node:
    is_called = node.op is Op.RESULT and node.args[0].op is Op.CALL
    if not is_called or not (results := _formulas(node.args[0])):
        return node
    value, rank = results[node.number], node.args[0].site.rank
    return g.tabulate(node.shape, lambda *at: part(value, at[:rank], *at[rank:]))


def _formulas(call: Node) -> Sequence[Node] | None:
    site = call.site
    operands = [_spread(x, own, site.rank) for x, own in zip(call.args[site.rank :], site.leading)]
    return site.routine.unrolled(operands, call.args[: site.rank])


def _spread(operand: Node, own: Sequence[int], rank: int) -> Node:
    """The operand with an axis of length 1 for each axis of the batch that it lacks."""
    if len(own) == rank:
        return operand
    lengths = dict(zip(own, operand.shape))
    shape = [*[lengths.get(axis, 1) for axis in range(rank)], *operand.shape[len(own) :]]
    return g.tabulate(shape, lambda *at: g.read(operand, [*[at[k] for k in own], *at[rank:]]))
