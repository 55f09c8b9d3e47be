"""The associated Legendre function. Its usual slope divides by 1 - x**2, so that is not used.

For a whole order m it is a constant, times (1 - x**2)**(|m|/2), times the Gegenbauer function of
degree n - |m| and parameter |m| + 1/2. Leibniz's rule gives the derivatives, up to the ends.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.gamma import is_pole
from symgrad.functions.polynomials import precise_gegenbauer
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.reals import HALF, is_whole
from symgrad.functions.steps import is_infinite
from symgrad.functions.table import Missing, alias, declare, make, unsafe
from symgrad.graph import Node

#: Higher derivatives than this are left to mpmath.
_MOST_ORDER = 32


def _derivative(k: int, n: Node, m: Node, x: Node) -> tuple[Node, Node]:
    """Where the form above holds, and its derivative of order k."""
    n, size = g.select(n < -HALF, -n - 1, n), make("abs", m)
    degree, gap = n - size, make("one_minus_square", x)
    smooth = [
        2**j * make("poch", size + HALF, j) * make("gegenbauer", degree - j, size + HALF + j, x)
        for j in range(k + 1)
    ]
    total, falling = g.ZERO, g.ONE
    for i in range(k + 1):
        # All that goes with the derivative of order i of the power, taken in its base.
        parts = [
            g.real((-1) ** (j - i) * math.perm(k, j) // math.factorial(2 * i - j))
            / math.factorial(j - i)
            * g.powi(-2 * x, 2 * i - j)
            * smooth[k - j]
            for j in range(i, min(2 * i, k) + 1)
        ]
        factor = falling * g.add_all(parts)
        term = g.select(g.equal(factor, 0), 0, factor * make("pow", gap, size / 2 - i))
        # At an end, the lowest power decides.
        total = g.select(is_infinite(term), term, total + term)
        falling = falling * (size / 2 - i)
    scale = make("exp2", size) * make("poch", HALF, size)
    # In two steps, since the whole product overflows long before the function does.
    lowered = scale / make("poch", degree + 1, size) / make("poch", n + 1, size)
    holds = is_whole(m) & ((m >= 0) | ~is_pole(degree + 1)) & (is_whole(n) | (x > -1))
    return holds, total * g.select(m < 0, lowered, make("cospi", m) * scale)


def _precise(mp: Any, n: Any, m: Any, x: Any) -> Any:
    n, size = max(n, -n - 1), abs(m)
    # mpmath's own cannot be trusted at the ends.
    if not (mp.isnpint(-m) or (m < 0 and not mp.isnpint(n - size + 1))):
        return mp.legenp(n, m, x, zeroprec=500) if x > -1 and (m < 0 or x < 1) else mp.nan
    scale = (-1) ** m if m >= 0 else 1 / mp.rf(n - size + 1, 2 * size)
    scale *= 2**size * mp.rf(0.5, size) * ((1 - x) * (1 + x)) ** (size / 2)
    return scale * precise_gegenbauer(mp, n - size, size + 0.5, x)


row = declare(
    "assoc_legendre",
    sp.assoc_legendre,
    "sp.assoc_legendre",
    lambda n, m, x: make("legendre", n, x) if g.is_value(m, 0) else None,
    compute=lambda n, m, x: or_precisely(
        is_whole(n) & is_whole(m) & (m >= 0) & (n >= 0) & (make("abs", x) <= 1),
        SciPy("lpmv", "ddd")(m, n, x),
        "assoc_legendre",
        n,
        m,
        x,
    ),
    partials={(0, 0, k): functools.partial(_derivative, k) for k in range(1, _MOST_ORDER + 1)},
    precise=_precise,
)
row.slopes[0] = Missing("assoc_legendre", "degree")
row.slopes[1] = Missing("assoc_legendre", "order")
row.slopes[2] = unsafe("0/0 at x = 1", partial_in(2))
alias("lpmv", "sc.lpmv", lambda m, n, x: make("assoc_legendre", n, m, x))
