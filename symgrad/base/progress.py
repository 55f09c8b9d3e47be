"""Telling the user where the time goes."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

log = logging.getLogger("symgrad")

#: Seconds of silence, after which a terminal is told what it is waiting for.
PATIENCE = 2.0
#: The threads that hold the cycle collector back.
_holding: set[int] = set()


def _release() -> None:
    gc.enable()
    _holding.discard(threading.get_ident())


def _release_in_child() -> None:
    if _holding:
        gc.enable()
        _holding.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """Logs how long the block took.

    It also holds the cycle collector back, which would spend a third of a large formula's time
    looking at nodes that form no cycles.
    """
    start, was_collecting = time.perf_counter(), gc.isenabled()
    try:
        if was_collecting:
            _holding.add(threading.get_ident())
            gc.disable()
        yield
    finally:
        if was_collecting:
            _release()
    log.debug("%s took %.1f ms", name, 1e3 * (time.perf_counter() - start))


def _is_watched(stream: TextIO) -> bool:
    """Whether it is a terminal or a notebook's cell."""
    return stream.isatty() or type(stream).__module__.startswith("ipykernel.")


@contextlib.contextmanager
def waiting(activity: str) -> Iterator[None]:
    """Says on a terminal, while the block still runs, that it is taking long."""
    stream, start, said = sys.stderr, time.perf_counter(), []

    def say(text: str) -> None:
        said.append(text)
        with contextlib.suppress(OSError, ValueError):
            print(text, end="", file=stream, flush=True)

    timer = threading.Timer(PATIENCE, say, [f"symgrad: {activity} a large function ..."])
    timer.daemon = True
    # There may be no stderr, a closed one, or no thread to be had.
    with contextlib.suppress(AttributeError, OSError, ValueError, RuntimeError):
        if _is_watched(stream):
            timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        if said:
            say(f" {time.perf_counter() - start:.1f} s\n")


def say_once(text: str) -> None:
    """Tells a terminal, as `waiting` does, and the log."""
    log.info("%s", text)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if _is_watched(sys.stderr):
            print(f"symgrad: {text}", file=sys.stderr)
