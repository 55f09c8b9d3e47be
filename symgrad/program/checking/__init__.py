"""`Function.check`: a proof, and the kernel beside mpmath.

`reference` says what should be computed, and a `trial` writes that out at one set of sizes, or
with `loops` at one point. `search` goes through the `sizes`, and the points from `points`,
`exploring` and `scales`. `comparison` judges the numbers there, or `differences` beside a black
box, and `screening` picks entries for them. `proofs` judges the formulas, by `all_sizes` where it
can, and `written` the reading of what the user wrote. `claims` reads the user's own derivation, and
`summary` words the report.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error, InputError, UnsupportedError
from symgrad.base.trees import COMPLEX, value_trees
from symgrad.graph import Op
from symgrad.program import derivatives
from symgrad.program.arguments import DOUBLE, SymbolicArgumentError, for_kernel
from symgrad.program.assuming import with_ranges
from symgrad.program.calling import Caller
from symgrad.program.checking.claims import claimed
from symgrad.program.checking.proofs import why_unproved
from symgrad.program.checking.report import Report
from symgrad.program.checking.search import PointSearch
from symgrad.program.checking.sizes import size_choices
from symgrad.program.checking.summary import report
from symgrad.program.checking.tally import Run, Tally
from symgrad.program.checking.written import compare_with_written
from symgrad.program.definition import Definition
from symgrad.program.matching import by_position, by_slot
from symgrad.program.plan import plan_for
from symgrad.program.sparse import Sparse
from symgrad.routines.blackbox.meter import Meter

#: For the proof, the comparisons, and what the user wrote. Compiling comes on top.
PROOF_SECONDS, NUMERIC_SECONDS, WRITTEN_SECONDS = 6.0, 6.0, 2.0
#: With more outputs than this, one product with the Jacobian stands in for all of it.
_MOST_ROWS = 64


@np.errstate(all="ignore")
def check(definition: Definition, run: Run, against: Any, at: Any, ranges: Any = None) -> Report:
    """`run` gives the kernel's outputs for a value of each input."""
    definition = definition if ranges is None else with_ranges(definition, ranges)
    claims = None if against is None else claimed(definition, against)
    given = None if at is None else _arguments(definition, at)
    tally, jobs = Tally(Meter(NUMERIC_SECONDS)), [(definition, run)]
    if against is None and not _is_derivative(definition):
        jobs += [(own, Caller(own).run) for own in _first_derivatives(definition, tally.notes)]
    trials = []
    with tally.meter.running():
        for k, job in enumerate(jobs):
            is_value = k == 0 < len(jobs) - 1
            is_repeat = k > 1 and _subject(job[0]) == _subject(jobs[k - 1][0])
            # A slow box must leave time for the later kernels.
            kept = tally.meter.left * (0.9 if is_value else 0.2) * (k < len(jobs) - 1)
            before, tally.meter.left = tally.entries, tally.meter.left - kept
            search = PointSearch(*job, claims, given, tally)
            trials.append(search.compare(NUMERIC_SECONDS / min(len(jobs), 2), is_repeat))
            tally.meter.left += kept
            is_spared = (is_value or is_repeat) and tally.is_slow
            tally.is_partial |= tally.entries == before and not is_spared
            if tally.wrong:
                break
    tally.wrong = tally.wrong or tally.faint
    if tally.points + tally.blanks and not tally.wrong:
        compare_with_written(definition, trials[0], given, tally, WRITTEN_SECONDS)
    reason = why_unproved(trials, tally, PROOF_SECONDS)
    return report(tally, reason, trials[0], checked_derivatives=len(jobs) > 1)


def check_sparse(
    sparse: Sparse, twin: Definition | None, against: Any, at: Any, ranges: Any
) -> Report:
    """The sparse kernel is compared, and the formula of the dense derivative, `twin`, proved."""
    if twin is None:
        raise UnsupportedError(
            "A sparse derivative that was unpickled no longer knows its original. Check it before "
            "pickling, or pickle the original and take the derivative again."
        )
    carrier = sparse.carrier
    twin = dataclasses.replace(twin, arguments=carrier.arguments)
    return check(twin, functools.partial(sparse.densely, twin), against, at, ranges)


def _subject(definition: Definition) -> Any:
    """What a derivative is by, and whether it is from a rule for forward mode."""
    return definition.origin and (definition.origin.wrt, definition.origin.method == "jvp")


def _is_derivative(definition: Definition) -> bool:
    while definition.origin and not definition.origin.wrt:
        definition = definition.origin.parent
    return definition.origin is not None


def _first_derivatives(definition: Definition, notes: list[str]) -> list[Definition]:
    """By all inputs at once or, if one has no derivative, by each that has."""
    outputs = definition.program.outputs
    sizes = next(size_choices(definition, long=False), {})
    rows = sum([g.fixed(g.volume(output.shape)) or 0 for output in g.replace(outputs, sizes)])
    is_scalar = len(outputs) == 1 and not outputs[0].shape
    method = "grad" if is_scalar else "jacobian" if rows <= _MOST_ROWS else "vjp"

    trees = [definition.results.tree, *(p.tree for p in definition.arguments.parameters)]
    is_complex = [COMPLEX in value_trees(tree) for tree in trees]
    method = "vjp" if is_complex[0] and any(is_complex[1:]) else method
    # A Jacobian hands a vjp only zeros and ones, which would let it forget its cotangent.
    routines = [node.site.routine for node in g.walk_steps(outputs) if node.op is Op.CALL]
    has_vjp = any(own.has_users_vjp for own in routines)
    has_jvp = any(own.has_pushforward for own in routines)
    # Where there are two rules, a Jacobian may take either.
    methods = dict.fromkeys([*[method] * (not has_jvp or not has_vjp), *["vjp"] * has_vjp])
    methods |= dict.fromkeys(["jvp"] * has_jvp)

    def derived(wrt: str | None) -> list[Definition]:
        try:
            requests = [derivatives.request(definition, own, wrt, False) for own in methods]
            return [derivatives.derive(*request) for request in requests]
        except Error:
            notes.extend([f"There is no derivative by {wrt} to check."] if wrt else [])
            return []

    return derived(None) or [
        own for p in definition.arguments.parameters for own in derived(p.name)
    ]


def _arguments(definition: Definition, at: Any) -> dict[int, Any]:
    """A value for each input, bound ones too."""
    caller, nodes = Caller(definition), definition.program.inputs
    try:
        values = caller.checked(by_slot(definition, _as_tuple(definition, at)))[1]
    except SymbolicArgumentError:
        raise InputError("at takes numbers, one argument for each input.") from None
    values = [for_kernel(value, node.dtype, DOUBLE) for value, node in zip(values, nodes)]
    plan_for(definition, values).sizes()
    return dict(enumerate(values))


def _as_tuple(definition: Definition, at: Any) -> tuple[Any, ...]:
    """The only argument of a Function may stand alone, unless it would be taken for several."""
    parameters = definition.arguments.parameters
    only = parameters[0] if len(parameters) == 1 else None
    if isinstance(at, Mapping) and not (only and only.tree and only.name not in at):
        return by_position(definition, (), {str(getattr(k, "name", k)): v for k, v in at.items()})
    is_several = isinstance(at, tuple | list)
    if only and is_several:
        rank = len(definition.program.inputs[only.slots[0]].shape)
        is_several = len(at) == 1 and (bool(only.tree) or np.ndim(at[0]) >= rank)
    return by_position(definition, tuple(at) if is_several else (at,), {})
