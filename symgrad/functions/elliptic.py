"""Legendre's elliptic integrals. Their usual slopes divide by m, so these use Carlson's forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.precise import partial_in
from symgrad.functions.reals import INF, NAN, PI, horner
from symgrad.functions.table import alias, declare, derivative, make, unsafe
from symgrad.graph import Node

_RF, _RD, _RJ = SciPy("elliprf", "ddd"), SciPy("elliprd", "ddd"), SciPy("elliprj", "dddd")


def _complete(name: str, sympy: Any, spelled: str, a: float, slope: Callable[..., Node]) -> None:
    """K or E, which is pi/2*2F1(a, 1/2; 1; m), and its derivatives. `slope` lacks the sign."""
    family = f"{name}_derivative"

    def compute(order: Node, m: Node) -> Node:
        n = int(order.value)
        before, value = make(name, m), math.copysign(1, a) * g.select(g.equal(m, 1), INF, slope(m))
        if n == 1:
            return value
        # The hypergeometric equation, differentiated k times. It cancels near 0.
        for k in range(n - 1):
            following = (k + a) * (k + 0.5) * before - (k + 1 - (2 * k + a + 1.5) * m) * value
            before, value = value, following / m / (1 - m)
        terms = [math.pi / 2 * math.prod((a + k) * (0.5 + k) / (1 + k) for k in range(n))]
        for k in range(n, 6 * n + 55):
            terms.append(terms[-1] * (a + k) * (0.5 + k) / ((1 + k) * (1 + k - n)))
        value = g.select(g.equal(m, 1), math.copysign(math.inf, a), value)
        return g.select(make("abs", m) < 0.5, horner(m, terms), value)

    row = declare(name, sympy, spelled, compute=SciPy(name))
    row.slopes[0] = unsafe("0/0 at m = 0", lambda f, m: make(family, 1, m))
    row = declare(family, derivative(sympy), compute=compute, static=1)
    row.slopes[1] = unsafe("0/0 at m = 0", lambda f, n, m: make(family, n + 1, m))


_complete("ellipk", sp.elliptic_k, "sp.elliptic_k sc.ellipk", 0.5, lambda m: _RD(0, 1, 1 - m) / 6)
_complete("ellipe", sp.elliptic_e, "sc.ellipe", -0.5, lambda m: _RD(0, 1 - m, 1) / 6)
row = declare(
    "ellipkm1",
    lambda p: sp.elliptic_k(1 - p),
    "sc.ellipkm1",
    compute=SciPy("ellipkm1"),
    precise=lambda mp, p: mp.pi / (2 * mp.agm(1, mp.sqrt(p))),
)
row.slopes[0] = unsafe("0/0 at p = 1", partial_in(0))
row.partials[(1,)] = lambda p: (p > 0, -_RD(0, 1, p) / 6)


def _periodic(phi: Node, form: Callable[[Node, Node], Node]) -> Node:
    """An integral up to phi, from its form within a quarter turn in the sine and squared cosine."""
    turns = make("rint", phi / PI)
    sin, cos = make("sin", phi), make("cos", phi)
    # The rounded quotient may fall on the wrong side of a quarter turn; the cosine cannot.
    sign = make("cospi", turns)
    turns = turns + g.select(sign * cos < 0, make("sign", sign * sin), 0)
    part = form(g.select(cos < 0, -sin, sin), cos * cos)
    return g.select(g.equal(turns, 0), part, part + 2 * turns * form(g.ONE, g.ZERO))


def _gap(m: Node, sin: Node, cos2: Node) -> Node:
    """1 - m*sin**2, without its cancellation near m = 1."""
    return cos2 + (1 - m) * (sin * sin)


def _delta(phi: Node, m: Node) -> Node:
    return make("sqrt", 1 - m * g.powi(make("sin", phi), 2))


def _first_kind(phi: Node, m: Node) -> Node:
    return _periodic(phi, lambda s, c2: s * _RF(c2, _gap(m, s, c2), 1))


def _first_in_m(phi: Node, m: Node) -> Node:
    return _periodic(phi, lambda s, c2: s * s * s * _RD(c2, 1, _gap(m, s, c2))) / 6


def _second_in_m(phi: Node, m: Node) -> Node:
    return -_periodic(phi, lambda s, c2: s * s * s * _RD(c2, _gap(m, s, c2), 1)) / 6


def _second_kind(phi: Node, m: Node) -> Node:
    # SciPy's own stops at m = 1, though the integral goes on while m*sin(phi)**2 <= 1.
    beyond = _first_kind(phi, m) + 2 * m * _second_in_m(phi, m)
    return g.select(m > 1, beyond, SciPy("ellipeinc", "dd")(phi, m))


def _incomplete(name: str, sympy: Any, spelled: str, value: Any, in_m: Any, power: int) -> None:
    """F or E: the integral of the power -1 or 1 of `_delta`."""

    def mixed(phi: Node, m: Node) -> tuple[Node, Node]:
        square = g.powi(make("sin", phi), 2)
        return g.TRUE, -power / 2 * square * make("pow", _delta(phi, m), power - 2)

    precise = lambda mp, phi, m: (mp.ellipf if power < 0 else mp.ellipe)(phi, m)
    row = declare(name, sympy, spelled, compute=value, precise=precise, by_recipe=True)
    row.slopes[1] = unsafe("0/0 at m = 0", partial_in(1))
    row.partials[0, 1] = lambda phi, m: (g.TRUE, in_m(phi, m))
    row.partials[1, 1] = mixed


_incomplete("ellipkinc", sp.elliptic_f, "sp.elliptic_f sc.ellipkinc", _first_kind, _first_in_m, -1)
_incomplete("ellipeinc", sp.elliptic_e, "sc.ellipeinc", _second_kind, _second_in_m, 1)
alias("elliptic_e", "sp.elliptic_e", lambda *a: make("ellipe" if len(a) == 1 else "ellipeinc", *a))


def _third_kind(n: Node, m: Node, s: Node, c2: Node) -> Node:
    y, p = _gap(m, s, c2), _gap(n, s, c2)
    value = s * _RF(c2, y, 1) + n * (s * s * s / 3) * _RJ(c2, y, 1, p)
    return g.select(p > 0, value, g.select(g.equal(p, 0), s * INF, NAN))


def _third_in_m(n: Node, m: Node, s: Node, c2: Node) -> Node:
    """By partial fractions, from the integrals with only one of the two factors."""
    y, p = _gap(m, s, c2), _gap(n, s, c2)
    return g.select(
        p > 0, s * s * s * (m * _RD(c2, 1, y) - n * _RJ(c2, y, 1, p)) / (6 * (m - n)), NAN
    )


def _apart(n: Node, m: Node) -> Node:
    return make("abs", m - n) > 0.02 * (make("abs", m) + make("abs", n))


def _third_in_n(n: Node, m: Node, s: Node, c2: Node) -> Node:
    y, p = _gap(m, s, c2), _gap(n, s, c2)
    cube, ends = s * s * s / 3, s * make("sqrt", c2 * y) / p
    total = s * _RF(c2, y, 1) * n - m * cube * _RD(c2, y, 1) + (n * n - m) * cube * _RJ(c2, y, 1, p)
    return g.select(p > 0, (total - n * ends) / (2 * (m - n) * (n - 1)), NAN)


def _regular(n: Node, m: Node) -> Node:
    return _apart(n, m) & _apart(n, g.ONE)


def _up_to(form: Callable[..., Node]) -> Callable[..., Node]:
    return lambda n, phi, m: _periodic(phi, lambda s, c2: form(n, m, s, c2))


row = declare(
    "ellippi",
    sp.elliptic_pi,
    compute=lambda n, m: _third_kind(n, m, g.ONE, g.ZERO),
    precise=lambda mp, n, m: mp.ellippi(n, m) if max(n, m) < 1 else mp.nan,
)
row.slopes[0] = unsafe("0/0 at n = m", partial_in(0))
row.slopes[1] = unsafe("0/0 at n = m", partial_in(1))
row.partials[1, 0] = lambda n, m: (_regular(n, m), _third_in_n(n, m, g.ONE, g.ZERO))
row.partials[0, 1] = lambda n, m: (_apart(n, m), _third_in_m(n, m, g.ONE, g.ZERO))


def _precise_third(mp: Any, n: Any, phi: Any, m: Any) -> Any:
    # Past a singularity the value is complex, and mpmath would take seconds to say so.
    highest = mp.sin(min(abs(phi), mp.pi / 2)) ** 2
    return mp.ellippi(n, phi, m) if max(n, m) * highest < 1 else mp.nan


row = declare("ellippiinc", sp.elliptic_pi, compute=_up_to(_third_kind), precise=_precise_third)
row.slopes[0] = unsafe("0/0 at n = m", partial_in(0))
row.slopes[2] = unsafe("0/0 at n = m", partial_in(2))
row.partials[1, 0, 0] = lambda n, phi, m: (
    _regular(n, m) & (make("abs", phi) > 0.2),
    _up_to(_third_in_n)(n, phi, m),
)
row.partials[0, 0, 1] = lambda n, phi, m: (_apart(n, m), _up_to(_third_in_m)(n, phi, m))
alias(
    "elliptic_pi", "sp.elliptic_pi", lambda *a: make("ellippi" if len(a) == 2 else "ellippiinc", *a)
)
