"""Calls of scalar C functions for some lanes of a vector."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.native.writer import F64, I1, I32, I64, PTR, RARELY, Module, Value, Writer, literal


def _helper(module: Module, signature: str, lanes: int) -> str:
    """A function `(callee, mask, other, *args)`: the callee's result where the mask holds."""
    name = f"lanes.{signature}.{lanes}"
    if name in module.definitions:
        return name
    w = Writer(module)
    mask, other = Value("%mask", I1, lanes), Value("%other", F64, lanes)
    args = [Value(f"%a{k}", F64, lanes) for k in range(len(signature.replace("0", "")))]
    results = w.slot(other.type)
    w.store(other, results)
    with w.counting(0, lanes) as lane:

        def own(vector: Value) -> Value:
            return (
                w.now(f"extractelement {vector}, {lane}", vector.element) if lanes > 1 else vector
            )

        with w.when(own(mask)):
            given, passed = iter(args), []
            for kind in signature:
                value = literal(0, I32) if kind == "0" else own(next(given))
                if kind in "li":
                    whole = I64 if kind == "l" else I32
                    value = w.call(f"llvm.fptosi.sat.{whole}.f64", whole, value)
                passed.append(value)
            w.store(w.call(Value("%callee", PTR), F64, *passed), w.offset(results, F64, lane))
    w.line(f"ret {w.load(results, F64, lanes)}")
    w.define(f"internal {other.type}", name, ["ptr %callee", mask, other, *args], "noinline")
    return name


def _call_text(w: Writer, callee: Value, signature: str, values: Sequence[Value]) -> str:
    name = _helper(w.module, signature, values[0].lanes)
    return f"call {values[1].type} @{name}({', '.join(map(str, [callee, *values]))})"


def external(
    w: Writer, callee: Value, signature: str, mask: Value, args: Sequence[Value], floor: int
) -> Value:
    values = w.alike(mask, literal(0, F64), *args)
    level = max(floor, callee.level, *[value.level for value in values])
    return w.now(_call_text(w, callee, signature, values), F64, values[0].lanes, level)


def rarely(w: Writer, name: str, mask: Value, fast: Value, args: Sequence[Value]) -> Value:
    """The fast value, or the C library's where the mask holds, behind a branch."""
    w.module.declare(name, F64, [F64] * len(args))
    values = w.alike(mask, fast, *args)
    text = _call_text(w, Value(f"@{name}", PTR), "d" * len(args), values)
    if text in w.known:
        return w.known[text]
    fast, wanted = values[1], w.any_lane(mask)
    level = max(value.level for value in values)
    result, slow, end, fixed = w.slot(fast.type), w.name("slow"), w.name("end"), w.name()
    w.scopes[level].lines += [
        f"store {fast}, {result}, align 8",
        f"br {wanted}, label %{slow}, label %{end}{RARELY}\n{slow}:",
        f"{fixed} = {text} cold",
        f"store {fast.type} {fixed}, {result}, align 8",
        f"br label %{end}\n{end}:",
    ]
    return w.remember(text, w.load(result, F64, fast.lanes, level))
