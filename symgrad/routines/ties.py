"""What `eigh` and `svd` share: vectors that have no derivative where their values tie.

A formula that treats tied vectors alike is smooth there all the same. `derive.spectra` finds such
formulas, and differentiates them in a `Basis`. Any other use of the results is `guarded`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import except_at, order_in
from symgrad.functions.reals import by_precision
from symgrad.graph import Node
from symgrad.routines.redirect import known_to, redirected, with_derivatives_of

#: Gaps, relative to the largest value. The k-th derivative of a vector has an error of about
#: ε/gap**k, so below these it would have fewer than 5 digits, or 3 in single precision.
TIES = by_precision(2e-9, 1e-4), by_precision(1e-5, 1e-2), by_precision(3e-4, 5e-2)
#: How far rounding moves the values, relative to the largest.
_NOISE = by_precision(2.0**-46, 2.0**-19)


class Basis(NamedTuple):
    """The matrix as `left @ middle @ right.T`, in frames that stay smooth at a tie."""

    values: Node
    #: For each result that holds vectors, a frame that has the same value.
    frames: dict[Node, Node]
    #: Symmetric, and diagonal at this point.
    middle: Node
    #: For each value, how far the frames are from being singular, relative to the largest.
    margins: Node
    #: How often it has each value in a row. A complex matrix is a real one of twice the size.
    copies: int = 1


@dataclass(frozen=True)
class Decomposition(g.Routine):
    """Of one matrix. In these methods, the arrays may lead with a batch."""

    #: Whether `derive.spectra` has guarded all that the formula does with its results.
    is_guarded: bool = field(default=False, kw_only=True)

    @abstractmethod
    def basis(self, operands: Sequence[Node], results: Sequence[Node]) -> Basis: ...

    @abstractmethod
    def guards(self, results: Sequence[Node], earlier: int = 0) -> dict[Node, Node]:
        """The vectors, `guarded`. The first `earlier` derivatives are not taken of them."""


def largest(values: Node) -> Node:
    """The largest magnitude among sorted values, as a formula in the axes of the batch."""
    *at, _ = g.axes(values.shape)
    ends = [make("abs", g.read(values, [*at, k])) for k in (0, values.shape[-1] - 1)]
    return make("maximum", *ends)


def relative_gap(value: Node, earlier: int) -> Node:
    """That of `TIES` for the order of the derivative that is computed, by what moves the value."""
    order = order_in(value) - earlier
    return g.select(order < 2, TIES[0], g.select(order < 3, *TIES[1:]))


def tolerance(values: Node, earlier: int) -> Node:
    """The gap up to which sorted values count as tied."""
    return relative_gap(g.read(values, [*g.axes(values.shape[:-1]), 0]), earlier) * largest(values)


def is_tied(values: Node, earlier: int) -> Node:
    """Whether each of the sorted values is too close to a neighbour."""
    *at, k = g.axes(values.shape)
    gap = lambda j: make("abs", g.stop(g.read(values, [*at, j]) - g.element(values)))
    limit, last = tolerance(values, earlier), values.shape[-1] - 1
    before, after = gap(g.imax(k - 1, 0)) <= limit, gap(g.imin(k + 1, last)) <= limit
    return g.build(values.shape, ((k > 0) & before) | ((k < last) & after))


def are_tied(a: Node, b: Node, scale: Node) -> Node:
    """Whether only rounding parts two values. The small ones of a graded matrix may be exact."""
    return make("abs", a - b) <= make("minimum", _NOISE * scale, TIES[0] * make("abs", a))


def shared(weights: Node, values: Node) -> Node:
    """A weight for each value, shared equally among tied ones, as the slope of `max` is."""
    i, j = g.axes(values.shape * 2)
    is_tie = g.equal(i, j) | are_tied(g.read(values, [i]), g.read(values, [j]), largest(values))
    total = lambda x: g.reduce("sum", [j], g.select(is_tie, x, g.ZERO))
    mean = total(g.read(weights, [j])) / total(g.ONE)
    return g.build(values.shape, except_at(total(g.ONE) > 1, mean, g.element(weights)))


def guarded_values(values: Node) -> Node:
    """The same values. Tied ones have NaN for a second derivative, wherever they are used."""
    value, is_lost = g.element(values), g.element(is_tied(values, 1))
    formula = value + g.select(is_lost, known_to(1, value), g.ZERO)
    return g.build(values.shape, redirected(value, formula))


def guarded(vectors: Node, is_lost: Node) -> Node:
    """The same columns. Those that are lost have NaN for a derivative, wherever they are used."""
    *at, _, k = g.axes(vectors.shape)
    spoiled = g.build(vectors.shape, g.element(vectors) * math.nan)
    lost = with_derivatives_of(spoiled, vectors, len(at))
    value = g.select(g.read(is_lost, [*at, k]), g.element(lost), g.element(vectors))
    return g.build(vectors.shape, value)
