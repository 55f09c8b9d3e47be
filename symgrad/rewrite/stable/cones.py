"""Following kinks through the operations above them, to where they may have cancelled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.regions import operands

#: The most operations between a kink and the place where it is resolved; less if there are many.
_MOST, _FEWEST, _IN_ALL = 64, 8, 4000
_NO_CONE: frozenset[Node] = frozenset()
NOT_DIFFERENTIATED = ("derived", "shift", Op.STOP, "order")
_FREE = (Op.READ, Op.BUILD, Op.NAME)
_LINEAR = {*_FREE, Op.ADD, Op.NEG, Op.SELECT, Op.CHOOSE, Op.REQUIRE, "rounded", "maximum"}
_LINEAR |= {"minimum", "abs", "sign", "heaviside", "floor", "ceil", "trunc", "rint"}


Children: TypeAlias = Callable[[Node], Sequence[Node]]


class Cones(NamedTuple):
    #: For each operation, those between it and the kinks that it is followed from.
    of: dict[Node, frozenset[Node]]
    #: What goes into a sum, a loop or a routine, or is too far from its kinks to be followed on.
    cut: set[Node]


def differentiated(roots: Sequence[Node], enters: Callable[[Node], bool]) -> list[Node]:
    """The nodes that a derivative passes. One in the formula has its kinks resolved."""
    return g.walk(roots, lambda node: node.op not in NOT_DIFFERENTIATED and enters(node))


def cones_of(
    order: Sequence[Node], kinks: Collection[Node], children: Children = operands
) -> Cones:
    most = max(min(_MOST, _IN_ALL // max(len(kinks), 1)), _FEWEST)
    cones, cut = dict[Node, frozenset[Node]](), set[Node]()
    for node in order if kinks else ():
        parts = children(node)
        cone = _NO_CONE.union(*[cones.get(part, _NO_CONE) for part in parts])
        if len(cone) > most and sum(n.op not in _FREE for n in cone) > most:
            cut.update(parts)
            cone = _NO_CONE
        cut.update(arg for arg in node.args if arg not in operands(node))
        is_test = node.dtype == g.BOOL and node.op in (Op.LT, Op.LE, Op.EQ)
        if node in kinks or (cone and not is_test):
            cones[node] = cone | {node}
    return Cones(cones, cut)


def exits(
    roots: Sequence[Node],
    order: Sequence[Node],
    cones: Cones,
    is_curved: Callable[[Node, Sequence[frozenset[Node]]], bool],
    children: Children = operands,
    forced: Container[Node] = (),
) -> dict[Node, frozenset[Node]]:
    """The last operations that are not linear in some kinks, each with all that lies between.

    Beyond them an average of parts is the average of the whole. `is_curved` gets a node and the
    cones of its operands, and need not be asked about those that are `forced`.
    """

    def is_exit(node: Node) -> bool:
        below = [cones.of.get(part, _NO_CONE) for part in children(node)]
        is_reached = len(cones.of[node]) > 1 and node.dtype == g.REAL
        return node in forced or (is_reached and is_curved(node, below))

    exposed = {*roots, *cones.cut}
    found = {}
    for node in reversed(order) if cones.of else ():
        if node in exposed and node in cones.of and is_exit(node):
            found[node] = cones.of[node]
        elif node in exposed:
            exposed.update(children(node))
    return found


def is_linear(node: Node, below: Sequence[object]) -> bool:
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
