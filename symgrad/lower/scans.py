"""A scan as a loop around the statements of its step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.lower.computations import Arrays
from symgrad.lower.loops import UNBOUNDED, Loop, Statement
from symgrad.lower.machine import Machine
from symgrad.lower.phases import GRAIN, MOST_CHUNKS
from symgrad.rewrite.changes import (
    Place,
    changed_carries,
    filled,
    inline_changes,
    is_small,
    moved,
    part,
)
from symgrad.rewrite.simplify import summands

#: What a number of steps that data decides counts as, in an estimate of work.
_SOME_STEPS = g.integer(16)
#: The numbers that a chunk of rows may keep on its thread's stack.
_MOST_PRIVATE = 4096


class Lowering(Protocol):
    arrays: Arrays
    machine: Machine
    #: How many scans are open.
    depth: int

    def statements(
        self, roots: Sequence[Node], targets: Sequence[Node], *, totals: Sequence[Node] = ()
    ) -> tuple[list[Statement], Node]: ...


class _Carry(NamedTuple):
    """Where a carry is before the loop, before and after a step, and after the loop."""

    first: Node
    current: Node
    following: Node
    last: Node


def lower_scan(
    lowering: Lowering, node: Node, results: Sequence[Node]
) -> tuple[list[Statement], Node]:
    """The statements of a scan whose operands and results are arrays, and their work."""
    return _Scan(lowering, node, results).statements()


class _Scan:
    def __init__(self, lowering: Lowering, node: Node, results: Sequence[Node]) -> None:
        self.lowering, self.arrays, self.node, self.results = (
            lowering,
            lowering.arrays,
            node,
            results,
        )
        self.step, self.length = node.step, g.step_count(node)
        self.counter = g.index(ir.FIRST_COUNTER.number + lowering.depth, UNBOUNDED)
        if self.step.control.size:
            self.counter = g.integer(0)
        #: Around the loop, and around the step.
        self.before: list[Statement] = []
        self.after: list[Statement] = []
        self.opening: list[Statement] = []
        self.closing: list[Statement] = []
        #: Each buffer that the step fills, with its formula in the step's inputs.
        self.written: dict[Node, Node] = {}
        self.totals: list[Node] = []
        #: The `ys` in whose rows a carry lives.
        self.histories: list[Node] = []
        self.in_place = changed_carries(self.step.inputs[: self.step.carries], self.step.outputs)

    def statements(self) -> tuple[list[Statement], Node]:
        step, (first, *operands), count = self.step, self.node.args, self.step.carries
        carries: list[_Carry] = []
        for k in range(count):
            taken = self.length
            if 0 < step.control.own_carries <= k:
                last = _value(carries[step.control.own_carries - 1].last)
                taken = last if step.control.exits else g.select(last, self.length, 0)
            carries.append(self._carry(k, taken))
        at = self.length - 1 - self.counter if step.reverse else self.counter
        xs = [self._row(x, at, self.opening) for x in operands[count : count + step.xs]]
        for ys, output in zip(self.results[count:], step.outputs[count:]):
            if ys not in self.histories:
                self.written[self._row(ys, at, self.opening)] = output
        inputs = [*(carry.current for carry in carries), *xs, *operands[count + step.xs :]]

        roots = g.replace(list(self.written.values()), dict(zip(step.inputs, inputs)))
        self.lowering.depth += 1
        body, work = self.lowering.statements(
            inline_changes(roots) if self.in_place else roots,
            list(self.written),
            totals=self.totals,
        )
        self.lowering.depth -= 1
        body += self.closing
        body += self._copy([c.following for c in carries], [c.current for c in carries], is_small)
        self.before += self._copy(operands[:count], [carry.first for carry in carries])
        self.after += self._copy([carry.last for carry in carries], self.results[:count])

        loop, steps = Loop(self.counter, g.integer(0), self.length), self.length
        until = ~_value(carries[0].current) if step.control.own_carries else g.FALSE
        if step.control.guarded:
            self.after += [_cleared(ys, until) for ys in self.results[count:]]
        if step.control.exits:
            loop, steps = Loop(self.counter, g.integer(0), UNBOUNDED), _SOME_STEPS
        elif size := step.control.size:
            value = _value(first)
            loop, [work] = Loop(size, value, value + 1), g.replace([work], {size: _SOME_STEPS})
        whole = ir.For(loop, (*self.opening, *body), work, until)
        # Steps wait for each other, so their operations cost several times a vector's.
        work = steps * (work + 4) * 4
        return [*self.before, self._on_threads(whole, work) or whole, *self.after], work

    def _on_threads(self, rows: ir.For, work: Node) -> Statement | None:
        """Small steps that carry nothing, as solvers for each data point are, go in chunks."""
        step, inner = self.step, list(ir.each(rows.body))
        if step.carries or step.control.is_dynamic or not self.lowering.machine.threads:
            return None
        given = {x.identity for x in (*self.node.args[1:], *self.results)}
        private = [b for b in ir.used_buffers(rows.body) if b.role == "scratch" and b not in given]
        size = g.fixed(sum((buffer.size for buffer in private), g.integer(0)))
        if (
            size is None
            or size > _MOST_PRIVATE
            or (work.op is Op.CONST and work.literal < 2 * GRAIN)
            or any(isinstance(s, ir.Parallel | ir.Call | ir.Fail) for s in inner)
            or any(
                n.op == "extern" and n.function.python_callback
                for n in g.walk([node for s in inner for node in ir.expressions(s)])
            )
        ):
            return None
        count = ir.most(ir.least(ir.quotient(work, GRAIN), MOST_CHUNKS), 1)
        each = ir.most(ir.quotient(self.length + count - 1, count), 1)
        own = Loop(self.counter, ir.CHUNK * each, ir.least(ir.CHUNK * each + each, self.length))
        chunks, body = ir.quotient(self.length + each - 1, each), (replace(rows, loop=own),)
        return ir.Parallel(ir.CHUNK, ir.WORKER, chunks, body, private=tuple(private))

    def _carry(self, k: int, steps: Node) -> _Carry:
        """A small one is copied back after each step. A large one stays where it is, if it is only
        added to or changed in a few places. One that is recorded lives in the record. Any other
        has two halves that swap."""
        result, following = self.results[k], self.step.outputs[k]
        if is_small(result):
            own, new = self._like(result), self._like(result)
            self.written[new] = following
            return _Carry(own, own, new, own)
        if increment := _increment(self.step, k):
            self.totals.append(result)
            self.written[result] = increment
        elif k in self.in_place:
            self.closing += [self._change(result, following, place) for place in self.in_place[k]]
        elif history := self._history(k):
            return self._in_rows(history, result, following)
        else:
            pair = self.arrays.new("scratch", result.dtype, (g.integer(2), *result.shape))
            turn = self.counter % 2
            current, new = (
                self._row(pair, turn, self.opening),
                self._row(pair, 1 - turn, self.opening),
            )
            self.written[new] = following
            first = self._row(pair, g.integer(0), self.before)
            return _Carry(first, current, new, self._row(pair, steps % 2, self.after))
        return _Carry(result, result, result, result)

    def _history(self, k: int) -> Node | None:
        """The `ys` that records a carry, where a view can choose between two buffers."""
        step, count = self.step, self.step.carries
        if step.control not in (g.FORWARD, g.REVERSE) or not self.lowering.machine.vectors:
            return None
        pairs = zip(self.results[count:], step.outputs[count:])
        return next((ys for ys, output in pairs if output is step.inputs[k]), None)

    def _in_rows(self, history: Node, result: Node, following: Node) -> _Carry:
        """Each step writes the next row of the history, and the last step the result."""

        def row(turn: Node, into: list[Statement]) -> Node:
            at = self.length - 1 - turn if self.step.reverse else turn
            view = self.arrays.new("view", result.dtype, result.shape)
            offset = g.select(turn < self.length, at * view.identity.size, -1)
            into.append(ir.View(view.identity, history.identity, offset, result.identity))
            return view

        self.histories.append(history)
        current, new = row(self.counter, self.opening), row(self.counter + 1, self.opening)
        self.written[new] = following
        return _Carry(row(g.integer(0), self.before), current, new, result)

    def _change(self, array: Node, following: Node, place: Place) -> Statement:
        """The store into one place, of what the step has put aside for it."""

        def aside(value: Node) -> Node:
            self.written[buffer := self._like(value)] = value
            return buffer

        new = aside(part(following, place))
        rest = g.axes(new.shape)
        position = filled(moved(place, lambda at: _value(aside(at))), rest)
        valid = g.in_range(position, array.shape)
        addresses = [g.flat_position(position, array.shape), g.flat_position(rest, new.shape)]
        if rest and all(at is None for at in place[-len(rest) :]):
            # The place is one run of memory.
            starts = g.substitute_all(addresses, dict.fromkeys(rest, g.integer(0)))
            rest = g.axes([new.identity.size])
            addresses = [start + rest[0] for start in starts]
        store = ir.Store(
            array.identity, addresses[0], ir.load(new.identity, addresses[1]), valid=valid
        )
        loops = tuple([Loop(i, g.integer(0), g.extent(i)) for i in rest if i.op is Op.INDEX])
        machine = self.lowering.machine
        if not (machine.vectors and loops and (place[-1] is None or place[-1].free)):
            return ir.Nest(loops, (store,))
        return ir.Nest(loops, (store,), loops[-1].index, machine.lanes, peeled=True)

    def _like(self, value: Node) -> Node:
        return self.arrays.new("scratch", value.dtype, value.shape)

    def _row(self, base: Node, position: Node, into: list[Statement]) -> Node:
        row = self.arrays.new("view", base.dtype, base.shape[1:])
        into.append(ir.View(row.identity, base.identity, position * row.identity.size))
        return row

    def _copy(
        self,
        sources: Sequence[Node],
        targets: Sequence[Node],
        wanted: Callable[[Node], bool] = bool,
    ) -> list[Statement]:
        copies = {new: old for old, new in zip(sources, targets) if old is not new and wanted(new)}
        return self.lowering.statements(list(copies.values()), list(copies))[0] if copies else []


def _cleared(array: Node, condition: Node) -> Statement:
    at = g.index(0, UNBOUNDED)
    every = Loop(at, g.integer(0), g.select(condition, array.identity.size, 0))
    return ir.Nest((every,), (ir.Store(array.identity, at, g.zero(array.dtype)),))


def _value(scalar: Node) -> Node:
    return ir.load(scalar.identity, g.integer(0))


def _increment(step: g.Step, k: int) -> Node | None:
    """What a step adds to a carry, if it does nothing else with it."""
    carry, following = step.inputs[k], step.outputs[k]
    terms = summands(following.args[0]) if following.op is Op.BUILD else []
    if g.element(carry) not in terms:
        return None
    terms.remove(g.element(carry))
    increment = g.build(carry.shape, g.add_all(terms))
    return (
        None
        if carry in g.walk([increment, *step.outputs[:k], *step.outputs[k + 1 :]])
        else increment
    )
