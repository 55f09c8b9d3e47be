"""How much of a nest is in flight at once: the lanes of its vectors, and its tile of sums."""

from __future__ import annotations

import dataclasses

from symgrad import graph as g
from symgrad.functions.mathlib import ROUTINES
from symgrad.graph import Node, Op
from symgrad.graph.cost import price as price_of
from symgrad.lower.loops import Loop, Nest, Store, least
from symgrad.lower.machine import Machine

#: Up to this price a nest is a contraction, which loads limit and not arithmetic.
_CONTRACTION = 20
#: Up to this price two vectors in flight hide latencies without running out of registers.
_TWO_IN_FLIGHT = 400
#: With 16 registers, the same for what is not inside an elementary function.
_MOST_IN_REGISTERS = 40
_SHORT = 96
#: From this price a body hardly notices masks.
_ALWAYS_MASKED = 120
#: A nest with a smaller part of the work is written for a quick compilation.
_MINOR = 0.02
#: The price of a body with its short loops written out.
_MOST_UNROLLED = 160


def tiled(nest: Nest, price: int, length: int, share: float, machine: Machine) -> Nest:
    """The nest with its lanes chosen, and several sums at once where they share loads.

    `length` is a guess at the vector loop's extent, and `share` at the nest's part of all the work.
    """
    if not machine.vectors or nest.vector is None:
        return dataclasses.replace(nest, vector=None)
    lanes = machine.lanes
    if share < _MINOR:
        return dataclasses.replace(nest, lanes=lanes)
    # With mask registers, masks cost only where a short innermost loop must keep making them.
    is_inner = nest.vector is nest.loops[-1].index
    if machine.wide:
        peeled = price <= _ALWAYS_MASKED and is_inner and share > 4 * _MINOR
    else:
        peeled = price <= 8 * _ALWAYS_MASKED
    nest = dataclasses.replace(nest, peeled=peeled)
    fills_two = length % (2 * lanes) == 0 or length > 5 * lanes
    kept = nest.stores[0].address.free
    sharing = _sharing(nest) if price <= _CONTRACTION else []
    if not sharing:
        is_long = length >= 512 or (fills_two and nest.vector in kept)
        lanes = _lanes(nest, price, length, is_long, machine)
        is_one_sum = (
            len(nest.stores) == 1 and nest.stores[0].kind and nest.loops[-1].index not in kept
        )
        if is_one_sum and nest.vector in kept and price <= _CONTRACTION and length >= 32:
            # Rows are added to one another, and each addition waits for the one before.
            lanes = 4 * machine.lanes
        return _unrolled(dataclasses.replace(nest, lanes=lanes), price)

    if nest.vector in kept:
        nest = dataclasses.replace(nest, compensated=False)
        lanes *= 2 if machine.wide and fills_two else 1
    tile = [4, 3] if machine.wide and nest.vector not in kept else [4]
    if not machine.wide and nest.vector not in kept and sharing[1:]:
        # With one register for each sum, a tile of two sides fits.
        lanes, tile = lanes // 2, [4, 2]
    for loop, most in zip(sharing, tile):
        nest = jammed(nest, loop, _dividing(loop, most))
    nest = dataclasses.replace(nest, lanes=lanes, peeled=peeled and not machine.wide)
    return _unrolled(nest, 2 * len(nest.stores))


def _lanes(nest: Nest, price: int, length: int, is_long: bool, machine: Machine) -> int:
    """More vectors in flight hide the latency of long chains. Fewer keep more values in registers,
    and a spill costs as much as three operations."""
    if machine.wide:
        return machine.lanes * (2 if is_long and price <= _TWO_IN_FLIGHT else 1)
    is_inner = nest.vector is nest.loops[-1].index
    inside = g.walk([store.value for store in nest.stores], lambda n: bool(n.free))
    chains = sum(price_of(n) for n in inside if n.op in ROUTINES and nest.vector in n.free)
    is_crowded = price - chains > max(_MOST_IN_REGISTERS, 1.5 * chains)
    # The masked vectors at the ends of a row cost several times the others.
    has_ends = length % machine.lanes or any(
        n.op is Op.GE0 and nest.vector in n.free for n in inside
    )
    if is_crowded or (length < _SHORT and has_ends and not chains and is_inner):
        return machine.lanes // 2
    is_chain = chains and price - chains <= _MOST_IN_REGISTERS and len(nest.stores) <= 3
    return machine.lanes * (2 if is_long and (is_chain or price <= _CONTRACTION) else 1)


def _unrolled(nest: Nest, price: int) -> Nest:
    """The innermost loops are written out while they are fixed, and their body stays small."""
    indices = []
    for loop in reversed(nest.loops):
        length = g.fixed(loop.stop - loop.start)
        step = nest.lanes if loop.index is nest.vector else g.fixed(loop.step)
        if not length or not step or (price := price * -(-length // step)) > _MOST_UNROLLED:
            break
        indices.append(loop.index)
    return dataclasses.replace(nest, unrolled=frozenset(indices))


def _sharing(nest: Nest) -> list[Loop]:
    """For a contraction, the outer loops whose iterations load some of the same vectors."""
    kept = nest.stores[0].address.free
    outer = [loop for loop in nest.loops if loop.index in kept]
    if not (
        len(outer) < len(nest.loops)
        and tuple(outer) == nest.loops[: len(outer)]
        and all(s.kind and s.address.free == kept for s in nest.stores)
        and len(nest.stores) <= 2
    ):
        return []
    inside = g.walk([n for s in nest.stores for n in (s.value, s.guard)], lambda n: bool(n.free))
    loads = [node for node in inside if node.op is Op.LOAD and nest.vector in node.free]
    limits = {i for loop in nest.loops for i in loop.start.free | loop.stop.free}
    return [
        loop
        for loop in reversed(outer)
        if loop.index is not nest.vector
        and loop.index not in limits
        and any(loop.index not in load.free for load in loads)
    ]


def _dividing(loop: Loop, wanted: int) -> int:
    """A number of copies near the wanted one that wastes little of a fixed extent."""
    length = g.fixed(loop.stop - loop.start)
    if not length:
        return wanted
    return min(range(2, wanted + 2), key=lambda n: (-length % n / length + 0.3 / n, -n))


def jammed(nest: Nest, loop: Loop, copies: int) -> Nest:
    """The nest doing several iterations of an outer loop in each pass of the inner ones."""
    length = g.fixed(loop.stop - loop.start)
    is_exact = length is not None and length % copies == 0
    stores: list[Store] = []
    for k in range(copies):
        at: Node = loop.index + k
        # Past the end, a copy works on the last row again and stores nothing.
        inside = g.TRUE if is_exact or not k else at < loop.stop
        at = at if inside is g.TRUE else least(at, loop.stop - 1)
        for s in nest.stores:
            address, value, guard, valid = g.substitute_all(s.formulas, {loop.index: at})
            moved = dataclasses.replace(s, address=address, value=value, guard=guard)
            stores.append(dataclasses.replace(moved, valid=valid & inside))
    wide = dataclasses.replace(loop, step=g.integer(copies))
    loops = tuple([wide if other is loop else other for other in nest.loops])
    return dataclasses.replace(nest, loops=loops, stores=tuple(stores))
