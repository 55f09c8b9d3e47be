"""Parts of a formula that NumPy computes before the kernel runs.

`amax(x)` runs along the axes that the kernel is mapped over, and `A**k` has no fixed length.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.ast import none
from sympy.codegen.numpy_nodes import amax, amin

from symgrad.base.errors import InputError


class Stage(NamedTuple):
    """The value of `stand_in` is the routine's, on the values of the operands."""

    stand_in: Any
    routine: Callable[..., Any]
    operands: tuple[Any, ...]


def stage_of(part: Any) -> Stage | None:
    if isinstance(part, amax | amin):
        routine, axis = np.amax if isinstance(part, amax) else np.amin, part.axis
        along = tuple(map(int, axis)) if np.iterable(axis) else None if axis is none else int(axis)
        return Stage(sp.Dummy(), functools.partial(routine, axis=along), (part.array,))
    if isinstance(part, sp.MatPow) and part.exp.free_symbols and part.shape != (1, 1):
        return Stage(sp.MatrixSymbol(sp.Dummy().name, *part.shape), _power, part.args)
    return None


def _power(matrix: Any, exponent: Any) -> Any:
    if np.ndim(exponent) or exponent % 1:
        raise InputError(f"The exponent of a matrix must be one whole number, not {exponent}.")
    return np.linalg.matrix_power(matrix, int(exponent))
