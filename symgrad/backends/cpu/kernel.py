"""Machine code as a callable: linked, and with the context that it is called with."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu import state, threads
from symgrad.backends.cpu.llvm.state import Status
from symgrad.base import limits
from symgrad.base.errors import (
    Error,
    OutOfMemoryError,
    UnsupportedError,
)
from symgrad.base.progress import say_once
from symgrad.functions.external import External, failure
from symgrad.native import capi, jit

#: The least and the greatest value of some named sizes.
Bounds: TypeAlias = Mapping[g.Node, tuple[int, int]]
ANY_SIZE = -(2**63), 2**63 - 1


def refusal() -> Error:
    """For a caller that has found nothing wrong with arguments that a kernel would not take."""
    return Error("A kernel refused arguments that seem right. This is a bug in symgrad.")


@dataclass(eq=False)
class LoadedCode:
    """ObjectCode in memory, for every program of one key."""

    library: jit.Library
    #: As `Identity` names them, so that no program's callables are kept alive here.
    links: list[Any]
    may_be_long: bool


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_FASTCALL = 0x80
_new_function = capi.function(
    "PyCMethod_New",
    ctypes.py_object,
    ctypes.POINTER(_Method),
    *[ctypes.py_object] * 2,
    ctypes.c_void_p,
)


class _Context(np.ndarray):
    """The words that a kernel is called with. It keeps alive all that they point to."""

    keeps: tuple[Any, ...]


class Kernel:
    """A compiled program.

    `call` takes one argument for each input, exactly in the form that the kernel reads, and else
    returns NotImplemented. `body` and `context` are the addresses for a native caller, which must
    be in the default floating-point mode.
    """

    call: Callable[..., Any]

    def __init__(
        self,
        code: LoadedCode,
        callees: Sequence[Any],
        tables: Sequence[g.Table],
        precision: np.dtype[Any],
        program: g.Program,
        careful: Callable[[], Kernel],
    ) -> None:
        """`careful` makes the kernel that runs in place of this one, if that doubts its results."""
        if code.may_be_long:
            threads.prepare()
        library = code.library
        self.tables = [
            table.values.astype(precision, copy=False)
            if table.values.dtype.kind == "f"
            else table.values
            for table in tables
        ]
        links = [_linked(link, precision) for link in callees]
        self.handler = handler = _StatusHandler(program.checks, careful)
        self.body = library.address("body")
        addresses = [ctypes.addressof(state.shared()), id(handler)]
        addresses += [self.body, ctypes.addressof(handler.careful)]
        addresses += [address for address, _ in links] + [
            table.ctypes.data for table in self.tables
        ]
        self._addresses, self._sizes = addresses, g.sizes_in(program.inputs)
        self._entry, self._keeps = library.address("entry"), (code, links, handler, self.tables)
        self.call, self.context = self._function({})
        handler.own = self.context

    def within(self, bounds: Bounds) -> Callable[..., Any]:
        """`call`, which also refuses sizes outside these bounds."""
        return self._function(bounds, self.call)[0] if bounds else self.call

    def _function(self, bounds: Bounds, *keeps: Any) -> tuple[Callable[..., Any], int]:
        ends = [end % 2**64 for size in self._sizes for end in bounds.get(size, ANY_SIZE)]
        context = np.array(self._addresses + ends, np.uint64).view(_Context)
        method = _Method(b"kernel", self._entry, _FASTCALL, None)
        context.keeps = (*self._keeps, *keeps, method)
        # A built-in function looks at its method after it lets go of `self`, but not of its module.
        return _new_function(method, context, (method,), None), context.ctypes.data


def _linked(link: Any, precision: np.dtype[Any]) -> tuple[int, Any]:
    """A link's address, and what must live for it to stay valid."""
    if isinstance(link, External):
        return link.address(), link
    from symgrad.backends.cpu.routines import EntryPoint

    site, operand_types, result_types = link
    point = EntryPoint(site, [*operand_types, *result_types], precision)
    return point.address, point


class _StatusHandler:
    """What a kernel calls with a `Status`. It raises, or for a doubt makes the next kernel."""

    def __init__(self, checks: Sequence[g.Check], make_careful: Callable[[], Kernel]) -> None:
        self._checks, self._make_careful = checks, make_careful
        #: The addresses of the two contexts.
        self.own, self.careful = 0, ctypes.c_uint64()
        self._kernels: list[Kernel] = []
        self._refusal = ""

    def __call__(self, status: int) -> None:
        if status == Status.DOUBT:
            return self._compile_careful()
        if status == Status.RAISED:
            raise failure.take()
        if status == Status.TOO_LARGE:
            raise OutOfMemoryError(limits.NO_ROOM)
        raise self._checks[status - Status.CHECK].diagnostic.error()

    def _compile_careful(self) -> None:
        if self._refusal:
            return failure.put(limits.LimitError(self._refusal))
        try:
            self._kernels.append(self._make_careful())
            self.careful.value = self._kernels[-1].context
        except limits.LimitError as error:
            self._refusal = f"This call met NaN or a number near the ends of the range. {error}"
            self._compile_careful()
        except UnsupportedError as error:
            say_once(f"results near the ends of the range cannot be computed with care. {error}")
            self.careful.value = self.own
        except BaseException as error:  # One of Numba's threads would lose it.
            failure.put(error)
