"""What the routines are made of: polynomials, clamps, and products without rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.mathlib import coefficients
from symgrad.functions.mathlib.bits import bit_and, bits, from_bits
from symgrad.functions.table import apply
from symgrad.graph import Node, Operand

#: Adding this rounds a number to a whole one, which then stands in the lowest bits of the sum.
ROUNDER = 1.5 * 2.0**52


class Variant(NamedTuple):
    """Which version of a routine to build."""

    #: The arguments are float32 values, and the result will be rounded to one: within 1 ulp.
    single: bool
    #: `fma` rounds once. Otherwise it is a rounded product and a sum.
    fused: bool

    def fit(self, name: str) -> tuple[float, ...]:
        """The coefficients of a polynomial, from the constant term up."""
        return (coefficients.SINGLE if self.single else coefficients.DOUBLE)[name]

    def fraction(self, name: str, x: Node) -> tuple[Node, Node]:
        """The top and the bottom of a fitted quotient."""
        return horner(x, self.fit(f"{name} top")), horner(x, self.fit(f"{name} bottom"))

    def residual(self, a: Node, b: Node, c: Operand) -> Node:
        """`a*b + c` where the two nearly cancel, so that the product must not be rounded."""
        if self.fused:
            return fma(a, b, c)
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        return fma(a_low, b, fma(a_high, b_low, fma(a_high, b_high, c)))


def _halves(a: Node) -> tuple[Node, Node]:
    """The first 26 bits, and the rest."""
    high = from_bits(bit_and(bits(a), -(1 << 27)))
    return high, a - high


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    return apply("fma", a, b, c)


def absolute(a: Node) -> Node:
    return a if a.op == "abs" else apply("abs", a)


def copysign(a: Operand, sign: Node) -> Node:
    return apply("copysign", a, sign)


def at_most(a: Node, limit: float) -> Node:
    """NaN stays NaN."""
    return g.select(a > limit, limit, a)


def at_least(a: Node, limit: float) -> Node:
    """NaN stays NaN."""
    return g.select(a < limit, limit, a)


def horner(x: Node, terms: Sequence[float]) -> Node:
    total = g.real(terms[-1])
    for term in terms[-2::-1]:
        total = fma(total, x, term)
    return total


def even_odd(x: Node, terms: Sequence[float]) -> Node:
    """A polynomial as two chains of half the length. It is free where `x*x` is needed anyway."""
    square = x * x
    return fma(horner(square, terms[1::2]), x, horner(square, terms[::2]))


def polynomial(x: Node, terms: Sequence[float]) -> Node:
    """Two chains where that saves enough time, then a last step that keeps the error small."""
    if len(terms) < 7:
        return horner(x, terms)
    return fma(even_odd(x, terms[1:]), x, terms[0])
