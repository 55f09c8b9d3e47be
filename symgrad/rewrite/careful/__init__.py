"""More careful programs, for the calls in which the quick one may have gone wrong.

The chain rule meets `0*inf` where data is infinite or zero, and a ratio of tails meets `0/0`. To
guard every operation would slow every call. So a kernel only watches: for NaN in its results, and
for a few operands near the ends of their range. If it sees one, the next program runs instead.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from symgrad import graph as g
from symgrad.rewrite.careful.constancy import with_exact_zeros
from symgrad.rewrite.careful.extremes import Extremes
from symgrad.rewrite.careful.wide import widened
from symgrad.rewrite.simplify import without_mark


class Doubts(NamedTuple):
    """When the results of a program are to be computed again, with more care."""

    #: If one of them is NaN.
    nan: bool = False
    #: If one of them is infinite, too.
    infinite: bool = False
    #: If the check with this number fails.
    check: int | None = None


def with_care(program: g.Program, care: int) -> tuple[g.Program, Doubts]:
    """The program after that many doubts: first with exact zeros, then with a wide range."""
    extremes, outputs = Extremes(program.outputs, strict=care == 1), list(program.outputs)
    steps = [with_exact_zeros] * (extremes.order > 0)
    if extremes.matter:
        steps.append(lambda roots: widened(g.transform(roots, without_mark), extremes))
    for step in steps[:care]:
        outputs = step(outputs)
    program = dataclasses.replace(program, outputs=tuple(outputs))
    if care >= len(steps):
        return program, Doubts()
    if extremes.doubt is g.FALSE:
        return program, Doubts(True, extremes.amplified)
    checks = (*program.checks, g.Check(extremes.doubt, g.Diagnostic("doubt", "")))
    doubts = Doubts(True, extremes.amplified, len(program.checks))
    return dataclasses.replace(program, checks=checks), doubts
