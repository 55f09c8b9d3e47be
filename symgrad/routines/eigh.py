"""`np.linalg.eigh`, and the division by the gaps between eigenvalues that its derivative needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.matrices import (
    folded,
    matmul,
    of_finite,
    off_diagonal,
    square,
    stopped,
    symmetric,
    transposed,
)
from symgrad.routines.ties import Basis, Decomposition, guarded, is_tied


def eigh(a: Node, upper: bool = False, driver: str = "") -> tuple[Node, Node]:
    """The eigenvalues in increasing order and the eigenvectors, from one triangle."""
    a = square("eigh", a)
    values, vectors, _ = g.call(Eigh(upper, driver), [transposed(a) if upper else a], a.shape[:-2])
    return values, vectors


def are_eigenvectors(a: Node) -> bool:
    is_called = a.op is g.Op.RESULT and a.number == 1 and a.args[0].op is g.Op.CALL
    return is_called and isinstance(a.args[0].site.routine, Eigh)


@dataclass(frozen=True)
class Eigh(Decomposition):
    """Eigenvalues, eigenvectors, and the gap within which eigenvalues cannot be told apart."""

    #: It reads the lower triangle in any case. These say how the library is to be called, since
    #: the signs of the vectors depend on that. With no driver, it is NumPy.
    upper: bool = False
    driver: str = ""
    name = "eigh"
    tags = ("eigh",)
    title = "np.linalg.eigh"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0][:1]), (g.REAL, shapes[0]), (g.REAL, ())]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        values, vectors = of_finite(self._decomposed, a := np.tril(operands[0]))
        return values, vectors, 8 * np.finfo(a.dtype).eps * np.abs(values).max(axis=-1, initial=0)

    def _decomposed(self, a: np.ndarray) -> Sequence[np.ndarray]:
        a = a.mT if self.upper else a
        if not self.driver:
            return np.linalg.eigh(a, "U" if self.upper else "L")
        from scipy.linalg import eigh

        values, vectors = np.empty(a.shape[:-1], a.dtype), np.empty(a.shape, a.dtype)
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            values[at], vectors[at] = eigh(a[at], lower=not self.upper, driver=self.driver)
        return values, vectors

    def basis(self, a: Node, results: Sequence[Node]) -> Basis:
        frame = stopped(results[1])
        middle = matmul(transposed(frame), matmul(symmetric(a), frame))
        return Basis(results[0], {results[1]: frame}, middle, g.build(results[0].shape, g.ONE))

    def guards(self, results: Sequence[Node], earlier: int = 0) -> dict[Node, Node]:
        return {results[1]: guarded(results[1], is_tied(results[0], earlier))}

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        (values, vectors, resolution), (of_values, of_vectors, _) = results, cotangents
        vectors = self.guards(results, 1)[vectors]
        i, j = g.axes(vectors.shape)
        left = g.ZERO
        if of_values is not None:
            left += g.element(vectors) * g.read(of_values, [j])
        if of_vectors is not None:
            gap = g.read(values, [j]) - g.read(values, [i])
            gap = g.select(make("abs", gap) <= resolution, g.ZERO, gap)
            turns = off_diagonal(matmul(transposed(vectors), of_vectors))
            [turns] = g.call(OverGaps(), [turns, g.build(vectors.shape, gap)])
            left += g.element(matmul(vectors, off_diagonal(turns)))
        return [folded(matmul(g.build(vectors.shape, left), transposed(vectors)))]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_PYTHON, types[0][1][:1])


@dataclass(frozen=True)
class OverGaps(g.Routine):
    """Divides by the gaps between eigenvalues. At a tie it is NaN, unless it divides 0.

    So ties among unused eigenvectors do no harm. A select would not do: forward mode would take
    the slope of the branch for a cotangent of zero.
    """

    name = "over_gaps"
    tags = ("eigh.gaps", "over_gaps")

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        top, gaps = operands
        with np.errstate(all="ignore"):
            return [np.where(top == 0, top, top / np.where(gaps == 0, np.nan, gaps))]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [back] = g.call(self, [cotangents[0], operands[1]])
        return [back, g.build(back.shape, -g.element(back) * g.element(results[0]))]

    def elementwise(self, elements: Sequence[Node]) -> Sequence[Node]:
        top, gap = elements
        return [g.select(g.equal(top, 0.0), top, top / g.select(g.equal(gap, 0.0), math.nan, gap))]


_PYTHON = '''
@jit
def _eigh(n, a, values, vectors, resolution):
    """From the lower triangle. Eigenvalues closer than the resolution cannot be told apart."""
    full, found, turned = np.empty((n, n)), np.full(n, np.nan), np.full((n, n), np.nan)
    for i in range(n):
        for j in range(n):
            full[i, j] = a[max(i, j)*n + min(i, j)]
    if n and np.isfinite(full).all():
        found, turned = np.linalg.eigh(full)
    for i in range(n):
        values[i] = found[i]
        for j in range(n):
            vectors[i*n + j] = turned[i, j]
    resolution[0] = 2.0**-49*max(abs(found[0]), abs(found[-1])) if n else 0.0
'''
