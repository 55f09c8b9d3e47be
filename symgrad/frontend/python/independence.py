"""A counted loop as whole-array formulas, where its steps do not wait for each other.

    for i: total += f(i)   becomes   total + sum(f(i))        for i: a[i] = f(i)   becomes   a = f

Those run in vectors and on threads. What is left is a scan, of which only what is used is kept.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.rewrite.changes import part


def loop_results(loop: g.OpenScan) -> list[Node]:
    """As `g.scan`."""
    results, firsts = g.scan(*loop), dict(loop.carries)
    carried = _reached(loop.outputs, firsts)

    def for_all(node: Node) -> Node:
        return g.batch(g.replace([node], firsts), dict(loop.xs), loop.length)[0]

    for k, output in enumerate(loop.outputs):
        if k >= len(firsts):
            results[k] = results[k] if output in carried else for_all(output)
            continue
        slot, first = loop.carries[k]
        if output not in carried:
            rows = {x: part(xs, (loop.length - 1, *[None] * len(x.shape))) for x, xs in loop.xs}
            [last] = g.replace([output], firsts | rows)
            results[k] = mapped(lambda a, b: g.select(loop.length > 0, a, b), last, first)
        elif output is slot:
            results[k] = first
        elif _accumulates(output, slot, carried, {}):
            nothing = g.build(slot.shape, g.zero(output.dtype))
            results[k] = _total(first, for_all(g.replace([output], {slot: nothing})[0]))
    return results


def _reached(roots: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """`g.dependents`, result by result of inner loops, which carry variables that they only set."""
    found = set(sources)
    for node in g.walk(roots):
        is_result = node.op is Op.RESULT and node.args[0].op is Op.SCAN
        if is_result or found.isdisjoint(node.args):
            continue
        found.add(node)
        if node.op is not Op.SCAN:
            continue
        step = node.step
        given = {slot for slot, operand in zip(step.inputs, node.args[1:]) if operand in found}
        while True:
            inside = _reached(step.outputs, given)
            more = {x for x, new in zip(step.inputs[: step.carries], step.outputs) if new in inside}
            if more <= given:
                break
            given |= more
        is_timed = node.args[0] in found or not given.isdisjoint(
            step.inputs[: step.control.own_carries]
        )
        ends = [*step.inputs[: step.carries], *step.outputs[step.carries :]]
        found.update(r for r, end in zip(g.results(node), ends) if is_timed or end in inside)
    return found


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
