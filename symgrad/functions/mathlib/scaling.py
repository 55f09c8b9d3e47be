"""A number's binary exponent, and its product with a power of two, which is exact."""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import ROUNDER, Variant, absolute, fma
from symgrad.functions.mathlib.bits import BIAS, bits, exponent_field, power_of_two
from symgrad.graph import Node

#: Times a power beyond this, every number is 0 or infinite.
_FARTHEST = 2100.0


def exponent(x: Node, _: Variant) -> Node:
    """`floor(log2(abs(x)))`, and 0 where that is not finite."""
    size = absolute(x)
    is_subnormal = size < 2.0**-1022
    field = exponent_field(bits(size * g.select(is_subnormal, 2.0**64, 1.0)))
    bias = g.select(is_subnormal, 2.0**52 + BIAS + 64, 2.0**52 + BIAS)
    return g.select((size > 0) & (size < math.inf), field - bias, 0.0)


def scaled(x: Node, k: Node, _: Variant) -> Node:
    """`x*2**k` for a whole k, in three steps, since the power may be out of range."""
    k = g.select(k < -_FARTHEST, -_FARTHEST, g.select(k > _FARTHEST, _FARTHEST, k))
    third = fma(k, 1 / 3, ROUNDER) - ROUNDER
    first, last = (power_of_two(n + (ROUNDER + BIAS)) for n in (third, fma(third, -2.0, k)))
    return x * first * first * last
