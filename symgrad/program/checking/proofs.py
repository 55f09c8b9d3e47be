"""The proof that what goes to the compiler is what SymPy derives from the original."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.algebra.bounds import are_contradictory
from symgrad.algebra.polynomials import BeyondAlgebraError
from symgrad.base.budget import within
from symgrad.graph import Node, Op
from symgrad.program import broadcasting, derivatives
from symgrad.program.checking.all_sizes import doubts_of
from symgrad.program.checking.reference import LazyArray, as_written
from symgrad.program.checking.tally import Tally
from symgrad.program.checking.trial import Trial, last_rewrite
from symgrad.program.definition import Definition
from symgrad.program.labels import entry_name
from symgrad.proof.all_sizes import Conditions
from symgrad.proof.translation import Translator
from symgrad.rewrite.stable import stabilise
from symgrad.show.scalars import TooLargeError

_MOST_ENTRIES = 5000


def why_unproved(trials: Sequence[Trial | None], tally: Tally, seconds: float) -> str | None:
    """Why there is no proof, or None if there is one."""
    if tally.wrong and tally.wrong.culprit not in ("kernel", "rounding"):
        return "the formulas differ"
    if tally.doubt:
        return tally.doubt
    if tally.is_partial or not tally.points + tally.blanks or None in trials:
        return "no small sizes and no point inside the domain were found"

    own = [trial for trial in trials if trial]
    reason = None if own[0].sizes else _why_unproved_at_sizes(own, seconds)
    if own[0].sizes or reason:
        doubts = _doubts(own, seconds / 2)
        tally.is_general = doubts == []
        if tally.is_general:
            return None
        if doubts and (sizes := _beyond(doubts, own[0])):
            return f"algebra could not show it for sizes beyond {sizes}, where a branch differs"
    return _why_unproved_at_sizes(own, seconds) if own[0].sizes else reason


def _doubts(trials: Sequence[Trial], seconds: float) -> list[Conditions] | None:
    """Those that index algebra has left, or None if it cannot say."""

    def of(trial: Trial) -> list[Conditions]:
        definition = trial.definition
        found = doubts_of(definition, last_rewrite(definition.program.outputs))
        if found and (exact := _without_rounding(definition)):
            found = doubts_of(definition, last_rewrite(exact.program.outputs))
        return found or (doubts_of(definition, trial.claimed) if trial.claims else [])

    try:
        return within(seconds, lambda: next(filter(None, map(of, trials)), []))
    except (BeyondAlgebraError, TimeoutError, RecursionError):
        return None
    except (TypeError, ValueError, ArithmeticError, NotImplementedError):  # SymPy's
        return None


def _beyond(doubts: Sequence[Conditions], trial: Trial) -> str | None:
    """The trial's sizes, if all that is in doubt lies at larger ones."""
    least = [size - value for size, value in trial.sizes.items()]
    exactly = [*least, *[-gap for gap in least]]
    if all(are_contradictory([*where, *exactly]) for where in doubts):
        is_larger = any(not are_contradictory([*where, *least]) for where in doubts)
        sizes = ", ".join([f"{size.size_name} = {n.literal}" for size, n in trial.sizes.items()])
        return sizes if is_larger else None
    return None


def _why_unproved_at_sizes(trials: Sequence[Trial], seconds: float) -> str | None:
    def work() -> str | None:
        return next(filter(None, map(_why_unproved, trials)), None)

    try:
        return within(seconds, work)
    except TimeoutError:
        return f"SymPy did not finish in {seconds:g} s"
    except (TooLargeError, RecursionError):
        return "the formula is too large for SymPy to differentiate"
    except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
        return f"SymPy could not work with the formula ({error})"


def _why_unproved(trial: Trial) -> str | None:
    if trial.has_loops:
        return "the data decide when a loop ends"
    if trial.count > _MOST_ENTRIES:
        raise TooLargeError
    opaque = sorted([node.pair[0].name for node in trial.inexact if node.op is Op.OPAQUE])
    if opaque:
        return f"{opaque[0]} has no formula"
    places = list(trial.places())
    wanted = [trial.wanted[k].at(at) for k, at in places]
    translator = Translator(_facts(trial), trial.reference.perturbations, _mirrored(trial))

    def failure(side: Sequence[LazyArray], whose: str) -> str | None:
        first = translator.first_unequal([side[k].at(at) for k, at in places], wanted)
        if first is None:
            return None
        entry = entry_name(trial.definition, *places[first])
        return f"algebra could not show that {whose} for {entry} equals SymPy's"

    reason = failure(trial.compiled, "the compiled formula")
    if reason and (exact := _without_rounding(trial.definition)):
        reason = failure(trial.for_compiler(exact.program.outputs), "the compiled formula")
    return reason or (failure(trial.claims, "your formula") if trial.claims else None)


def _without_rounding(definition: Definition) -> Definition | None:
    """The same steps again with floats as exact decimals, since folding `0.1/0.7` rounds it."""
    origin, program = definition.origin, definition.program
    parent = _without_rounding(origin.parent) if origin else None
    if origin and parent and origin.wrt:
        bases = [piece.base for target in origin.wrt for piece in target.pieces] + [*origin.via]
        if origin.by_edge or any(isinstance(b, Node) and b.op is Op.NAME for b in bases):
            return None
        return derivatives.derive(origin._replace(parent=parent))
    if origin and parent and origin.method == "batch":
        slots = [k for k, node in enumerate(program.inputs) if node not in parent.program.inputs]
        program = broadcasting.batched(parent.program, slots, program.outputs[0].shape[0])
    else:
        roots = g.transform(definition.original.outputs, as_written)
        if roots == list(definition.original.outputs):
            return None
        program = dataclasses.replace(program, outputs=tuple(roots if origin else stabilise(roots)))
    return dataclasses.replace(definition, program=program)


def _mirrored(trial: Trial) -> dict[Any, Any]:
    """For each variable above the diagonal of a symmetric matrix, the one below it."""
    return {
        variables[at]: variables[(*at[:-2], at[-1], at[-2])]
        for own, variables in zip(trial.definition.inputs, trial.variables)
        for at in np.ndindex(variables.shape)
        if own.assumption.symmetric and at[-2] < at[-1]
    }


def _facts(trial: Trial) -> dict[Node, dict[str, bool]]:
    """What the user has assumed of each variable."""
    facts = {}
    for own, variables in zip(trial.definition.inputs, trial.variables):
        is_listed = isinstance(own.symbol, sp.NDimArray)
        symbols = sp.flatten(own.symbol.tolist()) if is_listed else [own.symbol] * variables.size
        for variable, symbol in zip(variables.flat, symbols):
            known = getattr(getattr(symbol, "label", symbol), "assumptions0", {})
            facts[variable] = {f: True for f in ("positive", "negative", "integer") if known.get(f)}
            facts[variable] |= {"positive": True} if own.assumption.positive else {}
            if known.get("nonnegative") and not known.get("integer"):  # 0 is a single point
                facts[variable]["positive"] = True
    return facts
