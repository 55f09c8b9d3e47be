"""Two values of one function whose arguments are close for a visible reason: they share a term.

`log(x + d) - log(x)` is d times the mean slope between the two, and so is `sqrt(x**2 + d) - x`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import rarely
from symgrad.functions.table import apply
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import fold, head
from symgrad.rewrite.stable.patterns import Patterns, Product, product_of, signature, step_between
from symgrad.rewrite.stable.quadrature import SHORT, remainder

#: Functions that change over distances like their argument, so that they level off far out.
LEVELLING = {"sqrt", "hypot", "cbrt", "pow", "log", "log2", "log10", "atan", "asinh", "acosh"}
LEVELLING |= {"lgamma", "loggamma", "digamma", "norm_root", "log1p"}
_MOST_TERMS = 12
_X, _STEP = g.variable("x"), g.variable("step")


class _Value(NamedTuple):
    """A term, as a function of one argument times other factors."""

    function: Node
    argument: Node
    others: Product


def _values(patterns: Patterns, term: Node) -> Iterator[_Value]:
    product = patterns.product(term)
    for k, (factor, exponent) in enumerate(product.factors):
        if exponent == 1 and head(factor).op in LEVELLING:
            node, others = patterns.peek(factor), product.without(k)
            if node.op == "hypot":
                yield _Value(make("sqrt", _X), g.add_all(g.powi(x, 2) for x in node.args), others)
            elif node.op == "norm_root":
                yield _Value(make("sqrt", _X), node.args[0], others)
            elif node.op == "log1p":
                yield _Value(make("log", _X), 1 + node.args[0], others)
            elif node.op != "pow" or node.args[1].op is Op.CONST:
                yield _Value(apply(node.op, _X, *node.args[1:]), node.args[0], others)


def _partners(patterns: Patterns, value: _Value, term: Node) -> Iterator[tuple[Node, Node]]:
    """The arguments at which the term is minus that function and factors, and where it is so."""
    mine = signature(value.others.factors)
    for other in _values(patterns, term):
        is_same = other.function is value.function and signature(other.others.factors) == mine
        if is_same and other.others.scale == -value.others.scale:
            yield other.argument, g.TRUE
    if value.function.op == "sqrt":
        # Any positive number is the root of its square.
        product = patterns.product(term)
        own = Counter(product.factors)
        own.subtract(value.others.factors)
        if min(own.values(), default=0) >= 0 and any(own.values()):
            scale = g.real(-product.scale / value.others.scale)
            square = product_of([(g.powi(scale, 2), 1), *((f, 2 * e) for f, e in own.elements())])
            yield square, product_of([(scale, 1), *own.elements()]) > 0


def _pair(patterns: Patterns, a: Node, b: Node) -> tuple[Node, Node] | None:
    """Where two terms nearly cancel, and their sum there."""
    for value in _values(patterns, a):
        for argument, where in _partners(patterns, value, b):
            if step := step_between(patterns, value.argument, argument):
                found = remainder(value.function, _X, _STEP)
                slope, is_short = g.replace(found, {_X: value.argument, _STEP: step})
                # Nearer to 0, the gamma function has poles.
                size = argument if "gamma" in value.function.op else make("abs", argument)
                is_near = make("abs", step) < SHORT / 4 * size
                total = g.select(is_short, value.others.node() * step * slope, a + b)
                return rarely(where & is_near), total
    return None


def gap(patterns: Patterns, node: Node) -> Node | None:
    """The sum, with each such pair of terms as one where they are close."""
    if node.op is not Op.ADD or patterns.is_spent or not _has_levelling(patterns, node):
        return None
    whole = patterns.sum(node)
    terms: Sequence[Node] = whole.terms if len(whole.terms) <= _MOST_TERMS else ()
    new = list(terms)
    for j, a in enumerate(terms):
        for k, b in enumerate(terms):
            is_free = j != k and new[j] is a and new[k] is b
            if is_free and (pair := _pair(patterns, a, b)):
                new[j], new[k] = g.select(pair[0], pair[1], a), g.select(pair[0], g.ZERO, b)
    return whole.node(new) if new != list(terms) else None


def _has_levelling(patterns: Patterns, node: Node) -> bool:
    def parts(node: Node) -> Sequence[Node]:
        return node.args if node.op in (Op.ADD, Op.NEG, Op.MUL, Op.DIV) else ()

    return fold(node, parts, lambda n, found: n.op in LEVELLING or any(found), patterns.levelling)
