"""High derivatives of scalar formulas, by tangents.

Each reverse pass multiplies a graph's size by two or three. The tangent of a node is the same node
at every order, so interning finds the terms of Leibniz's rule again, and growth is polynomial.
"""

from __future__ import annotations

from symgrad import graph as g
from symgrad.derive.slopes import slope
from symgrad.derive.sweep import active_nodes
from symgrad.graph import Node


def scalar_derivative(output: Node, wrt: Node) -> Node | None:
    """The derivative, or None if arrays or loops lie between the two."""
    order = g.walk([output])
    active = active_nodes(order, [wrt])
    if any(n.shape or n.free or n.op in ("choose", "result") for n in (output, *active)):
        return None
    # Each tangent with its mask. Outside the mask no path is selected, and the tangent is 0.
    tangents = {wrt: (g.TRUE, g.ONE)}
    for node in order:
        if node not in active or node is wrt:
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
