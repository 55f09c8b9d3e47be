"""Incomplete gamma and beta functions, and the distributions that are written with them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.fractions import LogFraction
from symgrad.functions.gamma import is_pole
from symgrad.functions.polygamma import digamma_step
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.reals import INF, NAN, by_precision
from symgrad.functions.table import Shortcut, alias, apply, declare, make, no_formula, unsafe
from symgrad.functions.tangents import tangent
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

#: Derivatives beyond this order are left to mpmath.
_MOST_ORDER = 4


def by_tangents(name: str, arity: int, in_shape: Callable[..., Node]) -> dict[Any, Shortcut]:
    """The `partials` of a tail, from its density and `in_shape(k, *args)`, its other slopes."""

    def partial(orders: tuple[int, ...], *args: Node) -> tuple[Node, Node]:
        own = [g.placeholder(g.REAL, ()) for _ in args]
        *rest, k = [k for k, n in enumerate(orders) for _ in range(n)]
        first = tangent(apply(name, *own), own[k]) if orders[-1] else in_shape(k, *own)
        value = functools.reduce(tangent, [own[j] for j in rest], first)
        return g.TRUE, g.replace([value], dict(zip(own, args)))[0]

    every = itertools.product(range(_MOST_ORDER + 1), repeat=arity)
    return {o: functools.partial(partial, o) for o in every if 0 < sum(o) <= _MOST_ORDER}


def _log_fraction(kind: str, is_wanted: Node, *args: Node) -> Node:
    *shapes, last = args
    return LogFraction(kind, (0,) * len(args))(*shapes, g.select(is_wanted, last, NAN))


def _gammainc_in_a(a: Node, x: Node) -> Node:
    """By the tail whose fraction converges quickly: that times the slope of its logarithm."""
    beyond, power = x > a + 1, a * make("log", x)
    lower = power - make("lgamma", a + 1) - _log_fraction("lower_gamma", ~beyond & (a > 0), a, x)
    upper = power - make("lgamma", a) - _log_fraction("upper_gamma", beyond & (a > 0), a, x)
    left, right = (
        make("gammainc", a, x) * tangent(lower, a),
        make("gammaincc", a, x) * tangent(upper, a),
    )
    return g.select((g.equal(x, 0) | (x >= INF)) & (a > 0), 0, g.select(beyond, -right, left))


def _betainc_in(k: int, a: Node, b: Node, x: Node) -> Node:
    """Likewise."""
    shape, is_valid = (a, b)[k], (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    beyond, powers = x * (a + b + 2) > a + 1, a * make("log", x) + b * make("log1p", -x)

    def log_slope(is_wanted: Node, p: Node, q: Node, *ends: Node) -> Node:
        # The slope of -log(p * beta(p, q)), in a form that keeps its digits at a small p.
        front = digamma_step(p + 1, q - 1) if shape is p else digamma_step(q, p)
        fraction = _log_fraction("beta", is_wanted & is_valid, p, q, *ends)
        return front + tangent(powers - fraction, shape)

    # SciPy is quick to give NaN, where its tail would not be used.
    left = make("betainc", a, b, g.select(beyond, NAN, x)) * log_slope(~beyond, a, b, x, 1 - x)
    right = make("betaincc", a, b, g.select(beyond, x, NAN)) * log_slope(beyond, b, a, 1 - x, x)
    return g.select((g.equal(x, 0) | g.equal(x, 1)) & is_valid, 0, g.select(beyond, -right, left))


def _from_tail(mp: Any, tail: Any, is_wanted: bool) -> Any:
    """The smaller tail or its complement, with every digit: their differences make derivatives."""
    return tail if is_wanted else mp.fsub(1, tail, prec=mp.prec + 1100)


def _gamma_tail(name: str, integral: Any, sign: int) -> None:
    """The lower tail for the sign 1, and the upper for -1."""

    def precise(mp: Any, a: Any, x: Any) -> Any:
        tail = mp.gammainc(a, *((x, mp.inf) if x > a else (0, x)), regularized=True)
        return _from_tail(mp, tail, (sign < 0) == (x > a))

    row = declare(
        name,
        lambda a, x: integral(a, x) / sp.gamma(a),
        f"sc.{name}",
        compute=SciPy(name, "dd"),
        in_terms_of="gamma_density",
        precise=precise,
    )
    row.slopes[0] = no_formula(partial_in(0))
    row.partials.update(by_tangents(name, 2, lambda k, a, x: sign * _gammainc_in_a(a, x)))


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
        slope = partial_in(0)(part := apply(share, a, x), a, x)
        assert isinstance(slope, Node)
        value = make("gamma", a) * (make("digamma", a) * part + slope)
        # The two terms cancel for a small shape, and underflow before their product with gamma.
        is_large = make("abs", slope) > by_precision(1e-290, 1e-30)
        return (a > 0.1) & (a < 30) & is_large, value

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


def unless_negative(x: Node) -> Node:
    return g.select(x < 0, NAN, x)


def _gamma_and_poisson(ending: str, same: str, other: str) -> None:
    gamma, poisson = f"gdtr{ending}", f"pdtr{ending}"
    alias(gamma, f"sc.{gamma}", lambda rate, a, x: make(same, a, rate * unless_negative(x)))
    count = lambda k: make("floor", unless_negative(k)) + 1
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
    row.partials.update(by_tangents(name, 3, lambda *args: sign * _betainc_in(*args)))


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
