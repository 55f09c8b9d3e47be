"""`np.linalg.eigh`, and the reduced resolvent that its derivatives need."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.matrices import (
    folded,
    matmul,
    of_finite,
    square,
    symmetric,
    transposed,
)
from symgrad.routines.redirect import held
from symgrad.routines.ties import Basis, Decomposition, guarded, is_tied, shared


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

    def basis(self, operands: Sequence[Node], results: Sequence[Node]) -> Basis:
        values, vectors, _ = results
        return basis_in(symmetric(operands[0]), values, vectors, lambda frame: {vectors: frame})

    def guards(self, results: Sequence[Node], earlier: int = 0) -> dict[Node, Node]:
        return {results[1]: guarded(results[1], is_tied(results[0], earlier))}

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        values, vectors, resolution = results
        if not self.is_guarded:
            vectors = self.guards(results, 1)[vectors]
        pairs = symmetric(operands[0]), values, vectors, resolution
        return [folded(Resolvent(1, self.is_guarded).of_matrix(pairs, *cotangents[:2]))]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_PYTHON, types[0][1][:1])


def basis_in(
    a: Node, values: Node, vectors: Node, frames: Callable[[Node], dict[Node, Node]]
) -> Basis:
    """That of a symmetric matrix, whose frames do not move."""
    frame = held(vectors, len(a.shape) - 2)
    middle = matmul(transposed(frame), matmul(a, frame))
    return Basis(values, frames(frame), middle, g.build(values.shape, g.ONE))


@dataclass(frozen=True)
class Resolvent(g.Routine):
    """Given a symmetric `a`, the results of its `Eigh` and `b`: each `pinv(w[j] - a) @ b[:, j]`.

    The derivative of a column needs no vector but its own, so the other values may tie.
    """

    #: As in a `Basis`.
    copies: int = 1
    #: If so, the columns of tied values do not count. If not, they are NaN, unless they are 0.
    is_guarded: bool = False
    name = "resolvent"
    tags = ("eigh.resolvent",)
    title = "The derivative of np.linalg.eigh"

    def of_matrix(
        self, pairs: Sequence[Node], of_values: Node | None, of_vectors: Node | None
    ) -> Node:
        """Its cotangent, given the first four operands and the cotangents of the pairs."""
        _, values, vectors, _ = pairs
        left, (_, j) = g.ZERO, g.axes(vectors.shape)
        if of_values is not None:
            left += g.element(vectors) * g.read(shared(of_values, values), [j])
        if of_vectors is not None:
            left += g.element(g.call(self, [*pairs, of_vectors])[0])
        return matmul(g.build(vectors.shape, left), transposed(vectors))

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[4])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        _, values, vectors, resolution, b = operands
        k = np.arange(b.shape[-1]) // self.copies
        with np.errstate(all="ignore"):
            gaps = values[..., None, :] - values[..., :, None]
            parts = np.where(k[:, None] == k, 0, vectors.mT @ b)
            is_tie = np.abs(gaps) <= resolution[..., None, None]
            quotients = parts / np.where(is_tie, np.inf if self.is_guarded else np.nan, gaps)
            return [vectors @ np.where(parts == 0, parts, quotients)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        vectors, b, [x], [given] = operands[2], operands[4], results, cotangents
        [y], [n] = g.call(self, [*operands[:4], given]), operands[1].shape
        (i, j), of_vectors = g.axes([n, n]), g.ZERO

        def dot(p: Node, q: Node, column: Node) -> Node:
            return g.stored(g.reduce("sum", [i], g.read(p, [i, column]) * g.read(q, [i, j])))

        for copy in range(self.copies):
            k = j // self.copies * self.copies + copy
            for moved, side in (y, b), (x, given):
                of_vectors -= g.read(moved, [i, k]) * dot(side, vectors, k)
        of_values = g.tabulate([n], lambda k: g.substitute(-dot(x, y, j), {j: k}))
        return [matmul(y, transposed(x)), of_values, g.build([n, n], of_vectors), None, y]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        options = g.integer(self.copies), g.integer(self.is_guarded)
        return RoutineSource(_RESOLVENT, (*types[1][1], *options))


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


_RESOLVENT = """
@jit
def _resolvent(n, copies, is_guarded, a, values, vectors, resolution, b, x):
    turned = vectors[:n*n].copy().reshape(n, n)
    parts = turned.T @ b[:n*n].copy().reshape(n, n)
    for i in range(n):
        for j in range(n):
            if i//copies == j//copies or parts[i, j] == 0:
                parts[i, j] = 0.0
            elif abs(values[j] - values[i]) > resolution[0]:
                parts[i, j] /= values[j] - values[i]
            else:
                parts[i, j] *= 0.0 if is_guarded else np.nan
    x[:n*n] = (turned @ parts).ravel()
"""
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
