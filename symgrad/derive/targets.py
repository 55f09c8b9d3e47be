"""What a derivative is taken by, and the axes that its adjoint has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.base.errors import DerivativeError
from symgrad.graph import Node, Op

#: A closed node, or the label of a name inside a scan.
Target: TypeAlias = Node | str


def named_in(node: Node, label: str) -> tuple[Node, ...] | None:
    """The shape of a name inside a scan, led by the steps. None if it is not in there."""
    if node.op is not Op.SCAN:
        return None
    for inner in g.walk(node.step.outputs):
        is_it = inner.op is Op.NAME and inner.label == label
        shape = target_shape(inner) if is_it else named_in(inner, label)
        if shape is not None:
            if node.step.control.is_dynamic:
                raise DerivativeError(
                    f"{label!r} is named inside sg.while_loop, whose number of steps is not known "
                    "in advance. Use sg.scan for a result at each step."
                )
            return (node.args[0], *shape)
    return None


def target_axes(node: Node) -> Sequence[Node]:
    """The indices of a node's adjoint. A name inside a SymPy `Sum` has one value for each term."""
    return g.by_number(node.free) if node.free else g.axes(node.shape)


def target_shape(node: Node) -> tuple[Node, ...]:
    return tuple([g.extent(i) for i in target_axes(node)])
