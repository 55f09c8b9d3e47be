"""Logarithms of what overflows, underflows or is close to 1."""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour, rarely
from symgrad.functions.reals import HALF, by_precision
from symgrad.graph import Node, Op
from symgrad.rewrite.stable import kinds
from symgrad.rewrite.stable.differences import difference
from symgrad.rewrite.stable.kinds import head, matrices_of
from symgrad.rewrite.stable.lengths import is_squares
from symgrad.rewrite.stable.magnitudes import Parts, beyond_range, normal_argument
from symgrad.rewrite.stable.patterns import Patterns, hoisted, log_of_constant
from symgrad.rewrite.stable.shifts import exponent_of, split, two_exponentials
from symgrad.routines.determinant import slogdet

#: How many products and absolute values within each other are taken apart.
_DEEPEST = 3


def _parts(patterns: Patterns, factor: Node, node: Node, depth: int) -> Parts | None:
    kind = patterns.kind(factor)
    if kind in kinds.SUMS:
        if pair := two_exponentials(patterns, factor):
            logs = [term.exponent + log_of_constant(term.weight) for term in pair]
            return Parts(make("logaddexp", *logs))
        parts = split(patterns, factor, node)
        return parts and Parts(*parts)
    if kind in (None, "const"):
        return beyond_range(patterns, factor)
    if kind in (kinds.PRODUCT, kinds.DETERMINANT, "abs"):
        return _of_whole(patterns, patterns.peek(factor), depth) if depth else None
    x = patterns.argument(factor)
    if kind in ("exp", kinds.SHIFTED, kinds.UNSHIFT):
        return Parts(x)
    if kind == kinds.ROOT:
        power = patterns.peek(factor).args[1:] or [HALF]
        return Parts(power[0] * make("log", x))
    if kind == "sigmoid":
        return Parts(-make("softplus", -x))
    if kind == "ndtr":
        return Parts(make("log_ndtr", x))
    if kind == "erfc":
        return Parts(make("log_ndtr", normal_argument(patterns, x)), g.real(2))
    if kind == "gamma":
        return Parts(make("lgamma", x), make("gammasgn", x))
    return beyond_range(patterns, factor)


def _of_whole(patterns: Patterns, node: Node, depth: int) -> Parts | None:
    """The parts of a determinant, of a `Product` or of an absolute value."""
    if matrices := matrices_of(node):
        at = node.args[1:] if node.op is Op.READ else ()
        sign, log = (g.read(result, at) for result in slogdet(matrices))
        return Parts(log, g.stop(sign))
    if node.op not in ("abs", Op.REDUCE):
        return None
    body, *over = node.args
    logs, rest = _apart(patterns, body, depth - 1)
    if node.op == "abs":
        return Parts(g.add_all(logs), make("abs", rest)) if logs else None
    log = g.reduce("sum", over, g.add_all([*logs, make("log_abs", rest)]))
    return Parts(log, g.stop(g.reduce("prod", over, make("sign", rest))))


def _apart(patterns: Patterns, total: Node, depth: int = _DEEPEST) -> tuple[list[Node], Node]:
    """The logarithms that can be taken out of a product, and what is left of it."""
    product = patterns.product(total)
    logs, rest = [], []
    for factor, exponent in product.factors:
        if parts := _parts(patterns, factor, total, depth):
            logs.append(exponent * hoisted(parts.log, total))
            factor = parts.rest
        rest.append((factor, exponent))
    return logs, product.node(rest) if logs else total


def _above_one(patterns: Patterns, total: Node) -> list[Node] | None:
    """The other terms of a sum in which one term is 1."""
    if head(total).op is not Op.ADD:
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
    others = _above_one(patterns, factor) if kind == kinds.EXP_SUM and scale == 1 else None
    is_long = others and not two_exponentials(patterns, factor)
    if others and is_long and (parts := split(patterns, factor, far)):
        shift, rest = parts
        return far + _correction(rest, g.add_all(others), g.equal(shift, 0))
    return far


def _of_product(patterns: Patterns, total: Node) -> Node | None:
    if not patterns.kinds(total).factors:
        return None
    logs, left = _apart(patterns, total)
    if not logs:
        return None
    if left.op is Op.CONST:
        log = log_of_constant(left)
    else:
        log = _one_plus(patterns, left) or make("log", left)
    result, product = g.add_all(logs) + log, patterns.product(total)
    if len(product.factors) == 1 and product.factors[0][1] == 1:
        return _near_one(patterns, product.factors[0][0], product.scale, result)
    return result


def logarithm(patterns: Patterns, node: Node) -> Node | None:
    """The better form of a `log` or a `log1p`."""
    argument, checks = node.args[0], []
    # An entry that is picked out by an index, such as the probability of the right class.
    while head(argument).op is Op.REQUIRE and patterns.peek(argument).op is Op.REQUIRE:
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


def weighted_logarithm(patterns: Patterns, node: Node) -> Node | None:
    """An `xlogy` or an `xlog1py`, by the better form of its logarithm."""
    if node.op not in ("xlogy", "xlog1py") or not patterns.kinds(node.args[1]).factors:
        return None
    weight, argument = node.args
    log = logarithm(patterns, make("log" if node.op == "xlogy" else "log1p", argument))
    if log is None:
        return None
    is_finite = make("abs", log) < math.inf
    as_written = make(node.op, weight, make("rounded", argument))
    return g.select(rarely(~is_finite), as_written, weight * log)


def in_base(patterns: Patterns, node: Node) -> Node | None:
    """A `log2` or `log10`, which stays as it is in its middle range: whole powers are exact."""
    better = logarithm(patterns, make("log", node.args[0]))
    if better is None:
        return None
    base = int(node.op[3:])
    plain = make(node.op, make("rounded", node.args[0]))
    size = make("abs", plain) * math.log(base)
    is_fine = (size > 0.3) & (size < by_precision(700.0, 85.0))
    return g.select(detour(g.to_real(~is_fine)), better / log_of_constant(g.real(base)), plain)


def lambert_of_exponential(patterns: Patterns, node: Node) -> Node | None:
    """`LambertW(c*exp(x))` from the logarithm of its argument, where that is large."""
    if "exp" not in patterns.kinds(node.args[0]).factors:
        return None
    product = patterns.product(node.args[0])
    exps, rest = patterns.pick("exp", product.factors)
    x, c = exponent_of(patterns, exps), product.node(rest)
    far = make("wrightomega", x + make("log", make("rounded", c)))
    return g.select(rarely((x > 40) & (c > 0)), far, node) if exps else None
