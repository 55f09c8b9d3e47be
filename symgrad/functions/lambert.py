"""The two real branches of Lambert's W. SciPy's compiled one is complex only."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions.reals import INF, by_precision, horner
from symgrad.functions.table import alias, apply, declare, make, unsafe
from symgrad.graph import Node


@functools.cache
def _branch_series(count: int = 18) -> list[float]:
    """W in powers of p = sqrt(2*(1 + e*x)).

    With u = 1 + W, the equation is (1 - u)*exp(u) = 1 - p**2/2, and its derivative gives
    u*u'*(1 - p**2/2) = p*(1 - u). Comparing powers of p yields each coefficient in turn.
    """
    u = [Fraction(0), Fraction(1)]
    squares = [Fraction(0), Fraction(0), Fraction(1)]
    for k in range(2, count):
        squares.append(((k - 1) * squares[k - 1] / 2 - 2 * u[k - 1]) / (k + 1))
        u.append((squares[k + 1] - sum(u[j] * u[k + 1 - j] for j in range(2, k))) / 2)
    return [-1.0, *map(float, u[1:])]


def _above_branch_point(x: Node) -> Node:
    """x + 1/e. The float nearest to -1/e counts as the branch point itself."""
    exact = Fraction(sum(Fraction((-1) ** k, math.factorial(k)) for k in range(40)))
    double, single = float(exact), float(np.float32(float(exact)))
    gap = x + by_precision(double, single)
    rest = by_precision(float(exact - Fraction(double)), float(exact - Fraction(single)))
    return g.select(g.equal(gap, 0), 0, gap + rest)


def _lambertw(x: Node, lower: bool) -> Node:
    p = make("sqrt", 2 * math.e * _above_branch_point(x))
    series = horner(-p if lower else p, _branch_series())
    if lower:
        log = make("log", -x)
        loglog = make("log", -log)
        guess = log - loglog + loglog / log
    else:
        log = make("log1p", x)
        guess = log * (1 - make("log1p", log) / (2 + log))
    w = g.select(x < -0.25, series, guess)
    # Each of Fritsch's steps multiplies the number of correct digits by four.
    for _ in range(2):
        z = (log - make("log", -w) if lower else make("log", x / w)) - w
        q = 2 * (1 + w) * (1 + w + (2 / 3) * z)
        w = w + w * (z / (1 + w)) * ((q - z) / (q - 2 * z))
    w = g.select(p < 0.15, series, w)
    if lower:
        return g.select(g.equal(x, 0), -INF, w)
    return g.select(g.equal(x, 0) | (x >= INF), x, w)


def _branch(x: Node, k: Node = g.ZERO, *_tolerance: Any) -> Node | None:
    if not (g.is_value(k, 0) or g.is_value(k, -1)):
        raise UnsupportedError(
            f"LambertW is real on its branches 0 and -1 only, not on {k}. Give one as a number."
        )
    return apply("lambertw" if g.is_value(k, 0) else "lambertw_lower", x)


row = declare("lambertw", sp.LambertW, compute=lambda x: _lambertw(x, False))
row.slopes[0] = unsafe("0/0 at 0", lambda w, x: make("exp", -w) / (1 + w))
declare("lambertw_lower", lambda x: sp.LambertW(x, -1), compute=lambda x: _lambertw(x, True))
alias("lambertw_branch", "sp.LambertW sc._ufuncs._lambertw", _branch)


def _omega(z: Node) -> Node:
    """The w with w + log(w) = z. Where exp(z) would overflow, by Newton's method."""
    log = make("log", z)
    w = z - log + log / z
    for _ in range(2):
        w = w - ((w - z) + make("log", w)) * (w / (1 + w))
    return g.select(z > 60, g.select(z < INF, w, z), make("lambertw", make("exp", z)))


row = declare("wrightomega", lambda z: sp.LambertW(sp.exp(z)), "sc.wrightomega", compute=_omega)
row.slopes[0] = unsafe("its slopes cancel for large z", lambda f, z: make("saturation", f, 1, 1))
