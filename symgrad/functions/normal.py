"""The error functions and the normal distribution."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.table import alias, declare, make, unsafe
from symgrad.graph import Node

declare("erf", sp.erf, "sp.erf sc.erf")
declare("erfc", sp.erfc, "sp.erfc sc.erfc")
declare("erfi", sp.erfi, "sp.erfi sc.erfi", compute=SciPy("erfi"))
declare("erfinv", sp.erfinv, "sp.erfinv sc.erfinv", compute=SciPy("erfinv"))
declare("erfcinv", sp.erfcinv, "sp.erfcinv sc.erfcinv", compute=SciPy("erfcinv"))
alias("erf2inv", "sp.erf2inv", lambda x, y: make("erfinv", y + make("erf", x)))


def _erf2(x: Node, y: Node) -> Node:
    side = g.select(x < 0, -1.0, 1.0)
    in_a_tail = (side * x > 0.5) & (side * y > 0.5)
    tails = side * (make("erfc", side * x) - make("erfc", side * y))
    return g.select(in_a_tail, tails, make("erf", y) - make("erf", x))


declare("erf2", sp.erf2, "sp.erf2", compute=_erf2)
declare("erf_difference", lambda x, y: sp.erf(y) - sp.erf(x), compute=_erf2)


def _erfcx_slope(f: Node, x: Node) -> Node:
    root = g.real(sp.sqrt(2))
    return -root * f * make("tail_ratio", 1, root * x)


row = declare("erfcx", lambda x: sp.exp(x**2) * sp.erfc(x), "sc.erfcx")
row.slopes[0] = unsafe("cancels at large x", _erfcx_slope)
row = declare(
    "dawsn",
    lambda x: sp.sqrt(sp.pi) / 2 * sp.exp(-(x**2)) * sp.erfi(x),
    "sc.dawsn",
    compute=SciPy("dawsn"),
)
row.slopes[0] = unsafe(
    "cancels at large x", lambda f, x: make("hyp1f1", 1, g.real(sp.S.Half), -g.powi(x, 2))
)


def _cdf(x: Any) -> Any:
    return (1 + sp.erf(x / sp.sqrt(2))) / 2


def _hazard(x: Any) -> Any:
    return sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi) / _cdf(x)


def _ndtr(x: Node) -> Node:
    # The left tail magnifies the rounding of x/sqrt(2) by x**2, so that is taken out again.
    root = math.sqrt(0.5)
    t = make("rounded", -root * x)
    lost = make("fma", -root, x, -t) - float((Fraction(1, 2) - Fraction(root) ** 2) * root) * x
    return make("erfc", t) * (0.5 - g.select((t > 1) & (t < 30), t * lost, 0))


declare("ndtr", _cdf, "sc.ndtr", compute=_ndtr)
declare("ndtri", lambda p: -sp.sqrt(2) * sp.erfcinv(2 * p), "sc.ndtri", compute=SciPy("ndtri"))
row = declare(
    "ndtri_exp",
    lambda y: -sp.sqrt(2) * sp.erfcinv(2 * sp.exp(y)),
    "sc.ndtri_exp",
    compute=SciPy("ndtri_exp"),
)
row.slopes[0] = unsafe("0*inf below -745", lambda f, y: 1 / make("inverse_mills", f))


def _scaled_cdf(x: Node) -> tuple[Node, Node, Node]:
    """The CDF, less its factor exp(-x**2/2) where x < 0; that factor; and the smaller tail."""
    factor = make("exp", -0.5 * x * x)
    scaled = 0.5 * make("erfcx", math.sqrt(0.5) * make("abs", x))
    tail = make("rounded", scaled * factor)
    return g.select(x < 0, scaled, 1 - tail), factor, tail


def _log_ndtr(x: Node) -> Node:
    cdf, _, tail = _scaled_cdf(x)
    # One logarithm serves both sides: on the right, add back what rounding 1 - tail lost.
    return make("log", cdf) + g.select(x < 0, -0.5 * x * x, ((1 - cdf) - tail) * (1 / cdf))


def _inverse_mills(x: Node) -> Node:
    cdf, factor, _ = _scaled_cdf(x)
    return g.select(x < 0, 1, factor) * (1 / math.sqrt(2 * math.pi)) * (1 / cdf)


declare(
    "log_ndtr",
    lambda x: sp.log(_cdf(x)),
    "sc.log_ndtr",
    compute=_log_ndtr,
    in_terms_of="inverse_mills",
)
row = declare("inverse_mills", _hazard, compute=_inverse_mills)
row.slopes[0] = unsafe("0/0 in the left tail", lambda f, x: -f * make("tail_ratio", 1, -x))


def _upwards(n: int, t: Any, hazard: Any) -> Any:
    ratio = hazard - t
    for k in range(2, n + 1):
        ratio = (1 / ratio - t) / k
    return ratio


def _tail_ratio(order: Node, t: Node) -> Node:
    """I(n)/I(n - 1), where I(n) is the normal density integrated n + 1 times from t to infinity.

    With r(n) for it, 1/r(n - 1) = t + n*r(n). That cancels upwards for large t, and converges
    downwards there, as a continued fraction.
    """
    n, u = int(order.value), 1 / (t * t)
    last = n + 36
    inner, outer = g.ONE, 0.5 + make("sqrt", 0.25 + (last + 1.5) * u)
    for k in range(last, n, -1):
        inner, outer = outer, outer + k * u * inner
    return g.select(t > 3, inner / outer / t, _upwards(n, t, make("inverse_mills", -t)))


row = declare(
    "tail_ratio", lambda n, t: _upwards(int(n), t, _hazard(-t)), compute=_tail_ratio, static=1
)
row.slopes[1] = unsafe(
    "cancels at large t", lambda f, n, t: f * (n * f - (n + 1) * make("tail_ratio", n + 1, t))
)
