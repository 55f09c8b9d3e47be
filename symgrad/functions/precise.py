"""The slow way, through mpmath, for the corners and derivatives that no compiled routine covers."""

from __future__ import annotations

import dataclasses
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import mpmath
import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import Callback
from symgrad.functions.reals import NAN
from symgrad.functions.table import (
    FUNCTIONS,
    Missing,
    Rule,
    ScalarFunction,
    Slope,
    apply,
    declare,
    no_formula,
)
from symgrad.graph import Node

#: From here on the result is NaN: mpmath's series can take hours.
_LARGEST = 1e15
#: Where distribution functions are 0 or 1 whatever their parameters. Differences would step beyond.
_ENDS: dict[str, tuple[float, ...]] = dict.fromkeys(["gammainc", "gammaincc"], (0, math.inf))
_ENDS |= dict.fromkeys(["betainc", "betaincc"], (0, 1))
_ENDS |= {"lowergamma": (0,), "uppergamma": (math.inf,)}
_own = threading.local()


def as_real(compute: Callable[[], Any]) -> float:
    """What mpmath computes, or NaN where that is complex, a pole, or beyond its methods."""
    try:
        value = complex(compute())
    except (ArithmeticError, ValueError, NotImplementedError, mpmath.libmp.NoConvergence):
        return math.nan
    return value.real if abs(value.imag) <= 1e-18 * abs(value.real) else math.nan


@dataclasses.dataclass(frozen=True)
class Precise(Callback):
    function: str
    orders: tuple[int, ...]
    skips_nan = True

    @property
    def name(self) -> str:
        return f"mpmath.{self.function}." + ".".join(map(str, self.orders))

    @property
    def signature(self) -> str:
        return "d" * len(self.orders)

    def run(self, *args: float) -> float:
        if args[-1] in _ENDS.get(self.function, ()) and args[0] > 0 and any(self.orders):
            return 0.0 if args[-1] == math.inf or not self.orders[-1] else math.nan
        if not all(abs(arg) < _LARGEST for arg in args):
            return math.nan
        # The precision of mpmath's own context is the user's, and shared between threads.
        mp = _own.__dict__.get("mp") or _own.__dict__.setdefault("mp", mpmath.MPContext())
        # A difference must be small beside a tiny argument, and not vanish beside a huge one.
        mp.prec = 80 + max(abs(math.frexp(arg)[1]) for arg in args)
        precise = FUNCTIONS[self.function].precise
        assert precise
        function, at = functools.partial(precise, mp), [mp.mpf(arg) for arg in args]
        if not any(self.orders):
            return as_real(lambda: function(*at))
        return as_real(lambda: mp.diff(function, at, self.orders, addprec=30))


def _unless(easy: Node, value: Node, slow: Precise, args: tuple[Node, ...]) -> Node:
    return g.select(easy, value, slow(g.select(easy, NAN, args[0]), *args[1:]))


def or_precisely(easy: Node, value: Node, name: str, *args: Node) -> Node:
    """`value` where `easy` holds. Only the other points pay for the row's `precise`."""
    easy = g.all_of([easy, *[~g.isnan(arg) for arg in args]])
    return _unless(easy, value, Precise(name, (0,) * len(args)), args)


@dataclasses.dataclass(frozen=True)
class Partial:
    """A derivative of a row, with an order for each argument: the `attr` of a `partial` node."""

    function: str
    orders: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.function}_" + "_".join(map(str, self.orders))

    @property
    def row(self) -> ScalarFunction:
        return _row(self)

    def raised(self, k: int) -> Partial:
        return Partial(self.function, tuple(n + (j == k) for j, n in enumerate(self.orders)))


@functools.cache
def _row(partial: Partial) -> ScalarFunction:
    base = FUNCTIONS[partial.function]
    dummies = [sp.Dummy(real=True) for _ in partial.orders]
    counts = [(dummy, n) for dummy, n in zip(dummies, partial.orders) if n]
    general = functools.cache(lambda: sp.diff(base.sympy(*dummies), *counts))

    def form(*args: Any) -> Any:
        # SymPy's sums for the slopes of polynomials in their parameters are not all right.
        if general().has(sp.Derivative, sp.Sum):
            return sp.Subs(sp.Derivative(base.sympy(*dummies), *counts), dummies, args)
        return general().xreplace(dict(zip(dummies, map(sp.sympify, args))))

    def compute(*args: Node) -> Node:
        quick = base.partials.get(partial.orders)
        easy, value = quick(*args) if quick else (g.FALSE, NAN)
        return _unless(easy, value, Precise(partial.function, partial.orders), args)

    def slopes(node: Node, k: int) -> Slope:
        if isinstance(own := base.own_slope(k), Missing):
            raise own.error()
        return apply("partial", *node.args, attr=partial.raised(k))

    return ScalarFunction(partial.name, (), (), None, form, compute, {}, no_formula(slopes))


def partial_in(k: int) -> Rule:
    """The slope in argument k as a function in its own right, by `partials` or `precise`."""
    return lambda f, *args: apply(
        "partial", *args, attr=Partial(str(f.op), (0,) * len(args)).raised(k)
    )


declare("partial", None)
