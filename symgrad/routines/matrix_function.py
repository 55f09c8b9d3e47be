"""An inverse or a determinant as `formula()` shows it, without the factors of a kernel."""

from __future__ import annotations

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


def shown_solve(a: Node, b: Node, batch: Shape, leading: Leading, transpose: bool) -> Node:
    """The inverse of `a`, or of its transpose, times each row of `b`."""
    [inverse] = g.call(MatrixFunction("inv"), [a], a.shape[:-2])
    shape = (*batch, *b.shape[-2:])
    *at, row, i, j = g.axes((*shape, shape[-1]))
    matrix, side = ([at[axis] for axis in own] for own in leading)
    entry = g.read(inverse, (*matrix, *((j, i) if transpose else (i, j))))
    return g.build(shape, g.reduce("sum", [j], entry * g.read(b, (*side, row, j))))
