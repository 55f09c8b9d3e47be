"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

import sympy as sp

from symgrad import graph as g
from symgrad.functions.reals import by_precision
from symgrad.functions.table import declare, make, slower, unsafe
from symgrad.functions.trigonometric import cathetus
from symgrad.graph import Node


def _sinh_cosh(x: Node) -> tuple[Node, Node]:
    """Both from one exponential, which is taken of |x|/2 where it would overflow before they do."""
    a = make("abs", x)
    huge = a > by_precision(709, 88)
    m = make("expm1", g.select(huge, 0.5 * a, a))
    far, part = 0.5 * m * m, m / (m + 1)
    sinh = make("copysign", g.select(huge, far, 0.5 * (m + part)), x)
    return sinh, g.select(huge, far, 1 + 0.5 * m * part)


declare("sinh", sp.sinh, "sp.sinh np.sinh", compute=lambda x: _sinh_cosh(x)[0])
declare("cosh", sp.cosh, "sp.cosh np.cosh", compute=lambda x: _sinh_cosh(x)[1])


def _tanh_parts(x: Node) -> tuple[Node, Node]:
    """exp(2*|x|) - 1 and 1/(exp(2*|x|) + 1): tanh and its slope need nothing else that is slow."""
    m = make("expm1", 2 * make("abs", x))
    return m, 1 / (m + 2)


def _tanh(x: Node) -> Node:
    m, r = _tanh_parts(x)
    rough = make("rounded", m * r)
    # The remainder of m/(m + 2) takes out the rounding of r and of m + 2.
    polished = rough + r * make("fma", -rough, m, m - 2 * rough)
    return make("copysign", g.select(m < 2, polished, 1 - 2 * r), x)


def _sech_squared(x: Node) -> Node:
    _, r = _tanh_parts(x)
    return 4 * r * (1 - r)


declare("tanh", sp.tanh, "sp.tanh np.tanh", compute=_tanh, in_terms_of="tanh_slope")
row = declare("tanh_slope", lambda x: 1 - sp.tanh(x) ** 2, compute=_sech_squared)
row.slopes[0] = slower("5 ms of a first call", lambda f, x: -2 * f * make("tanh", x))
declare(
    "one_plus_tanh",
    lambda x: 1 + sp.tanh(x),
    compute=lambda x: 2 * g.select(x < 0, _tanh_parts(x)[1], 1 - _tanh_parts(x)[1]),
    in_terms_of="tanh_slope",
)
row = declare("coth", sp.coth, "sp.coth", compute=lambda x: 1 / make("tanh", x))
row.slopes[0] = unsafe("its slope is 0*inf beyond 710", lambda f, x: -g.powi(make("csch", x), 2))
declare("sech", sp.sech, "sp.sech", compute=lambda x: 1 / make("cosh", x))
declare("csch", sp.csch, "sp.csch", compute=lambda x: 1 / make("sinh", x))

#: Beyond this, x**2 + 1 and x**2 - 1 round to x**2, which float32 can still hold.
_LARGE = 2.0**28


def _area(a: Node, excess: Node) -> Node:
    """log(1 + excess), which tends to log(2*a)."""
    large = a > _LARGE
    return make("log1p", g.select(large, a - 1, excess)) + g.select(large, math.log(2), 0)


def _asinh(x: Node) -> Node:
    a = make("abs", x)
    return make("copysign", _area(a, a + a * a / (1 + make("sqrt", 1 + a * a))), x)


def _acosh(x: Node) -> Node:
    t = x - 1
    return g.select(t < 0, math.nan, _area(x, t + make("sqrt", t * t + 2 * t)))


def _atanh(x: Node) -> Node:
    a = make("abs", x)
    excess = g.select(a < 0.5, 2 * a + 2 * a * a / (1 - a), 2 * a / (1 - a))
    return make("copysign", 0.5 * make("log1p", excess), x)


def _acoth(x: Node) -> Node:
    return make("copysign", 0.5 * make("log1p", 2 / (make("abs", x) - 1)), x)


def _inverse_area(a: Node, excess: Node) -> Node:
    """log(1 + excess), which tends to log(2/a), also where 1/a overflows."""
    return g.select(a < 1 / _LARGE, math.log(2) - make("log", a), make("log1p", excess))


declare("asinh", sp.asinh, "sp.asinh np.arcsinh", compute=_asinh, in_terms_of="hypot")
declare("acosh", sp.acosh, "sp.acosh np.arccosh", compute=_acosh)
declare("atanh", sp.atanh, "sp.atanh np.arctanh", compute=_atanh, in_terms_of="one_minus_square")
row = declare("acoth", sp.acoth, "sp.acoth", compute=_acoth)
row.slopes[0] = unsafe("its slope underflows at 1e100", lambda f, x: (1 / (1 - x)) * (1 / (1 + x)))
row = declare(
    "asech", sp.asech, "sp.asech", compute=lambda x: _inverse_area(x, (1 - x + cathetus(x)) / x)
)
row.slopes[0] = unsafe("its slope is inf - inf at 1e-200", lambda f, x: -(1 / x) / cathetus(x))


def _acsch(x: Node) -> Node:
    a = make("abs", x)
    return make("copysign", _inverse_area(a, (1 + 1 / (a + make("hypot", a, 1))) / a), x)


row = declare("acsch", sp.acsch, "sp.acsch", compute=_acsch)
row.slopes[0] = unsafe("0*inf at 1e-200", lambda f, x: -1 / make("abs", x) / make("hypot", x, 1))
