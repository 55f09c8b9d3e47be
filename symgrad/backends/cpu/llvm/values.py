"""Evaluating formulas in one function: sharing, loads and stores."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from symgrad import graph as g
from symgrad.backends.cpu.llvm import lanes as by_lane
from symgrad.backends.cpu.llvm import masked
from symgrad.backends.cpu.llvm.operations import blend, operation
from symgrad.backends.cpu.llvm.pieces import LONGEST, WORDS, Pieces
from symgrad.functions import mathlib
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.lower.loops import Buffer
from symgrad.native.writer import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    PTR,
    TRUE,
    Module,
    Value,
    Writer,
    literal,
    sequence,
)

_ZEROS = Value("@zero", PTR)
#: Routines that take fewer instructions than a call, which saves every register.
_SHORT = {"exponent"}


def has_many_routines(nodes: Iterable[Node]) -> bool:
    """Whether inlining them all would make the code slow to compile."""
    return sum(node.op in mathlib.ROUTINES and node.op not in _SHORT for node in nodes) > 16


@dataclass
class Unit:
    """What all the functions of one kernel share."""

    single: bool
    #: Whether the machine has a fused multiply-add.
    fused: bool
    #: Whether it has AVX-512, which gathers and scatters all but bytes in one instruction.
    wide: bool
    module: Module = field(default_factory=Module)
    #: What the kernel finds by position in its context: `External`s, and `Call`s.
    links: list[Any] = field(default_factory=list)
    #: Only for a kernel that is long enough to need it.
    pieces: Pieces | None = None
    #: Whether routines outside loops over arrays are called and not inlined.
    calls_routines: bool = False
    #: Whether it polls, or hands out chunks.
    may_be_long: bool = False
    has_rare_branches: bool = False
    #: The buffers in which NaN calls for the careful program; and infinity, with the flag.
    doubted: set[Buffer] = field(default_factory=set)
    doubts_infinity: bool = False
    #: The number of the check whose failure calls for it.
    doubt_check: int | None = None

    def __post_init__(self) -> None:
        self.module.masks = I1 if self.wide else I32 if self.single else I64

    def element(self, dtype: g.DType) -> str:
        return I64 if dtype == g.INT else I1 if dtype == g.BOOL else F32 if self.single else F64

    def stored(self, dtype: g.DType) -> str:
        return I8 if dtype == g.BOOL else self.element(dtype)

    def link(self, thing: Any) -> int:
        if thing not in self.links:
            self.links.append(thing)
        return self.links.index(thing)

    def compute(self, w: Writer, node: Node, args: Sequence[Value], calls_routines: bool) -> Value:
        """One node that needs nothing but its arguments."""
        real = self.element(g.REAL)
        if node.op not in mathlib.ROUTINES:
            return operation(w, node, args, real)
        inputs, output = mathlib.routine(node.op, self.single, self.fused)

        def inlined(w: Writer, values: Sequence[Value]) -> Value:
            done = dict(zip(inputs, values))
            for step in _steps(output):
                done[step] = operation(w, step, [done[arg] for arg in step.args], F64)
            return done[output]

        wide = [w.cast("fpext", arg, F64) for arg in args]
        if not calls_routines or node.op in _SHORT:
            return w.cast("fptrunc", inlined(w, wide), real)
        wide = w.alike(*wide)
        name, kind = f"{node.op}.{wide[0].suffix}", wide[0].type
        if name not in self.module.definitions:
            inner = Writer(self.module)
            parameters = [wide[0]._replace(text=f"%a{k}", level=0) for k in range(len(wide))]
            inner.line(f"ret {inlined(inner, parameters)}")
            inner.define(f"internal {kind}", name, parameters, "noinline memory(none)")
        text = f"call {kind} @{name}({', '.join(map(str, wide))})"
        return w.cast("fptrunc", w.pure(text, F64, wide[0].lanes, *wide), real)


class Evaluator:
    """Evaluates nodes in one function. `outer` gives what the function cannot work out itself."""

    def __init__(
        self, unit: Unit, writer: Writer, outer: Callable[[Any], Value] | None = None
    ) -> None:
        self.unit, self.w, self.outer = unit, writer, outer
        self.real = unit.element(g.REAL)
        #: Inside a vector loop: its index, that index in lane 0, its end, and the lanes in use.
        self.vector: Node | None = None
        self.first = self.stop = TRUE
        self.lanes = 1
        self.mask = TRUE
        #: How many gathers and scatters its body has so far.
        self.scattered = 0
        #: No load is hoisted out of this scope, since memory changes between its passes.
        self.floor = 0
        #: Whether the routines of the current nest are called and not inlined.
        self.calls_routines = False
        self.worker = literal(0)
        #: Whether it changes scalars in memory, so that `outer` can give it only the sizes.
        self.has_own_memory = False

    def _is_outers(self, node: Node) -> bool:
        return bool(self.outer and not node.free and (node.plain or not self.has_own_memory))

    def given(self, key: Any) -> Value:
        """A buffer's pointer, or anything else that the function was handed."""
        if key not in self.w.known:
            assert self.outer is not None, f"nothing defines {key}"
            self.w.remember(key, self.outer(key))
        return self.w.known[key]

    def linked(self, thing: Any) -> Value:
        """The address of a function that the kernel is given when it is loaded."""
        place = self.w.offset(self.given("links"), PTR, self.unit.link(thing))
        return self.w.load(place, PTR, level=0)

    def __call__(self, node: Node) -> Value:
        return self.w.known.get(node) or self.all([node])[0]

    def needs(self, node: Node) -> bool:
        """Whether the node's arguments are evaluated before it. A load takes its address apart."""
        is_direct = node.op is Op.LOAD and node.args[0].plain
        return not (is_direct or self._is_outers(node) or node in self.w.spilled)

    def all(self, roots: Sequence[Node]) -> list[Value]:
        known, pieces = self.w.known, self.unit.pieces
        order = g.walk(roots, self.needs, known)
        # The sizes of scratch buffers come before the pieces have theirs.
        if pieces and len(order) > LONGEST and (self.outer or pieces.buffer in known):
            compute = functools.partial(self.unit.compute, calls_routines=True)
            pieces.write(
                self.w, self._spills(), list(filter(self.needs, order)), roots, self, compute
            )
            order = g.walk(roots, self.needs, known)
        for node in order:
            if node not in known:
                self.w.remember(node, self.evaluate(node))
        return [known[root] for root in roots]

    def prepare(self, statements: Sequence[ir.Statement]) -> None:
        """Evaluate all that the statements need and that depends on no index, in one go."""
        if self.unit.pieces and not self.outer:
            roots = [node for s in ir.each(statements) for node in ir.expressions(s)]
            self.all([n for n in g.walk(roots, lambda n: bool(n.free), self.w.known) if not n.free])

    def evaluate(self, node: Node) -> Value:
        w = self.w
        if self.outer and self._is_outers(node) and node.op is not Op.CONST:
            return self.outer(node)
        if node in w.spilled:
            return w.spilled[node].get(w, self._spills(), w.spilled[node].like.level)
        if node.op is Op.LOAD:
            return self._load(node.buffer, *node.args)
        args = [w.known[arg] for arg in node.args]
        if node.op == "extern":
            wide = [w.cast("fpext", arg, F64) for arg in args]
            mask = self.mask if self.vector in node.free else TRUE
            result = by_lane.external(
                w, self.linked(node.function), node.function.signature, mask, wide, self.floor
            )
            return w.cast("fptrunc", result, self.real)
        is_scalar_choice = node.op is Op.SELECT and self.vector is None and node.dtype == g.REAL
        if is_scalar_choice and w.level and (blended := blend(w, node, self.real)):
            return blended
        calls_routines = self.calls_routines if node.free else self.unit.calls_routines
        return self.unit.compute(w, node, args, calls_routines)

    def _spills(self) -> Value:
        assert self.unit.pieces
        start = self.w.binary("mul", self.worker, self(WORDS))
        return self.w.offset(self.given(self.unit.pieces.buffer), I64, start)

    def _pointer(self, buffer: Buffer, address: Node, *more: Value) -> Value:
        """A pointer made in one step for each scope, so that the outer steps are hoisted."""
        parts = [self(g.from_terms({m: c})) for m, c in g.terms(address).items()] + list(more)
        pointer = self.given(buffer)
        parts.sort(key=lambda part: (part.is_constant, part.level, part.lanes))
        for _, same in itertools.groupby(parts, lambda part: (part.is_constant, part.level)):
            total = self.w.fold("add", same)
            pointer = self.w.offset(pointer, self.unit.stored(buffer.dtype), total)
        return pointer

    def line_of(self, buffer: Buffer, address: Node) -> tuple[Value, Node] | None:
        """The pointer for lane 0 and the distance between lanes, if that is the same for all."""
        line = g.affine(address, self.vector) if self.vector else None
        if line is None:
            return None
        stride, rest = line
        along = (
            self.first if g.fixed(stride) == 1 else self.w.binary("mul", self.first, self(stride))
        )
        return self._pointer(buffer, rest, along), stride

    def pointers(self, buffer: Buffer, address: Node) -> Value:
        """One pointer, or one for each lane."""
        element = self.unit.stored(buffer.dtype)
        if self.vector not in address.free:
            return self._pointer(buffer, address)
        if line := self.line_of(buffer, address):
            steps = self.w.binary("mul", sequence(range(self.lanes), I64), self(line[1]))
            return self.w.offset(line[0], element, steps)
        terms = g.terms(address).items()
        own = g.from_terms({m: c for m, c in terms if any(self.vector in a.free for a in m)})
        return self.w.offset(self._pointer(buffer, address - own), element, self(own))

    def _load(self, buffer: Buffer, address: Node, guard: Node) -> Value:
        w, element = self.w, self.unit.stored(buffer.dtype)
        if self.vector in address.free or self.vector in guard.free:
            loaded = self._load_apart(buffer, address, guard) or self.load_lanes(
                buffer, address, w.both(self.mask, self(guard))
            )
        else:
            pointer = w.select(self(guard), self.pointers(buffer, address), _ZEROS)
            loaded = w.load(pointer, element, level=max(pointer.level, self.floor))
        return w.binary("icmp ne", loaded, 0) if buffer.dtype == g.BOOL else loaded

    def _load_apart(self, buffer: Buffer, address: Node, guard: Node) -> Value | None:
        """Evenly spaced elements, if the machine cannot gather. Spare lanes repeat the last."""
        w, element = self.w, self.unit.stored(buffer.dtype)
        if self.unit.wide or self.vector in guard.free or self.scattered >= masked.MOST_APART:
            return None
        line = self.line_of(buffer, address)
        if line is None or g.fixed(line[1]) in (1, -1):
            return None
        self.scattered += 1
        last = w.binary("sub", w.binary("sub", self.stop, self.first), 1)
        loaded = Value("poison", element, self.lanes)
        start = w.select(self(guard), line[0], _ZEROS)
        stride = w.select(self(guard), self(line[1]), literal(0))
        for k in range(self.lanes):
            lane = literal(k) if self.mask == TRUE else w.intrinsic("smin", last, literal(k))
            pointer = w.offset(start, element, w.binary("mul", lane, stride))
            one = w.load(pointer, element, level=max(pointer.level, self.first.level))
            text = f"insertelement {loaded}, {one}, i64 {k}"
            loaded = w.pure(text, element, self.lanes, loaded, one)
        return loaded

    def load_lanes(self, buffer: Buffer, address: Node, mask: Value, now: bool = False) -> Value:
        """A vector from memory, 0 where the mask fails. It is hoisted unless it is needed `now`."""
        w, lanes, element = self.w, self.lanes, self.unit.stored(buffer.dtype)
        line = self.line_of(buffer, address)
        stride = g.fixed(line[1]) if line else None
        if line and stride in (1, -1):
            pointer = line[0] if stride == 1 else w.offset(line[0], element, 1 - lanes)
            flip = range(lanes)[::-1]
            mask = w.shuffle(mask, mask, flip) if stride == -1 and mask.lanes > 1 else mask
        else:
            pointer = w.splat(self.pointers(buffer, address), lanes)
        level = w.level if now else max(pointer.level, mask.level, self.first.level)
        if mask.lanes == pointer.lanes == 1:
            loaded = w.load(w.select(mask, pointer, _ZEROS), element, lanes, level)
        elif pointer.lanes > 1 and not self.unit.wide:
            # Reading zeros saves a branch for each lane.
            inline, everywhere = self._inlines(pointer, element), w.splat(TRUE, lanes)
            pointer = w.select(mask, pointer, _ZEROS)
            loaded = masked.load(w, pointer, element, everywhere, level, inline)
        else:
            inline = self._inlines(pointer, element)
            loaded = masked.load(w, pointer, element, w.splat(mask, lanes), level, inline)
        return w.shuffle(loaded, loaded, flip) if stride == -1 else loaded

    def store_lanes(self, buffer: Buffer, address: Node, value: Value, mask: Value) -> None:
        w, lanes = self.w, self.lanes
        value = w.splat(value, lanes)
        line = self.line_of(buffer, address)
        stride = g.fixed(line[1]) if line else None
        if line and stride == -1:
            flip = range(lanes)[::-1]
            value = w.shuffle(value, value, flip)
            mask = w.shuffle(mask, mask, flip) if mask.lanes > 1 else mask
            pointer = w.offset(line[0], value.element, 1 - lanes)
        else:
            pointer = line[0] if line and stride == 1 else self.pointers(buffer, address)
        if mask == TRUE and pointer.lanes == 1:
            w.store(value, pointer)
        else:
            inline = self._inlines(pointer, value.element)
            masked.store(w, value, pointer, w.splat(mask, lanes), inline)

    def _inlines(self, pointer: Value, element: str) -> bool:
        if pointer.lanes == 1 or (self.unit.wide and element != I8):
            return True
        self.scattered += 1
        return self.scattered <= masked.MOST_INLINED


@functools.cache
def _steps(output: Node) -> list[Node]:
    return [node for node in g.walk([output]) if node.op is not Op.INPUT]
