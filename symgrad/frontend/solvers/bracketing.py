"""Roots between two points at which a function has opposite signs.

Each method takes SciPy's steps, so that of several roots it finds the same. Brent (1973),
Bus and Dekker (1975), Ridders (1979), and Alefeld, Potra and Shi (1995) describe them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.frontend.solvers.iterating import State, either, iterate, magnitude
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.graph import Node

CONVERGED, SAME_SIGN, UNFINISHED, NOT_A_NUMBER, FLAT = range(5)


class Ending(NamedTuple):
    """How a search for a root has ended."""

    x: Node
    status: Node
    iterations: Node
    calls: Node


@dataclasses.dataclass
class Bracket:
    f: Callable[[Node], Node]
    a: Node
    b: Node
    xtol: Node
    rtol: Node
    maxiter: Node

    def __post_init__(self) -> None:
        x = g.placeholder(g.REAL, ())
        value, ends = self.f(x), [self.a, self.b]
        if any(node.dtype == g.TUPLE for node in g.dependents(g.walk([value]), [x])):
            # One copy of a function with loops of its own is enough to compile.
            [values] = g.scan(g.integer(2), [], [(x, g.stack(ends))], [value])
            self.fa, self.fb = g.read(values, [0]), g.read(values, [1])
        else:
            self.fa, self.fb = (g.replace([value], {x: end})[0] for end in ends)
        self.is_open = _opposite(self.fa, self.fb)

    def tolerance(self, x: Node) -> Node:
        return self.xtol + make("maximum", self.rtol, by_precision(0, 5e-7)) * magnitude(x)

    def run(self, step: Callable[[State], dict[str, Any]], **first: Any) -> Ending:
        """A step sets the estimate `x`, the last value `fx`, and whether it is `done`."""
        first = {"x": self.a, "fx": 0.0, "done": False, "steps": 0, "calls": 2} | first
        last = iterate(
            lambda s: self.is_open & ~s.done & ~g.isnan(s.fx) & (s.steps < self.maxiter),
            lambda s: {"steps": s.steps + 1, "calls": s.calls + 1} | step(s),
            **first,
        )
        at_a, at_b = g.equal(self.fa, 0), g.equal(self.fb, 0)
        status = g.select(self.is_open, g.select(last.done, CONVERGED, UNFINISHED), SAME_SIGN)
        status = g.select(at_a | at_b, CONVERGED, status)
        is_nan = g.isnan(self.fa) | g.isnan(self.fb) | g.isnan(last.fx)
        x = g.select(at_a, self.a, g.select(at_b, self.b, last.x))
        return Ending(x, g.select(is_nan, NOT_A_NUMBER, status), last.steps, last.calls)


def _opposite(a: Node, b: Node) -> Node:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def bisect(on: Bracket) -> Ending:
    def step(s: State) -> dict[str, Any]:
        half = s.width / 2
        x = s.a + half
        fx = on.f(x)
        done = g.equal(fx, 0) | (magnitude(half) < on.tolerance(x))
        a = g.select(_opposite(fx, on.fa), s.a, x)
        return {"x": x, "fx": fx, "done": done, "a": a, "width": half}

    return on.run(step, a=on.a, width=on.b - on.a)


def brent(on: Bracket, is_hyperbolic: bool) -> Ending:
    """x is the best point, `a` the one before, and the root is between x and `c`."""

    def arranged(a: Node, fa: Node, x: Node, fx: Node, *rest: Node) -> dict[str, Any]:
        c, fc, last, before = either(_opposite(fa, fx), (a, fa, x - a, x - a), rest)
        is_better = magnitude(fc) < magnitude(fx)
        points = either(is_better, (x, fx, c, fc, x, fx), (a, fa, x, fx, c, fc))
        found = dict(zip(["a", "fa", "x", "fx", "c", "fc"], points))
        is_narrow = magnitude(found["c"] - found["x"]) < on.tolerance(found["x"])
        done = g.equal(found["fx"], 0) | is_narrow
        return found | {"last": last, "before": before, "done": done}

    def step(s: State) -> dict[str, Any]:
        least, half = on.tolerance(s.x) / 2, (s.c - s.x) / 2
        to_a, to_c = (s.fa - s.fx) / (s.a - s.x), (s.fc - s.fx) / (s.c - s.x)
        if is_hyperbolic:
            curved = (s.fc - s.fa) / (s.fc * to_a - s.fa * to_c)
        else:
            curved = (s.fc * to_c - s.fa * to_a) / (to_c * to_a * (s.fc - s.fa))
        tried = -s.fx * g.select(g.equal(s.a, s.c), 1 / to_a, curved)
        is_good = (magnitude(s.before) > least) & (magnitude(s.fx) < magnitude(s.fa))
        longest = make("minimum", magnitude(s.before), 3 * magnitude(half) - least)
        is_good &= 2 * magnitude(tried) < longest
        move, before = either(is_good, (tried, s.last), (half, half))
        x = s.x + g.select(magnitude(move) > least, move, make("copysign", least, half))
        return arranged(s.x, s.fx, x, on.f(x), s.c, s.fc, move, before)

    return on.run(step, steps=1, **arranged(on.a, on.fa, on.b, on.fb, *[g.ZERO] * 4))


def ridder(on: Bracket) -> Ending:
    def step(s: State) -> dict[str, Any]:
        half = (s.b - s.a) / 2
        middle = s.a + half
        fm = on.f(middle)
        size = make("maximum", magnitude(s.fa), magnitude(s.fb))
        root = make("hypot", fm, size * make("sqrt", -(s.fa / size) * (s.fb / size)))
        move = make("sign", s.fb - s.fa) * half * (fm / root)
        longest = magnitude(half) - on.tolerance(s.x) / 2
        x = middle - make("copysign", 1, move) * make("minimum", magnitude(move), longest)
        fx = on.f(x)
        ends = either(_opposite(fx, s.fa), (s.a, s.fa, x, fx), (x, fx, s.b, s.fb))
        a, fa, b, fb = either(_opposite(fx, fm), (x, fx, middle, fm), tuple(ends))
        done = g.equal(fx, 0) | (magnitude(b - a) < on.tolerance(x))
        ends_now = {"a": a, "fa": fa, "b": b, "fb": fb}
        return ends_now | {"x": x, "fx": fx, "done": done, "calls": s.calls + 2}

    nearer = make("minimum", magnitude(on.a), magnitude(on.b))
    return on.run(step, x=nearer, a=on.a, fa=on.fa, b=on.b, fb=on.fb)


def toms748(on: Bracket) -> Ending:
    """A secant step; then in turn an interpolation, a double secant step and, if slow, a halving.

    `d` and `e` are the last two points that left the bracket.
    """

    def step(s: State) -> dict[str, Any]:
        middle, slope = (s.a + s.b) / 2, (s.fb - s.fa) / (s.b - s.a)
        inside = lambda x, other: g.select((s.a < x) & (x < s.b), x, other)
        secant = s.a - s.fa / slope
        bend = ((s.fd - s.fb) / (s.d - s.b) - slope) / (s.d - s.a)
        x = g.select(bend * s.fa > 0, s.a, s.b)
        for _ in range(2):
            parabola = s.fa + (slope + bend * (x - s.b)) * (x - s.a)
            x -= parabola / (slope + bend * (2 * x - s.a - s.b))
        cubic = _inverse_interpolation([s.a, s.b, s.d, s.e], [s.fa, s.fb, s.fd, s.fe])
        u, fu = either(magnitude(s.fa) < magnitude(s.fb), (s.a, s.fa), (s.b, s.fb))
        move = make("maximum", magnitude(2 * fu / slope), on.tolerance(u) / 2)
        double = g.select(move > (s.b - s.a) / 2, middle, u + make("copysign", move, middle - u))
        x = inside(g.choose(s.phase, [secant, inside(cubic, x), double, middle]), middle)
        fx = on.f(x)
        a, fa, b, fb, d, fd = either(
            _opposite(s.fa, fx), (s.a, s.fa, x, fx, s.b, s.fb), (x, fx, s.b, s.fb, s.a, s.fa)
        )
        is_first = g.equal(s.phase, 1)
        width = g.select(is_first, s.b - s.a, s.width)
        is_slow = g.equal(s.phase, 2) & (b - a > width / 2)
        phase = g.select(is_first, 2, g.select(is_slow, 3, 1))
        is_zero = g.equal(fx, 0)
        points = {"a": a, "fa": fa, "b": b, "fb": fb, "d": d, "fd": fd, "e": s.d, "fe": s.fd}
        return points | {
            "x": g.select(is_zero, x, (a + b) / 2),
            "fx": fx,
            "done": is_zero | (b - a <= on.tolerance(b)),
            "phase": phase,
            "width": width,
            "steps": s.steps + g.to_int(s.phase < 2),
        }

    unknown = dict.fromkeys(["d", "fd", "e", "fe", "width"], float("nan"))
    return on.run(step, a=on.a, fa=on.fa, b=on.b, fb=on.fb, phase=0, **unknown)


def _inverse_interpolation(xs: list[Node], fs: list[Node]) -> Node:
    """Neville's scheme for x as a polynomial in f, at 0."""
    for gap in range(1, len(fs)):
        pairs = zip(xs, xs[1:], fs, fs[gap:])
        xs = [x + (y - x) * (f / (f - other)) for x, y, f, other in pairs]
    return xs[0]


METHODS: dict[str, Callable[[Bracket], Ending]] = {
    "bisect": bisect,
    "brentq": functools.partial(brent, is_hyperbolic=False),
    "brenth": functools.partial(brent, is_hyperbolic=True),
    "ridder": ridder,
    "toms748": toms748,
}
