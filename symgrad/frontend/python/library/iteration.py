"""Ranges, iterators, and the containers that are made from them."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import branches, lists, native
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.library.table import rule
from symgrad.frontend.python.loops import Counted, PythonLoop, counted
from symgrad.frontend.python.operators import is_users
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    Scalar,
    kind_of,
    node_of,
    sample,
    scalar,
)

_function: Any
_kind: Any


@rule(range)
def _range(r: Reading, *args: Any) -> Any:
    start, stop, step = (0, *args, 1)[:3] if len(args) == 1 else (*args, 1)[:3]
    if r.is_abstract and (
        reals := [x.node for x in args if kind_of(x) is np.float64 and type(x) is Scalar]
    ):
        r.value(reals[0], "range")
    range(*map(sample, args))
    step = native.concrete(r, step, "the step of a range")
    first, end = node_of(start), node_of(stop)
    gap = end - first if step > 0 else first - end
    own = Counted(
        r,
        scalar(g.pos((gap + abs(step) - 1) // abs(step)), int),
        lambda k: scalar(first + node_of(k) * step, int),
    )
    own.ends = (first, end) if step == 1 else None
    return own


class _Lazy(native.Interpreted):
    def __init__(self, r: Reading, items: Any) -> None:
        self.r, self.items = r, items
        r.heap.born(self)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        self.r.consuming(self)
        return next(self.items)


def lazy(r: Reading, items: Any) -> Any:
    return _Lazy(r, items)


def _iterator(r: Reading, count: Any, item: Callable[[Any], Any], is_uniform: bool) -> Counted:
    own = r.heap.born(Counted(r, count, item, is_uniform))
    own.is_iterator = True
    return own


def _sequences(r: Reading, iterables: Any) -> list[Counted] | None:
    found = [counted(r, items) for items in iterables]
    if (
        not found
        or None in found
        or len({id(x) for x in iterables if isinstance(x, Counted)})
        < sum(isinstance(x, Counted) for x in iterables)
    ):
        return None
    for own in filter(None, found):
        own.use_up(own.count)
    return [own for own in found if own]


@rule(zip, always=True)
def _zip(r: Reading, *iterables: Any, strict: bool = False) -> Any:
    if not (own := _sequences(r, iterables)):
        return lazy(r, zip(*map(r.iterate, iterables), strict=strict))
    counts = [node_of(x.count) for x in own]
    if strict and len(set(counts)) > 1:
        list(zip(*[range(native.concrete(r, x.count, "zip")) for x in own], strict=True))
    return _zipped(r, own)


def _zipped(r: Reading, own: list[Counted]) -> Counted:
    count = scalar(functools.reduce(g.imin, [node_of(x.count) for x in own]), int)
    return _iterator(
        r, count, lambda k: tuple([x.item(k) for x in own]), all(x.is_uniform for x in own)
    )


@rule(enumerate, always=True)
def _enumerate(r: Reading, iterable: Any, start: Any = 0) -> Any:
    if not (found := _sequences(r, [iterable])):
        return lazy(r, enumerate(r.iterate(iterable), native.concrete(r, start, "enumerate")))
    [own] = found
    pair = lambda k: (scalar(node_of(k) + node_of(start), int), own.item(k))
    pairs = _iterator(r, own.count, pair, own.is_uniform)
    pairs.ends = own.ends
    return pairs


rule(np.ndenumerate)(
    lambda r, a: r.call(zip, r.call(np.ndindex, r.call(np.shape, a)), r.call(np.ravel, a))
)


@rule(reversed, always=True)
def _reversed(r: Reading, items: Any) -> Any:
    if not (own := counted(r, items)):
        return lazy(r, reversed(list(r.iterate(items))))
    return _iterator(
        r,
        own.count,
        lambda k: own.item(scalar(node_of(own.count) - 1 - node_of(k), int)),
        own.is_uniform,
    )


@rule(map, always=True)
def _map(r: Reading, function: Any, *iterables: Any, strict: bool = False) -> Any:
    if own := not strict and _sequences(r, iterables):
        rows = _zipped(r, own)
        return _iterator(r, rows.count, lambda k: r.call(function, *rows.item(k)), rows.is_uniform)
    together = zip(*map(r.iterate, iterables), strict=strict)
    return lazy(r, (r.call(function, *row) for row in together))


@rule(filter, always=True)
def _filter(r: Reading, test: Any, items: Any) -> Any:
    def passes(item: Any) -> bool:
        return branches.decide(r, g.constant(branches.truth(r, r.call(test or bool, item))))

    return lazy(r, filter(passes, r.iterate(items)))


@rule(functools.reduce, always=True)
def _reduce(r: Reading, function: Any, items: Any, *start: Any, **named: Any) -> Any:
    if start and isinstance(items, Counted | np.ndarray):
        state = r.heap.born({"value": start[0]})
        step = lambda x: r.put(state, "value", r.call(function, r.resolved(state["value"]), x))
        _for_each(r, items, step)
        return r.resolved(state["value"])
    return functools.reduce(functools.partial(r.call, function), r.iterate(items), *start, **named)


def _for_each(r: Reading, items: Any, step: Callable[[Any], Any]) -> None:
    """As a loop of the code's own, which is read once if it can be."""
    flags = r.heap.born({"returned": False})
    PythonLoop(r, r.site._replace(kind="for"), flags, lambda: None).over(items, step)


@rule(itertools.accumulate, always=True)
def _accumulate(r: Reading, items: Any, func: Any = operator.add, *, initial: Any = None) -> Any:
    return lazy(
        r, itertools.accumulate(r.iterate(items), functools.partial(r.call, func), initial=initial)
    )


def _rearranging(function: Any, count: int | None) -> None:
    def apply(r: Reading, *args: Any, **kwargs: Any) -> Any:
        own = [r.iterate(x) for x in args[:count]]
        return lazy(
            r, function(*own, *native.concrete(r, args[len(own) :], function.__name__), **kwargs)
        )

    rule(function)(apply)


for _function in itertools.chain, itertools.zip_longest:
    _rearranging(_function, None)
for _function in itertools.pairwise, itertools.islice, iter, getattr(itertools, "batched", iter):
    _rearranging(_function, 1)


def _choosing(function: Any) -> None:
    """Tuples of items, whose positions are a table."""

    def choose(r: Reading, /, *args: Any, **kwargs: Any) -> Any:
        pools = args if function is itertools.product else args[:1]
        options, kwargs = native.concrete(r, (args[len(pools) :], kwargs), function.__name__)
        own = [
            x
            for pool in pools
            if (x := counted(r, pool if _is_at_hand(pool) else r.call(list, pool)))
        ]
        ranges = [range(native.concrete(r, x.count, function.__name__)) for x in own]
        places = function(*ranges, *options, **kwargs)
        table = list(itertools.islice(places, _MOST_CHOICES))
        pick = lambda row: tuple([own[j % len(own)].item(k) for j, k in enumerate(row)])
        if len(table) == _MOST_CHOICES or not (rows := counted(r, table)):
            return lazy(r, map(pick, itertools.chain(table, places)))
        is_uniform = rows.is_uniform and all(x.is_uniform for x in own)
        return _iterator(r, len(table), lambda k: pick(rows.item(k)), is_uniform)

    rule(function, always=True)(choose)


def _is_at_hand(items: Any) -> bool:
    return isinstance(items, range | tuple) or is_numeric(items)


_MOST_CHOICES = 10**6
for _name in "product", "combinations", "combinations_with_replacement", "permutations":
    _choosing(getattr(itertools, _name))


@rule(np.ndindex, always=True)
def _ndindex(r: Reading, *shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return r.call(itertools.product, *map(range, native.concrete(r, lengths, "np.ndindex")))


@rule(next)
def _next(r: Reading, items: Any, *default: Any) -> Any:
    if isinstance(items, np.flatiter) and (at := items.index) < len(items):
        r.consuming(items)
        next(items)
        return r.subscript(items, at)
    if isinstance(items, np.nditer):
        items = native.concrete(r, items, "next")
    return next(r.iterate(items) if is_users(items) else iter(items), *default)


@rule(list, always=True)
def _list(r: Reading, items: Any = ()) -> Any:
    if type(items) is list:
        return r.heap.born(lists.copied(r, items))
    if isinstance(items, Counted):
        own = r.heap.born([])
        _for_each(r, items, lambda item: r.method(own, "append", item))
        return own
    return r.heap.born(list(r.iterate(items)))


@rule(tuple, always=True)
def _tuple(r: Reading, items: Any = ()) -> Any:
    return items if type(items) is tuple else tuple(r.iterate(items))


@rule(collections.deque, always=True)
def _deque(r: Reading, iterable: Any = (), maxlen: Any = None) -> Any:
    maxlen = native.concrete(r, maxlen, "the length of a deque")
    return r.heap.born(collections.deque(r.iterate(iterable), maxlen))


for _kind in set, frozenset:
    rule(_kind)(
        functools.partial(
            lambda kind, r, items: r.heap.born(native.run(r, kind, list(r.iterate(items)))), _kind
        )
    )


@rule(dict, always=True)
def _dict(r: Reading, items: Any = (), /, **more: Any) -> Any:
    pairs = (
        [(key, r.subscript(items, key)) for key in r.iterate(items)]
        if isinstance(items, dict)
        else [(key, r.subscript(items, key)) for key in r.call(r.attribute(items, "keys"))]
        if is_pandas(items) or native.holds_codes(r, items)
        else map(tuple, map(r.iterate, r.iterate(items)))
    )
    return r.heap.born({native.concrete(r, key, "a key"): value for key, value in pairs} | more)
