"""A graph written out entry by entry: no arrays, scans or calls, and no loops of fixed length.

What is left reads inputs and tables only. A loop that stays is a `span` node, with the arguments
(body, index, lower, upper) and the kind of reduction as its attribute.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Op
from symgrad.rewrite.simplify import LIMITS
from symgrad.rewrite.unroll import combined
from symgrad.show.calls import result_entries
from symgrad.show.ranges import guards, narrow


class TooLargeError(UnsupportedError):
    """Written out, a formula would be too large to handle."""

    def __init__(self) -> None:
        super().__init__(
            "Written out in full, this is too large for SymPy to handle. Use formula(), which "
            "keeps loops as loops and names the shared terms."
        )


class Frame:
    """One step of one scan. It gives the step's inputs their meaning."""

    def __init__(self, scan: Node, outer: Frame | None, time: int) -> None:
        self.scan, self.outer, self.time = scan, outer, time


class Task(NamedTuple):
    """One scalar: a node with its free indices set, or an array at a position."""

    node: Node
    at: tuple[Node, ...]
    frame: Frame | None
    #: How many spans are around it, which numbers the index of the next.
    depth: int

    def of(self, arg: Node) -> Task:
        """That of a scalar argument."""
        node = self.node
        known = dict(zip(g.axes(node.shape) if node.shape else g.by_number(node.free), self.at))
        return Task(arg, tuple([known[i] for i in g.by_number(arg.free)]), self.frame, self.depth)


Needs: TypeAlias = Generator[Task, Node, Node]


def example_call(lengths: Sequence[Node], value: int = 3) -> str:
    """For a message: the call of `to_sympy` that gives the sizes in these lengths."""
    return f"to_sympy({', '.join(f'{size.size_name}={value}' for size in g.sizes_in(lengths))})"


def fixed_shape(node: Node) -> tuple[int, ...]:
    """The shape of a node whose sizes are all numbers."""
    if any(g.fixed(length) is None for length in node.shape):
        raise UnsupportedError(
            f"A result of shape {g.shape_text(node.shape)} has no fixed number of entries. "
            f"Give its sizes, as in {example_call(node.shape)}, or use formula() for all sizes."
        )
    return tuple([length.literal for length in node.shape])


class Expansion:
    """Writes out arrays, sharing the work between them.

    `stays` picks the reductions of fixed length that remain loops. `inputs` may give an array of
    scalars to stand for an input. `visit` replaces each constant, `stop` and entry of a `name`,
    given the node, its plain value and, for a name, the step of its scan and its position.
    """

    def __init__(
        self,
        most_steps: int,
        stays: Callable[[Node], bool] = lambda _: False,
        inputs: Mapping[Node, np.ndarray] | None = None,
        visit: Callable[[Node, Node, tuple[int, ...]], Node] = lambda _, value, __: value,
    ) -> None:
        self._steps_left, self._stays = most_steps, stays
        self._inputs, self._visit = inputs or {}, visit
        self._done: dict[Task, Node] = {}
        self._frames: dict[tuple[Node, Frame | None, int], Frame] = {}
        self._courses: dict[tuple[Node, Frame | None], tuple[g.Step, int]] = {}
        self._calls: dict[tuple[Node, Frame | None, tuple[Node, ...]], list[list[Node]]] = {}

    def entries(self, array: Node) -> list[Node]:
        """The scalars of an array, in C order."""
        shape = fixed_shape(array)
        self._expect(math.prod(shape))
        return [self._run(Task(array, at, None, 0)) for at in _positions(shape)]

    def entry(self, array: Node, at: Iterable[int]) -> Node:
        return self._run(Task(array, g.as_shape(at), None, 0))

    def _expect(self, steps: int) -> None:
        if steps > self._steps_left:
            raise TooLargeError

    def _run(self, root: Task) -> Node:
        # Generators stand in for recursion: each yields the scalars that it needs.
        stack = [(root, self._scalar(root))]
        answer = None
        while stack:
            task, steps = stack[-1]
            try:
                needed = steps.send(answer)  # type: ignore[arg-type]
            except StopIteration as finished:
                answer = self._done[task] = finished.value
                stack.pop()
                continue
            answer = self._done.get(needed)
            if answer is None:
                self._steps_left -= 1
                self._expect(0)
                stack.append((needed, self._scalar(needed)))
        assert answer is not None
        return answer

    def _scalar(self, task: Task) -> Needs:
        node, at, frame, depth = task
        op, args = node.op, node.args
        if op in (Op.CONST, Op.SIZE):
            return self._visit(node, node, ()) if op is Op.CONST else node
        if op is Op.INDEX:
            return at[0]
        if op is Op.INPUT and frame:
            return (yield from self._slot(task, frame))
        if node in self._inputs:
            return _picked(self._inputs[node], at)
        if op is Op.DATA and self._inputs and not all(i.op is Op.CONST for i in at):
            return _picked(node.table.values, at)
        if op in (Op.INPUT, Op.DATA):
            value = g.read(node, at)
            return self._visit(value, value, ()) if value.op is Op.CONST else value
        if op is Op.RESULT:
            return (yield from (self._scan if args[0].op is Op.SCAN else self._call)(task))
        if op is Op.NAME and node.shape:
            value = yield task._replace(node=args[0])
            return self._named(task, value)
        if op is Op.REDUCE:
            return (yield from self._reduction(task))
        part = task.of
        if op is Op.NAME:
            return self._named(task, (yield part(args[0])))
        if op is Op.STOP:
            return self._visit(node, (yield part(args[0])), ())
        if op in ("to_float32", "to_float16"):  # What rounding adds has no derivative.
            value = yield part(args[0])
            return value + self._visit(g.stop(node), g.rebuild(node, [value]) - value, ())
        if op in (Op.BUILD, "rounded", "derived", "order", *LIMITS):
            return (yield part(args[0]))
        if op is Op.REQUIRE:
            return (yield part(args[1]))
        new: list[Node] = []
        for arg in args[op is Op.READ :]:
            new.append((yield part(arg)))
            # What is not selected is never looked at: it may read out of range.
            if len(new) == 1 and new[0].op is Op.CONST and op in (Op.SELECT, Op.CHOOSE):
                k = (not new[0].literal) if op is Op.SELECT else new[0].literal
                return (yield part(args[1 + min(max(k, 0), len(args) - 2)]))
        if op is Op.WRAP and new[0].op is Op.CONST:
            return g.wrapped(*new)
        if op is not Op.READ:
            return g.rebuild(node, new)
        if g.in_range(new, args[0].shape) is g.FALSE:
            return g.zero(node.dtype)
        return (yield Task(args[0], tuple(new), frame, depth))

    def _named(self, task: Task, value: Node) -> Node:
        time = (task.frame.time,) if task.frame else ()
        return self._visit(task.node, value, time + tuple([i.literal for i in task.at]))

    def _reduction(self, task: Task) -> Needs:
        node, at, frame, depth = task
        kind, (body, *over) = node.kind, node.args
        stays = self._stays(node)
        loops = [i for i in over if stays or g.fixed(g.extent(i)) is None]
        unrolled = [i for i in over if i not in loops]
        lengths = [g.extent(i).literal for i in unrolled]
        self._expect(math.prod(lengths))
        indices = [g.index(depth + k, g.extent(i)) for k, i in enumerate(loops)]
        known = dict(zip([*g.by_number(node.free), *loops], [*at, *indices]))
        free, terms = g.by_number(body.free), []
        for at in _positions(lengths):
            known.update(zip(unrolled, at))
            terms.append(
                (yield Task(body, tuple([known[i] for i in free]), frame, depth + len(loops)))
            )
        value = combined(kind, terms)
        for index in reversed(indices):
            value = _span(kind, index, value)
        return value

    def _frame(self, scan: Node, outer: Frame | None, time: int) -> Frame:
        return self._frames.setdefault((scan, outer, time), Frame(scan, outer, time))

    def _course(self, scan: Node, outer: Frame | None) -> tuple[g.Step, int]:
        """The step of a scan, and how often it is taken."""
        if scan.step.control.is_dynamic:
            raise UnsupportedError(
                "sg.while_loop has no SymPy form, since its number of steps depends on the data. "
                "Use formula() for the recurrence, or sg.scan with a fixed length."
            )
        length = g.fixed(scan.args[0])
        if length is None:
            raise UnsupportedError(
                f"A scan of length {g.brief(scan.args[0])} has no SymPy form. Give its length, "
                f"as in {example_call(scan.args[:1])}, or use formula() for the recurrence."
            )
        return scan.step, length

    def _slot(self, task: Task, frame: Frame) -> Needs:
        scan, k, at = frame.scan, task.node.identity, task.at
        step, length = self._courses[scan, frame.outer]
        before = frame.time + (1 if step.reverse else -1)
        if k < step.carries and 0 <= before < length:
            earlier = self._frame(scan, frame.outer, before)
            return (yield Task(step.outputs[k], at, earlier, task.depth))
        if 0 <= k - step.carries < step.xs:
            at = (g.integer(frame.time), *at)
        return (yield Task(scan.args[1 + k], at, frame.outer, task.depth))

    def _scan(self, task: Task) -> Needs:
        node, at, frame, depth = task
        scan, k = node.args[0], node.number
        if (scan, frame) not in self._courses:
            self._courses[scan, frame] = self._course(scan, frame)
        step, length = self._courses[scan, frame]
        self._expect(length)
        if k < step.carries:
            if not length:
                return (yield Task(scan.args[1 + k], at, frame, depth))
            last = self._frame(scan, frame, 0 if step.reverse else length - 1)
            return (yield Task(step.outputs[k], at, last, depth))
        rows = []
        for time in [at[0].literal] if at[0].op is Op.CONST else range(length):
            inner = self._frame(scan, frame, time)
            rows.append((yield Task(step.outputs[k], at[1:], inner, depth)))
        return g.choose(at[0], rows) if rows else g.zero(node.dtype)

    def _call(self, task: Task) -> Needs:
        node, at, frame, depth = task
        call = node.args[0]
        site = call.site
        batch, inside = at[: site.rank], at[site.rank :]
        if (call, frame, batch) not in self._calls:
            operands, shapes = [], []
            for operand, leading in zip(call.args[site.rank :], site.leading):
                shape = _core_shape(site, operand.shape[len(leading) :])
                self._expect(math.prod(shape))
                first, entries = tuple([batch[axis] for axis in leading]), []
                for position in _positions(shape):
                    entries.append((yield Task(operand, first + position, frame, depth)))
                operands.append(entries)
                shapes.append(shape)
            self._calls[call, frame, batch] = result_entries(site.routine, operands, shapes)
        flat = g.flat_position(inside, _core_shape(site, node.shape[site.rank :]))
        return g.choose(flat, self._calls[call, frame, batch][node.number])


def _core_shape(site: g.Site, shape: g.Shape) -> tuple[int, ...]:
    if any(g.fixed(length) is None for length in shape):
        raise UnsupportedError(
            f"{site.name} of shape {g.shape_text(shape)} has no SymPy form. Give its sizes, as "
            f"in {example_call(shape, 2)}, or use formula()."
        )
    return tuple([length.literal for length in shape])


def _picked(array: Any, at: Sequence[Node]) -> Node:
    if not at:
        return g.constant(array.item() if isinstance(array, np.ndarray) else array)
    if at[0].op is Op.CONST:
        return _picked(array[at[0].literal], at[1:])
    return g.choose(at[0], [_picked(row, at[1:]) for row in array])


def _positions(shape: Sequence[int]) -> Iterable[tuple[Node, ...]]:
    return itertools.product(*[[g.integer(k) for k in range(length)] for length in shape])


def _span(kind: str, index: Node, body: Node) -> Node:
    empty = g.identity(kind, body.dtype)
    if body is empty:
        return empty
    conditions, value = guards(body, empty)
    outside = [c for c in conditions if index not in c.free]
    (lower, upper), others = narrow(index, [c for c in conditions if index in c.free])
    first, last = lower[0], upper[0]
    for bound in lower[1:]:
        first = g.imax(first, bound)
    for bound in upper[1:]:
        last = g.imin(last, bound)
    # SymPy takes a range that runs backwards for a negative sum, and not for an empty one.
    count, sizes = last - first + 1, g.sizes_in([index])
    if count.free or not count.plain or not set(g.sizes_in([count])) <= set(sizes):
        last = first - 1 + g.pos(count)
    inner = g.select(g.all_of(others), value, empty)
    span = g.intern(Op.SPAN, (inner, index, first, last), kind, body.dtype, binds=[index])
    return g.select(g.all_of(outside), span, empty)
