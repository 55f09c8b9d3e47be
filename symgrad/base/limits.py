"""How large a formula may be. Past these limits symgrad refuses, and names the way out."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator

from symgrad.base import cgroups
from symgrad.base.errors import UnsupportedError

#: Operations on Arrays that each need the one before; and the pieces that one call may write out.
LONGEST_CHAIN = 250_000
#: The nodes that tracing one function, or taking one derivative, may make.
MOST_NODES = 1_000_000
#: The same for compiling, whose passes each write the graph anew.
MOST_NODES_COMPILING = 6_000_000
#: The operations in one kernel, by what each costs to compile. That is about a minute.
LARGEST_KERNEL = 500_000
#: What one inside a loop counts for, and an array, and a loop.
IN_A_LOOP, FOR_AN_ARRAY, FOR_A_LOOP = 3, 20, 100
#: The steps of Python loops, and the calls, that one reading of a function may follow one by one.
MOST_STEPS = 1_000_000
#: Scans inside scans.
DEEPEST_SCAN = 32
#: NumPy's own limit.
MOST_AXES = 64

USE_SCAN = (
    "A loop that cannot be compiled as one is written out step by step. Use sg.scan for a "
    "recurrence, and operations on whole arrays in place of a loop over entries."
)
USE_PRODUCTS = (
    "Use vjp, jvp or hvp in place of a whole Jacobian or Hessian, or sparse=True if it is mostly "
    "zeros. Write long formulas with arrays, Sum or sg.scan, which stay loops."
)
NO_ROOM = (
    "A result or an intermediate array does not fit in memory. Pass the data in parts, or "
    "use vjp, jvp, hvp or sparse=True in place of a whole Jacobian or Hessian."
)


class LimitError(UnsupportedError):
    """A formula is past one of the limits."""


class _Work(threading.local):
    """What this thread is in the middle of."""

    nodes_left: float = float("inf")
    diagnostic = ""
    scans = 0


work = _Work()


@contextlib.contextmanager
def budget(nodes: int, activity: str, way_out: str) -> Iterator[None]:
    """Within the block, making more nodes than this raises."""
    outer = work.nodes_left, work.diagnostic
    try:
        work.nodes_left = nodes
        work.diagnostic = f"{activity} takes more than {nodes:,} operations. {way_out}"
        yield
    finally:
        work.nodes_left, work.diagnostic = outer


@contextlib.contextmanager
def inside_scan() -> Iterator[None]:
    depth = work.scans
    if depth >= DEEPEST_SCAN:
        raise LimitError(
            f"sg.scan is nested more than {DEEPEST_SCAN} deep. Use one sg.scan whose carry holds "
            "the state of the inner loops."
        )
    try:
        work.scans = depth + 1
        yield
    finally:
        work.scans = depth


def refuse_long_chain(count: int, what: str) -> None:
    if count > LONGEST_CHAIN:
        raise LimitError(f"{what} takes more than {LONGEST_CHAIN:,} operations. {USE_SCAN}")


def refuse_large_kernel(size: int) -> None:
    if size > LARGEST_KERNEL:
        raise LimitError(
            "Compiling this Function would take minutes: its kernel counts as more than "
            f"{LARGEST_KERNEL:,} operations. {USE_PRODUCTS}"
        )


@functools.cache
def memory() -> int:
    """The bytes of the machine, or of the job. Asking for more can get the process killed."""
    if sys.platform == "win32":
        import psutil  # Elsewhere it would only add 15 ms to a first call.

        return int(psutil.virtual_memory().total)
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *cgroups.memory_limits()])
