"""The SymPy forms of rows, and their derivatives, as graphs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions.table import for_sympy, make
from symgrad.graph import Node

_RELATIONS: dict[Any, Any] = {
    sp.Lt: g.less,
    sp.Le: g.less_equal,
    sp.Gt: lambda a, b: a > b,
    sp.Ge: lambda a, b: a >= b,
    sp.Eq: g.equal,
    sp.Ne: lambda a, b: ~g.equal(a, b),
    sp.And: lambda *parts: g.all_of(parts),
    sp.Or: lambda *parts: g.any_of(parts),
}


def read_form(form: Any, known: Mapping[Any, Node]) -> Node:
    """`known` has the node of each symbol."""

    @functools.cache
    def read(expr: sp.Basic) -> Node:
        if expr in known:
            return known[expr]
        if (expr.is_number and expr.is_extended_real) or expr is sp.nan:
            return g.real(expr)
        if expr.is_Add:
            return g.add_all(map(read, expr.args))
        if expr.is_Mul:
            constant, factors = expr.as_coeff_mul(*known)
            below = [f for f in factors if f.is_Pow and f.exp.is_Number and f.exp.is_negative]
            above = [read(f) for f in (constant, *factors) if f not in below]
            divisors = [make("pow", read(f.base), read(-f.exp)) for f in below]
            return functools.reduce(g.mul, above) / functools.reduce(g.mul, divisors, g.ONE)
        if expr.is_Pow:
            return make("pow", read(expr.base), read(expr.exp))
        if isinstance(expr, sp.Piecewise):
            value = g.real(sp.nan)
            for piece, where in expr.args[::-1]:
                value = (
                    read(piece) if where is sp.true else g.select(read(where), read(piece), value)
                )
            return value
        if isinstance(expr, sp.hyper):
            operands = map(read, [*expr.ap, *expr.bq, expr.argument])
            return make(f"hyp{len(expr.ap)}f{len(expr.bq)}", *operands)
        if function := _RELATIONS.get(expr.func) or for_sympy(expr.func):
            return function(*map(read, expr.args))
        raise UnsupportedError(f"{expr} is not among the supported functions.")

    return g.to_real(read(sp.sympify(form)))
