"""A number's binary exponent, and its product with a power of two, which is exact."""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import ROUNDER, Variant, absolute, fma
from symgrad.functions.mathlib.bits import (
    BIAS,
    FRACTION_BITS,
    bit_or,
    bits,
    from_bits,
    pattern,
    shift_left,
    shift_right,
)
from symgrad.graph import Node

#: Times a power beyond this, every number is 0 or infinite.
_FARTHEST = 2100.0


def exponent(x: Node, _: Variant) -> Node:
    """`floor(log2(abs(x)))`, and 0 where that is not finite."""
    size = absolute(x)
    is_subnormal = size < 2.0**-1022
    field = shift_right(bits(size * g.select(is_subnormal, 2.0**64, 1.0)), FRACTION_BITS)
    bias = g.select(is_subnormal, 2.0**52 + BIAS + 64, 2.0**52 + BIAS)
    k = from_bits(bit_or(field, pattern(2.0**52))) - bias
    return g.select((size > 0) & (size < math.inf), k, 0.0)


def scaled(x: Node, k: Node, _: Variant) -> Node:
    """`x*2**k` for a whole k, in three steps, since the power may be out of range."""
    k = g.select(k < -_FARTHEST, -_FARTHEST, g.select(k > _FARTHEST, _FARTHEST, k))
    third = fma(k, 1 / 3, ROUNDER) - ROUNDER
    first, last = (
        from_bits(shift_left(bits(n + (ROUNDER + BIAS)), FRACTION_BITS))
        for n in (third, fma(third, -2.0, k))
    )
    return x * first * first * last
