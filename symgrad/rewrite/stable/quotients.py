"""Quotients by a sum of exponentials: the sigmoid, and the softmax with its shift."""

from __future__ import annotations

from typing import Any

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node
from symgrad.rewrite.stable import shifts
from symgrad.rewrite.stable.kinds import SUMS, UNSHIFT
from symgrad.rewrite.stable.patterns import Factors, Patterns, hoisted, linear, log_of_constant
from symgrad.rewrite.stable.shifts import WeightedExp, exponent_of, shifted_exp, split

_HIGHEST_POWER = 16


def _as_sigmoids(
    patterns: Patterns, a: WeightedExp, b: WeightedExp, power: int, exps: Factors
) -> Factors | None:
    """A product of exponentials over `(a + b)**power`, if it is `a**j*b**(power - j)`."""
    given = linear(patterns, [(patterns.argument(factor), e) for factor, e in exps])
    for j in range(power + 1 if power <= _HIGHEST_POWER else 1):
        if given == linear(patterns, [(a.exponent, j), (b.exponent, power - j)]):
            t = a.exponent - b.exponent + log_of_constant(a.weight / b.weight)
            both = min(j, power - j)
            forms = [("sigmoid_slope", t, both), ("sigmoid", t, j - both)]
            forms += [("sigmoid", -t, power - j - both)]
            weights = [(a.weight, -j), (b.weight, j - power)]
            return weights + [(make(op, x), e) for op, x, e in forms if e]
    return None


def _sigmoids(patterns: Patterns, factors: Factors, node: Node) -> Factors:
    """The factors, with every sum of two exponentials below as a sigmoid if it is one."""
    result = list(factors)
    for factor, exponent in factors:
        is_sigmoid = exponent > 0 and patterns.kind(factor) == "sigmoid"
        if is_sigmoid:
            pair: Any = WeightedExp(g.ONE, -patterns.argument(factor)), WeightedExp(g.ONE, g.ZERO)
        elif exponent > 0 or (pair := shifts.two_exponentials(patterns, factor)) is None:
            continue
        exps, _ = patterns.pick("exp", result)
        options = [exps, *([item] for item in exps if len(exps) > 1)] if exps else []
        # Something above that grows as well needs the shift, or infinity would meet 0.
        grows = exps or any(e > 0 and patterns.kind(f) in SUMS for f, e in result)
        for used in options if is_sigmoid or grows else [[]]:
            if found := _as_sigmoids(patterns, pair[0], pair[1], abs(exponent), used):
                for item in [(factor, exponent), *used]:
                    result.remove(item)
                result += [(hoisted(new, node), e) for new, e in found]
                break
    return result


def _absorbed(patterns: Patterns, factors: Factors, shift: Node) -> Factors | None:
    """The factors times `exp(-shift)`, which goes into one that grows as fast."""
    exps, rest = patterns.pick("exp", factors)
    if exps:
        return [*rest, (shifted_exp(exponent_of(patterns, exps), shift), 1)]
    for k, (factor, exponent) in enumerate(factors):
        is_sum = exponent == 1 and patterns.kind(factor) in SUMS
        if is_sum and (found := shifts.exponentials(patterns, factor)):
            return [*factors[:k], (make("rounded", found.scaled(shift)), 1), *factors[k + 1 :]]
    return None


def _shifted(patterns: Patterns, factors: Factors, node: Node) -> Factors:
    """The factors, with the largest exponent taken out of each sum of exponentials below."""
    rest: Factors = []
    levels: list[Node] = []
    is_new = False
    for factor, exponent in factors:
        if exponent < 0 and (parts := split(patterns, factor, node)):
            levels.append(-exponent * parts[0])
            rest.append((parts[1], exponent))
            is_new = True
        elif exponent > 0 and patterns.kind(factor) == UNSHIFT:
            levels.append(exponent * -patterns.peek(patterns.argument(factor)))
        else:
            rest.append((factor, exponent))
    if not levels:
        return factors
    shift = g.add_all(levels)
    shift = shift if shift.op == "shift" else make("shift", shift)
    unit = (hoisted(shifted_exp(g.ZERO, shift), node), 1)
    return _absorbed(patterns, rest, shift) or ([*rest, unit] if is_new else factors)


def quotient(patterns: Patterns, node: Node) -> Node | None:
    """The better form of a product with a sum of exponentials below."""
    above, below, _ = patterns.kinds(node)
    # In NumPy-style code a reciprocal is rewritten before the product that it is a factor of.
    rejoins = ("sigmoid" in above and "exp" in above | below) or (
        UNSHIFT in above and not above.isdisjoint({"exp", *SUMS})
    )
    if below.isdisjoint(SUMS) and not rejoins:
        return None
    product = patterns.product(node)
    factors = _shifted(patterns, _sigmoids(patterns, list(product.factors), node), node)
    return None if factors == list(product.factors) else product.node(factors)
