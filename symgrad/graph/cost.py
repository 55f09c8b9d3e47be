"""Rough sizes and costs, for choices that change the speed and not the meaning."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

from symgrad.graph.integers import integer, terms
from symgrad.graph.node import Node, by_key, walk
from symgrad.graph.opaque import is_dynamic_size, sizes_in, step_count
from symgrad.graph.ops import REAL, Op

#: What a named size is taken to be, for want of anything better.
TYPICAL_SIZE = 200

_assumed = contextvars.ContextVar[Mapping[Node, int]]("sizes", default=MappingProxyType({}))


@contextlib.contextmanager
def assuming(sizes: Mapping[Node, int]) -> Iterator[None]:
    """Within the block, these named sizes are guessed to have these values."""
    token = _assumed.set(sizes)
    try:
        yield
    finally:
        _assumed.reset(token)


def assumed() -> tuple[tuple[Node, int], ...]:
    """What `assuming` has set. It belongs in the key of anything that is made from guesses."""
    return tuple(sorted(_assumed.get().items(), key=lambda pair: pair[0].named_size))


def is_assumed(length: Node) -> bool:
    """Whether a guess at this length is about right."""
    return all(size in _assumed.get() for size in sizes_in([length]))


def guess(length: Node, sizes: dict[Node, int] | None = None) -> int:
    """A size formula's value when the named sizes are as assumed, or else typical."""
    if length.op is Op.SIZE:
        return _assumed.get().get(length, (sizes or {}).get(length, TYPICAL_SIZE))
    if length.op is Op.POS:
        return max(guess(length.args[0], sizes), 0)
    if length.op is Op.FLOORDIV:
        return guess(length.args[0], sizes) // (guess(length.args[1], sizes) or 1)
    if length.op in (Op.CONST, Op.POLY):
        return sum(c * math.prod(guess(a, sizes) for a in m) for m, c in terms(length).items())
    return TYPICAL_SIZE


def points(indices: Iterable[Node], sizes: dict[Node, int] | None = None) -> int:
    """How many values the indices take together."""
    return math.prod(guess(i.args[0], sizes) for i in indices if i.op is Op.INDEX)


def elements(array: Node, sizes: dict[Node, int] | None = None) -> int:
    return math.prod(guess(length, sizes) for length in array.shape)


_FREE = {Op.CONST, Op.INPUT, Op.DATA, Op.INDEX, Op.SIZE, Op.BUILD, Op.NAME, Op.STOP, "rounded"}
_FREE |= {Op.NEG, Op.POLY, Op.TO_REAL, "shift", "detour", "seldom", Op.RARE, "order", "derived"}
_FREE |= {"reach"}
_ONE_STEP = {
    Op.ADD, Op.MUL, "fma", Op.SELECT, Op.CHOOSE, Op.READ, Op.LOAD, "abs", "copysign", "sign",
}  # fmt: skip
_ONE_STEP |= {
    Op.LT, Op.LE, Op.EQ, Op.GE0, Op.EQ0, Op.AND, Op.OR, Op.NOT, Op.POS, "maximum", "minimum",
}  # fmt: skip
_ONE_STEP |= {"floor", "ceil", "trunc", "rint", Op.TO_INT, "to_float32"}
_SLOW = {Op.POWI: 2, Op.DIV: 8, "sqrt": 8, Op.FLOORDIV: 30, "extern": 400, "fmod": 100, "pow": 60}
_MOST_FREE_NODES = 128
#: The price of calling a routine, and of each element of its operands.
_CALL, _PER_OPERAND = 500, 10


def price(node: Node) -> int:
    """About how many multiplications one evaluation of the operation is worth."""
    return 0 if node.op in _FREE else 1 if node.op in _ONE_STEP else _SLOW.get(node.op, 24)


def price_up_to(body: Node, limit: int) -> int:
    """The price of all that depends on an index in a formula, or something above the limit."""
    total, seen, stack = 0, {body}, [body]
    while stack and total <= limit:
        node = stack.pop()
        if node.free:
            # A little arithmetic on indices alone is free. A linear map's adjoint has no other.
            is_free = node.plain and len(seen) <= _MOST_FREE_NODES
            total += limit + 1 if node.op is Op.REDUCE else 0 if is_free else price(node)
            fresh = [arg for arg in node.args if arg not in seen]
            seen.update(fresh)
            stack += fresh
    return total


def typical_sizes(inputs: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, int]:
    """A size that only ever leads a shape is long, above all one that is summed away: it counts
    samples. So is one along which neighbours are read: a side of a grid. The others are short."""
    inner = {s for x in inputs for s in walk(x.shape[1:]) if s.op is Op.SIZE}
    leading = {s for x in inputs for s in walk(x.shape[:1]) if s.op is Op.SIZE} - inner
    samples = leading.difference(walk([n for out in outputs for n in out.shape])) or leading
    sides = {
        length
        for node in (walk(outputs) if inner else ())
        if node.op is Op.READ
        for at, length in zip(node.args[1:], node.args[0].shape)
        if at.op is Op.POLY and at.plain and len(at.free) == 1
    }
    short = {s: 1024 if s in sides else 44 for s in inner}
    return short | {s: 4096 if s in samples else TYPICAL_SIZE for s in leading}


def work(roots: Sequence[Node]) -> int:
    """The number of arithmetic operations, with every node computed once for all its indices."""
    total = 0
    for node in walk(roots):
        if node.op is Op.SCAN:
            total += (TYPICAL_SIZE if node.step.control.exits else guess(step_count(node))) * work(
                node.step.outputs
            )
        elif node.op is Op.CALL:
            calls = math.prod(map(guess, node.args[: node.site.rank]))
            total += 10 * sum(elements(arg) for arg in node.args)
            total += calls * node.site.routine.overhead
        elif node.dtype == REAL and node.op not in (Op.CONST, Op.INPUT, Op.DATA, Op.READ, Op.BUILD):
            total += points(node.free) if node.op not in (Op.SELECT, Op.CHOOSE) else 1
    return total


class Workload:
    """About how many operations some roots take, at any sizes. It never falls as a size grows."""

    def __init__(self, roots: Sequence[Node]) -> None:
        #: The operations that run inside loops of these lengths.
        self._nests: collections.Counter[tuple[Node, ...]] = collections.Counter()
        #: The sizes that are the whole length of some axis.
        self.axes: set[Node] = set()
        self.nodes = 0
        self._add(roots, ())

    def _add(self, roots: Sequence[Node], outer: tuple[Node, ...]) -> None:
        inside: collections.Counter[frozenset[Node]] = collections.Counter()
        for node in walk(roots):
            self.nodes += 1
            if node.op is Op.SCAN:
                is_counted = not node.step.control.exits
                length = step_count(node) if is_counted else integer(TYPICAL_SIZE)
                self._add(node.step.outputs, (*outer, length))
            elif node.op is Op.CALL:
                batch = node.args[: node.site.rank]
                self._nests[*outer, *batch] += _CALL
                for operand, leading in zip(node.args[len(batch) :], node.site.leading):
                    self._nests[*outer, *batch, *operand.shape[len(leading) :]] += _PER_OPERAND
            elif not node.plain:
                inside[node.free] += price(node)
            self.axes.update(node.shape)
        for indices, count in inside.items():
            self._nests[*outer, *[i.args[0] for i in sorted(indices, key=by_key)]] += count

    def sizes(self, depth: int = 1, longer_than: int = 0) -> list[Node]:
        """The sizes in nests of that many loops, not counting fixed ones up to a length."""
        nests = [
            [n for n in lengths if n.op is not Op.CONST or n.literal > longer_than]
            for lengths in self._nests
        ]
        found = sizes_in([n for lengths in nests if len(lengths) >= depth for n in lengths])
        return [size for size in found if not is_dynamic_size(size)]

    def at(self, sizes: Mapping[Node, int]) -> int:
        longest = functools.cache(lambda length: _at_most(length, sizes))
        return sum(n * math.prod(map(longest, lengths)) for lengths, n in self._nests.items())

    def written_out(self, sizes: Mapping[Node, int]) -> int:
        """The operations, counting each once for all the loops but those of these lengths."""
        nests = self._nests.items()
        return sum(n * math.prod([sizes.get(k, 1) for k in lengths]) for lengths, n in nests)


def _at_most(length: Node, sizes: Mapping[Node, int]) -> int:
    if length.op in (Op.POS, Op.GROUP, Op.FLOORDIV):
        divisor = length.args[-1].literal if length.args[-1].op is Op.CONST else 1
        return _at_most(length.args[0], sizes) // max(divisor, 1)
    if length.op in (Op.CONST, Op.POLY):
        positive = [(m, c) for m, c in terms(length).items() if c > 0]
        return sum(c * math.prod([_at_most(a, sizes) for a in m]) for m, c in positive)
    if length.op is Op.SELECT:
        return max(_at_most(side, sizes) for side in length.args[1:])
    return sizes.get(length, TYPICAL_SIZE)
