"""Reading a graph as sums and products.

In NumPy-style code each operation is an array of its own, so patterns look through the reads of
built arrays. They never look through a name: the user may ask for the gradient there.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.kinds import Kinds, fixed_base, head, is_extreme, kinds_of

Factors = list[tuple[Node, int]]

#: How far one match reads. Past these a part counts as a whole, which is always correct.
_MOST_TERMS, _FEWEST_PARTS, _MOST_FACTORS, _MOST_ARRAYS = 4096, 8, 64, 24


class Product(NamedTuple):
    """A sign, and constants and other factors with their whole exponents."""

    sign: int
    constants: Sequence[tuple[Node, int]]
    factors: Sequence[tuple[Node, int]]

    @property
    def scale(self) -> float:
        """The constant factor, or NaN if it is 0 or not finite."""
        above = math.prod(c.value for c, e in self.constants if e > 0)
        below = math.prod(c.value for c, e in self.constants if e < 0)
        scale = self.sign * above / below if below else math.nan
        return scale if scale and math.isfinite(scale) else math.nan

    def node(self, factors: Iterable[tuple[Node, int]] | None = None) -> Node:
        """The constants times these factors, or its own, with one division."""
        value = product_of([*self.constants, *(self.factors if factors is None else factors)])
        return value if self.sign > 0 else -value

    def without(self, position: int) -> Product:
        return self._replace(factors=[*self.factors[:position], *self.factors[position + 1 :]])


def product_of(factors: Sequence[tuple[Node, int]]) -> Node:
    above, below = [
        functools.reduce(g.mul, [g.powi(f, e * side) for f, e in factors if e * side > 0], g.ONE)
        for side in (1, -1)
    ]
    return above / below


class Patterns:
    """What one pass has found out about a graph."""

    def __init__(self, size: int) -> None:
        #: Whether the formulas are those of the step of a loop.
        self.is_in_step = False
        self._kinds: dict[Node, Kinds] = {}
        self._peeked: dict[Node, Node] = {}
        self._sums: dict[Node, g.Sum] = {}
        self._products: dict[Node, Product] = {}
        #: What the rules keep: outlines, terms that may cancel, squares, and split sums.
        self.outlines: dict[Node, Any] = {}
        self.mixes: dict[Node, Any] = {}
        self.levelling: dict[Node, bool] = {}
        self.offers: dict[Node, Any] = {}
        self.squares: dict[Node, bool] = {}
        self.splits: dict[tuple[Node, frozenset[Node]], tuple[Node, Node] | None] = {}
        # Each of many sums may hold all the earlier ones. This keeps the pass linear even then.
        self._allowance = 6 * size + 10_000
        #: The searches for poles that cancel, and the nodes that they may yet evaluate or make.
        self.searches: dict[tuple[Node, float], Any] = {}
        self.search_allowance = 12 * size + 8_000

    def spend(self, steps: int) -> None:
        self._allowance -= steps

    @property
    def is_spent(self) -> bool:
        """Whether matches should now stay close to their node."""
        return self._allowance < 0

    def kinds(self, node: Node) -> Kinds:
        return kinds_of(node, self._kinds)

    def kind(self, factor: Node) -> str | None:
        """What a single factor is, if it is notable."""
        is_single = head(factor).op not in (*PRODUCT_OPS, Op.POWI)
        return next(iter(self.kinds(factor).above), None) if is_single else None

    def pick(self, kind: str, factors: Sequence[tuple[Node, int]]) -> tuple[Factors, Factors]:
        """The factors of that kind, and the others."""
        picked = [pair for pair in factors if self.kind(pair[0]) == kind]
        return picked, [pair for pair in factors if pair not in picked]

    def peek(self, node: Node) -> Node:
        if node.op is not Op.READ:
            return node
        if node not in self._peeked:
            self._peeked[node] = g.peek(node)
        return self._peeked[node]

    def argument(self, node: Node) -> Node:
        node = self.peek(node)
        base = fixed_base(node)
        return node.args[-1] * log_of_constant(base) if base else node.args[0]

    def sum(self, node: Node) -> g.Sum:
        if node in self._sums:
            return self._sums[node]
        seen: set[Node] = set()
        most, arrays = _FEWEST_PARTS if self.is_spent else _MOST_TERMS, itertools.count(1)

        def view(term: Node) -> Node | None:
            # A sum that occurs twice is opened once: formulas that double at each step are common.
            if head(term).op not in (Op.ADD, Op.NEG) or term in seen or len(seen) >= most:
                return None
            if term.op is Op.READ and next(arrays) > _MOST_ARRAYS:
                return None
            seen.update([term] if head(term).op is Op.ADD else [])
            return self.peek(term)

        self._sums[node] = found = g.as_sum(node, view)
        self.spend(len(found.terms))
        return found

    def product(self, node: Node) -> Product:
        """The factors of a product. A power of one stays whole: its parts may overflow."""
        if node in self._products:
            return self._products[node]
        most, steps = 2 * (_FEWEST_PARTS if self.is_spent else _MOST_FACTORS), itertools.count(1)

        def view(part: Node) -> Node | None:
            is_open = head(part).op in (*PRODUCT_OPS, Op.CONST) or _is_power(head(part))
            return self.peek(part) if next(steps) < most and is_open else None

        sign, parts = g.as_product(node, view)
        constants, factors = Factors(), Factors()
        for part, side in parts:
            if part.op is Op.CONST and not is_extreme(part):
                constants.append((part, side))
            else:
                factors.append(
                    (part.args[0], side * part.exponent) if _is_power(part) else (part, side)
                )
        self.spend(len(factors) - 1)
        self._products[node] = product = Product(sign, constants, factors)
        return product


def _is_power(node: Node) -> bool:
    return node.op is Op.POWI and head(node.args[0]).op not in (*PRODUCT_OPS, Op.POWI)


def signature(factors: Sequence[tuple[Node, int]]) -> frozenset[tuple[Node, int]]:
    """Equal for products of the same factors, in any order."""
    above, below = (g.powers(f for f in factors if (f[1] > 0) == side) for side in (True, False))
    return frozenset([*above.items(), *below.items()])


def linear(patterns: Patterns, parts: Sequence[tuple[Node, float]]) -> dict[Any, float]:
    """The coefficients of a weighted sum of formulas, by kind of term."""
    total: dict[Any, float] = {}
    for node, weight in parts:
        for term in patterns.sum(node).terms if weight else ():
            if g.is_value(term, 0):  # As in `0 - x`, which keeps it for the sign of zero.
                continue
            product = patterns.product(term)
            key = signature(product.factors)
            total[key] = total.get(key, 0) + weight * product.scale
    return {key: coefficient for key, coefficient in total.items() if coefficient != 0}


def step_between(patterns: Patterns, a: Node, b: Node) -> Node | None:
    """`a - b`, if the two sums share a term that is not constant, which then drops out."""
    above, below = _numbered_terms(patterns, a), _numbered_terms(patterns, b)
    if all(head(above[key]).op is Op.CONST for key in above.keys() & below.keys()):
        return None
    added = g.add_all(term for key, term in above.items() if key not in below)
    return added - g.add_all(term for key, term in below.items() if key not in above)


def _numbered_terms(patterns: Patterns, total: Node) -> dict[object, Node]:
    """The terms of a sum, by what they are whatever the order of their factors."""
    seen: Counter[object] = Counter()
    found: dict[object, Node] = {}
    for term in patterns.sum(total).terms:
        product = patterns.product(term)
        seen[key := (product.scale, signature(product.factors))] += 1
        found[key, seen[key]] = term
    return found


def log_of_constant(c: Node) -> Node:
    if not 0 < c.value < math.inf:
        return make("log", c)
    if c.value == 1:
        return g.ZERO
    return g.real(math.log(c.value) if c.exact is None else sp.log(c.exact))


def hoisted(part: Node, whole: Node) -> Node:
    """A new part of a formula, as an array of its own if it is the same along some index."""
    return part if part.free == whole.free else g.stored(part)
