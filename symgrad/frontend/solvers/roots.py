"""Roots inside the kernel, for functions of Arrays.

Each returns the root, a status, and the numbers of iterations and calls. It has implicit
derivatives, which are NaN unless the status is `CONVERGED`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import ShapeError, UnsupportedError
from symgrad.derive.implicit import slopes
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import as_node
from symgrad.frontend.solvers.bracketing import (
    CONVERGED,
    FLAT,
    METHODS,
    UNFINISHED,
    Bracket,
    Ending,
)
from symgrad.frontend.solvers.implicit import real_node, root_node, stable, traced
from symgrad.frontend.solvers.iterating import State, either, iterate, largest, magnitude
from symgrad.frontend.solvers.looped import sealed
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.graph import Node
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit, spread

Code = Callable[[Array], Any]


def refuse(function: str, *arguments: str) -> None:
    """Code that is being read cannot catch this."""
    raise UnsupportedError(
        f"{function} cannot be compiled or differentiated with {' or '.join(arguments)}. "
        "Leave that out, or wrap the call with sg.custom."
    )


def one_number(value: Node, what: str) -> Node:
    if g.fixed(g.volume(value.shape)) != 1:
        raise ShapeError(
            f"{what} must be one number, but has shape {g.shape_text(value.shape)}. Call the "
            "solver once for each element."
        )
    return g.element(value)


class Residual:
    """A function, traced once, whose result has the shape of its argument."""

    def __init__(self, code: Code, shape: g.Shape, name: str) -> None:
        self.x = g.placeholder(g.REAL, shape)
        value, what = traced(code, self.x), f"What the function of {name} returns"
        if shape:
            fit = Fit(what, value)
            fit.broadcast_to(value.shape, shape)
            self.value = fit.tabulate(shape, lambda *at: spread(value, at))
        else:
            self.value = one_number(value, what)
        self._stable = stable(self.x, [self.value])

    def __call__(self, x: Node) -> Node:
        return g.replace(self._stable, {self.x: x})[0]


def radius_for(x: Node, tolerance: Node, is_found: Node) -> Node:
    """How far from a root a point may seem to be, with what rounding in the residual adds."""
    noise = by_precision(1e-7, 1e-3) * magnitude(x) + by_precision(1e-13, 1e-6)
    return g.select(is_found, tolerance + noise, -1)


def _results(x: Node, search: Ending) -> tuple[Array, ...]:
    return tuple(map(Array, (x, *search[1:])))


def between(method: str, code: Code, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    f = Residual(code, (), method)
    ends = [one_number(real_node(end), f"Each end of the bracket of {method}") for end in (a, b)]
    on = Bracket(f, ends[0], ends[1], real_node(xtol), real_node(rtol), as_node(maxiter))
    search = Ending(*sealed(METHODS[method](on), [f.value, *ends, on.xtol, on.rtol, on.maxiter]))
    radius = radius_for(search.x, 8 * on.tolerance(search.x), g.equal(search.status, CONVERGED))
    return _results(root_node(f.x, f.value, search.x, radius), search)


def newton(
    code: Code, x0: Any, x1: Any, first: Any, second: Any, tol: Any, rtol: Any, maxiter: Any
) -> Any:
    """Halley's, Newton's or the secant method, on each element. `first=True` is the exact slope.

    The status is for each element too.
    """
    start, atol, rtol = real_node(x0), real_node(tol), real_node(rtol)
    shape, at = start.shape, g.element
    f = Residual(code, shape, "newton")
    tolerance = lambda x: atol + make("maximum", rtol, by_precision(0, 5e-7)) * magnitude(x)

    def moved(s: State, fx: Node, move: Node, is_flat: Node, rest: Node) -> dict[str, Any]:
        """An element stays once it is flat. Others go on until all have converged."""
        is_stuck = g.equal(at(s.status), FLAT)
        move = g.select(g.equal(fx, 0), 0, move)
        is_flat &= ~g.equal(fx, 0)
        status = g.select(magnitude(move) <= tolerance(at(s.x)), CONVERGED, UNFINISHED)
        x, status = either(is_flat, (rest, FLAT), (at(s.x) - move, status))
        x, status = either(is_stuck, (at(s.x), FLAT), (x, status))
        return {"x": g.build(shape, x), "status": g.build(shape, status), "steps": s.steps + 1}

    def goes_on(s: State) -> Node:
        return g.reduce_all("any", g.equal(at(s.status), UNFINISHED)) & (s.steps < as_node(maxiter))

    given = [f.value, start, atol, rtol, as_node(maxiter)]
    state = {"status": g.build(shape, g.integer(UNFINISHED)), "steps": 0}
    if first is None:

        def secant(s: State) -> dict[str, Any]:
            x, fx, old, f_old = map(at, (s.x, s.fx, s.old, s.f_old))
            # An element that has converged while others go on has no secant any more.
            is_idle = g.equal(at(s.status), CONVERGED) & g.equal(fx, f_old)
            move = g.select(is_idle, 0, (x - old) * (fx / (fx - f_old)))
            new = moved(s, fx, move, g.equal(fx, f_old) & ~is_idle, (x + old) / 2)
            return new | {"fx": f(new["x"]), "old": s.x, "f_old": s.fx}

        other = _beside(start) if x1 is None or shape else real_node(x1)
        given += [] if x1 is None else [real_node(x1)]
        pair: Any = other, f(other), start, f(start)
        if not shape:
            pair = either(magnitude(pair[1]) < magnitude(pair[3]), (*pair[2:], *pair[:2]), pair)
        last = iterate(goes_on, secant, **dict(zip(["x", "fx", "old", "f_old"], pair)), **state)
        calls = last.steps + 1
    else:
        exact = lambda x: Array(g.replace([slopes(f.value, f.x)], {f.x: x._node})[0])
        slope = Residual(exact if first is True else first, shape, "fprime")
        curvature = second and Residual(second, shape, "fprime2")
        given += [own.value for own in (slope, curvature) if own]

        def step(s: State) -> dict[str, Any]:
            fx, rate = at(f(s.x)), at(slope(s.x))
            move = fx / rate
            if curvature:
                share = move * at(curvature(s.x)) / rate / 2
                move = g.select(
                    g.boolean(bool(shape)) | (magnitude(share) < 1), move / (1 - share), move
                )
            return moved(s, fx, move, g.equal(rate, 0), at(s.x))

        last = iterate(goes_on, step, x=start, **state)
        calls = last.steps * (3 if curvature else 2)
    end = Ending(*sealed([last.x, last.status, last.steps, calls], given))
    radius = radius_for(at(end.x), 100 * tolerance(at(end.x)), g.equal(at(end.status), CONVERGED))
    return _results(root_node(f.x, f.value, end.x, g.build(shape, radius)), end)


def _beside(x0: Node) -> Node:
    """The second point of a secant, which SciPy places differently for arrays."""
    share = by_precision(math.ulp(1.0) ** 0.33 if x0.shape else 1e-4, 5e-3)
    return mapped(lambda x: x * (1 + share) + g.select(x >= 0, share, -share), x0)


def fixed_point(code: Code, x0: Any, xtol: Any, maxiter: Any, accelerates: bool) -> Any:
    """The point, and whether it has converged. To accelerate is Steffensen's method."""
    start, tolerance = real_node(x0), make("maximum", real_node(xtol), by_precision(0, 5e-7))
    own = Residual(code, start.shape, "fixed_point")
    f = own if accelerates else lambda x: g.replace([own.value], {own.x: x})[0]

    def aitken(x: Node, y: Node, z: Node) -> Node:
        bend = z - 2 * y + x
        return g.select(g.equal(bend, 0), z, x - (y - x) * (y - x) / bend)

    def step(s: State) -> dict[str, Any]:
        new = mapped(aitken, s.x, f(s.x), f(f(s.x))) if accelerates else f(s.x)
        change = mapped(lambda x, y: g.select(g.equal(x, 0), y, (y - x) / x), s.x, new)
        return {"x": new, "change": largest(change), "steps": s.steps + 1}

    goes_on = lambda s: ~(s.change < tolerance) & (s.steps < as_node(maxiter))
    last = iterate(goes_on, step, x=start, change=math.inf, steps=0)
    is_found = last.change < tolerance
    # A plain iteration has the derivatives of its limit. That needs no matrix.
    if accelerates:
        given = [own.value, start, tolerance, as_node(maxiter)]
        last.x, is_found = sealed([last.x, is_found], given)
        radius = radius_for(largest(last.x), 1000 * tolerance * largest(last.x), is_found)
        last.x = root_node(own.x, mapped(Node.__sub__, own.value, own.x), last.x, radius)
    return Array(last.x), Array(is_found)
