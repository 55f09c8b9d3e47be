"""Bessel and Airy functions. Slopes come from neighbouring orders, and never divide by x."""

from __future__ import annotations

import functools
import math
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.marks import except_at
from symgrad.functions.reals import INF, NAN, by_precision, is_whole, truncated, whole
from symgrad.functions.steps import is_infinite
from symgrad.functions.table import Missing, alias, declare, make, unsafe
from symgrad.graph import Node


def _cylinder(kind: str, function: Any) -> None:
    name = f"{kind}v"

    def simplify(v: Node, x: Node) -> Node | None:
        n = whole(v)
        if n is None or n >= 0:
            return None
        return (-1 if kind in "jy" and n % 2 else 1) * make(name, -n, x)

    def compute(v: Node, x: Node) -> Node:
        value = _call(kind, "", v, x)
        if kind in "yk":
            return g.select((x >= INF) & ~g.isnan(v), 0, value)
        if kind == "i":
            # SciPy's pole at 0 is positive for every order.
            is_pole = (v < 0) & ~is_whole(v) & g.equal(x, 0)
            value = g.select(is_pole, make("gammasgn", v + 1) * INF, value)
        side = g.select(x < 0, _parity(v), 1)
        return g.select(is_infinite(x) & ~g.isnan(v), side * (INF if kind == "i" else 0), value)

    row = declare(
        name,
        function,
        f"sp.{function.__name__} sc.{name}",
        simplify,
        compute=compute,
        by_recipe=True,
    )
    row.slopes[0] = Missing(function.__name__, "order")
    for n in (0, 1):
        alias(f"{kind}{n}", f"sc.{kind}{n}", functools.partial(make, name, n))


def _call(kind: str, ending: str, v: Node, x: Node) -> Node:
    # These are quicker than the general routines. SciPy's j0, j1, y0 and y1 are quicker too, but
    # lose the phase of a large argument.
    if kind in "ik" and (n := whole(v)) in (-1, 0, 1):
        return SciPy(f"{kind}{abs(n)}{ending}")(x)
    return SciPy(f"{kind}v{ending}", "dd")(v, x)


def _parity(n: Node) -> Node:
    return g.select(is_whole(n), make("cospi", n), NAN)


def _scaled(kind: str, function: Any, sign: int) -> None:
    """I or K times exp(sign*|x|), and its derivatives."""
    name = f"{kind}ve_derivative"

    def compute(order: Node, v: Node, x: Node) -> Node:
        n, a = int(order.value), make("abs", x) if kind == "i" else x
        # Central differences in the order, which cancel for large x. There Hankel's series serves.
        weights = [(-1) ** k * math.comb(2 * n, k) * (-sign / 2) ** n for k in range(2 * n + 1)]
        near = g.add_all([w * _call(kind, "e", v + (k - n), a) for k, w in enumerate(weights)])
        term, terms = make("sqrt", (math.pi if kind == "k" else 1 / math.pi) / 2 / a), []
        for k in range(24 + n):
            terms.append(math.prod(-0.5 - k - j for j in range(n)) * term)
            term = term * (sign * (4 * v * v - (2 * k + 1) ** 2) / (8 * (k + 1))) * (1 / a)
        far = g.add_all(terms[::-1]) * g.powi(1 / a, n)
        value = g.select(a > 25 + 4 * n + v * v / 4, far, near)
        if kind == "k":
            return value
        # At 0 there is the kink of |x|, where the two sides are averaged.
        mirror = _parity(v + n)
        return g.select(x < 0, mirror * value, g.select(g.equal(x, 0) & (mirror < 0), 0, value))

    @functools.cache
    def general(n: int) -> Any:
        v, x = sp.Dummy(real=True), sp.Dummy(real=True, nonzero=True)
        size = sp.Abs(x) if kind == "i" else x
        form = sp.diff(function(v, x) * sp.exp(sign * size), x, n)
        return sp.Lambda((v, x), form.replace(sp.DiracDelta, lambda *_: 0))

    row = declare(name, lambda n, v, x: general(int(n))(v, x), compute=compute, static=1)
    row.slopes[1] = Missing(f"{kind}ve", "order")
    row.slopes[2] = unsafe("cancels at large x", lambda f, n, v, x: make(name, n + 1, v, x))
    alias(f"{kind}ve", f"sc.{kind}ve", functools.partial(make, name, 0))
    for n in (0, 1):
        alias(f"{kind}{n}e", f"sc.{kind}{n}e", functools.partial(make, name, 0, n))


_cylinder("j", sp.besselj)
_cylinder("y", sp.bessely)
_cylinder("i", sp.besseli)
_cylinder("k", sp.besselk)
_scaled("i", sp.besseli, -1)
_scaled("k", sp.besselk, 1)
alias("jve", "sc.jve", lambda v, x: make("jv", v, x))
alias("yve", "sc.yve", lambda v, x: make("yv", v, x))
alias("yn", "sc.yn", lambda n, x: make("yv", truncated(n), x))
alias("kn", "sc.kn", lambda n, x: make("kv", truncated(n), x))


def _spherical(kind: str, sympy: Any) -> None:
    name = f"spherical_{kind}n"

    def compute(n: Node, x: Node) -> Node:
        a = make("abs", x)
        value = math.sqrt(math.pi / 2) / make("sqrt", a) * make(f"{kind}v", n + 0.5, a)
        if kind == "j":
            # The first term of the series: the cylinder function underflows sooner than it does.
            lead = make("pow", a / 2, n) * make("rgamma", n + 1.5) * (math.sqrt(math.pi) / 2)
            value = g.select(a < by_precision(1e-9, 1e-5), lead, value)
        return g.select(x < 0, _parity(n if kind == "j" else n + 1) * value, value)

    def slope(f: Node, n: Node, x: Node) -> Node:
        lower = g.select(g.equal(n, 0), 0, n * make(name, n - 1, x))
        higher = make(name, n + 1, x)
        usual = (lower - (n + 1) * higher) / (2 * n + 1)
        return except_at(g.equal(n, -0.5), n / x * f - higher, usual)

    row = declare(name, sympy, f"sp.{sympy.__name__}", compute=compute)
    row.slopes[0] = Missing(sympy.__name__, "order")
    row.slopes[1] = unsafe("NaN at x = 0", slope)


_spherical("j", sp.jn)
_spherical("y", sp.yn)

_AIRY = ("airyai", "airyaiprime", "airybi", "airybiprime")


def _airy(position: int, x: Node) -> Node:
    # SciPy gives NaN a little beyond where these have underflowed or overflowed.
    return g.select(x > 110, INF if position > 1 else 0, SciPy("airy", "d", 4, position)(x))


for _k, _name in enumerate(_AIRY):
    declare(_name, getattr(sp, _name), f"sp.{_name}", compute=functools.partial(_airy, _k))
alias("airy", "sc.airy", lambda x: tuple(make(name, x) for name in _AIRY))
