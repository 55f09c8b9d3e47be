"""Mapping a graph over a new leading axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad.graph.arrays import (
    array_over,
    axes,
    build,
    element,
    read,
    reduce,
    substitute,
    tabulate,
    variable,
)
from symgrad.graph.integers import index
from symgrad.graph.node import Node, dependents, rebuild, walk
from symgrad.graph.opaque import Step, call, placeholder, scan, scan_of, while_loop
from symgrad.graph.ops import Op
from symgrad.graph.rebuilding import rewrite
from symgrad.graph.scalar import name, select


def batch(
    roots: Sequence[Node], mapping: Mapping[Node, Node], length: Node, lockstep: bool = False
) -> list[Node]:
    """The roots for each row of the arrays that `mapping` gives in place of closed nodes.

    Every result leads with the new axis, whether or not it depends on it. In `lockstep`, the rows
    of a `while` take their steps together, until the last has ended.
    """
    mapped = _map(roots, mapping, length, lockstep)
    return [repeated(root, length) if new is None else new for root, new in zip(roots, mapped)]


def repeated(value: Node, length: Node) -> Node:
    return tabulate((length, *value.shape), lambda _, *at: read(value, at))


def _map(
    roots: Sequence[Node], mapping: Mapping[Node, Node], length: Node, lockstep: bool = False
) -> list[Node | None]:
    # A closed scalar becomes a formula in `first`, so that a long chain of them needs no
    # substitution. An open one cannot use that number, and takes `extra`.
    first, extra = index(0, length), index(-1, length)
    arrays = dict(mapping)
    scalars = {old: read(new, [first]) for old, new in mapping.items() if not old.shape}
    tuples: dict[Node, list[Node | None]] = {}

    def whole(node: Node) -> Node | None:
        if node not in arrays and node in scalars:
            arrays[node] = build([length], scalars[node])
        return arrays.get(node)

    def inside(node: Node) -> Node:
        if node not in scalars:
            return node
        return scalars[node] if node.free else read(whole(node) or node, [extra])

    for node in walk(roots, done=mapping):
        if node.op is Op.RESULT:
            new = tuples[node.args[0]][node.number] if node.args[0] in tuples else None
        elif not any(arg in scalars or arg in arrays for arg in node.args):
            continue
        elif node.op in (Op.SCAN, Op.CALL):
            rule = _scan if node.op is Op.SCAN else _call
            if lockstep and node.op is Op.SCAN and node.step.control.exits:
                rule = _together
            tuples[node] = rule(node, [whole(arg) for arg in node.args], length)
            continue
        elif node.op is Op.BUILD:
            new = array_over([extra, *axes(node.shape)], inside(node.args[0]))
        elif node.op is Op.NAME and not node.free:
            new = name(whole(node.args[0]) or node, node.label)
        else:
            is_open = bool(node.free) or node.op is Op.REDUCE
            args = [inside(a) if is_open else scalars.get(a, a) for a in node.args]
            if node.op is Op.READ and node.args[0] in arrays:
                scalars[node] = read(arrays[node.args[0]], [extra if is_open else first, *args[1:]])
            else:
                scalars[node] = rebuild(node, args)
            if is_open and not node.free:
                scalars[node] = substitute(scalars[node], {extra: first})
            continue
        if new is not None:
            arrays[node] = new
            if not node.shape:
                scalars[node] = read(new, [first])
    return [whole(root) for root in roots]


def _call(node: Node, mapped: Sequence[Node | None], length: Node) -> list[Node | None]:
    site = node.site
    operands, leading = [], []
    for old, new, own in zip(node.args[site.rank :], mapped[site.rank :], site.leading):
        operands.append(new or old)
        leading.append((0,) * (new is not None) + tuple([axis + 1 for axis in own]))
    return list(call(site.routine, operands, (length, *node.args[: site.rank]), leading))


def _swap(array: Node) -> Node:
    a, b, *rest = array.shape
    return tabulate((b, a, *rest), lambda j, i, *at: read(array, (i, j, *at)))


def _row_by_row(node: Node, mapped: Sequence[Node | None], length: Node) -> list[Node | None]:
    """Each row takes its own number of steps, and costs only those."""
    args = [placeholder(a.dtype, a.shape) if new else a for a, new in zip(node.args, mapped)]
    xs = [(slot, new) for slot, new in zip(args, mapped) if new]
    return list(scan(length, [], xs, scan_of(node.step, args[0], args[1:])))


def _together(node: Node, mapped: Sequence[Node | None], length: Node) -> list[Node | None]:
    """One `while` for all the rows. Those that have ended keep their carries."""
    step, count = node.step, node.step.carries
    firsts = [
        new or repeated(old, length) for old, new in zip(node.args[1 : 1 + count], mapped[1:])
    ]
    slots = [placeholder(first.dtype, first.shape) for first in firsts]
    constants = list(zip(node.args, mapped))[1 + count :]
    own = [placeholder(x.dtype, x.shape) for x in step.inputs[:count]]
    own += [placeholder(old.dtype, old.shape) if new else old for old, new in constants]
    outputs = rewrite(step.outputs, done=dict(zip(step.inputs, own)))
    held = [
        build(old.shape, select(own[0], element(new), element(old)))
        for old, new in zip(own, outputs)
    ]
    arrays = [*slots, *(new for _, new in constants)]
    nexts = batch(held, {x: array for x, array in zip(own, arrays) if array}, length)
    first, go_on = (reduce("any", axes([length]), element(x)) for x in (firsts[0], nexts[0]))
    return list(while_loop(first, list(zip(slots, firsts)), go_on, nexts))


def _scan(node: Node, mapped: Sequence[Node | None], length: Node) -> list[Node | None]:
    """One loop over the steps, each for the whole batch: the batch is what vectorises."""
    step = node.step
    given = [slot for slot, new in zip(step.inputs, mapped[1:]) if new is not None]
    varying = dependents(walk(step.outputs), given, zip(step.inputs[: step.carries], step.outputs))
    if mapped[0] or (step.control.exits and step.inputs[0] in varying):
        return _row_by_row(node, mapped, length)

    inputs = [
        variable(slot.identity, slot.dtype, (length, *slot.shape)) if slot in varying else slot
        for slot in step.inputs
    ]
    rows = _map(
        step.outputs, {s: new for s, new in zip(step.inputs, inputs) if s in varying}, length
    )
    for k, slot in enumerate(step.inputs[: step.carries]):
        if slot in varying:
            rows[k] = rows[k] or repeated(step.outputs[k], length)
    operands = []
    for k, (slot, old, new) in enumerate(zip(step.inputs, node.args[1:], mapped[1:])):
        value = new or (repeated(old, length) if slot in varying else old)
        operands.append(_swap(value) if new and 0 <= k - step.carries < step.xs else value)
    outputs = tuple([new or old for new, old in zip(rows, step.outputs)])
    wide = Step(tuple(inputs), outputs, step.carries, step.xs, step.control)
    done = scan_of(wide, node.args[0], operands)
    return [
        # A result that is the same for the whole batch must still come from the new scan.
        repeated(value, length) if row is None else value if k < step.carries else _swap(value)
        for k, (row, value) in enumerate(zip(rows, done))
    ]
