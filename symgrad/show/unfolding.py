"""Scans as recurrences and routines as they ask to be shown: the forms that a formula shows."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.scans import merge_scans, prune_scans
from symgrad.show.whiles import ENDLESS, stride, without_whiles


class Recurrence(NamedTuple):
    """`history[0]` is `first`, and `history[t + 1]` is `steps[t]`.

    In reverse, the last row of the history is `first`, and `history[t]` is `steps[t]`.
    """

    history: Node
    first: Node
    steps: Node
    reverse: bool


def unfold(roots: Sequence[Node]) -> tuple[list[Node], list[Recurrence], dict[Node, Node]]:
    """The roots without scans. They read the history of each carry, which is a new variable.

    Last comes the value of each new size, which is the number of some `while`'s steps.
    """
    recurrences: list[Recurrence] = []
    counts: dict[Node, Node] = {}
    nodes = list(roots)
    if any(node.op is Op.SCAN for node in g.walk(roots)):
        nodes = without_whiles(roots, counts)
        nodes = prune_scans(merge_scans([*nodes, *counts.values()]))
    nodes, recurrences = _each_once(_unfold(nodes, recurrences), recurrences)
    return nodes[: len(roots)], recurrences, dict(zip(counts, nodes[len(roots) :]))


def _each_once(
    roots: Sequence[Node], recurrences: Sequence[Recurrence]
) -> tuple[list[Node], list[Recurrence]]:
    """Recurrences are taken to be equal until their lines, read that way, tell them apart."""
    lines = [part for own in recurrences for part in (own.first, own.steps)]
    keys: list[Any] = [(own.history.dtype, own.history.shape, own.reverse) for own in recurrences]
    while True:
        first: dict[Any, Node] = {}
        same = {own.history: first.setdefault(k, own.history) for own, k in zip(recurrences, keys)}
        read = g.transform(g.replace(lines, same), g.peek)
        keys = list(zip(same.values(), read[::2], read[1::2]))
        if len(set(keys)) == len(first):
            break
    new = g.replace([*lines, *roots], same)
    return new[len(lines) :], [
        own._replace(first=start, steps=steps)
        for own, start, steps in zip(recurrences, new[::2], new[1::2])
        if same[own.history] is own.history
    ]


def running_totals(roots: Sequence[Node], sizes: Mapping[Node, Node]) -> list[Node]:
    """With sums and products for scans of unknown length, if they all only add or multiply."""
    order = g.walk_steps(roots)
    lengths = g.replace([node.args[0] for node in g.walk(roots) if node.op is Op.SCAN], sizes)
    has_while = any(node.op is Op.SCAN and node.step.control.is_dynamic for node in order)
    if None not in map(g.fixed, lengths) or has_while or any(n.op is Op.CALL for n in order):
        return list(roots)
    unfolded, recurrences, _ = unfold(roots)
    return list(roots) if recurrences else unfolded


def is_inline(node: Node) -> bool:
    """Whether it is the result of a call that needs no line of its own, such as an inverse."""
    return node.op is Op.RESULT and _display(node.args[0]) == "inline"


def _display(node: Node) -> str | None:
    return node.site.routine.display if node.op is Op.CALL else None


def _unfold(roots: Sequence[Node], recurrences: list[Recurrence]) -> list[Node]:
    opened: dict[Node, Sequence[Node] | None] = {}
    order = g.walk(roots)
    hidden = [n for n in order if _display(n) == "hidden"]
    failures = g.dependents([n for n in order if n.op is not Op.CALL], hidden)

    def rule(node: Node, new: Node) -> Node:
        if node.op is Op.REDUCE and node.kind == "any" and node in failures:
            new = g.FALSE
        elif node.op in (Op.SCAN, Op.CALL):
            opened[node] = _scan(new, recurrences) if node.op is Op.SCAN else _call(new)
        elif node.op is Op.RESULT and (results := opened[node.args[0]]):
            new = results[node.number]
        return new

    return g.rewrite(roots, rule)


def _scan(node: Node, recurrences: list[Recurrence]) -> list[Node]:
    length, starts, xs, outputs, _ = g.opened(node)
    step, carries = node.step, len(starts)
    histories = [
        _counted(slot, first, new, length, step.reverse)
        or g.placeholder(slot.dtype, (length + 1, *slot.shape))
        for (slot, first), new in zip(starts, outputs)
    ]
    rows = {s: rows_of(h, length, int(step.reverse)) for (s, _), h in zip(starts, histories)}
    arrays = g.batch(outputs, rows | dict(xs), length)
    count = len(recurrences)
    if any(inner.op in (Op.SCAN, Op.CALL) for inner in g.walk(step.outputs)):
        arrays = _unfold(arrays, recurrences)
    nested = [part for own in recurrences[count:] for part in (own.first, own.steps)]
    closed: dict[Node, Node] = {}
    for k, (history, (_, first)) in enumerate(zip(histories, starts)):
        if history.op is not Op.INPUT:
            continue
        is_alone = history not in g.walk([*arrays[:k], *arrays[k + 1 : carries], *nested])
        total = _running(history, first, arrays[k], step.reverse) if is_alone else None
        if total:
            closed[history] = total
        else:
            recurrences.append(Recurrence(history, first, arrays[k], step.reverse))
    end = g.integer(0) if step.reverse else length
    last = [g.build(h.shape[1:], g.read(h, (end, *g.axes(h.shape[1:])))) for h in histories]
    # A row of `ys` that is the next carry is shown as that, and not written out twice.
    following = {
        array: rows_of(history, length, 1 - step.reverse)
        for array, history in zip(arrays, histories)
    }
    return g.replace([*last, *[following.get(array, array) for array in arrays[carries:]]], closed)


def _counted(slot: Node, first: Node, new: Node, length: Node, reverse: bool) -> Node | None:
    """The history of a carry that never changes, or that only counts the steps."""
    by = stride(slot, new)
    if by is None or (by and reverse and length is ENDLESS):
        return None

    def entry(t: Node, *at: Node) -> Node:
        return first + by * (length - t if reverse else t) if by else g.read(first, at)

    return g.tabulate((length + 1, *slot.shape), entry)


def _running(history: Node, first: Node, steps: Node, reverse: bool) -> Node | None:
    """The history in closed form, if each step only adds to the carry or only multiplies it."""
    if history.dtype != g.REAL or g.fixed(steps.shape[0]) == 1:
        return None
    t, *at = g.axes(steps.shape)
    carry = g.read(history, (t + int(reverse), *at))
    [value] = g.transform([g.element(steps)], g.peek)
    for op, kind, unit in ((Op.ADD, "sum", g.ZERO), (Op.MUL, "prod", g.ONE)):
        others: list[Node] = []
        stack = [value]
        while stack and len(others) + len(stack) < 64:
            part = stack.pop()
            stack += part.args if part.op == op else ()
            others += [part] * (part.op != op)
        if not stack and carry in others:
            others.remove(carry)
            if history not in g.walk(others):
                term = functools.reduce(getattr(g, op), others, unit)
                [now, *_], [past] = g.axes(history.shape), g.axes(steps.shape[:1], len(at) + 1)
                done = past >= now if reverse else past < now
                loop = g.reduce(kind, [past], g.select(done, g.substitute(term, {t: past}), unit))
                return g.build(history.shape, getattr(g, op)(g.read(first, at), loop))
    return None


def rows_of(history: Node, length: Node, start: int) -> Node:
    """The history without its last row, or with `start` 1 without its first."""
    return g.tabulate(
        (length, *history.shape[1:]), lambda t, *at: g.read(history, (t + start, *at))
    )


def _call(node: Node) -> Sequence[Node] | None:
    site = node.site
    return site.routine.shown(node.args[site.rank :], node.args[: site.rank], site.leading)
