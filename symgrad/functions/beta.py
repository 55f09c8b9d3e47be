"""Quotients of gamma functions: beta, the rising factorial and the binomial coefficient."""

from __future__ import annotations

import functools

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.gamma import is_pole, rgamma_slope
from symgrad.functions.marks import detour
from symgrad.functions.polygamma import digamma_step
from symgrad.functions.reals import is_whole, on_reals, whole
from symgrad.functions.table import alias, declare, make, no_formula, unsafe
from symgrad.graph import Node

row = declare(
    "beta",
    sp.beta,
    "sp.beta sc.beta",
    lambda a, *b: None if b else make("beta", a, a),
    compute=SciPy("beta", "dd"),
)
row.slopes[0] = unsafe("cancels at small b", lambda f, a, b: -f * digamma_step(a, b))
row.slopes[1] = unsafe("cancels at small a", lambda f, a, b: -f * digamma_step(b, a))
row = declare(
    "betaln", lambda a, b: sp.log(sp.Abs(sp.beta(a, b))), "sc.betaln", compute=SciPy("betaln", "dd")
)
row.slopes[0] = unsafe("cancels at small b", lambda f, a, b: -digamma_step(a, b))
row.slopes[1] = unsafe("cancels at small a", lambda f, a, b: -digamma_step(b, a))

#: A rising factorial or binomial coefficient of at most this many factors is their product.
_MOST_FACTORS = 40


def _rgamma_prime(x: Node) -> Node:
    return rgamma_slope(make("rgamma", x), x)


def _simpler_poch(a: Node, m: Node) -> Node | None:
    count = whole(m)
    if count is None or abs(count) > _MOST_FACTORS:
        return None
    product = functools.reduce(g.mul, [g.to_real(a) + k for k in range(*sorted((0, count)))], g.ONE)
    return product if count >= 0 else 1 / product


def _poch_slope(f: Node, a: Node, m: Node) -> Node:
    at_a_zero = is_pole(a) & ~is_pole(a + m)
    rising = make("gamma", a + m)
    through = rising * (_rgamma_prime(a) + make("rgamma", a) * make("digamma", a + m))
    return g.select(at_a_zero, through, f * digamma_step(a, m))


row = declare(
    "poch", sp.rf, "sp.RisingFactorial sc.poch", _simpler_poch, compute=SciPy("poch", "dd")
)
row.slopes[0] = no_formula(_poch_slope)
row.slopes[1] = no_formula(lambda f, a, m: f * make("digamma", a + m))
alias("ff", "sp.FallingFactorial", lambda x, k: make("poch", x - k + 1, k))


def _simpler_binom(n: Node, k: Node) -> Node | None:
    count = whole(k)
    if count is None or count > _MOST_FACTORS:
        return None
    # Each partial product is a binomial coefficient too, so whole numbers stay exact.
    product = g.ONE if count >= 0 else g.ZERO
    for j in range(count):
        product = product * (g.to_real(n) - j) / (j + 1)
    return product


def _binom(n: Node, k: Node) -> Node:
    # SciPy has NaN for a negative whole n, where SymPy has the polynomial's value.
    negated = (n < 0) & is_whole(n) & is_whole(k)
    value = SciPy("binom", "dd")(g.select(negated, k - n - 1, n), k)
    value = g.select(negated, make("cospi", k) * value, value)
    return g.select(is_pole(k + 1) & ~g.isnan(n), 0, value)


def _from_pole(x: Node) -> Node:
    return g.select(x < 0.5, make("abs", x - make("rint", x)), 1)


def _binom_slope(node: Node, position: int) -> Node:
    n, k = node.args
    top, left, right = n + 1, k + 1, n - k + 1
    # Beside a zero the logarithmic derivative has a pole. There the coefficient is taken as
    # beta(top, m)*sinpi(m)/pi, where 1 - m is the argument that is close to the pole.
    distance, m, sign = _from_pole(right), k - n, -g.ONE
    usual, partner = digamma_step(right, k), top
    if position == 1:
        is_left = _from_pole(left) < distance
        distance = g.select(is_left, _from_pole(left), distance)
        m, sign = g.select(is_left, -k, m), g.select(is_left, -g.ONE, g.ONE)
        usual, partner = digamma_step(left, n - 2 * k), top + m
    through = node * (make("digamma", m) - make("digamma", partner))
    through += make("cospi", m) * make("beta", top, m)
    is_close = detour(g.select(is_pole(top), 0, 0.01 - distance))
    return g.select(is_close, sign * through, node * usual)


declare(
    "binom",
    sp.binomial,
    "sp.binomial sc.binom",
    _simpler_binom,
    compute=_binom,
    every_slope=unsafe("0*inf at its zeros", _binom_slope),
    by_recipe=True,
)
alias("catalan", "sp.catalan", on_reals(lambda n: make("binom", 2 * n, n) / (n + 1)))
