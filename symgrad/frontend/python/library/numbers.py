"""Python's numbers, `math`, and the built-in reductions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import arrays, branches, indexing, lists, native, operators, tagged
from symgrad.frontend.python.library.table import Rule, rule
from symgrad.frontend.python.loops import counted
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.python.values import (
    MISSING,
    Either,
    Scalar,
    Tagged,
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

_kind: Any


def _number(r: Reading, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        float(np.zeros(sample(value).shape))  # NumPy's own error or warning.
        return indexing.item(r, value, (0,) * value.ndim)
    if not is_number(value):
        raise TypeError(f"must be real number, not {type(sample(value)).__name__}")
    return value


def _converted(kind: type) -> Rule:
    def convert(r: Reading, value: Any) -> Any:
        if special := operators.special_method(r, value, f"__{kind.__name__}__"):
            return r.call(special)
        if issubclass(kind, np.generic) and not is_number(value):
            return r.call(np.array, value, kind)
        if kind is bool:
            return scalar(g.constant(branches.truth(r, value)), bool)
        if holds_complex(value):
            kind(sample(value))  # Python's error, or NumPy's warning.
            value = r.attribute(value, "real")
        node = node_of(_number(r, value))
        if kind is int and node.dtype == g.REAL:
            fits = (node > -(2.0**62)) & (node < 2.0**62)
            if r.is_literal and not r.value(fits):
                r.has_effects = True
                return int(r.value(node))  # Python's error, or its large integer.
            r.assume(fits)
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
    if (selected := lists.selection(r, items, of_records=False)) is not None:
        return selected
    own = counted(r, items)
    is_many = type(items) in (list, tuple) and own is not None and own.is_uniform
    if own and is_many and (type(own.count) is not int or own.count > 8):
        return None if type(own.item(0)) in (list, tuple) else r.call(np.asarray, items)
    return r.call(np.asarray, items) if isinstance(items, np.ndarray | Tagged) else None


@rule(sum, math.fsum)
def _sum(r: Reading, items: Any, start: Any = 0) -> Any:
    if (vector := _as_vector(r, items)) is not None:
        total = r.call(np.sum, vector, axis=0)
        if type(items) is list and type(vector) is Tagged and type(total) is Scalar:
            # That of no items is Python's 0, and a division of that by 0 raises.
            kinds: dict[type, type] = {np.float64: Either, np.int64: int}
            total = Scalar(total.untied, kinds.get(total.kind, total.kind), total.traits)
        items = [total]
    return r.call(functools.reduce, operator.add, items, start)


@rule(math.prod)
def _prod(r: Reading, items: Any, start: Any = 1) -> Any:
    return r.call(functools.reduce, operator.mul, items, start)


@stands_for("math.sumprod")
def _sum_of_products(p: Any, q: Any) -> Any:
    return sum(a * b for a, b in zip(p, q, strict=True))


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
