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
from symgrad.native.point import PointFunction
from symgrad.native.writer import F64, I8, I64, NULL, PTR, Value, literal

#: Up to this fixed size, counting comparisons beats sorting.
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
        return [np.argsort(operands[0], axis=-1, kind="stable")]

    def pullback(self, *_: Any) -> Cotangents:
        return [None]

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        order = counted(operands[0])
        return None if order is None else [order]

    def native(self, precision: np.dtype[Any]) -> Any:
        return _radix_sort

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        [(dtype, shape)] = types
        kind = {g.REAL: "double", g.INT: "int64_t", g.BOOL: "bool"}[dtype]
        nan = "    if (isnan(a[i]) || isnan(a[j])) return isnan(a[j]) && (i < j || !isnan(a[i]));\n"
        c = Template(_C).substitute(dtype=dtype, type=kind, nan=nan * (dtype == g.REAL))
        return RoutineSource(_PYTHON, shape, c=c)


def rank_at(point: PointFunction, k: int, place: Value, is_real: bool) -> Value:
    """An entry as an integer that compares as it sorts: NaN is the largest, and -0.0 is 0."""
    w, kind = point.w, I8 if point.dtypes[k].kind == "b" else point.element(k)
    value = w.load(w.offset(point.arrays[k], kind, place), kind)
    value = w.cast("zext", value, I64) if kind == I8 else value
    if not is_real:
        return value
    value = w.cast("sitofp" if value.element == I64 else "fpext", value, F64)
    size = w.binary("and", bits := w.cast("bitcast", value, I64), 2**63 - 1)
    signed = w.select(w.binary("icmp slt", bits, 0), w.binary("sub", literal(0), size), size)
    return w.select(w.binary("fcmp uno", value, value), literal(2**63 - 1), signed)


def _radix_sort(point: PointFunction) -> None:
    """Of pairs of a rank and a place, a byte at a time, between the two halves of a buffer."""
    w, [n] = point.w, point.shapes[0]
    buffer = w.call("malloc", PTR, w.binary("add", w.binary("mul", n, 32), 1))
    point.return_if(w.binary("icmp eq", buffer, NULL), 1)
    pair = lambda half, k: w.offset(half, "[2 x i64]", k)
    counts, differing = w.slot("[256 x i64]"), w.slot_for(literal(0))
    with w.counting(0, n) as k:
        rank = w.binary("xor", rank_at(point, 0, k, point.dtypes[0].kind == "f"), -(2**63))
        w.store(rank, pair(buffer, k))
        w.store(k, w.offset(pair(buffer, k), I64, 1))
        bits = w.binary("xor", rank, w.load(buffer, I64))
        w.store(w.binary("or", w.load(differing, I64), bits), differing)
    halves = [w.slot_for(own) for own in (buffer, pair(buffer, n))]

    def advanced(counter: Value, by: Value | int) -> Value:
        w.store(w.binary("add", before := w.load(counter, I64), by), counter)
        return before

    with w.counting(0, 64, 8) as shift:
        byte = lambda place: w.binary("and", w.binary("lshr", w.load(place, I64), shift), 255)
        with w.when(w.binary("icmp ne", byte(differing), 0)):
            source, target = (w.load(half, PTR) for half in halves)
            w.fill(counts, 0, literal(256 * 8))
            with w.counting(0, n) as k:
                advanced(w.offset(counts, I64, byte(pair(source, k))), 1)
            total = w.slot_for(literal(0))
            with w.counting(0, 256) as k:
                w.store(advanced(total, w.word(counts, k, I64)), w.offset(counts, I64, k))
            with w.counting(0, n) as k:
                place = advanced(w.offset(counts, I64, byte(pair(source, k))), 1)
                w.store(w.load(pair(source, k), I64, 2), pair(target, place))
            w.store(target, halves[0])
            w.store(source, halves[1])
    source = w.load(halves[0], PTR)
    with w.counting(0, n) as k:
        w.store(w.word(pair(source, k), 1, I64), w.offset(point.arrays[1], I64, k))
    w.call("free", "void", buffer)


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
