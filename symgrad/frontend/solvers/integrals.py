"""Integrals of any formula: a sum over the pieces between its jumps and kinks.

Each piece is smooth, and ends at a root of a guard. So Leibniz's rule and the implicit function
theorem give the terms of a jump that moves, to any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.derive.implicit import implicit
from symgrad.derive.reverse import pullback
from symgrad.frontend.array import Array
from symgrad.frontend.solvers.implicit import on_its_own, prepared, real_node, traced
from symgrad.frontend.solvers.iterating import (
    State,
    either,
    is_infinite,
    iterate,
    largest,
    magnitude,
)
from symgrad.frontend.solvers.leibniz import Integrated, Integrating, Span, smooth_integral
from symgrad.frontend.solvers.quadrature import RULE
from symgrad.frontend.solvers.roots import one_number
from symgrad.frontend.solvers.switches import FARTHEST, Crossing, Held, margin
from symgrad.functions import make
from symgrad.functions.marks import except_at
from symgrad.graph import Node
from symgrad.graph.companions import mapped, stopped
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.requirements import discharge

#: An infinite range is given up after so many pieces in a row that add nothing.
_MOST_IDLE = 100
_MOST_PIECES = 100_000


def integrate(
    code: Callable[[Array], Any], limits: Any, tolerances: Any, points: Any, panels: int, name: str
) -> tuple[Array, ...]:
    """The integral, its error, whether it has failed, and the number of panels.

    Only `quad_vec` takes an integrand that is an array.
    """
    t = g.placeholder(g.REAL, ())
    integrand = traced(code, t)
    if name != "quad_vec":
        integrand = one_number(integrand, f"What the function of {name} returns")
    a, b = [one_number(real_node(end), f"Each limit of {name}") for end in limits]
    breaks = None if points is None else real_node(points)
    if breaks and len(breaks.shape) != 1:
        raise ShapeError(f"The points of {name} must be a list or a vector.")
    absolute, relative = map(real_node, tolerances)
    found = integral_node(t, integrand, a, b, absolute, relative, breaks, panels, False)
    return tuple(map(Array, (found.integrals[0], *found[1:])))


def integral_node(
    t: Node,
    integrand: Node,
    a: Node,
    b: Node,
    absolute: Node,
    relative: Node,
    points: Node | None,
    panels: int,
    is_lenient: bool,
) -> Integrated:
    """Of a formula in the placeholder t."""
    checks: list[g.Check] = []

    def with_checks(formulas: Sequence[Node]) -> list[Node]:
        """What the integrand requires is integrated beside it, as 1 wherever that fails."""
        clean, checks[:] = discharge(formulas)
        return [*clean, *(g.to_real(check.failed) for check in checks)]

    integrands = prepared([t], on_its_own([t], [integrand], with_checks))
    is_wide = is_infinite(a) | is_infinite(b)
    # An infinite limit does not move. Without a mask, one such as `scale * inf` would meet 0*inf.
    a, b = (x if x.plain else except_at(is_infinite(x), g.stop(x), x) for x in (a, b))
    span = Span(a, b, g.stop(absolute), g.stop(relative), is_wide, g.data(RULE))
    if Held(t, integrands, points).modes:
        formulas = [*span, points or g.build([0], g.ZERO), *integrands]
        found = Integrated.of(PiecewiseIntegral.call(t, formulas, integrands, panels, is_lenient))
    else:
        found = smooth_integral(t, integrands, span, panels, is_lenient)
    [value, *failures], error, *rest = found
    for failure, check in zip(failures, checks):
        value = g.require(~(magnitude(failure) > 0), value, check.diagnostic)
    return Integrated([value], g.stop(error), *rest)


def unless_failed(value: Node, failed: Node) -> Node:
    return mapped(lambda x: x * except_at(failed, g.real(math.nan), g.ONE), value)


@dataclass(frozen=True)
class PiecewiseIntegral(Integrating):
    """After the span come a vector of points at which to split, and the integrands."""

    tags = ("integral.piecewise",)

    @property
    def integrands(self) -> Sequence[Node]:
        return self.outputs[7:]

    def written(self, variable: Node, formulas: Sequence[Node]) -> Sequence[Node]:
        t, span, (points, *integrands) = variable, Span(*formulas[:6]), formulas[6:]
        held = Held(t, integrands, None if g.fixed(points.shape[0]) == 0 else points)
        is_wrong, following, choices = held.crossed()
        is_reversed = span.b < span.a
        a, b = either(is_reversed, (span.b, span.a), (span.a, span.b))
        ends = g.stop(a), g.stop(b)
        modes = [f"mode{k}" for k in range(len(held.modes))]
        totals = [f"total{k}" for k in range(len(integrands))]

        def step(s: State) -> dict[str, Any]:
            now = {mode: stopped(getattr(s, key)) for mode, key in zip(held.modes, modes)}
            search = [*ends, g.stop(s.start), *g.replace([is_wrong], now)]
            place, is_found = Crossing.call(t, search, [])
            is_cut = is_found & ((s.pieces >= _MOST_PIECES) | (s.idle >= _MOST_IDLE))
            is_found &= ~is_cut
            # Switches at one point are taken one at a time, with empty pieces between them.
            is_same = g.equal(place, s.start) & ~is_infinite(s.low)
            beyond = g.stop(g.select(is_same, place, place + margin(place, *ends)))
            place = g.stop(g.select(is_same, s.low, place))
            there = g.replace([*following, *choices], now | {t: beyond})
            high = self._end(held, now, there[len(modes) :], place, beyond)
            high = g.select(is_found, high, b)
            own = span._replace(a=s.low, b=high)
            piece = smooth_integral(
                t, g.replace(held.formulas, now), own, self.panels, self.is_lenient
            )
            sums = [mapped(g.add, getattr(s, key), x) for key, x in zip(totals, piece.integrals)]
            size, whole = g.stop(largest(piece.integrals[0])), g.stop(largest(sums[0]))
            is_idle = is_infinite(b) & (size < 1e-17 * whole)
            return {
                **dict(zip(modes, map(stopped, there))),
                **dict(zip(totals, sums)),
                "low": high,
                "start": beyond,
                "goes_on": is_found,
                "error": g.stop(s.error + piece.error),
                "failed": s.failed | piece.failed | (is_cut & ~(size < 1e-13 * whole)),
                "panels": s.panels + piece.panels,
                "pieces": s.pieces + 1,
                "idle": g.select(is_idle, s.idle + 1, 0),
            }

        farthest = make("minimum", b, 0) - FARTHEST
        start = g.stop(g.select(is_infinite(a), farthest, a + margin(a, *ends)))
        last = iterate(
            lambda s: s.goes_on,
            step,
            **dict(zip(modes, map(stopped, held.at(start)))),
            **{key: g.build(f.shape, g.ZERO) for key, f in zip(totals, integrands)},
            **dict.fromkeys(["panels", "pieces", "idle"], 0),
            **{"low": a, "start": start, "goes_on": True, "error": 0.0, "failed": False},
        )
        signed = lambda x: g.select(is_reversed, -x, x)
        integrals = [mapped(signed, getattr(last, key)) for key in totals]
        return [*integrals, last.error, last.failed, last.panels]

    @staticmethod
    def _end(
        held: Held, modes: dict[Node, Node], choices: Sequence[Node], place: Node, beyond: Node
    ) -> Node:
        """The place of a switch, which moves as the root of the chosen guard does."""
        pairs = zip(map(g.element, choices), map(g.element, g.replace(held.guards, modes)))
        guard = g.add_all([g.reduce_all("sum", g.select(own, x, 0.0)) for own, x in pairs])
        sides = [g.replace([guard], {held.t: x})[0] for x in (2 * place - beyond, beyond)]
        is_root = (sides[0] < sides[1]) | (sides[1] < sides[0])
        return except_at(~is_root, place, implicit(held.t, guard, place, g.real(math.inf)))

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        (t, *slots), formulas = self.opened([g.ZERO, *operands])
        own, targets = Integrated.of(results), [x for x, want in zip(slots, wanted) if want]
        integrals = Integrated.of(self.written(t, formulas)).integrals
        pairs = [(x, ct) for x, ct in zip(integrals, cotangents) if ct]
        found = pullback([x for x, _ in pairs], [ct for _, ct in pairs], targets)
        found = [unless_failed(x, own.failed) for x in g.replace(found, dict(zip(slots, operands)))]
        return [*map(dict(zip(targets, found)).get, slots), *[None] * len(integrals)]
