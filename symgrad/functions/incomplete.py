"""Incomplete gamma and beta functions, and the distributions that are written with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.gamma import is_pole
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.table import INF, NAN, alias, by_precision, declare, make, no_formula, unsafe
from symgrad.graph import Node


def _gamma_density(a: Node, x: Node) -> Node:
    size = make("exp", make("xlogy", a - 1, x) - x - make("lgamma", a))
    return g.select((is_pole(a) & (x >= 0)) | (x >= INF), 0, make("gammasgn", a) * size)


declare(
    "gamma_density",
    lambda a, x: x ** (a - 1) * sp.exp(-x) / sp.gamma(a),
    compute=_gamma_density,
    slopes=[
        unsafe("0*inf at x = 0", lambda f, a, x: make("xlogy", f, x) - f * make("digamma", a)),
        unsafe("0/0 at x = 0", lambda f, a, x: make("gamma_density", a - 1, x) - f),
    ],
)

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


def _gammaincc_in_a(a: Node, x: Node) -> tuple[Node, Node]:
    easy, slope = _gammainc_in_a(a, x)
    return easy, -slope


declare(
    "gammainc",
    lambda a, x: sp.lowergamma(a, x) / sp.gamma(a),
    "sc.gammainc",
    compute=SciPy("gammainc", "dd"),
    slopes=[no_formula(partial_in(0))],
    in_terms_of="gamma_density",
    precise=lambda mp, a, x: _regularised(mp, a, x, upper=False),
    partials={(1, 0): _gammainc_in_a},
)
declare(
    "gammaincc",
    lambda a, x: sp.uppergamma(a, x) / sp.gamma(a),
    "sc.gammaincc",
    compute=SciPy("gammaincc", "dd"),
    slopes=[no_formula(partial_in(0))],
    in_terms_of="gamma_density",
    precise=lambda mp, a, x: _regularised(mp, a, x, upper=True),
    partials={(1, 0): _gammaincc_in_a},
)


def _regularised(mp: Any, a: Any, x: Any, upper: bool) -> Any:
    """From the smaller tail, with every digit of it: its differences make the derivatives."""
    if x > a:
        tail = mp.gammainc(a, x, mp.inf, regularized=True)
    else:
        tail = mp.gammainc(a, 0, x, regularized=True)
    return tail if upper == (x > a) else mp.fsub(1, tail, prec=mp.prec + 1100)


def _unregularised(name: str, share: str, sign: int, limits: Callable[..., Any]) -> None:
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
        return easy & (a > 0.1) & (a < 30) & (
            make("abs", slope) > by_precision(1e-290, 1e-30)
        ), value

    declare(
        name,
        getattr(sp, name),
        f"sp.{name}",
        compute=compute,
        slopes=[no_formula(partial_in(0)), unsafe("the power overflows", in_x)],
        partials={(1, 0): in_a},
        precise=lambda mp, a, x: (
            mp.inf if sign < 0 and a <= 0 == x else mp.gammainc(a, *limits(mp, x))
        ),
    )


_unregularised("lowergamma", "gammainc", 1, lambda mp, x: (0, x))
_unregularised("uppergamma", "gammaincc", -1, lambda mp, x: (x, mp.inf))

alias("chdtr", "sc.chdtr", lambda v, x: make("gammainc", v / 2, x / 2))
alias("chdtrc", "sc.chdtrc", lambda v, x: make("gammaincc", v / 2, x / 2))


def _unless_negative(x: Node) -> Node:
    return g.select(x < 0, NAN, x)


for _tail, _same, _other in ("", "gammainc", "gammaincc"), ("c", "gammaincc", "gammainc"):
    alias(
        f"gdtr{_tail}",
        f"sc.gdtr{_tail}",
        lambda rate, a, x, f=_same: make(f, a, rate * _unless_negative(x)),
    )
    alias(
        f"pdtr{_tail}",
        f"sc.pdtr{_tail}",
        lambda k, m, f=_other: make(f, make("floor", _unless_negative(k)) + 1, m),
    )


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    logs = make("xlogy", a - 1, x) + make("xlog1py", b - 1, -x) - make("betaln", a, b)
    ends = _integrand(a, b, x) / make("beta", a, b)
    # The logarithms keep large parameters in range, but their slopes cancel towards the ends.
    return g.select((a + b < 64) | g.equal(x, 0) | g.equal(x, 1), ends, make("exp", logs))


def _precise_betainc(mp: Any, a: Any, b: Any, x: Any, upper: bool) -> Any:
    is_beyond = x * (a + b) > a
    if is_beyond:
        tail = mp.betainc(b, a, 0, 1 - x, regularized=True)
    else:
        tail = mp.betainc(a, b, 0, x, regularized=True)
    return tail if upper == is_beyond else mp.fsub(1, tail, prec=mp.prec + 1100)


declare(
    "betainc",
    lambda a, b, x: sp.betainc_regularized(a, b, 0, x),
    "sc.betainc",
    compute=SciPy("betainc", "ddd"),
    slopes=[
        no_formula(partial_in(0)),
        no_formula(partial_in(1)),
        unsafe("0/0 for large shapes", lambda f, a, b, x: _beta_density(a, b, x)),
    ],
    precise=lambda mp, a, b, x: _precise_betainc(mp, a, b, x, upper=False),
)
declare(
    "betaincc",
    lambda a, b, x: sp.betainc_regularized(a, b, x, 1),
    "sc.betaincc",
    compute=SciPy("betaincc", "ddd"),
    slopes=[
        no_formula(partial_in(0)),
        no_formula(partial_in(1)),
        unsafe("0/0 for large shapes", lambda f, a, b, x: -_beta_density(a, b, x)),
    ],
    precise=lambda mp, a, b, x: _precise_betainc(mp, a, b, x, upper=True),
)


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


declare(
    "beta_integral",
    sp.betainc,
    "sp.betainc",
    compute=_beta_integral,
    slopes=[no_formula(partial_in(0)), no_formula(partial_in(1))],
    precise=lambda mp, *args: mp.betainc(*args),
)
