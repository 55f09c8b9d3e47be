"""The equations of Sylvester and Lyapunov. Each matrix is brought to Schur's form once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents
from symgrad.routines.lapack import from_scipy
from symgrad.routines.matrices import (
    broadcast_call,
    matmul,
    matrix,
    negated,
    of_finite,
    part,
    square,
    transposed,
)
from symgrad.routines.solve import solve

#: Up to this many unknowns, one linear system for all of them is quicker than the interpreter.
_MOST_UNKNOWNS = 36


def sylvester(a: Node, b: Node, c: Node, turn_a: bool = False, turn_b: bool = False) -> Node:
    """The `x` with `a @ x + x @ b == c`, where `a` and `b` may be transposed first."""
    fit = Fit("solve_sylvester", a, b, c)
    a, b, c = square(fit.operation, a), square(fit.operation, b), matrix(fit.operation, c)
    c = fit.resized(c, (*c.shape[:-2], a.shape[-1], b.shape[-1]))
    if _is_small(c):
        left, right = (transposed(x) if turn else x for x, turn in ((a, turn_a), (b, turn_b)))

        def entry(at: Sequence[Node], i: Node, j: Node, p: Node, q: Node) -> Node:
            first = g.select(g.equal(j, q), part(left, at, i, p), g.ZERO)
            return first + g.select(g.equal(i, p), part(right, at, q, j), g.ZERO)

        return _as_one_system(entry, fit.broadcast([a.shape[:-2], b.shape[:-2]]), c)
    forms = [x for own in (a, b) for x in g.call(Schur(), [own], own.shape[:-2])]
    return broadcast_call(Sylvester(turn_a, turn_b), fit, *[(x, 2) for x in (a, b, c, *forms)])[0]


def stein(a: Node, c: Node) -> Node:
    """The `x` with `x - a @ x @ a.T == c`."""
    fit = Fit("solve_discrete_lyapunov", a, c)
    a, c = square(fit.operation, a), matrix(fit.operation, c)
    c = fit.resized(c, (*c.shape[:-2], *a.shape[-2:]))
    if _is_small(c):

        def entry(at: Sequence[Node], i: Node, j: Node, p: Node, q: Node) -> Node:
            return g.to_real(g.equal(i, p) & g.equal(j, q)) - part(a, at, i, p) * part(a, at, j, q)

        return _as_one_system(entry, a.shape[:-2], c)
    # Cayley's transform makes it an equation of Lyapunov.
    unit = g.to_real(g.equal(*g.axes(a.shape)[-2:]))
    plus, minus = (g.build(a.shape, unit + sign * g.element(a)) for sign in (1, -1))
    b, side = solve(plus, minus), transposed(solve(plus, transposed(solve(plus, c))))
    return sylvester(b, b, mapped(lambda x: 2 * x, side), turn_b=True)


def _is_small(c: Node) -> bool:
    return 0 < (g.fixed(g.volume(c.shape[-2:])) or 0) <= _MOST_UNKNOWNS


def _as_one_system(entry: Any, batch: Shape, c: Node) -> Node:
    core, count = c.shape[-2:], g.volume(c.shape[-2:])
    *at, row, column = g.axes(shape := (*batch, count, count))
    system = g.build(shape, entry(at, *g.unravelled(row, core), *g.unravelled(column, core)))
    *at, row, _ = g.axes(shape := (*c.shape[:-2], count, g.integer(1)))
    x = solve(system, g.build(shape, g.read(c, [*at, *g.unravelled(row, core)])))
    *at, i, j = g.axes(shape := (*x.shape[:-2], *core))
    return g.build(shape, g.read(x, [*at, g.flat_position([i, j], core), 0]))


@dataclass(frozen=True)
class Schur(g.Routine):
    """The real form `t` and the vectors `z`, with `a == z @ t @ z.T`. It has no derivative."""

    name = "schur"
    tags = ("schur",)
    title = "scipy.linalg.solve_sylvester"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])] * 2

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        from scipy.linalg import schur

        def forms(a: np.ndarray) -> list[np.ndarray]:
            t, z = np.empty(a.shape, a.dtype), np.empty(a.shape, a.dtype)
            for at in np.ndindex(batch) if a.size else ():
                t[at], z[at] = schur(a[at], check_finite=False)
            return [t, z]

        return of_finite(forms, operands[0])

    def pullback(self, *_: Any) -> Cotangents:
        return [None]


@dataclass(frozen=True)
class Sylvester(g.Routine):
    """Given `a`, `b`, `c` and the forms of `a` and `b`. It is NaN if there is no one solution."""

    turn_a: bool = False
    turn_b: bool = False
    name = "solve_sylvester"
    tags = ("sylvester",)
    title = "scipy.linalg.solve_sylvester"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[2])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        c, s, u, t, v = operands[2:]
        letters = "NT"[self.turn_a], "NT"[self.turn_b]
        with np.errstate(all="ignore"):
            y = u.mT @ c @ v
            for at in np.ndindex(batch) if c.size else ():
                found, scale, info = from_scipy("trsyl", c)(s[at], t[at], y[at], *letters)
                y[at] = np.nan if info else found / scale
            return [u @ y @ v.mT]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        adjoint = Sylvester(not self.turn_a, not self.turn_b)
        [back] = g.call(adjoint, [*operands[:2], cotangents[0], *operands[3:]])
        x = transposed(results[0])
        sides = (matmul(back, x), self.turn_a), (matmul(x, back), self.turn_b)
        return [*[negated(transposed(x) if turn else x) for x, turn in sides], back, *[None] * 4]
