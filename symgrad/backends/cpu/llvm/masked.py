"""Loads and stores of vectors that have a mask, or a pointer for each lane."""

from __future__ import annotations

from symgrad.native.writer import I32, TRUE, Value, Writer, literal

#: LLVM spells a gather or scatter that has no instruction out lane by lane, and schedules those in
#: quadratic time. So past this many in one pass of a loop, they are calls.
MOST_INLINED = 24
#: The same for loads at even distances, which need no branches.
MOST_APART = 64
_ALIGNMENT = literal(1, I32)


def load(
    w: Writer, pointer: Value, element: str, mask: Value, level: int, inline: bool = True
) -> Value:
    """0 where the mask fails."""
    zeros = Value("zeroinitializer", element, mask.lanes)
    kind = "load" if pointer.lanes == 1 else "gather"
    name = f"llvm.masked.{kind}.{zeros.suffix}.{pointer.suffix}"
    call = _call(w, name, zeros.type, [pointer, _ALIGNMENT, mask, zeros], inline)
    return w.now(call, element, mask.lanes, level)


def store(w: Writer, value: Value, pointer: Value, mask: Value, inline: bool = True) -> None:
    kind = "store" if pointer.lanes == 1 else "scatter"
    name = f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}"
    w.line(_call(w, name, "void", [value, pointer, _ALIGNMENT, mask], inline))


def _call(w: Writer, intrinsic: str, result: str, args: list[Value], inline: bool) -> str:
    w.module.declare(intrinsic, result, [arg.type for arg in args])
    if inline:
        return f"call {result} @{intrinsic}({', '.join(map(str, args))})"
    # The alignment must stay a constant, and a full mask that does saves a branch for each lane.
    fixed = [arg in (_ALIGNMENT, w.splat(TRUE, arg.lanes)) for arg in args]
    name = f"{intrinsic.removeprefix('llvm.')}.{sum(fixed)}"
    if name not in w.module.definitions:
        inner = Writer(w.module)
        own = [a if fixed[k] else a._replace(text=f"%a{k}", level=0) for k, a in enumerate(args)]
        call = _call(inner, intrinsic, result, own, inline=True)
        inner.line(f"{call}\nret void" if result == "void" else f"%r = {call}\nret {result} %r")
        parameters = [a for a, flag in zip(own, fixed) if not flag]
        inner.define(f"internal {result}", name, parameters, "noinline")
    passed = ", ".join([str(a) for a, flag in zip(args, fixed) if not flag])
    return f"call {result} @{name}({passed})"
