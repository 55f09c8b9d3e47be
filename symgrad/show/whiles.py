"""A `while` as a recurrence that has no end, and the first step at which its condition fails.

    while c(s): s = f(s)   becomes   s[t + 1] = f(s[t]),  N = min(t if not c(s[t])),  s[N]

Those are ordinary scans and reductions, so they nest and take batch axes like any other.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.show.ranges import extents_in

#: The length of a recurrence that goes on for ever.
ENDLESS = g.size("~")
_SHAPED_BY_ARGUMENTS = (Op.INDEX, Op.BUILD, Op.INPUT, Op.SCAN, Op.CALL)


def without_whiles(roots: Sequence[Node], counts: dict[Node, Node] | None = None) -> list[Node]:
    """`counts` gains a size for each number of steps that a derivative goes back over.

    Inside a step that number differs from turn to turn, and can be no size.
    """
    results: dict[Node, list[Node]] = {}

    def rule(old: Node, new: Node) -> Node | None:
        if old.op is Op.SCAN and new.step.control.exits:
            results[old] = _endless(g.opened(new))
        elif old.op is Op.SCAN and new.step.control.size:
            results[old] = _over_steps_taken(g.opened(new), counts)
        return (
            results[old.args[0]][old.number]
            if old.op is Op.RESULT and old.args[0] in results
            else None
        )

    return g.rewrite(roots, rule, steps=without_whiles)


def stride(slot: Node, new: Node) -> int | None:
    """0 for a carry that a step leaves alone, and for a counter what it adds."""
    if g.peek(g.element(new)) is g.element(slot):
        return 0
    return g.fixed(new - slot) if slot.dtype == g.INT and not slot.shape else None


def _endless(loop: g.OpenScan) -> list[Node]:
    slots, count = [slot for slot, _ in loop.carries], len(loop.carries)
    # The form that its derivative has too, so that the two share their recurrences.
    results = g.scan(ENDLESS, loop.carries, [], [*loop.outputs, *slots, _condition(loop)])
    [t] = g.axes([ENDLESS])
    ended = g.select(g.read(results[-1], [t]), g.identity("min", g.INT), t)
    steps = g.name(g.reduce("min", [t], ended), "N")
    return [g.FALSE, steps, *[g.row(rows, steps) for rows in results[count + 2 : -1]]]


def _condition(loop: g.OpenScan) -> Node:
    """What the user asks of a carry. The loop has it only as asked of the first and the next."""
    (flag, first), *carries = loop.carries
    slots, nexts = [slot for slot, _ in carries], loop.outputs[1:]
    earlier: dict[Node, Node] = {}
    for slot, new in zip(slots, nexts):
        if by := stride(slot, new):
            earlier[slot] = slot - by
        elif not new.plain:
            earlier[new] = slot
    [guess] = g.replace(loop.outputs[:1], earlier)
    asked = [g.replace([guess], dict(own))[0] for own in (carries, zip(slots, nexts))]
    return guess if asked == [first, loop.outputs[0]] else flag


def _with_rows(rows: Node, length: Node) -> Node:
    return g.tabulate((length, *rows.shape[1:]), lambda *at: g.read(rows, at))


def _over_steps_taken(loop: g.OpenScan, counts: dict[Node, Node] | None) -> list[Node]:
    size, count, bound = loop.control.size, loop.length, ENDLESS
    assert size
    if counts is not None:
        known = [own for own, value in counts.items() if value is count]
        bound = known[0] if known else g.size(f"~N{len(counts)}")
        counts[bound], count = count, bound
    elif any(size in g.walk([n]) and n is not size for n in extents_in(loop.outputs)):
        raise UnsupportedError(
            "This formula calls a derivative of nested loops that are too large to store, which "
            "cannot be shown. Show the Function that was called instead."
        )
    given = dict(loop.carries) | {slot: g.row(rows, g.integer(0)) for slot, rows in loop.xs}
    outputs = g.replace(_up_to(loop.outputs, size, count), given | {size: bound})
    ys = outputs[len(loop.carries) :]
    rows = [g.build((g.integer(1), *y.shape), g.read(y, g.axes(y.shape, 1))) for y in ys]
    return [*outputs[: len(loop.carries)], *rows]


def _up_to(roots: Sequence[Node], size: Node, count: Node) -> list[Node]:
    """With `size` left only in shapes, where any length from `count` on will do for it."""
    results: dict[Node, list[Node]] = {}

    def rule(old: Node, new: Node) -> Node | None:
        if old.op is Op.SCAN and size in g.walk_steps([new]):
            results[old] = _scan_up_to(g.opened(new), size, count)
        elif old.op is Op.RESULT and old.args[0] in results:
            return results[old.args[0]][old.number]
        elif new.op is Op.REDUCE:
            inside = g.all_of([i < count for i in new.args[1:] if g.extent(i) is size])
            body = g.select(inside, new.args[0], g.identity(new.kind, new.dtype))
            return g.reduce(new.kind, new.args[1:], body)
        elif size in new.args and new.op not in _SHAPED_BY_ARGUMENTS:
            return g.rebuild(new, [count if arg is size else arg for arg in new.args])
        return None

    return g.rewrite(roots, rule)


def _scan_up_to(loop: g.OpenScan, size: Node, count: Node) -> list[Node]:
    outputs, slots = _up_to(loop.outputs, size, count), [slot for slot, _ in loop.carries]
    if loop.length is not size:
        return g.scan(loop.length, loop.carries, loop.xs, outputs, loop.control)
    if loop.control.reverse:
        t = g.placeholder(g.INT, ())
        is_taken = g.TRUE if count.op is Op.SIZE else t < count
        choice = functools.partial(g.select, is_taken)
        outputs[: len(slots)] = [mapped(choice, new, old) for new, old in zip(outputs, slots)]
        xs = [*loop.xs, (t, g.tabulate([size], lambda k: k))]
        return g.scan(size, loop.carries, xs, outputs, loop.control)
    xs = [(slot, _with_rows(rows, ENDLESS)) for slot, rows in loop.xs]
    results = g.scan(ENDLESS, loop.carries, xs, [*outputs, *slots])
    lasts = [g.row(rows, count) for rows in results[len(outputs) :]]
    return [*lasts, *[_with_rows(rows, size) for rows in results[len(slots) : len(outputs)]]]
