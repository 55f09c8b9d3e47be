"""Rules for unevaluated derivatives and substitutions, and for nodes inside expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import DerivativeError, ShapeError
from symgrad.derive.jacobian import jacobian
from symgrad.derive.marking import Marker, with_order_raised
from symgrad.frontend.markers import Embedded
from symgrad.frontend.sympy.conditions import as_integer
from symgrad.frontend.sympy.indices import array_symbol, checked_entry, parts_of
from symgrad.frontend.sympy.leaves import ARRAY_SYMBOLS, Role, is_dynamic
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.frontend.sympy.scalars import look_up
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, as_value, scalar, tabulate
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Steps
from symgrad.functions.marks import unmarked
from symgrad.graph import Op
from symgrad.rewrite.stable import stabilise

_HIGHEST_ORDER = 32


def _jacobians(output: g.Node, wrt: Sequence[g.Node]) -> list[g.Node]:
    marker, stable = Marker([output]), stabilise([unmarked(output)])
    return with_order_raised([marker(block, wrt) for block in jacobian(stable, wrt)[0]], wrt, 1)


def _leaves_in(array: g.Node) -> list[g.Node]:
    return [n for n in g.walk([array]) if n.op is Op.INPUT and isinstance(n.identity, sp.Basic)]


def with_inputs(tensor: Tensor, values: Mapping[g.Node, g.Node]) -> g.Node | Tensor:
    """The tensor with inputs replaced. Values that depend on indices map it over those."""
    [array] = g.replace([tensor.array], {old: new for old, new in values.items() if not new.free})
    moving = {old: new for old, new in values.items() if new.free}
    indices = g.by_number({i for new in moving.values() for i in new.free})
    slots = list(moving)
    for index in indices[::-1]:
        wider = [g.placeholder(slot.dtype, (g.extent(index), *slot.shape)) for slot in slots]
        [array], slots = g.batch([array], dict(zip(slots, wider)), g.extent(index)), wider
    if moving:
        tables = [g.array_over(indices, value) for value in moving.values()]
        [array] = g.replace([array], dict(zip(slots, tables)))
    return as_value(Tensor(array, (*indices, *tensor.outer)))


def _in_context(context: Context, tensor: Tensor) -> Steps:
    """A graph whose leaves stand for themselves, with what they mean in this context."""
    values = {}
    for node in _leaves_in(tensor.array):
        role = Role.REAL if node.dtype == g.REAL else Role.INDEX
        if isinstance(node.identity, ARRAY_SYMBOLS):
            new = yield from array_symbol(context, node.identity, role, len(node.shape))
        else:
            new = look_up(context, node.identity, role)
        if new.dtype != node.dtype:
            converted = g.convert(g.element(new), node.dtype)
            new = g.build(new.shape, converted) if new.shape else converted
        if new is not node:
            values[node] = new
    return with_inputs(tensor, values)


@VALUE.rule(Embedded)
def _embedded(context: Context, expr: Embedded) -> Steps:
    bound = {symbol.name for symbol, _ in context.bound if isinstance(symbol, sp.Symbol)}
    if bound and any(size.size_name in bound for size in g.sizes_in([expr.node])):
        raise unsupported(expr, "a size of it changes within a Sum. Use sg.scan.")
    return (yield from _in_context(context, Tensor(expr.node)))


@VALUE.rule(sp.Subs)
def _subs(context: Context, expr: sp.Subs) -> Steps:
    # As in `doit`, a later substitution reaches the points of the earlier ones.
    for variable, point in zip(expr.variables[::-1], expr.point[::-1]):
        if not (isinstance(variable, sp.Symbol) or is_dynamic(variable)):
            raise unsupported(expr, f"{excerpt(variable)} is no symbol. Call doit() on it.")
        node = scalar((yield Ask(VALUE, point, context)), expr)
        context = context.binding(variable, as_integer(node) or node)
    return (yield Ask(VALUE, expr.expr, context))


def _checked_like(result: g.Node, original: g.Node) -> g.Node:
    """A derivative that fails where the original reads out of range."""
    never = g.Diagnostic("index", "")
    return g.require(~(original < original), result, never)


def _partial(context: Context, body: Tensor, variable: sp.Expr, expr: sp.Derivative) -> Steps:
    """One derivative. Dynamic symbols move with their arguments, as SymPy has it."""
    base = variable
    is_entry = isinstance(variable, sp.Indexed | sp.matrices.expressions.matexpr.MatrixElement)
    if is_entry:
        base = parts_of(variable)[0]
    elif not (isinstance(variable, (sp.Symbol, *ARRAY_SYMBOLS)) or is_dynamic(variable)):
        raise unsupported(expr, f"{excerpt(variable)} is no symbol. Call doit() on it.")

    inputs = _leaves_in(body.array)
    sizes = {size.size_name for size in g.sizes_in([body.array])}
    if any(n.identity == base and n.dtype != g.REAL for n in inputs) or (
        base.is_Symbol and not isinstance(base, ARRAY_SYMBOLS) and base.name in sizes
    ):
        raise DerivativeError(f"{excerpt(expr)} is taken along an index or a size.")
    wrt = [node for node in inputs if node.identity == base]
    rates = [g.ONE] * len(wrt)
    for node in inputs:
        if is_dynamic(node.identity) and variable in node.identity.free_symbols:
            wrt.append(node)
            rates.append(g.to_real(look_up(context, node.identity.diff(variable), Role.REAL)))
    blocks = _jacobians(body.array, wrt) if wrt else []

    if isinstance(variable, ARRAY_SYMBOLS):
        if body.shape:
            raise unsupported(expr, "take the derivative of an array by an array with jacobian().")
        shape = (yield Ask(VALUE, variable, context)).shape
        if not blocks:
            return tabulate(shape, lambda *_: g.ZERO)
        block = Tensor(blocks[0], body.outer)
        return tabulate(shape, lambda *at: block.at(*at[: len(block.shape)]), block)
    if is_entry and blocks:
        outer = [value for _, value in context.bound]
        own = g.fresh(body.shape, *outer, *body.outer)
        entry = yield from checked_entry(context, variable, Tensor(blocks[0], (*body.outer, *own)))
        return tabulate(body.shape, lambda *at: g.substitute(entry, dict(zip(own, at))), *outer)

    def element(*at: g.Node) -> g.Node:
        position = [*body.outer, *at]
        return g.add_all([g.read(block, position) * rate for block, rate in zip(blocks, rates)])

    return tabulate(body.shape, element, body)


@VALUE.rule(sp.Derivative)
def _derivative(context: Context, expr: sp.Derivative) -> Steps:
    if is_dynamic(expr):
        # `doit` puts mixed partials in SymPy's own order.
        leaf = expr if expr in context.leaves.known else expr.doit()
        return g.to_real(look_up(context, leaf, Role.REAL))
    variables: list[Any] = []
    for variable, count in expr.variable_count:
        if not count.is_Integer or count > _HIGHEST_ORDER:
            raise unsupported(expr, f"its order must be a fixed integer, at most {_HIGHEST_ORDER}.")
        variables += [variable] * int(count)
    # Inside, only the indices of sums keep their values. The rest is put in afterwards.
    indices = [(s, v) for s, v in context.bound if v.dtype == g.INT and s not in variables]
    inner = replace(context, bound=tuple(indices), generic=True)
    body = original = as_tensor((yield Ask(VALUE, expr.expr, inner)))
    if body.array.dtype != g.REAL:
        raise ShapeError(f"{excerpt(expr)} is the derivative of a condition, not of a number.")
    for variable in variables:
        body = yield from _partial(inner, body, variable, expr)
    if any(node.op is Op.REQUIRE for node in g.walk([original.array])):
        result, rank = body, len(original.shape)
        body = tabulate(
            body.shape,
            lambda *at: _checked_like(result.at(*at), original.at(*at[:rank])),
            body,
            original,
        )
    return (yield from _in_context(context, body))
