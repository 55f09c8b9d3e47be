"""Giving each choice that singles out a point the derivatives from around that point.

This is for what `kinks` leaves: a quotient that has no stable form, and a test such as
`abs(x) < 1e-8` or `allclose(v, 0)`. A shortcut past a formula that is finite there takes that
formula's derivatives. A 0/0 takes those of its series: see `continuation`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Op
from symgrad.graph.companions import stopped
from symgrad.rewrite.stable.cones import differentiated
from symgrad.rewrite.stable.continuation import Continuation, steepness_of
from symgrad.rewrite.stable.expansions import has_stable_form, is_continued, is_patched
from symgrad.rewrite.stable.kinds import LENGTHS, head
from symgrad.rewrite.stable.kinks import is_close, overlap, sources
from symgrad.rewrite.stable.laurent import LOGARITHMS
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.points import (
    NARROW,
    WIDEST,
    Beside,
    SingledOut,
    as_patch,
    beside_points,
    point_of,
)
from symgrad.rewrite.stable.probes import parts_of, written_out
from symgrad.rewrite.stable.roots import Ends, by_angles, divisors

_MOST_TESTS, _MOST_ROOTS, _MOST_COPIED = 16, 2, 100
_LOGIC = (Op.NOT, Op.AND, Op.OR, Op.SELECT)


def _tests(condition: Node) -> list[Node]:
    """The comparisons that a condition is made of."""
    found, waiting = list[Node](), [condition]
    while waiting and len(found) < _MOST_TESTS:
        node = g.peek(waiting.pop())
        if node.op in _LOGIC:
            waiting += node.args
        else:
            found.append(node)
    return found


def through_patches(roots: Sequence[Node]) -> list[Node]:
    order = differentiated(roots, lambda node: True)
    singular = g.dependents(order, [n for n in order if g.divisor_of(n) or n.op in LOGARITHMS])
    patterns = Patterns(len(order))
    ends = Ends(patterns, roots)

    @functools.cache
    def beside_of(old: Node, condition: Node) -> Beside:
        tests = [
            pair for pair in zip(_tests(old), _tests(condition)) if pair[0].op in (Op.LT, Op.LE)
        ]
        known = {new: value for test, new in tests if (value := ends.beside(test)) is not None}
        return beside_points(patterns, condition, known)

    def rule(old: Node, node: Node) -> Node:
        if not (old.op is node.op is Op.SELECT and node.dtype == g.REAL) or is_patched(node):
            return node
        choice = as_patch(patterns, node)
        if choice.op is not Op.SELECT:
            return node
        condition, yes, no = choice.args
        beside = beside_of(old.args[0] if choice is node else condition, condition)
        if not beside.tested:
            return node
        other = g.select(beside.condition, yes, no)
        is_met = g.select(beside.condition, ~condition, condition)
        is_met &= g.any_of([order_in(_whole(x, node)) > 0 for x in beside.tested])
        result = node
        if continued := _by_other(patterns, node, other, beside):
            result = g.select(rarely(is_met), continued, node)
        patches = []
        if not singular.isdisjoint(old.args[1:]):
            patches = _of_values(choice, result)
            if not patches or not (beside.is_of_one_value or len(beside.tested) == 1):
                patches += _of_roots(patterns, result, other, beside, is_met)
        if not (patches or condition.free) and beside.width <= NARROW and _hides_division(other):
            lost = make("unknown", g.add_all([_whole(x, node) for x in beside.tested]))
            patches = [(is_met, result + g.select(g.isnan(other), lost, g.ZERO))]
        for where, continued in patches:
            result = g.select(rarely(where), continued, result)
        return result

    return g.rewrite(roots, rule, steps=through_patches)


def _by_other(patterns: Patterns, node: Node, other: Node, beside: Beside) -> Node | None:
    """The other branch where it gives the same. It may by chance, so what is not tested stays."""
    is_guard = any(map(has_stable_form, parts_of(patterns, other)))
    # As in `x or 1e-9`, which keeps x off a singular point.
    is_nudge = any(other in parts_of(patterns, x) for x in beside.tested) and any(
        head(side).op is Op.CONST and 0 < abs(head(side).value) < NARROW for side in node.args[1:]
    )
    # A wide band may be a dead zone, and `kinks` has seen to a scalar's `==`.
    is_left = beside.width <= NARROW and (beside.width or not beside.is_of_one_value)
    if not (is_guard or is_nudge or is_left):
        return None
    moving: set[tuple[Node, Node | None]] = {
        (array, None) for x in beside.tested for array, _ in sources(x)
    }
    if not overlap(other, moving):
        return None  # A test of validity, which may hold everywhere.
    continued = g.stop(node) + (other - g.stop(other))
    # The copy is of all that leads here, and would double at each of many guards.
    is_small = len(g.walk([node])) <= _MOST_COPIED
    if is_small and any((array, None) not in moving for array, _ in sources(node)):
        here, there = g.replace([node, other], {x: stopped(x) for x, _ in moving})
        continued = here + (other - there)
    rate = steepness_of(written_out(patterns, other), lambda n: overlap(n, moving))
    fits, gap = is_close(other, node), make("abs", other - node)
    if is_nudge:
        fits = g.equal(other, 0)
    elif is_guard and beside.width:
        fits |= gap <= 2 * beside.width * rate
    elif beside.width:
        # In small units, all of a band is close to the patch.
        fits &= gap <= by_precision(1e-12, 1e-5) * make("abs", node) + 1e-4 * beside.width
    # Where one test decides for many entries, some will be equal by chance.
    fits = ~g.reduce("any", g.by_number(node.free - node.args[0].free), ~fits)
    return g.select(fits & (rate < math.inf), continued, node)


def _whole(x: Node, node: Node) -> Node:
    """Something with the node's indices that moves if x does."""
    return g.reduce("sum", g.by_number(x.free - node.free), x)


def _of_values(node: Node, usual: Node) -> list[tuple[Node, Node]]:
    """For each value that the condition tests: where it is at its point, and the choice there."""
    points = {test: point for test in _tests(node.args[0]) if (point := point_of(test))}
    found = []
    for place in dict.fromkeys(point[:2] for point in points.values()):
        own = {test: point for test, point in points.items() if point[:2] == place}
        if continued := Continuation(node, own, usual).continued():
            is_met = g.any_of([~test if point.beside else test for test, point in own.items()])
            found.append((is_met & (order_in(place[0] - place[1]) > 0), continued))
    return found


def _of_roots(
    patterns: Patterns, usual: Node, other: Node, beside: Beside, is_met: Node
) -> list[tuple[Node, Node]]:
    """The same, as if the condition had tested a root that the other branch divides by."""
    tested, other = set().union(*map(sources, beside.tested)), by_angles(patterns, other)
    tried = {x for x in beside.tested if head(x).op in LENGTHS}
    roots = [x for x in divisors([other], is_continued) if x not in tried]
    roots = [x for x in roots if x.free <= usual.free and overlap(x, tested)]
    found = []
    for root in roots[-_MOST_ROOTS:]:
        is_short = root <= WIDEST
        point = SingledOut(root, g.ZERO, False, beside.width or NARROW)
        patch = Continuation(g.select(is_short, usual, other), {is_short: point}, usual)
        if continued := patch.continued():
            found.append((is_met & is_short, continued))
    return found


def _hides_division(formula: Node) -> bool:
    """Whether it has a complex quotient or a routine, of which no series can be made."""
    order = differentiated([formula], lambda node: True)
    return any(node.op in ("atan2_slope", Op.CALL) and not node.plain for node in order)
