"""Questions about objects, their attributes and operators, and copies of them."""

from __future__ import annotations

import collections
import copy
import functools
import operator
import types
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import arrays, attributes, lists, native, operators
from symgrad.frontend.python.captured import is_library, own_dict
from symgrad.frontend.python.library.table import rule
from symgrad.frontend.python.loops import Counted
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Formal,
    Scalar,
    Tagged,
    as_number,
    node_of,
    sample,
    scalar,
    traits_of,
    untied,
)

_function: Any


def _describing(function: Any) -> None:
    def describe(r: Reading, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(native.forced, args))
        is_nested = function.__module__ != "builtins" and (
            isinstance(args[0], list | tuple)
            or (arrays.gives_array(r, args[0]) and native.has_symbols(r, args[0]))
        )
        first = (
            r.call(np.asarray, args[0]) if is_nested and function is not np.isscalar else args[0]
        )
        is_own = type(first) in (Tagged, Formal) or native.holds_codes(r, first)
        if function in (np.shape, np.size) and is_own:
            axis = kwargs.get("axis", args[1] if args[1:] else None)
            shape = r.attribute(first, "shape")
            return r.attribute(first, function.__name__) if axis is None else shape[axis]
        if function is np.result_type and any(traits_of(x).follows is not None for x in args):
            return np.result_type(*map(r.lifted, args))
        if function is isinstance and args[1] is Array:
            return native.is_symbolic(r, first)
        return function(sample(first), *map(sample, args[1:]), **kwargs)

    rule(
        function,
        always=function.__module__ == "builtins" or function in (np.ndim, np.shape, np.size),
    )(describe)


for _function in (isinstance, callable, np.isscalar, np.ndim, np.shape, np.size, np.iterable):
    _describing(_function)
for _function in (np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast, np.finfo, np.iinfo):
    _describing(_function)


@rule(np.may_share_memory, np.shares_memory)
def _shares_memory(r: Reading, a: Any, b: Any, *_: Any, **__: Any) -> bool:
    if Formal in (type(a), type(b)) or any(id(x) in r.heap.offsets for x in (a, b)):
        r.refuse("it asks where in memory an array is")
    return np.shares_memory(sample(a), sample(b))


rule(object.__new__, always=True)(lambda r, kind: r.heap.born(object.__new__(kind)))
rule(tuple.__new__, always=True)(
    lambda r, kind, items=(): r.heap.born(tuple.__new__(kind, r.iterate(items)))
)
rule(id, always=True)(lambda r, thing: id(thing))


@rule(type, always=True)
def _type(r: Reading, *args: Any) -> Any:
    return type(sample(native.forced(args[0]))) if len(args) == 1 else native.run(r, type, *args)


@rule(len, always=True)
def _len(r: Reading, items: Any) -> Any:
    if isinstance(items, native.Deferred):
        return items.length()
    is_users = operators.is_users(items) and not isinstance(items, list | tuple | dict)
    if is_users or native.holds_codes(r, items) or operators.special_method(r, items, "__len__"):
        return r.call(r.attribute(items, "__len__"))
    if type(items) is Tagged:
        size = r.attribute(items, "shape")[0]
        return scalar(node_of(size), int)
    if isinstance(items, Counted):
        return items.count
    if isinstance(items, list | tuple | dict | collections.deque):
        r.captured.outline(items)
        if isinstance(items, dict) and native.has_symbols(r, items):
            there = [g.to_int(native.has_key(r, items, key)) for key in items]
            return scalar(sum(there, g.integer(0)), int)
        return native.length(r, items) if type(items) is list else len(items)
    if type(items) is Formal and items.ndim:
        items.traits.tie("len")
        return as_number(items.shape[0])
    if isinstance(items, np.ndarray | Scalar):
        return len(sample(items))
    return native.run(r, len, items)


@rule(getattr, always=True)
def _getattr(r: Reading, thing: Any, name: str, default: Any = MISSING) -> Any:
    try:
        return r.attribute(thing, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@rule(hasattr, always=True)
def _hasattr(r: Reading, thing: Any, name: str) -> bool:
    return _getattr(r, thing, name, _hasattr) is not _hasattr


rule(setattr, always=True)(attributes.set_attribute)
rule(object.__setattr__, always=True)(attributes.assign)
rule(object.__getattribute__, always=True)(attributes.look_up)
rule(operator.getitem, always=True)(operators.subscript)
for _function in operators.OPERATORS.values():
    rule(_function, always=True)(
        functools.partial(lambda f, r, *x: operators.operate(r, f, *x), _function)
    )
    if _changing := getattr(operator, f"i{_function.__name__.strip('_')}", None):
        rule(_changing, always=True)(
            functools.partial(lambda f, r, *x: operators.in_place(r, f, *x), _function)
        )
rule(operator.setitem, always=True)(operators.set_item)
rule(operator.contains, always=True)(operators.contains)
rule(operator.abs)(lambda r, value: r.call(abs, value))
rule(pow)(lambda r, a, b: operators.operate(r, operator.pow, a, b))
rule(divmod)(
    lambda r, *x: tuple([operators.operate(r, f, *x) for f in (operator.floordiv, operator.mod)])
)


@rule(functools._lru_cache_wrapper)
def _cached(r: Reading, function: Any, *_: Any) -> Any:
    return native.Bound(functools.partial(remembering, r, function))


def remembering(r: Reading, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The call of a function that has a cache, which may be all that keeps a recursion short."""
    known = r.parts_of_object(function, _Cache)
    key = tuple([untied(x) if type(x) is Scalar else x for x in (*args, *kwargs, *kwargs.values())])
    if key in known:
        return known[key]
    value = r.call(function, *args, **kwargs)
    if not r.guesses:
        known[key] = value
    return value


class _Cache(dict[Any, Any]):
    def __init__(self, _: Any) -> None:
        pass


@rule(vars, always=True)
def _vars(r: Reading, thing: Any) -> Any:
    own = r.parts_of_object(thing, own_dict)
    return (
        r.fetched(own, r.captured.attribute(thing, "__dict__", own), "")
        if thing in r.captured
        else own
    )


@rule(copy.copy)
def _copy(r: Reading, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return r.call(np.copy, value)
    if native.holds_codes(r, value) or type(value) is list:
        return r.call(r.attribute(value, "copy"))
    if special := operators.special_method(r, value, "__copy__"):
        return r.call(special)
    _before_copying(r, value, _PICKLING)
    return value if type(value) is Scalar else r.heap.born(copy.copy(value))


_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


def _before_copying(r: Reading, thing: Any, hooks: tuple[str, ...]) -> None:
    r.captured.freeze(thing)
    for name in hooks:
        own = getattr(type(thing), name, None)
        is_written = isinstance(own, types.FunctionType) and not is_library(own)
        if is_written and native.has_symbols(r, thing):
            r.refuse(f"a copy would run {type(thing).__name__}.{name} unread; build it anew")


@rule(copy.deepcopy)
def _deepcopy(r: Reading, value: Any) -> Any:
    things = list(native.reachable(r, value))
    for thing in things:
        _before_copying(r, thing, (*_PICKLING, "__deepcopy__"))
    known = {
        id(x): _copy(r, x)
        if isinstance(x, np.ndarray) or native.holds_codes(r, x)
        else lists.copy_of(r, x)
        for x in things
        if native.is_symbolic(r, x)
    }
    return copy.deepcopy(value, known)
