"""The last step of a sparse kernel: putting each entry in its slot among the non-zeros.

As a routine it is one pass, and the loops before it write contiguous arrays from all threads. A
scatter in those loops would need a copy of the matrix for each thread.

Entries mostly go to consecutive slots, so the routine follows a table of runs. Each is one word:
its length, what to do, and its first slot. A stencil has a few for each row of its grid.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.native.glue import I32, I64, loop, product, word
from symgrad.native.point import PointFunction

_SKIP, _STORE, _ADD = range(3)
_SLOT_BITS, _ACTION_BITS = 40, 2
_LONGEST = 1 << 20
#: From this length up, a call of `memcpy` beats a loop.
_WORTH_COPYING = 16


def runs_of(slots: np.ndarray, is_first: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The table for arrays of these sizes, whose entries go to these slots, or to none for -1.

    `is_first` marks one entry for each slot, which comes before the others that go there.
    """
    actions = np.full(len(slots), _ADD, np.int8)
    actions[is_first], actions[slots < 0] = _STORE, _SKIP
    breaks = np.ones(len(slots) + 1, bool)
    breaks[1:-1] = (actions[1:] != actions[:-1]) | ((np.diff(slots) != 1) & (slots[1:] >= 0))
    breaks[np.cumsum(sizes, dtype=int)] = breaks[::_LONGEST] = True
    edges = np.flatnonzero(breaks)
    heads = (np.diff(edges) << _ACTION_BITS) + actions[edges[:-1]]
    return (heads << _SLOT_BITS) + np.maximum(slots[edges[:-1]], 0)


def runs_in_order(sizes: Sequence[int]) -> np.ndarray:
    """The table for arrays whose entries are the non-zeros, one after another."""
    ends = np.cumsum([0, *sizes])
    edges = np.union1d(ends, np.arange(0, ends[-1], _LONGEST))
    return (((np.diff(edges) << _ACTION_BITS) + _STORE) << _SLOT_BITS) + edges[:-1]


def assembled(values: Sequence[Node], runs: Node, count: Node) -> Node:
    """The non-zeros, given the arrays of entries and their table of runs, which is trusted."""
    return g.call(Assemble(), [g.build([0, count], g.ZERO), runs, *values])[0]


@dataclass(frozen=True)
class Assemble(g.Routine):
    """Its first operand is empty, and only gives the length."""

    name = "assemble"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0][1:])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        empty, runs, *arrays = operands
        data = np.zeros((*batch, empty.shape[-1]), empty.dtype)
        for at in np.ndindex(batch):
            rest = np.concatenate([[], *[array[at].ravel() for array in arrays]])
            for run in runs[at].tolist():
                head, slot = divmod(run, 1 << _SLOT_BITS)
                length, action = divmod(head, 1 << _ACTION_BITS)
                if action != _SKIP:
                    data[at][slot : slot + length] += rest[:length]
                rest = rest[length:]
        return [data]

    def pullback(self, *_: Any) -> Sequence[Node | None]:
        raise AssertionError("a sparse Function is differentiated through its dense form")

    def native(self, precision: np.dtype[Any]) -> Any:
        return _write


def _write(point: PointFunction) -> None:
    builder = point.builder
    runs, data = point.typed(1), point.typed(-1)
    next_run, next_entry = builder.alloca(I64), builder.alloca(I64)
    builder.store(I64(0), next_run)
    for k in range(2, len(point.arrays) - 1):
        values, size = point.typed(k), product(builder, point.shapes[k])
        builder.store(I64(0), next_entry)
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        entry, number = builder.load(next_entry), builder.load(next_run)
        builder.cbranch(builder.icmp_signed("<", entry, size), body, after)

        builder.position_at_end(body)
        run = builder.load(word(builder, runs, number))
        length = builder.lshr(run, I64(_SLOT_BITS + _ACTION_BITS))
        action = builder.and_(builder.lshr(run, I64(_SLOT_BITS)), I64(2**_ACTION_BITS - 1))
        target = word(builder, data, builder.and_(run, I64(2**_SLOT_BITS - 1)))
        builder.store(builder.add(entry, length), next_entry)
        builder.store(builder.add(number, I64(1)), next_run)
        _follow(point, action, word(builder, values, entry), target, length)
        builder.branch(head)
        builder.position_at_end(after)
    builder.ret(I32(0))


def _follow(point: PointFunction, action: Any, source: Any, target: Any, length: Any) -> None:
    builder = point.builder
    with builder.if_then(builder.icmp_signed("==", action, I64(_ADD))), loop(builder, length) as i:
        place, value = word(builder, target, i), builder.load(word(builder, source, i))
        builder.store(builder.fadd(builder.load(place), value), place)
    with (
        builder.if_then(builder.icmp_signed("==", action, I64(_STORE))),
        builder.if_else(builder.icmp_signed("<", length, I64(_WORTH_COPYING))) as (short, long),
    ):
        with short, loop(builder, length) as i:
            builder.store(builder.load(word(builder, source, i)), word(builder, target, i))
        with long:
            point.move(source, target, builder.mul(length, I64(point.dtypes[-1].itemsize)))
