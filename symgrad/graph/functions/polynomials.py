"""Orthogonal polynomials. SymPy writes out those of a fixed degree itself; SciPy's do not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions.external import SciPy
from symgrad.graph.functions.precise import or_precisely, partial_in
from symgrad.graph.functions.table import (
    HALF,
    Missing,
    Slope,
    alias,
    declare,
    is_whole,
    make,
    whole,
)

#: Up to this fixed degree the recurrence is written out, which vectorises.
_MOST_STEPS = 64


def _family(
    name: str,
    sympy: Any,
    step: Callable[..., Node],
    slope: Callable[..., Node],
    precise: Callable[..., Any],
    lowest: tuple[float, ...] = (),
) -> None:
    """Declares polynomials of a degree, a parameter above each of `lowest`, and x.

    `step(k, p, q, *parameters, x)` is the one of degree k, from those of degrees k - 1 and k - 2.
    `slope(n, n - 1, *parameters, x)` is the derivative in x.
    """

    def recurrence(n: Node, *args: Node) -> Node | None:
        degree = whole(n)
        if degree is None or not 0 <= degree <= _MOST_STEPS:
            return None
        before, value = g.ZERO, g.ONE
        for k in range(1, degree + 1):
            before, value = value, step(k, value, before, *map(g.to_real, args))
        return value

    def simplify(n: Node, *args: Node) -> Node | None:
        # Written out at once, it has quick slopes in its parameters.
        varying = any(parameter.op != "const" for parameter in args[:-1])
        return recurrence(n, *args) if varying or g.is_value(n, 0) else None

    def compute(n: Node, *args: Node) -> Node:
        usual = g.all_of([is_whole(n), n >= 0, n < 2**31, *map(g.less, lowest, args)])
        value = SciPy(f"eval_{name}", "l" + "d" * len(args))(g.select(usual, n, 0), *args)
        return recurrence(n, *args) or or_precisely(usual, value, name, n, *args)

    def in_x(f: Node, n: Node, *args: Node) -> Slope:
        return ~g.equal(n, 0), slope(n, g.select(g.equal(n, 0), 0, n - 1), *args)

    declare(
        name,
        sympy,
        f"sp.{sympy.__name__} sc.eval_{name}",
        simplify,
        compute=compute,
        slopes=[
            Missing(sympy.__name__, "degree"),
            *[partial_in(k + 1) for k in range(len(lowest))],
            in_x,
        ],
        precise=precise,
        by_recipe=True,
    )


def _jacobi_step(k: int, p: Node, q: Node, a: Node, b: Node, x: Node) -> Node:
    if k == 1:
        return (a - b + (a + b + 2) * x) / 2
    c = a + b + 2 * k
    rising = (c - 1) * (c * (c - 2) * x + (a - b) * (a + b)) * p
    return (rising - 2 * (a + (k - 1)) * (b + (k - 1)) * c * q) / (2 * k * (c - k) * (c - 2))


_family(
    "legendre",
    sp.legendre,
    lambda k, p, q, x: ((2 * k - 1) * x * p - (k - 1) * q) / k,
    lambda n, m, x: make("gegenbauer", m, 3 * HALF, x),
    lambda mp, n, x: mp.legendre(n, x),
)
_family(
    "chebyt",
    sp.chebyshevt,
    lambda k, p, q, x: x if k == 1 else 2 * x * p - q,
    lambda n, m, x: n * make("chebyu", m, x),
    lambda mp, n, x: mp.chebyt(n, x),
)
_family(
    "chebyu",
    sp.chebyshevu,
    lambda k, p, q, x: 2 * x * p - q,
    lambda n, m, x: 2 * make("gegenbauer", m, 2, x),
    lambda mp, n, x: mp.chebyu(n, x),
)
_family(
    "gegenbauer",
    sp.gegenbauer,
    lambda k, p, q, a, x: (2 * (a + (k - 1)) * x * p - (2 * a + (k - 2)) * q) / k,
    lambda n, m, a, x: 2 * a * make("gegenbauer", m, a + 1, x),
    lambda mp, n, a, x: mp.gegenbauer(n, a, x, zeroprec=500),
    lowest=(0,),
)
_family(
    "jacobi",
    sp.jacobi,
    _jacobi_step,
    lambda n, m, a, b, x: (n + a + b + 1) / 2 * make("jacobi", m, a + 1, b + 1, x),
    lambda mp, n, a, b, x: mp.jacobi(n, a, b, x, zeroprec=500),
    lowest=(-1, -1),
)
_family(
    "hermite",
    sp.hermite,
    lambda k, p, q, x: 2 * x * p - 2 * (k - 1) * q,
    lambda n, m, x: 2 * n * make("hermite", m, x),
    lambda mp, n, x: mp.hermite(n, x),
)
_family(
    "hermitenorm",
    sp.hermite_prob,
    lambda k, p, q, x: x * p - (k - 1) * q,
    lambda n, m, x: n * make("hermitenorm", m, x),
    lambda mp, n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
)
_family(
    "genlaguerre",
    sp.assoc_laguerre,
    lambda k, p, q, a, x: ((a + (2 * k - 1) - x) * p - (a + (k - 1)) * q) / k,
    lambda n, m, a, x: -make("genlaguerre", m, a + 1, x),
    lambda mp, n, a, x: mp.laguerre(n, a, x, zeroprec=500),
    lowest=(-1,),
)
_family(
    "laguerre",
    sp.laguerre,
    lambda k, p, q, x: (((2 * k - 1) - x) * p - (k - 1) * q) / k,
    lambda n, m, x: -make("genlaguerre", m, 1, x),
    lambda mp, n, x: mp.laguerre(n, 0, x, zeroprec=500),
)

alias("chebyc", "sc.eval_chebyc", lambda n, x: 2 * make("chebyt", n, x / 2))
alias("chebys", "sc.eval_chebys", lambda n, x: make("chebyu", n, x / 2))
for _name in ("legendre", "chebyt", "chebyu"):
    alias(f"sh_{_name}", f"sc.eval_sh_{_name}", lambda n, x, f=_name: make(f, n, 2 * x - 1))


def _assoc_legendre_slope(f: Node, n: Node, m: Node, x: Node) -> Node:
    return (n * x * f - (n + m) * make("assoc_legendre", n - 1, m, x)) / -make(
        "one_minus_square", x
    )


declare(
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
    slopes=[
        Missing("assoc_legendre", "degree"),
        Missing("assoc_legendre", "order"),
        _assoc_legendre_slope,
    ],
    precise=lambda mp, n, m, x: mp.legenp(n, m, x, zeroprec=500),
)
alias("lpmv", "sc.lpmv", lambda m, n, x: make("assoc_legendre", n, m, x))
