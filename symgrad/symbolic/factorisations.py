"""Routines of linear algebra as formulas in the entries of a small matrix."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node


def written_out(
    routine: g.Routine, operands: Sequence[list[Node]], shapes: Sequence[tuple[int, ...]]
) -> list[list[Node]]:
    """The entries of each result. Where there is no formula, they are `opaque` nodes."""
    given = tuple([entry for operand in operands for entry in operand])
    results = []
    for k, (dtype, shape) in enumerate(routine.result_types([g.as_shape(s) for s in shapes])):
        count = g.volume(shape).attr
        place = (routine, tuple(shapes), k)
        results.append([g.intern("opaque", given, (*place, j), dtype) for j in range(count)])
    return results
