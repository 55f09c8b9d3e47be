"""Kinks and choices for SymPy to differentiate.

Its own `Abs` takes an argument for complex unless it can tell otherwise, and `Max` and `Piecewise`
try to decide their comparisons whenever one is made, which takes longer than the whole proof.
"""

from __future__ import annotations

from typing import Any

import sympy as sp

from symgrad.proof.algebra import UndecidedError


class _Flat(sp.Function):
    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class Frozen(_Flat):
    """Its argument, with derivative 0: a stopped value, or a step such as `floor`."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return value if value.is_number else None


class Relation(_Flat):
    """`Relation(s, a, b)` is 1 where the sign of `a - b` is s, and else 0."""

    @classmethod
    def eval(cls, sign: sp.Integer, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        if a == b or (a.is_comparable and b.is_comparable):
            return sp.Integer(int(sign == (0 if a == b else sp.sign(a - b))))
        if b is sp.oo or a is -sp.oo:
            return sp.Integer(int(sign == -1))
        return sp.Integer(int(sign == 1)) if a is sp.oo or b is -sp.oo else None


class Chosen(sp.Function):
    """The second argument where the first is not 0, and else the third."""

    @classmethod
    def eval(cls, condition: sp.Expr, yes: sp.Expr, no: sp.Expr) -> sp.Expr | None:
        if condition.is_Number or yes == no:
            return no if condition == 0 else yes
        return None

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        condition, yes, no = self.args
        return Chosen(condition, yes.diff(symbol), no.diff(symbol))


class RealAbs(sp.Function):
    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return abs(value) if value.is_number else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Frozen(sp.sign(self.args[0], evaluate=False))


class Largest(sp.Function):
    @classmethod
    def eval(cls, *values: sp.Expr) -> sp.Expr | None:
        return sp.Max(*values) if all(value.is_comparable for value in values) else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Ties share equally."""
        if len(self.args) == 2:
            gap = self.args[argindex - 1] - self.args[2 - argindex]
            return Frozen(sp.Heaviside(gap, evaluate=False))
        below = [Relation(-1, value, self) for value in self.args]
        return Chosen(below[argindex - 1], 0, 1 / (len(below) - sp.Add(*below)))


def indicator(condition: Any) -> Any:
    """One of SymPy's conditions as the number 0 or 1."""
    head, args = condition.func, condition.args
    if condition in (sp.true, sp.false):
        return sp.Integer(int(bool(condition)))
    if head in _SIGNS:
        sign, holds = _SIGNS[head]
        return Relation(sign, *args) if holds else 1 - Relation(sign, *args)
    if head not in (sp.And, sp.Or, sp.Not, sp.ITE):
        raise UndecidedError
    first, *others = map(indicator, args)
    if head in (sp.Not, sp.ITE):
        return Chosen(first, *others) if others else 1 - first
    for other in others:
        first = Chosen(first, other, 0) if head is sp.And else Chosen(first, 1, other)
    return first


_SIGNS = {
    sp.Lt: (-1, True), sp.Ge: (-1, False), sp.Gt: (1, True), sp.Le: (1, False),
    sp.Eq: (0, True), sp.Ne: (0, False),
}  # fmt: skip
