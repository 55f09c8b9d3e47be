"""NumPy's functions that write to an argument."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from symgrad.frontend.array import Array
from symgrad.frontend.numpy.updates import combine_at
from symgrad.frontend.python import arrays, indexing, native, operators, selections
from symgrad.frontend.python.library.table import rule
from symgrad.frontend.python.options import settled
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    Formal,
    as_number,
    is_number,
    sample,
)


@rule(np.fill_diagonal, always=True)
def _fill_diagonal(r: Reading, a: Any, val: Any, wrap: bool = False) -> Any:
    if type(a) is Formal and a.ndim == 2 and not wrap and a.shape[0] == a.shape[1]:
        at = r.call(np.arange, as_number(a.shape[0]))
        return indexing.set_item(r, a, (at, at), val)
    if type(a) is Formal:
        r.refuse("np.fill_diagonal takes a square matrix here")
    if wrap or a.ndim != 2 or np.size(sample(val)) not in (1, min(a.shape)):
        return r.call(inspect.unwrap(np.fill_diagonal), a, val, wrap)
    corner = (slice(min(a.shape)),) * 2
    square = indexing.item(r, a, corner) if r.heap.is_symbolic(a) else a[corner]
    return indexing.set_item(r, r.call(np.einsum, "ii->i", square), ..., val)


@rule(np.copyto, always=True)
def _copyto(r: Reading, dst: Any, src: Any, casting: Any = None, where: Any = True) -> None:
    indexing.set_item(r, dst, ..., src if where is True else r.call(np.where, where, src, dst))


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
    indexing.set_item(
        r, arr, mask, r.call(np.take, r.call(np.ravel, vals), np.arange(mask.sum()), mode="wrap")
    )


def scatter(r: Reading, ufunc: np.ufunc, a: Any, index: Any, value: Any = None) -> None:
    """`ufunc.at`."""
    if ufunc is np.subtract:
        ufunc, value = np.add, r.call(np.negative, value)
    if ufunc is np.add:
        index, value = selections.for_adding(r, a, index, value)

    def changed(own: Any, index: Any, value: Any) -> Any:
        if ufunc is np.add:
            return arrays.lifted_array(own).at[index].add(value)
        return Array(combine_at(ufunc, own, index, value))

    def natively(own: Any, index: Any, *value: Any) -> Any:
        ufunc.at(own := own.copy(), index, *value[: ufunc.nin - 1])
        return own

    changed.natively = natively  # type: ignore[attr-defined]
    indexing.store(r, a, arrays.apply(r, changed, a, index, value))


def reduce_at(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Any:
    """This is read. A run starts as its first entry, and the others are scattered onto that."""
    values, starts = np.moveaxis(np.asarray(array), axis, 0), np.array(settled(indices))
    dtype = ufunc.reduceat(np.zeros(len(values), values.dtype), starts).dtype
    others = np.maximum(np.diff(starts, append=len(values)) - 1, 0)
    runs = np.repeat(np.arange(len(starts)), others)
    places = np.arange(len(runs)) + (starts + 1 + others - np.cumsum(others))[runs]
    result = values[starts].astype(dtype)
    ufunc.at(result, runs, values[places])
    return np.moveaxis(result, 0, axis)
