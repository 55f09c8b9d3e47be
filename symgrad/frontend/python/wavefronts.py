"""Two loops that fill a table, as one loop over its antidiagonals.

A cell of a dynamic programme waits for its left neighbour, so a row takes the sum of their
latencies. But each row can run a step or two behind the row above, in a lane of a vector:

    for i: for j: cell(i, j)      becomes      for t: cell(i, t - skew*i), for all i at once

Only that recurrence moves. The loops' other results follow from the table, as they would from `xs`.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.frontend.python.independence import loop_results
from symgrad.graph import Node, Op
from symgrad.rewrite.changes import part
from symgrad.rewrite.inline import inline_arrays
from symgrad.rewrite.vectorising import is_dear

#: The fewest rows and columns, and how far a cell may look to either side in the row above.
_SHORTEST, _FARTHEST = 16, 3


def by_wavefronts(outer: g.OpenScan) -> list[Node] | None:
    """The results of a loop that carries rows, each of which an inner scan makes from the last."""
    order = g.walk(outer.outputs)
    moving = g.dependents(order, dict(outer.carries + outer.xs))
    scans = [node for node in order if node.dtype == g.TUPLE and node in moving]
    if len(scans) != 1 or scans[0].op is not Op.SCAN or scans[0].step.control != g.FORWARD:
        return None
    height, width = g.fixed(outer.length) or 0, g.fixed(scans[0].args[0]) or 0
    if min(height, width) < _SHORTEST or height > 3 * width:
        return None
    table = _Table(outer, scans[0])
    return table.results() if table.find_cell() else None


class _Table:
    def __init__(self, outer: g.OpenScan, scan: Node) -> None:
        self.outer, self.scan, self.inner = outer, scan, g.opened(scan)
        late = g.dependents(g.walk(outer.outputs), [scan])
        #: The next value of each carried row.
        self.rows = {
            slot: new
            for (slot, _), new in zip(outer.carries, outer.outputs)
            if new in late and len(slot.shape) == 1
            if (g.fixed(slot.shape[0]) or 0) >= self.inner.length.literal
        }
        # Others may need only the last rows, as the scores of a gap in an alignment do.
        nexts, shapes = dict(zip(dict(outer.carries), outer.outputs)), {x.shape for x in self.rows}
        while more := [
            x
            for x in g.walk(self.rows.values())
            if x in nexts and x.shape in shapes and x not in self.rows
        ]:
            self.rows |= {x: nexts[x] for x in more}
        #: The position in the rows; the inner step that fills it is that much further on.
        self.at, self.offset = g.placeholder(g.INT, ()), 0
        #: The entries of the rows there, and the carries of a lane before and after.
        self.entries: list[Node] = []
        self.now: dict[Node, Node] = {}
        self.nexts: dict[Node, Node] = {}
        #: What stands for the entry of a last row at a distance from this position.
        self.above: dict[tuple[Node, int], Node] = {}

    def find_cell(self) -> bool:
        inner, count = self.inner, len(self.inner.carries)
        if len({slot.shape for slot in self.rows}) != 1:
            return False
        stand_ins = {r: g.placeholder(r.dtype, r.shape) for r in g.results(self.scan)}
        ys = dict(zip(list(stand_ins.values())[count:], inner.outputs[count:]))
        entries = [g.read(new, [self.at]) for new in g.replace([*self.rows.values()], stand_ins)]
        entries = _opened_up(entries, [*self.rows, *ys])
        reads = [n for n in g.walk(entries) if n.op is Op.READ and n.args[0] in ys]
        offsets = {g.fixed(read.args[1] - self.at) if not read.args[2:] else None for read in reads}
        if len(offsets) != 1 or (offset := offsets.pop()) is None or offset > 0:
            return False
        [width], step = next(iter(self.rows)).shape, self.at + offset
        entries = g.replace(entries, {read: ys[read.args[0]] for read in reads})

        nexts = dict(zip(dict(inner.carries), inner.outputs))
        core: list[Node] = []
        while more := [
            x
            for x in g.walk([*entries, *map(nexts.__getitem__, core)])
            if x in nexts and x not in core
        ]:
            core += more
        waiting = g.dependents(g.walk([nexts[x] for x in core]), core)
        if (
            inner.length.literal - offset > width.literal
            or any(slot.shape or slot.dtype != g.REAL for slot in core)
            or not any(map(is_dear, waiting))  # Half of the lanes are idle, which must be worth it.
        ):
            return False
        now = {x: g.select(g.equal(step, 0), first, x) for x, first in inner.carries if x in core}
        given = {x: part(xs, (step, *[None] * len(x.shape))) for x, xs in inner.xs}
        cell = g.replace([*entries, *(nexts[x] for x in now)], now | given)
        cell = g.rewrite(_opened_up([*cell, *now.values()], [*self.rows]), self._from_above)
        # Idle lanes must give no NaN, nor take part in derivatives.
        is_inside, is_running = g.in_range([self.at], [width]), g.in_range([step], [inner.length])
        self.entries = [g.select(is_inside, x, g.zero(x.dtype)) for x in cell[: len(entries)]]
        for x, new in zip(now, cell[len(entries) :]):
            self.nexts[x] = g.select(is_running, new, g.ZERO)
        self.now, self.offset = dict(zip(now, cell[len(entries) + len(now) :])), offset
        unwanted = {*dict(self.outer.carries), *stand_ins.values()}
        return unwanted.isdisjoint(g.walk([*cell, *self.nexts.values()]))

    def _from_above(self, _: Node, read: Node) -> Node | None:
        if read.op is not Op.READ or read.args[0] not in self.rows:
            return None
        row, at = read.args
        distance = g.fixed(at if at.op is Op.CONST else at - self.at)
        if distance is None or abs(distance) > _FARTHEST:
            return None
        entry = self.above.setdefault((row, distance), g.placeholder(row.dtype, ()))
        if at.op is not Op.CONST:
            return entry
        # A lane takes it up as it starts, and holds it.
        held = g.placeholder(row.dtype, ())
        self.nexts[held] = g.select(g.equal(self.at, 0), entry, held)
        return self.nexts[held]

    def results(self) -> list[Node]:
        outer, inner, lanes = self.outer, self.inner, self.outer.length
        skew = 1 + max([0, *(distance for _, distance in self.above)])
        firsts, [width] = dict(outer.carries), next(iter(self.rows)).shape
        ys = self._waves(skew, width + skew * (lanes - 1))

        def straight(waves: Node, length: Node, shift: int = 0) -> Node:
            return g.tabulate(
                [lanes, length], lambda i, j: g.read(waves, [j + shift + skew * i, i])
            )

        xs, known = list(outer.xs), {}
        for (row, new), waves in zip(self.rows.items(), ys):
            table, (i, j) = straight(waves, width), g.axes([lanes, width])
            last = g.select(i > 0, g.read(table, [i - 1, j]), g.read(firsts[row], [j]))
            xs.append((row, g.build(table.shape, last)))
            if new not in known and new not in self.rows:
                known[new] = g.placeholder(new.dtype, new.shape)
                xs.append((known[new], table))
        inner_xs = list(inner.xs)
        for slot, waves in zip(self.now, ys[len(self.rows) :]):
            inner_xs.append((slot, own := g.placeholder(slot.dtype, (inner.length,))))
            xs.append((own, straight(waves, inner.length, -self.offset)))
        rest = loop_results(inner._replace(carries=_unread(inner.carries, self.now), xs=inner_xs))
        outputs = g.replace(outer.outputs, dict(zip(g.results(self.scan), rest)) | known)
        carries = _unread(outer.carries, self.rows)
        return loop_results(outer._replace(carries=carries, xs=xs, outputs=outputs))

    def _waves(self, skew: int, steps: Node) -> list[Node]:
        """For each step and lane: the entries of the rows, and the inner loop's carries."""
        lanes, t, firsts = self.outer.length, g.placeholder(g.INT, ()), dict(self.outer.carries)
        [i], carried = g.axes([lanes]), {x: g.placeholder(x.dtype, (lanes,)) for x in self.nexts}
        mapping = dict(self.outer.xs) | carried | {self.at: g.build([lanes], t - skew * i)}
        past: dict[Node, list[Node]] = {row: [] for row in self.rows}
        for (row, distance), entry in self.above.items():
            own, lag = past[row], skew - distance
            own += [g.placeholder(row.dtype, (lanes,)) for _ in range(lag - len(own))]
            value = g.select(
                i > 0, g.read(own[lag - 1], [i - 1]), g.read(firsts[row], [t + distance])
            )
            mapping[entry] = g.build([lanes], value)
        found = g.batch([*self.nexts.values(), *self.entries, *self.now.values()], mapping, lanes)
        nexts, ys = dict(zip(carried.values(), found)), found[len(carried) :]
        for own, new in zip(past.values(), ys):
            nexts |= dict(zip(own, [new, *own]))
        carries = [(x, g.build(x.shape, g.zero(x.dtype))) for x in nexts]
        xs = [(t, g.tabulate([steps], lambda k: k))]
        return g.scan(steps, carries, xs, [*nexts.values(), *ys])[len(carries) :]


def _opened_up(roots: Sequence[Node], arrays: Sequence[Node]) -> list[Node]:
    """The roots, reading those arrays directly, and not through rows that are made of them."""
    made = g.dependents(g.walk(roots), arrays)
    return inline_arrays(
        roots, {x for x in made if x.shape and (g.fixed(x.shape[0]) or 0) >= _SHORTEST}
    )


def _unread(
    carries: Sequence[tuple[Node, Node]], known: dict[Node, Node]
) -> list[tuple[Node, Node]]:
    """Those that have become `xs` stay carries for their last values, but no step reads these."""
    return [(g.placeholder(x.dtype, x.shape) if x in known else x, first) for x, first in carries]
