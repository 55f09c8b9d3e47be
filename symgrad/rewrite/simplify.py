"""From the graph that was written or derived to one that is worth computing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import eliminate, equations, exists, masked_sum, unmasked
from symgrad.rewrite.inline import inline_cheap, inline_elementwise, inline_views
from symgrad.rewrite.scans import merge_scans, prune_scans

#: The result of a loop as it is, with other derivatives.
LIMITS = (Op.LIMIT, Op.BISECTED)


def simplify(roots: Sequence[Node], inline_all: bool = False) -> list[Node]:
    """The same values without names, views, cheap arrays, deltas or unused parts of scans.

    Do not differentiate the result: it has forgotten `stop`.
    """
    ops = {node.op for node in g.walk_steps(roots)}
    roots = without_limits(roots) if Op.CALL in ops else roots
    if not ops.isdisjoint((Op.NAME, Op.STOP, Op.REQUIRE, "derived", "order", *LIMITS)):
        roots = g.transform(roots, without_mark)
        ops = {node.op for node in g.walk_steps(roots)}
    if Op.SCAN in ops:
        roots = prune_scans(merge_scans(roots))
    return _flattened(roots, inline_all) if Op.BUILD in ops or Op.REDUCE in ops else list(roots)


def is_straight(roots: Sequence[Node]) -> bool:
    """Whether there is only scalar arithmetic, stacked into results, which no loop pass changes."""
    return all(
        node.op in (Op.INDEX, Op.CHOOSE)
        or not (node.free or node.op in (Op.REDUCE, Op.SCAN) or _reads_built(node))
        for node in g.walk(roots)
    )


def _reads_built(node: Node) -> bool:
    return node.op is Op.READ and node.args[0].op is Op.BUILD


def _flattened(roots: Sequence[Node], inline_all: bool) -> list[Node]:
    if is_straight(roots):
        return list(roots)
    roots = inline_elementwise(roots) if inline_all else inline_cheap(inline_views(roots))

    def rule(node: Node) -> Node:
        node = g.in_step(node, lambda nodes: _flattened(nodes, inline_all))
        return without_deltas(_without_idle_guards(node))

    return g.transform(roots, rule, in_steps=False)


def without_mark(node: Node) -> Node:
    """The node's value, where the node only tells derivatives something."""
    if node.op in (Op.NAME, Op.STOP, "derived", "order", *LIMITS):
        return node.args[0]
    return node.args[1] if node.op is Op.REQUIRE else node


def without_limits(roots: Sequence[Node]) -> list[Node]:
    """The same values, without the loops that only further derivatives would need."""
    if not any(node.op in LIMITS or is_passed(node) for node in g.walk_steps(roots)):
        return list(roots)
    return g.transform(roots, _without_limit)


def is_passed(node: Node) -> bool:
    """Whether it is the result of a routine that passes its first operand through."""
    is_called = node.op is Op.RESULT and node.args[0].op is Op.CALL
    return is_called and node.args[0].site.routine.passes_through


def _without_limit(node: Node) -> Node:
    if not is_passed(node):
        return node.args[0] if node.op in LIMITS else node
    site, at = node.args[0].site, g.axes(node.shape)
    value = g.read(
        node.args[0].args[site.rank], [*(at[k] for k in site.leading[0]), *at[site.rank :]]
    )
    # It does vary, and `rewrite.careful` must not take it for a constant.
    inner = g.peek(value)
    return g.build(node.shape, inner.args[0] if inner.op is Op.STOP else value)


def _without_idle_guards(node: Node) -> Node:
    """Drop "this size is not 0" from a mask, where an empty loop says so already."""
    if node.op is not Op.SELECT or not (
        sizes := [c for c in g.conjuncts(node.args[0]) if not c.free]
    ):
        return node
    condition, value, other = node.args
    loops = list(value.free)
    total = value.args[0] if value.op is Op.NEG else value
    total = total.args[0].args[0] if total.op is Op.READ and total.args[0].op is Op.BUILD else total
    if total.op is Op.REDUCE and total.kind == "sum" and g.is_zeros(other):
        loops += total.args[1:]
    idle = {g.extent(i) > 0 for i in loops}.intersection(sizes)
    return g.select(g.all_of(c for c in g.conjuncts(condition) if c not in idle), value, other)


def without_deltas(node: Node) -> Node:
    """A reduction with no loop over an index that an equation decides."""
    if node.op is not Op.REDUCE or node.kind not in ("sum", "any"):
        return node
    body, *over = node.args
    if node.kind == "any":
        return exists(over, body)
    condition, value = unmasked(body)
    parts = [unmasked(part) for part in summands(value)]
    parts = [(condition & own, part) for own, part in parts]
    if all(equations(c) and len(eliminate(over, c, [part]).values) for c, part in parts):
        return g.add_all([masked_sum(over, c, part) for c, part in parts])
    return node


def summands(node: Node, most: int = 4096) -> list[Node]:
    """The terms of a sum with an index in it. The last ones may be sums still."""
    opened = itertools.count(1)

    def view(part: Node) -> Node | None:
        is_whole = part.op is Op.ADD and not (part.free and next(opened) <= most)
        return None if is_whole else part

    return list(g.as_sum(node, view).terms)
