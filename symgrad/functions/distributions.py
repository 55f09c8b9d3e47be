"""Distribution functions that SymPy has no name for, and the inverses of the tails."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.incomplete import by_tangents, unless_negative
from symgrad.functions.precise import partial_in
from symgrad.functions.reals import INF, NAN
from symgrad.functions.slopes import slope
from symgrad.functions.table import (
    FUNCTIONS,
    ScalarFunction,
    alias,
    apply,
    declare,
    load,
    make,
    no_formula,
)
from symgrad.functions.tangents import tangent
from symgrad.graph import Node


def _special(name: str, arity: int, precise: Callable[..., Any]) -> ScalarFunction:
    """A routine of SciPy's, with a SymPy class of that name which has values and no more."""
    members = {"nargs": arity, "__module__": __name__}
    members["_eval_mpmath"] = lambda f: (functools.partial(precise, mpmath.mp), f.args)
    globals()[name] = form = type(name, (sp.Function,), members)  # Where pickle looks for it.
    return declare(name, form, f"sc.{name}", compute=SciPy(name, "d" * arity), precise=precise)


def _precise_student(mp: Any, df: Any, t: Any) -> Any:
    if t * t < df:
        tail = FUNCTIONS["betaincc"].precise(mp, 0.5, df / 2, t * t / (df + t * t)) / 2  # type: ignore[misc]
    else:
        tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return tail if t < 0 else mp.fsub(1, tail, prec=mp.prec + 1100)


def _student_density(f: Node, df: Node, t: Node) -> Node:
    is_normal = g.equal(df, INF)
    log = g.select(is_normal, t * t, (df + 1) * make("log1p", t * t / df)) / -2
    peak = g.select(is_normal, g.real(sp.sqrt(2) / 2), make("poch", df / 2, 0.5) / make("sqrt", df))
    return make("exp", log) * (peak / g.real(sp.sqrt(sp.pi)))


def _student_in_df(k: int, df: Node, t: Node) -> Node:
    total, is_near = df + t * t, t * t < df
    near = make("betaincc", 0.5, df / 2, g.select(is_near, t * t / total, NAN))
    far = make("betainc", df / 2, 0.5, g.select(is_near, NAN, df / total))
    value = tangent(g.select(is_near, near, far), df) * g.select(t < 0, 0.5, -0.5)
    return g.select(g.equal(t * t, 0) | (total >= INF), 0, value)


row = _special("stdtr", 2, _precise_student)
row.slopes[0], row.slopes[1] = no_formula(partial_in(0)), no_formula(_student_density)
row.partials.update(by_tangents("stdtr", 2, _student_in_df))


def _inverse(name: str, forward: str, arity: int) -> None:
    """In the last argument."""

    def precise(mp: Any, *args: Any) -> Any:
        start = mp.mpf(float(load(f"scipy.special.{name}")(*map(float, args))))
        if not mp.isfinite(start) or not 0 < args[-1] < 1:
            return start
        scale, function = start or 1, FUNCTIONS[forward].precise
        gap = lambda u: function(mp, *args[:-1], start + scale * u) / args[-1] - 1  # type: ignore[misc]
        return start + scale * mp.findroot(gap, (0, -(2.0**-60)), verify=False)

    def implicit(node: Node, k: int) -> Node:
        shapes = node.args[:-1]
        at_root = apply(forward, *shapes, node)
        own, density = (slope(at_root, j)[1] for j in (k, arity - 1))  # type: ignore[index]
        at_an_end = g.equal(own, 0)
        return 1 / density if k == len(shapes) else g.select(at_an_end, 0, -own / density)

    row = _special(name, arity, precise)
    row.slopes.update({k: no_formula(lambda f, *_, k=k: implicit(f, k)) for k in range(arity)})


for _name in "gammainc", "gammaincc", "betainc", "betaincc":
    _inverse(f"{_name}inv", _name, 2 + _name.startswith("beta"))
_inverse("stdtrit", "stdtr", 2)
alias("chdtri", "sc.chdtri", lambda v, p: 2 * make("gammainccinv", v / 2, p))


def _fisher(own: str, other: str) -> Callable[..., Node]:
    def tail(n: Node, m: Node, x: Node) -> Node:
        odds = g.select((n > 0) & (m > 0), n * unless_negative(x) / m, math.nan)
        left = make(own, n / 2, m / 2, odds / (1 + odds))
        return g.select(odds > 1, make(other, m / 2, n / 2, 1 / (1 + odds)), left)

    return tail


alias("fdtr", "sc.fdtr", _fisher("betainc", "betaincc"))
alias("fdtrc", "sc.fdtrc", _fisher("betaincc", "betainc"))
alias(
    "fdtri",
    "sc.fdtri",
    lambda n, m, p: (
        m / n * make("betaincinv", n / 2, m / 2, p) / make("betainccinv", m / 2, n / 2, p)
    ),
)


def _owen(mp: Any, h: Any, a: Any) -> Any:
    integral = mp.quad(lambda t: mp.exp(-((h * mp.tan(t)) ** 2) / 2), [0, mp.atan(a)])
    return mp.exp(-h * h / 2) * integral / (2 * mp.pi)


row = _special("owens_t", 2, _owen)
row.slopes[0] = no_formula(
    lambda f, h, a: (
        make("exp", h * h / -2)
        * make("erf", a * h / g.real(sp.sqrt(2)))
        / g.real(-sp.sqrt(8 * sp.pi))
    )
)
row.slopes[1] = no_formula(
    lambda f, h, a: make("exp", h * h * (1 + a * a) / -2) / (g.real(2 * sp.pi) * (1 + a * a))
)


def _inverse_boxcox(name: str, exp: str) -> None:
    def inverse(y: Node, power: Node) -> Node:
        u = g.select(g.equal(power, 0) & (make("abs", y) >= INF), 0, power * y)
        log = make("log1p", u)
        return make(exp, g.select(make("abs", u) > 0.5, log / power, y / make("exprel", log)))

    alias(name, f"sc.{name}", inverse)


_inverse_boxcox("inv_boxcox", "exp")
_inverse_boxcox("inv_boxcox1p", "expm1")
