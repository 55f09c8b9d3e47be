"""`np.linalg.cholesky`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.entries import Rows, entries, is_expandable, is_small
from symgrad.routines.lapack import Lapack, from_scipy
from symgrad.routines.matrices import folded, lower_triangle, matmul, poison, square, transposed
from symgrad.routines.solve_triangular import SolveTriangular


def cholesky(a: Node, upper: bool = False) -> Node:
    """The lower factor, from the lower triangle alone; or the upper from the upper."""
    if upper:
        return transposed(cholesky(transposed(square("cholesky", a))))
    a = square("cholesky", a)
    # With no rows to exchange, the derivative of the unrolled form is as plain as the rule.
    return _unrolled(a) if is_small(a) else lower_triangle(g.call(Cholesky(), [a], a.shape[:-2])[0])


@dataclass(frozen=True)
class Cholesky(g.Routine):
    """The factor in the lower triangle. What lies above it is not to be read."""

    name = "cholesky"
    tags = ("cholesky",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        [a] = operands
        factors = np.empty(a.shape, a.dtype)
        for at in np.ndindex(batch) if a.size else ():
            factor, info = from_scipy("potrf", a)(a[at].T)
            factors[at] = np.nan if info else factor.T
        return [factors]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        factor = lower_triangle(results[0])
        product = matmul(transposed(factor), lower_triangle(cotangents[0]))
        i, j = g.axes(factor.shape)
        half = g.select(g.equal(i, j), g.element(product) / 2, g.element(product))
        whole = lower_triangle(g.build(factor.shape, half))
        for _ in range(2):
            whole = transposed(g.call(SolveTriangular(transpose=True), [results[0], whole])[0])
        return [folded(whole)]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack("potrf", ((0, 1),), ("U", (0, 0), 1, (0, 0)), spoiled=1)

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        return [_unrolled(operands[0])] if is_small(operands[0]) else None

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_PYTHON, types[0][1][:1])

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        return [_factor(operands[0])[0]] if is_expandable(operands[0]) else None


def _factor(a: Rows) -> tuple[Rows, list[Node]]:
    """The factor, and the squares of its diagonal."""
    n = len(a)
    factor, squares = [[g.ZERO] * n for _ in range(n)], []
    for j in range(n):
        for i in range(j, n):
            rest = a[i][j] - g.add_all(factor[i][k] * factor[j][k] for k in range(j))
            factor[i][j] = make("sqrt", rest) if i == j else rest / factor[j][j]
            if i == j:
                squares.append(rest)
    return factor, squares


def _unrolled(a: Node) -> Node:
    *at, row, column = g.axes(a.shape)
    factor, squares = _factor(entries(a, at))
    scale = poison(g.any_of([own <= 0 for own in squares]))
    lower = [[x * scale if j <= i else x for j, x in enumerate(r)] for i, r in enumerate(factor)]
    return g.build(a.shape, g.choose(row, [g.choose(column, r) for r in lower]))


_PYTHON = '''
@jit
def _cholesky(n, a, factor):
    """The lower factor, from the lower triangle; all NaN if there is none."""
    factor[:n*n] = 0.0
    for i in range(n):
        for j in range(i + 1):
            rest = a[i*n + j]
            for k in range(j):
                rest -= factor[i*n + k]*factor[j*n + k]
            if i == j and rest <= 0.0:
                factor[:n*n] = np.nan
                return
            factor[i*n + j] = np.sqrt(rest) if i == j else rest/factor[j*n + j]
'''
