"""How a kernel calls a routine: through a C function `int32 fn(void **arrays, int64 *dims)`.

`arrays` holds the C-contiguous operands, then the results. `dims` holds the shape of the batch,
then the full shape of each of them. The function is called without the GIL. It returns 0, or 1
after storing an exception for `take_error`.

`Routine.native` may give an object whose `address` is such a function for one point of the batch.
Where that returns anything but 0, `Routine.evaluate` is asked instead, and raises what is wrong.

The way into the interpreter is generated, since a ctypes callback loses an exception that is
raised before its first statement, as a pending Ctrl-C is, and then returns garbage.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from symgrad import graph as g
from symgrad.errors import Error

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_WORDS = _I64.as_pointer()
_SIGNATURE = ir.FunctionType(_I32, [_WORDS, _WORDS])
_WRITABLE = 0x200
_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_failure = threading.local()
_ATTRIBUTE = "error"


def take_error() -> BaseException:
    """The exception of the routine that just failed on this thread, which is then forgotten."""
    return _failure.__dict__.pop(_ATTRIBUTE, Error("A routine failed on another thread."))


class _Interpreted:
    """Runs `Routine.evaluate` on a kernel's memory."""

    def __init__(self, site: g.Site, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]) -> None:
        self.site, self.dtypes = site, dtypes
        ends = list(itertools.accumulate(ranks, initial=site.rank))
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.arrays, self.dims = ctypes.c_uint64 * len(ranks), ctypes.c_int64 * ends[-1]

    def __call__(self, arrays: int, dims: int) -> None:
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
        dtypes = [np.dtype(precision if t == g.REAL else g.NUMPY_DTYPES[t]) for t, _ in types]
        self._interpreted = _Interpreted(site, dtypes, [rank for _, rank in types])
        self._native = site.routine.native(precision)

        module = ir.Module()
        function = ir.Function(module, _SIGNATURE, "routine")
        builder = ir.IRBuilder(function.append_basic_block())
        if self._native is not None:
            _loop_natively(builder, self._native.address, self._interpreted)
        _enter_interpreter(builder, self._interpreted)

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=1)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("routine")


def entry_point(
    site: g.Site,
    operand_types: Sequence[tuple[g.DType, int]],
    result_types: Sequence[tuple[g.DType, int]],
    precision: np.dtype[Any],
) -> EntryPoint:
    """The entry point for operands and results of these dtypes and ranks, batch axes included."""
    return EntryPoint(site, [*operand_types, *result_types], np.dtype(precision))


def _loop_natively(builder: ir.IRBuilder, address: int, layout: _Interpreted) -> None:
    """Returns 0 if the function at `address` succeeds at every point; else goes on."""
    site, function = layout.site, builder.function

    def word(base: ir.Value, k: int) -> ir.Value:
        return builder.gep(base, [_I64(k)])

    def product(factors: Sequence[ir.Value], total: ir.Value) -> ir.Value:
        for factor in factors:
            total = builder.mul(total, factor)
        return total

    arrays, dims = function.args
    lengths = [builder.load(word(dims, k)) for k in range(layout.spans[-1].stop)]
    batch = lengths[: site.rank]
    leading = [*site.leading, *[tuple(range(site.rank))] * (len(layout.spans) - len(site.leading))]
    cores = [lengths[span][len(own) :] for span, own in zip(layout.spans, leading)]
    strides = [product(core, _I64(dtype.itemsize)) for core, dtype in zip(cores, layout.dtypes)]
    point_arrays = builder.alloca(_I64, len(cores))
    point_dims = builder.alloca(_I64, len(lengths) + 1)
    for k, length in enumerate(itertools.chain(*cores)):
        builder.store(length, word(point_dims, k))
    count, before = product(batch, _I64(1)), builder.block
    head, body, done, failed = (function.append_basic_block() for _ in range(4))
    builder.branch(head)

    builder.position_at_end(head)
    point = builder.phi(_I64)
    point.add_incoming(_I64(0), before)
    builder.cbranch(builder.icmp_signed("<", point, count), body, done)

    builder.position_at_end(body)
    position, rest = [point] * site.rank, point
    for axis in range(site.rank - 1, 0, -1):
        position[axis] = builder.urem(rest, batch[axis])
        position[0] = rest = builder.udiv(rest, batch[axis])
    for k, own in enumerate(leading):
        row = _I64(0)
        for axis in own:
            row = builder.add(builder.mul(row, batch[axis]), position[axis])
        start = builder.add(builder.load(word(arrays, k)), builder.mul(row, strides[k]))
        builder.store(start, word(point_arrays, k))
    callee = builder.inttoptr(_I64(address), _SIGNATURE.as_pointer())
    status = builder.call(callee, [point_arrays, point_dims])
    point.add_incoming(builder.add(point, _I64(1)), body)
    builder.cbranch(builder.icmp_signed("==", status, _I32(0)), head, failed)

    builder.position_at_end(done)
    builder.ret(_I32(0))
    builder.position_at_end(failed)


def _enter_interpreter(builder: ir.IRBuilder, interpreted: _Interpreted) -> None:
    """Calls `interpreted` with the GIL held, and returns the status. Objects pass as words."""

    def python(name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(builder.inttoptr(_I64(address), kind.as_pointer()), args)

    void = ir.VoidType()
    kind, error, traceback = (builder.alloca(_I64) for _ in range(3))
    state = python("PyGILState_Ensure", _I32)
    arguments = python("PyTuple_New", _I64, _I64(2))
    for k, pointer in enumerate(builder.function.args):
        python(
            "PyTuple_SetItem", _I32, arguments, _I64(k), python("PyLong_FromVoidPtr", _I64, pointer)
        )
    result = python("PyObject_CallObject", _I64, _I64(id(interpreted)), arguments)
    failed = builder.icmp_signed("==", result, _I64(0))
    with builder.if_then(failed):
        python("PyErr_Fetch", void, kind, error, traceback)
        python("PyErr_NormalizeException", void, kind, error, traceback)
        with builder.if_then(builder.icmp_signed("!=", builder.load(traceback), _I64(0))):
            python("PyException_SetTraceback", _I32, builder.load(error), builder.load(traceback))
        owner, attribute = _I64(id(_failure)), _I64(id(_ATTRIBUTE))
        python("PyObject_SetAttr", _I32, owner, attribute, builder.load(error))
        for slot in (kind, error, traceback):
            python("Py_DecRef", void, builder.load(slot))
    python("Py_DecRef", void, result)
    python("Py_DecRef", void, arguments)
    python("PyGILState_Release", void, state)
    builder.ret(builder.zext(failed, _I32))
