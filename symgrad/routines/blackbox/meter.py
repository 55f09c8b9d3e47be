"""An allowance of time for calls of the user's own code, on this thread."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any


class SlowCodeError(TimeoutError):
    """Another call would overdraw the allowance."""


class Meter:
    """Counts wall time, since the code may sleep or wait for another process."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        #: How long the latest call took.
        self.latest = 0.0

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """A call cannot be cut short, so none is started that would be likely to end too late."""
        if self.latest > self.left:
            raise SlowCodeError
        start, left = time.monotonic(), self.left
        try:
            return function(*args)
        finally:
            self.latest = time.monotonic() - start
            self.left = left - self.latest

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer, _current.meter = _current.meter, self
        try:
            yield
        finally:
            _current.meter = outer


class _Thread(threading.local):
    meter: Meter | None = None


_current = _Thread()


def metered(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, charged to the meter that is running, if one is."""
    meter = _current.meter
    return (lambda *args: meter.call(function, *args)) if meter else function
