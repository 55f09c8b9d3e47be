"""A long chain of updates at fixed places, as a Python loop writes it out, as one update.

Each link is a whole array, and reads of it see all the links before. Here a read at a fixed place
becomes the value that was put there, and only the last array is made, from a stack of the values.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import equations, solved

_SHORTEST = 12
#: A position along some axes, and None along the others.
_Place: TypeAlias = tuple[int | None, ...]


class _Link(NamedTuple):
    base: Node
    place: _Place


def collapse_updates(roots: Sequence[Node]) -> list[Node]:
    order = g.walk(roots)
    links = {node: link for node in order if node.op is Op.BUILD and (link := _link(node))}
    if len(links) < _SHORTEST:
        has_steps = any(node.op is Op.SCAN for node in order)
        return g.rewrite(roots, steps=collapse_updates) if has_steps else list(roots)
    chains = [chain for chain in _chains(order, roots, links) if len(chain) >= _SHORTEST]
    home = {array: (chain, k) for chain in chains for k, array in enumerate(chain)}
    # For each chain and place, the links that write there.
    writers: dict[tuple[Node, _Place], list[int]] = collections.defaultdict(list)
    for array, (chain, k) in home.items():
        writers[chain[0], links[array].place].append(k)
    done: dict[Node, Node] = {}
    values: dict[Node, Node] = {}

    def entry(array: Node, position: Sequence[Node]) -> Node:
        chain, k = home[array]
        place = _fixed_like(links[array].place, position)
        earlier = writers.get((chain[0], place or ()), [])
        last = next((j for j in reversed(earlier) if j <= k), None)
        if last is None:
            return g.read(done[links[chain[0]].base], position)
        return g.read(
            values[chain[last]], [i for i, at in zip(position, place or ()) if at is None]
        )

    def rule(old: Node, _: Node) -> Node | None:
        if old.op is Op.READ and old.args[0] in home:
            is_fixed = _fixed_like(links[old.args[0]].place, old.args[1:])
            return entry(old.args[0], [done[i] for i in old.args[1:]]) if is_fixed else None
        if old not in home:
            return None
        (chain, k), (base, place), axes = home[old], links[old], g.axes(old.shape)
        pinned = {i: g.integer(at) for i, at in zip(axes, place) if at is not None}
        # It may add to what is there.
        position = g.substitute_all(axes, pinned)
        there = {g.element(done[base]): entry(base, position)} if k else {}
        [value] = g.rewrite([done[old.args[0].args[1]]], enter=lambda n: bool(n.free), done=there)
        value = g.substitute(value, pinned)
        values[old] = g.array_over([i for i in axes if i not in pinned], value)
        if k + 1 < len(chain):
            return g.placeholder(old.dtype, old.shape)
        last = {links[array].place: values[array] for array in chain}
        return _scattered(done[links[chain[0]].base], last)

    return g.rewrite(roots, rule, done=done, steps=collapse_updates)


def _link(array: Node) -> _Link | None:
    """`select(i == 3, value, base[i])`."""
    body, axes = array.args[0], g.axes(array.shape)
    if body.op is not Op.SELECT or (rest := body.args[2]).op is not Op.READ:
        return None
    if rest.args[1:] != axes or rest.args[0].shape != array.shape:
        return None
    if equations(body.args[0]) != list(g.conjuncts(body.args[0])):
        return None
    found = solved(body.args[0], axes.__contains__)[1]
    place = tuple([g.fixed(found[i]) if i in found else None for i in axes])
    is_fixed = sum(at is not None and at >= 0 for at in place) == len(g.conjuncts(body.args[0]))
    return _Link(rest.args[0], place) if is_fixed else None


def _fixed_like(place: _Place, position: Sequence[Node]) -> _Place | None:
    """The place of a position, if that is fixed along the same axes."""
    own = tuple([None if at is None else g.fixed(i) for at, i in zip(place, position)])
    return own if own.count(None) == place.count(None) else None


def _chains(
    order: Sequence[Node], roots: Sequence[Node], links: dict[Node, _Link]
) -> list[list[Node]]:
    """Runs of links in which only the next link, and reads at fixed places, use each array."""
    users: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in order:
        for arg in node.args:
            users[arg].append(node)
    kept, chains = set(roots), dict[Node, list[Node]]()
    for array, (base, place) in links.items():
        whole, body = g.element(base), array.args[0]
        goes_on = (
            base in chains
            and base not in kept
            and [at is None for at in place] == [at is None for at in links[base].place]
            and users[body] == [array]
            and all(user is body or users[user] == [body] for user in users[whole])
            and all(
                user is whole or (user.op is Op.READ and _fixed_like(place, user.args[1:]))
                for user in users[base]
            )
        )
        chains[array] = chains.pop(base) if goes_on else []
        chains[array].append(array)
    return list(chains.values())


def _scattered(base: Node, values: dict[_Place, Node]) -> Node:
    places, axes = sorted(values, key=lambda p: [at or 0 for at in p]), g.axes(base.shape)
    pinned = [k for k, at in enumerate(places[0]) if at is not None]
    picks = np.array([[place[k] for k in pinned] for place in places], np.int64)
    stack = g.stack([values[place] for place in places])
    own, rest = [axes[k] for k in pinned], [i for k, i in enumerate(axes) if k not in pinned]
    low, lengths = picks.min(0).tolist(), (np.ptp(picks, 0) + 1).tolist()
    if math.prod(lengths) == len(places):
        # They fill a block, so arithmetic finds each.
        inside = [i - start for i, start in zip(own, low)]
        number, is_written = (
            g.flat_position(inside, lengths),
            g.in_range(inside, g.as_shape(lengths)),
        )
    else:
        [e], table = g.fresh(stack.shape[:1], *axes), g.data(picks)
        here = g.all_of([g.equal(i, g.read(table, [e, k])) for k, i in enumerate(own)])
        number = g.stored(g.reduce("max", [e], g.select(here, e, g.identity("max", g.INT))))
        is_written = number >= 0
    return g.build(
        base.shape, g.select(is_written, g.read(stack, [number, *rest]), g.element(base))
    )
