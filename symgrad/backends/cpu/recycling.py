"""Installing the allocator of `backends.cpu.llvm.recycler` for large results."""

from __future__ import annotations

import ctypes

from symgrad.backends.cpu import state
from symgrad.backends.cpu.llvm.recycler import RecyclerField
from symgrad.backends.cpu.llvm.state import Word
from symgrad.native import capi, jit

#: Places in NumPy's table of C functions.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
#: A `PyDataMem_Handler` in words: its name and version, its context, and its four functions.
_MALLOC, _FREE, _WORDS = 17, 20, 21


def install(library: jit.Library) -> None:
    """The library must stay loaded for ever: arrays may outlive everything else."""
    capsule = ctypes.py_object.from_address(state.numpy_function(_DEFAULT_HANDLER)).value
    default = (ctypes.c_int64 * _WORDS).from_address(capi.pointer_in(capsule))
    handler = state.lasting_words(_WORDS)
    ctypes.memmove(handler, default, ctypes.sizeof(default))
    ctypes.memmove(handler, b"symgrad\0", 8)
    handler[_MALLOC], handler[_FREE] = library.address("take"), library.address("keep")
    name = capi.function("PyCapsule_GetName", ctypes.c_void_p, ctypes.py_object)(capsule)
    new_capsule = capi.function("PyCapsule_New", ctypes.c_void_p, *[ctypes.c_void_p] * 3)

    shared = state.shared()
    fields = (ctypes.c_int64 * len(RecyclerField)).from_address(library.address("recycler"))
    fields[RecyclerField.DEFAULT_MALLOC] = default[_MALLOC]
    fields[RecyclerField.DEFAULT_FREE] = default[_FREE]
    fields[RecyclerField.NEW_ARRAY] = shared[Word.NEW_ARRAY]
    fields[RecyclerField.SET_HANDLER] = state.numpy_function(_SET_HANDLER)
    fields[RecyclerField.HANDLER] = new_capsule(ctypes.addressof(handler), name, None)
    shared[Word.NEW_LARGE_ARRAY] = library.address("new_array")
