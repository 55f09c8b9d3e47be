"""Loops and black boxes run only where a result of theirs is selected.

A `select` computes both sides, which is quickest for arithmetic. But a loop may be long or endless
on the side that is not taken, and the user's code may fail there. So the *demand* for each node is
worked out from the results down, and those two get it as a guard:

    select(x > 0, box(x), 0)   becomes   select(x > 0, if x > 0: box(x), 0)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.scans import merge_scans

#: Any one of these sets of conditions. It may say more than is so, never less.
Demand: TypeAlias = frozenset[frozenset[Node]]

_ALWAYS: Demand = frozenset([frozenset()])
_MOST_WAYS = _MOST_CONDITIONS = 8
_FIRST_ARGUMENT_ONLY = ("derived", "order")


def lazily(roots: Sequence[Node], wanted: Node = g.TRUE) -> list[Node]:
    """The same values, wherever `wanted` holds."""
    if not any(map(_is_costly, g.walk(roots))):
        return list(roots)
    roots = merge_scans(roots)
    order = g.walk(roots)
    demands = _demands(order, roots, wanted, filter(_is_costly, order))
    # A guard is computed first, so it cannot come from this loop or box, or from a later one.
    latest: dict[Node, int] = {}
    for k, node in enumerate(order):
        latest[node] = k if _is_costly(node) else max([-1, *(latest[arg] for arg in node.args)])
    done: dict[Node, Node] = {}
    guarded: dict[Node, list[Node]] = {}

    def is_earlier(condition: Node, node: Node) -> bool:
        known = g.walk([condition], lambda part: part not in latest)
        return all(latest.get(part, -1) < latest[node] for part in known)

    def rule(old: Node, new: Node) -> Node | None:
        if old.op is Op.RESULT and old.args[0] in guarded:
            return guarded[old.args[0]][old.number]
        if _is_costly(old):
            ways = _kept(demands.get(old, _ALWAYS), lambda c: is_earlier(c, old))
            [demand] = g.rewrite([g.any_of(map(g.all_of, ways))], rule, done=done)
            guarded[old] = (_scan if new.op is Op.SCAN else _call)(new, demand)
        return None

    for node in order:
        g.rewrite([node], rule, done=done)
    return [done[root] for root in roots]


def masks_of(roots: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
    """For each scalar, a condition on its indices outside which it is unused, such as `i < j`."""
    common = map(g.conjuncts, conditions_of(roots, nodes))
    return [g.all_of(c for c in own if c.plain and len(c.free) > 1) for own in common]


def conditions_of(roots: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
    """For each node, a condition without which no root needs it."""
    demands = _demands(g.walk(roots), roots, g.TRUE, nodes)
    return [g.all_of(frozenset.intersection(*demands.get(node, _ALWAYS))) for node in nodes]


def _is_costly(node: Node) -> bool:
    if node.op is Op.CALL:
        return node.site.routine.is_loops or bool(node.site.routine.users_code)
    return node.op is Op.SCAN


def _points(node: Node) -> g.Shape:
    """The leading axes of a scan's or call's results whose rows are computed apart."""
    if node.op is Op.CALL:
        return node.args[: node.site.rank]
    return () if node.step.carries or node.step.control.size else node.args[:1]


def _demands(
    order: Sequence[Node], roots: Sequence[Node], wanted: Node, of: Iterable[Node]
) -> dict[Node, Demand]:
    """A scalar's is in its free indices, an array's in its axes, and a call's in its points."""
    leading = g.dependents(order, of)
    demands = dict.fromkeys(roots, _with(_ALWAYS, wanted))
    for node in reversed(order):
        if node in leading and node in demands:
            for arg, demand in _passed(node, demands[node], leading):
                if arg in leading:
                    demands[arg] = _either(demands.get(arg, frozenset()) | demand)
    return demands


def _passed(node: Node, demand: Demand, costly: Container[Node]) -> Iterator[tuple[Node, Demand]]:
    if node.op is Op.READ:
        yield node.args[0], _moved(demand, node.args[1:], g.axes(node.args[0].shape))
    if node.op is Op.RESULT:
        points = g.axes(_points(node.args[0]))
        yield node.args[0], _moved(demand, points, points)
    elif node.dtype == g.TUPLE:
        points = g.axes(_points(node))
        if node.op is Op.SCAN:
            first, leading = 1 + node.step.carries, ((0,) * len(points),) * node.step.xs
        else:
            first, leading = node.site.rank, node.site.leading
        for k, arg in enumerate(node.args):
            own = leading[k - first] if 0 <= k - first < len(leading) else ()
            yield arg, _moved(demand, [points[axis] for axis in own], g.axes(arg.shape))
    else:
        if node.op in (Op.AND, Op.OR):
            cheap = [arg if node.op is Op.AND else ~arg for arg in node.args if arg not in costly]
            demand = _with(demand, g.all_of(cheap))
        for k, arg in enumerate(node.args[: 1 if node.op in _FIRST_ARGUMENT_ONLY else None]):
            if node.op is Op.SELECT and k:
                yield arg, _within(_with(demand, node.args[0] if k == 1 else ~node.args[0]), arg)
            elif node.op is Op.NAME or not arg.shape:
                yield arg, demand if node.shape and arg.shape else _within(demand, arg)


def _with(demand: Demand, condition: Node) -> Demand:
    more = frozenset(g.conjuncts(condition))
    return frozenset([way | more if len(way) < _MOST_CONDITIONS else way for way in demand])


def _kept(demand: Demand, keeps: Callable[[Node], bool]) -> Demand:
    return _either(frozenset([frozenset(filter(keeps, way)) for way in demand]))


def _within(demand: Demand, scalar: Node) -> Demand:
    return _kept(demand, lambda condition: condition.free <= scalar.free)


def _moved(demand: Demand, position: Sequence[Node], axes: Sequence[Node]) -> Demand:
    """For an array that is read at this position."""
    moves = {
        at: axis
        for at, axis in zip(position, axes)
        if at.op is Op.INDEX and g.extent(at) is g.extent(axis)
    }
    ways = _kept(demand, lambda condition: condition.free.issubset(moves))
    return frozenset([frozenset(g.substitute_all(list(way), moves)) for way in ways])


def _either(ways: Demand) -> Demand:
    """Without the ways that others include, and with `c` and `~c` joined."""
    for a in ways:
        for b in ways:
            if len(a - b) == len(b - a) == 1 and ~next(iter(a - b)) in b:
                return _either(ways - {a, b} | {a & b})
    least = frozenset([a for a in ways if not any(b < a for b in ways)])
    return least if len(least) <= _MOST_WAYS else frozenset([frozenset.intersection(*least)])


def _scan(node: Node, demand: Node) -> list[Node]:
    step, (length, *operands) = node.step, node.args
    if demand.plain:
        return g.results(g.in_step(node, _in_step(len(step.inputs))))
    if step.control.exits:
        return _scan(g.rebuild(node, [length, operands[0] & demand, *operands[1:]]), g.TRUE)
    # The guard becomes the first input of the step.
    flag, is_row = g.variable(0, g.BOOL), bool(demand.free)
    inputs = [g.variable(k + 1, slot.dtype, slot.shape) for k, slot in enumerate(step.inputs)]
    outputs = lazily(
        g.replace(step.outputs, dict(zip(step.inputs, inputs))), flag if is_row else g.TRUE
    )
    if is_row:
        step = dataclasses.replace(
            step, inputs=(flag, *inputs), outputs=tuple(outputs), xs=step.xs + 1
        )
        return g.scan_of(step, length, [g.build([length], demand), *operands])
    control = step.control._replace(guarded=True)
    step = g.Step((flag, *inputs), (flag, *outputs), step.carries + 1, step.xs, control)
    return g.scan_of(step, length, [demand, *operands])[1:]


def _in_step(inputs: int) -> Callable[[Sequence[Node]], list[Node]]:
    return lambda nodes: [*nodes[:inputs], *lazily(nodes[inputs:])]


def _call(node: Node, demand: Node) -> list[Node]:
    """A guarded scan of one step for each point."""
    if demand is g.TRUE:
        return g.results(node)
    site, shape = node.site, _points(node)
    operands = node.args[site.rank :]

    def at(point: Sequence[Node]) -> list[Node]:
        if len(point) < len(shape):
            i, length = g.placeholder(g.INT, ()), shape[len(point)]
            return g.scan(length, [], [(i, g.tabulate([length], lambda k: k))], at([*point, i]))
        # As rows, the operands cannot be taken for constants, on which the call would be hoisted.
        xs = []
        for operand, own in zip(operands, site.leading):
            core, lead = operand.shape[len(own) :], [point[axis] for axis in own]
            rows = g.build((g.integer(1), *core), g.read(operand, [*lead, *g.axes(core, 1)]))
            xs.append((g.placeholder(operand.dtype, core), rows))
        flag, wanted = (
            g.placeholder(g.BOOL, ()),
            g.substitute(demand, dict(zip(g.axes(shape), point))),
        )
        # A size must stay one.
        is_size = [site.routine.is_loops and x.dtype == g.INT and x.plain for x in operands]
        given = [
            x if own and not x.shape else slot for x, own, (slot, _) in zip(operands, is_size, xs)
        ]
        results = g.call(site.routine, given)
        _, *ys = g.scan(
            g.integer(1), [(flag, wanted)], xs, [flag, *results], g.Control(guarded=True)
        )
        return [g.build(y.shape[1:], g.read(y, [0, *g.axes(y.shape[1:])])) for y in ys]

    return at([])
