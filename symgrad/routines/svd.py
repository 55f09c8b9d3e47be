"""`np.linalg.svd`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped, stopped
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.eigh import OverGaps
from symgrad.routines.frames import Frames, outside, turn
from symgrad.routines.matrices import (
    diagonal_matrix,
    matmul,
    matrix,
    negated,
    of_finite,
    off_diagonal,
    summed,
    transposed,
)
from symgrad.routines.ties import Basis, Decomposition, guarded, is_tied, largest, shared, tolerance


def svd(a: Node, full: bool = False, driver: str = "gesdd") -> tuple[Node, Node, Node]:
    """`u`, the singular values in decreasing order, and `v`, whose columns are vectors too."""
    a = matrix("svd", a)
    full &= a.shape[-2] is not a.shape[-1]
    u, values, v, *rest = g.call(Svd(full, driver), [a], a.shape[:-2])
    return (_completed(u, rest[0]), values, _completed(v, rest[1])) if full else (u, values, v)


def _completed(vectors: Node, rest: Node) -> Node:
    *at, j = g.axes(shape := (*vectors.shape[:-1], vectors.shape[-2]))
    count = vectors.shape[-1]
    both = g.read(vectors, [*at, j]), g.read(rest, [*at, j - count])
    return g.build(shape, g.select(j < count, *both))


@dataclass(frozen=True)
class Svd(Decomposition):
    """`u`, the values and `v`. If it is full, then the columns that make `u` and `v` square."""

    full: bool = False
    driver: str = "gesdd"
    name = "svd"
    #: Under NumPy's name, its third result would be read as the transpose of `v`.
    label = "svd_u_s_v"
    tags = ("svd",)
    title = "np.linalg.svd"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        (m, n), r = shapes[0], g.imin(*shapes[0])
        rest = [(m, m - r), (n, n - r)] * self.full
        return [(g.REAL, shape) for shape in [(m, r), (r,), (n, r), *rest]]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        u, values, vt = of_finite(self._decomposed, operands[0])
        r, v = values.shape[-1], vt.mT
        return u[..., :r], values, v[..., :r], *[u[..., r:], v[..., r:]] * self.full

    def _decomposed(self, a: np.ndarray) -> Sequence[np.ndarray]:
        if self.driver == "gesdd" or not a.size:
            return np.linalg.svd(a, self.full)
        from scipy.linalg import svd

        batch = a.shape[:-2]
        each = [svd(a[at], self.full, lapack_driver=self.driver) for at in np.ndindex(batch)]
        return [np.reshape(parts, batch + parts[0].shape) for parts in zip(*each)]

    def basis(self, operands: Sequence[Node], results: Sequence[Node]) -> Basis:
        [a], (u, values, v), (m, n) = operands, results[:3], operands[0].shape[-2:]
        left, right, middle = g.call(Frames(), [a, *map(stopped, results[:3])], a.shape[:-2])
        *at, k = g.axes(values.shape)
        # A square matrix has smooth frames with one value that is 0, but not with two.
        last = values.shape[-1] - 1
        spared = g.select(last > 0, g.read(values, [*at, g.imax(last - 1, 0)]), np.inf)
        least = g.select(g.equal(m, n) & g.equal(k, last), spared, g.element(values))
        margins = g.build(values.shape, g.select(least > 0, least / largest(values), g.ZERO))
        return Basis(values, {u: left, v: right}, middle, stopped(margins))

    def guards(self, results: Sequence[Node], earlier: int = 0) -> dict[Node, Node]:
        values, found = results[1], {}
        *at, k = g.axes(values.shape)
        tied, r, limit = is_tied(values, earlier), values.shape[-1], tolerance(values, earlier)
        is_null = lambda k: g.read(values, [*at, k]) <= limit
        # A vector whose value is 0 is tied with those that complete the basis.
        for vectors in results[0], results[2]:
            is_lost = g.element(tied) | ((vectors.shape[-2] > r) & is_null(k))
            found[vectors] = guarded(vectors, g.build(values.shape, is_lost))
        for rest in results[3:]:
            is_lost = (rest.shape[-1] > 1) | is_null(r - 1)
            found[rest] = guarded(rest, g.build((*values.shape[:-1], rest.shape[-1]), is_lost))
        return found

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        guards = self.guards(results, 1)
        u, values, v, *rest = [guards.get(result, result) for result in results]
        of_u, of_values, of_v, *of_rest = cotangents
        middle = diagonal_matrix(values)
        i, j = g.axes(middle.shape)
        inner = [diagonal_matrix(shared(of_values, values))] if of_values else []
        if of_u or of_v:
            left, right = turn(u, of_u), turn(v, of_v)
            first, second = g.read(values, [i]), g.read(values, [j])
            for top, gap in (right, second - first), (negated(right), second + first):
                top = off_diagonal(summed([left, top]))
                inner.append(off_diagonal(_over(top, gap)))
        terms = [matmul(matmul(u, summed(inner)), transposed(v))] if inner else []
        for side, (own, other, of_own) in enumerate([(u, v, of_u), (v, u, of_v)]):
            # What leaves the span of the vectors, and what the vectors that complete it pull in.
            parts = [outside(own, of_own)] if of_own else []
            if self.full and of_rest[side]:
                parts.append(negated(matmul(rest[side], matmul(transposed(of_rest[side]), own))))
            if parts and own.shape[0] is not own.shape[1]:
                top = summed(parts)
                term = matmul(_over(top, g.read(values, g.axes(top.shape)[1:])), transposed(other))
                term = mapped(lambda x, own=own: g.select(own.shape[0] > own.shape[1], x, 0), term)
                terms.append(transposed(term) if side else term)
        return [summed(terms) if terms else None]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource() if self.full else RoutineSource(_PYTHON, types[0][1])


def _over(top: Node, gap: Node) -> Node:
    return g.call(OverGaps(), [top, g.build(top.shape, gap)])[0]


_PYTHON = """
@jit
def _svd(m, n, a, u, values, v):
    r = min(m, n)
    u[:m*r], values[:r], v[:n*r] = np.nan, np.nan, np.nan
    if r and np.isfinite(a[:m*n]).all():
        left, found, right = np.linalg.svd(a[:m*n].copy().reshape(m, n), False)
        u[:m*r], values[:r], v[:n*r] = left.ravel(), found, right.T.ravel()
"""
