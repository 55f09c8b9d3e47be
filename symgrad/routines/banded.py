"""Solves with a band matrix, for the steps of an implicit method. They have no derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.lapack import Lapack, from_scipy


def banded_solver(
    entry: Callable[[Node, Node], Node], n: Node, half: int
) -> Callable[[Node], Node]:
    """What solves for each row of a matrix. Entries more than `half` off the diagonal are 0."""

    def stored(j: Node, k: Node) -> Node:
        i = j + k - 2 * half
        return g.select((k >= half) & g.in_range([i], [n]), entry(i, j), g.ZERO)

    # LAPACK is told a number as the length of an array.
    width = g.build([half], g.ZERO)
    factors = g.call(FactoriseBand(), [g.tabulate((n, 3 * half + 1), stored), width])
    return lambda sides: g.call(SolveBand(), [*factors, width, sides])[0]


@dataclass(frozen=True)
class FactoriseBand(g.Routine):
    """The LU factors and pivots. Row j holds column j, below room for what pivoting fills in."""

    name = "band_lu"
    tags = ("band_lu",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0]), (g.INT, shapes[0][:1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, half = operands[0], operands[1].shape[-1]
        factors, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], np.int64)
        for at in np.ndindex(batch):
            lu, rows, _ = from_scipy("gbtrf", a)(a[at].T, half, half)
            factors[at], pivots[at] = lu.T, rows + 1
        return factors, pivots

    def pullback(self, *_: Any) -> Cotangents:
        raise NotImplementedError("it is called only once all derivatives are taken")

    def native(self, precision: np.dtype[Any]) -> Lapack:
        n, half = (0, 0), (1, 0)
        return Lapack("gbtrf", ((0, 2),), (n, n, half, half, 2, (0, 1), 3))

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_FACTORISE, [types[0][1][0], types[1][1][0]])


@dataclass(frozen=True)
class SolveBand(g.Routine):
    name = "band_solve"
    tags = ("band_solve",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[3])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        factors, pivots, width, b = operands
        x, half = np.empty(b.shape, b.dtype), width.shape[-1]
        for at in np.ndindex(batch):
            x[at] = from_scipy("gbtrs", b)(factors[at].T, half, half, b[at].T, pivots[at] - 1)[0].T
        return [x]

    def pullback(self, *_: Any) -> Cotangents:
        raise NotImplementedError("it is called only once all derivatives are taken")

    def native(self, precision: np.dtype[Any]) -> Lapack:
        n, half = (0, 0), (2, 0)
        return Lapack("gbtrs", ((3, 4),), ("N", n, half, half, (3, 0), 0, (0, 1), 1, 4, n))

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_SOLVE, [types[0][1][0], types[2][1][0], g.volume(types[3][1])])


_FACTORISE = '''
@jit
def _band_lu(n, half, a, width, lu, pivots):
    """The LU factors of a band. Row i and column j is at 3*half*j + 2*half + i."""
    for i in range(n*(3*half + 1)):
        lu[i] = a[i]
    for k in range(n):
        column = 3*half*k + 2*half
        below = k + half + 1 if k + half < n else n
        p = k
        for i in range(k + 1, below):
            if abs(lu[column + i]) > abs(lu[column + p]):
                p = i
        pivots[k] = p + 1
        for j in range(k, k + 2*half + 1 if k + 2*half < n else n):
            other = 3*half*j + 2*half
            lu[other + k], lu[other + p] = lu[other + p], lu[other + k]
            for i in range(k + 1, below):
                if j == k:
                    lu[column + i] /= lu[column + k]
                else:
                    lu[other + i] -= lu[column + i]*lu[other + k]
'''

_SOLVE = '''
@jit
def _band_solve(n, half, size, lu, pivots, width, b, x):
    """Solves with those factors, for each row of b."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            p = pivots[k] - 1
            x[row + k], x[row + p] = x[row + p], x[row + k]
            for i in range(k + 1, k + half + 1 if k + half < n else n):
                x[row + i] -= lu[3*half*k + 2*half + i]*x[row + k]
        for k in range(n - 1, -1, -1):
            x[row + k] /= lu[3*half*k + 2*half + k]
            for i in range(max(k - 2*half, 0), k):
                x[row + i] -= lu[3*half*k + 2*half + i]*x[row + k]
'''
