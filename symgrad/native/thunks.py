"""Generated C functions of doubles that return a double, around callees of other shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symgrad.native import jit
from symgrad.native.capi import Failure
from symgrad.native.glue import interpret, pointer_to
from symgrad.native.writer import F64, Module, Value, Writer, literal

#: Kernels hold bare addresses, so the code and the objects that it points to are never freed.
_kept: list[Any] = []


def begin(arity: int) -> tuple[Writer, list[Value]]:
    return Writer(Module()), [Value(f"%a{k}", F64) for k in range(arity)]


def finish(w: Writer, args: list[Value], result: Value, *objects: Any) -> int:
    w.line(f"ret {w.load(result, F64)}")
    w.define(F64, "thunk", args, "")
    _kept.append((library := jit.load(str(w.module)), objects))
    return library.address("thunk")


def picking(address: int, arity: int, results: int, position: int) -> int:
    """One of the results of `void f(double..., double *...)`."""
    w, args = begin(arity)
    places = [w.slot(F64) for _ in range(results)]
    w.call(pointer_to(address), "void", *args, *places)
    return finish(w, args, places[position])


def into_python(run: Callable[..., float], arity: int, skips_nan: bool, failure: Failure) -> int:
    """Calls `run` with the GIL held. If it raises, leaves that in `failure` and returns NaN."""
    w, args = begin(arity)
    if skips_nan:
        with w.when(w.binary("fcmp uno", args[0], args[0])):
            w.return_early(args[0])
    interpret(w, run, args, failure, value := w.slot_for(literal(math.nan, F64)))
    return finish(w, args, value, run, failure)
