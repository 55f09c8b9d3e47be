"""Finding the times of events, and of the steps themselves. Only the latter have derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.frontend.solvers.odes.blocks import Blocks, chosen, first_time, repeat, zeros
from symgrad.frontend.solvers.odes.flow import Solver
from symgrad.frontend.solvers.odes.grid import pullback_of_ends
from symgrad.frontend.solvers.odes.stepping import problem_of, started, stepped
from symgrad.frontend.solvers.odes.steps import RUNNING, Problem, Progress
from symgrad.frontend.solvers.odes.system import STATE
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, Through


class _Searching(NamedTuple):
    now: Progress
    #: The event that has ended the solve, or -1; and when, and the state then.
    cause: Node
    end: Node
    state: Node
    #: For each event: its value, how often it has happened, and the first times and states.
    values: Blocks
    counts: Blocks
    times: Blocks
    states: Blocks
    steps: Node


@dataclass(frozen=True)
class EventSearch(Solver):
    """Its results are the status; the steps, calls and Jacobians; the event that ended it or -1;
    the last time and state; the ends of the first steps; and for each event its count, times and
    states.

    Of each kind it keeps as many as its first operand is long. The latest takes the last place.
    """

    #: For each event: the sign of the slope at which it counts, or 0 for both.
    directions: tuple[int, ...]
    #: And how often it must happen to end the solve, or 0.
    terminal: tuple[int, ...]
    name = "events"
    tags = ("odeint.events",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        count, times, state = (g.INT, ()), (g.REAL, shapes[0]), shapes[1 + STATE]
        events = [count, times, (g.REAL, (*shapes[0], *state))] * len(self.terminal)
        return [
            count,
            (g.INT, (g.integer(3),)),
            count,
            (g.REAL, ()),
            (g.REAL, state),
            times,
            *events,
        ]

    def pullback(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Cotangents:
        if not (of_ends := cotangents[5]):
            return [None] * len(operands)
        return [None, *pullback_of_ends(self.system, operands[1:], of_ends, wanted[1:])]

    def written(self, times: Node) -> Sequence[Node]:
        system, problem, count = self.system, problem_of(self.system), len(self.terminal)
        now = started(system, problem)
        empty = g.integer(0), times, zeros((*times.shape, *now.y[0].shape))
        lists = [(own,) * count for own in empty]
        last = repeat(
            lambda own: g.equal(own.now.status, RUNNING) & (own.cause < 0),
            functools.partial(self._step, problem),
            _Searching(now, g.integer(-1), now.t, now.y[0], system.events, *lists, times),  # type: ignore[call-arg, arg-type]
        )
        status = g.select(last.cause < 0, g.imin(last.now.status, g.integer(0)), 0)
        events = [x for own in zip(last.counts, last.times, last.states) for x in own]
        return [status, last.now.counts, last.cause, last.end, last.state, last.steps, *events]

    def _step(self, problem: Problem, before: _Searching) -> _Searching:
        system, now, sign = self.system, stepped(problem, before.now), problem.sign
        values, start = system.at(system.events, now.t, now.y), before.now.t
        has_moved = now.steps > before.now.steps
        roots, hits, cause, end = [], [], g.integer(-1), g.real(math.inf)
        for k, (old, new) in enumerate(zip(before.values, values)):
            up, down = (old <= 0) & (new >= 0), (old >= 0) & (new <= 0)
            hits.append(has_moved & {1: up, -1: down, 0: up | down}[self.directions[k]])

            def is_past(t: Node, k: int = k, old: Node = old) -> Node:
                return ~(system.at([system.events[k]], t, now.curve(t))[0] * make("sign", old) > 0)

            root = first_time(is_past, start, now.t, hits[k])
            roots.append(g.select(g.equal(old, 0), start, root))
            if self.terminal[k]:
                is_last = hits[k] & (before.counts[k] + 1 >= self.terminal[k])
                ends = is_last & (sign * roots[k] < end)
                cause, end = g.select(ends, k, cause), g.select(ends, sign * roots[k], end)
        hits = [hit & (sign * root <= end) for hit, root in zip(hits, roots)]
        counts = tuple([count + g.to_int(hit) for count, hit in zip(before.counts, hits)])
        times = tuple(map(_noted, before.times, before.counts, hits, roots))
        found = [now.curve(root)[0] for root in roots]
        states = tuple(map(_noted, before.states, before.counts, hits, found))
        end = g.select(cause < 0, now.t, sign * end)
        [state] = chosen(cause < 0, now.y, now.curve(end))
        steps = _noted(before.steps, before.now.steps, has_moved, end)
        return _Searching(now, cause, end, state, values, counts, times, states, steps)


def _noted(rows: Node, count: Node, condition: Node, new: Node) -> Node:
    (k, *at), place = g.axes(rows.shape), g.imin(count, rows.shape[0] - 1)
    entry = g.select(condition, g.read(new, at), g.read(rows, [place, *at]))
    return g.build(rows.shape, g.select(g.equal(k, place), entry, g.element(rows)))


@dataclass(frozen=True)
class Found(Through):
    """Its first operand, with the derivatives of the second.

    So the time and state at an event are the search's own, whichever solves the derivatives take.
    """

    name = "found"
    tags = ("odeint.found",)

    def pullback(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Cotangents:
        return [None, cotangents[0]]
