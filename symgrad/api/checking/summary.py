"""The report of a check, in words."""

from __future__ import annotations

import math

import numpy as np

from symgrad.api.checking.comparison import Difference, Tally
from symgrad.api.checking.trial import Trial
from symgrad.api.reading import input_name
from symgrad.symbolic.report import Report
from symgrad.symbolic.spelling import printable

_VERDICTS = {
    "claim": ("your formula gives", ""),
    "formula": ("the kernel gives", "Look at any derivative rule of your own: a vjp or an fdiff."),
    "kernel": ("the kernel gives", "The formula is right, so this is a bug in symgrad."),
    "rounding": (
        "the kernel gives",
        "The formula is right, but loses its digits to rounding here.",
    ),
    "reading": ("symgrad's reading of the expression gives", "This is a bug in symgrad."),
}


def report(
    tally: Tally, unproved: str | None, trial: Trial | None, checked_derivatives: bool
) -> Report:
    wrong, proved = tally.wrong, unproved is None
    if not tally.points:
        cause = tally.obstacle or "no point was found at which the formula is finite and smooth"
        lines = [f"Could not be checked: {cause}. Give one, or a smaller one, with at=."]
    elif wrong:
        lines = _wrong(wrong)
    else:
        judge = "finite differences" if tally.is_rough else "mpmath"
        agreement = (
            f"Agrees numerically with {judge}: {_counted(tally.entries, 'value')} at "
            f"{_counted(tally.points, 'point')}, largest relative error {tally.worst:.1e}."
        )
        proof = _proof(trial, checked_derivatives) if proved and trial else None
        lines = [proof, agreement] if proof else [agreement, f"Not proved: {unproved}."]
    text = "\n".join(map(printable, dict.fromkeys([*lines, *tally.notes])))
    if wrong:
        return Report(False, proved, tally.worst, wrong.entry, wrong.point, _summary=text)
    return Report(
        tally.points > 0, proved, tally.worst if tally.points else math.nan, _summary=text
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _proof(trial: Trial, checked_derivatives: bool) -> str:
    subject = (
        "the formula and its derivatives equal" if checked_derivatives else "the formula equals"
    )
    subject = "your formula and the compiled one equal" if trial.claims else subject
    definition = trial.definition
    limits = [f"{size.attr[0]} = {value.attr}" for size, value in trial.sizes.items()]
    integers = [k for k in trial.numeric if definition.program.inputs[k].op != "size"]
    limits += [f"one choice of {input_name(definition, k)}" for k in integers]
    where = f" for {', '.join(limits)}" if limits else ""
    kinks = ", away from kinks and jumps" if trial.has_branches else ""
    return f"Proved: {subject} SymPy's{where}{kinks}."


def _wrong(wrong: Difference) -> list[str]:
    point = ", ".join([f"{name}={_exactly(value)}" for name, value in wrong.point.items()])
    who, hint = _VERDICTS[wrong.culprit]
    return [
        f"Wrong: for {wrong.entry}, {who} {wrong.got!r}, but it should be {wrong.wanted!r}",
        f"(relative error {wrong.error:.1e}) at {point or 'any point'}.",
        *[hint] * bool(hint),
    ]


def _exactly(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > 30:
        return f"<shape {value.shape}, in .point>"
    return repr(np.asarray(value).tolist())
