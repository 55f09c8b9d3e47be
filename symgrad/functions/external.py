"""Functions that a kernel calls by address, lane by lane: SciPy's compiled ones, and Python's."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import re
from typing import Any

import numpy as np
import sympy as sp

from symgrad.base.errors import UnsupportedError
from symgrad.functions.table import ScalarFunction, apply, declare, load
from symgrad.graph import Node, Operand
from symgrad.native import capi

#: Of scalar functions in Python. They cannot stop a kernel, so its caller looks here afterwards.
failure = capi.Failure()

_C_TYPES: dict[str, Any] = {"d": ctypes.c_double, "l": ctypes.c_int64, "0": ctypes.c_int}


class External:
    """A C function that returns a double: the `attr` of an `extern` node. Calling it makes one."""

    #: Whether it runs Python, which may leave an exception in `failure`.
    python_callback = False

    @property
    def name(self) -> str:
        """The same in every process."""
        raise NotImplementedError

    @property
    def signature(self) -> str:
        """A letter an argument: d a double, l an int64 (its node is a whole real), 0 an int 0."""
        raise NotImplementedError

    def exported(self, language: str) -> str | None:
        """How "Python" or "C" calls it, with `{0}` and `{1}` for the arguments, if it can."""
        return None

    def address(self) -> int:
        """Valid for as long as the process lives."""
        raise NotImplementedError

    def evaluate(self, *arrays: Any) -> Any:
        """The function on NumPy arrays, through its address."""
        kinds = self.signature
        function = ctypes.CFUNCTYPE(ctypes.c_double, *[_C_TYPES[k] for k in kinds])(self.address())

        def one(*values: Any) -> float:
            numbers = [float(v) if k == "d" else int(v) for k, v in zip(kinds, values)]
            result = float(function(*numbers, *[0] * kinds.count("0")))
            if failure.is_pending():
                raise failure.take()
            return result

        with np.errstate(all="ignore"):
            return np.vectorize(one, otypes=[float])(*arrays)

    @property
    def row(self) -> ScalarFunction:
        form = sp.Function(self.name)
        return ScalarFunction(self.name, (), (), None, form, numeric=self.evaluate)

    def __call__(self, *args: Operand) -> Node:
        return apply("extern", *args, attr=self)


declare("extern", None)

#: Its spellings in SciPy's signatures. Older releases have `long`, which is too short on Windows.
_INT64 = (
    "(Py_ssize_t|int64_t|long)" if ctypes.sizeof(ctypes.c_long) == 8 else "(Py_ssize_t|int64_t)"
)
_IN_LIBM = {"gamma": "tgamma", "gammaln": "lgamma"}


@dataclasses.dataclass(frozen=True)
class SciPy(External):
    """A routine of `scipy.special.cython_special`."""

    function: str
    kinds: str = "d"
    #: For a routine that writes several results: how many, and the position of this one.
    results: int = 1
    position: int = 0

    @property
    def name(self) -> str:
        part = f".{self.position}" if self.results > 1 else ""
        return f"scipy.special.{self.function}{part}"

    @property
    def signature(self) -> str:
        # Cython's functions that Python can call too end in a flag, `skip_dispatch`.
        return self.kinds + "0" * (self.results == 1)

    def exported(self, language: str) -> str | None:
        if language == "C":
            return f"{_IN_LIBM[self.function]}({{0}})" if self.function in _IN_LIBM else None
        args = [f"{{{k}}}" if kind == "d" else f"int({{{k}}})" for k, kind in enumerate(self.kinds)]
        part = f"[{self.position}]" if self.results > 1 else ""
        return f"scipy.special.{self.function}({', '.join(args)}){part}"

    def address(self) -> int:
        return _scipy_address(self)


@functools.cache
def _scipy_address(routine: SciPy) -> int:
    # A function of several types has a capsule for each, and only its C signature tells which.
    args = ["double" if kind == "d" else _INT64 for kind in routine.kinds]
    if routine.results == 1:
        wanted = rf"double \({', '.join(args)}(, int __pyx_skip_dispatch)?\)"
    else:
        wanted = rf"void \({', '.join(args)}(, double \*){{{routine.results}}}\)"
    for key, capsule in load("scipy.special.cython_special.__pyx_capi__").items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{routine.function}", key):
            signature = capi.name_of(capsule) or b""
            if re.fullmatch(wanted, signature.decode()):
                address = capi.pointer_in(capsule)
                if routine.results == 1:
                    return address
                from symgrad.native.thunks import picking

                return picking(address, len(routine.kinds), routine.results, routine.position)
    raise UnsupportedError(f"This SciPy has no compiled {routine.function}. Install a newer one.")


class Callback(External):
    """A Python function of floats. A subclass is a frozen dataclass with `run`."""

    python_callback = True
    #: Whether NaN in the first argument gives NaN without entering the interpreter.
    skips_nan = False

    def run(self, *args: float) -> float:
        raise NotImplementedError

    def address(self) -> int:
        return _callback_address(self)


@functools.cache
def _callback_address(callback: Callback) -> int:
    from symgrad.native.thunks import into_python

    def run(*args: float) -> float:
        # After an exception the kernel has to run to its end, which then takes little time.
        return np.nan if failure.is_pending() else float(callback.run(*args))

    return into_python(run, len(callback.signature), callback.skips_nan, failure)
