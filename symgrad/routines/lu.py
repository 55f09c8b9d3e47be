"""The LU factorisation, and what makes a matrix singular.

A matrix is factorised once, by a call that has no derivative. Solves, determinants and their
pullbacks share those factors, and take the matrix itself as the operand to differentiate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.entries import Rows, is_expandable, is_small
from symgrad.routines.lapack import Lapack, from_scipy
from symgrad.routines.matrices import eye, part


def factorise(a: Node) -> tuple[Node, Node, Node]:
    """The factors, the pivots, and for each matrix whether it is singular."""
    batch, n = a.shape[:-2], a.shape[-1]
    factors, pivots = g.call(Factorise(), [a], batch)
    *at, k, j = g.axes((*batch, n, n))
    term = make("abs", part(factors, at, j, k) * part(factors, at, k, j))
    subtracted = g.reduce("sum", [j], g.select(j < k, term, g.ZERO))
    singular = g.reduce("any", [k], _is_noise(part(factors, at, k, k), subtracted))
    return factors, pivots, g.build(batch, singular)


@dataclass(frozen=True)
class Factorise(g.Routine):
    """The LU factors and pivots, counted from 1, of the transpose: LAPACK reads by columns."""

    name = "lu"
    tags = ("lu",)
    display = "hidden"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0]), (g.INT, shapes[0][:1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        [a] = operands
        factors, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], np.int64)
        for at in np.ndindex(batch) if a.size else ():
            lu, rows, _ = from_scipy("getrf", a)(a[at].T)
            factors[at], pivots[at] = lu.T, rows + 1
        return factors, pivots

    def pullback(self, *_: Any) -> Cotangents:
        return [None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack("getrf", ((0, 1),), ((0, 0), (0, 0), 1, (0, 0), 2))

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        # The others eliminate for themselves, so any factors that are not singular will do.
        n = operands[0].shape[-1]
        return [eye(n), g.tabulate([n], lambda k: k + 1)] if is_small(operands[0]) else None

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_PYTHON, types[0][1][:1])

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        # Any factors will do here too.
        n = range(len(operands[0]))
        if not is_expandable(operands[0]):
            return None
        return [[g.real(int(i == j)) for j in n] for i in n], [g.integer(i + 1) for i in n]


def _is_noise(pivot: Node, subtracted: Node) -> Node:
    """Whether a pivot is within 16 ulp of 0, at the magnitude of what was subtracted from it.

    Elimination seldom leaves an exact zero: [[1, 2, 3], [4, 5, 6], [7, 8, 9]] ends in 1e-16.
    Absorption needs no epsilon, so it holds in either precision, and at any scale.
    """
    scale = 32 * subtracted
    return g.equal(scale + make("abs", pivot), scale)


def eliminate(given: Rows) -> tuple[list[list[Node]], Node, Node]:
    """The upper triangle with partial pivoting, the sign of the exchanges, and if it is singular.

    Rows are exchanged by selects. Columns beyond the square are carried along.
    """
    n = len(given)
    rows = [list(row) for row in given]
    subtracted = [[g.ZERO] * n for _ in range(n)]
    sign, failures = g.ONE, []
    for k in range(n):
        for i in range(k + 1, n):
            exchange = make("abs", rows[k][k]) < make("abs", rows[i][k])
            sign = g.select(exchange, -sign, sign)
            for table in (rows, subtracted):
                table[k], table[i] = (
                    [g.select(exchange, other, own) for own, other in zip(table[p], table[q])]
                    for p, q in ((k, i), (i, k))
                )
        failures.append(_is_noise(rows[k][k], subtracted[k][k]))
        for i in range(k + 1, n):
            multiplier = rows[i][k] / rows[k][k]
            for j in range(k + 1, len(rows[i])):
                term = multiplier * rows[k][j]
                rows[i][j] -= term
                if j < n:
                    subtracted[i][j] += make("abs", term)
    return rows, sign, g.any_of(failures)


_PYTHON = '''
@jit
def _lu(n, a, lu, pivots):
    """The LU factors of the transpose, stored by columns, and its pivots, counted from 1."""
    for i in range(n*n):
        lu[i] = a[i]
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            if abs(lu[k*n + i]) > abs(lu[k*n + p]):
                p = i
        pivots[k] = p + 1
        for j in range(n):
            lu[j*n + k], lu[j*n + p] = lu[j*n + p], lu[j*n + k]
        if lu[k*n + k] != 0.0:
            for i in range(k + 1, n):
                lu[k*n + i] /= lu[k*n + k]
        for j in range(k + 1, n):
            for i in range(k + 1, n):
                lu[j*n + i] -= lu[k*n + i]*lu[j*n + k]
'''
