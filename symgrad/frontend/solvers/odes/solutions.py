"""The way in: from code on Arrays to a system, and from that to all that a solve reports."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import ShapeError, UnsupportedError
from symgrad.derive.defined import closure
from symgrad.frontend.array import Array
from symgrad.frontend.solvers.implicit import prepared, real_node, root_node
from symgrad.frontend.solvers.odes.events import EventSearch, Found
from symgrad.frontend.solvers.odes.flow import Flow
from symgrad.frontend.solvers.odes.grid import AtSteps, takes_scipys_steps
from symgrad.frontend.solvers.odes.matrices import narrow_band
from symgrad.frontend.solvers.odes.system import END, STATE, TIME, System
from symgrad.functions import make
from symgrad.functions.marks import rarely
from symgrad.graph import Node
from symgrad.graph.companions import stopped
from symgrad.graph.fitting import Fit, spread
from symgrad.rewrite.requirements import discharge
from symgrad.rewrite.stable import stabilise

#: SciPy's names, and the method for each.
METHODS = {name: name for name in ("RK23", "RK45", "DOP853", "Radau")}
METHODS |= {"BDF": "Radau", "LSODA": "auto"}
#: One search keeps so many times of each event, and serves whatever asks for no more.
_KEPT = 8

#: How many there are; the times and states of the first so many; and those of the last.
Points = tuple[Node, Callable[[Any], tuple[Array, Array]], Callable[[], tuple[Array, Array]]]


def method_name(text: str) -> str | None:
    """Of a name, or of one of SciPy's classes as text."""
    name = re.sub(r"^<class 'scipy\.[\w.]*\.(\w+)'>$", r"\1", text)
    return name if name in METHODS else None


@dataclass(frozen=True)
class Hints:
    """For the pattern of the Jacobian: the values of inputs that hardly change, and the user's."""

    known: Callable[[], Mapping[Node, Any]] = dict
    pattern: Any = None


@dataclass(frozen=True)
class InitialValueProblem:
    system: System
    operands: tuple[Node, ...]
    #: Whether the user's code checks anything. Where a check fails the slopes are NaN.
    has_checks: bool = False

    def flow(self, times: Node, end: Node | None = None) -> list[Node]:
        operands = list(self.operands)
        operands[END] = end or operands[END]
        return g.call(Flow(dataclasses.replace(self.system, events=())), [times, *operands])

    def at(self, formulas: Sequence[Node], times: Node, states: Node) -> list[Node]:
        """Formulas of the system at each of some points."""
        given = list(self.operands)
        given[TIME], given[STATE] = (g.placeholder(g.REAL, x.shape[1:]) for x in (times, states))
        rows = {given[TIME]: times, given[STATE]: states}
        return g.batch(self.system.given(formulas, given), rows, times.shape[0])

    def anywhere(self, times: Node) -> Node:
        """The states at an array of any times."""
        system = dataclasses.replace(self.system, events=(), is_ordered=False)
        states = g.call(Flow(system), [g.ravel(times), *self.operands])[-1]
        shape = (*times.shape, states.shape[1])
        *at, i = g.axes(shape)
        return g.build(shape, g.read(states, [g.flat_position(at, times.shape), i]))


def _number(value: Any, what: str) -> Node:
    node = real_node(value)
    if g.fixed(g.volume(node.shape)) != 1:
        raise ShapeError(f"{what} must be one number, but has shape {g.shape_text(node.shape)}.")
    return g.element(node)


def _like_state(value: Node, shape: g.Shape, what: str) -> Node:
    fit = Fit(f"{what}, for a state of shape {g.shape_text(shape)}", value)
    fit.broadcast_to(value.shape, shape)
    return fit.tabulate(shape, lambda *at: spread(value, at))


def problem(
    method: str,
    slopes: Any,
    events: Any,
    t0: Any,
    end: Any,
    y0: Any,
    *settings: Any,
    hints: Hints = Hints(),
) -> InitialValueProblem:
    """The settings are rtol, atol, the first step or 0, the longest step, the most steps to an
    output, and the times at which a step must end."""
    y0 = real_node(y0)
    t, y = g.placeholder(g.REAL, ()), g.placeholder(g.REAL, y0.shape)
    with limits.inside_scan():
        own = real_node(slopes(Array(t), Array(y)))
        signs = [_number(x, "An event") for x in (events(Array(t), Array(y)) if events else ())]
    start, end = (_number(x, "Each end of the span of time") for x in (t0, end))
    return problem_in(
        method, t, y, [own, *signs], start, end, y0, *map(real_node, settings), hints=hints
    )


def problem_in(
    method: str,
    t: Node,
    y: Node,
    formulas: Sequence[Node],
    start: Node,
    end: Node,
    *given: Node,
    names: tuple[str, ...] = (),
    hints: Hints = Hints(),
) -> InitialValueProblem:
    """`problem`, for slopes and events that are formulas in two placeholders."""
    y0, rtol, atol, *lengths, stops = given
    slopes = _like_state(formulas[0], y.shape, "What the right-hand side returns")
    if any(node.op == "dirac" for node in g.walk([slopes])):
        raise UnsupportedError(
            "A differential equation has a DiracDelta. Solve up to the impulse, and start again "
            "from the state after it."
        )
    formulas, checks = discharge([slopes, *formulas[1:]])
    failed = rarely(g.any_of([check.failed for check in checks])) if checks else g.FALSE
    formulas[0] = g.build(y.shape, g.select(failed, g.real(math.nan), g.element(formulas[0])))
    settings = [g.stop(g.reduce_all("min", rtol)), *lengths]
    first = [
        start,
        end,
        *settings,
        stopped(g.ravel(stops)),
        y0,
        stopped(_like_state(atol, y.shape, "atol")),
    ]
    slots = [g.placeholder(g.REAL, x.shape) for x in first]
    slots[TIME], slots[STATE] = t, y
    method, formulas = METHODS[method], prepared([t, y], formulas)

    band = (
        narrow_band(formulas[0], y, hints.known(), hints.pattern)
        if method in ("Radau", "auto")
        else None
    )
    orders = [g.data(band[0]), g.data(band[0].argsort())] if band else []
    slots += [g.placeholder(g.INT, x.shape) for x in orders]
    inputs, outputs, parameters = closure(slots, formulas)
    own, *signs = stabilise(outputs)
    system = System(method, inputs, (STATE,), (own,), tuple(signs), band and (len(first), band[1]))
    system = dataclasses.replace(system, names=names)
    return InitialValueProblem(system, (*first, *orders, *parameters), bool(checks))


def solve(
    ivp: InitialValueProblem, times: Any, directions: Sequence[int], terminal: Sequence[int]
) -> Solution:
    own = g.build([0], g.ZERO) if times is None else real_node(times)
    return Solution(ivp, own, tuple(directions), tuple(terminal))


class _Search(NamedTuple):
    status: Node
    counts: Node
    cause: Node
    end: Node
    state: Node
    steps: Node
    #: For each event: how often it has happened, when, and the states then.
    events: list[Sequence[Node]]


class Solution:
    """Whatever of this is not used is not computed."""

    def __init__(
        self,
        ivp: InitialValueProblem,
        times: Node,
        directions: tuple[int, ...],
        terminal: tuple[int, ...],
    ) -> None:
        self.ivp, self.times, self.directions, self.terminal = ivp, times, directions, terminal
        self.start, self.end = ivp.operands[TIME], ivp.operands[END]
        # The last time is the end, so that a failure after all the others is seen.
        [count] = times.shape
        last = lambda k: g.select(k < count, g.read(times, [k]), self.end)
        self.whole = ivp.flow(g.tabulate([count + 1], last))

    def _search(self, length: int = 0) -> _Search:
        room = g.build([max(length + 1, _KEPT)], g.ZERO)
        routine = EventSearch(self.ivp.system, self.directions, self.terminal)
        found = g.call(routine, [room, *self.ivp.operands])
        events = [found[k : k + 3] for k in range(6, len(found), 3)]
        return _Search._make([*found[:6], events])

    def may_raise(self) -> bool:
        return self.ivp.has_checks

    def count_asked(self) -> Node:
        return self.times.shape[0]

    def status(self) -> Array:
        """1 if an event has ended it, and negative for a failure."""
        if not self.terminal:
            return Array(self.whole[0])
        found = self._search()
        return Array(g.select(found.cause < 0, found.status, 1))

    def counts(self) -> list[Array]:
        """The steps, calls and Jacobians up to each of the times, and last up to the end."""
        own = Array(self._search().counts)[None] if self.terminal else Array(self.whole[1])
        return [own[:, k] for k in range(3)]

    def last_time(self) -> Array:
        return self._last[0]

    def around_end(self) -> list[tuple[Array, Array]]:
        """The last point, and one a little further."""
        t, y = (Array(stopped(x._node)) for x in self._last)
        h = 1e-7 * Array(g.stop(self.end - self.start))
        [slopes] = self.ivp.at(self.ivp.system.slopes, t[None]._node, y[None]._node)
        return [(t, y), (t + h, y + h * Array(stopped(slopes))[0])]

    def _on_events(self, times: Node, states: Node, causes: Node) -> tuple[Array, Array]:
        """Points that a search has found, with derivatives. A cause of -1 is the end."""
        unknown, k = g.placeholder(g.REAL, times.shape), g.axes(times.shape)[0]
        has_failed, end = self._search().status < 0, g.stop(g.read(times, [times.shape[0] - 1]))
        values = self.ivp.at(self.ivp.system.events, unknown, self.ivp.flow(unknown, end)[-1])
        residual = g.element(unknown) - self.end
        for number, value in enumerate(values):
            residual = g.select(g.equal(g.element(causes), number), g.read(value, [k]), residual)
        radius = g.select(has_failed, -1.0, make("abs", end - self.start) + 1)
        roots = root_node(unknown, g.build(times.shape, residual), times, radius)
        [times] = g.call(Found(), [times, roots])
        [states] = g.call(Found(), [states, self.ivp.flow(times, end)[-1]])
        return Array(times), Array(states)

    @functools.cached_property
    def _last(self) -> tuple[Array, Array]:
        if not any(self.terminal):
            return Array(self.whole[3]), Array(self.whole[-1])[-1]
        found = self._search()
        t, y = self._on_events(
            *(Array(x)[None]._node for x in (found.end, found.state, found.cause))
        )
        return t[0], y[0]

    def events(self, number: int) -> Points:
        count = self._search().events[number][0]

        def points(n: int, place: Callable[[Node], Node]) -> tuple[Array, Array]:
            _, times, states = self._search(n).events[number]
            at = Array(g.tabulate([n], lambda k: g.pos(g.imin(place(k), count - 1))))._node
            pick = lambda x: g.tabulate(
                (n, *x.shape[1:]), lambda k, *rest: g.read(x, [g.read(at, [k]), *rest])
            )
            return self._on_events(pick(times), pick(states), g.build([n], g.integer(number)))

        def first(n: int) -> tuple[Array, Array]:
            if not n:  # As in SciPy, no states have no second axis either.
                return Array(g.build([0], g.ZERO)), Array(g.build([0], g.ZERO))
            if n == self.terminal[number] == 1:
                return self._last[0][None], self._last[1][None]
            return points(n, lambda k: k)

        def last() -> tuple[Array, Array]:
            if self.terminal[number] == 1:
                return self._last
            t, y = points(1, lambda _: g.integer(_KEPT - 1))
            return t[0], y[0]

        return count, first, last

    def steps(self, place: str) -> Points:
        count = g.imax(g.read(self._search().counts, [0]), g.integer(1)) + 1
        is_scipys = takes_scipys_steps(self.ivp.system)

        def first(n: int) -> tuple[Array, Array]:
            ends, (t, y), [k] = self._search(n).steps, self._last, g.axes(g.as_shape([n]))
            ends = ends if is_scipys else stopped(ends)
            inner = g.select(k < count - 1, g.read(ends, [k - 1]), t._node)
            times = g.build([n], g.select(k > 0, inner, self.start))
            # The same steps as the search took, so that each time is the end of one.
            states = self.ivp.flow(times)[-1]
            last = g.read(y._node, g.axes(states.shape)[1:])
            states = g.build(states.shape, g.select(k < count - 1, g.element(states), last))
            if not is_scipys:
                times, states = g.call(AtSteps(place), [times, states, count])
            return Array(times), Array(states)

        return count, first, lambda: self._last

    def outputs(self) -> Points:
        """At the times that were asked for. `first(None)` has them all, with NaN if not reached."""
        [length], [k], reached = self.times.shape, g.axes(self.times.shape), self.whole[2]
        states = self.whole[-1]
        if any(self.terminal):
            end, sign = self._search().end, self.end - self.start
            is_reached = (end - g.element(self.times)) * sign >= 0
            reached = g.reduce_all("sum", g.to_int(is_reached))
            times = g.build([length], g.select(is_reached, g.element(self.times), g.stop(end)))
            states = self.ivp.flow(times)[-1]
        count, i = g.imin(reached, length), g.axes(states.shape)[1]
        # A factor, since a select would have slope 0.
        entry = g.read(states, [k, i]) * g.select(k < count, g.ONE, g.real(math.nan))
        t, y = Array(self.times), Array(g.build((length, states.shape[1]), entry))

        def first(n: int | None) -> tuple[Array, Array]:
            return (t, y) if n is None else (t[:n], Array(states)[:n])

        return (
            count,
            first,
            lambda: (Array(g.row(t._node, count - 1)), Array(g.row(states, count - 1))),
        )

    def dense(self, times: Any) -> Array:
        states = Array(self.ivp.anywhere(real_node(times)))
        return states.transpose(-1, *range(states.ndim - 1))
