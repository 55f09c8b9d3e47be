"""Passing on what an Array knows beyond its node, from an operation's operands to its results.

The rules of `frontend.numpy` see only nodes. `unshaped` and `dtypes` say what is passed on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from symgrad import graph as g
from symgrad.base.trees import Splittable
from symgrad.frontend import dispatch, dtypes, unshaped
from symgrad.frontend.lifting import Symbolic

_Array = TypeVar("_Array", bound=Symbolic)
_Code = TypeVar("_Code", bound=Callable[..., Any])

#: These cannot take an integer out of the range of its dtype.
_COPYING = {*dispatch.VIEWS, *dispatch.LIKES, np.copy, np.asarray, np.astype}


def tracked(
    function: Any,
    run: Callable[[Any, Any], Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    is_operator: bool = False,
    name: str = "",
) -> Any:
    """The Arrays of `run(args, kwargs)`, with the leading axes and dtype that NumPy gives."""
    title = lambda: name or dispatch.numpy_name(function)
    result = with_leading_axes(title, unshaped.rule_for(function), run, args, kwargs)
    is_usual = type(function) is np.ufunc and not kwargs and not isinstance(result, Splittable)
    if is_usual and dtypes.give_if_usual(result, args):
        return result
    if function not in (np.shape, np.size) and (parts := _arrays_in(result)):
        operands, dtype = dtypes.of_call(function, args, kwargs, is_operator)
        for part in parts:
            operands.give(part, dtype)
            may_wrap = operands.is_narrow or dtype is not None
            if may_wrap and dtypes.is_narrow_integer(part._dtype) and function not in _COPYING:
                part._node = dispatch.RULES[np.astype](part._node, part._dtype)
    return result


def with_leading_axes(
    title: Callable[[], str],
    rule: unshaped.Rule | None,
    run: Callable[[Any, Any], Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """The Arrays of `run(args, kwargs)`, led by the operands' axes if the rule agrees."""
    led: list[Symbolic] = []
    given = _released_all(args, led), dict(zip(kwargs, _released_all(kwargs.values(), led)))
    if not led:
        return run(args, kwargs)
    parts: list[Symbolic] = []
    agrees = False
    try:
        result = run(*given)
        parts = _arrays_in(result)
        agrees = bool(rule and all(rule(led, args, kwargs, len(p._node.shape)) for p in parts))
    finally:  # The code may catch an error that an array would not have caused.
        if not agrees:
            shape = parts[0]._node.shape if parts and rule else ()
            use = title() + f", whose result has shape {g.shape_text(shape)}" * bool(shape)
            for a in led:
                unshaped.tie(a, use)
    for part in parts if agrees else ():
        part._leading = unshaped.joined(led)
    return result


def _released_all(values: Iterable[Any], led: list[Symbolic], is_top: bool = True) -> list[Any]:
    """Those that have leading axes, in lists too, are released and added to `led`."""
    found = []
    for value in values:
        if isinstance(value, Symbolic) and value._leading:
            led.append(value)
            value = released(value)
        elif is_top and type(value) in (list, tuple):
            value = type(value)(_released_all(value, led, False))
        found.append(value)
    return found


def _arrays_in(result: Any) -> list[Symbolic]:
    parts = result if isinstance(result, tuple | list) else [result]
    parts = [x for own in parts for x in (own._parts if isinstance(own, Splittable) else [own])]
    return [part for part in parts if isinstance(part, Symbolic)]


def twin_of(a: _Array) -> _Array:
    """Another Array with the same values, which shares no memory."""
    twin = object.__new__(type(a))
    twin._node, twin._memory = a._node, None
    twin._leading, twin._dtype, twin._met_double = a._leading, a._dtype, a._met_double
    return twin


def released(value: Any) -> Any:
    """The value, for a caller that sees to the axes that lead it. Reading this ties nothing."""
    if not isinstance(value, Symbolic) or value._leading is None:
        return value
    twin = twin_of(value)
    twin._leading, twin._memory = None, value._memory
    return twin


def acts_like(function: Any, name: str) -> Callable[[_Code], _Code]:
    """For a function of ours that treats axes and dtypes as this one of NumPy's does."""

    def decorate(code: _Code) -> _Code:
        @functools.wraps(code)
        def tracking(*args: Any, **kwargs: Any) -> Any:
            return tracked(function, lambda a, k: code(*a, **k), args, kwargs, True, name)

        return cast(_Code, tracking)

    return decorate
