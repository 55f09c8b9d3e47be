"""The routines: the solution at some times, and its adjoint. Each one's derivative is the two."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.compile import kernel_for
from symgrad.derive.reverse import pullback
from symgrad.frontend.solvers.iterating import largest
from symgrad.frontend.solvers.odes.adjoint import adjoints
from symgrad.frontend.solvers.odes.anywhere import adjoints_anywhere, states_anywhere
from symgrad.frontend.solvers.odes.blocks import TINY, Blocks, along, chosen, each, like, zeros
from symgrad.frontend.solvers.odes.stepping import advanced, problem_of, started
from symgrad.frontend.solvers.odes.steps import Progress
from symgrad.frontend.solvers.odes.switches import refuse_hidden
from symgrad.frontend.solvers.odes.system import (
    ATOL,
    MOST_STEPS,
    RTOL,
    STATE,
    TIME,
    System,
    with_zeros,
)
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node, Op, Shape
from symgrad.graph.batching import repeated
from symgrad.graph.cost import elements, work
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.solvers import closed_loops
from symgrad.routines.matrices import poison

#: A gradient takes a column of sensitivities for each parameter, up to this many, and up to this
#: many with those of the lower orders. Beyond that the adjoint equation is cheaper.
_MOST_COLUMNS, _MOST_IN_ALL = 16, 200
#: The calls of the right-hand side that a solve is taken to make.
_TYPICAL_CALLS = 2000
#: For `check`: the tolerance of the solves that it goes by, and the steps that they may take.
_FINEST, _MOST_CHECKED = 1e-13, 3e5
_COUNT = g.size("# times")
_TIMES = g.placeholder(g.REAL, (_COUNT,))


@dataclass(frozen=True)
class Solver(g.Routine):
    """Its operands are a vector of times, one for each input of the system, and any others."""

    system: System
    is_loops = True

    @property
    def loops(self) -> Sequence[Node]:
        return _loops(self)

    @property
    def others(self) -> Blocks:
        """Inputs that stand for the other operands."""
        return ()

    @abstractmethod
    def written(self, times: Node) -> Sequence[Node]:
        """The results, in the inputs."""

    def _in_order(self, times: Node, given: dict[Node, Node]) -> Sequence[Node]:
        own = dataclasses.replace(self, system=dataclasses.replace(self.system, is_ordered=True))
        return g.replace(own.written(_TIMES), given | {_TIMES: times})

    def tolerance(self, operands: Sequence[np.ndarray]) -> tuple[float, float]:
        return float(operands[1 + RTOL]), float(np.max(operands[1 + ATOL], initial=0))

    def reference(self, operands: Sequence[np.ndarray]) -> Sequence[Any]:
        times, given = operands[0], list[Any](operands[1:])
        share = min(_FINEST / max(given[RTOL], _FINEST), 1)
        given[RTOL], given[ATOL] = given[RTOL] * share, given[ATOL] * share
        given[MOST_STEPS] = _MOST_CHECKED
        return self.evaluate((), [times, *map(np.asarray, given)])

    def as_loops(self, operands: Sequence[Node]) -> Sequence[Node]:
        slots = _TIMES, *self.system.inputs, *self.others
        return g.replace(_loops(self), dict(zip(slots, operands)) | {_COUNT: operands[0].shape[0]})

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        slots = _TIMES, *self.system.inputs, *self.others
        is_size = [x.op is Op.SIZE for x in slots]
        shapes = [int(x.max(initial=0)) if flag else x.shape for flag, x in zip(is_size, operands)]
        pairs = [(x, own) for x, own in zip(slots, operands) if x.op is not Op.SIZE]
        given: list[Any] = [np.array(own, g.NUMPY_DTYPES[x.dtype], order="C") for x, own in pairs]
        given = [x if x.ndim else x.item() for x in given]
        return list(map(np.asarray, _kernel(self, batch, tuple(shapes))(*given)))

    @property
    def overhead(self) -> int:
        states = sum(map(elements, self.system.states))
        return _TYPICAL_CALLS * (work(self.system.slopes) + 10 * states)

    @property
    def users_code(self) -> Sequence[Any]:
        calls = [node for node in g.walk_steps(self.system.slopes) if node.op is Op.CALL]
        return [code for node in calls for code in node.site.routine.users_code]


@functools.lru_cache(16)
def _loops(routine: Solver) -> Sequence[Node]:
    system = routine.system
    return closed_loops(routine.written(_TIMES), [*system.slopes, *system.events])


@functools.lru_cache(16)
def _kernel(routine: Solver, batch: tuple[int, ...], shapes: tuple[Any, ...]) -> Callable[..., Any]:
    """For operands of these shapes. A size is given as a number."""
    inputs: list[Node] = []
    operands, leading = [], []
    for slot, shape in zip([_TIMES, *routine.system.inputs, *routine.others], shapes):
        is_size = slot.op is Op.SIZE
        inputs += [] if is_size else [g.variable(len(inputs), slot.dtype, shape)]
        operands.append(g.integer(shape) if is_size else inputs[-1])
        leading.append(() if is_size else tuple(range(len(batch))))
    results = g.call(routine, operands, g.as_shape(batch), leading)
    return kernel_for(g.Program(tuple(inputs), tuple(results)), np.dtype(np.float64)).call


@dataclass(frozen=True)
class Flow(Solver):
    """The solution at some times.

    Its results are the status, which is negative for a failure; the steps, calls and Jacobians up
    to each time; how many of the times it came to; the last of them, or where it failed; and each
    state at each time. After a failure the first state stays as it was, and derivatives are NaN.
    """

    name = "odeint"
    tags = ("odeint",)

    @property
    def takes_any_points(self) -> bool:
        return not self.system.is_ordered and self.system.parent is None

    @property
    def includes(self) -> g.Routine | None:
        return Flow(self.system.parent) if self.system.parent else None

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        states = [(g.REAL, (*shapes[0], *shapes[1 + k])) for k in self.system.places]
        counts = g.INT, (*shapes[0], g.integer(3))
        return [(g.INT, ()), counts, (g.INT, ()), (g.REAL, ()), *states]

    def written(self, times: Node) -> Sequence[Node]:
        if not self.system.is_ordered:
            return states_anywhere(self.system, times, self._in_order)
        problem = problem_of(self.system)

        def output(carry: tuple[Progress, Node], t: Node) -> tuple[tuple[Progress, Node], Blocks]:
            now = carry[0]._replace(tries=g.integer(0))
            now = advanced(problem, now, lambda p: problem.sign * (t - p.t) > 0)
            is_behind = problem.sign * (t - now.t) > 0
            y = chosen(is_behind | g.equal(t, now.t), now.y, now.curve(t))
            return (now, carry[1] + g.to_int(~is_behind)), (now.counts, *y)

        first = started(self.system, problem), g.integer(0)
        (last, count), (counts, *states) = along(output, first, times)
        has_failed = (last.status < 0) & (count < times.shape[0]) | g.isnan(problem.end)
        end = g.select(has_failed, last.t, g.read(times, [times.shape[0] - 1]))
        derivatives = each(lambda x: x * poison(has_failed | last.is_alone), states[1:])
        return [
            g.select(has_failed, last.status, 0),
            counts,
            count,
            end,
            states[0],
            *derivatives,
        ]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        system, (times, *given) = self.system, operands
        weights = with_zeros(cotangents[4:], results[4:])
        moved = [k for k in (*system.places, *system.parameters) if wanted[1 + k]]
        moved = sorted({*moved, *(system.places if wanted[1 + TIME] else ())})
        back: dict[int, Node] = {}
        if not any(cotangents[4:]):
            back = {k: zeros(given[k].shape) for k in moved}
        elif moved and _are_few(system, given, moved):
            back = _by_columns(system, operands, moved, weights)
        elif moved:
            own = tuple([k for k in moved if k not in system.places])
            refuse_hidden(system, own)
            steps = g.read(results[1], [times.shape[0] - 1, 0])
            back = dict(
                zip(
                    [*system.places, *own],
                    g.call(AdjointFlow(system, own), [*operands, steps, *weights]),
                )
            )
        if wanted[1 + TIME]:
            products = each(
                g.mul, [back[k] for k in system.places], system.given(system.slopes, given)
            )
            back[TIME] = -g.add_all(g.reduce_all("sum", x) for x in products)
        if wanted[0]:
            [k], products = (
                g.axes(times.shape),
                each(g.mul, weights, _rates(system, operands, results)),
            )
            sums = [g.reduce("sum", g.axes(x.shape)[1:], g.element(x)) for x in products]
            end = g.select(g.equal(k, times.shape[0] - 1), cotangents[3] or g.ZERO, g.ZERO)
            back[-1] = g.build(times.shape, g.add_all([*sums, end]))
        valid = poison(results[0] < 0)
        # Where it has failed depends on everything. No derivative of this term is a plain 0.
        doubt = lambda x: g.select(results[0] < 0, math.nan * make("exp", x) * cotangents[3], 0)
        sources = [operands[1 + k] for k in back]
        found = each(lambda x: x * valid, [*back.values()])
        found = each(lambda x, own: x + doubt(own), found, sources) if cotangents[3] else found
        return [dict(zip(back, found)).get(k - 1) for k in range(len(operands))]

    has_pushforward = True

    def pushforward(self, operands: Sequence[Node], tangents: Cotangents) -> Sequence[Any]:
        system, (times, *given), results = self.system, operands, g.call(self, operands)
        own = {k: x for k in (*system.places, *system.parameters) if (x := tangents[1 + k])}
        if start := tangents[1 + TIME]:
            for k, slope in zip(system.places, system.given(system.slopes, given)):
                [own[k]] = each(
                    lambda x, f: x - f * start, [own.get(k) or zeros(slope.shape)], [slope]
                )
        found, end = _tangents(system, operands, own), g.ZERO
        if later := tangents[0]:
            dt, end = g.element(later), g.read(later, [times.shape[0] - 1])
            found = each(lambda x, f: x + f * dt, found, _rates(system, operands, results))
        valid = poison(results[0] < 0)
        # After a failure, even a tangent of 0 is NaN.
        moved = g.add_all(g.reduce_all("sum", x) for x in own.values())
        end += g.select(results[0] < 0, math.nan * moved, 0)
        return [None, None, None, *each(lambda x: x * valid, [end, *found])]


@dataclass(frozen=True)
class AdjointFlow(Solver):
    """The cotangents of the first states and of `moved`.

    It is given a guess at the number of steps, and a cotangent of each state at the times.
    """

    moved: tuple[int, ...]
    name = "adjoint"
    tags = ("odeint.adjoint",)

    @property
    def others(self) -> Blocks:
        states = enumerate(self.system.states)
        cotangents = [g.variable(f"cotangent {k}", g.REAL, (_COUNT, *y.shape)) for k, y in states]
        return g.variable("steps", g.INT), *cotangents

    @property
    def overhead(self) -> int:
        return 8 * super().overhead

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[1 + k]) for k in (*self.system.places, *self.moved)]

    def written(self, times: Node) -> Sequence[Node]:
        if not self.system.is_ordered:
            return adjoints_anywhere(self.system, times, self.others[1:], self._in_order)
        return adjoints(self.system, self.moved, times, self.others[0], self.others[1:])

    def by_sensitivities(self, operands: Sequence[Node]) -> list[Node]:
        """The same results, as a formula shows them."""
        count, moved = 1 + len(self.system.inputs), [*self.system.places, *self.moved]
        return [*_by_columns(self.system, operands[:count], moved, operands[count + 1 :]).values()]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        """The results, weighted, are the given cotangents times the tangents in that direction."""
        system, count = self.system, 1 + len(self.system.inputs)
        slots = [*like(operands[:1]), *system.opened(operands[1:count])]
        places = (*system.places, *self.moved)
        directions = {k: ct for k, ct in zip(places, cotangents) if ct}
        standing = dict(zip(directions, like([*directions.values()])))
        tangents, weights = _tangents(system, slots, standing), like(operands[count + 1 :])
        targets = [slot for slot, want in zip(slots, wanted) if want]
        found = [*(pullback(tangents, weights, targets) if targets else ()), *tangents]
        given = [*operands[:count], *operands[count + 1 :], *directions.values()]
        pairs = zip([*slots, *weights, *standing.values()], given)
        found = g.replace(found, {slot: value for slot, value in pairs if slot is not value})
        return [*map(dict(zip(targets, found)).get, slots), None, *found[len(targets) :]]


def _are_few(system: System, given: Sequence[Node], moved: Sequence[int]) -> bool:
    width = sum(elements(given[k]) for k in moved)
    earlier = sum(elements(given[k]) for k in system.places) // max(elements(given[STATE]), 1)
    return width <= _MOST_COLUMNS and (1 + width) * earlier <= _MOST_IN_ALL


def _rates(system: System, operands: Sequence[Node], results: Sequence[Node]) -> Blocks:
    """The slopes at each of the times."""
    times, *given = operands
    places = (TIME, *system.places)
    slots = like([given[k] for k in places])
    for k, slot in zip(places, slots):
        given[k] = slot
    mapping = dict(zip(slots, [times, *results[4:]]))
    return tuple(g.batch(system.given(system.slopes, given), mapping, times.shape[0]))


def _unit(x: Node) -> Node:
    """The change of an operand's entry by which the error of a sensitivity is judged."""
    return make("maximum", make("abs", x), 1)


def _extended(
    system: System,
    operands: Sequence[Node],
    directions: Mapping[int, Node | None],
    tangents: Mapping[int, Node],
    scales: Node,
    width: Node,
) -> Blocks:
    """The sensitivities for columns of tangents, each of about that many units.

    The width, and the directions that are part of the system, are in the system's own sizes.
    """
    refuse_hidden(system, directions)
    given, [columns] = operands[1:], scales.shape
    more = [tangents[k] for k, own in directions.items() if own is None]
    for k in system.places:
        shape = (columns, *given[k].shape)
        column, *at = g.axes(shape)
        atol = g.read(given[k + 1], at) + EPSILON * largest(given[k])
        more.append(tangents.get(k) or zeros(shape))
        more.append(g.build(shape, g.stop(atol * g.read(scales, [column]) + TINY)))
    found = g.call(Flow(system.with_tangents(width, directions)), [*operands, *more])
    return tuple(found[4 + len(system.places) :])


def _sensitivities(
    system: System, operands: Sequence[Node], moved: Sequence[int]
) -> tuple[dict[int, Node], Blocks]:
    """For each of those operands the column of each entry, and the states' derivatives by all."""

    def numbered(nodes: Sequence[Node]) -> tuple[Node, dict[int, Node], dict[int, Node]]:
        sizes = [g.volume(nodes[k].shape) for k in moved]
        *starts, width = itertools.accumulate([g.integer(0), *sizes])
        numbers, units = {}, {}
        for k, start in zip(moved, starts):
            shape = nodes[k].shape
            numbers[k] = g.build(shape, start + g.flat_position(g.axes(shape), shape))
            column, *at = g.axes((width, *shape))
            units[k] = g.build((width, *shape), g.to_real(g.equal(column, g.read(numbers[k], at))))
        return width, numbers, units

    given = operands[1:]
    (own_width, _, own), (width, numbers, units) = numbered(system.inputs), numbered(given)
    ratios = [
        each(lambda e, x: e / _unit(x), [units[k]], [repeated(given[k], width)])[0] for k in moved
    ]
    sums = [g.reduce("sum", g.axes(x.shape)[1:], g.element(x)) for x in ratios]
    directions = {k: own[k] for k in moved if k not in system.places}
    scales = g.build([width], g.add_all(sums))
    return numbers, _extended(system, operands, directions, units, scales, own_width)


def _by_columns(
    system: System, operands: Sequence[Node], moved: Sequence[int], weights: Sequence[Node]
) -> dict[int, Node]:
    """The cotangents of those operands, from the sensitivities in all their entries."""
    numbers, columns = _sensitivities(system, operands, moved)
    [total] = each(lambda *x: g.add_all(x), *[[own] for own in map(_by_column, weights, columns)])
    return {k: _from_columns(total, own) for k, own in numbers.items()}


def _by_column(weights: Node, columns: Node) -> Node:
    column, t, *at = g.axes((columns.shape[1], *weights.shape))
    term = g.read(weights, [t, *at]) * g.read(columns, [t, column, *at])
    return g.build(columns.shape[1:2], g.reduce("sum", [t, *at], term))


def _from_columns(total: Node, numbers: Node) -> Node:
    return g.build(numbers.shape, g.read(total, [g.element(numbers)]))


def _tangents(system: System, operands: Sequence[Node], tangents: Mapping[int, Node]) -> Blocks:
    """Those of the states at the times, given those of the first states and of parameters."""
    (times, *given), moved, one = operands, sorted(tangents), g.integer(1)
    if not moved:
        return tuple([zeros((*times.shape, *given[k].shape)) for k in system.places])
    if _are_few(system, given, moved):
        # One solve then serves all the columns of a Jacobian.
        numbers, blocks = _sensitivities(system, operands, moved)
    else:
        sizes = each(
            lambda v, x: v / _unit(x), [tangents[k] for k in moved], [given[k] for k in moved]
        )
        scales = g.build([one], functools.reduce(g.add, map(largest, sizes)))
        directions = dict.fromkeys(k for k in moved if k not in system.places)
        wide = {k: repeated(tangent, one) for k, tangent in tangents.items()}
        numbers, blocks = {}, _extended(system, operands, directions, wide, scales, one)

    def contracted(block: Node) -> Node:
        shape = (block.shape[0], *block.shape[2:])
        (t, *at), terms = g.axes(shape), []
        for k, columns in numbers.items():
            own = g.axes(columns.shape, len(shape))
            term = g.read(block, [t, g.read(columns, own), *at]) * g.read(tangents[k], own)
            terms.append(g.reduce("sum", own, term))
        return g.build(shape, g.add_all(terms) if terms else g.read(block, [t, 0, *at]))

    return tuple(map(contracted, blocks))
