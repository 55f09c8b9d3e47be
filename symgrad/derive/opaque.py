"""Adjoints of scans and calls. They take whole arrays, so a Jacobian's rows become a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.derive.lanes import one_lane, without
from symgrad.derive.terms import Contractor, Term, as_arrays, from_arrays, restricted, solution
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess

#: A sweep without rows: (seeds, targets) -> the terms of each target.
InnerSweep: TypeAlias = Callable[[Any, Any], dict[Any, list[Term]]]
Maybe: TypeAlias = Sequence[Node | None]
#: For each (position, axis) of a scan's results, terms that lie in one lane along that axis.
LaneTerms: TypeAlias = dict[tuple[int, int], list[Term]]

#: Each lane that one row of a Jacobian reads takes a reverse scan of its own.
_MOST_LANES = 8


def named_in(node: Node, label: str) -> tuple[Node, ...] | None:
    """The shape of a name inside a scan, led by the steps. None if it is not in there."""
    if node.op is not Op.SCAN:
        return None
    for inner in g.walk(node.step.outputs):
        is_it = inner.op is Op.NAME and inner.label == label
        shape = target_shape(inner) if is_it else named_in(inner, label)
        if shape is not None:
            return (node.args[0], *shape)
    return None


def target_axes(node: Node) -> Sequence[Node]:
    """The indices of a node's adjoint. A name inside a SymPy `Sum` has one value for each term."""
    return g.by_number(node.free) if node.free else g.axes(node.shape)


def target_shape(node: Node) -> tuple[Node, ...]:
    return tuple([g.extent(i) for i in target_axes(node)])


def _mapped(
    rule: Callable[[Maybe], Maybe], args: Maybe, leading: Sequence[Sequence[int]], shape: g.Shape
) -> Maybe:
    """The rule for each point of a shape. Each argument leads with the axes that are listed."""
    if not shape:
        return rule(args)
    rows = [
        g.placeholder(arg.dtype, arg.shape[1:]) if arg and 0 in own else arg
        for arg, own in zip(args, leading)
    ]
    inner = _mapped(rule, rows, [[k - 1 for k in own if k] for own in leading], shape[1:])
    mapping = {row: arg for row, arg in zip(rows, args) if row and arg and row is not arg}
    wide = iter(g.batch([node for node in inner if node], mapping, shape[0]))
    return [node and next(wide) for node in inner]


def through_call(
    node: Node,
    adjoints: Sequence[Sequence[Term]],
    wanted: Sequence[bool],
    rows: Sequence[Node],
    contractor: Contractor,
) -> Iterator[tuple[Node, Term | None]]:
    site, results = node.site, g.results(node)
    shape, operands = node.args[: site.rank], node.args[site.rank :]
    points = g.axes(shape)

    # A row that every term ties to a batch axis needs no batch of its own: the blocks stay apart.
    solutions = [solution(term.pins)[1] for terms in adjoints for term in terms]
    tied = {
        row: point
        for point in points
        for row in rows
        if all(s.get(point) is row for s in solutions)
    }
    loose = [row for row in rows if row not in tied]
    cotangents, reached = [], g.FALSE
    for result, terms in zip(results, adjoints):
        own = g.axes(result.shape)
        untied = [term.substituted(tied) for term in terms]
        value, mask = as_arrays(untied, [*loose, *own])
        cotangents.append(value if terms else None)
        reached |= g.reduce("any", own[site.rank :], g.read(mask, [*loose, *own]))

    def rule(args: Sequence[Any]) -> Maybe:
        a, b = len(operands), len(operands) + len(results)
        found = site.routine.pullback(args[:a], args[a:b], args[b:], wanted[site.rank :])
        return [value if want else None for value, want in zip(found, wanted[site.rank :])]

    outer = range(len(loose), len(loose) + site.rank)
    leading: list[Sequence[int]] = [[outer[k] for k in own] for own in site.leading]
    leading += [outer] * len(results) + [range(outer.stop)] * len(results)
    whole = (*map(g.extent, loose), *shape)
    pulled = _mapped(rule, [*operands, *results, *cotangents], leading, whole)
    pins = g.all_of([g.equal(row, point) for row, point in tied.items()])
    for operand, axes, back in zip(operands, site.leading, pulled):
        core = g.axes(operand.shape[len(axes) :], site.rank)
        term = back and restricted(Term(g.read(back, [*loose, *points, *core])), reached & pins)
        unused = [p for k, p in enumerate(points) if k not in axes and p.op is Op.INDEX]
        if term and unused:
            term = contractor.summed(term, unused)
        if term:
            rename = dict(zip([*(points[k] for k in axes), *core], g.axes(operand.shape)))
            yield operand, term.substituted(rename)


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
    given: list[Node | None] = []
    for result, terms in zip(g.results(node), adjoints):
        given += as_arrays(terms, [*rows, *g.axes(result.shape)]) if terms else (None, None)
    # A mask that is true throughout must stay visibly so.
    leading = [range(len(rows))] * len(given)
    for k in range(1, len(given), 2):
        if (mask := given[k]) and _is_full(mask):
            given[k], leading[k] = g.build(mask.shape[len(rows) :], g.TRUE), range(0)

    def rule(args: Maybe) -> Maybe:
        return _reverse_scan(node, args[::2], args[1::2], wanted[1:], labels, sweep)

    pulled = _mapped(rule, given, leading, tuple(map(g.extent, rows)))
    targets: list[Node | str] = [*node.args[1:], *labels]
    for target, value, mask in zip(targets, pulled[::2], pulled[1::2]):
        if value:
            for term in from_arrays(value, mask, [*rows, *g.axes(value.shape[len(rows) :])]):
                yield target, term


def _lanes_of_rows(
    node: Node, adjoints: Sequence[Sequence[Term]], wanted: Sequence[bool], rows: Sequence[Node]
) -> Iterator[dict[Node, LaneTerms]]:
    """The terms by lane, a formula in the rows, for each axis along which the rows decide it."""
    # A named value must keep its shape, since it can be a target.
    step = node.step
    if not rows or any(inner.op is Op.NAME for inner in g.walk_steps(step.outputs)):
        return
    # A result that no wanted operand reaches, such as the time, needs no lane.
    varying = [slot for slot, v in zip(step.inputs, _varying(step, wanted[1:], ())) if v]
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
        known = None if _is_full(mask) else where
        seeds.append((out, from_arrays(cotangent, known, g.axes(out.shape))))

    active = {operand for operand, want in zip(node.args, wanted) if want}
    targets = {key: slot for key, slot in standing.items() if key[0] in active}
    found = sweep(seeds, list(targets.values()))
    pulled = [a for slot in targets.values() for a in as_arrays(found[slot], g.axes(slot.shape))]

    def rule(args: Maybe) -> Maybe:
        return g.replace(pulled, shared | dict(zip(by_row, filter(None, args))))

    leading = [range(len(rows))] * len(by_row)
    wide = _mapped(rule, list(by_row.values()), leading, tuple(map(g.extent, rows)))
    edges = []
    for (operand, axis), values, masks in zip(targets, wide[::2], wide[1::2]):
        own, condition = g.axes(operand.shape), reached
        if axis is not None:
            own, condition = without(own, axis), condition & g.equal(own[axis], at)
        for term in from_arrays(values, masks, [*rows, *own]) if values else ():
            if inside := restricted(term, condition):
                edges.append((operand, inside))
    return edges


def _is_full(mask: Node) -> bool:
    return g.element(mask) is g.TRUE


def _varying(step: g.Step, wanted: Sequence[bool], labels: Sequence[str]) -> list[bool]:
    """Which of the step's inputs depend on a wanted operand at some step."""
    order = [node for node in g.walk(step.outputs) if node.dtype in (g.REAL, g.TUPLE)]
    named = [
        n for n in order for x in labels if (n.op is Op.NAME and n.label == x) or named_in(n, x)
    ]
    varying = list(wanted)
    while True:
        reached = g.dependents(order, [*named, *(s for s, v in zip(step.inputs, varying) if v)])
        more = [k for k in range(step.carries) if step.outputs[k] in reached and not varying[k]]
        if not more:
            return varying
        for k in more:
            varying[k] = True


def _reverse_scan(
    node: Node,
    cotangents: Maybe,
    masks: Maybe,
    wanted: Sequence[bool],
    labels: Sequence[str],
    sweep: InnerSweep,
) -> Maybe:
    """The adjoint and its mask for each operand and label, from a scan in the other direction.

    It recomputes each step from the carries that the forward scan stores.
    """
    step, (length, *operands) = node.step, node.args
    count, first_constant = step.carries, step.carries + step.xs
    recording = dataclasses.replace(step, outputs=(*step.outputs, *step.inputs[:count]))
    history = g.scan_of(recording, length, operands)[len(step.outputs) :]

    slots = [g.placeholder(slot.dtype, slot.shape) for slot in step.inputs]
    outputs = g.replace(step.outputs, dict(zip(step.inputs, slots)))
    xs = list(zip(slots, [*history, *operands[count:first_constant]]))
    varying = _varying(step, wanted, labels)
    inner = g.walk(outputs)
    named = {x: [n for n in inner if (n.op is Op.NAME and n.label == x)] for x in labels}
    targets = [slot for slot, v in zip(slots, varying) if v]
    targets_of = {x: named[x][0] if named[x] else x for x in labels}

    def slot_for(array: Node, shape: g.Shape, pairs: list[tuple[Node, Node]]) -> Node:
        pairs.append((g.placeholder(array.dtype, shape), array))
        return pairs[-1][0]

    seeds = []
    for out, cotangent, mask in list(zip(outputs, cotangents, masks))[count:]:
        if cotangent and mask:
            where = None if _is_full(mask) else slot_for(mask, out.shape, xs)
            seeds.append(
                (out, from_arrays(slot_for(cotangent, out.shape, xs), where, g.axes(out.shape)))
            )

    # A carry's mask is carried too, unless it starts full and each step keeps it so.
    looping = [k for k in range(count) if varying[k]]
    full = {k for k in looping if (mask := masks[k]) and _is_full(mask)}
    while True:
        carries: list[tuple[Node, Node]] = []
        carried = []
        for k in looping:
            shape = slots[k].shape
            value = slot_for(cotangents[k] or g.build(shape, g.ZERO), shape, carries)
            mask = slot_for(masks[k] or g.build(shape, g.FALSE), shape, carries)
            carried.append(
                (outputs[k], from_arrays(value, None if k in full else mask, g.axes(shape)))
            )
        found = sweep([*seeds, *carried], [*targets, *targets_of.values()])
        pulled = {s: as_arrays(found[s], g.axes(s.shape)) for s in targets}
        broken = {k for k in full if not _is_full(pulled[slots[k]][1])}
        if not broken:
            break
        full -= broken

    nexts = [array for k in looping for array in pulled[slots[k]]]
    summing = [k for k in range(first_constant, len(slots)) if varying[k]]
    for k in summing:
        # Where a constant was reached is counted, since a sum can be kept in place.
        shape, terms = slots[k].shape, found[slots[k]]
        hits = [Term(g.ONE, t.pins, t.mask, t.mask, t.latent) for t in terms]
        for increment in (pulled[slots[k]][0], as_arrays(hits, g.axes(shape))[0]):
            total = slot_for(g.build(shape, g.ZERO), shape, carries)
            nexts.append(g.build(shape, g.element(total) + g.element(increment)))
    rowwise = [k for k in range(count, first_constant) if varying[k]]
    nexts += [array for k in rowwise for array in pulled[slots[k]]]
    for label, target in targets_of.items():
        shape = next(filter(None, (named_in(n, label) for n in inner)), ())
        axes = g.axes(shape) if isinstance(target, str) else target_axes(target)
        nexts += as_arrays(found[target], axes)

    closed = g.replace(nexts, dict(zip(slots[first_constant:], operands[first_constant:])))
    results = g.scan(length, carries, xs, closed, not step.reverse)
    adjoints: list[Node | None] = [None] * (2 * (len(slots) + len(labels)))
    order = [*looping, *summing, *rowwise, *range(len(slots), len(slots) + len(labels))]
    for place, k in enumerate(order):
        if k < len(slots) and not wanted[k]:
            continue
        mask = results[2 * place + 1]
        if k in summing:
            always = _is_full(pulled[slots[k]][1])
            mask = g.build(mask.shape, length > 0 if always else g.element(mask) > 0)
        elif k in full or (place >= len(carries) // 2 and _is_full(closed[2 * place + 1])):
            mask = g.build(mask.shape, g.TRUE)
        adjoints[2 * k : 2 * k + 2] = results[2 * place], mask
    return adjoints
