"""Finding the matrix product of BLAS."""

from __future__ import annotations

import contextlib
import ctypes
import functools

import numpy as np

from symgrad.native import capi


@functools.cache
def gemm(single: bool) -> int:
    """The address of Fortran's `gemm`. Its integers may have 32 or 64 bits."""
    name = "sgemm" if single else "dgemm"
    # NumPy's wheels have one loaded. SciPy's would cost an import and a second pool of threads.
    with contextlib.suppress(AttributeError, OSError):
        library = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
        return capi.address_of(getattr(library, f"scipy_{name}_64_"))
    from scipy.linalg import cython_blas

    return capi.pointer_in(cython_blas.__pyx_capi__[name])
