"""Finding out whether a traced parameter that has no shape may take an array.

It is traced as a scalar, and a call maps the Function over an array, whose axes then lead every
result. The Python function agrees with that only if each operation leaves leading axes alone, as
ufuncs and `np.sum(a, axis=-1)` do. So an Array knows the parameters whose axes would lead its own.
The operations on this page pass them on. Any other use of the Array ties them to being scalars.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Unshaped:
    """A parameter with no shape."""

    #: The first thing that the code did with it, and would do differently with an array.
    use: str = ""


class Leading(NamedTuple):
    """The parameters whose axes an Array would have before its own."""

    parameters: frozenset[Unshaped]
    #: If the Python function would hold something else here, the reason. Reading it is then a use.
    lost: str = ""

    def tie(self, use: str) -> None:
        for parameter in self.parameters:
            parameter.use = parameter.use or self.lost or use


def tie(a: Any, use: str) -> None:
    """The code has used the value in a way that is right only if those parameters are scalars."""
    if leading := getattr(a, "_leading", None):
        leading.tie(use)


def parameters_of(a: Any) -> frozenset[Unshaped]:
    leading = getattr(a, "_leading", None)
    return leading.parameters if leading else frozenset()


def passed_on(*values: Any) -> frozenset[Unshaped]:
    """The parameters that lead a result which has the leading axes of all of these."""
    for value in values:
        if (leading := getattr(value, "_leading", None)) and leading.lost:
            leading.tie(leading.lost)
    return frozenset().union(*map(parameters_of, values))


def joined(arrays: Sequence[Any]) -> Leading:
    """The same for Arrays that all have some, and as quickly as every operation needs it."""
    first: Leading = arrays[0]._leading
    for a in arrays:
        if a._leading.lost or not a._leading.parameters <= first.parameters:
            return Leading(passed_on(*arrays))
    return first


#: Given the operands that have leading axes, the arguments and the rank of the result: whether
#: those axes lead the result too, and no entry depends on another along them.
Rule = Callable[[Sequence[Any], Sequence[Any], Mapping[str, Any], int], bool]


def _elementwise(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    # NumPy aligns the last axes, so those of any operand with more would meet the leading ones.
    return "shape" not in kwargs and all(len(a._node.shape) == rank for a in led)


def _is_only(led: Sequence[Any], args: Sequence[Any], position: int) -> bool:
    return len(led) == 1 and len(args) > position and args[position] is led[0]


def _elementwise_in(position: int) -> Rule:
    return lambda led, args, *rest: _is_only(led, args, position) and _elementwise(led, args, *rest)


def _is_from_end(axis: Any) -> bool:
    return all(type(k) is int and k < 0 for k in (axis if isinstance(axis, tuple) else [axis]))


def _axis(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return kwargs.get("axis", args[1] if len(args) > 1 else None)


def _along_own_axes(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    return _is_only(led, args, 0) and bool(led[0]._node.shape) and _is_from_end(_axis(args, kwargs))


def _norm(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    return _along_own_axes(led, args[:1], kwargs, rank)


def _joining(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    parts = args[0] if isinstance(args[0], list | tuple) else [None]
    return len(set(map(parameters_of, parts))) == 1 and (
        len(parts) == len(led) and _is_from_end(_axis(args, kwargs))
    )


def _new_axis(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    return _is_from_end(_axis(args, kwargs))


def _outer(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    return _is_only(led, args, 0)


def _product(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    return _is_only(led, args, 0) and bool(led[0]._node.shape) and np.ndim(args[1]) <= 2


def _indexing(led: Sequence[Any], args: Sequence[Any], kwargs: Any, rank: int) -> bool:
    items = args[1] if isinstance(args[1], tuple) else args[1:]
    if not parameters_of(args[0]):
        return all(type(i) is int or (parameters_of(i) and not i._node.shape) for i in items)
    is_basic = all(i is None or type(i) in (int, slice) for i in items[1:])
    return not items or (items[0] is ... and is_basic)


def _named(names: str) -> list[Any]:
    return [getattr(np, name) for name in names.split()]


_ELEMENTWISE = """where select piecewise choose clip round around fix astype nan_to_num isclose
isposinf isneginf sinc i0 real imag real_if_close copy broadcast_arrays zeros_like ones_like
empty_like full_like iscomplexobj isrealobj result_type"""
_ALONG = """sum prod mean var std max amax min amin ptp any all count_nonzero nansum nanprod nanmean
nanvar nanstd nanmax nanmin argmax argmin median cumsum cumprod sort argsort flip"""
RULES: dict[Any, Rule] = {
    **dict.fromkeys(_named(_ELEMENTWISE), _elementwise),
    **dict.fromkeys(_named(_ALONG), _along_own_axes),
    **dict.fromkeys(_named("polyval searchsorted take"), _elementwise_in(1)),
    **dict.fromkeys(_named("stack concatenate"), _joining),
    **dict.fromkeys(_named("matmul dot"), _product),
    np.interp: _elementwise_in(0),
    np.linalg.norm: _norm,
    np.expand_dims: _new_axis,
    operator.getitem: _indexing,
}


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, np.ufunc) and function.signature is None:
        return _elementwise
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    return _outer if is_method and function.__name__ == "outer" else RULES.get(function)
