"""The parts of the complex root and logarithm. As rows, their branches are not taken for kinks."""

from __future__ import annotations

import sympy as sp

from symgrad import graph as g
from symgrad.functions.reals import HALF
from symgrad.functions.steps import is_infinite
from symgrad.functions.table import declare, make, unsafe
from symgrad.graph import Node


def _root(x: Node, y: Node) -> tuple[Node, Node]:
    length = make("hypot", x, y)
    half = g.select(
        length < 1, HALF * (length + make("abs", x)), HALF * length + HALF * make("abs", x)
    )
    larger = make("sqrt", half)
    smaller = make("abs", y) / (2 * g.select(g.equal(larger, 0) | is_infinite(y), 1, larger))
    return g.select(x < 0, smaller, larger), make("copysign", g.select(x < 0, larger, smaller), y)


def _root_slope(x: Node, y: Node, is_along: bool) -> Node:
    """A part of 1/(2*sqrt(z)), but for its sign."""
    return HALF * make("root_real" if is_along else "root_imag", x, y) / make("hypot", x, y)


def _polar_root(turn: type[sp.Function]) -> object:
    return lambda x, y: (x**2 + y**2) ** sp.Rational(1, 4) * turn(sp.atan2(y, x) / 2)


row = declare("root_real", _polar_root(sp.cos), compute=lambda x, y: _root(x, y)[0])
row.slopes[0] = unsafe("cancels on the cut", lambda f, x, y: _root_slope(x, y, True))
row.slopes[1] = unsafe("overflows", lambda f, x, y: _root_slope(x, y, False))
row = declare("root_imag", _polar_root(sp.sin), compute=lambda x, y: _root(x, y)[1])
row.slopes[0] = unsafe("overflows", lambda f, x, y: -_root_slope(x, y, False))
row.slopes[1] = unsafe("cancels on the cut", lambda f, x, y: _root_slope(x, y, True))


def _log_modulus(x: Node, y: Node) -> Node:
    length = make("hypot", x, y)
    a, b = (make(name, make("abs", x), make("abs", y)) for name in ("maximum", "minimum"))
    # Near 1, the digits that the length has lost are put back.
    excess = (a - 1) * (a + 1) + b * b
    lost = (excess - (length - 1) * (length + 1)) / (2 * length * length)
    return make("log", length) + g.select(make("abs", excess) < 0.5, lost, 0)


declare(
    "log_modulus",
    lambda x, y: sp.log(x**2 + y**2) / 2,
    compute=_log_modulus,
    in_terms_of="atan2_slope",
)
