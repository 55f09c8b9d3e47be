"""A point that is patched because the formula is 0/0 there has the derivatives of that formula.

    sum(z) if x == 0 else sum(log1p(z*x))/x   becomes, at 0,   sum(z) - x*sum(z**2)/2 + ...

This is for what `kinks` leaves: a quotient that has no stable form, and a test such as
`abs(x) < 1e-8`. The value stays that of the patch. If no series is found, the derivatives are NaN.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.base.errors import Error
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.functions.reals import by_precision
from symgrad.functions.tangents import OPAQUE, scalar_nodes
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.cones import differentiated
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import LENGTHS, head
from symgrad.rewrite.stable.kinks import overlap, sources
from symgrad.rewrite.stable.laurent import (
    LOGARITHMS,
    Laurent,
    NoSeriesError,
    TruePoleError,
    has_sum,
)

#: A tolerance up to the first stands for a point. Above the second, that of `np.isclose(x, 1)`,
#: a patch that varies is taken for the user's own series if ours is not found.
WIDEST, _NARROW = 1e-3, 2e-5
_HIGHEST_ORDER, _MOST_TERMS, _MOST_TESTS = 4, 8, 16
_LOGIC = (Op.NOT, Op.AND, Op.OR)
_MARKS = ("shift", "seldom", Op.TO_REAL, Op.SELECT)
_FAILURES = (NoSeriesError, RecursionError, Error)


class _Point(NamedTuple):
    """What a test singles out: the place of x."""

    x: Node
    place: Node
    #: The test's value beside the point.
    beside: bool
    width: float


def point_of(test: Node) -> _Point | None:
    if test.op not in (Op.EQ, Op.LT, Op.LE) or test.plain:
        return None
    a, b = test.args
    if test.op is Op.EQ:
        line = _solved([(a, 1.0), (b, -1.0)])
        return line and _Point(*line, False, 0.0)
    for size, width, beside in (a, b, False), (b, a, True):
        is_size = head(size).op in ("abs", *LENGTHS)
        if is_size and head(width).op is Op.CONST and 0 <= head(width).value <= WIDEST:
            line = _solved([(size, 1.0)])
            return line and _Point(*line, beside, head(width).value)
    return None


def _solved(sides: list[tuple[Node, float]]) -> tuple[Node, Node] | None:
    """A term of a weighted sum, and its value where the sum is 0."""
    sides = [(g.peek(node), c) for node, c in sides if not g.is_value(node, 0)]
    if len(sides) == 1 and sides[0][0].op == "abs":
        sides = [(sides[0][0].args[0], 1.0)]
    terms: list[tuple[Node, float]] = []
    while sides and len(terms) + len(sides) <= _MOST_TERMS:
        node, c = sides.pop(0)
        node = g.peek(node)
        if node.op in (Op.ADD, Op.NEG):
            sides += [(arg, c if node.op is Op.ADD else -c) for arg in node.args]
        elif node.op is Op.MUL and node.args[0].op is Op.CONST and node.args[0].value:
            sides.append((node.args[1], c * node.args[0].value))
        else:
            terms.append((node, c))
    terms += sides
    free = [t for t in terms if not t[0].plain and head(t[0]).op not in (Op.STOP, "shift", "order")]
    if not free or any(n.op is Op.CONST and not math.isfinite(n.value) for n, _ in terms):
        return None
    x, scale = chosen = max(free, key=lambda term: (term[0].height, term[0].key))
    terms.remove(chosen)
    return x, g.add_all([node * (-c / scale) for node, c in terms])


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

    def rule(old: Node, node: Node) -> Node:
        is_choice = old.op is node.op is Op.SELECT and node.dtype == g.REAL and not is_patched(node)
        if not is_choice or singular.isdisjoint(old.args[1:]):
            return node
        points = {test: point for test in _tests(node.args[0]) if (point := point_of(test))}
        result = node
        for place in dict.fromkeys(point[:2] for point in points.values()):
            own = {test: point for test, point in points.items() if point[:2] == place}
            if continued := _Patch(node, own).continued():
                is_met = g.any_of([~test if point.beside else test for test, point in own.items()])
                is_met &= order_in(place[0] - place[1]) > 0
                result = g.select(rarely(is_met), continued, result)
        return result

    return g.rewrite(roots, rule, steps=through_patches)


class _Patch:
    """A choice, and the tests in its condition that single out one point."""

    def __init__(self, node: Node, points: dict[Node, _Point]) -> None:
        self.node = node
        self.x, self.place, *_ = next(iter(points.values()))
        self.step = self.x - self.place
        self.width = max(point.width for point in points.values())
        self.series = functools.partial(Laurent, node, self.x, self.place, self._beside)
        self.above = self.series(1)

    def _beside(self, test: Node) -> bool | None:
        point = point_of(test)
        return point.beside if point and point[:2] == (self.x, self.place) else None

    def continued(self) -> Node | None:
        """The choice with other derivatives at the point, or None if it needs none."""
        condition, yes, no = self.node.args
        try:
            other = g.select(self.above.condition(condition), yes, no)
        except (*_FAILURES, TruePoleError):
            return None
        if not self._is_singular(other):
            return None
        try:
            return self._by_series(other)
        except TruePoleError:
            return None
        except _FAILURES:
            is_series = self.width > _NARROW and self._is_tested(self._patch(other))
            if is_series or self._is_guard(other):
                return None
            # An infinite value is a jump, unless it may be a sum's rounding error over 0.
            is_lost = g.isnan(other)
            if any(n.op is Op.REDUCE and self.above.depth(n) for n in self.above.walk(other)):
                is_lost = ~(make("abs", other) < math.inf)
            return self._unknown(self.node, is_lost, other)

    def _is_singular(self, other: Node) -> bool:
        """Whether it divides by what is 0 at the point, or has the logarithm of that as a term."""
        series, seen, waiting = self.above, set(), [(other, True, False)]
        while waiting:
            node, is_term, is_summed = entry = waiting.pop()
            if entry in seen or node.dtype != g.REAL or node.shape or not series.depth(node):
                continue
            seen.add(entry)
            # `kinks` has taken care of it, unless a sum's rounding errors have looked like a jump.
            if not (self.width or is_summed) and has_stable_form(node):
                continue
            below = node.args[0] if is_term and node.op in LOGARITHMS else g.divisor_of(node)
            with contextlib.suppress(*_FAILURES, TruePoleError):
                if below and series.depth(below) and series.vanishes(below):
                    return True
            if below and head(below).op == "sqrt":
                waiting.append((1 / g.peek(below).args[0], False, is_summed))
            parts = series.parts(node)
            is_term &= node.op is not Op.MUL or not all(map(series.depth, parts))
            waiting += [(part, is_term, is_summed or node.op is Op.REDUCE) for part in parts]
        return False

    def _is_guard(self, formula: Node) -> bool:
        """Whether x is made of values that the formula also has apart from x, as in `v/norm(v)`."""
        if self.x.op in (Op.INPUT, Op.READ, *g.PRODUCT_OPS):
            return False
        return any(self._is_tested(n) for n in self.above.walk(formula) if not self.above.depth(n))

    def _is_tested(self, node: Node) -> bool:
        return overlap(node, sources(self.step))

    def _by_series(self, other: Node) -> Node | None:
        poles = self.above.poles(other)
        # x may be hidden there, in a loop or as the factors of a product. A patch of 0 is a guard.
        is_hidden = self.x.op in g.PRODUCT_OPS or any(n.op is Op.RESULT for n in g.walk(poles))
        is_zero = g.is_value(head(self._patch(other)), 0)
        if is_hidden and any(map(self._is_tested, poles)) and not is_zero:
            raise NoSeriesError
        if any(not has_sum(pole) or self._is_guard(pole) for pole in poles):
            return None
        sides = [self._side(self.above, other)]
        if self.above.is_sided:
            sides.append(self._side(self.series(-1), other))
        if all(g.is_value(change, 0) for *_, change in sides):
            return None
        count = g.add_all([g.to_real(fits) for fits, _, _ in sides])
        change = g.add_all([g.select(fits, change, g.ZERO) for fits, _, change in sides])
        value = g.select(count > 0, self._held(self._patch(other)) + change / count, self.node)
        is_beyond = (count > 0) & (order_in(self.step) > _HIGHEST_ORDER)
        return self._unknown(value, g.any_of([is_beyond, *(lost for _, lost, _ in sides)]), other)

    def _patch(self, other: Node) -> Node:
        _, yes, no = self.node.args
        return yes if other is no else no if other is yes else self.node

    def _side(self, series: Laurent, other: Node) -> tuple[Node, Node, Node]:
        """Whether the series meets the patch, whether that is unknown, and its change from here."""
        limit, *terms = [series.term(other, k) for k in range(_HIGHEST_ORDER + 1)]
        # Beside the point, a derivative needs more terms.
        order = order_in(self.step) + (2 if self.width else 0)
        powers = [
            g.select(order >= k, term * g.powi(self.step, k), g.ZERO)
            for k, term in enumerate(terms, 1)
            if not g.is_value(term, 0)
        ]
        rest, is_free = g.add_all(powers), ~series.has_pole(other)
        change = rest - g.stop(rest)
        steepness = make("abs", terms[0])
        slack = by_precision(1e-10, 1e-4) * (make("abs", limit) + 1e-3)
        if self._is_tested(limit):
            change += limit - g.stop(limit)
            # It moves with x, as `v/2` does with the length of v, at a rate that is not known.
            leaves = [n for n in scalar_nodes([limit]) if n.op is Op.INPUT or n.op in OPAQUE]
            rate = g.intern(Op.STEEPNESS, (limit, *filter(self._is_tested, leaves)), None, g.REAL)
            slack += rate * make("sqrt", make("abs", self.step))
        slack += steepness * (2 * make("abs", self.step) + by_precision(1e-13, 1e-6))
        is_close = make("abs", limit - self._patch(other)) <= slack
        is_lost = is_free & g.isnan(limit + steepness)
        return is_free & is_close & (steepness < math.inf), is_lost, change

    def _held(self, value: Node) -> Node:
        return g.stop(value) if self._is_tested(value) else value

    def _unknown(self, value: Node, is_lost: Node, other: Node) -> Node:
        """The value, with NaN for its derivatives by what is tested where the condition holds."""
        mixed = g.select(order_in(self.step) > 1, other, g.ZERO)
        return value + g.select(is_lost, make("unknown", self.step + mixed), g.ZERO)


def has_stable_form(node: Node) -> bool:
    """Whether it has a second branch that is not for derivatives alone, as that of a kink is."""
    if not is_patched(node):
        return False
    marks = g.walk(node.args[:1], lambda n: n.dtype != g.REAL or n.op in _MARKS)
    return all(n.op != "order" for n in marks)
