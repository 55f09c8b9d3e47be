"""`np.linalg.eig`. Complex arrays are `stacked`, with a last axis for their two parts.

A value `w` and its vector `v` move by `(a - w) @ dv - v*dw == -da @ v`. With the largest entry of
`v` held fixed, `dw` takes its place among the unknowns, and the system is square. It is regular if
that one value is simple, whatever the others are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import complex_numbers as c
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents
from symgrad.routines.complex_matrices import adjoint, matmul
from symgrad.routines.lapack import from_scipy
from symgrad.routines.matrices import of_finite, square
from symgrad.routines.ties import guarded, relative_gap


def eig(a: Node | ComplexNode) -> tuple[ComplexNode, ComplexNode]:
    """The values in LAPACK's order, and vectors of length 1 whose largest entry is real."""
    a = ComplexNode.of(a).map(lambda part: square("eig", part))
    values, vectors, _ = g.call(Eig(g.is_zeros(a.imag)), [stacked(a)], a.shape[:-2])
    return unstacked(values), _guarded(unstacked(values), unstacked(vectors), 0)


def _guarded(values: ComplexNode, vectors: ComplexNode, earlier: int) -> ComplexNode:
    *at, k, j = g.axes((*values.shape, values.shape[-1]))
    largest = g.reduce("max", [j], c.modulus(values.at(*at, j)))
    limit = relative_gap(g.read(values.real, [*at, 0]), earlier) * largest
    is_near = ~g.equal(j, k) & (c.modulus(values.at(*at, j) - values.at(*at, k)) <= limit)
    is_tied = g.build(values.shape, g.reduce("any", [j], is_near))
    return vectors.map(lambda part: guarded(part, is_tied))


def _joined(a: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(a).view(np.result_type(a, np.complex64))[..., 0]


def _split(z: np.ndarray) -> np.ndarray:
    return np.stack([z.real, z.imag], axis=-1)


@dataclass(frozen=True)
class Eig(g.Routine):
    """The values, the vectors, and the row of each vector's largest entry."""

    is_real: bool = True
    name = "eig"
    tags = ("eig",)
    title = "np.linalg.eig"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0][1:]), (g.REAL, shapes[0]), (g.INT, shapes[0][:1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a = operands[0][..., 0] if self.is_real else _joined(operands[0])
        values, vectors = of_finite(lambda a: [_split(z) for z in np.linalg.eig(a)], a)
        sizes = np.abs(vectors[..., 0]) * (vectors[..., 1] == 0)
        return values, vectors, sizes.argmax(axis=-2) if a.size else np.zeros(a.shape[:-1], int)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        vectors = _guarded(unstacked(results[0]), unstacked(results[1]), 1)
        i, j = g.axes(shape := vectors.shape)
        of_value = unstacked(cotangents[0]).at(j) if cotangents[0] else ComplexNode.of(0)
        of_vector = ComplexNode.of(0)
        if cotangents[1]:
            # Its largest entry stays real by being fixed. What keeps its length 1 is a real factor.
            given, own = unstacked(cotangents[1]).at(i, j), vectors.at(i, j)
            along = g.stored(g.reduce("sum", [i], (given.conjugate() * own).real))
            of_vector = given - own.scaled(along)
        sides = c.select(g.equal(i, g.read(results[2], [j])), of_value, of_vector)
        b = stacked(sides.map(lambda part: g.build(shape, part)))
        pairs = [operands[0], results[0], stacked(vectors), results[2]]
        back = unstacked(g.call(Eigenpairs(adjoint=True), [*pairs, b])[0])
        return [stacked(_negated(matmul(back, adjoint(vectors))))]


def _negated(z: ComplexNode) -> ComplexNode:
    return ComplexNode.tabulate(z.shape, lambda *at: -z.at(*at))


@dataclass(frozen=True)
class Eigenpairs(g.Routine):
    """Given a matrix, the results of `Eig` and a matrix `b`: each pair's system, for its column."""

    #: Whether it is the conjugate transpose of each system instead.
    adjoint: bool = False
    name = "eigenpair_solve"
    tags = ("eig.pairs",)
    title = "The derivative of np.linalg.eig"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[4])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        (a, values, vectors, b), rows = (_joined(operands[k]) for k in (0, 1, 2, 4)), operands[3]
        if not b.size:
            return [operands[4]]
        with np.errstate(all="ignore"):
            try:
                inverse = np.linalg.inv(vectors)
            except np.linalg.LinAlgError:
                inverse = np.full_like(vectors, np.nan)
            x = self._by_all_vectors(values, vectors, inverse, rows[..., None, :], b)
            # Those of a matrix that is nearly defective are no basis to work in.
            is_fine = np.abs(inverse).max(axis=(-2, -1)) <= np.finfo(b.dtype).eps ** -0.25
            for *at, j in np.argwhere(np.broadcast_to(~is_fine[..., None], rows.shape)):
                own, column = (*at, j), (*at, slice(None), j)
                system = a[tuple(at)] - values[own] * np.eye(b.shape[-1], dtype=a.dtype)
                system[:, rows[own]] = -vectors[column]
                x[column] = self._by_itself(system, b[column]) if b[column].any() else 0
        return [_split(x)]

    def _by_all_vectors(self, values: Any, vectors: Any, inverse: Any, rows: Any, b: Any) -> Any:
        k = np.arange(b.shape[-1])
        is_own, is_held = k[:, None] == k, k[:, None] == rows
        held = lambda x: np.take_along_axis(x, rows, axis=-2)
        gaps = values[..., :, None] - values[..., None, :]
        # At a tie the vectors are guarded, and the values need no gap.
        over_gaps = np.where(gaps == 0, 0, 1 / gaps)
        if self.adjoint:
            rest = np.where(is_held, 0, b)
            along = np.sum(vectors.conj() * rest, axis=-2, keepdims=True) / held(vectors).conj()
            turns = vectors.conj().mT @ np.where(is_held, -along, b) * over_gaps.conj()
            return inverse.conj().mT @ np.where(is_own, -held(b), turns)
        parts = inverse @ b
        moved = vectors @ (parts * over_gaps)
        moved -= vectors * (held(moved) / held(vectors))
        return np.where(is_held, -parts[..., None, k, k], moved)

    def _by_itself(self, system: np.ndarray, b: np.ndarray) -> Any:
        """NaN if the value is not simple, as far as rounding can tell."""
        if not np.isfinite(system).all():
            return np.nan
        solve = from_scipy("gesvx", system)
        *_, x, inverse_condition, _, _, _ = solve(system, b[:, None], trans="NC"[self.adjoint])
        return x[:, 0] if inverse_condition > np.finfo(b.dtype).eps ** 0.3 else np.nan

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [back] = g.call(Eigenpairs(not self.adjoint), [*operands[:4], *cotangents])
        left, right = map(unstacked, (results[0], back) if self.adjoint else (back, results[0]))
        i, j = g.axes(shape := left.shape)
        row, array = g.read(operands[3], [j]), lambda part: g.build(shape, part)
        rest = c.select(g.equal(i, row), 0, right.at(i, j))
        total = (left.at(i, j) * rest.conjugate()).map(lambda part: g.reduce("sum", [i], part))
        of_values = total.map(
            lambda part: g.array_over([j], part) if j.free else g.build([1], part)
        )
        of_vectors = (left.at(i, j) * right.at(row, j).conjugate()).map(array)
        of_matrix = _negated(matmul(left, adjoint(rest.map(array))))
        return [*map(stacked, (of_matrix, of_values, of_vectors)), None, back]
