"""What long calls need: worker threads, a look at Ctrl-C, and recycled results."""

from __future__ import annotations

import ctypes
import os
import sys
import threading

from symgrad.backends.cpu import cache, recycling, state, thread_count
from symgrad.backends.cpu.llvm import pool
from symgrad.backends.cpu.llvm.pool import Slot
from symgrad.backends.cpu.llvm.recycler import write_recycler
from symgrad.backends.cpu.llvm.state import Word
from symgrad.backends.cpu.llvm.watch import write_poll
from symgrad.functions.external import failure
from symgrad.native import capi, jit
from symgrad.native.writer import Module


def _c_function(posix: str, windows_library: str, windows: str) -> int:
    library, name = (windows_library, windows) if sys.platform == "win32" else (None, posix)
    return capi.address_of(ctypes.CDLL(library)[name])


def _install() -> None:
    thread_count.current()
    code = cache.load("threads")
    if code is None:
        module = Module()
        pool.write_pool(module)
        write_poll(module)
        write_recycler(module)
        cache.store("threads", code := jit.compile_object(str(module)))
    library = jit.Library(code)
    # Workers outlive the interpreter's objects, so their code must never be unloaded.
    capi.function("Py_IncRef", None, ctypes.py_object)(library)
    words, slots = state.shared(), state.lasting_words(Slot.WORKERS + pool.LINE * thread_count.MOST)
    ctypes.c_void_p.from_address(library.address("pool")).value = ctypes.addressof(slots)
    give_way = _c_function("sched_yield", "kernel32", "SwitchToThread")

    def reset(main_thread: int) -> None:
        """No workers, as at the start and in a forked child."""
        ctypes.memset(slots, 0, ctypes.sizeof(slots))
        slots[Slot.YIELD], slots[Slot.STARTED] = give_way, 1
        words[Word.MAIN_THREAD] = main_thread

    reset(threading.main_thread().ident or 0)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: reset(capi.thread_ident()))
        os.register_at_fork(after_in_child=failure.by_thread.clear)
    recycling.install(library)
    words[Word.CLOCK] = _c_function("timespec_get", "ucrtbase", "_timespec64_get")
    words[Word.FAILURES] = id(failure.by_thread)
    words[Word.POLL] = library.address("look")
    words[Word.DISPATCH] = library.address("dispatch")


def prepare() -> None:
    """Make ready what long calls need. Threads start when they are first used."""
    with jit.lock:
        if not state.shared()[Word.DISPATCH]:
            _install()
