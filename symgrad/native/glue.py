"""Pieces of LLVM code for the small functions between a kernel and what it calls.

Addresses and Python's objects are held as words.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from symgrad.native import capi

VOID, I8, I32, I64 = ir.VoidType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
DOUBLE, LONG = ir.DoubleType(), ir.IntType(8 * ctypes.sizeof(ctypes.c_long))


def word(builder: ir.IRBuilder, base: ir.Value, k: ir.Value | int) -> ir.Value:
    """The address of `base[k]`."""
    return builder.gep(base, [I64(k) if isinstance(k, int) else k])


def product(builder: ir.IRBuilder, factors: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(builder.mul, factors, I64(1))


def call(builder: ir.IRBuilder, address: int, result: ir.Type, *args: ir.Value) -> ir.Value:
    """A call of the C function at an address of this process."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.inttoptr(I64(address), kind.as_pointer()), args)


def python(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """A call of Python's C API."""
    return call(builder, capi.address_named(name), result, *args)


@contextlib.contextmanager
def loop(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """The code built inside runs for each integer below `count`."""
    before = builder.block
    head, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    i = builder.phi(I64)
    i.add_incoming(I64(0), before)
    builder.cbranch(builder.icmp_signed("<", i, count), body, after)
    builder.position_at_end(body)
    yield i
    i.add_incoming(builder.add(i, I64(1)), builder.block)
    builder.branch(head)
    builder.position_at_end(after)


def interpret(
    builder: ir.IRBuilder,
    callee: Callable[..., Any],
    failure: capi.Failure,
    value: ir.Value | None = None,
) -> ir.Value:
    """Calls `callee` with the GIL held, on the arguments of the function being built.

    Gives whether it raised, and then leaves the exception in `failure`. Otherwise its result is
    stored at `value` as a double. Both objects must outlive the code. A ctypes callback would lose
    an exception raised before its first statement, as a pending Ctrl-C is, and return garbage.
    """
    api = functools.partial(python, builder)
    kind, error, traceback = (builder.alloca(I64) for _ in range(3))
    state = api("PyGILState_Ensure", I32)
    arguments = api("PyTuple_New", I64, I64(len(builder.function.args)))
    for k, arg in enumerate(builder.function.args):
        boxed = api("PyFloat_FromDouble" if arg.type == DOUBLE else "PyLong_FromVoidPtr", I64, arg)
        api("PyTuple_SetItem", I32, arguments, I64(k), boxed)
    result = api("PyObject_CallObject", I64, I64(id(callee)), arguments)
    failed = builder.icmp_signed("==", result, I64(0))
    with builder.if_else(failed) as (raised, returned):
        with raised:
            api("PyErr_Fetch", VOID, kind, error, traceback)
            api("PyErr_NormalizeException", VOID, kind, error, traceback)
            exception, frames = builder.load(error), builder.load(traceback)
            with builder.if_then(builder.icmp_signed("!=", frames, I64(0))):
                api("PyException_SetTraceback", I32, exception, frames)
            thread = api("PyLong_FromUnsignedLong", I64, api("PyThread_get_thread_ident", LONG))
            api("PyDict_SetItem", I32, I64(id(failure.by_thread)), thread, exception)
            for owned in (builder.load(kind), exception, frames, thread):
                api("Py_DecRef", VOID, owned)
        with returned:
            if value is not None:
                builder.store(api("PyFloat_AsDouble", DOUBLE, result), value)
    api("Py_DecRef", VOID, result)
    api("Py_DecRef", VOID, arguments)
    api("PyGILState_Release", VOID, state)
    return failed
