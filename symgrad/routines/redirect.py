"""A value with the derivatives of another formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, Leading
from symgrad.routines.matrices import stopped


def with_derivatives_of(formula: Node, value: Node, rank: int = 0) -> Node:
    """The value. The formula has its shape, and is not computed. The first axes are a batch."""
    return g.call(Redirect(), [stopped(value), formula], value.shape[:rank])[0]


@dataclass(frozen=True)
class Passing(g.Routine):
    """Its result is its first operand, which a formula has computed. It has a rule of its own."""

    passes_through = True

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return [operands[0]]

    def shown(self, operands: Sequence[Node], batch: Shape, leading: Leading) -> Sequence[Node]:
        shape = (*batch, *operands[0].shape[len(leading[0]) :])
        at = g.axes(shape)
        value = g.peek(g.read(operands[0], [*(at[k] for k in leading[0]), *at[len(batch) :]]))
        return [g.build(shape, value.args[0] if value.op is g.Op.STOP else value)]


@dataclass(frozen=True)
class Redirect(Passing):
    name = "redirect"
    tags = ("redirect",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        return [None, cotangents[0]]
