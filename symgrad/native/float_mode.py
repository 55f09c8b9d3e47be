"""The default floating-point mode, in which all of symgrad's work is done.

A thread may flush subnormal numbers to zero, as under `jax.jit` or `torch.set_flush_denormal`, or
round another way. Then even `x == 0` is wrong in Python, and what is made in that mode stays wrong
in graphs, caches and new threads. So each way in sets the default, and puts the caller's mode back.
The same goes for `sympy.evaluate(False)`, under which SymPy cannot even count operations.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, ParamSpec, TypeVar

from sympy.core.parameters import evaluate, global_parameters

from symgrad.native import jit

P = ParamSpec("P")
R = TypeVar("R")


class ModeIR(NamedTuple):
    """LLVM IR for this thread's mode, as an integer that is 0 for the default."""

    declarations: str
    #: Defines `%mode`. It belongs in a function's first block.
    read: str
    #: Sets the mode to `{mode}`. `{name}` is a free name.
    write: str


# MXCSR is 0x1F80 by default, and its low six bits are flags.
_X86 = ModeIR(
    "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
    """%mxcsr = alloca i64
    call void @llvm.x86.sse.stmxcsr(ptr %mxcsr)
    %mxcsr.bits = load i32, ptr %mxcsr
    %mxcsr.wide = zext i32 %mxcsr.bits to i64
    %mxcsr.controls = and i64 %mxcsr.wide, u0xFFC0
    %mode = xor i64 %mxcsr.controls, u0x1F80""",
    """{name} = xor i64 {mode}, u0x1F80
    store i64 {name}, ptr %mxcsr
    call void @llvm.x86.sse.ldmxcsr(ptr %mxcsr)""",
)
_ARM = ModeIR(
    "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
    "%mode = call i64 @llvm.aarch64.get.fpcr()",
    "call void @llvm.aarch64.set.fpcr(i64 {mode})",
)
_OTHER = ModeIR("", "%mode = add i64 0, 0", "")
_kept: list[jit.Library] = []


def code() -> ModeIR:
    """Processors of other kinds are left in the mode that they are in."""
    architecture = jit.processor().triple.split("-")[0]
    return {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(architecture, _OTHER)


@functools.cache
def swap_address() -> int:
    """Of `swap`, for native callers."""
    declarations, read, write = code()
    library = jit.load(f"""{declarations}
        define i64 @swap(i64 %wanted) {{
        {read}
        %same = icmp eq i64 %mode, %wanted
        br i1 %same, label %done, label %change
        change:
        {write.format(mode="%wanted", name="%new")}
        br label %done
        done:
        ret i64 %mode
        }}""")
    _kept.append(library)
    return library.address("swap")


def swap(mode: int) -> int:
    """Sets this thread's mode, and gives the old one."""
    return int(ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(swap_address())(mode))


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
        if is_default() and global_parameters.evaluate:
            return function(*args, **kwargs)
        with default_mode(), evaluate(True):
            return function(*args, **kwargs)

    return call
