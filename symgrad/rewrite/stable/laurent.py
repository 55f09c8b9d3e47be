"""Laurent series of a formula in one of its values, through arrays and sums.

The coefficients are formulas in all the other values, and are made as they are asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.reals import by_precision
from symgrad.functions.slopes import slope
from symgrad.functions.values import values_of
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.expansions import is_continued, is_patched
from symgrad.rewrite.stable.kinds import LENGTHS, ROOTS, head
from symgrad.rewrite.stable.kinks import KINKS, compared

#: The value of a test beside the point, or None if it must be computed.
Known: TypeAlias = Callable[[Node], bool | None]

LOGARITHMS = ("log", "log2", "log10")
_BRANCHED = (*LOGARITHMS, "sqrt", "cbrt", "norm_root", "pow")
_HELD = (Op.STOP, "shift", "order", Op.TO_REAL)
_LINEAR = (Op.ADD, Op.NEG, Op.SELECT, Op.CHOOSE, Op.REQUIRE, Op.REDUCE)
_HIGHEST_ZERO, _DEEPEST, _MOST_NODES, _MOST_INDICES = 4, 60, 4000, 10


class NoSeriesError(Exception):
    """The formula has no such series, or it is not found."""


class TruePoleError(Exception):
    """A function's argument is infinite at the point."""


def is_zero(node: Node) -> bool:
    """Whether it is 0 at random numbers. Each index has two values, along an axis of its own."""
    if node.op is Op.CONST:
        return bool(abs(node.value) < 1e-14)

    def is_open(n: Node) -> bool:
        is_sum = n.op is Op.REDUCE and n.kind == "sum"
        is_row = n.op in FUNCTIONS and n.op not in ("user", "extern")
        return n.dtype == g.REAL and (is_sum or is_row or n.op in (*g.ARITHMETIC, Op.SELECT))

    order = g.walk([node], is_open)
    indices = g.by_number(frozenset().union(*[n.free for n in order]))
    if len(indices) > _MOST_INDICES:
        return False
    values: dict[Node, Any] = {}
    rng = np.random.default_rng(0)
    for n in order:
        shape = [1 + (i in n.free) for i in indices]
        if n.op is Op.REDUCE and is_open(n):
            over = tuple(k for k, i in enumerate(indices) if i in n.args[1:])
            body = np.broadcast_to(values[n.args[0]], [2] * len(indices))
            values[n] = body.sum(over, keepdims=True)
        elif is_open(n) or n.op is Op.CONST:
            values[n] = values_of([n], {arg: values[arg] for arg in n.args if is_open(n)})[n]
        else:
            values[n] = rng.uniform(0.3, 0.9, shape) if n.dtype != g.BOOL else rng.random() < 0.5
    parts = [np.max(np.abs(values[arg])) for arg in node.args if node.op is Op.ADD]
    return bool(np.all(np.abs(values[node]) <= 1e-14 * max(parts, default=0)))


class Laurent:
    """Series in `x - place`, from above or, if `side` is -1, from below."""

    def __init__(self, root: Node, x: Node, place: Node, known: Known, side: int) -> None:
        self.x, self.place, self.known, self.side = x, place, known, side
        #: Whether the side has mattered.
        self.is_sided = False
        closed = g.walk([x], lambda n: bool(n.free))
        bases = [n for n in closed if not n.free and not n.plain]
        lowest = min([n.height for n in bases], default=0)
        self._reached = g.dependents(g.walk([root], lambda n: n.height >= lowest), bases)
        self._depths: dict[Node, int] = {}
        self.parts = functools.cache(self._parts)
        self.order = functools.cache(self._order)
        self.term = functools.cache(self._term)
        self._zero = functools.cache(self._first_term)

    def _parts(self, node: Node) -> Sequence[Node]:
        """What it is computed from. An array that may hold x is written out."""
        if node is self.x or node.op in _HELD or node.dtype == g.INT or node.plain:
            return ()
        if is_patched(node):
            # It has its derivatives at the point already, as each of a chain of rotations has.
            return () if head(self.x).op in ROOTS and is_continued(node) else node.args[2:]
        if node.op is Op.READ and node.args[0] in self._reached:
            array = node.args[0]
            if array.op is Op.NAME:
                return [g.read(array.args[0], node.args[1:])]
            if array.op is Op.BUILD and len(self._depths) < _MOST_NODES:
                return [g.peek(node)]
        if not node.free and node not in self._reached and (node.shape or node.dtype == g.TUPLE):
            return ()
        if node.op is Op.REDUCE and not self.x.free <= node.free:
            return ()
        return () if node.shape and self.x.free else node.args

    def depth(self, node: Node) -> int:
        """The operations down to x, counting it; 0 if the node does not move with x."""
        depths, stack = self._depths, [node]
        while node not in depths:
            parts = self.parts(top := stack[-1])
            if waiting := [part for part in parts if part not in depths]:
                stack += waiting
            else:
                below = max([depths[part] for part in parts], default=0)
                depths[stack.pop()] = below + 1 if below else int(top is self.x)
        return depths[node]

    def walk(self, root: Node) -> set[Node]:
        """The reals that move with x, and their operands."""
        seen, waiting = set(), [root]
        while waiting:
            if (node := waiting.pop()) not in seen and node.dtype == g.REAL:
                seen.add(node)
                waiting += self.parts(node) if self.depth(node) else ()
        return seen

    def _same(self, node: Node) -> Node | None:
        """Another formula for the node beside the point, if it has no rule of its own."""
        if self.depth(node) > _DEEPEST:
            raise NoSeriesError
        parts = self.parts(node)
        if is_patched(node) or node.op is Op.NAME or (node.op is Op.READ and len(parts) == 1):
            return parts[0]
        if node.op is Op.SELECT and (test := self.condition(node.args[0])).op is Op.CONST:
            return node.args[1 if test.literal else 2]
        if node.op == "pow" and self.depth(node.args[1]) and self.order(node.args[1]) < 0:
            return make("exp", node.args[1] * make("log", node.args[0]))
        if node.op is Op.POWI:
            base, n = node.args[0], node.exponent
            half = g.powi(base, abs(n) // 2)
            if n < 0:
                return g.intern(Op.DIV, (g.ONE, g.powi(base, -n)), None, g.REAL)
            return g.intern(Op.MUL, (half, g.powi(base, n - n // 2)), None, g.REAL)
        if (inner := floored(node)) and self.vanishes(inner):
            return inner
        if node.op == "abs" and (k := self._zero(inner := node.args[0])):
            self.is_sided |= k % 2 == 1
            return inner * (make("sign", self.term(inner, k)) * self.side ** abs(k))
        return None

    def condition(self, test: Node) -> Node:
        """Its value beside the point."""
        if not self.depth(test):
            return test
        if (value := self.known(test)) is not None:
            return g.boolean(value)
        if test.op in (Op.LT, Op.LE) and self.vanishes(gap := test.args[1] - test.args[0]):
            self.is_sided |= (k := self._zero(gap)) % 2 == 1
            return self.term(gap, k) * self.side**k > 0
        if test.op in (Op.LT, Op.LE, Op.EQ):
            return self._applied(test)
        if test.op is Op.READ and len(parts := self.parts(test)) == 1:
            return self.condition(parts[0])
        if test.op not in (Op.NOT, Op.AND, Op.OR, Op.SELECT, Op.REDUCE):
            raise NoSeriesError
        return g.rebuild(test, [self.condition(arg) for arg in test.args])

    def vanishes(self, node: Node) -> bool:
        return self.order(node) > 0 or (self.order(node) == 0 and is_zero(self.term(node, 0)))

    def _first_term(self, node: Node) -> int:
        low = self.order(node)
        for k in range(low, low + _HIGHEST_ZERO + 1):
            if not is_zero(self.term(node, k)):
                return k
        raise NoSeriesError

    def _order(self, node: Node) -> int:
        """No term comes before this one."""
        if node is self.x or not self.depth(node):
            return 0
        if same := self._same(node):
            return self.order(same)
        if node.op is Op.MUL:
            return self.order(node.args[0]) + self.order(node.args[1])
        if node.op is Op.DIV:
            above, below = node.args
            return self.order(above) - (self._zero(below) if self.depth(below) else 0)
        if node.op in _LINEAR and (node.op is not Op.REDUCE or node.kind == "sum"):
            return min(self.order(arg) for arg in node.args if arg.dtype == g.REAL)
        if node.op not in FUNCTIONS:
            raise NoSeriesError
        return 0

    def _term(self, node: Node, k: int) -> Node:
        if k < self.order(node):
            return g.ZERO
        if node is self.x:
            return [self.place, g.ONE, g.ZERO][min(k, 2)]
        if not self.depth(node):
            return g.ZERO if k else node
        if same := self._same(node):
            return self.term(same, k)
        a, b = node.args[0], node.args[-1]
        if node.op is Op.MUL:
            places = range(self.order(a), k - self.order(b) + 1)
            return _dot([(self.term(a, j), self.term(b, k - j)) for j in places])
        if node.op is Op.DIV:
            m = self.order(a) - self.order(node)
            earlier = range(self.order(node), k)
            rest = _dot([(self.term(node, j), self.term(b, k + m - j)) for j in earlier])
            above = _plus(self.term(a, k + m), -rest)
            return g.ZERO if g.is_value(above, 0) else above / self.term(b, m)
        if node.op is Op.ADD:
            return _plus(self.term(a, k), self.term(b, k))
        if node.op in _LINEAR:
            args = [self.term(n, k) if n.dtype == g.REAL else self.condition(n) for n in node.args]
            return g.rebuild(node, args)
        return self._by_slopes(node, k) if k else self._applied(node)

    def _applied(self, node: Node) -> Node:
        """A function or a comparison, at the point."""
        for arg in node.args:
            if any(n.op is Op.CONST or not has_sum(n) for n in self.poles(arg)):
                raise TruePoleError
        a, b = compared(node.op, node.args) if node.op in KINKS else (node.args[0], g.ZERO)
        is_singular = node.op in KINKS or node.op in _BRANCHED
        if is_singular and self.depth(a - b) and self.vanishes(a - b):
            raise NoSeriesError
        own = g.rebuild(node, [self.term(arg, 0) for arg in node.args])
        if own.op in ("user", "extern") or any(arg.op is not Op.CONST for arg in own.args):
            return own
        # A term with `sin(0)` in it must be seen to vanish.
        value = values_of([own], {})[own] if own.dtype == g.REAL else None
        return g.real(int(value)) if value is not None and value in (0, 1) else own

    def _by_slopes(self, node: Node, k: int) -> Node:
        """From the series of the node's derivative, by the chain rule."""
        self.term(node, 0)
        total = g.ZERO
        for position, arg in enumerate(node.args):
            if self.depth(arg) and (local := slope(node, position)):
                rates = [(j, self.term(arg, j)) for j in range(1, k + 1)]
                pairs = [(c * (j / k), self.term(local[1], k - j)) for j, c in rates if _is_set(c)]
                total = _plus(total, g.select(self.condition(local[0]), _dot(pairs), g.ZERO))
        return total

    def poles(self, node: Node) -> list[Node]:
        """The first coefficient of a negative power, of those that only data can make 0."""
        terms = (self.term(node, k) for k in range(self.order(node), 0))
        return [term for term in terms if not is_zero(term)][:1]

    def has_pole(self, root: Node) -> Node:
        """The condition that a negative power is left in the root, or in a function's argument."""

        def own(node: Node) -> Node:
            sizes = [make("abs", self.term(node, k)) for k in range(self.order(node), 0)]
            scale = make("abs", self.term(node, 0)) + 1e-3
            return g.any_of([size > by_precision(1e-10, 1e-4) * scale for size in sizes])

        @functools.cache
        def inside(node: Node) -> Node:
            if node is self.x or node.dtype != g.REAL or not self.depth(node):
                return g.FALSE
            if same := self._same(node):
                return inside(same)
            below = [inside(arg) for arg in node.args]
            if node.op is Op.REDUCE:
                return g.reduce("any", node.args[1:], below[0])
            if node.op is Op.SELECT:
                return g.select(self.condition(node.args[0]), *below[1:])
            return g.any_of([*below, *(map(own, node.args) if node.op in FUNCTIONS else ())])

        return own(root) | inside(root)


def floored(node: Node) -> Node | None:
    """The length in `maximum(length, 1e-12)`, which is a guard like any other."""
    pairs = (node.args, node.args[::-1]) if node.op == "maximum" and len(node.args) == 2 else ()
    for length, floor in pairs:
        if head(floor).op is Op.CONST and 0 < head(floor).value <= 1e-6:
            return length if head(length).op in (*LENGTHS, "sqrt") else None
    return None


def has_sum(node: Node) -> bool:
    return any(n.op in (Op.ADD, Op.REDUCE) for n in g.walk([node]))


def _is_set(term: Node) -> bool:
    return not g.is_value(term, 0)


def _plus(a: Node, b: Node) -> Node:
    return g.add_all(filter(_is_set, (a, b)))


def _dot(pairs: Sequence[tuple[Node, Node]]) -> Node:
    return g.add_all([a * b for a, b in pairs if _is_set(a) and _is_set(b)])
