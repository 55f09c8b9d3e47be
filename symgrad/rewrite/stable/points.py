"""Tests that hold at one point alone, or within a tolerance of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import LENGTHS, ROOTS, head
from symgrad.rewrite.stable.lengths import is_squares
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.picks import is_max_or_min

#: A tolerance up to the first stands for a point. The second is that of `np.isclose(x, 1)`.
WIDEST, NARROW = 1e-3, 2e-5
#: The sides of a comparison, the smaller first, and the branch that it leads to.
_Exit: TypeAlias = tuple[tuple[Node, ...], Node]
_MOST_TERMS, _MOST_PARTS = 8, 200
_LEVEL = {"floor", "ceil", "trunc", "rint", "floor_divide", "sign", "heaviside", "copysign"}
_LEVEL |= {"maximum", "minimum", "shift", Op.TO_REAL, Op.STOP}


class SingledOut(NamedTuple):
    """What a test singles out: the place of x."""

    x: Node
    place: Node
    #: The test's value beside the point.
    beside: bool
    width: float


def point_of(test: Node) -> SingledOut | None:
    """For a test of one value."""
    if test.op not in (Op.EQ, Op.LT, Op.LE) or test.plain:
        return None
    a, b = test.args
    if test.op is Op.EQ:
        line = _solved([(a, 1.0), (b, -1.0)])
        return line and SingledOut(*line, False, 0.0)
    for size, limit, beside in (a, b, False), (b, a, True):
        if head(size).op in LENGTHS and 0 <= (width := _tolerance(limit)) <= WIDEST:
            line = _solved([(size, 1.0)])
            return line and SingledOut(*line, beside, width)
    return None


def _tolerance(node: Node, depth: int = 4) -> float:
    """The constants of one such as `atol + rtol*abs(b)`, added up. NaN if it is none."""
    node = head(node)
    if node.op is Op.CONST:
        return float(node.value)
    if node.op in (Op.ADD, "maximum") and depth:
        return sum(_tolerance(arg, depth - 1) for arg in node.args)
    scales = [head(arg) for arg in node.args if node.op is Op.MUL and head(arg).op is Op.CONST]
    return scales[0].value if scales and 0 < scales[0].value < NARROW else math.nan


def _solved(sides: list[tuple[Node, float]]) -> tuple[Node, Node] | None:
    """A term of a weighted sum, and its value where the sum is 0."""
    sides = [(g.peek(node), c) for node, c in sides if not g.is_value(node, 0)]
    if len(sides) == 1 and sides[0][0].op in ("abs", "sign"):
        sides = [(sides[0][0].args[0], 1.0)]
    terms: list[tuple[Node, float]] = []
    while sides and len(terms) + len(sides) <= _MOST_TERMS:
        node, c = sides.pop(0)
        node = g.peek(node)
        if node.op in (Op.ADD, Op.NEG):
            sides += [(arg, c if node.op is Op.ADD else -c) for arg in node.args]
        elif node.op is Op.MUL and node.args[0].op is Op.CONST and node.args[0].value:
            sides.append((node.args[1], c * node.args[0].value))
        else:
            terms.append((node, c))
    terms += sides
    free = [t for t in terms if not t[0].plain and head(t[0]).op not in (Op.STOP, "shift", "order")]
    if not free or any(n.op is Op.CONST and not math.isfinite(n.value) for n, _ in terms):
        return None
    x, scale = chosen = max(free, key=lambda term: (term[0].height, term[0].key))
    terms.remove(chosen)
    return x, g.add_all([node * (-c / scale) for node, c in terms])


def _is_size(patterns: Patterns, node: Node, depth: int = 6) -> bool:
    """Whether it is never negative, and 0 only where all that it is made of is."""
    node = head(node)
    if node.op in LENGTHS or is_squares(patterns, node):
        return True
    if node.op is Op.REDUCE and node.kind in ("sum", "max"):
        return depth > 0 and _is_size(patterns, node.args[0], depth - 1)
    is_open = depth > 0 and node.op in ("sqrt", "maximum", Op.ADD)
    return is_open and all(_is_size(patterns, arg, depth - 1) for arg in node.args)


class Beside(NamedTuple):
    """A condition away from the points that its tests single out."""

    condition: Node
    #: What those tests compare, and their widest tolerance.
    tested: list[Node]
    width: float
    #: Whether they all test one scalar, and not a vector or its length.
    is_of_one_value: bool


def beside_points(patterns: Patterns, condition: Node, ends: Mapping[Node, bool]) -> Beside:
    """`ends` has further tests that single out a point, with their values beside it."""
    found: dict[Node, float] = {}
    done: dict[Node, Node] = {}
    reduced = set[Node]()

    def test(node: Node) -> Node:
        a, b = node.args
        if node in ends:
            found[node] = NARROW
            return g.boolean(ends[node])
        if node.op is Op.EQ:
            a, b = (
                g.peek(x).args[0] if head(x).op == "sign" and g.is_value(y, 0) else x
                for x, y in (node.args, node.args[::-1])
            )
            is_infinite = any(head(x).op is Op.CONST and math.isinf(head(x).value) for x in (a, b))
            if (
                a is b
                or is_infinite
                or any(_may_be_level(x) and not (x.plain or _is_size(patterns, x)) for x in (a, b))
            ):
                return node
            found[node] = 0.0
            return g.FALSE
        for size, limit, beside in (a, b, g.FALSE), (b, a, g.TRUE):
            if not size.plain and _is_size(patterns, size):
                width = _tolerance(limit)
                if (
                    width >= 0
                    and (width := width ** (0.5 if is_squares(patterns, size) else 1)) <= WIDEST
                ):
                    found[node] = width
                    return beside
        return node

    def of(node: Node) -> Node:
        own = patterns.peek(node)
        if node in done or own.plain or own.dtype == g.REAL or len(done) > _MOST_PARTS:
            return done.get(node, node)
        done[node], count = node, len(found)
        if own.op in (Op.EQ, Op.LT, Op.LE) and own.args[0].dtype == g.REAL:
            new = test(own)
        else:
            new = (
                own
                if own.op in (Op.READ, Op.RESULT, Op.NAME)
                else g.rebuild(own, [*map(of, own.args)])
            )
        reduced.update([own] if own.op is Op.REDUCE and len(found) > count else [])
        done[node] = node if new is own else new
        return done[node]

    beside = of(condition)
    points = {point and point[:2] for point in map(point_of, found)}
    tested = [x for test in found for x in test.args if not x.plain]
    is_of_one_value = len(points) == 1 and None not in points and not reduced
    is_of_one_value &= all(head(x).op not in ROOTS for x in tested)
    return Beside(beside, tested, max(found.values(), default=0), is_of_one_value)


def _may_be_level(node: Node, depth: int = 6) -> bool:
    """Whether it can stay the same all around a point, as `floor(x)` or `x.max()` can."""
    node = head(node)
    if is_patched(node):
        return False
    is_switch = node.op is Op.SELECT and not node.args[0].plain
    if is_switch or node.op in _LEVEL or is_max_or_min(node):
        return True
    parts = [
        _may_be_level(x, depth - 1)
        for x in node.args
        if depth and x.dtype == g.REAL and not x.plain
    ]
    return any(parts) if node.op in g.PRODUCT_OPS else bool(parts) and all(parts)


def as_patch(patterns: Patterns, choice: Node) -> Node:
    """A choice whose two tests leave a point between them, with that point tested first.

    That is `a if x > 0 else b if x < 0 else c`, or `c if -1e-8 < x < 1e-8 else a`.
    """
    for (first, yes), (second, no), patch in _two_tests(patterns, choice):
        for (a, b), (c, d) in (first, second), (second, first):
            # It is a < b and c < d that lead away from the point.
            if b is not c or b.plain:
                continue
            if a is d:
                return g.select(g.equal(b, a), patch, g.select(first[0] < first[1], yes, no))
            if a.op is d.op is Op.CONST and 0 < (width := (a.value - d.value) / 2) <= WIDEST:
                is_first = (b > d.value + width) if first == (a, b) else (b < d.value + width)
                is_within = make("abs", b - (d.value + width)) <= width
                return g.select(is_within, patch, g.select(is_first, yes, no))
    return choice


def _two_tests(patterns: Patterns, choice: Node) -> Iterator[tuple[_Exit, _Exit, Node]]:
    """Each way to read it as two comparisons with a branch each, and what is left."""

    def either(test: Node, holds: bool) -> list[Node]:
        """The ways in which it has that value, as comparisons where it is made of those."""
        test = patterns.peek(test)
        if test.op is Op.NOT:
            return either(test.args[0], not holds)
        if test.op is (Op.OR if holds else Op.AND):
            return [way for part in test.args for way in either(part, holds)]
        if test.op is Op.SELECT and g.boolean(holds) in test.args[1:]:
            is_yes = test.args[1] is g.boolean(holds)
            return either(test.args[0], is_yes) + either(test.args[1 + is_yes], holds)
        return [test if holds or test.op not in (Op.LT, Op.LE) else test.args[1] < test.args[0]]

    def exits(node: Node, known: dict[Node, Node]) -> Iterator[tuple[list[_Exit], Node, bool]]:
        for holds in (True, False) if node.op is Op.SELECT else ():
            [test] = g.rewrite(node.args[:1], enter=lambda n: n.dtype == g.BOOL, done=dict(known))
            ways = either(test, holds)
            if all(way.op in (Op.LT, Op.LE) for way in ways):
                own = [(way.args, node.args[2 - holds]) for way in ways]
                yield own, patterns.peek(node.args[1 + holds]), holds

    for own, left, holds in exits(choice, {}):
        known = {choice.args[0]: g.boolean(not holds)}
        for more, rest, _ in [([], left, holds)] if own[1:] else exits(left, known):
            if len(own + more) == 2:
                yield own[0], (own + more)[1], rest
