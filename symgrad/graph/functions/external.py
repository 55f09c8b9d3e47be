"""Functions that a kernel calls by address, lane by lane."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import re
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.errors import UnsupportedError
from symgrad.graph import Node, Operand
from symgrad.graph.functions.table import ScalarFunction, declare, load

C_TYPES: dict[str, Any] = {
    "d": ctypes.c_double,
    "l": ctypes.c_int64,
    "i": ctypes.c_int,
    "0": ctypes.c_int,
}


class External:
    """A C function that returns a double: the `attr` of an `extern` node."""

    #: The same in every process.
    name: str
    #: "d" for a double, "l" an int64, "i" an int; "0" is an int that is 0 and has no node.
    signature: str
    #: Whether it runs Python, which may leave an exception for `runtime.routines.take_error`.
    python_callback = False
    #: How exported Python and C call it, with `{0}`, `{1}` for the arguments. None if they cannot.
    python: str | None = None
    c: str | None = None

    def address(self) -> int:
        raise NotImplementedError

    def evaluate(self, *arrays: Any) -> Any:
        """The function on NumPy arrays, through its address."""
        kinds = self.signature
        function = ctypes.CFUNCTYPE(ctypes.c_double, *[C_TYPES[k] for k in kinds])(self.address())

        def one(*values: Any) -> float:
            numbers = [float(v) if k == "d" else int(v) for k, v in zip(kinds, values)]
            return float(function(*numbers, *[0] * kinds.count("0")))

        return np.vectorize(one, otypes=[float])(*arrays)

    @property
    def row(self) -> ScalarFunction:
        return ScalarFunction(
            self.name, (), (), None, sp.Function(self.name), numeric=self.evaluate
        )

    def __call__(self, *args: Operand) -> Node:
        return g.apply("extern", *args, attr=self)


declare("extern", None)
