"""What the ranges of the loops' counters say of an index or a slice."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    Scalar,
    is_whole,
    node_of,
)
from symgrad.graph import Node, Op

_MOST_SPLITS = 3


def bounds(r: Reading, index: Node, splits: int = _MOST_SPLITS) -> tuple[float, float]:
    """Between what an integer lies, by the ranges of the loops' counters."""
    if index in r.ranges:
        return r.ranges[index]
    if index.op is Op.SIZE and not index.signed:
        return 0, np.inf
    if splits and (found := _by_cases(r, index, splits - 1)):
        return found
    if index.op is Op.POS:
        low, high = bounds(r, index.args[0], splits)
        return max(low, 0), max(high, 0)
    if index.op is Op.GROUP:
        return bounds(r, index.args[0], splits)
    if index.op is Op.FLOORDIV and (by := g.fixed(index.args[1]) or 0) > 0:
        low, high = bounds(r, index.args[0], splits)
        return (low // by, high // by) if np.isfinite([low, high]).all() else (-np.inf, np.inf)
    if index.op not in (Op.CONST, Op.POLY):
        return -np.inf, np.inf
    low = high = 0.0
    for monomial, c in g.terms(index).items():
        ends = [float(c)]
        for atom in monomial:
            ends = [a and b and a * b for a in ends for b in bounds(r, atom, splits)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _by_cases(r: Reading, index: Node, splits: int) -> tuple[float, float] | None:
    """With a `min` or `max` of counters as each operand: `min(i + 3, n) - i` is at most 3."""
    for (atom, *others), c in ((m, c) for m, c in g.terms(index).items() if m):
        found = None if others else _extreme(atom)
        if found and np.isfinite([bounds(r, x, splits) for x in found[1]]).all():
            pick = max if (found[0] is max) == (c > 0) else min
            lows, highs = zip(*[bounds(r, index + c * (x - atom), splits) for x in found[1]])
            return pick(lows), pick(highs)
    return None


def _extreme(atom: Node) -> tuple[Any, list[Node]] | None:
    """`min` or `max` and its operands, if the atom is one."""
    if atom.op is Op.POS:
        return max, [atom.args[0], g.integer(0)]
    if atom.op is not Op.SELECT or atom.args[0].op is not Op.GE0:
        return None
    parts = [atom.args[0].args[0], *atom.args[1:]]
    ungrouped = lambda _, new: new.args[0] if new.op is Op.GROUP else None
    gap, yes, no = g.rewrite(parts, ungrouped, enter=lambda node: node.op in (Op.POLY, Op.GROUP))
    for kind, lead in (max, yes - no), (min, no - yes):
        if g.fixed(gap - lead) in (0, -1):
            return kind, [yes, no]
    return None


def position(r: Reading, index: Node, length: Any) -> Node:
    """A symbolic index as Python takes it: from the end if negative, and assumed to be in range."""
    length = length.literal if isinstance(length, Node) and length.op is Op.CONST else length
    if r.is_literal and not -length <= (value := int(r.value(index))) < length:
        r.has_effects = True
        raise IndexError(f"index {value} is out of bounds for an axis with size {length}")
    low, high = bounds(r, index)
    index = index if np.isfinite([low, high]).all() or low >= 0 else g.as_atom(index)
    least = bounds(r, length)[0] if isinstance(length, Node) else length
    r.assume(g.all_of([index >= -length] * (low < -least) + [index < length] * (high >= least)))
    return (
        index if low >= 0 else index + length if high < 0 else g.wrapped(index, g.constant(length))
    )


def width_of(part: slice) -> int | None:
    if part.stop is None or part.step is not None:
        return None
    return g.fixed(node_of(part.stop) - node_of(0 if part.start is None else part.start))


def as_size(r: Reading, value: Node, most: Any = None) -> Node:
    """An integer that differs from step to step, as a formula in a size that stands for it."""
    loops = [r.slots[node] for node in g.walk([value]) if node in r.slots]
    low, high = bounds(r, value)
    if not loops or (most is None and not np.isfinite([low, high]).all()):
        return value
    low = int(low if most is None else max(low, 0))
    most = g.integer(int(high)) if np.isfinite(high) else g.constant(most)
    size = r.windows.size_for(value - low, most - low, loop := max(loops, key=r.guesses.index))
    r.slots[size], r.ranges[size] = loop, (0, high - low)
    return size + low


def with_windows(r: Reading, value: Any) -> Any:
    if type(value) is Scalar and is_whole(value):
        sizes = {
            x: as_size(r, x) for x in g.walk([value.node]) if x.op is Op.INPUT and x in r.ranges
        }
        return Scalar(g.replace([value.node], sizes)[0], value.kind)
    return tuple([with_windows(r, x) for x in value]) if type(value) is tuple else value


def varying_run(r: Reading, part: slice, n: Node) -> tuple[Node, int, Node] | None:
    """The start, step and length of a slice on an axis of length n, if the length varies."""
    given = [x for x in (part.start, part.stop) if type(x) is Scalar and is_whole(x)]
    step = 1 if part.step is None else part.step
    if type(step) is Scalar or not step or not any(r.has_slots(x.node) for x in given):
        return None
    if width := width_of(part):
        low, high = bounds(r, node_of(part.stop))
        if not (-np.inf < low < width or bounds(r, n)[1] < high < np.inf):
            return None
    back, [n] = int(step < 0), r.windows.padded([n])

    def clipped(end: Any, default: Node) -> Node:
        if end is None:
            return default
        [at] = r.windows.padded([node_of(end)])
        (low, high), least = bounds(r, at), bounds(r, n)[0]
        ahead = at if high <= least - back else g.imin(at, n - back)
        behind = at + n if low >= -least - back else g.pos(at + n + back) - back
        return ahead if low >= 0 else behind if high < 0 else g.select(at < 0, behind, ahead)

    start = clipped(part.start, n - 1 if back else g.integer(0))
    gap = (clipped(part.stop, g.integer(-1) if back else n) - start) * (-1 if back else 1)
    length = (gap + abs(int(step)) - 1) // abs(int(step))
    return start, int(step), length if bounds(r, length)[0] >= 0 else g.pos(length)
