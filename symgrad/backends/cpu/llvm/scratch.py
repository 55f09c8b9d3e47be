"""Scratch memory: small buffers on the stack, and the rest in one block kept between calls."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.backends.cpu.llvm.state import Word
from symgrad.backends.cpu.llvm.values import Evaluator
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.native.writer import BYTES, F64, I1, I8, I64, NULL, PTR, RARELY, Value, literal

_LARGEST_ON_STACK, _STACK = 2048, 64 << 10
#: A larger block is given back after the call.
_LARGEST_KEPT = 256 << 20


def real_size(f: Evaluator, shape: g.Shape, itemsize: int) -> Value:
    """A buffer's bytes in floating point, where a product that is too large does not wrap."""
    w, total = f.w, literal(itemsize, F64)
    for length in shape:
        terms = [
            w.fold("fmul", [literal(c, F64), *(w.cast("sitofp", f(a), F64) for a in monomial)])
            for monomial, c in g.terms(length).items()
        ]
        total = w.binary("fmul", total, w.fold("fadd", [literal(0, F64), *terms]))
    return total


def _shared(schedule: ir.Schedule, buffers: list[ir.Buffer]) -> list[list[ir.Buffer]]:
    """The buffers in sets of one size whose members are never in use together."""
    below: dict[Node, frozenset[ir.Buffer]] = {}
    wanted = set(buffers)
    bases = {
        s.buffer: [s.base, s.instead] for s in ir.each(schedule.body) if isinstance(s, ir.View)
    }
    first: dict[ir.Buffer, int] = {}
    last: dict[ir.Buffer, int] = {}
    for time, top in enumerate(schedule.body):
        inner = list(ir.each([top]))
        roots = [node for statement in inner for node in ir.expressions(statement)]
        for node in g.walk(roots, done=below):
            found = frozenset(
                [node.buffer] if node.op is Op.LOAD and node.buffer.role != "input" else ()
            )
            for arg in node.args:
                found = (
                    found if below[arg] <= found else found | below[arg] if found else below[arg]
                )
            below[node] = found
        used = {b for statement in inner for b in ir.buffers(statement)}.union(
            *map(below.__getitem__, roots)
        )
        for buffer in wanted.intersection(
            [*used, *(b for view in used for b in bases.get(view, ()))]
        ):
            first.setdefault(buffer, time)
            last[buffer] = time
    sets: dict[tuple[Node, g.DType], list[list[ir.Buffer]]] = {}
    for buffer in sorted(buffers, key=lambda b: (first[b], b.key)):
        options = sets.setdefault((buffer.size, buffer.dtype), [])
        free = next((option for option in options if last[option[-1]] < first[buffer]), None)
        if free is None:
            options.append(free := [])
        free.append(buffer)
    return [option for options in sets.values() for option in options]


class Scratch:
    """Gives each scratch buffer its pointer. It leaves for `refused` if they cannot fit."""

    def __init__(self, f: Evaluator, schedule: ir.Schedule, state: Value, refused: str) -> None:
        self.f, self.state = f, state
        self.w = w = f.w
        #: Where the blocks are of the buffers that grow.
        self.growing: list[Value] = []
        self.home = w.offset(state, I64, Word.ARENA)
        self.block: Value | None = None
        heap, stack = [], 0
        for buffer in schedule.scratch:
            count, element = g.fixed(buffer.size), f.unit.stored(buffer.dtype)
            size = BYTES[element] * (_STACK if count is None else count)
            if 0 <= size <= (_LARGEST_ON_STACK if stack < _STACK else BYTES[I64]):
                stack += size
                w.remember(buffer, w.slot(f"[{count} x {element}]"))
            else:
                heap.append(buffer)
        sets = _shared(schedule, heap) if len(heap) > 1 else [[buffer] for buffer in heap]
        sets += [[f.unit.pieces.buffer]] if f.unit.pieces else []
        if not sets:
            return

        needed, end, starts = literal(0, F64), literal(0), []
        for buffer, *_ in sets:
            itemsize = BYTES[f.unit.stored(buffer.dtype)]
            needed = w.binary("fadd", needed, real_size(f, buffer.shape, itemsize))
            starts.append(end)
            # The extra line keeps buffers of a round size out of each other's cache sets.
            padded = w.binary(
                "add", w.binary("mul", f(ir.most(buffer.size, 0)), itemsize), 63 + 192
            )
            end = w.binary("add", end, w.binary("and", padded, -64))
        limit = w.cast("sitofp", w.word(state, Word.MEMORY, I64), F64)
        w.leave_if(w.binary("fcmp ugt", needed, limit), refused)

        # The block's first word is its capacity.
        kept = w.now(f"atomicrmw xchg {self.home}, ptr null acq_rel", PTR)
        place = w.slot_for(kept)
        capacity = w.load(w.select(w.binary("icmp eq", kept, NULL), Value("@zero", PTR), kept), I64)
        with w.when(w.binary("icmp slt", capacity, end), RARELY):
            w.call("free", "void", kept)
            new = w.call("malloc", PTR, w.binary("add", end, 128))
            w.leave_if(w.binary("icmp eq", new, NULL), refused)
            w.store(end, new)
            w.store(new, place)
        self.block = w.load(place, PTR)
        padding = w.binary(
            "sub", literal(128), w.binary("and", w.cast("ptrtoint", self.block, I64), 63)
        )
        base = w.offset(self.block, I8, padding)
        for members, start in zip(sets, starts):
            for buffer in members:
                w.remember(buffer, w.offset(base, I8, start))

    def grow(self, buffer: ir.Buffer) -> Value:
        """Gives a buffer room for its present size. The result is true if there is none."""
        f, w = self.f, self.w
        place, capacity = w.slot(PTR), w.slot(I64)
        w.entry += [f"store {NULL}, {place}", f"store i64 -1, {capacity}"]
        self.growing.append(place)
        itemsize = BYTES[f.unit.stored(buffer.dtype)]
        limit = w.cast("sitofp", w.word(self.state, Word.MEMORY, I64), F64)
        fits = w.binary("fcmp ole", real_size(f, buffer.shape, itemsize), limit)
        needed = w.binary("mul", f(ir.most(buffer.size, 0)), itemsize)
        with w.when(w.both(fits, w.binary("icmp slt", w.load(capacity, I64), needed)), RARELY):
            w.call("free", "void", w.load(place, PTR))
            room = w.binary("add", w.binary("add", needed, w.binary("lshr", needed, 2)), 256)
            w.store(w.call("malloc", PTR, room), place)
            w.store(room, capacity)
        pointer = w.remember(buffer, w.load(place, PTR))
        return w.select(fits, w.binary("icmp eq", pointer, NULL), literal(True, I1))

    def release(self) -> None:
        for place in self.growing:
            self.w.call("free", "void", self.w.load(place, PTR))
        if self.block is None:
            return
        w, unwanted = self.w, self.w.slot_for(self.block)
        with w.when(w.binary("icmp sle", w.load(self.block, I64), _LARGEST_KEPT)):
            w.store(w.now(f"atomicrmw xchg {self.home}, {self.block} acq_rel", PTR), unwanted)
        w.call("free", "void", w.load(unwanted, PTR))
