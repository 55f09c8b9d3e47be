"""Solves with a band matrix, for the steps of an implicit method. They have no derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.native.point import PointFunction
from symgrad.native.writer import I32, I64, Value, literal
from symgrad.routines.lapack import Lapack, from_scipy

#: The largest half width for which plain loops beat LAPACK.
_NARROW = 6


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

    def native(self, precision: np.dtype[Any]) -> Callable[[PointFunction], None]:
        n, half = (0, 0), (1, 0)
        wide = Lapack("gbtrf", ((0, 2),), (n, n, half, half, 2, (0, 1), 3))
        return functools.partial(_by_width, _factorise, 1, wide)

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

    def native(self, precision: np.dtype[Any]) -> Callable[[PointFunction], None]:
        n, half = (0, 0), (2, 0)
        wide = Lapack("gbtrs", ((3, 4),), ("N", n, half, half, (3, 0), 0, (0, 1), 1, 4, n))
        return functools.partial(_by_width, _solve, 2, wide)

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource(_SOLVE, [types[0][1][0], types[2][1][0], g.volume(types[3][1])])


def _by_width(narrow: Callable[..., None], width: int, wide: Lapack, point: PointFunction) -> None:
    """LAPACK calls BLAS for each row, which takes longer than the arithmetic of a narrow band."""
    w, half = point.w, point.shapes[width][0]
    with w.when(w.binary("icmp sle", half, _NARROW)):
        point.copy(*wide.copies[0])
        narrow(point, _Band(point, half))
        w.return_early(literal(0, I32))
    wide(point)


class _Band:
    """Writes the code for entries of a band, in LAPACK's layout."""

    def __init__(self, point: PointFunction, half: Value) -> None:
        self.w, self.n, self.half, self.real = point.w, point.shapes[0][0], half, point.element(0)

    def at(self, array: Value, i: Value, j: Value | None = None) -> Value:
        """The address of an entry of a vector, or of the matrix."""
        w = self.w
        if j is not None:
            above = w.binary("mul", self.half, w.binary("add", w.binary("mul", j, 3), 2))
            i = w.binary("add", above, i)
        return w.offset(array, self.real, i)

    def near(self, k: Value, low: int, high: int) -> tuple[Value, Value]:
        """The range of the others that are up to so many half widths before and after k."""
        w = self.w
        first, last = (w.binary("add", k, w.binary("mul", self.half, n)) for n in (-low, high))
        if low:
            return w.intrinsic("smax", first, literal(0)), k
        return w.binary("add", k, 1), w.intrinsic("smin", w.binary("add", last, 1), self.n)

    def exchanged(self, a: Value, b: Value) -> Value:
        """What is then at the first address."""
        x, y = self.w.load(a, self.real), self.w.load(b, self.real)
        self.w.store(x, b)
        self.w.store(y, a)
        return y

    def subtract(self, target: Value, factor: Value, source: Value) -> None:
        product = self.w.binary("fmul", factor, self.w.load(source, self.real))
        self.w.store(self.w.binary("fsub", self.w.load(target, self.real), product), target)


def _factorise(point: PointFunction, band: _Band) -> None:
    w, lu, pivots, zero = point.w, point.arrays[2], point.arrays[3], literal(0, band.real)
    with w.counting(0, band.n) as j, w.counting(0, band.half) as i:
        w.store(zero, band.at(lu, w.binary("add", w.binary("mul", j, point.shapes[0][1]), i)))
    with w.counting(0, band.n) as k:
        best = w.slot_for(k)
        with w.counting(*band.near(k, 0, 1)) as i:
            p = w.load(best, I64)
            sizes = [w.intrinsic("fabs", w.load(band.at(lu, own, k), band.real)) for own in (i, p)]
            w.store(w.select(w.binary("fcmp ogt", *sizes), i, p), best)
        p = w.load(best, I64)
        w.store(w.binary("add", p, 1), w.offset(pivots, I64, k))
        pivot = band.exchanged(band.at(lu, k, k), band.at(lu, p, k))
        with w.when(w.binary("fcmp une", pivot, zero)):
            with w.counting(*band.near(k, 0, 1)) as i:
                place = band.at(lu, i, k)
                w.store(w.binary("fdiv", w.load(place, band.real), pivot), place)
            with w.counting(*band.near(k, 0, 2)) as j:
                factor = band.exchanged(band.at(lu, k, j), band.at(lu, p, j))
                with w.counting(*band.near(k, 0, 1)) as i:
                    band.subtract(band.at(lu, i, j), factor, band.at(lu, i, k))


def _solve(point: PointFunction, band: _Band) -> None:
    w, (lu, pivots, _, _, results) = point.w, point.arrays
    with w.counting(0, point.shapes[3][0]) as row:
        x = band.at(results, w.binary("mul", row, band.n))
        with w.counting(0, band.n) as k:
            p = w.binary("sub", w.word(pivots, k, I64), 1)
            known = band.exchanged(band.at(x, k), band.at(x, p))
            with w.counting(*band.near(k, 0, 1)) as i:
                band.subtract(band.at(x, i), known, band.at(lu, i, k))
        with w.counting(0, band.n) as turn:
            k = w.binary("sub", w.binary("sub", band.n, 1), turn)
            # The next row need not wait for a division.
            inverse = w.binary("fdiv", literal(1, band.real), w.load(band.at(lu, k, k), band.real))
            known = w.binary("fmul", w.load(band.at(x, k), band.real), inverse)
            w.store(known, band.at(x, k))
            with w.counting(*band.near(k, 2, 0)) as i:
                band.subtract(band.at(x, i), known, band.at(lu, i, k))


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
