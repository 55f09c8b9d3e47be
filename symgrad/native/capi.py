"""Python's C API, as seen from Python."""

from __future__ import annotations

import ctypes
from typing import Any


def function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the API, without touching the prototypes that others share."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(callee: Any) -> int:
    return ctypes.cast(callee, ctypes.c_void_p).value or 0


def address_named(name: str) -> int:
    return address_of(getattr(ctypes.pythonapi, name))


def name_of(capsule: Any) -> bytes | None:
    """Cython names a function's capsule by its C signature."""
    return function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)


def pointer_in(capsule: Any) -> int:
    get = function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(get(capsule, name_of(capsule)))


#: Not `threading.get_ident`, which gevent replaces.
thread_ident = function("PyThread_get_thread_ident", ctypes.c_ulong)


class Failure:
    """Where generated code leaves an exception that Python raised under it, for its thread.

    Not a `threading.local`: one of Numba's threads loses that each time it leaves the interpreter.
    """

    def __init__(self) -> None:
        self.by_thread: dict[int, BaseException] = {}

    def is_pending(self) -> bool:
        return bool(self.by_thread) and thread_ident() in self.by_thread

    def put(self, error: BaseException) -> None:
        self.by_thread[thread_ident()] = error

    def take(self) -> BaseException:
        """The pending exception, which is then forgotten."""
        return self.by_thread.pop(thread_ident())
