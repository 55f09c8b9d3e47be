"""`sin`, `cos` and `tan`, from x = k*pi/2 + r with a whole k and |r| <= pi/4."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import ROUNDER, Variant, absolute, fma, horner, polynomial
from symgrad.functions.mathlib.bits import bit_and, bits, cold, flip_sign, shift_left
from symgrad.functions.mathlib.coefficients import HALF_PI, HALF_PI_SHORT, HALF_PI_SHORT_SINGLE
from symgrad.graph import Node


class _Reduced(NamedTuple):
    k: Node
    r: Node
    even: Node
    #: An integer whose top two bits are k modulo 4.
    quadrant: Node
    #: Where the words of pi/2 do not suffice, and the C library takes over.
    huge: Node


def _words(variant: Variant) -> tuple[float, ...]:
    """pi/2 as a sum. Unless `fma` is fused the words are short, so that k times one is exact."""
    if variant.fused:
        return HALF_PI[:2] if variant.single else HALF_PI
    return HALF_PI_SHORT_SINGLE if variant.single else HALF_PI_SHORT


def _subtract(x: Node, k: Node, words: Sequence[float]) -> Node:
    for word in words:
        x = fma(k, -word, x)
    return x


def _reduce(x: Node, variant: Variant) -> _Reduced:
    rounded = fma(x, 2 / math.pi, ROUNDER)
    k = rounded - ROUNDER
    return _Reduced(
        k,
        _subtract(x, k, _words(variant)),
        even=g.equal(bit_and(bits(rounded), 1), 0),
        quadrant=shift_left(bits(rounded), 62),
        huge=absolute(x) > (2.0**40 if variant.fused else 2.0**22),
    )


def _sine_and_cosine(r: Node, variant: Variant) -> tuple[Node, Node]:
    square = r * r
    # Adding 0 makes a product of -0 positive, and that lets sin(-0) keep its sign.
    sine = fma(r, fma(square, horner(square, variant.fit("sin")), 0.0), r)
    return sine, fma(square, horner(square, variant.fit("cos")), 1.0)


def sin(x: Node, variant: Variant) -> Node:
    _, r, even, quadrant, huge = _reduce(x, variant)
    sine, cosine = _sine_and_cosine(r, variant)
    return cold(huge, flip_sign(g.select(even, sine, cosine), quadrant), "sin", x)


def cos(x: Node, variant: Variant) -> Node:
    _, r, even, quadrant, huge = _reduce(x, variant)
    sine, cosine = _sine_and_cosine(r, variant)
    return cold(huge, flip_sign(g.select(even, cosine, sine), quadrant + (1 << 62)), "cos", x)


def tan(x: Node, variant: Variant) -> Node:
    k, r, even, _, huge = _reduce(x, variant)
    if variant.single:
        sine, cosine = _sine_and_cosine(r, variant)
        return cold(huge, g.select(even, sine, -cosine) / g.select(even, cosine, sine), "tan", x)
    # With r*cot(r) = 1 + e, tan(r) is r - r*e/(1 + e) and -cot(r) is -1/r - e/r.
    square = r * r
    excess = square * polynomial(square, variant.fit("cot"))
    inverse = 1.0 / g.select(even, excess + 1.0, -r)
    head = g.select(even, r, inverse)
    tail = g.select(even, -r * excess, excess) * inverse
    rough = head + tail
    value = head + fma(_lost(x, k, r, variant), fma(rough, rough, 1.0), tail)
    return cold(huge, g.select(g.equal(x, 0.0), x, value), "tan", x)


def _lost(x: Node, k: Node, r: Node, variant: Variant) -> Node:
    """x - k*pi/2 - r, which the slope of tan would magnify too much."""
    *leading, middle, last = _words(variant)
    exact = _subtract(x, k, leading)
    product = k * middle
    difference = exact - product
    error = (exact - difference) - product
    if variant.fused:
        error = error - fma(k, middle, -product)
    return (difference - r) + fma(k, -last, error)
