"""A counted loop as whole-array formulas, where its steps do not wait for each other.

    for i: total += f(i)   becomes   total + sum(f(i))        for i: a[i] = f(i)   becomes   a = f

Those run in vectors and on threads. What is left is a scan, of which only what is used is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.rewrite.changes import changed_carries, inline_changes, part
from symgrad.rewrite.inline import inline_views


def counted_loop(
    length: Node, counter: Node, carries: Sequence[tuple[Node, Node]], outputs: Sequence[Node]
) -> list[Node]:
    """As `g.scan`, with the numbers of the steps as its `xs`."""
    slots = [slot for slot, _ in carries]
    numbers = g.tabulate([length], lambda k: k)
    results = g.scan(length, carries, [(counter, numbers)], outputs)
    carried = g.dependents(g.walk(outputs), slots)

    def for_all(node: Node) -> Node:
        return g.batch([node], {counter: numbers}, length)[0]

    for k, output in enumerate(outputs):
        if k >= len(slots):
            results[k] = results[k] if output in carried else for_all(output)
        elif output not in carried:
            [last] = g.replace([output], {counter: length - 1})
            results[k] = mapped(lambda a, b: g.select(length > 0, a, b), last, carries[k][1])
        elif output is slots[k]:
            results[k] = carries[k][1]
        elif _accumulates(output, slots[k], carried, {}):
            nothing = g.build(slots[k].shape, g.zero(output.dtype))
            terms = for_all(g.replace([output], {slots[k]: nothing})[0])
            results[k] = _total(carries[k][1], terms)
        elif filled := _filled(output, *carries[k], slots, counter):
            start, axis, value = filled
            results[k] = _with_rows(carries[k][1], start, axis, for_all(value))
    return results


def _accumulates(
    node: Node, slot: Node, carried: set[Node], known: dict[Any, bool], last: int | None = None
) -> bool:
    """Whether it is the slot, entry by entry, plus something that no carry decides.

    With `last` it is those entries that have this last index, as a part of a complex value is.
    """
    axes = g.axes(slot.shape)
    if node.op is Op.CHOOSE and last is None and node.args[:1] == axes[-1:]:
        is_whole = g.fixed(slot.shape[-1]) == len(node.args) - 1
        return is_whole and all(
            _accumulates(x, slot, carried, known, k) for k, x in enumerate(node.args[1:])
        )
    if last is not None and node.op is Op.READ and node.args[1:] == (*axes[:-1], g.integer(last)):
        return node.args[0].shape == slot.shape and _accumulates(node.args[0], slot, carried, known)
    if (node, last) not in known:
        inner: Sequence[Node] = ()
        shape = slot.shape if last is None else slot.shape[:-1]
        if node.op is Op.BUILD or (node.op is Op.READ and node.args[1:] == g.axes(shape)):
            inner = node.args[:1] if (node.shape or node.args[0].shape) == shape else ()
        elif node.op is Op.SELECT and node.args[0] not in carried:
            inner = node.args[1:]
        elif node.op in (Op.ADD, Op.OR) and sum(arg in carried for arg in node.args) == 1:
            inner = [arg for arg in node.args if arg in carried]
        elif node.op is Op.POLY and (line := g.affine(node, slot)) and g.fixed(line[0]) == 1:
            inner = [slot] if line[1] not in carried and carried.isdisjoint(line[1].args) else ()
        is_so = (
            len(known) < 400
            and inner
            and all(_accumulates(x, slot, carried, known, last) for x in inner)
        )
        known[node, last] = node is slot or bool(is_so)
    return known[node, last]


def _total(first: Node, terms: Node) -> Node:
    axes = g.axes(first.shape)
    [step] = g.fresh(terms.shape[:1], *axes)
    total = g.reduce(
        "any" if first.dtype == g.BOOL else "sum", [step], g.read(terms, [step, *axes])
    )
    return mapped(
        Node.__or__ if first.dtype == g.BOOL else Node.__add__, first, g.build(first.shape, total)
    )


def _filled(
    output: Node, slot: Node, first: Node, slots: Sequence[Node], counter: Node
) -> tuple[int, int, Node] | None:
    """If step i sets only the row `start + i` along an axis, from no other: those, and the row."""
    places = changed_carries([slot], [output]).get(0)
    for axis in range(len(slot.shape)) if places else ():
        rows = {place[axis] for place in places or ()}
        at = rows.pop()
        if rows or at is None or (start := g.fixed(at - counter)) is None:
            continue
        row = part(output, tuple([at if k == axis else None for k in range(len(slot.shape))]))
        [row] = inline_views(inline_changes([row]))
        order = g.walk([row])
        users = [node for node in order if slot in node.args]
        is_apart = all(node.op is Op.READ and node.args[1 + axis] is at for node in users)
        if is_apart and set(slots).intersection(order) <= {slot}:
            return start, axis, g.replace([row], {slot: first})[0]
    return None


def _with_rows(first: Node, start: int, axis: int, rows: Node) -> Node:
    at = list(g.axes(first.shape))
    step = at.pop(axis) - start
    new = g.select(g.in_range([step], rows.shape[:1]), g.read(rows, [step, *at]), g.element(first))
    return g.build(first.shape, new)
