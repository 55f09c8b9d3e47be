"""A function of a symmetric matrix that is diagonal at this point, by divided differences.

With eigenvalues `w`, the derivative of `h(m)` in the direction `e` is `h[w[i], w[j]] * e[i, j]`,
where `h[a, b] = (h(a) - h(b))/(a - b)`, or the slope if `a == b`. The derivative of that has
`h[w[i], w[k], w[j]] * e[i, k] * f[k, j]`, and so on. Nothing is infinite at a tie.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.functions.slopes import slope
from symgrad.functions.table import apply
from symgrad.functions.tangents import OPAQUE, scalar_nodes, tangent
from symgrad.graph import Node
from symgrad.graph.companions import mapped, stopped
from symgrad.graph.routine import Cotangents
from symgrad.routines.matrices import diagonal_matrix, summed, transposed
from symgrad.routines.redirect import Passing, with_derivatives_of
from symgrad.routines.ties import TIES, largest, shared

#: The variable of a `Spectral`'s formula. Its parameters are the next ones.
EIGENVALUE = g.variable(0)
#: A bound on the relative error of one operation, with room to spare.
ROUNDING = by_precision(1e-15, 5e-7)


class Spectrum(NamedTuple):
    """The operands of a `Spectral`, between its value and its directions."""

    matrix: Node
    #: Its sorted diagonal, and the margins of its `Basis`. They have no derivative.
    values: Node
    margins: Node
    #: A factor for the function at each value. Tied ones must have the same.
    weights: Node


@dataclass(frozen=True)
class Spectral(Passing):
    """Given itself, a `Spectrum`, `order` directions and the parameters of the formula."""

    formula: Node
    #: With -1, it is the trace of the function.
    order: int = 0
    name = "spectral"
    tags = ("spectral",)

    def __call__(self, own: Spectrum, directions: Sequence[Node], given: Sequence[Node]) -> Node:
        value = stopped(_Differences(self.formula, own, given).applied(self.order, directions))
        return g.call(self, [value, *own, *directions, *given])[0]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        first, [cotangent] = 5 + max(self.order, 0), cotangents
        own, directions, given = Spectrum(*operands[1:5]), operands[5:first], operands[first:]
        # With the cotangent, the directions close a ring of matrices, which may be cut anywhere.
        ring = [*directions, transposed(cotangent)] if self.order >= 0 else []
        found: list[Node | None] = [None] * len(operands)

        def weighted(value: Node) -> Node:
            return g.reduce("sum", g.axes(value.shape), g.element(value) * g.element(cotangent))

        if wanted[1] and self.order < 0:
            slopes = Spectral(derivative(self.formula, EIGENVALUE))
            evened = own._replace(weights=shared(own.weights, own.values))
            both = with_derivatives_of(slopes(own, [], given), slopes(evened, [], given))
            found[1] = mapped(lambda x: x * cotangent, both)
        elif wanted[1]:
            higher = dataclasses.replace(self, order=self.order + 1)
            terms = [higher(own, ring[k:] + ring[:k], given) for k in range(len(ring))]
            found[1] = transposed(summed(terms))
        if wanted[4]:
            [n], one = own.values.shape, g.placeholder(g.REAL, own.values.shape)
            each = weighted(self(own._replace(weights=one), directions, given))
            [found[4]] = g.batch([each], {one: diagonal_matrix(g.build([n], g.ONE))}, n)
        for k in range(len(directions)):
            if wanted[5 + k]:
                found[5 + k] = transposed(self(own, ring[k + 1 :] + ring[:k], given))
        for k in range(len(given)):
            by = derivative(self.formula, g.variable(k + 1)) if wanted[first + k] else g.ZERO
            if by is not g.ZERO:
                found[first + k] = weighted(Spectral(by, self.order)(own, directions, given))
        return found


def derivative(formula: Node, by: Node) -> Node:
    """The next derivative of a scalar formula. Its series learn that they must be longer."""
    raised = lambda n: apply("order", n.args[0] + 1, n.args[1]) if n.op == "order" else n
    return tangent(g.transform([formula], raised)[0], by)


def rounding_error(formula: Node, variables: Sequence[Node]) -> Node:
    """A bound to first order, if the variables are rounded too. `sqrt(1 + x) - 1` has that of 1."""
    errors = {x: make("abs", x) for x in variables}
    for node in scalar_nodes([formula], variables):
        if node in errors or node.dtype != g.REAL or node.op in OPAQUE:
            continue
        terms = [
            g.select(local[0], make("abs", local[1]) * errors[arg], g.ZERO)
            for k, arg in enumerate(node.args)
            if arg in errors and (local := slope(node, k))
        ]
        if terms:
            errors[node] = g.add_all([make("abs", node), *terms])
    return ROUNDING * errors.get(formula, make("abs", formula))


class _Differences:
    """The divided differences of a formula at the values of a spectrum."""

    def __init__(self, formula: Node, own: Spectrum, given: Sequence[Node]) -> None:
        self.formulas, self.own, [self.n] = [formula], own, own.values.shape
        self.given = {g.variable(k): x for k, x in enumerate([g.element(own.values), *given])}
        self.table = functools.cache(self._table)

    def applied(self, order: int, directions: Sequence[Node]) -> Node:
        if order <= 0:
            values = self.derivative(0)
            total = g.reduce("sum", g.axes([self.n]), g.element(values))
            return total if order else diagonal_matrix(values)
        i, j, *inner = g.axes([self.n] * (order + 1))
        path = [i, *inner, j]
        term = self.difference(path)[0] * self.validity(path)
        for k, direction in enumerate(directions):
            term *= g.read(direction, path[k : k + 2])
        return g.build([self.n] * 2, g.reduce("sum", inner, term))

    def derivative(self, order: int, is_error: bool = False) -> Node:
        """The array of that derivative at each value, or of its rounding error."""
        while len(self.formulas) <= order:
            self.formulas.append(derivative(self.formulas[-1], EIGENVALUE))
        formula, weight = self.formulas[order], g.element(self.own.weights)
        formula = rounding_error(formula, [EIGENVALUE]) if is_error else formula
        value = g.replace([formula], self.given)[0] * (make("abs", weight) if is_error else weight)
        return g.build([self.n], g.select(g.equal(weight, 0.0), g.ZERO, value))

    def _table(self, order: int) -> list[Node]:
        if not order:
            return [self.derivative(0), self.derivative(0, is_error=True)]
        shape = [self.n] * (order + 1)
        return [g.build(shape, part) for part in self.difference(g.axes(shape))]

    def difference(self, at: Sequence[Node]) -> tuple[Node, Node]:
        """At these positions, and a bound on its rounding error."""
        order, at = len(at) - 1, _sorted(at) if len(at) > 2 else at
        read = lambda array: [g.read(array, [i]) for i in at]
        values, weights = read(self.own.values), read(self.own.weights)
        (first, first_error), (last, last_error) = (
            [g.read(table, own) for table in self.table(order - 1)] for own in (at[:-1], at[1:])
        )
        gap = values[-1] - values[0]
        quotient, error = (last - first) / gap, (first_error + last_error) / make("abs", gap)

        # The mean of the derivative between the values, from its value and slope at each.
        offsets = [x - values[0] for x in values]
        centre = g.add_all(offsets) / len(at)
        slopes = read(self.derivative(order + 1))
        bend = g.add_all((x - centre) * own for x, own in zip(offsets, slopes))
        bend = g.select(g.equal(gap, 0.0), g.ZERO, bend) / (2 * order + 4)
        series = (g.add_all(read(self.derivative(order))) / len(at) - bend) / math.factorial(order)

        is_even = g.all_of([_are_equal(weights[0], weight) for weight in weights[1:]])
        # The series is the better one if it is within the quotient's rounding.
        is_series = is_even & (g.equal(gap, 0.0) | (make("abs", series - quotient) < error))
        is_jump = ~is_even & (make("abs", gap) <= TIES[0] * largest(self.own.values))
        value = g.select(is_series, series, g.select(is_jump, math.nan, quotient))
        return value, g.select(is_series, g.add_all(read(self.derivative(order, True))), error)

    def validity(self, at: Sequence[Node]) -> Node:
        """NaN where the result needs a frame that is singular, and else 1."""
        margins = [g.read(self.own.margins, [i]) for i in at]
        if len(at) > 2:
            is_lost = [margin <= TIES[0] for margin in margins]
        else:
            local = self.derivative(0), self.derivative(1)
            is_flat = lambda i: g.all_of([g.equal(g.read(x, [i]), 0.0) for x in local])
            is_lost = [g.equal(margin, 0.0) & ~is_flat(i) for margin, i in zip(margins, at)]
        return g.select(g.any_of(is_lost), math.nan, g.ONE)


def _are_equal(a: Node, b: Node) -> Node:
    if a is b:
        return g.TRUE
    return make("abs", a - b) <= 16 * ROUNDING * make("abs", a)


def _sorted(positions: Sequence[Node]) -> list[Node]:
    at = list(positions)
    for last in range(len(at) - 1, 0, -1):
        for k in range(last):
            at[k], at[k + 1] = g.imin(at[k], at[k + 1]), g.imax(at[k], at[k + 1])
    return at
