"""Formulas that cancel as an argument goes to 0 are computed by their series close to it.

That is a quotient such as `sin(k*x)/x`, a sum such as `x - sin(x)`, and an even function of a root
or a length, such as `cos(sqrt(s))`, whose series has no root in it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour, order_in
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.differences import two_terms
from symgrad.rewrite.stable.expansions import (
    Monomial,
    argument_in,
    as_monomial,
    as_power,
    expansion,
    is_patched,
    sources,
)
from symgrad.rewrite.stable.kinds import LENGTHS, head
from symgrad.rewrite.stable.patterns import Factors, Patterns, product_of
from symgrad.rewrite.stable.series import POLES, Series

#: The terms that are kept. A kernel uses as many as the order of its derivative needs.
_TERMS = 96
#: Further terms, for those that cancel; and enough to tell a form by.
_SPARE, _PROBE = 10, 6
_ROOTS = LENGTHS | {"sqrt", "pow"}


class _Group(NamedTuple):
    """The factors of a product that depend on one argument alone."""

    argument: Node
    u: Monomial
    members: Factors

    def series(self, patterns: Patterns, count: int) -> Series | None:
        parts = [(expansion(patterns, f, self.u, count), e) for f, e in self.members]
        powers = [part**e for part, e in parts if part and part.terms]
        return functools.reduce(operator.mul, powers) if len(powers) == len(parts) else None


def _power(base: Node, p: Fraction) -> tuple[Node, int]:
    return (base, int(p)) if p.denominator == 1 else (make("sqrt", base), int(2 * p))


def _number(value: Fraction) -> Node:
    return g.real(float(value))


def _square(group: _Group) -> Node:
    """That of the argument, with no root in it."""
    powers = group.u.powers.items()
    roots = [(base, int(2 * p)) for base, p in powers if p.denominator > 1]
    if not roots:
        return g.powi(group.argument, 2)
    rest = _number(group.u.scale) * product_of([_power(b, p) for b, p in powers if p % 1 == 0])
    return g.powi(rest, 2) * product_of(roots)


def _polynomial(group: _Group, terms: Sequence[Decimal]) -> tuple[Node, Node] | None:
    """The sum of the terms over the first, and what is positive where that is to be used."""
    ratios = [float(term / terms[0]) for term in terms[:_TERMS]]
    if len(ratios) < _TERMS or max(map(abs, ratios[:20])) > 1e30:
        return None
    # A parity that cancels on paper leaves the rounding errors of `DIGITS`.
    ratios = [r if abs(r) > 1e-30 * abs(last) else 0.0 for last, r in zip([0, *ratios], ratios)]
    # Where the terms grow quickly, the later ones leave the range.
    ratios = list(itertools.takewhile(lambda ratio: abs(ratio) < 1e200, ratios))
    square, order = _square(group), order_in(group.argument)
    parts, reaches = [], []
    for parity in (0, 1):
        if used := [k for k in range(parity, 20, 2) if ratios[k]]:
            own = ratios[used[0] :: 2]
            parts.append(g.powi(group.argument, used[0]) * make("series", order, 0, square, *own))
            reaches.append(make("reach", order, *own))
    return g.add_all(parts), make("minimum", *reaches) - make("abs", group.argument)


def _patched(
    patterns: Patterns, node: Node, groups: Sequence[_Group], others: Factors
) -> Node | None:
    """The product of the groups and the other factors, by series where all the groups have one."""
    product = patterns.product(node)
    scale, factors, margins = Fraction(1), [], []
    powers = {base: Fraction() for group in groups for base in group.u.powers}
    for group in groups:
        series = group.series(patterns, _TERMS + _SPARE)
        found = series and _polynomial(group, series.terms)
        if not series or not found:
            return None
        factors.append((found[0], 1))
        margins.append(found[1])
        scale *= Fraction(series.terms[0]) * group.u.scale**series.order
        for base, p in group.u.powers.items():
            powers[base] += p * series.order
    for factor, exponent in others:
        ratio, base, p = as_power(patterns, factor, powers)
        if base in powers:
            scale *= ratio**exponent
            powers[base] += p * exponent
        else:
            factors.append((factor, exponent))
    if not 1e-300 < abs(scale) < 1e300:
        return None
    factors += [_power(base, p) for base, p in powers.items() if p]
    near = product.node([(_number(scale), 1), *factors])
    return g.select(detour(make("minimum", *margins)), near, node)


def cancelling_sum(patterns: Patterns, node: Node) -> Node | None:
    """A sum whose leading terms cancel, unless a function such as `expm1` is made for it."""
    argument = argument_in(patterns, node) if node.op is Op.ADD else None
    u = argument and as_monomial(patterns, argument)
    first = u and expansion(patterns, node, u, 1)
    if not (argument and u and first) or first.terms or two_terms(patterns, node):
        return None
    return _patched(patterns, node, [_Group(argument, u, [(node, 1)])], [])


def _groups(patterns: Patterns, factors: Factors) -> list[_Group]:
    groups: list[_Group] = []
    grouped: set[Node] = set()
    for factor, _ in factors:
        argument = None if factor in grouped else argument_in(patterns, factor)
        u = argument and as_monomial(patterns, argument)
        if argument and u and expansion(patterns, factor, u, 1):
            members = [
                (f, e) for f, e in factors if f not in grouped and expansion(patterns, f, u, 1)
            ]
            grouped.update(f for f, _ in members)
            groups.append(_Group(argument, u, members))
    return groups


def _zeros(patterns: Patterns, group: _Group) -> list[tuple[Node, bool]]:
    """Each base at whose zero a member is 0 or infinite, and which of the two."""
    found = [(expansion(patterns, f, group.u, _PROBE), e) for f, e in group.members]
    orders = [series.order * e for series, e in found if series and series.order]
    return [(base, n > 0) for n in orders for base, p in group.u.powers.items() if p > 0]


def _is_kinked(patterns: Patterns, group: _Group) -> bool:
    """Whether it is smoother than the root or the length in its argument."""
    powers = group.u.powers.items()
    if not any(p == 0.5 or (p == 1 and head(base).op in LENGTHS) for base, p in powers):
        return False
    if all(is_patched(head(factor)) for factor, _ in group.members):
        return False
    series = group.series(patterns, _PROBE)
    return bool(series and series.order % 2 == 0 and series.terms[1:2] == (0,))


def _may_cancel(patterns: Patterns, factors: Factors) -> bool:
    below = [f for f, e in factors if e < 0 or head(f).op in POLES]
    return any(
        not sources(patterns, pole).isdisjoint(sources(patterns, other))
        for pole in below
        for other, _ in factors
        if other is not pole
    )


def _has_root(patterns: Patterns, factor: Node) -> bool:
    argument = argument_in(patterns, factor)
    factors = patterns.product(argument).factors if argument else ()
    return any(head(f).op in _ROOTS for f, _ in factors)


def _regrouped(patterns: Patterns, factors: Factors) -> Factors:
    """The factors, with those joined whose product is under a root, as in `cos(sqrt(a*b))`."""
    arguments = [argument_in(patterns, factor) for factor, _ in factors] if factors[1:] else ()
    roots = [
        f for x in arguments if x for f, _ in patterns.product(x).factors if head(f).op == "sqrt"
    ]
    for root in dict.fromkeys(roots):
        whole = patterns.product(base := patterns.peek(root).args[0])
        parts, powers = g.powers(whole.factors), g.powers(factors)
        n, *others = {powers.get(f, 0) / e for f, e in parts.items() if e} or [0]
        if n and n % 1 == 0 and not others and base not in parts and not math.isnan(whole.scale):
            factors = [pair for pair in factors if pair[0] not in parts]
            factors += [(base, int(n)), (g.real(whole.scale), -int(n))]
    return factors


def removable(patterns: Patterns, node: Node) -> Node | None:
    """A product in which a zero meets a pole, or a function that hides the kink of its argument."""
    factors = _regrouped(patterns, list(patterns.product(node).factors))
    if not (_may_cancel(patterns, factors) or any(_has_root(patterns, f) for f, _ in factors)):
        return None
    groups = _groups(patterns, factors)
    zeros = [_zeros(patterns, group) for group in groups]
    bases = list(dict.fromkeys(base for own in zeros for base, _ in own))
    everywhere = {zero for own in zeros for zero in own}
    for factor, exponent in factors if bases else ():
        _, base, p = as_power(patterns, factor, bases)
        everywhere.add((base, p * exponent > 0))
    chosen = [
        group
        for group, own in zip(groups, zeros)
        if any((base, not is_zero) in everywhere for base, is_zero in own)
    ]
    chosen = chosen or [group for group in groups if _is_kinked(patterns, group)]
    others = [pair for pair in factors if all(pair not in group.members for group in chosen)]
    return _patched(patterns, node, chosen, others) if chosen else None
