"""Where values belong in a sorted vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.graph import Shape
from symgrad.graph.routine import Cotangents, RoutineSource


@dataclass(frozen=True)
class Searchsorted(g.Routine):
    side: Literal["left", "right"]
    name = "searchsorted"
    tags = ("searchsorted",)
    only_compares = True

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.INT, shapes[1])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        table, values = operands
        if table.size and not any(table.strides[: len(batch)]):
            return [np.searchsorted(table[(0,) * len(batch)], values, self.side)]
        places = np.empty(values.shape, np.int64)
        for point in np.ndindex(batch):
            places[point] = np.searchsorted(table[point], values[point], self.side)
        return [places]

    def pullback(self, *_: Any) -> Cotangents:
        return [None, None]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        (_, table), (_, values) = types
        is_past = "entry < value or (value != value and entry == entry)"
        if self.side == "right":
            is_past = "entry <= value or value != value"
        python = _PYTHON.format(side=self.side, is_past=is_past)
        return RoutineSource(python, [*table, g.volume(values)])


_PYTHON = '''
@jit
def _searchsorted_{side}(n, count, table, values, places):
    """By bisection, with NaN last."""
    for k in range(count):
        low, high = 0, n
        while low < high:
            middle = (low + high) // 2
            entry, value = table[middle], values[k]
            if {is_past}:
                low = middle + 1
            else:
                high = middle
        places[k] = low
'''
