"""Exponential, trigonometric and Fresnel integrals."""

from __future__ import annotations

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.reals import NAN, is_whole, truncated
from symgrad.functions.table import alias, declare, make, no_formula, unsafe
from symgrad.graph import Node

declare("expi", sp.Ei, "sp.Ei sc.expi", compute=SciPy("expi"))
declare("li", sp.li, "sp.li", compute=lambda x: make("expi", make("log", x)))
alias("offset_li", "sp.Li", lambda x: make("li", x) - g.real(sp.li(2)))


def _expint(order: Node, x: Node) -> Node:
    if g.is_value(order, 1):
        return SciPy("exp1")(x)
    # SciPy's has an asymptotic form of fewer digits for large orders.
    listed = is_whole(order) & (order >= 0) & (order <= 50)
    value = SciPy("expn", "ld")(g.select(listed, order, 0), x)
    return or_precisely(
        (listed & (x >= 0)) | ((x > 1e4) & (order > -1e3)), value, "expint", order, x
    )


def _simpler_expint(order: Node, x: Node) -> Node | None:
    return make("exp", -g.to_real(x)) / x if g.is_value(order, 0) else None


row = declare(
    "expint",
    sp.expint,
    "sp.expint",
    _simpler_expint,
    compute=_expint,
    precise=lambda mp, n, x: mp.inf if x == 0 and n <= 1 else mp.expint(n, x),
    by_recipe=True,
)
row.slopes[0] = no_formula(partial_in(0))


def _expn(n: Node, x: Node) -> Node:
    order = truncated(n)
    return make("expint", g.select(order < 0, NAN, order), x)


alias("expn", "sc.expn", _expn)
alias("exp1", "sc.exp1", lambda x: make("expint", 1, x))


def _pair(routine: str, odd: str, even: str, odd_slope: str) -> None:
    """Si and Ci, or Shi and Chi. The second is complex on the left, where SciPy mirrors it."""
    sine, cosine = odd.lower(), even.lower()
    first, second = (SciPy(routine, "d", 2, position) for position in (0, 1))
    row = declare(sine, getattr(sp, odd), f"sp.{odd}", compute=first)
    row.slopes[0] = unsafe("0/0 at 0", lambda f, x: make(odd_slope, 0, x))
    on_the_right = lambda x: g.select(x < 0, NAN, second(x))
    declare(cosine, getattr(sp, even), f"sp.{even}", compute=on_the_right)
    alias(routine, f"sc.{routine}", lambda x: (make(sine, x), make(cosine, make("abs", x))))


_pair("sici", "Si", "Ci", "sinc_derivative")
_pair("shichi", "Shi", "Chi", "sinhc_derivative")


def _fresnel(position: int, x: Node) -> Node:
    value = SciPy("fresnel", "d", 2, position)(x)
    return g.select(make("abs", x) > 1e17, 0.5 * make("sign", x), value)


row = declare("fresnels", sp.fresnels, "sp.fresnels", compute=lambda x: _fresnel(0, x))
row.slopes[0] = unsafe("rounds its phase", lambda f, x: make("sinpi", g.powi(x, 2) / 2))
row = declare("fresnelc", sp.fresnelc, "sp.fresnelc", compute=lambda x: _fresnel(1, x))
row.slopes[0] = unsafe("rounds its phase", lambda f, x: make("cospi", g.powi(x, 2) / 2))
alias("fresnel", "sc.fresnel", lambda x: (make("fresnels", x), make("fresnelc", x)))
