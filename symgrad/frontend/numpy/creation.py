"""New arrays: constants, ranges and grids, for symbolic sizes too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symgrad import functions
from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.dtypes import Operands
from symgrad.frontend.lifting import as_node, is_complex, parse_dtype
from symgrad.frontend.numpy import integers
from symgrad.frontend.numpy.elementwise import apply, astype, elementwise
from symgrad.frontend.numpy.shaping import broadcast_to, moveaxis, ravel
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import as_size, parse_size, whole
from symgrad.native.float_mode import in_default_mode


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Node:
    value, fit = astype(fill_value, dtype), Fit("A new array")
    return (
        broadcast_to(value, shape)
        if value.shape
        else fit.tabulate(fit.shape(shape), lambda *_: value)
    )


def _new(node: Node, dtype: Any) -> Array:
    """As in NumPy, an array of float64 makes what it meets float64."""
    array = Array(node)
    if is_complex(dtype):
        return array.astype(dtype)
    Operands().give(array, np.dtype(g.NUMPY_DTYPES[node.dtype] if dtype is None else dtype))
    return array


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = float) -> Array:
    """An array of zeros. Its sizes may be symbolic.

    >>> zeros(("n", 3)).shape
    (n, 3)
    """
    return _new(full(shape, 0, float if dtype is None or is_complex(dtype) else dtype), dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = float) -> Array:
    """An array of ones. Its sizes may be symbolic.

    >>> ones("2*n").shape
    (2*n,)
    """
    return _new(full(shape, 1, float if dtype is None or is_complex(dtype) else dtype), dtype)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    """Ones on diagonal `k` and zeros elsewhere. The sizes may be symbolic.

    >>> eye("n").shape
    (n, n)
    """
    fit, offset = Fit("eye"), parse_size(k, signed=True)
    kind = g.REAL if is_complex(dtype) else parse_dtype(dtype)
    shape = fit.shape((N, N if M is None else M))
    return _new(fit.tabulate(shape, lambda i, j: g.convert(g.equal(i + offset, j), kind)), dtype)


@implements(np.arange)
@in_default_mode
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    """Evenly spaced values, as in NumPy. Integer bounds may be symbolic.

    >>> arange("n").shape
    (n,)
    """
    given = [0, start, step] if stop is None else [start, stop, step]
    first, last, gap = nodes = [_bound(1 if value is None else value) for value in given]
    fit = Fit("arange")
    if any(node.shape for node in nodes):
        raise fit.error("start, stop and step must be scalars")
    if g.is_value(gap, 0):
        raise fit.error("the step must not be 0")
    if any(node.dtype == g.REAL for node in nodes):
        if all(node.op is Op.CONST and np.isfinite(node.value) for node in nodes):
            return _new(astype(np.arange(*[float(node.value) for node in nodes]), dtype), dtype)
        dtype = float if dtype is None else dtype
        first, last, gap = (
            g.to_int(node) if node.op is Op.CONST and node.value % 1 == 0 else node
            for node in nodes
        )
    span, stride = as_size(last - first), as_size(gap)
    if span is None or stride is None:
        raise ShapeError(
            "The size of this arange would depend on the data. Write start + step * sg.arange(n), "
            "where n is a size or a scalar input declared with dtype=int."
        )
    fit.need(~g.equal(stride, 0), "the step must not be 0")
    count = (span + stride - 1) // stride if g.nonnegative(stride) else -(-span // stride)
    kind = g.INT if dtype is None else parse_dtype(dtype)
    return _new(fit.tabulate([g.pos(count)], lambda i: g.convert(first + stride * i, kind)), dtype)


def _bound(value: Any) -> Node:
    if isinstance(value, str) or (isinstance(value, sp.Expr) and not value.is_number):
        return parse_size(value, signed=True)
    node = whole(as_node(value))
    return as_size(node) or node


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    like = as_node(a)
    value = astype(fill_value, g.NUMPY_DTYPES[like.dtype] if dtype is None else dtype)
    if shape is not None:
        return full(shape, value)
    fit = Fit("np.full_like", like, value)
    fit.broadcast_to(value.shape, like.shape)
    return fit.tabulate(like.shape, lambda *at: spread(value, at))


def _filled_like(value: int) -> Callable[..., Node]:
    return lambda a, dtype=None, *, shape=None: full_like(a, value, dtype, shape=shape)


implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))
# NumPy sends these here only when they are given like=.
implements(np.array, np.asarray)(lambda a, dtype=None: astype(a, dtype))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    first, last = astype(start, float), astype(stop, float)
    fit = Fit("np.linspace", first, last)
    count = fit.length(parse_size(num, signed=True))
    gaps = count - bool(endpoint)
    step = elementwise(
        "np.linspace", lambda a, b: g.select(gaps > 0, (b - a) / gaps, 0), first, last
    )

    def point(i: Node, *at: Node) -> Node:
        value = spread(first, at) + i * spread(step, at)
        if endpoint:
            value = g.select((i >= gaps) & (gaps > 0), spread(last, at), value)
        is_whole = dtype is not None and parse_dtype(dtype) == g.INT
        return functions.make("floor", value) if is_whole else value

    points = astype(moveaxis(fit.tabulate((count, *step.shape), point), 0, axis), dtype)
    if retstep:
        return points, elementwise("np.linspace", lambda h: g.select(gaps > 0, h, np.nan), step)
    return points


@implements(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10) -> Any:
    if as_node(base).shape:
        raise InputError("np.logspace of symbolic values takes a scalar base.")
    return apply(np.power, base, linspace(start, stop, num, endpoint))


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    growth = linspace(0, apply(np.log, apply(np.divide, stop, start)), num, endpoint)
    ends, gaps = astype(stop, float), growth.shape[0] - 1

    def point(i: Node, *at: Node) -> Node:
        value = spread(as_node(start), at) * functions.make("exp", g.read(growth, [i, *at]))
        return g.select((i >= gaps) & (gaps > 0), spread(ends, at), value) if endpoint else value

    return g.tabulate(growth.shape, point)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Node, ...]:
    if indexing not in ("xy", "ij"):
        raise InputError(f"np.meshgrid takes indexing='xy' or 'ij', not {indexing!r}.")
    vectors = [ravel(x) for x in xi]
    order = list(range(len(vectors)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]

    def grid(k: int) -> Node:
        shape = [1 if sparse and j != k else vectors[j].shape[0] for j in order]
        return g.tabulate(shape, lambda *at: g.read(vectors[k], [at[order[k]]]))

    return tuple(map(grid, range(len(vectors))))


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Node:
    array = as_node(x)
    fit = Fit("np.vander", array)
    if len(array.shape) != 1:
        raise fit.error("it takes a vector")
    count = array.shape[0] if N is None else fit.length(parse_size(N, signed=True))

    def power(i: Node, j: Node) -> Node:
        base, exponent = g.read(array, [i]), j if increasing else count - 1 - j
        if base.dtype != g.REAL:
            return integers.power(base, exponent)
        return functions.make("pow", base, exponent)

    return fit.tabulate((*array.shape, count), power)
