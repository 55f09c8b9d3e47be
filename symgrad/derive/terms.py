"""Adjoints as sums of terms that know where they are structurally zero.

The adjoint of a node is a formula in the node's free indices (an array's axes count as those) and,
for a Jacobian, in the indices of the row. Those have negative numbers, which nothing else uses.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import TRUE, Node, Op
from symgrad.rewrite.deltas import eliminate, equations, exists, masked, solved
from symgrad.rewrite.ragged import range_tests

#: Indices from this number down are a term's own; rows lie between it and zero.
_FIRST_LATENT = -1000
_MOST_TESTS = 8


class Term(NamedTuple):
    """`sum over latent of select(pins & guard, value, 0)`."""

    value: Node
    #: Equations between indices. Keeping them apart is what keeps a diagonal a diagonal.
    pins: Node = TRUE
    #: Outside it no path was selected, so the term must stay 0 whatever multiplies it.
    mask: Node = TRUE
    #: The part of the mask that has not been applied to the value yet.
    guard: Node = TRUE
    #: Summed indices that the pins tie to a row through data, as in `row == index[e]`.
    latent: tuple[Node, ...] = ()

    def substituted(self, values: Mapping[Node, Node]) -> Term:
        """With other indices, none of which is latent."""
        value, pins, mask, guard = g.substitute_all(self[:4], values)
        return Term(value, pins, mask, guard, self.latent)


def rows_over(shape: Sequence[Node]) -> tuple[Node, ...]:
    return g.axes(shape, -len(shape))


def is_row(index: Node) -> bool:
    return bool(_FIRST_LATENT < index.number < 0)


def solution(pins: Node) -> tuple[Node, dict[Node, Node]]:
    """The pins in normal form, and the value of each index that they decide."""
    if pins.op is Op.CONST:
        return pins, {}
    if pins.memo is None:
        normal, values = solved(pins, lambda i: bool(i.number > _FIRST_LATENT))
        pins.memo = (None if normal is pins else normal), values
    return pins.memo[0] or pins, pins.memo[1]


def _parted(condition: Node) -> tuple[Node, Node]:
    """The equations between indices, and the other conditions."""
    pins = equations(condition)
    if not pins:
        return TRUE, condition
    return g.all_of(pins), g.all_of([c for c in g.conjuncts(condition) if c not in pins])


def restricted(term: Term, condition: Node) -> Term | None:
    """The term where the condition holds. None is the structural zero."""
    if condition is TRUE:
        return term
    pins, rest = _parted(condition)
    pins, implied = _parted(solution(term.pins & pins)[0])
    rest &= implied
    if term.mask & rest is g.FALSE:
        return None
    mask, guard = _bundled(term.mask) & rest, _bundled(term.guard) & rest
    return Term(term.value, pins, mask, guard, term.latent)


def _bundled(condition: Node) -> Node:
    """Many tests of data as one, or the masks of nested selects would take quadratic room."""
    tests = [c for c in g.conjuncts(condition) if not c.plain]
    if len(tests) <= _MOST_TESTS:
        return condition
    visible = range_tests(condition)
    tests = [c for c in tests if c not in visible]
    if len(tests) <= _MOST_TESTS:
        return condition
    # By De Morgan, so that neither this bundle nor one inside it is flattened again.
    bundle = ~g.any_of([~g.all_of(tests[:2]), ~g.all_of(tests[2:])])
    return g.all_of([bundle, *visible, *(c for c in condition.args if c.plain)])


def scaled(term: Term, factor: Node) -> Term:
    finite = factor.op is Op.CONST and math.isfinite(factor.value)
    guard = term.guard if finite else term.mask
    if factor.op is Op.CONST and abs(factor.value) == 1:
        return Term(term.value * factor, term.pins, term.mask, guard, term.latent)
    (a, value), (b, rest) = _coefficient(term.value), _coefficient(factor)
    both = b if a is g.ONE else a if b is g.ONE else a * b
    product = (
        value * rest
        if both is g.ONE
        else both * (value * rest)
        if _is_modest(both)
        else term.value * factor
    )
    return Term(product, term.pins, term.mask, guard, term.latent)


def _is_modest(node: Node) -> bool:
    """A factor so near 1 can move through a product without making it overflow."""
    return node.op is Op.CONST and 2**-8 <= abs(node.value) <= 2**10


def _coefficient(node: Node) -> tuple[Node, Node]:
    """A constant and the rest. Kept in front, the constants of a chain fold into one."""
    if node.op is Op.NEG:
        factor, rest = _coefficient(node.args[0])
        return -factor, rest
    if node.op is Op.MUL and _is_modest(node.args[0]):
        return node.args[0], node.args[1]
    return (node, g.ONE) if _is_modest(node) else (g.ONE, node)


def _added(terms: Sequence[Term]) -> Term:
    """The sum of terms with the same pins."""
    if len(terms) == 1:
        return terms[0]
    shared = set(g.conjuncts(terms[0].guard)).intersection(*[g.conjuncts(t.guard) for t in terms])
    by_guard: dict[Node, list[Node]] = {}
    for term in terms:
        by_guard.setdefault(term.guard, []).append(term.value)
    value = g.add_all(
        masked(g.all_of(c for c in g.conjuncts(guard) if c not in shared), g.add_all(values))
        for guard, values in by_guard.items()
    )
    mask = g.any_of(term.mask for term in terms)
    guard = g.all_of(shared)
    return Term(value, terms[0].pins, mask & guard, guard, terms[0].latent)


def collected(terms: Sequence[Term]) -> Sequence[Term]:
    """The same sum, with one term for each set of pins and of ranges."""
    if len(terms) == 1:
        return terms
    groups: dict[tuple[Node, ...], list[Term]] = {}
    for term in terms:
        spans = () if term.mask.plain else range_tests(term.mask)
        groups.setdefault((term.pins, *term.latent, *spans), []).append(term)
    return [_added(group) for group in groups.values()]


def merged(terms: Sequence[Term]) -> Term:
    """One term without pins for the whole sum."""
    if len(terms) == 1 and terms[0].pins is TRUE:
        return terms[0]
    by_axis: dict[Node, dict[int, list[Term]]] = {}
    for term in terms:
        for index, value in solution(term.pins)[1].items():
            if value.op is Op.CONST and g.fixed(g.extent(index)):
                by_axis.setdefault(index, {}).setdefault(value.literal, []).append(term)
    for index in g.by_number(by_axis):
        length, found = g.extent(index).literal, by_axis[index]
        if length <= max(16, 4 * len(found)):
            # Entry by entry: a sum of selects would cost every entry the time of all of them.
            taken = {id(term) for group in found.values() for term in group}
            entries = [
                merged([_at(term, index, k) for term in found.get(k, ())]) for k in range(length)
            ]
            value = g.choose(index, [masked(entry.guard, entry.value) for entry in entries])
            whole = Term(value, TRUE, g.choose(index, [entry.mask for entry in entries]))
            others = [term for term in terms if id(term) not in taken]
            return _added([whole, merged(others)]) if others else whole
    loose = [_loose(term) for term in terms]
    return _added(loose) if loose else Term(g.ZERO, TRUE, g.FALSE)


def _at(term: Term, index: Node, position: int) -> Term:
    fields = g.substitute_all(term[:4], {index: g.integer(position)})
    return Term(fields[0], fields[1], fields[2], fields[3], term.latent)


def _loose(term: Term) -> Term:
    mask, guard = term.pins & term.mask, term.pins & term.guard
    if not term.latent:
        return Term(term.value, TRUE, mask, guard)
    value = g.reduce("sum", term.latent, masked(guard, term.value))
    return Term(value, TRUE, exists(term.latent, mask))


class Contractor:
    """Moves terms between index spaces. It remembers substitutions, as terms share most nodes."""

    def __init__(self, sparse: bool = False) -> None:
        self.sparse = sparse
        self._done: dict[tuple[tuple[Node, Node], ...], dict[Node, Node]] = {}

    def substitute(self, nodes: Sequence[Node], mapping: dict[Node, Node]) -> list[Node]:
        return g.substitute_all(nodes, mapping, self._done.setdefault(tuple(mapping.items()), {}))

    def _store(self, node: Node) -> Node:
        if not node.free or node.op is Op.READ:
            return node
        if (parts := _coefficient(node))[1] is not node:
            return parts[0] * self._store(parts[1])
        indices = g.by_number(node.free)
        shape = [g.extent(i) for i in indices]
        [body] = self.substitute([node], dict(zip(indices, g.axes(shape))))
        return g.read(g.build(shape, body), indices)

    def stored(self, term: Term) -> Term:
        """The term with its arithmetic put in arrays, over only the indices that are not pinned."""
        value, mask, guard = self.substitute(
            [term.value, term.mask, term.guard], solution(term.pins)[1]
        )
        mask, guard = (
            g.all_of(
                [c if c.op in (Op.GE0, Op.EQ0) else self._store(c) for c in g.conjuncts(whole)]
            )
            for whole in (mask, guard)
        )
        return Term(self._store(value), term.pins, mask, guard, term.latent)

    def transposed(self, term: Term, read: Node) -> Term | None:
        """The adjoint that a read passes to its array."""
        array, position = read.args[0], read.args[1:]
        own = g.axes(array.shape)
        if position == own:
            return term
        if not read.free and not term.latent and all(at.op is Op.CONST for at in position):
            return restricted(term, g.all_of([g.equal(*pair) for pair in zip(own, position)]))
        # The array's axes have numbers that the term may be using.
        old = g.by_number(read.free)
        new = g.axes(map(g.extent, old), len(own))
        rename = dict(zip(old, new))
        fields = self.substitute([*self.stored(term)[:4], *position], rename)
        placed = g.all_of([g.equal(axis, at) for axis, at in zip(own, fields[4:])])
        pins, rest = _parted(fields[1] & placed)
        return self._summed(
            Term(fields[0], pins, fields[2] & rest, fields[3] & rest, term.latent), new, own
        )

    def summed(self, term: Term, over: Iterable[Node]) -> Term | None:
        """The adjoint that goes to an argument which does not depend on these indices."""
        return self._summed(self.stored(term), g.by_number(over), ())

    def _summed(self, term: Term, over: Sequence[Node], targets: Sequence[Node]) -> Term | None:
        def keeps_sparse(equation: Node) -> bool:
            # Solving `column == row + k` for k would leave every column, under a mask.
            tied = any(i.number < 0 for i in equation.free)
            return not (self.sparse and tied and not equation.free.isdisjoint(targets))

        over, values, condition = eliminate(
            [*over, *term.latent], term.pins, [*term[:4], *targets], keeps_sparse
        )
        value, mask, guard = self.substitute([term.value, term.mask, term.guard], values)
        pins, ranges = _parted(condition)
        mask, guard = mask & ranges, guard & ranges
        if g.FALSE in (pins & mask, pins & guard):
            return None

        # Like an equation, a range leaves each row only a few values of the index.
        ties = [*g.conjuncts(pins), *(range_tests(mask) if self.sparse else ())]
        tied = {i for tie in ties for i in tie.free if is_row(i)}
        for tie in ties * len(ties):
            if not tied.isdisjoint(tie.free):
                tied |= tie.free.intersection(over)
        latent = [i for i in over if i in tied]
        over = [i for i in over if i not in tied]
        if over:
            inside = [c for c in g.conjuncts(pins & guard) if not c.free.isdisjoint(over)]
            # A scatter that is only added to others can write straight into their array.
            factor, value = (g.ONE, value) if equations(g.all_of(inside)) else _coefficient(value)
            value = factor * g.reduce("sum", over, masked(g.all_of(inside), value))
            mask = exists(over, g.all_of([mask, *inside]))
            pins, guard = (
                g.all_of([c for c in g.conjuncts(whole) if c.free.isdisjoint(over)])
                for whole in (pins, guard)
            )
            value = self._store(value)
        own = tuple([g.index(_FIRST_LATENT - k, g.extent(i)) for k, i in enumerate(latent)])
        value, pins, mask, guard = self.substitute(
            [value, pins, mask, guard], dict(zip(latent, own))
        )
        return restricted(Term(value, TRUE, mask & guard, guard, own), pins)


def as_arrays(terms: Sequence[Term], indices: Sequence[Node]) -> tuple[Node, Node]:
    """The sum as an array with these axes, and the array of where it is not structurally zero."""
    whole = merged(collected(terms) if terms else terms)
    return g.array_over(indices, masked(whole.guard, whole.value)), g.array_over(
        indices, whole.mask
    )


def from_arrays(value: Node, mask: Node | None, indices: Sequence[Node]) -> list[Term]:
    """The inverse of `as_arrays`."""
    where = TRUE if mask is None else g.read(mask, indices)
    return [] if where is g.FALSE else [Term(g.read(value, indices), TRUE, where)]
