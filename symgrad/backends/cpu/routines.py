"""How a kernel calls a routine: through a C function `int32 fn(void **arrays, int64 *dims, watch)`.

`arrays` holds the C-contiguous operands, then the results. `dims` holds the shape of the batch,
then the full shape of each of them. The function is called without the GIL. It returns 0, or 1
if it has left an exception in `failure` or the call's watch says to stop.

`Routine.native` may give such a function, without a watch, for one point of the batch: as an object
with its `address`, or as a callable that writes the body of a `PointFunction`, as a `Lapack` does.
Where that returns anything but 0, `Routine.evaluate` is asked instead, and raises what is wrong.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from symgrad import graph as g
from symgrad.backends.cpu.llvm.state import Word
from symgrad.backends.cpu.llvm.watch import WatchField
from symgrad.functions.external import failure
from symgrad.native import capi, jit
from symgrad.native.glue import I32, I64, VOID, interpret, loop, product, word
from symgrad.native.point import SIGNATURE, PointFunction

_WRITABLE = 0x200
_memory = capi.function(
    "PyMemoryView_FromMemory", ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)
#: The most points between two polls. It is a mask, too.
_LONGEST_STRIDE = 63


class _Interpreted:
    """Runs `Routine.evaluate` on a kernel's memory."""

    def __init__(self, site: g.Site, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]) -> None:
        self.site, self.dtypes = site, dtypes
        ends = list(itertools.accumulate(ranks, initial=site.rank))
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.arrays, self.dims = ctypes.c_uint64 * len(ranks), ctypes.c_int64 * ends[-1]

    def __call__(self, arrays: int, dims: int, watch: int) -> None:
        # No variable may hold a view: a traceback would keep it after the kernel has freed it.
        lengths = tuple(self.dims.from_address(dims)[:]) if dims else ()
        batch = lengths[: self.site.rank]
        if 0 in batch:
            return
        shapes = [lengths[span] for span in self.spans]
        places = list(zip(self.arrays.from_address(arrays)[:], shapes, self.dtypes))
        operands = []
        for place, leading in zip(places, self.site.leading):
            operand = _view(*place).copy()
            if len(leading) < len(batch):
                core = operand.shape[len(leading) :]
                shape = [n if axis in leading else 1 for axis, n in enumerate(batch)]
                operand = np.broadcast_to(operand.reshape([*shape, *core]), batch + core)
            operands.append(operand)
        results = self.site.routine.evaluate(batch, operands)
        for place, result in zip(places[len(operands) :], results, strict=True):
            _view(*place)[...] = result


def _view(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    length = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _memory(address, length, _WRITABLE) if length else None)


class EntryPoint:
    """The C function for one site. Its `address` is valid for as long as this object lives."""

    def __init__(
        self, site: g.Site, types: Sequence[tuple[g.DType, int]], precision: np.dtype[Any]
    ) -> None:
        dtypes = [g.numpy_dtype(dtype, precision) for dtype, _ in types]
        self._interpreted = _Interpreted(site, dtypes, [rank for _, rank in types])
        self._native = site.routine.native(precision)

        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(I32, [I64.as_pointer()] * 3), "routine")
        builder = ir.IRBuilder(function.append_basic_block())
        leading = [*site.leading, *[tuple(range(site.rank))] * (len(types) - len(site.leading))]
        if self._native is not None:
            ranks = [rank - len(own) for (_, rank), own in zip(types, leading)]
            callee = _callee(builder, self._native, dtypes, ranks)
            _loop_natively(builder, callee, self._interpreted, leading)
        builder.ret(builder.zext(interpret(builder, self._interpreted, failure), I32))
        self._library = jit.load(str(module))
        self.address = self._library.address("routine")


def entry_point(
    site: g.Site,
    operand_types: Sequence[tuple[g.DType, int]],
    result_types: Sequence[tuple[g.DType, int]],
    precision: np.dtype[Any],
) -> EntryPoint:
    """The entry point for operands and results of these dtypes and ranks, batch axes included."""
    return EntryPoint(site, [*operand_types, *result_types], np.dtype(precision))


def _callee(
    builder: ir.IRBuilder, native: Any, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]
) -> ir.Value:
    if hasattr(native, "address"):
        return builder.inttoptr(I64(native.address), SIGNATURE.as_pointer())
    point = PointFunction(builder.module, dtypes, ranks)
    native(point)
    return point.function


def _loop_natively(
    builder: ir.IRBuilder, callee: ir.Value, layout: _Interpreted, leading: Sequence[Sequence[int]]
) -> None:
    """Returns 0 if the callee succeeds at every point of the batch; else goes on."""
    arrays, dims, watch = builder.function.args
    lengths = [builder.load(word(builder, dims, k)) for k in range(layout.spans[-1].stop)]
    batch = lengths[: layout.site.rank]
    cores = [lengths[span][len(own) :] for span, own in zip(layout.spans, leading)]
    strides = [product(builder, [I64(t.itemsize), *core]) for core, t in zip(cores, layout.dtypes)]
    point_arrays = builder.alloca(I64, len(cores))
    point_dims = builder.alloca(I64, len(lengths) + 1)
    for k, length in enumerate(itertools.chain(*cores)):
        builder.store(length, word(builder, point_dims, k))
    failed = builder.append_basic_block()
    with loop(builder, product(builder, batch)) as point:
        position = [point] * len(batch)
        for axis in range(len(batch) - 1, 0, -1):
            position[axis] = builder.urem(position[0], batch[axis])
            position[0] = builder.udiv(position[0], batch[axis])
        for k, own in enumerate(leading):
            row = I64(0)
            for axis in own:
                row = builder.add(builder.mul(row, batch[axis]), position[axis])
            start = builder.add(
                builder.load(word(builder, arrays, k)), builder.mul(row, strides[k])
            )
            builder.store(start, word(builder, point_arrays, k))
        status = builder.call(callee, [point_arrays, point_dims])
        with builder.if_then(builder.icmp_signed("!=", status, I32(0))):
            builder.branch(failed)
        _poll_now_and_then(builder, watch)
    builder.ret(I32(0))
    builder.position_at_end(failed)


def _poll_now_and_then(builder: ir.IRBuilder, watch: ir.Value) -> None:
    """A point may take nanoseconds or seconds, so polls grow rarer while the clock stands still."""
    left, stride, tick = (
        word(builder, watch, k) for k in (WatchField.LEFT, WatchField.STRIDE, WatchField.TICK)
    )
    builder.store(points := builder.sub(builder.load(left), I64(1)), left)
    with builder.if_then(builder.icmp_signed("<", points, I64(0)), likely=False):
        state = builder.inttoptr(builder.load(word(builder, watch, WatchField.STATE)), watch.type)
        kind, before = ir.FunctionType(VOID, [watch.type, I64]), builder.load(tick)
        poll = builder.inttoptr(builder.load(word(builder, state, Word.POLL)), kind.as_pointer())
        builder.call(poll, [watch, I64(1)])
        with builder.if_then(builder.icmp_signed("!=", builder.load(watch), I64(0))):
            builder.ret(I32(1))
        doubled = builder.and_(
            builder.add(builder.shl(builder.load(stride), I64(1)), I64(1)), I64(_LONGEST_STRIDE)
        )
        points = builder.select(
            builder.icmp_signed("==", builder.load(tick), before), doubled, I64(0)
        )
        builder.store(points, stride)
        builder.store(points, left)
