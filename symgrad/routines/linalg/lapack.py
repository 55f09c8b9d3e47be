"""Linear algebra for matrices of any size, as routines with rules for their derivatives.

A matrix is factorised once, by a call that has no derivative. Solves, determinants and their
pullbacks share those factors, and take the matrix itself as the operand to differentiate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.routines.linalg.cofactors import Cofactors
from symgrad.routines.linalg.matrices import eye, is_noise, matmul, part, poison, transposed

Cotangents = Sequence[Node | None]


class Lapack(NamedTuple):
    """A routine's native form: see `backends.cpu.lapack`. Arrays count operands, then results."""

    #: The name without its letter for the precision, or None if the copies are all there is to do.
    name: str | None
    #: Pairs of arrays, from and to, that are copied first.
    copies: tuple[tuple[int, int], ...]
    #: A letter, an array, or an array and an axis for that length. `info` follows unsaid.
    arguments: tuple[str | int | tuple[int, int], ...] = ()
    #: The array that is filled with NaN if `info` is not 0.
    spoiled: int | None = None
    #: An array of right-hand sides, and the argument that says how many there are.
    sides: tuple[int, int] | None = None


def _scipy(name: str, like: np.ndarray) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


@dataclass(frozen=True)
class Factorise(g.Routine):
    """The LU factors and pivots, counted from 1, of the transpose: LAPACK reads by columns."""

    name = "lu"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0]), (g.INT, shapes[0][:1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        [a] = operands
        factors, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], np.int64)
        for at in np.ndindex(batch) if a.size else ():
            lu, rows, _ = _scipy("getrf", a)(a[at].T)
            factors[at], pivots[at] = lu.T, rows + 1
        return factors, pivots

    def pullback(self, *_: Any) -> Cotangents:
        return [None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack("getrf", ((0, 1),), ((0, 0), (0, 0), 1, (0, 0), 2))


def _factorise(a: Node) -> tuple[Node, Node, Node]:
    """The factors, the pivots, and for each matrix whether it is singular."""
    batch, n = a.shape[:-2], a.shape[-1]
    factors, pivots = g.call(Factorise(), [a], batch)
    *at, k, j = g.axes((*batch, n, n))
    term = make("abs", part(factors, at, j, k) * part(factors, at, k, j))
    subtracted = g.reduce("sum", [j], g.select(j < k, term, g.ZERO))
    singular = g.reduce("any", [k], is_noise(part(factors, at, k, k), subtracted))
    return factors, pivots, g.build(batch, singular)


@dataclass(frozen=True)
class Solve(g.Routine):
    """Given `a`, its factors and pivots, and rows `b`: for each row the `x` with `a @ x == b`."""

    #: Whether it is `a.T @ x == b` instead.
    transpose: bool = False
    name = "solve"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[3])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        _, factors, pivots, b = operands
        x = np.empty(b.shape, b.dtype)
        for at in np.ndindex(batch) if b.size else ():
            arguments = factors[at].T, pivots[at] - 1, b[at].T, int(not self.transpose)
            x[at] = _scipy("getrs", b)(*arguments)[0].T
        return [x]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [x], [cotangent] = results, cotangents
        back = _solve_rows(operands[0], cotangent, (), not self.transpose)
        outer = matmul(transposed(x), back) if self.transpose else matmul(transposed(back), x)
        return [g.build(outer.shape, -g.element(outer)), None, None, back]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        letter, n = "N" if self.transpose else "T", (0, 0)
        return Lapack("getrs", ((3, 4),), (letter, n, (3, 0), 1, n, 2, 4, n), sides=(4, 2))


def solve(a: Node, b: Node, batch: Shape) -> Node:
    return transposed(_solve_rows(a, transposed(b), batch, False))


def _solve_rows(a: Node, b: Node, batch: Shape, transpose: bool) -> Node:
    # A matrix that the batch shares is factorised once, not once for each point.
    own = tuple([axis for axis, length in enumerate(a.shape[:-2]) if g.fixed(length) != 1])
    shape = (*[batch[axis] for axis in own], *a.shape[-2:])
    *at, i, j = g.axes(shape)
    place = dict(zip(own, at))
    a = g.build(shape, g.read(a, [*[place.get(axis, 0) for axis in range(len(batch))], i, j]))
    factors, pivots, singular = _factorise(a)
    *at, i, j = g.axes((*batch, *b.shape[-2:]))
    scale = poison(g.read(singular, [at[axis] for axis in own]))
    b = g.build((*batch, *b.shape[-2:]), part(b, at, i, j) * scale)
    leading = [own, own, own, tuple(range(len(batch)))]
    return g.call(Solve(transpose), [a, factors, pivots, b], batch, leading)[0]


class _FromFactors(g.Routine):
    """Passes on what was computed from the factors of its first operand, and gives it a slope."""

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, ())] * (len(shapes) - 1)

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return operands[1:]


@dataclass(frozen=True)
class Slogdet(_FromFactors):
    name = "slogdet"

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        a, cotangent = operands[0], cotangents[1]
        if cotangent is None:
            return [None] * 3
        slope = _solve_rows(a, eye(a.shape[0]), (), False)
        return [g.build(a.shape, cotangent * g.element(slope)), None, None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack(None, ((1, 3), (2, 4)))


@dataclass(frozen=True)
class Determinant(_FromFactors):
    name = "det"

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [slope] = g.call(Cofactors(0), operands[:1])
        return [g.build(slope.shape, cotangents[0] * g.element(slope)), None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack(None, ((1, 2),))


def _sign_and_logarithm(a: Node) -> tuple[Node, Node]:
    """As formulas in the axes of the batch."""
    factors, pivots, singular = _factorise(a)
    *at, k = g.axes(a.shape[:-1])
    pivot = part(factors, at, k, k)
    flips = make("sign", g.select(g.equal(part(pivots, at, k), k + 1), pivot, -pivot))
    total = g.reduce("sum", [k], make("log", make("abs", pivot)))
    zero = g.read(singular, at) & ~g.isnan(total)
    return g.select(zero, g.ZERO, g.reduce("prod", [k], flips)), g.select(zero, -math.inf, total)


def slogdet(a: Node) -> tuple[Node, Node]:
    batch = a.shape[:-2]
    values = [g.build(batch, value) for value in _sign_and_logarithm(a)]
    sign, logarithm = g.call(Slogdet(), [a, *values], batch)
    return sign, logarithm


def det(a: Node) -> Node:
    batch = a.shape[:-2]
    sign, logarithm = _sign_and_logarithm(a)
    return g.call(Determinant(), [a, g.build(batch, sign * make("exp", logarithm))], batch)[0]


def _lower(a: Node) -> Node:
    *_, i, j = g.axes(a.shape)
    return g.build(a.shape, g.select(j <= i, g.element(a), g.ZERO))


def _folded(a: Node) -> Node:
    """The cotangent of the lower triangle of a symmetric matrix, given that of the whole."""
    i, j = g.axes(a.shape)
    below = g.select(j < i, g.read(a, (i, j)) + g.read(a, (j, i)), g.ZERO)
    return g.build(a.shape, g.select(g.equal(i, j), g.read(a, (i, j)), below))


@dataclass(frozen=True)
class Cholesky(g.Routine):
    """The factor in the lower triangle. What lies above it is not to be read."""

    name = "cholesky"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        [a] = operands
        factors = np.empty(a.shape, a.dtype)
        for at in np.ndindex(batch) if a.size else ():
            factor, info = _scipy("potrf", a)(a[at].T)
            factors[at] = np.nan if info else factor.T
        return [factors]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        factor = _lower(results[0])
        product = matmul(transposed(factor), _lower(cotangents[0]))
        i, j = g.axes(factor.shape)
        half = g.select(g.equal(i, j), g.element(product) / 2, g.element(product))
        whole = _lower(g.build(factor.shape, half))
        for _ in range(2):
            whole = transposed(_solve_rows(factor, whole, (), True))
        return [_folded(whole)]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack("potrf", ((0, 1),), ("U", (0, 0), 1, (0, 0)), spoiled=1)


def cholesky(a: Node) -> Node:
    return _lower(g.call(Cholesky(), [a], a.shape[:-2])[0])


@dataclass(frozen=True)
class Eigh(g.Routine):
    """Eigenvalues, eigenvectors, and the gap within which eigenvalues cannot be told apart."""

    name = "eigh"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0][:1]), (g.REAL, shapes[0]), (g.REAL, ())]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a = np.tril(operands[0])
        broken = ~np.isfinite(a).all(axis=(-2, -1))
        a[broken] = 0
        values, vectors = np.linalg.eigh(a)
        values[broken] = vectors[broken] = np.nan
        return values, vectors, 8 * np.finfo(a.dtype).eps * np.abs(values).max(axis=-1, initial=0)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        (values, vectors, resolution), (of_values, of_vectors, _) = results, cotangents
        i, j = g.axes(vectors.shape)
        left = g.ZERO
        if of_values is not None:
            left += g.element(vectors) * g.read(of_values, [j])
        if of_vectors is not None:
            gap = g.read(values, [j]) - g.read(values, [i])
            gap = g.select(make("abs", gap) <= resolution, g.ZERO, gap)
            turns = _off_diagonal(matmul(transposed(vectors), of_vectors))
            [turns] = g.call(OverGaps(), [turns, g.build(vectors.shape, gap)])
            left += g.element(matmul(vectors, _off_diagonal(turns)))
        return [_folded(matmul(g.build(vectors.shape, left), transposed(vectors)))]


def _off_diagonal(a: Node) -> Node:
    return g.build(a.shape, g.select(g.equal(*g.axes(a.shape)), g.ZERO, g.element(a)))


@dataclass(frozen=True)
class OverGaps(g.Routine):
    """Divides by the gaps between eigenvalues. At a tie it is NaN, unless it divides 0.

    So ties among unused eigenvectors do no harm. A select would not do: forward mode would take
    the slope of the branch for a cotangent of zero.
    """

    name = "over_gaps"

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
