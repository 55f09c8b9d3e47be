"""The adjoint of a scan for the rows of a Jacobian: as a batch, or each in its own lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.derive.calls import Maybe, mapped
from symgrad.derive.lanes import one_lane, without
from symgrad.derive.reverse_scan import (
    Adjoint,
    InnerSweep,
    active_inputs,
    is_full,
    paired,
    reverse_scan,
)
from symgrad.derive.targets import Target
from symgrad.derive.terms import Term, as_arrays, from_arrays, restricted, solution
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess

#: For each (position, axis) of a scan's results, terms that lie in one lane along that axis.
LaneTerms: TypeAlias = dict[tuple[int, int], list[Term]]

#: Each lane that one row of a Jacobian reads takes a reverse scan of its own.
_MOST_LANES = 8


def through_scan(
    node: Node,
    adjoints: Sequence[Sequence[Term]],
    wanted: Sequence[bool],
    labels: Sequence[str],
    rows: Sequence[Node],
    sweep: InnerSweep,
) -> Iterator[tuple[Node | str, Term]]:
    for lanes in _lanes_of_rows(node, adjoints, wanted, rows):
        edges = [_through_lane(node, at, own, wanted, rows, sweep) for at, own in lanes.items()]
        if None not in edges:
            yield from (edge for found in edges for edge in found or ())
            return
    given = {
        k: Adjoint(*as_arrays(terms, [*rows, *g.axes(result.shape)]))
        for k, (result, terms) in enumerate(zip(g.results(node), adjoints))
        if terms
    }
    # A mask that is true throughout must stay visibly so, and is the same for every row.
    for k, (value, mask) in given.items():
        if is_full(mask):
            given[k] = Adjoint(value, g.build(mask.shape[len(rows) :], g.TRUE))
    arrays = [array for adjoint in given.values() for array in adjoint]
    leading = [range(0 if a.dtype == g.BOOL and is_full(a) else len(rows)) for a in arrays]
    targets: list[Target] = []

    def rule(args: Sequence[Any]) -> Maybe:
        found = reverse_scan(node, dict(zip(given, paired(args))), wanted[1:], labels, sweep)
        targets[:] = [key if isinstance(key, str) else node.args[1 + key] for key in found]
        return [array for adjoint in found.values() for array in adjoint]

    vjps = paired(mapped(rule, arrays, leading, tuple(map(g.extent, rows))))
    for target, (value, mask) in zip(targets, vjps):
        for term in from_arrays(value, mask, [*rows, *g.axes(value.shape[len(rows) :])]):
            yield target, term


def _lanes_of_rows(
    node: Node, adjoints: Sequence[Sequence[Term]], wanted: Sequence[bool], rows: Sequence[Node]
) -> Iterator[dict[Node, LaneTerms]]:
    """The terms by lane, a formula in the rows, for each axis along which the rows decide it."""
    # A named value must keep its shape, since it can be a target.
    step = node.step
    if (
        not rows
        or step.control.is_dynamic
        or any(inner.op is Op.NAME for inner in g.walk_steps(step.outputs))
    ):
        return
    # A result that no wanted operand reaches, such as the time, needs no lane.
    varying = [slot for slot, v in zip(step.inputs, active_inputs(step, wanted[1:], ())) if v]
    reached = g.dependents(g.walk(step.outputs), varying)
    tied: dict[int, dict[Node, tuple[int, list[Node]]]] = {}
    for k, (result, terms) in enumerate(zip(g.results(node), adjoints)):
        is_carried = k < step.carries and step.inputs[k] in varying
        if not terms or not (is_carried or step.outputs[k] in reached):
            continue
        tied[k] = {}
        for axis, index in list(enumerate(g.axes(result.shape)))[k >= step.carries :]:
            places = [solution(term.pins)[1].get(index, index) for term in terms]
            if index.op is Op.INDEX and all(at.free.issubset(rows) for at in places):
                tied[k].setdefault(g.extent(index), (axis, places))
    for length in sorted(next(iter(tied.values()), ()), key=guess, reverse=True):
        if all(length in own for own in tied.values()):
            lanes: dict[Node, LaneTerms] = {}
            for k, own in tied.items():
                axis, places = own[length]
                for at, term in zip(places, adjoints[k]):
                    lanes.setdefault(at, {}).setdefault((k, axis), []).append(term)
            if len(lanes) <= min(_MOST_LANES, guess(length) - 1):
                yield lanes


def _through_lane(
    node: Node,
    at: Node,
    adjoints: LaneTerms,
    wanted: Sequence[bool],
    rows: Sequence[Node],
    sweep: InnerSweep,
) -> list[tuple[Node, Term]] | None:
    """Each row goes back through its own lane of the scan alone. None if the lanes are mixed."""
    lane, results = g.placeholder(g.INT, ()), g.results(node)
    standing: dict[tuple[Node, int | None], Node] = {}

    def stand_in(operand: Node, axis: int | None) -> Node:
        shape = operand.shape if axis is None else without(operand.shape, axis)
        return standing.setdefault((operand, axis), g.placeholder(operand.dtype, shape))

    sliced = one_lane(node, list(adjoints), lane, stand_in)
    if sliced is None:
        return None

    # A row that has no lane runs the nearest, so that a black box sees no other values.
    length = next(results[k].shape[axis] for k, axis in adjoints)
    nearest = g.imax(g.imin(at, length - 1), g.integer(0))
    by_row, shared = {lane: g.array_over(rows, nearest)}, {}
    for (operand, axis), slot in standing.items():
        own = g.axes(slot.shape)
        if axis is None:
            shared[slot] = operand
        else:
            value = g.read(operand, (*own[:axis], nearest, *own[axis:]))
            by_row[slot] = g.array_over([*rows, *own], value)

    seeds, reached = [], g.FALSE
    for ((k, axis), terms), out in zip(adjoints.items(), sliced):
        indices, kept = g.axes(results[k].shape), []
        for term in terms:
            value, pins, mask, guard = g.substitute_all(term[:4], {indices[axis]: at})
            loose = Term(value, g.TRUE, mask, guard, term.latent)
            kept.append(restricted(loose, pins & g.in_range([at], [length])))
        own = without(indices, axis)
        value, mask = as_arrays(list(filter(None, kept)), [*rows, *own])
        reached |= g.reduce("any", own, g.read(mask, [*rows, *own]))
        cotangent, where = g.placeholder(g.REAL, out.shape), g.placeholder(g.BOOL, out.shape)
        by_row |= {cotangent: value, where: mask}
        known = None if is_full(mask) else where
        seeds.append((out, from_arrays(cotangent, known, g.axes(out.shape))))

    active = {operand for operand, want in zip(node.args, wanted) if want}
    targets = {key: slot for key, slot in standing.items() if key[0] in active}
    found = sweep(seeds, list(targets.values()))
    vjps = [a for slot in targets.values() for a in as_arrays(found[slot], g.axes(slot.shape))]

    def rule(args: Maybe) -> Maybe:
        return g.replace(vjps, shared | dict(zip(by_row, filter(None, args))))

    leading = [range(len(rows))] * len(by_row)
    wide = mapped(rule, list(by_row.values()), leading, tuple(map(g.extent, rows)))
    edges = []
    for (operand, axis), (values, masks) in zip(targets, paired(wide)):
        own, condition = g.axes(operand.shape), reached
        if axis is not None:
            own, condition = without(own, axis), condition & g.equal(own[axis], at)
        for term in from_arrays(values, masks, [*rows, *own]):
            if inside := restricted(term, condition):
                edges.append((operand, inside))
    return edges
