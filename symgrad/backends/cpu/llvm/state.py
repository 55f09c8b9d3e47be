"""The words that every kernel of a process shares. `backends.cpu.state` fills them."""

from __future__ import annotations

import enum


class Word(enum.IntEnum):
    THREADS = 0
    #: `void (function, environment, chunks, steps, watch, workers)`: see `pool`.
    DISPATCH = enum.auto()
    #: `void (watch, calls_python)`: see `watch`.
    POLL = enum.auto()
    MAIN_THREAD = enum.auto()
    #: C's `timespec_get`.
    CLOCK = enum.auto()
    #: The dict of `capi.Failure`.
    FAILURES = enum.auto()
    #: Scratch memory that no call is using, or null.
    ARENA = enum.auto()
    #: The bytes beyond which a call is refused.
    MEMORY = enum.auto()
    ARRAY_TYPE = enum.auto()
    FLOAT_TYPE = enum.auto()
    NUMPY_FLOAT_TYPE = enum.auto()
    INT_TYPE = enum.auto()
    NEW_ARRAY = enum.auto()
    #: The same, from memory that earlier results have given back.
    NEW_LARGE_ARRAY = enum.auto()
    FLOAT64 = enum.auto()
    FLOAT32 = enum.auto()
    INT64 = enum.auto()
    BOOL = enum.auto()
    TRUE = enum.auto()
    FALSE = enum.auto()
    NOT_IMPLEMENTED = enum.auto()


class ContextWord(enum.IntEnum):
    """The first words that a kernel's body is called with."""

    STATE = 0
    #: A Python callable that takes a `Status`, and raises for it.
    HANDLER = 1
    BODY = 2
    #: The address of a word that holds the context of the careful kernel, or 0.
    CAREFUL = 3
    #: The links follow, then the addresses of the constant arrays, then two bounds for each size.
    FIRST_LINK = 4


class Status(enum.IntEnum):
    """What a kernel's body returns."""

    DONE = 0
    #: Python code under the kernel raised, and the exception is in `failure`.
    RAISED = 1
    #: A signal handler raised, and the exception is set.
    INTERRUPTED = 2
    TOO_LARGE = 3
    #: Never returned: it asks `ContextWord.HANDLER` for the careful kernel.
    DOUBT = 4
    #: Plus the number of the check that failed.
    CHECK = 5
