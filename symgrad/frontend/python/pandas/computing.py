"""Arithmetic and reductions. pandas runs on dummies for the labels, and NumPy gives the values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.frontend.python import arrays, native
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.pandas import cells, formulas
from symgrad.frontend.python.pandas.formulas import REDUCTIONS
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


class Weighted(native.Deferred):
    """What `ewm` gives."""

    is_kept = True

    def __init__(self, r: Reading, table: Any, options: dict[str, Any]) -> None:
        super().__init__(r, lambda: r.refuse("of pandas' ewm, only .mean() is read; write a loop"))
        self.table, self.options = table, options

    def attribute(self, name: str) -> Any:
        return native.Bound(self._mean) if name == "mean" else self.whole()

    def _mean(self, **options: Any) -> Any:
        r = self.r
        for key in options:
            r.refuse(f"the mean of pandas' ewm does not take {key} here; leave that out")
        x = r.call(np.astype, cells.numbers(r, self.table), float)
        means = r.call(formulas.weighted_mean, x, **self.options)
        return cells.labelled(r, means, dummy(r, self.table))


def interpolated(r: Reading, table: Any, options: dict[str, Any]) -> Any:
    """pandas interpolates the positions of the known values, and so tells where to read them."""

    def filled(column: Any) -> Any:
        is_known = column.notna()
        at = (is_known.cumsum() - 1.0).where(is_known).interpolate(**options).to_numpy()
        return r.call(formulas.between, cells.numbers(r, column[is_known]), at)

    table = cells.with_gaps(r, table, np.isnan)
    return cells.decoded(r, cells.replaced(r, table, filled, table.interpolate(**options)))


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
