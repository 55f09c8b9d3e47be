"""The integral of a smooth formula as a routine, whose derivative is Leibniz's rule.

That is another such integral, with error control of its own, and a term for each limit that moves.
Where the integrand is singular at a limit, both are infinite. The variable then moves along with
the singular point, at its velocity c. With a weight w that is 1 there and 0 at the other limit:

    d/dp integral(f, a, b) = integral(f_p + c * (w*f)_t, a, b) + f(b) * (b_p - c)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.base.errors import DerivativeError
from symgrad.derive.marking import with_order_raised
from symgrad.derive.reverse import pullback
from symgrad.frontend.solvers.implicit import on_its_own
from symgrad.frontend.solvers.iterating import is_finite, is_infinite, magnitude
from symgrad.frontend.solvers.looped import Looped
from symgrad.frontend.solvers.quadrature import Accuracy, adaptive
from symgrad.frontend.solvers.switches import hidden_jumps
from symgrad.functions import make
from symgrad.functions.marks import except_at
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Op, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.stable import stabilise

#: For each function, what is 0 where it is singular, given its first argument.
_EDGES = {
    **dict.fromkeys(["sqrt", "norm_root", "cbrt", "pow", "log", "log2", "log10"], lambda x: x),
    **dict.fromkeys(["asin", "acos", "atanh", "acosh"], lambda x: 1 - x * x),
    "log1p": lambda x: 1 + x,
}


class Span(NamedTuple):
    """The range of an integral, and its tolerances."""

    a: Node
    b: Node
    absolute: Node
    relative: Node
    #: Whether the range is infinite, or is a piece of one that is.
    is_wide: Node
    rule: Node


class Integrated(NamedTuple):
    integrals: list[Node]
    error: Node
    failed: Node
    panels: Node

    @staticmethod
    def of(results: Sequence[Node]) -> Integrated:
        return Integrated(list(results[:-3]), *results[-3:])


@dataclass(frozen=True)
class Integrating(Looped):
    """Its formulas begin with a `Span`, and its results are those of `Integrated`."""

    panels: int
    #: Whether half the digits are a success, if the tolerance cannot be met.
    is_lenient: bool
    name = "integral"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [*self.shaped(shapes), (g.REAL, ()), (g.BOOL, ()), (g.INT, ())]

    @property
    def integrands(self) -> Sequence[Node]:
        raise NotImplementedError

    def tolerance(self, operands: Sequence[Any]) -> tuple[float, float]:
        given = dict(zip(self.inputs[1:], operands))
        absolute, relative = (x.value if x.op is Op.CONST else given[x] for x in self.outputs[2:4])
        return float(relative), float(absolute)


def smooth_integral(
    t: Node, integrands: Sequence[Node], span: Span, panels: int, is_lenient: bool
) -> Integrated:
    moving = g.dependents(order := g.walk(integrands[:1]), [t])
    edges = [
        _EDGES[node.op](node.args[0])
        for node in order
        if node.op in _EDGES and not node.free and node.args[0] in moving
    ]
    hidden = hidden_jumps(integrands[0], t, in_loops=True)
    stack = g.stack(edges) if edges else g.build([0], g.ZERO)
    formulas = [*span, hidden, stack, g.ONE, *on_its_own([t], integrands, stabilise)]
    return Integrated.of(SmoothIntegral.call(t, formulas, integrands, panels, is_lenient))


@dataclass(frozen=True)
class SmoothIntegral(Integrating):
    """After the span come what places a jump that cannot be followed, a vector of what is 0 at
    singular points, the total of what the user integrates if these are derivatives, and the
    integrands.
    """

    tags = ("integral",)

    @property
    def integrands(self) -> Sequence[Node]:
        return self.outputs[9:]

    def written(self, variable: Node, formulas: Sequence[Node]) -> Sequence[Node]:
        span, (original, *integrands) = Span(*formulas[:6]), formulas[8:]
        count = len(integrands)
        if original is not g.ONE:
            # Far out the integrand is 0 and its slope 0*inf. It also leads to the user's peaks.
            settled = lambda x: g.select(g.isnan(x) & g.equal(original, 0), 0.0, x)
            integrands = [*(mapped(settled, f) for f in integrands), original]
        loosest = make("maximum", 10 * span.relative, by_precision(1e-8, 1e-4))
        accuracy = Accuracy(
            span.rule, *span[2:4], loosest if self.is_lenient else g.ZERO, self.panels
        )
        moving = g.dependents(g.walk([original]), [variable])
        may_jump = any(map(_is_opaque, moving))
        found = adaptive(variable, integrands, span.a, span.b, span.is_wide, accuracy, may_jump)
        # A jump that has no mode may move, and its term would be missing.
        failed = found.failed if original is g.ONE else found.failed | found.has_jump
        return [*found.integrals[:count], found.error, failed, found.panels]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        t, own = g.placeholder(g.REAL, ()), Integrated.of(results)
        (_, *slots), formulas = self.opened([t, *operands], keeps=1)
        span, (hidden, edges, original, *integrands) = Span(*formulas[:6]), formulas[6:]
        targets = [slot for slot, want in zip(slots, wanted) if want]
        if hidden in targets:
            raise DerivativeError(_HIDDEN)
        pairs = [(f, ct) for f, ct in zip(integrands, cotangents) if ct]
        if not pairs:
            return [None] * len(operands)
        # One number's gradient is the same for every cotangent, and so is computed once.
        scale = g.ONE
        if len(pairs) == 1 and not pairs[0][0].shape:
            scale, pairs = pairs[0][1], [(pairs[0][0], g.ONE)]
        raised = with_order_raised([f for f, _ in pairs], [t, *targets], 1)
        terms = _Terms(t, raised, [ct for _, ct in pairs], targets)
        for end, other, sign in (span.a, span.b, -1), (span.b, span.a, 1):
            if end in targets:
                terms.add_limit(end, other, sign, edges)

        failed, totals = own.failed, dict(terms.outside)
        if inside := terms.inside:
            if original is g.ONE:
                original = g.reduce_all("sum", g.element(integrands[0]))
            size = g.reduce_all("max", magnitude(g.element(own.integrals[0])))
            relative = g.select(span.absolute < 1.5e-8 * size, span.absolute / size, 1.5e-8)
            relative = make("maximum", span.relative, g.stop(relative))
            if not g.is_value(span.absolute, 0):
                span = span._replace(absolute=g.ZERO, relative=relative)
            hidden += g.add_all([hidden_jumps(f, t, in_loops=False) for f in inside.values()])
            formulas = [*span, hidden, edges, original, *inside.values()]
            formulas = g.replace(formulas, dict(zip(slots, operands)))
            more = Integrated.of(SmoothIntegral.call(t, formulas, [*inside], self.panels, True))
            failed |= more.failed
            for target, integral in zip(inside, more.integrals):
                _add(totals, target, integral)
        factor = scale * except_at(failed, g.real(math.nan), g.ONE)
        scaled = [mapped(lambda x: x * factor, total) for total in totals.values()]
        back = dict(zip(totals, g.replace(scaled, dict(zip(slots, operands)))))
        return [*map(back.get, slots), *[None] * len(own.integrals)]


def _is_opaque(node: Node) -> bool:
    """Whether it runs the user's own code."""
    return node.op == "user" or (node.op is Op.CALL and bool(node.site.routine.users_code))


_HIDDEN = (
    "An integrand, or its derivative, jumps at a point that moves with what the derivative is by, "
    "and the jump is inside a loop, a sort, a maximum of many values or an inner integral. Write "
    "it with np.where or np.maximum of two values, or split the range of the integral there."
)


def _add(totals: dict[Node, Node], target: Node, term: Node) -> None:
    totals[target] = mapped(g.add, totals[target], term) if target in totals else term


class _Terms:
    """For each target, what is to be integrated and what is added to that."""

    def __init__(
        self, t: Node, integrands: Sequence[Node], weights: Sequence[Node], targets: Sequence[Node]
    ) -> None:
        self.t, self.integrands, self.weights = t, integrands, weights
        self.targets = [p for p in targets if p in set(g.walk(integrands))]
        self.slope, *found = pullback(integrands, weights, [t, *self.targets])
        self.inside = {p: own for p, own in zip(self.targets, found) if not g.is_zeros(own)}
        self.outside: dict[Node, Node] = {}

    def _weighted(self, values: Sequence[Node]) -> Node:
        terms = [g.element(w) * g.element(f) for w, f in zip(self.weights, values)]
        return g.add_all([g.reduce_all("sum", term) for term in terms])

    def add_limit(self, end: Node, other: Node, sign: int, edges: Node) -> None:
        there = g.replace(self.integrands, {self.t: except_at(is_infinite(end), g.ONE, end)})
        if set(g.walk([edges])).isdisjoint(self.targets):
            height = self._weighted(there)
        else:
            height = self._along_with_singularity(end, other, sign, edges, there)
        _add(self.outside, end, sign * except_at(is_infinite(end), g.ZERO, height))

    def _along_with_singularity(
        self, end: Node, other: Node, sign: int, edges: Node, there: Sequence[Node]
    ) -> Node:
        """Adds the terms with the velocity, and gives the height of the integrand at the limit."""
        t, [k] = self.t, g.axes(edges.shape)
        is_empty = g.equal(end, other)
        is_unscaled = is_infinite(other) | is_empty
        inwards = g.stop(g.select(is_unscaled, -sign * (1 + magnitude(end)), other - end))
        # The distance from each edge, by one step of Newton's method.
        place, ones = g.placeholder(g.INT, ()), g.tabulate(edges.shape, lambda i: i)
        edge = g.read(edges, [place])
        rate, *slopes = pullback([edge], [g.ONE], [t, *self.targets])
        distance = g.select(is_finite(rate), magnitude(edge / rate), math.inf)
        [distances] = g.batch(g.replace([distance], {t: end}), {place: ones}, edges.shape[0])
        is_close = g.element(distances) < by_precision(1e-5, 1e-3) * magnitude(inwards)
        first = g.reduce_all("min", g.select(is_close, k, edges.shape[0]))
        is_near = (first < edges.shape[0]) & is_finite(end)
        tolerance = by_precision(1e-11, 1e-6) * (magnitude(end) + magnitude(inwards))
        is_at = is_near & (g.read(distances, [first]) <= tolerance)

        # At the singular point itself the last term is 0, unless the limit leaves that point.
        shares = g.stack([by_precision(10.0**-a, 10.0**-b) for a, b in ((4, 1), (7, 3), (10, 5))])
        points = mapped(lambda share: end + share * inwards, shares)
        heights = []
        for value, rows in zip(there, g.batch(self.integrands, {t: points}, g.integer(3))):
            x = g.element(value)
            far, near, nearest = (g.read(rows, [j, *g.axes(value.shape)]) for j in range(3))
            is_bounded = magnitude(nearest - near) <= magnitude(near - far) / 2
            last = g.select(is_bounded, g.select(is_finite(x), x, nearest), 0.0)
            heights.append(g.build(value.shape, except_at(is_at, g.stop(last), x)))
        height = self._weighted(heights)

        gap = end - other
        weight, tilt = (
            g.select(is_infinite(other), *own) for own in ((1.0, (t - other) / gap), (0.0, 1 / gap))
        )
        flux = weight * self.slope + tilt * self._weighted(self.integrands)
        rate, *slopes = g.replace([rate, *slopes], {t: end, place: first})
        for target, slope in zip(self.targets, slopes):
            if not g.is_zeros(slope):
                c = mapped(lambda x: except_at(is_near, -x / rate, g.ZERO), slope)
                for totals, factor in (self.inside, flux), (self.outside, -sign * height):
                    term = except_at(is_near & ~is_empty, g.element(c) * factor, g.ZERO)
                    _add(totals, target, g.build(c.shape, term))
        return height
