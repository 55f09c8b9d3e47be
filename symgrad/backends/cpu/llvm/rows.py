"""Storing vectors that run down the columns of an array, by transposing them into its rows."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm.values import Evaluator
from symgrad.graph import Node
from symgrad.lower.loops import Buffer, Store
from symgrad.native.writer import BYTES, TRUE, Value, Writer


def write_rows(f: Evaluator, stores: Sequence[Store]) -> list[Store]:
    """Write the stores that together fill whole rows. The others come back."""
    if f.vector is None:
        return list(stores)
    columns: dict[tuple[Buffer, Node], dict[int, Store]] = {}
    for store in stores:
        if store.kind is None and store.valid is g.TRUE and store.buffer.dtype != g.BOOL:
            row, column = g.offset(store.address)
            columns.setdefault((store.buffer, row), {})[column] = store
    written: set[int] = set()
    for (buffer, row), found in columns.items():
        line, first = g.affine(row, f.vector), min(found)
        width = g.fixed(line[0]) if line else None
        if width and width > 1 and sorted(found) == list(range(first, first + width)):
            values = [f.w.splat(f(found[first + k].value), f.lanes) for k in range(width)]
            _write(f, buffer, row + first, values)
            written.update(map(id, found.values()))
    return [store for store in stores if id(store) not in written]


def _write(f: Evaluator, buffer: Buffer, address: Node, columns: Sequence[Value]) -> None:
    w, element, width = f.w, columns[0].element, len(columns)
    line = f.line_of(buffer, address)
    assert line is not None
    destination = target = line[0]
    if f.mask != TRUE:
        # The tail goes through a buffer, of which only the rows in use are copied.
        spare = w.slot(f"[{width * f.lanes} x {element}]")
        rows = w.binary("sub", f.stop, f.first)
        is_tail = w.binary("icmp slt", rows, f.lanes)
        target = w.select(is_tail, spare, destination)
    if width == 3:
        pair = w.shuffle(columns[0], columns[1], range(2 * f.lanes))
        third = w.shuffle(columns[2], columns[2], range(2 * f.lanes))
        w.store(
            w.shuffle(pair, third, [k % 3 * f.lanes + k // 3 for k in range(3 * f.lanes)]), target
        )
    done = width if width == 3 else 0
    while done < width:
        run = min(1 << (width - done).bit_length() - 1, 8, f.lanes)
        for k, vector in enumerate(_interleaved(w, columns[done : done + run])):
            count = f.lanes if run == width else run
            for start in range(0, f.lanes, count):
                part = (
                    vector
                    if count == f.lanes
                    else w.shuffle(vector, vector, range(start, start + count))
                )
                w.store(
                    part, w.offset(target, element, (k * f.lanes + start) // run * width + done)
                )
        done += run
    if f.mask != TRUE:
        with w.when(is_tail):
            w.copy(spare, destination, w.binary("mul", rows, width * BYTES[element]))


def _interleaved(w: Writer, vectors: Sequence[Value]) -> Sequence[Value]:
    """The first lanes of all the vectors, then their second lanes, and so on."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    halves = [[start + k // 2 + k % 2 * lanes for k in range(lanes)] for start in (0, lanes // 2)]
    for _ in range(half.bit_length()):
        vectors = [
            w.shuffle(vectors[k], vectors[k + half], picks) for k in range(half) for picks in halves
        ]
    return vectors
