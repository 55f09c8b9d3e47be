"""`Function.check`: a proof at small sizes, and the kernel beside mpmath."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.api import derivatives, sampling
from symgrad.api.calling import Caller
from symgrad.api.claims import claimed
from symgrad.api.definition import Definition
from symgrad.api.matching import by_position, by_slot
from symgrad.api.trial import Difference, Run, Tally, Trial
from symgrad.errors import Error, InputError, ShapeError, UnsupportedError
from symgrad.graph import Node
from symgrad.runtime.arguments import DOUBLE, SymbolicArgumentError, for_kernel
from symgrad.symbolic.budget import clock, within
from symgrad.symbolic.report import Report
from symgrad.symbolic.scalars import TooLargeError

#: For the proof, and for the comparisons. Compiling the kernel comes on top.
PROOF_SECONDS, NUMERIC_SECONDS = 6.0, 6.0
_POINTS, _ATTEMPTS = 6, 400


def check(definition: Definition, run: Run, against: Any, at: Any) -> Report:
    """`run` gives the kernel's outputs for a value of each input."""
    claims = None if against is None else claimed(definition, against)
    given = None if at is None else _arguments(definition, at)
    jobs = [(definition, run)]
    if against is None and not _is_derivative(definition):
        jobs += [(own, Caller(own).run) for own in _first_derivatives(definition)]
    tally, notes = Tally(), []
    trials = [
        _Check(*job, claims, given, tally, notes, NUMERIC_SECONDS / len(jobs)) for job in jobs
    ]
    small = [trial.compare() for trial in trials]
    deadline, reason = clock() + PROOF_SECONDS, None
    for trial in small:
        reason = reason or _unproved(trial, tally, deadline - clock())
    return _report(tally, reason, small[0], list(dict.fromkeys(notes)), claims is not None)


def _is_derivative(definition: Definition) -> bool:
    while definition.origin and not definition.origin.wrt:
        definition = definition.origin.parent
    return definition.origin is not None


def _first_derivatives(definition: Definition) -> list[Definition]:
    """By all inputs at once or, if one has no derivative, by each that has."""
    outputs = definition.program.outputs
    sizes = next(sampling.size_choices(definition, long=False), {})
    count = sum([g.fixed(g.volume(out.shape)) or 0 for out in g.replace(outputs, sizes)])
    is_scalar = len(outputs) == 1 and not outputs[0].shape
    method = "grad" if is_scalar else "jacobian" if count <= 64 else "vjp"

    def derived(wrt: str | None) -> list[Definition]:
        try:
            return [derivatives.derive(*derivatives.request(definition, method, wrt, False))]
        except Error:
            return []

    return derived(None) or [own for p in definition.parameters for own in derived(p.name)]


def _arguments(definition: Definition, at: Any) -> dict[int, Any]:
    """A value for each input, bound ones too."""
    names = [parameter.name for parameter in definition.parameters]
    if isinstance(at, Mapping) and not (
        len(names) == 1 and set(at) != set(names) and definition.parameters[0].tree
    ):
        args = by_position(definition, (), {getattr(k, "name", k): v for k, v in at.items()})
    else:
        is_several = isinstance(at, tuple) or (
            isinstance(at, list)
            and len(at) == len(names)
            and (
                len(at) > 1
                or np.ndim(at) > 1
                or not definition.program.inputs[definition.parameters[0].slots[0]].shape
            )
        )
        args = by_position(definition, tuple(at) if is_several else (at,), {})
    caller = Caller(definition)
    try:
        values = caller.checked(by_slot(definition, args))[1]
    except SymbolicArgumentError:
        raise InputError("at takes numbers, one argument for each input.") from None
    nodes = definition.program.inputs
    values = [for_kernel(value, node.dtype, DOUBLE) for value, node in zip(values, nodes)]
    caller.sizes(values)
    return dict(enumerate(values))


class _Check:
    """The comparisons for one kernel."""

    def __init__(
        self,
        definition: Definition,
        run: Run,
        claims: Sequence[Node] | None,
        given: Mapping[int, Any] | None,
        tally: Tally,
        notes: list[str],
        seconds: float,
    ) -> None:
        self.definition, self.run, self.claims = definition, run, claims
        self.tally, self.notes, self.seconds = tally, notes, seconds
        self.is_given = given is not None
        self.fixed = dict(given or {k: value for k, (value, _) in definition.bound.items()})

    def compare(self) -> Trial | None:
        """Runs them, and gives the trial at small sizes."""
        small = self._trial(long=False)
        if self.is_given and self._guarded(self._at_given, self.seconds):
            return small
        if self.is_given:
            self.notes.append("The arguments in at= are too large for mpmath, and were cut short.")
        if small:
            self._guarded(lambda: self._search(small, _POINTS, True), 0.6 * self.seconds)
            if self.tally.points and small.sizes and not self.tally.wrong:
                long = self._trial(long=True)
                self._guarded(lambda: long and self._search(long, 1, False), 0.4 * self.seconds)
        return small

    def _guarded(self, work: Callable[[], Any], seconds: float) -> bool:
        """Whether the work compared anything, or at least came to its end."""
        before = self.tally.entries
        self.tally.allow(seconds)
        try:
            work()
        except (TimeoutError, TooLargeError):
            if self.tally.entries == before == 0:
                self.tally.obstacle = "the formula is too large to evaluate in mpmath in time"
            return self.tally.entries > before
        return True

    def _trial(self, long: bool) -> Trial | None:
        """The first sizes and integers that the Function accepts."""
        definition = self.definition
        for sizes in itertools.islice(sampling.size_choices(definition, long), 12):
            sizes |= {
                node: g.integer(value)
                for k, value in self.fixed.items()
                if (node := definition.program.inputs[k]).op == "size"
                and np.ndim(value) == 0
                and value <= sampling.LONG
            }
            sampler = sampling.Sampler(definition, sizes)
            for attempt in range(4):
                integers = sampler.whole_numbers(max(attempt - 1, 0))
                if attempt == 0:
                    integers |= self._cut(
                        {
                            k: v
                            for k, v in integers.items()
                            if v.ndim or definition.program.inputs[k].op != "size"
                        }
                    )
                try:
                    trial = Trial(definition, sizes, integers, self.claims)
                    if trial.is_accepted():
                        return trial
                except TooLargeError:
                    self.tally.obstacle = "the formula is too large to evaluate in mpmath"
                    return None
        if not long:
            self.tally.obstacle = "no small sizes were found that it accepts"
        return None

    def _cut(self, like: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """The bound or given values of these inputs, cut to their shapes."""
        usable = [k for k in like if k in self.fixed and np.size(self.fixed[k])]
        return {k: sampling.cut(self.fixed[k], like[k].shape) for k in usable}

    def _at_given(self) -> None:
        caller, definition = Caller(self.definition), self.definition
        nodes = definition.program.inputs
        known = [self.fixed[k] for k in range(len(nodes)) if k in self.fixed]
        ones = [
            np.ones([n.attr for n in node.shape])
            for node in g.replace(nodes[len(known) :], _sizes(definition, known))
        ]
        values = [*known, *[one if one.ndim else 1.0 for one in ones]]
        self._broadcast(values, caller.leads(values), None)

    def _broadcast(
        self, values: Sequence[Any], leads: Mapping[int, tuple[int, ...]], trial: Trial | None
    ) -> None:
        """Some elements of a call whose scalar arguments may be arrays."""
        definition, shape = self.definition, np.broadcast_shapes(*leads.values())
        whole = (
            None
            if definition.sums or not leads
            else self.tally.untimed(self.run, list(values), DOUBLE)
        )
        count = math.prod(shape)
        for flat in np.unique(np.linspace(0, count - 1, min(count, 8)).astype(int)):
            at = np.unravel_index(flat, shape)
            own = [
                np.broadcast_to(v, shape + np.shape(v)[len(leads[k]) :])[at] if k in leads else v
                for k, v in enumerate(values)
            ]
            arrays = {k: np.array(value) for k, value in enumerate(own)}
            integers = {
                k: v for k, v in arrays.items() if definition.program.inputs[k].dtype != g.REAL
            }
            if trial is None or any(
                not np.array_equal(v, trial.integers[k]) for k, v in integers.items()
            ):
                sizes = _sizes(definition, [v if v.ndim else v.item() for v in arrays.values()])
                trial = Trial(definition, sizes, integers, self.claims)
            run: Run = self.run if whole is None else lambda *_, at=at: [out[at] for out in whole]  # type: ignore[misc]
            trial.compare(arrays, run, self.tally, demanding=False)

    def _search(self, trial: Trial, wanted: int, broadcast: bool) -> None:
        sampler, found = sampling.Sampler(self.definition, trial.sizes), []
        for demanding, attempts in ((True, _ATTEMPTS), (False, 12)):
            for attempt in range(attempts):
                reals = sampler.reals(attempt)
                kept = self._cut(reals)
                if attempt > _ATTEMPTS // 2:  # a piece of the data may lie outside the domain
                    kept = {k: v for k, v in kept.items() if v.size == np.size(self.fixed[k])}
                values = reals | kept | trial.integers
                if trial.compare(values, self.run, self.tally, demanding):
                    found.append(values)
                is_all_fixed = len(kept) == len(reals) and attempt != _ATTEMPTS // 2 and found
                if (
                    len(found) == wanted + 4 * trial.has_branches * (wanted > 1)
                    or self.tally.wrong
                    or is_all_fixed
                    or (found and attempt > 60)
                ):
                    break
            if found or self.tally.wrong:
                break
        nodes = self.definition.program.inputs
        scalars = [k for k, n in enumerate(nodes) if n.dtype == g.REAL and not n.shape]
        if broadcast and found and scalars and not self.definition.sums and not self.tally.wrong:
            # Arrays for scalars take another kernel, the vectorised one.
            values = dict(found[0])
            for k in scalars:
                alike = [
                    v
                    for v in found
                    if all(np.array_equal(v[j], found[0][j]) for j in v if j not in scalars)
                ]
                values[k] = np.resize([v[k] for v in alike], sampling.LONG)
            listed = [v if v.ndim else v.item() for _, v in sorted(values.items())]
            self._broadcast(listed, dict.fromkeys(scalars, (sampling.LONG,)), trial)


def _sizes(definition: Definition, values: Sequence[Any]) -> dict[Node, Node]:
    return Caller(definition).sizes(values)


def _unproved(trial: Trial | None, tally: Tally, seconds: float) -> str | None:
    """Why there is no proof, or None if there is one."""
    if trial is None or not tally.points:
        return "there is nothing to prove without a point"
    if tally.wrong and tally.wrong.of_claim:
        return "the two formulas differ"
    try:
        return within(seconds, trial.prove)
    except TimeoutError:
        return f"SymPy did not finish in {PROOF_SECONDS:g} s"
    except (TooLargeError, RecursionError):
        return "the formula is too large for SymPy to differentiate"


def _report(
    tally: Tally, reason: str | None, trial: Trial | None, notes: list[str], has_claim: bool
) -> Report:
    wrong, proved = tally.wrong, reason is None
    if not tally.points:
        cause = tally.obstacle or "no point was found at which the formula is finite and smooth"
        lines = [f"Could not be checked: {cause}. Give one, or a smaller one, with at=."]
        return Report(False, False, math.nan, _summary="\n".join([*lines, *notes]))
    subject = "Your formula and the compiled one equal" if has_claim else "The formula equals"
    where = f" for {trial.described()}" if trial and trial.described() else ""
    kinks = ", away from kinks and jumps" if trial and trial.has_branches else ""
    proof = (
        f"Proved: {subject.lower()} what SymPy derives from the original{where}{kinks}."
        if proved
        else f"Not proved: {reason}."
    )
    if wrong:
        return Report(
            False,
            proved,
            tally.worst,
            wrong.entry,
            wrong.point,
            _summary="\n".join([_wrong(wrong), *([proof] if proved else []), *notes]),
        )
    judge = "finite differences" if tally.is_rough else "mpmath"
    agreement = (
        f"Agrees numerically with {judge}: {tally.entries} value{'s' * (tally.entries > 1)} at "
        f"{tally.points} point{'s' * (tally.points > 1)}, largest relative error {tally.worst:.1e}."
    )
    lines = [proof, agreement] if proved else [agreement, proof]
    return Report(True, proved, tally.worst, _summary="\n".join([*lines, *notes]))


def _wrong(wrong: Difference) -> str:
    point = ", ".join(
        f"{name}={np.array2string(np.asarray(value), separator=', ', threshold=30, floatmode='unique')}"
        for name, value in wrong.point.items()
    )
    who = "your formula" if wrong.of_claim else "the kernel"
    return (
        f"Wrong: for {wrong.entry}, {who} gives {wrong.got!r}, but it should be {wrong.wanted!r} "
        f"(relative error {wrong.error:.1e})\nat {' '.join(point.split()) or 'any point'}."
    )
