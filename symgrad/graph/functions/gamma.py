"""The gamma function, its logarithmic derivatives, and its quotients."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.errors import UnsupportedError
from symgrad.graph import Node
from symgrad.graph.functions.external import SciPy
from symgrad.graph.functions.precise import or_precisely, partial_in
from symgrad.graph.functions.table import (
    NAN,
    PI,
    Missing,
    alias,
    declare,
    detour,
    flat,
    horner,
    is_whole,
    make,
    on_reals,
    whole,
)


def is_pole(x: Node) -> Node:
    return (x <= 0) & is_whole(x)


def _digamma_of(f: Node, x: Node) -> Node:
    return make("digamma", x)


declare(
    "gamma",
    sp.gamma,
    "sp.gamma sc.gamma",
    compute=SciPy("gamma"),
    slopes=[lambda f, x: f * make("digamma", x)],
)
declare(
    "lgamma",
    lambda x: sp.log(sp.Abs(sp.gamma(x))),
    "sc.gammaln",
    compute=SciPy("gammaln"),
    slopes=[_digamma_of],
)
alias("gammaln", "", lambda x: make("lgamma", x))
declare(
    "loggamma",
    sp.loggamma,
    "sp.loggamma sc.loggamma",
    compute=lambda x: g.select(x < 0, NAN, make("lgamma", x)),
    slopes=[_digamma_of],
)
declare(
    "gammasgn",
    lambda x: sp.sign(sp.gamma(x)),
    "sc.gammasgn",
    compute=lambda x: g.select(
        x >= 0, 1, g.select(is_whole(x), NAN, make("sign", make("sinpi", x)))
    ),
    slopes=[flat],
)


def _rgamma_slope(f: Node, x: Node) -> Node:
    # Reflected on the left, where the zeros of f meet the poles of digamma.
    reflected = make("cospi", x) - make("sinpi", x) * make("digamma", 1 - x) / PI
    return g.select(x < 0.5, make("gamma", 1 - x) * reflected, -f * make("digamma", x))


declare(
    "rgamma",
    lambda x: 1 / sp.gamma(x),
    "sc.rgamma",
    compute=SciPy("rgamma"),
    slopes=[_rgamma_slope],
)
alias("factorial", "sp.factorial", lambda n: make("gamma", n + 1))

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
    if n is None or n > _MOST_ORDER:
        return or_precisely(
            ~((order >= 0) & (order <= 1000) & is_whole(order)), NAN, "polygamma", order, x
        )
    a = g.select(x < 0, 1 - x, x)
    u = 1 / (a + _SHIFT)
    head = g.add_all([g.powi(1 / (a + k), n + 1) for k in reversed(range(_SHIFT))])
    size = float(math.factorial(n)) * head + g.powi(u, n) * horner(u, _asymptotic(n)[n:])
    return g.select(x < 0, -size - _cot_derivative(n, x), size if n % 2 else -size)


def _numeric_polygamma(n: np.ndarray, x: np.ndarray) -> np.ndarray:
    import scipy.special

    # SciPy's sums a term for each unit of a negative argument.
    near = np.where(x < -1e6, np.nan, x)
    return np.where((n >= 0) & (n % 1 == 0), scipy.special.polygamma(n, near), np.nan)


def _precise_polygamma(mp: Any, order: Any, x: Any) -> Any:
    n, part = int(order), x % 1
    if x > 0:
        return mp.psi(n, x)
    # mpmath would take a step for each unit of x. What the reflection adds has period 1.
    return (-1) ** n * (mp.psi(n, 1 - x) - mp.psi(n, 1 - part)) + mp.psi(n, part)


def _simpler_polygamma(n: Node, x: Node) -> Node | None:
    if n.op == "const" and (whole(n) is None or n.value < 0):
        raise UnsupportedError(f"polygamma needs an order of 0, 1, 2 and so on, not {n}.")
    return make("digamma", x) if g.is_value(n, 0) else None


declare(
    "digamma",
    lambda x: sp.polygamma(0, x),
    "sp.digamma sc.psi",
    compute=SciPy("psi"),
    slopes=[lambda f, x: make("polygamma", 1, x)],
)
declare(
    "polygamma",
    sp.polygamma,
    "sp.polygamma",
    _simpler_polygamma,
    compute=_polygamma,
    slopes=[Missing("polygamma", "order"), lambda f, n, x: make("polygamma", n + 1, x)],
    numeric=_numeric_polygamma,
    precise=_precise_polygamma,
)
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


declare(
    "polygamma_step",
    lambda n, a, b: sp.polygamma(n, a + b) - sp.polygamma(n, a),
    compute=_polygamma_step,
    static=1,
    slopes=[
        flat,
        lambda f, n, a, b: make("polygamma_step", n + 1, a, b),
        lambda f, n, a, b: make("polygamma", n + 1, a + b),
    ],
)


def _step(a: Node, b: Node) -> Node:
    return make("polygamma_step", 0, a, b)


declare(
    "beta",
    sp.beta,
    "sp.beta sc.beta",
    lambda a, *b: None if b else make("beta", a, a),
    compute=SciPy("beta", "dd"),
    slopes=[lambda f, a, b: -f * _step(a, b), lambda f, a, b: -f * _step(b, a)],
)
declare(
    "betaln",
    lambda a, b: sp.log(sp.Abs(sp.beta(a, b))),
    "sc.betaln",
    compute=SciPy("betaln", "dd"),
    slopes=[lambda f, a, b: -_step(a, b), lambda f, a, b: -_step(b, a)],
)

#: A rising factorial or binomial coefficient of at most this many factors is their product.
_MOST_FACTORS = 40


def _rgamma_prime(x: Node) -> Node:
    return _rgamma_slope(make("rgamma", x), x)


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
    return g.select(at_a_zero, through, f * _step(a, m))


declare(
    "poch",
    sp.rf,
    "sp.RisingFactorial sc.poch",
    _simpler_poch,
    compute=SciPy("poch", "dd"),
    slopes=[_poch_slope, lambda f, a, m: f * make("digamma", a + m)],
)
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
    usual, partner = _step(right, k), top
    if position == 1:
        is_left = _from_pole(left) < distance
        distance = g.select(is_left, _from_pole(left), distance)
        m, sign = g.select(is_left, -k, m), g.select(is_left, -g.ONE, g.ONE)
        usual, partner = _step(left, n - 2 * k), top + m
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
    slopes=_binom_slope,
    by_recipe=True,
)
alias("catalan", "sp.catalan", on_reals(lambda n: make("binom", 2 * n, n) / (n + 1)))


def _multigamma(x: Node, p: Node) -> Node:
    count = whole(p)
    if count is None or not 0 < count <= 1000:
        raise UnsupportedError(f"multigamma needs a fixed dimension, not {p}. Write a Product.")
    factors = [make("gamma", x - g.real(sp.Rational(k, 2))) for k in range(count)]
    return functools.reduce(g.mul, factors, g.real(sp.pi ** sp.Rational(count * (count - 1), 4)))


alias("multigamma", "sp.multigamma", _multigamma)


def _hurwitz(s: Node, q: Node) -> Node:
    n = whole(s)
    if n is not None and 2 <= n <= _MOST_ORDER + 1:
        return make("polygamma", n - 1, q) * ((-1) ** n / math.factorial(n - 1))
    # Adding 1 would cancel near the zeros on the left.
    return or_precisely(g.equal(q, 1) & (s > -1), SciPy("zetac")(s) + 1, "zeta", s, q)


declare(
    "zeta",
    lambda s, q: sp.zeta(s) if q == 1 else sp.zeta(s, q),
    "sp.zeta sc._ufuncs._zeta sc._ufuncs._riemann_zeta",
    lambda s, *q: None if q else make("zeta", s, 1),
    compute=_hurwitz,
    slopes=[partial_in(0), lambda f, s, q: -s * make("zeta", s + 1, q)],
    precise=lambda mp, s, q: mp.zeta(s, q) if q > -1e3 and (q == 1 or abs(s) < 1e3) else mp.nan,
    by_recipe=True,
)


def _harmonic(n: Node, m: Node = g.ONE) -> Node:
    first = _step(g.ONE, n)
    if g.is_value(m, 1):
        return first
    return g.select(g.equal(m, 1), first, make("zeta", m, 1) - make("zeta", m, n + 1))


alias("harmonic", "sp.harmonic", on_reals(_harmonic))
