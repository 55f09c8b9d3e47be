"""Locks that a forked child can still take."""

from __future__ import annotations

import os
import threading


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
