"""The labels of pandas: Series and DataFrames are aligned by them, and results get them back."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.base.errors import InputError
from symgrad.interop.lambdify.axes import Axes, Axis


def is_labelled(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def by_label(symbol: Any, value: Any) -> Any:
    """The argument of an `IndexedBase`. An index is a label of it, if its labels are integers."""
    if value.ndim > 1 or value.index.dtype.kind not in "iu":
        return value.to_numpy()
    ordered = value.sort_index()
    if not np.array_equal(ordered.index, np.arange(len(value))):
        raise InputError(
            f"The labels of the Series for {symbol} must be 0 to {len(value) - 1}, since an index "
            "picks by label. Pass its to_numpy() to pick by position."
        )
    return ordered.to_numpy()


def broadcast_axes(values: Mapping[int, Any]) -> Axes:
    """The axes of arguments that are broadcast, which meet from the last one on."""
    rank = max([value.ndim for value in values.values()], default=0)
    return tuple(
        frozenset((j, value.ndim - back) for j, value in values.items() if value.ndim >= back)
        for back in range(rank, 0, -1)
    )


def _merged(groups: Iterable[Axis]) -> list[Axis]:
    merged: list[Axis] = []
    for group in groups:
        touching = [other for other in merged if other & group]
        merged = [other for other in merged if not other & group] + [group.union(*touching)]
    return merged


def _gathered(array: np.ndarray, positions: Any, axis: int) -> np.ndarray:
    from pandas.api.extensions import take

    return array if positions is None else take(array, positions, axis=axis, allow_fill=True)


class Alignment:
    """Arguments whose axes that meet are joined, as arithmetic in pandas joins them."""

    def __init__(self, given: dict[int, Any], meetings: Iterable[Axis]) -> None:
        self._given = given
        self.arrays = {k: value.to_numpy() for k, value in given.items()}
        self._labels: dict[tuple[int, int], Any] = {}
        for group in _merged(meetings):
            members = sorted(member for member in group if member[0] in given)
            index: Any = None
            for count, (k, axis) in enumerate(members):
                own = given[k].axes[axis]
                if index is None:
                    index = own
                elif not index.equals(own):
                    index, old, new = index.join(own, how="outer", return_indexers=True)
                    for j, along in members[:count]:
                        self.arrays[j] = _gathered(self.arrays[j], old, along)
                    self.arrays[k] = _gathered(self.arrays[k], new, axis)
            self._labels.update(dict.fromkeys(members, index))

    def labelled(self, result: Any, axes: Axes) -> Any:
        """As a Series or a DataFrame, if one of its axes has labels."""
        import pandas

        found = [sorted(self._labels.keys() & axis) for axis in axes]
        if not any(found) or np.ndim(result) != len(axes):
            return result
        labels = [self._labels[members[0]] if members else None for members in found]
        if len(axes) == 2:
            return pandas.DataFrame(result, *labels, copy=False)
        names: Sequence[Any] = [
            self._given[k].name if self._given[k].ndim == 1 else None for k, _ in found[0]
        ]
        name = names[0] if all(other == names[0] for other in names) else None
        return pandas.Series(result, labels[0], name=name, copy=False)
