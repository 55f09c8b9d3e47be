"""A time limit on work in SymPy and mpmath, in any thread."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from inspect import CO_GENERATOR
from types import FrameType
from typing import Any, TypeVar

import mpmath

T = TypeVar("T")

#: Work is abandoned only on entering these, which keep no state that could be left half made.
_INTERRUPTIBLE = ("sympy.", "mpmath.", "symgrad.show.", "symgrad.program.checking.")


class _Expired(BaseException):
    """No `Exception`, or SymPy's own handlers would swallow it."""


def clock() -> float:
    """Seconds of this thread's own work, mostly: a busy machine should not change a verdict."""
    return 0.75 * time.thread_time() + 0.25 * time.monotonic()


def within(seconds: float, work: Callable[[], T]) -> T:
    """What `work` returns. Raises `TimeoutError` once the time is up.

    Signals reach the main thread only, and a second thread could not be stopped, so a trace
    function watches the clock. It hands each call on to that of a debugger or of coverage.
    """
    deadline, calls = clock() + seconds, 0

    def watch(frame: FrameType, event: Any, argument: Any) -> Any:
        nonlocal calls
        calls += 1
        if not calls % 61 and clock() > deadline and _can_stop(frame, start):
            raise _Expired
        if previous is None:
            return None
        local = previous(frame, event, argument)
        sys.settrace(watch)  # coverage's installs itself whenever it is called
        return local

    start, previous, precision = sys._getframe(), sys.gettrace(), mpmath.mp.prec
    sys.settrace(watch)
    try:
        return work()
    except _Expired:
        mpmath.mp.prec = precision
        raise TimeoutError from None
    finally:
        sys.settrace(previous)


def _can_stop(frame: FrameType, start: FrameType) -> bool:
    # A generator may be running only to be closed, where an exception would be lost.
    if frame.f_code.co_flags & CO_GENERATOR:
        return False
    if not frame.f_globals.get("__name__", "").startswith(_INTERRUPTIBLE):
        return False
    caller: FrameType | None = frame
    while caller is not None and caller is not start:
        if caller.f_code.co_name == "<module>":  # an import must finish
            return False
        caller = caller.f_back
    return True
