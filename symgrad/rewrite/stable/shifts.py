"""A sum of exponentials as `exp(m)` times a sum that stays in range."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import EXP_SUM, SUMS, alternatives
from symgrad.rewrite.stable.lengths import is_squares
from symgrad.rewrite.stable.patterns import Patterns, hoisted

_DEEPEST = 5
_NOTHING = g.real(-math.inf)
#: An exponent that is safe from overflow, and one from which a weighted sum is shifted.
_HEADROOM, _LARGE = by_precision(700.0, 80.0), by_precision(60.0, 17.0)


class Exponentials(NamedTuple):
    """A formula that is linear in exponentials."""

    #: The largest exponent.
    level: Node
    #: From m to the formula times `exp(-m)`.
    scaled: Callable[[Node], Node]
    #: Whether all the weights are 1.
    pure: bool = True
    #: Whether no exponent can be positive.
    decays: bool = False
    #: Whether some term has no exponential.
    offset: bool = False


def shifted_exp(exponent: Node, shift: Node, op: str = "exp") -> Node:
    # Without `rounded`, a fused multiply-add would leave the largest exponent a little off 0.
    return make(op, make("rounded", exponent) - shift if exponent is not g.ZERO else -shift)


def exponent_of(patterns: Patterns, factors: Sequence[tuple[Node, int]]) -> Node:
    """The exponent of a product of exponentials."""
    return g.add_all([power * patterns.argument(factor) for factor, power in factors])


def _weighted(weight: Node, part: Exponentials) -> Exponentials:
    if g.is_value(weight, 1):
        return part
    # The largest term decides, and its weight may be far from 1.
    is_modest = weight.op is Op.CONST and 1e-8 < abs(weight.value) < 1e8
    level = part.level if is_modest else part.level + make("exponent", weight) * math.log(2)
    if weight.op is not Op.CONST:
        # A term of weight 0 must not push the others out of range, nor overflow itself.
        idle = make("minimum", part.level - _HEADROOM, g.ZERO)
        level = g.select(g.equal(weight, g.ZERO), idle, level)
    return part._replace(level=level, scaled=lambda m: weight * part.scaled(m), pure=False)


def _offset(value: Node) -> Exponentials:
    if g.is_value(value, 0):
        return Exponentials(_NOTHING, lambda _: value, decays=True)
    one = Exponentials(g.ZERO, lambda m: shifted_exp(g.ZERO, m), decays=True, offset=True)
    return _weighted(value, one)


def _joined(
    parts: Sequence[Exponentials], level: Node, join: Callable[[list[Node]], Node]
) -> Exponentials:
    return Exponentials(
        level,
        lambda m: join([part.scaled(m) for part in parts]),
        all(part.pure for part in parts),
        all(part.decays for part in parts),
        any(part.offset for part in parts),
    )


def _of_expm1(patterns: Patterns, node: Node) -> Exponentials:
    x = patterns.argument(node)

    def scaled(m: Node) -> Node:
        unit = shifted_exp(g.ZERO, m)
        near = make("rounded", node) * unit
        return g.select(make("shift", x) > 1, shifted_exp(x, m) - unit, near)

    level = g.select(x > 0, make("rounded", x), g.ZERO)
    return Exponentials(level, scaled, False, is_squares(patterns, -x), True)


def _of_product(patterns: Patterns, node: Node, depth: int) -> Exponentials | None:
    product = patterns.product(node)
    exps, rest = patterns.pick("exp", product.factors)
    if exps:
        exponent, weight = exponent_of(patterns, exps), product.node(rest)
        # The scale of an array, as in `data/exp(s)`, is not worth an exponential for each element.
        if exponent.free < weight.free:
            return None
        part = Exponentials(
            make("rounded", exponent),
            functools.partial(shifted_exp, exponent),
            decays=is_squares(patterns, -exponent),
        )
        return _weighted(weight, part)
    for k, (factor, power) in enumerate(rest):
        is_sum = power == 1 and patterns.kind(factor) in SUMS
        if is_sum and (inner := exponentials(patterns, factor, depth - 1)):
            return _weighted(product.node([*rest[:k], *rest[k + 1 :]]), inner)
    return None


def _of_reduction(patterns: Patterns, node: Node, depth: int) -> Exponentials | None:
    own = node.args[1:]
    inner = exponentials(patterns, node.args[0], depth - 1)
    if inner is None:
        return None

    def scaled(m: Node) -> Node:
        indices, part = own, inner
        if not m.free.isdisjoint(own):
            indices = g.fresh(map(g.extent, own), m, node)
            body = g.substitute(node.args[0], dict(zip(own, indices)))
            part = exponentials(patterns, body, depth - 1) or _offset(body)
        return g.stored(g.reduce("sum", indices, part.scaled(m)))

    return inner._replace(level=g.stored(g.reduce("max", own, inner.level)), scaled=scaled)


def exponentials(patterns: Patterns, node: Node, depth: int = _DEEPEST) -> Exponentials | None:
    """The formula as a weighted sum of exponentials, if it has any."""
    kinds = patterns.kinds(node)
    patterns.spend(1)
    if not depth or not ("exp" in kinds.factors or SUMS & kinds.above):
        return None
    if patterns.kind(node) == "expm1":
        return _of_expm1(patterns, node)
    if patterns.kind(node) != EXP_SUM:
        return _of_product(patterns, node, depth)
    node = patterns.peek(node)
    if node.op is Op.REDUCE:
        return _of_reduction(patterns, node, depth)
    items = patterns.sum(node).terms if node.op is Op.ADD else alternatives(node)
    depth = min(depth, 2) if patterns.is_spent else depth
    found = [exponentials(patterns, item, depth - 1) for item in items]
    if not any(found):
        return None
    parts = [part or _offset(item) for item, part in zip(items, found)]
    if node.op is Op.ADD:
        plain = [item for item, part in zip(items, found) if part is None]
        levels = [part.level for part in (_offset(g.add_all(plain)), *found)[not plain :] if part]
        return _joined(parts, make("maximum", *levels), patterns.sum(node).node)

    def choice(options: list[Node]) -> Node:
        return g.rebuild(node, [node.args[0], *options])

    return _joined(parts, choice([part.level for part in parts]), choice)


def _shift(level: Node, always: bool, whole: Node) -> Node:
    """The level, or 0 if it is infinite. Unless `always`, also 0 if nothing is near overflow."""
    size = make("abs", level)
    useful = size < math.inf
    if not always:
        # The largest exponent says little about a weighted sum, which is best left as it is.
        useful &= size > _LARGE
    return make("shift", hoisted(g.stop(g.select(useful, level, g.ZERO)), whole))


def split(patterns: Patterns, factor: Node, whole: Node) -> tuple[Node, Node] | None:
    """`(m, rest)` such that the factor is `exp(m)*rest`, if it is a sum that can overflow."""
    key = factor, whole.free
    if key not in patterns.splits:
        patterns.splits[key] = _split(patterns, factor, whole)
    return patterns.splits[key]


def _split(patterns: Patterns, factor: Node, whole: Node) -> tuple[Node, Node] | None:
    found = exponentials(patterns, factor) if patterns.kind(factor) in SUMS else None
    if found is None or (found.decays and found.offset):
        return None
    # It would lengthen each step of a loop. If it is needed, the careful program does as well.
    if patterns.is_in_step and not found.pure:
        return None
    m = _shift(found.level, found.pure, whole)
    if patterns.kind(factor) == "expm1":
        # The shift is 0 or large, so the second term is exactly 0 or close to 1.
        rest = shifted_exp(patterns.argument(factor), m, "expm1") + (1 - shifted_exp(g.ZERO, m))
    else:
        rest = found.scaled(m)
    return m, make("rounded", hoisted(rest, whole))


class WeightedExp(NamedTuple):
    """`weight*exp(exponent)`, with a positive constant weight."""

    weight: Node
    exponent: Node


def two_exponentials(patterns: Patterns, factor: Node) -> tuple[WeightedExp, WeightedExp] | None:
    """The terms of a sum such as `1 + exp(x)`. A constant comes second."""
    if patterns.kind(factor) != EXP_SUM or patterns.peek(factor).op is not Op.ADD:
        return None
    terms = []
    for term in patterns.peek(factor).args:
        product = patterns.product(term)
        if not product.scale > 0 or any(patterns.kind(f) != "exp" for f, _ in product.factors):
            return None
        terms.append(WeightedExp(product.node([]), exponent_of(patterns, product.factors)))
    a, b = terms
    return (b, a) if a.exponent is g.ZERO else (a, b)
