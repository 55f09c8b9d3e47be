"""Sparse Jacobians, as three programs: two that find the pattern, and one that fills it.

1. `joins`: the keys by which loops that equations tie together are matched, if there are any.
2. `places`: for each entry of each loop, `row * width + column`, or -1 if there is none.
3. `data`: adds each entry's value to its slot, which sorting the places has given it.

What one stage finds comes into the next as further inputs, so each is compiled once for all sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.derive.jacobian import streams
from symgrad.derive.reverse import axes_of
from symgrad.derive.sparse_entries import Columns, Entries, Join, entries, join_of, listed
from symgrad.derive.sparse_structure import Structure
from symgrad.derive.sweep import Target
from symgrad.graph import Node, Program, Shape
from symgrad.rewrite.deltas import masked

#: Entries of a target: `base[position]` at each of `axes(shape)`.
Piece = tuple[Target, Shape, tuple[Node, ...]]


class Matrix(NamedTuple):
    height: Node
    width: Node
    #: For each of its loops, the array of places.
    places: tuple[Node, ...]


class Plan(NamedTuple):
    """Inputs are the program's, then the points of each join, then for each matrix its number of
    non-zeros and the slots for each of its arrays of places."""

    joins: tuple[Join, ...]
    matrices: tuple[Matrix, ...]
    #: The program's checks that do not depend on data.
    checks: tuple[g.Check, ...]
    #: Its outputs are the non-zeros of each matrix.
    data: Program


def plan(program: Program, targets: Sequence[Sequence[Piece]]) -> Plan:
    """The Jacobian of each output, outermost, in each target, with its pieces joined."""
    bases = list(dict.fromkeys(piece[0] for pieces in targets for piece in pieces))
    shapes = {base: tuple(map(g.extent, axes_of(base, program.outputs))) for base in bases}
    structure, inputs = Structure(), list(program.inputs)
    points: dict[Join, Node] = {}

    def size(word: str) -> Node:
        return g.size(f"{word} {len(inputs)}")  # with a space, unlike any name of a user's

    def new_input(shape: Sequence[Node | int]) -> Node:
        inputs.append(g.variable(len(inputs), g.INT, shape))
        return inputs[-1]

    def shortened(found: Entries) -> Entries:
        join = join_of(found) if len(found.indices) > 1 else None
        if join is None:
            return found
        if join not in points:
            points[join] = new_input([len(found.indices), size("points")])
        return listed(found, join, points[join])

    blocks = []
    for output, by_base in zip(program.outputs, streams(program.outputs, bases)):
        own = dict(zip(bases, by_base))
        for pieces in targets:
            wanted, width = _columns(pieces)
            loops: dict[tuple[Node, ...], list[Entries]] = {}
            for base, columns in wanted.items():
                for found in entries(own[base], output.shape, shapes[base], columns, structure):
                    found = shortened(found)
                    loops.setdefault(found.indices, []).append(found)
            blocks.append((g.volume(output.shape), width, [_merged(x) for x in loops.values()]))

    matrices, outputs = [], []
    for height, width, groups in blocks:
        places = tuple([_places(group, width) for group in groups])
        inputs.append(count := size("non-zeros"))
        slots = [new_input(array.shape) for array in places]
        matrices.append(Matrix(height, width, places))
        outputs.append(_scattered(groups, slots, count))
    checks = tuple([check for check in program.checks if structure.is_structural(check.failed)])
    data = Program(tuple(inputs), tuple(outputs), program.checks)
    return Plan(tuple(points), tuple(matrices), checks, data)


def _columns(pieces: Sequence[Piece]) -> tuple[dict[Target, list[Columns]], Node]:
    """The columns that belong to each base, and how many there are in all."""
    wanted: dict[Target, list[Columns]] = {}
    width = g.integer(0)
    for base, shape, position in pieces:
        wanted.setdefault(base, []).append((width, shape, position))
        width += g.volume(shape)
    return wanted, width


def _merged(group: Sequence[Entries]) -> list[Entries]:
    """The entries of one loop, with one for each formula of the place."""
    by_place: dict[tuple[Node, Node], list[Entries]] = {}
    for found in group:
        by_place.setdefault((found.row, found.column), []).append(found)
    merged = []
    for (row, column), same in by_place.items():
        condition = g.any_of(found.condition for found in same)
        values = [
            e.value if e.condition is condition else masked(e.condition, e.value) for e in same
        ]
        merged.append(Entries(same[0].indices, condition, row, column, g.add_all(values)))
    return merged


def _places(group: Sequence[Entries], width: Node) -> Node:
    places = [g.select(e.condition, e.row * width + e.column, -1) for e in group]
    if not group[0].indices and all(place.op == "const" for place in places):
        return g.data(np.array([place.attr for place in places]))
    return _side_by_side(group[0].indices, places)


def _side_by_side(indices: Sequence[Node], items: Sequence[Node]) -> Node:
    shape = g.as_shape([*map(g.extent, indices), len(items)])
    return g.build(shape, g.choose(g.axes(shape)[-1], items))


def _scattered(groups: Sequence[Sequence[Entries]], slots: Sequence[Node], count: Node) -> Node:
    slot, totals = g.index(0, count), []
    for group, own in zip(groups, slots):
        values = _side_by_side(group[0].indices, [found.value for found in group])
        at = g.axes(own.shape, 1)
        totals.append(
            g.reduce("sum", at, masked(g.equal(slot, g.read(own, at)), g.read(values, at)))
        )
    return g.build([count], g.add_all(totals))
