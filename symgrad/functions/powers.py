"""Powers, roots and lengths."""

from __future__ import annotations

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.reals import HALF, by_precision, on_reals, whole
from symgrad.functions.steps import is_infinite
from symgrad.functions.table import alias, apply, declare, make, unsafe
from symgrad.graph import Node, Op

#: Repeated multiplication loses about as many ulp as the exponent is large.
_MOST_FACTORS = 64


def _simpler_power(b: Node, p: Node) -> Node | None:
    n = whole(p)
    if n is not None and abs(n) <= _MOST_FACTORS:
        return g.powi(b, n)
    if counted := _as_progression(p):
        return make("pow", b, counted)
    exact = p.exact if p.op is Op.CONST and p.dtype == g.REAL else None
    if n is None and isinstance(exact, sp.Integer) and exact.p % 2:
        # Every float this large is even, which would lose the sign.
        even = make("pow", b, g.real(exact - sp.sign(exact)))
        return even * b if exact > 0 else even / b
    return make("sqrt", b) if g.is_value(p, 0.5) else None


def _as_progression(p: Node) -> Node | None:
    """An entry of `np.arange(m)` as a formula in its position: see `rewrite.powers`."""
    read = p.args[0] if p.op is Op.TO_REAL else p
    if read.op is not Op.READ or read.args[0].op is not Op.DATA or len(read.args) != 2:
        return None
    table, at = read.args[0].table.values, read.args[1]
    for first, step in (0, 1), (1, 1), (len(table) - 1, -1):
        if at.op is Op.INDEX and np.array_equal(table, first + step * np.arange(len(table))):
            return g.to_real(first + step * at)
    return None


def _pow(b: Node, p: Node) -> Node:
    halves = whole(2 * p)
    if halves is None or abs(halves) > 9:
        return apply("pow", b, p)
    power = g.powi(b, abs(halves) // 2) * make("sqrt", b)
    return power if halves > 0 else 1 / make("abs", power)


def _nonzero(c: Node) -> bool:
    return c.op is Op.CONST and c.value != 0


def _monomial(c: Node, b: Node, p: Node) -> Node:
    return c / b if g.is_value(p, -1) else c * make("pow", b, p)


def _simpler_monomial(c: Node, b: Node, p: Node) -> Node | None:
    if g.is_value(c, 0):
        return g.ZERO
    return _monomial(c, b, p) if _nonzero(c) or _nonzero(b) else None


def _simpler_log_power(k: Node, b: Node, p: Node) -> Node | None:
    plain = g.is_value(k, 0) or _nonzero(b)
    return make("pow", b, p) * g.powi(make("log", b), int(k.value)) if plain else None


def _log_power(k: Node, b: Node, p: Node) -> Node:
    power, log = make("pow", b, p), make("log", b)
    return g.select(g.equal(power, 0) & (b >= 0), 0, power * g.powi(log, int(k.value)))


row = declare("pow", sp.Pow, "sp.Pow np.power np.float_power", _simpler_power, compute=_pow)
row.slopes[0] = unsafe("0/0 at b = 0", lambda f, b, p: make("monomial", p, b, p - 1))
row.slopes[1] = unsafe("0*inf at b = 0", lambda f, b, p: make("log_power", 1, b, p))
# c*b**p, and 0 if c is 0. A mask would do for the first slope of a power, but not for its slopes.
row = declare(
    "monomial",
    lambda c, b, p: c * b**p,
    simplify=_simpler_monomial,
    compute=lambda c, b, p: g.select(g.equal(c, 0), 0, _monomial(c, b, p)),
)
row.slopes[1] = unsafe("0/0 at b = 0", lambda f, c, b, p: make("monomial", c * p, b, p - 1))
row.slopes[2] = unsafe("0*inf at b = 0", lambda f, c, b, p: c * make("log_power", 1, b, p))
# b**p*log(b)**k, with its limit where the power is 0.
row = declare(
    "log_power",
    lambda k, b, p: b**p * sp.log(b) ** k,
    simplify=_simpler_log_power,
    compute=_log_power,
    static=1,
)
row.slopes[1] = unsafe(
    "0/0 at b = 0",
    lambda f, k, b, p: p * make("log_power", k, b, p - 1) + k * make("log_power", k - 1, b, p - 1),
)
row.slopes[2] = unsafe("0*inf at b = 0", lambda f, k, b, p: make("log_power", k + 1, b, p))
alias("square", "np.square", lambda x: g.powi(x, 2))
alias("reciprocal", "np.reciprocal", lambda x: 1 / x)

declare("sqrt", sp.sqrt, "sp.Sqrt np.sqrt")
# The root of a sum of squares. It has a kink at 0, as abs has, and no infinite slope.
row = declare("norm_root", sp.sqrt, compute=lambda s: make("sqrt", s))
row.slopes[0] = unsafe("inf at the kink", lambda f, s: g.select(g.equal(s, 0), 0, HALF * (1 / f)))


def _cbrt(x: Node) -> Node:
    # 1/3 is rounded, which costs many ulp far from 1. A step of Newton's method mends that.
    a = make("abs", x)
    y = make("pow", a, 1 / 3)
    polished = y - (y - a / (y * y)) * (1 / 3)
    return make("copysign", g.select(g.isnan(polished), y, polished), x)


row = declare(
    "cbrt", lambda x: sp.sign(x) * sp.cbrt(sp.Abs(x)), "sp.Cbrt np.cbrt sc.cbrt", compute=_cbrt
)
row.slopes[0] = unsafe("0/0 at 0, and a rounded exponent", lambda f, x: 1 / (3 * g.powi(f, 2)))
# Its slope is exact at 0, where that of (1 - x)*(1 + x) cancels, and its value is near 1.
declare("one_minus_square", lambda x: 1 - x**2, compute=lambda x: (1 - x) * (1 + x))


def _saturation(x: Node, c: Node, k: Node) -> Node:
    value = x / (k + c * x)
    return g.select(is_infinite(x) & g.isnan(value), 1 / c + 0 * k, value)


row = declare("saturation", lambda x, c, k: x / (k + c * x), compute=_saturation)
row.slopes[0] = unsafe("cancels", lambda f, x, c, k: k * (1 / (k + c * x)) * (1 / (k + c * x)))


def _root_saturation_slope(f: Node, x: Node, c: Node, k: Node) -> Node:
    inverse = 1 / make("sqrt", k + c * g.powi(x, 2))
    return k * inverse * g.powi(inverse, 2)


row = declare(
    "root_saturation",
    lambda x, c, k: x / sp.sqrt(k + c * x**2),
    compute=lambda x, c, k: x / make("sqrt", k + c * g.powi(x, 2)),
)
row.slopes[0] = unsafe("cancels", _root_saturation_slope)


def scaled_squares(x: Node, y: Node) -> tuple[Node, Node, Node]:
    """A power of two s that keeps (s*x)**2 + (s*y)**2 in range, 1/s, and that sum."""
    size = make("abs", x) + make("abs", y)
    large, small = size > by_precision(2.0**450, 2.0**50), size < by_precision(2.0**-450, 2.0**-50)
    up, down = by_precision(2.0**600, 2.0**90), by_precision(2.0**-600, 2.0**-90)
    scale = g.select(large, down, g.select(small, up, 1))
    inverse = g.select(large, up, g.select(small, down, 1))
    return scale, inverse, g.powi(x * scale, 2) + g.powi(y * scale, 2)


def _hypot(x: Node, y: Node) -> Node:
    _, inverse, squares = scaled_squares(x, y)
    return g.select(is_infinite(x) | is_infinite(y), np.inf, make("sqrt", squares) * inverse)


def _direction(x: Node, y: Node) -> Node:
    scale, _, squares = scaled_squares(x, y)
    cosine = g.select(g.equal(squares, 0), 0, x * scale / make("sqrt", squares))
    return g.select(is_infinite(x) & (make("abs", y) < np.inf), make("sign", x), cosine)


def _over_length(top: Node, x: Node, y: Node) -> Node:
    length = make("hypot", x, y)
    return g.select(g.equal(length, 0), 0, top / length)


declare(
    "hypot",
    lambda x, y: sp.sqrt(x**2 + y**2),
    "sp.hypot np.hypot",
    compute=_hypot,
    in_terms_of="direction",
)
row = declare("direction", lambda x, y: x / sp.sqrt(x**2 + y**2), compute=_direction)
row.slopes[0] = unsafe(
    "cancels", lambda f, x, y: _over_length(g.powi(make("direction", y, x), 2), x, y)
)
row.slopes[1] = unsafe(
    "overflows", lambda f, x, y: -_over_length(f * make("direction", y, x), x, y)
)


def _huber(delta: Node, r: Node) -> Node:
    a = make("abs", r)
    loss = g.select(a <= delta, g.powi(r, 2) / 2, delta * (a - delta / 2))
    return g.select(delta < 0, np.inf, loss)


def _pseudo_huber(delta: Node, r: Node) -> Node:
    loss = r * (r / (1 + make("hypot", 1, r / delta)))
    return g.select(delta < 0, np.inf, g.select(g.equal(delta, 0), 0, loss))


alias("huber", "sc.huber", on_reals(_huber))
alias("pseudo_huber", "sc.pseudo_huber", on_reals(_pseudo_huber))
