"""`erf`, `erfc` and `erfcx`, from erfc(a) = exp(-a*a) * erfcx(a) and a rational erfcx.

The exponential is the very one of their slope, so a gradient does not compute it again.
"""

from __future__ import annotations

from symgrad import graph as g
from symgrad.functions.mathlib import coefficients
from symgrad.functions.mathlib.arithmetic import (
    Variant,
    absolute,
    at_least,
    at_most,
    copysign,
    fma,
    polynomial,
)
from symgrad.functions.mathlib.coefficients import OVER_ROOT_PI, ROOT_PI
from symgrad.functions.mathlib.exponential import exp, exponential
from symgrad.graph import Node


def erf(x: Node, variant: Variant) -> Node:
    a, square = absolute(x), x * x
    top, bottom = variant.fraction("erf", at_most(a, coefficients.ERF_ONE))
    large = copysign(fma(exp(-square, variant), -(top / bottom), 1.0), x)
    return g.select(
        a < coefficients.ERF_SMALL, fma(x, polynomial(square, variant.fit("erf")), x), large
    )


class _Scaled:
    """erfcx(a) as (1 + bump)/line, with line = sqrt(pi)*a + 1.

    The bump is below 0.2, so the errors of its two long polynomials count for little, and what is
    lost in the division by the line can be recovered.
    """

    def __init__(self, a: Node, name: str, variant: Variant) -> None:
        self.variant = variant
        self.top, self.bottom = variant.fraction(name, a)
        self.line = fma(a, ROOT_PI, 1.0)
        self.line_low = variant.residual(a, g.real(ROOT_PI), 1.0 - self.line)
        self.denominator = self.bottom * self.line
        self.a = a

    def bump(self, inverse: Node) -> Node:
        """Given one over the `denominator`."""
        return (self.top * (self.a * self.line)) * inverse

    def over_line(self, inverse: Node, parts: list[Node], line_low: Node) -> Node:
        """(1 + sum(parts))/(line + line_low), with one step of Newton's method."""
        reciprocal = self.bottom * inverse
        rough = fma(g.add_all(parts), reciprocal, reciprocal)
        remainder = g.add_all([self.variant.residual(-rough, self.line, 1.0), *parts])
        return fma(fma(-rough, line_low, remainder), reciprocal, rough)


def erfc(x: Node, variant: Variant) -> Node:
    a, square = absolute(x), x * x
    e = exponential(-square, variant)
    if variant.single:
        top, bottom = variant.fraction("erfc", a)
        value = e.finish(fma(e.fraction, e.first, e.first) * (top / bottom))
    else:
        scaled = _Scaled(a, "erfc", variant)
        inverse = 1.0 / scaled.denominator
        bump = scaled.bump(inverse)
        # What the square lost scales the result, as a longer line would.
        line_low = fma(variant.residual(x, x, -square), scaled.line, scaled.line_low)
        parts = [e.head, fma(bump, e.fraction, bump + e.tail)]
        value = e.finish(scaled.over_line(inverse, parts, line_low) * e.first)
    return g.select(x < 0.0, 2.0 - value, value)


def erfcx(x: Node, variant: Variant) -> Node:
    # Far out the polynomials would overflow, and the one division gives 1/(sqrt(pi)*a) instead.
    a = absolute(x)
    large = a > coefficients.ERFCX_LARGE
    if variant.single:
        top, bottom = variant.fraction("erfcx", a)
        right = g.select(large, OVER_ROOT_PI, top) / g.select(large, a, bottom)
    else:
        scaled = _Scaled(a, "erfcx", variant)
        inverse = g.select(large, OVER_ROOT_PI, 1.0) / g.select(large, a, scaled.denominator)
        right = scaled.over_line(inverse, [scaled.bump(inverse)], scaled.line_low)
        right = g.select(large, inverse, right)
    return g.select(x < 0.0, _reflected(x, right, variant), right)


def _reflected(x: Node, right: Node, variant: Variant) -> Node:
    """2*exp(x*x) - erfcx(-x), for negative x."""
    x = at_least(at_most(x, 0.0), -27.0)
    square = x * x
    if variant.single:
        return fma(exp(square, variant), 2.0, -right)
    e = exponential(square, variant)
    lost = variant.residual(x, x, -square)
    twice = e.first + e.first
    small = fma(twice, fma(lost, e.fraction, lost), -right * e.over_second())
    return (twice + fma(twice, e.fraction, small)) * e.second
