"""Where to compare: at the user's arguments, or at sizes and points that are found here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.api.calling import Caller
from symgrad.api.checking.comparison import Comparison, Run, Tally, as_arguments
from symgrad.api.checking.sampling import LONG, Sampler, cut, size_choices
from symgrad.api.checking.trial import MOST_COMPARED, Trial, Values
from symgrad.api.definition import Definition
from symgrad.graph import Node
from symgrad.symbolic.scalars import TooLargeError

#: How many points to compare at, and to try: for the first, and once one has been found.
_POINTS, _ATTEMPTS, _FURTHER_ATTEMPTS = 6, 400, 60
_ELEMENTS = 8
_TOO_LARGE = "the formula is too large to evaluate in mpmath"


class Search:
    """The comparisons for one kernel. `given` has the user's arguments, by input."""

    def __init__(
        self,
        definition: Definition,
        run: Run,
        claims: Sequence[Node] | None,
        given: Mapping[int, Any] | None,
        tally: Tally,
    ) -> None:
        self._definition, self._run, self._claims, self._tally = definition, run, claims, tally
        self._nodes, self._is_given = definition.program.inputs, given is not None
        self._fixed = dict(given or {k: value for k, (value, _) in definition.bound.items()})

    def compare(self, seconds: float) -> Trial | None:
        """Makes the comparisons, and gives the trial at small sizes if there is one."""
        small, tally = self.trial(long=False), self._tally
        if self._is_given:
            if self._guarded(self._at_given, seconds):
                return small
            tally.notes.append("The arguments in at= are too large for mpmath, and were cut short.")
        if small:
            self._guarded(lambda: self._at_found(small), 0.6 * seconds)
        if small and tally.points and not tally.wrong:
            self._guarded(lambda: self._at_other_switches(small), 0.2 * seconds)
        if small and small.sizes and tally.points and not tally.wrong:
            self._guarded(self._at_long, 0.4 * seconds)
        return small

    def _guarded(self, work: Callable[[], None], seconds: float) -> bool:
        """Whether the work came to its end, or at least compared something."""
        before = self._tally.entries
        self._tally.allow(seconds)
        try:
            work()
        except (TimeoutError, TooLargeError):
            self._tally.obstacle = _TOO_LARGE
            return self._tally.entries > before
        return True

    def trial(self, long: bool) -> Trial | None:
        """The first sizes and integers that the Function accepts."""
        own = {
            self._nodes[k]: g.integer(value)
            for k, value in self._fixed.items()
            if self._nodes[k].op == "size" and np.ndim(value) == 0 and value <= LONG
        }
        try:
            for sizes in itertools.islice(size_choices(self._definition, long), 12):
                sampler = Sampler(self._definition, sizes | own)
                choices = [sampler.whole_numbers(attempt) for attempt in range(3)]
                for integers in [choices[0] | self._cut(choices[0]), *choices]:
                    most = _ELEMENTS if long else MOST_COMPARED
                    trial = Trial(self._definition, sizes | own, integers, self._claims, most)
                    if g.TRUE not in trial.failures:
                        return trial
            self._tally.obstacle = "no small sizes were found that the Function accepts"
        except TooLargeError:
            self._tally.obstacle = _TOO_LARGE
        return None

    def _cut(self, like: Values) -> dict[int, np.ndarray]:
        """The bound or given values of these inputs, cut to their shapes."""
        usable = [k for k in like if self._nodes[k].op != "size" and k in self._fixed]
        return {k: cut(self._fixed[k], like[k].shape) for k in usable if np.size(self._fixed[k])}

    def points(self, trial: Trial, wholly: bool = True) -> Iterator[tuple[Values, Comparison]]:
        """Seeded points inside the domain."""
        sampler, first = Sampler(self._definition, trial.sizes), None
        for attempt in range(_ATTEMPTS if wholly else 12):
            reals = sampler.reals(attempt, trial.landmarks, trial.has_branches)
            kept = self._cut(reals)
            if attempt > _ATTEMPTS // 2:  # a piece of the data may lie outside the domain
                kept = {k: v for k, v in kept.items() if v.size == np.size(self._fixed[k])}
            values = reals | kept | trial.integers
            comparison = Comparison(trial, values, self._tally)
            if comparison.is_inside(wholly):
                first = attempt if first is None else first
                yield values, comparison
            if first is not None and (
                len(kept) == len(reals) or attempt > first + _FURTHER_ATTEMPTS
            ):
                return

    def _compare(self, trial: Trial, wanted: int) -> list[Values]:
        found = []
        for wholly in (True, False):
            for values, comparison in self.points(trial, wholly):
                if comparison.judge(self._tally.untimed(self._run, as_arguments(values))):
                    found.append(values)
                if len(found) == wanted or self._tally.wrong:
                    return found
            if found:
                break
        return found

    def _at_long(self) -> None:
        """Small sizes reach only the tail of a vectorised loop."""
        if any(node.op == "call" for node in g.walk_steps(self._definition.program.outputs)):
            return  # a large matrix would leave only slow differences in floating point
        if trial := self.trial(long=True):
            self._compare(trial, 1)

    def _at_other_switches(self, small: Trial) -> None:
        """An array holds several values at once. A single Boolean or integer needs more trials."""
        sampler = Sampler(self._definition, small.sizes)
        for k, value in small.integers.items():
            if value.ndim or k in self._fixed or self._nodes[k].op == "size":
                continue
            for other in sampler.others(k, value):
                integers = small.integers | {k: other}
                trial = Trial(self._definition, small.sizes, integers, self._claims)
                if g.TRUE not in trial.failures and not self._tally.wrong:
                    self._compare(trial, 1)

    def _at_found(self, trial: Trial) -> None:
        found = self._compare(trial, _POINTS * (1 + trial.has_branches))
        scalars = [
            k for k, node in enumerate(self._nodes) if node.dtype == g.REAL and not node.shape
        ]
        if not found or not scalars or self._definition.sums or self._tally.wrong:
            return
        # Arrays for scalars take another kernel, the vectorised one.
        others = [k for k in found[0] if k not in scalars]
        alike = [v for v in found if all(np.array_equal(v[k], found[0][k]) for k in others)]
        wide = {k: np.resize([values[k] for values in alike], LONG) for k in scalars}
        self._elements(as_arguments({**found[0], **wide}), trial, min(len(alike), 3))

    def _at_given(self) -> None:
        """A derivative that stands in for the Function gets cotangents of ones."""
        values = [self._fixed[k] for k in sorted(self._fixed)]
        origin, extra = self._definition.origin, self._nodes[len(values) :]
        sizes = Caller(origin.parent).sizes(values) if origin and extra else {}
        for node in g.replace(extra, sizes):
            values.append(np.ones([n.attr for n in node.shape]) if node.shape else 1.0)
        self._elements(values, None, _ELEMENTS)

    def _elements(self, values: Sequence[Any], trial: Trial | None, most: int) -> None:
        """Some elements of a call whose scalar arguments may be arrays."""
        caller, tally, chose = Caller(self._definition), self._tally, trial is None
        leads = caller.leads(values)
        shape = np.broadcast_shapes(*leads.values())
        count = math.prod(shape)
        whole = tally.untimed(self._run, values) if leads and not self._definition.sums else None
        for flat in np.unique(np.linspace(count - 1, 0, min(count, most)).astype(int)):
            at = np.unravel_index(flat, shape)
            own = {k: np.asarray(value) for k, value in enumerate(values)}
            for k, lead in leads.items():
                own[k] = np.array(np.broadcast_to(own[k], shape + own[k].shape[len(lead) :])[at])
            integers = {k: value for k, value in own.items() if self._nodes[k].dtype != g.REAL}
            if not trial or not all(
                np.array_equal(v, trial.integers[k]) for k, v in integers.items()
            ):
                sizes = caller.sizes(as_arguments(own))
                trial = Trial(self._definition, sizes, integers, self._claims)
            outputs = (
                [out[at] for out in whole] if whole else tally.untimed(self._run, as_arguments(own))
            )
            Comparison(trial, own, tally, chose).judge(outputs)
