"""What a routine's native form is written into: see `backends.cpu.routines`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from symgrad.native.glue import I8, I32, I64, product, word

#: `int32 fn(void **arrays, int64 *dims)`.
SIGNATURE = ir.FunctionType(I32, [I64.as_pointer()] * 2)


class PointFunction:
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
