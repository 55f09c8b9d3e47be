"""A value with the derivatives of another formula."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Shape
from symgrad.graph.companions import stopped
from symgrad.graph.routine import Cotangents, Leading, Through


def with_derivatives_of(formula: Node, value: Node, rank: int = 0) -> Node:
    """The value. The formula has its shape, and is not computed. The first axes are a batch."""
    return g.call(Redirect(), [stopped(value), formula], value.shape[:rank])[0]


def redirected(value: Node, formula: Node) -> Node:
    """A scalar with the derivatives of another, which has no other free indices."""
    indices = g.by_number(value.free)
    new, old = (g.array_over(indices, own) for own in (formula, value))
    # With all of them as a batch, it keeps the masks and the sparsity of an adjoint.
    return g.read(with_derivatives_of(new, old, len(indices)), indices)


def held(value: Node, rank: int) -> Node:
    """With no derivative. Unlike a stopped value it is no constant, whose zeros would annul NaN."""
    return with_derivatives_of(g.build(value.shape, g.ZERO), value, rank)


def known_to(order: int, x: Node) -> Node:
    """It is 0, and so are its derivatives by this scalar up to that order. Higher ones are NaN."""
    indices = g.by_number(x.free)
    array = g.array_over(indices, x)
    [zeros] = g.call(KnownTo(order), [g.build(array.shape, g.ZERO), array], array.shape)
    return g.read(zeros, indices)


@dataclass(frozen=True)
class Passing(Through):
    """A formula has computed its first operand, and is shown in its place."""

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


@dataclass(frozen=True)
class KnownTo(Passing):
    order: int
    name = "known_to"
    tags = ("known_to",)

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        slope = known_to(self.order - 1, operands[1]) if self.order else (1 + results[0]) * math.nan
        return [None, cotangents[0] * slope]


@dataclass(frozen=True)
class OfValues(Passing):
    """Only stored Functions have it."""

    formula: Node
    order: int = 0
    name = "of_eigenvalues"
    tags = ("of_eigenvalues",)

    def pullback(self, *_: Any) -> Cotangents:
        raise UnsupportedError(
            "To differentiate this stored Function, make it again from its code."
        )
