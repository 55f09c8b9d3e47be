"""Pieces of LLVM code for the entry points of routines."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence

from llvmlite import ir

VOID, I32, I64 = ir.VoidType(), ir.IntType(32), ir.IntType(64)
#: `int32 fn(void **arrays, int64 *dims)`. Addresses are held as words.
SIGNATURE = ir.FunctionType(I32, [I64.as_pointer()] * 2)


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
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return call(builder, address or 0, result, *args)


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
