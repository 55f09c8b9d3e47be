"""A comparison with differences in floating point, for formulas that call a black box.

No one step suits every function. So the quotients are taken over a range of steps, and a run of
them that agree gives the value and its error. This shares neither steps nor code with
`finite_difference=True`, which it has to judge.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symgrad.graph import Node
from symgrad.program.checking.comparison import LEAST, MARGIN, Comparison, as_arguments, gap
from symgrad.program.checking.scales import users_code
from symgrad.program.checking.trial import Place
from symgrad.show.precise import Jitter, Point, is_rounded_constant

#: Level 0 moves a variable by this share of itself, and each level by so many times more.
_STEP, _RATIO = 1e-5, 3.3
_LOWEST, _HIGHEST = -15, 8
#: Relative errors that count as wrong, in a first and in a higher derivative.
_FIRST, _HIGHER = 1e-7, 1e-5
#: A run of quotients says something if they agree this well.
_STEADY = 1e-2


class _Estimate(NamedTuple):
    value: float
    error: float
    level: int
    #: Whether the steps are shares of 1, for variables that are smaller.
    is_wide: bool
    #: Whether the quotients drift from here on as those of a smooth curve do.
    is_curved: bool

    @property
    def rank(self) -> tuple[bool, int]:
        return self.is_wide, self.level

    def allows(self, value: float) -> bool:
        return gap(value, self.value) <= MARGIN * self.error


class DifferenceComparison(Comparison):
    def _point(self, numbers: Mapping[Node, Any], finer: bool = False, jitter: Any = None) -> Point:
        return Point(numbers, self._bits, _STEP, self.trial.inexact, jitter)

    @property
    def _bits(self) -> int:
        return 120 + 50 * self.order

    @cached_property
    def _points(self) -> dict[tuple[int, bool, int | None], Point]:
        return {(0, False, None): self.point}

    def _quotient(
        self, scalar: Node, level: int, is_wide: bool = False, seed: int | None = None
    ) -> float:
        if (key := (level, is_wide, seed)) not in self._points:
            inexact, step, least = self.trial.inexact, _STEP * _RATIO**level, float(is_wide)
            errs = lambda node: node in inexact or is_rounded_constant(node)
            jitter = None if seed is None else Jitter(errs, seed)
            self._points[key] = Point(self.numbers, self._bits, step, inexact, jitter, least)
        try:
            return float(self._points[key].value(scalar))
        except TimeoutError:
            raise
        except Exception:  # the step has left the domain
            return math.nan

    def enter(self, place: Place, got: float) -> bool | None:
        trial, (k, at) = self.trial, place
        scalar, sides = trial.wanted[k].at(at), {"formula": got}
        if claimed := self.claimed(place, _FIRST):
            sides = {"claim": self._quotient(claimed, 0)} | sides
        if self.source == "explored" and not all(map(math.isfinite, sides.values())):
            return None
        self.tally.is_inexact = True
        tolerance, start = (_FIRST, 0) if self.order < 2 else (_HIGHER, 3)
        first = self._quotient(scalar, start)
        if not any(sides.values()) and not first:
            others = [self._quotient(scalar, level) for level in (-10, _HIGHEST - 2)]
            if not any(abs(other) > LEAST for other in others):
                self.agree(0.0)
                return self._is_calm and not users_code(trial)  # a box may have saturated inside
        # Beside a constant of the box there may be a feature that is narrower than these steps.
        if (
            self.source == "usual"
            or self.tally.is_slow
            or _error(sides, self._quotient(scalar, start - 6)) < 1e-3
        ):
            if (error := _error(sides, first)) <= tolerance:
                return self._accept(place, first, error)
            for level in (start, start + 3)[: 2 - self.tally.is_slow]:
                value = _extrapolated(*[self._quotient(scalar, j) for j in (level, level + 1)])
                if (error := _error(sides, value)) <= tolerance:
                    return self._accept(place, value, error)
        self.is_gross = 0.01 < _error(sides, first) < math.inf and self.tally.is_slow
        return self._weigh(place, scalar, sides, tolerance)

    def _accept(self, place: Place, value: float, error: float) -> bool:
        if self.source == "usual":
            key = self.trial.definition, place
            self.tally.usual[key] = max(self.tally.usual.get(key, 0), abs(value))
        self.agree(error)
        return abs(value) > LEAST

    def _weigh(
        self, place: Place, scalar: Node, sides: Mapping[str, float], tolerance: float
    ) -> bool | None:
        """By all steps, or for a slow box at an ordinary point by as few as will do."""
        start = 0 if self.order < 2 else 3
        estimates = self._estimates(scalar, range(start, start + 4)) if self.tally.is_slow else []
        is_brief = self.source == "usual" and any(e.error < 1e-6 * abs(e.value) for e in estimates)
        if not is_brief:
            estimates = self._estimates(scalar, range(_LOWEST, _HIGHEST + 1))
        if not is_brief and any(0 < abs(v) < 0.1 for v in self.numbers.values()):
            estimates += self._estimates(scalar, range(-5, _HIGHEST + 1), True)
        steady = [e for e in estimates if e.error < _STEADY * abs(e.value)]
        # Steps beyond the first curve that they resolve skip over it.
        if curved := next((e for e in steady if e.is_curved), None):
            steady = [e for e in steady if e.rank <= curved.rank or curved.allows(e.value)]
        # Without a steady run the slope is 0 as far as can be told, or cannot be told at all.
        vague = [e for e in estimates if 0 <= e.level <= 5 and not e.is_wide]
        if not steady and not vague:
            return None
        by_error = functools.partial(sorted, key=lambda e: e.error / (abs(e.value) or 1))
        best = by_error(steady)[0] if steady else max(vague, key=lambda e: e.error)
        jittered = [
            self._quotient(scalar, best.level, best.is_wide, seed)
            for seed in (0, 1)[2 * is_brief :]
        ]
        plain = self._quotient(scalar, best.level, best.is_wide)
        best = best._replace(error=best.error + max([gap(q, plain) for q in jittered] or [0]) / 10)
        # Tiny steps miss terms that are lost in rounding, and wide ones may cross a kink.
        flat = [e for e in estimates if not (e.value or e.error or e.is_wide) and e.level > -5]
        rivals = [e for e in steady + flat if not e.allows(best.value) and not best.allows(e.value)]
        # A straight run of tiny steps alone may be the tread of a staircase of rounding errors.
        alike = [e for e in steady if e.allows(best.value)]
        is_tread = bool(steady) and not any(e.is_curved or e.rank >= (False, 0) for e in alike)
        for culprit, value in sides.items():
            miss = gap(value, best.value)
            if best.allows(value) or miss <= tolerance * abs(best.value):
                continue
            is_excused = any(e.allows(value) for e in rivals)
            if culprit != "claim" and self.is_tolerated(value, best.value):
                if miss > 0.1 * abs(best.value):
                    return None
                continue
            if self.source == "explored":
                is_excused = bool(rivals) or self._is_faint(place, miss, best)
            if is_excused or is_tread or self._is_erratic(place, culprit, value, miss):
                return None
            is_kernel = culprit != "claim"
            if self.point.has_tie(scalar) or (
                is_kernel and self.is_rounding(place, miss, best.value)
            ):
                return None
            return self.reject(place, value, best.value, miss / (abs(best.value) or 1), culprit)
        if not steady or best.error > 1e-4 * abs(best.value):
            return False
        return self._accept(place, best.value, _error(sides, best.value))

    def _estimates(self, scalar: Node, levels: range, is_wide: bool = False) -> list[_Estimate]:
        quotients = [self._quotient(scalar, level, is_wide) for level in levels]
        values = [_extrapolated(*pair) for pair in itertools.pairwise(quotients)]
        changes = [gap(*pair) for pair in itertools.pairwise(values)]
        found = []
        for j in range(1, len(changes)):
            # The noise of smaller steps is in this one too, even where it happens not to show.
            below = [changes[j - i] / _RATIO ** ((i - 1) * self.order) for i in range(1, 5)[:j]]
            drifts = np.diff(quotients[j : j + 4])
            is_curved = (abs(drifts[1:] / drifts[:-1] / _RATIO**2 - 1) < 0.3).all()
            is_curved &= len(drifts) == 3 and abs(drifts[-1]) > 1e-4 * abs(values[j])
            error = max(changes[j], *below)
            found.append(_Estimate(values[j], error, levels[j], is_wide, bool(is_curved)))
        return [e for e in found if e.error < math.inf]

    def _is_faint(self, place: Place, miss: float, best: _Estimate) -> bool:
        """Far from 1, a right rule or the box itself may lose digits, and we cannot see inside."""
        usual = self.tally.usual.get((self.trial.definition, place), 0)
        return miss < 1e-3 * abs(best.value) or miss < 1e-6 * usual

    def _is_erratic(self, place: Place, culprit: str, value: float, miss: float) -> bool:
        """Whether it changes as much with the last digits of the arguments, as at a kink."""
        k, at = place
        for values, outputs in self._beside:
            if culprit == "claim" and self.trial.claims:
                other = self._point(self.trial.numbers(values)).value(self.trial.claims[k].at(at))
            else:
                other = sum([np.asarray(outputs[j])[at] for j in self.trial.groups[k]])
            if math.isfinite(other) and MARGIN * gap(float(other), value) >= miss < math.inf:
                return True
        return False

    @cached_property
    def _beside(self) -> list[tuple[dict[int, np.ndarray], Sequence[Any]]]:
        found, random = [], np.random.default_rng(0)
        reals = {k: v for k, v in self.values.items() if v.dtype.kind == "f"}
        moves = {k: random.uniform(0.5, 1, v.shape) * (v + (v == 0)) for k, v in reals.items()}
        for share in (1e-12, -1e-12, 1e-10):
            values = {**self.values, **{k: np.array(reals[k] + share * moves[k]) for k in reals}}
            try:
                found.append((values, self.tally.untimed(self.run, as_arguments(values))))
            except self.refusals as error:
                if isinstance(error, TimeoutError):
                    raise
        return found


def _extrapolated(fine: float, coarse: float) -> float:
    return fine + (fine - coarse) / (_RATIO**2 - 1)


def _error(sides: Mapping[str, float], wanted: float) -> float:
    misses = [gap(value, wanted) for value in sides.values()]
    return max(misses) / abs(wanted) if 0 < abs(wanted) < math.inf else math.inf
