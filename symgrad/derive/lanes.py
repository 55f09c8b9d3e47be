"""One lane of a scan that runs many independent loops side by side, as `batch` makes it do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op

#: What stands for an operand: for its slice at the lane along an axis, or for all of it (None).
StandIn: TypeAlias = Callable[[Node, int | None], Node]


def without(items: Sequence[Node], axis: int) -> tuple[Node, ...]:
    return (*items[:axis], *items[axis + 1 :])


def one_lane(
    node: Node, wanted: Sequence[tuple[int, int]], lane: Node, stand_in: StandIn
) -> list[Node] | None:
    """Slices of a scan's results, each a (position, axis), from a scan of that lane alone.

    None if a step mixes the lanes of a carry.
    """
    step, (length, *operands) = node.step, node.args
    count, first_constant = step.carries, step.carries + step.xs
    if step.control.is_dynamic or any(k >= count and axis == 0 for k, axis in wanted):
        return None
    slots = [g.placeholder(slot.dtype, slot.shape) for slot in step.inputs]
    outputs = g.replace(step.outputs, dict(zip(step.inputs, slots)))
    number = {slot: k for k, slot in enumerate(slots)}

    slices = _Slices(lane)
    ys = [slices.of(outputs[k], axis - 1) for k, axis in wanted if k >= count]
    for k, axis in wanted:
        if k < count:
            slices.of(slots[k], axis)
    following: dict[tuple[int, int | None], Node] = {}
    taken: dict[tuple[int, int | None], Node] = {}
    while slices.waiting:
        array, axis = slices.waiting.pop()
        if array not in number:
            slices.define(array, axis)
            continue
        k = number[array]
        taken[k, axis] = slices.of(array, axis)
        if k < count:
            following[k, axis] = slices.of(outputs[k], axis)
    done = slices.resolved(g.walk(outputs))

    # What the lanes share, such as the time or a parameter, stays whole.
    seen: set[Node] = set()
    roots = [done.get(value, value) for value in (*following.values(), *ys)]
    while roots:
        found = g.walk(roots, done=seen)
        seen.update(found)
        whole = [number[part] for part in found if part in number]
        if any(k in whole for k, _ in following):
            return None
        taken |= {(k, None): slots[k] for k in whole}
        following |= {(k, None): outputs[k] for k in whole if k < count}
        roots = [outputs[k] for k in whole if k < count]

    carries, xs, constants = [], [], {}
    keys = sorted(taken, key=lambda key: (key[0], key[1] or 0))
    for k, along in keys:
        slot = taken[k, along]
        if k < count:
            carries.append((slot, stand_in(operands[k], along)))
        elif k < first_constant:
            xs.append((slot, stand_in(operands[k], None if along is None else along + 1)))
        else:
            constants[slot] = stand_in(operands[k], along)
    nexts = [following[key] for key in keys[: len(carries)]] + ys
    nexts = [done.get(value, value) for value in nexts]
    results = g.scan(length, carries, xs, g.replace(nexts, constants), step.control)
    stacked = iter(results[len(carries) :])
    return [results[keys.index(key)] if key[0] < count else next(stacked) for key in wanted]


class _Slices:
    """Slices of a step's arrays at one lane. Each is a placeholder until all are known."""

    def __init__(self, lane: Node) -> None:
        self.lane = lane
        self.waiting: list[tuple[Node, int]] = []
        self._standing: dict[tuple[Node, int], Node] = {}
        self._formulas: dict[Node, list[tuple[Node, Node]]] = {}
        self._scalars: dict[Node, Node] = {}

    def of(self, array: Node, axis: int | None) -> Node:
        if axis is None:
            return array
        if (array, axis) not in self._standing:
            self._standing[array, axis] = g.placeholder(array.dtype, without(array.shape, axis))
            self.waiting.append((array, axis))
        return self._standing[array, axis]

    def define(self, array: Node, axis: int) -> None:
        formula = self._of_result(array, axis) if array.op is Op.RESULT else None
        if formula is None:
            shape = without(array.shape, axis)
            own = g.axes(shape)
            at = (*own[:axis], self.lane, *own[axis:])
            if array.op is Op.BUILD:
                body = self._sliced(g.substitute(array.args[0], dict(zip(g.axes(array.shape), at))))
            else:
                body = g.read(array, at)
            formula = g.build(shape, body)
        self._formulas.setdefault(array, []).append((self.of(array, axis), formula))

    def _sliced(self, scalar: Node) -> Node:
        done = self._scalars
        for node in g.walk([scalar], lambda n: not n.shape and n.op is not Op.RESULT, done):
            if node.shape or node.op is Op.RESULT:
                done[node] = node
                continue
            args = [done[arg] for arg in node.args]
            if node.op is Op.READ and args[1:].count(self.lane) == 1:
                axis = args[1:].index(self.lane)
                done[node] = g.read(self.of(args[0], axis), without(args[1:], axis))
            else:
                done[node] = g.rebuild(node, args)
        return done[scalar]

    def _of_result(self, result: Node, axis: int) -> Node | None:
        [node] = result.args
        if node.op is Op.SCAN:
            found = one_lane(node, [(result.number, axis)], self.lane, self.of)
            return found[0] if found else None
        site = node.site
        if axis >= site.rank:
            return None
        operands = [
            self.of(operand, own.index(axis) if axis in own else None)
            for operand, own in zip(node.args[site.rank :], site.leading)
        ]
        leading = [tuple([k - (k > axis) for k in own if k != axis]) for own in site.leading]
        batch = without(node.args[: site.rank], axis)
        return g.call(site.routine, operands, batch, leading)[result.number]

    def resolved(self, order: Sequence[Node]) -> dict[Node, Node]:
        """What each placeholder stands for, given the arrays with their arguments first."""
        done: dict[Node, Node] = {}
        for array in order:
            for slot, formula in self._formulas.get(array, ()):
                for node in g.walk([formula], done=done):
                    done[node] = g.rebuild(node, [done[arg] for arg in node.args])
                done[slot] = done[formula]
        return done
