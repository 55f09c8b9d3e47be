"""The adjoint of a scan is a scan in the other direction, which recomputes each step.

It needs each step's carries. The forward scan stores those; but of a carry that a step changes in a
few places it stores only what was there, and the reverse scan undoes one step's changes at a time.

Masks are carried beside the adjoints, and take up to half of the time. An adjoint is 0 outside its
mask, so they only keep `0*inf` from giving NaN. A kernel `IN_HASTE` does without them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.derive.checkpoints import block_length, in_blocks
from symgrad.derive.targets import named_in, target_axes
from symgrad.derive.terms import Term, as_arrays, from_arrays
from symgrad.functions.marks import IN_HASTE
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, guess
from symgrad.rewrite.changes import as_changes, changed_carries, moved, part, start_of, with_parts

#: A sweep without rows: (seeds, targets) -> the terms of each target.
InnerSweep: TypeAlias = Callable[[Any, Any], dict[Any, list[Term]]]
#: The position of an operand, or the label of a name in the step.
Key: TypeAlias = int | str

#: Inner scans' results are recorded up to so many times the carries, and so many numbers in all.
_MOST_INNER, _MOST_RECORDED = 8, 1 << 21


class Adjoint(NamedTuple):
    value: Node
    #: Outside it no path was selected.
    mask: Node


def paired(arrays: Sequence[Any]) -> list[Adjoint]:
    """Adjoints that were laid out in one list."""
    rest = iter(arrays)
    return [Adjoint(value, next(rest)) for value in rest]


def is_full(mask: Node) -> bool:
    return g.element(mask) is g.TRUE


def active_inputs(step: g.Step, wanted: Sequence[bool], labels: Sequence[str]) -> list[bool]:
    """Which of the step's inputs depend on a wanted operand at some step."""
    order = [node for node in g.walk(step.outputs) if node.dtype in (g.REAL, g.TUPLE)]
    named = [
        n for n in order for x in labels if (n.op is Op.NAME and n.label == x) or named_in(n, x)
    ]
    sources = [*named, *compress(step.inputs, wanted)]
    reached = g.dependents(order, sources, zip(step.inputs[: step.carries], step.outputs))
    return [slot in reached for slot in step.inputs]


def reverse_scan(
    node: Node,
    given: Mapping[int, Adjoint],
    wanted: Sequence[bool],
    labels: Sequence[str],
    sweep: InnerSweep,
) -> dict[Key, Adjoint]:
    """The adjoints of the wanted operands and the labels, given those of some results."""
    step = node.step
    if not step.control.exits:
        return _Reversal(node, active_inputs(step, wanted, labels)).run(
            given, wanted, labels, sweep
        )
    # A `while` that has run is a scan of that many steps.
    size, count = g.size_for(step), g.results(node)[1]
    counted = g.scan_of(dataclasses.replace(step, control=g.FORWARD), size, node.args[1:])
    if block_length(counted[0].args[0]):
        found = _through_blocks(counted[0].args[0], given, wanted, sweep)
    else:
        found = reverse_scan(counted[0].args[0], given, wanted, labels, sweep)
    arrays = [array for adjoint in found.values() for array in adjoint]
    inside = list(filter(g.dependents(g.walk(arrays), [size]).__contains__, arrays))
    rows = g.scan(count, [], [], inside, g.Control(size=size))
    # Where no cotangent reaches it, `rewrite.laziness` is to see that the loop need not run.
    reached = _is_reached(given)

    def first_row(rows: Node) -> Node:
        entry = g.read(rows, [0, *g.axes(rows.shape[1:])])
        value = reached & entry if rows.dtype == g.BOOL else g.select(reached, entry, g.ZERO)
        return g.build(rows.shape[1:], value)

    outside = dict(zip(inside, map(first_row, rows)))
    return dict(zip(found, paired([outside.get(array, array) for array in arrays])))


def _is_reached(given: Mapping[int, Adjoint]) -> Node:
    return g.any_of([g.reduce_all("any", mask) for _, mask in given.values()])


def _through_blocks(
    node: Node, given: Mapping[int, Adjoint], wanted: Sequence[bool], sweep: InnerSweep
) -> dict[Key, Adjoint]:
    slots = [g.placeholder(operand.dtype, operand.shape) for operand in node.args[1:]]
    results = in_blocks(g.scan_of(node.step, node.args[0], slots)[0].args[0])
    seeds = [(results[k], from_arrays(*own, g.axes(own.value.shape))) for k, own in given.items()]
    targets = {k: slot for k, slot in enumerate(slots) if wanted[k]}
    found = sweep(seeds, list(targets.values()))
    arrays = [a for slot in targets.values() for a in as_arrays(found[slot], g.axes(slot.shape))]
    return dict(zip(targets, paired(g.replace(arrays, dict(zip(slots, node.args[1:]))))))


class _Reversal:
    """Gathers the carries, `xs` and `ys` of the reverse scan."""

    def __init__(self, node: Node, active: Sequence[bool]) -> None:
        self.node, self.step, self.operands = node, node.step, node.args[1:]
        self.slots = [g.placeholder(slot.dtype, slot.shape) for slot in self.step.inputs]
        outputs = g.replace(self.step.outputs, dict(zip(self.step.inputs, self.slots)))
        self.outputs = as_changes(self.slots[: self.step.carries], outputs)
        self.active = [k for k, is_active in enumerate(active) if is_active]
        self.first_constant = self.step.carries + self.step.xs
        #: For each placeholder, its first value or its rows; and for a carry's, its next value.
        self.carries: dict[Node, Node] = {}
        self.xs: dict[Node, Node] = {}
        self.nexts: dict[Node, Node] = {}
        #: The carry that adds up each increment.
        self.totals: dict[Node, Node] = {}

    def carry(self, first: Node) -> Node:
        self.carries[slot := g.placeholder(first.dtype, first.shape)] = first
        return slot

    def row(self, rows: Node) -> Node:
        self.xs[slot := g.placeholder(rows.dtype, rows.shape[1:])] = rows
        return slot

    def run(
        self,
        given: Mapping[int, Adjoint],
        wanted: Sequence[bool],
        labels: Sequence[str],
        sweep: InnerSweep,
    ) -> dict[Key, Adjoint]:
        step, slots, length = self.step, self.slots, g.step_count(self.node)
        primals, live = self._primals(), self._live(given)
        self.active = [k for k in self.active if k >= step.carries or k in live]
        inner = g.walk(self.outputs)
        named = {n.label: n for n in reversed(inner) if n.op is Op.NAME and n.label in labels}
        targets = [*(slots[k] for k in self.active), *(named.get(x, x) for x in labels)]
        found, carried, full = self._sweep(given, targets, sweep)

        # Each of these is a pair of carries or a pair of ys, and its mask if that is known.
        totals: dict[Key, Adjoint] = {}
        rows: dict[Key, Adjoint] = {}
        masks: dict[Key, Node] = dict.fromkeys(full, g.TRUE)
        for k in self.active:
            terms, axes = found[slots[k]], g.axes(slots[k].shape)
            adjoint = Adjoint(*as_arrays(terms, axes))
            if k < step.carries:
                # It stays exact, and so remains a change of the last mask in a few places.
                adjoint = adjoint._replace(mask=g.replace([adjoint.mask], {IN_HASTE: g.FALSE})[0])
                self.nexts.update(zip(carried[k], adjoint))
            elif k < self.first_constant:
                rows[k] = adjoint
            else:
                # Where a constant was reached is counted, since a sum can be kept in place.
                hits = [Term(g.ONE, t.pins, t.mask, t.mask, t.latent) for t in terms]
                totals[k] = Adjoint(*map(self._total, (adjoint.value, as_arrays(hits, axes)[0])))
                masks |= {k: length > 0} if is_full(adjoint.mask) else {}
        for label in labels:
            shape = next(filter(None, (named_in(n, label) for n in inner)), ())
            own = target_axes(named[label]) if label in named else g.axes(shape)
            rows[label] = Adjoint(*as_arrays(found[named.get(label, label)], own))
        masks |= {key: g.TRUE for key, adjoint in rows.items() if is_full(adjoint.mask)}

        ys = [array for adjoint in rows.values() for array in adjoint]
        outputs = [*map(self.nexts.__getitem__, self.carries), *ys]
        outputs = g.replace(outputs, primals | self._inner_histories(outputs))
        control = step.control._replace(reverse=not step.reverse)
        pairs = [*self.carries.items()], [*self.xs.items()]
        results = g.scan(self.node.args[0], *pairs, outputs, control)
        last = dict(zip(self.carries, results))
        adjoints: dict[Key, Adjoint] = {
            k: Adjoint(last[a], last[b]) for k, (a, b) in carried.items()
        }
        for key, (total, count) in totals.items():
            adjoints[key] = Adjoint(last[total], g.build(count.shape, g.element(last[count]) > 0))
        adjoints.update(zip(rows, paired(results[len(last) :])))
        reached = _is_reached(given)
        return {
            key: Adjoint(
                value,
                g.build(mask.shape, masks.get(key) or g.select(IN_HASTE, reached, g.element(mask))),
            )
            for key, (value, mask) in adjoints.items()
            if isinstance(key, str) or wanted[key]
        }

    def _live(self, given: Mapping[int, Adjoint]) -> set[int]:
        """The outputs that lead to those given. Python's loops carry much that nothing reads."""
        live = set(given)
        while True:
            used = set(g.walk([self.outputs[k] for k in live]))
            more = {k for k in range(self.step.carries) if self.slots[k] in used} - live
            if not more:
                return live
            live |= more

    def _total(self, increment: Node) -> Node:
        if increment not in self.totals:
            total = self.totals[increment] = self.carry(g.build(increment.shape, g.ZERO))
            self.nexts[total] = g.build(total.shape, g.element(total) + g.element(increment))
        return self.totals[increment]

    def _primals(self) -> dict[Node, Node]:
        """What each input of the forward step is, in the reverse step."""
        step, count = self.step, self.step.carries
        changed = changed_carries(step.inputs[:count], step.outputs[:count])
        # A position can be worked out again, unless it comes from an array that is being undone.
        starts = {p: [start_of(at) for at in p if at] for own in changed.values() for p in own}
        places = [at for own in starts.values() for at in own]
        lost = g.dependents(g.walk(places), [step.inputs[k] for k in changed])
        logs = [
            [
                x
                for p in changed[k]
                for x in (part(slot, p), *(at for at in starts[p] if at in lost))
            ]
            if k in changed
            else [slot]
            for k, slot in enumerate(step.inputs[:count])
        ]
        outputs = (*step.outputs, *(node for log in logs for node in log))
        recording = dataclasses.replace(step, outputs=outputs)
        results = g.scan_of(recording, self.node.args[0], self.operands)
        logged = map(self.row, results[len(step.outputs) :])
        rows = [[next(logged) for _ in log] for log in logs]
        others = [*map(self.row, self.operands[count : self.first_constant])]
        primals = dict(zip(step.inputs[count:], [*others, *self.operands[self.first_constant :]]))
        undone = {}
        for k, own in enumerate(rows):
            if k in changed:
                undone[k] = iter(own)
            else:
                primals[step.inputs[k]] = own[0]
        known = [at for at in places if at not in lost]
        again = dict(zip(known, g.replace(known, primals)))
        for k, log in undone.items():
            parts = []
            for place in changed[k]:
                old = next(log)
                found = {at: again.get(at) or next(log) for at in starts[place]}
                parts.append((moved(place, found.__getitem__), old))
            after = self.carry(results[k])
            primals[step.inputs[k]] = self.nexts[after] = with_parts(after, parts)
        return {slot: primals[own] for slot, own in zip(self.slots, step.inputs)}

    def _inner_histories(self, outputs: Sequence[Node]) -> dict[Node, Node]:
        """The results of inner scans are recorded, and not run again, if they are few."""
        step, order = self.step, g.walk(outputs)
        backward, forward = (
            g.dependents(order, own) for own in ([*self.carries, *self.xs], self.slots)
        )
        found = [
            node
            for node in order
            if node.op is Op.RESULT and node in forward and node not in backward
        ]
        # What may be endless or may fail is to run only where it is selected.
        inner = g.walk_steps(found)
        if any(
            n.op in (Op.CALL, Op.NAME) or (n.op is Op.SCAN and n.step.control.is_dynamic)
            for n in inner
        ):
            return {}
        changed = changed_carries(step.inputs[: step.carries], step.outputs) if found else ()
        stored = [x for k, x in enumerate(step.inputs[: step.carries]) if k not in changed]
        extra = sum(map(elements, found))
        if not 0 < extra <= _MOST_INNER * sum(map(elements, stored)) or (
            extra * guess(self.node.args[0]) > _MOST_RECORDED
        ):
            return {}
        ys = g.replace(found, dict(zip(self.slots, step.inputs)))
        recording = dataclasses.replace(step, outputs=(*step.outputs, *ys))
        results = g.scan_of(recording, self.node.args[0], self.operands)
        return dict(zip(found, map(self.row, results[len(step.outputs) :])))

    def _sweep(
        self, given: Mapping[int, Adjoint], targets: Sequence[Any], sweep: InnerSweep
    ) -> tuple[dict[Any, list[Term]], dict[int, Adjoint], set[int]]:
        """The terms of the targets, the carried adjoints, and which of their masks stay full."""
        seeds, count = [], self.step.carries
        for k, (value, mask) in given.items():
            if k >= count:
                where, out = None if is_full(mask) else self.row(mask), self.outputs[k]
                seeds.append((out, from_arrays(self.row(value), where, g.axes(out.shape))))
        carried = {}
        for k in (k for k in self.active if k < count):
            nothing = [g.build(self.slots[k].shape, zero) for zero in (g.ZERO, g.FALSE)]
            carried[k] = Adjoint(*map(self.carry, given.get(k, nothing)))

        # A carry's mask is carried too, unless it starts full and each step keeps it so.
        full = {k for k in carried if k in given and is_full(given[k].mask)}
        masked = {
            k: Term(g.element(ct), g.TRUE, g.element(mask) | IN_HASTE)
            for k, (ct, mask) in carried.items()
        }
        while True:
            more = [
                (self.outputs[k], [Term(term.value) if k in full else term])
                for k, term in masked.items()
            ]
            found = sweep([*seeds, *more], targets)
            masks = {
                k: as_arrays(found[self.slots[k]], g.axes(self.slots[k].shape))[1] for k in full
            }
            if all(map(is_full, masks.values())):
                return found, carried, full
            full = {k for k, mask in masks.items() if is_full(mask)}
