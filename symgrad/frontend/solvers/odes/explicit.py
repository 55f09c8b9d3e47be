"""Embedded Runge-Kutta pairs, with SciPy's tableaus."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.frontend.solvers.odes.blocks import Blocks, each, in_turn, weighted
from symgrad.frontend.solvers.odes.steps import (
    Attempt,
    Problem,
    Progress,
    in_basis,
    scales,
    squared_norm,
)
from symgrad.functions import make
from symgrad.graph import Node

#: RK45 is stable while the step times the fastest rate is below 3.3. Accuracy keeps it far lower.
_STIFF = 2.0


class Tableau(NamedTuple):
    a: np.ndarray
    c: np.ndarray
    #: The stage that is at the end of the step. Any later ones are for the polynomial.
    last: int
    #: The weights of each estimate of the error, and of each term of the polynomial.
    errors: np.ndarray
    terms: np.ndarray
    power: int


@functools.cache
def tableau(name: str) -> Tableau:
    import scipy.integrate

    own = getattr(scipy.integrate, name)
    last, more = own.n_stages, getattr(own, "C_EXTRA", [])
    c = np.array([*own.C, 1, *more])
    a = np.zeros((len(c), len(c)))
    a[:last, : own.A.shape[1]], a[last, :last] = own.A, own.B
    if len(more):
        a[last + 1 :] = own.A_EXTRA
        errors = np.pad([own.E5, own.E3], ((0, 0), (0, len(more))))
        # Hermite's cubic, and four terms that vanish at both ends with their slopes.
        start, end = np.eye(len(c))[[0, last]]
        terms = np.vstack([a[last], start - a[last], 2 * a[last] - start - end, own.D])
    else:
        errors, terms = own.E[None], in_basis(own.P.T)
    return Tableau(a, c, last, errors, terms, own.error_estimator_order + 1)


def attempt(name: str, problem: Problem, now: Progress, end: Node) -> Attempt:
    own, h = tableau(name), end - now.t
    count = len(own.c)

    def moved(weights: Sequence[Any], stages: Sequence[Blocks]) -> Blocks:
        return each(lambda y, slope: y + h * slope, now.y, weighted(weights, stages))

    def stage(carry: tuple[Any, ...], numbers: Sequence[Any]) -> tuple[Any, ...]:
        """The newest comes last, and the others move up."""
        (strays, *earlier), (left, *weights) = carry, numbers
        point = end - left * h, moved(weights, earlier)
        return (strays | problem.strays(*point, now), *earlier[1:], problem.slopes(*point))

    table = [[1 - own.c[k], *np.roll(own.a[k], -k)] for k in range(1, count)]
    first: tuple[Any, ...] = g.FALSE, *[now.f] * count
    strays, *stages = in_turn(stage, first, table, problem.is_large(count))

    y = moved(own.a[own.last], stages)
    units = scales(problem, now.y, y)
    errors = []
    for blocks in zip(*[weighted(weights, stages) for weights in own.errors], units):
        high, *low = (squared_norm([e], blocks[-1:], g.FALSE) for e in blocks[:-1])
        # DOP853 scales its estimate of order 5 by the ratio to one of order 3.
        errors.append(high * g.select(high > 0, high / (high + low[0] / 100), 1) if low else high)
    worst = functools.reduce(functools.partial(make, "maximum"), errors)
    error = make("abs", h) * make("sqrt", g.select(now.is_alone, errors[0], worst))
    terms = tuple([each(lambda x: h * x, weighted(weights, stages)) for weights in own.terms])
    stiff = _looks_stiff(own, stages, units) if problem.method == "auto" else g.FALSE
    return Attempt(
        y, stages[own.last], terms, error, own.power, g.integer(count - 1), strays, stiff
    )


def _looks_stiff(own: Tableau, stages: Sequence[Blocks], units: Blocks) -> Node:
    """The last two stages are at one time, so their slopes over their distance are a rate."""

    def size(weights: Any) -> Node:
        ratios = each(g.div, weighted(weights, stages), units)
        squares = [g.reduce_all("sum", g.powi(g.element(ratio), 2)) for ratio in ratios]
        return squares[0] + g.add_all(g.select(g.isnan(x), g.ZERO, x) for x in squares[1:])

    slopes = np.eye(len(own.c))
    return size(slopes[-1] - slopes[-2]) > _STIFF**2 * size(own.a[-1] - own.a[-2])
