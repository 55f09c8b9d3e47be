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

from symgrad import graph as g
from symgrad.backends.cpu.llvm.watch import WatchField, poll
from symgrad.functions.external import failure
from symgrad.native import capi, jit
from symgrad.native.glue import interpret, pointer_to
from symgrad.native.point import PARAMETERS, PointFunction
from symgrad.native.writer import I8, I32, I64, PTR, RARELY, Module, Value, Writer, literal

_WRITABLE = 0x200
_memory = capi.function(
    "PyMemoryView_FromMemory", ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)
#: The most points between two polls. It is a mask, too.
_LONGEST_STRIDE = 63
_WATCH = Value("%watch", PTR)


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
    """The C function for one site. Its `address` is valid for as long as this object lives.

    `types` has the dtype and the rank, batch axes included, of each operand and each result.
    """

    def __init__(
        self, site: g.Site, types: Sequence[tuple[g.DType, int]], precision: np.dtype[Any]
    ) -> None:
        dtypes = [g.numpy_dtype(dtype, precision) for dtype, _ in types]
        self._interpreted = _Interpreted(site, dtypes, [rank for _, rank in types])
        self._native = site.routine.native(precision)

        w, parameters = Writer(Module()), (*PARAMETERS, _WATCH)
        leading = [*site.leading, *[tuple(range(site.rank))] * (len(types) - len(site.leading))]
        if self._native is not None:
            ranks = [rank - len(own) for (_, rank), own in zip(types, leading)]
            callee = _callee(w.module, self._native, dtypes, ranks)
            _loop_natively(w, callee, self._interpreted, leading)
        w.line(f"ret {w.cast('zext', interpret(w, self._interpreted, parameters, failure), I32)}")
        w.define(I32, "routine", parameters, "")
        self._library = jit.load(str(w.module))
        self.address = self._library.address("routine")


def _callee(module: Module, native: Any, dtypes: list[np.dtype[Any]], ranks: list[int]) -> Value:
    if hasattr(native, "address"):
        return pointer_to(native.address)
    native(point := PointFunction(module, dtypes, ranks))
    point.w.line("ret i32 0")
    point.w.define(I32, "point", PARAMETERS, "")
    return Value("@point", PTR)


def _loop_natively(
    w: Writer, callee: Value, layout: _Interpreted, leading: Sequence[Sequence[int]]
) -> None:
    """Returns 0 if the callee succeeds at every point of the batch; else goes on."""
    arrays, dims = PARAMETERS
    lengths = [w.word(dims, k, I64) for k in range(layout.spans[-1].stop)]
    batch = lengths[: layout.site.rank]
    cores = [lengths[span][len(own) :] for span, own in zip(layout.spans, leading)]
    point_dims = w.words(list(itertools.chain(*cores)))
    with w.counting(0, w.fold("mul", [literal(1), *batch])) as point:
        position, starts = [point] * len(batch), []
        for axis in range(len(batch) - 1, 0, -1):
            position[axis] = w.binary("urem", position[0], batch[axis])
            position[0] = w.binary("udiv", position[0], batch[axis])
        for k, own in enumerate(leading):
            row = literal(0)
            for axis in own:
                row = w.binary("add", w.binary("mul", row, batch[axis]), position[axis])
            offset = w.fold("mul", [literal(layout.dtypes[k].itemsize), *cores[k], row])
            starts.append(w.offset(w.word(arrays, k), I8, offset))
        status = w.call(callee, I32, w.words(starts), point_dims)
        w.leave_if(w.binary("icmp ne", status, 0), "failed", hint="")
        _poll_now_and_then(w)
    w.line("ret i32 0\nfailed:")


def _poll_now_and_then(w: Writer) -> None:
    """A point may take nanoseconds or seconds, so polls grow rarer while the clock stands still."""
    fields = WatchField.LEFT, WatchField.STRIDE, WatchField.TICK
    left, stride, tick = (w.offset(_WATCH, I64, field) for field in fields)
    w.store(points := w.binary("sub", w.load(left, I64), 1), left)
    with w.when(w.binary("icmp slt", points, 0), RARELY):
        before = w.load(tick, I64)
        with w.when(poll(w, _WATCH, calls_python=True)):
            w.return_early(literal(1, I32))
        doubled = w.binary("add", w.binary("shl", w.load(stride, I64), 1), 1)
        is_quick = w.binary("icmp eq", w.load(tick, I64), before)
        points = w.select(is_quick, w.binary("and", doubled, _LONGEST_STRIDE), literal(0))
        w.store(points, stride)
        w.store(points, left)
