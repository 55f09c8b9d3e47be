"""`pow`, as exp(y*log|x|), with the special cases of C99.

The product reaches 745, and its absolute error is the result's relative one, so the logarithm is
carried in two words.
"""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import (
    Variant,
    absolute,
    at_least,
    at_most,
    fma,
    polynomial,
)
from symgrad.functions.mathlib.bits import bit_and, bits, flip_sign, shift_left
from symgrad.functions.mathlib.coefficients import LN2_HIGH, LN2_LOW
from symgrad.functions.mathlib.exponential import exp, exponential
from symgrad.functions.mathlib.logarithm import Reduced, log_by_series, reduce_magnitude
from symgrad.graph import Node


def power(x: Node, y: Node, variant: Variant) -> Node:
    # Beyond this every exponent is even and acts like infinity, but it gives 0 times log(1).
    y = at_least(at_most(y, 2.0**64), -(2.0**64))
    reduced = reduce_magnitude(x, variant)
    if variant.single:
        high = log_by_series(reduced.k, reduced.f, variant.fit("pow"))
    else:
        high, low = _long_log(reduced, variant)
    a = absolute(x)
    product = y * g.select(g.equal(a, 0.0), -math.inf, g.select(a < math.inf, high, a))
    if variant.single:
        value = exp(product, variant)
    else:
        value = _long_exp(product, fma(y, low, variant.residual(y, high, -product)), variant)
    return g.select(g.equal(x, 1.0) | g.equal(y, 0.0), 1.0, _with_sign(value, x, y))


def _long_exp(high: Node, low: Node, variant: Variant) -> Node:
    """exp(high + low), with so little error before the last rounding that 10**3 is 1000."""
    e = exponential(high, variant, g.select(absolute(high) < 746.0, low, 0.0))
    lead = e.head + 1.0
    return e.finish((lead + (((1.0 - lead) + e.head) + e.tail)) * e.first)


def _long_log(reduced: Reduced, variant: Variant) -> tuple[Node, Node]:
    """k*log(2) + 2s + s**3 * (2/3 + ...) as a sum of two words, good to about 64 bits."""
    k, f, s, _ = reduced
    residual = variant.residual
    lead, lead_low, *terms = variant.fit("pow")
    twice, square = s + s, s * s
    cube = square * s
    cube_low = fma(residual(s, s, -square), s, residual(square, s, -cube))
    series = polynomial(square, terms)
    factor = fma(square, series, lead)
    factor_low = residual(square, series, lead - factor) + lead_low
    log_m = fma(cube, factor, twice)
    high = fma(k, LN2_HIGH, log_m)

    # The rounding of s changes the logarithm by the division's remainder over 1 + s.
    remainder = residual(-s, f, f - twice)
    remainder = fma(-remainder, s, remainder)
    low = fma(remainder, fma(square, square, square), remainder)
    low = fma(cube, factor_low, fma(cube_low, factor, fma(k, LN2_LOW, low)))
    return high, (low + residual(cube, factor, twice - log_m)) + (fma(k, LN2_HIGH, -high) + log_m)


def _with_sign(value: Node, x: Node, y: Node) -> Node:
    """x**y from |x|**y. Most of this depends on y alone, and so usually leaves the loop."""
    size = absolute(y)
    large = size >= 2.0**52
    rounded = g.select(large, at_most(size, 2.0**53), size + 2.0**52)
    whole = large | g.equal(rounded - 2.0**52, size)
    odd = g.select(whole, shift_left(bits(rounded), 63), 0)
    undefined = ~whole & (x < 0.0) & (x > -math.inf)
    return g.select(undefined, math.nan, flip_sign(value, bit_and(odd, bits(x))))
