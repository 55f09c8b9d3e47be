"""`np.linalg.det` and `slogdet`: formulas in the LU factors, with derivatives of their own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import rarely
from symgrad.functions.reals import by_precision, is_whole
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, Leading
from symgrad.routines.cofactors import Cofactors
from symgrad.routines.entries import Rows, entries, is_expandable, is_small, minors
from symgrad.routines.lapack import Lapack
from symgrad.routines.lu import eliminate, factorise
from symgrad.routines.matrices import eye, part, square
from symgrad.routines.matrix_function import shown_det
from symgrad.routines.solve import solve_rows


def det(a: Node) -> Node:
    a = square("det", a)
    return _polynomial(a) if is_small(a) else _from_factors(a)


def written_out_determinants(roots: Sequence[Node]) -> dict[Node, Node]:
    """For a formula: each small determinant among the nodes, as the call that a large one is."""
    order = dict.fromkeys(g.walk(roots))
    if not any(node.op == "fma" for node in order):
        return {}
    square = [a for a in order if a.dtype == g.REAL and a.shape[1:] and a.shape[-1] is a.shape[-2]]
    small = {_polynomial(a): a for a in square if is_small(a) and a.shape[-1].literal > 1}
    return {value: _from_factors(a) for value, a in small.items() if value in order}


def _from_factors(a: Node) -> Node:
    batch = a.shape[:-2]
    sign, logarithm = _sign_and_logarithm(a)
    return g.call(Determinant(), [a, g.build(batch, sign * make("exp", logarithm))], batch)[0]


def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of the determinant and the logarithm of its magnitude: 0 and -inf if singular."""
    a = square("slogdet", a)
    batch = a.shape[:-2]
    values = [g.build(batch, value) for value in _sign_and_logarithm(a)]
    sign, logarithm = g.call(Slogdet(), [a, *values], batch)
    return sign, logarithm


def _sign_and_logarithm(a: Node) -> tuple[Node, Node]:
    """As formulas in the axes of the batch."""
    factors, pivots, singular = factorise(a)
    *at, k = g.axes(a.shape[:-1])
    pivot = part(factors, at, k, k)
    flips = make("sign", g.select(g.equal(part(pivots, at, k), k + 1), pivot, -pivot))
    total = g.reduce("sum", [k], make("log", make("abs", pivot)))
    zero = g.read(singular, at) & ~g.isnan(total)
    return g.select(zero, g.ZERO, g.reduce("prod", [k], flips)), g.select(zero, -math.inf, total)


class _FromFactors(g.Routine):
    """Passes on what was computed from the factors of its first operand, and gives it a slope."""

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, ())] * (len(shapes) - 1)

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return operands[1:]

    def elementwise(self, elements: Sequence[Node]) -> Sequence[Node]:
        return elements[1:]

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        return self.from_det(minors()(operands[0])) if is_expandable(operands[0]) else None

    def shown(self, operands: Sequence[Node], batch: Shape, leading: Leading) -> Sequence[Node]:
        values = self.from_det(shown_det(operands[0], batch, leading[0]))
        return [g.build(batch, value) for value in values]

    def from_det(self, value: Node) -> list[Node]:
        """Its results, given the determinant."""
        return [value]


@dataclass(frozen=True)
class Determinant(_FromFactors):
    name = "det"
    tags = ("det",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [slope] = g.call(Cofactors(0), operands[:1])
        return [g.build(slope.shape, cotangents[0] * g.element(slope)), None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack(None, ((1, 2),))

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        return [_polynomial(operands[0])] if is_small(operands[0]) else None


@dataclass(frozen=True)
class Slogdet(_FromFactors):
    name = "slogdet"
    tags = ("slogdet",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        a, cotangent = operands[0], cotangents[1]
        if cotangent is None:
            return [None] * 3
        slope = solve_rows(a, eye(a.shape[0]), (), False)
        return [g.build(a.shape, cotangent * g.element(slope)), None, None]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        return Lapack(None, ((1, 3), (2, 4)))

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        return _by_elimination(operands[0]) if is_small(operands[0]) else None

    def from_det(self, value: Node) -> list[Node]:
        return [make("sign", value), make("log", make("abs", value))]


def _by_elimination(a: Node) -> tuple[Node, Node]:
    batch = a.shape[:-2]
    given = entries(a, g.axes(batch))
    rows, sign, singular = eliminate(given)
    pivots = [row[k] for k, row in enumerate(rows)]
    for pivot in pivots:
        sign *= make("sign", pivot)
    # The logarithm of this is -inf, unless there is a NaN among the entries.
    zero = g.ZERO * g.add_all(itertools.chain(*given))
    total = g.add_all(make("log", make("abs", g.select(singular, zero, p))) for p in pivots)
    return g.build(batch, g.select(singular, make("abs", zero), sign)), g.build(batch, total)


def _polynomial(a: Node) -> Node:
    """A small determinant. Its derivatives of any order are exact at singular matrices too."""
    batch = a.shape[:-2]
    rows = entries(a, g.axes(batch))
    terms = _expansion(rows, tuple(range(len(rows))))
    total = g.add_all(terms)
    if len(rows) == 4:
        # Close to rank 2 its terms cancel, and unless they are exact, elimination is better.
        size = g.add_all(make("abs", term) for term in terms)
        is_exact = g.all_of(map(is_whole, itertools.chain(*rows))) & (
            size < by_precision(2**53, 2**24)
        )
        upper, sign, _ = eliminate(rows)
        error = math.prod([row[k] for k, row in enumerate(upper)], start=sign) - total
        better = g.select(is_exact | g.isnan(error), g.ZERO, error)
        total += g.select(rarely(make("abs", total) < size / 1024), make("shift", better), g.ZERO)
    return g.build(batch, total)


def _expansion(rows: Rows, columns: tuple[int, ...]) -> list[Node]:
    """The terms of Laplace's expansion along the upper half of the rows."""
    if len(rows) == 1:
        return [rows[0][columns[0]]]
    if len(rows) == 2:
        return [_cross(*[row[j] for row in rows for j in columns])]
    half = len(rows) // 2
    terms = []
    for chosen in itertools.combinations(range(len(rows)), half):
        left = tuple([columns[k] for k in chosen])
        right = tuple([j for j in columns if j not in left])
        term = g.add_all(_expansion(rows[:half], left)) * g.add_all(_expansion(rows[half:], right))
        terms.append(-term if (sum(chosen) - sum(range(half))) % 2 else term)
    return terms


def _cross(a: Node, b: Node, c: Node, d: Node) -> Node:
    """`a*d - b*c`, with the rounding errors of both products put back where they are finite."""
    first, second = make("rounded", a * d), make("rounded", b * c)
    error = make("fma", a, d, -first) - make("fma", b, c, -second)
    return first - second + g.stop(g.select(g.isnan(error), g.ZERO, error))
