"""Pieces of the small functions between a kernel and what it calls.

They hold addresses of this process, and so are never stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgrad.native import capi
from symgrad.native.writer import F64, I32, LONG, NULL, PTR, Value, Writer, literal


def pointer_to(address: int) -> Value:
    return Value(f"inttoptr (i64 {address} to ptr)", PTR)


def python(w: Writer, name: str, result: str, *args: Value) -> Value:
    """A call of Python's C API."""
    return w.call(pointer_to(capi.address_named(name)), result, *args)


def interpret(
    w: Writer,
    callee: Callable[..., Any],
    args: Sequence[Value],
    failure: capi.Failure,
    value: Value | None = None,
) -> Value:
    """Calls `callee` with the GIL held, on doubles and addresses.

    Gives whether it raised, and then leaves the exception in `failure`. Otherwise its result is
    stored at `value` as a double. Both objects must outlive the code. A ctypes callback would lose
    an exception raised before its first statement, as a pending Ctrl-C is, and return garbage.
    """
    state = python(w, "PyGILState_Ensure", I32)
    arguments = python(w, "PyTuple_New", PTR, literal(len(args)))
    for k, arg in enumerate(args):
        box = "PyFloat_FromDouble" if arg.element == F64 else "PyLong_FromVoidPtr"
        python(w, "PyTuple_SetItem", I32, arguments, literal(k), python(w, box, PTR, arg))
    result = python(w, "PyObject_CallObject", PTR, pointer_to(id(callee)), arguments)
    with w.when(failed := w.binary("icmp eq", result, NULL)):
        slots = [w.slot(PTR) for _ in range(3)]
        python(w, "PyErr_Fetch", "void", *slots)
        python(w, "PyErr_NormalizeException", "void", *slots)
        kind, exception, frames = (w.load(slot, PTR) for slot in slots)
        with w.when(w.binary("icmp ne", frames, NULL)):
            python(w, "PyException_SetTraceback", I32, exception, frames)
        number = python(w, "PyThread_get_thread_ident", LONG)
        thread = python(w, "PyLong_FromUnsignedLong", PTR, number)
        python(w, "PyDict_SetItem", I32, pointer_to(id(failure.by_thread)), thread, exception)
        for owned in (kind, exception, frames, thread):
            python(w, "Py_DecRef", "void", owned)
    if value is not None:
        with w.when(w.binary("icmp ne", result, NULL)):
            w.store(python(w, "PyFloat_AsDouble", F64, result), value)
    python(w, "Py_DecRef", "void", result)
    python(w, "Py_DecRef", "void", arguments)
    python(w, "PyGILState_Release", "void", state)
    return failed
