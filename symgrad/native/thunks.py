"""Generated C functions of doubles that return a double, around callees of other shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from symgrad.native import jit
from symgrad.native.capi import Failure
from symgrad.native.glue import DOUBLE, VOID, call, interpret

#: Kernels hold bare addresses, so the code and the objects that it points to are never freed.
_kept: list[Any] = []


def _begin(arity: int) -> ir.IRBuilder:
    function = ir.Function(ir.Module(), ir.FunctionType(DOUBLE, [DOUBLE] * arity), "thunk")
    return ir.IRBuilder(function.append_basic_block())


def _finish(builder: ir.IRBuilder, *objects: Any) -> int:
    library = jit.load(str(builder.module))
    _kept.append((library, objects))
    return library.address("thunk")


def picking(address: int, arity: int, results: int, position: int) -> int:
    """One of the results of `void f(double..., double *...)`."""
    builder = _begin(arity)
    places = [builder.alloca(DOUBLE) for _ in range(results)]
    call(builder, address, VOID, *builder.function.args, *places)
    builder.ret(builder.load(places[position]))
    return _finish(builder)


def into_python(run: Callable[..., float], arity: int, skips_nan: bool, failure: Failure) -> int:
    """Calls `run` with the GIL held. If it raises, leaves that in `failure` and returns NaN."""
    builder = _begin(arity)
    value = builder.alloca(DOUBLE)
    builder.store(DOUBLE(math.nan), value)
    if skips_nan:
        first = builder.function.args[0]
        with builder.if_then(builder.fcmp_unordered("uno", first, first)):
            builder.ret(first)
    interpret(builder, run, failure, value)
    builder.ret(builder.load(value))
    return _finish(builder, run, failure)
