"""The kernel, and the user's own derivation, beside mpmath at one point."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgrad import graph as g
from symgrad.api.checking.trial import Place, Trial, Values
from symgrad.api.reading import entry_name
from symgrad.graph import Node
from symgrad.runtime.arguments import DOUBLE
from symgrad.symbolic.budget import clock, within
from symgrad.symbolic.precise import Point

Run: TypeAlias = Callable[[list[Any], Any], Sequence[Any]]
T = TypeVar("T")

#: Relative errors that count as wrong: of a kernel, of a formula in mpmath, and of either beside
#: a first and a higher derivative from differences in floating point.
_KERNEL, _CLAIM, _ROUGH, _ROUGHER = 1e-9, 1e-12, 1e-7, 1e-4
#: An entry smaller than this share of the largest is measured against that share.
_FLOOR = 1e-3
#: A formula in mpmath is held to this in every entry, down to that share of the largest.
_OWN, _TINY = 1e-7, 1e-30
#: An error is put down to noise unless it is this many times larger.
_MARGIN = 30


class Difference(NamedTuple):
    entry: str
    point: dict[str, Any]
    got: float
    wanted: float
    error: float
    #: "claim", "formula", "kernel", "rounding", or "reading" of the user's expression.
    culprit: str


class Tally:
    """What the comparisons have found so far, and the time that is left for them."""

    def __init__(self) -> None:
        self.points = self.entries = 0
        self.worst = 0.0
        self.is_rough = False
        self.wrong: Difference | None = None
        #: Why nothing could be compared, if that is not for want of a point.
        self.obstacle: str | None = None
        self.notes: list[str] = []
        self._deadline = 0.0

    def allow(self, seconds: float) -> None:
        self._deadline = clock() + seconds

    def timed(self, work: Callable[[], T]) -> T:
        if clock() > self._deadline:
            raise TimeoutError
        return within(self._deadline - clock(), work)

    def untimed(self, run: Run, values: Sequence[Any]) -> Sequence[Any]:
        """A kernel may have to be compiled first, which cannot be cut short."""
        start = clock()
        try:
            return run(list(values), DOUBLE)
        finally:
            self._deadline += clock() - start


def as_arguments(values: Values) -> list[Any]:
    return [value if value.ndim else value.item() for _, value in sorted(values.items())]


class Comparison:
    """One trial at one point. At a point that the user `chose`, rounding errors count too."""

    def __init__(self, trial: Trial, values: Values, tally: Tally, chose: bool = False) -> None:
        self._trial, self._values, self._tally, self._chose = trial, values, tally, chose
        self._order = tally.timed(lambda: len(trial.layers) - 1)
        self._is_rough = bool(tally.timed(lambda: trial.rough))
        self._numbers = trial.numbers(values)
        self.point = self._point(self._numbers)

    def _point(self, numbers: Mapping[Node, Any], finer: bool = False) -> Point:
        if self._is_rough:
            step = (5e-3 if self._order > 1 else 2e-3) / (3 if finer else 1)
            return Point(numbers, 120, step, self._trial.rough)
        bits = 200 if finer else 70
        return Point(numbers, bits * (self._order + 3) * (1 + finer), 2.0**-bits)

    def is_inside(self, wholly: bool = True) -> bool:
        """Whether a call is accepted, and all that is differentiated is finite, or any of it."""

        def test() -> bool:
            if any(map(self.point.value, self._trial.failures)):
                return False
            values = map(self.point.value, self._trial.layers[-1])
            return (all if wholly else any)(math.isfinite(float(value)) for value in values)

        try:
            return self._tally.timed(test)
        except (ValueError, ArithmeticError):  # how a black box says that it is not defined here
            return False

    def judge(self, outputs: Sequence[Any]) -> bool:
        """Enters the kernel's outputs in the tally. Whether any of them could be compared."""
        trial, tally = self._trial, self._tally
        wanted: dict[Place, float] = {}

        def work_out() -> None:
            for place, scalar in trial.sample.items():
                if math.isfinite(value := float(self.point.value(scalar))):
                    wanted[place] = value

        before = tally.entries
        try:
            tally.timed(work_out)
        finally:  # what there was time for still counts
            largest = max(map(abs, wanted.values()), default=0.0)
            # Where a function is constant, the rounding errors are those of its terms.
            floor = largest if largest > (1e-9 if self._is_rough else 1e-30) else 1
            for (k, at), value in wanted.items():
                got = float(sum([np.asarray(outputs[j])[at] for j in trial.groups[k]]))
                scale = max(abs(value), floor if self._is_rough else _FLOOR * floor)
                self._enter((k, at), got, value, scale)
            tally.points += tally.entries > before
            tally.is_rough |= self._is_rough
        return tally.entries > before

    def _enter(self, place: Place, got: float, wanted: float, scale: float) -> None:
        trial, tally, (k, at) = self._trial, self._tally, place
        claim = float(self.point.value(trial.claims[k].at(at))) if trial.claims else wanted
        # The user's formula has no rounding errors, so a large entry must not hide a small one.
        is_visible = not self._is_rough and min(abs(claim), abs(wanted)) > _TINY * scale
        if is_visible and abs(claim - wanted) > _OWN * abs(wanted):
            scale = abs(wanted)

        def error(value: Any) -> float:
            return abs(float(value) - wanted) / scale if value == value else math.inf

        least = (_ROUGHER if self._order > 1 else _ROUGH) if self._is_rough else 0
        of_claim = error(claim) > max(_CLAIM, least)
        if (of_claim or error(got) > max(_KERNEL, least)) and not tally.wrong:
            value = claim if of_claim else got
            noise = min(error(value), 1) / _MARGIN
            # At a kink, or where the last bit of an argument matters, no one value is right.
            if any(error(other.value(trial.sample[place])) >= noise for other in self._nearby):
                return
            culprit = "claim" if of_claim else self._culprit(place, error, noise)
            if culprit == "rounding" and not self._chose:
                return
            name, point = entry_name(trial.definition, k, at), trial.by_name(self._values)
            tally.wrong = Difference(name, point, value, wanted, error(value), culprit)
        tally.entries += 1
        tally.worst = max(tally.worst, error(got), error(claim))

    @cached_property
    def _nearby(self) -> list[Point]:
        generator = random.Random(0)
        moves = {
            node: (value or 1e-30) * 2.0**-50 * generator.choice((-1, -0.6, 0.7, 1))
            for node, value in self._numbers.items()
            if node.dtype == g.REAL
        }
        moved = [
            {n: self._numbers[n] + sign * move for n, move in moves.items()} for sign in (1, -1)
        ]
        return [self._point(self._numbers, True), *[self._point(self._numbers | m) for m in moved]]

    def _culprit(self, place: Place, error: Callable[[Any], float], noise: float) -> str:
        """The formula that is compiled shows, in mpmath, where the kernel's error comes from."""
        if self._is_rough:
            return "formula"
        scalar = self._trial.compiled[place[0]].at(place[1])
        if error(self.point.value(scalar)) >= noise:
            return "formula"
        rounded = (Point(self._numbers, bits).value(scalar) for bits in range(53, 49, -1))
        return "rounding" if any(noise <= error(value) for value in rounded) else "kernel"
