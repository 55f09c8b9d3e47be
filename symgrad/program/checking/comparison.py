"""The kernel, and the user's own derivation, beside mpmath at one point.

Each entry is held to its own size, so that a large one cannot hide a small one. A difference counts
only if it is far larger than what made-up rounding errors do to either side.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.program.checking.floats import evaluate
from symgrad.program.checking.loops import UNSETTLED
from symgrad.program.checking.tally import Difference, Run, Tally
from symgrad.program.checking.trial import Place, Trial, Values, by_name
from symgrad.program.labels import entry_name
from symgrad.show.precise import Jitter, Point, has_scale, is_rounded, is_rounded_constant

#: A point is the user's, one near 1, or one that a search for other scales and branches led to.
Source: TypeAlias = Literal["given", "usual", "explored"]

#: Relative errors that count as wrong: of a kernel, and of a formula in mpmath.
_KERNEL, _CLAIM = 1e-9, 1e-12
#: A kernel's rounding errors in a smaller entry are measured against this share of the largest.
_FLOOR = 1e-3
#: An error is put down to noise unless it is this many times larger.
MARGIN = 30
#: The error of a solver may be so many times what it allows in each step.
_GLOBAL_ERROR = 100
#: Magnitudes that a float holds with all its digits.
LEAST, MOST = 1e-290, 1e300


def as_arguments(values: Values) -> list[Any]:
    return [value if value.ndim else value.item() for _, value in sorted(values.items())]


def gap(value: Any, wanted: Any) -> Any:
    return abs(value - wanted) if value == value and wanted == wanted else math.inf


class Comparison:
    """One trial at one point. At a point that the user gave, rounding errors count too."""

    def __init__(self, trial: Trial, values: Values, run: Run, tally: Tally, source: Source):
        self.trial, self.values, self.run, self.tally = trial, values, run, tally
        self.source = source
        self.order = tally.timed(lambda: len(trial.layers) - 1)
        self.numbers = trial.numbers(values)
        self.point = self._point(self.numbers)
        self._largest = 0.0
        #: Whether the entry at hand is far off, and has yet to be excused or rejected.
        self.is_gross = False

    def _point(
        self, numbers: Mapping[Node, Any], finer: bool = False, jitter: Jitter | None = None
    ) -> Point:
        bits = 200 if finer else 70
        return Point(numbers, bits * (self.order + 3) * (1 + finer), 2.0**-bits, jitter=jitter)

    def is_inside(self, wholly: bool = True) -> bool:
        """Whether a call is accepted, and all that is differentiated is finite, or any of it."""

        def test() -> bool:
            if any(map(self.point.value, self.trial.failures)):
                return False
            values = map(self.point.value, self.trial.layers[-1])
            return (all if wholly else any)(math.isfinite(float(value)) for value in values)

        try:
            return self.tally.timed(test)
        except self.refusals as error:
            if isinstance(error, TimeoutError):
                raise
            return False

    @property
    def refusals(self) -> tuple[type[Exception], ...]:
        """How the user's code says that it is not defined here."""
        is_unusual = self.source == "explored" and self.trial.inexact
        return (Exception,) if is_unusual else (ValueError, ArithmeticError)

    def judge(self, outputs: Sequence[Any], suspects: Sequence[Place] = ()) -> bool:
        """Enters the outputs in the tally. Whether they were compared where they could differ."""
        trial, tally = self.trial, self.tally
        places, informative = list(dict.fromkeys([*suspects, *trial.sample])), dict[int, bool]()

        sizes = [np.abs(np.asarray(output, float)) for output in outputs]
        self._largest = max([own.max(initial=0, where=own < MOST) for own in sizes] or [0])

        def work() -> None:
            for k, at in places:
                got = float(sum([np.asarray(outputs[j])[at] for j in trial.groups[k]]))
                if not tally.wrong and (found := self.enter((k, at), got)) is not None:
                    informative[k] = informative.get(k, False) or found
                self.is_gross = False

        before = tally.entries
        try:
            tally.timed(work)
        except TimeoutError:
            if tally.is_slow:  # each entry of a rule may be wrong on its own, and few were seen
                tally.entries, informative = before, {}
            raise
        finally:  # what there was time for still counts
            tally.is_partial |= self.is_gross and self.source != "explored"
            tally.points += any(informative.values())
            tally.blanks += bool(informative) and not any(informative.values())
            for k, found in informative.items() if not trial.inexact else ():
                tally.seen[trial.definition, k] = tally.seen.get((trial.definition, k)) or found
        return any(informative.values())

    def is_tolerated(self, got: float, wanted: Any) -> bool:
        """Whether it is as near as the tolerances of the solvers in it ask for."""
        relative, absolute = self.point.tolerance
        size = max(abs(wanted), self._largest, *map(abs, self._values))
        return bool(gap(got, wanted) <= _GLOBAL_ERROR * (relative * size + absolute))

    @cached_property
    def _values(self) -> list[float]:
        return [float(self.point.value(scalar)) for scalar in self.trial.layers[-1]]

    def agree(self, error: float) -> None:
        # An explored point may lie right beside a threshold, where no formula keeps its digits.
        if self.source != "explored" or error < 1e-14 or not self.tally.entries:
            self.tally.entries += 1
            self.tally.worst = max(self.tally.worst, error)

    def reject(self, place: Place, got: Any, wanted: Any, error: float, culprit: str) -> bool:
        trial, tally = self.trial, self.tally
        if trial.decisions and trial.decisions.are_close(only_guards=culprit == "claim"):
            return False  # it is at a kink, or the kernel may have taken another number of steps
        name, point = entry_name(trial.definition, *place), by_name(trial.definition, self.values)
        if 0 < max(abs(got), abs(wanted)) < LEAST:
            tally.faint = tally.faint or Difference(name, point, got, wanted, error, culprit)
            return False
        tally.wrong = Difference(name, point, float(got), float(wanted), error, culprit)
        tally.entries += 1
        return True

    def claimed(self, place: Place, tolerance: float) -> Node | None:
        """The user's entry, unless it differs only by what converging loops leave undone."""
        trial, (k, at) = self.trial, place
        claimed = trial.claims[k].at(at) if trial.claims else None
        if not claimed or not trial.decisions:
            return claimed
        both = trial.wanted[k].at(at), claimed
        wanted, claim = map(self.point.value, both)
        slack = sum([gap(self._settled.value(own), self.point.value(own)) for own in both])
        is_close = gap(claim, wanted) <= 3 * slack + tolerance * abs(wanted)
        return None if is_close and slack < math.inf else claimed

    @cached_property
    def _settled(self) -> Point:
        return self._point(self.numbers | {UNSETTLED: 0.0})

    def enter(self, place: Place, got: float) -> bool | None:
        """Whether the entry could have differed here, or None if it is passed over."""
        trial, (k, at) = self.trial, place
        scalar = trial.wanted[k].at(at)
        claimed = self.claimed(place, _CLAIM) or scalar
        wanted, claim = self.point.value(scalar), self.point.value(claimed)
        if not abs(wanted) < MOST:
            return None
        if got == 0 and max(abs(wanted), abs(claim)) <= self._resolution:
            wanted = claim = 0
        if gap(claim, wanted) > _CLAIM * abs(wanted) or not _is_close(got, wanted):
            worst = max(gap(claim, wanted), gap(got, wanted))
            self.is_gross = worst > 1e-3 * max(abs(wanted), _FLOOR * self._largest)
            wanted, claim = self._refined(scalar), self._refined(claimed)
        if not abs(wanted) < MOST:
            return None
        if (miss := gap(claim, wanted)) > _CLAIM * abs(wanted):
            # Far from 1, mpmath gives up on functions that are real enough.
            is_lost = claim != claim and not self._is_calm
            if is_lost or _is_noise(miss, wanted, self._spread(scalar, claimed)):
                return False
            error = float(miss / (abs(wanted) or 1))
            return self.reject(place, claim, wanted, error, "claim") or None
        error = float(gap(got, wanted) / max(abs(wanted), LEAST))
        if error > _KERNEL:
            culprit = self._culprit(place, scalar, got, wanted)
            if culprit in ("formula", "kernel"):
                return self.reject(place, got, wanted, error if wanted else abs(got), culprit)
            if (error := self._beside_largest(got, wanted)) > _KERNEL:
                is_told = culprit == "rounding" and self.source == "given"
                return self.reject(place, got, wanted, error, "rounding") if is_told else None
        elif error > 1e-14:
            error = self._beside_largest(got, wanted)
        self.agree(max(error, float(miss / (abs(wanted) or 1))))
        return bool(abs(wanted) > LEAST or (not wanted and self._is_calm))

    def _beside_largest(self, got: float, wanted: Any) -> float:
        """Where a function is constant, the rounding errors are those of its terms."""
        is_constant = not wanted and self._largest < _KERNEL
        scale = 1 if is_constant else max(abs(wanted), _FLOOR * self._largest, LEAST)
        return float(gap(got, wanted) / scale)

    @cached_property
    def _is_calm(self) -> bool:
        return self.point.is_calm()

    @cached_property
    def _is_outside(self) -> bool:
        """Whether SciPy gives up on a function where mpmath goes on, as at a negative shape."""
        values = {node: np.array(number)[()] for node, number in self.numbers.items()}
        evaluate(order := g.walk(self.trial.layers[-1]), values)
        functions = [node for node in order if has_scale(node)]
        lost = [f for f in functions if np.isnan(values[f])]
        lost = [f for f in lost if np.isfinite([values[a] for a in f.args]).all()]
        return any(math.isfinite(self.point.value(f)) for f in lost)

    @cached_property
    def _resolution(self) -> Any:
        """A difference quotient below this may be all noise."""
        if not self.order:
            return 0
        values = [abs(self.point.value(scalar)) for scalar in self.trial.layers[-1]]
        least = min([abs(v) or 1 for n, v in self.numbers.items() if n.dtype == g.REAL] or [1])
        noise = max([value for value in values if value < math.inf] or [0]) * 2.0**-190
        for _ in range(self.order):
            noise /= least
        return noise

    @cached_property
    def _finer(self) -> Point:
        return self._point(self.numbers, True)

    def _refined(self, scalar: Node) -> Any:
        """With more bits. What shrinks away with them is 0."""
        coarse, fine = self.point.value(scalar), self._finer.value(scalar)
        if 0 < 1e30 * abs(coarse) < abs(fine):  # it grows without end, as at a kink
            return math.nan
        is_noise = not coarse and abs(fine) < 2.0**-900 * self._resolution
        return 0 * fine if is_noise or abs(fine) < 1e-30 * abs(coarse) else fine

    @cached_property
    def _nearby(self) -> list[Point]:
        """With other last bits in the arguments and the constants, both ways."""
        points = []
        for seed, sign in ((0, 1), (0, -1), (1, 1)):
            jitter = Jitter(is_rounded_constant, seed, sign * 2.0**-50)
            points.append(self._point(jitter.moved(self.numbers), True, jitter))
        return points

    def _spread(self, *scalars: Node) -> Any:
        """At a kink, or where the last bit of a number matters, no one value is right."""
        pairs = [(p.value(s), self._finer.value(s)) for s in scalars for p in self._nearby]
        return max([gap(*pair) for pair in pairs if pair[1] == pair[1]], default=0)

    @cached_property
    def _rounded(self) -> list[Point]:
        return [self._point(self.numbers, jitter=Jitter(is_rounded, seed)) for seed in range(3)]

    def is_rounding(self, place: Place, miss: Any, wanted: Any) -> bool:
        """Whether floating point may take the formula that is compiled so far from its value."""
        compiled = self.trial.compiled[place[0]].at(place[1])
        exact = self.point.value(compiled)
        noise = max([gap(point.value(compiled), exact) for point in self._rounded])
        return exact == exact and (
            self.point.leaves_range(compiled) or _is_noise(miss, wanted, noise)
        )

    def _culprit(self, place: Place, scalar: Node, got: float, wanted: Any) -> str | None:
        """The formula that is compiled shows, in mpmath, where the kernel's error comes from."""
        miss, exact = gap(got, wanted), self.point.value(self.trial.compiled[place[0]].at(place[1]))
        is_rounding = self.is_rounding(place, miss, wanted)
        if is_rounding and self.source != "given":
            return "rounding"
        if (exact != exact and not self._is_calm) or (got != got and self._is_outside):
            return None
        if self.point.has_tie(scalar) or _is_noise(miss, wanted, self._spread(scalar)):
            return None
        if is_rounding:
            return "rounding"
        return "kernel" if _is_close(float(exact), wanted) else "formula"


def _is_close(got: float, wanted: Any) -> bool:
    return bool(gap(got, wanted) <= _KERNEL * max(abs(wanted), LEAST))


def _is_noise(miss: Any, wanted: Any, noise: Any) -> bool:
    """A value that is not finite is noise only where no digit is certain."""
    return bool(noise) and (miss if miss < math.inf else abs(wanted)) <= MARGIN * noise
