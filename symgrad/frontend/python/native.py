"""Handing values to code that runs as it is."""

from __future__ import annotations

import collections
import copy
import functools
import gc
import operator
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import text
from symgrad.frontend.python.captured import (
    StandIn,
    is_library,
    is_numeric,
    is_of_pandas,
    is_pandas,
    is_plain,
    is_sparse,
    stored,
)
from symgrad.frontend.python.memory import built_in
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.records import Maker, remade
from symgrad.frontend.python.values import (
    GROUPS,
    MISSING,
    Conditional,
    Rows,
    Scalar,
    Some,
    Tagged,
    Unknown,
    entry,
    is_held,
    node_of,
    numbers_as,
    plain_kind,
    scalar,
)


class Interpreted:
    """What only the reader can run: a nested function, or an iterator over symbolic values."""


class Bound(Interpreted):
    """A method of a symbolic value, which takes the reader's values as they are."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


class Deferred(Interpreted):
    """A value that is made only when it is used: see `deferred`."""

    #: Whether a variable holds it as it is. Any other costs nothing to make.
    is_kept = False

    def __init__(self, r: Reading, make: Callable[[], Any]) -> None:
        self.r, self.whole = r, make

    def shown(self) -> Any:
        """What it is in this call, where no result depends on that."""
        return self.whole()

    def item(self, index: Any) -> Any:
        return self.r.subscript(self.whole(), index)

    def attribute(self, name: str) -> Any:
        return self.r.attribute(self.whole(), name)

    def length(self) -> Any:
        return self.r.call(len, self.whole())

    def __iter__(self) -> Iterator[Any]:
        return self.r.iterate(self.whole())


def forced(value: Any) -> Any:
    return value.whole() if isinstance(value, Deferred) else value


#: The attribute by which a sparse matrix that was given symbolic values holds its stand-in.
STAND_IN = "_stand_in"
_SYMBOLIC = (Scalar, Tagged, Rows, Unknown, Conditional, Interpreted)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
#: These hold other objects, and no copy of them can be made with numbers.
_SEALED = (memoryview, np.nditer, operator.itemgetter, types.MappingProxyType)


def parts_of(thing: Any, is_made_here: bool = False) -> list[Any]:
    """What a container holds, or an object that is the user's or that the reading has made."""
    if is_sparse(thing):  # It may be a dict too.
        return [*filter(is_numeric, [vars(thing).get("data")]), vars(thing).get(STAND_IN)]
    if isinstance(thing, list | tuple | set | frozenset | collections.deque):
        items = [] if len(thing) > 16 and is_plain(thing) else list(built_in(thing, "__iter__")())
        return items if type(thing) in (list, tuple) else [*items, *_attributes(thing).values()]
    if isinstance(thing, dict):
        return [*dict.values(thing), *(() if type(thing) is dict else _attributes(thing).values())]
    if isinstance(thing, _SEALED):
        held = getattr(thing, "operands" if type(thing) is np.nditer else "obj", None)
        return gc.get_referents(thing) if held is None else [held]
    if isinstance(thing, slice):
        return [thing.start, thing.stop, thing.step]
    if isinstance(thing, np.ndarray):
        return list(thing.flat) if thing.dtype == object else []
    if isinstance(thing, np.flatiter):
        return [thing.base]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, _METHODS):
        return [] if isinstance(thing.__self__, types.ModuleType) else [thing.__self__]
    is_object = is_made_here or isinstance(thing, types.SimpleNamespace) or not is_library(thing)
    if is_object and not isinstance(thing, type | types.ModuleType | types.FunctionType):
        return list(_attributes(thing).values())
    return []


def _attributes(thing: Any) -> dict[str, Any]:
    slots = {name: stored(thing, name) for name in slots_of(type(thing))}
    return {k: x for k, x in slots.items() if x is not MISSING} | stored(thing, "__dict__", {})


def slots_of(kind: type) -> list[str]:
    members = [
        item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items()
    ]
    return [name for name, own in members if isinstance(own, types.MemberDescriptorType)]


def reachable(r: Reading, value: Any) -> Iterator[Any]:
    """The value and all that it holds, but for the insides of what is outside and unchanged."""
    waiting, seen = [value], set()
    # Any of a library's objects may hold an array from outside that has been written to.
    is_shared = bool(r.escapes) and any(isinstance(x, np.ndarray) for x in r.escapes.values())
    while waiting:
        thing = waiting.pop()
        if type(thing) not in (int, float, str, bool) and id(thing) not in seen:
            seen.add(id(thing))
            yield thing
            waiting += [thing.part] if type(thing) is Some else []
            if not isinstance(thing, _SYMBOLIC) and (r.escapes or thing not in r.captured):
                is_open = id(thing) in r.heap.births or (is_shared and thing in r.captured)
                waiting += parts_of(thing, is_open and not is_of_pandas(thing))
            waiting += [r.stand_ins[id(thing)]] if id(thing) in r.stand_ins else []


def is_symbolic(r: Reading, thing: Any) -> bool:
    if isinstance(thing, np.ndarray):
        return r.heap.is_symbolic(thing)
    if r.stand_ins and is_of_pandas(thing):
        return id(thing) in r.stand_ins or id(table_behind(thing)) in r.stand_ins
    return isinstance(thing, _SYMBOLIC)


def table_behind(thing: Any) -> Any:
    """The Series or DataFrame that one of pandas' groups, windows or indexers is of."""
    if is_pandas(thing):
        return thing
    return getattr(thing, "obj", None) if hasattr(type(thing), "__getitem__") else None


def holds_codes(r: Reading, thing: Any) -> bool:
    """Whether it is one of pandas' objects, with symbolic values in it."""
    if type(thing) is Tagged:
        return thing.index is not None
    return is_of_pandas(thing) and is_symbolic(r, thing)


def has_symbols(r: Reading, value: Any) -> bool:
    return any(is_symbolic(r, thing) for thing in reachable(r, value))


def row(r: Reading, rows: Rows, k: g.Node | int) -> Any:
    if rows.columns:
        parts = [row(r, column, k) for column in rows.columns]
        if not isinstance(rows.kind, Maker):
            return rows.kind(parts)
        r.list_sites[id(own := r.rebuilt(rows.kind, parts, rows.site))] = rows.site
        return own
    if rows.kind and rows.array.ndim == 1:
        return scalar(entry(r.node(rows.array), [k]), rows.kind)
    view = r.subscript(rows.array, (at := scalar(g.constant(k), int), ...))
    place = (rows.array, at) if type(at) is int else None
    return Rows(view, rows.kind, (), rows.site, rows.is_held, place) if rows.kind else view


def length(r: Reading, items: Any) -> Any:
    """Of a list, with what loops and branches have appended to it."""
    counts = [_count(r, x) for x in items if type(x) in GROUPS]
    return scalar(sum(counts, g.integer(len(items) - len(counts))), int)


def _count(r: Reading, group: Any) -> g.Node:
    if type(group) is Rows:
        return node_of(group.count)
    if group.count is not None:
        return group.count
    mask = group.mask if type(group) is Some else r.resolved(group)
    count = g.reduce("sum", g.axes(mask.shape), g.to_int(g.element(mask)))
    if count.op is not g.Op.CONST:
        r.ranges[count] = 0, g.fixed(g.volume(mask.shape)) or np.inf
    return count


def has_key(r: Reading, table: dict[Any, Any], key: Any) -> g.Node:
    """A branch may have set it on one side only."""
    r.captured.outline(table)
    value = dict.get(table, key, MISSING)
    if type(value) is Conditional:
        return value.is_set
    return g.boolean(r.resolved(value) is not MISSING)


def positions(r: Reading, some: Some) -> np.ndarray:
    """Those of the items that are there in this call, which is then assumed."""
    return np.flatnonzero(r.assumed(some.mask, "the length of a list"))


def expanded(r: Reading, items: list[Any]) -> list[Any]:
    """With each item by itself. It is the same list, if that holds whichever way the code goes."""
    if GROUPS.isdisjoint(map(type, items)):
        return items
    own = [item for x in items for item in _items_of(r, x)]
    if any(is_held(x) or (type(x) is Some and (r.guesses or r.is_in_step)) for x in items):
        return own
    items[:] = own
    return items


def _items_of(r: Reading, x: Any) -> list[Any]:
    if type(x) is Some:
        at = positions(r, x).tolist()
        return [row(r, x.part, k) if type(x.part) is Rows else x.part for k in at]
    if type(x) is Rows:
        return [row(r, x, k) for k in range(concrete(r, x.count, "a list"))]
    return [r.resolved(x)]


def concrete(r: Reading, value: Any, what: str, is_shown: bool = False) -> Any:
    """The value with numbers for all that is symbolic. Those only shown need no test."""

    def numbers(node: g.Node) -> Any:
        return r.value(node) if is_shown else r.assumed(node, what)

    def convert(thing: Any) -> Any:
        thing = r.resolved(thing)
        thing = thing.shown() if is_shown and isinstance(thing, Deferred) else forced(thing)
        thing = vars(thing).get(STAND_IN, thing) if is_sparse(thing) else thing
        thing = r.stand_ins.get(id(thing), thing)
        if is_of_pandas(thing) and is_symbolic(r, thing):
            r.refuse("this was taken from a DataFrame before that changed; take it afterwards")
        if hasattr(type(thing), "_with_numbers"):
            return thing._with_numbers(r, convert)
        is_value = type(thing) is Scalar or (is_numeric(thing) and r.heap.is_symbolic(thing))
        if is_shown and r.is_abstract and is_value:
            return r.lifted(thing)
        if type(thing) is Scalar:
            return plain_kind(thing.kind)(numbers_as(numbers(r.node(thing)), thing.kind))
        if isinstance(thing, np.ndarray) and r.heap.is_symbolic(thing):
            own = np.array(numbers_as(numbers(r.node(thing)), thing.dtype), thing.dtype)
            if r.handed_over is not None:
                r.handed_over.append((thing, own, own.copy()))
            return own
        if type(thing) is Tagged:
            values = convert(thing.values)
            if thing.index is None:
                return values[convert(thing.mask)]
            return type(thing.index.to_series())(values, thing.index, name=thing.name)
        is_users = isinstance(thing, types.FunctionType | types.MethodType)
        if (isinstance(thing, Interpreted) and callable(thing)) or (
            is_users and not is_library(getattr(thing, "__func__", thing))
        ):
            if is_shown and hasattr(thing, "detached"):
                return thing.detached(convert)
            return thing if is_shown else _callback(r, thing, what)
        if isinstance(thing, Interpreted):
            return map(convert, thing)  # type: ignore[call-overload]
        if isinstance(thing, tuple | list) and not is_plain(thing):
            parts = list(map(convert, expanded(r, thing) if isinstance(thing, list) else thing))
            is_same = len(parts) == len(thing) and all(map(operator.is_, parts, thing))
            if not is_same or has_symbols(r, _attributes(thing)):
                return _with_attributes(remade(type(thing), parts), thing, convert)
        elif isinstance(thing, _SEALED) and has_symbols(r, thing):
            r.refuse(f"{type(thing).__name__} holds a symbolic value; use that value itself")
        elif has_symbols(r, thing):
            return _copied(thing, convert)
        return thing

    return convert(value)


def _copied(thing: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(thing, StandIn) and thing.recipe:
        function, args, kwargs = thing.recipe
        return function(*convert(args), **convert(kwargs))
    if isinstance(thing, dict):
        return {key: convert(part) for key, part in thing.items()}
    if isinstance(thing, slice):
        return slice(*map(convert, parts_of(thing)))
    if isinstance(thing, np.flatiter):
        return convert(thing.base).flat
    if isinstance(thing, collections.deque):
        return collections.deque(map(convert, thing), thing.maxlen)
    if isinstance(thing, np.ndarray):
        return np.vectorize(convert, [object])(thing)
    if isinstance(thing, functools.partial):
        return functools.partial(
            convert(thing.func), *convert(thing.args), **convert(thing.keywords)
        )
    if isinstance(thing, _METHODS):
        return getattr(convert(thing.__self__), thing.__name__)
    is_ordinary = type(thing).__new__ is object.__new__
    twin = object.__new__(type(thing)) if is_ordinary else copy.copy(thing)
    return _with_attributes(twin, thing, convert)


def _with_attributes(twin: Any, thing: Any, convert: Callable[[Any], Any]) -> Any:
    for name, part in _attributes(thing).items():
        if name in stored(thing, "__dict__", ()):
            stored(twin, "__dict__")[name] = convert(part)
        else:
            object.__setattr__(twin, name, convert(part))
    return twin


def _callback(r: Reading, function: Any, what: str) -> Callable[..., Any]:
    """The user's function is read even so, since it may use what is symbolic or may change."""

    def callback(*args: Any, **kwargs: Any) -> Any:
        return concrete(r, r.call(function, *args, **kwargs), what)

    r.callbacks[r.heap.keep(callback)] = function

    return (
        functools.update_wrapper(callback, function, updated=())
        if not isinstance(function, Interpreted)
        else callback
    )


def _names_symbols(r: Reading, code: Any, seen: set[int]) -> bool:
    """Whether a class or function of the user's gets at a symbol through a global or a cell."""
    if id(code) in seen or is_library(code):
        return False
    seen.add(id(code))
    if isinstance(code, type):
        named = [getattr(x, "fget", x) for base in code.__mro__ for x in vars(base).values()]
    else:
        named = [code.__globals__.get(name) for name in code.__code__.co_names]
        named += [x for cell in code.__closure__ or () for x in gc.get_referents(cell)]
    inner = [x for x in named if isinstance(x, type | types.FunctionType)]
    return has_symbols(r, named) or any(_names_symbols(r, x, seen) for x in inner)


def run(r: Reading, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call without effects, on the numbers that its arguments have."""
    what = getattr(function, "__name__", type(function).__name__)
    for thing in reachable(r, (function, args, kwargs)):
        r.captured.freeze(thing)
        if r.escapes and not is_library(type(thing)) and _names_symbols(r, type(thing), set()):
            r.refuse(f"{what} would run methods of {type(thing).__name__} on symbolic globals")
    if has_symbols(r, function):
        function = concrete(r, function, what)
    args, kwargs = concrete(r, args, what), {k: concrete(r, v, what) for k, v in kwargs.items()}
    result = function(*args, **kwargs)
    if text.is_in(r, (function, args, kwargs)):
        return text.marked(r, result)
    return r.lowered(result) if isinstance(result, Array) else result


def is_own_error(error: BaseException) -> bool:
    """Whether a `raise` statement or a call that ran as it is raised it, and not the reader."""
    names = [frame.f_code.co_qualname for frame, _ in traceback.walk_tb(error.__traceback__)]
    return names[-1] == "Execution.Raise" or names[-1].endswith(".fail") or "run" in names
