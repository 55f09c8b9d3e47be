"""Rows that are no functions on paper: they tell of floating point and of derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.table import apply, declare, flat, make, no_formula, slower
from symgrad.graph import Node, Op


def _nothing_on_paper(name: str) -> None:
    declare(
        name,
        lambda x: sp.S.Zero,
        simplify=lambda x: g.ZERO if g.is_value(x, 0) else None,
        compute=lambda x: x,
        numeric=lambda x: x,
    )


# A product under it is not contracted into a fused multiply-add.
declare("rounded", lambda x: x, numeric=lambda x: x)
# A number that a stable form needs in floating point, and that may as well be 0 on paper.
_nothing_on_paper("shift")
# Positive where floating point takes a way of its own, such as a series. A proof takes it as 0.
_nothing_on_paper("detour")
# The same for a way that is seldom taken.
_nothing_on_paper("seldom")

declare("haste", lambda x: sp.S.Zero, compute=lambda x: g.ZERO, numeric=np.zeros_like)
#: False, except in a kernel that runs again if it gives NaN: see `rewrite.careful.haste`.
IN_HASTE = make("shift", apply("haste", 0)) > 0

# It is 0, and all its derivatives are NaN: for a point at which they are not known.
row = declare("unknown", lambda x: sp.S.Zero, compute=lambda x: g.ZERO, numeric=np.zeros_like)
row.slopes[0] = no_formula(lambda f, x: make("exp", x) * np.nan)


def detour(margin: Node) -> Node:
    """The condition that a margin is positive. Closed forms and proofs take it as false."""
    return make("shift", make("detour", margin)) > 0


def except_at(condition: Node, there: Node, usual: Node) -> Node:
    """A formula, with a detour at the orders where it is 0/0."""
    if condition.op is not Op.CONST:
        condition = detour(g.to_real(condition))
    return g.select(condition, there, usual)


def rarely(condition: Node) -> Node:
    """A condition that closed forms take as false, and whose branch a kernel skips where it can."""
    return make("shift", make("seldom", g.to_real(condition))) > 0


def is_rare(node: Node) -> bool:
    """Whether `rarely` made it."""
    is_test = node.op is Op.LT and node.args[0] is g.ZERO and node.args[1].op == "shift"
    return is_test and node.args[1].args[0].op == "seldom"


# `order(k, x)` is k: how many derivatives by something in x have been taken of the formula around
# it. What only a high derivative needs, such as a long series, depends on it. See `derive.marking`.
declare("order", lambda k, x: k, compute=lambda k, x: k, numeric=lambda k, x: k)


def order_in(x: Node) -> Node:
    return apply("order", 0, x)


# `derived(value, order, *varying)` is the value, which is a derivative of that order. The
# others are formulas in everything that it is a derivative by: see `rewrite.careful`.
declare(
    "derived",
    lambda value, *_: value,
    compute=lambda value, *_: value,
    numeric=lambda value, *_: value,
    every_slope=slower("may have thousands of arguments", lambda node, k: None if k else g.ONE),
)


def unmarked(array: Node) -> Node:
    """The array or scalar without the mark of a derivative that is on it."""
    body = array.args[0] if array.op is Op.BUILD else array
    return g.build(array.shape, body.args[0]) if body.op == "derived" else array


def _exponent(x: Any) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1.0, 0.0)


def _scaled(x: Any, k: Any) -> Any:
    return np.ldexp(x, np.clip(np.nan_to_num(k), -2100, 2100).astype(int))


# The two halves of a number in floating point: see `functions.mathlib.scaling`.
row = declare("exponent", lambda x: sp.floor(sp.log(abs(x), 2)), numeric=_exponent)
row.slopes[0] = no_formula(flat)
declare("scaled", lambda x, k: x * 2**k, numeric=_scaled)
