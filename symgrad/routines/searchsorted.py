"""Where values belong in a sorted vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import Template
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.graph import Shape
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.argsort import C_PRECEDES, C_TYPES, c_precedes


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
        (dtype, table), (other, values) = types
        is_left = self.side == "left"
        a, b = ("table[middle]", "values[k]") if is_left else ("values[k]", "table[middle]")
        python = Template(_PYTHON).substitute(
            side=self.side, is_past=("" if is_left else "not ") + f"_precedes({a}, {b})"
        )
        c = Template(_C).substitute(
            variant=f"{self.side}_{dtype}_{other}",
            type=C_TYPES[dtype],
            other=C_TYPES[other],
            is_past=("" if is_left else "!") + c_precedes(a, b, dtype, other),
        )
        return RoutineSource(python, c + C_PRECEDES, [*table, g.volume(values)])


_PYTHON = """
@jit
def _searchsorted_$side(n, count, table, values, places):
    for k in range(count):
        low, high = 0, n
        while low < high:
            middle = (low + high) // 2
            if $is_past:
                low = middle + 1
            else:
                high = middle
        places[k] = low

@jit
def _precedes(a, b):
    return a < b or (b != b and a == a)
"""


_C = """
static void sg_searchsorted_$variant(int64_t n, int64_t count, const $type *table,
    const $other *values, int64_t *places)
{
    for (int64_t k = 0; k < count; k++) {
        int64_t low = 0, high = n;
        while (low < high) {
            int64_t middle = low + (high - low)/2;
            if ($is_past) low = middle + 1;
            else high = middle;
        }
        places[k] = low;
    }
}
"""
