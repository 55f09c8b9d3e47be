"""At a tie, `max(x)` is the entry that `argmax` or a sort of the same values picks.

Shared equally, it would not cancel against that entry, as it must in

    max(x) + log1p(sum(exp(x - max(x)) for all but argmax(x)))
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from symgrad import graph as g
from symgrad.functions.marks import order_in, rarely
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.routines.argsort import Argsort, counted


def is_max_or_min(node: Node) -> bool:
    """Whether it is the largest or the smallest of some reals."""
    return node.op is Op.REDUCE and node.kind in ("max", "min") and node.dtype == g.REAL


def _key(extreme: Node) -> tuple[object, ...]:
    body = g.peek(extreme.args[0])
    return extreme.kind, g.peek(body.args[0]) if body.op == "rounded" else body, *extreme.args[1:]


def _picks(node: Node, graph: Container[Node]) -> Iterator[tuple[Node, Node]]:
    """The extremes whose places the node finds, and those places."""
    if node.op is Op.REDUCE and node.dtype == g.INT and node.args[0].op is Op.SELECT:
        for side in map(g.peek, g.walk(node.args[0].args[:1], lambda n: n.dtype == g.BOOL)):
            if is_max_or_min(side) and side.args[1:] == node.args[1:]:
                yield side, node
    values = places = None
    if node.op is Op.CALL and isinstance(node.site.routine, Argsort):
        values, [places] = node.args[-1], g.results(node)
    elif node.op is Op.BUILD and node.args[0].op == "rounded":
        places = counted(values := g.build(node.shape, node.args[0].args[0]))
    if (
        values
        and places
        and places in graph
        and values.dtype == g.REAL
        and values.shape == places.shape
    ):
        *rest, i = g.axes(values.shape)
        for kind, rank in ("min", 0), ("max", values.shape[-1] - 1):
            yield g.reduce(kind, [i], g.element(values)), g.read(places, [*rest, rank])


def as_picked(roots: Sequence[Node]) -> list[Node]:
    graph = dict.fromkeys(g.walk(roots))
    found = [pair for node in graph for pair in _picks(node, graph) if is_max_or_min(pair[0])]
    places = {_key(extreme): place for extreme, place in found}
    done: dict[Node, Node] = {}

    def rule(old: Node, new: Node) -> Node:
        is_open = places and is_max_or_min(old) and len(old.args) == 2 and not old.plain
        if not is_open or head(old.args[0]).op == "rounded" or _key(old) not in places:
            return new
        [entry] = g.rewrite(
            [g.substitute(old.args[0], {old.args[1]: places[_key(old)]})], done=done
        )
        return g.select(rarely(order_in(new) > 0), g.select(g.isnan(new), new, entry), new)

    return g.rewrite(roots, rule, done=done, steps=as_picked)
