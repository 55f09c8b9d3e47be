"""Sums, products, extremes and moments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import functions
from symgrad import graph as g
from symgrad.frontend.dispatch import call_rule, implements
from symgrad.frontend.lifting import as_node, parse_dtype
from symgrad.frontend.numpy import integers
from symgrad.frontend.numpy.elementwise import astype, elementwise, isclose, multiply
from symgrad.graph import Node
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import parse_axes


class Reduction:
    """Some axes of an array, to be reduced. Its indices are numbered as the result's axes are."""

    def __init__(
        self, operation: str, a: Any, axis: Any, keepdims: bool = False, where: Any = True
    ) -> None:
        self.array = as_node(a)
        self.fit = Fit(operation, self.array)
        shape = self.array.shape
        is_lone = not shape and isinstance(axis, int) and axis in (0, -1)
        self.axes = () if is_lone else tuple(sorted(parse_axes(axis, len(shape))))
        one = g.integer(1)
        kept = [(k, one if k in self.axes else n) for k, n in enumerate(shape)]
        kept = [(k, n) for k, n in kept if keepdims or k not in self.axes]
        self.shape = tuple([n for _, n in kept])
        self.over = g.axes([shape[k] for k in self.axes], len(kept))
        place = dict(zip([k for k, _ in kept], g.axes(self.shape))) | dict(
            zip(self.axes, self.over)
        )
        self.position = [place[k] for k in range(len(shape))]
        self.term = g.read(self.array, self.position)
        mask = as_node(where)
        self.fit.broadcast_to(mask.shape, shape)
        self.included = g.to_bool(self.beside(mask))

    def beside(self, other: Node) -> Node:
        """The element of another array that broadcasts against the term."""
        extra = len(other.shape) - len(self.position)
        return spread(other, [g.integer(0)] * extra + self.position)

    def reduce(self, kind: str, body: Node) -> Node:
        if body.dtype == g.BOOL and kind in ("max", "min"):
            return self.reduce("any", body) if kind == "max" else ~self.reduce("any", ~body)
        body = g.select(self.included, body, g.identity(kind, body.dtype))
        return g.reduce(kind, self.over, body)

    def count(self) -> Node:
        if self.included is g.TRUE:
            return g.volume(map(g.extent, self.over))
        return self.reduce("sum", g.integer(1))

    def need_elements(self) -> None:
        nonempty = g.all_of([g.extent(i) > 0 for i in self.over])
        self.fit.need(nonempty, "there is no extreme along an empty axis")

    def scalar(self, value: Any, keyword: str) -> Node:
        node = as_node(value)
        if node.shape:
            raise self.fit.error(f"{keyword} must be a scalar")
        return node

    def result(self, value: Node) -> Node:
        return g.build(self.shape, self.fit.checked(value))


def _converted(term: Node, dtype: Any) -> Node:
    return term if dtype is None else g.convert(term, parse_dtype(dtype))


@implements(np.sum)
def total(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Node:
    r = Reduction("np.sum", a, axis, keepdims, where)
    [term] = g.promote(_converted(r.term, dtype))
    start = g.convert(r.scalar(initial, "initial"), term.dtype)
    return r.result(_converted(r.reduce("sum", term) + start, dtype))


@implements(np.prod)
def product(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 1,
    where: Any = True,
) -> Node:
    r = Reduction("np.prod", a, axis, keepdims, where)
    [term] = g.promote(_converted(r.term, dtype))
    start = g.convert(r.scalar(initial, "initial"), term.dtype)
    value = r.reduce("prod", g.to_real(term)) * start
    if term.dtype == g.INT:
        value = integers.checked(g.as_atom(r.reduce("prod", term) * start), value)
    return r.result(_converted(value, dtype))


def _extreme(kind: str) -> Callable[..., Node]:
    def extreme(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Node:
        r = Reduction(f"np.{kind}", a, axis, keepdims, where)
        if initial is None:
            if r.included is not g.TRUE:
                raise r.fit.error("where= needs initial=, for when it selects nothing")
            r.need_elements()
            return r.result(r.reduce(kind, r.term))
        start = g.convert(r.scalar(initial, "initial"), r.term.dtype)
        return r.result(functions.make(f"{kind}imum", r.reduce(kind, r.term), start))

    return extreme


largest = implements(np.max, np.amax)(_extreme("max"))
smallest = implements(np.min, np.amin)(_extreme("min"))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    r = Reduction("np.ptp", a, axis, keepdims)
    r.need_elements()
    [term] = g.promote(r.term)
    return r.result(r.reduce("max", term) - r.reduce("min", term))


@implements(np.any)
def any_true(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Node:
    r = Reduction("np.any", a, axis, keepdims, where)
    return r.result(r.reduce("any", g.to_bool(r.term)))


@implements(np.all)
def all_true(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Node:
    r = Reduction("np.all", a, axis, keepdims, where)
    return r.result(~r.reduce("any", ~g.to_bool(r.term)))


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    return all_true(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Node:
    a, b = as_node(a1), as_node(a2)
    if len(a.shape) != len(b.shape):
        return g.FALSE
    at = g.axes(a.shape)
    same_shape = g.all_of(map(g.equal, a.shape, b.shape))
    differs = g.in_range(at, b.shape) & ~g.equal(g.read(a, at), g.read(b, at))
    return same_shape & ~g.reduce("any", at, differs)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return total(astype(a, bool), axis, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Node:
    r = Reduction("np.mean", a, axis, keepdims, where)
    return r.result(_converted(r.reduce("sum", g.to_real(r.term)) / r.count(), dtype))


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    r = Reduction("np.average", a, axis, keepdims)
    weight, w = g.ONE, as_node(1 if weights is None else weights)
    if weights is not None and len(w.shape) == len(r.array.shape) and len(r.axes) < len(w.shape):
        r.fit.same_shape([w.shape, r.array.shape])
        weight = g.read(w, r.position)
    elif weights is not None:
        order = r.axes if len(w.shape) == len(r.array.shape) else parse_axes(axis, len(r.position))
        r.fit.same_shape([w.shape, tuple([r.array.shape[k] for k in order])])
        weight = g.read(w, [r.position[k] for k in order])
    mass = r.reduce("sum", g.to_real(weight))
    value = r.result(r.reduce("sum", multiply(weight, g.to_real(r.term))) / mass)
    return (value, r.result(mass)) if returned else value


def materialised(a: Any) -> Node:
    """The values as reals, rounded once, for an operation that reads them in two passes.

    Both passes then see the same bits, and the operation is one edge out of its operand.
    """
    return elementwise("", lambda x: functions.make("rounded", g.to_real(x)), a)


def _centre(r: Reduction) -> Node:
    """The mean, measured from one of the values, so that equal numbers have no spread at all."""
    first = g.substitute(r.term, dict.fromkeys(r.over, g.integer(0)))
    anchor = first if r.included is g.TRUE else r.reduce("max", r.term)
    origin = r.beside(r.result(functions.make("shift", g.stop(anchor))))
    return r.result(origin + r.reduce("sum", r.term - origin) / r.count())


def _spread_about_mean(operation: str, finish: Callable[[Node], Node]) -> Callable[..., Node]:
    def moment(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: Any = None,
    ) -> Node:
        values = materialised(a)
        r = Reduction(operation, values, axis, keepdims, where)
        centre = r.beside(_centre(Reduction(operation, values, axis, True, where)))
        freedom = r.count() - r.scalar(ddof if correction is None else correction, "ddof")
        squares = r.reduce("sum", g.powi(r.term - centre, 2))
        return r.result(_converted(finish(squares / g.select(freedom > 0, freedom, 0)), dtype))

    return moment


variance = implements(np.var)(_spread_about_mean("np.var", lambda value: value))
deviation = implements(np.std)(
    _spread_about_mean("np.std", lambda s: functions.make("norm_root", s))
)


def _skipping_nan(rule: Callable[..., Node]) -> Callable[..., Node]:
    def skipping(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        return rule(a, axis, dtype, keepdims=keepdims, where=_present(a))

    return skipping


def _present(a: Any) -> Node:
    return elementwise("", lambda x: ~g.isnan(x), a)


def _nan_moment(rule: Callable[..., Node]) -> Callable[..., Node]:
    def skipping(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
    ) -> Node:
        value = rule(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=_present(a))
        if as_node(a).dtype != g.REAL or g.is_value(as_node(ddof), 0):
            return value
        # With no degree of freedom left these give NaN, where np.var gives infinity.
        count = total(_present(a), axis, keepdims=keepdims)
        return elementwise("", lambda v, n, k: g.select(n > k, v, math.nan), value, count, ddof)

    return skipping


def _nan_extreme(kind: str) -> Callable[..., Node]:
    def skipping(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
        r = Reduction(f"np.nan{kind}", a, axis, keepdims, _present(a))
        r.need_elements()
        value = r.reduce(kind, r.term)
        is_real = value.dtype == g.REAL
        return r.result(g.select(r.reduce("any", g.TRUE), value, math.nan) if is_real else value)

    return skipping


implements(np.nansum)(_skipping_nan(total))
implements(np.nanprod)(_skipping_nan(product))
implements(np.nanmean)(_skipping_nan(mean))
implements(np.nanvar)(_nan_moment(variance))
implements(np.nanstd)(_nan_moment(deviation))
implements(np.nanmax)(_nan_extreme("max"))
implements(np.nanmin)(_nan_extreme("min"))


def _along_first_axis(rule: Callable[..., Node]) -> Callable[..., Node]:
    def reduce(array: Any, axis: Any = 0, **options: Any) -> Node:
        return call_rule(rule, "A ufunc's reduce", (array, axis), options)

    return reduce


implements(np.add.reduce)(_along_first_axis(total))
implements(np.multiply.reduce)(_along_first_axis(product))
implements(np.maximum.reduce)(_along_first_axis(largest))
implements(np.minimum.reduce)(_along_first_axis(smallest))
implements(np.logical_or.reduce)(_along_first_axis(any_true))
implements(np.logical_and.reduce)(_along_first_axis(all_true))
