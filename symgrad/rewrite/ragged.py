"""Reductions over ranges that data gives, such as the rows of a CSR matrix.

    A = array[m, e](select(ptr[i] <= k < ptr[i + 1], val[k] * w[i], 0));  sum_k A[i, k]
    becomes  sum_k select(ptr[i] <= k < ptr[i + 1], val[k] * w[i], 0)

`lower.bounding` makes the bounds of a loop from such a mask. That pays only if the mask is on the
whole term, and no array has both `i` and `k` as axes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import bounds, equations, masked_sum, unmasked
from symgrad.rewrite.inline import compared, inline_arrays
from symgrad.rewrite.unroll import Unroller, combined

#: For each index that runs over a range, those that decide the range.
Ranges: TypeAlias = dict[Node, frozenset[Node]]

#: An axis this short is run in full.
_SHORT = 16
#: A reduction inside a term is written out up to this length, since it would need an array.
_LONGEST_WRITTEN_OUT = 64
#: How many sums and products a mask may lie under.
_DEEPEST = 8
#: The value of the sums that `_outside` makes, which usually have no terms.
NAN = g.real(math.nan)


def ranges(condition: Node) -> Ranges:
    """The indices that it bounds on both sides, by data at other indices."""
    tests = [c for c in g.conjuncts(condition) if c.op is Op.GE0 and len(c.free) > 1]
    found: Ranges = {}
    if all(test.plain for test in tests):
        return found
    for index in g.by_number(frozenset().union(*[test.free for test in tests])):
        lower, upper, _ = bounds(index, [test for test in tests if index in test.free])
        if lower and upper and _is_long(index) and not all(limit.plain for limit in lower + upper):
            outer = frozenset().union(*[limit.free for limit in lower + upper])
            outer = outer.union(*[found.get(i, ()) for i in outer])
            if index not in outer:
                found = {i: own | outer if index in own else own for i, own in found.items()}
                found[index] = outer
    return found


def _is_long(index: Node) -> bool:
    return (g.fixed(g.extent(index)) or math.inf) > _SHORT


def is_wide(node: Node, found: Ranges) -> bool:
    """Whether an array of its values would be as large as the ranges' whole axes together."""
    return any(i in node.free and not outer.isdisjoint(node.free) for i, outer in found.items())


def range_tests(condition: Node) -> list[Node]:
    """The parts of the condition that make its ranges."""
    found = ranges(condition)
    return (
        [c for c in g.conjuncts(condition) if c.op is Op.GE0 and is_wide(c, found)] if found else []
    )


def conditions(kind: str, body: Node) -> tuple[Node, Node]:
    """Where the body of a reduction is not its identity, and its value there."""
    if kind == "sum":
        return unmasked(body)
    if kind == "any":
        return body, g.TRUE
    if body.op is Op.SELECT and body.args[2] is g.identity(kind, body.dtype):
        return body.args[0], body.args[1]
    return g.TRUE, body


def without_arrays(nodes: Sequence[Node], wanted: Callable[[Node], bool]) -> list[Node]:
    """The formulas, with the wanted reads of built arrays replaced by what they read."""

    def rule(old: Node, new: Node) -> Node:
        return g.peek(new) if wanted(old) else new

    before, nodes = None, list(nodes)
    while nodes != before:
        before, nodes = nodes, g.rewrite(nodes, rule, enter=wanted)
    return nodes


def within_ranges(roots: Sequence[Node]) -> list[Node]:
    """The same values. What is compared with its maximum stays, for `maxima_within_ranges`."""
    order = g.walk(roots)
    if not any(map(_is_lookup, order)):
        return list(roots)
    kept, behind = compared(order), _behind_maxima(order)

    def rule(old: Node, new: Node) -> Node | None:
        kept.update([new] if old in kept else ())
        if new.op is not Op.REDUCE:
            return None
        return (old in behind and _written_out(new)) or _reduction(new, kept)

    return g.rewrite(roots, rule)


def maxima_within_ranges(roots: Sequence[Node]) -> list[Node]:
    """Once products are fused into sums, each copy of a formula has the bits of its maximum."""
    order = g.walk(roots)
    behind = _behind_maxima(order) if any(map(_is_lookup, order)) else set()
    # Another loop might add up the terms of a sum in another order.
    behind -= g.dependents(order, [n for n in behind if n.op is Op.REDUCE and n.kind != "any"])
    return within_ranges(inline_arrays(roots, behind)) if behind else list(roots)


def compared_in_ranges(roots: Sequence[Node]) -> set[Node]:
    """The arrays that only `maxima_within_ranges` may replace by their formulas."""
    order = g.walk(roots)
    return compared(order) & _behind_maxima(order)


def _behind_maxima(order: Sequence[Node]) -> set[Node]:
    """The wide arrays and formulas that a maximum over ranges is taken of."""
    found: set[Node] = set()
    for node in order:
        if node.op is not Op.REDUCE or node.kind not in ("max", "min"):
            continue
        spans = ranges(conditions(node.kind, g.peek(node.args[0]))[0])
        pairs = [Counter(map(g.extent, (i, j))) for i, outer in spans.items() for j in outer]

        def has_both(part: Node, pairs: list[Counter[Node]] = pairs) -> bool:
            return any(pair <= Counter(part.shape or map(g.extent, part.free)) for pair in pairs)

        found.update(filter(has_both, g.walk(node.args[:1], has_both)))
    return found


def _written_out(node: Node) -> Node | None:
    if math.prod(g.fixed(g.extent(i)) or math.inf for i in node.args[1:]) > _LONGEST_WRITTEN_OUT:
        return None
    parts = [node.args[0]]
    for index in node.args[1:]:
        parts = [copy for part in parts for copy in Unroller().copies(part, index)]
    return combined(node.kind, parts)


def _is_lookup(node: Node) -> bool:
    return node.op in (Op.GE0, Op.EQ0) and len(node.free) > 1 and not node.plain


class _Part(NamedTuple):
    """`select(condition, value, identity)`, where the condition seldom holds; or with TRUE, any."""

    condition: Node
    value: Node


def _reduction(node: Node, kept: Container[Node]) -> Node | None:
    kind, (body, *over) = node.kind, node.args
    parts = _Splitter(kind, over, kept).parts(body, _DEEPEST)
    by_condition: dict[Node, list[Node]] = {}
    for condition, value in parts:
        by_condition.setdefault(condition, []).append(value)
    totals: list[Node] = []
    for condition, values in by_condition.items():
        if ranges(condition):
            totals += _totals(kind, over, condition, combined(kind, values), kept)
        elif kind == "sum" and equations(condition):
            totals += [masked_sum(over, condition, value) for value in values]
        else:
            totals += [g.reduce(kind, over, _term(kind, condition, value)) for value in values]
    return combined(kind, totals) if totals else None


def _term(kind: str, condition: Node, value: Node) -> Node:
    if kind == "any":
        return condition & value
    return g.select(condition, value, g.identity(kind, value.dtype))


class _Splitter:
    """Finds the masks in the body of a reduction, under its sums, products and reads."""

    def __init__(self, kind: str, over: Sequence[Node], kept: Container[Node]) -> None:
        self.kind, self.over, self.kept = kind, over, kept

    def _opened(self, node: Node) -> Node:
        is_open = node.op is Op.READ and len(node.free) > 1 and node.args[0] not in self.kept
        return g.peek(node) if is_open else node

    def _tests(self, condition: Node) -> Node:
        parts = [self._opened(part) for part in g.conjuncts(condition)]
        return g.all_of(self._tests(part) if part.op is Op.AND else part for part in parts)

    def _is_seldom(self, condition: Node, in_product: bool) -> bool:
        # An equation on the whole term is a gather or a scatter already.
        ties = [c for c in equations(condition) if _is_lookup(c)] if in_product else []
        long = [c.free for c in ties if all(map(_is_long, c.free))]
        long += [outer | {i} for i, outer in ranges(condition).items()]
        return any(not indices.isdisjoint(self.over) for indices in long)

    def parts(self, node: Node, depth: int, in_product: bool = False) -> list[_Part]:
        """The node as parts, or none if it has no such mask."""
        if len(node.free) < 2 or not depth:
            return []
        kind, node = self.kind, self._opened(node)
        condition, value = conditions(kind, node)
        condition = self._tests(condition)
        if self._is_seldom(condition, in_product):
            return [_Part(condition, value)]
        if kind == "any":
            for either in (c for c in g.conjuncts(condition) if c.op is Op.OR):
                if found := self._joined(either.args, depth, in_product):
                    others = g.all_of(c for c in g.conjuncts(condition) if c is not either)
                    return [_Part(others & part.condition, part.value) for part in found]
            return []
        if condition is not g.TRUE:
            found = self.parts(value, depth - 1, in_product)
            return [_Part(condition & part.condition, part.value) for part in found]
        return self._in_sum(node, depth, in_product) if kind == "sum" else []

    def _joined(self, terms: Sequence[Node], depth: int, in_product: bool) -> list[_Part]:
        found = [self.parts(term, depth - 1, in_product) for term in terms]
        whole = [own or [_Part(g.TRUE, term)] for own, term in zip(found, terms)]
        return [part for own in whole for part in own] if any(found) else []

    def _in_sum(self, node: Node, depth: int, in_product: bool) -> list[_Part]:
        if node.op is Op.ADD and not in_product:
            return self._joined(node.args, depth, False)
        if node.op is Op.NEG:
            return [
                _Part(c, -value) for c, value in self.parts(node.args[0], depth - 1, in_product)
            ]
        if node.op is Op.SELECT and node.args[2].op == "shift" and _is_zero_or_nan(node.args[2]):
            # What `mask * x` has become: outside the mask it is 0, unless x is NaN.
            condition, value, other = self._tests(node.args[0]), *node.args[1:]
            if self._is_seldom(condition, True) and not condition.free <= other.free:
                return [_Part(condition, value), _outside(condition, g.isnan(other))]
        for side, factor in (node.args, node.args[::-1]) if node.op is Op.MUL else ():
            found = self.parts(side, depth - 1, True)
            if found and not any(
                c.free <= factor.free for c in g.conjuncts(found[0].condition) if _is_lookup(c)
            ):
                # Stored, or solving an equation would move a reduction in it to other indices.
                factor = g.stored(factor)
                lost = ~(make("abs", factor) < math.inf)
                scaled = [_Part(c, value if value is NAN else value * factor) for c, value in found]
                return [*scaled, _outside(found[0].condition, lost)]
        return []


def _is_zero_or_nan(node: Node) -> bool:
    if node.op is Op.SELECT:
        return all(map(_is_zero_or_nan, node.args[1:]))
    if node.op is Op.MUL:
        return any(g.is_value(arg, 0) for arg in node.args)
    return _is_zero_or_nan(node.args[0]) if node.op == "shift" else node in (g.ZERO, NAN)


def _outside(condition: Node, lost: Node) -> _Part:
    """The NaN of 0 times what is not finite. Its loop is empty if there is none anywhere."""
    anywhere = g.reduce_all("any", lost)
    return _Part(anywhere & ~condition & lost, NAN)


def _totals(
    kind: str, over: Sequence[Node], condition: Node, value: Node, kept: Container[Node]
) -> Iterator[Node]:
    """One reduction over ranges, as some that need no wide arrays."""
    found = ranges(condition)

    def wanted(node: Node) -> bool:
        return is_wide(node, found) and not (node.op is Op.READ and node.args[0] in kept)

    def written_out(_: Node, node: Node) -> Node | None:
        return _written_out(node) if node.op is Op.REDUCE and wanted(node) else None

    condition, value = without_arrays([condition, value], wanted)
    inner, scale = value, g.ONE
    while inner.op is Op.MUL and inner.args[0].op is Op.CONST:
        scale, inner = scale * inner.args[0], inner.args[1]
    if inner.op is Op.REDUCE and inner.kind == kind and wanted(inner):
        deeper = g.fresh(map(g.extent, inner.args[1:]), condition, value, *over)
        own, term = conditions(kind, g.substitute(inner.args[0], dict(zip(inner.args[1:], deeper))))
        total = _totals(kind, [*over, *deeper], condition & own, term, kept)
        yield from (part if scale is g.ONE else scale * part for part in total)
        return
    condition, value = g.rewrite([condition, value], written_out, enter=wanted)
    yield g.reduce(kind, over, _term(kind, condition, value))
