"""Radau IIA of order 5: collocation at three points, for stiff problems.

As in Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8, Newton's method
works in the eigenvectors of the tableau: one real system and one complex. The sensitivity
equations have the Jacobian of the equation itself on their diagonal, so every block shares those.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.frontend.solvers.odes.blocks import Blocks, each, in_turn, repeat, weighted, zeros
from symgrad.frontend.solvers.odes.steps import (
    Attempt,
    Problem,
    Progress,
    Shifted,
    basis,
    in_basis,
    scales,
    squared_norm,
)
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node

_NODES = np.array([4 - math.sqrt(6), 4 + math.sqrt(6), 10]) / 10
_MOST_ITERATIONS, _BETWEEN = 7, 0.86


class _Constants(NamedTuple):
    #: From the stages to the powers of their polynomial, and to its slopes at the nodes.
    powers: np.ndarray
    slopes: np.ndarray
    #: In these columns `slopes` is a real number, and a complex one as a matrix.
    vectors: np.ndarray
    real: float
    pair: complex


@functools.cache
def _constants() -> _Constants:
    k = np.arange(1, 4)
    powers = np.linalg.inv(_NODES[:, None] ** k)
    slopes = k * _NODES[:, None] ** (k - 1) @ powers
    values, vectors = np.linalg.eig(slopes)
    _, real, pair = np.argsort(values.imag)
    columns = [vectors[:, real].real, vectors[:, pair].real, -vectors[:, pair].imag]
    return _Constants(powers, slopes, np.transpose(columns), values[real].real, values[pair])


_Stages = tuple[Blocks, ...]


class _Newton(NamedTuple):
    #: The stages, less the state at the start.
    z: _Stages
    change: Node
    iterations: Node
    has_converged: Node
    has_failed: Node


def _times(matrix: Any, stages: Sequence[Blocks]) -> _Stages:
    return tuple([weighted(weights, stages) for weights in matrix])


def attempt(problem: Problem, now: Progress, end: Node) -> Attempt:
    own, h = _constants(), end - now.t
    shifts = own.real / h, own.pair.real / h, own.pair.imag / h
    solvers = [problem.shifted(now.t, now.y, *shifts)] * (len(now.y) - problem.integrals)
    solvers += [_Integral(*shifts)] * problem.integrals
    tolerance = make("minimum", 0.03, make("sqrt", problem.rtol))
    tolerance = make("maximum", tolerance, 10 * EPSILON / problem.rtol)
    inverse = 1 / h

    def stage(turning: _Stages, left: Sequence[Any]) -> _Stages:
        """The first gives way to its slopes, which come last."""
        return (*turning[1:], problem.slopes(end - left[0] * h, each(g.add, now.y, turning[0])))

    def iterate(last: _Newton) -> _Newton:
        slopes = in_turn(stage, last.z, 1 - _NODES[:, None], problem.is_large(6))
        pairs = zip(slopes, _times(own.slopes, last.z))
        misses = [each(lambda f, z: f - z * inverse, *pair) for pair in pairs]
        parts = zip(solvers, *_times(np.linalg.inv(own.vectors), misses))
        solved = [(solver.real(a), *solver.complex(b, c)) for solver, a, b, c in parts]
        changes = _times(own.vectors, list(zip(*solved)))
        z = tuple([each(g.add, *pair) for pair in zip(last.z, changes)])
        units = scales(problem, now.y, each(g.add, now.y, z[2]))
        largest = each(lambda *x: make("maximum", *[make("abs", d) for d in x]), *changes)
        change = make("sqrt", squared_norm(largest, units, now.is_alone))
        rate, count = change / last.change, last.iterations + 1
        is_near = (change <= tolerance) | ((rate < 1) & (rate * change <= (1 - rate) * tolerance))
        # Rounding errors may keep it from going lower.
        is_near |= (count > 2) & (change < 0.03) & (rate > 0.5)
        # Each order of derivative lags by one iteration, as what drives it is not in the matrix.
        lag = (len(now.y) - problem.integrals).bit_length() - (not problem.integrals)
        is_lost = ((count > 1 + lag) & ~(rate < 1)) | (count >= _MOST_ITERATIONS + lag)
        return _Newton(z, change, count, is_near, is_lost | g.isnan(change))

    first = _Newton(_predicted(now, h), g.ZERO, g.integer(0), g.FALSE, g.FALSE)
    z, _, count, is_good, _ = repeat(lambda x: ~x.has_converged & ~x.has_failed, iterate, first)

    y = each(g.add, now.y, z[2])
    # How far the polynomial's slope is off at the start, damped where the problem is stiff.
    misses = each(lambda f, slope: f - slope * inverse, now.f, weighted(own.powers[0], z))
    # That cannot see how far off a stiff unknown is between the nodes, and one more point does.
    k = np.arange(1, 4)
    inside = each(g.add, now.y, weighted(_BETWEEN**k @ own.powers, z))
    rates = weighted(k * _BETWEEN ** (k - 1) @ own.powers, z)
    others = each(lambda f, x: f - x * inverse, problem.slopes(now.t + _BETWEEN * h, inside), rates)
    solved = [[own.real(x) for own, x in zip(solvers, both)] for both in (misses, others)]
    errors = each(lambda *x: make("maximum", *[make("abs", e) for e in x]), *solved)
    error = make("sqrt", squared_norm(errors, scales(problem, now.y, y), now.is_alone))
    nothing = now.curve.terms[3:] and (tuple([zeros(block.shape) for block in y]),)
    terms = [each(lambda x: g.select(is_good, x, 0), t) for t in _times(in_basis(own.powers), z)]
    points = [(now.t + c * h, each(g.add, now.y, own)) for c, own in zip(_NODES, z[:2])]
    strays = g.any_of([problem.strays(*point, now) for point in points])
    # An error of 10 about halves the step.
    error = g.select(is_good, error, 10.0)
    return Attempt(y, problem.slopes(end, y), (*terms, *nothing), error, 4, 3 * count + 2, strays)


def _predicted(now: Progress, h: Node) -> _Stages:
    """The stages, from the polynomial of the last step that was tried."""
    curve = now.curve
    places = [(now.t - curve.start + c * h) / curve.length for c in (0, *_NODES)]
    here, *later = (basis(x, len(curve.terms)) for x in places)
    found = _times([[a - b for a, b in zip(own, here)] for own in later], curve.terms)
    is_near = make("abs", h) <= 11 * make("abs", curve.length)
    return tuple([each(lambda z: g.select(is_near & ~g.isnan(z), z, 0), own) for own in found])


class _Integral(Shifted):
    """The solves for a block whose Jacobian is 0."""

    def __init__(self, shift: Node, a: Node, b: Node) -> None:
        self.shift, self.a, self.b = shift, a / (a * a + b * b), b / (a * a + b * b)

    def real(self, block: Node) -> Node:
        return g.build(block.shape, g.element(block) / self.shift)

    def complex(self, real: Node, imaginary: Node) -> tuple[Node, Node]:
        x, y, shape = g.element(real), g.element(imaginary), real.shape
        return g.build(shape, self.a * x + self.b * y), g.build(shape, self.a * y - self.b * x)
