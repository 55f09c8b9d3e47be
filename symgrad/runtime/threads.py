"""The threads that run the chunks of large kernels. `emit.llvm.pool` is their native side."""

from __future__ import annotations

import ctypes
import os
import sys

from symgrad.emit.llvm import pool
from symgrad.emit.llvm.pool import Slot
from symgrad.emit.llvm.recycler import write_recycler
from symgrad.emit.llvm.state import Word
from symgrad.emit.llvm.writer import Module
from symgrad.native import capi, jit
from symgrad.runtime import cache, recycling, state, thread_count


class _Pool:
    def __init__(self, code: bytes) -> None:
        self.library = jit.Library(code)
        self.words = state.lasting_words(Slot.WORKERS + pool.LINE * thread_count.MOST)
        self._worker = self.library.address("worker")
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._grow)
        self._reset()
        pointer = ctypes.c_void_p.from_address(self.library.address("pool"))
        pointer.value = ctypes.addressof(self.words)
        # Workers outlive the interpreter's objects, so their code must never be unloaded.
        capi.function("Py_IncRef", None, ctypes.py_object)(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """No workers, as at the start and in a forked child."""
        ctypes.memset(self.words, 0, ctypes.sizeof(self.words))
        if sys.platform == "win32":
            self.words[Slot.YIELD] = capi.address_of(ctypes.windll.kernel32.SwitchToThread)
        else:
            self.words[Slot.YIELD] = capi.address_of(ctypes.CDLL(None).sched_yield)
        self.words[Slot.GROW] = capi.address_of(self._callback)
        self.words[Slot.STARTED] = 1

    def _grow(self, wanted: int) -> None:
        """Start threads with no Python state. Only the caller that has the pool gets here."""
        start = capi.function(
            "PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p
        )
        for k in range(self.words[Slot.STARTED], wanted):
            lock = capi.function("PyThread_allocate_lock", ctypes.c_void_p)()
            capi.function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
                lock, 1
            )
            record = Slot.WORKERS + k * pool.LINE
            self.words[record + pool.LOCK], self.words[record + pool.NUMBER] = lock, k
            if start(self._worker, ctypes.addressof(self.words) + 8 * record) == -1:
                return
            self.words[Slot.STARTED] = k + 1


def _install() -> None:
    words = state.shared()
    thread_count.settled()
    code = cache.load("threads")
    if code is None:
        module = Module()
        pool.write_pool(module)
        write_recycler(module)
        cache.store("threads", code := jit.compile_object(str(module)))
    library = _Pool(code).library
    recycling.install(library)
    words[Word.DISPATCH] = library.address("dispatch")


def prepare() -> None:
    """Make ready what large calls need. Threads start when they are first used."""
    with jit.lock:
        if not state.shared()[Word.DISPATCH]:
            _install()
