"""Built-in functions, `math`, and those of NumPy and SciPy that the rules for arrays do not cover.

Each takes the reading and the call's arguments, of which one at least is symbolic.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import arrays, branches, lenses, native, operators, tagged
from symgrad.frontend.python.captured import StandIn, is_numeric
from symgrad.frontend.python.loops import Counted, PythonLoop, counted
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Either,
    Named,
    Scalar,
    Tagged,
    as_number,
    dtype_for,
    holds_complex,
    is_number,
    kind_of,
    node_of,
    sample,
    scalar,
    traits_of,
    untied,
    wider,
)

Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}
#: These apply even where nothing is symbolic: they look inside nothing, or call the user's code.
ALWAYS: set[Any] = set()


_function: Any
_kind: Any


def rule(*functions: Any, always: bool = False) -> Callable[[Rule], Rule]:
    def register(own: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, own))
        ALWAYS.update(functions * always)
        return own

    return register


def _describing(function: Any) -> None:
    def describe(r: Reading, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(native.forced, args))
        is_nested = function.__module__ != "builtins" and isinstance(args[0], list | tuple)
        first = (
            r.call(np.asarray, args[0]) if is_nested and function is not np.isscalar else args[0]
        )
        if function in (np.shape, np.size) and type(first) in (Tagged, Named):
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
    if Named in (type(a), type(b)) or any(id(x) in r.heap.offsets for x in (a, b)):
        r.refuse("it asks where in memory an array is")
    return np.shares_memory(sample(a), sample(b))


def _eigenvalues(function: Any) -> None:
    def find(r: Reading, a: Any) -> Any:
        """NumPy gives real arrays for a real spectrum. With no values to go by, it is complex."""
        result = tagged.apply(r, function, a)
        r.unless_finite(result)
        values = result[0] if function is np.linalg.eig else result
        if (
            r.is_abstract
            or r.guesses
            or not r.heap.is_symbolic(values)
            or r.call(np.iscomplexobj, a)
        ):
            return result
        is_real = node_of(r.call(np.all, r.call(np.isreal, values)))
        if (
            r.has_slots(is_real)
            or not r.value(is_real)
            or np.iscomplexobj(np.linalg.eigvals([[1]]))
        ):
            return result
        r.assume(is_real)
        real = lambda z: arrays.copied(r, r.attribute(z, "real"))
        return type(result)(*map(real, result)) if function is np.linalg.eig else real(result)

    rule(function)(find)


_eigenvalues(np.linalg.eig)
_eigenvalues(np.linalg.eigvals)
rule(id, always=True)(lambda r, thing: id(thing))


@rule(type, always=True)
def _type(r: Reading, *args: Any) -> Any:
    return type(sample(native.forced(args[0]))) if len(args) == 1 else native.run(r, type, *args)


@rule(len, always=True)
def _len(r: Reading, items: Any) -> Any:
    if isinstance(items, native.Deferred):
        return items.length()
    if operators.is_users(items) and not isinstance(items, list | tuple | dict):
        return r.call(r.attribute(items, "__len__"))
    if type(items) is Tagged:
        size = r.attribute(items, "size")
        return scalar(node_of(size), int)
    if isinstance(items, Counted):
        return items.count
    if isinstance(items, list | tuple | dict | collections.deque):
        r.captured.outline(items)
        return native.length(r, items) if type(items) is list else len(items)
    if type(items) is Named and items.ndim:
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


rule(setattr, always=True)(operators.set_attribute)
rule(object.__setattr__, always=True)(operators.store_attribute)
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


def _number(r: Reading, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        float(np.zeros(sample(value).shape))  # NumPy's own error or warning.
        return arrays.item(r, value, (0,) * value.ndim)
    if not is_number(value):
        raise TypeError(f"must be real number, not {type(sample(value)).__name__}")
    return value


def _converted(kind: type) -> Rule:
    def convert(r: Reading, value: Any) -> Any:
        if issubclass(kind, np.generic) and not is_number(value):
            return r.call(np.array, value, kind)
        if kind is bool:
            return scalar(g.constant(branches.truth(r, value)), bool)
        if holds_complex(value):
            kind(sample(value))  # Python's error, or NumPy's warning.
            value = r.attribute(value, "real")
        node = node_of(_number(r, value))
        if kind is int and node.dtype == g.REAL:
            r.assume((node > -(2.0**62)) & (node < 2.0**62))
            if r.is_literal:
                int(r.value(node))
        if kind in (int, float, np.float64, np.int64, np.bool_):
            return scalar(g.convert(node, dtype_for(kind)), kind)
        return arrays.apply(r, np.astype, value, kind)

    return convert


for _kind in (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_):
    rule(_kind, always=_kind is bool)(_converted(_kind))


@rule(abs)
def _abs(r: Reading, value: Any) -> Any:
    if operators.is_users(value):
        return r.call(r.attribute(value, "__abs__"))
    result = tagged.apply(r, np.absolute, value)
    kind = float if kind_of(value) is complex else kind_of(value)
    is_python = type(value) is Scalar and kind in (float, int, Either)
    return scalar(untied(result), kind, traits_of(result)) if is_python else result


@rule(round)
def _round(r: Reading, value: Any, digits: Any = None) -> Any:
    if r.is_abstract:
        return arrays.apply(r, np.round, value, digits or 0)
    if digits is None:
        return r.call(int, arrays.apply(r, np.rint, value))
    return native.run(r, round, r.stopped(value), digits)


def _mathematical(name: str, ufunc: Any, is_whole: bool = False) -> None:
    function = getattr(math, name)

    def apply(r: Reading, *args: Any) -> Any:
        values = [r.call(float, _number(r, x)) for x in args]
        if r.is_literal:
            r.checked(function, *values)
        own = ufunc if callable(ufunc) else getattr(__import__("scipy.special").special, ufunc)
        if name == "log" and values[1:]:
            return operators.operate(r, operator.truediv, *[r.call(math.log, x) for x in values])
        result = (
            functools.reduce(functools.partial(arrays.apply, r, own), values)
            if own.nin == 2
            else arrays.apply(r, own, *values)
        )
        node, x = node_of(result), node_of(values[0])
        if name in _DOMAINS:
            r.assume(~_DOMAINS[name](x))
        elif node.dtype == g.REAL and name not in _TOTAL:
            r.unless_finite(result)
        return (
            r.call(int, result)
            if is_whole
            else scalar(node, float if node.dtype == g.REAL else bool)
        )

    rule(function)(apply)


#: Where they raise.
_DOMAINS: dict[str, Callable[[g.Node], g.Node]] = {
    **dict.fromkeys(["log", "log2", "log10"], lambda x: x <= 0),
    **dict.fromkeys(["asin", "acos"], lambda x: (x < -1) | (x > 1)),
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    "acosh": lambda x: x < 1,
    "atanh": lambda x: (x <= -1) | (x >= 1),
}
_TOTAL = {"tanh", "atan", "atan2", "asinh", "erf", "erfc", "fabs", "copysign", "cbrt"}
_TOTAL |= {"fmax", "fmin"}
_LIKE_NUMPY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos
atan atan2 asinh acosh atanh pow hypot fabs fmod copysign degrees radians isnan isinf isfinite"""
for _name in _LIKE_NUMPY.split():
    _mathematical(_name, getattr(np, _name))
for _name in {"fmax", "fmin", "signbit"}.intersection(dir(math)):  # Python 3.15's.
    _mathematical(_name, getattr(np, _name))
for _name in "floor", "ceil", "trunc":
    _mathematical(_name, getattr(np, _name), is_whole=True)
for _name, _own in {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}.items():
    _mathematical(_name, _own)


def _as_vector(r: Reading, items: Any) -> Any:
    """Many numbers as an array, if they are that."""
    if type(items) is Tagged and items.index is None:
        return items
    own = counted(r, items)
    is_many = type(items) in (list, tuple) and own is not None and own.is_uniform
    if own and is_many and (type(own.count) is not int or own.count > 8):
        return None if type(own.item(0)) in (list, tuple) else r.call(np.asarray, items)
    return r.call(np.asarray, items) if isinstance(items, np.ndarray | Tagged) else None


@rule(sum, math.fsum)
def _sum(r: Reading, items: Any, start: Any = 0) -> Any:
    if (vector := _as_vector(r, items)) is not None:
        items = [r.call(np.sum, vector, **{"axis": 0} if type(vector) is not Tagged else {})]
    return r.call(functools.reduce, operator.add, items, start)


@rule(math.prod)
def _prod(r: Reading, items: Any, start: Any = 1) -> Any:
    return r.call(functools.reduce, operator.mul, items, start)


def _extreme(function: Any, beats: Any, reduction: Any) -> None:
    def find(r: Reading, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
        items = args if args[1:] else args[0]
        if (
            key is None
            and not args[1:]
            and (vector := _as_vector(r, items)) is not None
            and np.ndim(sample(vector)) == 1
        ):
            r.assume(
                ~node_of(r.call(np.any, r.call(np.isnan, vector)))
            )  # Python would pass over some.
            return r.call(reduction, vector)
        best = score = MISSING
        for item in r.iterate(items):
            own = item if key is None else r.call(key, item)
            if best is MISSING:
                best, score = item, own
                continue
            wins = branches.truth(r, operators.operate(r, beats, own, score))
            is_plain = key is None and is_number(item) and is_number(best) and not r.is_literal
            is_plain &= not (holds_complex(item) or holds_complex(best))
            if is_plain and isinstance(wins, g.Node):
                best = score = _chosen(r, wins, item, best, reduction)
            else:
                sides = [functools.partial(tuple, pair) for pair in ((item, own), (best, score))]
                best, score = branches.branch(r, r.site._replace(kind="extreme"), wins, *sides)
        return function([]) if best is default is MISSING else default if best is MISSING else best

    rule(function, always=True)(find)


def _chosen(r: Reading, wins: g.Node, new: Any, old: Any, reduction: Any) -> Any:
    kind = wider(kind_of(new), kind_of(old))
    a, b = (g.convert(node_of(x), dtype_for(kind)) for x in (new, old))
    if a.dtype != g.REAL:
        return scalar(g.select(wins, a, b), kind)
    # At a tie it has the slopes of NumPy's. A NaN that comes later is passed over.
    both = node_of(arrays.apply(r, np.maximum if reduction is np.max else np.minimum, new, old))
    return scalar(g.select(g.isnan(a), b, both), kind)


_extreme(max, operator.gt, np.max)
_extreme(min, operator.lt, np.min)


def _quantifier(function: Any, reduction: Any) -> None:
    def test(r: Reading, items: Any) -> Any:
        if (vector := _as_vector(r, items)) is not None and np.ndim(sample(vector)) == 1:
            return r.call(bool, r.call(reduction, vector))
        parts = []
        for item in r.iterate(items):
            parts.append(g.constant(branches.truth(r, item)))
            if parts[-1] is g.boolean(function is any):
                break
        return scalar((g.any_of if function is any else g.all_of)(parts), bool)

    rule(function, always=True)(test)


_quantifier(any, np.any)
_quantifier(all, np.all)


@rule(sorted, always=True)
def _sorted(r: Reading, items: Any, *, key: Any = None, reverse: bool = False) -> Any:
    own = list(r.iterate(items))
    keys = own if key is None else [r.call(key, item) for item in own]
    if key is None and native.has_symbols(r, own) and all(map(is_number, own)):
        return list(r.iterate(r.call(np.sort, own)))[:: -1 if reverse else 1]
    if native.has_symbols(r, keys) and all(map(is_number, keys)):
        values = r.call(np.array, keys)
        order = r.call(np.argsort, r.call(np.negative, values) if reverse else values)
        return r.heap.born([own[k] for k in native.concrete(r, order, "sorted")])
    keys = native.concrete(r, keys, "sorted")
    return r.heap.born(
        [own[k] for k in sorted(range(len(own)), key=keys.__getitem__, reverse=reverse)]
    )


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
    return _iterator(
        r,
        own.count,
        lambda k: (scalar(node_of(k) + node_of(start), int), own.item(k)),
        own.is_uniform,
    )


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
    rows = zip(*map(r.iterate, iterables), strict=strict)
    if own := _sequences(r, iterables):
        rows = _zipped(r, own)
        return _iterator(r, rows.count, lambda k: r.call(function, *rows.item(k)), rows.is_uniform)
    return lazy(r, (r.call(function, *row) for row in rows))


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
for _function in itertools.pairwise, itertools.islice, iter:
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


@rule(next)
def _next(r: Reading, items: Any, *default: Any) -> Any:
    return next(iter(items), *default)


@rule(list, tuple, always=True)
def _list(r: Reading, items: Any = ()) -> Any:
    if type(items) is list:
        r.captured.freeze(items)
        return r.heap.born(list(items))
    if isinstance(items, Counted):
        own = r.heap.born([])
        _for_each(r, items, lambda item: r.method(own, "append", item))
        return own
    return r.heap.born(list(r.iterate(items)))


@rule(tuple, always=True)
def _tuple(r: Reading, items: Any = ()) -> Any:
    return items if type(items) is tuple else tuple(r.iterate(items))


rule(collections.deque)(
    lambda r, items=(), maxlen=None: r.heap.born(collections.deque(r.iterate(items), maxlen))
)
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
        else map(tuple, map(r.iterate, r.iterate(items)))
    )
    return r.heap.born({native.concrete(r, key, "a key"): value for key, value in pairs} | more)


@rule(vars, always=True)
def _vars(r: Reading, thing: Any) -> Any:
    own = r.parts_of_object(thing, vars)
    return (
        r.fetched(own, r.captured.attribute(thing, "__dict__", own), "")
        if thing in r.captured
        else own
    )


@rule(copy.copy, copy.deepcopy)
def _copy(r: Reading, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return r.call(np.copy, value)
    r.captured.freeze(value)
    return value if type(value) is Scalar else r.heap.born(copy.copy(value))


@rule(copy.deepcopy)
def _deepcopy(r: Reading, value: Any) -> Any:
    things = list(native.reachable(r, value))
    for thing in things:
        r.captured.freeze(thing)
    known = {
        id(x): r.call(np.copy, x) if isinstance(x, np.ndarray) else x
        for x in things
        if native.is_symbolic(r, x)
    }
    return copy.deepcopy(value, known)


@rule(
    np.asarray,
    np.asanyarray,
    np.ascontiguousarray,
    np.asarray_chkfinite,
    np.array,
    np.copy,
    np.astype,
    np.require,
)
def _asarray(
    r: Reading,
    value: Any,
    dtype: Any = None,
    *_: Any,
    copy: Any = None,
    ndmin: int = 0,
    **options: Any,
) -> Any:
    value, copy = native.forced(value), getattr(copy, "value", copy) == 1  # Or NumPy's `_CopyMode`.
    if isinstance(value, np.flatiter):
        value = r.call(np.ravel, value.base)
    if isinstance(value, StandIn) and hasattr(type(value), "_as_array"):
        value = r.call(r.attribute(value, "_as_array"))
    if type(value) is Tagged:
        value = arrays.unmasked(r, value) if value.index is None else value.values
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, native.Interpreted):
        value = list(r.iterate(value))
    if type(value) is Scalar:
        value, copy = r.heap.array(value.untied, value.kind, value.traits), False
    elif not isinstance(value, np.ndarray):
        value, copy = tagged.apply(r, np.asarray, value), None
        if is_number(value):
            value = r.heap.array(
                r.node(value), kind_of(value), traits_of(value)._replace(leading=None)
            )
    is_cast = dtype is not None and traits_of(value).follows is not None
    if dtype is not None and (np.dtype(dtype) != value.dtype or is_cast):
        if np.dtype(dtype).kind not in "fiubc":
            return arrays.on_numbers(r, np.array, (value, dtype), {})
        own = arrays.apply(r, np.astype, value, dtype)
        if np.dtype(dtype) == value.dtype and not copy and isinstance(own, np.ndarray):
            own = Named.of(g.as_shape(own.shape), own.dtype, traits_of(own))
            own.parent, own.lens = value, lenses.At(())  # It is the same, unless it is float32.
        value = (
            own if isinstance(own, np.ndarray) else r.heap.array(untied(own), dtype, traits_of(own))
        )
    elif copy:
        value = arrays.copied(r, value)
    return r.subscript(value, (None,) * (ndmin - value.ndim)) if ndmin > value.ndim else value


rule(np.array, np.astype)(lambda r, *args, copy=True, **more: _asarray(r, *args, copy=copy, **more))
rule(np.copy)(
    lambda r, value, order="K", **_: (
        r.call(np.ascontiguousarray, _asarray(r, value, copy=True))
        if order == "C" and getattr(value, "ndim", 0) > 1
        else _asarray(r, value, copy=True)
    )
)
rule(np.fromiter)(
    lambda r, items, dtype, count=-1: _asarray(r, r.call(list, items), dtype, copy=True)
)


@rule(np.ascontiguousarray)
def _contiguous(r: Reading, value: Any, dtype: Any = None) -> Any:
    own = _asarray(r, value, dtype, ndmin=1)
    if own.is_contiguous if type(own) is Named else own.flags.c_contiguous:
        return own
    return r.heap.array(r.node(own), own.dtype, traits_of(own))


def _like(function: Any) -> None:
    def make(r: Reading, like: Any, *args: Any, **kwargs: Any) -> Any:
        like = like if isinstance(like, np.ndarray) else r.call(np.asarray, like)
        if type(like) is Named or (
            _has_sizes(r, (args, kwargs.get("shape"))) and function is not np.full_like
        ):
            own = arrays.apply(
                r, np.zeros_like if function is np.empty_like else function, like, *args, **kwargs
            )
            return r.call(np.asarray, own)
        if function is np.full_like:
            arrays.set_item(
                r,
                result := make_empty(like, *args[1:], **kwargs),
                ...,
                args[0] if args else kwargs.pop("fill_value"),
            )
            return result
        args, kwargs = native.concrete(r, (args, kwargs), "a shape")
        return r.heap.born(
            (np.zeros_like if function is np.empty_like else function)(like, *args, **kwargs)
        )

    def make_empty(*args: Any, fill_value: Any = None, **kwargs: Any) -> Any:
        return np.zeros_like(*args, **kwargs)

    rule(function, always=function is not np.full_like)(make)


for _function in np.zeros_like, np.ones_like, np.empty_like, np.full_like:
    _like(_function)


def _has_sizes(r: Reading, value: Any) -> bool:
    """Whether a shape is to stay symbolic."""
    return (r.is_abstract or bool(r.sizes) or bool(r.guesses and r.slots)) and native.has_symbols(
        r, value
    )


def _sized(function: Any) -> None:
    def make(r: Reading, *args: Any, **kwargs: Any) -> Any:
        like = kwargs.pop("like", None)
        if _has_sizes(r, (args, kwargs, like)):
            return arrays.apply(r, np.eye if function is np.identity else function, *args, **kwargs)
        own = np.zeros if function is np.empty else function
        return r.heap.born(native.run(r, own, *args, **kwargs))

    rule(function, always=True)(make)


for _function in np.zeros, np.ones, np.empty, np.eye, np.identity:
    _sized(_function)


@rule(np.full)
def _full(r: Reading, shape: Any, fill_value: Any, dtype: Any = None, like: Any = None) -> Any:
    if r.is_abstract:
        return arrays.apply(r, np.full, shape, fill_value, dtype)
    result = r.call(
        np.zeros, shape, dtype or r.call(np.result_type, r.call(np.asarray, fill_value))
    )
    arrays.set_item(r, result, ..., fill_value)
    return result


def _finding(function: Any) -> None:
    def find(r: Reading, mask: Any, *sides: Any) -> Any:
        mask = r.call(np.not_equal, mask, 0) if holds_complex(mask) else mask
        is_plain = type(mask) in (np.ndarray, Named) and mask.dtype == bool and mask.ndim
        if sides or not is_plain or (function is np.flatnonzero and mask.ndim > 1):
            return tagged.apply(r, function, mask, *sides)
        return arrays.Positions(r, arrays.copied(r, mask), function is not np.flatnonzero)

    rule(function)(find)


for _function in np.where, np.nonzero, np.flatnonzero:
    _finding(_function)


@rule(np.fill_diagonal, always=True)
def _fill_diagonal(r: Reading, a: Any, val: Any, wrap: bool = False) -> Any:
    if type(a) is Named and a.ndim == 2 and not wrap and a.shape[0] == a.shape[1]:
        at = r.call(np.arange, as_number(a.shape[0]))
        return arrays.set_item(r, a, (at, at), val)
    if type(a) is Named:
        r.refuse("np.fill_diagonal takes a square matrix here")
    if wrap or a.ndim != 2 or np.size(sample(val)) not in (1, min(a.shape)):
        return r.call(inspect.unwrap(np.fill_diagonal), a, val, wrap)
    corner = (slice(min(a.shape)),) * 2
    square = arrays.item(r, a, corner) if r.heap.is_symbolic(a) else a[corner]
    return arrays.set_item(r, r.call(np.einsum, "ii->i", square), ..., val)


@rule(np.copyto, always=True)
def _copyto(r: Reading, dst: Any, src: Any, casting: Any = None, where: Any = True) -> None:
    arrays.set_item(r, dst, ..., src if where is True else r.call(np.where, where, src, dst))


@rule(np.putmask, always=True)
def _putmask(r: Reading, a: Any, mask: Any, values: Any) -> None:
    _copyto(
        r,
        a,
        values
        if getattr(values, "shape", ()) == a.shape or is_number(values)
        else r.call(np.resize, values, r.attribute(a, "shape")),
        where=mask,
    )


@rule(np.put, always=True)
def _put(r: Reading, a: Any, ind: Any, v: Any) -> None:
    operators.set_item(r, r.attribute(a, "flat"), ind, v)


@rule(np.place, always=True)
def _place(r: Reading, arr: Any, mask: Any, vals: Any) -> None:
    mask = native.run(r, np.array, mask, bool)
    arrays.set_item(
        r, arr, mask, r.call(np.take, r.call(np.ravel, vals), np.arange(mask.sum()), mode="wrap")
    )


def scatter(r: Reading, ufunc: np.ufunc, a: Any, index: Any, value: Any = None) -> None:
    """`np.add.at` and `np.subtract.at`."""
    if ufunc not in (np.add, np.subtract):
        r.refuse(f"np.{ufunc.__name__}.at has no derivative here")

    def added(own: Any, index: Any, value: Any) -> Any:
        return arrays.lifted_array(own).at[index].add(value)

    added.natively = lambda own, index, value: np.add.at(own.copy(), index, value)  # type: ignore[attr-defined]
    arrays.store(
        r,
        a,
        arrays.apply(r, added, a, index, value if ufunc is np.add else r.call(np.negative, value)),
    )


@rule(np.piecewise, always=True)
def _piecewise(r: Reading, x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    if traits_of(x).leading:
        pieces = [arrays.on_arrays(r, f) if callable(f) else f for f in r.iterate(funclist)]
        return arrays.apply(r, np.piecewise, x, condlist, pieces, *args, **kwargs)
    return r.call(_pieces, r.call(np.asarray, x), condlist, funclist, args, kwargs)


def _pieces(x: Any, conditions: Any, pieces: Any, args: Any, kwargs: Any) -> Any:
    """This is read, like the user's code."""
    is_one = np.isscalar(conditions) or (
        not isinstance(conditions[0], list | np.ndarray) and x.ndim != 0
    )
    masks = [np.asarray(c, bool) for c in ([conditions] if is_one else conditions)]
    if len(pieces) == len(masks) + 1:
        masks.append(np.asarray(~np.any(np.stack(masks), axis=0)))
    result = np.zeros_like(x)
    for mask, piece in zip(masks, pieces, strict=True):
        result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result


def vectorized(r: Reading, own: np.vectorize, *args: Any, **kwargs: Any) -> Any:
    if own.signature or own.excluded or kwargs:
        r.refuse("np.vectorize is read only without signature, excluded or keywords")
    result = r.call(_each, r.attribute(own, "pyfunc"), args)
    return r.call(np.astype, result, np.dtype(own.otypes[0])) if own.otypes else result


def _each(function: Any, args: Any) -> Any:
    """This is read, like the user's code."""
    wide = np.broadcast_arrays(*[np.asarray(arg) for arg in args])
    values = [function(*point) for point in zip(*[np.ravel(arg) for arg in wide])]
    return np.array(values).reshape(wide[0].shape)


@rule(np.apply_along_axis, always=True)
def _along(r: Reading, function: Any, axis: int, array: Any, *args: Any, **kwargs: Any) -> Any:
    return r.call(_each_line, function, axis, r.call(np.asarray, array), args, kwargs)


def _each_line(function: Any, axis: int, array: Any, args: Any, kwargs: Any) -> Any:
    """This is read, like the user's code."""
    moved = np.moveaxis(array, axis, -1)
    rows = np.array(
        [function(line, *args, **kwargs) for line in moved.reshape(-1, moved.shape[-1])]
    )
    own, first = rows.reshape(moved.shape[:-1] + rows.shape[1:]), axis % array.ndim
    return np.moveaxis(
        own, list(range(array.ndim - 1, own.ndim)), list(range(first, first + rows.ndim - 1))
    )
