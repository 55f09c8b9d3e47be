"""The logarithmic derivatives of gamma, and the zeta function, which continues them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.marks import except_at
from symgrad.functions.precise import Precise, or_precisely, partial_in
from symgrad.functions.reals import NAN, horner, is_whole, on_reals, whole
from symgrad.functions.table import Missing, alias, declare, make, no_formula, unsafe
from symgrad.graph import Node

#: The terms of a zeta series that are added one by one, before the Euler-Maclaurin formula.
_SHIFT = 10
#: Up to this order that is accurate. Beyond it, and for an order that varies, mpmath is asked.
_MOST_ORDER = 30


@functools.cache
def _asymptotic(n: int) -> list[float]:
    """|polygamma(n, x)| for large x, as a polynomial in 1/x. For n = 0 it is log(x) - digamma."""
    terms = [0.0] * (n + 19)
    terms[n], terms[n + 1] = math.factorial(n - 1) if n else 0, math.factorial(n) / 2
    for j in range(2, 20, 2):
        terms[n + j] = float(sp.bernoulli(j)) * math.factorial(n + j - 1) / math.factorial(j)
    return terms


def _cot_derivative(n: int, x: Node) -> Node:
    """The derivative of order n of pi*cot(pi*x), which is a polynomial in the cotangent."""
    polynomial = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        polynomial = polynomial.deriv() * [-1, 0, -1]
    cot = make("cospi", x) / make("sinpi", x)
    even = horner(cot * cot, list(polynomial.coef[(n + 1) % 2 :: 2]))
    return math.pi ** (n + 1) * g.powi(cot, (n + 1) % 2) * even


def _polygamma(order: Node, x: Node) -> Node:
    n = whole(order)
    if n is None or not 0 <= n <= _MOST_ORDER:
        return or_precisely(make("abs", order) > 1000, NAN, "polygamma", order, x)
    a = g.select(x < 0, 1 - x, x)
    u = 1 / (a + _SHIFT)
    head = g.add_all([g.powi(1 / (a + k), n + 1) for k in reversed(range(_SHIFT))])
    size = float(math.factorial(n)) * head + g.powi(u, n) * horner(u, _asymptotic(n)[n:])
    return g.select(x < 0, -size - _cot_derivative(n, x), size if n % 2 else -size)


def _numeric_polygamma(n: np.ndarray, x: np.ndarray) -> np.ndarray:
    import scipy.special

    if np.any((n < 0) | (n % 1 != 0)):
        return Precise("polygamma", (0, 0)).evaluate(np.where(np.abs(n) > 1000, np.nan, n), x)
    # SciPy's sums a term for each unit of a negative argument.
    return scipy.special.polygamma(n, np.where(x < -1e6, np.nan, x))


def _precise_zeta(mp: Any, s: Any, q: Any, order: int = 0) -> Any:
    # Further out, mpmath would take minutes.
    return mp.zeta(s, q, order) if q > -1e3 and (q == 1 or abs(s) < 1e3) else mp.nan


def _precise_polygamma(mp: Any, order: Any, x: Any) -> Any:
    if not mp.isnpint(-order):
        # Espinosa and Moll's function of any order, which is the one that SymPy has.
        value, slope = (_precise_zeta(mp, order + 1, x, k) for k in (0, 1))
        return (slope + (mp.euler + mp.digamma(-order)) * value) * mp.rgamma(-order)
    n, part = int(order), x % 1
    if x > 0:
        return mp.psi(n, x)
    # mpmath would take a step for each unit of x. What the reflection adds has period 1.
    return (-1) ** n * (mp.psi(n, 1 - x) - mp.psi(n, 1 - part)) + mp.psi(n, part)


def _simpler_polygamma(n: Node, x: Node) -> Node | None:
    return make("digamma", x) if g.is_value(n, 0) else None


declare("digamma", lambda x: sp.polygamma(0, x), "sp.digamma sc.psi", compute=SciPy("psi"))
row = declare(
    "polygamma",
    sp.polygamma,
    "sp.polygamma",
    _simpler_polygamma,
    compute=_polygamma,
    numeric=_numeric_polygamma,
    precise=_precise_polygamma,
)
row.slopes[0] = Missing("polygamma", "order")
alias("trigamma", "sp.trigamma", lambda x: make("polygamma", 1, x))


def _secant(coefficients: Sequence[float], u: Node, v: Node) -> Node:
    """(p(u) - p(v))/(u - v) for a polynomial p, without the subtraction."""
    partial = total = g.real(coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        partial = partial * u + coefficient
        total = total * v + partial
    return total


def _polygamma_step(order: Node, a: Node, b: Node) -> Node:
    """polygamma(n, a + b) - polygamma(n, a), which would cancel where b is small beside a."""
    n = int(order.value)
    # Across a whole step the cotangents of the reflection formula drop out, poles and all.
    flipped = (a <= 0) & (a + b <= 0) & is_whole(b)
    start, step = g.select(flipped, 1 - a, a), g.select(flipped, -b, b)
    end, parts = start + step, []
    for k in range(_SHIFT, -1, -1):
        u, v = 1 / (start + k), 1 / (end + k)
        terms = _asymptotic(n) if k == _SHIFT else [0.0] * (n + 1) + [float(math.factorial(n))]
        parts.append(step * u * v * _secant(terms, u, v))
    if n == 0:
        ratio = step / (start + _SHIFT)
        far = make("log", (end + _SHIFT) / (start + _SHIFT))
        parts.append(g.select(ratio > -0.5, make("log1p", ratio), far))
    size = g.add_all(parts)
    close = g.select(flipped, size, (-1) ** n * size)
    apart = make("polygamma", n, a + b) - make("polygamma", n, a)
    return g.select((start > 0) & (end > 0) & (end < np.inf), close, apart)


row = declare(
    "polygamma_step",
    lambda n, a, b: sp.polygamma(n, a + b) - sp.polygamma(n, a),
    compute=_polygamma_step,
    static=1,
)
row.slopes[1] = unsafe("cancels at small b", lambda f, n, a, b: make("polygamma_step", n + 1, a, b))


def digamma_step(a: Node, b: Node) -> Node:
    """digamma(a + b) - digamma(a)."""
    return make("polygamma_step", 0, a, b)


def _hurwitz(s: Node, q: Node) -> Node:
    n = whole(s)
    if n is not None and 2 <= n <= _MOST_ORDER + 1:
        return make("polygamma", n - 1, q) * ((-1) ** n / math.factorial(n - 1))
    # Adding 1 would cancel near the zeros on the left.
    return or_precisely(g.equal(q, 1) & (s > -1), SciPy("zetac")(s) + 1, "zeta", s, q)


def _hurwitz_slope(f: Node, s: Node, q: Node) -> Node:
    return except_at(g.equal(s, 0), -make("bernoulli", -s, q), -s * make("zeta", s + 1, q))


row = declare(
    "zeta",
    lambda s, q: sp.zeta(s) if q == 1 else sp.zeta(s, q),
    "sp.zeta sc._ufuncs._zeta sc._ufuncs._riemann_zeta",
    lambda s, *q: None if q else make("zeta", s, 1),
    compute=_hurwitz,
    precise=_precise_zeta,
    by_recipe=True,
)
row.slopes[0] = no_formula(partial_in(0))
row.slopes[1] = unsafe("0*inf at s = 0", _hurwitz_slope)


def _harmonic(n: Node, m: Node = g.ONE) -> Node:
    first = digamma_step(g.ONE, n)
    if g.is_value(m, 1):
        return first
    return g.select(g.equal(m, 1), first, make("zeta", m, 1) - make("zeta", m, n + 1))


alias("harmonic", "sp.harmonic", on_reals(_harmonic))

row = declare(
    "bernoulli",
    sp.bernoulli,
    "sp.bernoulli",
    lambda n, *x: None if x else make("bernoulli", n, 1),
    compute=lambda n, x: or_precisely(g.FALSE, NAN, "bernoulli", n, x),
    precise=lambda mp, n, x: -n * _precise_zeta(mp, 1 - n, x) if n else 1,
)
row.slopes[0] = no_formula(partial_in(0))
row.slopes[1] = no_formula(lambda f, n, x: (~g.equal(n, 0), n * make("bernoulli", n - 1, x)))
