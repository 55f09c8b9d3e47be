"""Following kinks through the operations above them, to where they may have cancelled."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.regions import operands

#: The most operations between a kink and the place where it is resolved; less if there are many.
_MOST, _FEWEST, _IN_ALL = 64, 8, 4000
_NO_CONE: frozenset[Node] = frozenset()
_NOT_DIFFERENTIATED = ("derived", "shift", Op.STOP, "order")
_FREE = (Op.READ, Op.BUILD, Op.NAME)
_LINEAR = {*_FREE, Op.ADD, Op.NEG, Op.SELECT, Op.CHOOSE, Op.REQUIRE, "rounded", "maximum"}
_LINEAR |= {"minimum", "abs", "sign", "heaviside", "floor", "ceil", "trunc", "rint"}


def differentiated(roots: Sequence[Node], enters: Callable[[Node], bool]) -> list[Node]:
    """The nodes that a derivative passes. One in the formula has its kinks resolved."""
    return g.walk(roots, lambda node: node.op not in _NOT_DIFFERENTIATED and enters(node))


def exits(
    roots: Sequence[Node],
    order: Sequence[Node],
    kinks: Container[Node],
    count: int,
    is_curved: Callable[[Node, Sequence[frozenset[Node]]], bool],
    children: Callable[[Node], Sequence[Node]] = operands,
) -> dict[Node, frozenset[Node]]:
    """The last operations that are not linear in some kinks, each with all that lies between.

    Beyond them an average of parts is the average of the whole. `is_curved` gets a node and the
    cones of its operands.
    """
    most = max(min(_MOST, _IN_ALL // count), _FEWEST)
    cones: dict[Node, frozenset[Node]] = {}
    curved: set[Node] = set()
    exposed = set(roots)
    for node in order:
        parts = children(node)
        below = [cones.get(part, _NO_CONE) for part in parts]
        cone = _NO_CONE.union(*below)
        if len(cone) > most and sum(n.op not in _FREE for n in cone) > most:
            exposed.update(parts)
            cone = _NO_CONE
        exposed.update(arg for arg in node.args if arg not in operands(node))
        if node.dtype == g.BOOL and node.op in (Op.LT, Op.LE, Op.EQ) and node not in kinks:
            continue
        if cone or node in kinks:
            cones[node] = cone | {node}
            if cone and node.dtype == g.REAL and is_curved(node, below):
                curved.add(node)
    found = {}
    for node in reversed(order):
        if node in exposed and node in curved:
            found[node] = cones[node]
        elif node in exposed:
            exposed.update(children(node))
    return found


def is_linear(node: Node, below: Sequence[frozenset[Node]]) -> bool:
    """Whether it is linear in the operands that have a cone, or made of linear pieces."""
    if node.op is Op.MUL:
        return not all(below)
    if node.op is Op.DIV:
        return not below[1]
    return node.op in _LINEAR


def with_exits(
    roots: Sequence[Node],
    found: Container[Node],
    resolved: Callable[[Node], tuple[Node, Node] | None],
    in_step: Callable[[Sequence[Node]], Sequence[Node]],
) -> list[Node]:
    """The roots with another formula at each exit, where a condition holds.

    `resolved` gives the condition and the formula, in the old nodes.
    """
    done: dict[Node, Node] = {}

    def rule(node: Node, new: Node) -> Node:
        if node in found and (parts := resolved(node)):
            done[node] = new
            where, value = g.rewrite(parts, done=done, steps=in_step)
            return g.select(where, value, new)
        return new

    return g.rewrite(roots, rule, done=done, steps=in_step)
