"""Reading a graph as sums and products.

In NumPy-style code each operation is an array of its own, so patterns look through the reads of
built arrays. They never look through a name: the user may ask for the gradient there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import sympy as sp

from symgrad import graph as g
from symgrad.frontend.linalg.lapack import Determinant
from symgrad.graph import Node
from symgrad.graph.functions import make

T = TypeVar("T")
Factors = list[tuple[Node, int]]

#: Among the kinds of a factor, beside ops: a sum with an exponential in it, an exponential whose
#: exponent has been shifted, and the exponential of a shift alone.
EXP_SUM, SHIFTED, UNSHIFT = "sum of exponentials", "shifted", "unshift"
SUMS = frozenset([EXP_SUM, "expm1"])
#: Roots of squares, and the kind of a product that may hold one of them twice.
LENGTHS, PAIRED = frozenset(["norm_root", "hypot", "abs"]), "paired"
_NOTABLE = LENGTHS.union(
    ["exp", "expm1", "sigmoid", "erf", "erfc", "ndtr", "gamma", "beta", "binom", "cosh"],
    ["sinh", "tanh", "tanh_slope", "iv", "kv", "pow", "heaviside"],
    ["gammainc", "gammaincc", "betainc", "betaincc"],
)
#: The kinds of a `Product`, of a determinant that LAPACK computes, and of the root of either.
PRODUCT, DETERMINANT, ROOT = "product", "determinant", "root"
_NONE: frozenset[str] = frozenset()
_PRODUCTS = ("mul", "div", "neg")
_GATHERS = ("add", "reduce", "select", "choose")

#: How far one match reads. Past these a part counts as a whole, which is always correct.
_MOST_TERMS, _FEWEST_PARTS, _MOST_FACTORS, _MOST_ARRAYS = 4096, 8, 64, 24


class Kinds(NamedTuple):
    """The notable factors of a product, by side, and those of the terms of a sum."""

    above: frozenset[str] = _NONE
    below: frozenset[str] = _NONE
    terms: frozenset[str] = _NONE

    @property
    def factors(self) -> frozenset[str]:
        return self.above | self.below


_PLAIN = Kinds()


class Sum(NamedTuple):
    """Terms with their signs, and the order in which they are added."""

    terms: Sequence[Node]
    #: In postfix order: True takes the next term, False adds the last two values.
    steps: Sequence[bool]

    def node(self, terms: Iterable[Node]) -> Node:
        """Other terms, added in the same order: the user may have chosen it so that some cancel."""
        stack: list[Node] = []
        waiting = iter(terms)
        for takes in self.steps:
            stack.append(next(waiting) if takes else stack.pop() + stack.pop())
        return stack[0]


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
        parts = [*self.constants, *(self.factors if factors is None else factors)]
        above, below = [
            functools.reduce(g.mul, [g.powi(f, e * side) for f, e in parts if e * side > 0], g.ONE)
            for side in (1, -1)
        ]
        return above / below if self.sign > 0 else -(above / below)


def head(node: Node) -> Node:
    """The formula behind a read, in its own indices: enough to tell what kind it is."""
    while node.op == "read" and node.args[0].op == "build":
        node = node.args[0].args[0]
    return node


def fold(
    root: Node,
    parts: Callable[[Node], Sequence[Node]],
    combine: Callable[[Node, list[T]], T],
    memo: dict[Node, T],
) -> T:
    """A property of a formula that follows from those of some of its parts."""
    root = head(root)
    stack = [root]
    while root not in memo:
        node = stack[-1]
        own = [head(part) for part in parts(node)]
        if waiting := [part for part in own if part not in memo]:
            stack += waiting
        else:
            memo[stack.pop()] = combine(node, [memo[part] for part in own])
    return memo[root]


def alternatives(node: Node) -> Sequence[Node]:
    """The terms of a sum or a reduction, or the branches of a choice."""
    if node.op == "reduce":
        return node.args[:1] if node.attr == "sum" else ()
    return node.args[node.op != "add" :] if node.op in _GATHERS else ()


def _subtracts_its_maximum(value: Node, subtracted: Node) -> bool:
    top = head(subtracted)
    if top.op in ("shift", "stop"):
        return True

    def source(node: Node) -> Node:
        node = head(node)
        return node.args[0] if node.op == "read" else node

    if top.op == "reduce":
        return bool(top.attr == "max") and source(top.args[0]) is source(value)
    return top.op == "maximum" and source(value) in map(source, top.args)


def _kind_of_exp(node: Node) -> str:
    exponent = head(node.args[0])
    if exponent.op == "select" and exponent.args[1].op == "const":
        exponent = head(exponent.args[2])
    if exponent.op == "neg" and head(exponent.args[0]).op == "shift":
        return UNSHIFT
    for value, other in (exponent.args, exponent.args[::-1]) if exponent.op == "add" else ():
        if head(other).op == "neg" and _subtracts_its_maximum(value, head(other).args[0]):
            return SHIFTED
    return "exp"


def log_of_constant(c: Node) -> Node:
    if not 0 < c.value < math.inf:
        return make("log", c)
    if c.value == 1:
        return g.ZERO
    return g.real(math.log(c.value) if c.attr[1] is None else sp.log(c.attr[1]))


def _is_extreme(node: Node) -> bool:
    """Whether it is an exact constant beyond the range of floats, as `factorial(200)` is."""
    if node.op != "const" or node.dtype != g.REAL or 1e-300 < abs(node.value) < 1e300:
        return False
    exact = node.attr[1]
    return bool(exact is not None and exact.is_finite and exact.is_nonzero)


def _fixed_base(node: Node) -> Node | None:
    """The base of an exponential that is written as a power, such as `10**x`."""
    if node.op in ("exp2", "exp10"):
        return g.real(int(node.op[3:]))
    base = node.args[0] if node.op == "pow" else node
    is_fixed = base is not node and base.op == "const" and base.value != 1
    return base if is_fixed and 0 < base.value < math.inf else None


def matrices_of(node: Node) -> Node | None:
    """Those of a determinant, or of a read from an array of determinants."""
    result = node.args[0] if node.op == "read" else node
    call = result.args[0] if result.op == "result" else result
    if call.op != "call" or not isinstance(call.attr.routine, Determinant):
        return None
    matrices: Node = call.args[call.attr.rank]
    return matrices if matrices.shape[:-2] == result.shape else None


def _is_root(node: Node) -> bool:
    is_fixed = node.op == "pow" and node.args[1].op == "const"
    return node.op == "sqrt" or (is_fixed and node.args[1].value % 1 > 0)


def _parts(node: Node) -> Sequence[Node]:
    is_open = node.op in _PRODUCTS or node.op == "powi" or _is_root(node)
    return node.args if is_open else alternatives(node)


def _kinds(node: Node, parts: list[Kinds]) -> Kinds:
    op = node.op
    if _is_extreme(node):
        return Kinds(frozenset(["const"]))
    if _fixed_base(node):
        return Kinds(frozenset(["exp"]))
    if op == "reduce" and node.attr == "prod":
        return Kinds(frozenset([PRODUCT]))
    if matrices_of(node):
        return Kinds(frozenset([DETERMINANT]))
    if _is_root(node) and parts[0].factors & {PRODUCT, DETERMINANT}:
        return Kinds(frozenset([ROOT]))
    if op == "sqrt":
        return _PLAIN
    if op in _NOTABLE:
        kind = _kind_of_exp(node) if op in ("exp", "expm1") else op
        if op == "expm1":
            return Kinds(frozenset([op])) if kind == "exp" else _PLAIN
        return Kinds(frozenset([kind]))
    if all(part is _PLAIN for part in parts):
        return _PLAIN
    if op == "neg":
        return parts[0]
    if op == "powi":
        above, below, _ = parts[0]
        return Kinds(above, below) if node.attr > 0 else Kinds(below, above)
    if op in ("mul", "div"):
        a, b = parts
        above, below = (b.above, b.below) if op == "mul" else (b.below, b.above)
        if LENGTHS & a.above & above:
            above |= {PAIRED}
        return Kinds(a.above | above, a.below | below)
    grows = any("exp" in part.factors or SUMS & part.above for part in parts)
    terms = _NONE.union(*[part.factors | part.terms for part in parts]) if op == "add" else _NONE
    return Kinds(frozenset([EXP_SUM]) if grows else _NONE, _NONE, terms)


class Patterns:
    """What one pass has found out about a graph."""

    def __init__(self, size: int) -> None:
        self._kinds: dict[Node, Kinds] = {}
        self._peeked: dict[Node, Node] = {}
        self._sums: dict[Node, Sum] = {}
        self._products: dict[Node, Product] = {}
        #: What the rules keep: outlines, terms that may cancel, squares, and split sums.
        self.outlines: dict[Node, Any] = {}
        self.offers: dict[Node, Any] = {}
        self.squares: dict[Node, bool] = {}
        self.splits: dict[tuple[Node, frozenset[Node]], tuple[Node, Node] | None] = {}
        # Each of many sums may hold all the earlier ones. This keeps the pass linear even then.
        self._allowance = 6 * size + 10_000

    def spend(self, steps: int) -> None:
        self._allowance -= steps

    @property
    def is_spent(self) -> bool:
        """Whether matches should now stay close to their node."""
        return self._allowance < 0

    def kinds(self, node: Node) -> Kinds:
        return self._kinds.get(node) or fold(node, _parts, _kinds, self._kinds)

    def kind(self, factor: Node) -> str | None:
        """What a single factor is, if it is notable."""
        is_single = head(factor).op not in (*_PRODUCTS, "powi")
        return next(iter(self.kinds(factor).above), None) if is_single else None

    def peek(self, node: Node) -> Node:
        if node.op != "read":
            return node
        if node not in self._peeked:
            self._peeked[node] = g.peek(node)
        return self._peeked[node]

    def argument(self, node: Node) -> Node:
        node = self.peek(node)
        base = _fixed_base(node)
        return node.args[-1] * log_of_constant(base) if base else node.args[0]

    def sum(self, node: Node) -> Sum:
        if node in self._sums:
            return self._sums[node]
        terms: list[Node] = []
        steps: list[bool] = []
        stack: list[tuple[Node | None, bool]] = [(node, False)]
        seen: set[Node] = set()
        most, arrays = _FEWEST_PARTS if self.is_spent else _MOST_TERMS, 0
        while stack:
            term, negative = stack.pop()
            if term is None:
                steps.append(False)
                continue
            # A sum that occurs twice is opened once: formulas that double at each step are common.
            opens = head(term).op in ("add", "neg") and term not in seen and len(seen) < most
            if opens and (term.op != "read" or (arrays := arrays + 1) <= _MOST_ARRAYS):
                seen.update([term] if head(term).op == "add" else [])
                term = self.peek(term)
            if opens and term.op == "neg":
                stack.append((term.args[0], not negative))
            elif opens and term.op == "add":
                stack += [(None, False), (term.args[1], negative), (term.args[0], negative)]
            else:
                terms.append(-term if negative else term)
                steps.append(True)
        self.spend(len(terms))
        self._sums[node] = Sum(terms, steps)
        return self._sums[node]

    def product(self, node: Node) -> Product:
        """The factors of a product. A power of one stays whole: its parts may overflow."""
        if node in self._products:
            return self._products[node]
        constants: list[tuple[Node, int]] = []
        factors: list[tuple[Node, int]] = []
        sign, stack, steps = 1, [(node, 1)], 0
        most = 2 * (_FEWEST_PARTS if self.is_spent else _MOST_FACTORS)
        while stack:
            factor, side = stack.pop()
            top, steps = head(factor), steps + 1
            is_power = top.op == "powi" and head(top.args[0]).op not in (*_PRODUCTS, "powi")
            if (top.op in (*_PRODUCTS, "const") or is_power) and steps < most:
                factor = self.peek(factor)
            if factor.op == "const" and not _is_extreme(factor):
                constants.append((factor, side))
            elif factor.op == "powi" and is_power:
                factors.append((factor.args[0], side * factor.attr))
            elif factor.op not in _PRODUCTS or steps >= most:
                factors.append((factor, side))
            elif factor.op == "neg":
                sign = -sign
                stack.append((factor.args[0], side))
            else:
                stack.append((factor.args[1], -side if factor.op == "div" else side))
                stack.append((factor.args[0], side))
        self.spend(len(factors) - 1)
        self._products[node] = product = Product(sign, constants, factors)
        return product


def signature(factors: Iterable[tuple[Node, int]]) -> frozenset[tuple[Node, bool, int]]:
    """Equal for products of the same factors, in any order."""
    powers: dict[tuple[Node, bool], int] = {}
    for factor, exponent in factors:
        powers[factor, exponent > 0] = powers.get((factor, exponent > 0), 0) + exponent
    return frozenset((*key, exponent) for key, exponent in powers.items())


def linear(patterns: Patterns, parts: Sequence[tuple[Node, float]]) -> dict[Any, float]:
    """The coefficients of a weighted sum of formulas, by kind of term."""
    total: dict[Any, float] = {}
    for node, weight in parts:
        for term in patterns.sum(node).terms if weight and node is not g.ZERO else ():
            product = patterns.product(term)
            key = signature(product.factors)
            total[key] = total.get(key, 0) + weight * product.scale
    return {key: coefficient for key, coefficient in total.items() if coefficient != 0}


def kept(part: Node, whole: Node) -> Node:
    """A new part of a formula, as an array of its own if it is the same along some index."""
    return part if part.free == whole.free else g.stored(part)


def times(count: int, node: Node) -> Node:
    return node if count == 1 else -node if count == -1 else count * node
