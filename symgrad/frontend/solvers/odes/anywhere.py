"""Times in any order, and on both sides of the start: one solve in each direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import as_node
from symgrad.frontend.solvers.odes.blocks import Blocks, along, each
from symgrad.frontend.solvers.odes.system import END, System
from symgrad.graph import Node
from symgrad.routines.matrices import poison

#: The results of a solve for times in order, with other nodes for some of the system's inputs.
InOrder = Callable[[Node, dict[Node, Node]], Sequence[Node]]


def _gathered(array: Node, places: Node) -> Node:
    k, *at = g.axes(array.shape)
    return g.build(array.shape, g.read(array, [g.read(places, [k]), *at]))


def _both_ways(
    system: System, times: Node, side: Callable[[Node, Node, Node, Node], Sequence[Node]]
) -> Sequence[Node]:
    """`side` gets which times are its own, their order, those in order, and its end."""
    start, end = system.time, system.inputs[END]

    def step(_: Blocks, sign: Node) -> tuple[Blocks, Blocks]:
        [is_own] = each(lambda t: g.select(sign > 0, t >= start, t < start), [times])
        [own] = each(lambda t, flag: g.select(flag, t, start), [times], [is_own])
        order = as_node(np.argsort(Array(each(lambda t: sign * t, [own])[0])))
        farthest = g.reduce_all("max", sign * g.element(own))
        last = g.select(sign * end > farthest, end, sign * farthest)
        return (), tuple(side(is_own, order, _gathered(own, order), last))

    nothing: Blocks = ()
    return along(step, nothing, g.stack([g.ONE, -g.ONE]))[1]


def _total(both: Node) -> Node:
    at = g.axes(both.shape[1:])
    return g.build(both.shape[1:], g.read(both, [0, *at]) + g.read(both, [1, *at]))


def states_anywhere(system: System, times: Node, in_order: InOrder) -> list[Node]:
    """The results of a `Flow`. What it has not come to is NaN."""

    def side(is_own: Node, order: Node, ordered: Node, end: Node) -> list[Node]:
        status, counts, reached, _, *states = in_order(ordered, {system.inputs[END]: end})
        ranks = as_node(np.argsort(Array(order)))
        [k] = g.axes(times.shape)
        is_taken, factor = g.element(is_own), poison(g.read(ranks, [k]) >= reached)
        own = [_gathered(x, ranks) for x in states]
        own = [g.build(x.shape, g.select(is_taken, g.element(x) * factor, 0)) for x in own]
        return [status, counts, *own]

    statuses, counts, *states = _both_ways(system, times, side)
    factor = g.select(g.isnan(g.element(times)), math.nan, g.ONE)
    states = [g.build(x.shape, g.element(x) * factor) for x in map(_total, states)]
    return [g.reduce_all("min", statuses), _total(counts), times.shape[0], g.ZERO, *states]


def adjoints_anywhere(
    system: System, times: Node, cotangents: Blocks, in_order: InOrder
) -> list[Node]:
    """The results of an `AdjointFlow`."""

    def side(is_own: Node, order: Node, ordered: Node, end: Node) -> Sequence[Node]:
        flag = g.element(is_own)
        own = [g.build(x.shape, g.select(flag, g.element(x), 0)) for x in cotangents]
        given = {x: _gathered(new, order) for x, new in zip(cotangents, own)}
        return in_order(ordered, given | {system.inputs[END]: end})

    return list(map(_total, _both_ways(system, times, side)))
