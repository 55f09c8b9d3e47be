"""The jumps and kinks of a formula in one variable, and the search for the next of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.derive.defined import parameters_of
from symgrad.derive.forward import pushforward
from symgrad.frontend.solvers.iterating import (
    State,
    either,
    is_finite,
    is_infinite,
    iterate,
    magnitude,
)
from symgrad.frontend.solvers.looped import Looped
from symgrad.frontend.solvers.modes import SIGNS, STEPPING, HeldModes, sign_of_gap
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node, Op, Shape
from symgrad.graph.routine import Cotangents

#: What is under these is a matter of floating point, or has a rule for its derivatives.
_SMOOTH = ("shift", Op.STOP, Op.LIMIT, Op.BISECTED)
#: A finite range is searched in so many steps, and an infinite one up to this far.
_STEPS, FARTHEST = 127.3, 1e15


def _may_switch(node: Node) -> bool:
    """A factor that is NaN for bad parameters does not: where it matters there is no integral."""
    sides = node.args[1:] if node.op is Op.SELECT and node.dtype == g.REAL else ()
    is_test = all(x.op is Op.CONST for x in sides) and any(math.isnan(x.value) for x in sides)
    return node.op not in _SMOOTH and not is_test


def _walk(roots: Sequence[Node]) -> list[Node]:
    return g.walk(roots, _may_switch)


def _compared(node: Node) -> tuple[Node, ...]:
    """The two sides of a comparison at which a formula may jump, or nothing."""
    if node.op in SIGNS:
        return node.args[SIGNS[node.op]], g.ZERO
    if node.op not in (Op.LT, Op.LE):
        return ()
    is_idle = any(x.op == "shift" or is_infinite(x) is g.TRUE for x in node.args)
    return () if is_idle else node.args


def hidden_jumps(formula: Node, t: Node, in_loops: bool) -> Node:
    """A number that depends on all that places a jump which has no mode."""
    order = _walk([formula])
    moving = g.dependents(order, [t])
    found = []
    for node in filter(moving.__contains__, order):
        if node.op is Op.SCAN:
            slots = [slot for slot, x in zip(node.step.inputs, node.args[1:]) if x in moving]
            found += _jumping_operands(node, slots, in_loops)
        elif _is_hidden(node):
            found.append(node)
    reals = [p for p in parameters_of([t], found) if p.dtype == g.REAL]
    return g.add_all([g.reduce_all("sum", p) for p in reals])


def _is_hidden(node: Node) -> bool:
    if node.op is Op.CALL:
        return isinstance(node.site.routine, Crossing) or node.site.routine.only_compares
    sides = map(g.peek, node.args if node.op in (Op.LT, Op.LE, Op.EQ) else ())
    return any(side.op is Op.REDUCE and side.kind in ("max", "min") for side in sides)


def _jumping_operands(scan: Node, timed: Sequence[Node], in_loops: bool) -> list[Node]:
    step = scan.step
    order, carries = _walk(step.outputs), [*zip(step.inputs[: step.carries], step.outputs)]
    # The search of an inner integral is under a stop.
    order += [
        n for n in g.walk(step.outputs) if n.op is Op.CALL and type(n.site.routine) is Crossing
    ]
    moving, jumps = g.dependents(g.walk(step.outputs), timed, carries), []
    for node in filter(moving.__contains__, order):
        if node.op is Op.SCAN:
            slots = [slot for slot, x in zip(node.step.inputs, node.args[1:]) if x in moving]
            jumps += _jumping_operands(node, slots, in_loops)
        elif _is_hidden(node) or (in_loops and (_compared(node) or node.op in STEPPING)):
            jumps.append(node)
    placing = set(g.walk(jumps))
    while more := [new for slot, new in carries if slot in placing and new not in placing]:
        placing.update(g.walk(more))
    return [x for slot, x in zip(step.inputs, scan.args[1:]) if slot in placing]


class Held(HeldModes):
    """Formulas in `t` and in the `modes`.

    The first formula decides what has a mode. Each of the `points` has one too.
    """

    def __init__(self, t: Node, formulas: Sequence[Node], points: Node | None) -> None:
        super().__init__()
        self.t, self._moving = t, g.dependents(_walk(formulas[:1]), [t])
        self.formulas = g.rewrite(formulas, self._held, enter=_may_switch)
        if points:
            self._side(t, g.element(points))

    def _added(self, guard: Node) -> None:
        """Between two crossings a guard turns. A mode for that keeps a step from passing both."""
        if any(node.dtype == g.TUPLE for node in g.dependents(g.walk([guard]), [self.t])):
            return
        [slope] = pushforward([guard], [self.t], [g.ONE])
        target = g.build(slope.shape, sign_of_gap(g.element(slope), g.ZERO))
        if self.t in g.walk([slope]) and target not in self.targets:
            self.targets.append(target)
            self.modes.append(g.placeholder(g.REAL, slope.shape))
            self.guards.append(g.build(slope.shape, g.real(math.nan)))

    def _extreme(self, sign: int, a: Node, b: Node) -> Node:
        if self.t not in g.walk([a, b]):
            return make("maximum" if sign > 0 else "minimum", a, b)
        side = sign * self._side(a, b)
        return g.select(side > 0, a, g.select(side < 0, b, (a + b) / 2))

    def _held(self, old: Node, new: Node) -> Node | None:
        op: str = new.op
        args = new.args
        if old not in self._moving or op != old.op or (_is_hidden(old) and op is not Op.CALL):
            return None
        if _compared(old) and self.t in g.walk(_compared(new)):
            return self._at_side(new, *_compared(new))
        if op in ("sqrt", "norm_root") and args[0].op is Op.POWI and args[0].exponent == 2:
            op, args = "abs", args[0].args
        if op == "abs":
            return self._side(args[0], g.ZERO) * args[0]
        if op == "atan2" and self.t in g.walk(args[:1]):
            y, x = args
            beyond = make("atan2", -y, -x) + math.pi * g.select(
                self._side(y, g.ZERO) < 0, -1.0, 1.0
            )
            return g.select(x < 0, beyond, new)
        if op == "atan" and args[0].op is Op.DIV and self.t in g.walk(args[0].args[1:]):
            y, x = args[0].args
            steep = math.pi / 2 * self._side(x, g.ZERO) * make("sign", y) - make("atan", x / y)
            return g.select(magnitude(x) < magnitude(y), steep, new)
        if op == "dirac":
            raise UnsupportedError("An integrand has a DiracDelta. Call doit() on the integral.")
        if op in ("maximum", "minimum"):
            return functools.reduce(
                functools.partial(self._extreme, 1 - 2 * (op == "minimum")), args
            )
        return self._at_step(new)

    def at(self, t: Node) -> list[Node]:
        """The modes at a point."""
        given = {self.t: t}
        for mode, target in zip(self.modes, self.targets):
            [given[mode]] = g.replace([target], given)
        return [given[mode] for mode in self.modes]

    def crossed(self) -> tuple[Node, list[Node], list[Node]]:
        """Whether a mode is wrong, the modes once the first such has changed, and which it is."""
        following: list[Node] = []
        is_taken, choices = g.FALSE, []
        for mode, target in zip(self.modes, self.targets):
            place, count = g.flat_position(g.axes(mode.shape), mode.shape), g.volume(mode.shape)
            is_wrong = ~g.equal(g.element(mode), g.element(target))
            first = g.reduce_all("min", g.select(is_wrong, place, count))
            is_chosen = ~is_taken & g.equal(place, first) & (first < count)
            is_taken |= first < count
            choices.append(g.build(mode.shape, is_chosen))
            # A guard that jumps with an inner mode changes its own in the same instant.
            [new] = g.replace([target], dict(zip(self.modes, following)))
            has_jumped = ~g.equal(g.element(new), g.element(target))
            value = g.select(is_chosen | has_jumped, g.element(new), g.element(mode))
            following.append(g.build(mode.shape, value))
        return is_taken, following, choices


def margin(t: Node, a: Node, b: Node) -> Node:
    """A step that leaves the rounding errors of a guard behind."""
    return 500 * EPSILON * (magnitude(t) + make("minimum", b - a, 1) / 1000)


@dataclass(frozen=True)
class Crossing(Looped):
    """Its formulas are a range, a point to start from, and whether a mode is wrong.

    It gives the first point where one is, or the end of the range, and whether there is one.
    """

    name = "next_switch"
    tags = ("crossing",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, ()), (g.BOOL, ())]

    def written(self, variable: Node, formulas: Sequence[Node]) -> Sequence[Node]:
        a, b, start, is_wrong = formulas
        end = make("minimum", b, FARTHEST + make("maximum", a, 0))
        end = g.select(is_infinite(b), end, b - margin(b, a, b))

        def step(s: State) -> dict[str, Any]:
            """It goes ahead until `high` is a point beyond the switch, and then halves."""
            [is_beyond] = g.replace([is_wrong], {variable: s.t})
            low, high = either(is_beyond, (s.low, s.t), (s.t, s.high))
            is_found = s.is_found | is_beyond
            nearest = make("minimum", magnitude(s.t), s.t - a, b - s.t)
            stride = g.select(is_finite(b - a), (b - a) / _STEPS, (nearest + 0.1) / 5)
            ahead = make("minimum", s.t + make("maximum", stride, margin(s.t, a, b)), end)
            # A switch at 0 would take a thousand halvings.
            middle = g.select((low < 0) & (high > 0), 0.0, low / 2 + high / 2)
            is_open = (low < middle) & (middle < high) & (high - low > 1e-9 * margin(low, a, b))
            t, goes_on = either(is_found, (middle, is_open), (ahead, s.t < end))
            return {"t": t, "low": low, "high": high, "is_found": is_found, "goes_on": goes_on}

        first = {"t": start, "low": start, "high": b, "is_found": False, "goes_on": start < end}
        last = iterate(lambda s: s.goes_on, step, **first)
        return [g.select(last.is_found & g.equal(last.low, 0), 0.0, last.high), last.is_found]

    def pullback(self, operands: Sequence[Node], *_: Any) -> Cotangents:
        return [None] * len(operands)
