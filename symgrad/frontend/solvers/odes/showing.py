"""Solves as `formula()` shows them: functions of the time, and the equations that define those."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from symgrad import graph as g
from symgrad.frontend.solvers.odes.events import EventSearch, Found
from symgrad.frontend.solvers.odes.flow import AdjointFlow, Flow
from symgrad.frontend.solvers.odes.switches import Switches
from symgrad.frontend.solvers.odes.system import ATOL, STATE, TIME, System
from symgrad.graph import Node, Op
from symgrad.show.formula import Head, Label, Line, Sheet
from symgrad.show.notation import Notation

_JUMPS = "Where a slope switches, its sensitivities jump: by the slope before, less that after, "
_JUMPS += "times the derivative of the time of the switch."
#: The results of a search for events, after its status.
_SEARCHED = {
    1: ("work", "the number of steps, calls and Jacobians"),
    2: ("event", "the number of the event that ends the solve, or -1"),
    3: ("t_end", "the time at which the solve ends"),
    4: ("y_end", "the state at which the solve ends"),
    5: ("t_steps", "where the solver's steps end"),
    6: ("count", "how often event {} happens"),
    7: ("t_events", "when event {} happens"),
    8: ("y_events", "the state when event {} happens"),
}
#: Up to so many columns of sensitivities get a name each.
_MOST_NAMED = 16


def has_solves(roots: Sequence[Node]) -> bool:
    return any(_is_shown(node, EventSearch) for node in g.walk(roots))


def _is_shown(node: Node, *others: type) -> bool:
    is_call = node.op is Op.CALL and not node.site.rank
    return is_call and isinstance(node.site.routine, (Flow, AdjointFlow, *others))


class Equations:
    """`roots` are the results without their solves, followed by the sides of the equations."""

    def __init__(self, roots: Sequence[Node], names: Mapping[Node, str], heads: Sequence[Head]):
        self.names, self.heads, self.notes = dict(names), list(heads), list[str]()
        self._count, self._sides = len(roots), list[Node]()
        self._used = {*names.values(), *(head.of.name for head in heads)}
        self._used |= {node.label for node in g.walk(roots) if node.op is Op.NAME}
        self._time: Node | None = None
        #: For each solve, by its inputs that matter: the variable that stands for each state.
        self._states: dict[tuple[object, ...], list[Node]] = {}
        self._starts: dict[Node, str] = {}
        self._found, self._explained = dict[Node, Node](), dict[Node, str]()
        self.roots = [*self._without_solves(roots), *self._sides]
        self.notes += filter(None, map(self._explained.get, g.walk(self.roots)))

    def sheet(self, roots: Sequence[Node]) -> Sheet:
        return _WithEquations(self._count, roots, self.heads, self.names)

    def _without_solves(self, roots: Sequence[Node]) -> list[Node]:
        def rule(node: Node) -> Node:
            if node.op is Op.RESULT and node.args[0].op is Op.CALL and not node.args[0].site.rank:
                node = self._of_events(node, node.args[0])
            if node.op is not Op.RESULT or not _is_shown(call := node.args[0]):
                return node
            routine = call.site.routine
            if isinstance(routine, AdjointFlow):
                return self._without_solves([routine.by_sensitivities(call.args)[node.number]])[0]
            assert isinstance(routine, Flow)
            times, *given = call.args
            count = times.shape[0]
            if node.number < 4:  # On paper it never fails.
                return [g.integer(0), node, count, g.read(times, [count - 1])][node.number]
            state = self._variables(routine.system, given)[node.number - 4]
            k, *at = g.axes(node.shape)
            return g.build(node.shape, self._at(g.read(state, at), g.peek(g.read(times, [k]))))

        return g.transform(roots, rule, in_steps=False)

    def _of_events(self, result: Node, call: Node) -> Node:
        """What a search for events finds is a variable, which a note explains."""
        routine = call.site.routine
        if isinstance(routine, Found):
            return call.args[len(result.shape) - 1]
        if routine.passes_through and not set(self._found.values()).isdisjoint(
            g.walk(call.args[:1])
        ):
            return call.args[0]
        if not isinstance(routine, EventSearch) or not result.number:
            return g.integer(0) if isinstance(routine, EventSearch) else result
        if result not in self._found:
            event, kind = divmod(result.number - 6, 3)
            name, text = _SEARCHED[result.number if event < 0 else 6 + kind]
            self._found[result] = own = self._new(name, result.shape, result.dtype)
            self._explained[own] = f"{self.names[own]} is {text.format(event)}."
        return self._found[result]

    def _at(self, entry: Node, time: Node) -> Node:
        def rule(old: Node, _: Node) -> Node | None:
            variable, *at = old.args if old.op is Op.READ else [old]
            if variable.op is not Op.INPUT:
                return None
            return g.intern(Op.AT, (time, *at), self.names[variable], g.REAL)

        inlined = g.transform([entry], g.peek)
        return g.rewrite(inlined, rule, enter=lambda node: node.op is not Op.READ)[0]

    def _new(self, stem: str, shape: g.Shape, dtype: g.DType = g.REAL) -> Node:
        names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
        self.names[node := g.placeholder(dtype, shape)] = next(
            name for name in names if name not in self._used
        )
        self._used.add(self.names[node])
        return node

    def _variables(self, system: System, given: Sequence[Node]) -> list[Node]:
        given = given[: len(system.inputs)]
        atols = [k + 1 for k in system.places]
        key: tuple[object, ...] = system.slopes, given[TIME], given[STATE]
        key += tuple([x for k, x in enumerate(given) if k > ATOL and k not in atols])
        if key in self._states:
            return self._states[key]
        if self._time is None:
            # An input may have its name, if that only says when.
            name = system.names[0] if system.names else "t"
            is_taken = any(self.names.get(x) == name for x in g.walk([given[TIME], *given[STATE:]]))
            self._time = self._new("tau" if is_taken else name, ())
            self.names[self._time] = self.names[self._time] if is_taken else name
        states = [*self._variables(system.parent, given)] if system.parent else []
        old, unknowns = len(states), list[list[tuple[Node, tuple[int, ...]]]]()
        for k in system.places[old:]:
            unknowns.append(own := self._unknowns(system, given[k].shape))
            states.append(_joined([node for node, _ in own], given[k].shape))
        values = {TIME: self._time, **dict(zip(system.places, states))}
        slopes = system.given(system.slopes, [values.get(k, x) for k, x in enumerate(given)])
        start = self._start(given[TIME])
        for own, k, slope in zip(unknowns, system.places[old:], slopes[old:]):
            for node, at in own:
                name, rank = self.names[node], len(node.shape)
                sides = self._without_solves([_part(slope, at), _part(given[k], at)])
                self._sides += sides
                by = Label(self.names[self._time], 0)
                self.heads += [
                    Head(Label(name, rank), (by,)),
                    Head(Label(f"{name}({start})", rank)),
                ]
        if system.parent and Switches(system).modes and _JUMPS not in self.notes:
            self.notes.append(_JUMPS)
        self._states[key] = states
        return states

    def _start(self, time: Node) -> str:
        if time.op is Op.CONST or time in self.names:
            return self.names.get(time) or repr(time.value).removesuffix(".0")
        if time not in self._starts:
            self._starts[time] = self.names[self._new("t0", ())]
            self.heads.append(Head(Label(self._starts[time], 0)))
            self._sides.append(time)
        return self._starts[time]

    def _unknowns(self, system: System, shape: g.Shape) -> list[tuple[Node, tuple[int, ...]]]:
        """The variables of one state, each with its place in that."""
        columns = [g.fixed(n) or _MOST_NAMED + 1 for n in shape[:-1]]
        if g.volume(g.as_shape(columns)).literal > _MOST_NAMED:
            return [(self._new("S", shape), ())]
        found, is_one = [], g.fixed(shape[-1]) == 1
        for at in itertools.product(*map(range, columns)):
            stem = "s" * len(at) + "".join([str(k + 1) for k, n in zip(at, columns) if n > 1])
            if not system.names and not is_one:
                found.append((self._new(stem or "y", shape[-1:]), at))
            for k, name in enumerate(system.names[1:] or "y" * is_one):
                own = f"{stem}_{name}" if stem and not is_one else stem or name
                found.append((self._new(own, ()), (*at, k)))
        return found


def _part(array: Node, at: Sequence[int]) -> Node:
    for k in at:
        array = g.row(array, k)
    return g.transform([array], g.peek)[0]


def _joined(parts: Sequence[Node], shape: g.Shape) -> Node:
    """The array whose leading axes go through the parts."""
    at = g.axes(shape)
    lead = len(shape) - len(parts[0].shape)
    items = [g.read(part, at[lead:]) for part in parts]
    for axis, length in reversed(list(zip(at[:lead], shape))):
        n = length.literal
        items = [g.choose(axis, items[k : k + n]) for k in range(0, len(items), n)]
    return g.build(shape, items[0])


class _WithEquations(Sheet):
    """All but the first results are definitions."""

    def __init__(
        self, count: int, roots: Sequence[Node], heads: Sequence[Head], names: Mapping[Node, str]
    ):
        super().__init__(roots, heads, names)
        self._results, self._equations = self.results[:count], self.results[count:]

    def lines(self, kind: type[Notation]) -> tuple[list[Line], list[Line]]:
        self.results = self._equations
        equations = super().lines(kind)[0]
        self.results = self._results
        results, definitions = super().lines(kind)
        return results, [*equations, *definitions]
