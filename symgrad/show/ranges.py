"""The ranges of indices: narrowed by guards, and taken to be nonempty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op


class Range(NamedTuple):
    """From the largest of `lower` to the smallest of `upper`, both included."""

    lower: tuple[Node, ...]
    upper: tuple[Node, ...]


def whole_range(index: Node) -> Range:
    """Where an extent was clipped at 0, the range is empty without the clip too."""
    length = g.extent(index)
    return Range((g.integer(0),), ((length.args[0] if length.op is Op.POS else length) - 1,))


def narrow(index: Node, conditions: Sequence[Node]) -> tuple[Range, list[Node]]:
    """The range in which the conditions that bound the index hold, and the other conditions."""
    lower, upper = map(list, whole_range(index))
    others = []
    for condition in conditions:
        line = g.affine(condition.args[0], index) if condition.op is Op.GE0 else None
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
    while body.op is Op.SELECT and empty in body.args[1:]:
        condition, yes, no = body.args
        conditions += g.conjuncts(condition if no is empty else g.negate(condition))
        body = yes if no is empty else no
    return conditions, body


def extents_in(roots: Sequence[Node]) -> set[Node]:
    """The lengths of all axes and loops, also without their clip at 0."""
    extents = {g.extent(node) for node in g.walk_steps(roots) if node.op is Op.INDEX}
    extents |= {length for root in roots for length in root.shape}
    return extents | {length.args[0] for length in extents if length.op is Op.POS}


def without_empty_cases(roots: Sequence[Node], extents: set[Node]) -> list[Node]:
    """For sizes at which none of these lengths is 0."""
    holding = {length > 0 for length in extents} - {g.TRUE, g.FALSE}
    failing = {~condition for condition in holding} | {g.eq0(length) for length in extents}

    def rule(node: Node) -> Node:
        if node.op is Op.POS and node.args[0] in extents:
            return node.args[0]
        return g.TRUE if node in holding else g.FALSE if node in failing - {g.TRUE} else node

    return g.transform(roots, rule)
