"""Sums in which a function cancels against a constant: `c*exp(x) - c` is `c*expm1(x)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import make
from symgrad.rewrite.stable.patterns import Patterns, Product, head, signature

#: For each function f, the constants k with a better form of `f(x) + k`.
COMPLEMENTS: dict[str, dict[int, Callable[[Node], Node]]] = {
    "exp": {-1: lambda x: make("expm1", x)},
    "expm1": {1: lambda x: make("exp", x)},
    "erf": {-1: lambda x: -make("erfc", x), 1: lambda x: make("erfc", -x)},
    "erfc": {-1: lambda x: -make("erf", x), -2: lambda x: -make("erfc", -x)},
    "sigmoid": {-1: lambda x: -make("sigmoid", -x)},
    "ndtr": {-1: lambda x: -make("ndtr", -x)},
}


class _Pair(NamedTuple):
    """Two terms, by position, and their sum."""

    term: int
    partner: int
    total: Node
    #: Where the function is small beside the constant, so that the two do not cancel.
    apart: Node


def _candidates(patterns: Patterns, product: Product) -> Iterator[tuple[int, str, Node]]:
    for position, (factor, exponent) in enumerate(product.factors):
        kind = patterns.kind(factor)
        if kind in COMPLEMENTS and (exponent == 1 or (exponent == -1 and kind == "exp")):
            yield position, kind, exponent * patterns.argument(factor)


def _pairs(patterns: Patterns, terms: Sequence[Node]) -> list[_Pair]:
    products = [patterns.product(term) for term in terms]
    partners: dict[Any, list[int]] = {}
    for k, product in enumerate(products):
        partners.setdefault((signature(product.factors), product.scale), []).append(k)
    pairs: list[_Pair] = []
    used: set[int] = set()
    for k, product in enumerate(products):
        for position, kind, x in _candidates(patterns, product):
            others = [*product.factors[:position], *product.factors[position + 1 :]]
            for constant, better in COMPLEMENTS[kind].items():
                waiting = partners.get((signature(others), constant * product.scale), [])
                while waiting and waiting[-1] in used:
                    waiting.pop()
                if waiting and k not in used:
                    used |= {k, waiting[-1]}
                    apart = make("abs", make("shift", make(kind, x))) < abs(constant) / 2
                    total = product.node([*others, (better(x), 1)])
                    pairs.append(_Pair(k, waiting[-1], total, apart))
    return pairs


def _may_cancel(patterns: Patterns, node: Node) -> bool:
    return not patterns.kinds(node).terms.isdisjoint(COMPLEMENTS)


def two_terms(patterns: Patterns, node: Node) -> Node | None:
    """The better form of a function and its constant that are added directly."""
    if not _may_cancel(patterns, node) or any(head(arg).op == "add" for arg in node.args):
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
    terms = patterns.terms(node)
    pairs = _pairs(patterns, terms) if len(terms) > 1 else []
    if not pairs or len(terms) == 2:
        return pairs[0].total if pairs else None
    for pair in pairs:
        terms[pair.partner] = g.select(pair.apart, terms[pair.partner], g.ZERO)
    last = {pair.term: g.select(pair.apart, terms[pair.term], pair.total) for pair in pairs}
    rest = g.add_all([term for k, term in enumerate(terms) if k not in last])
    return rest + g.add_all(last.values())
