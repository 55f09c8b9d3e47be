"""The order of an array. It is integers, so derivatives follow the gather that it drives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import Template
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op, Shape
from symgrad.graph.routine import Cotangents, RoutineSource

#: Up to this fixed size, counting comparisons beats leaving the kernel to sort.
_MOST_COUNTED = 16


def precedes(a: Node, b: Node) -> Node:
    """`a < b` in the order of sorting, where NaN is the largest."""
    return (a < b) | (g.isnan(b) & ~g.isnan(a))


def counted(array: Node) -> Node | None:
    """The stable order along a short last axis, as formulas. None if the axis is not short."""
    length = array.shape[-1]
    if length.op is not Op.CONST or length.literal > _MOST_COUNTED:
        return None
    if array.dtype == g.REAL:  # Each comparison must see the same bits.
        array = g.build(array.shape, make("rounded", g.element(array)))
    *rest, i, j = g.axes((*array.shape, length))
    own, other = g.read(array, [*rest, i]), g.read(array, [*rest, j])
    earlier = g.select(j < i, ~precedes(own, other), precedes(other, own))
    ranks = g.build(array.shape, g.reduce("sum", [j], g.to_int(earlier)))
    holder = g.select(g.equal(g.read(ranks, [*rest, j]), i), j, 0)
    return g.build(array.shape, g.reduce("sum", [j], holder))


@dataclass(frozen=True)
class Argsort(g.Routine):
    """The stable order of a vector, with NaN last."""

    name = "argsort"
    tags = ("argsort",)
    only_compares = True

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.INT, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        # The unstable sort is several times faster, and is the stable one where nothing ties.
        [values] = operands
        order = np.argsort(values, axis=-1)
        ranked = np.take_along_axis(values, order, -1)
        is_strict = (ranked[..., :-1] < ranked[..., 1:]).all()
        return [order if is_strict else np.argsort(values, axis=-1, kind="stable")]

    def pullback(self, *_: Any) -> Cotangents:
        return [None]

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        order = counted(operands[0])
        return None if order is None else [order]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        [(dtype, shape)] = types
        kind = {g.REAL: "double", g.INT: "int64_t", g.BOOL: "bool"}[dtype]
        nan = "    if (isnan(a[i]) || isnan(a[j])) return isnan(a[j]) && (i < j || !isnan(a[i]));\n"
        c = Template(_C).substitute(dtype=dtype, type=kind, nan=nan * (dtype == g.REAL))
        return RoutineSource(_PYTHON, shape, c=c)


_PYTHON = '''
@jit
def _argsort(n, a, order):
    """The stable order, with NaN last."""
    found = np.argsort(a[:n], kind="mergesort")
    for i in range(n):
        order[i] = found[i]
'''


_C = """
/* The stable order, with NaN last: a heap sort in which positions break ties. */
static void sg_argsort_$dtype(int64_t n, const $type *a, int64_t *order)
{
    for (int64_t i = 0; i < n; i++) order[i] = i;
    for (int64_t first = n/2, end = n; end > 1;) {
        int64_t parent = first > 0 ? --first : --end, moved = order[parent];
        if (parent == end) {
            order[end] = order[0];
            parent = 0;
        }
        for (int64_t child; (child = 2*parent + 1) < end; parent = child) {
            if (child + 1 < end && sg_is_before_$dtype(a, order[child], order[child + 1])) child++;
            if (!sg_is_before_$dtype(a, moved, order[child])) break;
            order[parent] = order[child];
        }
        order[parent] = moved;
    }
}

static bool sg_is_before_$dtype(const $type *a, int64_t i, int64_t j)
{
$nan    return i < j ? a[i] <= a[j] : a[i] < a[j];
}
"""
