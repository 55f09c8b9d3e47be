"""The adjoint equation, for reverse mode in many parameters.

The polynomial of each forward step is stored. Within each, from the last to the first, the adjoint
is solved with steps and an error control of its own. So the equation itself never runs backwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.derive.marking import with_order_raised
from symgrad.derive.reverse import pullback
from symgrad.frontend.solvers.iterating import largest
from symgrad.frontend.solvers.odes.blocks import (
    TINY,
    Blocks,
    along,
    code_size,
    each,
    like,
    repeat,
    rows,
    when,
    zeros,
)
from symgrad.frontend.solvers.odes.matrices import shifted
from symgrad.frontend.solvers.odes.stepping import advanced, problem_of, resting, started
from symgrad.frontend.solvers.odes.steps import RUNNING, Curve, Problem, Progress
from symgrad.frontend.solvers.odes.switches import Switches
from symgrad.frontend.solvers.odes.system import System
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node
from symgrad.graph.batching import repeated
from symgrad.routines.matrices import poison

_MOST_STEPS = 10**8


class _Step(NamedTuple):
    curve: Curve
    end: Node
    stiffness: Node
    #: As they were during the step, and whether it ended at a switch.
    modes: Blocks
    has_switched: Node


class _Back(NamedTuple):
    t: Node
    #: Those of the states, and then those of the parameters.
    adjoints: Blocks
    #: The last output whose cotangent has not been added.
    output: Node
    h: Node
    has_failed: Node


def adjoints(
    system: System, moved: Sequence[int], times: Node, guess: Node, cotangents: Blocks
) -> Blocks:
    """The cotangents of the first states and of those parameters, given those at the times.

    If it takes more steps than the guess, it starts again with room for more.
    """
    own = _Pass(system, moved, times, cotangents)
    first = g.TRUE, guess + guess // 8 + 2, tuple([zeros(x.shape) for x in own.targets])
    return repeat(lambda carry: carry[0], lambda carry: own.run(carry[1]), first)[2]


class _Pass:
    def __init__(self, system: System, moved: Sequence[int], times: Node, cts: Blocks) -> None:
        self.system, self.times, self.cotangents = system, times, cts
        self.targets = [*system.states, *(system.inputs[k] for k in moved)]
        self.tangent = system.with_tangents(g.integer(1), dict.fromkeys(moved))
        self.forward = problem_of(system, Switches(self.tangent))
        self.weights = like(system.states)
        found = pullback(system.slopes, self.weights, self.targets)
        self.slopes = with_order_raised(found, self.targets, 1)
        # What the states' own absolute errors would do to the result, per unit of each target.
        sizes = each(lambda y, atol: atol + EPSILON * make("abs", y), system.states, system.atols)
        wide = [repeated(size, times.shape[0]) for size in sizes]
        unit = g.add_all(map(largest, each(g.mul, cts, wide)))
        self.atols = each(lambda x: unit / make("maximum", make("abs", x), 1) + TINY, self.targets)

    def run(self, room: Node) -> tuple[Node, Node, Blocks]:
        """Whether there was too little room, the next room to try, and the results."""
        problem, last = self.forward, self.times.shape[0] - 1
        end = g.read(self.times, [last])

        def goes_on(now: Progress) -> Node:
            return g.equal(now.status, RUNNING) & (problem.sign * (end - now.t) > 0)

        def recorded(now: Progress, _: Node) -> tuple[Progress, _Step]:
            new = advanced(problem, now, lambda p: g.equal(p.steps, now.steps) & goes_on(p))
            changes = each(lambda a, b: ~g.equal(a, b), now.modes, new.modes)
            has_switched = g.any_of([g.reduce_all("any", own) for own in changes])
            # Once it has come to the end, the steps have no length.
            step = _Step(
                new.curve._replace(start=now.t), new.t, new.stiffness, now.modes, has_switched
            )
            return new._replace(tries=g.integer(0)), step

        # Unlike the sizes of the reverse loops around it and inside it.
        size = g.size(f"~{10**6 + self.slopes[0].key % 10**9}")
        done, steps = along(
            recorded, started(self.system, problem), g.tabulate([size], lambda k: k)
        )
        is_short = goes_on(done) & (room < _MOST_STEPS)
        has_failed = (problem.sign * (end - done.t) > 0) | done.is_alone
        nothing = tuple([zeros(x.shape) for x in self.targets])
        back = self._absorbed(_Back(done.t, nothing, last, g.real(math.inf), has_failed))
        back, _ = along(self._through, back, steps, reverse=True)
        results = [is_short, *each(lambda x: x * poison(back.has_failed), back.adjoints)]
        is_short, *results = rows(g.scan(room, [], [], results, g.Control(size=size)), 0)
        return is_short, 3 * room, tuple(results)

    def _absorbed(self, now: _Back) -> _Back:
        """With the cotangents of the outputs that it has come to."""
        count = len(self.cotangents)

        def is_due(carry: tuple[Node, Blocks]) -> Node:
            k = carry[0]
            return (k >= 0) & (self.forward.sign * (g.read(self.times, [k]) - now.t) >= 0)

        def added(carry: tuple[Node, Blocks]) -> tuple[Node, Blocks]:
            return carry[0] - 1, each(g.add, carry[1], rows(self.cotangents, carry[0]))

        output, states = repeat(is_due, added, (now.output, now.adjoints[:count]))
        return now._replace(output=output, adjoints=(*states, *now.adjoints[count:]))

    def _through(self, now: _Back, step: _Step) -> tuple[_Back, Blocks]:
        sign, start = self.forward.sign, step.curve.start
        if self.forward.switches:
            jumped = when(step.has_switched, self._before_switch, (now.adjoints, step))[0]
            now = now._replace(adjoints=jumped)

        def segment(now: _Back) -> _Back:
            due = g.read(self.times, [now.output])
            end = g.select((now.output >= 0) & (sign * (due - start) > 0), due, start)
            problem = self._backward(step, now.t, end)
            first = resting(
                problem, g.ZERO, now.adjoints, problem.slopes(g.ZERO, now.adjoints), now.h
            )
            last = advanced(problem, first._replace(stiffness=step.stiffness), lambda _: g.TRUE)
            return self._absorbed(_Back(end, last.y, now.output, last.h, last.status < 0))

        return repeat(lambda p: ~p.has_failed & ~g.equal(p.t, start), segment, now), ()

    def _backward(self, step: _Step, begin: Node, end: Node) -> Problem:
        """Its time starts at 0, where floats are dense enough for any transient."""
        system, sign, start = self.system, self.forward.sign, step.curve.start
        # At the very ends of a step, the slopes may be those beyond a switch, or infinite.
        low, high = make("minimum", start, step.end), make("maximum", start, step.end)
        margin = make("minimum", 2 * EPSILON * make("maximum", high, -low), (high - low) / 2)

        def point(since: Node) -> tuple[Node, Blocks]:
            t = make("minimum", make("maximum", begin - sign * since, low + margin), high - margin)
            return t, step.curve(t)

        def slopes(since: Node, own: Blocks) -> Blocks:
            t, y = point(since)
            slots = system.time, *system.states, *self.weights
            found = g.replace(self.slopes, dict(zip(slots, (t, *y, *own))))
            return each(lambda x: sign * x, found)

        return self.forward._replace(
            slopes=slopes,
            shifted=lambda since, _, *shifts: shifted(system, *point(since), shifts, sign),
            end=sign * (begin - end),
            sign=g.ONE,
            atols=self.atols,
            most_steps=g.real(math.inf),
            stops=zeros([0]),
            integrals=len(self.targets) - len(system.states),
            may_go_alone=False,
            switches=None,
            size=code_size(self.slopes),
        )

    def _before_switch(self, carry: tuple[Blocks, _Step]) -> tuple[Blocks, _Step]:
        """The transpose of the jump of the sensitivities."""
        (own, step), count, one = carry, len(self.system.states), g.integer(1)
        assert self.forward.switches
        columns = like(self.tangent.states[count:])
        slots = [*columns, *(direction for _, direction in self.tangent.directions)]
        before = like(self.system.states)
        after, _ = self.forward.switches.crossed(step.end, (*before, *columns), step.modes)
        found = pullback(after[count:], [repeated(x, one) for x in own[:count]], slots)
        given = dict(zip(before, step.curve(step.end))) | {x: zeros(x.shape) for x in slots}
        changes = rows(g.replace(found, given), 0)
        return (*changes[:count], *each(g.add, own[count:], changes[count:])), step
