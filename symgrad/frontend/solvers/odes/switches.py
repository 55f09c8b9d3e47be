"""The jumps in a right-hand side, and what they do to sensitivities.

Where `y' = where(t < p, a, b)` switches, the sensitivity in p jumps by `a - b`. In general it jumps
by `(f_before - f_after) * dt`, where `dt` is the tangent of the time at which a *guard*, here
`t - p`, is 0: see `solvers/modes.py`. The kink of `maximum` needs no jump itself, but is a switch
of the sensitivity equations, and so gives one to a second derivative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

from symgrad import graph as g
from symgrad.base.errors import DerivativeError
from symgrad.derive.forward import pushforward
from symgrad.frontend.solvers.modes import SIGNS, STEPPING, HeldModes, is_search
from symgrad.frontend.solvers.odes.blocks import Blocks, each, repeat, zeros
from symgrad.frontend.solvers.odes.system import System, by_columns
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.graph.batching import repeated
from symgrad.routines.matrices import poison

#: What is under these is a matter of floating point, or has a rule for its derivatives.
_SMOOTH = ("shift", Op.STOP, Op.LIMIT)


def _walk(roots: Sequence[Node]) -> list[Node]:
    return g.walk(roots, lambda node: node.op not in _SMOOTH)


def _compared(node: Node) -> tuple[Node, ...]:
    """The two sides of a comparison at which a formula may jump, or nothing."""
    if node.op in SIGNS:
        return node.args[SIGNS[node.op]], g.ZERO
    if node.op not in (Op.LT, Op.LE) or _finds_extremum(node):
        return ()
    is_idle = any(x.op == "shift" or (x.op is Op.CONST and math.isinf(x.value)) for x in node.args)
    return () if is_idle else node.args


def _finds_extremum(node: Node) -> bool:
    """Whether it compares a maximum with its own terms, as `argmax` does. That has no guard."""
    sides = node.args if node.op in (Op.LT, Op.LE, Op.EQ) else ()
    for best, other in zip(map(g.peek, sides), sides[::-1]):
        if best.op in ("maximum", "minimum") and other in best.args and len(best.args) > 2:
            return True
        if best.op is Op.REDUCE and best.kind in ("max", "min"):
            array = g.walk([other], lambda part: bool(part.free))
            if other.free or not set(g.walk([best])).isdisjoint(x for x in array if not x.plain):
                return True
    return False


def refuse_hidden(system: System, moved: Collection[int]) -> None:
    """Raises if a switch that moves with these inputs, or with the state, cannot be followed."""

    def visit(
        roots: Sequence[Node], timed: Sequence[Node], active: Sequence[Node], step: g.Step | None
    ) -> None:
        order = _walk(roots)
        carries = [*zip(step.inputs[: step.carries], step.outputs)] if step else []
        in_time, moving = (g.dependents(order, own, carries) for own in (timed, active))
        for node in filter((in_time & moving).__contains__, order):
            if node.op is Op.SCAN:
                pairs = [*zip(node.step.inputs, node.args[1:])]
                slots = ([slot for slot, x in pairs if x in own] for own in (in_time, moving))
                visit(node.step.outputs, next(slots), next(slots), node.step)
            elif _finds_extremum(node):
                _refuse("by which of several values is the largest or smallest")
            elif node.op is Op.CALL and node.site.routine.only_compares:
                if step or not is_search(node):
                    _refuse(f"by np.{node.site.name}")
            elif step and (_compared(node) or node.op in STEPPING):
                _refuse("inside a loop")

    active = [*system.states, *(system.inputs[k] for k in moved)]
    visit(system.slopes, [system.time, *system.states], active, None)


def _refuse(how: str) -> None:
    raise DerivativeError(
        f"The right-hand side of a differential equation, or its derivative, switches {how}, at "
        "a time that moves with what the derivative is by. Write the switch with np.where or "
        "np.maximum of two values, or end the solve there with an event and start another."
    )


class Switches(HeldModes):
    """Those of a system. All is in its inputs, and in the `modes`."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.system = system
        order = _walk(system.slopes)
        self._moving = g.dependents(order, [system.time, *system.states])
        if system.parent is None:
            # Only derivatives need the others. With these, no step passes over a dose.
            self._moving -= g.dependents(order, system.states)
        self._pairs = {frozenset(_compared(node)) for node in order if node in self._moving}
        held = functools.partial(g.rewrite, rule=self._held, enter=lambda n: n.op not in _SMOOTH)
        # Those that only the highest derivatives have come last.
        held((system.parent or system).slopes)
        self._jumping = len(self.modes)
        self._slopes = held(system.slopes)
        self._live: list[Node] = []
        for target in self.targets:
            self._live += g.replace([target], dict(zip(self.modes, self._live)))

    def _held(self, old: Node, new: Node) -> Node | None:
        op, args = new.op, new.args
        if old not in self._moving or op is not old.op:
            return None
        if op is Op.EQ and frozenset(old.args) in self._pairs:
            return g.equal(self._side(*args), 0.0)
        if _compared(old):
            return self._at_side(new, *_compared(new))
        return self._at_step(new)

    def at(self, t: Node, states: Blocks) -> Blocks:
        return self.system.at(self._live, t, states)

    def differ(self, t: Node, states: Blocks, modes: Blocks) -> Node:
        return _anywhere(each(lambda a, b: ~g.equal(a, b), self.at(t, states), modes))

    def strays(self, t: Node, states: Blocks, modes: Blocks) -> Node:
        """Whether the point is beyond a switch at which something would jump."""
        own = self.at(t, states)[: self._jumping]
        return _anywhere(each(lambda a, b: ~g.equal(a, b), own, modes))

    def crossed(self, t: Node, states: Blocks, modes: Blocks) -> tuple[Blocks, Blocks]:
        """The states and modes beyond the switches at a point, which are taken one at a time.

        The states may be those of one of the system's parents.
        """
        system = self.system
        while len(system.states) > len(states):
            assert system.parent
            system = system.parent
        following, guard = self._next_modes()
        jumps = self._jumps(system, following, guard)
        formulas = [*each(g.add, system.states, jumps), *following]
        is_left = _anywhere(each(lambda a, b: ~g.equal(a, b), self.targets, self.modes))

        def at(own: Sequence[Node], carry: tuple[Blocks, Blocks]) -> list[Node]:
            slots = system.time, *system.states, *self.modes
            return g.replace(own, dict(zip(slots, (t, *carry[0], *carry[1]))))

        def step(carry: tuple[Blocks, Blocks]) -> tuple[Blocks, Blocks]:
            found = at(formulas, carry)
            return tuple(found[: len(states)]), tuple(found[len(states) :])

        return repeat(lambda carry: at([is_left], carry)[0], step, (states, modes))

    def _next_modes(self) -> tuple[list[Node], Node]:
        """The modes once the first that is wrong has changed, and the guard of that one."""
        following: list[Node] = []
        is_taken, terms = g.FALSE, []
        for mode, guard, target in zip(self.modes, self.guards, self.targets):
            place = g.flat_position(g.axes(mode.shape), mode.shape)
            is_wrong, count = ~g.equal(g.element(mode), g.element(target)), g.volume(mode.shape)
            first = g.reduce_all("min", g.select(is_wrong, place, count))
            is_chosen = ~is_taken & g.equal(place, first)
            is_taken |= first < count
            terms.append(g.reduce_all("sum", g.select(is_chosen, g.element(guard), g.ZERO)))
            # A guard that jumps with an inner switch changes its mode in the same instant.
            moved, new = g.replace([guard, target], dict(zip(self.modes, following)))
            before, after = g.element(guard), g.element(moved)
            has_jumped = g.FALSE if moved is guard else (before < after) | (after < before)
            value = g.select(is_chosen | has_jumped, g.element(new), g.element(mode))
            following.append(g.build(mode.shape, value))
        return following, g.add_all(terms)

    def _jumps(self, system: System, following: Sequence[Node], guard: Node) -> Blocks:
        parent = system.parent
        if parent is None:
            return (zeros(system.states[0].shape),)
        t, states, count = parent.time, parent.states, len(parent.states)
        jumps, before = self._jumps(parent, following, guard), self._slopes[:count]
        beyond = dict(zip([*states, *self.modes], [*each(g.add, states, jumps), *following]))
        after = g.replace(before, beyond)
        rate, next_rate = (
            pushforward([guard], [t, *states], [g.ONE, *f])[0] for f in (before, after)
        )

        columns, width = system.states[count:], system.states[-1].shape[0]
        moved = [parent.inputs[k] for k, _ in system.directions]
        directions = [own for _, own in system.directions]
        [shift] = by_columns([guard], [*states, *moved], [*columns, *directions], width)
        # A solution that is pushed back from both sides slides along the switch, in neither mode.
        sliding = poison(rate * next_rate < 0)
        is_flat = ~(make("abs", g.element(shift) / rate) < math.inf)
        dt = g.build([width], g.select(is_flat, g.ZERO, -g.element(shift) / rate) * sliding)

        def times_dt(blocks: Sequence[Node]) -> Blocks:
            wide = [repeated(block, width) for block in blocks]
            first = g.read(dt, g.axes([width]))
            return tuple([g.build(x.shape, g.element(x) * first) for x in wide])

        own = times_dt(each(g.sub, before, after))
        if parent.parent:
            on_switch = each(g.add, columns, times_dt(before))
            tangents = [dt, *on_switch, *directions]
            own = each(g.add, own, by_columns(jumps, [t, *states, *moved], tangents, width))
        return (*jumps, *own)


def _anywhere(conditions: Sequence[Node]) -> Node:
    return g.any_of([g.reduce_all("any", condition) for condition in conditions])
