"""A phase as loops: chunks for the threads, and blocks for the cache."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, guess, is_assumed
from symgrad.lower import loops as ir
from symgrad.lower.addresses import Addresses, Place
from symgrad.lower.bounding import bounded
from symgrad.lower.computations import Arrays, Write
from symgrad.lower.fusion import Phase, positions, shared_axis
from symgrad.lower.loops import Loop, Nest, Statement, Store, least, most, quotient
from symgrad.lower.machine import Machine
from symgrad.lower.tiles import tiled
from symgrad.lower.vectors import Fused

#: The work of one chunk: a few tens of microseconds, several times the cost of handing it over.
GRAIN = 300_000
MOST_CHUNKS = 1024
#: The work between two chances to stop: about 0.1 s. A longer chunk runs in steps.
_LONGEST_STEP = 1 << 30
_NOT_WORTH_THREADS = 0.002
#: The elements that all the chunks' own accumulators may take, beyond four copies.
_MOST_PRIVATE = 1 << 20
#: The elements that a block may keep in use, to stay within a second-level cache.
_BLOCK_FOOTPRINT = 24_576
_MOST_ROWS = 256
#: An array of so many elements is not in the second cache when a call starts.
_UNCACHED = 1 << 17
#: Rows of a block's temporaries are this much longer, so that they do not share cache sets.
_PADDING = 8


class PhaseLowering:
    """The statements of one phase, and the scratch buffers that they need."""

    def __init__(
        self,
        phase: Phase,
        nests: Sequence[Fused],
        addresses: Addresses,
        arrays: Arrays,
        machine: Machine,
    ) -> None:
        self.phase, self.nests, self.addresses = phase, nests, addresses
        self.arrays, self.machine, self.flow = arrays, machine, addresses.layouts.flow
        self.length = g.extent(nests[0].loops[0])
        self.work = sum((g.volume(map(g.extent, n.loops)) * n.price for n in nests), g.integer(0))
        self.written = {w.array: w for nest in nests for w in nest.writes}
        self.axes = {array: self._block_axis(array, False) for array in self.written}
        #: Reductions that every chunk adds to.
        self.shared = [a for a, axis in self.axes.items() if axis is None and self.written[a].kind]

    def _block_axis(self, array: Node, with_readers: bool) -> int | None:
        """The axis along which each block of the loop has its own part of the array."""
        users = self.flow.writers.get(array, []) + self.flow.readers.get(array, []) * with_readers
        own = [d for d in users if d in self.phase.members]
        found = [shared_axis(positions(d, array), self.phase.members[d][0]) for d in own]
        return min(set.intersection(*found), default=None) if found else None

    def statements(self) -> list[Statement]:
        before: list[Statement] = [
            self._fill(self.written[array], None)
            for array in self.shared
            if not self.written[array].continues
        ]
        is_read = any(
            d in self.phase.members for a in self.shared for d in self.flow.readers.get(a, ())
        )
        is_small = self.work.op is Op.CONST and self.work.literal < 2 * GRAIN
        is_minor = sum(nest.share for nest in self.nests) < _NOT_WORTH_THREADS
        if not self.machine.threads or is_small or is_minor or is_read:
            return [*_joined(before), *self._blocks(g.integer(0), self.length, g.integer(0))]

        (rows, count), stride = self._chunks(), self._step_rows()
        start = ir.CHUNK * rows + ir.STEP * stride
        stop = least(start + stride, least(ir.CHUNK * rows + rows, self.length))
        private = [self._private(array, count) for array in self.shared]
        views, fills, totals = ([own[k] for own in private] for k in range(3))
        blocks = self._blocks(start, stop, ir.WORKER)
        body = (*views, *_joined(fills), *blocks)
        parallel = ir.Parallel(
            ir.CHUNK, ir.WORKER, count, body, ir.STEP, quotient(rows + stride - 1, stride)
        )
        return [*_joined(before), parallel, *_joined(totals)]

    def _chunks(self) -> tuple[Node, Node]:
        """The rows in a chunk, and the chunks. Sizes alone decide, whatever the threads."""
        count = least(quotient(self.work, GRAIN), MOST_CHUNKS)
        count = most(count, least(quotient(self.work, _LONGEST_STEP), MOST_CHUNKS**2))
        private = sum((array.identity.size for array in self.shared), g.integer(0))
        if (g.fixed(private) or 1000) > 64:
            ratio = quotient(self.work, private + 1)
            count = least(count, most(least(quotient(ratio, 40), 4), quotient(ratio, 1500)))
            count = least(count, most(quotient(_MOST_PRIVATE, private + 1), 4))
        count = most(2 * quotient(count, 2), 1)
        unit = 32 if any(nest.vector is nest.loops[0] for nest in self.nests) else 4
        rows = unit * most(quotient(self.length + count * unit - 1, count * unit), 1)
        return rows, quotient(self.length + rows - 1, rows)

    def _step_rows(self) -> Node:
        row = g.integer(0)
        for nest in self.nests:
            row += g.volume(map(g.extent, nest.loops[1:])) * nest.price
        unit = 2 * self.machine.lanes if self._runs_down() else 4
        return unit * most(quotient(_LONGEST_STEP // unit, most(row, 1)), 1)

    def _runs_down(self) -> bool:
        """Whether a nest with further loops has its vectors across the rows."""
        return any(nest.vector is nest.loops[0] and nest.loops[1:] for nest in self.nests)

    def _private(self, array: Node, count: Node) -> tuple[Statement, Statement, Statement]:
        """An accumulator for each chunk but the first, its clearing, and their sum in order."""
        kind, size = self.written[array].kind or "sum", array.identity.size
        stride = 8 * quotient(size + 7, 8)
        others = most(count - 1, 0)
        copies = self.arrays.new("scratch", array.dtype, [others, stride]).identity
        view = self.arrays.new("view", array.dtype, array.shape).identity
        self.addresses.places[array] = Place(view, array.shape)
        at, chunk = g.index(0, ir.UNBOUNDED), g.index(1, ir.UNBOUNDED)
        is_new = (ir.CHUNK > 0) & g.equal(ir.STEP, 0)
        clear = Store(view, at, g.identity(kind, array.dtype), valid=is_new)
        add = Store(array.identity, at, ir.load(copies, chunk * stride + at), kind)
        chunks, span = Loop(chunk, g.integer(0), others), Loop(at, g.integer(0), size)
        binding = ir.View(view, copies, (ir.CHUNK - 1) * stride, array.identity)
        if not array.shape:
            first = g.integer(0)
            add = Store(array.identity, first, ir.load(copies, chunk * stride), kind)
            return (
                binding,
                Nest((), (dataclasses.replace(clear, address=first),)),
                Nest((chunks,), (add,)),
            )
        lanes = self.machine.lanes
        span = Loop(at, g.integer(0), g.select(others > 0, size, 0))
        return binding, Nest((span,), (clear,), at, lanes), Nest((span, chunks), (add,), at, lanes)

    def _blocks(self, start: Node, stop: Node, worker: Node) -> list[Statement]:
        if len(self.nests) == 1 and self.nests[0].order[0] is self.nests[0].loops[0]:
            return self._nest(self.nests[0], start, stop, worker)
        local = {
            array: axis
            for array in self.written
            if self.flow.is_temporary(array)
            and all(d in self.phase.members for d in self.flow.readers.get(array, ()))
            and all(d in self.phase.members for d in self.flow.writers[array])
            and (axis := self._block_axis(array, True)) is not None
        }
        streamed = self._streamed()
        rows = self._block_rows(streamed)
        for array, axis in local.items():
            shape = list(array.shape)
            shape[axis] = rows if rows.op is Op.CONST else least(rows, self.length)
            shape[axis] += _PADDING * (self.addresses.layouts.order(array)[-1] == axis)
            stride = 16 * quotient(g.volume(shape) + 15, 16)
            copies = [ir.WORKERS] if worker is ir.WORKER else []
            buffer = self.arrays.new("scratch", array.dtype, [*copies, stride]).identity
            self.addresses.places[array] = Place(buffer, tuple(shape), axis, worker * stride)
        end = least(ir.BLOCK + rows, stop)
        body: list[Statement] = []
        total, before = sum(nest.share for nest in self.nests) or 1, 0.0
        for nest in self.nests:
            share = nest.share / total
            fetches = [self._fetch(array, nest, rows, before, share) for array in streamed]
            body += self._nest(nest, ir.BLOCK, end, worker, fetches)
            before += share
        return [ir.For(Loop(ir.BLOCK, start, stop, rows), tuple(body))]

    def _streamed(self) -> list[Node]:
        """The inputs with long rows that come from memory block by block."""
        if not self.machine.vectors:
            return []
        arrays = [x for nest in self.nests for x in _touched(nest)]
        return [
            array
            for array in dict.fromkeys(arrays)
            if array.identity.role == "input"
            and array.dtype == g.REAL
            and self._block_axis(array, True) == 0
            and guess(g.volume(array.shape[1:]), self.flow.sizes) >= self.machine.lanes
            and elements(array, self.flow.sizes) >= _UNCACHED
        ]

    def _fetch(self, array: Node, nest: Fused, rows: Node, before: float, share: float) -> ir.Fetch:
        """The nest's part of the next block. Memory would otherwise rest while others compute."""
        row = g.volume(array.shape[1:])
        stride = quotient(row * round(64 * share) + 63, 64)
        first = (ir.BLOCK + rows) * row + quotient(rows * row * round(64 * before), 64)
        count = share * guess(row, self.flow.sizes)
        return ir.Fetch(nest.loops[0], array.identity, first - ir.BLOCK * stride, stride, count)

    def _block_rows(self, streamed: Sequence[Node]) -> Node:
        if not self.machine.vectors:
            return g.integer(32)  # Source code reads better with a plain number.
        touched = [array for nest in self.nests for array in _touched(nest)]
        footprint = sum((g.volume(array.shape[1:]) for array in streamed), g.integer(1))
        for array in dict.fromkeys(touched):
            if touched.count(array) > 1 and (axis := self._block_axis(array, True)) is not None:
                footprint += g.volume(n for k, n in enumerate(array.shape) if k != axis)
        unit = self.machine.lanes * (4 if self._runs_down() else 1)
        return most(least(unit * quotient(_BLOCK_FOOTPRINT // unit, footprint), _MOST_ROWS), unit)

    def _fill(self, write: Write, rows: tuple[Node, Node] | None) -> Statement:
        """Set the reduction's array, or the given rows of it, to the identity."""
        array = write.array
        start = g.identity(write.kind or "sum", array.dtype)
        if rows is None and array.shape:
            flat = Loop(g.index(0, ir.UNBOUNDED), g.integer(0), array.identity.size)
            return Nest(
                (flat,), (Store(array.identity, flat.index, start),), *self._vectors(flat.index)
            )
        at = g.axes(array.shape)
        loops = [
            Loop(
                at[axis],
                *(rows if rows and axis == self.axes[array] else (g.integer(0), array.shape[axis])),
            )
            for axis in self.addresses.layouts.order(array)
            if at[axis].op is Op.INDEX
        ]
        store = Store(*self.addresses.of(array, at), start)
        return Nest(tuple(loops), (store,), *self._vectors(loops[-1].index if loops else None))

    def _vectors(self, index: Node | None) -> tuple[Node | None, int]:
        return index if self.machine.vectors else None, self.machine.lanes

    def _nest(
        self, nest: Fused, start: Node, stop: Node, worker: Node, fetches: Sequence[ir.Fetch] = ()
    ) -> list[Statement]:
        """The nest on these rows, after the fills of reductions that it does not simply store."""
        if not nest.writes:
            return []
        loops = [
            Loop(i, start, stop) if i is nest.loops[0] else Loop(i, g.integer(0), g.extent(i))
            for i in nest.order
        ]
        whole = Nest(tuple(loops), tuple(self.addresses.stores(nest.writes)), nest.vector)
        result, shortened = bounded(whole)
        fills, stores = [], []
        for write, store in zip(nest.writes, result.stores):
            kept = set(nest.kept_by(write))
            starts = bool(write.kind) and not write.continues and write.array not in self.shared
            is_inside = kept == set(nest.order[: len(kept)]) and kept.isdisjoint(shortened)
            if starts and not is_inside:
                fills.append(self._fill(write, (start, stop)))
            stores.append(dataclasses.replace(store, overwrite=starts and is_inside))
        is_long = _has_long_sum(nest, in_blocks=start is ir.BLOCK)
        result = dataclasses.replace(
            result,
            stores=tuple(stores),
            compensated=is_long,
            price=nest.price,
            fetches=tuple(fetches),
        )
        if worker is ir.WORKER:
            result = dataclasses.replace(result, stepped=nest.loops[0])
        length = guess(g.extent(nest.vector), self.flow.sizes) if nest.vector else 0
        return [*_joined(fills), tiled(result, nest.price, length, nest.share, self.machine)]


def _touched(nest: Fused) -> list[Node]:
    return list(dict.fromkeys([*(r.args[0] for r in nest.reads), *(w.array for w in nest.writes)]))


def _has_long_sum(nest: Fused, in_blocks: bool) -> bool:
    """Whether a sum may have more terms than a block has rows."""
    sums = [write for write in nest.writes if write.kind == "sum"]
    summed = {i for write in sums for i in nest.loops if i not in nest.kept_by(write)}
    lengths = [
        _MOST_ROWS if in_blocks and i is nest.loops[0] else _at_most(g.extent(i)) for i in summed
    ]
    return math.prod(lengths) > _MOST_ROWS


def _at_most(length: Node) -> float:
    if length.op is Op.SIZE and is_assumed(length) and guess(length) < _MOST_ROWS // 4:
        return 4 * guess(length)  # The class of sizes that the kernel is for ends below this.
    return g.fixed(length) or math.inf


def _joined(statements: Sequence[Statement]) -> list[Statement]:
    """Independent nests, with neighbours over the same loops made one."""
    result: list[Statement] = []
    for new in statements:
        last = result[-1] if result else None
        if isinstance(last, Nest) and isinstance(new, Nest) and last.loops == new.loops:
            result[-1] = dataclasses.replace(last, stores=last.stores + new.stores)
        else:
            result.append(new)
    return result
