"""`atan` and `atan2`: the nearest axis or diagonal, plus the arctangent of at most 1/2."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.functions.mathlib.arithmetic import Variant, absolute, copysign, fma, polynomial
from symgrad.functions.mathlib.bits import cold
from symgrad.functions.mathlib.coefficients import HALF_PI
from symgrad.graph import Node


def _turned(rise: Node, run: Node, raised: Node, steep: Node) -> tuple[Node, Node]:
    """The point, turned back by pi/4 if `raised` and by pi/2 if also `steep`, at some scale."""
    return (
        g.select(steep, 0.0, rise) - g.select(raised, run, 0.0),
        g.select(raised, rise, 0.0) + g.select(steep, 0.0, run),
    )


def _angle(eighths: Node, t: Node, variant: Variant) -> Node:
    """eighths*pi/4 + atan(t)."""
    square = t * t
    series = polynomial(square, variant.fit("atan"))
    if variant.single:
        rest = fma(t * square, series, t)
    else:
        rest = t + fma(t * square, series, eighths * (HALF_PI[1] / 2))
    return fma(eighths, HALF_PI[0] / 2, rest)


def atan(x: Node, variant: Variant) -> Node:
    a = absolute(x)
    raised, steep = a > 0.5, a > 2.0
    rise, run = _turned(a, g.ONE, raised, steep)
    eighths = g.select(steep, 2.0, g.select(raised, 1.0, 0.0))
    return copysign(_angle(eighths, rise / run, variant), x)


def atan2(y: Node, x: Node, variant: Variant) -> Node:
    a, b = absolute(y), absolute(x)
    raised, steep = a + a > b, a > b + b
    rise, run = _turned(a, b, raised, steep)
    # Left of the axis this takes off half a turn, and the sign of y then mirrors the angle.
    eighths = g.select(steep, 0.0, g.select(raised, -1.0, -2.0)) + copysign(2.0, x)
    angle = _angle(eighths, rise / g.select(g.equal(run, 0.0), 1.0, run), variant)
    return cold(a + b > 2.0**1023, copysign(angle, y), "atan2", y, x)
