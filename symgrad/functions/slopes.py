"""Local derivatives of scalar operations: SymPy derives them, unless a row has a safer form."""

from __future__ import annotations

import functools

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import ScalarFunction, row_of
from symgrad.functions.forms import read_form
from symgrad.functions.template import Template
from symgrad.graph import Node, Op

_PLUS, _MINUS = (g.TRUE, g.ONE), (g.TRUE, g.neg(g.ONE))


def slope(node: Node, k: int) -> tuple[Node, Node] | None:
    """The derivative in argument k, as (mask, value), or None if it is zero everywhere.

    Outside the mask the argument is not selected, and contributes nothing, not even a NaN.
    """
    op, args = node.op, node.args
    if op in (Op.ADD, Op.NAME, Op.REQUIRE):
        return _PLUS
    if op is Op.SELECT:
        return args[0] if k == 1 else ~args[0], g.ONE
    if op is Op.MUL:
        return g.TRUE, args[1 - k]
    if op is Op.NEG:
        return _MINUS
    if op is Op.DIV:
        # Both slopes share one reciprocal, and neither squares the divisor, which could overflow.
        reciprocal = g.div(g.ONE, args[1])
        return g.TRUE, g.neg(g.mul(node, reciprocal)) if k else reciprocal
    if op is Op.POWI:
        return g.TRUE, g.mul(_real(node.exponent), g.powi(args[0], node.exponent - 1))
    row = row_of(node)
    if callable(row.slopes):
        found = row.slopes(node, k)
    elif k < len(row.slopes) and (rule := row.slopes[k]):
        found = rule(node, *args)
    else:
        found = derived(row, len(args), k)(args)
    if found is None or isinstance(found, tuple):
        return found
    return None if g.is_value(found, 0) else (g.TRUE, g.to_real(found))


_real = functools.lru_cache(256)(g.real)


@functools.lru_cache(1024)
def derived(row: ScalarFunction, arity: int, k: int) -> Template:
    """SymPy's derivative of a row in argument k."""
    dummies = [sp.Dummy(f"x{j}", real=True) for j in range(arity)]
    refusal = f"{row.name} cannot be differentiated in argument {k + 1}: "
    way_out = "Leave that argument out of wrt, or wrap it in sg.stop_gradient."
    form = sp.diff(row.sympy(*dummies), dummies[k])
    if form.has(sp.Derivative):
        hint = "" if row.classes else "Give its class an fdiff method. "
        raise UnsupportedError(f"{refusal}SymPy has no formula for that. {hint}{way_out}")
    try:
        value = (row.read or read_form)(
            form, {dummy: g.variable(j) for j, dummy in enumerate(dummies)}
        )
    except UnsupportedError as error:
        raise UnsupportedError(f"{refusal}{error} {way_out}") from None
    strangers = [n for n in g.walk([value]) if n.op is Op.INPUT and not isinstance(n.identity, int)]
    if strangers:
        raise UnsupportedError(
            f"{refusal}its derivative holds {strangers[0]}, which is no argument."
        )
    return Template(g.to_real(value))
