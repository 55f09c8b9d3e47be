"""How many threads a large call may use."""

from __future__ import annotations

import operator
import os
from typing import Any

import threadpoolctl

from symgrad.backends.cpu import state
from symgrad.backends.cpu.llvm.state import Word
from symgrad.base import cgroups
from symgrad.base.errors import InputError
from symgrad.base.locks import lasting_lock

MOST = 256
_count: int | None = None
_lock = lasting_lock()


def set_num_threads(n: int) -> None:
    """Use up to `n` threads for large calls. The results are the same bits for any `n`.

    The default is `SYMGRAD_NUM_THREADS`. Without that, it is the least of `OMP_NUM_THREADS`,
    `NUMBA_NUM_THREADS`, the cores that the process may use, and its cgroup's CPU quota.

    >>> import os, symgrad as sg
    >>> sg.set_num_threads(os.cpu_count() or 1)
    """
    global _count
    with _lock:
        state.shared()[Word.THREADS] = _count = _checked(n, "set_num_threads")


def current() -> int:
    """The count. The default is worked out when it is first needed."""
    with _lock:
        set_num_threads(count := _count or _default())
        return count


def _checked(n: Any, source: str) -> int:
    try:
        count = int(n) if isinstance(n, str) and source.isupper() else operator.index(n)
    except (TypeError, ValueError):
        count = 0
    if count < 1:
        raise InputError(f"{source} needs a whole number of threads, at least 1, but got {n!r}.")
    return min(count, MOST)


def _default() -> int:
    if setting := os.environ.get("SYMGRAD_NUM_THREADS", "").strip():
        return _checked(setting, "SYMGRAD_NUM_THREADS")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    found = [MOST, cores or 1, *cgroups.core_limits()]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        # OpenMP lists a count for each level of nesting. A bad value is for its owner to refuse.
        first = os.environ.get(name, "").split(",")[0].strip()
        if first.isdecimal() and int(first):
            found.append(int(first))
    return min(found)


class _Controller(threadpoolctl.LibController):
    """threadpoolctl finds a pool by its shared library. Ours has none, so it names one of NumPy's,
    which unlike LLVM's is loaded before the first call."""

    user_api = internal_api = "symgrad"
    filename_prefixes = ("_multiarray_umath",)

    def get_num_threads(self) -> int:
        return current()

    def set_num_threads(self, num_threads: int) -> None:
        set_num_threads(max(num_threads, 1))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
