"""Carrying a kernel's error out of Numba's parallel loops.

Numba drops an exception on one of its threads, skips the rest of that thread's share, and goes on
with a partial result. It has no hook for this, so two of its code generators are wrapped here:

- after each share, its thread files the error that `keep` holds under the loop that it belongs to;
- after the whole loop, the thread that started it raises that error, and `prange` passes it on.

Loops that cannot reach a kernel are left as they are, and Numba can still cache them.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.ufunc import parallel
from numba.parfors import parfor_lowering

from symgrad.native import capi

#: Errors on their way: by their thread, then by their loop.
_errors: dict[Any, BaseException] = {}

VOID, I32, I64 = ir.VoidType(), ir.IntType(32), ir.IntType(64)


def _python(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """A call of Python's C API."""
    kind = ir.FunctionType(result, [arg.type for arg in args]).as_pointer()
    return builder.call(builder.inttoptr(I64(capi.address_named(name)), kind), args)


def keep(error: BaseException) -> None:
    """For an error on a thread that has no Python code to raise it in."""
    _errors[key := (threading.get_ident(),)] = error
    if _HAS_OLDER_LOOPS:
        _unclaimed.append(key)
        _call_on_main_thread(capi.address_named("PyObject_IsTrue"), id(_unclaimed))


class _Unclaimed(list[tuple[int]]):
    """A loop that was compiled before this module has no hooks. The main thread asks for the truth
    of this list when it is back in Python, and so raises what that loop has left."""

    def __bool__(self) -> bool:
        if len(self):
            time.sleep(0.1)  # For the hooks of any other loop.
        left = [_errors.pop(self.pop(), None) for _ in range(len(self))]
        for error in filter(None, left):
            raise error
        return False


_HAS_OLDER_LOOPS, _unclaimed = parallel._is_initialized, _Unclaimed()
_call_on_main_thread = capi.function("Py_AddPendingCall", ctypes.c_int, *[ctypes.c_void_p] * 2)


def _after_share(loop: int) -> None:
    if (error := _errors.pop((threading.get_ident(),), None)) is not None:
        _errors.setdefault(loop, error)


def _after_loop(loop: int) -> None:
    if (error := _errors.pop(loop, None)) is not None:
        if sys._getframe().f_back is not None:
            raise error
        _errors[threading.get_ident(),] = error  # This loop is inside a share of another.


def _followed_by(hook: Callable[[int], None], context: Any, inner: Any) -> Any:
    """A ufunc's loop `(args, dimensions, steps, data)` that then calls the hook, if need be.

    All threads of a loop get the same `steps`, which lies on the stack of the one that started it.
    """
    library = context.codegen().create_library(name := f"{inner.name}.{hook.__name__}")
    module, pointer = library.create_ir_module(name), cgutils.voidptr_t
    lengths = cgutils.intp_t.as_pointer()
    kind = ir.FunctionType(VOID, [pointer.as_pointer(), lengths, lengths, pointer])
    function = ir.Function(module, kind, name)
    function.linkage = "weak_odr"
    builder = ir.IRBuilder(function.append_basic_block())
    api, earlier = functools.partial(_python, builder), [builder.alloca(I64) for _ in range(3)]
    builder.call(ir.Function(module, kind, inner.name), function.args)
    errors = context.add_dynamic_addr(builder, id(_errors), info="keeps Numba from caching this")
    with builder.if_then(cgutils.is_true(builder, api("PyDict_Size", I64, errors))):
        state = api("PyGILState_Ensure", I32)
        api("PyErr_Fetch", VOID, *earlier)
        loop = api("PyLong_FromVoidPtr", I64, function.args[2])
        for owned in (api("PyObject_CallOneArg", I64, I64(id(hook)), loop), loop):
            api("Py_DecRef", VOID, owned)
        with builder.if_then(cgutils.is_true(builder, builder.load(earlier[0]))):
            api("PyErr_Restore", VOID, *map(builder.load, earlier))
        api("PyGILState_Release", VOID, state)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(inner.library)
    return inner._replace(library=library, name=name)


_build_loop, _call_loop = parallel.build_gufunc_kernel, parfor_lowering.call_parallel_gufunc


def _may_call_kernel(library: Any, signature: Any) -> bool:
    """A kernel is linked in with its addresses, or is passed as a pointer to a function."""
    return bool(library.has_dynamic_globals) or types.FunctionType.__name__ in str(signature)


def _build_watched_loop(library: Any, context: Any, info: Any, signature: Any, rank: int) -> Any:
    if not _may_call_kernel(library, signature):
        return _build_loop(library, context, info, signature, rank)
    share = _followed_by(_after_share, context, info)
    return _followed_by(_after_loop, context, _build_loop(library, context, share, signature, rank))


def _call_watched_loop(lowerer: Any, compiled: Any, *args: Any, **kwargs: Any) -> None:
    _call_loop(lowerer, compiled, *args, **kwargs)
    if _may_call_kernel(compiled.library, compiled.signature):
        builder = lowerer.builder
        state = _python(builder, "PyGILState_Ensure", I32)
        raised = _python(builder, "PyErr_Occurred", I64)
        _python(builder, "PyGILState_Release", VOID, state)
        with builder.if_then(cgutils.is_true(builder, raised), likely=False):
            lowerer.context.call_conv.return_exc(builder)


parallel.build_gufunc_kernel = _build_watched_loop
parfor_lowering.call_parallel_gufunc = _call_watched_loop
