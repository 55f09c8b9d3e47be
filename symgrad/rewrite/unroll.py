"""Writing short axes out, so that vectors run along samples and not along an axis of 3.

That copies a formula up to 64 times. Where it would make a kernel long to compile, only the
small formulas are written out, and the others stay loops.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import equations, masked, unmasked
from symgrad.rewrite.inline import LONGEST_CHOICE

SHORT_AXIS = 4
#: The most copies of one formula that its short axes may make together.
_MOST_COPIES = SHORT_AXIS**3
#: The nodes that may be copied in a block; and beyond that, for one array or reduction.
_MOST_IN_BLOCK, _MOST_IN_FORMULA = 5000, 100
#: Beside an axis of this length, which counts samples, so many times as many are worth it.
_LONG_AXIS, _FOR_SAMPLES = 64, 12


class _TooManyCopiesError(Exception):
    pass


class Unroller:
    """Decides which indices to write out: the short ones, and those that pick from a stack."""

    def __init__(self, is_sparing: bool = True) -> None:
        self._is_sparing, self._copied = is_sparing, 0.0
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
        most = _MOST_IN_FORMULA * _worth(body.free)
        # The items of a formula that is a stack are always taken apart: they may be scatters.
        outermost = {node.args[0] for node in g.walk([body], _is_stack) if _is_stack(node)}
        for i in reversed(sized):
            length = g.extent(i).literal
            is_short = length <= SHORT_AXIS and copies * length <= _MOST_COPIES
            if not length or not (is_short or i in known[body]):
                continue
            is_free = i in outermost or not self._is_sparing
            if is_free or _has_at_most(body, i, most // (copies * length)):
                picked.append(i)
                copies *= length
        return picked[::-1]

    def copies(self, body: Node, index: Node) -> list[Node]:
        found = []
        for k in range(g.extent(index).literal):
            done = self._substitutions.setdefault((index, k), {})
            before = len(done)
            found += g.substitute_all([body], {index: g.integer(k)}, done)
            new = itertools.islice(reversed(done.items()), len(done) - before)
            self._copied += sum(a is not b and bool(b.args) for a, b in new) / _worth(body.free)
            if self._copied > _MOST_IN_BLOCK and not self._is_sparing:
                raise _TooManyCopiesError
        return found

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


def _worth(indices: Iterable[Node]) -> int:
    is_long = any((g.fixed(g.extent(i)) or _LONG_AXIS) >= _LONG_AXIS for i in indices)
    return _FOR_SAMPLES if is_long else 1


def _is_stack(node: Node) -> bool:
    return node.op is Op.CHOOSE and node.args[0].op is Op.INDEX


def _has_at_most(body: Node, index: Node, most: int) -> bool:
    """Whether so few operations depend on the index. A stack's items are not copied."""
    stack, seen = [body], {body}
    while stack and most >= 0:
        node = stack.pop()
        if (
            index in node.free
            and not node.plain
            and not (_is_stack(node) and node.args[0] is index)
        ):
            most -= 1
            stack += {*node.args} - seen
            seen.update(node.args)
    return most >= 0


def _with_stacks_stored(node: Node) -> Node:
    """A loop would pick from a long stack by comparing its index with every place."""
    return g.stored(node) if _is_stack(node) and len(node.args) > LONGEST_CHOICE + 1 else node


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
    try:
        return g.transform(roots, Unroller(is_sparing=False).array, in_steps=False)
    except _TooManyCopiesError:
        roots = g.transform(roots, _with_stacks_stored, in_steps=False)
        return g.transform(roots, Unroller().array, in_steps=False)
