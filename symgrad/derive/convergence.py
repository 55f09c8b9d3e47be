"""A loop that converges has the derivatives of its limit.

Newton's method that starts at the root takes no step, and its result does not seem to depend on
anything. So the value stays the loop's own, while derivatives are taken of the same iteration,
continued without its test for as long as a perturbation of the carry takes to die away:

    x = loop(step, x0)   becomes   limit(x, repeat(step, x, until settled), ...)

That serves series and several unknowns too. For one unknown, the implicit function theorem is
quicker. Whether the
loop has converged is decided at each call, entry by entry.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.base.errors import DerivativeError, UnsupportedError
from symgrad.derive.bisection import bisected
from symgrad.derive.forward import pushforward
from symgrad.derive.implicit import implicit
from symgrad.functions import make
from symgrad.functions.marks import order_in
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.rewrite.changes import changed_carries, is_tiny
from symgrad.rewrite.simplify import LIMITS

#: A looser tolerance, beside a carry of order 1, is a rule of the model and no test of convergence.
_LOOSEST = 1e-2
#: Above this it may be either. Then steps that the loop has taken keep their own derivatives.
_TIGHT, _FEW_STEPS = 1e-4, 2
#: By this much rounding errors may take a converged residual above its tolerance again.
_SLACK = 100
_MOST_STEPS = 100_000
_MOST_TESTS = 8
_MAGNITUDES = {"abs", "sqrt", "norm_root", "hypot", Op.POWI, Op.REDUCE}


def with_limits(roots: Sequence[Node], by_iterating: bool = False) -> list[Node]:
    """`by_iterating` leaves the implicit function theorem out, for a reference that is apart."""
    if all(node.op is not Op.SCAN for node in g.walk(roots)):
        return list(roots)
    limits = functools.cache(lambda scan: _limits(scan, by_iterating))

    def rule(_: Node, node: Node) -> Node | None:
        if node.op is Op.SELECT and node.dtype == g.REAL:
            return _unless_skipped(node)
        if node.op is not Op.RESULT or node.args[0].op is not Op.SCAN:
            return None
        return limits(node.args[0]).get(node.number)

    # What is called in a formula has been through here, and what is stopped needs no derivative.
    enter = lambda node: node.op not in (*LIMITS, "derived", Op.STOP)
    return g.rewrite(roots, rule, enter=enter, steps=lambda own: with_limits(own, by_iterating))


def _unless_skipped(choice: Node) -> Node | None:
    """`start if has_converged else loop(start)` has the derivatives of the loop on both sides."""
    condition, *sides = choice.args
    tests = [
        (test, done)
        for test in g.walk([condition], lambda node: node.dtype == g.BOOL)
        for done in (g.TRUE, g.FALSE)
        if test.op in (Op.LT, Op.LE)
        and test.free <= condition.free
        and g.peek(test.args[done is g.FALSE]).op in _MAGNITUDES
        and (tolerance := test.args[done is g.TRUE]).op is Op.CONST
        and 0 < tolerance.value <= _TIGHT
    ]
    for test, done in tests:
        taken = g.replace([condition], {test: done})[0]
        start, looped = sides[:: 1 if taken is g.TRUE else -1]
        inner = [node for node in g.walk([looped]) if node.op is Op.LIMIT]
        if taken.op is Op.CONST and inner and set(inner).isdisjoint(g.walk([start, condition])):
            is_same = make("abs", looped - start) <= _TIGHT * make("maximum", make("abs", start), 1)
            verdict = g.select(test if done is g.TRUE else ~test, g.to_real(is_same), g.ZERO)
            return g.intern(
                Op.LIMIT, (choice, looped, g.stop(verdict), g.ZERO, g.FALSE), None, g.REAL
            )
    return None


def _limits(scan: Node, by_iterating: bool) -> dict[int, Node]:
    """By position, what is to stand for some of its results."""
    step, results = scan.step, g.results(scan)
    if not step.carries and not step.control.is_dynamic:
        return _loops_apart(scan)
    if step.control.size or not any(
        node.op in (Op.LT, Op.LE, Op.EQ) for node in g.walk(step.outputs)
    ):
        return {}
    loop = g.opened(scan)
    if found := bisected(loop, results):
        return found
    # A step that has no derivative will say so when one is asked for.
    with contextlib.suppress(DerivativeError, UnsupportedError):
        if iteration := _Iteration.of(loop):
            quick = (
                iteration.fixed_point(results) if step.control.exits and not by_iterating else None
            )
            return quick or iteration.limits(results)
    return {}


def _loops_apart(scan: Node) -> dict[int, Node]:
    """Of a scan over independent rows, only the loops inside need to go row by row."""
    order = g.walk(scan.step.outputs)
    if all(node.op not in LIMITS for node in order) or not all(map(is_tiny, order)):
        return {}
    loop = g.opened(scan)
    return dict(enumerate(g.batch(loop.outputs, dict(loop.xs), loop.length)))


class _Test(NamedTuple):
    """A comparison that ends the loop when it has this value."""

    node: Node
    done: Node

    def is_near(self, scale: Node, loosest: Node) -> Node:
        """Whether its residual is about as small as its tolerance, and that is small."""
        if self.node.op is Op.EQ:
            a, b = self.node.args
            return make("abs", a - b) <= by_precision(1e-12, 1e-4) * scale
        residual, tolerance = self.node.args[:: 1 if self.done is g.TRUE else -1]
        noise = by_precision(1e-14, 1e-6) * scale
        is_small = (tolerance >= 0) & (tolerance <= loosest * scale)
        return is_small & (residual >= -noise) & (residual <= _SLACK * tolerance + noise)


class _Iteration:
    """A loop that ends by a tolerance, with its step as it is before that."""

    def __init__(self, loop: g.OpenScan, tests: Sequence[_Test]) -> None:
        self.loop, self.slots = loop, [slot for slot, _ in loop.carries]
        going = _deciding(loop, tests, False)
        self.nexts = _assuming(self.slots, loop.outputs[: len(self.slots)], going)
        #: What a last step leaves. Only that one sets the result of a `return`.
        self.endings = _assuming(self.slots, loop.outputs[: len(self.slots)], dict(tests))
        self.tests = [
            _Test(
                g.intern(node.op, tuple(_assuming(self.slots, node.args, going)), None, g.BOOL),
                done,
            )
            for node, done in tests
        ]
        #: The real carries, but for counters and the time.
        self.states = [
            k
            for k, slot in enumerate(self.slots)
            if slot.dtype == g.REAL and not _is_counter(slot, self.nexts[k], self.slots)
        ]

    @staticmethod
    def of(loop: g.OpenScan) -> _Iteration | None:
        slots, nexts = [slot for slot, _ in loop.carries], loop.outputs[: len(loop.carries)]
        order = g.walk(nexts)
        if not g.dependents(order, [slot for slot, _ in loop.xs]).isdisjoint(nexts):
            return None
        reals = [
            slot for slot, new in zip(slots, nexts) if slot.dtype == g.REAL and slot is not new
        ]
        moving = g.dependents(order, reals)
        options = [
            _Test(node, done)
            for node in order
            if node.op in (Op.LT, Op.LE, Op.EQ) and node in moving
            for done in (g.TRUE, g.FALSE)
            if _may_be_tolerance(node, done, moving)
        ]
        if len(options) > 4 * _MOST_TESTS:
            return None
        tests = [test for test in options if _stops(loop, [test])]
        # It may take two tests together.
        pairs = (
            [a, b]
            for k, a in enumerate(options[:_MOST_TESTS])
            for b in options[:k]
            if a.node is not b.node
        )
        tests = tests or next((pair for pair in pairs if _stops(loop, pair)), [])
        iteration = _Iteration(loop, tests) if tests else None
        return iteration if iteration and iteration.states else None

    def fixed_point(self, results: Sequence[Node]) -> dict[int, Node] | None:
        """If all follows from one number, its limit solves `x == step(x)`, and needs no loop."""
        order = g.walk([self.nexts[k] for k in self.states])
        moving = [
            k for k, slot in enumerate(self.slots) if slot in order and slot is not self.nexts[k]
        ]
        if (
            len(moving) != 1
            or moving[0] not in self.states
            or any(results[k].shape for k in self.states)
        ):
            return None
        x, ends = self.slots[moving[0]], dict(zip(self.slots, results))
        starts = {slot: first for slot, first in self.loop.carries if slot is not x}
        nexts = g.replace(self.nexts, starts)
        step = nexts[moving[0]]
        [slope] = pushforward([step], [x], [g.ONE])
        scale = make("maximum", make("abs", x), 1)
        is_near = g.any_of([test.is_near(scale, self._loosest(results)) for test in self.tests])
        converges = is_near & (make("abs", slope) < 1)
        slope, closer, converges = g.replace([slope, x + (step - x) / (1 - slope), converges], ends)
        root = implicit(x, step - x, closer, g.real(math.inf))
        operands, source = self._sources()
        driven, limits = g.dependents(g.walk(nexts), [*operands, *starts.values()]), {}
        for k in self.states:
            last, is_good = root, converges & g.boolean(step in driven)
            if self.nexts[k] is self.slots[k]:
                last, is_same = self._ending(k, ends | {x: root}, results)
                is_good &= is_same
            elif k != moving[0]:
                [last] = g.replace([nexts[k]], {x: root})
            is_lost = g.isnan(slope) & self._has_not_moved(results)
            verdict = g.select(is_good, g.ONE, -g.to_real(is_lost))
            parts = results[k], last, g.stop(verdict), source, g.FALSE
            limits[k] = g.intern(Op.LIMIT, parts, None, g.REAL)
        return limits

    def _ending(
        self, k: int, lasts: dict[Node, Node], results: Sequence[Node]
    ) -> tuple[Node, Node]:
        """An entry of a carry that only the last step sets, and whether it was that step."""
        last, own = g.element(g.replace([self.endings[k]], lasts)[0]), g.element(results[k])
        return last, make("abs", last - own) <= _LOOSEST * make("maximum", make("abs", own), 1)

    def _loosest(self, results: Sequence[Node]) -> Node:
        is_tight = [
            x.op is Op.CONST and x.value <= _TIGHT for test in self.tests for x in test.node.args
        ]
        if sum(is_tight) == len(self.tests):
            return g.real(_LOOSEST)
        return g.select(self._steps_taken(results) <= _FEW_STEPS, _LOOSEST, _TIGHT)

    def _sources(self) -> tuple[list[Node], Node]:
        """The parameters of the step, and a formula in those and in the start."""
        operands = [*filter(self._is_parameter, g.walk(self.nexts, self._varying.__contains__))]
        starts = [first for _, first in self.loop.carries if first.dtype == g.REAL]
        # The marks keep stable forms from looking for what cancels in it.
        totals = [make("rounded", _total(g.element(x))) for x in [*operands, *starts]]
        return operands, g.add_all(totals)

    def limits(self, results: Sequence[Node]) -> dict[int, Node]:
        count, near, valid, probes = self._probe(results)
        operands, source = self._sources()
        ends = g.add_all(_total(g.element(results[k])) for k in self.states)
        order = g.to_int(order_in(source + ends))
        refused = self._is_cut_short(results, order, count) & ~g.isnan(source + ends)
        # Each order of derivative converges a little later, and needs one more term of a series.
        count = g.select(count > 0, count + count * order // 4 + order, 0)
        turn = g.placeholder(g.INT, ())
        carries = [(turn, g.integer(1)), *zip(self.slots, results)]
        _, *lasts = g.while_loop(count > 0, carries, turn < count, [turn + 1, *self.nexts])

        unchanged = [slot for slot, new in zip(self.slots, self.nexts) if slot is new]
        driven = g.dependents(
            g.walk(self.nexts), [*operands, *unchanged], zip(self.slots, self.nexts)
        )
        changed, limits = changed_carries(self.slots, self.nexts), {}
        histories = {
            k
            for k, places in changed.items()
            if any(at and not at.plain for p in places for at in p)
        }
        for k in self.states:
            own, first, last = map(g.element, (results[k], self.loop.carries[k][1], lasts[k]))
            # A limit that depends on nothing, as in reducing an argument, is not what is wanted.
            matters = g.boolean(self.slots[k] in driven) | (
                make("abs", g.element(probes[k])) > 1e-6
            )
            is_good = _aligned(valid, own) & matters
            if self.nexts[k] is self.slots[k]:
                last, is_same = self._ending(k, dict(zip(self.slots, lasts)), results)
                is_good &= is_same
            # A step may be 0/0 at the answer. If the loop started there, nothing tells the slope.
            is_lost = (
                g.isnan(g.element(probes[k])) & g.equal(own, first) & self._has_not_moved(results)
            )
            # Nor do a step or two, if a perturbation never settles or each step has its own entry.
            is_good &= g.boolean(k not in histories)
            if self.loop.control.exits:
                is_open = ~_aligned(valid, own) | g.boolean(k in histories)
                is_lost |= _aligned(near, own) & is_open & (results[1] <= _FEW_STEPS)
            verdict = g.select(is_good & ~g.isnan(last), g.ONE, -g.to_real(is_lost))
            limits[k] = g.build(
                results[k].shape,
                g.intern(Op.LIMIT, (own, last, g.stop(verdict), source, refused), None, g.REAL),
            )
        return limits

    def _is_cut_short(self, results: Sequence[Node], order: Node, needed: Node) -> Node:
        """Whether it hit the answer before its steps had met every direction, and cannot go on.

        Conjugate gradients do, for a multiple of the identity. If rounding errors are left, the
        further steps give the first derivative from those, but no higher one.
        """
        nexts = [self.nexts[k] for k in self.states]
        coupling = g.dependents(g.walk(nexts), self.slots)
        if not any(node.op is Op.REDUCE and node.dtype == g.REAL for node in coupling):
            return g.FALSE
        larger = functools.partial(make, "maximum")
        sizes = {k: _largest(g.element(results[k])) for k in self.states}
        noise, ends = g.select(order > 1, by_precision(1e-13, 1e-6), g.ZERO), list(results)
        for k, size in sizes.items():
            first = _largest(g.element(self.loop.carries[k][1]))
            is_noise = size < noise * functools.reduce(larger, sizes.values(), first)
            ends[k] = g.build(ends[k].shape, g.select(is_noise, g.ZERO, g.element(ends[k])))
        after = g.replace(nexts, dict(zip(self.slots, ends)))
        is_stuck = g.any_of([_anywhere(g.isnan(g.element(new))) for new in after])
        taken = self._steps_taken(results)
        is_early = g.any_of([taken < g.volume(new.shape) for new in nexts])
        return g.select(is_stuck, is_early & (g.equal(needed, 0) | (taken < needed)), g.FALSE)

    def _steps_taken(self, results: Sequence[Node]) -> Node:
        loop, count = self.loop, g.placeholder(g.INT, ())
        if loop.control.exits:
            return results[1]
        pairs = [(g.element(self.slots[k]), g.element(loop.outputs[k])) for k in self.states]
        moves = g.any_of([_anywhere(~g.equal(old, new)) for old, new in pairs])
        nexts = [*loop.outputs[: len(self.slots)], count + g.to_int(moves)]
        return g.scan(loop.length, [*loop.carries, (count, g.integer(0))], [], nexts, loop.control)[
            -1
        ]

    def _has_not_moved(self, results: Sequence[Node]) -> Node:
        return g.equal(results[1], 0) if self.loop.control.exits else g.TRUE

    @functools.cached_property
    def _varying(self) -> set[Node]:
        order = g.walk(self.nexts)
        return g.dependents(order, self.slots) | {node for node in order if node.free}

    def _is_parameter(self, node: Node) -> bool:
        return node not in self._varying and node.dtype == g.REAL and not node.plain

    def _probe(self, results: Sequence[Node]) -> tuple[Node, Node, Node, dict[int, Node]]:
        """Iterates a perturbation of the states until it no longer changes.

        That gives the number of steps, where the test holds, where the perturbations have settled
        too, and the last perturbations.
        """
        states = [self.slots[k] for k in self.states]
        probes = [g.placeholder(g.REAL, state.shape) for state in states]
        following = pushforward([self.nexts[k] for k in self.states], states, probes)
        scale = functools.reduce(
            functools.partial(make, "maximum"), [_largest(g.element(x)) for x in states], g.ONE
        )
        # Entries are judged one by one if the test and all the states have one shape.
        shape = states[0].shape if all(x.shape == states[0].shape for x in states) else ()
        near = g.placeholder(g.BOOL, shape)
        like = g.element(near)
        loosest = self._loosest(results)
        tests = [_aligned_scalar(test.is_near(scale, loosest), like) for test in self.tests]
        is_near = like & g.any_of(tests)
        is_settled, is_moving = g.TRUE, g.FALSE
        for old, new in zip(map(g.element, probes), map(g.element, following)):
            change, size = make("abs", new - old), make("maximum", make("abs", new), 1)
            rounding = by_precision(2e-15, 1e-6) * size
            is_settled &= _aligned_scalar((change <= rounding) & (size < math.inf), like)
            is_moving |= ~_aligned_scalar(~(change > rounding), like)
        count, settled = g.placeholder(g.INT, ()), g.placeholder(g.BOOL, shape)
        carries = [
            (count, g.integer(0)),
            (near, g.build(shape, g.TRUE)),
            (settled, g.build(shape, g.FALSE)),
        ]
        carries += [(probe, _uneven(probe.shape, k)) for k, probe in enumerate(probes)]
        go_on = _anywhere(is_near & is_moving) & (count < _MOST_STEPS)
        nexts = [
            count + 1,
            g.build(shape, is_near),
            g.build(shape, is_settled),
            *following,
            *self.nexts,
        ]
        count, near, settled, *lasts = g.while_loop(
            g.TRUE, [*carries, *zip(self.slots, results)], go_on, nexts
        )
        valid = mapped(Node.__and__, near, settled)
        return (
            g.select(_anywhere(g.element(valid)), count, 0),
            near,
            valid,
            dict(zip(self.states, lasts)),
        )


def _may_be_tolerance(node: Node, done: Node, moving: set[Node]) -> bool:
    if node.op is Op.EQ:
        sides = [side in moving or g.is_value(side, 0) for side in node.args]
        return done is g.TRUE and all(sides) and node.args[0] is not node.args[1]
    residual, tolerance = node.args[:: 1 if done is g.TRUE else -1]
    if tolerance.op is Op.CONST and tolerance.value == 0:
        return residual in moving and g.peek(residual).op in _MAGNITUDES
    return residual in moving and (tolerance.op is not Op.CONST or 0 < tolerance.value <= _LOOSEST)


def _stops(loop: g.OpenScan, tests: Sequence[_Test]) -> bool:
    """Whether the loop ends when the tests say so: it exits, or holds all that they look at."""
    slots, nexts = [slot for slot, _ in loop.carries], loop.outputs[: len(loop.carries)]
    held = _assuming(slots, nexts, _deciding(loop, tests, True))
    if loop.control.exits and held[0] is g.FALSE:
        return True
    watched, changing = set(g.walk([test.node for test in tests])), []
    for slot, new in zip(slots, held):
        if slot.dtype == g.REAL and g.peek(g.element(new)) is not g.element(slot):
            changing.append(slot)
    # One that is worked out anew from those that are held, such as the last error, is held too.
    own = g.dependents(g.walk(held), changing)
    is_held = all(
        new not in own for slot, new in zip(slots, held) if slot in changing and slot in watched
    )
    newly = [
        s
        for s, old in zip(slots, nexts)
        if s.dtype == g.REAL and s not in changing and old is not s
    ]
    return is_held and bool(newly)


def _deciding(loop: g.OpenScan, tests: Sequence[_Test], is_done: bool) -> dict[Node, Node]:
    """The values of the tests, and of the carried flags that they set, before or after the end."""
    slots, done = [slot for slot, _ in loop.carries], dict(tests)
    for slot, new in zip(slots, loop.outputs):
        if slot.dtype == g.BOOL and g.element(new).op is not Op.CONST:
            flag = g.element(_assuming(slots, [new], dict(tests))[0])
            done |= {slot: flag} if flag.op is Op.CONST else {}
    return {node: g.build(node.shape, flag if is_done else ~flag) for node, flag in done.items()}


def _assuming(
    slots: Sequence[Node], nodes: Sequence[Node], known: Mapping[Node, Node]
) -> list[Node]:
    """The nodes with some of them replaced, and without the names in the step: this is a copy."""
    inside = g.dependents(g.walk(nodes), slots)

    def rule(old: Node, new: Node) -> Node | None:
        if new.op is Op.NAME and old in inside:
            return new.args[0]
        if (
            new.op is Op.READ
            and new.args[0].op is Op.BUILD
            and g.peek(new).op in (Op.READ, Op.CONST)
        ):
            return g.peek(new)
        return None

    return g.rewrite(
        nodes, rule, enter=lambda node: node in inside or bool(node.free), done=dict(known)
    )


def _is_counter(slot: Node, new: Node, slots: Iterable[Node]) -> bool:
    """Whether each step adds the same to it."""
    total, own = g.peek(g.element(new)), g.element(slot)
    if total.op is not Op.ADD or own not in total.args:
        return False
    return set(slots).isdisjoint(g.walk([total.args[total.args[0] is own]]))


def _uneven(shape: g.Shape, seed: int) -> Node:
    """Numbers near 1 that follow no pattern of the problem."""
    element: Callable[..., Node] = lambda *at: (
        1 + g.to_real((g.flat_position(at, shape) + seed) * 37 % 101) / 202
    )
    return g.tabulate(shape, element)


_anywhere, _total = functools.partial(g.reduce_all, "any"), functools.partial(g.reduce_all, "sum")


def _largest(x: Node) -> Node:
    return g.reduce_all("max", g.select(g.isnan(x), g.ZERO, make("abs", x)))


def _aligned_scalar(condition: Node, like: Node) -> Node:
    """The condition for each entry if it has just those indices; else whether it holds for all."""
    return condition if condition.free == like.free else ~_anywhere(~condition)


def _aligned(conditions: Node, like: Node) -> Node:
    return _aligned_scalar(g.element(conditions), like)
