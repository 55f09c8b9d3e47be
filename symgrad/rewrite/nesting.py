"""Nested loops that write one array entry by entry, as one loop.

An outer step would copy the array for its inner loop, and its derivative would store it. One loop
over all the inner steps changes the array in a few places at a time: see `rewrite.changes`.

    for i: (before; for j: inner; after)
    for i, j: (before if first; inner; after if last)
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.companions import selected
from symgrad.graph.cost import elements, guess
from symgrad.rewrite.changes import changed_carries, changes_in, is_small, part, with_parts
from symgrad.rewrite.inline import inline_views
from symgrad.rewrite.laziness import conditions_of
from symgrad.rewrite.scans import each_scan


def join_nested_loops(roots: Sequence[Node]) -> list[Node]:
    return each_scan(roots, _joined)


def _joined(scan: Node) -> list[Node] | None:
    step = scan.step
    opaque = [node for node in g.walk(step.outputs) if node.dtype == g.TUPLE]
    if len(opaque) != 1 or opaque[0].op is not Op.SCAN or not _is_worth_joining(opaque[0]):
        return None
    if step.control.size or any(node.op is Op.NAME for node in g.walk_steps(step.outputs)):
        return None
    return _Nest(scan).results()


def _is_worth_joining(inner: Node) -> bool:
    """Whether it changes a large array, and far from all of it."""
    step, length = inner.step, inner.args[0]
    sizes = [
        g.volume(step.inputs[k].shape)
        for k in changed_carries(step.inputs[: step.carries], step.outputs)
    ]
    return not step.control.size and any(
        step.control.exits
        or g.sizes_in([size]) != g.sizes_in([length])
        or guess(size) > 4 * guess(length)
        for size in sizes
    )


def _row(rows: Node, loop: g.OpenScan, counter: Node) -> Node:
    # Nothing is known of a carry. This lets the prover drop the wrapping of negative indices.
    counter = g.pos(counter)
    at = loop.length - 1 - counter if loop.control.reverse else counter
    return part(rows, (at, *[None] * (len(rows.shape) - 1)))


def _unconditional(outputs: Sequence[Node], slots: Sequence[Node]) -> list[Node]:
    """`if c: loop` as a loop that does nothing unless `c`, so that no choice copies its array."""
    order = g.walk(outputs)
    varying = g.dependents(order, slots)
    scans = [node for node in order if node.op is Op.SCAN and node in varying]
    if len(scans) != 1:
        return list(outputs)
    [scan], [condition] = scans, conditions_of(outputs, scans)
    inner, late = g.opened(scan), g.dependents(order, scans)
    lasts = {g.element(r): k for k, r in enumerate(g.results(scan)[: len(inner.carries)])}
    choices: dict[int, Node] = {}
    for array in (x for x in order if x in late and x.op is Op.BUILD and not is_small(x)):
        body, tests = array.args[0], list[Node]()
        while body.op is Op.SELECT and [x in late for x in body.args].count(True) == 1:
            test, yes, no = body.args
            body, tests = (yes, [*tests, test]) if yes in late else (no, [*tests, ~test])
            body = g.peek(body)
        if tests and body in lasts and g.all_of(tests) is condition:
            choices[lasts[body]] = array
    if not choices:
        return list(outputs)
    for k, array in choices.items():
        slot, first = inner.carries[k]
        inner.carries[k] = slot, g.replace([array], {g.results(scan)[k]: first})[0]
        inner.outputs[k] = selected(condition, inner.outputs[k], slot)
    if inner.control.exits:
        inner.carries[0] = inner.carries[0][0], inner.carries[0][1] & condition
    new = g.scan(*inner)
    chosen = {array: new[k] for k, array in choices.items()}
    return g.replace(outputs, dict(zip(g.results(scan), new)) | chosen)


class _Nest:
    def __init__(self, scan: Node) -> None:
        self.outer = outer = g.opened(scan)
        self.i, self.j = g.placeholder(g.INT, ()), g.placeholder(g.INT, ())
        self.slots = [slot for slot, _ in outer.carries]
        rows = {x: _row(xs, outer, self.i) for x, xs in outer.xs}
        self.outputs = _unconditional(g.replace(outer.outputs, rows), self.slots)
        order = g.walk(self.outputs)
        self.varying = g.dependents(order, [*self.slots, self.i])
        self.node = next((n for n in order if n.dtype == g.TUPLE and n in self.varying), None)
        self.first = g.equal(self.j, 0)
        self.carries = [*outer.carries, (self.i, g.integer(0)), (self.j, g.integer(0))]
        self.nexts: dict[Node, Node] = {}

    def results(self) -> list[Node] | None:
        if self.node is None:
            return None
        outer, count = self.outer, len(self.slots)
        results = g.results(self.node)[: self.node.step.carries]
        if not {*g.walk(self.outputs)}.isdisjoint(g.results(self.node)[len(results) :]):
            return None
        homes = self._homes(results)
        if homes is None or not self._latch(set(homes.values())):
            return None
        after, is_last = self._inner_step(homes)
        outputs = g.replace(self.outputs, dict(zip(g.results(self.node), after)))
        between = {home: after[k] for k, home in homes.items()}
        for slot, new in zip(self.slots, outputs):
            self.nexts[slot] = selected(is_last, new, between.get(slot, slot))
        self.nexts[self.i] = self.i + g.to_int(is_last)
        self.nexts[self.j] = g.select(is_last, 0, self.j + 1)
        # The outer `ys` become arrays that are written row by row.
        for y in outputs[count:]:
            rows = g.placeholder(y.dtype, (outer.length, *y.shape))
            self.carries.append((rows, g.build(rows.shape, g.zero(y.dtype))))
            at = outer.length - 1 - self.i if outer.control.reverse else self.i
            self.nexts[rows] = selected(
                is_last, with_parts(rows, [((at, *[None] * len(y.shape)), y)]), rows
            )

        slots = [slot for slot, _ in self.carries]
        nexts = inline_views([self.nexts[slot] for slot in slots])
        in_place = changed_carries(slots, nexts)
        if any(k not in in_place for k, slot in enumerate(slots) if slot in between):
            return None
        if outer.control.exits:
            done = g.while_loop(outer.carries[0][1], self.carries, nexts[0], nexts)
        elif self.node.step.control.exits:
            go_on = self.nexts[self.i] < outer.length
            done = g.while_loop(outer.length > 0, self.carries, go_on, nexts)
        else:
            done = g.scan(outer.length * g.imax(self.node.args[0], 1), self.carries, [], nexts)
        return [*done[:count], *done[len(done) - len(outputs[count:]) :]]

    def _homes(self, results: Sequence[Node]) -> dict[int, Node] | None:
        """For each large inner carry, the outer one that it comes from and goes back to."""
        assert self.node
        starts = self.node.args[1 : 1 + len(results)]
        changes = changes_in([*starts, *self.outputs])

        def base(array: Node) -> Node:
            return changes[array].elsewhere if array in changes else g.element(array)

        homes = {
            k: slot
            for k, (start, result) in enumerate(zip(starts, results))
            for slot, new in zip(self.slots, self.outputs)
            if not is_small(slot)
            and base(start) is g.element(slot)
            and base(new) is g.element(result)
        }
        # Any other work on large arrays would be repeated at each inner step.
        arrays = [node for node in self.varying if node.op is Op.BUILD and not is_small(node)]
        others = [a for a in arrays if a not in changes and a.args[0].op is not Op.READ]
        repeated = sum(map(elements, others)) * guess(self.node.args[0])
        is_cheap = not others or repeated < sum(map(elements, homes.values()))
        is_cheap &= all(n.op is not Op.REDUCE or not g.sizes_in(n.args[1:]) for n in self.varying)
        kept = [k for k, result in enumerate(results) if k not in homes and not is_small(result)]
        moved = [
            s
            for s, new in zip(self.slots, self.outputs)
            if not is_small(s) and s not in homes.values() and base(new) is not g.element(s)
        ]
        return homes if homes and is_cheap and not kept and not moved else None

    def _latch(self, homes: set[Node]) -> bool:
        """Carries what an outer step reads of the arrays, which the inner steps go on to change.

        False if it needs more of them than single entries.
        """
        assert self.node
        order = g.walk(self.outputs)
        late = g.dependents(order, [self.node])
        old = g.dependents([n for n in order if n not in late and (n.shape or n.free)], homes)
        reads = [n for n in order if n not in old and n.op is Op.READ and n.args[0] in old]
        operands = self.node.args[1 + self.node.step.carries :]
        is_whole = any(
            n in late and n is not self.node and not old.isdisjoint(n.args) for n in order
        )
        if is_whole or not old.isdisjoint([*operands, *self.outputs]):
            return False
        if any(n.op is Op.REDUCE and n not in old and not old.isdisjoint(n.args) for n in order):
            return False
        held = {read: g.placeholder(read.dtype, ()) for read in reads}

        def rule(read: Node, new: Node) -> Node | None:
            if read not in held:
                return None
            self.carries.append((held[read], g.zero(read.dtype)))
            self.nexts[held[read]] = g.select(self.first, new, held[read])
            return self.nexts[held[read]]

        *self.outputs, self.node = g.rewrite([*self.outputs, self.node], rule)
        return True

    def _inner_step(self, homes: dict[int, Node]) -> tuple[list[Node], Node]:
        """The inner carries after this step, and whether it is the last for this outer step."""
        assert self.node
        inner = g.opened(self.node)
        own = [
            homes.get(k) or g.placeholder(s.dtype, s.shape)
            for k, (s, _) in enumerate(inner.carries)
        ]
        now = [selected(self.first, start, slot) for (_, start), slot in zip(inner.carries, own)]
        given = dict(zip([slot for slot, _ in inner.carries], now))
        given |= {x: _row(xs, inner, self.j) for x, xs in inner.xs}
        # An inner loop without steps still takes one, which changes nothing.
        runs = now[0] if inner.control.exits else inner.length > 0
        after = [selected(runs, new, old) for new, old in zip(g.replace(inner.outputs, given), now)]
        for k, (slot, new) in enumerate(zip(own, after)):
            if k not in homes:
                self.carries.append((slot, g.build(slot.shape, g.zero(slot.dtype))))
                self.nexts[slot] = new
        return after, ~after[0] if inner.control.exits else self.j + 1 >= inner.length
