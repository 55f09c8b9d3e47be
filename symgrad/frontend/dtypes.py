"""The dtype that NumPy would give each Array.

The graph has one kind of real number and one of integer. An Array knows more, so that `.dtype`
answers as in NumPy, narrow integers wrap, and a Function knows if it ever meets a float64 value:
if not, float32 arguments are worked on in float32.
"""

from __future__ import annotations

import contextlib
import contextvars
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.frontend import dispatch
from symgrad.frontend.lifting import SYMPY_VALUES, Symbolic
from symgrad.graph import Node, Op

#: A set of real inputs stands for the dtype that their arguments promote to. `int` and `float` are
#: Python's numbers, which take the dtype of what they meet.
Dtype: TypeAlias = "frozenset[Node] | np.dtype[Any] | type"

_DOUBLE, _INT, _BOOL = np.dtype(np.float64), np.dtype(np.int64), np.dtype(np.bool_)
_ANY: frozenset[Node] = frozenset()
#: On the answer to `.dtype`, where the arguments decide it. A cast to that asks for no precision.
_FOLLOWS = {"symgrad": "as the arguments"}

#: The other arguments of these are positions, counts, or values that are cast.
_BY_FIRST = {*dispatch.VIEWS, *dispatch.LIKES, operator.setitem, operator.iadd}
_BY_FIRST |= {np.take, np.take_along_axis, np.repeat, np.tile, np.roll, np.pad, np.insert}
_BY_FIRST |= {np.delete, np.partition, np.piecewise, np.lib.stride_tricks.sliding_window_view}
_NO_VALUES = ("axis", "axes", "like", "shape")
_ALWAYS_DOUBLE = {np.interp, np.cov, np.corrcoef, np.bincount, np.vander, np.geomspace}
#: Integers that these give have 64 bits, whatever the operands have.
_COUNTING = {"sum", "prod", "nansum", "nanprod", "cumsum", "cumprod", "trace", "reduce"}
_COUNTING |= {"cumulative_sum", "cumulative_prod", "accumulate", "count_nonzero", "bincount"}
_COUNTING |= {"argsort", "argpartition", "argmax", "argmin", "searchsorted"}


class _Asking(NamedTuple):
    answer: np.dtype[Any]
    questions: set[frozenset[Node]]


_asking: contextvars.ContextVar[_Asking | None] = contextvars.ContextVar("asking", default=None)


@contextlib.contextmanager
def assuming(precision: type) -> Iterator[set[frozenset[Node]]]:
    """The block in which real arguments have this dtype. It collects those that the code asks."""
    questions: set[frozenset[Node]] = set()
    token = _asking.set(_Asking(np.dtype(precision, metadata=_FOLLOWS), questions))
    try:
        yield questions
    finally:
        _asking.reset(token)


def answer(a: Symbolic) -> np.dtype[Any]:
    """`a.dtype`."""
    dtype, asking = dtype_of(a), _asking.get()
    if not isinstance(dtype, frozenset):
        return np.dtype(dtype)
    if asking is None:
        return np.dtype(np.float64, metadata=_FOLLOWS)
    asking.questions.add(dtype)
    return asking.answer


def follows_arguments(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.metadata == _FOLLOWS


def dtype_of(a: Symbolic) -> Dtype:
    node = a._node
    if a._dtype is not None:
        return a._dtype
    if node.dtype == g.REAL:
        return frozenset([node]) if node.op is Op.INPUT else _ANY
    if node.dtype == g.BOOL:
        return _BOOL
    return int if not node.shape and (node.plain or node.op is Op.INPUT) else _INT


class Operands:
    """The dtypes of some values, and whether any was computed from a float64 value."""

    def __init__(self, values: Sequence[Any] = ()) -> None:
        self.dtypes: list[Dtype] = []
        self.met_double = False
        #: Whether an Array among them holds integers that NumPy's arithmetic would wrap sooner.
        self.is_narrow = False
        for value in values:
            self.add(value)

    def add(self, value: Any, is_entry: bool = False) -> None:
        """A Python number that is an entry of a list has NumPy's default dtype."""
        waiting, seen = [(value, is_entry)], set()
        while waiting:
            item, is_entry = waiting.pop()
            if isinstance(item, Symbolic):
                self.met_double |= item._met_double
                dtype = dtype_of(item)
                self.is_narrow |= is_narrow_integer(dtype)
                self.dtypes.append(
                    np.dtype(dtype) if is_entry and isinstance(dtype, type) else dtype
                )
            elif type(item) in (int, float):
                self.dtypes.append(np.dtype(type(item)) if is_entry else type(item))
            elif isinstance(item, list | tuple | range):
                if id(item) not in seen:
                    seen.add(id(item))
                    # Of plain numbers, one of each type is enough.
                    parts = {type(p) if type(p) in (int, float) else id(p): p for p in item}
                    waiting += [(part, True) for part in parts.values()]
            elif isinstance(item, SYMPY_VALUES):
                self.dtypes.append(float if getattr(item, "is_Number", False) else _ANY)
            elif hasattr(item, "toarray"):
                self.dtypes.append(item.dtype)
            elif hasattr(item, "__array__") and not isinstance(item, type):
                values = np.asarray(item)
                if values.dtype == object:
                    waiting += [(part, True) for part in values.flat]
                elif values.dtype.kind in "biuf":
                    self.dtypes.append(values.dtype)

    def promoted(self) -> Dtype:
        """Their common dtype, if the real arguments are float32."""
        groups = [dtype for dtype in self.dtypes if isinstance(dtype, frozenset)]
        fixed = [dtype for dtype in self.dtypes if isinstance(dtype, np.dtype)]
        if groups:
            is_single = not fixed or np.result_type(np.float32, *fixed) == np.float32
            return _ANY.union(*groups) if is_single else _DOUBLE
        has_float = any(dtype is float for dtype in self.dtypes)
        if not fixed:
            return float if has_float else int
        return np.result_type(*fixed, *[0.0] * has_float)

    def give(self, result: Symbolic, dtype: Dtype | None = None) -> None:
        """Sets the dtype of what is made of them: their common one, or that given, as it fits."""
        common = self.promoted()
        dtype, kind = common if dtype is None else dtype, result._node.dtype
        if follows_arguments(dtype):
            dtype = common if isinstance(common, frozenset) else _ANY
        if isinstance(dtype, np.dtype):
            fits = dtype.kind in {g.REAL: "f", g.INT: "iu", g.BOOL: "b"}[kind]
            dtype = dtype if fits else np.dtype(g.NUMPY_DTYPES[kind])
        elif isinstance(dtype, type) and kind != g.BOOL:
            dtype = float if kind == g.REAL else int
        elif kind != g.REAL:
            dtype = np.dtype(g.NUMPY_DTYPES[kind])
        result._dtype = dtype
        result._met_double |= self.met_double or _is_double(dtype) or _is_double(common)


def give_if_usual(result: Any, operands: Sequence[Any]) -> bool:
    """A short way for most ufuncs: the arguments decide each dtype but that of Python's numbers."""
    common, met_double = None, False
    for a in operands:
        if isinstance(a, Symbolic) and isinstance(own := dtype_of(a), frozenset):
            common = own if common is None or common <= own else common | own
            met_double |= a._met_double
        elif type(a) not in (int, float):
            return False
    if common is None or not isinstance(result, Symbolic) or result._node.dtype != g.REAL:
        return False
    result._dtype, result._met_double = common, met_double
    return True


def _is_double(dtype: Dtype) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize > 4


def of_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_operator: bool
) -> tuple[Operands, Dtype | None]:
    """The operands of a NumPy function, and its result's dtype if that is not their common one."""
    operands, others, asked = Operands(), Operands(), None
    is_ufunc, by_first = isinstance(function, np.ufunc), function in _BY_FIRST
    for key, value in [*enumerate(args), *kwargs.items()]:
        if (
            key == "dtype"
            or isinstance(value, np.dtype | type)
            or (function, key) == (np.astype, 1)
        ):
            asked = None if value is None else np.dtype(value)
        elif (by_first and key != 0) or key in _NO_VALUES or (function, key) == (np.choose, 0):
            others.add(value)
        elif function in (np.select, np.choose) and isinstance(value, list | tuple):
            for item in value:
                operands.add(item)
        elif is_ufunc or not (type(value) is tuple and all(type(k) is int for k in value)):
            operands.add(value)
    operands.met_double |= others.met_double
    if asked is None and function in _ALWAYS_DOUBLE:
        asked = _DOUBLE
    if asked is None and not is_operator:
        common = operands.promoted()
        is_count = isinstance(common, np.dtype) and common.kind in "iu"
        if isinstance(common, type):
            asked = np.dtype(common)
        elif is_count and getattr(function, "__name__", "") in _COUNTING:
            asked = _INT
    return operands, asked


def is_narrow_integer(dtype: Any) -> bool:
    """Whether NumPy's arithmetic in it differs from that of int64."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype != _INT
