"""One LLVM function being written: instructions, scopes and variables.

Each open loop is a scope with lines of its own. An instruction goes to the innermost scope that
one of its operands needs, which hoists it; and it is written once, which shares it. Variables live
in stack slots that LLVM turns into registers, so there are no phi nodes to manage.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

I1, I8, I32, I64, F32, F64, PTR = "i1", "i8", "i32", "i64", "float", "double", "ptr"
LONG = I64 if struct.calcsize("l") == 8 else I32
BYTES = {I1: 1, I8: 1, I32: 4, I64: 8, F32: 4, F64: 8, PTR: 8}
_SUFFIX = {F32: "f32", F64: "f64", PTR: "p0"}
#: Branch weights that say "almost never".
RARELY = ", !prof !0"


class Value(NamedTuple):
    text: str
    element: str
    lanes: int = 1
    #: The scope that computes it.
    level: int = 0

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """The type as intrinsics name it."""
        name = _SUFFIX.get(self.element, self.element)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    @property
    def is_constant(self) -> bool:
        return self.text[0] not in "%@"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def literal(value: float, element: str = I64) -> Value:
    if element == I1:
        return Value("true" if value else "false", I1)
    if element in (F32, F64):
        if element == F32:
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        return Value("0x" + struct.pack(">d", value).hex().upper(), element)
    return Value(str((int(value) + 2**63) % 2**64 - 2**63), element)


def sequence(values: Sequence[int], element: str = I32) -> Value:
    return Value("<" + ", ".join([f"{element} {v}" for v in values]) + ">", element, len(values))


TRUE, NULL = literal(True, I1), Value("null", PTR)


@dataclass
class Module:
    """The text of a module's functions and declarations."""

    definitions: dict[str, str] = field(default_factory=dict)
    #: Without mask registers, the integers in which a vector's truth values are combined. LLVM
    #: would pack them into narrower ones, and unpack them for each use.
    masks: str = I1

    def declare(self, name: str, result: str, arguments: Sequence[str]) -> None:
        if name not in self.definitions:
            self.definitions[name] = f"declare {result} @{name}({', '.join(arguments)})"

    def fresh_name(self, stem: str) -> str:
        name = f"{stem}{len(self.definitions)}"
        self.definitions[name] = ""
        return name

    def __str__(self) -> str:
        common = [
            "@zero = internal constant [32 x i64] zeroinitializer, align 64",
            '!0 = !{!"branch_weights", i32 1, i32 100}',
            # Without `alignstack`, LLVM spills vectors across cache lines.
            'attributes #0 = { nounwind alignstack=64 "min-legal-vector-width"="512" }',
        ]
        return "\n".join([*self.definitions.values(), *common])


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)
    #: Apart from the keys: a value from outside stays known after its spilled copy ends.
    spilled: list[Hashable] = field(default_factory=list)


def _is_too_long(body: str) -> bool:
    """Whether optimising it would take LLVM quadratic time. What is so long mostly moves values."""
    blocks = [block.count("\n") for block in body.split(":\n")]
    return max(blocks) > 5000 or sum(blocks) > 30_000


class Writer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.entry: list[str] = []
        self.scopes = [_Scope()]
        #: Values by the text of their instruction, or by their node.
        self.known: dict[Any, Value] = {}
        #: The places in memory of nodes that other functions computed: see `pieces`.
        self.spilled: dict[Hashable, Any] = {}
        #: Nothing is hoisted out of this scope, which is seldom entered.
        self.lowest = 0
        self._count = 0

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    def name(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def remember(self, key: Hashable, value: Value) -> Value:
        self.known[key] = value
        if value.level:
            self.scopes[value.level].keys.append(key)
        return value

    def keep(self, key: Hashable, place: Any) -> None:
        """Note where a value lies, until the current scope ends."""
        self.spilled[key] = place._replace(like=place.like._replace(level=self.level))
        self.scopes[-1].spilled.append(key)

    def now(self, text: str, element: str, lanes: int = 1, level: int | None = None) -> Value:
        """An instruction that must stay where it is."""
        level = self.level if level is None else max(level, self.lowest)
        value = Value(self.name(), element, lanes, level)
        self.scopes[value.level].lines.append(f"{value.text} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction that may be shared and hoisted."""
        if text in self.known:
            return self.known[text]
        level = max([operand.level for operand in operands], default=0)
        return self.remember(text, self.now(text, element, lanes, level))

    def define(self, result: str, name: str, parameters: Iterable[Any], attributes: str) -> None:
        """Puts the finished function into the module."""
        body = "\n".join([*self.entry, *self.scopes[0].lines])
        if attributes == "noinline" and _is_too_long(body):
            attributes += " optnone"
        head = f"{result} @{name}({', '.join(map(str, parameters))}) {attributes} #0"
        self.module.definitions[name] = f"define {head} {{\n{body}\n}}"

    # Arithmetic

    def splat(self, a: Value, lanes: int) -> Value:
        if a.lanes == lanes:
            return a
        if a.is_constant:
            return Value(f"splat ({a})", a.element, lanes)
        if a.element == I1 != self.module.masks:
            return self._as_mask(self.splat(self._as_wide(a), lanes))
        one = self.pure(f"insertelement <2 x {a.element}> poison, {a}, i64 0", a.element, 2, a)
        text = f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, a.element, lanes, one)

    def alike(self, *values: Value) -> list[Value]:
        lanes = max([value.lanes for value in values])
        return [value if value.lanes == lanes else self.splat(value, lanes) for value in values]

    def binary(self, op: str, a: Value, b: Value | int) -> Value:
        b = b if isinstance(b, Value) else literal(b, a.element)
        if a.lanes != b.lanes:
            a, b = self.alike(a, b)
        if a.element == I1 != self.module.masks and a.lanes > 1 and "cmp" not in op:
            return self._as_mask(self.binary(op, self._as_wide(a), self._as_wide(b)))
        return self.pure(f"{op} {a}, {b.text}", I1 if "cmp" in op else a.element, a.lanes, a, b)

    def _as_wide(self, mask: Value) -> Value:
        if ("wide", mask.text) in self.known:
            return self.known["wide", mask.text]
        wide = self.cast("sext", mask, self.module.masks)
        return self.pure(f"freeze {wide}", wide.element, wide.lanes, wide)

    def _as_mask(self, wide: Value) -> Value:
        mask = self.binary("icmp slt", wide, 0)
        self.remember(("wide", mask.text), wide)
        return mask

    def fold(self, op: str, values: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.binary, op), values)

    def both(self, a: Value, b: Value) -> Value:
        return b if a == TRUE else a if b == TRUE else self.binary("and", a, b)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if condition == TRUE:
            return a
        condition, a, b = self.alike(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes, condition, a, b)

    def cast(self, op: str, a: Value, element: str) -> Value:
        result = a._replace(element=element)
        return a if result == a else self.pure(f"{op} {a} to {result.type}", element, a.lanes, a)

    def intrinsic(self, name: str, *args: Value) -> Value:
        same = self.alike(*args)
        full, kind = f"llvm.{name}.{same[0].suffix}", same[0].type
        self.module.declare(full, kind, [kind] * len(same))
        text = f"call {kind} @{full}({', '.join(map(str, same))})"
        return self.pure(text, same[0].element, same[0].lanes, *same)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.pure(f"extractelement {a}, i64 {picks[0]}", a.element, 1, a)
        return self.pure(f"shufflevector {a}, {b}, {sequence(picks)}", a.element, len(picks), a, b)

    def any_lane(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        bits = f"i{mask.lanes}"
        return self.binary("icmp ne", self.pure(f"bitcast {mask} to {bits}", bits, 1, mask), 0)

    # Memory

    def offset(self, base: Value, element: str, by: Value | int) -> Value:
        by = by if isinstance(by, Value) else literal(by)
        if by.text == "0":
            return base
        return self.pure(f"getelementptr {element}, {base}, {by}", PTR, by.lanes, base, by)

    def slot(self, kind: str) -> Value:
        """Stack memory for a value of that type."""
        value = Value(self.name(), PTR)
        self.entry.append(f"{value.text} = alloca {kind}, align {64 if kind[0] == '<' else 8}")
        return value

    def slot_for(self, value: Value) -> Value:
        """Stack memory that holds the value, and later others like it."""
        slot = self.slot(value.type)
        self.store(value, slot)
        return slot

    def words(self, values: Sequence[Value]) -> Value:
        """Stack memory with a word for each of the values."""
        words = self.slot(f"[{len(values) + 1} x i64]")
        for k, value in enumerate(values):
            self.store(self.as_stored(value), self.offset(words, I64, k))
        return words

    def word(self, base: Value, k: Value | int, element: str = PTR) -> Value:
        return self.load(self.offset(base, I64, k), element)

    def load(self, pointer: Value, element: str, lanes: int = 1, level: int | None = None) -> Value:
        kind = Value("", element, lanes).type
        return self.now(f"load {kind}, {pointer}, align {BYTES[element]}", element, lanes, level)

    def store(self, value: Value, pointer: Value) -> None:
        self.line(f"store {value}, {pointer}, align {BYTES[value.element]}")

    def as_stored(self, value: Value) -> Value:
        """Outside a function's own slots, a truth value is a byte."""
        return self.cast("zext", value, I8) if value.element == I1 else value

    def load_like(self, pointer: Value, like: Value, level: int) -> Value:
        """The reverse of storing that."""
        loaded = self.load(pointer, I8 if like.element == I1 else like.element, like.lanes, level)
        return self.binary("icmp ne", loaded, 0) if like.element == I1 else loaded

    def copy(self, source: Value, target: Value, size: Value) -> None:
        self.call("llvm.memcpy.p0.p0.i64", "void", target, source, size, literal(False, I1))

    def fill(self, target: Value, byte: int, size: Value) -> None:
        self.call("llvm.memset.p0.i64", "void", target, literal(byte, I8), size, literal(False, I1))

    def prefetch(self, pointer: Value) -> None:
        """Starts to bring a line into the caches. Any address will do."""
        self.call("llvm.prefetch.p0", "void", pointer, *[literal(k, I32) for k in (0, 3, 1)])

    def acquire(self, pointer: Value) -> Value:
        """A word that other threads write, with all that they wrote before it."""
        return self.now(f"load atomic i64, {pointer} acquire, align 8", I64)

    def release(self, value: Value, pointer: Value) -> None:
        self.line(f"store atomic {value}, {pointer} release, align 8")

    def swap_if(self, pointer: Value, old: int, new: int) -> Value:
        """Replaces a word atomically if it is `old`, and gives whether it was."""
        pair = self.now(f"cmpxchg {pointer}, i64 {old}, i64 {new} acq_rel acquire", "{i64, i1}")
        return self.now(f"extractvalue {pair}, 1", I1)

    def call(self, callee: str | Value, result: str, *args: Value) -> Value:
        """A call of a function by name, declared if need be, or through a pointer."""
        if isinstance(callee, str):
            self.module.declare(callee, result, [arg.type for arg in args])
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        text = f"call {result} {target}({', '.join(map(str, args))})"
        if result == "void":
            self.line(text)
            return TRUE
        return self.now(text, result)

    # Control

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append(_Scope())
        yield
        closed = self.scopes.pop()
        for key in closed.keys:
            self.known.pop(key, None)
        for key in closed.spilled:
            self.spilled.pop(key, None)
        self.scopes[-1].lines += closed.lines

    def label(self, name: str, falls_through: bool = True) -> None:
        self.line(f"br label %{name}\n{name}:" if falls_through else f"{name}:")

    def branch(self, condition: Value, yes: str, no: str, hint: str = "") -> None:
        self.line(f"br {condition}, label %{yes}, label %{no}{hint}")

    @contextmanager
    def when(self, condition: Value, hint: str = "") -> Iterator[None]:
        if condition == TRUE:
            yield
            return
        yes, end = self.name("then"), self.name("end")
        with self.scope():
            self.branch(condition, yes, end, hint)
            self.label(yes, False)
            yield
            self.label(end)

    @contextmanager
    def seldom(self, condition: Value) -> Iterator[None]:
        """A branch that keeps all its work to itself."""
        outer = self.lowest
        with self.when(condition, RARELY):
            self.lowest = self.level
            yield
            self.lowest = outer

    def leave_if(self, condition: Value, to: str, hint: str = RARELY) -> None:
        rest = self.name("on")
        self.branch(condition, to, rest, hint)
        self.label(rest, False)

    def return_early(self, value: Value) -> None:
        self.line(f"ret {value}\n{self.name('unreached')}:")

    def stepped(self, counter: Value, step: Value | int) -> Value:
        """A counter's next value, in a form that LLVM's strength reduction leaves alone.

        That pass took up to half of the compile time, and addresses are hoisted here already.
        """
        return self.now(f"freeze {self.binary('add', counter, step)}", I64)

    @contextmanager
    def counting(
        self, start: Value | int, stop: Value | int, step: Value | int = 1, end: str = ""
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, for a positive step. The label `end` follows it."""
        start, stop = (x if isinstance(x, Value) else literal(x) for x in (start, stop))
        counter, body, end = self.slot(I64), self.name("loop"), end or self.name("end")
        self.store(start, counter)
        entered = self.binary("icmp slt", start, stop)
        with self.scope():
            self.branch(entered, body, end)
            self.label(body, False)
            i = self.load(counter, I64)
            yield i
            following = self.stepped(i, step)
            self.store(following, counter)
            self.branch(self.binary("icmp slt", following, stop), body, end)
            self.label(end, False)
