"""Calls of SciPy's LAPACK that need no interpreter, generated from a routine's description."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from symgrad.frontend.linalg_lapack import Lapack
from symgrad.runtime.foreign import I32, I64, SIGNATURE, VOID, call, loop, product, python, word

_I8 = ir.IntType(8)


def _address(name: str) -> int:
    from scipy.linalg import cython_lapack

    def api(function: str, *arguments: Any) -> Callable[..., Any]:
        return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((function, ctypes.pythonapi))

    capsule = cython_lapack.__pyx_capi__[name]
    label = api("PyCapsule_GetName", ctypes.py_object)(capsule)
    return int(api("PyCapsule_GetPointer", ctypes.py_object, ctypes.c_void_p)(capsule, label))


def define(
    module: ir.Module, form: Lapack, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]
) -> ir.Function:
    """The function for one point of a batch, whose arrays have these dtypes and ranks."""
    function = ir.Function(module, SIGNATURE, "point")
    builder = ir.IRBuilder(function.append_basic_block())
    words = iter([builder.load(word(builder, function.args[1], k)) for k in range(sum(ranks))])
    shapes = [[next(words) for _ in range(rank)] for rank in ranks]
    arrays = [builder.load(word(builder, function.args[0], k)) for k in range(len(ranks))]
    slots = [builder.alloca(I32) for _ in range(len(form.arguments) + 1)]

    def memory(intrinsic: str, k: int, value: ir.Value) -> None:
        length = product(builder, [I64(dtypes[k].itemsize), *shapes[k]])
        arguments = [builder.inttoptr(arrays[k], _I8.as_pointer()), value, length, ir.IntType(1)(0)]
        types = [a.type for a in arguments[:3] if a.type != _I8]
        builder.call(module.declare_intrinsic(intrinsic, types), arguments)

    for source, target in form.copies:
        memory("llvm.memcpy", target, builder.inttoptr(arrays[source], _I8.as_pointer()))
    if form.name is None:
        builder.ret(I32(0))
        return function
    # LAPACK prints a complaint about an empty matrix, and there is nothing to do for one.
    with builder.if_then(builder.icmp_signed("==", product(builder, shapes[0]), I64(0))):
        builder.ret(I32(0))

    # Its integers have 32 bits, so pivots pass through an array of their own.
    narrowed: dict[int, ir.Value] = {}
    arguments = []
    for argument, slot in zip(form.arguments, slots):
        if isinstance(argument, str):
            builder.store(_I8(ord(argument)), builder.bitcast(slot, _I8.as_pointer()))
        elif isinstance(argument, tuple):
            builder.store(builder.trunc(shapes[argument[0]][argument[1]], I32), slot)
        elif dtypes[argument].kind == "i":
            length = shapes[argument][0]
            slot = python(builder, "PyMem_RawCalloc", I32.as_pointer(), length, I64(4))
            with builder.if_then(builder.icmp_unsigned("==", slot, slot.type(None))):
                builder.ret(I32(1))
            narrowed[argument] = slot
        else:
            slot = arrays[argument]
        arguments.append(slot)

    first_result = min(target for _, target in form.copies)

    def convert(k: int, narrow: ir.Value) -> None:
        with loop(builder, shapes[k][0]) as i:
            wide = word(builder, builder.inttoptr(arrays[k], I64.as_pointer()), i)
            if k < first_result:
                builder.store(builder.trunc(builder.load(wide), I32), word(builder, narrow, i))
            else:
                builder.store(builder.sext(builder.load(word(builder, narrow, i)), I64), wide)

    for k, narrow in narrowed.items():
        if k < first_result:
            convert(k, narrow)
    address = _address(("s" if dtypes[0] == np.float32 else "d") + form.name)
    call(builder, address, VOID, *arguments, slots[-1])
    for k, narrow in narrowed.items():
        if k >= first_result:
            convert(k, narrow)
        python(builder, "PyMem_RawFree", VOID, narrow)
    if form.spoiled is not None:
        with builder.if_then(builder.icmp_signed("!=", builder.load(slots[-1]), I32(0))):
            memory("llvm.memset", form.spoiled, _I8(-1))  # all bits set is a NaN
    builder.ret(I32(0))
    return function
