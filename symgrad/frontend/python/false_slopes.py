"""Refusals of code whose steps, taken as they are, would give a wrong derivative in silence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.reading import FALSE_ASSUMPTION, Reading
from symgrad.graph import Node, Op


def refuse_early_end(r: Reading, condition: Node, steps: int) -> None:
    """A few steps that are followed one by one do not have the derivatives of their limit."""
    for test in g.walk([condition], lambda node: node.dtype == g.BOOL) if steps < 3 else ():
        if test.op in (Op.LT, Op.LE) and r.is_active(test.args[0] - test.args[1]):
            sides = [
                np.max(np.abs(r.value(g.array_over(g.by_number(x.free), x)))) for x in test.args
            ]
            has_passed = not r.is_active(test.args[int(sides[0] <= sides[1])])
            if 0 < max(sides) <= 1e-3 and (has_passed or all(map(r.is_active, test.args))):
                why = r.lessons.failures.get(r.site, (0, FALSE_ASSUMPTION))[1]
                r.refuse(
                    f"this loop starts at its answer, and cannot be compiled to give the "
                    f"derivative of its limit, since {why}"
                )


def refuse_cached(r: Reading) -> None:
    """A result that was stored for the very same argument has no derivative in it."""
    stored = [x for x in r.captured.found() if isinstance(x, float) or is_numeric(x)]

    def is_stored(node: Node) -> bool:
        node = node.args[0] if node.op is Op.NEG else node
        if node.op is Op.CONST:
            return bool(node.value) and any(
                np.any(np.abs(x) == abs(node.value))
                for x in stored
                if not isinstance(x, np.ndarray) or x.dtype == float
            )
        return not r.moves(node) and not node.plain

    conditions = [r.failed, *(x for x in r.before_writing if not r.has_slots(x))]
    for test in g.walk(conditions, lambda node: node.dtype == g.BOOL):
        sides: Sequence[Node] = test.args if test.op is Op.EQ else ()
        if test.op in (Op.LT, Op.LE):
            gaps = [g.peek(x.args[0]) for x in map(g.peek, test.args) if x.op == "abs"]
            sides = next((x.args for x in gaps if x.op is Op.ADD), ())
        if any(map(r.is_active, sides)) and any(map(is_stored, sides)):
            gap = sides[0] - sides[1] if test.op is Op.EQ else sides[0] + sides[1]
            if not np.any(r.value(g.array_over(g.by_number(gap.free), gap))):
                r.site = next(reversed(r.checks), r.site)
                r.refuse(
                    "this finds its argument in a cache of its own, whose result has no "
                    "derivative; clear that cache, or call the code behind it"
                )


def refuse_bisection(r: Reading, condition: Node) -> None:
    """Refuses a bisection that is followed step by step: its result would have slope 0."""
    r.value(condition, "a condition")
    tests = g.walk([condition], lambda node: node.dtype == g.BOOL)
    for test in tests:
        if test.op in (Op.LT, Op.LE) and not test.free and r.is_active(test.args[0] - test.args[1]):
            gaps, answers = r.comparisons.setdefault(r.site, ([], []))
            gaps.append(abs(float(r.value(test.args[0] - test.args[1]))))
            answers.append(bool(r.value(test)))
            turns = sum(a != b for a, b in zip(answers[-20:], answers[-19:]))
            if len(gaps) >= 20 and turns > 2 and max(gaps[-4:]) < 1e-3 * max(gaps[-20:-16]):
                r.refuse(
                    "this closes in on its answer by comparisons alone, as bisection does, "
                    "in a loop that cannot be compiled"
                )
