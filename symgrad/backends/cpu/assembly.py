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
from symgrad.native.point import PointFunction
from symgrad.native.writer import BYTES, I64, Value, Writer, literal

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
    w, real, next_run = point.w, point.element(-1), point.w.slot_for(literal(0))
    for k in range(2, len(point.arrays) - 1):
        size, next_entry, done = point.size(k), w.slot_for(literal(0)), w.name("done")
        with w.counting(0, 2**62, end=done):
            entry, number = w.load(next_entry, I64), w.load(next_run, I64)
            w.leave_if(w.binary("icmp sge", entry, size), done)
            run = w.word(point.arrays[1], number, I64)
            length = w.binary("lshr", run, _SLOT_BITS + _ACTION_BITS)
            action = w.binary("and", w.binary("lshr", run, _SLOT_BITS), 2**_ACTION_BITS - 1)
            target = w.offset(point.arrays[-1], real, w.binary("and", run, 2**_SLOT_BITS - 1))
            w.store(w.binary("add", entry, length), next_entry)
            w.store(w.binary("add", number, 1), next_run)
            _follow(w, real, action, w.offset(point.arrays[k], real, entry), target, length)


def _follow(
    w: Writer, real: str, action: Value, source: Value, target: Value, length: Value
) -> None:
    with w.when(w.binary("icmp eq", action, _ADD)), w.counting(0, length) as i:
        place, value = w.offset(target, real, i), w.load(w.offset(source, real, i), real)
        w.store(w.binary("fadd", w.load(place, real), value), place)
    with w.when(w.binary("icmp eq", action, _STORE)):
        with w.when(w.binary("icmp slt", length, _WORTH_COPYING)), w.counting(0, length) as i:
            w.store(w.load(w.offset(source, real, i), real), w.offset(target, real, i))
        with w.when(w.binary("icmp sge", length, _WORTH_COPYING)):
            w.copy(source, target, w.binary("mul", length, BYTES[real]))
