"""NumPy's functions that make an array, or whose result's type or shape values decide."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import arrays, indexing, lenses, native, tagged
from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.library.table import rule
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    Formal,
    Scalar,
    Tagged,
    holds_complex,
    is_number,
    is_selection,
    kind_of,
    node_of,
    traits_of,
    untied,
)

_function: Any


@rule(np.asarray, np.asanyarray, np.asarray_chkfinite, np.require)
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
    if arrays.gives_array(r, value):
        value = r.call(type(value).__array__, value)
    if type(value) is Tagged:
        r.lent.update([r.node(value.values)] if value.index is not None and not copy else [])
        value = indexing.unmasked(r, value) if value.index is None else value.values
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
            own = Formal.of(g.as_shape(own.shape), own.dtype, traits_of(own))
            own.parent, own.lens = value, lenses.At(())  # It is the same, unless it is float32.
        value = (
            own if isinstance(own, np.ndarray) else r.heap.array(untied(own), dtype, traits_of(own))
        )
    elif copy:
        value = indexing.copied(r, value)
    return r.subscript(value, (None,) * (ndmin - value.ndim)) if ndmin > value.ndim else value


rule(np.array, np.astype)(lambda r, *args, copy=True, **more: _asarray(r, *args, copy=copy, **more))
rule(np.copy)(
    lambda r, value, order="K", **_: (
        tagged.apply(r, np.copy, value)
        if is_selection(value) and r.site.is_users
        else r.call(np.ascontiguousarray, _asarray(r, value, copy=True))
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
    if own.is_contiguous if type(own) is Formal else own.flags.c_contiguous:
        return own
    return r.heap.array(r.node(own), own.dtype, traits_of(own))


def _like(function: Any) -> None:
    def make(r: Reading, like: Any, *args: Any, **kwargs: Any) -> Any:
        like = like if isinstance(like, np.ndarray) else r.call(np.asarray, like)
        if type(like) is Formal or (
            _has_sizes(r, (args, kwargs.get("shape"))) and function is not np.full_like
        ):
            own = arrays.apply(
                r, np.zeros_like if function is np.empty_like else function, like, *args, **kwargs
            )
            return r.call(np.asarray, own)
        if function is np.full_like:
            indexing.set_item(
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
    indexing.set_item(r, result, ..., fill_value)
    return result


@rule(np.bincount)
def _bincount(r: Reading, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """A `minlength` is taken to be enough until a call shows that it is not."""
    if not r.is_abstract and (r.is_literal or (type(minlength) is int and not minlength)):
        x = r.call(np.asarray, x)
        top = r.call(np.max, x) if x.size != 0 else -1
        top, least = native.concrete(r, (top, minlength), "np.bincount")
        minlength = max(least, int(top) + 1)
    return tagged.apply(r, np.bincount, x, weights, minlength)


def _finding(function: Any) -> None:
    def find(r: Reading, mask: Any, *sides: Any) -> Any:
        mask = r.call(np.not_equal, mask, 0) if holds_complex(mask) else mask
        is_plain = type(mask) in (np.ndarray, Formal) and mask.dtype == bool and mask.ndim
        if sides or not is_plain or (function is np.flatnonzero and mask.ndim > 1):
            return tagged.apply(r, function, mask, *sides)
        return indexing.Positions(r, indexing.copied(r, mask), function is not np.flatnonzero)

    rule(function)(find)


for _function in np.where, np.nonzero, np.flatnonzero:
    _finding(_function)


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
        real = lambda z: indexing.copied(r, r.attribute(z, "real"))
        return type(result)(*map(real, result)) if function is np.linalg.eig else real(result)

    rule(function)(find)


_eigenvalues(np.linalg.eig)
_eigenvalues(np.linalg.eigvals)
