"""The solve with a triangular matrix, which needs no factorisation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, Leading, RoutineSource
from symgrad.routines.entries import Rows, entries, is_expandable, is_small
from symgrad.routines.lapack import Lapack, from_scipy
from symgrad.routines.matrices import matmul, negated, part, poison, transposed
from symgrad.routines.matrix_function import shown_solve


@dataclass(frozen=True)
class SolveTriangular(g.Routine):
    """Given `a` and rows `b`: for each row the `x` with `a @ x == b`. It reads one triangle of `a`.

    With a zero on the diagonal, every `x` is NaN.
    """

    lower: bool = True
    #: Whether it is `a.T @ x == b` instead.
    transpose: bool = False
    #: Whether the diagonal is taken to be 1, and not read.
    unit_diagonal: bool = False
    name = "solve_triangular"
    tags = ("solve_triangular",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, b = operands
        x = np.empty(b.shape, b.dtype)
        options = int(not self.lower), int(not self.transpose), int(self.unit_diagonal)
        for at in np.ndindex(batch) if b.size else ():
            columns, info = from_scipy("trtrs", b)(a[at].T, b[at].T, *options)
            x[at] = np.nan if info else columns.T
        return [x]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [x], adjoint = results, dataclasses.replace(self, transpose=not self.transpose)
        [back] = g.call(adjoint, [operands[0], cotangents[0]])
        outer = matmul(transposed(x), back) if self.transpose else matmul(transposed(back), x)
        return [self._triangle(negated(outer), g.ZERO), back]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        # LAPACK reads by columns, so it sees the transpose.
        letters = "LU"[self.lower], "TN"[self.transpose], "NU"[self.unit_diagonal]
        n = (0, 0)
        return Lapack("trtrs", ((1, 2),), (*letters, n, (1, 0), 0, n, 2, n), 2)

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        a, b = operands
        if not is_small(a):
            return None
        shape = (*batch, *b.shape[-2:])
        *at, row, column = g.axes(shape)
        rows = entries(a, at)
        zeros = [g.equal(own[k], 0.0) for k, own in enumerate(rows) if not self.unit_diagonal]
        scale = poison(g.any_of(zeros))
        x = self._substituted(rows, [part(b, at, row, k) * scale for k in range(len(rows))])
        return [g.build(shape, g.choose(column, x))]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        (_, (n, _)), (_, sides) = types
        steps = (g.integer(1), n) if self.transpose else (n, g.integer(1))
        flags = [g.integer(int(own)) for own in (self.lower != self.transpose, self.unit_diagonal)]
        return RoutineSource(_PYTHON, [n, g.volume(sides), *steps, *flags])

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        a, b = operands
        return [[self._substituted(a, side) for side in b]] if is_expandable(a) else None

    def shown(self, operands: Sequence[Node], batch: Shape, leading: Leading) -> Sequence[Node]:
        a, b = operands
        return [shown_solve(self._triangle(a, g.ONE), b, batch, leading, self.transpose)]

    def _triangle(self, a: Node, unit: Node) -> Node:
        """The entries that are read, 0 in the other triangle, and `unit` on a unit diagonal."""
        *_, i, j = g.axes(a.shape)
        value = g.select(g.equal(i, j), unit, g.element(a)) if self.unit_diagonal else g.element(a)
        return g.build(a.shape, g.select(j <= i if self.lower else i <= j, value, g.ZERO))

    def _substituted(self, a: Rows, side: Sequence[Node]) -> list[Node]:
        a, n = tuple(zip(*a)) if self.transpose else a, range(len(a))
        x: dict[int, Node] = {}
        for i in n if self.lower != self.transpose else reversed(n):
            rest = side[i] - g.add_all(a[i][j] * known for j, known in x.items())
            x[i] = rest if self.unit_diagonal else rest / a[i][i]
        return [x[i] for i in n]


_PYTHON = '''
@jit
def _solve_triangular(n, size, down, across, lower, unit, a, b, x):
    """Substitutes for each row of b. The matrix has a[i*down + j*across] in row i and column j."""
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            i = k if lower else n - 1 - k
            pivot, rest = 1.0 if unit else a[i*n + i], b[row + i]
            if pivot == 0.0:
                x[:size] = np.nan
                return
            for j in range(0 if lower else i + 1, i if lower else n):
                rest -= a[i*down + j*across]*x[row + j]
            x[row + i] = rest/pivot
'''
