"""Writing short axes out, so that vectors run along samples and not along an axis of 3."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import equations, masked, unmasked

SHORT_AXIS = 4
#: The most copies of one formula that its short axes may make together.
_MOST_COPIES = 36


class Unroller:
    """Decides which indices to write out: the short ones, and those that pick from a stack."""

    def __init__(self) -> None:
        self._selectors: dict[Node, frozenset[Node]] = {}
        self._substitutions: dict[tuple[Node, int], dict[Node, Node]] = {}

    def chosen(self, indices: Sequence[Node], body: Node) -> list[Node]:
        sized = [i for i in indices if i.op is Op.INDEX and g.extent(i).op is Op.CONST]
        if not sized:
            return []
        known = self._selectors
        for node in g.walk([body], lambda n: bool(n.free), known):
            found = frozenset().union(*[known[a] for a in node.args]) if node.free else node.free
            is_selector = node.op is Op.CHOOSE and node.args[0].op is Op.INDEX
            known[node] = (found | node.args[0].free if is_selector else found) & node.free
        picked, copies = [], 1
        for i in reversed(sized):
            length = g.extent(i).literal
            is_short = length <= SHORT_AXIS and copies * length <= max(_MOST_COPIES, SHORT_AXIS**3)
            if length and (is_short or i in known[body]):
                picked.append(i)
                copies *= length
        return picked[::-1]

    def copies(self, body: Node, index: Node) -> list[Node]:
        return [
            g.substitute_all(
                [body], {index: g.integer(k)}, self._substitutions.setdefault((index, k), {})
            )[0]
            for k in range(g.extent(index).literal)
        ]

    def reduction(self, node: Node) -> Node:
        if node.op is not Op.REDUCE or not (short := self.chosen(node.args[1:], node.args[0])):
            return node
        body, over = node.args[0], [i for i in node.args[1:] if i not in short]
        condition, value = unmasked(body) if node.kind == "sum" else (g.TRUE, body)
        if node.kind == "any" and equations(body):
            condition = body  # Each copy is a scatter of its own.
        if condition.free.isdisjoint(short):
            inner = combined(node.kind, self._all_copies(value, short))
            return g.reduce(node.kind, over, masked(condition, inner))
        parts = self._all_copies(body, short)
        if equations(condition):
            return combined(node.kind, [g.reduce(node.kind, over, part) for part in parts])
        return g.reduce(node.kind, over, combined(node.kind, parts))

    def _all_copies(self, body: Node, indices: Sequence[Node]) -> list[Node]:
        parts = [body]
        for index in indices:
            parts = [copy for part in parts for copy in self.copies(part, index)]
        return parts

    def array(self, node: Node) -> Node:
        """An array as a choice between one array for each place on its short axes."""
        if node.op is not Op.BUILD or not (short := self.chosen(g.axes(node.shape), node.args[0])):
            return self.reduction(node)

        def split(body: Node, indices: Sequence[Node]) -> Node:
            if not indices:
                return g.stored(body)
            return g.choose(
                indices[0], [split(b, indices[1:]) for b in self.copies(body, indices[0])]
            )

        return g.build(node.shape, split(node.args[0], short))


def combined(kind: str, parts: Sequence[Node]) -> Node:
    """A reduction of that kind, written out."""
    if kind == "sum":
        return g.add_all(parts)
    if kind == "any":
        return g.any_of(parts)
    if kind == "prod":
        return functools.reduce(g.mul, parts)
    return make("maximum" if kind == "max" else "minimum", *parts)


def split_short_axes(roots: Sequence[Node]) -> list[Node]:
    """Write out short reductions, and give each place on a short axis an array of its own."""
    return g.transform(roots, Unroller().array, in_steps=False)
