"""Legendre's elliptic integrals. Their usual slopes divide by m, so these use Carlson's forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import SciPy
from symgrad.functions.precise import partial_in
from symgrad.functions.table import INF, NAN, PI, alias, declare, derivative, horner, make, unsafe
from symgrad.graph import Node

_RF, _RD, _RJ = SciPy("elliprf", "ddd"), SciPy("elliprd", "ddd"), SciPy("elliprj", "dddd")


def _complete(name: str, sympy: Any, spelled: str, a: float, first: Callable[..., Node]) -> None:
    """K or E, which is pi/2*2F1(a, 1/2; 1; m), and its derivatives."""
    family = f"{name}_derivative"

    def compute(order: Node, m: Node) -> Node:
        n = int(order.value)
        before, value = make(name, m), first(m)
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

    declare(
        name,
        sympy,
        spelled,
        compute=SciPy(name),
        slopes=[unsafe("0/0 at m = 0", lambda f, m: make(family, 1, m))],
    )
    declare(
        family,
        derivative(sympy),
        compute=compute,
        static=1,
        slopes=[None, unsafe("0/0 at m = 0", lambda f, n, m: make(family, n + 1, m))],
    )


def _unless_one(m: Node, value: Node) -> Node:
    return g.select(g.equal(m, 1), INF, value)


_complete(
    "ellipk",
    sp.elliptic_k,
    "sp.elliptic_k sc.ellipk",
    0.5,
    lambda m: _unless_one(m, _RD(0, 1, 1 - m) / 6),
)
_complete(
    "ellipe", sp.elliptic_e, "sc.ellipe", -0.5, lambda m: -_unless_one(m, _RD(0, 1 - m, 1) / 6)
)
declare(
    "ellipkm1",
    lambda p: sp.elliptic_k(1 - p),
    "sc.ellipkm1",
    compute=SciPy("ellipkm1"),
    slopes=[unsafe("0/0 at p = 1", partial_in(0))],
    partials={(1,): lambda p: (p > 0, -_RD(0, 1, p) / 6)},
    precise=lambda mp, p: mp.pi / (2 * mp.agm(1, mp.sqrt(p))),
)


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


def _mixed(power: float, scale: float) -> Callable[..., tuple[Node, Node]]:
    def value(phi: Node, m: Node) -> tuple[Node, Node]:
        return g.TRUE, scale * g.powi(make("sin", phi), 2) * make("pow", _delta(phi, m), power)

    return value


declare(
    "ellipkinc",
    sp.elliptic_f,
    "sp.elliptic_f sc.ellipkinc",
    compute=_first_kind,
    slopes=[None, unsafe("0/0 at m = 0", partial_in(1))],
    partials={(0, 1): lambda phi, m: (g.TRUE, _first_in_m(phi, m)), (1, 1): _mixed(-3, 0.5)},
    precise=lambda mp, phi, m: mp.ellipf(phi, m),
    by_recipe=True,
)
declare(
    "ellipeinc",
    sp.elliptic_e,
    "sc.ellipeinc",
    compute=_second_kind,
    slopes=[None, unsafe("0/0 at m = 0", partial_in(1))],
    partials={(0, 1): lambda phi, m: (g.TRUE, _second_in_m(phi, m)), (1, 1): _mixed(-1, -0.5)},
    precise=lambda mp, phi, m: mp.ellipe(phi, m),
    by_recipe=True,
)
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


def _away_from_zero(phi: Node) -> Node:
    return make("abs", phi) > 0.2


declare(
    "ellippi",
    sp.elliptic_pi,
    compute=lambda n, m: _third_kind(n, m, g.ONE, g.ZERO),
    slopes=[unsafe("0/0 at n = m", partial_in(0)), unsafe("0/0 at n = m", partial_in(1))],
    partials={
        (1, 0): lambda n, m: (_regular(n, m), _third_in_n(n, m, g.ONE, g.ZERO)),
        (0, 1): lambda n, m: (_apart(n, m), _third_in_m(n, m, g.ONE, g.ZERO)),
    },
    precise=lambda mp, n, m: mp.ellippi(n, m) if max(n, m) < 1 else mp.nan,
)


def _precise_third(mp: Any, n: Any, phi: Any, m: Any) -> Any:
    # Past a singularity the value is complex, and mpmath would take seconds to say so.
    highest = mp.sin(min(abs(phi), mp.pi / 2)) ** 2
    return mp.ellippi(n, phi, m) if max(n, m) * highest < 1 else mp.nan


declare(
    "ellippiinc",
    sp.elliptic_pi,
    compute=_up_to(_third_kind),
    slopes=[unsafe("0/0 at n = m", partial_in(0)), None, unsafe("0/0 at n = m", partial_in(2))],
    partials={
        (1, 0, 0): lambda n, phi, m: (
            _regular(n, m) & _away_from_zero(phi),
            _up_to(_third_in_n)(n, phi, m),
        ),
        (0, 0, 1): lambda n, phi, m: (_apart(n, m), _up_to(_third_in_m)(n, phi, m)),
    },
    precise=_precise_third,
)
alias(
    "elliptic_pi", "sp.elliptic_pi", lambda *a: make("ellippi" if len(a) == 2 else "ellippiinc", *a)
)
