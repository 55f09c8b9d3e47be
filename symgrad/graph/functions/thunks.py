"""Generated C functions of doubles that return a double, around callees of other shapes."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

_DOUBLE, _INT, _WORD, _VOID = ir.DoubleType(), ir.IntType(32), ir.IntType(64), ir.VoidType()
#: Kernels hold bare addresses, so the code and the objects that it points to are never freed.
_kept: list[Any] = []


def _begin(arity: int) -> ir.IRBuilder:
    function = ir.Function(ir.Module(), ir.FunctionType(_DOUBLE, [_DOUBLE] * arity), "thunk")
    return ir.IRBuilder(function.append_basic_block())


def _finish(builder: ir.IRBuilder, *objects: Any) -> int:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=1)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(builder.module)), machine)
    engine.finalize_object()
    _kept.append((engine, objects))
    return int(engine.get_function_address("thunk"))


def _call(builder: ir.IRBuilder, address: Any, result: ir.Type, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.inttoptr(_WORD(address), kind.as_pointer()), args)


def picking(address: int, arity: int, results: int, position: int) -> int:
    """One of the results of `void f(double..., double *...)`."""
    builder = _begin(arity)
    places = [builder.alloca(_DOUBLE) for _ in range(results)]
    _call(builder, address, _VOID, *builder.function.args, *places)
    builder.ret(builder.load(places[position]))
    return _finish(builder)


def into_python(run: Callable[..., float], arity: int, skips_nan: bool, failure: Any) -> int:
    """Calls `run` with the GIL held. If it raises, sets `failure.error` and returns NaN.

    A ctypes callback would lose a Ctrl-C that is pending when it is entered, and return garbage.
    """
    builder = _begin(arity)
    args, attribute = builder.function.args, "error"

    def python(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        return _call(builder, address, result, *operands)

    value = builder.alloca(_DOUBLE)
    kind, error, traceback = (builder.alloca(_WORD) for _ in range(3))
    builder.store(_DOUBLE(math.nan), value)
    if skips_nan:
        with builder.if_then(builder.fcmp_unordered("uno", args[0], args[0])):
            builder.ret(args[0])
    state = python("PyGILState_Ensure", _INT)
    packed = python("PyTuple_New", _WORD, _WORD(arity))
    for k, arg in enumerate(args):
        python("PyTuple_SetItem", _INT, packed, _WORD(k), python("PyFloat_FromDouble", _WORD, arg))
    result = python("PyObject_CallObject", _WORD, _WORD(id(run)), packed)
    with builder.if_else(builder.icmp_signed("!=", result, _WORD(0))) as (returned, raised):
        with returned:
            builder.store(python("PyFloat_AsDouble", _DOUBLE, result), value)
        with raised:
            python("PyErr_Fetch", _VOID, kind, error, traceback)
            python("PyErr_NormalizeException", _VOID, kind, error, traceback)
            exception, frames = builder.load(error), builder.load(traceback)
            with builder.if_then(builder.icmp_signed("!=", frames, _WORD(0))):
                python("PyException_SetTraceback", _INT, exception, frames)
            python("PyObject_SetAttr", _INT, _WORD(id(failure)), _WORD(id(attribute)), exception)
            for owned in (builder.load(kind), exception, frames):
                python("Py_DecRef", _VOID, owned)
    python("Py_DecRef", _VOID, result)
    python("Py_DecRef", _VOID, packed)
    python("PyGILState_Release", _VOID, state)
    builder.ret(builder.load(value))
    return _finish(builder, run, failure, attribute)
