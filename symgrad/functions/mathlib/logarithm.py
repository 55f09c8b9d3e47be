"""`log` and `log1p`, from x = 2**k * m with m between sqrt(1/2) and sqrt(2).

With f = m - 1 and s = f/(m + 1), log(m) is 2*atanh(s), whose series is short. For float32 a series
in f is short enough, and saves the division.
"""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import (
    Variant,
    absolute,
    copysign,
    even_odd,
    fma,
    polynomial,
)
from symgrad.functions.mathlib.bits import (
    BIAS,
    EXPONENT,
    FRACTION,
    bit_and,
    bits,
    exponent_field,
    from_bits,
    pattern,
)
from symgrad.functions.mathlib.coefficients import LN2, LN2_HIGH, LN2_LOW
from symgrad.graph import Node

_LOWEST = pattern(math.sqrt(0.5))


class Reduced(NamedTuple):
    """All are finite, whatever the argument was."""

    k: Node
    f: Node
    s: Node
    #: An integer whose exponent field is that of 2**k.
    shifted: Node


def _reduce(x: Node, bias: Node | float = 2.0**52 + BIAS) -> Reduced:
    shifted = bits(x) + (pattern(1.0) - _LOWEST)
    k = exponent_field(shifted) - bias
    m = from_bits(bit_and(shifted, FRACTION) + _LOWEST)
    return Reduced(k, m - 1.0, (m - 1.0) / (m + 1.0), shifted)


def reduce_magnitude(x: Node, variant: Variant) -> Reduced:
    """The reduction of |x|, which may be subnormal. `log` and `pow` share it."""
    a = absolute(x)
    if variant.single:
        return _reduce(a)
    subnormal = a < sys.float_info.min
    bias = 2.0**52 + BIAS
    return _reduce(g.select(subnormal, a * 2.0**54, a), g.select(subnormal, bias + 54, bias))


def log_by_series(k: Node, f: Node, terms: tuple[float, ...]) -> Node:
    return fma(k, LN2, fma(f * f, even_odd(f, terms), f))


def _deficit(reduced: Reduced, variant: Variant) -> Node:
    """log(m) is f - s*deficit. The exact f leads, so the rounding of s counts for little."""
    square = reduced.s * reduced.s
    return fma(-square, polynomial(square, variant.fit("log")), reduced.f)


def _plus_octaves(k: Node, value: Node, variant: Variant) -> Node:
    if variant.fused:
        return fma(k, LN2, value)
    return fma(k, LN2_HIGH, fma(k, LN2_LOW, value))


def _within_domain(x: Node, value: Node) -> Node:
    """log(x), given its value for positive finite x."""
    outside = g.select(g.equal(x, 0.0), -math.inf, math.nan)
    return g.select(x > 0.0, g.select(x < math.inf, value, x), outside)


def log(x: Node, variant: Variant) -> Node:
    k, f, s, _ = reduced = reduce_magnitude(x, variant)
    if variant.single:
        return _within_domain(x, log_by_series(k, f, variant.fit("log")))
    return _within_domain(x, _plus_octaves(k, fma(-s, _deficit(reduced, variant), f), variant))


def log1p(x: Node, variant: Variant) -> Node:
    total = x + 1.0
    k, f, s, shifted = reduced = _reduce(total)
    if variant.single:
        value = log_by_series(k, g.select(g.equal(k, 0.0), x, f), variant.fit("log"))
    else:
        # What the sum lost, over the sum: 1/m is near 1 - 2s. A tiny x is all lost, so it is never
        # squared, which would underflow.
        lost = x - (total - 1.0)
        scale = from_bits(pattern(1.0) + pattern(2.0) - bit_and(shifted, EXPONENT))
        rest = fma(-s, _deficit(reduced, variant), (lost * scale) * (0.5 - s))
        value = _plus_octaves(k, f + rest, variant)
    return _within_domain(total, copysign(value, x))
