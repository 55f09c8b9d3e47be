"""Where to compare: at the user's arguments, or at sizes and points that are found here."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.budget import clock
from symgrad.base.errors import DerivativeError
from symgrad.graph import Node, Op
from symgrad.program.binding import bound_sizes
from symgrad.program.checking.comparison import Comparison, Source, as_arguments
from symgrad.program.checking.differences import DifferenceComparison
from symgrad.program.checking.exploring import Explorer
from symgrad.program.checking.loops import TooManyStepsError, bounded
from symgrad.program.checking.points import MANY, Points
from symgrad.program.checking.sampling import Sampler, integer_bounds
from symgrad.program.checking.scales import at_scales, sizes_in_code, users_code
from symgrad.program.checking.screening import Screen
from symgrad.program.checking.sizes import LONG, fits, past_bounds, size_choices, work
from symgrad.program.checking.tally import SLOW, Run, Tally
from symgrad.program.checking.trial import MOST_COMPARED, Trial, Values
from symgrad.program.definition import Definition, first_of
from symgrad.program.plan import plan_for
from symgrad.rewrite.solvers import has_solver
from symgrad.routines.blackbox.meter import SlowCodeError
from symgrad.show.scalars import TooLargeError

#: How many points near 1 are compared, and how many entries at other sizes or elements of a call.
_POINTS, _ELEMENTS = 6, 8
#: The turns of loops that mpmath is given at further sizes, and that a kernel is.
_MOST_PRECISE, _MOST_COMPILED = 1500, 30_000_000
#: The steps that a loop is given to end: at first, and at most if no point is found with fewer.
_FEW_STEPS, _MANY_STEPS = 200, 3200
_ENDLESS = "a loop takes too many steps for mpmath"
_TOO_LARGE = "the formula is too large to evaluate in mpmath"
_TOO_SLOW = "the code that it calls is too slow for the time allowed"


class PointSearch:
    """The comparisons for one kernel. `given` has the user's arguments, by input.

    Without a kernel to `run`, the `kind` of comparison has a source of numbers of its own.
    """

    def __init__(
        self,
        definition: Definition,
        run: Run | None,
        claims: g.Program | None,
        given: Mapping[int, Any] | None,
        tally: Tally,
        kind: type[Comparison] | None = None,
    ) -> None:
        self._definition, self._claims, self._tally, self._kind = definition, claims, tally, kind
        self._run: Run = bounded(definition, run) if run else lambda *_: ()
        self._screen = Screen(definition, self._run, claims, tally)
        self._nodes, self._is_given = definition.program.inputs, given is not None
        fixed = given or {k: value for k, (value, _) in definition.arguments.bound.items()}
        self._points = Points(definition, fixed)
        #: The points at small sizes at which the two sides could have differed.
        self._found: list[Values] = []
        self._small: Trial | None = None
        self._most_steps = _FEW_STEPS
        self._sizes = {
            self._nodes[k]: g.integer(value)
            for k, value in fixed.items()
            if self._nodes[k].op is Op.SIZE and np.ndim(value) == 0 and value <= LONG
        }
        if claims:  # it may hold numbers that come from the bound data, such as their count
            self._sizes |= {s: n for s, n in bound_sizes(definition).items() if n.op is Op.CONST}

    def compare(
        self, seconds: float, is_brief: bool = False, sizes: Mapping[Node, Node] | None = None
    ) -> Trial | None:
        """Makes the comparisons, and gives the trial at small sizes if there is one.

        A brief search ends as soon as a stage has told something. `sizes` are tried first.
        """
        tally, before = self._tally, self._tally.entries
        choices = itertools.chain([sizes] if sizes else [], size_choices(self._definition, False))
        small = self._small = self._first_trial(choices, MOST_COMPARED)
        if self._is_given:
            if self._guarded(self._at_given, seconds) or tally.entries > before or tally.wrong:
                return small
            tally.notes.append("The arguments in at= are too large for mpmath, and were cut short.")
        if not small:
            self._guarded(self._in_floats_alone, seconds)
            return None
        # What one stage leaves of its time goes to the next.
        stages = [self._explored, self._at_switches, self._at_sizes, self._at_scales]
        # At extreme points a solver may take for ever.
        stages = stages[bool(has_solver(self._definition.program.outputs)) :]
        start = clock()
        self._guarded(lambda: self._near_1(small, start + 0.2 * seconds), 0.8 * seconds)
        for stage, share in zip(stages, (0.6, 0.7, 0.85, 1)):
            if not tally.wrong and not (is_brief and self._found):
                left = max(start + share * seconds - clock(), 0.1 * seconds)
                tally.is_cut_short |= not self._guarded(functools.partial(stage, small), left)
        return small

    def _guarded(self, work: Callable[[], None], seconds: float) -> bool:
        """Whether the work came to its end."""
        self._tally.allow(seconds)
        try:
            work()
        except (TimeoutError, TooLargeError, RecursionError) as error:
            is_slow = isinstance(error, SlowCodeError) or self._tally.is_slow
            cause = _ENDLESS if isinstance(error, TooManyStepsError) else _TOO_LARGE
            self._tally.obstacle = _TOO_SLOW if is_slow else cause
            return False
        return True

    def _first_trial(self, choices: Iterable[Mapping[Node, Node]], most: int) -> Trial | None:
        """At the first sizes and integers that the Function accepts."""
        try:
            for own in itertools.islice(choices, 12):
                sampler = Sampler(self._definition, sizes := {**own, **self._sizes})
                drawn = [sampler.whole_numbers(attempt) for attempt in range(3)]
                for integers in [drawn[0] | self._points.kept(drawn[0]), *drawn]:
                    trial = Trial(self._definition, sizes, integers, self._claims, most)
                    if g.TRUE not in trial.failures:
                        return trial
            self._tally.obstacle = "no small sizes were found that the Function accepts"
        except TooLargeError:
            self._tally.obstacle = _TOO_LARGE
        return None

    def _comparison(self, trial: Trial, values: Values, source: Source) -> Comparison:
        trial = trial.at(values, _MANY_STEPS if source == "given" else self._most_steps)
        is_inexact = self._tally.timed(lambda: trial.inexact)
        kind = self._kind or (DifferenceComparison if is_inexact else Comparison)
        comparison = kind(trial, values, self._run, self._tally, source)
        if is_inexact and has_solver(self._definition.original.outputs) and not users_code(trial):
            # The solves are compiled, which is not what the time is for.
            solves = [node for node in is_inexact if node.op is Op.OPAQUE]
            self._tally.untimed(lambda *_: list(map(comparison.point.value, solves)), [])
        return comparison

    def _judge(self, comparison: Comparison, outputs: Sequence[Any] | None = None) -> bool:
        trial, values, tally = comparison.trial, comparison.values, self._tally
        try:
            outputs = outputs or tally.untimed(self._run, as_arguments(values))
            is_sampled = not self._kind and trial.count > len(trial.sample)
            is_sampled &= len(outputs) == len(trial.wanted)
            suspects = (
                self._screen.suspects(values, outputs, bool(trial.inexact)) if is_sampled else []
            )
        except DerivativeError as error:
            tally.obstacle = str(error).partition(". ")[0].replace("Finite", "finite")
            return False
        except TooManyStepsError:
            return False
        except comparison.refusals as error:
            if isinstance(error, TimeoutError) or comparison.source != "explored":
                raise
            return False
        return comparison.judge(outputs, suspects)

    def _compare(
        self, trial: Trial, points: Iterable[Values], most: int, source: Source, wholly: bool = True
    ) -> list[Values]:
        """The points that told something. It ends after so many, or three times as many others."""
        found, blanks = list[Values](), 0
        for values in points:
            try:
                comparison = self._comparison(trial, values, source)
            except TooManyStepsError:
                if not self._found:
                    self._tally.obstacle = _ENDLESS
                    self._most_steps = min(4 * self._most_steps, _MANY_STEPS)
                continue
            except Exception as error:  # from a black box that a condition calls
                is_refusal = source == "explored" or isinstance(error, ValueError | ArithmeticError)
                if isinstance(error, TimeoutError | TooLargeError) or not (
                    is_refusal and trial.is_sketch
                ):
                    raise
                continue
            if comparison.is_inside(wholly):
                is_informative = self._judge(comparison)
                found, blanks = found + [values] * is_informative, blanks + (not is_informative)
                self._found += [values] * (is_informative and trial is self._small)
            if len(found) == most or blanks == 3 * most or self._tally.wrong:
                break
        return found

    def _near_1(self, small: Trial, until: float) -> None:
        def is_wanted(_: Values) -> bool:
            return not self._found or (clock() < until and not self._tally.is_slow)

        points = itertools.takewhile(is_wanted, self._points.near_1(small.sizes, small.integers))
        found = self._compare(small, points, _POINTS, "usual")
        scalars = [
            k for k, node in enumerate(self._nodes) if node.dtype == g.REAL and not node.shape
        ]
        for values in found[:1] if self._kind else ():
            self._compare(small, self._points.with_defaults(values), 1, "usual")
        is_apart = self._kind or self._definition.results.sums or not is_wanted({})
        leading = [k for k in scalars if not self._definition.inputs[k].inherits_axes]
        if not found or not leading or is_apart or self._tally.wrong:
            return
        # Arrays for scalars take another kernel, the vectorised one.
        others = [k for k in found[0] if k not in scalars]
        alike = [v for v in found if all(np.array_equal(v[k], found[0][k]) for k in others)]
        wide = {k: np.resize([values[k] for values in alike], LONG) for k in scalars}
        self._elements(as_arguments({**found[0], **wide}), small, min(len(alike), 3))

    @property
    def _model(self) -> Values | None:
        return next(iter(self._found), None)

    def _explored(self, small: Trial) -> None:
        tally, before = self._tally, self._tally.points + self._tally.blanks
        self._explore(small, list(self._found))
        for wholly, count in ((True, MANY), (False, 12)):
            if not self._found and tally.points + tally.blanks == before and not tally.wrong:
                points = self._points.near_1(small.sizes, small.integers, count)
                self._compare(small, points, _POINTS, "usual", wholly)

    def _explore(self, trial: Trial, found: list[Values]) -> None:
        starts = [*found, *self._points.near_1(trial.sizes, trial.integers)]
        free = [k for k in self._points.free(starts[0], "fi") if k not in trial.numeric]
        explorer = self._tally.timed(lambda: Explorer(trial, starts, len(found), free))
        with contextlib.suppress(TimeoutError):
            self._tally.timed(explorer.explore, share=0.5)
        self._compare(trial, explorer.points(), -1, "explored")

    def _at_switches(self, small: Trial) -> None:
        """The Booleans and integers that are numbers in a trial need trials of their own."""
        roots = first_of(self._definition).original.outputs
        bounds = integer_bounds([*roots, *(self._claims.outputs if self._claims else ())])
        sampler = Sampler(self._definition, small.sizes)
        for k in self._points.free(small.integers, "bi") if self._found else ():
            for other in sampler.others(k, small.integers[k], bounds * (k in small.numeric)):
                integers = small.integers | {k: other}
                make = functools.partial(
                    Trial, self._definition, small.sizes, integers, self._claims
                )
                trial = self._tally.timed(make)
                if g.TRUE not in trial.failures and not self._tally.wrong:
                    self._compare(
                        trial, self._points.like(self._model, small.sizes, integers), 1, "usual"
                    )

    def _at_sizes(self, small: Trial) -> None:
        """Small sizes reach only the tail of a vectorised loop, and one side of each bound."""
        definition, tally, claims = self._definition, self._tally, self._claims
        growing = {size: n for size, n in small.sizes.items() if size not in self._sizes}
        if not growing or not self._found:
            return
        roots = [*definition.program.inputs, *definition.program.outputs]
        roots += claims.outputs if claims else ()
        # A large matrix for LAPACK would leave only slow differences in floating point.
        calls = any(node.op is Op.CALL for node in g.walk_steps(roots))
        longs = [] if self._tally.is_slow or (calls and not users_code(small)) else [None]
        bounds = past_bounds(definition, claims.outputs if claims else (), small.sizes)
        for size, n in itertools.product(
            growing, sizes_in_code(small) if definition.origin else ()
        ):
            bounds += [
                own for own in [{**small.sizes, size: g.integer(n)}] if fits(definition, own)
            ]
        last = None
        for sizes in [*longs, *bounds]:
            choices = size_choices(definition, long=True) if sizes is None else [sizes]
            if tally.wrong:
                return
            if sizes is None or work(roots, sizes) <= _MOST_PRECISE:
                if trial := tally.timed(functools.partial(self._first_trial, choices, _ELEMENTS)):
                    points = self._points.like(self._model, trial.sizes, trial.integers)
                    last = trial, self._compare(trial, points, 1, "usual")
            elif claims and not self._in_floats(sizes):
                where = ", ".join([f"{size.size_name} = {n.literal}" for size, n in sizes.items()])
                tally.doubt = tally.doubt or f"the formula changes at {where}, too large to compare"
        if last and claims and bounds and small.has_branches and not tally.wrong:
            self._explore(*last)  # a branch may be there only past a bound
        # Some bounds are on what grows with a size, such as a sum or a time.
        for size in growing if claims and not calls and not tally.wrong else ():
            sizes = {**small.sizes, size: g.integer(1009)}
            self._in_floats(sizes if fits(definition, sizes) else dict.fromkeys(sizes, sizes[size]))

    def _in_floats(self, sizes: Mapping[Node, Node]) -> bool:
        """The user's derivation beside the kernel. Whether the sizes allowed that."""
        assert self._claims
        sizes = {**sizes, **self._sizes}
        program = self._definition.program
        if work([*program.inputs, *program.outputs, *self._claims.outputs], sizes) > _MOST_COMPILED:
            return False
        integers = Sampler(self._definition, sizes).whole_numbers(0)
        for values in itertools.islice(
            self._points.like(self._model, sizes, integers | self._points.kept(integers)), 2
        ):
            self._screen.decide(values)
        return True

    def _in_floats_alone(self) -> None:
        for sizes in itertools.islice(size_choices(self._definition, False), bool(self._claims)):
            self._in_floats(sizes)

    def _at_scales(self, small: Trial) -> None:
        if not small.inexact or not users_code(small) or not self._definition.origin:
            return
        tally = self._tally
        [start] = self._found[:1] or self._points.near_1(small.sizes, small.integers, 1)
        count = len(first_of(self._definition).program.inputs)
        free = [k for k in self._points.free(start, "f") if k < count]
        slow, reach = max(SLOW, 10 * tally.meter.latest), {False: math.inf, True: math.inf}
        for is_far in (False, True):
            for decades, values in at_scales(small, start, free, is_far) if free else ():
                if abs(decades) < reach[decades > 0] and not tally.wrong:
                    self._compare(small, [values], 1, "explored")
                    reach[decades > 0] = 0 if tally.meter.latest > slow else math.inf
            if self._found:
                break

    def _at_given(self) -> None:
        """A derivative that stands in for the Function gets seeded cotangents."""
        values = [value for _, value in sorted(self._points.fixed.items())]
        origin, extra = self._definition.origin, self._nodes[len(values) :]
        sizes = plan_for(origin.parent, values).sizes() if origin and extra else {}
        random = np.random.default_rng(0)
        for node in g.replace(extra, sizes):
            weights = random.uniform(0.3, 1.7, [n.literal for n in node.shape]).round(3)
            values.append(-weights if node.shape else -float(weights))
        try:
            self._elements(values, None, _ELEMENTS)
        except DerivativeError as error:
            self._tally.obstacle = str(error).partition(". ")[0].replace("Finite", "finite")
        except (TimeoutError, TooLargeError):
            if self._claims and not plan_for(self._definition, values).leads:
                self._screen.decide(dict(enumerate(map(np.asarray, values))))
            raise

    def _elements(self, values: Sequence[Any], trial: Trial | None, most: int) -> None:
        """Some elements of a call whose scalar arguments may be arrays."""
        tally = self._tally
        source: Source = "usual" if trial else "given"
        leads = plan_for(self._definition, values).leads
        shape = np.broadcast_shapes(*leads.values())
        count = math.prod(shape)
        whole = (
            tally.untimed(self._run, values)
            if leads and not self._definition.results.sums
            else None
        )
        for flat in np.unique(np.linspace(count - 1, 0, min(count, most)).astype(int)):
            at = np.unravel_index(flat, shape)
            own = {k: np.asarray(value) for k, value in enumerate(values)}
            for k, lead in leads.items():
                own[k] = np.array(np.broadcast_to(own[k], shape + own[k].shape[len(lead) :])[at])
            integers = {k: value for k, value in own.items() if self._nodes[k].dtype != g.REAL}
            if not trial or not all(
                np.array_equal(v, trial.integers[k]) for k, v in integers.items()
            ):
                sizes = plan_for(self._definition, as_arguments(own)).sizes()
                trial = Trial(self._definition, sizes, integers, self._claims)
            self._judge(self._comparison(trial, own, source), whole and [out[at] for out in whole])
