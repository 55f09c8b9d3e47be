"""Rules for numbers, symbols, arithmetic and functions."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad import functions
from symgrad import graph as g
from symgrad.base.errors import InputError
from symgrad.frontend.markers import Named, StopGradient
from symgrad.frontend.sympy.complex_symbols import ALWAYS_COMPLEX, ComplexFoundError
from symgrad.frontend.sympy.leaves import Role, is_dynamic
from symgrad.frontend.sympy.messages import excerpt, is_small, unsupported
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, as_value, scalar
from symgrad.frontend.sympy.user_functions import constructor
from symgrad.frontend.sympy.walk import SHARP, VALUE, Ask, Context, Steps, each
from symgrad.functions.forms import hypergeometric, power, quotient
from symgrad.graph import Op
from symgrad.graph.scalar import evalf

_STEPPED = (sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.sign, sp.Heaviside)

_COMPLEX = "it is not a real number. Use real_root, or as_real_imag() for its complex value."
_ADVICE = {
    sp.Limit: "limits are not computed. Call doit() on it.",
    sp.Order: "an order term has no value. Call removeO() on the series.",
}


@VALUE.rule(object)
def _foreign(_: Context, value: Any) -> g.Node | Tensor:
    node = value if isinstance(value, g.Node) else getattr(value, "_node", None)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        node = g.data(value.astype(float))
    if isinstance(node, g.Node):
        return Tensor(node) if node.shape else node
    if isinstance(value, bool | np.bool_):
        return g.boolean(bool(value))
    if isinstance(value, numbers.Rational):
        return g.real(sp.Rational(int(value.numerator), int(value.denominator)))
    if isinstance(value, numbers.Real):
        return g.real(float(value))
    hint = " Call to_matrix(frame) on it." if hasattr(value, "to_matrix") else ""
    raise InputError(f"Expected a real number or a SymPy expression, not {excerpt(value)}.{hint}")


@VALUE.rule(sp.Number, sp.NumberSymbol)
def _number(_: Context, expr: sp.Expr) -> g.Node:
    return g.real(expr)


@VALUE.rule(type(sp.zoo))
def _pole(_: Context, expr: sp.Expr) -> g.Node:
    raise unsupported(expr, "this is what SymPy makes of a division by 0. Use oo, -oo or nan.")


@VALUE.rule(*ALWAYS_COMPLEX)
def _complex(*_: Any) -> g.Node:
    raise ComplexFoundError


def look_up(context: Context, expr: sp.Basic, role: Role) -> g.Node:
    """The node of a symbol or a dynamic symbol."""
    if isinstance(expr, sp.Idx):
        if expr.label.is_Integer:
            return g.integer(int(expr.label))
        if role < Role.BOUND and context.value_of(expr.label) is None:
            return context.leaves.scalar(expr, role, context.generic)
        expr = expr.label
    if context.bound:
        if (value := context.value_of(expr)) is not None:
            return value
        applied = expr.expr if isinstance(expr, sp.Derivative) else expr
        if any(context.value_of(arg) is not None for arg in applied.args):
            raise undefined(applied)
    return context.leaves.scalar(expr, role, context.generic)


def undefined(expr: sp.Expr) -> Exception:
    return unsupported(
        expr,
        f"the function {expr.func.__name__} is undefined. Replace it by a formula, by an "
        "IndexedBase if it is a table, or by sg.custom.",
    )


@VALUE.rule(sp.Symbol, sp.Idx)
def _symbol(context: Context, expr: sp.Symbol) -> g.Node:
    return g.to_real(look_up(context, expr, Role.REAL))


@VALUE.rule(sp.UnevaluatedExpr)
def _wrapper(_: Context, expr: sp.Expr) -> Steps:
    return (yield expr.args[0])


@VALUE.rule(Named)
def _named(_: Context, expr: Named) -> Steps:
    whole, position = expr.args[0], g.as_shape(map(int, expr.args[2:]))
    return as_value(labelled(whole, (yield whole), expr.label, position))


def labelled(expr: Any, value: g.Node | Tensor, label: str, position: g.Shape = ()) -> Tensor:
    """The value with a name, or its entry at a position. A column is named as a vector."""
    array, outer = as_tensor(value)
    shape = array.shape
    if isinstance(expr, sp.MatrixBase | sp.MatrixExpr) and g.fixed(shape[-1]) == 1:
        vector = g.name(g.tabulate(shape[:-1], lambda *at: g.read(array, [*at, 0])), label)
        whole = Tensor(g.tabulate(shape, lambda *at: g.read(vector, at[:-1])), outer)
    else:
        whole = Tensor(g.name(array, label), outer)
    return as_tensor(whole.at(*position)) if position else whole


@VALUE.rule(StopGradient)
def _stop(_: Context, expr: StopGradient) -> Steps:
    return g.stop(scalar((yield expr.args[0]), expr))


def _exactly(expr: sp.Expr, operands: Sequence[g.Node]) -> g.Node | None:
    """A constant formula, rounded once: its parts, as in `log(10**400)`, need not fit a float."""
    for operand in operands:
        if operand.op is not Op.CONST or operand.exact is None:
            return None
        if not (math.isfinite(operand.value) or operand.exact.is_Rational):
            return None
    if not is_small(expr, 40) or expr.has(StopGradient):
        return None
    try:
        value = evalf(expr, 30)
        if value.is_Number:
            return g.real(expr)
    except (ArithmeticError, ValueError, TypeError, MemoryError):
        return None
    if value.has(sp.I):
        raise unsupported(expr, _COMPLEX)
    return None


def _gathered(kind: type, nodes: list[g.Node]) -> list[g.Node]:
    """The terms or factors, with all the exact constants as one."""
    exact = [node for node in nodes if node.op is Op.CONST and node.exact is not None]
    if len(exact) < 2:
        return nodes
    one = _exactly(kind(*[node.exact for node in exact]), ())
    return nodes if one is None else [one, *[node for node in nodes if node not in exact]]


@VALUE.rule(sp.Add)
def _add(_: Context, expr: sp.Add) -> Steps:
    terms = []
    for arg in expr.args:
        terms.append(scalar((yield arg), expr))
    return g.add_all(_gathered(sp.Add, terms))


@SHARP.rule(sp.Add)
def _sharp_add(context: Context, expr: sp.Add) -> Steps:
    terms = yield from each(Ask(SHARP, arg, context) for arg in expr.args)
    return g.add_all(_gathered(sp.Add, [scalar(term, expr) for term in terms]))


def _complemented_delta(expr: sp.Expr) -> sp.KroneckerDelta | None:
    """The delta of `1 - KroneckerDelta(i, j)`."""
    if not (expr.is_Add and len(expr.args) == 2 and expr.args[0] is sp.S.One):
        return None
    parts: Any = expr.args[1].args if expr.args[1].is_Mul else ()
    is_minus = len(parts) == 2 and parts[0] is sp.S.NegativeOne
    return parts[1] if is_minus and isinstance(parts[1], sp.KroneckerDelta) else None


def _as_mask(delta: g.Node) -> tuple[g.Node, g.Node]:
    """Where a delta is not 0, and its value there."""
    if delta.op is not Op.SELECT:
        return g.boolean(delta is not g.ZERO), delta
    condition, yes, no = delta.args
    return (~condition, no) if yes is g.ZERO else (condition, yes)


def _mul(context: Context, expr: sp.Mul, sharp: bool = False) -> Steps:
    above: list[g.Node] = []
    below: list[g.Node] = []
    masks: list[g.Node] = []
    for arg in expr.args:
        if arg.is_Pow and arg.exp.is_Number and arg.exp.is_negative and not arg.base.is_Number:
            base = scalar((yield arg.base), arg)
            if base.op is not Op.CONST:
                below.append(power(base, g.real(-arg.exp)))
                continue
        if sharp and arg.is_Rational and max(abs(arg.p), arg.q) < 2**53:
            above.append(g.real(arg.p))
            below.append(g.real(arg.q))
            continue
        if (delta := _complemented_delta(arg)) is not None:
            masks.append(~_as_mask((yield delta))[0])
        elif isinstance(arg, sp.KroneckerDelta | sp.LeviCivita):
            mask, factor = _as_mask((yield arg))
            masks.append(mask)
            above.append(factor)
        else:
            above.append(scalar((yield arg), expr))
    product = quotient(_gathered(sp.Mul, above), below)
    # Where a delta is 0 the other factors have no effect, even if they are NaN or out of range.
    return g.select(g.all_of(masks), product, g.ZERO) if masks else product


VALUE.rule(sp.Mul)(_mul)
SHARP.rule(sp.Mul)(functools.partial(_mul, sharp=True))


@SHARP.rule(object, sp.MatAdd, sp.MatMul)
def _plain(_: Context, expr: Any) -> Steps:
    return (yield expr)


@VALUE.rule(sp.Pow)
def _pow(_: Context, expr: sp.Pow) -> Steps:
    base, exponent = scalar((yield expr.base), expr), scalar((yield expr.exp), expr)
    if base.op is Op.CONST and (exact := _exactly(expr, [base, exponent])):
        return exact
    if expr.base is sp.E:
        return functions.make("exp", exponent)
    return power(base, exponent)


@VALUE.rule(sp.hyper)
def _hypergeometric(_: Context, expr: sp.hyper) -> Steps:
    name, arguments = hypergeometric(expr)
    if name not in functions.FUNCTIONS:
        raise unsupported(expr, "only 0F1, 1F1 and 2F1 are supported. Try sympy.hyperexpand.")
    operands = yield from each(arguments)
    return functions.make(name, *[scalar(operand, expr) for operand in operands])


@VALUE.rule(sp.Basic)
def function(context: Context, expr: sp.Basic) -> Steps:
    if isinstance(expr, AppliedUndef) and not hasattr(expr, "_imp_"):
        if not is_dynamic(expr):
            raise undefined(expr)
        return g.to_real(look_up(context, expr, Role.REAL))
    make = functions.for_sympy(expr.func) or constructor(expr.func, context.leaves.functions)
    if make is None:
        if not context.leaves.has_complex and context.leaves.complexity(expr):
            raise ComplexFoundError
        return (yield _rewritten(expr))
    operands = []
    for arg in expr.args:
        value = yield (Ask(SHARP, arg, context) if isinstance(expr, _STEPPED) else arg)
        operands.append(scalar(value, expr))
    return _exactly(expr, operands) or make(*operands)


def _rewritten(expr: sp.Basic) -> sp.Expr:
    """The same thing in terms that have rules, or the error that says why there are none."""
    if isinstance(expr, sp.Poly | sp.AlgebraicNumber):
        return expr.as_expr()
    if isinstance(expr, sp.Expr) and is_small(expr) and expr.is_number:
        try:
            value = evalf(expr, 30)
        except (ArithmeticError, ValueError, TypeError):
            value = expr
        if value.is_Number and not isinstance(expr, tuple(_ADVICE)):
            return value
        if value.has(sp.I):
            raise unsupported(expr, _COMPLEX)
    advice = next((text for kind, text in _ADVICE.items() if isinstance(expr, kind)), None)
    raise unsupported(
        expr,
        advice
        or f"{type(expr).__name__} is not among the supported functions. Rewrite it in terms of "
        "those with rewrite() or doit(), or wrap a routine with sg.custom.",
    )
