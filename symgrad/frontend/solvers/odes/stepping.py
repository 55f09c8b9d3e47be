"""Adaptive steps. An explicit method takes SciPy's own, unless there are derivatives to control."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from symgrad import graph as g
from symgrad.frontend.solvers.iterating import finite
from symgrad.frontend.solvers.odes import explicit, radau
from symgrad.frontend.solvers.odes.blocks import (
    TINY,
    Blocks,
    chosen,
    code_size,
    each,
    first_time,
    repeat,
    when,
    zeros,
)
from symgrad.frontend.solvers.odes.matrices import shifted
from symgrad.frontend.solvers.odes.steps import (
    FINISHED,
    RUNNING,
    STEP_TOO_SMALL,
    TOO_MANY_STEPS,
    Attempt,
    Curve,
    Problem,
    Progress,
    scales,
    squared_norm,
)
from symgrad.frontend.solvers.odes.switches import Switches
from symgrad.frontend.solvers.odes.system import (
    END,
    FIRST_STEP,
    LONGEST_STEP,
    MOST_STEPS,
    RTOL,
    STOPS,
    System,
)
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
#: "auto" turns to Radau at this `stiffness`, unless it is within so many steps of the end.
_STIFF, _FEW_STEPS = 15, 50
#: Across a jump, the true error can be so many times its estimate.
_AT_JUMP = 256.0


def problem_of(system: System, switches: Switches | None = None) -> Problem:
    """In the system's own inputs."""
    own = system.inputs
    switches = switches or Switches(system)
    return Problem(
        system.method,
        functools.partial(_slopes, system),
        lambda t, y, *shifts: shifted(system, t, y, shifts),
        own[END],
        g.select(own[END] < system.time, -g.ONE, g.ONE),
        make("maximum", own[RTOL], 100 * EPSILON),
        system.atols,
        own[LONGEST_STEP],
        own[MOST_STEPS],
        own[STOPS],
        may_go_alone=system.parent is not None,
        switches=switches if switches.modes else None,
        size=code_size(system.slopes),
    )


def _slopes(system: System, t: Node, y: Blocks) -> Blocks:
    return system.at(system.slopes, t, y)


def started(system: System, problem: Problem) -> Progress:
    t, y, given = system.time, system.states, system.inputs[FIRST_STEP]
    # A slope such as that of sqrt(y) at 0 is inf*0 here alone, and one point does not count.
    f = (system.slopes[0], *each(finite, system.slopes[1:]))
    return resting(problem, t, y, f, g.select(given > 0, given, _first_step(problem, t, y, f)))


def resting(problem: Problem, t: Node, y: Blocks, f: Blocks, h: Node) -> Progress:
    """Before any step."""
    count = 3 if problem.method == "Radau" else len(_tableau(problem).terms)
    curve = Curve(t, g.ONE, y, (tuple([zeros(block.shape) for block in y]),) * count)
    is_lost = g.isnan(problem.end - t) | g.equal(make("abs", t), float("inf"))
    status = g.select(g.equal(t, problem.end), FINISHED, g.select(is_lost, STEP_TOO_SMALL, RUNNING))
    modes, none = problem.switches.at(t, y) if problem.switches else (), g.integer(0)
    flags = g.FALSE, none, g.FALSE
    return Progress(t, y, f, h, curve, status, none, none, *flags, modes, g.integer(2), none)


def _tableau(problem: Problem) -> explicit.Tableau:
    return explicit.tableau("RK45" if problem.method == "auto" else problem.method)


def _first_step(problem: Problem, t: Node, y: Blocks, f: Blocks) -> Node:
    """Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4."""
    span, units = make("abs", problem.end - t), scales(problem, y, y)
    power = 4 if problem.method == "Radau" else _tableau(problem).power

    def norm(blocks: Blocks) -> Node:
        return make("sqrt", squared_norm(blocks[:1], units, g.FALSE))

    size, speed = norm(y), norm(f)
    probe = make(
        "minimum", g.select((size < 1e-5) | (speed < 1e-5), 1e-6, size / speed / 100), span
    )
    h = problem.sign * probe
    later = problem.slopes(t + h, each(lambda y, f: y + h * f, y, f))
    change = make("fmax", speed, norm(each(g.sub, later, f)) / probe)
    slow = make("maximum", 1e-6, probe / 1000)
    guess = g.select(change <= 1e-15, slow, make("pow", 0.01 / change, 1 / power))
    return make("minimum", 100 * probe, guess)


def advanced(problem: Problem, now: Progress, goes_on: Callable[[Progress], Node]) -> Progress:
    """After as many steps as that asks for, or at the end, or where it fails."""

    def run(now: Progress, method: str, applies: Callable[[Progress], Node]) -> Progress:
        step = functools.partial(_tried, problem, method)
        return repeat(lambda p: g.equal(p.status, RUNNING) & goes_on(p) & applies(p), step, now)

    if problem.method != "auto":
        return run(now, problem.method, lambda _: g.TRUE)
    return run(run(now, "RK45", lambda p: p.stiffness < _STIFF), "Radau", lambda _: g.TRUE)


def stepped(problem: Problem, now: Progress) -> Progress:
    """After one more step."""
    return advanced(
        problem, now._replace(tries=g.integer(0)), lambda p: g.equal(p.steps, now.steps)
    )


def _tried(problem: Problem, method: str, now: Progress) -> Progress:
    least = 10 * EPSILON * make("abs", now.t) + TINY
    h = make("minimum", now.h, problem.longest_step)
    h, goal = g.select(h > least, h, least), problem.end
    if g.fixed(problem.stops.shape[0]) != 0:
        stop = problem.sign * g.element(problem.stops)
        ahead = g.reduce_all("min", g.select(stop > problem.sign * now.t, stop, math.inf))
        goal = problem.sign * make("minimum", ahead, problem.sign * goal)
    left = problem.sign * (goal - now.t)
    end = g.select(h >= left, goal, now.t + problem.sign * h)
    attempt = radau.attempt if method == "Radau" else functools.partial(explicit.attempt, method)
    new: Attempt = attempt(problem, now, end)

    error, crosses = new.error, g.FALSE
    if problem.switches:
        is_unseen = ~now.is_alone & new.strays & ~problem.switches.strays(end, new.y, now.modes)
        new = _straight(problem, now, end, new, is_unseen)
        error = new.error
        crosses = ~now.is_alone & problem.switches.differ(end, new.y, now.modes)
        # The shortest steps must get across, whatever the tolerance.
        error *= g.select(crosses, g.select(h > 1000 * least, _AT_JUMP, 1e-30), g.ONE)
    is_good = error < 1
    factor = _SAFETY * make("pow", error, -1 / new.power)
    longer = make("minimum", factor, g.select(now.was_rejected, 1.0, _MOST_FACTOR))
    shorter = g.select((factor > _LEAST_FACTOR) & ~crosses, factor, _LEAST_FACTOR)
    following = make("abs", end - now.t) * g.select(is_good, longer, shorter)
    following = g.select(is_good & (h >= left), make("maximum", following, h), following)

    # Where the steps get too small, it tries the implicit method, and then without derivatives.
    is_stuck, stiffness, is_alone = ~is_good & (following < least), now.stiffness, now.is_alone
    following = g.select(is_stuck, 100 * least, following)
    if problem.method == "auto" and method != "Radau":
        is_stiff = new.looks_stiff & (left > _FEW_STEPS * h)
        stiffness = g.select(is_good, g.pos(stiffness + g.select(is_stiff, 1, -1)), stiffness)
        is_stuck, stiffness = g.FALSE, g.select(is_stuck, _STIFF, stiffness)
    elif problem.may_go_alone:
        is_stuck, is_alone = is_stuck & is_alone, is_stuck | is_alone

    status = g.select(g.to_real(now.tries + 1) >= problem.most_steps, TOO_MANY_STEPS, RUNNING)
    after = Progress(
        g.select(is_good, end, now.t),
        chosen(is_good, new.y, now.y),
        chosen(is_good, new.f, now.f),
        following,
        Curve(now.t, end - now.t, now.y, new.terms),
        g.select(is_stuck, STEP_TOO_SMALL, status),
        now.steps + g.to_int(is_good),
        now.tries + 1,
        ~is_good,
        stiffness,
        is_alone,
        now.modes,
        now.calls + new.calls,
        now.jacobians + int(method == "Radau"),
    )
    if problem.switches:
        after = _switched(problem, problem.switches, after, is_good & crosses)
    return after._replace(status=g.select(g.equal(after.t, problem.end), FINISHED, after.status))


def _straight(problem: Problem, now: Progress, end: Node, new: Attempt, wanted: Node) -> Attempt:
    """Euler's step instead, which cannot cross a switch and come back, as stages do that slide."""
    change = each(lambda f: (end - now.t) * f, now.f)
    y = each(g.add, now.y, change)
    gap = squared_norm(each(g.sub, y, new.y), scales(problem, now.y, y), g.FALSE)
    error = g.select(wanted, make("maximum", new.error, make("sqrt", gap)), new.error)
    line = [change, *[tuple([zeros(x.shape) for x in y])] * len(new.terms)]
    terms = tuple([chosen(wanted, *pair) for pair in zip(line, new.terms)])
    return new._replace(y=chosen(wanted, y, new.y), terms=terms, error=error)


def _switched(problem: Problem, switches: Switches, now: Progress, crosses: Node) -> Progress:
    """The step ends at its first switch instead, and the sensitivities jump."""

    def step(carry: tuple[Node, Curve, Blocks, Blocks, Blocks]) -> tuple:
        end, curve, last, _, modes = carry
        t = first_time(lambda t: switches.differ(t, curve(t), modes), curve.start, end, g.TRUE)
        y, modes = switches.crossed(t, chosen(g.equal(t, end), last, curve(t)), modes)
        f = problem.slopes(t, y)
        return t, curve, y, (f[0], *each(finite, f[1:])), modes

    t, _, y, f, modes = when(crosses, step, (now.t, now.curve, now.y, now.f, now.modes))
    return now._replace(t=t, y=y, f=f, modes=modes)
