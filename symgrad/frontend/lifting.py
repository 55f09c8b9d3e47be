"""Anything that stands for numbers, as a node."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.base.trees import Splittable
from symgrad.frontend.unshaped import Leading
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit

SYMPY_VALUES = (sp.Basic, sp.MatrixBase, sp.NDimArray)
_DEEPEST = 32


class Memory:
    """Shared by an Array and those that NumPy may make views of it."""

    is_outdated = False


class Symbolic:
    """What holds a node. `Array` is the one subclass."""

    __slots__ = ("_dtype", "_leading", "_memory", "_met_double", "_node")
    _node: Node
    _memory: Memory | None
    _leading: Leading | None
    #: See `frontend.dtypes`. None is the default for its node.
    _dtype: Any
    #: Whether NumPy would have used float64 on the way here, even for float32 arguments.
    _met_double: bool


_PLAIN = frozenset([int, float, bool, slice, type(None), np.float64])


def is_complex(value: Any, depth: int = 0) -> bool:
    """Whether it is a complex number, array or dtype, or nested lists that hold one."""
    if isinstance(value, Symbolic):
        return isinstance(value, Splittable)
    if isinstance(value, list | tuple):
        is_open = depth <= _DEEPEST and not _PLAIN.issuperset(map(type, value))
        return is_open and any(is_complex(item, depth + 1) for item in value)
    if isinstance(value, type):
        return issubclass(value, complex | np.complexfloating)
    if isinstance(value, str):
        return value.startswith("complex") or value in ("c8", "c16", "csingle", "cdouble")
    if isinstance(value, np.ndarray) and value.dtype == object:
        return is_complex(value.tolist(), depth + 1)
    dtype = value if isinstance(value, np.dtype) else getattr(value, "dtype", None)
    return isinstance(value, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c")


def as_node(value: Any) -> Node:
    """A number, NumPy array, `Array` or SymPy value, or nested lists of those."""
    return _lift(value, 0)


def _lift(value: Any, depth: int) -> Node:
    if isinstance(value, Symbolic):
        if value._memory is not None and value._memory.is_outdated:
            raise UnsupportedError(
                "An array was changed by `+=` or its like, and is now read through another name or "
                "a view. Write `a = a + b`, or put the code in a function for sg.trace."
            )
        if value._leading is not None:
            value._leading.tie("a list, or an operation on whole arrays")
        return value._node
    if isinstance(value, Node | int | float):
        return g.constant(value)
    if isinstance(value, SYMPY_VALUES):
        from symgrad.frontend.sympy import from_sympy

        return from_sympy(value)
    if isinstance(value, Fraction):
        return g.real(sp.Rational(value.numerator, value.denominator))
    if depth > _DEEPEST:
        raise InputError(f"Lists can be nested at most {_DEEPEST} deep.")
    if isinstance(value, list | tuple):
        return _stack(value, depth)
    if isinstance(value, range) or hasattr(value, "__array__"):
        return _from_numpy(value, depth)
    if isinstance(value, numbers.Real):
        return g.real(float(value))
    hint = (
        " Multiply by it with @, or make it dense with .toarray()."
        if hasattr(value, "toarray")
        else ""
    )
    raise InputError(
        f"{reprlib.repr(value)} is not a real number, an array of them or a symbolic value.{hint}"
    )


def _from_numpy(value: Any, depth: int) -> Node:
    if type(value) is not np.ndarray and hasattr(value, "filled") and np.ma.is_masked(value):
        raise InputError("An array has masked entries. Fill them, and use np.where to skip them.")
    values = np.asarray(value)
    if values.dtype.kind == "O":
        return _lift(values.tolist(), depth + 1) if values.size else g.data(np.zeros(values.shape))
    if values.dtype.kind not in "biuf":
        raise InputError(f"Values of dtype {values.dtype} are not real numbers.")
    is_huge = values.dtype == np.uint64 and values.size and values.max() >= 2**63
    return g.data(
        values.astype(float, copy=False) if is_huge or values.dtype.kind == "f" else values
    )


def _stack(items: Sequence[Any], depth: int) -> Node:
    if all(isinstance(item, float) or (type(item) is int and abs(item) < 2**53) for item in items):
        return g.data(np.array(items))
    formulas = [item for item in items if isinstance(item, SYMPY_VALUES)]
    if formulas:
        from symgrad.frontend.sympy import from_sympy_all

        shared = iter(from_sympy_all(formulas, None))
        items = [next(shared) if isinstance(item, SYMPY_VALUES) else item for item in items]
    nodes = [_lift(item, depth + 1) for item in items]
    fit = Fit("a list", *nodes)
    shape = fit.same_shape(node.shape for node in nodes)
    tables = [known(node) for node in nodes]
    if not formulas and all(table is not None for table in tables):
        return g.data(np.array(tables))
    return fit.tabulate(
        (len(nodes), *shape), lambda k, *at: g.choose(k, [g.read(node, at) for node in nodes])
    )


def known(node: Node) -> np.ndarray | None:
    """The values of a constant."""
    if node.op is Op.CONST:
        return np.asarray(node.value)
    if node.op is Op.DATA:
        return np.asarray(node.table.values)
    if all(n.op is Op.CONST for n in node.shape) and g.integer(0) in node.shape:
        return np.zeros([n.literal for n in node.shape], g.NUMPY_DTYPES[node.dtype])
    return None


def parse_dtype(dtype: Any) -> g.DType:
    """Which of the three kinds of number a NumPy dtype is. Its width plays no part."""
    try:
        kind = np.dtype(dtype).kind
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{dtype!r} is not a dtype. Use float, int or bool.") from None
    if kind not in "fiub":
        raise UnsupportedError(f"dtype {np.dtype(dtype)} is not supported. Use float, int or bool.")
    return g.REAL if kind == "f" else g.BOOL if kind == "b" else g.INT
