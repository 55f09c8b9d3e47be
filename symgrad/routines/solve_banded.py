"""`scipy.linalg.solve_banded`, with one factorisation for all solves and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import stopped
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.banded import FactoriseBand
from symgrad.routines.lapack import Lapack, from_scipy
from symgrad.routines.matrices import broadcast_call, by_rows, part, poison


def solve_banded(fit: Fit, entry: Callable[..., Node], shape: Shape, half: int, b: Node) -> Node:
    """`entry(*batch, i, j)` is read up to `half` off the diagonal. The shape is `(*batch, n)`."""
    *batch, n = shape
    *at, j, k = g.axes(layout := (*shape, g.integer(3 * half + 1)))
    i = j + k - 2 * half
    band = g.build(layout, g.select((k >= half) & g.in_range([i], [n]), entry(*at, i, j), g.ZERO))
    width, every = g.build([half], g.ZERO), tuple(range(len(batch)))
    factors, pivots = g.call(FactoriseBand(), [stopped(band), width], tuple(batch), [every, ()])
    is_zero = g.equal(g.read(factors, [*at, j, 2 * half]), 0.0)
    scale = g.build(batch, poison(g.reduce("any", [j], is_zero)))

    def solved(rows: Node) -> Node:
        shape = (*fit.broadcast([rows.shape[:-2], tuple(batch)]), *rows.shape[-2:])
        *at, i, j = g.axes(shape)
        rows = g.build(shape, part(rows, at, i, j) * part(scale, at))
        operands = (band, 2), (factors, 2), (pivots, 1), (width, 1), (rows, 2)
        return broadcast_call(SolveBanded(), fit, *operands)[0]

    return by_rows(fit, n, b, solved)


@dataclass(frozen=True)
class SolveBanded(g.Routine):
    """Given the band, its factors, pivots and width as in `banded`, and rows `b`: their `x`."""

    transpose: bool = False
    name = "solve_banded"
    tags = ("solve_banded",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[4])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        _, factors, pivots, width, b = operands
        x, half = np.empty(b.shape, b.dtype), width.shape[-1]
        for at in np.ndindex(batch) if b.size else ():
            given = factors[at].T, half, half, b[at].T, pivots[at] - 1, int(self.transpose)
            x[at] = from_scipy("gbtrs", b)(*given)[0].T
        return [x]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [x], [back] = results, g.call(SolveBanded(not self.transpose), [*operands[:4], *cotangents])
        left, right = (x, back) if self.transpose else (back, x)
        shape, [half] = operands[0].shape, operands[3].shape
        j, k, side = g.axes((*shape, x.shape[0]))
        i = j + k - 2 * half
        total = g.reduce("sum", [side], g.read(left, [side, i]) * g.read(right, [side, j]))
        is_stored = (k >= half) & g.in_range([i], shape[:1])
        return [g.build(shape, g.select(is_stored, -total, g.ZERO)), None, None, None, back]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        letter, n, half = "NT"[self.transpose], (0, 0), (3, 0)
        return Lapack("gbtrs", ((4, 5),), (letter, n, half, half, (4, 0), 1, (1, 1), 2, 5, n))

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        sizes = types[0][1][0], types[3][1][0], g.volume(types[4][1])
        return RoutineSource(_PYTHON, [*sizes, g.integer(int(self.transpose))])


_PYTHON = '''
@jit
def _solve_banded(n, half, size, transpose, band, lu, pivots, width, b, x):
    """For each row of b. Row i and column j of the factors is at 3*half*j + 2*half + i."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            column, p = 3*half*k + 2*half, pivots[k] - 1
            if transpose:
                for i in range(max(k - 2*half, 0), k):
                    x[row + k] -= lu[column + i]*x[row + i]
                x[row + k] /= lu[column + k]
            else:
                x[row + k], x[row + p] = x[row + p], x[row + k]
                for i in range(k + 1, k + half + 1 if k + half < n else n):
                    x[row + i] -= lu[column + i]*x[row + k]
        for k in range(n - 1, -1, -1):
            column, p = 3*half*k + 2*half, pivots[k] - 1
            if transpose:
                for i in range(k + 1, k + half + 1 if k + half < n else n):
                    x[row + k] -= lu[column + i]*x[row + i]
                x[row + k], x[row + p] = x[row + p], x[row + k]
            else:
                x[row + k] /= lu[column + k]
                for i in range(max(k - 2*half, 0), k):
                    x[row + i] -= lu[column + i]*x[row + k]
'''
