"""Linear algebra on complex matrices, most of it on the real matrix that acts in the same way."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import complex_numbers as c
from symgrad.functions import make
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents
from symgrad.routines import matrices
from symgrad.routines.eigh import Resolvent, basis_in
from symgrad.routines.solve import solve as solve_real
from symgrad.routines.ties import Basis, Decomposition, guarded, is_tied, relative_gap


def embedded(a: ComplexNode) -> Node:
    """The real matrices with the block [[x, -y], [y, x]] for each entry x + iy."""
    *batch, m, n = a.shape

    def entry(*at: Node) -> Node:
        x, y = a.at(*at[:-2], at[-2] // 2, at[-1] // 2)
        return g.select(g.equal(at[-2] % 2, at[-1] % 2), x, g.select(at[-2] % 2 > 0, y, -y))

    return g.tabulate((*batch, 2 * m, 2 * n), entry)


def _columns(a: ComplexNode) -> Node:
    """The first column of each block."""
    *batch, m, n = a.shape
    entry = lambda *at: g.choose(at[-2] % 2, list(a.at(*at[:-2], at[-2] // 2, at[-1])))
    return g.tabulate((*batch, 2 * m, n), entry)


def extracted(a: Node, step: int = 2) -> ComplexNode:
    """The inverse of `embedded`, or with a step of 1 that of `_columns`."""
    *batch, m, n = a.shape
    entry = lambda k, *at: g.read(a, [*at[:-2], 2 * at[-2] + k, step * at[-1]])
    shape = (*batch, m // 2, n // step)
    return ComplexNode(*[g.tabulate(shape, functools.partial(entry, k)) for k in range(2)])


def _square(name: str, a: ComplexNode) -> ComplexNode:
    return a.map(functools.partial(matrices.square, name))


def adjoint(a: ComplexNode) -> ComplexNode:
    return a.map(matrices.transposed).conjugate()


def matmul(a: ComplexNode, b: ComplexNode) -> ComplexNode:
    rr, ri, ir, ii = (matrices.matmul(x, y) for x in a for y in b)
    return ComplexNode(mapped(g.sub, rr, ii), mapped(g.add, ri, ir))


def solve(a: ComplexNode, b: ComplexNode) -> ComplexNode:
    fit, a = Fit("solve", a.real, b.real), _square("solve", a)
    if not b.shape:
        raise fit.error("the right side must be a vector or a matrix")
    is_vector = len(b.shape) == 1
    sides = ComplexNode.tabulate((*b.shape, g.integer(1)), lambda i, _: b.at(i)) if is_vector else b
    n = fit.same(a.shape[-1], sides.shape[-2])
    a = a.map(lambda part: fit.resized(part, (*part.shape[:-2], n, n)))
    sides = sides.map(lambda part: fit.resized(part, (*part.shape[:-2], n, part.shape[-1])))
    x = extracted(fit.checked(solve_real(embedded(a), _columns(sides))), 1)
    return ComplexNode.tabulate(x.shape[:-1], lambda *at: x.at(*at, 0)) if is_vector else x


def inv(a: ComplexNode) -> ComplexNode:
    return solve(a, ComplexNode.of(matrices.eye(_square("inv", a).shape[-1])))


def matrix_power(a: ComplexNode, exponent: int) -> ComplexNode:
    a = _square("matrix_power", a)
    if exponent < 0:
        return matrix_power(inv(a), -exponent)
    if exponent < 2:
        return (
            a
            if exponent
            else ComplexNode.tabulate(a.shape, lambda *at: ComplexNode.of(g.equal(*at[-2:])))
        )
    even = matrix_power(matmul(a, a), exponent // 2)
    return matmul(even, a) if exponent % 2 else even


def hermitian(a: ComplexNode, upper: bool) -> ComplexNode:
    """The matrices that have this triangle."""

    def entry(*at: Node) -> ComplexNode:
        *batch, i, j = at
        own, mirrored = a.at(*at), a.at(*batch, j, i).conjugate()
        return c.select(g.equal(i, j), own.real, c.select(i < j if upper else i > j, own, mirrored))

    return ComplexNode.tabulate(a.shape, entry)


def det(a: ComplexNode) -> ComplexNode:
    a = _square("det", a)
    n = g.fixed(a.shape[-1])
    if n is None or n > 3:
        phase, size = slogdet(a)
        scaled = lambda *at: phase.at(*at).scaled(make("exp", g.read(size, at)))
        return ComplexNode.tabulate(size.shape, scaled)

    def minor(at: Sequence[Node], columns: Sequence[int]) -> ComplexNode:
        """Written out, it has derivatives at a singular matrix too."""
        total = ComplexNode.of(int(not columns))
        for k, j in enumerate(columns):
            term = a.at(*at, n - len(columns), j)
            term = term * minor(at, [x for x in columns if x != j]) if columns[1:] else term
            total = term if k == 0 else total - term if k % 2 else total + term
        return total

    return ComplexNode.tabulate(a.shape[:-2], lambda *at: minor(at, range(n)))


def slogdet(a: ComplexNode) -> tuple[ComplexNode, Node]:
    a = _square("slogdet", a)
    real, imag, size = g.call(ComplexDeterminant(), list(a), a.shape[:-2])
    return ComplexNode(real, imag), size


def eigh(a: ComplexNode, upper: bool = False, driver: str = "") -> tuple[Node, ComplexNode]:
    a = hermitian(_square("eigh", a), upper)
    values, real, imag, _ = g.call(HermitianEigh(upper, driver), list(a), a.shape[:-2])
    return values, ComplexNode(real, imag)


def running_product(rows: ComplexNode) -> ComplexNode:
    """The product along the first axis."""
    row = rows.shape[1:]
    total, factor = (ComplexNode(*[g.placeholder(g.REAL, row) for _ in rows]) for _ in range(2))
    following = ComplexNode.tabulate(row, lambda *at: total.at(*at) * factor.at(*at))
    carries = list(zip(total, ComplexNode.of(g.build(row, g.ONE))))
    return ComplexNode(*g.scan(rows.shape[0], carries, list(zip(factor, rows)), list(following)))


def _numbers(operands: Sequence[np.ndarray]) -> tuple[np.ndarray, Any]:
    """The matrices, with zeros for those that are not finite, and which those are."""
    a = np.empty(operands[0].shape, np.result_type(operands[0], np.complex64))
    a.real, a.imag = operands
    broken = ~np.isfinite(a).all(axis=(-2, -1))
    a[broken] = 0
    return a, broken


@dataclass(frozen=True)
class ComplexDeterminant(g.Routine):
    """The two parts of its phase, and the logarithm of its modulus."""

    name = "slogdet"
    tags = ("complex_slogdet",)
    title = "The determinant of a complex matrix"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, ())] * 3

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, broken = _numbers(operands)
        with np.errstate(all="ignore"):
            phase, size = np.linalg.slogdet(a)
        return [np.where(broken, np.nan, x) for x in (phase.real, phase.imag, size)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        x, y, of_size = (part or g.ZERO for part in cotangents)
        of_logarithm = ComplexNode(of_size, y * results[0] - x * results[1])
        inverse = adjoint(inv(ComplexNode(*operands)))
        return list(ComplexNode.tabulate(inverse.shape, lambda *at: of_logarithm * inverse.at(*at)))


@dataclass(frozen=True)
class HermitianEigh(Decomposition):
    """Of a whole Hermitian matrix: as `Eigh`, with two parts for the vectors.

    LAPACK makes the first entry of each vector real, or from the upper triangle the last.
    """

    upper: bool = False
    #: SciPy's, which gives the vectors other signs than NumPy's does.
    driver: str = ""
    name = "eigh"
    tags = ("hermitian_eigh",)
    title = "np.linalg.eigh of a complex matrix"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0][:1]), (g.REAL, shapes[0]), (g.REAL, shapes[0]), (g.REAL, ())]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, broken = _numbers(operands)
        if self.driver and a.size:
            import scipy.linalg

            values, vectors = np.empty(a.shape[:-1], a.real.dtype), np.empty_like(a)
            for at in np.ndindex(batch):
                values[at], vectors[at] = scipy.linalg.eigh(
                    a[at], lower=not self.upper, driver=self.driver
                )
        else:
            values, vectors = np.linalg.eigh(a, "U" if self.upper else "L")
        values[broken], vectors[broken] = np.nan, complex(np.nan, np.nan)
        resolution = 8 * np.finfo(a.dtype).eps * np.abs(values).max(axis=-1, initial=0)
        return values, vectors.real, vectors.imag, resolution

    def basis(self, operands: Sequence[Node], results: Sequence[Node]) -> Basis:
        def frames(frame: Node) -> dict[Node, Node]:
            *at, i, k = g.axes(shape := (*results[0].shape, frame.shape[-1]))
            return {
                results[1 + p]: g.build(shape, g.read(frame, [*at, 2 * i + p, k])) for p in (0, 1)
            }

        a, vectors = embedded(ComplexNode(*operands)), embedded(ComplexNode(*results[1:3]))
        return basis_in(a, _twice(results[0]), vectors, frames)._replace(copies=2)

    def guards(self, results: Sequence[Node], earlier: int = 0) -> dict[Node, Node]:
        return {part: guarded(part, is_tied(results[0], earlier)) for part in results[1:3]}

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        values, vectors, of_vectors = results[0], ComplexNode(*results[1:3]), None
        if not self.is_guarded:
            vectors = ComplexNode(*self.guards(results, 1).values())
        if any(cotangents[1:3]):
            i, j = g.axes(shape := vectors.shape)
            x, y = (g.element(part) if part else g.ZERO for part in cotangents[1:3])
            # Each vector also turns by the phase that keeps its real entry real. An entry close to
            # 0 would magnify the rounding of a formula in which that phase cancels.
            row = shape[0] - 1 if self.upper else g.integer(0)
            own, pivot = vectors.at(i, j), vectors.at(row, j).real
            turn = g.stored(g.reduce("sum", [i], own.real * y - own.imag * x))
            is_loose = make("abs", pivot) <= relative_gap(g.read(values, [0]), 1)
            y -= g.select(g.equal(i, row) & ~is_loose, turn / pivot, g.ZERO)
            of_vectors = embedded(ComplexNode(g.build(shape, x), g.build(shape, y)))
        pairs = embedded(ComplexNode(*operands)), _twice(values), embedded(vectors), results[3]
        of_values = cotangents[0] and _twice(cotangents[0])
        return list(
            extracted(Resolvent(2, self.is_guarded).of_matrix(pairs, of_values, of_vectors))
        )


def _twice(values: Node) -> Node:
    *at, k = g.axes(shape := (*values.shape[:-1], 2 * values.shape[-1]))
    return g.build(shape, g.read(values, [*at, k // 2]))
