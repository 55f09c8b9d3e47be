"""The words that every kernel of this process shares."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from symgrad.backends.cpu.llvm import entry
from symgrad.backends.cpu.llvm.state import Word
from symgrad.base import limits
from symgrad.base.errors import UnsupportedError
from symgrad.base.locks import lasting_lock
from symgrad.native import capi

#: The place of `PyArray_NewFromDescr` in NumPy's table of C functions.
_NEW_FROM_DESCR = 94
_lock = lasting_lock()


def numpy_function(place: int) -> int:
    table = capi.pointer_in(np._core._multiarray_umath._ARRAY_API)  # type: ignore[attr-defined]
    return ctypes.c_int64.from_address(table + 8 * place).value


def lasting_words(count: int) -> ctypes.Array[ctypes.c_int64]:
    """Zeroed words that are never freed: threads may still look at them while Python exits."""
    calloc = capi.function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    return (ctypes.c_int64 * count).from_address(calloc(count, 8))


def _check_layout() -> None:
    """Kernels read NumPy's arrays directly, so refuse to run where they look different."""
    array = np.zeros((2, 3))

    def at(offset: int, kind: type = ctypes.c_int64) -> int:
        return int(kind.from_address(id(array) + offset).value)  # type: ignore[attr-defined]

    found = [at(entry.TYPE), at(entry.DATA), at(entry.DESCRIPTOR)]
    found += [at(entry.RANK, ctypes.c_int32), at(entry.FLAGS, ctypes.c_int32)]
    expected = [id(np.ndarray), array.ctypes.data, id(array.dtype), array.ndim, array.flags.num]
    if ctypes.sizeof(ctypes.c_void_p) != 8 or found != expected:
        raise UnsupportedError("symgrad needs a 64-bit CPython with the arrays of NumPy 2.")


def shared() -> ctypes.Array[ctypes.c_int64]:
    with _lock:  # A cache alone may give two threads a value each.
        return _shared()


@functools.cache
def _shared() -> ctypes.Array[ctypes.c_int64]:
    _check_layout()
    words = lasting_words(len(Word))
    words[Word.THREADS] = 1
    words[Word.MEMORY] = limits.memory()
    words[Word.NEW_ARRAY] = words[Word.NEW_LARGE_ARRAY] = numpy_function(_NEW_FROM_DESCR)
    for which, thing in {
        Word.ARRAY_TYPE: np.ndarray,
        Word.FLOAT_TYPE: float,
        Word.NUMPY_FLOAT_TYPE: np.float64,
        Word.INT_TYPE: int,
        Word.FLOAT64: np.dtype(np.float64),
        Word.FLOAT32: np.dtype(np.float32),
        Word.INT64: np.dtype(np.int64),
        Word.BOOL: np.dtype(np.bool_),
        Word.TRUE: True,
        Word.FALSE: False,
        Word.NOT_IMPLEMENTED: NotImplemented,
    }.items():
        words[which] = id(thing)
    return words
