"""The gamma function, its logarithm and its reciprocal."""

from __future__ import annotations

import functools

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions.external import SciPy
from symgrad.functions.reals import HALF, NAN, PI, is_whole, whole
from symgrad.functions.table import alias, declare, flat, make, no_formula, unsafe
from symgrad.graph import Node


def is_pole(x: Node) -> Node:
    return (x <= 0) & is_whole(x)


declare("gamma", sp.gamma, "sp.gamma sc.gamma", compute=SciPy("gamma"))
row = declare(
    "lgamma", lambda x: sp.log(sp.Abs(sp.gamma(x))), "sc.gammaln", compute=SciPy("gammaln")
)
row.slopes[0] = unsafe("inf/inf beyond 171", lambda f, x: make("digamma", x))
declare(
    "loggamma",
    sp.loggamma,
    "sp.loggamma sc.loggamma",
    compute=lambda x: g.select(x < 0, NAN, make("lgamma", x)),
)
row = declare(
    "gammasgn",
    lambda x: sp.sign(sp.gamma(x)),
    "sc.gammasgn",
    compute=lambda x: g.select(
        x >= 0, 1, g.select(is_whole(x), NAN, make("sign", make("sinpi", x)))
    ),
)
row.slopes[0] = no_formula(flat)


def rgamma_slope(f: Node, x: Node) -> Node:
    # Reflected on the left, where the zeros of f meet the poles of digamma.
    reflected = make("cospi", x) - make("sinpi", x) * make("digamma", 1 - x) / PI
    return g.select(x < 0.5, make("gamma", 1 - x) * reflected, -f * make("digamma", x))


row = declare("rgamma", lambda x: 1 / sp.gamma(x), "sc.rgamma", compute=SciPy("rgamma"))
row.slopes[0] = unsafe("0*inf at its zeros", rgamma_slope)
alias("factorial", "sp.factorial", lambda n: make("gamma", n + 1))


def _multigamma(x: Node, p: Node) -> Node:
    count = whole(p)
    if count is None or not 0 < count <= 1000:
        raise UnsupportedError(f"multigamma needs a fixed dimension, not {p}. Write a Product.")
    factors = [make("gamma", x - g.real(sp.Rational(k, 2))) for k in range(count)]
    return functools.reduce(g.mul, factors, g.real(sp.pi ** sp.Rational(count * (count - 1), 4)))


alias("multigamma", "sp.multigamma", _multigamma)


def _double_factorial(n: Node) -> Node:
    half = g.to_real(n) / 2
    odd = g.select(is_whole(half + HALF), g.real(sp.sqrt(2 / sp.pi)), NAN)
    return g.select(is_whole(half), 1, odd) * make("exp2", half) * make("gamma", half + 1)


alias("factorial2", "sp.factorial2", _double_factorial)
