"""Logarithms of what overflows, underflows or is close to 1."""

from __future__ import annotations

import math
from typing import NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import make
from symgrad.graph.functions.table import by_precision
from symgrad.rewrite.stable.differences import difference
from symgrad.rewrite.stable.lengths import is_squares
from symgrad.rewrite.stable.patterns import EXP_SUM, SHIFTED, SUMS, UNSHIFT, Patterns, head, kept
from symgrad.rewrite.stable.shifts import split, two_exponentials


class _Parts(NamedTuple):
    """A factor as `exp(log)*rest`. The rest holds its sign."""

    log: Node
    rest: Node = g.ONE


def log_of_constant(c: Node) -> Node:
    if not 0 < c.value < math.inf:
        return make("log", c)
    if c.value == 1:
        return g.ZERO
    return g.real(math.log(c.value) if c.attr[1] is None else sp.log(c.attr[1]))


def _beyond(large: Node, log: Node, factor: Node) -> _Parts:
    return _Parts(g.select(large, log, g.ZERO), g.select(large, g.ONE, factor))


def _parts(patterns: Patterns, factor: Node, node: Node) -> _Parts | None:
    kind = patterns.kind(factor)
    if kind in SUMS:
        if pair := two_exponentials(patterns, factor):
            logs = [term.exponent + log_of_constant(term.weight) for term in pair]
            return _Parts(make("logaddexp", *logs))
        parts = split(patterns, factor, node)
        return parts and _Parts(*parts)
    if kind is None:
        return None
    x, *others = patterns.peek(factor).args
    if kind in ("exp", SHIFTED, UNSHIFT):
        return _Parts(x)
    if kind == "sigmoid":
        return _Parts(-make("softplus", -x))
    if kind == "ndtr":
        return _Parts(make("log_ndtr", x))
    if kind == "erfc":
        # The root of 2 cancels the one that the user divided by.
        product = patterns.product(x)
        scale = product.node([]) * g.real(-sp.sqrt(2))
        z = product._replace(sign=1, constants=[(scale, 1)]).node()
        return _Parts(make("log_ndtr", z), g.real(2))
    if kind == "gamma":
        return _Parts(make("lgamma", x), make("gammasgn", x))
    if kind == "cosh":
        large = make("abs", make("shift", x)) > 20
        return _beyond(large, make("logaddexp", x, -x) - g.real(sp.log(2)), factor)
    if kind == "beta":
        [y] = others
        large = (make("shift", x + y) > by_precision(100.0, 20.0)) & (x > 0) & (y > 0)
        return _beyond(large, make("betaln", x, y), factor)
    if kind == "binom":
        [k] = others
        large = (make("shift", x) > by_precision(900.0, 100.0)) & (k > 0) & (k < x)
        return _beyond(large, -make("log1p", x) - make("betaln", x - k + 1, k + 1), factor)
    return None


def _above_one(patterns: Patterns, total: Node) -> list[Node] | None:
    """The other terms of a sum in which one term is 1."""
    if head(total).op != "add":
        return None
    terms = patterns.sum(total).terms
    one = next((k for k, term in enumerate(terms) if g.is_value(head(term), 1)), None)
    return None if one is None else [*terms[:one], *terms[one + 1 :]]


def _correction(total: Node, excess: Node, valid: Node) -> Node:
    """What the logarithm of a sum close to 1 lost when the sum was rounded."""
    close = valid & (make("abs", excess) < 0.5)
    return make("shift", g.stop(g.select(close, (excess - (total - 1)) / total, g.ZERO)))


def _one_plus(patterns: Patterns, total: Node) -> Node | None:
    others = _above_one(patterns, total)
    if others is None:
        return None
    excess = g.add_all(others)
    if len(others) == 1 or all(is_squares(patterns, term) for term in others):
        return make("log1p", excess)
    for one, rest in (sides := patterns.peek(total).args, sides[::-1]):
        if g.is_value(head(one), 1):
            return make("log1p", rest)
    # The 1 may cancel first, as in `1 - p + eps`, where the sum is better than its excess over 1.
    total = make("rounded", total)
    return make("log", total) + _correction(total, excess, g.TRUE)


def _near_one(patterns: Patterns, factor: Node, scale: float, far: Node) -> Node:
    """The logarithm of `scale*factor`, with its digits where that is close to 1 as well."""
    kind = patterns.kind(factor)
    if kind == "expm1" and scale == -1:
        x = patterns.argument(factor)
        near = make("log1p", make("rounded", -make("exp", x)))
        return g.select(make("shift", x) < -0.7, near, make("log", make("rounded", -factor)))
    if kind == "erfc" and scale == 1:
        x = patterns.argument(factor)
        near = make("log1p", make("rounded", -make("erf", x)))
        return g.select(make("shift", make("maximum", 0.5 - make("abs", x), 0)) > 0, near, far)
    others = _above_one(patterns, factor) if kind == EXP_SUM and scale == 1 else None
    if (
        others
        and not two_exponentials(patterns, factor)
        and (parts := split(patterns, factor, far))
    ):
        shift, rest = parts
        return far + _correction(rest, g.add_all(others), g.equal(shift, 0))
    return far


def _of_product(patterns: Patterns, total: Node) -> Node | None:
    if not patterns.kinds(total).factors:
        return None
    product = patterns.product(total)
    logs, rest = [], []
    for factor, exponent in product.factors:
        if parts := _parts(patterns, factor, total):
            logs.append(exponent * kept(parts.log, total))
            factor = parts.rest
        rest.append((factor, exponent))
    if not logs:
        return None
    left = product.node(rest)
    if left.op == "const":
        log = log_of_constant(left)
    else:
        log = _one_plus(patterns, left) or make("log", left)
    result = g.add_all(logs) + log
    if len(product.factors) == 1 and product.factors[0][1] == 1:
        return _near_one(patterns, product.factors[0][0], product.scale, result)
    return result


def logarithm(patterns: Patterns, node: Node) -> Node | None:
    """The better form of a `log` or a `log1p`."""
    argument, checks = node.args[0], []
    # An entry that is picked out by an index, such as the probability of the right class.
    while head(argument).op == "require" and patterns.peek(argument).op == "require":
        checks.append(patterns.peek(argument))
        argument = checks[-1].args[1]
    if node.op == "log":
        result = _of_product(patterns, argument) or _one_plus(patterns, argument)
    elif patterns.kinds(argument).factors:
        total = 1 + argument
        result = _of_product(patterns, difference(patterns, total) or total)
    else:
        return None
    for check in checks[::-1]:
        result = result and g.require(check.args[0], result, check.attr)
    return result
