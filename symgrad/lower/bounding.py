"""Masks as loop bounds: under `i < j`, the loop over j starts after i."""

from __future__ import annotations

import dataclasses

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.lower.loops import Loop, Nest, assuming, least, most
from symgrad.rewrite.deltas import bounds


def bounded(nest: Nest) -> tuple[Nest, set[Node]]:
    """The nest without the iterations in which no store's guard holds, and the loops cut short."""
    guards = [g.conjuncts(store.guard) for store in nest.stores]
    common = [c for c in guards[0] if all(c in guard for guard in guards)]
    loops: list[Loop] = []
    outer: set[Node] = set()
    shortened: set[Node] = set()
    decided: dict[Node, Node] = {}
    for loop in nest.loops:
        index, start, stop = loop.index, loop.start, loop.stop
        outer.add(index)
        known = [c for c in common if index in c.free and c.free <= outer]
        # An inner loop cannot have different bounds in each lane.
        known = [c for c in known if index is nest.vector or nest.vector not in c.free]
        lower, upper, rest = bounds(index, known)
        lower, upper = ([_clamped(x, g.extent(index)) for x in xs] for xs in (lower, upper))
        for limit in lower:
            start = limit if g.fixed(start) == 0 and g.nonnegative(limit) else most(start, limit)
        for limit in upper:
            stop = least(stop, limit)
        loops.append(Loop(index, start, stop))
        for condition in set(known).difference(rest):
            decided |= {condition: g.TRUE, ~condition: g.FALSE}
            shortened.add(index)

    stores = list(nest.stores)
    closed = [c for c in common if not c.free]
    kept = frozenset().union(*[store.address.free for store in stores])
    summed = [k for k, loop in enumerate(loops) if loop.index not in kept]
    if closed and summed:
        # A condition without indices empties a reduction's innermost loop. Only the guards may
        # assume it, as loads and stores also happen outside that loop.
        last = loops[summed[-1]]
        stop = g.select(g.all_of(closed), last.stop, last.start)
        loops[summed[-1]] = Loop(last.index, last.start, stop)
        stores = [
            dataclasses.replace(store, guard=g.all_of(c for c in guard if c not in closed))
            for store, guard in zip(stores, guards)
        ]
    stores = assuming(stores, decided)
    return dataclasses.replace(nest, loops=tuple(loops), stores=tuple(stores)), shortened


def _clamped(limit: Node, extent: Node) -> Node:
    """A limit from data may be any integer, so it is brought near the range before it is moved."""
    if limit.plain:
        return limit
    terms = g.terms(limit).items()
    shift = g.from_terms({m: c for m, c in terms if all(atom.plain for atom in m)})
    data = limit - shift
    if list(g.terms(data).values()) == [-1]:
        return shift - least(most(-data, shift - extent), shift)
    return shift + least(most(data, -shift), extent - shift)
