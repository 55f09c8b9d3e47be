"""`exp` and `expm1`, from x = k*log(2) + r with a whole k and |r| <= log(2)/2."""

from __future__ import annotations

from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import ROUNDER, Variant, at_most, copysign, even_odd, fma
from symgrad.functions.mathlib.bits import (
    BIAS,
    EXPONENT,
    FRACTION_BITS,
    bit_and,
    bits,
    from_bits,
    pattern,
    power_of_two,
    shift_left,
)
from symgrad.functions.mathlib.coefficients import LN2, LN2_HIGH, LN2_LOW
from symgrad.graph import Node


class Exponential(NamedTuple):
    """exp(x) = (1 + fraction) * first * second, or 0 where it `vanishes`."""

    vanishes: Node
    #: expm1(r), and the same as a sum whose `head` has no rounding error.
    fraction: Node
    head: Node
    tail: Node
    #: 2**k in two factors, since it may be out of range where the result is not.
    first: Node
    second: Node

    def finish(self, value: Node) -> Node:
        """The result, from a value that has been multiplied by `first`."""
        return g.select(self.vanishes, 0.0, value * self.second)

    def over_second(self) -> Node:
        """`1/second`, without a division."""
        return from_bits(2 * pattern(1.0) - bits(self.second))


def exponential(x: Node, variant: Variant, extra: Node | None = None) -> Exponential:
    """The parts of exp(x + extra), where `extra` is too small to change k."""
    lowest, highest = (-103.98, 89.0) if variant.single else (-745.14, 710.0)
    # A product that underflows is very slow on Intel, so those lanes compute exp(0) instead.
    vanishes = x < lowest
    x = g.select(vanishes, 0.0, at_most(x, highest))
    if variant.single:
        k, first = _whole_part(x, 1 / LN2)
        r = fma(k, -LN2, x)
        head, low, second = r, g.ZERO, g.ONE
    else:
        rounder = ROUNDER + 2 * BIAS
        rounded = fma(x, 1 / LN2, rounder)
        k = rounded - rounder
        half = bit_and(shift_left(bits(rounded), FRACTION_BITS - 1), EXPONENT)
        first, second = from_bits(shift_left(bits(rounded), FRACTION_BITS) - half), from_bits(half)
        head = fma(k, -LN2_HIGH, x)
        low = k * -LN2_LOW if extra is None else fma(k, -LN2_LOW, extra)
        r = fma(k, -LN2_LOW, head) if extra is None else head + low
    curve = even_odd(r, variant.fit("expm1"))
    return Exponential(vanishes, fma(r * r, curve, r), head, fma(r * r, curve, low), first, second)


def _whole_part(x: Node, factor: float) -> tuple[Node, Node]:
    """The whole number k nearest to `x*factor`, and 2**k, which must be in range."""
    rounded = fma(x, factor, ROUNDER + BIAS)
    return rounded - (ROUNDER + BIAS), power_of_two(rounded)


def exp(x: Node, variant: Variant) -> Node:
    e = exponential(x, variant)
    return e.finish(fma(e.fraction, e.first, e.first))


def expm1(x: Node, variant: Variant) -> Node:
    e = exponential(x, variant)
    if variant.single:
        value = fma(e.first, e.fraction, e.first - 1.0)
    else:
        value = fma(e.first, e.tail, fma(e.first, e.head, e.first - e.over_second())) * e.second
    return g.select(e.vanishes, -1.0, copysign(value, x))
