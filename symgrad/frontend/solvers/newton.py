"""Newton's method for a system, with the exact Jacobian, inside the kernel.

A step is halved until the next one, by the same Jacobian, is shorter. That test does not depend on
how the equations are scaled: see Deuflhard (2004).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symgrad import graph as g
from symgrad.derive.implicit import is_elementwise, jacobian_matrix, slopes, solved_for
from symgrad.frontend.solvers.bracketing import CONVERGED, METHODS, Bracket
from symgrad.frontend.solvers.implicit import root_node, stable
from symgrad.frontend.solvers.integrals import unless_failed
from symgrad.frontend.solvers.iterating import State, iterate, largest, magnitude
from symgrad.frontend.solvers.looped import sealed
from symgrad.frontend.solvers.roots import radius_for
from symgrad.functions.reals import by_precision
from symgrad.graph import Node
from symgrad.graph.companions import mapped, selected

_MOST_STEPS, _LEAST_DAMPING = 1000, 2.0**-100


def solved(x: Node, residual: Node, *start: Node) -> Node:
    """The root of a formula in the placeholder x, from a guess or between two points, or NaN."""
    point, is_found = (_newton if len(start) == 1 else _brent)(x, *stable(x, [residual]), *start)
    [found] = sealed([unless_failed(point, ~is_found)], [residual, *start])
    radius = radius_for(largest(found), 1e-8 * sum(map(largest, start), g.ZERO), g.TRUE)
    return root_node(x, residual, found, radius)


def _newton(x: Node, residual: Node, guess: Node) -> tuple[Node, Node]:
    at, small = g.element, by_precision(1e-8, 3e-4)
    f = lambda point: g.replace([residual], {x: point})[0]
    is_diagonal = is_elementwise(residual, x)
    slope = slopes(residual, x) if is_diagonal else jacobian_matrix(residual, x)

    def solver(point: Node) -> Callable[[Node], Node]:
        [own] = g.replace([slope], {x: point})
        if is_diagonal:
            return lambda side: mapped(lambda a, b: g.select(g.equal(a, 0), 0.0, a / b), side, own)
        return lambda side: g.build(x.shape, solved_for(own, side, False))

    def step(s: State) -> dict[str, Any]:
        solve = solver(s.x)
        is_root = ~g.reduce_all("any", ~g.equal(at(s.fx), 0))
        move = mapped(lambda own: g.select(is_root, 0.0, own), solve(s.fx))
        length = largest(move)
        is_last = ~g.reduce_all("any", ~(magnitude(at(move)) <= small * magnitude(at(s.x))))

        def halved(h: State) -> dict[str, Any]:
            share = h.share / 2
            point = mapped(lambda own, by: own - share * by, s.x, move)
            bound = (1 - share / 4) * length
            is_shorter = ~g.reduce_all("any", ~(magnitude(at(solve(f(point)))) <= bound))
            return {"share": share, "x": point, "fx": f(point), "is_good": is_last | is_shorter}

        # Once rounding errors are all that is left, no step is shorter.
        is_noise = length <= small * (largest(s.x) + largest(guess)) + by_precision(1e-14, 1e-6)
        least = g.select(is_noise, 0.01, _LEAST_DAMPING)
        goes_on = lambda h: ~h.is_good & (h.share > least)
        new = iterate(goes_on, halved, share=2.0, x=s.x, fx=s.fx, is_good=False)
        is_stuck = ~new.is_good | ~g.reduce_all("any", ~g.equal(at(new.x), at(s.x)))
        return {
            "x": selected(new.is_good, new.x, s.x),
            "fx": new.fx,
            "is_found": is_last | (is_stuck & is_noise),
            "has_ended": is_last | is_stuck,
            "steps": s.steps + 1,
        }

    last = iterate(
        lambda s: ~s.has_ended & (s.steps < _MOST_STEPS),
        step,
        **{"x": guess, "fx": f(guess), "is_found": False, "has_ended": False, "steps": 0},
    )
    is_found = last.is_found & ~g.reduce_all("any", g.isnan(at(last.x)))
    return last.x, is_found


def _brent(x: Node, residual: Node, a: Node, b: Node) -> tuple[Node, Node]:
    f = lambda point: g.replace([residual], {x: point})[0]
    tolerances = 1e-30 * magnitude(b - a), by_precision(4 * 2.0**-52, 0)
    search = METHODS["brentq"](Bracket(f, a, b, *tolerances, g.integer(_MOST_STEPS)))
    return search.x, g.equal(search.status, CONVERGED)
