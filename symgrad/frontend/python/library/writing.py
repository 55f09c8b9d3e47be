"""NumPy's functions that write to an argument."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from symgrad.frontend.python import arrays, indexing, native, operators, selections
from symgrad.frontend.python.library.table import rule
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
    """`np.add.at` and `np.subtract.at`."""
    if ufunc not in (np.add, np.subtract):
        r.refuse(f"np.{ufunc.__name__}.at has no derivative here")

    index, value = selections.for_adding(r, a, index, value)

    def added(own: Any, index: Any, value: Any) -> Any:
        return arrays.lifted_array(own).at[index].add(value)

    added.natively = lambda own, index, value: np.add.at(own.copy(), index, value)  # type: ignore[attr-defined]
    indexing.store(
        r,
        a,
        arrays.apply(r, added, a, index, value if ufunc is np.add else r.call(np.negative, value)),
    )
