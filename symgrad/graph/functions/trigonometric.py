"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions.powers import scaled_squares
from symgrad.graph.functions.table import (
    INF,
    PI,
    alias,
    by_precision,
    declare,
    derivative,
    flat,
    horner,
    make,
)

declare("sin", sp.sin, "sp.sin np.sin")
declare("cos", sp.cos, "sp.cos np.cos")
declare("tan", sp.tan, "sp.tan np.tan")
declare("cot", sp.cot, "sp.cot", compute=lambda x: 1 / make("tan", x))
declare("sec", sp.sec, "sp.sec", compute=lambda x: 1 / make("cos", x))
declare("csc", sp.csc, "sp.csc", compute=lambda x: 1 / make("sin", x))
alias("cosm1", "sp.cosm1 sc.cosm1", lambda x: -2 * g.powi(make("sin", x / 2), 2))


def _half_turns(x: Node, near: Callable[[Node], Node]) -> Node:
    """`near` at the exact distance from the nearest whole number, negated if that is odd."""
    k = make("rint", x)
    value = near(x - k)
    return g.select(g.equal(make("floor", k / 2), k / 2), value, -value)


# The reflection formulas of the gamma family need these with exact zeros.
declare(
    "sinpi",
    lambda x: sp.sin(sp.pi * x),
    compute=lambda x: _half_turns(x, lambda r: make("sin", PI * r)),
    slopes=[lambda f, x: PI * make("cospi", x)],
)
declare(
    "cospi",
    lambda x: sp.cos(sp.pi * x),
    compute=lambda x: _half_turns(x, lambda r: make("sin", PI * (0.5 - make("abs", r)))),
    slopes=[lambda f, x: -PI * make("sinpi", x)],
)
alias("sindg", "sc.sindg", lambda x: make("sinpi", x / 180))
alias("cosdg", "sc.cosdg", lambda x: make("cospi", x / 180))
alias("tandg", "sc.tandg", lambda x: make("sindg", x) / make("cosdg", x))
alias("cotdg", "sc.cotdg", lambda x: make("cosdg", x) / make("sindg", x))


def _over_x(name: str, odd: str, even: str, sign: int) -> None:
    """The derivatives of sin(x)/x or sinh(x)/x."""

    def compute(order: Node, x: Node) -> Node:
        n = int(order.value)
        closed = make(odd, x) / x
        for k in range(1, n + 1):
            closed = (sign ** (k // 2) * make(even if k % 2 else odd, x) - k * closed) / x
        closed = g.select(make("abs", x) >= INF, 0 if sign < 0 else g.powi(x, 2 - n % 2), closed)
        if n == 0:
            return g.select(g.equal(x, 0), 1, closed)
        # Near 0 the recurrence cancels, and more so with each order.
        powers = range(n % 2, 20 + 3 * n, 2)
        terms = [sign ** ((n + k) // 2) / (math.factorial(k) * (n + k + 1)) for k in powers]
        series = g.powi(x, n % 2) * horner(x * x, terms)
        return g.select(make("abs", x) < 0.5 + 0.6 * n, series, closed)

    def simplify(n: Node, x: Node) -> Node | None:
        return make("sinc", x) if sign < 0 and g.is_value(n, 0) else None

    declare(
        name,
        derivative(lambda x: getattr(sp, odd)(x) / x),
        simplify=simplify,
        compute=compute,
        static=1,
        slopes=[flat, lambda f, n, x: make(name, n + 1, x)],
    )


_over_x("sinc_derivative", "sin", "cos", -1)
_over_x("sinhc_derivative", "sinh", "cosh", 1)
# sin(x)/x, as in SymPy. NumPy's sinc is this of pi*x.
declare(
    "sinc",
    sp.sinc,
    "sp.sinc",
    compute=lambda x: g.apply("sinc_derivative", 0, x),
    slopes=[lambda f, x: make("sinc_derivative", 1, x)],
)


def _cathetus(x: Node) -> Node:
    return make("sqrt", make("one_minus_square", x))


def _leg(x: Node) -> Node:
    """sqrt(x**2 - 1), which neither cancels nor overflows."""
    a = make("abs", x)
    return make("sqrt", a - 1) * make("sqrt", a + 1)


declare(
    "asin",
    sp.asin,
    "sp.asin np.arcsin",
    compute=lambda x: make("atan2", x, _cathetus(x)),
    slopes=[lambda f, x: 1 / _cathetus(x)],
)
declare(
    "acos",
    sp.acos,
    "sp.acos np.arccos",
    compute=lambda x: make("atan2", _cathetus(x), x),
    slopes=[lambda f, x: -1 / _cathetus(x)],
)
declare("atan", sp.atan, "sp.atan np.arctan", slopes=[lambda f, x: make("atan_slope", x)])
declare(
    "acot",
    sp.acot,
    "sp.acot",
    compute=lambda x: make("atan2", g.select(x < 0, -1.0, 1.0), make("abs", x)),
    slopes=[lambda f, x: -make("atan_slope", x)],
)
declare(
    "asec",
    sp.asec,
    "sp.asec",
    compute=lambda x: make("atan2", _leg(x), make("sign", x)),
    slopes=[lambda f, x: 1 / make("abs", x) / _leg(x)],
)
declare(
    "acsc",
    sp.acsc,
    "sp.acsc",
    compute=lambda x: make("atan2", make("sign", x), _leg(x)),
    slopes=[lambda f, x: -1 / make("abs", x) / _leg(x)],
)
declare(
    "atan_slope",
    lambda x: 1 / (1 + x**2),
    compute=lambda x: 1 / (1 + x * x),
    slopes=[lambda f, x: -2 * f * make("atan2_slope", x, 1)],
)


def _atan2_slope(x: Node, y: Node) -> Node:
    scale, _, squares = scaled_squares(x, y)
    return g.select(squares >= INF, 0, x * scale * (1 / squares) * scale)


def _difference_of_squares(a: Node, b: Node) -> Node:
    return (a - b) * (a + b)


declare(
    "atan2",
    sp.atan2,
    "sp.atan2 np.arctan2",
    slopes=[lambda f, y, x: make("atan2_slope", x, y), lambda f, y, x: -make("atan2_slope", y, x)],
)
declare(
    "atan2_slope",
    lambda x, y: x / (x**2 + y**2),
    compute=_atan2_slope,
    slopes=[
        lambda f, x, y: _difference_of_squares(make("atan2_slope", y, x), f),
        lambda f, x, y: -2 * f * make("atan2_slope", y, x),
    ],
)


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


declare(
    "tanh", sp.tanh, "sp.tanh np.tanh", compute=_tanh, slopes=[lambda f, x: make("tanh_slope", x)]
)
declare(
    "tanh_slope",
    lambda x: 1 - sp.tanh(x) ** 2,
    compute=_sech_squared,
    slopes=[lambda f, x: -2 * f * make("tanh", x)],
)
declare(
    "one_plus_tanh",
    lambda x: 1 + sp.tanh(x),
    compute=lambda x: 2 * g.select(x < 0, _tanh_parts(x)[1], 1 - _tanh_parts(x)[1]),
    slopes=[lambda f, x: make("tanh_slope", x)],
)
declare(
    "coth",
    sp.coth,
    "sp.coth",
    compute=lambda x: 1 / make("tanh", x),
    slopes=[lambda f, x: -g.powi(make("csch", x), 2)],
)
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


declare(
    "asinh",
    sp.asinh,
    "sp.asinh np.arcsinh",
    compute=_asinh,
    slopes=[lambda f, x: 1 / make("hypot", x, 1)],
)
declare(
    "acosh",
    sp.acosh,
    "sp.acosh np.arccosh",
    compute=_acosh,
    slopes=[lambda f, x: 1 / (make("sqrt", x - 1) * make("sqrt", x + 1))],
)
declare(
    "atanh",
    sp.atanh,
    "sp.atanh np.arctanh",
    compute=_atanh,
    slopes=[lambda f, x: 1 / make("one_minus_square", x)],
)
declare(
    "acoth",
    sp.acoth,
    "sp.acoth",
    compute=_acoth,
    slopes=[lambda f, x: (1 / (1 - x)) * (1 / (1 + x))],
)
declare(
    "asech",
    sp.asech,
    "sp.asech",
    compute=lambda x: _inverse_area(x, (1 - x + _cathetus(x)) / x),
    slopes=[lambda f, x: -1 / x / _cathetus(x)],
)


def _acsch(x: Node) -> Node:
    a = make("abs", x)
    return make("copysign", _inverse_area(a, (1 + 1 / (a + make("hypot", a, 1))) / a), x)


declare(
    "acsch",
    sp.acsch,
    "sp.acsch",
    compute=_acsch,
    slopes=[lambda f, x: -1 / make("abs", x) / make("hypot", x, 1)],
)
