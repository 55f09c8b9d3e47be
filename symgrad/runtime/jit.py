"""LLVM IR to machine code, through llvmlite, the compiler that Numba is built on."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import sys
import threading
from typing import Any, NamedTuple

#: One compilation at a time: LLVM's target machine is not safe to share between threads.
lock = threading.RLock()
_PYTHON_API = (
    "Py_IncRef Py_DecRef PyBool_FromLong PyErr_CheckSignals PyEval_RestoreThread PyEval_SaveThread "
    "PyFloat_FromDouble PyGILState_Ensure PyGILState_Release PyLong_AsLongLongAndOverflow "
    "PyLong_FromLongLong PyObject_CallOneArg PyThread_acquire_lock PyThread_release_lock "
    "PyTuple_New PyTuple_SetItem PyErr_Fetch PyErr_Restore"
)


if hasattr(os, "register_at_fork"):
    # A compilation in another thread must not be cut in two.
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _PYTHON_API.split():
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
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
    llvm = _llvm()
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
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
    module = llvm.parse_assembly(text, _context())
    # A fault of the emitter must be an error, and never code that runs.
    module.verify()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return module


def _context() -> Any:
    # A context keeps every constant that it has seen, so each module has its own.
    return _llvm().create_context()


def compile_object(text: str) -> bytes:
    with lock, _optimised(text) as module:
        return bytes(_machine(2).emit_object(module))


def assembly(text: str) -> str:
    with lock, _optimised(text) as module:
        return str(_machine(2).emit_assembly(module))


class Library:
    """Machine code in memory, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        llvm = _llvm()
        with lock:
            empty = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(empty, _new_machine(0), use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
