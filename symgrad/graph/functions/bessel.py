"""Bessel and Airy functions. Slopes come from neighbouring orders, and never divide by x."""

from __future__ import annotations

import functools
import math
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions.external import SciPy
from symgrad.graph.functions.steps import is_infinite
from symgrad.graph.functions.table import (
    INF,
    NAN,
    Missing,
    alias,
    by_precision,
    declare,
    is_whole,
    make,
    whole,
)


def _cylinder(kind: str, function: Any, below: int, above: int, scaling: int = 0) -> None:
    """The row whose slope is (below*f(v - 1) + above*f(v + 1))/2, times exp(scaling*|x|)."""
    ending = "e" if scaling else ""
    name = f"{kind}v{ending}"

    def simplify(v: Node, x: Node) -> Node | None:
        n = whole(v)
        if n is None or n >= 0:
            return None
        return (-1 if kind in "jy" and n % 2 else 1) * make(name, -n, x)

    def compute(v: Node, x: Node) -> Node:
        # SciPy's j0, j1, y0 and y1 lose the phase of a large argument; these four are quicker.
        if kind in "ik" and whole(v) in (0, 1):
            value = SciPy(f"{kind}{whole(v)}{ending}")(x)
        else:
            value = SciPy(name, "dd")(v, x)
        return g.select(x >= INF, INF if name == "iv" else 0, value)

    def slope(f: Node, v: Node, x: Node) -> Node:
        lower, higher = below * make(name, v - 1, x), above * make(name, v + 1, x)
        total = lower if lower is higher else (lower + higher) / 2
        return total + scaling * make("sign", x) * f if scaling else total

    declare(
        name,
        (lambda v, x: function(v, x) * sp.exp(scaling * sp.Abs(x))) if scaling else function,
        f"sc.{name}" if scaling else f"sp.{function.__name__} sc.{name}",
        simplify,
        compute=compute,
        slopes=[Missing(name if scaling else function.__name__, "order"), slope],
        by_recipe=True,
    )
    for n in (0, 1):
        alias(f"{kind}{n}{ending}", f"sc.{kind}{n}{ending}", functools.partial(make, name, n))


_cylinder("j", sp.besselj, 1, -1)
_cylinder("y", sp.bessely, 1, -1)
_cylinder("i", sp.besseli, 1, 1)
_cylinder("k", sp.besselk, -1, -1)
_cylinder("i", sp.besseli, 1, 1, scaling=-1)
_cylinder("k", sp.besselk, -1, -1, scaling=1)
alias("jve", "sc.jve", lambda v, x: make("jv", v, x))
alias("yve", "sc.yve", lambda v, x: make("yv", v, x))
alias("yn", "sc.yn", lambda n, x: make("yv", make("trunc", n), x))
alias("kn", "sc.kn", lambda n, x: make("kv", make("trunc", n), x))


def _spherical(kind: str, sympy: Any, spelled: str, below: int, above: int) -> None:
    name, regular = f"spherical_{kind}n", kind in "ji"

    def compute(n: Node, x: Node) -> Node:
        a = make("abs", x)
        value = math.sqrt(math.pi / 2) / make("sqrt", a) * make(f"{kind}v", n + 0.5, a)
        if regular:
            # The first term of the series: the cylinder function underflows sooner than it does.
            lead = make("pow", a / 2, n) * make("rgamma", n + 1.5) * (math.sqrt(math.pi) / 2)
            value = g.select(a < by_precision(1e-9, 1e-5), lead, value)
        if kind == "i":
            value = g.select(is_infinite(x), INF, value)
        parity = make("cospi", n if regular else n + 1)
        mirrored = NAN if kind == "k" else g.select(is_whole(n), parity * value, NAN)
        return g.select(x < 0, mirrored, value)

    def slope(f: Node, n: Node, x: Node) -> Node:
        lower = g.select(g.equal(n, 0), 0, below * n * make(name, n - 1, x))
        return (lower + above * (n + 1) * make(name, n + 1, x)) / (2 * n + 1)

    declare(
        name,
        sympy,
        f"{spelled} sc._ufuncs._{name}",
        compute=compute,
        slopes=[Missing(f"The spherical Bessel function {kind}n", "order"), slope],
        by_recipe=True,
    )
    alias(f"{name}_slope", f"sc._ufuncs._{name}_d", lambda n, x: slope(NAN, n, x))


def _halved(function: Any) -> Any:
    return lambda n, x: sp.sqrt(sp.pi / (2 * x)) * function(n + sp.S.Half, x)


_spherical("j", sp.jn, "sp.jn", 1, -1)
_spherical("y", sp.yn, "sp.yn", 1, -1)
_spherical("i", _halved(sp.besseli), "", 1, 1)
_spherical("k", _halved(sp.besselk), "", -1, -1)

_AIRY = ("airyai", "airyaiprime", "airybi", "airybiprime")


def _airy(position: int, x: Node) -> Node:
    # SciPy gives NaN a little beyond where these have underflowed or overflowed.
    return g.select(x > 110, INF if position > 1 else 0, SciPy("airy", "d", 4, position)(x))


for _k, _name in enumerate(_AIRY):
    declare(_name, getattr(sp, _name), f"sp.{_name}", compute=functools.partial(_airy, _k))
alias("airy", "sc.airy", lambda x: tuple(make(name, x) for name in _AIRY))
