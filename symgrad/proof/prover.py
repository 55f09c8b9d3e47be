"""Proofs that two SymPy expressions are the same real function, away from kinks and jumps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy as sp

from symgrad.proof.algebra import (
    Algebra,
    UndecidedError,
    Value,
    as_number,
    difference,
    number,
    scaled,
    total,
)
from symgrad.proof.real_functions import Chosen, Frozen, Largest, RealAbs, Relation, indicator


def _in_terms_of(target: Any) -> Callable[[Any], Any]:
    return lambda e: (
        e.func(*(d := sp.symbols(f"a:{len(e.args)}", cls=sp.Dummy)))
        .rewrite(target)
        .xreplace(dict(zip(d, e.args)))
    )


def _through_exp(sign: int, unit: Any, divisor: Any) -> Callable[[Any], Any]:
    def rule(e: Any) -> Any:
        rising, falling = (sp.exp(s * unit * e.args[0], evaluate=False) for s in (1, -1))
        return (rising + sign * falling) / divisor

    return rule


def _ratio(top: Any, bottom: Any) -> Callable[[Any], Any]:
    return lambda e: (top(*e.args, evaluate=False) if top else 1) / bottom(*e.args, evaluate=False)


#: Definitions, which leave fewer functions to relate.
_DEFINITIONS: dict[Any, Callable[[Any], Any]] = {
    Frozen: lambda e: e.args[0],
    sp.Max: lambda e: Largest(*e.args),
    sp.Min: lambda e: -Largest(*[-arg for arg in e.args]),
    sp.Abs: lambda e: RealAbs(*e.args),
    sp.Piecewise: lambda e: functools.reduce(
        lambda rest, piece: Chosen(indicator(piece.cond), piece.expr, rest),
        e.args[::-1],
        sp.nan,
    ),
    sp.tan: _ratio(sp.sin, sp.cos),
    sp.cot: _ratio(sp.cos, sp.sin),
    sp.sec: _ratio(None, sp.cos),
    sp.csc: _ratio(None, sp.sin),
    sp.tanh: _ratio(sp.sinh, sp.cosh),
    sp.coth: _ratio(sp.cosh, sp.sinh),
    sp.sech: _ratio(None, sp.cosh),
    sp.csch: _ratio(None, sp.sinh),
    sp.sinh: _through_exp(-1, 1, 2),
    sp.cosh: _through_exp(1, 1, 2),
    sp.sinc: lambda e: sp.sin(e.args[0]) / e.args[0],
    sp.acos: lambda e: sp.pi / 2 - sp.asin(e.args[0]),
    sp.erfc: lambda e: 1 - sp.erf(e.args[0]),
    sp.loggamma: lambda e: sp.log(sp.gamma(e.args[0]), evaluate=False),
    sp.factorial: lambda e: sp.gamma(e.args[0] + 1),
    sp.binomial: _in_terms_of(sp.gamma),
    sp.beta: _in_terms_of(sp.gamma),
    sp.Mod: lambda e: e.args[0] - e.args[1] * sp.floor(e.args[0] / e.args[1]),
    sp.ceiling: lambda e: -sp.floor(-e.args[0], evaluate=False),
    sp.frac: lambda e: e.args[0] - sp.floor(e.args[0]),
}
#: These settle every trigonometric identity, but double the terms with each factor.
_EULER = {sp.sin: _through_exp(-1, sp.I, 2 * sp.I), sp.cos: _through_exp(1, sp.I, 2)}
_PARITY = dict.fromkeys([sp.sin, sp.asin, sp.atan, sp.asinh, sp.atanh, sp.erf], -1) | {sp.cos: 1}
_STEPS = (RealAbs, sp.sign, sp.Heaviside, Relation)


class _OutsideError(Exception):
    """In this case the reference is no real number, so there is nothing to prove."""


class Prover:
    """Proves one identity after another, sharing what it has worked out."""

    def __init__(self) -> None:
        self._attempts = [_Attempt(False, False), _Attempt(True, False), _Attempt(True, True)]

    def proves(self, a: sp.Basic, b: sp.Basic) -> bool:
        """True only if `a` equals `b` wherever the two are real, finite and smooth."""
        return a == b or any(attempt.proves(a, b) for attempt in self._attempts)


class _Attempt:
    """Goes through the branches, if `by_cases`. Unless `thorough`, sines and maxima stay whole."""

    def __init__(self, by_cases: bool, thorough: bool) -> None:
        self._by_cases, self._thorough, self._algebra = by_cases, thorough, Algebra()
        self._always: dict[sp.Basic, Value] = {}
        self._in_this_case: dict[sp.Basic, Value] = {}
        self._comparisons, self._must_be_real = 0, False
        #: For each comparison of this case, the outcomes that are still to be gone through.
        self._outcomes: list[list[int]] = []
        self._signs: dict[int, int] = {}
        self._above: dict[int, set[int]] = {}

    def proves(self, a: sp.Basic, b: sp.Basic) -> bool:
        self._outcomes, is_anywhere = [], False
        while True:
            self._in_this_case, self._signs, self._above = {}, {}, {}
            try:
                if not self._equal(a, b):
                    return False
                is_anywhere = True
            except _OutsideError:
                pass
            except UndecidedError:
                return False
            while self._outcomes and len(self._outcomes[-1]) == 1:
                self._outcomes.pop()
            if not self._outcomes:
                return is_anywhere
            self._outcomes[-1].pop()

    def _equal(self, a: sp.Basic, b: sp.Basic) -> bool:
        """Raises `_OutsideError` only in a case in which `b`, the reference, is not real."""
        self._must_be_real = False
        try:
            own = self._value(a)
        except UndecidedError:
            own = None
        self._must_be_real = self._by_cases
        wanted = self._value(b)
        return own is not None and self._algebra.equal(own, wanted)

    def _value(self, e: Any) -> Value:
        # This recurses no deeper than SymPy did in making the expression.
        if e in self._always:
            return self._always[e]
        if e in self._in_this_case:
            self._comparisons += 1
            return self._in_this_case[e]
        before = self._comparisons
        value = self._work_out(e)
        (self._always if self._comparisons == before else self._in_this_case)[e] = value
        return value

    def _work_out(self, e: Any) -> Value:
        algebra, head = self._algebra, e.func
        if not isinstance(e, sp.Expr):
            return self._value(indicator(e))
        if e.is_Rational or e.is_Float:
            exact = sp.Rational(e)
            return number(exact.p if exact.q == 1 else Fraction(exact.p, exact.q))
        if e in (sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise _OutsideError if e is sp.nan and self._must_be_real else UndecidedError
        if e is sp.I:
            return algebra.power(number(-1), Fraction(1, 2))
        if e is sp.E:
            return algebra.exp(number(1))
        if e.is_Atom or not isinstance(e, sp.Add | sp.Mul | sp.Pow | sp.Function | sp.Max | sp.Min):
            return algebra.atom(e, positive=bool(e.is_positive), discrete=bool(e.is_integer))
        rule = _DEFINITIONS.get(head) or (_EULER.get(head) if self._thorough else None)
        if rule:
            return self._value(rule(e))
        if head is sp.DiracDelta:
            return {}
        if self._by_cases and (head in (Chosen, *_STEPS) or (head is Largest and self._thorough)):
            return self._in_case(e)
        if head is Chosen:
            yes, no = map(self._value, e.args[1:])
            return (
                yes if algebra.equal(yes, no) else algebra.atom(e.args[0], [yes, no], discrete=True)
            )
        if not all(isinstance(arg, sp.Expr) for arg in e.args):
            return algebra.atom(e)
        return self._applied(e, [self._value(arg) for arg in e.args])

    def _in_case(self, e: Any) -> Value:
        if e.func is Chosen:
            return self._value(e.args[1 if self._compare(e.args[0], sp.S.Zero, False) else 2])
        if e.func is Relation:
            sign, a, b = e.args
            return number(int(self._compare(a, b, ordered=sign != 0) == sign))
        if e.func is Largest:
            best = e.args[0]
            for other in e.args[1:]:
                best = other if self._compare(other, best) > 0 else best
            return self._value(best)
        sign = self._compare(e.args[0], sp.S.Zero)
        if e.func is sp.Heaviside:
            return number(int(sign > 0)) if sign else self._value(e.args[1])
        return number(sign) if e.func is sp.sign else scaled(self._value(e.args[0]), sign)

    def _applied(self, e: Any, args: list[Value]) -> Value:
        algebra, head = self._algebra, e.func
        if head is sp.Add:
            return total(args)
        if head is sp.Mul:
            return functools.reduce(algebra.product, args)
        if head is sp.Pow:
            exponent = as_number(args[1])
            if exponent is not None:
                return algebra.power(args[0], exponent)
            return algebra.exp(algebra.product(args[1], algebra.log(args[0])))
        if head is sp.log and self._by_cases and args[0]:
            self._comparisons += 1
            sign, direction = algebra.direction(args[0])
            if self._must_be_real and sign * self._signs.get(direction, sign) <= 0:
                raise _OutsideError
        if head in (sp.exp, sp.log) and len(args) == 1:
            return algebra.exp(args[0]) if head is sp.exp else algebra.log(args[0])
        if head in _PARITY:
            sign, usual = algebra.oriented(args[0])
            return scaled(algebra.atom(head, [usual]), _PARITY[head] if sign < 0 else 1)
        if head is sp.LambertW:
            [own] = value = algebra.atom(head, args)
            algebra.exponentials[own] = algebra.product(args[0], algebra.power(value, -1))
            return value
        if head is sp.gamma:
            return self._gamma(args[0])
        if head is sp.polygamma and e.args[0].is_Integer and e.args[0] >= 0:
            order, (start, steps) = int(e.args[0]), _shifts(args[1])
            weight = int((-1) ** order * sp.factorial(order))
            terms = [scaled(algebra.power(x, -order - 1), sign * weight) for x, sign in steps]
            return total([algebra.atom(head, [args[0], start]), *terms])
        # A function that may be flat over a region counts as discrete: it can equal a constant.
        flat = head in (sp.floor, *_STEPS) or not head.__module__.startswith("sympy.")
        if head is Largest:
            args.sort(key=lambda arg: algebra.base("end", [arg]))
        return algebra.atom(head, args, discrete=flat)

    def _gamma(self, argument: Value) -> Value:
        start, steps = _shifts(argument)
        factors = [self._algebra.power(x, sign) for x, sign in steps]
        own = self._algebra.atom(sp.gamma, [start], positive=self._algebra.is_positive(start))
        return functools.reduce(self._algebra.product, factors, own)

    def _compare(self, left: Any, right: Any, ordered: bool = True) -> int:
        """The sign of `left - right` in this case. Unless `ordered`, only 0 is told from 1."""
        algebra = self._algebra
        for infinite, sign in ((left, 1), (right, -1)):
            if infinite in (sp.oo, -sp.oo):
                return sign if infinite is sp.oo else -sign
        a, b = self._value(left), self._value(right)
        gap = difference(a, b)
        if algebra.is_zero(gap):
            return 0
        if algebra.is_positive(gap) or algebra.is_positive(scaled(gap, -1)):
            return algebra.oriented(gap)[0]
        self._comparisons += 1
        can_tie = algebra.may_vanish(gap)
        if not ordered and not can_tie:
            return 1
        sign, direction = algebra.direction(gap)
        # SymPy compares a difference with 0 where we compare its two parts.
        above = {monomial: c for monomial, c in gap.items() if c > 0}
        sides = [(a, b), (above, difference(above, gap))]
        pairs = [[algebra.base("end", [side]) for side in pair] for pair in sides]
        if direction not in self._signs:
            for ends, outcome in itertools.product(pairs, (1, -1)):
                if self._is_above(*ends[::outcome]):
                    return outcome
            if len(self._signs) == len(self._outcomes):
                self._outcomes.append([0, -1, 1] if can_tie else [-1, 1])
            self._signs[direction] = self._outcomes[len(self._signs)][-1]
        outcome = sign * self._signs[direction]
        for ends in pairs if outcome else ():
            high, low = ends[::outcome]
            self._above.setdefault(high, set()).add(low)
        return outcome

    def _is_above(self, high: int, low: int) -> bool:
        below: set[int] = set()
        stack = [high]
        while stack:
            more = self._above.get(stack.pop(), set()) - below
            below |= more
            stack += more
        return low in below


def _shifts(argument: Value) -> tuple[Value, list[tuple[Value, int]]]:
    """Where gamma's recurrence starts for this argument, and each step with its direction."""
    count = int(argument.get((), 0) // 1) if as_number(argument) is None else 0
    count = count if abs(count) <= 16 else 0
    start = difference(argument, number(count))
    offsets = range(count) if count > 0 else range(count, 0)
    return start, [(total([start, number(k)]), 1 if count > 0 else -1) for k in offsets]
