"""Arithmetic and reductions. pandas runs on dummies for the labels, and NumPy gives the values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.frontend.python import arrays, native
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.pandas import cells
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Scalar, Tagged, sample


def is_labelled(value: Any) -> bool:
    return value.index is not None if type(value) is Tagged else is_pandas(value)


def dummy(r: Reading, value: Any, length: int = 1) -> Any:
    """With the same labels, shape and type. A named size has this length."""
    if type(value := cells.current(r, value)) is Tagged and value.index is not None:
        ones = np.ones(len(value.index), value.values.dtype)
        return sys.modules["pandas"].Series(ones, value.index, name=value.name)
    if type(value) in (Tagged, list, tuple) and native.has_symbols(r, value):
        value = r.call(np.asarray, value)
    if is_numeric(value):
        return np.ones([n if type(n) is int else length for n in value.shape], value.dtype)
    return sample(value) if type(value) is Scalar else value


def on_dummies(r: Reading, function: Any, args: Any, kwargs: Any, length: int = 0) -> Any:
    length = length or next((dummy(r, x).shape[-1] for x in args if is_labelled(x)), 1)
    with np.errstate(all="ignore"):
        given = [dummy(r, x, length) for x in args]
        return function(*given, **{k: dummy(r, x, length) for k, x in kwargs.items()})


def aligned(r: Reading, value: Any, axes: dict[int, Any]) -> Any:
    """Its plain values, at these labels."""
    if not is_labelled(value):
        return cells.numbers(r, value) if type(value) is Tagged else value
    for axis, labels in axes.items() if hasattr(own := dummy(r, value), "axes") else ():
        if not own.axes[axis].equals(labels):
            target = sys.modules["pandas"].Series(0.0, labels)
            own = cells.encoded(r, value).align(target, "right", axis=axis)[0]
            value = cells.decoded(r, own)
            if not own.axes[axis].equals(labels) or np.asarray(own).dtype == object:
                r.refuse("pandas aligns labels that repeat or are missing here; use .reindex first")
    return cells.numbers(r, value)


def elementwise(r: Reading, compute: Any, operands: Any, like: Any, axis: Any = 1) -> Any:
    """A Series goes along this axis of a DataFrame."""
    values = []
    for x in operands:
        if like.ndim == 2 and is_labelled(x) and dummy(r, x).ndim == 1:
            values += [r.call(np.expand_dims, aligned(r, x, {0: like.axes[axis]}), 1 - axis)]
        else:
            values += [aligned(r, x, dict(enumerate(getattr(like, "axes", ()))))]
    result = compute(*values)
    if like.ndim == 2 and (like.dtypes == np.bool_).any() and result.dtype != bool:
        r.refuse("only some of these columns are Boolean; use .astype(float) first")
    return cells.labelled(r, result, like)


def product(r: Reading, function: Any, a: Any, b: Any) -> Any:
    like = on_dummies(r, function, (a, b), {}, 0 if is_labelled(a) else len(dummy(r, b)))
    inner = {0: dummy(r, a).axes[-1]} if is_labelled(a) else {}
    return cells.labelled(
        r, arrays.apply(r, function, aligned(r, a, {}), aligned(r, b, inner)), like
    )


def _running(accumulate: Any, neutral: float) -> Callable[..., Any]:
    def running(x: Any, axis: int) -> Any:
        if x.dtype.kind != "f":
            return accumulate(x, axis)
        return np.where(np.isnan(x), np.nan, accumulate(np.where(np.isnan(x), neutral, x), axis))

    return running


#: Along an axis of a plain array, and without its NaN. These are read, like the user's code.
REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "median", "max", "min")},
    "var": lambda x, axis, ddof=1: np.nanvar(x, axis, ddof=ddof),
    "std": lambda x, axis, ddof=1: np.nanstd(x, axis, ddof=ddof),
    "quantile": lambda x, axis, q=0.5: np.nanquantile(x, q, axis),
    "count": lambda x, axis: np.sum(~np.isnan(x), axis),
    "any": lambda x, axis: np.any((x != 0) & ~np.isnan(x), axis),
    "all": lambda x, axis: np.all(x != 0, axis),
    "cumsum": _running(np.cumsum, 0),
    "cumprod": _running(np.cumprod, 1),
    "cummax": _running(np.maximum.accumulate, -np.inf),
    "cummin": _running(np.minimum.accumulate, np.inf),
}


def covariance(x: Any, y: Any, is_scaled: bool, ddof: int = 1) -> Any:
    """Over the pairs that are complete. This is read."""
    is_gap = np.isnan(x) | np.isnan(y)
    x, y = np.where(is_gap, np.nan, x), np.where(is_gap, np.nan, y)
    x, y = np.where(is_gap, 0, x - np.nanmean(x)), np.where(is_gap, 0, y - np.nanmean(y))
    divisor = np.sqrt(x @ x) * np.sqrt(y @ y) if is_scaled else np.sum(~is_gap) - ddof
    return np.where(divisor > 0, x @ y / divisor, np.nan)[()]


class Groups:
    """Many reductions at once, of groups or windows that pandas picks.

    pandas is given `recorder(name)` as the function. That keeps each group, and answers with a
    promise: the negative of a code. `fulfilled` then reduces the groups as rows padded with NaN.
    """

    def __init__(self, r: Reading, options: dict[str, Any]) -> None:
        self.r, self.options, self.count = r, options, 0
        #: By the reduction and a rough length, so that padding is cheap: promises and groups.
        self.batches: dict[tuple[str, int], list[tuple[Any, Any]]] = {}

    def recorder(self, name: str) -> Callable[[Any], Any]:
        def record(group: Any) -> Any:
            if group.ndim != 1:
                raise TypeError("pandas is to go column by column.")
            is_known = name in REDUCTIONS and name not in ("any", "all") and group.dtype == float
            if not is_known and name != "size" and cells.has_codes(group):
                self.r.refuse(f"pandas' {name} of groups has no derivative here; use .apply")
            if not (is_known and len(group)):
                return np.nan
            is_running = name.startswith("cum")
            places = self.count + np.arange(len(group) if is_running else 1)
            self.count += len(places)
            key = name, len(group).bit_length() // 3
            self.batches.setdefault(key, []).append((places, np.array(group)))
            return -cells.codes_at(places if is_running else places[0])[()]

        record.__name__ = name
        return record

    def fulfilled(self, promised: Any, like: Any) -> Any:
        """`like` is pandas' own result, which holds wherever nothing was promised."""
        r, table = self.r, np.empty(self.count)
        for (name, _), batch in self.batches.items():
            lengths = np.array([len(group) for _, group in batch])
            inside = np.arange(max(lengths.max(), 1)) < lengths[:, None]
            rows = np.full(inside.shape, np.nan)
            rows[inside] = np.concatenate([group for _, group in batch])
            found = r.call(REDUCTIONS[name], cells.values_of(r, rows), 1, **self.options)
            found = cells.encoded(r, r.call(np.astype, found, float))
            table[np.concatenate([at for at, _ in batch])] = found[
                inside if found.ndim > 1 else ...
            ]
        if promised.ndim != like.ndim or any(
            not a.equals(b) for a, b in zip(promised.axes, like.axes)
        ):
            r.refuse("these groups have no derivative here; select one numeric column first")

        def filled(column: Any, own: Any) -> Any:
            at = cells.positions_of(-column) if column.dtype == float else np.array(-1)
            return own.astype(float).mask(at >= 0, table[at]) if (at >= 0).any() else own

        if like.ndim == 1:
            return cells.decoded(r, filled(promised, like))
        for k in range(like.shape[1]):
            like.isetitem(k, filled(promised.iloc[:, k], like.iloc[:, k]).array)
        return cells.decoded(r, like)
