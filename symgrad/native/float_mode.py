"""The default floating-point mode, in which all of symgrad's work is done.

A thread may flush subnormal numbers to zero, as under `jax.jit` or `torch.set_flush_denormal`, or
round another way. Then even `x == 0` is wrong in Python, and what is made in that mode stays wrong
in graphs, caches and new threads. So each way in sets the default, and puts the caller's mode back.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from symgrad.native import jit

P = ParamSpec("P")
R = TypeVar("R")

#: `i64 (i64 mode)` sets this thread's mode and gives the old one. The default is 0.
SWAP = "swap_mode"

# By architecture: declarations, the code that reads `%old`, and the code that writes `%mode`.
# MXCSR is 0x1F80 by default, and its low six bits are flags.
_X86 = (
    "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
    """%word = alloca i64
    call void @llvm.x86.sse.stmxcsr(ptr %word)
    %half = load i32, ptr %word
    %all = zext i32 %half to i64
    %controls = and i64 %all, 65472
    %old = xor i64 %controls, 8064""",
    """%new = xor i64 %mode, 8064
    store i64 %new, ptr %word
    call void @llvm.x86.sse.ldmxcsr(ptr %word)""",
)
_ARM = (
    "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
    "%old = call i64 @llvm.aarch64.get.fpcr()",
    "call void @llvm.aarch64.set.fpcr(i64 %mode)",
)
_CODE = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


def swap_definition() -> str:
    """`SWAP` in LLVM IR. POWER and RISC-V cannot flush, and are left as they are."""
    architecture = jit.processor().triple.split("-")[0]
    declarations, read, write = _CODE.get(architecture, ("", "%old = add i64 0, 0", ""))
    return f"""{declarations}
    define i64 @{SWAP}(i64 %mode) noinline nounwind {{
    {read}
    %same = icmp eq i64 %old, %mode
    br i1 %same, label %done, label %change
    change:
    {write}
    br label %done
    done:
    ret i64 %old
    }}"""


@functools.cache
def _library() -> tuple[jit.Library, Callable[[int], int]]:
    library = jit.load(swap_definition())
    return library, ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address(SWAP))


def swap(mode: int) -> int:
    _alive, function = _library()
    return function(mode)


_SUBNORMAL, _NEGLIGIBLE = *struct.unpack("d", struct.pack("q", 1)), 1e-30


def is_default() -> bool:
    """Found by arithmetic, which is quicker than a foreign call and does not load LLVM."""
    return bool(_SUBNORMAL + _SUBNORMAL > 0.0 and 1.0 + _NEGLIGIBLE == 1.0 - _NEGLIGIBLE)


@contextlib.contextmanager
def default_mode() -> Iterator[None]:
    mode = 0 if is_default() else swap(0)
    try:
        yield
    finally:
        if mode:
            swap(mode)


def in_default_mode(function: Callable[P, R]) -> Callable[P, R]:
    """For every way into symgrad that makes nodes, converts data or compiles."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_default():
            return function(*args, **kwargs)
        with default_mode():
            return function(*args, **kwargs)

    return call
