"""Circular functions, their inverses, and the derivatives of sin(x)/x and sinh(x)/x."""

from __future__ import annotations

import math
from collections.abc import Callable

import sympy as sp

from symgrad import graph as g
from symgrad.functions.powers import scaled_squares
from symgrad.functions.reals import INF, PI, horner
from symgrad.functions.table import alias, apply, declare, derivative, make, unsafe
from symgrad.graph import Node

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
    in_terms_of="cospi",
)
declare(
    "cospi",
    lambda x: sp.cos(sp.pi * x),
    compute=lambda x: _half_turns(x, lambda r: make("sin", PI * (0.5 - make("abs", r)))),
    in_terms_of="sinpi",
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

    row = declare(
        name,
        derivative(lambda x: getattr(sp, odd)(x) / x),
        simplify=simplify,
        compute=compute,
        static=1,
    )
    row.slopes[1] = unsafe("cancels near 0", lambda f, n, x: make(name, n + 1, x))


_over_x("sinc_derivative", "sin", "cos", -1)
_over_x("sinhc_derivative", "sinh", "cosh", 1)
# sin(x)/x, as in SymPy. NumPy's sinc is this of pi*x.
row = declare("sinc", sp.sinc, "sp.sinc", compute=lambda x: apply("sinc_derivative", 0, x))
row.slopes[0] = unsafe("cancels near 0", lambda f, x: make("sinc_derivative", 1, x))


def cathetus(x: Node) -> Node:
    """sqrt(1 - x**2), with its digits near 1."""
    return make("sqrt", make("one_minus_square", x))


def _leg(x: Node) -> Node:
    """sqrt(x**2 - 1), which neither cancels nor overflows."""
    a = make("abs", x)
    return make("sqrt", a - 1) * make("sqrt", a + 1)


declare(
    "asin",
    sp.asin,
    "sp.asin np.arcsin",
    compute=lambda x: make("atan2", x, cathetus(x)),
    in_terms_of="one_minus_square",
)
declare(
    "acos",
    sp.acos,
    "sp.acos np.arccos",
    compute=lambda x: make("atan2", cathetus(x), x),
    in_terms_of="one_minus_square",
)
declare("atan", sp.atan, "sp.atan np.arctan", in_terms_of="atan_slope")
declare(
    "acot",
    sp.acot,
    "sp.acot",
    compute=lambda x: make("atan2", g.select(x < 0, -1.0, 1.0), make("abs", x)),
    in_terms_of="atan_slope",
)
row = declare("asec", sp.asec, "sp.asec", compute=lambda x: make("atan2", _leg(x), make("sign", x)))
row.slopes[0] = unsafe("cancels near 1", lambda f, x: 1 / make("abs", x) / _leg(x))
row = declare("acsc", sp.acsc, "sp.acsc", compute=lambda x: make("atan2", make("sign", x), _leg(x)))
row.slopes[0] = unsafe("cancels near 1", lambda f, x: -1 / make("abs", x) / _leg(x))
row = declare("atan_slope", lambda x: 1 / (1 + x**2), compute=lambda x: 1 / (1 + x * x))
row.slopes[0] = unsafe("underflows at 1e100", lambda f, x: -2 * f * make("atan2_slope", x, 1))


def _atan2_slope(x: Node, y: Node) -> Node:
    scale, _, squares = scaled_squares(x, y)
    return g.select(squares >= INF, 0, x * scale * (1 / squares) * scale)


def _difference_of_squares(a: Node, b: Node) -> Node:
    return (a - b) * (a + b)


declare("atan2", sp.atan2, "sp.atan2 np.arctan2", in_terms_of="atan2_slope")
row = declare(
    "atan2_slope", lambda x, y: x / (x**2 + y**2), compute=_atan2_slope, in_terms_of="atan2_slope"
)
row.slopes[0] = unsafe(
    "overflows at 1e200", lambda f, x, y: _difference_of_squares(make("atan2_slope", y, x), f)
)
