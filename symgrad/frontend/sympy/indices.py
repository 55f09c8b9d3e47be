"""Rules for what must be an integer (indices, bounds and sizes), and for indexed reads."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.tensor.array.expressions import ArrayElement, ArraySymbol

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.sympy.leaves import ARRAY_SYMBOLS, Role, is_dynamic
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.frontend.sympy.scalars import SHARP, look_up
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, scalar, tabulate
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Manner, Steps, each
from symgrad.graph import Op

_ONE = g.integer(1)
_LARGEST, _HIGHEST_POWER = 2**62, 16


class Ratio(NamedTuple):
    """A quotient of integer nodes: `i*(i + 1)/2` is whole, though SymPy writes it with a half."""

    top: g.Node
    bottom: g.Node = _ONE

    def floor(self) -> g.Node:
        return self.top if self.bottom is _ONE else g.floordiv(self.top, self.bottom)


#: Each gives a `Ratio`, and makes the leaves that it meets what its role says.
INTEGER = {role: Manner() for role in (Role.INDEX, Role.BOUND, Role.SIZE)}


def _rule(*classes: type) -> Any:
    def register(rule: Any) -> Any:
        for role, reading in INTEGER.items():
            reading.rule(*classes)(functools.partial(rule, role))
        return rule

    return register


def _not_whole(expr: Any) -> g.Diagnostic:
    return g.Diagnostic("index", f"{excerpt(expr)} must be a whole number. Use floor to round it.")


def _checked(value: g.Node, expr: Any) -> Ratio:
    if value.dtype != g.REAL:
        return Ratio(g.to_int(value))
    whole = g.to_int(value)
    if value.op in ("floor", "ceil"):
        return Ratio(whole)
    if value.op is Op.CONST and value.value != g.fixed(whole):
        raise ShapeError(_not_whole(expr).message)
    return Ratio(g.require(g.equal(g.to_real(whole), value), whole, _not_whole(expr)))


def integer(role: Role, context: Context, expr: Any) -> Steps:
    """The integer node of an index, a bound or a size."""
    ratio = yield Ask(INTEGER[role], expr, context)
    if ratio.bottom is _ONE:
        return ratio.top
    exact = g.equal(g.mod(*ratio), 0)
    if exact is g.FALSE:
        raise ShapeError(_not_whole(expr).message)
    return (
        g.require(exact, ratio.floor(), _not_whole(expr)) if role == Role.INDEX else ratio.floor()
    )


@_rule(object)
def _real(_: Role, context: Context, expr: Any) -> Steps:
    return _checked(scalar((yield Ask(SHARP, expr, context)), expr), expr)


@_rule(sp.Rational)
def _rational(_: Role, context: Context, expr: sp.Rational) -> Ratio:
    if max(abs(expr.p), expr.q) > _LARGEST:
        raise unsupported(expr, "it is too large for an index, a bound or a size.")
    return Ratio(g.integer(expr.p), g.integer(expr.q))


@_rule(sp.Symbol, sp.Idx)
def _symbol(role: Role, context: Context, expr: sp.Symbol) -> Ratio:
    return _checked(look_up(context, expr, role), expr)


@_rule(AppliedUndef)
def _dynamic(role: Role, context: Context, expr: AppliedUndef) -> Any:
    return (_symbol if is_dynamic(expr) else _real)(Role.INDEX, context, expr)


@_rule(sp.UnevaluatedExpr)
def _wrapper(role: Role, context: Context, expr: sp.Expr) -> Steps:
    return (yield Ask(INTEGER[role], expr.args[0], context))


def _ratios(role: Role, context: Context, args: Any) -> Steps:
    return (yield from each(Ask(INTEGER[role], arg, context) for arg in args))


def _plus(a: Ratio, b: Ratio) -> Ratio:
    if a.bottom is b.bottom:
        return Ratio(a.top + b.top, a.bottom)
    return Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)


def _times(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.top * b.top, a.bottom * b.bottom)


@_rule(sp.Add, sp.Mul)
def _arithmetic(role: Role, context: Context, expr: sp.Expr) -> Steps:
    ratios = yield from _ratios(role, context, expr.args)
    return functools.reduce(_plus if expr.is_Add else _times, ratios)


@_rule(sp.Pow)
def _power(role: Role, context: Context, expr: sp.Pow) -> Steps:
    if not expr.exp.is_Integer or abs(expr.exp.p) > _HIGHEST_POWER:
        return (yield from _real(role, context, expr))
    base = yield Ask(INTEGER[role], expr.base, context)
    base = base if expr.exp.p > 0 else Ratio(base.bottom, base.top)
    return functools.reduce(_times, [base] * abs(expr.exp.p), Ratio(_ONE))


def _is_integral(context: Context, expr: sp.Basic, role: Role) -> bool:
    """Whether the argument of a rounding is a ratio of integers: `n/2`, but not `x/step`."""
    parts = [expr]
    for part in parts:
        if len(parts) > 200:
            return False
        if part.is_Symbol:
            value = context.value_of(part)
            if not (value.dtype == g.INT if value else role > Role.INDEX or part.is_integer):
                return False
        elif isinstance(part, sp.Indexed):
            if not part.base.label.is_integer and not part.base.is_integer:
                return False
        elif isinstance(part, sp.Add | sp.Mul | sp.Mod | sp.Min | sp.Max) or (
            part.is_Pow and part.exp.is_Integer
        ):
            parts += part.args
        elif not isinstance(part, sp.Rational | sp.Idx | sp.floor | sp.ceiling):
            return False
    return True


@_rule(sp.floor, sp.ceiling)
def _rounding(role: Role, context: Context, expr: sp.Expr) -> Steps:
    if not _is_integral(context, expr.args[0], role):
        return (yield from _real(role, context, expr))
    top, bottom = yield Ask(INTEGER[role], expr.args[0], context)
    return Ratio(
        Ratio(top, bottom).floor() if expr.func is sp.floor else -Ratio(-top, bottom).floor()
    )


@_rule(sp.Mod, sp.Min, sp.Max, sp.Abs)
def _selection(role: Role, context: Context, expr: sp.Expr) -> Steps:
    ratios = yield from _ratios(role, context, expr.args)
    if any(ratio.bottom is not _ONE for ratio in ratios):
        return (yield from _real(role, context, expr))
    values = [ratio.top for ratio in ratios]
    if expr.func is sp.Abs:
        return Ratio(g.imax(values[0], -values[0]))
    combine: Any = {sp.Mod: g.mod, sp.Min: g.imin, sp.Max: g.imax}[expr.func]
    return Ratio(functools.reduce(combine, values))


@_rule(sp.Piecewise)
def _piecewise(role: Role, context: Context, expr: sp.Piecewise) -> Steps:
    if expr.args[-1].cond is not sp.true:
        return (yield from _real(role, context, expr))
    result = yield from integer(role, context, expr.args[-1].expr)
    for value, condition in expr.args[-2::-1]:
        option = yield from integer(role, context, value)
        result = g.select(g.to_bool((yield condition)), option, result)
    return Ratio(result)


@_rule(sp.Indexed, MatrixElement, ArrayElement)
def _integer_entry(_: Role, context: Context, expr: sp.Expr) -> Steps:
    return _checked((yield from entry(context, expr, Role.INDEX)), expr)


def shape_of(context: Context, expr: Any) -> Steps:
    """The declared shape of an array symbol or a matrix expression."""
    shape = []
    for length in expr.shape:
        node = yield from integer(Role.SIZE, context, length)
        if node.free or not node.plain:
            raise unsupported(expr, f"its size {excerpt(length)} is no formula in named sizes.")
        if node.op is Op.CONST and node.literal < 0:
            raise ShapeError(f"{excerpt(expr)} has the negative size {node.literal}.")
        shape.append(node)
    return tuple(shape)


def array_symbol(context: Context, expr: Any, role: Role, rank: int | None = None) -> Steps:
    """The node of an `IndexedBase`, `MatrixSymbol` or `ArraySymbol`. A column is a vector."""
    known = context.leaves.known.get(expr)
    if expr.shape is not None:
        shape = yield from shape_of(context, expr)
        is_column = isinstance(expr, sp.MatrixSymbol) and g.fixed(shape[1]) == 1
        return context.leaves.array(expr, shape[:1] if is_column else shape, role, context.generic)
    rank = rank or (len(known.shape) if known else 1)
    return context.leaves.array(expr, rank, role, context.generic)


@VALUE.rule(sp.IndexedBase, ArraySymbol, sp.MatrixSymbol)
def _whole_array(context: Context, expr: Any) -> Steps:
    array = yield from array_symbol(context, expr, Role.REAL)
    if isinstance(expr, sp.MatrixSymbol) and len(array.shape) == 1:
        return tabulate((*array.shape, _ONE), lambda i, _: g.to_real(g.read(array, [i])))
    return tabulate(array.shape, lambda *at: g.to_real(g.read(array, at)))


def parts_of(expr: sp.Expr) -> tuple[Any, tuple[sp.Expr, ...]]:
    """The array and the indices of an entry."""
    return expr.args[0], tuple(expr.args[1]) if isinstance(expr, ArrayElement) else expr.args[1:]


def checked_entry(context: Context, expr: sp.Expr, tensor: Tensor) -> Steps:
    """The tensor, read at the indices of an entry."""
    base, indices = parts_of(expr)
    position = []
    for index in indices:
        position.append((yield from integer(Role.INDEX, context, index)))
    shape = tensor.shape
    if isinstance(base, sp.MatrixSymbol) and len(shape) == 1:
        vector = tensor
        tensor = tabulate((*shape, _ONE), lambda i, _: vector.at(i), vector)
        if g.fixed(position[1]) == 0:
            tensor, position = vector, position[:1]
    if len(position) != len(tensor.shape):
        raise ShapeError(
            f"{excerpt(expr)} has {len(position)} indices, but {excerpt(base)} has shape "
            f"{g.shape_text(shape)}. Give one index for each axis."
        )
    unnamed = g.Diagnostic("index", "")
    if all(i.op is Op.CONST and i.literal >= 0 for i in position):
        inside = g.all_of([length > i for i, length in zip(position, tensor.shape)])
        value = g.require(inside, tensor.at(*position), unnamed)
    else:
        value = g.checked_read(tensor.array, [*tensor.outer, *position], unnamed)
    if value.op is not Op.REQUIRE or value.diagnostic.message:
        return value
    # Printing is slow, and many entries at fixed indices can share one check.
    is_fixed = isinstance(base, ARRAY_SYMBOLS) and all(i.op is Op.CONST for i in position)
    entry, array = ("An index", base.name) if is_fixed else (excerpt(expr), excerpt(base))
    message = (
        f"{entry} is out of range for {array} of shape {g.shape_text(shape)}. "
        "Indices start at 0, and Sum includes both bounds."
    )
    return g.require(value.args[0], value.args[1], g.Diagnostic("index", message))


def entry(context: Context, expr: sp.Expr, role: Role) -> Steps:
    base, indices = parts_of(expr)
    if isinstance(base, ARRAY_SYMBOLS):
        tensor = Tensor((yield from array_symbol(context, base, role, len(indices))))
    else:
        tensor = as_tensor((yield base))
    return (yield from checked_entry(context, expr, tensor))


@VALUE.rule(sp.Indexed, MatrixElement, ArrayElement)
def _entry(context: Context, expr: sp.Expr) -> Steps:
    return g.to_real((yield from entry(context, expr, Role.REAL)))
