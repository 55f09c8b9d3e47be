"""Arguments as people pass them, turned into what a kernel takes."""

from __future__ import annotations

import decimal
import itertools
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.frontend.array import Array
from symgrad.frontend.complex.array import parts
from symgrad.frontend.sympy.messages import is_small

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
#: For what is no floating array, yet makes NumPy promote float32 to float64: a list, a float64
#: scalar, integers of 32 bits or more.
PROMOTING = np.dtype(object)
_STORED = {g.INT: np.dtype(np.int64), g.BOOL: np.dtype(np.bool_)}
_PYTHON: dict[g.DType, type] = {g.REAL: float, g.INT: int, g.BOOL: bool}
_PLAIN = frozenset({float, int, bool, np.float64})
_SCALARS = (float, int, np.generic)
_KINDS = {"c": "complex numbers", "U": "text", "T": "text", "S": "bytes", "M": "dates"}
_DECLARE_COMPLEX = " Declare it by sg.array(name, shape, complex) or Symbol(name, complex=True)."
_SYMPY_ARRAYS = (sp.MatrixBase, sp.MatrixExpr, sp.NDimArray)
_UNTYPED = (list, tuple, *_SYMPY_ARRAYS)


class Numbers(NamedTuple):
    """An argument that has been checked."""

    #: A Python number, or an array with at least one axis. Reals may have any numeric type.
    value: Any
    #: SINGLE, DOUBLE or PROMOTING. It is None for what takes the dtype that it meets.
    precision: np.dtype[Any] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.value, "shape", ())


class SymbolicArgumentError(InputError):
    """An argument holds symbols. A call catches this, and inlines the Function."""


def as_numbers(value: Any, name: str, node: g.Node) -> Numbers:
    """The argument for this input, or an error that names it. It may share memory with `value`."""
    dtype, kind = node.dtype, type(value)
    if kind is _PYTHON[dtype] and kind is not int:
        return Numbers(value)
    array = value if kind is np.ndarray else _as_array(value, name, len(node.shape))
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    elif array.dtype.kind not in "fiub":
        found = _KINDS.get(array.dtype.kind, f"values of type {array.dtype}")
        hint = _DECLARE_COMPLEX * (array.dtype.kind == "c" and dtype == g.REAL)
        raise InputError(f"{name} must hold real numbers, but holds {found}.{hint}")
    if dtype != g.REAL:
        array = _as_whole(array, name, dtype)
        return Numbers(array if array.ndim else _PYTHON[dtype](array))
    if array.dtype.kind == "u" and magnitude(array) >= 2**63:
        array = array.astype(np.float64)
    precision = asked_by(array.dtype)
    if precision is DOUBLE and (not array.ndim or isinstance(value, _UNTYPED)):
        precision = PROMOTING
    if array.ndim:
        return Numbers(array, precision)
    number = int(array) if array.dtype.kind in "iu" else float(array)
    return Numbers(number, precision if isinstance(value, np.generic | np.ndarray) else None)


def complex_parts(value: Any, name: str) -> list[Any]:
    """The arguments for the two inputs of a complex one. Other frameworks' arrays stay theirs."""
    if type(value) in (complex, float, int):
        return [value.real, value.imag]
    if isinstance(value, list | tuple):
        _refuse_deep(value, name)
        pairs = [complex_parts(item, name) for item in value]
        return [[pair[k] for pair in pairs] for k in range(2)]
    if isinstance(value, sp.Basic | sp.MatrixBase):
        return list(value.as_real_imag())
    if type(value).__module__.startswith("torch"):
        return (
            [value.real, value.imag]
            if value.is_complex()
            else [value, value.new_zeros(value.shape)]
        )
    if isinstance(value, Array):
        return list(parts(value))
    own = value if hasattr(value, "imag") else _as_array(value, name, 0)
    return [own.real, own.imag]


def _refuse_deep(value: Any, name: str) -> None:
    for _ in range(64):
        if not isinstance(value, list | tuple) or not value:
            return
        value = value[0]
    raise ShapeError(f"{name} is nested too deeply to be an array.")


def asked_by(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """`Numbers.precision`, for an array that is given to a real input."""
    if dtype.itemsize < 4:
        return None
    return PROMOTING if dtype.kind != "f" else SINGLE if dtype.itemsize == 4 else DOUBLE


def precision_of(arguments: Iterable[Numbers]) -> np.dtype[Any]:
    """float32 if some argument is a float32 array, and NumPy would promote it with none."""
    found: np.dtype[Any] = DOUBLE
    for value, precision in arguments:
        if precision is DOUBLE or precision is PROMOTING:
            return DOUBLE
        if precision is SINGLE and type(value) is not float:
            found = SINGLE
    return found


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, np.ndarray) and value.dtype.kind in "iu")


def magnitude(integers: Any) -> int:
    """The largest absolute value."""
    if type(integers) is int:
        return abs(integers)
    # NumPy takes microseconds to start a reduction.
    ends = integers.ravel().tolist() if integers.size < 64 else [integers.min(), integers.max()]
    return max(int(max(ends)), -int(min(ends))) if ends else 0


def for_kernel(value: Any, dtype: g.DType, precision: np.dtype[Any]) -> Any:
    """A checked value in the dtype and layout that kernels take, copied only if need be."""
    if type(value) is not np.ndarray:
        return float(value) if dtype == g.REAL else value
    wanted = _STORED.get(dtype, precision)
    if value.dtype == wanted and (flags := value.flags).c_contiguous and flags.aligned:
        # An array from a pickle has an equal dtype that is another object.
        return value if value.dtype is wanted else value.view(wanted)
    if value.dtype.itemsize <= wanted.itemsize:
        return np.array(value, wanted, order="C").view(wanted)
    with np.errstate(over="ignore"):
        return np.array(value, wanted, order="C")


def ragged(name: str) -> ShapeError:
    return ShapeError(f"{name} is ragged: its rows must all have one length.")


def _as_array(value: Any, name: str, rank: int) -> np.ndarray:
    if not isinstance(value, _SCALARS):
        if isinstance(value, _SYMPY_ARRAYS):
            return _from_sympy_array(value, name, rank)
        _refuse_hidden(value, name)
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(value, list | tuple) and isinstance(error, ValueError):
            raise ragged(name) from None
        raise InputError(f"{name} cannot be read as an array of real numbers: {error}") from error


def _refuse_hidden(value: Any, name: str) -> None:
    """Looks through nested lists for what NumPy would convert in silence: masks and symbols."""
    level = value if type(value) is list else [value]
    for _ in range(64):  # NumPy refuses more axes, and a list may hold itself.
        kinds = set(map(type, level))
        if kinds <= _PLAIN:
            return
        if any(issubclass(kind, Array | sp.IndexedBase) for kind in kinds):
            raise _symbolic(name)
        is_masked = any(issubclass(kind, np.ndarray) and hasattr(kind, "mask") for kind in kinds)
        if is_masked and any(np.ma.is_masked(item) for item in level):
            raise InputError(
                f"{name} has masked entries. Fill them with .filled(value), or drop them."
            )
        rows = {id(item): item for item in level if isinstance(item, list | tuple)}
        level = list(itertools.chain.from_iterable(rows.values()))
    raise ShapeError(f"{name} is nested too deeply to be an array.")


def _symbolic(name: str) -> SymbolicArgumentError:
    return SymbolicArgumentError(f"{name} must hold real numbers here, but is symbolic.")


def _from_sympy_array(value: Any, name: str, rank: int) -> np.ndarray:
    if isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase):
        if value.free_symbols:
            raise _symbolic(name)
        value = value.as_explicit()
    shape = tuple(map(int, value.shape))
    is_column = not isinstance(value, sp.NDimArray) and shape[1] == 1 and rank != 2
    return np.array(value.tolist(), dtype=object).reshape(shape[:1] if is_column else shape)


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    values = [_from_object(item, name) for item in array.flat]
    if all(type(v) is int and -(2**63) <= v < 2**63 for v in values):
        return np.array(values, np.int64).reshape(array.shape)
    try:
        return np.array(values, np.float64).reshape(array.shape)
    except OverflowError:
        raise InputError(f"{name} holds a number that is too large for a float.") from None


def _from_object(item: Any, name: str) -> Any:
    if isinstance(item, numbers.Integral | np.bool_):
        return int(item)
    if isinstance(item, numbers.Real | decimal.Decimal):
        return item
    if item is sp.true or item is sp.false:
        return int(bool(item))
    if isinstance(item, Array) or (isinstance(item, sp.Basic) and not _is_constant(item)):
        raise _symbolic(name)
    if isinstance(item, sp.Expr):
        try:
            return float(item)
        except TypeError:
            raise InputError(f"{name} must hold real numbers, but holds {item}.") from None
    found = "None" if item is None else f"an object of type {type(item).__name__}"
    hint = " Use .toarray()." if hasattr(item, "toarray") else ""
    raise InputError(f"{name} must hold real numbers, but holds {found}.{hint}")


def _is_constant(expression: sp.Basic) -> bool:
    if is_small(expression):
        return bool(expression.is_number)
    # `is_number` would recurse, and visit shared terms again and again.
    stack, seen = [expression], set()
    while stack:
        item = stack.pop()
        if id(item) not in seen:
            seen.add(id(item))
            if not item.args and not item.is_number:
                return False
            stack.extend(item.args)
    return True


def _as_whole(array: np.ndarray, name: str, dtype: g.DType) -> np.ndarray:
    kind = array.dtype.kind
    if array.size == 0:
        return np.empty(array.shape, _STORED[dtype])
    if dtype == g.BOOL:
        if kind != "b" and not ((array == 0) | (array == 1)).all():
            raise InputError(f"{name} must hold Booleans, but holds numbers other than 0 and 1.")
        return array.astype(np.bool_, copy=False)
    if kind == "f":
        raise InputError(
            f"{name} is used as an index or a size, so it must hold integers (of at most 64 bits), "
            "but holds floats. Convert it with int() or .astype(int)."
        )
    if kind == "u" and array.dtype.itemsize == 8 and array.max() >= 2**63:
        raise InputError(f"{name} holds an integer that does not fit in 64 signed bits.")
    return array
