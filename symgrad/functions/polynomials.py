"""Orthogonal polynomials. SymPy writes out those of a fixed degree itself; SciPy's do not.

Any other degree is the hypergeometric function that continues them. At a negative whole degree
that can have several limits, and SymPy's is taken.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.gamma import is_pole
from symgrad.functions.precise import or_precisely, partial_in
from symgrad.functions.reals import HALF, is_whole, on_reals, whole
from symgrad.functions.table import Missing, Slope, alias, declare, make, no_formula, unsafe
from symgrad.graph import Node, Op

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
        varying = any(parameter.op is not Op.CONST for parameter in args[:-1])
        return recurrence(n, *args) if varying or g.is_value(n, 0) else None

    def compute(n: Node, *args: Node) -> Node:
        usual = g.all_of([is_whole(n), n >= 0, n < 2**31, *map(g.less, lowest, args)])
        value = SciPy(f"eval_{name}", "l" + "d" * len(args))(g.select(usual, n, 0), *args)
        return recurrence(n, *args) or or_precisely(usual, value, name, n, *args)

    def in_x(f: Node, n: Node, *args: Node) -> Slope:
        return ~g.equal(n, 0), slope(n, g.select(g.equal(n, 0), 0, n - 1), *args)

    spelled = f"sp.{sympy.__name__} sc.eval_{name}"
    if "laguerre" in name:
        # SciPy's are 0 below degree 0, as recurrences want. SymPy's are not.
        spelled, continued = spelled.split()
        cut = lambda n, *args: g.select(is_pole(n + 1), 0, make(name, n, *args))
        alias(f"eval_{name}", continued, on_reals(cut))
    row = declare(name, sympy, spelled, simplify, compute=compute, precise=precise, by_recipe=True)
    row.slopes[0] = Missing(sympy.__name__, "degree")
    for k in range(1, len(lowest) + 1):
        row.slopes[k] = no_formula(partial_in(k))
    row.slopes[len(lowest) + 1] = unsafe("0/0 at x = 1, or NaN at degree 0", in_x)


def _series(mp: Any, n: Any, term: Callable[..., Any], a: Any) -> Any:
    """A quotient of gamma functions times a series, as its limit in the parameter a.

    mpmath's own polynomials are wrong for some whole parameters that are not positive.
    """
    if mp.isnpint(n + 1):
        return 0
    return mp.hypercomb(lambda a: [([], [], *term(a))], [a], zeroprec=500)


def precise_gegenbauer(mp: Any, n: Any, a: Any, x: Any) -> Any:
    term = lambda a: ([n + 2 * a], [n + 1, 2 * a], [-n, n + 2 * a], [a + 0.5], (1 - x) / 2)
    return _series(mp, n, term, a)


def _precise_jacobi(mp: Any, n: Any, a: Any, b: Any, x: Any) -> Any:
    term = lambda a: ([n + a + 1], [n + 1, a + 1], [-n, n + a + b + 1], [a + 1], (1 - x) / 2)
    return _series(mp, n, term, a)


def _precise_laguerre(mp: Any, n: Any, a: Any, x: Any) -> Any:
    if mp.isnpint(n + 1) and mp.isint(a):
        return mp.rf(n + 1, a) * _series(mp, 0, lambda a: ([], [a + 1], [-n], [a + 1], x), a)
    return _series(mp, n, lambda a: ([n + a + 1], [n + 1, a + 1], [-n], [a + 1], x), a)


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
    lambda n, m, x: make("gegenbauer", g.select(n < 0, -n - 2, m), 3 * HALF, x),
    lambda mp, n, x: mp.legendre(n, x, zeroprec=500),
)
_family(
    "chebyt",
    sp.chebyshevt,
    lambda k, p, q, x: x if k == 1 else 2 * x * p - q,
    lambda n, m, x: n * make("chebyu", m, x),
    lambda mp, n, x: mp.chebyt(n, x, zeroprec=500),
)
_family(
    "chebyu",
    sp.chebyshevu,
    lambda k, p, q, x: 2 * x * p - q,
    lambda n, m, x: g.select(n < 0, -2, 2) * make("gegenbauer", g.select(n < 0, -n - 3, m), 2, x),
    lambda mp, n, x: 0 if n == -1 else mp.chebyu(n, x, zeroprec=500),
)
_family(
    "gegenbauer",
    sp.gegenbauer,
    lambda k, p, q, a, x: (2 * (a + (k - 1)) * x * p - (2 * a + (k - 2)) * q) / k,
    lambda n, m, a, x: 2 * a * make("gegenbauer", m, a + 1, x),
    precise_gegenbauer,
    lowest=(0,),
)
_family(
    "jacobi",
    sp.jacobi,
    _jacobi_step,
    lambda n, m, a, b, x: (n + a + b + 1) / 2 * make("jacobi", m, a + 1, b + 1, x),
    _precise_jacobi,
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
    _precise_laguerre,
    lowest=(-1,),
)
_family(
    "laguerre",
    sp.laguerre,
    lambda k, p, q, x: (((2 * k - 1) - x) * p - (k - 1) * q) / k,
    lambda n, m, x: -make("genlaguerre", m, 1, x),
    lambda mp, n, x: _precise_laguerre(mp, n, 0, x),
)

alias("chebyc", "sc.eval_chebyc", lambda n, x: 2 * make("chebyt", n, x / 2))
alias("chebys", "sc.eval_chebys", lambda n, x: make("chebyu", n, x / 2))
for _name in ("legendre", "chebyt", "chebyu"):
    alias(f"sh_{_name}", f"sc.eval_sh_{_name}", lambda n, x, f=_name: make(f, n, 2 * x - 1))
