"""Guards on an index, turned into the range that it runs over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node


class Range(NamedTuple):
    """From the largest of `lower` to the smallest of `upper`, both included."""

    lower: tuple[Node, ...]
    upper: tuple[Node, ...]


def whole_range(index: Node) -> Range:
    """Where an extent was clipped at 0, the range is empty without the clip too."""
    length = g.extent(index)
    return Range((g.integer(0),), ((length.args[0] if length.op == "pos" else length) - 1,))


def narrow(index: Node, conditions: Sequence[Node]) -> tuple[Range, list[Node]]:
    """The range in which the conditions that bound the index hold, and the other conditions."""
    lower, upper = map(list, whole_range(index))
    others = []
    for condition in conditions:
        line = g.affine(condition.args[0], index) if condition.op == "ge0" else None
        if line and g.fixed(line[0]) == 1:
            lower.append(-line[1])
        elif line and g.fixed(line[0]) == -1:
            upper.append(line[1])
        else:
            others.append(condition)
    return Range(_tightest(lower, 1), _tightest(upper, -1)), others


def _tightest(bounds: list[Node], sign: int) -> tuple[Node, ...]:
    kept: list[Node] = []
    for bound in bounds:
        if not any(g.nonnegative((other - bound) * sign) for other in kept):
            kept = [other for other in kept if not g.nonnegative((bound - other) * sign)]
            kept.append(bound)
    return tuple(kept)


def guards(body: Node, empty: Node) -> tuple[list[Node], Node]:
    """The conditions outside which a reduction's body is `empty`, and its value inside them."""
    conditions: list[Node] = []
    while body.op == "select" and empty in body.args[1:]:
        condition, yes, no = body.args
        conditions += g.conjuncts(condition if no is empty else g.negate(condition))
        body = yes if no is empty else no
    return conditions, body


def unwrap(node: Node) -> tuple[Node, Node] | None:
    """If the node is index data that counts from the end where negative: that, and the length."""
    if node.op == "select" and node.dtype == g.INT and not node.plain:
        condition, yes, no = node.args
        if condition is (no < 0) and (yes - no).plain:
            return no, yes - no
    return None
