"""A program as a callable: the whole way from graph to machine code."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad import limits
from symgrad.emit.llvm.body import write_body
from symgrad.emit.llvm.entry import write_entry
from symgrad.emit.llvm.rare import result_buffers
from symgrad.emit.llvm.state import Status
from symgrad.emit.llvm.values import Unit
from symgrad.errors import Error, OutOfMemoryError, OutOfRangeError, ShapeError, UnsupportedError
from symgrad.graph import Node, exact
from symgrad.graph.functions.external import External, failure
from symgrad.lower import loops
from symgrad.lower.machine import Machine
from symgrad.lower.schedule import schedule, without_tables
from symgrad.native import capi, jit
from symgrad.native.float_mode import in_default_mode
from symgrad.rewrite.careful import Doubts, with_care
from symgrad.runtime import cache, state, threads
from symgrad.runtime.identity import Identity
from symgrad.runtime.progress import stage, waiting
from symgrad.runtime.sizes import size_rules


class Code(NamedTuple):
    """Machine code, which holds no address of this process and so can be stored."""

    object: bytes
    #: What it calls: an `External`, or a routine's site with its types.
    links: tuple[Any, ...]
    #: Whether it needs `threads.prepare`.
    may_be_long: bool


def refusal() -> Error:
    """For a caller that has found nothing wrong with arguments that a kernel would not take."""
    return Error("A kernel refused arguments that seem right. This is a bug in symgrad.")


def all_sizes(program: g.Program) -> list[Node]:
    """The sizes, in the order in which a kernel's body takes them."""
    return g.sizes_in(program.inputs)


def loops_for(program: g.Program, single: bool) -> loops.Schedule:
    host = jit.processor()
    return schedule(
        program, Machine(single, vectors=True, wide=host.wide, fused=host.fused, threads=True)
    )


def llvm_for(
    program: g.Program,
    plan: loops.Schedule,
    passed: int,
    single: bool,
    doubts: Doubts = Doubts(),  # noqa: B008
) -> Unit:
    unit = Unit(single, jit.processor().fused, jit.processor().wide)
    unit.doubted = result_buffers(plan) if doubts.nan else set()
    unit.doubts_infinity, unit.doubt_check = doubts.infinite, doubts.check
    inputs, sizes = program.inputs[:passed], all_sizes(program)
    write_body(unit, plan, sizes)
    reals = [k for k, node in enumerate(inputs) if node.dtype == g.REAL]
    largest = exact.limits(program, reals) if any(not inputs[k].shape for k in reals) else {}
    write_entry(unit, plan, inputs, sizes, size_rules(inputs), largest)
    return unit


@waiting("compiling")
@limits.budget(limits.MOST_NODES_COMPILING, "Compiling this Function", limits.USE_PRODUCTS)
def compile_program(program: g.Program, passed: int, single: bool, care: int) -> Code:
    """The code of a program without tables, of whose inputs the caller passes the first ones."""
    with stage("scheduling loops"):
        program, doubts = with_care(program, care)
        plan = loops_for(program, single)
    with stage("writing LLVM IR"):
        unit = llvm_for(program, plan, passed, single, doubts)
    with stage("generating machine code"):
        code = jit.compile_object(str(unit.module))
    return Code(code, tuple(unit.links), unit.may_be_long)


@dataclass(eq=False)
class _Loaded:
    """Code in memory, for every program of one key."""

    library: jit.Library
    #: As `Identity` names them, so that no program's callables are kept alive here.
    links: list[Any]
    may_be_long: bool


_loaded: weakref.WeakValueDictionary[str, _Loaded] = weakref.WeakValueDictionary()
#: A loop that makes a Function for each new table of data should compile only once.
_recent_code: deque[_Loaded] = deque(maxlen=48)


def _load(
    program: g.Program, passed: int, single: bool, care: int
) -> tuple[_Loaded, tuple[Any, ...]]:
    """The program's code, from memory, the disk or the compiler, and its links."""
    with stage("looking in the cache"):
        identity = Identity(program, passed, single, care)
        key = identity.key
        loaded = (_loaded.get(key) or _from_disk(key)) if key else None
    if loaded is None:
        code = compile_program(program, passed, single, care)
        names = identity.name_links(code.links) if key else None
        loaded = _Loaded(jit.Library(code.object), names or [], code.may_be_long)
        if names is None:
            return loaded, code.links
        header = json.dumps([names, code.may_be_long, _scipy_version(names)])
        cache.store(f"kernel {key}", header.encode() + b"\n" + code.object)
    assert key
    _loaded[key] = loaded
    _keep(loaded, _recent_code)
    return loaded, identity.find_links(loaded.links)


def _from_disk(key: str) -> _Loaded | None:
    entry = cache.load(f"kernel {key}")
    if entry is None:
        return None
    header, _, code = entry.partition(b"\n")
    names, may_be_long, scipy_version = json.loads(header)
    if scipy_version != _scipy_version(names):
        return None
    return _Loaded(jit.Library(code), names, may_be_long)


def _scipy_version(names: Sequence[Any]) -> str | None:
    if not any(tag == "scipy" for tag, *_ in names):
        return None
    import scipy

    return str(scipy.__version__)


def _keep(item: Any, recent: deque[Any]) -> None:
    if item in recent:
        recent.remove(item)
    recent.append(item)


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

    def __init__(self, program: g.Program, precision: np.dtype[Any], care: int = 0) -> None:
        bare, tables = without_tables(program)
        with jit.lock:
            code, callees = _load(bare, len(program.inputs), precision == np.float32, care)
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
        self.complain = complain = _Complainer(bare, precision, care)
        self.body = library.address("body")
        addresses = [ctypes.addressof(state.shared()), id(complain)]
        addresses += [self.body, ctypes.addressof(complain.careful)]
        addresses += [address for address, _ in links] + [
            table.ctypes.data for table in self.tables
        ]
        context = np.array(addresses, np.uint64).view(_Context)
        method = _Method(b"kernel", library.address("entry"), _FASTCALL, None)
        context.keeps = (code, links, complain, self.tables, method)
        self.context = complain.own = context.ctypes.data
        # A built-in function looks at its method after it lets go of `self`, but not of its module.
        self.call = _new_function(method, context, (method,), None)


def _linked(link: Any, precision: np.dtype[Any]) -> tuple[int, Any]:
    """A link's address, and what must live for it to stay valid."""
    if isinstance(link, External):
        return link.address(), link
    from symgrad.runtime.routines import entry_point

    site, operand_types, result_types = link
    point = entry_point(site, operand_types, result_types, precision)
    return point.address, point


class _Complainer:
    """What a kernel calls with a `Status`. It raises, or for a doubt makes the next kernel."""

    def __init__(self, program: g.Program, precision: np.dtype[Any], care: int) -> None:
        self.program, self.precision, self.care = program, precision, care
        #: The addresses of the two contexts.
        self.own, self.careful = 0, ctypes.c_uint64()
        self._kernels: list[Kernel] = []

    def __call__(self, status: int) -> None:
        if status == Status.DOUBT:
            return self._compile_careful()
        if status == Status.RAISED:
            raise failure.take()
        if status == Status.TOO_LARGE:
            raise OutOfMemoryError(limits.NO_ROOM)
        kind, message = self.program.checks[status - Status.CHECK].complaint
        raise (OutOfRangeError if kind == "index" else ShapeError)(message)

    def _compile_careful(self) -> None:
        try:
            self._kernels.append(Kernel(self.program, self.precision, self.care + 1))
            self.careful.value = self._kernels[-1].context
        except UnsupportedError:
            self.careful.value = self.own
        except BaseException as error:  # One of Numba's threads would lose it.
            failure.put(error)


_kernels: weakref.WeakValueDictionary[Any, Kernel] = weakref.WeakValueDictionary()
#: A worker loads a Function for each task and drops it, and should still link only once.
_recent_kernels: deque[Kernel] = deque(maxlen=32)
_MOST_BYTES_KEPT = 2**20


@in_default_mode
def kernel_for(program: g.Program, precision: np.dtype[Any]) -> Kernel:
    key = (program, np.dtype(precision))
    # Linking may take Numba's lock, under which `f.kernel` takes ours: so ours is not held here.
    kernel = _kernels.get(key) or Kernel(program, key[1])
    with jit.lock:
        kernel = _kernels.setdefault(key, kernel)
        if sum(table.nbytes for table in kernel.tables) <= _MOST_BYTES_KEPT:
            _keep(kernel, _recent_kernels)
        return kernel
