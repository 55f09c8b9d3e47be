"""LLVM IR to machine code, through llvmlite, the compiler that Numba is built on."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from symgrad.base.locks import fork_waits_for, lasting_lock
from symgrad.native import capi, ordering

#: Held for every use of LLVM: its target machine cannot be shared, nor its work cut by a fork.
lock = lasting_lock(fork_waits=True)
# Numba's work holds llvmlite's own lock, which a child needs too.
fork_waits_for(
    lambda: getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
)
_PYTHON_API = (
    "Py_IncRef Py_DecRef PyBool_FromLong PyErr_CheckSignals PyEval_RestoreThread PyEval_SaveThread "
    "PyFloat_FromDouble PyGILState_Ensure PyGILState_Release PyLong_AsLongLongAndOverflow "
    "PyLong_FromLongLong PyObject_CallOneArg PyThread_acquire_lock PyThread_release_lock "
    "PyTuple_New PyTuple_SetItem PyErr_Fetch PyErr_Restore PyErr_Occurred PyDict_Size "
    "PyDict_Contains PyLong_FromUnsignedLong PyThread_get_thread_ident PyThread_start_new_thread "
    "PyThread_allocate_lock PyThread_free_lock"
)
#: The loader forgets to reserve room for its table of calls, and aborts. This gets it a page.
_SLACK = "\n@loader_slack = global i64 0"


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        # A large frame is probed through r11, which a prologue that has been moved down may need.
        llvm.set_option("", "-enable-shrink-wrap=false")
    for name in _PYTHON_API.split():
        llvm.add_symbol(name, capi.address_named(name))
    return llvm


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def wide(self) -> bool:
        return "+avx512f" in self.features.split(",")

    @property
    def fused(self) -> bool:
        return "+fma" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def processor() -> Processor:
    """This machine, or the one that Numba's `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` describe."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    with lock:
        llvm = _llvm()
        if features is None:
            try:
                features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
            except RuntimeError:
                features = ""
        return Processor(llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features)


def _new_machine(opt: int) -> Any:
    host = processor()
    # The small model reaches constants in one instruction. It needs code and data in one block.
    is_near = sys.platform == "linux" and platform.machine() == "x86_64"
    options = {"reloc": "pic", "codemodel": "small"} if is_near else {}
    target = _llvm().Target.from_triple(host.triple)
    return target.create_target_machine(host.name, host.features, opt=opt, jit=True, **options)


_machine = functools.cache(_new_machine)


def _optimised(text: str) -> Any:
    """The emitter shares, hoists and vectorises by itself, so few passes are left to run."""
    llvm, machine = _llvm(), _machine(2)
    # A context keeps every constant that it has seen, so each module has its own.
    module = llvm.parse_assembly(text + _SLACK, llvm.create_context())
    # A fault of the emitter must be an error, and never code that runs.
    module.verify()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return module


@contextlib.contextmanager
def _keeping_order(text: str) -> Iterator[None]:
    """LLVM's first scheduler would undo `ordering`. Its second, which runs for AMD's processors,
    takes a quarter of the time and gains nothing. Options are global, so Numba gets them back."""
    _llvm().set_option("", "-disable-post-ra=1")
    _llvm().set_option("", f"-enable-misched={int(ordering.MARK not in text)}")
    try:
        yield
    finally:
        for option in "-enable-misched=1", "-disable-post-ra=0":
            _llvm().set_option("", option)


def compile_object(text: str) -> bytes:
    """Machine code in the form that `Library` loads and the disk cache stores."""
    with lock, _optimised(text) as module, _keeping_order(text):
        return bytes(_machine(2).emit_object(module))


def assembly(text: str) -> str:
    """The same code as text, for whoever tunes the emitter."""
    with lock, _optimised(text) as module, _keeping_order(text):
        return str(_machine(2).emit_assembly(module))


#: The engines of dead libraries. A finaliser may run anywhere, so it must not wait for the lock.
_retired: list[Any] = []


class Library:
    """Machine code in memory, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        with lock:
            llvm = _llvm()
            while _retired:
                _retired.pop().close()
            empty = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(empty, _new_machine(0), use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
        weakref.finalize(self, _retired.append, self._engine).atexit = False

    def address(self, name: str) -> int:
        with lock:
            return int(self._engine.get_function_address(name))


def load(text: str) -> Library:
    """For a few lines of glue that hold addresses of this process, and so are never stored."""
    with lock, _optimised(text) as module:
        return Library(bytes(_machine(2).emit_object(module)))
