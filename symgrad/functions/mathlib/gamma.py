"""`lgamma` and `digamma`: a rational function with the zeros taken out, then Stirling's series.

For positive arguments they are within 12 ulp, at the zeros too. Between the poles of `digamma` the
error is that small only beside the larger of 1 and log|x|. Both use the logarithm of |x|.
"""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import Variant, absolute, fma, horner
from symgrad.functions.mathlib.bits import cold
from symgrad.functions.mathlib.coefficients import DIGAMMA_ROOT, GAMMA_LARGE, STIRLING_OFFSET
from symgrad.functions.mathlib.logarithm import log
from symgrad.graph import Node


def lgamma(x: Node, variant: Variant) -> Node:
    """log|gamma(x)|."""
    a = absolute(x)
    logarithm, small, large = log(a, variant), a < 1.0, a >= GAMMA_LARGE
    u = g.select(small, a, a - 1.0)
    top, bottom = variant.fraction("lgamma", u)
    # One division serves both sides: far out it is 1/a.
    quotient = g.select(large, 1.0, top) / g.select(large, a, bottom)
    near = fma(fma(u, u - 1.0, 0.0), quotient, g.select(small, -logarithm, 0.0))
    series = fma(horner(quotient * quotient, variant.fit("stirling")), quotient, STIRLING_OFFSET)
    far = fma(a - 0.5, logarithm - 1.0, series)
    return cold(x < 0.0, g.select(large, far, near), "lgamma", x)


def digamma(x: Node, variant: Variant) -> Node:
    """For negative x this is digamma(1 + |x|) + pi*cot(pi*|x|)."""
    # The two terms cancel, so short polynomials would not do for float32 either.
    variant = variant._replace(single=False)
    a = absolute(x)
    negative, small, large = x < 0.0, x < 1.0, a >= GAMMA_LARGE
    u = g.select(small, a, a - 1.0)
    top, bottom = variant.fraction("digamma", u)
    quotient = g.select(large, 1.0, top) / g.select(large, a, bottom)
    near = ((u - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1]) * quotient
    series = horner(quotient * quotient, variant.fit("digamma far"))
    far = fma(fma(series, quotient, g.select(negative, 0.5, -0.5)), quotient, log(a, variant))

    r = a - g.select(a < 2.0**52, (a + 2.0**52) - 2.0**52, a)
    top, bottom = variant.fraction("reflection", r * r)
    top = g.select(negative, top, g.select(small, -1.0, 0.0))
    pole = top / g.select(negative, g.select(g.equal(r, 0.0), math.nan, r * bottom), x)
    return g.select(large, far, near) + pole
