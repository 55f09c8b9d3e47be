"""The derivative of a scalar formula in one of its nodes, by forward mode.

The tangent of a node is the same node at every order, so interning finds the terms of Leibniz's
rule again, and repeated derivatives grow polynomially.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from symgrad import graph as g
from symgrad.functions.slopes import slope
from symgrad.graph import Node, Op

#: What is not looked into: it is a variable of its own.
OPAQUE = frozenset({Op.READ, Op.REDUCE, Op.RESULT, Op.CHOOSE, Op.STOP})


def scalar_nodes(roots: Sequence[Node], leaves: Container[Node] = ()) -> list[Node]:
    """The real operations of scalar formulas, arguments first."""

    def enter(node: Node) -> bool:
        return node.dtype == g.REAL and node.op not in OPAQUE and node not in leaves

    return g.walk(roots, enter)


def tangent(output: Node, wrt: Node) -> Node:
    return directional(output, {wrt: g.ONE})


def directional(output: Node, seeds: Mapping[Node, Node]) -> Node:
    """The derivative where each of some nodes moves at the given rate."""
    # Each tangent with its mask. Outside the mask no path is selected, and the tangent is 0.
    tangents = {node: (g.TRUE, rate) for node, rate in seeds.items()}
    for node in scalar_nodes([output], seeds):
        if node in seeds or node.dtype != g.REAL or node.op in OPAQUE:
            continue
        masks, values = [], []
        for k, arg in enumerate(node.args):
            if arg in tangents and (local := slope(node, k)):
                mask, value = tangents[arg]
                masks.append(mask & local[0])
                values.append(g.select(masks[-1], local[1] * value, g.ZERO))
        if (mask := g.any_of(masks)) is not g.FALSE:
            tangents[node] = mask, g.add_all(values)
    return tangents[output][1] if output in tangents else g.ZERO
