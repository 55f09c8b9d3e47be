"""Derivatives that can be read and proved, compiled to vectorised CPU kernels."""

from symgrad.errors import DerivativeError, Error, InputError, ShapeError, UnsupportedError
from symgrad.frontend.array import Array, array, asarray
from symgrad.function import Function, function, trace

__all__ = [
    "Array",
    "DerivativeError",
    "Error",
    "Function",
    "InputError",
    "ShapeError",
    "UnsupportedError",
    "array",
    "asarray",
    "function",
    "trace",
]
