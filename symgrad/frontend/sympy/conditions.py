"""Rules for comparisons, logic and `Piecewise`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.core.relational import Relational
from sympy.logic import boolalg

from symgrad import graph as g
from symgrad.frontend.sympy.messages import unsupported
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, scalar, tabulate
from symgrad.frontend.sympy.walk import SHARP, VALUE, Ask, Context, Steps, each
from symgrad.functions.forms import piecewise
from symgrad.graph import Op

#: Integer arithmetic with larger coefficients than this might overflow, and stays real.
_LARGEST_COEFFICIENT, _DEEPEST = 2**20, 8


def as_integer(node: g.Node, depth: int = _DEEPEST) -> g.Node | None:
    """A real formula that is linear in indices and sizes, as an integer."""
    if node.op is Op.TO_REAL:
        return node.args[0] if node.plain else None
    if node.op is Op.CONST:
        is_whole = abs(node.value) <= _LARGEST_COEFFICIENT and node.value.is_integer()
        return g.integer(int(node.value)) if is_whole else None
    if not depth or not node.plain or node.op not in (Op.ADD, Op.NEG, Op.MUL, "mod"):
        return None
    args: Any = [as_integer(arg, depth - 1) for arg in node.args]
    if None in args:
        return None
    if node.op == "mod":
        return g.mod(*args) if g.fixed(args[1]) else None
    if node.op is Op.MUL and g.fixed(args[0]) is None:
        return None
    result = g.rebuild(node, args)
    return result if all(abs(c) <= _LARGEST_COEFFICIENT for c in g.terms(result).values()) else None


def compare(relation: str, a: g.Node, b: g.Node) -> g.Node:
    """Comparisons of indices are made on integers, where they become the bounds of loops."""
    if a.plain and b.plain and (left := as_integer(a)) and (right := as_integer(b)):
        a, b = left, right
    if relation in (">", ">="):
        a, b = b, a
    if relation in ("==", "!="):
        return g.equal(a, b) if relation == "==" else g.negate(g.equal(a, b))
    return g.less_equal(a, b) if "=" in relation else g.less(a, b)


def _truth(value: g.Node | Tensor, where: sp.Basic) -> g.Node:
    is_boolean = isinstance(value, g.Node) and value.dtype == g.BOOL
    return value if is_boolean else g.to_bool(scalar(value, where))  # type: ignore[return-value]


@VALUE.rule(boolalg.BooleanAtom)
def _atom(_: Context, expr: boolalg.BooleanAtom) -> g.Node:
    return g.boolean(bool(expr))


@VALUE.rule(Relational)
def _relation(context: Context, expr: Relational) -> Steps:
    sides = yield from each(Ask(SHARP, arg, context) for arg in expr.args)
    return compare(expr.rel_op, *[scalar(side, expr) for side in sides])


def _xor(parts: Sequence[g.Node]) -> g.Node:
    return functools.reduce(lambda a, b: (a & ~b) | (~a & b), parts, g.FALSE)


_CONNECTIVES = {
    sp.And: g.all_of,
    sp.Or: g.any_of,
    sp.Not: lambda parts: ~parts[0],
    sp.Xor: _xor,
    sp.Nand: lambda parts: ~g.all_of(parts),
    sp.Nor: lambda parts: ~g.any_of(parts),
    boolalg.Xnor: lambda parts: ~_xor(parts),
    sp.Implies: lambda parts: ~parts[0] | parts[1],
    sp.Equivalent: lambda parts: g.all_of(parts) | ~g.any_of(parts),
    sp.ITE: lambda parts: g.select(*parts),
}


@VALUE.rule(*_CONNECTIVES)
def _connective(_: Context, expr: boolalg.BooleanFunction) -> Steps:
    parts = yield from each(expr.args)
    return _CONNECTIVES[type(expr)]([_truth(part, expr) for part in parts])


@VALUE.rule(sp.Contains)
def _contains(context: Context, expr: sp.Contains) -> Steps:
    member, collection = expr.args
    stand_in = sp.Dummy(real=True)
    try:
        condition = collection.as_relational(stand_in)
    except (AttributeError, NotImplementedError):
        raise unsupported(expr, "write this condition with inequalities.") from None
    value = scalar((yield member), expr)
    return (yield Ask(VALUE, condition, context.binding(stand_in, value)))


@VALUE.rule(sp.Piecewise)
def _piecewise(_: Context, expr: sp.Piecewise) -> Steps:
    conditions, values = [], []
    for value, condition in expr.args:
        conditions.append(_truth((yield condition), expr))
        values.append((yield value))

    if not any(isinstance(value, Tensor) for value in values):
        return piecewise(conditions, values)
    tensors = [as_tensor(value) for value in values]
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise unsupported(expr, "its branches have different shapes. Give them one shape.")
    return tabulate(
        tensors[0].shape,
        lambda *at: piecewise(conditions, [t.at(*at) for t in tensors]),
        *tensors,
        *conditions,
    )


@VALUE.rule(sp.KroneckerDelta)
def _delta(_: Context, expr: sp.KroneckerDelta) -> Steps:
    i, j = yield from each(expr.args[:2])
    return g.select(compare("==", scalar(i, expr), scalar(j, expr)), g.ONE, g.ZERO)


@VALUE.rule(sp.LeviCivita)
def _levi_civita(_: Context, expr: sp.LeviCivita) -> Steps:
    indices = [scalar(value, expr) for value in (yield from each(expr.args))]
    pairs = [(a, b) for k, a in enumerate(indices) for b in indices[k + 1 :]]
    gaps = functools.reduce(g.mul, [b - a for a, b in pairs], g.ONE)
    sign = gaps / g.real(math.prod(map(math.factorial, range(len(indices)))))
    return g.select(g.all_of([compare("!=", a, b) for a, b in pairs]), sign, g.ZERO)
