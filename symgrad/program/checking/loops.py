"""Loops whose number of steps depends on the data, written out for one point.

The steps are counted in a float's precision, since `t += 0.1` reaches 1 in eleven of them and not
in ten. What is written out is then an ordinary formula, for mpmath to evaluate and differentiate.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.program.calling import Caller
from symgrad.program.checking.tally import Run
from symgrad.program.definition import Definition, first_of
from symgrad.routines.blackbox import Forward
from symgrad.routines.blackbox.callback import Box
from symgrad.routines.blackbox.signature import parse_signature
from symgrad.show.precise import Jitter, Point, is_rounded
from symgrad.show.scalars import Expansion, Frame, Needs, Task, TooLargeError

#: A variable at 1. At 0, a loop that converges has the value of its limit too.
UNSETTLED = g.variable(("unsettled",))
#: A converging loop is continued as for a derivative of so much higher an order.
_FURTHER = 4
#: Without a point, a loop is cut to so many steps. That only steers the search.
_SKETCHED = 2
_MOST_COMPILED = 1_000_000


class TooManyStepsError(TooLargeError, ArithmeticError):
    """A loop may never end at this point."""


def has_dynamic_loops(roots: Sequence[Node]) -> bool:
    return any(n.op is Op.SCAN and n.step.control.is_dynamic for n in g.walk_steps(roots))


class Decisions:
    """What floating point makes of conditions and counts, at one point."""

    def __init__(self, numbers: Mapping[Node, Any], most_steps: int) -> None:
        self._numbers, self.most_steps = numbers, most_steps
        self._point = Point(numbers, 53)
        self._made: dict[Node, Any] = {}
        #: Those that choose a branch, and end no loop.
        self.guards: set[Node] = set()

    def __call__(self, scalar: Node, is_guard: bool) -> Any:
        self._made[scalar] = self._point.value(scalar)
        self.guards.update([scalar] * is_guard)
        return self._made[scalar]

    def are_close(self, only_guards: bool) -> bool:
        """Whether other last bits, in the arguments or along the way, would change one."""
        jitters = [Jitter(is_rounded, seed, sign * 2.0**-51) for seed in (0, 1) for sign in (1, -1)]
        points = [Point(own.moved(self._numbers), 80, jitter=own) for own in jitters]
        scalars = self.guards if only_guards else self._made
        return any(p.value(scalar) != self._made[scalar] for scalar in scalars for p in points)


def has_guards(roots: Sequence[Node]) -> bool:
    """Whether the data decide if a loop runs or a black box is called."""
    costly = _costly(roots)
    choices = [node.args for node in costly if node.op is Op.SELECT]
    return any(not test.plain and not costly.isdisjoint(sides) for test, *sides in choices)


def _costly(roots: Sequence[Node]) -> set[Node]:
    """What is computed from a loop that may not end, or from code that may raise."""

    def is_risky(node: Node) -> bool:
        if node.op is Op.SCAN:
            return node.step.control.is_dynamic or any(map(is_risky, g.walk(node.step.outputs)))
        return node.op is Op.CALL and bool(node.site.routine.users_code)

    order = g.walk_steps(roots)
    return g.dependents(order, filter(is_risky, order))


def _as_float(_: Node, value: Node, __: tuple[int, ...]) -> Node:
    return g.real(value.value) if value.op is Op.CONST and value.dtype == g.REAL else value


class Unrolling(Expansion):
    """Without `decisions`, what it makes of such loops is only a sketch."""

    def __init__(
        self,
        most_steps: int,
        roots: Sequence[Node],
        decisions: Decisions | None,
        inputs: Mapping[Node, np.ndarray] | None = None,
        visit: Callable[[Node, Node, tuple[int, ...]], Node] = _as_float,
    ) -> None:
        super().__init__(most_steps, inputs=inputs, visit=visit)
        self._decisions, self._in_floats = decisions, self
        #: Of a choice among these, only the side that is taken may be written out.
        self._costly = _costly(roots) if decisions else set()
        if decisions and visit is not _as_float:
            self._in_floats = Unrolling(most_steps, roots, decisions, inputs)
            self._in_floats._frames, self._in_floats._courses = self._frames, self._courses
            self._in_floats._costly = self._costly

    def _decided(self, task: Task, is_guard: bool = False) -> Any:
        assert self._decisions
        return self._decisions(self._in_floats._run(task), is_guard)

    def _scalar(self, task: Task) -> Needs:
        node, args = task.node, task.node.args
        if self._decisions and node.op == "order":
            return (yield task.of(args[0])) + _FURTHER
        if node.op is Op.SELECT and not self._costly.isdisjoint(args[1:]):
            return (yield task.of(args[1 if self._decided(task.of(args[0]), True) else 2]))
        if node.op is not Op.LIMIT or self._in_floats is self:
            return (yield from super()._scalar(task))
        own, verdict = (yield task.of(args[0])), self._decided(task.of(args[2]))
        if verdict <= 0:
            return g.real(np.nan) if verdict else own
        last = yield task.of(args[1])
        return last + UNSETTLED * g.stop(own - last)

    def _course(self, scan: Node, outer: Frame | None) -> tuple[g.Step, int]:
        step, decisions = scan.step, self._decisions
        if size := step.control.size:
            count = self._decided(Task(scan.args[0], (), outer, 0)) if decisions else _SKETCHED
            outputs = g.replace(step.outputs, {size: g.integer(count)})
            self._costly |= _costly(outputs) if decisions else set()
            return dataclasses.replace(step, outputs=tuple(outputs)), 1
        if not step.control.exits:
            return super()._course(scan, outer)
        if not decisions:
            choice = functools.partial(g.select, step.inputs[0])
            held = [mapped(choice, new, old) for new, old in zip(step.outputs, step.inputs)]
            return dataclasses.replace(step, outputs=tuple(held)), _SKETCHED
        # While the steps are counted, they need only know of those before them.
        self._courses[scan, outer] = step, decisions.most_steps
        try:
            goes_on = Task(scan.args[1], (), outer, 0)
            for count in range(decisions.most_steps):
                if not self._decided(goes_on):
                    return step, count
                goes_on = Task(step.outputs[0], (), self._frame(scan, outer, count), 0)
        finally:
            del self._courses[scan, outer]
        raise TooManyStepsError


def bounded(definition: Definition, run: Run) -> Run:
    """A kernel cannot be cut short. So a copy that gives up on long loops is run first."""
    program, results = definition.program, definition.results
    if not has_dynamic_loops(first_of(definition).original.roots):
        return run
    capped = program.with_roots(g.transform(program.roots, _capped))
    copy = Caller(definition.computing(capped, results.tree, results.sums))

    def guarded(values: list[Any], precision: Any) -> Sequence[Any]:
        copy.run(values, precision)
        return run(values, precision)

    return guarded


def _give_up(count: float) -> float:
    raise TooManyStepsError


_GIVE_UP = Forward(Box("bound", parse_signature("()->()"), ("count",), _give_up))


def _capped(node: Node) -> Node:
    if node.op is not Op.SCAN or not node.step.control.exits:
        return node
    step, (go, count) = node.step, node.step.outputs[:2]
    [never] = g.call(_GIVE_UP, [g.to_real(count)])
    outputs = (go & ((count < _MOST_COMPILED) | (never > 0)), *step.outputs[1:])
    return g.intern(Op.SCAN, node.args, dataclasses.replace(step, outputs=outputs), g.TUPLE)
