"""Incomplete gamma and beta functions, and the distributions that are written with them."""

from __future__ import annotations

from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.gamma import is_pole
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.reals import INF, NAN, by_precision
from symgrad.functions.table import alias, declare, make, no_formula, unsafe
from symgrad.graph import Node


def _gamma_density(a: Node, x: Node) -> Node:
    size = make("exp", make("xlogy", a - 1, x) - x - make("lgamma", a))
    return g.select((is_pole(a) & (x >= 0)) | (x >= INF), 0, make("gammasgn", a) * size)


row = declare(
    "gamma_density", lambda a, x: x ** (a - 1) * sp.exp(-x) / sp.gamma(a), compute=_gamma_density
)
row.slopes[0] = unsafe(
    "0*inf at x = 0", lambda f, a, x: make("xlogy", f, x) - f * make("digamma", a)
)
row.slopes[1] = unsafe("0/0 at x = 0", lambda f, a, x: make("gamma_density", a - 1, x) - f)

#: Enough terms for shapes up to about 60. Where they have not converged, mpmath is asked.
_TERMS = 80


def _gammainc_in_a(a: Node, x: Node) -> tuple[Node, Node]:
    """By the series on the left of the peak and the continued fraction on its right."""
    term = total = g.ONE
    harmonic = weighted = g.ZERO
    fraction, slope, influence = x + (2 * _TERMS + 1) - a, -g.ONE, g.ONE
    for k in range(1, _TERMS + 1):
        step = 1 / (a + k)
        term, harmonic = term * x * step, harmonic + step
        total, weighted = total + term, weighted + term * harmonic
        j, inverse = _TERMS + 1 - k, 1 / fraction
        part = j * inverse
        slope = part * (1 + (j - a) * inverse * slope) - 1
        fraction = x + (2 * j - 1) - a - part * (j - a)
        influence = influence * part * inverse * (make("abs", j - a) + 1)
    front, log = x * make("gamma_density", a, x), make("log", x)
    left = front / a * ((log - make("digamma", a + 1)) * total - weighted)
    right = front / fraction * (slope / fraction - log + make("digamma", a))
    beyond = x > a + 2
    converged = g.select(beyond, influence, term / total) < 1e-16
    at_an_end = g.equal(x, 0) | (x >= INF)
    return (a > 0) & (converged | at_an_end), g.select(at_an_end, 0, g.select(beyond, right, left))


def _from_tail(mp: Any, tail: Any, is_wanted: bool) -> Any:
    """The smaller tail or its complement, with every digit: their differences make derivatives."""
    return tail if is_wanted else mp.fsub(1, tail, prec=mp.prec + 1100)


def _gamma_tail(name: str, integral: Any, sign: int) -> None:
    """The lower tail for the sign 1, and the upper for -1."""

    def precise(mp: Any, a: Any, x: Any) -> Any:
        tail = mp.gammainc(a, *((x, mp.inf) if x > a else (0, x)), regularized=True)
        return _from_tail(mp, tail, (sign < 0) == (x > a))

    def in_a(a: Node, x: Node) -> tuple[Node, Node]:
        easy, slope = _gammainc_in_a(a, x)
        return easy, sign * slope

    row = declare(
        name,
        lambda a, x: integral(a, x) / sp.gamma(a),
        f"sc.{name}",
        compute=SciPy(name, "dd"),
        in_terms_of="gamma_density",
        precise=precise,
    )
    row.slopes[0] = no_formula(partial_in(0))
    row.partials[1, 0] = in_a


_gamma_tail("gammainc", sp.lowergamma, 1)
_gamma_tail("gammaincc", sp.uppergamma, -1)


def _unregularised(name: str, share: str, sign: int) -> None:
    def compute(a: Node, x: Node) -> Node:
        part = make(share, a, x)
        in_range = (a > 0) & (a < by_precision(171, 35))
        at_an_end = g.equal(x, 0) | (x >= INF)
        easy = in_range & ((part > by_precision(1e-300, 1e-36)) | at_an_end | (x > 2000))
        return or_precisely(easy, make("gamma", a) * part, name, a, x)

    def in_x(f: Node, a: Node, x: Node) -> Node:
        # The power alone overflows long before the product does.
        large = make("exp", (a - 1) * make("log", x) - x)
        return sign * g.select(x > 50, large, make("pow", x, a - 1) * make("exp", -x))

    def in_a(a: Node, x: Node) -> tuple[Node, Node]:
        easy, slope = _gammainc_in_a(a, x)
        value = make("gamma", a) * (make("digamma", a) * make(share, a, x) + sign * slope)
        # The two terms cancel for a small shape, and underflow before their product with gamma.
        is_large = make("abs", slope) > by_precision(1e-290, 1e-30)
        return easy & (a > 0.1) & (a < 30) & is_large, value

    def precise(mp: Any, a: Any, x: Any) -> Any:
        ends = (0, x) if sign > 0 else (x, mp.inf)
        return mp.inf if sign < 0 and a <= 0 == x else mp.gammainc(a, *ends)

    row = declare(name, getattr(sp, name), f"sp.{name}", compute=compute, precise=precise)
    row.slopes[0] = no_formula(partial_in(0))
    row.slopes[1] = unsafe("the power overflows", in_x)
    row.partials[1, 0] = in_a


_unregularised("lowergamma", "gammainc", 1)
_unregularised("uppergamma", "gammaincc", -1)

alias("chdtr", "sc.chdtr", lambda v, x: make("gammainc", v / 2, x / 2))
alias("chdtrc", "sc.chdtrc", lambda v, x: make("gammaincc", v / 2, x / 2))


def _unless_negative(x: Node) -> Node:
    return g.select(x < 0, NAN, x)


def _gamma_and_poisson(ending: str, same: str, other: str) -> None:
    gamma, poisson = f"gdtr{ending}", f"pdtr{ending}"
    alias(gamma, f"sc.{gamma}", lambda rate, a, x: make(same, a, rate * _unless_negative(x)))
    count = lambda k: make("floor", _unless_negative(k)) + 1
    alias(poisson, f"sc.{poisson}", lambda k, m: make(other, count(k), m))


_gamma_and_poisson("", "gammainc", "gammaincc")
_gamma_and_poisson("c", "gammaincc", "gammainc")


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    logs = make("xlogy", a - 1, x) + make("xlog1py", b - 1, -x) - make("betaln", a, b)
    ends = _integrand(a, b, x) / make("beta", a, b)
    # The logarithms keep large parameters in range, but their slopes cancel towards the ends.
    return g.select((a + b < 64) | g.equal(x, 0) | g.equal(x, 1), ends, make("exp", logs))


def _beta_tail(name: str, form: Any, sign: int) -> None:
    """The lower tail for the sign 1, and the upper for -1."""

    def precise(mp: Any, a: Any, b: Any, x: Any) -> Any:
        is_beyond = x * (a + b) > a
        tail = mp.betainc(*((b, a, 0, 1 - x) if is_beyond else (a, b, 0, x)), regularized=True)
        return _from_tail(mp, tail, (sign < 0) == is_beyond)

    row = declare(name, form, f"sc.{name}", compute=SciPy(name, "ddd"), precise=precise)
    row.slopes[0] = no_formula(partial_in(0))
    row.slopes[1] = no_formula(partial_in(1))
    row.slopes[2] = unsafe("0/0 for large shapes", lambda f, a, b, x: sign * _beta_density(a, b, x))


_beta_tail("betainc", lambda a, b, x: sp.betainc_regularized(a, b, 0, x), 1)
_beta_tail("betaincc", lambda a, b, x: sp.betainc_regularized(a, b, x, 1), -1)


def _between(a: Node, b: Node, low: Node, high: Node) -> Node:
    if g.is_value(high, 1):
        return make("betaincc", a, b, low)
    upper = make("betainc", a, b, high)
    return upper if g.is_value(low, 0) else upper - make("betainc", a, b, low)


alias("betainc_between", "sp.betainc_regularized", _between)


def _beta_integral(a: Node, b: Node, low: Node, high: Node) -> Node:
    easy = g.all_of([a > 0, b > 0, low >= 0, low <= 1, high >= 0, high <= 1])
    value = make("beta", a, b) * _between(a, b, low, high)
    return or_precisely(easy, value, "beta_integral", a, b, low, high)


def _integrand(a: Node, b: Node, x: Node) -> Node:
    return make("pow", x, a - 1) * make("pow", 1 - x, b - 1)


row = declare(
    "beta_integral",
    sp.betainc,
    "sp.betainc",
    compute=_beta_integral,
    precise=lambda mp, *args: mp.betainc(*args),
)
row.slopes[0] = no_formula(partial_in(0))
row.slopes[1] = no_formula(partial_in(1))
