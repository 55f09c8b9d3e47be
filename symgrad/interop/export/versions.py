"""The quick program and the careful ones. A file holds them all, since it cannot compile later."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.backends.source.serial import MACHINE
from symgrad.base import limits
from symgrad.base.errors import UnsupportedError
from symgrad.compile import loops_for
from symgrad.graph import Node, Op
from symgrad.lower.loops import Schedule
from symgrad.rewrite.careful import Doubts, with_care
from symgrad.rewrite.simplify import without_mark

CAREFUL = "The same results, for infinite or zero data and for numbers beyond the range of floats."
#: The operations of a careful program that is still written. That takes a few seconds.
MOST_CAREFUL = 12_000
_OUT_OF_RANGE = g.Diagnostic("range", "A number is near the ends of the range of floats.")
_POLYNOMIAL = {Op.INPUT, Op.READ, Op.BUILD, Op.NAME, Op.STOP, Op.SELECT, Op.CHOOSE, Op.TO_REAL}
_POLYNOMIAL |= {Op.ADD, Op.NEG, Op.MUL}


class Version(NamedTuple):
    program: g.Program
    loops: Schedule
    #: When the next version is to run in its place.
    doubts: Doubts


def versions_of(program: g.Program) -> list[Version]:
    """In the order in which a direct call would try them."""
    values = _values(program)
    steps = [(program, Doubts()) if _is_polynomial(values) else with_care(program, 0)]
    has_reals = any(output.dtype == g.REAL for output in program.outputs)

    def may_doubt(doubts: Doubts) -> bool:
        return doubts.check is not None or (doubts.nan and has_reals)

    while may_doubt(steps[-1][1]) and (step := _short_step(program, len(steps))):
        steps.append(step)
    is_cut = may_doubt(steps[-1][1])
    # One that computes the same as the first would only repeat its doubt.
    steps[1:] = [step for step in steps[1:] if _values(step[0]) != values]
    last, doubts = steps.pop()
    checks = program.checks
    # With no careful program to turn to, it fails where a finite result might be wrong.
    if is_cut and doubts.check is not None:
        checks += (g.Check(last.checks[doubts.check].failed, _OUT_OF_RANGE),)
    steps.append((dataclasses.replace(last, checks=checks), Doubts()))
    return [Version(own, loops_for(own, MACHINE), doubts) for own, doubts in steps]


def _short_step(program: g.Program, care: int) -> tuple[g.Program, Doubts] | None:
    try:
        with limits.budget(20 * MOST_CAREFUL, "A careful program", ""):
            step = with_care(program, care)
    except UnsupportedError:
        return None
    return step if len(g.walk_steps(step[0].roots)) <= MOST_CAREFUL else None


def _values(program: g.Program) -> list[Node]:
    return g.transform(program.outputs, without_mark)


def _is_polynomial(roots: Sequence[Node]) -> bool:
    """Then no operation makes infinity of a moderate number, or a number of infinity."""

    def keeps_it_so(node: Node) -> bool:
        if node.op is Op.DIV:
            return node.args[1].plain
        if node.op is Op.POWI:
            return node.exponent > 0
        return node.kind != "prod" if node.op is Op.REDUCE else node.op in _POLYNOMIAL

    return all(n.dtype != g.REAL or n.plain or keeps_it_so(n) for n in g.walk(roots))
