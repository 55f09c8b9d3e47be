"""NumPy's functions that call the user's."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.frontend.python import arrays
from symgrad.frontend.python.library.table import rule
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    traits_of,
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
