"""Functions that run along an axis: running sums and products, and a user's own function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import functions
from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.dtypes import Operands
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy import integers
from symgrad.frontend.numpy.elementwise import astype, elementwise, maximum, minimum
from symgrad.frontend.numpy.joining import concatenate
from symgrad.frontend.numpy.shaping import flat_or_along, moveaxis
from symgrad.graph import Node
from symgrad.graph.shapes import parse_axis, replaced


def _accumulation(
    join: Callable[[Node, Node], Node], start: Callable[[g.DType], Node], counts: bool = True
) -> Callable[..., Node]:
    """A running `join`. Unless it `counts`, Booleans stay Booleans."""

    def accumulate(
        a: Any, axis: Any = None, dtype: Any = None, *, include_initial: bool = False
    ) -> Node:
        array, axis = flat_or_along(astype(a, dtype), axis)
        first = start(g.REAL if array.dtype == g.REAL else g.INT)
        length, row = array.shape[axis], replaced(array.shape, axis)
        carry, x = g.placeholder(first.dtype, row), g.placeholder(array.dtype, row)
        following = elementwise("", join, carry, x)
        _, rows = g.scan(
            length, [(carry, g.build(row, first))], [(x, moveaxis(array, axis, 0))], [following] * 2
        )
        if include_initial:
            rows = concatenate([g.build((1, *row), first), rows])
        is_logical = array.dtype == g.BOOL and not counts
        return astype(moveaxis(rows, 0, axis), bool if is_logical else dtype)

    return accumulate


cumsum = implements(np.cumsum)(_accumulation(g.add, g.zero))
_products = _accumulation(g.mul, functools.partial(g.identity, "prod"))


@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, *, include_initial: bool = False) -> Node:
    values = astype(a, dtype)
    products = _products(values, axis, dtype, include_initial=include_initial)
    if products.dtype != g.INT:
        return products
    rough = _products(astype(values, float), axis, include_initial=include_initial)
    return elementwise("np.cumprod", integers.checked, products, rough)


if hasattr(np, "cumulative_sum"):
    implements(np.cumulative_sum)(cumsum)
    implements(np.cumulative_prod)(cumprod)


def _along_first_axis(rule: Callable[..., Node]) -> Callable[..., Node]:
    return lambda array, axis=0, dtype=None: rule(array, axis, dtype)


_logaddexp = functools.partial(functions.make, "logaddexp")
for _ufunc, _rule in [
    (np.add, cumsum),
    (np.multiply, cumprod),
    (np.maximum, _accumulation(maximum, functools.partial(g.identity, "max"), counts=False)),
    (np.minimum, _accumulation(minimum, functools.partial(g.identity, "min"), counts=False)),
    (np.logaddexp, _accumulation(_logaddexp, lambda _: g.real(-np.inf))),
]:
    implements(_ufunc.accumulate)(_along_first_axis(_rule))


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Array:
    axis = parse_axis(axis, len(as_node(arr).shape))
    array = moveaxis(arr, axis, -1)
    rank = len(array.shape)
    slots = [array, *(g.placeholder(array.dtype, array.shape[k:]) for k in range(1, rank))]
    row = Array(slots[-1])
    Operands([arr]).give(row)
    value = func1d(row, *args, **kwargs)
    result = as_node(value)
    own = len(result.shape)
    for k in reversed(range(1, rank)):
        [result] = g.batch([result], {slots[k]: slots[k - 1]}, array.shape[k - 1])
    whole = Array(moveaxis(result, range(-own, 0), range(axis, axis + own)))
    Operands([value]).give(whole)
    return whole
