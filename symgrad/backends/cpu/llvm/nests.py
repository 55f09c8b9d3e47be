"""A nest as loops: vectors with a masked tail, and reductions in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm.rare import Doubt, evaluate_lazily, usually_needed
from symgrad.backends.cpu.llvm.reductions import Accumulator, Countdown, across_lanes, joined
from symgrad.backends.cpu.llvm.rows import write_rows
from symgrad.backends.cpu.llvm.values import Evaluator, has_many_routines
from symgrad.backends.cpu.llvm.watch import Patience, watched_depth
from symgrad.graph import Node, Op
from symgrad.lower.loops import Loop, Nest, Store, assuming
from symgrad.native.ordering import interleaved
from symgrad.native.writer import BYTES, I64, RARELY, TRUE, Value, sequence

#: What an instruction takes for each register of its vector, with the loads that go with it.
_CYCLES = 0.65
#: The processor overlaps the passes of a shorter loop by itself.
_SHORTEST_ORDERED = 40
#: The cache lines that one pass of a loop asks for.
_MOST_FETCHED = 32


def write_nest(f: Evaluator, nest: Nest, patience: Patience) -> None:
    if not _is_clearing(nest):
        _NestWriter(f, nest, patience).write()
        return
    [loop] = nest.loops
    for store in nest.stores:
        size = f(g.pos(loop.stop - loop.start) * BYTES[f.unit.stored(store.buffer.dtype)])
        first = f.pointers(store.buffer, store.address - loop.index + loop.start)
        with f.w.when(f(store.valid)):
            f.w.fill(first, 0, size)


def _is_clearing(nest: Nest) -> bool:
    """Whether it only sets runs of memory to 0."""
    return len(nest.loops) == 1 and all(
        s.kind is None
        and s.value is g.zero(s.buffer.dtype)
        and nest.loops[0].index not in (s.address - nest.loops[0].index).free | s.valid.free
        for s in nest.stores
    )


def _factors(store: Store) -> list[Node]:
    """The store's value; or two factors, where it is a product that can be fused into a sum."""
    product = store.value.args[0] if store.value.op is Op.NEG else store.value
    if product.op is not Op.MUL or store.kind != "sum":
        return [store.value]
    return [product.args[0] if product is store.value else -product.args[0], product.args[1]]


class _NestWriter:
    def __init__(self, f: Evaluator, nest: Nest, patience: Patience) -> None:
        self.f, self.w, self.nest, self.patience = f, f.w, nest, patience
        indices = [loop.index for loop in nest.loops]
        #: For each store, how many loops its place depends on. It reduces over the rest.
        self.depths = [
            max(
                [k + 1 for k, i in enumerate(indices) if i in s.address.free | s.valid.free],
                default=0,
            )
            if s.kind
            else len(indices)
            for s in nest.stores
        ]
        self.sums: dict[int, Accumulator] = {}
        self.countdowns: dict[int, Countdown] = {}
        #: The kind, pointers and values of reductions that wait for `_scatter`.
        self.scatters: list[tuple[str, Value, Value]] = []
        formulas = [node for store in nest.stores for node in store.formulas]
        self.inside = [n for n in g.walk(formulas, lambda n: bool(n.free)) if n.free]
        f.calls_routines = has_many_routines(usually_needed(formulas, self.inside))
        self.watched = watched_depth(nest, self.inside) if nest.price else None
        is_doubted = any(store.buffer in f.unit.doubted for store in nest.stores)
        self.doubt = Doubt(f, nest.lanes if nest.vector else 1) if is_doubted else None

    def write(self) -> None:
        self.loops(0, self.nest.stores)
        if self.doubt:
            self.doubt.settle()

    def loops(self, depth: int, stores: Sequence[Store]) -> None:
        f, nest = self.f, self.nest
        if depth == self.watched:
            self.patience.enter(nest, depth)
        if depth:
            self._fetch(nest.loops[depth - 1])
        if depth == len(nest.loops):
            self._innermost(stores)
            return
        own = [k for k, d in enumerate(self.depths) if d == depth]
        for store in (stores[k] for k in own if stores[k].resumes is not g.TRUE):
            # The tile's memory arrives while it is being summed.
            line = f.line_of(store.buffer, store.address)
            assert line is not None
            for k in range(0, f.lanes, 64 // BYTES[f.real]):
                self.w.prefetch(self.w.offset(line[0], f.real, k))
        careful = [k for k in own if stores[k].kind == "sum" and stores[k].buffer.dtype == g.REAL]
        careful = careful if nest.compensated else []
        for k in own:
            store = stores[k]
            start = f(g.identity(store.kind or "sum", store.buffer.dtype))
            start = self.w.splat(start, nest.lanes if nest.vector else 1)
            self.sums[k] = Accumulator(self.w, store.kind or "sum", start, k in careful)
        if careful:
            self.countdowns[depth] = Countdown(self.w, [self.sums[k] for k in careful])

        loop = nest.loops[depth]
        if loop.index is nest.vector:
            self._vector_loop(loop, depth, stores)
        elif loop.index in nest.unrolled:
            for k in range(0, (loop.stop - loop.start).literal, loop.step.literal):
                with self.w.scope():
                    self.w.remember(loop.index, self._counter(loop, k))
                    self.loops(depth + 1, stores)
        else:
            with self.w.counting(f(loop.start), f(loop.stop), f(loop.step)) as i:
                self.w.remember(loop.index, i)
                self.loops(depth + 1, stores)

        self.countdowns.pop(depth, None)
        totals = [(stores[k], self.sums.pop(k).total(), TRUE) for k in own]
        for total in totals:
            self._write(*total)
        self._scatter()
        self._watch(totals)

    def _fetch(self, loop: Loop) -> None:
        f, w, line = self.f, self.w, 64 // BYTES[self.f.real]
        for fetch in self.nest.fetches:
            if fetch.index is loop.index:
                is_vector = loop.index is self.nest.vector
                at, rows = (f.first, f.lanes) if is_vector else (f(loop.index), loop.step.literal)
                start = f.pointers(fetch.buffer, fetch.address)
                start = w.offset(start, f.real, w.binary("mul", at, f(fetch.stride)))
                # A small rest of a cache line comes with the next pass.
                for k in range(min(math.ceil(fetch.count * rows / line - 0.2), _MOST_FETCHED)):
                    w.prefetch(w.offset(start, f.real, k * line))

    def _counter(self, loop: Loop, offset: int) -> Value:
        """An index in a written-out pass. No constant, as what it gives must end with the pass."""
        return self.w.now(f"add {self.f(loop.start)}, {offset}", I64)

    def _watch(self, written: Sequence[tuple[Store, Value, Value]]) -> None:
        """Look at the results among the values, where their guards hold."""
        f, w = self.f, self.w
        results = [
            (value, w.both(f.mask, w.both(guard, f(store.valid))))
            for store, value, guard in written
            if store.buffer in f.unit.doubted and not store.value.plain
        ]
        if self.doubt:
            self.doubt.look_at(results)

    def _innermost(self, stores: Sequence[Store]) -> None:
        f, w = self.f, self.w
        direct = [s for k, s in enumerate(stores) if k not in self.sums]
        factors = {k: _factors(stores[k]) for k in self.sums}
        values = [*(s.value for s in direct), *(node for own in factors.values() for node in own)]
        evaluate_lazily(f, [*values, *(store.guard for store in stores)])
        f.all(values)
        for k, accumulator in self.sums.items():
            # Lanes past the end matter only if they are summed into the others.
            mask = TRUE if f.vector in stores[k].address.free else f.mask
            accumulator.add(f.all(factors[k]), w.both(mask, f(stores[k].guard)))
        for store in write_rows(f, direct):
            self._write(store, f(store.value), f(store.guard))
        self._scatter()
        self._watch([(store, f(store.value), f(store.guard)) for store in direct])
        if f.vector is not None and len(w.scopes[-1].lines) > _SHORTEST_ORDERED:
            registers = f.lanes * BYTES[f.real] / (64 if f.unit.wide else 32)
            w.scopes[-1].lines = interleaved(w.scopes[-1].lines, _CYCLES * registers)
        for countdown in self.countdowns.values():
            countdown.tick()

    def _write(self, store: Store, value: Value, guard: Value) -> None:
        """Put a value in memory, or join it to what is there."""
        f, w, buffer, kind = self.f, self.w, store.buffer, store.kind
        moves = f.vector in store.address.free
        valid = f(store.valid)
        if kind:
            nothing = f(g.identity(kind, buffer.dtype))
            if not moves and f.vector is not None:
                guard, valid = w.both(w.both(guard, f.mask), valid), w.any_lane(valid)
                value = w.splat(value, f.lanes)
            value = w.select(guard, value, nothing)
            value = value if moves else across_lanes(w, kind, value)
        value, joins = w.as_stored(value), kind is not None and not store.overwrite

        if not moves:
            pointer = f.pointers(buffer, store.address)
            with w.when(valid):
                if kind and joins:
                    value = joined(w, kind, w.load(pointer, value.element), value)
                w.store(value, pointer)
            return
        line = f.line_of(buffer, store.address)
        if joins and not (line and g.fixed(line[1]) in (1, -1)):
            # Unused lanes go to a spare place.
            places = w.select(w.both(f.mask, valid), f.pointers(buffer, store.address), w.slot(I64))
            self.scatters.append((kind or "sum", places, w.splat(value, f.lanes)))
            return
        # Without mask registers a masked store is slow, so a branch does where it can.
        is_uniform = valid.lanes == 1 and f.mask == TRUE
        mask = TRUE if is_uniform else w.both(f.mask, valid)
        with w.when(valid if is_uniform else TRUE):
            if kind and joins:
                old = f.load_lanes(buffer, store.address, mask, now=True)
                value = w.select(f(store.resumes), joined(w, kind, old, value), value)
            f.store_lanes(buffer, store.address, value, mask)

    def _scatter(self) -> None:
        """Lanes may meet at one place, so they go one by one."""
        w = self.w
        spilled = [
            (kind, [(w.slot_for(v), v.element) for v in own]) for kind, *own in self.scatters
        ]
        if spilled:
            with w.counting(0, self.f.lanes) as lane:
                for kind, slots in spilled:
                    pointer, value = (w.load(w.offset(s, t, lane), t) for s, t in slots)
                    w.store(joined(w, kind, w.load(pointer, value.element), value), pointer)
        self.scatters = []

    def _vector_loop(self, loop: Loop, depth: int, stores: Sequence[Store]) -> None:
        """Whole vectors of the interior run without masks; the edges and the tail run with them."""
        f, w, lanes = self.f, self.w, self.nest.lanes
        lowest, highest, decided = _interior(loop.index, self.inside if self.nest.peeled else ())
        length = g.fixed(loop.stop - loop.start)
        has_edge = bool(decided) or length is None or length % lanes != 0
        has_interior = not has_edge or (self.nest.peeled and (length is None or length >= lanes))
        stop, counter = f(loop.stop), w.slot(I64)
        last = stop
        for limit in highest:
            last = w.intrinsic("smin", last, f(limit))
        last = w.binary("sub", last, lanes)
        w.store(f(loop.start), counter)
        head, fast, edge, end = (w.name(stem) for stem in ("head", "fast", "edge", "end"))

        def body(is_whole: bool, first: Value | None = None) -> Value:
            f.vector, f.lanes, f.stop = loop.index, lanes, stop
            f.first = first or w.load(counter, I64)
            f.scattered, steps = 0, sequence(range(lanes), I64)
            w.remember(loop.index, w.binary("add", f.first, steps))
            f.mask = (
                TRUE if is_whole else w.binary("icmp slt", steps, w.binary("sub", stop, f.first))
            )
            following = w.stepped(f.first, lanes)
            self.loops(depth + 1, assuming(stores, decided) if is_whole else stores)
            f.vector, f.lanes, f.mask = None, 1, TRUE
            w.store(following, counter)
            return following

        if length and (length <= lanes or (loop.index in self.nest.unrolled and not has_edge)):
            for k in range(0, length, lanes):
                with w.scope():
                    body(not has_edge, self._counter(loop, k))
            return
        with w.scope():
            w.label(head)
            i = w.load(counter, I64)
            w.leave_if(w.binary("icmp sge", i, stop), end)
            if has_interior:
                inside = w.both(
                    w.binary("icmp sle", i, last),
                    w.binary("icmp sge", i, lowest) if lowest else TRUE,
                )
                w.branch(inside, fast, edge if has_edge else end)
                with w.scope():
                    w.label(fast, False)
                    w.branch(w.binary("icmp sgt", body(True), last), head, fast, RARELY)
            if has_edge:
                with w.scope():
                    w.label(edge, not has_interior)
                    body(False)
                    w.line(f"br label %{head}")
            w.label(end, False)


def _interior(index: Node, nodes: Sequence[Node]) -> tuple[int, list[Node], dict[Node, Node]]:
    """The range in which conditions on the first and last few indices are decided, and how."""
    lowest, highest, decided = 0, [], {}
    end = g.extent(index)
    end = end.args[0] if end.op is Op.POS else end
    for node in nodes:
        line = (
            g.affine(node.args[0], index)
            if node.op in (Op.GE0, Op.EQ0) and node.free == {index}
            else None
        )
        if line is None or g.fixed(line[0]) not in (1, -1):
            continue
        rising, edge = line[0].literal == 1, -line[0] * line[1]
        # A size that is clipped at 0 is not clipped where a vector fits below it.
        [unclipped] = g.replace([edge], {n: n.args[0] for n in g.walk([edge]) if n.op is Op.POS})
        if (near := g.fixed(edge)) is not None and near < min(64, (g.fixed(end) or 256) // 4):
            lowest = max(lowest, near + 1)
            decided[node] = g.boolean(node.op is Op.GE0 and rising)
        elif (near := g.fixed(end - unclipped)) is not None and near < 64:
            highest.append(edge)
            decided[node] = g.boolean(node.op is Op.GE0 and not rising)
    return lowest, highest, decided
