"""The report of a check, in words."""

from __future__ import annotations

import math

import mpmath
import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.assumptions import by_word, in_words
from symgrad.graph import Node, Op
from symgrad.program.checking.report import Report
from symgrad.program.checking.tally import Difference, Tally
from symgrad.program.checking.trial import Trial, is_branch
from symgrad.program.definition import Definition, first_of
from symgrad.program.labels import entry_name, entry_names, input_name
from symgrad.show.spelling import printable
from symgrad.show.unfolding import is_inline, unfold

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
_SIGNS = ("positive", "negative", "nonnegative", "nonpositive")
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
    assumed = _assumed(trial.definition) if trial and not (wrong or cause) else []
    text = "\n".join(map(printable, dict.fromkeys([*lines, *tally.notes, *assumed])))
    if wrong:
        return Report(False, proved, wrong.error, wrong.entry, wrong.point, _summary=text)
    return Report(not cause, proved, math.nan if cause else tally.worst, _summary=text)


def _assumed(definition: Definition) -> list[str]:
    inputs = [(input_name(definition, k), x.assumption) for k, x in enumerate(definition.inputs)]
    words = by_word(inputs)
    for k, given in enumerate(definition.inputs):
        entries = entry_names(definition, k)
        names = [inputs[k][0]] if entries is None else entries.flat
        symbols = [given.symbol] if entries is None else sp.flatten(given.symbol.tolist())
        for name, symbol in zip(names, symbols) if not given.assumption.positive else ():
            known = getattr(getattr(symbol, "label", symbol), "assumptions0", {})
            if sign := next(filter(known.get, _SIGNS), None):
                words.setdefault(sign, []).append(name)
    parts = in_words(words)
    for k, (name, own) in enumerate(inputs):
        for at, low, high in own.within:
            entries = entry_names(definition, k) if at else None
            parts.append(f"{name if entries is None else entries[at]} from {low!r} to {high!r}")
    return [f"Checked only for {' and '.join(parts)}."] if parts else []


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
    kinks = _exceptions(trial)
    kinks += ", under your assumptions" * any(any(own.assumption) for own in definition.inputs)
    if is_general:
        where = " for all sizes" * bool(trial.sizes)
        return f"Proved{where}: {subject} the reference in index algebra{kinks}."
    return f"Proved: {subject} SymPy's{where}{kinks}."


def _exceptions(trial: Trial) -> str:
    """The branches within a factorisation are no kinks, and |det| has one only where it is 0."""
    roots = [*first_of(trial.definition).original.outputs, *trial.claimed]
    order, has_kinks = g.walk_steps(roots), trial.has_branches
    inverts = any(node.op is Op.CALL and "lu" in node.site.routine.tags for node in order)
    if inverts and not any(node.op is Op.SCAN for node in order):
        has_kinks = any(
            is_branch(node) and not (node.op in ("abs", "sign") and _is_determinant(node.args[0]))
            for node in g.walk(unfold(roots)[0])
        )
    return ", away from kinks and jumps" * has_kinks + ", where matrices are invertible" * inverts


def _is_determinant(node: Node) -> bool:
    node = node.args[0] if node.op is Op.READ else node
    return is_inline(node) and node.args[0].site.name == "det"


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
