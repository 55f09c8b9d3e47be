"""A point that is patched because the formula is 0/0 there has the derivatives of that formula.

    sum(z) if x == 0 else sum(log1p(z*x))/x   becomes, at 0,   sum(z) - x*sum(z**2)/2 + ...

The value stays that of the patch. If no series is found, the derivatives are NaN.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable

from symgrad import graph as g
from symgrad.base.errors import Error
from symgrad.functions import make
from symgrad.functions.marks import order_in
from symgrad.functions.reals import by_precision
from symgrad.functions.tangents import OPAQUE
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.expansions import has_stable_form, is_continued
from symgrad.rewrite.stable.kinds import ROOTS, head
from symgrad.rewrite.stable.kinks import overlap, sources
from symgrad.rewrite.stable.laurent import (
    LOGARITHMS,
    Laurent,
    NoSeriesError,
    TruePoleError,
    has_sum,
    is_zero,
)
from symgrad.rewrite.stable.points import (
    NARROW,
    SingledOut,
    point_of,
)
from symgrad.rewrite.stable.roots import square_of

_HIGHEST_ORDER = 4
_FAILURES = (NoSeriesError, RecursionError, Error)


class Continuation:
    """A choice, and the tests in its condition that single out one point."""

    def __init__(self, node: Node, points: dict[Node, SingledOut], usual: Node) -> None:
        """`usual` is the choice with the derivatives that it has if no series fits."""
        self.node, self.points, self.usual = node, points, usual
        self.x, self.place, *_ = next(iter(points.values()))
        self.step = self.x - self.place
        #: That of a root has a slope, though the root has none.
        self.square = square_of(self.x) if g.is_value(self.place, 0) else None
        self.width = max(point.width for point in points.values())
        self.series = functools.partial(Laurent, node, self.x, self.place, self._beside)
        self.above = self.series(1)

    def _beside(self, test: Node) -> bool | None:
        if test.op is Op.EQ and test.args[0] is test.args[1]:
            return True  # It is NaN at the point alone.
        if any(arg.op is Op.CONST and abs(arg.value) == math.inf for arg in test.args):
            return test.op is not Op.EQ and (
                g.is_value(test.args[1], math.inf) or g.is_value(test.args[0], -math.inf)
            )
        point = self.points.get(test) or point_of(test)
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
            is_series = self.width > NARROW and self._is_tested(self._patch(other))
            if is_series or self._is_guard(other):
                return None
            # An infinite value is a jump, unless it may be a sum's rounding error over 0.
            is_lost = g.isnan(other)
            if any(n.op is Op.REDUCE and self.above.depth(n) for n in self.above.walk(other)):
                is_lost = ~(make("abs", other) < math.inf)
            return self._unknown(self.usual, is_lost, other)

    def has_pole(self) -> bool:
        """Whether the other branch is not known to have a limit."""
        with contextlib.suppress(*_FAILURES, TruePoleError):
            return bool(self.above.poles(self.node.args[2]))
        return True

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

    @functools.cached_property
    def _tested(self) -> set[tuple[Node, Node | None]]:
        return sources(self.step)

    def _is_tested(self, node: Node) -> bool:
        return overlap(node, self._tested)

    def _by_series(self, other: Node) -> Node | None:
        poles = self.above.poles(other)
        # x may be hidden there, in a loop or as the factors of a product. A patch of 0 is a guard.
        is_hidden = self.x.op in g.PRODUCT_OPS or any(n.op is Op.RESULT for n in g.walk(poles))
        is_blank = g.is_value(head(self._patch(other)), 0)
        if is_hidden and any(map(self._is_tested, poles)) and not is_blank:
            raise NoSeriesError
        if any(not has_sum(pole) or self._is_guard(pole) for pole in poles):
            return None
        sides = [self._side(self.above, other)]
        if self.above.is_sided and head(self.x).op not in ROOTS:
            sides.append(self._side(self.series(-1), other))
        if all(g.is_value(change, 0) for *_, change in sides):
            return None
        count = g.add_all([g.to_real(fits) for fits, _, _ in sides])
        change = g.add_all([g.select(fits, change, g.ZERO) for fits, _, change in sides])
        value = g.select(count > 0, self._held(self._patch(other)) + change / count, self.usual)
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
            g.select(order >= k, term * self._power(k), g.ZERO)
            for k, term in enumerate(terms, 1)
            if not (is_zero(term) if self.square and k % 2 else g.is_value(term, 0))
        ]
        rest, is_free = g.add_all(powers), ~series.has_pole(other)
        change = rest - g.stop(rest)
        steepness = make("abs", terms[0])
        slack = by_precision(1e-10, 1e-4) * (make("abs", limit) + 1e-3)
        if self._is_tested(limit):
            change += limit - g.stop(limit)
            # It moves with x, as `v/2` does with the length of v, at a rate that is not known.
            slack += steepness_of(limit, self._is_tested) * make("sqrt", make("abs", self.step))
        slack += steepness * (2 * make("abs", self.step) + by_precision(1e-13, 1e-6))
        meets = make("abs", limit - self._patch(other)) <= slack
        is_lost = is_free & g.isnan(limit + steepness)
        meets &= g.equal(steepness, 0) if self.square else g.TRUE
        return is_free & meets & (steepness < math.inf), is_lost, change

    def _power(self, k: int) -> Node:
        if self.square is None:
            return g.powi(self.step, k)
        return make("pow", self.square, k / 2) if k % 2 else g.powi(self.square, k // 2)

    def _held(self, value: Node) -> Node:
        return g.stop(value) if self._is_tested(value) else value

    def _unknown(self, value: Node, is_lost: Node, other: Node) -> Node:
        """The value, with NaN for its derivatives by what is tested where the condition holds."""
        mixed = g.select(order_in(self.step) > 1, other, g.ZERO)
        return value + g.select(is_lost, make("unknown", self.step + mixed), g.ZERO)


def steepness_of(formula: Node, is_tested: Callable[[Node], bool]) -> Node:
    is_leaf = lambda n: n.op is Op.INPUT or n.op in OPAQUE or is_continued(n)
    order = g.walk([formula], lambda n: n.dtype == g.REAL and not is_leaf(n))
    leaves = [n for n in order if n.dtype == g.REAL and is_leaf(n) and is_tested(n)]
    return g.intern(Op.STEEPNESS, (formula, *leaves), None, g.REAL)
