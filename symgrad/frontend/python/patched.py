"""A reading whose decisions hold at one point alone says nothing of the derivatives there.

    if p == 0: return log(x)   is decided by value, and the graph has no (x**p - 1)/p

So the function is read again just beside the point, without its effects, and the graphs are joined
into the choice that compiling both sides would have made: see `rewrite.stable.patches`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Spot
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.rewrite.stable import stabilise
from symgrad.rewrite.stable.points import WIDEST, point_of


class Patch(NamedTuple):
    site: Spot
    #: It holds at the point, and on neither side.
    test: Node
    #: For how many entries. It is 0 for a test that has met NaN.
    entries: int


def _array(formula: Node) -> Node:
    return g.array_over(g.by_number(formula.free), formula)


def _at_point(test: Node) -> Node:
    """That the sides of a comparison are equal, or within its tolerance."""
    point = point_of(test)
    return g.equal(*test.args) if not point else ~test if point.beside else test


def _met(r: Reading, decisions: Mapping[Node, Spot]) -> list[dict[Node, Spot]]:
    """The comparisons that are at their points. `x < 0` and `x > 0` single one out together."""
    groups: dict[frozenset[Node], dict[Node, Spot]] = {}
    for decision, site in decisions.items():
        for test in g.walk([decision], lambda node: node.dtype != g.REAL):
            # A test of stopped values asks for no derivative beside its point.
            is_held = all(x.plain or g.peek(x).op is Op.STOP for x in test.args)
            if test.op in (Op.LT, Op.LE, Op.EQ) and not (is_held or r.has_slots(test)):
                has_nan = g.isnan(test.args[0]) if test.op is Op.EQ else g.FALSE
                if np.any(r.value(_array(_at_point(test) | has_nan))):
                    groups.setdefault(frozenset(test.args), {})[test] = site
    return list(groups.values())


def patches(
    r: Reading, decisions: Mapping[Node, Spot], moving: Sequence[Node]
) -> tuple[list[Patch], dict[Node, Any]]:
    """The tests that change whichever way these values move, and a step that leaves the point."""
    groups = _met(r, decisions) if moving else []
    tests = {test: _array(test) for group in groups for test in group}
    # The second step is wider than any tolerance that stands for a point.
    for share, least in ((1e-7, 0), (2 * WIDEST, 1)) if tests else ():
        rng, steps, changes, found = np.random.default_rng(0), {}, [], []
        for x in moving:
            size = np.maximum(abs(np.nan_to_num(r.value(x), posinf=0, neginf=0)), least)
            steps[x] = share * (size + (size == 0)) * rng.uniform(1, 2, size.shape)
        for side in 1, -1:
            there = {x: g.data(r.value(x) + side * step) for x, step in steps.items()}
            moved = zip(tests, g.replace(list(tests.values()), there))
            changes.append({test: r.value(tests[test]) != r.value(own) for test, own in moved})
        for group in groups:
            above, below = (np.any([own[test] for test in group], 0) for own in changes)
            if np.any(above & below):
                test, site = next(iter(group.items()))
                count = np.sum(above & below & ~r.value(_array(g.isnan(g.sub(*test.args)))))
                found.append(Patch(site, _at_point(test), int(count)))
        if found:
            return found, steps
    return [], {}


def joined(r: Reading, found: Sequence[Patch], here: Node, sides: Sequence[Node]) -> Node:
    """A result that has the derivatives of the formulas beside the point, if it is their limit."""
    sides = [x for x in dict.fromkeys(sides) if (x.dtype, x.shape) == (g.REAL, here.shape)]
    if sides in ([], [here]):
        return here
    here = mapped(g.to_real, here)
    beside = mapped(lambda *own: g.add_all(own) / len(own), *sides)
    count, test = sum(patch.entries for patch in found), found[0].test
    # `isclose` makes two tests of one point.
    points = {tuple((point_of(patch.test) or [patch.test])[:2]) for patch in found}
    if count == len(found) and len(points) == 1 and not test.free:
        return mapped(lambda a, b: g.select(test, a, b), here, beside)
    value, limit = r.value(here), r.value(stabilise([beside])[0])
    if count and np.any(np.isnan(limit) & ~np.isnan(value)):
        refuse(r, found)
    fits = np.isclose(limit, value, 1e-7, 1e-12 * np.max(abs(value), initial=0))
    continued = lambda fits, a, b: g.select(fits, g.stop(a) + (b - g.stop(b)), a)
    return mapped(continued, g.data(fits), here, beside) if fits.any() else here


def refuse(r: Reading, found: Sequence[Patch]) -> NoReturn:
    r.site = found[0].site
    r.refuse(
        "this test singles out the very point of the derivative, and only its own side could be "
        "read; write it with np.where, or move the arguments off that point"
    )
