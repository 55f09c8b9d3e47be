"""Sparse Jacobians, as three programs: two that find the pattern, and one that fills it.

1. `joins`: the keys by which loops that equations tie together are matched, if there are any.
2. `places`: for each entry of each loop, `row * width + column`, or -1 if there is none.
3. `values`: each entry's value, to be added to its slot, which sorting the places has given it.

What one stage finds comes into the next as further inputs, so each is compiled once for all sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.derive.jacobian import streams
from symgrad.derive.marking import Marker
from symgrad.derive.reverse import axes_of
from symgrad.derive.sparse.entries import Columns, Entries, Join, entries, join_of, listed
from symgrad.derive.sparse.structure import Structure
from symgrad.derive.targets import Target
from symgrad.functions.marks import unmarked
from symgrad.graph import Node, Op, Program, Shape
from symgrad.graph.cost import guess
from symgrad.rewrite.deltas import masked
from symgrad.rewrite.inline import inline_strided

#: Entries of a target: `base[position]` at each of `axes(shape)`.
Piece = tuple[Target, Shape, tuple[Node, ...]]


class Matrix(NamedTuple):
    height: Node
    width: Node
    #: For each of its loops, the array of places.
    places: tuple[Node, ...]
    #: The arrays of values, of the same shapes.
    values: tuple[Node, ...]
    #: The inputs that say which slot each value goes to, and how many slots there are.
    runs: Node
    length: Node


class Plan(NamedTuple):
    #: The program's, then the points of each join, then the length and the runs of each matrix.
    inputs: tuple[Node, ...]
    #: Each with the input for its points.
    joins: dict[Join, Node]
    matrices: tuple[Matrix, ...]
    #: The program's checks that do not depend on data.
    checks: tuple[g.Check, ...]


def plan(program: Program, targets: Sequence[Sequence[Piece]], structure: Structure) -> Plan:
    """The Jacobian of each output, outermost, in each target, with its pieces joined."""
    bases = list(dict.fromkeys(piece[0] for pieces in targets for piece in pieces))
    shapes = {base: tuple(map(g.extent, axes_of(base, program.outputs))) for base in bases}
    inputs = list(program.inputs)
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
    for output, by_base in zip(program.outputs, streams([*map(unmarked, program.outputs)], bases)):
        own = dict(zip(bases, by_base))
        for pieces in targets:
            wanted, width = _columns(pieces)
            loops: dict[tuple[Node, ...], list[Entries]] = {}
            for base, columns in wanted.items():
                for found in entries(own[base], output.shape, shapes[base], columns, structure):
                    found = shortened(found)
                    loops.setdefault(found.indices, []).append(found)
            blocks.append((g.volume(output.shape), width, [_merged(x) for x in loops.values()]))

    matrices, marker = [], Marker(program.outputs)
    for height, width, groups in blocks:
        places = tuple([_places(group, width) for group in groups])
        arrays = [_side_by_side(x[0].indices, [found.value for found in x]) for x in groups]
        values = tuple([marker(array, bases) for array in inline_strided(arrays)])
        inputs.append(length := size("non-zeros"))
        runs = new_input([size("runs")])
        matrices.append(Matrix(height, width, places, values, runs, length))
    checks = tuple([check for check in program.checks if structure.is_structural(check.failed)])
    return Plan(tuple(inputs), points, tuple(matrices), checks)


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
    # In the order of the result, if index arithmetic decides that, so that slots come in runs.
    return sorted(merged, key=lambda found: (guess(found.row), guess(found.column)))


def _places(group: Sequence[Entries], width: Node) -> Node:
    places = [g.select(e.condition, e.row * width + e.column, -1) for e in group]
    if not group[0].indices and all(place.op is Op.CONST for place in places):
        return g.data(np.array([place.literal for place in places]))
    return _side_by_side(group[0].indices, places)


def _side_by_side(indices: Sequence[Node], items: Sequence[Node]) -> Node:
    shape = g.as_shape([*map(g.extent, indices), len(items)])
    return g.build(shape, g.choose(g.axes(shape)[-1], items))
