"""Calls of SciPy's LAPACK: from Python, and generated from a description as a native form."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from symgrad.native import capi
from symgrad.native.glue import I8, I32, I64, LONG, VOID, call, loop, product, python, word
from symgrad.native.point import PointFunction

#: OpenBLAS wakes its threads for any solve with several sides. Up to this much, they go one by one.
_SERIAL_WORK = 40_000
#: The spellings of LAPACK's integer. SciPy can be built with either width.
_INTEGERS = {
    "int": I32,
    "int32_t": I32,
    "int64_t": I64,
    "long": LONG,
    "PY_LONG_LONG": I64,
    "long long": I64,
}


class Lapack(NamedTuple):
    """A routine's native form. Arrays count operands, then results."""

    #: The name without its letter for the precision, or None if the copies are all there is to do.
    name: str | None
    #: Pairs of arrays, from and to, that are copied first.
    copies: tuple[tuple[int, int], ...]
    #: A letter, an array, or an array and an axis for that length. `info` follows unsaid.
    arguments: tuple[str | int | tuple[int, int], ...] = ()
    #: The array that is filled with NaN if `info` is not 0.
    spoiled: int | None = None
    #: An array of right-hand sides, and the argument that says how many there are.
    sides: tuple[int, int] | None = None

    def __call__(self, point: PointFunction) -> None:
        _write(self, point)


def from_scipy(name: str, like: np.ndarray) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


def _find(name: str) -> tuple[int, ir.IntType | None]:
    """A function's address, and the type of its integers if its C signature tells that."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    info = re.search(r", ([\w ]+) \*\)$", (capi.name_of(capsule) or b"").decode())
    return capi.pointer_in(capsule), info and _INTEGERS.get(info[1])


def _write(form: Lapack, point: PointFunction) -> None:
    """The body of the function for one matrix."""
    builder, shapes = point.builder, point.shapes
    for source, target in form.copies:
        point.copy(source, target)
    if form.name is None:
        builder.ret(I32(0))
        return
    address, integer = _find(("s" if point.dtypes[0] == np.float32 else "d") + form.name)
    if integer is None:
        builder.ret(I32(1))  # SciPy's Python wrappers know the width.
        return
    slots = [builder.alloca(integer) for _ in range(len(form.arguments) + 1)]
    # LAPACK prints a message about an empty matrix, and there is nothing to do for one.
    with builder.if_then(builder.icmp_signed("==", product(builder, shapes[0]), I64(0))):
        builder.ret(I32(0))

    # Where its integers have 32 bits, pivots pass through an array of their own.
    narrowed: dict[int, ir.Value] = {}
    arguments = []
    for argument, slot in zip(form.arguments, slots):
        if isinstance(argument, str):
            builder.store(I8(ord(argument)), builder.bitcast(slot, I8.as_pointer()))
        elif isinstance(argument, tuple):
            builder.store(builder.trunc(shapes[argument[0]][argument[1]], integer), slot)
        elif point.dtypes[argument].kind == "i" and integer == I32:
            slot = python(builder, "PyMem_RawCalloc", I32.as_pointer(), shapes[argument][0], I64(4))
            with builder.if_then(builder.icmp_unsigned("==", slot, slot.type(None))):
                builder.ret(I32(1))
            narrowed[argument] = slot
        else:
            slot = point.arrays[argument]
        arguments.append(slot)

    first_result = min(target for _, target in form.copies)
    for k, narrow in narrowed.items():
        if k < first_result:
            _convert(builder, point.typed(k), narrow, shapes[k][0])
    if form.sides is None:
        call(builder, address, VOID, *arguments, slots[-1])
    else:
        array, count = form.sides
        sides, n = shapes[array]
        apart = builder.icmp_signed("<=", builder.mul(builder.mul(n, n), sides), I64(_SERIAL_WORK))
        builder.store(builder.trunc(builder.select(apart, I64(1), sides), integer), slots[count])
        with loop(builder, builder.select(apart, sides, I64(1))) as side:
            start = word(builder, point.typed(array), builder.mul(side, n))
            given = [start if a is point.arrays[array] else a for a in arguments]
            call(builder, address, VOID, *given, slots[-1])
    for k, narrow in narrowed.items():
        if k >= first_result:
            _convert(builder, narrow, point.typed(k), shapes[k][0])
        python(builder, "PyMem_RawFree", VOID, narrow)
    if form.spoiled is not None:
        with builder.if_then(builder.icmp_signed("!=", builder.load(slots[-1]), integer(0))):
            point.fill(form.spoiled, -1)  # all bits set is a NaN
    builder.ret(I32(0))


def _convert(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, count: ir.Value) -> None:
    """Copies integers into an array of the other width."""
    with loop(builder, count) as i:
        value = builder.load(word(builder, source, i))
        value = builder.trunc(value, I32) if value.type == I64 else builder.sext(value, I64)
        builder.store(value, word(builder, target, i))
