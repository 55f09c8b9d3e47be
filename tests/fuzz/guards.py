"""Arrays that touch a page which cannot be read, so that a stray access ends the process."""

import ctypes
import functools
import mmap
import sys

import numpy as np

AVAILABLE = sys.platform != "win32"


@functools.lru_cache(256)
def _region(slot, pages):
    """Writable pages between two forbidden ones."""
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for page in (0, pages + 1):
        assert protect(memory.ctypes.data + page * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def guarded(arguments, at_end):
    """Copies that end, or start, at a forbidden page. The next call reuses their memory."""
    copies = []
    for slot, argument in enumerate(arguments):
        if not AVAILABLE or not np.ndim(argument):
            copies.append(argument)
            continue
        region = _region(slot, 1 << (argument.nbytes // mmap.PAGESIZE).bit_length())
        start = region.size - argument.nbytes if at_end else 0
        copies.append(np.ndarray(argument.shape, argument.dtype, region, start))
        copies[-1][...] = argument
    return copies
