"""Pieces of LLVM code for the entry points of routines."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

VOID, I8, I32, I64 = ir.VoidType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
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


class Point:
    """A function for one point of a batch, with the addresses and shapes of its arrays at hand."""

    def __init__(
        self, module: ir.Module, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]
    ) -> None:
        self.function, self.dtypes = ir.Function(module, SIGNATURE, "point"), dtypes
        self.builder = builder = ir.IRBuilder(self.function.append_basic_block())
        arrays, dims = self.function.args
        lengths = iter([builder.load(word(builder, dims, k)) for k in range(sum(ranks))])
        self.shapes = [[next(lengths) for _ in range(rank)] for rank in ranks]
        self.arrays = [builder.load(word(builder, arrays, k)) for k in range(len(ranks))]

    def typed(self, k: int) -> ir.Value:
        """The address of an array, as a pointer to its elements."""
        kind = {"f": ir.FloatType(), "d": ir.DoubleType()}.get(self.dtypes[k].char, I64)
        return self.builder.inttoptr(self.arrays[k], kind.as_pointer())

    def copy(self, source: int, target: int) -> None:
        self.move(self.typed(source), self.typed(target), self._length(target))

    def move(self, source: ir.Value, target: ir.Value, length: ir.Value) -> None:
        """Copies so many bytes."""
        self._set("llvm.memcpy", target, self.builder.bitcast(source, I8.as_pointer()), length)

    def fill(self, k: int, byte: int) -> None:
        self._set("llvm.memset", self.typed(k), I8(byte), self._length(k))

    def _length(self, k: int) -> ir.Value:
        return product(self.builder, [I64(self.dtypes[k].itemsize), *self.shapes[k]])

    def _set(self, intrinsic: str, target: ir.Value, value: ir.Value, length: ir.Value) -> None:
        arguments = [self.builder.bitcast(target, I8.as_pointer()), value, length]
        types = [argument.type for argument in arguments if argument.type != I8]
        callee = self.function.module.declare_intrinsic(intrinsic, types)
        self.builder.call(callee, [*arguments, ir.IntType(1)(0)])
