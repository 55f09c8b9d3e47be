"""An inverse or a determinant as `formula()` shows it, without the factors of a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Leading


@dataclass(frozen=True)
class MatrixFunction(g.Routine):
    function: Literal["inv", "det"]
    display = "inline"

    @property
    def name(self) -> str:
        return self.function

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0] if self.name == "inv" else ())]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return [getattr(np.linalg, self.name)(*operands)]

    def pullback(self, *_: Any) -> Sequence[Node | None]:
        raise NotImplementedError("a formula is only shown")


def shown_det(a: Node, batch: Shape, leading: Sequence[int]) -> Node:
    """As a formula in the axes of the batch."""
    [det] = g.call(MatrixFunction("det"), [a], a.shape[:-2])
    return g.read(det, [g.axes(batch)[axis] for axis in leading])


def shown_cofactors(operands: Sequence[Node], batch: Shape, leading: Leading) -> Node:
    """A derivative of det along the other operands: det times a minor of the inverse."""
    a, n = operands[0], operands[0].shape[-1]
    [inverse] = g.call(MatrixFunction("inv"), [a], a.shape[:-2])
    axes = g.axes((*batch, *[n] * (2 * len(operands))))
    places = [[axes[axis] for axis in own] for own in leading]
    pairs = list(zip(axes[len(batch) :: 2], axes[len(batch) + 1 :: 2]))
    along = [g.read(d, (*at, *pair)) for d, at, pair in zip(operands[1:], places[1:], pairs[1:])]
    terms = []
    for order in itertools.permutations(range(len(pairs))):
        sign = (-1) ** sum(p > q for p, q in itertools.combinations(order, 2))
        own = [g.read(inverse, (*places[0], pairs[p][1], pairs[q][0])) for p, q in enumerate(order)]
        term = math.prod([*own, *along], start=g.real(sign))
        terms.append(g.reduce("sum", axes[len(batch) + 2 :], term))
    return g.build((*batch, n, n), shown_det(a, batch, leading[0]) * g.add_all(terms))


def shown_solve(a: Node, b: Node, batch: Shape, leading: Leading, transpose: bool) -> Node:
    """The inverse of `a`, or of its transpose, times each row of `b`."""
    [inverse] = g.call(MatrixFunction("inv"), [a], a.shape[:-2])
    shape = (*batch, *b.shape[-2:])
    *at, row, i, j = g.axes((*shape, shape[-1]))
    matrix, side = ([at[axis] for axis in own] for own in leading)
    entry = g.read(inverse, (*matrix, *((j, i) if transpose else (i, j))))
    return g.build(shape, g.reduce("sum", [j], entry * g.read(b, (*side, row, j))))
