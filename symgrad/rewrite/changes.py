"""Arrays that differ from another in a few places, as `a.at[i].set(v)` does from `a`.

The graph has no node for an update. `array[n](select(i0 == k, v, a[i0]))` is recognised here as `a`
with a change at `(k,)`, and so are its adjoints. A loop then writes its carry in place, and its
derivative logs what was overwritten: see `lower.scans` and `derive.scans`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.rewrite.deltas import bounds, equations, solved
from symgrad.rewrite.simplify import without_deltas

#: An entry, a row or the like: a position along some axes, and None along the others. A position
#: that is a start plus an index is a window of that index's extent.
Place: TypeAlias = tuple[Node | None, ...]
#: Whether an array is so small that it is best made whole.
Ignored: TypeAlias = Callable[[Node], bool]

#: Each place costs a comparison in every later read.
_MOST_PLACES, _WIDEST_WINDOW = 48, 8
#: A wider window is one place, if the axis is so many times as long.
_SHARE = 3
#: A carry up to this size is copied at each step, which lets it stay in registers.
_SMALL_CARRY = 64
_TINY = 16


class Changes(NamedTuple):
    #: The element at the array's own axes, wherever that is in none of the places.
    elsewhere: Node
    places: tuple[Place, ...]

    @property
    def is_sparse(self) -> bool:
        """Whether the rest is another array as it stands, or a constant."""
        rest = self.elsewhere.args[0] if self.elsewhere.op is Op.NEG else self.elsewhere
        return 0 < len(self.places) <= _MOST_PLACES and (rest.op is Op.READ or not rest.free)


def is_small(array: Node) -> bool:
    return (g.fixed(g.volume(array.shape)) or _SMALL_CARRY + 1) <= _SMALL_CARRY


def is_tiny(array: Node) -> bool:
    """Whether a copy for each row of a batch costs little."""
    return not array.shape or (g.fixed(g.volume(array.shape)) or _TINY + 1) <= _TINY


def changes_in(roots: Sequence[Node], ignored: Ignored = is_small) -> dict[Node, Changes]:
    """For each built array under the roots that is a change of another, how."""
    found: dict[Node, Changes] = {}
    for node in g.walk(roots):
        if node.op is Op.BUILD and not ignored(node):
            changes = _changes(node, found)
            if changes.is_sparse:
                found[node] = changes
    return found


def _changes(array: Node, known: dict[Node, Changes]) -> Changes:
    axes, places = g.axes(array.shape), dict[Place, None]()

    places_of = functools.cache(functools.partial(_places_within, axes))

    def outside(old: Node, new: Node) -> Node:
        if own := places_of(old):
            places.update(dict.fromkeys(own))
            return g.FALSE
        if old.op is Op.READ and old.args[0] in known and old.args[1:] == axes:
            earlier = known[old.args[0]]
            if old.args[0].shape == array.shape:
                places.update(dict.fromkeys(earlier.places))
                return earlier.elsewhere
        if old.op is Op.REDUCE and old.free and old.kind in ("sum", "any") and len(old.args) == 2:
            # The adjoint of reading a few entries.
            body, i = old.args
            count = g.fixed(g.extent(i)) or 0
            each = range(count if count <= _WIDEST_WINDOW else 0)
            terms = [g.substitute(body, {i: g.integer(k)}) for k in each]
            terms = terms or [without_deltas(old) if count else old]
            if terms != [old] and all(map(g.is_zeros, g.rewrite(terms, outside, enter=enter))):
                return g.zero(old.dtype)
        if new.op is Op.SELECT and all(g.is_value(side, 0) for side in new.args[1:]):
            return g.zero(new.dtype)
        return new

    def enter(node: Node) -> bool:
        return bool(node.free) and node.op not in (Op.READ, Op.REDUCE) and not places_of(node)

    [elsewhere] = g.rewrite(array.args[:1], outside, enter=enter)
    return Changes(elsewhere, tuple(places))


def _places_within(axes: Sequence[Node], condition: Node) -> list[Place]:
    """The few places where a condition can hold: it pins some axes, or bounds them narrowly."""
    if condition.op not in (Op.EQ0, Op.AND):
        return []
    options: list[Sequence[Node | None]] = []
    for i in axes:
        own = [c for c in g.conjuncts(condition) if c.free == {i}]
        if value := solved(g.all_of(equations(g.all_of(own))), axes.__contains__)[1].get(i):
            options.append([value])
            continue
        lower, upper, _ = bounds(i, own) if own else ((), (), ())
        spans = [(low, g.fixed(high - low)) for low in [*lower, g.integer(0)] for high in upper]
        narrow = [[low + k for k in range(n)] for low, n in spans if n and 0 < n <= _WIDEST_WINDOW]
        wide = [(n, low) for low, n in spans if n and 0 < _SHARE * n <= guess(g.extent(i))]
        windows = [low + g.index(0, n) for n, low in sorted(wide, key=lambda span: span[0])]
        options.append(min(narrow, key=len) if narrow else windows[:1] or [None])
    places = list(itertools.islice(itertools.product(*options), _MOST_PLACES + 1))
    return places if any(places[0]) and len(places) <= _MOST_PLACES else []


def changed_carries(
    slots: Sequence[Node], nexts: Sequence[Node], ignored: Ignored = is_small
) -> dict[int, tuple[Place, ...]]:
    """By position, the large carries that a step changes in a few places only, and those places."""
    if all(map(ignored, slots)):
        return {}
    found = changes_in(nexts, ignored)
    return {
        k: () if new is slot else found[new].places
        for k, (slot, new) in enumerate(zip(slots, nexts))
        if not ignored(slot)
        and (new is slot or (new in found and found[new].elsewhere is g.element(slot)))
    }


def start_of(at: Node) -> Node:
    return g.substitute(at, dict.fromkeys(at.free, g.integer(0)))


def moved(place: Place, change: Callable[[Node], Node]) -> Place:
    """The place, with that change to each position or start of a window."""
    return tuple([at and at - start_of(at) + change(start_of(at)) for at in place])


def part(array: Node, place: Place) -> Node:
    """What the array holds in the place: a scalar, or an array over the other axes."""
    pairs = [(n, at) for n, at in zip(array.shape, place) if at is None or at.free]
    shape = [g.extent(*at.free) if at else n for n, at in pairs]
    return g.tabulate(shape, lambda *rest: g.read(array, filled(place, rest)))


def filled(place: Place, rest: Iterable[Node]) -> list[Node]:
    """The position in the place that has these indices along its other axes."""
    indices = iter(rest)
    return [
        next(indices) if at is None else start_of(at) + next(indices) if at.free else at
        for at in place
    ]


def with_parts(array: Node, parts: Iterable[tuple[Place, Node]]) -> Node:
    """The array with those values in those places."""
    axes, body = g.axes(array.shape), g.element(array)
    for place, value in parts:
        pairs = list(zip(axes, place))
        rest = [i - start_of(at) if at else i for i, at in pairs if at is None or at.free]
        here = g.all_of([g.equal(i, at) for i, at in pairs if at and not at.free])
        body = g.select(here & g.in_range(rest, value.shape), g.read(value, rest), body)
    return g.build(array.shape, body)


def as_changes(slots: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """A step's outputs, with each changed carry as a choice of its old entries and new parts.

    Whatever conditions led to the changes, the adjoint of that form is a change again.
    """
    changed, result = changed_carries(slots, outputs), list(outputs)
    for k, places in changed.items():
        result[k] = with_parts(slots[k], [(place, part(outputs[k], place)) for place in places])
    return inline_changes(result) if changed else result


def inline_changes(roots: Sequence[Node], ignored: Ignored = is_small) -> list[Node]:
    """The roots with each read of a changed array as a choice, so that it is never made whole."""
    found = changes_in(roots, ignored)

    def rule(old: Node, new: Node) -> Node | None:
        if old.op is not Op.READ or old.args[0] not in found or new.op is not Op.READ:
            return None
        array, *position = new.args
        if array.op is not Op.BUILD:
            return None
        return g.substitute(array.args[0], dict(zip(g.axes(array.shape), position)))

    return g.rewrite(roots, rule) if found else list(roots)
