"""The report of a check, in words."""

from __future__ import annotations

import math

import mpmath
import numpy as np

from symgrad.graph import Op
from symgrad.program.checking.report import Report
from symgrad.program.checking.tally import Difference, Tally
from symgrad.program.checking.trial import Trial
from symgrad.program.reading import entry_name, input_name
from symgrad.show.spelling import printable

_VERDICTS = {
    "claim": ("your formula gives", ""),
    "formula": ("the kernel gives", "Look at any derivative rule of your own: a vjp or an fdiff."),
    "kernel": ("the kernel gives", "The formula is right, so this is a bug in symgrad."),
    "rounding": (
        "the kernel gives",
        "The formula is right, but loses its digits to rounding here.",
    ),
    "expression": ("symgrad's reading of the expression gives", "This is a bug in symgrad."),
    "code": (
        "symgrad's reading of the Python function gives",
        "The function does something else on numbers than when it is traced. Look for isinstance, "
        "np.isscalar, try and except, pandas objects and updates in place.",
    ),
}
_CUT_SHORT = "Time ran out before every scale, branch and size was compared."
_SOLVER = "If a black box iterates to a tolerance, the error may be its own: tighten that."


def report(
    tally: Tally, unproved: str | None, trial: Trial | None, checked_derivatives: bool
) -> Report:
    wrong, proved = tally.wrong, unproved is None
    cause = None if proved or wrong else _why_unchecked(tally)
    if wrong:
        lines = _wrong(wrong) + [_SOLVER] * (tally.is_inexact and wrong.error < 1e-3)
    elif cause:
        lines = [f"Could not be checked: {cause}. Give a point, or a smaller one, with at=."]
    else:
        points = _counted(tally.points or tally.blanks, "point")
        judge = "finite differences" if tally.is_inexact else "mpmath"
        agreement = (
            f"Agrees numerically with {judge}: {_counted(tally.entries, 'value')} at "
            f"{points}, largest relative error {tally.worst:.1e}."
        )
        proof = _proof(trial, checked_derivatives, tally.is_general) if proved and trial else None
        lines = [proof, agreement] if proof else [agreement, f"Not proved: {unproved}."]
        lines += [_CUT_SHORT] * tally.is_cut_short
    text = "\n".join(map(printable, dict.fromkeys([*lines, *tally.notes])))
    if wrong:
        return Report(False, proved, wrong.error, wrong.entry, wrong.point, _summary=text)
    return Report(not cause, proved, math.nan if cause else tally.worst, _summary=text)


def _why_unchecked(tally: Tally) -> str | None:
    unseen = [entry_name(*own, None) for own, is_seen in tally.seen.items() if not is_seen]
    if tally.points and not unseen and not tally.is_partial:
        return None
    if tally.obstacle or tally.is_partial or not (unseen or tally.blanks):
        return tally.obstacle or "no point was found at which the formula is finite and smooth"
    return f"{[*unseen, 'the result'][0]} is too small to tell from 0 wherever it was tried"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _proof(trial: Trial, checked_derivatives: bool, is_general: bool) -> str:
    subject = (
        "the formula and its derivatives equal" if checked_derivatives else "the formula equals"
    )
    subject = "your formula and the compiled one equal" if trial.claims else subject
    definition = trial.definition
    limits = [f"{size.size_name} = {value.literal}" for size, value in trial.sizes.items()]
    integers = [k for k in trial.numeric if definition.program.inputs[k].op is not Op.SIZE]
    limits += [f"one choice of {input_name(definition, k)}" for k in integers]
    where = f" for {', '.join(limits)}" if limits else ""
    kinks = ", away from kinks and jumps" if trial.has_branches else ""
    kinks += ", under your assumptions" * any(any(own.assumption) for own in definition.inputs)
    if is_general:
        where = " for all sizes" * bool(trial.sizes)
        return f"Proved{where}: {subject} the reference in index algebra{kinks}."
    return f"Proved: {subject} SymPy's{where}{kinks}."


def _wrong(wrong: Difference) -> list[str]:
    point = ", ".join([f"{name}={_exactly(value)}" for name, value in wrong.point.items()])
    got, wanted = _text(wrong.got), _text(wrong.wanted)
    who, hint = _VERDICTS[wrong.culprit]
    return [
        f"Wrong: for {wrong.entry}, {who} {got}, but it should be {wanted}",
        f"(relative error {wrong.error:.1e}) at {point or 'any point'}.",
        *[hint] * bool(hint),
    ]


def _text(value: object) -> str:
    return str(value) if isinstance(value, str | float | int) else mpmath.nstr(value, 16)


def _exactly(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > 30:
        return f"<shape {value.shape}, in .point>"
    return repr(np.asarray(value).tolist())
