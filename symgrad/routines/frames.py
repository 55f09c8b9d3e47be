"""The singular vectors without their turning among themselves, which is what a tie makes infinite.

A matrix is `left @ middle @ right.T`. The frames have orthonormal columns, and move no more than it
takes to keep the middle symmetric: they turn by opposite angles. So `left @ right.T` is the polar
factor, and the middle has the singular values as its eigenvalues. A formula that is the same for
any choice of tied vectors has the right derivatives through these, of every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped, stopped
from symgrad.graph.routine import Cotangents, Leading
from symgrad.routines.matrices import (
    diagonal_matrix,
    matmul,
    negated,
    off_diagonal,
    summed,
    transposed,
)
from symgrad.routines.redirect import Passing


def turn(vectors: Node, cotangent: Node | None) -> Node:
    """The cotangent of the angles by which orthonormal columns turn among themselves."""
    if cotangent is None:
        return g.build(vectors.shape[1:] * 2, g.ZERO)
    product = matmul(transposed(vectors), cotangent)
    return mapped(lambda x, y: (x - y) / 2, product, transposed(product))


def outside(vectors: Node, cotangent: Node) -> Node:
    """The part of a cotangent that is orthogonal to the columns."""
    return mapped(g.sub, cotangent, matmul(vectors, matmul(transposed(vectors), cotangent)))


@dataclass(frozen=True)
class Frames(g.Routine):
    """Given a matrix and its `u`, values and `v`: the left and right frames, and the middle."""

    name = "frames"
    tags = ("svd.frames",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[1]), (g.REAL, shapes[3]), (g.REAL, shapes[2] * 2)]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        _, u, values, v = operands
        return u, v, values[..., None] * np.eye(values.shape[-1])

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        (left, right, middle), (of_left, of_right, of_middle) = results, cotangents
        inner = []
        if of_middle:
            inner.append(mapped(lambda x, y: (x + y) / 2, of_middle, transposed(of_middle)))
        if of_left or of_right:
            angles = off_diagonal(mapped(g.sub, turn(left, of_left), turn(right, of_right)))
            inner.append(_divided(angles, middle, operands[2], both=True))
        terms = [matmul(matmul(left, summed(inner)), transposed(right))]
        for side, (own, other) in enumerate([(left, right), (right, left)]):
            if cotangents[side] and own.shape[0] is not own.shape[1]:
                top = outside(own, cotangents[side])
                top = mapped(lambda x, own=own: g.select(own.shape[0] > own.shape[1], x, 0), top)
                term = matmul(_divided(top, middle, operands[2], both=False), transposed(other))
                terms.append(transposed(term) if side else term)
        return [summed(terms), None, None, None]

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node]:
        return [operands[1], operands[3], diagonal_matrix(operands[2])]

    def shown(
        self, operands: Sequence[Node], batch: Shape, leading: Leading
    ) -> Sequence[Node] | None:
        is_whole = all(len(own) == len(batch) for own in leading)
        return self.unrolled(operands, batch) if is_whole else None


def _divided(top: Node, middle: Node, values: Node, both: bool) -> Node:
    i, j = g.axes(top.shape)
    divisor = g.read(values, [j]) + g.read(values, [i]) if both else g.read(values, [j])
    # Where a vector whose value is 0 matters, `routines.spectral` makes the result NaN.
    x = g.build(top.shape, g.select(g.equal(divisor, 0.0), g.ZERO, g.element(top) / divisor))
    return g.call(OverMiddle(both), [stopped(x), top, middle, values])[0]


@dataclass(frozen=True)
class OverMiddle(Passing):
    """The `x` with `x @ middle == top`, given itself, `top`, the middle and its diagonal."""

    #: Whether it is `middle @ x + x @ middle == top` instead.
    both: bool = False
    name = "over_middle"
    tags = ("svd.over_middle",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        back, x = _divided(cotangents[0], operands[2], operands[3], self.both), results[0]
        terms = [matmul(transposed(x), back)] + ([matmul(back, transposed(x))] if self.both else [])
        return [None, back, negated(summed(terms)), None]
