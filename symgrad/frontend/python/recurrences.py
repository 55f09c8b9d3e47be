"""An array that a counted loop fills in order, as a few carried entries and the loop's `ys`.

    for i in range(1, n):                 last, ys = scan(lambda h, x: (f(h, x),) * 2, h[0], x[1:])
        h[i] = f(h[i - 1], x[i])          h = concatenate([h[:1], ys])

The entries stay in registers, and the derivative has nothing to undo. Once an inner loop is in this
form, the loop around it fills its table row by row, and takes the form too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.frontend.python.independence import loop_results
from symgrad.frontend.python.wavefronts import by_wavefronts
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.graph.searching import Holding
from symgrad.rewrite.changes import Place, changed_carries, inline_changes, is_tiny, part
from symgrad.rewrite.inline import inline_views

#: How many steps back a carry may reach: for a number, and for a row.
_LONGEST_LAG, _LONGEST_ROW_LAG = 16, 4


class Track(NamedTuple):
    """The places that a step writes. They move along one axis, by 1 or by -1 at each step."""

    axis: int
    direction: int
    #: The one that is furthest ahead comes first.
    places: list[Place]

    def lags(self, at: Node) -> list[Node]:
        """How many steps ago each place had this position along the axis."""
        return [self.direction * (g.integer(place[self.axis] or 0) - at) for place in self.places]

    def crosses(self, position: Sequence[Node]) -> Node:
        """Whether a position is on the track, however far along."""
        pairs = enumerate(zip(self.places[0], position))
        return g.all_of([g.equal(own, at) for k, (own, at) in pairs if own and k != self.axis])

    def written(self, first: Node, ys: Sequence[Node], counter: Node) -> Node:
        """The array after the loop, given what each step has put in each place."""
        at, value = g.axes(first.shape), g.element(first)
        rest = [i for i, own in zip(at, self.places[0]) if own is None]
        for lag, rows in zip(self.lags(at[self.axis]), ys):
            step = counter - lag
            here = self.crosses(at) & g.in_range([step], rows.shape[:1])
            value = g.select(here, g.read(rows, [step, *rest]), value)
        return g.build(first.shape, value)


def counted_loop(
    length: Node, counter: Node, carries: Sequence[tuple[Node, Node]], outputs: Sequence[Node]
) -> list[Node]:
    """As `g.scan`, with the numbers of the steps as its `xs`."""
    xs = [(counter, g.tabulate([length], lambda k: k))]
    loop, tracks = _without_tracks(g.OpenScan(length, [*carries], xs, [*outputs], g.FORWARD))
    results = by_wavefronts(loop) or loop_results(loop)
    lasts, ys = iter(results), results[len(loop.carries) :]
    new = iter(ys[len(outputs) - len(carries) :])
    finals = [
        tracks[k].written(first, [next(new) for _ in tracks[k].places], counter)
        if k in tracks
        else next(lasts)
        for k, (_, first) in enumerate(carries)
    ]
    return [*finals, *ys[: len(outputs) - len(carries)]]


def _without_tracks(loop: g.OpenScan) -> tuple[g.OpenScan, dict[int, Track]]:
    """The loop without the arrays that it fills in order, and by their positions their tracks.

    Its first `xs` must count the steps. New carries follow the others, and so do new `ys`: one for
    each place of each track.
    """
    slots, counter = [slot for slot, _ in loop.carries], loop.xs[0][0]
    moves = Holding({*slots, counter}.__contains__, bool)
    tracks = {
        k: track
        for k, places in changed_carries(slots, loop.outputs, is_tiny).items()
        if (track := _track(places, counter, moves)) and _is_worth_it(track, slots[k], loop)
    }
    while True:
        attempt = _Attempt(loop, tracks)
        if not attempt.unfit:
            return attempt.loop, tracks
        tracks = {k: track for k, track in tracks.items() if k not in attempt.unfit}


def _is_short(track: Track, slot: Node, loop: g.OpenScan) -> bool:
    """Whether a few steps in place change far less than the whole track, which would be copied."""
    return guess(slot.shape[track.axis]) > 4 * guess(loop.length)


def _is_worth_it(track: Track, slot: Node, loop: g.OpenScan) -> bool:
    [start] = g.replace(track.lags(g.integer(0))[:1], {loop.xs[0][0]: g.integer(0)})
    return start.op is Op.CONST or not _is_short(track, slot, loop)


def _direction(at: Node | None, counter: Node, moves: Holding) -> int:
    """1 or -1 if the position follows the counter alone, by that much at each step. Or else 0."""
    line = g.affine(at, counter) if at and not at.free else None
    if line is None or moves(line[1]):
        return 0
    return line[0].literal if g.fixed(line[0]) in (1, -1) else 0


def _track(places: Sequence[Place], counter: Node, moves: Holding) -> Track | None:
    places = [tuple([None if at and at.free else at for at in place]) for place in places]
    for axis, own in enumerate(zip(*places)):
        direction = _direction(own[0], counter, moves)
        if not direction or any(at is None or (at - own[0]).op is not Op.CONST for at in own):
            continue
        shared = [
            along[0] if len(set(along)) == 1 and along[0] and not moves(along[0]) else None
            for along in zip(*places)
        ]
        ahead = sorted(set(own), key=lambda at: -direction * (at - own[0]).literal)
        return Track(axis, direction, [(*shared[:axis], at, *shared[axis + 1 :]) for at in ahead])
    return None


class _Attempt:
    """The new loop, or the positions of the arrays that it reads in other ways than these."""

    def __init__(self, loop: g.OpenScan, tracks: dict[int, Track]) -> None:
        self.old, self.tracks, self.counter = loop, tracks, loop.xs[0][0]
        self.positions = {loop.carries[k][0]: k for k in tracks}
        self.unfit: set[int] = set()
        #: For the position of an array and one of its places, what earlier steps have put there.
        self.past: dict[tuple[int, int], list[Node]] = {}
        self.rows: dict[Node, Node] = {}
        kept = [k for k in range(len(loop.outputs)) if k not in tracks]
        new = {
            (k, m): part(loop.outputs[k], p) for k in tracks for m, p in enumerate(tracks[k].places)
        }
        outputs = [*(loop.outputs[k] for k in kept), *new.values()]
        self.moves = Holding(dict(loop.carries + loop.xs).__contains__, bool)
        self.waits = Holding(dict(loop.carries).__contains__, bool)
        outputs = inline_views(inline_changes(outputs, is_tiny), self.moves) if tracks else outputs
        outputs = g.rewrite(outputs, self._rule, enter=self.moves)
        self.unfit |= {self.positions[x] for x in self.positions.keys() & g.walk(outputs)}

        carries = [loop.carries[k] for k in kept if k < len(loop.carries)]
        nexts, values = outputs[: len(carries)], dict(zip(new, outputs[len(kept) :]))
        ys = outputs[len(carries) :]
        for (k, m), slots in self.past.items():
            for lag, slot in enumerate(slots, 1):
                [start] = g.replace(
                    [part(loop.carries[k][1], tracks[k].places[m])], {self.counter: g.integer(-lag)}
                )
                carries.append((slot, start))
            nexts += [values[k, m], *slots[:-1]]
        xs = zip(self.rows.values(), g.batch(list(self.rows), dict(loop.xs), loop.length))
        self.loop = loop._replace(carries=carries, xs=[*loop.xs, *xs], outputs=[*nexts, *ys])

    def _rule(self, old: Node, new: Node) -> Node | None:
        if old.op is not Op.READ or new.op is not Op.READ:
            return None
        array, *position = new.args
        if array in self.positions:
            return self._entry(self.positions[array], position, old.args[1:])
        is_outside = not self.moves(old.args[0]) and array.dtype == g.REAL
        # Such a read has no more rows than the array.
        follows = any(_direction(at, self.counter, self.moves) for at in old.args[1:])
        return self._from_rows(array, position, old.args[1:]) if is_outside and follows else None

    def _from_rows(self, array: Node, position: Sequence[Node], old: Sequence[Node]) -> Node | None:
        """A read that no carry decides, as one of `xs`. Its adjoint is then one of `ys`."""
        place = tuple([None if at.free else at for at in old])
        if not any(place) or any(self.waits(at) for at in place if at):
            return None
        row = part(array, place)
        slot = self.rows.setdefault(row, g.placeholder(row.dtype, row.shape))
        return g.read(slot, [at for at, own in zip(position, place) if own is None])

    def _entry(self, k: int, position: Sequence[Node], old: Sequence[Node]) -> Node | None:
        """An entry of an array that is being filled, as it is at the start of a step."""
        track, first = self.tracks[k], self.old.carries[k][1]
        crosses, along = track.crosses(position), position[track.axis]
        if len(along.free) == 1 and along.op is not Op.READ:
            [i] = along.free
            if (count := g.fixed(g.extent(i))) and count <= _LONGEST_LAG:
                each = lambda at, n: g.substitute_all(at, {i: g.integer(n)})
                parts = [self._entry(k, each(position, n), each(old, n)) for n in range(count)]
                return g.choose(i, list(filter(None, parts))) if all(parts) else None
        lags = [] if crosses is g.FALSE else list(map(g.fixed, track.lags(along)))
        earlier = [(lag, m) for m, lag in enumerate(lags) if lag and lag > 0]
        # An inner loop must not take the whole table, whose adjoint would be made for each row.
        free = [at for at, own in zip(position, track.places[0]) if own and at.free]
        if None in lags or free:
            return None
        is_whole = sum(own is not None for own in track.places[0]) == 1
        untouched = None if earlier and crosses is g.TRUE else self._from_rows(first, position, old)
        untouched = untouched or (g.read(first, position) if is_whole else None)
        if not earlier:
            return untouched
        carried = self._carried(k, *min(earlier))
        rest = [at for at, own in zip(position, track.places[0]) if own is None]
        if carried is None or (crosses is not g.TRUE and untouched is None):
            return None
        return g.select(crosses, g.read(carried, rest), untouched or g.zero(first.dtype))

    def _carried(self, k: int, lag: int, m: int) -> Node | None:
        track, slot = self.tracks[k], self.old.carries[k][0]
        row = part(slot, track.places[m])
        longest = _LONGEST_ROW_LAG if row.shape else _LONGEST_LAG
        if lag > longest or _is_short(track, slot, self.old):
            return None
        slots = self.past.setdefault((k, m), [])
        slots += [g.placeholder(row.dtype, row.shape) for _ in range(lag - len(slots))]
        return slots[lag - 1]
