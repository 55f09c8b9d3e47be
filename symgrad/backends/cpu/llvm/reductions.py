"""Reductions in registers, and long sums that keep their rounding errors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad.native.writer import F32, F64, I64, RARELY, Value, Writer, literal

#: A lane adds this many terms plainly, then moves their sum into a compensated one.
_STRIP = 32
_INTEGER = {"sum": "add", "prod": "mul", "any": "or"}


def joined(w: Writer, kind: str, a: Value, b: Value) -> Value:
    if a.element not in (F32, F64):
        return w.binary(_INTEGER[kind], a, b) if kind in _INTEGER else w.intrinsic("s" + kind, a, b)
    if kind in ("sum", "prod"):
        return w.binary("fadd" if kind == "sum" else "fmul", a, b)
    # A NaN wins, from either side.
    better = w.select(w.binary("fcmp ogt" if kind == "max" else "fcmp olt", b, a), b, a)
    return w.select(w.binary("fcmp uno", b, b), b, better)


def across_lanes(w: Writer, kind: str, value: Value) -> Value:
    while value.lanes > 1:
        half = value.lanes // 2
        low, high = (w.shuffle(value, value, range(k, k + half)) for k in (0, half))
        value = joined(w, kind, low, high)
    return value


class Accumulator:
    def __init__(self, w: Writer, kind: str, start: Value, compensated: bool) -> None:
        self.w, self.kind, self.start = w, kind, start
        #: The running value; for a compensated sum also that of finished strips, and its error.
        self.slots = [w.slot_for(start) for _ in range(3 if compensated else 1)]

    def _get(self, slot: Value) -> Value:
        # Volatile keeps in memory what is seldom used, and so out of the loop's registers.
        how, like = "load" if slot is self.slots[0] else "load volatile", self.start
        return self.w.now(f"{how} {like.type}, {slot}, align 8", like.element, like.lanes)

    def add(self, factors: Sequence[Value], mask: Value) -> None:
        """Join one value, or add the product of two."""
        w, old = self.w, self._get(self.slots[0])
        new = (
            w.intrinsic("fmuladd", *factors, old)
            if factors[1:]
            else joined(w, self.kind, old, factors[0])
        )
        w.store(w.select(mask, new, old), self.slots[0])

    def end_strip(self) -> None:
        w = self.w
        strip, high, low = map(self._get, self.slots)
        total = w.binary("fadd", high, strip)
        part = w.binary("fsub", total, high)
        lost = w.binary("fsub", high, w.binary("fsub", total, part))
        error = w.binary("fadd", lost, w.binary("fsub", strip, part))
        finite = w.binary("fcmp olt", w.intrinsic("fabs", error), literal(math.inf, error.element))
        for slot, value in zip(
            self.slots, (self.start, total, w.select(finite, w.binary("fadd", low, error), low))
        ):
            w.store(value, slot)

    def total(self) -> Value:
        total, *others = map(self._get, self.slots)
        for other in reversed(others):
            total = self.w.binary("fadd", total, other)
        return total


class Countdown:
    """Ends a strip of some sums every so many passes of the innermost loop."""

    def __init__(self, w: Writer, sums: Sequence[Accumulator]) -> None:
        self.w, self.sums, self.slot = w, sums, w.slot_for(literal(_STRIP))

    def tick(self) -> None:
        w = self.w
        left = w.binary("sub", w.load(self.slot, I64), 1)
        w.store(left, self.slot)
        with w.when(w.binary("icmp eq", left, 0), RARELY):
            w.store(literal(_STRIP), self.slot)
            for accumulator in self.sums:
                accumulator.end_strip()
