"""The formulas of the loop language as instructions, on scalars or vectors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from symgrad import graph as g
from symgrad import mathlib
from symgrad.emit.llvm import lanes as by_lane
from symgrad.emit.llvm.writer import (
    F32,
    F64,
    I1,
    I8,
    I64,
    PTR,
    TRUE,
    Module,
    Value,
    Writer,
    literal,
    sequence,
)  # fmt: skip
from symgrad.graph import Node
from symgrad.lower.loops import Buffer

_BINARY = {"add": "fadd", "mul": "fmul", "div": "fdiv", "fmod": "frem"}
_BINARY |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq"}
_BINARY |= {"bit_and": "and", "bit_or": "or", "bit_xor": "xor"}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INTRINSICS |= {"abs": "fabs", "fma": "fmuladd", "least": "smin", "most": "smax"}


@dataclass
class Unit:
    """What all the functions of one kernel share."""

    single: bool
    #: Whether the machine has a fused multiply-add.
    fused: bool
    module: Module = field(default_factory=Module)
    #: What the kernel finds by position in its context: `External`s, and `Call`s.
    links: list[Any] = field(default_factory=list)

    def element(self, dtype: g.DType) -> str:
        return I64 if dtype == g.INT else I1 if dtype == g.BOOL else F32 if self.single else F64

    def stored(self, dtype: g.DType) -> str:
        return I8 if dtype == g.BOOL else self.element(dtype)

    def link(self, thing: Any) -> int:
        if thing not in self.links:
            self.links.append(thing)
        return self.links.index(thing)


def operation(w: Writer, node: Node, args: Sequence[Value], real: str) -> Value:
    """One node that needs nothing but its arguments."""
    op = node.op
    if op in _BINARY:
        return w.binary(_BINARY[op], *args)
    if op in _INTRINSICS:
        return w.intrinsic(_INTRINSICS[op], *args)
    if op == "const":
        return literal(
            node.value, real if node.dtype == g.REAL else I64 if node.dtype == g.INT else I1
        )
    a = args[0]
    if op == "neg":
        return w.pure(f"fneg {a}", a.element, a.lanes, a)
    if op == "select":
        return w.select(*args)
    if op == "poly":
        return _polynomial(w, node, args)
    if op in ("and", "or"):
        return functools.reduce(functools.partial(w.binary, op), sorted(args, key=_outer_first))
    if op in ("ge0", "eq0", "not"):
        return w.binary({"ge0": "icmp sge", "eq0": "icmp eq", "not": "xor"}[op], a, op == "not")
    if op in ("rounded", "group"):
        return a
    if op == "pos":
        return w.intrinsic("smax", a, literal(0))
    if op in ("shift_left", "shift_right"):
        return w.binary("shl" if op == "shift_left" else "lshr", a, node.attr)
    if op in ("bits", "from_bits", "to_real"):
        return w.cast("sitofp" if op == "to_real" else "bitcast", a, I64 if op == "bits" else real)
    if op == "to_int":
        fits = w.binary("fcmp olt", w.intrinsic("fabs", a), literal(2.0**63, real))
        return w.select(fits, w.cast("fptosi", a, I64), literal(-(2**63)))
    if op == "quotient":
        return w.binary("udiv", a, w.intrinsic("smax", args[1], literal(1)))
    if op == "floordiv":
        return _floordiv(w, node, *args)
    if op == "choose":
        result = args[-1]
        for k in range(len(args) - 3, -1, -1):
            result = w.select(w.binary("icmp sle", a, k), args[k + 1], result)
        return result
    if op == "cold":
        return by_lane.rarely(w, node.attr, a, args[1], args[2:])
    raise AssertionError(f"no instruction for {op}")


def _outer_first(value: Value) -> tuple[int, int]:
    return value.lanes, value.level


def _polynomial(w: Writer, node: Node, atoms: Sequence[Value]) -> Value:
    terms = []
    for coefficient, factors in node.attr:
        parts = [literal(coefficient)] * (coefficient != 1 or not factors)
        parts += sorted((atoms[k] for k in factors), key=_outer_first)
        terms.append(functools.reduce(functools.partial(w.binary, "mul"), parts))
    return functools.reduce(functools.partial(w.binary, "add"), sorted(terms, key=_outer_first))


def _floordiv(w: Writer, node: Node, a: Value, b: Value) -> Value:
    if b.is_constant and int(b.text).bit_count() == 1:
        return w.binary("ashr", a, int(b.text).bit_length() - 1)
    # The machine traps on a divisor of 0, and on the most negative integer over -1.
    odd = w.binary("icmp ule", w.binary("add", b, 1), 1)
    divisor = b if b.is_constant else w.select(odd, literal(1), b)
    result = w.binary("sdiv", a, divisor)
    if not all(map(g.nonnegative, node.args)):
        rest = w.binary("sub", a, w.binary("mul", result, divisor))
        opposite = w.binary("icmp slt", w.binary("xor", rest, divisor), 0)
        result = w.binary(
            "add", result, w.cast("sext", w.both(w.binary("icmp ne", rest, 0), opposite), I64)
        )
    return result if b.is_constant else w.select(odd, w.binary("mul", a, b), result)


class Formulas:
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
        #: No load is hoisted out of this scope, since memory changes between its passes.
        self.floor = 0
        #: Whether routines are called and not inlined, which keeps long formulas quick to compile.
        self.calls_routines = False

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
        is_direct = node.op == "load" and node.args[0].plain
        return not is_direct and not (self.outer and not node.free)

    def all(self, roots: Sequence[Node]) -> list[Value]:
        known = self.w.known
        for node in g.walk(roots, self.needs, known):
            if node not in known:
                self.w.remember(node, self.evaluate(node))
        return [known[root] for root in roots]

    def evaluate(self, node: Node) -> Value:
        if self.outer and not node.free and node.op != "const":
            return self.outer(node)
        if node.op == "load":
            return self._load(node.attr, *node.args)
        args = [self.w.known[arg] for arg in node.args]
        if node.op in mathlib.ROUTINES:
            return self._routine(node.op, args)
        if node.op == "extern":
            function = self.linked(node.attr)
            wide = [self.w.cast("fpext", arg, F64) for arg in args]
            mask = self.mask if self.vector in node.free else TRUE
            result = by_lane.external(self.w, function, node.attr.signature, mask, wide, self.floor)
            return self.w.cast("fptrunc", result, self.real)
        return operation(self.w, node, args, self.real)

    def _routine(self, name: str, args: Sequence[Value]) -> Value:
        w, unit = self.w, self.unit
        inputs, output = mathlib.routine(name, unit.single, unit.fused)

        def inlined(w: Writer, values: Sequence[Value]) -> Value:
            done = dict(zip(inputs, values))
            for node in _steps(output):
                done[node] = operation(w, node, [done[arg] for arg in node.args], F64)
            return done[output]

        wide = [w.cast("fpext", arg, F64) for arg in args]
        if not self.calls_routines:
            return w.cast("fptrunc", inlined(w, wide), self.real)
        wide = w.alike(*wide)
        full, kind = f"{name}.{wide[0].suffix}", wide[0].type
        if full not in unit.module.definitions:
            inner = Writer(unit.module)
            parameters = [wide[0]._replace(text=f"%a{k}", level=0) for k in range(len(wide))]
            inner.line(f"ret {inlined(inner, parameters)}")
            signature = f"internal {kind} @{full}({', '.join(map(str, parameters))})"
            unit.module.definitions[full] = inner.finish(
                signature, "noinline memory(none) willreturn"
            )
        text = f"call {kind} @{full}({', '.join(map(str, wide))})"
        return w.cast("fptrunc", w.pure(text, F64, wide[0].lanes, *wide), self.real)

    def _pointer(self, buffer: Buffer, address: Node, *more: Value) -> Value:
        """A pointer made in one step for each scope, so that the outer steps are hoisted."""
        parts = [self(g.from_terms({m: c})) for m, c in g.terms(address).items()] + list(more)
        pointer = self.given(buffer)
        parts.sort(key=lambda part: (part.is_constant, part.level, part.lanes))
        for _, same in itertools.groupby(parts, lambda part: (part.is_constant, part.level)):
            total = functools.reduce(functools.partial(self.w.binary, "add"), same)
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
            loaded = self.load_lanes(buffer, address, w.both(self.mask, self(guard)))
        else:
            pointer = w.select(self(guard), self.pointers(buffer, address), Value("@zero", PTR))
            loaded = w.load(pointer, element, level=max(pointer.level, self.floor))
        return w.binary("icmp ne", loaded, 0) if buffer.dtype == g.BOOL else loaded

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
        if mask == TRUE and pointer.lanes == 1:
            loaded = w.load(pointer, element, lanes, level)
        else:
            zeros = Value("zeroinitializer", element, lanes)
            mask = w.splat(mask, lanes)
            kind = "load" if pointer.lanes == 1 else "gather"
            name = f"llvm.masked.{kind}.{zeros.suffix}.{pointer.suffix}"
            w.module.declare(name, zeros.type, [pointer.type, "i32", mask.type, zeros.type])
            text = f"call {zeros.type} @{name}({pointer}, i32 1, {mask}, {zeros})"
            loaded = w.now(text, element, lanes, level)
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
            kind = "store" if pointer.lanes == 1 else "scatter"
            name = f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}"
            w.call(name, "void", value, pointer, literal(1, "i32"), w.splat(mask, lanes))


@functools.cache
def _steps(output: Node) -> list[Node]:
    return [node for node in g.walk([output]) if node.op != "input"]
