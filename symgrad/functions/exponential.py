"""Exponentials, logarithms, and the functions of statistics and learning that are made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.reals import EPSILON, INF, horner, on_reals
from symgrad.functions.table import alias, declare, derivative, make, slower, unsafe
from symgrad.graph import Node

declare("exp", sp.exp, "sp.exp np.exp")
declare("expm1", lambda x: sp.exp(x) - 1, "sp.expm1 np.expm1 sc.expm1")
declare(
    "log",
    sp.log,
    "sp.log np.log",
    lambda x, *base: make("log", x) / make("log", *base) if base else None,
)
declare("log1p", lambda x: sp.log(1 + x), "sp.log1p np.log1p sc.log1p")
row = declare("log_abs", lambda x: sp.log(sp.Abs(x)), compute=lambda x: make("log", make("abs", x)))
row.slopes[0] = unsafe("0/0 at 0", lambda f, x: 1 / x)


def _in_base(base: int, exp_spelled: str) -> None:
    def log(x: Node) -> Node:
        # A whole power of the base gets its exact logarithm: users take the floor of it.
        y = make("log", x) * (1 / math.log(base))
        k = make("rint", y)
        power = make("pow", base, k)
        slack = 0 if base == 2 else EPSILON * power
        close = (make("abs", x - power) <= slack) & (power < INF) & ~g.equal(k, 0)
        return g.select(close, k, y)

    declare(f"exp{base}", lambda x: base**x, exp_spelled, compute=lambda x: make("pow", base, x))
    declare(
        f"log{base}", lambda x: sp.log(x) / sp.log(base), f"sp.log{base} np.log{base}", compute=log
    )


_in_base(2, "sp.exp2 np.exp2 sc.exp2")
_in_base(10, "sc.exp10")


def _decay(x: Node) -> Node:
    """The one exponential that softplus, the sigmoid and its slope share, of x and of -x."""
    return make("exp", -make("abs", x))


def _sigmoid(x: Node) -> Node:
    e = _decay(x)
    return g.select(x < 0, e, 1) * (1 / (1 + e))


def _sigmoid_form(x: Any) -> Any:
    return 1 / (1 + sp.exp(-x))


row = declare(
    "softplus",
    lambda x: sp.log(1 + sp.exp(x)),
    compute=lambda x: g.select(x < 0, 0, x) + make("log1p", _decay(x)),
    numeric=lambda x: np.logaddexp(0, x),
)
row.slopes[0] = unsafe("inf/inf beyond 710", lambda f, x: make("sigmoid", x))
row = declare("sigmoid", _sigmoid_form, "sc.expit", compute=_sigmoid)
row.slopes[0] = slower("7 ms of a first call", lambda f, x: make("sigmoid_slope", x))
row = declare(
    "sigmoid_slope",
    lambda x: sp.exp(-x) * _sigmoid_form(x) ** 2,
    compute=lambda x: _decay(x) * g.powi(1 / (1 + _decay(x)), 2),
)
row.slopes[0] = unsafe("cancels near 0", lambda f, x: -f * make("tanh", x / 2))
alias("log_sigmoid", "sc.log_expit", on_reals(lambda x: -make("softplus", -x)))


def _logit(p: Node) -> Node:
    # 2*p - 1 is exact around 1/2, where the logarithm of the odds has no digits left.
    nearest = g.select(p < 0.5, p, 1 - p)
    odds = make("abs", 2 * p - 1) / nearest
    size = g.select(make("abs", odds) < INF, make("log1p", odds), -make("log", nearest))
    return g.select(p < 0.5, -size, size)


row = declare("logit", lambda p: sp.log(p / (1 - p)), "sc.logit", compute=_logit)
row.slopes[0] = unsafe("0*inf at 1", lambda f, p: 1 / p + 1 / (1 - p))


def _simpler_logaddexp(a: Node, b: Node) -> Node | None:
    other = b if g.is_value(a, 0) else a if g.is_value(b, 0) else None
    return other and make("softplus", other)


def _logaddexp(a: Node, b: Node) -> Node:
    return g.select(a < b, b, a) + make("log1p", _decay(make("gap", a, b)))


row = declare(
    "logaddexp",
    lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "sp.logaddexp np.logaddexp",
    _simpler_logaddexp,
    compute=_logaddexp,
)
row.slopes[0] = unsafe("inf/inf beyond 710", lambda f, a, b: make("sigmoid", make("gap", a, b)))
row.slopes[1] = unsafe("inf/inf beyond 710", lambda f, a, b: make("sigmoid", -make("gap", a, b)))
# a - b, and 0 for two infinities of one sign, which then tie.
declare("gap", lambda a, b: a - b, compute=lambda a, b: g.select(g.equal(a, b), 0, a - b))


def _logaddexp2(a: Node, b: Node) -> Node:
    log2 = g.real(sp.log(2))
    return make("logaddexp", a * log2, b * log2) / log2


alias("logaddexp2", "sp.logaddexp2 np.logaddexp2", _logaddexp2)


def _times_log(x: Node, y: Node, log: Node) -> Node:
    return g.select(g.equal(x, 0) & ~g.isnan(y), 0, x * log)


row = declare(
    "xlogy",
    lambda x, y: x * sp.log(y),
    "sc.xlogy",
    # With one node on both sides the slope is log(x) + 1, and not the sum of the two limits.
    lambda x, y: make("xlogx", x) if x is y else None,
    compute=lambda x, y: _times_log(x, y, make("log", y)),
)
row.slopes[1] = unsafe("0/0 where both are 0", lambda f, x, y: _over(x, y))
declare("xlogx", lambda x: x * sp.log(x), compute=lambda x: _times_log(x, x, make("log", x)))
row = declare(
    "xlog1py",
    lambda x, y: x * sp.log(1 + y),
    "sc.xlog1py",
    compute=lambda x, y: _times_log(x, y, make("log1p", y)),
    in_terms_of="log1p",
)
row.slopes[1] = unsafe("0/0 at x = 0, y = -1", lambda f, x, y: _over(x, 1 + y))


def _over(x: Node, y: Node) -> Node:
    """x/y, and 0 where both are 0."""
    return g.select(g.isnan(y), y, make("monomial", x, y, -1))


def _rel_entr(x: Node, y: Node) -> Node:
    ratio = x / y
    log = g.select((ratio > 0.5) & (ratio < 2), make("log1p", (x - y) / y), make("log", ratio))
    log = g.select(make("abs", log) < INF, log, make("log", x) - make("log", y))
    return g.select(((x < 0) & ~g.isnan(y)) | ((y < 0) & ~g.isnan(x)), INF, _times_log(x, y, log))


row = declare("rel_entr", lambda x, y: x * sp.log(x / y), "sc.rel_entr", compute=_rel_entr)
row.slopes[1] = unsafe("0/0 where both are 0", lambda f, x, y: -_over(x, y))
alias("kl_div", "sc.kl_div", lambda x, y: make("rel_entr", x, y) - (x - y))
alias("entr", "sc.entr", lambda x: g.select(x < 0, -INF, -make("xlogx", x)))


def _exprel(order: Node, x: Node) -> Node:
    """The integral of t**n*exp(x*t) over (0, 1)."""
    n = int(order.value)
    closed = make("expm1", x) / x
    if n == 0:
        # exp overflows a little before the quotient does.
        root = make("exp", x / 2)
        closed = g.select(closed < INF, closed, g.select(x < INF, root * (root / x), x))
        return g.select(g.equal(x, 0), 1, closed)
    for k in range(1, n + 1):
        closed = (make("exp", x) - k * closed) / x
    # Integration by parts is stable beyond |x| = n, and this series has no large terms within.
    terms = [1 / math.prod(range(n + 1, n + k + 2)) for k in range(24 + 3 * n)]
    series = make("exp", x) * horner(-x, terms)
    return g.select(make("abs", x) < n + 1, series, closed)


row = declare(
    "exprel_derivative", derivative(lambda x: (sp.exp(x) - 1) / x), compute=_exprel, static=1
)
row.slopes[1] = unsafe("cancels near 0", lambda f, n, x: make("exprel_derivative", n + 1, x))
alias("exprel", "sc.exprel", lambda x: make("exprel_derivative", 0, x))


def _boxcox(log: Node, power: Node) -> Node:
    at_an_end = g.select(g.equal(power, 0), log, make("expm1", power * log) / power)
    return g.select(make("abs", log) >= INF, at_an_end, log * make("exprel", power * log))


def _powm1(b: Node, p: Node) -> Node:
    return g.select(b > 0, make("expm1", p * make("log", b)), make("pow", b, p) - 1)


alias("boxcox", "sc.boxcox", lambda x, power: _boxcox(make("log", x), power))
alias("boxcox1p", "sc.boxcox1p", lambda x, power: _boxcox(make("log1p", x), power))
alias("powm1", "sp.powm1 sc.powm1", _powm1)
