"""High derivatives of scalar formulas. Each reverse pass would double or triple their size."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.derive.sweep import active_nodes
from symgrad.functions.tangents import tangent
from symgrad.graph import Node, Op


def scalar_derivative(output: Node, wrt: Node) -> Node | None:
    """The derivative, or None if arrays or loops lie between the two."""
    active = active_nodes(g.walk([output]), [wrt])
    if any(n.shape or n.free or n.op in (Op.CHOOSE, Op.RESULT) for n in (output, *active)):
        return None
    return tangent(output, wrt)
