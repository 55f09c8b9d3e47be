"""Kinks, steps and remainders."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.reals import HALF, INF, NAN, PI, by_precision, on_reals
from symgrad.functions.table import Slope, alias, declare, flat, make, no_formula, slower, unsafe
from symgrad.graph import Node, Op


def _integers(*nodes: Node) -> bool:
    return all(node.dtype != g.REAL for node in nodes)


def _abs(x: Node) -> Node | None:
    if x.op is Op.CONST:
        return g.neg(x) if x.value < 0 else g.real(0.0) if x is g.real(-0.0) else x
    if _integers(x):
        return x if x.dtype == g.BOOL else g.imax(x, -x)
    return make("abs", x.args[0]) if x.op in (Op.NEG, "abs") else None


def _unit(x: Node, otherwise: Node) -> Node:
    return g.select(x > 0, 1, g.select(x < 0, -1, otherwise))


declare("abs", sp.Abs, "sp.Abs np.absolute np.fabs", _abs)
# `abs`, with the given slope at 0.
row = declare("abs_from", lambda x, side: sp.Abs(x), compute=lambda x, side: make("abs", x))
row.slopes[0] = unsafe(
    "has no side at 0", lambda f, x, side: g.select(g.equal(x, 0), side, make("sign", x))
)
declare(
    "sign",
    sp.sign,
    "sp.sign np.sign",
    lambda x: _unit(x, g.integer(0)) if _integers(x) else None,
    compute=lambda x: _unit(x, make("abs", x)),
)
row = declare(
    "copysign", lambda x, y: sp.Abs(x) * sp.Piecewise((-1, y < 0), (1, True)), "np.copysign"
)
row.slopes[0] = unsafe("wrong at -0.0", lambda f, x, y: make("sign", x) * make("copysign", 1, y))


def _rint(x: Any) -> Any:
    up = sp.floor(x + sp.S.Half)
    return sp.Piecewise((up - 1, sp.Eq(sp.Mod(x, 2), sp.S.Half)), (up, True))


def _already_whole(x: Node) -> Node | None:
    return x if _integers(x) or x.op in (Op.TO_REAL, "floor", "ceil", "trunc", "rint") else None


for _name, _sympy, _spelled in [
    ("floor", sp.floor, "sp.floor np.floor"),
    ("ceil", sp.ceiling, "sp.ceiling np.ceil"),
    ("trunc", lambda x: sp.sign(x) * sp.floor(sp.Abs(x)), "np.trunc"),
    ("rint", _rint, "np.rint sc.round"),
]:
    row = declare(_name, _sympy, _spelled, _already_whole)
    row.slopes[0] = no_formula(flat)

alias("frac", "sp.frac", lambda x: make("rounded", x) - make("floor", x))
row = declare(
    "heaviside",
    sp.Heaviside,
    "sp.Heaviside np.heaviside",
    lambda x, *at_zero: None if at_zero else make("heaviside", x, HALF),
    compute=lambda x, h: g.select(x > 0, 1, g.select(x < 0, 0, g.select(g.equal(x, 0), h, NAN))),
)
row.slopes[1] = no_formula(lambda f, x, h: (g.equal(x, 0), g.ONE))
# The slope of a step is 0 on the step too, whether we derive it or SymPy has.
declare(
    "dirac",
    lambda x: sp.S.Zero,
    "sp.DiracDelta",
    lambda x, *order: make("dirac", x) if order else None,
    compute=lambda x: g.select(g.isnan(x), x, 0),
)


def _singularity(x: Node, a: Node, n: Node) -> Node:
    """Macaulay's bracket. For a negative exponent it is a Dirac delta or one of its slopes."""
    return g.select((x < a) | (n < 0), 0, make("pow", x - a, n))


alias("singularity", "sp.SingularityFunction", _singularity)


def _integer_mod(a: Node, b: Node) -> Node | None:
    if not _integers(a, b):
        return None
    a, b = g.to_int(a), g.to_int(b)
    # NumPy's remainder by 0 is 0. A test on a size would hide an index from the proofs of range.
    return g.mod(a, b) if b.plain and not g.is_value(b, 0) else g.select(g.eq0(b), 0, g.mod(a, b))


def _integer_fmod(a: Node, b: Node) -> Node | None:
    return (
        make("sign", a) * make("mod", make("abs", a), make("abs", b)) if _integers(a, b) else None
    )


def _wraps(rest: Node, b: Node) -> Node:
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _mod(a: Node, b: Node) -> Node:
    rest = make("fmod", a, b)
    return g.select(_wraps(rest, b), rest + b, make("copysign", rest, b))


def _floor_divide(a: Node, b: Node) -> Node:
    # floor(a/b) can be one too large, where the quotient rounds up to a whole number.
    rest = make("fmod", a, b)
    quotient = make("rint", (a - rest) / b) - g.to_real(_wraps(rest, b))
    return g.select(g.equal(b, 0), a / b, quotient)


row = declare(
    "fmod", lambda a, b: sp.sign(a) * sp.Mod(sp.Abs(a), sp.Abs(b)), "sp.Rem np.fmod", _integer_fmod
)
row.slopes[0] = no_formula(lambda f, a, b: g.ONE)
row.slopes[1] = no_formula(lambda f, a, b: make("rint", (f - a) / b))
row = declare("mod", sp.Mod, "sp.Mod np.remainder", _integer_mod, compute=_mod)
row.slopes[0] = no_formula(lambda f, a, b: g.ONE)
row.slopes[1] = no_formula(lambda f, a, b: -make("floor_divide", a, b))
row = declare(
    "floor_divide",
    lambda a, b: sp.floor(a / b),
    "np.floor_divide",
    lambda a, b: g.floordiv(g.to_int(a), g.to_int(b)) if _integers(a, b) else None,
    compute=_floor_divide,
)
row.slopes[0] = no_formula(flat)
row.slopes[1] = no_formula(flat)

# Every argument of an extremum asks for its count of ties, which takes time to write down.
_ties: weakref.WeakKeyDictionary[Node, weakref.ref[Node]] = weakref.WeakKeyDictionary()


def _count_ties(f: Node) -> Node:
    count = _ties[f]() if f in _ties else None
    if count is None:
        count = g.add_all([g.to_real(g.equal(x, f)) for x in f.args])
        _ties[f] = weakref.ref(count)
    return count


def _extremum(name: str, sympy: Any, spelled: str, loses: Callable[..., Any], exact: Any) -> None:
    def simplify(*xs: Node) -> Node | None:
        if all(x.dtype == g.BOOL for x in xs):
            return (g.any_of if name == "maximum" else g.all_of)(xs)
        if _integers(*xs):
            return functools.reduce(exact, map(g.to_int, xs))
        return xs[0] if len(xs) == 1 else None

    def better(a: Node, b: Node) -> Node:
        a, b = (b, a) if a.op is Op.CONST else (a, b)
        return g.select(loses(a, b) | g.isnan(b), b, a)

    def slope(f: Node, k: int) -> Slope:
        x = f.args[k]
        if len(f.args) > 2:
            return ~loses(x, f), g.select(g.equal(x, f), 1 / _count_ties(f), NAN)
        other = f.args[1 - k]
        return ~loses(x, other), g.select(
            loses(other, x), 1, g.select(g.equal(x, other), HALF, NAN)
        )

    def unevaluated(*xs: Any) -> Any:
        # SymPy would flatten Max(Max(a, b), c), which shares ties differently, and it is slow.
        return sympy(*xs, evaluate=all(sp.sympify(x).is_number for x in xs))

    declare(
        name,
        unevaluated,
        spelled,
        simplify,
        compute=lambda *xs: functools.reduce(better, xs),
        every_slope=unsafe("inf - inf, and 0*inf from an argument that loses", slope),
        numeric=lambda *xs: functools.reduce(getattr(np, name), xs),
    )


def _ignoring_nan(name: str) -> Callable[..., Node]:
    def written_out(a: Node, b: Node) -> Node:
        return g.select(g.isnan(a), b, g.select(g.isnan(b), a, make(name, a, b)))

    return written_out


_extremum("maximum", sp.Max, "sp.Max np.maximum", operator.lt, g.imax)
_extremum("minimum", sp.Min, "sp.Min np.minimum", operator.gt, g.imin)
alias("fmax", "np.fmax", _ignoring_nan("maximum"))
alias("fmin", "np.fmin", _ignoring_nan("minimum"))


def _fused(a: Any, b: Any, c: Any) -> Any:
    return (np.asarray(a, np.longdouble) * b + c).astype(float)


declare("fma", lambda a, b, c: a * b + c, "sp.fma", numeric=_fused)
# 1 if the arguments behind these values are float32. A call in mixed dtypes decides it beforehand.
declare(
    "is_single",
    lambda *xs: sp.S.Zero,
    compute=lambda *xs: by_precision(0, 1),
    numeric=lambda *xs: 0.0,
    every_slope=slower("may have thousands of arguments", lambda node, k: None),
)


def _to_float16(x: Node) -> Node:
    # Numba has no such type. Adding and taking away a large number leaves only the upper bits.
    size = make("minimum", make("abs", x), 2.0**16)
    scaled = make("rounded", size * by_precision(2.0**52 + 1, 2.0**23 + 1))
    binade = scaled - make("rounded", scaled * by_precision(1 - 2.0**-53, 1 - 2.0**-24))
    step = make("maximum", binade * 2.0**-10, 2.0**-24)
    rounded = make("rint", size / step) * step
    return make("copysign", g.select(rounded > 65504, INF, rounded), x)


def _narrowing(dtype: type, compute: Callable[[Node], Node] | None = None) -> None:
    name = f"to_{dtype.__name__}"

    def numeric(x: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(dtype).astype(float)

    def simplify(x: Node) -> Node | None:
        if x.op is Op.SELECT and all(side.op is Op.CONST for side in x.args[1:]):
            return g.select(x.args[0], make(name, x.args[1]), make(name, x.args[2]))
        if x.op is Op.CONST:
            return x if (value := float(numeric(x.value))) == x.value else g.real(value)
        return x if x.op == name else None

    declare(name, lambda x: x, "", simplify, compute=compute, numeric=numeric)


_narrowing(np.float32)
_narrowing(np.float16, _to_float16)

alias("identity", "sp.re sp.conjugate sp.adjoint sp.transpose np.conjugate", lambda x: x)
alias("imag", "sp.im", lambda x: make("dirac", x))
alias("angle", "sp.arg", lambda x: PI * make("heaviside", -g.to_real(x), 0))
alias("radians", "np.radians np.deg2rad", lambda x: x * (PI / 180))
alias("degrees", "np.degrees np.rad2deg", lambda x: x * (180 / PI))


def _ldexp(x: Node, k: Node) -> Node:
    # In two steps, since 2**k may overflow where the result does not.
    half = make("floor", k / 2)
    return x * make("exp2", half) * make("exp2", k - half)


alias("ldexp", "np.ldexp", on_reals(_ldexp))


def is_infinite(x: Node) -> Node:
    return g.equal(make("abs", x), INF)
