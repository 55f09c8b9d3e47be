"""What a routine's native form is written into: see `backends.cpu.routines`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.native.writer import F32, F64, I32, I64, PTR, Module, Value, Writer, literal

PARAMETERS = Value("%arrays", PTR), Value("%dims", PTR)


class PointFunction:
    """A function for one point of a batch, with the addresses and shapes of its arrays at hand."""

    def __init__(
        self, module: Module, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]
    ) -> None:
        self.w = w = Writer(module)
        self.dtypes, (arrays, dims) = dtypes, PARAMETERS
        lengths = iter([w.word(dims, k, I64) for k in range(sum(ranks))])
        self.shapes = [[next(lengths) for _ in range(rank)] for rank in ranks]
        self.arrays = [w.word(arrays, k) for k in range(len(ranks))]

    def element(self, k: int) -> str:
        return {"f": F32, "d": F64}.get(self.dtypes[k].char, I64)

    def size(self, k: int, times: int = 1) -> Value:
        return self.w.fold("mul", [literal(times), *self.shapes[k]])

    def return_if(self, condition: Value, status: int) -> None:
        with self.w.when(condition):
            self.w.return_early(literal(status, I32))

    def copy(self, source: int, target: int) -> None:
        length = self.size(target, self.dtypes[target].itemsize)
        self.w.copy(self.arrays[source], self.arrays[target], length)

    def fill(self, k: int, byte: int) -> None:
        self.w.fill(self.arrays[k], byte, self.size(k, self.dtypes[k].itemsize))
