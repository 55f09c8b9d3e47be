"""Local derivatives of scalar operations: SymPy derives them, unless a row has a safer form."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from typing import Any

import sympy as sp
from sympy.core.function import ArgumentIndexError

from symgrad import graph as g
from symgrad.base.errors import DerivativeError, UnsupportedError
from symgrad.functions.forms import read_form
from symgrad.functions.table import FUNCTIONS, Missing, ScalarFunction, Slope, make, row_of
from symgrad.functions.template import Template
from symgrad.graph import Node, Op

_PLUS, _MINUS = (g.TRUE, g.ONE), (g.TRUE, g.neg(g.ONE))
_CUT_SHORT = g.Diagnostic(
    "derivative",
    "A loop reached its answer in fewer steps than it has unknowns, and its next step is 0/0, as "
    "that of conjugate gradients is. So its steps do not tell how the answer moves. Use "
    "np.linalg.solve, or give the loop a rule with sg.custom.",
)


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
    if op is Op.LIMIT:
        _, _, verdict, _, refused = args
        lost = (verdict < 0) | refused, g.require(~refused, g.real(math.nan), _CUT_SHORT)
        return [(verdict <= 0, g.ONE), (verdict > 0, g.ONE), None, lost, None][k]
    if op is Op.BISECTED:
        raise DerivativeError(
            "This loop closes in on its answer by comparisons alone, as bisection does, so its "
            "steps say nothing of how the answer moves. Only a loop that tests the sign of one "
            "residual at its midpoint gives its last values the derivatives of the root. Use "
            "scipy.optimize.brentq or minimize_scalar, or for a zero slope sg.stop_gradient."
        )
    if op is Op.POWI:
        return g.TRUE, g.mul(_real(node.exponent), g.powi(args[0], node.exponent - 1))
    row = row_of(node)
    own = row.own_slope(k)
    if isinstance(own, Missing):
        raise own.error()
    if own is None:
        found: Slope = derived(row, len(args), k)([*args, node])
    else:
        found = own.rule(node, k) if own is row.every_slope else own.rule(node, *args)
    if found is None or isinstance(found, tuple):
        return found
    return None if g.is_value(found, 0) else (g.TRUE, g.to_real(found))


_real = functools.lru_cache(256)(g.real)


@functools.lru_cache(1024)
def derived(row: ScalarFunction, arity: int, k: int) -> Template:
    """SymPy's derivative of a row in argument k. Its inputs are the arguments, then the value."""
    return Template(_derivative(row, arity, k))


def _derivative(row: ScalarFunction, arity: int, k: int) -> Node:
    dummies = [sp.Dummy(f"x{j}", real=True) for j in range(arity)]
    refusal = f"{row.name} cannot be differentiated in argument {k + 1}: "
    way_out = "Leave that argument out of wrt, or wrap it in sg.stop_gradient."
    known = {dummy: g.variable(j) for j, dummy in enumerate(dummies)}
    formula = sp.sympify(row.sympy(*dummies))
    if row.read:
        form = sp.diff(formula, dummies[k])
    else:
        form = _differentiate(formula, dummies, k)
        known = _parts(row, formula, known) | known
    if form.has(sp.Derivative):
        hint = "" if row.classes else "Give its class an fdiff method. "
        raise UnsupportedError(f"{refusal}SymPy has no formula for that. {hint}{way_out}")
    try:
        value = (row.read or read_form)(form, known)
    except UnsupportedError as error:
        raise UnsupportedError(f"{refusal}{error} {way_out}") from None
    strangers = [n for n in g.walk([value]) if n.op is Op.INPUT and not isinstance(n.identity, int)]
    if strangers:
        raise UnsupportedError(
            f"{refusal}its derivative holds {strangers[0]}, which is no argument."
        )
    return g.to_real(value)


def _differentiate(formula: sp.Expr, dummies: list[sp.Dummy], k: int) -> sp.Expr:
    """`sp.diff` by the methods that it ends in: its way there would slow every first call."""
    form = None
    if isinstance(formula, sp.Function) and formula.args == tuple(dummies):
        with contextlib.suppress(ArgumentIndexError):
            form = formula.fdiff(k + 1)
    if form is None or form.has(sp.Derivative):
        form = formula._eval_derivative(dummies[k])
    if form is None:
        return sp.Derivative(formula, dummies[k])
    # The slope of a step is 0 on the step too.
    return form.xreplace(dict.fromkeys(form.atoms(sp.DiracDelta), sp.S.Zero))


def _parts(row: ScalarFunction, formula: sp.Expr, arguments: dict[Any, Node]) -> dict[Any, Node]:
    """Formulas that have nodes: the row's own, and its `in_terms_of` on its arguments and 1."""
    parts = {} if formula.is_number else {formula: g.variable(len(arguments))}
    if row.in_terms_of:
        other = FUNCTIONS[row.in_terms_of]
        arity = other.sympy.__code__.co_argcount
        if arity > len(arguments):
            arguments = arguments | {sp.S.One: g.ONE}
        for chosen in itertools.permutations(arguments, arity):
            node = make(other.name, *[arguments[x] for x in chosen])
            parts.setdefault(other.sympy(*chosen), node)
    return parts
