"""Rough sizes and costs, for choices that change the speed and not the meaning."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

from symgrad.graph.integers import terms
from symgrad.graph.node import Node, walk
from symgrad.graph.opaque import step_count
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
