"""The entries of a sparse Jacobian, in loops that are about as long as they have entries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.derive.jacobian import Stream
from symgrad.derive.sparse.structure import Structure
from symgrad.graph import Node, Op, Shape
from symgrad.graph.cost import guess, points
from symgrad.rewrite import ragged
from symgrad.rewrite.deltas import bounds, eliminate, equations, exists, masked

#: Columns: those from an offset on, in C order over a shape, are these positions of a base.
Columns: TypeAlias = tuple[Node, Shape, tuple[Node, ...]]

#: More single columns than this are looked up in a table, not compared one by one.
_MOST_SINGLE_COLUMNS = 8
#: A loop this short is cheaper to run in full than to split or to list.
_SHORT = 16
_MOST_SPLITS, _MOST_COPIES = 2, 36


class Entries(NamedTuple):
    """One entry for each point of the indices where the condition holds. Duplicates add."""

    indices: tuple[Node, ...]
    #: This and the two below are structural. Rows and columns are flat.
    condition: Node
    row: Node
    column: Node
    value: Node

    def moved(self, indices: Iterable[Node], mapping: dict[Node, Node]) -> Entries:
        return Entries(tuple(indices), *g.substitute_all(self[1:], mapping))


def entries(
    streams: Sequence[Stream], height: Shape, base: Shape, wanted: Sequence[Columns], by: Structure
) -> Iterator[Entries]:
    """What the streams of an output and a base, of these shapes, have in the wanted columns."""
    single: dict[tuple[Node, ...], list[Node]] = {}
    ranges = []
    for offset, shape, position in wanted:
        if shape or any(i.op is not Op.CONST for i in (offset, *position)):
            ranges.append((offset, shape, position))
        else:
            single.setdefault(position, []).append(offset)
    listed: list[Columns] = [(start, (), at) for at, starts in single.items() for start in starts]
    if len(listed) > _MOST_SINGLE_COLUMNS:
        table = np.array([[i.literal for i in (offset, *at)] for offset, _, at in listed])
        offset, *at = (g.element(g.data(column)) for column in table.T)
        # The offset makes up for the position in the table, which is added to it.
        listed = [(offset - g.index(0, len(table)), g.as_shape([len(table)]), tuple(at))]

    for stream in streams:
        stream = _structural(stream, height + base, by)
        is_constant = all(i.op is Op.CONST for i in stream.column)
        own = [(start, (), stream.column) for start in single.get(stream.column, ())]
        for columns in [*ranges, *(own if is_constant else listed)]:
            for found in _by_cases(_placed(stream, height, base, columns), _MOST_SPLITS):
                yield from _written_out(_as_two_loops(found))


def _as_two_loops(given: Entries) -> Entries:
    """With a loop over a raveled array, whose index is divided by a short axis, as two loops."""
    for node in g.walk([given.column], lambda n: bool(n.free)):
        if node.op is not Op.FLOORDIV:
            continue
        (index, shift), width = g.offset(node.args[0]), g.fixed(node.args[1]) or 0
        if index in given.indices and 1 < width <= _SHORT:
            count, rest = g.divide(g.extent(index), node.args[1])
            if shift % width == 0 and g.fixed(rest) == 0 and g.nonnegative(count):
                outer, inner = g.fresh([count, node.args[1]], *given.indices)
                indices = [*[outer if i is index else i for i in given.indices], inner]
                return _renumbered(given.moved(indices, {index: outer * width + inner}))
    return given


def _renumbered(given: Entries) -> Entries:
    """With the indices that an array over its loops would have, so that equal loops are equal."""
    kept = [i for i in given.indices if i.op is Op.INDEX]
    own = g.axes(map(g.extent, kept))
    return given.moved(own, dict(zip(kept, own)))


def _written_out(given: Entries) -> list[Entries]:
    """Without short fixed loops, so that all the entries of one block come to share a loop."""
    short = [i for i in given.indices if 0 < (g.fixed(g.extent(i)) or 0) <= _SHORT]
    if not short or points(short) > _MOST_COPIES:
        return [given]
    others = [i for i in given.indices if i not in short]
    own = g.axes(map(g.extent, others))
    copies = [
        given.moved(own, dict(zip([*others, *short], [*own, *g.as_shape(at)])))
        for at in np.ndindex(*[g.extent(i).literal for i in short])
    ]
    return [copy for copy in copies if copy.condition is not g.FALSE]


def _by_cases(given: Entries, depth: int) -> list[Entries]:
    """A loop for each alternative of the condition, if those are much shorter: a row, a column."""
    whole = _tightened(given)
    if whole.condition is g.FALSE:
        return []
    for part in g.conjuncts(whole.condition) if depth and _points([whole]) > _SHORT else ():
        if part.op is Op.OR and len(part.args) <= _SHORT:
            cases, rest = [], whole.condition
            for alternative in part.args:
                cases += _by_cases(whole._replace(condition=rest & alternative), depth - 1)
                rest &= ~alternative
            if any(map(ragged.ranges, part.args)) and not ragged.ranges(whole.condition):
                return cases
            return cases if 2 * _points(cases) < _points([whole]) else [whole]
    return [whole]


def _points(found: Iterable[Entries]) -> int:
    return sum(points(one.indices) for one in found)


def _structural(stream: Stream, shape: Shape, by: Structure) -> Stream:
    """The stream with data in its value alone. A position that data decides may be any."""
    indices, place = list(stream.indices), [*stream.row, *stream.column]
    decided = [
        c for c in g.conjuncts(stream.condition) if c.op is Op.EQ0 and not by.is_structural(c)
    ]
    for axis, at in enumerate(place):
        if not by.is_structural(at):
            [place[axis]] = g.fresh([shape[axis]], *indices)
            indices.append(place[axis])
            decided.append(g.equal(place[axis], at))
    condition = by.possible(stream.condition) & by.support(stream.value)
    rank, value = len(stream.row), masked(g.all_of(decided), stream.value)
    return Stream(tuple(indices), tuple(place[:rank]), tuple(place[rank:]), condition, value)


def _placed(stream: Stream, height: Shape, base: Shape, columns: Columns) -> Entries:
    offset, shape, position = columns
    indices, condition, at = stream.indices, stream.condition, stream.column
    if shape != base or position != g.axes(shape):
        at = g.fresh(shape, *indices)
        offset, *picked = g.substitute_all([offset, *position], dict(zip(g.axes(shape), at)))
        indices, condition = (
            indices + at,
            g.all_of([condition, *map(g.equal, picked, stream.column)]),
        )
    row, column = g.flat_position(stream.row, height), offset + g.flat_position(at, shape)
    return Entries(indices, condition, row, column, stream.value)


def _tightened(given: Entries) -> Entries:
    """Without the loops that equations decide, or the long stretches that bounds rule out."""
    if not given.indices:
        return given
    left, values, condition = eliminate(
        given.indices, given.condition, [*given.indices, *given[1:]]
    )
    found = given._replace(condition=g.TRUE).moved(left, values)._replace(condition=condition)
    # Terms that all fall on one place are added up first, and take one slot.
    placing = g.all_of(equations(condition)).free | found.row.free | found.column.free
    # The loops that ranges tie together stay, to be joined.
    spans = ragged.ranges(condition)
    placing = placing.union(spans, *spans.values())
    if inner := [i for i in left if i not in placing]:
        left = [i for i in left if i in placing]
        value = g.reduce("sum", inner, masked(condition, found.value))
        condition = exists(inner, condition)
        found = found._replace(condition=condition, value=value)
    lengths, starts = [], []
    for index in left:
        lower, upper, _ = bounds(index, [c for c in g.conjuncts(condition) if c.free == {index}])
        # Any one bound will do, since the condition stays.
        start = max([g.integer(0), *filter(_is_size, lower)], key=guess)
        stop = min([g.extent(index), *filter(_is_size, upper)], key=guess)
        length = g.pos(stop - start)
        # Streams that differ only at a boundary should stay in one loop.
        if 4 * guess(length) > 3 * guess(g.extent(index)):
            start, length = g.integer(0), g.extent(index)
        starts.append(start)
        lengths.append(length)
    own = g.axes(lengths)
    shifted = [i + start for i, start in zip(own, starts)]
    found = found.moved(own, dict(zip(left, shifted)))
    inside = g.in_range(shifted, map(g.extent, left))
    return _renumbered(found._replace(condition=found.condition & inside))


def _is_size(bound: Node) -> bool:
    return bound.plain and not bound.free


class Join(NamedTuple):
    """Loops that are tied together, as by `source[e] == target[f]` or `ptr[i] <= k < ptr[i + 1]`.

    The points at which the ties hold are found by sorting. The indices fall into groups, and each
    tie says that a sum with one term for each group is 0, or at least 0.
    """

    groups: tuple[tuple[Node, ...], ...]
    #: For each group, the array of where it can take part.
    filters: tuple[Node, ...]
    #: For each tie, the array of its term for each group that has one.
    terms: tuple[tuple[tuple[int, Node], ...], ...]
    #: For each tie, whether it is an equation.
    are_equations: tuple[bool, ...]

    @property
    def arrays(self) -> list[Node]:
        return [*self.filters, *(array for equation in self.terms for _, array in equation)]


def join_of(found: Entries) -> Join | None:
    """The join that makes the entries' loops shorter, if there is one."""
    spans = ragged.ranges(found.condition)
    ties = ragged.range_tests(found.condition)
    ties += [c for c in equations(found.condition) if len(c.free) > 1]
    sides = [g.terms(c.args[0]) for c in ties]
    group_of = {i: frozenset([i]) for i in found.indices}
    for monomial in (monomial for side in sides for monomial in side):
        merged = frozenset().union(*[group_of[i] for atom in monomial for i in atom.free])
        group_of.update(dict.fromkeys(merged, merged))
    groups = list(dict.fromkeys(group_of.values()))
    ordered = tuple([tuple(g.by_number(group)) for group in groups])
    long = {k for k, own in enumerate(ordered) if points(own) > _SHORT}

    terms, are_equations, is_worthwhile = [], [], False
    for tie, side in zip(ties, sides):
        parts: dict[int, dict[tuple[Node, ...], int]] = {}
        # What decides a range comes first.
        for monomial in sorted(
            side, key=lambda m: (not any(a.free for a in m), any(a in spans for a in m))
        ):
            free = [i for atom in monomial for i in atom.free]
            k = groups.index(group_of[free[0]]) if free else next(iter(parts))
            parts.setdefault(k, {})[monomial] = side[monomial]
        is_worthwhile |= len(long.intersection(parts)) > 1
        if len(parts) > 1:
            own = {k: g.from_terms(p) if tie.op is Op.EQ0 else _tamed(p) for k, p in parts.items()}
            terms.append(tuple([(k, g.array_over(ordered[k], x)) for k, x in own.items()]))
            are_equations.append(tie.op is Op.EQ0)
    if not is_worthwhile:
        return None
    conditions = g.conjuncts(found.condition)
    filters = [
        g.array_over(own, g.all_of(c for c in conditions if c.free <= group))
        for own, group in zip(ordered, groups)
    ]
    return Join(ordered, tuple(filters), tuple(terms), tuple(are_equations))


def _tamed(terms: dict[tuple[Node, ...], int]) -> Node:
    """The sum, with data brought near enough to 0 that no bound wraps around."""

    def near(atom: Node) -> Node:
        return atom if atom.plain else g.imax(g.imin(atom, g.FARTHEST_SIZE), -g.FARTHEST_SIZE)

    return sum((c * g.volume(map(near, m)) for m, c in terms.items()), g.integer(0))


def listed(found: Entries, join: Join, table: Node) -> Entries:
    """The entries in one loop, over an array with a row for each of the join's indices."""
    groups = [frozenset(group) for group in join.groups]

    kept = ragged.compared_in_ranges(found[1:])

    def is_wide(node: Node) -> bool:
        if node.op is Op.READ and node.args[0] in kept:
            return False
        return sum(not node.free.isdisjoint(group) for group in groups) > 1

    # An array over several groups would be as large as all the loops together.
    fields = ragged.without_arrays(found[1:], is_wide)
    point = g.index(0, table.shape[1])
    indices = [i for group in join.groups for i in group]
    mapping = {i: g.read(table, (k, point)) for k, i in enumerate(indices)}
    return Entries(found.indices, *fields).moved([point], mapping)
