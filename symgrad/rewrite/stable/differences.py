"""Sums in which a function cancels against a constant: `c*exp(x) - c` is `c*expm1(x)`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns, signature

#: For each function f, the constants k with a better form of `f(x) + k`.
COMPLEMENTS: dict[str, dict[int, Callable[..., Node]]] = {
    "exp": {-1: lambda x: make("expm1", x)},
    "expm1": {1: lambda x: make("exp", x)},
    "erf": {-1: lambda x: -make("erfc", x), 1: lambda x: make("erfc", -x)},
    "erfc": {-1: lambda x: -make("erf", x), -2: lambda x: -make("erfc", -x)},
    "sigmoid": {-1: lambda x: -make("sigmoid", -x)},
    "ndtr": {-1: lambda x: -make("ndtr", -x)},
    "tanh": {-1: lambda x: -make("one_plus_tanh", -x), 1: lambda x: make("one_plus_tanh", x)},
    "tanh**2": {-1: lambda x: -make("tanh_slope", x)},
    "stdtr": {-1: lambda df, t: -make("stdtr", df, -t)},
    "gammainc": {-1: lambda a, x: -make("gammaincc", a, x)},
    "gammaincc": {-1: lambda a, x: -make("gammainc", a, x)},
    "betainc": {-1: lambda a, b, x: -make("betaincc", a, b, x)},
    "betaincc": {-1: lambda a, b, x: -make("betainc", a, b, x)},
}
#: Functions that are symmetric about 0 and level off, and the side on which they are far from 0.
_LEVELS = {"erf": 0, "erfc": -1, "ndtr": 1, "sigmoid": 1}


class _Pair(NamedTuple):
    """Two terms, by position, and their sum."""

    term: int
    partner: int
    total: Node
    #: Where the function is far from the constant, so that the two do not cancel.
    apart: Node


class _Offer(NamedTuple):
    """A factor of a term, and the fingerprint of the partner that would cancel against it."""

    position: int
    kind: str
    constant: int
    wanted: tuple[int, float]


def _offers(patterns: Patterns, term: Node) -> tuple[tuple[int, float], list[_Offer]]:
    """The fingerprint of a term, and its offers. Most sums have no pair, and stop here."""
    if term not in patterns.offers:
        product = patterns.product(term)
        mark, scale = sum([f.key * e for f, e in product.factors]), product.scale
        offers = []
        for position, (factor, e) in enumerate(product.factors):
            kind = patterns.kind(factor) if head(factor).op in COMPLEMENTS else None
            if kind and e != 1 and (kind, e) != ("exp", -1):
                kind = f"{kind}**{e}"
            if kind in COMPLEMENTS:
                rest = mark - factor.key * e
                offers += [_Offer(position, kind, c, (rest, c * scale)) for c in COMPLEMENTS[kind]]
        patterns.offers[term] = (mark, scale), offers
    return patterns.offers[term]


def _pairs(patterns: Patterns, terms: Sequence[Node]) -> list[_Pair]:
    described = [_offers(patterns, term) for term in terms]
    partners: dict[tuple[int, float], list[int]] = {}
    for k, (fingerprint, _) in enumerate(described):
        partners.setdefault(fingerprint, []).append(k)
    pairs: list[_Pair] = []
    used: set[int] = set()
    for k, (_, offers) in enumerate(described):
        for position, kind, constant, wanted in offers:
            for j in partners.get(wanted, ()):
                if k in used or j in used:
                    continue
                product = patterns.product(terms[k])
                others = list(product.factors)
                factor, exponent = others.pop(position)
                if signature(others) == signature(patterns.product(terms[j]).factors):
                    used |= {k, j}
                    *parameters, x = patterns.peek(factor).args
                    args = [*parameters, x if exponent > 0 else -x]
                    value = g.powi(make(head(factor).op, *args), abs(exponent))
                    apart = make("abs", make("shift", value) + constant) > abs(constant) / 2
                    total = product.node([*others, (COMPLEMENTS[kind][constant](*args), 1)])
                    pairs.append(_Pair(k, j, total, apart))
    return pairs


def _may_cancel(patterns: Patterns, node: Node) -> bool:
    return not patterns.kinds(node).terms.isdisjoint(COMPLEMENTS)


def two_terms(patterns: Patterns, node: Node) -> Node | None:
    """The better form of a function and its constant that are added directly."""
    if not _may_cancel(patterns, node) or any(head(arg).op is Op.ADD for arg in node.args):
        return None
    pairs = _pairs(patterns, node.args)
    return pairs[0].total if pairs else None


def difference(patterns: Patterns, node: Node) -> Node | None:
    """The better form of such pairs within a longer sum.

    A third term may be what cancels the constant, as in `y - 1 + exp(x)` at y = 1. So a pair is
    joined only where its own two terms are close.
    """
    if not _may_cancel(patterns, node):
        return None
    whole = patterns.sum(node)
    terms = list(whole.terms)
    pairs = _pairs(patterns, terms) if len(terms) > 1 else []
    if not pairs or len(terms) == 2:
        return pairs[0].total if pairs else None
    for pair in pairs:
        terms[pair.partner] = g.select(pair.apart, terms[pair.partner], g.ZERO)
        terms[pair.term] = g.select(pair.apart, terms[pair.term], pair.total)
    return whole.node(terms)


def interval(patterns: Patterns, node: Node) -> Node | None:
    """The probability of an interval, `c*F(b) - c*F(a)`, from the tail in which it lies."""
    if node.op is not Op.ADD or patterns.kinds(node).terms.isdisjoint(_LEVELS):
        return None
    products = [patterns.product(term) for term in node.args]
    if products[0].scale != -products[1].scale:
        return None
    upper, lower = (Counter(product.factors) for product in products)
    own = [list((upper - lower).elements()), list((lower - upper).elements())]
    if any([e for _, e in pairs] != [1] for pairs in own):
        return None
    ends = [pairs[0][0] for pairs in own]
    kind = patterns.kind(ends[0])
    if kind is None or kind not in _LEVELS or kind != patterns.kind(ends[1]):
        return None
    b, a = map(patterns.argument, ends)
    if kind == "erf":
        gap = make("erf_difference", a, b)
    else:
        side = g.select(
            detour(make("minimum", _LEVELS[kind] * a, _LEVELS[kind] * b)), -g.ONE, g.ONE
        )
        low, high = (make("rounded", make(kind, side * end)) for end in (a, b))
        gap = side * (high - low)
    return products[0].node([*(upper & lower).elements(), (gap, 1)])
