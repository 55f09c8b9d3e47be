"""Cases inside a `Sum` as factors that are 0 or 1, for where SymPy would break a `Piecewise`."""

from __future__ import annotations

from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node, Op


def without_cases(node: Node, args: list[Any]) -> Any:
    """The SymPy form of a node that chooses by a loop's index, and None for any other."""
    if node.op is Op.SPAN and node.kind == "any":
        return sp.Sum(_indicator(args[0]), tuple(args[1:])) > 0
    if node.op is Op.SELECT and node.dtype != g.BOOL and node.args[0].free:
        condition, yes, no = args
        return _indicator(condition) * yes + _indicator(sp.Not(condition)) * no
    return None


def _indicator(condition: Any) -> Any:
    if isinstance(condition, sp.And):
        return sp.Mul(*map(_indicator, condition.args))
    if isinstance(condition, sp.Or):
        return sp.Heaviside(sp.Add(*map(_indicator, condition.args)), 0)
    if isinstance(condition, sp.Not):
        return sp.Heaviside(-_indicator(condition.args[0]), 1)
    if isinstance(condition, sp.Eq):
        return sp.Heaviside(-sp.Abs(condition.lhs - condition.rhs), 1)
    if isinstance(condition, sp.Ne):
        return sp.Heaviside(sp.Abs(condition.lhs - condition.rhs), 0)
    if isinstance(condition, sp.Ge | sp.Le | sp.Gt | sp.Lt):
        return sp.Heaviside(condition.gts - condition.lts, int("=" in condition.rel_op))
    return sp.Piecewise((1, condition), (0, True))
