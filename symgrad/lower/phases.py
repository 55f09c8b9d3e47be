"""A phase as loops: chunks for threads, blocks for the cache, and flat addresses."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.cost import guess
from symgrad.lower import loops as ir
from symgrad.lower.definitions import Arrays, Write
from symgrad.lower.fusion import Phase, positions, shared_axis
from symgrad.lower.loops import Buffer, Loop, Nest, Statement, Store, least, most, quotient
from symgrad.lower.tiles import Target, tiled
from symgrad.lower.vectors import Fused, Layouts
from symgrad.rewrite.deltas import bounds

#: The work of one chunk: a few tens of microseconds, several times the cost of handing it over.
_GRAIN = 300_000
_MOST_CHUNKS = 1024
_NOT_WORTH_THREADS = 0.002
#: The elements that all the chunks' own accumulators may take, beyond four copies.
_MOST_PRIVATE = 1 << 20
#: The elements that a block may keep in use, to stay within a second-level cache.
_BLOCK_FOOTPRINT = 24_576
_MOST_ROWS = 256
#: Rows of a block's temporaries are this much longer, so that they do not share cache sets.
_PADDING = 8

# Numbered above the loops of any nest.
_UNBOUNDED = g.integer(2**40)
_CHUNK, _WORKER, _BLOCK = (g.index(number, _UNBOUNDED) for number in (100, 101, 102))


@dataclass(frozen=True)
class _Place:
    """Where an array lives during a phase. Along `axis`, it holds only the current block."""

    buffer: Buffer
    shape: tuple[Node, ...]
    axis: int | None = None
    offset: Node = g.integer(0)  # noqa: RUF009


class Addresses:
    """Turns reads of arrays into guarded loads from flat buffers."""

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        self.places: dict[Node, _Place] = {}
        self._closed: dict[Node, Node] = {}

    def of(self, array: Node, position: Sequence[Node]) -> tuple[Buffer, Node]:
        place = self.places.get(array) or _Place(array.attr, array.shape)
        at = [i - _BLOCK if axis == place.axis else i for axis, i in enumerate(position)]
        return place.buffer, place.offset + self.layouts.address(array, at, place.shape)

    def loaded(self, roots: Sequence[Node]) -> list[Node]:
        done = self._closed
        order = g.walk(roots, lambda node: node.op != "input", done)
        for node in order:
            if node.op == "input":
                done[node] = node if node.shape else ir.load(node.attr, g.integer(0))
            elif node.op == "read":
                array, at = node.args[0], [done[i] for i in node.args[1:]]
                done[node] = ir.load(*self.of(array, at), g.in_range(at, array.shape))
            else:
                done[node] = g.rebuild(node, [done[arg] for arg in node.args])
        result = [done[root] for root in roots]
        for node in order:
            if node.free:
                del done[node]
        return result


class PhaseLowering:
    """The statements of one phase, and the scratch buffers that they need."""

    def __init__(
        self,
        phase: Phase,
        nests: Sequence[Fused],
        addresses: Addresses,
        arrays: Arrays,
        target: Target,
    ) -> None:
        self.phase, self.nests, self.addresses = phase, nests, addresses
        self.arrays, self.target, self.flow = arrays, target, addresses.layouts.flow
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
        is_small = (g.fixed(self.work) or _GRAIN * 2) < _GRAIN * 2 or g.fixed(self.work) == 0
        is_minor = sum(nest.share for nest in self.nests) < _NOT_WORTH_THREADS
        if not self.target.threads or is_small or is_minor or is_read:
            return [*_joined(before), *self._blocks(g.integer(0), self.length, g.integer(0))]

        rows, count = self._chunks()
        start = _CHUNK * rows
        private: list[Statement] = []
        fills: list[Statement] = []
        totals: list[Statement] = []
        for array in self.shared:
            view, fill, total = self._private(array, count)
            private, fills, totals = [*private, view], [*fills, fill], [*totals, total]
        blocks = self._blocks(start, least(start + rows, self.length), _WORKER)
        body = (*private, *_joined(fills), *blocks)
        parallel = ir.Parallel(_CHUNK, _WORKER, count, self.work, body)
        return [*_joined(before), parallel, *_joined(totals)]

    def _chunks(self) -> tuple[Node, Node]:
        """The rows in a chunk, and the chunks. Sizes alone decide, whatever the threads."""
        count = least(quotient(self.work, _GRAIN), _MOST_CHUNKS)
        private = sum((array.attr.size for array in self.shared), g.integer(0))
        if (g.fixed(private) or 1000) > 64:
            ratio = quotient(self.work, private + 1)
            count = least(count, most(least(quotient(ratio, 40), 4), quotient(ratio, 1500)))
            count = least(count, most(quotient(_MOST_PRIVATE, private + 1), 4))
        count = most(2 * quotient(count, 2), 1)
        unit = 32 if any(nest.vector is nest.loops[0] for nest in self.nests) else 4
        rows = unit * most(quotient(self.length + count * unit - 1, count * unit), 1)
        return rows, quotient(self.length + rows - 1, rows)

    def _private(self, array: Node, count: Node) -> tuple[Statement, Statement, Statement]:
        """An accumulator for each chunk but the first, its clearing, and their sum in order."""
        kind, size = self.written[array].kind or "sum", array.attr.size
        stride = 8 * quotient(size + 7, 8)
        others = most(count - 1, 0)
        copies = self.arrays.new("scratch", array.dtype, [others, stride]).attr
        view = self.arrays.new("view", array.dtype, array.shape).attr
        self.addresses.places[array] = _Place(view, array.shape)
        at, chunk = g.index(0, _UNBOUNDED), g.index(1, _UNBOUNDED)
        clear = Store(view, at, g.identity(kind, array.dtype), valid=_CHUNK > 0)
        add = Store(array.attr, at, ir.load(copies, chunk * stride + at), kind)
        chunks, span = Loop(chunk, g.integer(0), others), Loop(at, g.integer(0), size)
        binding = ir.View(view, copies, (_CHUNK - 1) * stride, array.attr)
        if not array.shape:
            first = g.integer(0)
            add = Store(array.attr, first, ir.load(copies, chunk * stride), kind)
            return (
                binding,
                Nest((), (dataclasses.replace(clear, address=first),)),
                Nest((chunks,), (add,)),
            )
        lanes = self.target.lanes
        span = Loop(at, g.integer(0), g.select(others > 0, size, 0))
        return binding, Nest((span,), (clear,), at, lanes), Nest((span, chunks), (add,), at, lanes)

    def _blocks(self, start: Node, stop: Node, worker: Node) -> list[Statement]:
        if len(self.nests) == 1 and self.nests[0].order[0] is self.nests[0].loops[0]:
            return self._nest(self.nests[0], start, stop)
        local = {
            array: axis
            for array in self.written
            if self.flow.is_temporary(array)
            and all(d in self.phase.members for d in self.flow.readers.get(array, ()))
            and all(d in self.phase.members for d in self.flow.writers[array])
            and (axis := self._block_axis(array, True)) is not None
        }
        rows = self._block_rows()
        for array, axis in local.items():
            shape = list(array.shape)
            shape[axis] = rows if rows.op == "const" else least(rows, self.length)
            shape[axis] += _PADDING * (self.addresses.layouts.order(array)[-1] == axis)
            stride = 16 * quotient(g.volume(shape) + 15, 16)
            copies = [ir.WORKERS] if worker is _WORKER else []
            buffer = self.arrays.new("scratch", array.dtype, [*copies, stride]).attr
            self.addresses.places[array] = _Place(buffer, tuple(shape), axis, worker * stride)
        end = least(_BLOCK + rows, stop)
        body = [statement for nest in self.nests for statement in self._nest(nest, _BLOCK, end)]
        return [ir.For(Loop(_BLOCK, start, stop, rows), tuple(body))]

    def _block_rows(self) -> Node:
        if not self.target.vectors:
            return g.integer(32)  # Source code reads better with a plain number.
        touched = [
            array
            for nest in self.nests
            for array in dict.fromkeys(
                [*(r.args[0] for r in nest.reads), *(w.array for w in nest.writes)]
            )
        ]
        footprint = g.integer(1)
        for array in dict.fromkeys(touched):
            if touched.count(array) > 1 and (axis := self._block_axis(array, True)) is not None:
                footprint += g.volume(n for k, n in enumerate(array.shape) if k != axis)
        runs_down = any(nest.vector is nest.loops[0] and nest.loops[1:] for nest in self.nests)
        unit = self.target.lanes * (4 if runs_down else 1)
        return most(least(unit * quotient(_BLOCK_FOOTPRINT // unit, footprint), _MOST_ROWS), unit)

    def _fill(self, write: Write, rows: tuple[Node, Node] | None) -> Statement:
        """Set the reduction's array, or the given rows of it, to the identity."""
        array = write.array
        start = g.identity(write.kind or "sum", array.dtype)
        if rows is None and array.shape:
            flat = Loop(g.index(0, _UNBOUNDED), g.integer(0), array.attr.size)
            return Nest(
                (flat,), (Store(array.attr, flat.index, start),), *self._vectors(flat.index)
            )
        at = g.axes(array.shape)
        loops = [
            Loop(
                at[axis],
                *(rows if rows and axis == self.axes[array] else (g.integer(0), array.shape[axis])),
            )
            for axis in self.addresses.layouts.order(array)
            if at[axis].op == "index"
        ]
        store = Store(*self.addresses.of(array, at), start)
        return Nest(tuple(loops), (store,), *self._vectors(loops[-1].index if loops else None))

    def _vectors(self, index: Node | None) -> tuple[Node | None, int]:
        return index if self.target.vectors else None, self.target.lanes

    def _nest(self, nest: Fused, start: Node, stop: Node) -> list[Statement]:
        if not nest.writes:
            return []
        stores = stores_of(nest.writes, self.addresses)
        common = [
            c
            for c in g.conjuncts(stores[0].guard)
            if all(c in g.conjuncts(s.guard) for s in stores)
        ]
        loops, bounded, applied = [], set(), set()
        for depth, index in enumerate(nest.order):
            known = [
                c for c in common if index in c.free and c.free <= set(nest.order[: depth + 1])
            ]
            # An inner loop cannot have different bounds in each lane.
            known = [c for c in known if index is nest.vector or nest.vector not in c.free]
            lower, upper, rest = bounds(index, known)
            first, last = (
                (start, stop) if index is nest.loops[0] else (g.integer(0), g.extent(index))
            )
            for limit in lower:
                first = (
                    limit if g.fixed(first) == 0 and g.nonnegative(limit) else most(first, limit)
                )
            for limit in upper:
                last = least(last, limit)
            loops.append(Loop(index, first, last))
            applied.update(c for c in known if c not in rest)
            bounded.update([index] if lower or upper else [])

        # A condition without indices empties the innermost loop, if that is a reduction's.
        if closed := [
            c for c in common if not c.free and not any(index in s.address.free for s in stores)
        ]:
            loops[-1] = Loop(index, first, g.select(g.all_of(closed), last, first))
            # Only the guards may assume it: loads and stores also happen outside that loop.
            guards = [g.all_of(set(g.conjuncts(s.guard)).difference(closed)) for s in stores]
            stores = [dataclasses.replace(s, guard=own) for s, own in zip(stores, guards)]
        known = [*applied, *map(g.negate, applied)]
        stores = ir.assuming(stores, {c: g.boolean(c in common) for c in known})

        before = []
        for k, (write, store) in enumerate(zip(nest.writes, stores)):
            kept = set(nest.kept_by(write))
            starts = bool(write.kind) and not write.continues and write.array not in self.shared
            whole = starts and kept == set(nest.order[: len(kept)]) and kept.isdisjoint(bounded)
            if starts and not whole:
                before.append(self._fill(write, (start, stop)))
            stores[k] = dataclasses.replace(store, overwrite=whole)
        # A sum over one block alone is too short to need its errors kept.
        summed = {
            i
            for w in nest.writes
            if w.kind == "sum"
            for i in set(nest.loops) - set(nest.kept_by(w))
        }
        terms = [
            _MOST_ROWS if i is nest.loops[0] and start is _BLOCK else g.fixed(g.extent(i)) or 10**6
            for i in summed
        ]
        is_long = bool(terms) and g.volume(map(g.integer, terms)).attr > _MOST_ROWS
        result = Nest(tuple(loops), tuple(stores), nest.vector, compensated=is_long)
        length = guess(g.extent(nest.vector), self.flow.sizes) if nest.vector else 0
        return [*_joined(before), tiled(result, nest.price, length, nest.share, self.target)]


def stores_of(writes: Sequence[Write], addresses: Addresses) -> list[Store]:
    nodes = iter(addresses.loaded([node for write in writes for node in write.nodes]))
    stores = []
    for write in writes:
        value, guard, *at = (next(nodes) for _ in write.nodes)
        buffer, address = addresses.of(write.array, at)
        stores.append(
            Store(buffer, address, value, write.kind, guard, g.in_range(at, write.array.shape))
        )
    return stores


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
