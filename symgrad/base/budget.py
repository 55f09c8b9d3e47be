"""A time limit on work in SymPy and mpmath, in any thread.

Signals reach the main thread only, and the trace function belongs to debuggers and coverage. So a
second thread sleeps until the time is up. Then it has the working thread raise an exception, on
entering a function that can be left safely. Until then the work runs at full speed.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import dis
import math
import sys
import threading
import time
from collections.abc import Callable
from inspect import CO_GENERATOR
from types import FrameType
from typing import TypeVar

import mpmath

T = TypeVar("T")

#: Work is abandoned only on entering these, which keep no state that could be left half made.
_INTERRUPTIBLE = (
    "sympy.",
    "mpmath.",
    "symgrad.show.",
    "symgrad.algebra.",
    "symgrad.proof.differentials",
    "symgrad.program.checking.",
)
#: The identifiers in `sys.monitoring` that are not set aside for a kind of tool.
_SPARE_TOOLS = (4, 3)


class _Expired(BaseException):
    """No `Exception`, or SymPy's own handlers would swallow it."""


class _Thread(threading.local):
    deadline = math.inf


_current = _Thread()


def clock(worked: Callable[[], float] = time.thread_time) -> float:
    """Seconds of this thread's own work, mostly: a busy machine should not change a verdict."""
    return 0.75 * worked() + 0.25 * time.monotonic()


def within(seconds: float, work: Callable[[], T]) -> T:
    """What `work` returns. Raises `TimeoutError` once the time is up."""
    ended, precision, outer = threading.Event(), mpmath.mp.prec, _current.deadline

    def block() -> T:
        checkpoint()
        with contextlib.suppress(RuntimeError):  # with no thread to spare, only checkpoints count
            _thread.start_new_thread(_Watch(seconds, sys._getframe(), ended).run, ())
        return work()

    _current.deadline = min(outer, clock() + seconds)
    try:
        return block()
    except _Expired:
        mpmath.mp.prec = precision
        raise TimeoutError from None
    finally:
        _current.deadline = outer
        ended.set()


def checkpoint() -> None:
    """Ends the work if its time is up: for loops that spend it all outside the interpreter."""
    if _current.deadline < math.inf and clock() >= _current.deadline:
        raise _Expired


class _Watch:
    """Made by the working thread, and run by another. It stops only what `block` has called."""

    def __init__(self, seconds: float, block: FrameType, ended: threading.Event) -> None:
        self._thread, self._block, self._ended = threading.get_ident(), block, ended
        self._worked = time.process_time
        if sys.platform == "linux":
            own = time.pthread_getcpuclockid(self._thread)
            self._worked = lambda: time.clock_gettime(own)
        self._deadline, self._has_raised = clock(self._worked) + seconds, False

    def run(self) -> None:
        pause = 0.0
        while not self._ended.wait(pause):
            try:
                pause = max(self._deadline - clock(self._worked), 0)
            except OSError:  # the thread has just gone, and its clock with it
                return
            if not pause:
                self._has_raised = False
                self._interrupt()
                # It is raised again if something has swallowed it, as a finaliser would.
                pause = 0.1 if self._has_raised else 1e-4

    def _can_stop(self, frame: FrameType) -> bool:
        # A generator may be running only to be closed, where an exception would be lost.
        if frame.f_code.co_flags & CO_GENERATOR:
            return False
        if not frame.f_globals.get("__name__", "").startswith(_INTERRUPTIBLE):
            return False
        caller: FrameType | None = frame
        while caller and caller is not self._block and caller.f_code.co_name != "<module>":
            caller = caller.f_back
        return caller is self._block  # and not an import, which must finish

    if sys.version_info >= (3, 12):

        def _interrupt(self) -> None:
            monitoring, start = sys.monitoring, sys.monitoring.events.PY_START
            for tool in _SPARE_TOOLS:
                try:
                    monitoring.use_tool_id(tool, "symgrad")
                except ValueError:
                    continue
                monitoring.register_callback(tool, start, self._on_entry)
                monitoring.set_events(tool, start)
                self._ended.wait(0.02)
                monitoring.set_events(tool, 0)
                monitoring.register_callback(tool, start, None)
                monitoring.free_tool_id(tool)
                return

        def _on_entry(self, *_: object) -> None:
            is_due = threading.get_ident() == self._thread and not self._has_raised
            if is_due and self._can_stop(sys._getframe(1)):
                self._has_raised = True
                raise _Expired

    else:

        def _interrupt(self) -> None:
            """The other thread waits for the interpreter's lock, and raises where it stands."""
            frame = sys._current_frames().get(self._thread)
            if frame is None or not self._can_stop(frame):
                return
            entry = 2 * frame.f_code.co_code[::2].index(dis.opmap["RESUME"])
            send = ctypes.pythonapi.PyThreadState_SetAsyncExc
            thread, error = ctypes.c_ulong(self._thread), ctypes.py_object(_Expired)
            # Python 3.11 does not switch threads between this comparison and the call.
            self._has_raised = frame.f_lasti == entry and bool(send(thread, error))
