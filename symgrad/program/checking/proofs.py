"""The proof that what goes to the compiler is what SymPy derives from the original."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import sympy as sp

from symgrad import graph as g
from symgrad.base.budget import within
from symgrad.graph import Node, Op
from symgrad.program import broadcasting, derivatives
from symgrad.program.checking.reference import LazyArray, as_written
from symgrad.program.checking.tally import Tally
from symgrad.program.checking.trial import Trial
from symgrad.program.definition import Definition
from symgrad.program.reading import entry_name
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

    def work() -> str | None:
        return next(filter(None, (_why_unproved(trial) for trial in trials if trial)), None)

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
    translator = Translator(_facts(trial), trial.reference.perturbations)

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


def _facts(trial: Trial) -> dict[Node, dict[str, bool]]:
    """What the user has assumed of each variable."""
    facts = {}
    for own, variables in zip(trial.definition.inputs, trial.variables):
        is_listed = isinstance(own.symbol, sp.NDimArray)
        symbols = sp.flatten(own.symbol.tolist()) if is_listed else [own.symbol] * variables.size
        for variable, symbol in zip(variables.flat, symbols):
            known = getattr(getattr(symbol, "label", symbol), "assumptions0", {})
            facts[variable] = {f: True for f in ("positive", "negative", "integer") if known.get(f)}
            if known.get("nonnegative") and not known.get("integer"):  # 0 is a single point
                facts[variable]["positive"] = True
    return facts
