"""Locks that a forked child can still take."""

from __future__ import annotations

# Its hook then runs after ours. A fork must not hold its lock while it waits for a thread.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from typing import Any


def lasting_lock(fork_waits: bool = False) -> threading.RLock:
    """A reentrant lock for the life of the process. It is free in a child, whoever held it.

    With `fork_waits`, a fork first lets the holder finish, so the child sees no work cut in two.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
        if fork_waits:
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
    return lock


def fork_waits_for(find: Callable[[], Any]) -> None:
    """The same wait for a lock of another library. `find` gives None until that is imported."""
    held = threading.local()

    def take() -> None:
        held.lock = find()
        if held.lock is not None:
            held.lock.acquire()

    def give_back() -> None:
        if held.lock is not None:
            held.lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=take, after_in_parent=give_back, after_in_child=give_back)
