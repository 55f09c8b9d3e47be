"""Where values belong in a sorted vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.graph import Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.native.point import PointFunction
from symgrad.native.writer import I64
from symgrad.routines.argsort import rank_at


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

    def native(self, precision: np.dtype[Any]) -> Any:
        return self._bisect

    def _bisect(self, point: PointFunction) -> None:
        """The span that is left has one size whichever half is kept, so all values step together.

        Their reads then overlap, and nothing branches.
        """
        w, [n] = point.w, point.shapes[0]
        is_real = "f" in (point.dtypes[0].kind, point.dtypes[1].kind)
        is_past = "icmp slt" if self.side == "left" else "icmp sle"
        point.fill(2, 0)
        with w.counting(0, 64) as level:
            size = w.binary("lshr", n, level)
            point.return_if(w.binary("icmp eq", size, 0), 0)
            half = w.binary("lshr", size, 1)
            with w.counting(0, point.size(1)) as k:
                low = w.load(place := w.offset(point.arrays[2], I64, k), I64)
                entry = rank_at(point, 0, w.binary("add", low, half), is_real)
                moves = w.cast("sext", w.binary(is_past, entry, rank_at(point, 1, k, is_real)), I64)
                step = w.binary("and", moves, w.binary("sub", size, half))
                w.store(w.binary("add", low, step), place)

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
