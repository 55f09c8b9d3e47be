"""The call of a routine on operands of fixed shape, entry by entry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symgrad import graph as g
from symgrad.graph import Node, Op


def result_entries(
    routine: g.Routine, operands: Sequence[list[Node]], shapes: Sequence[tuple[int, ...]]
) -> list[list[Node]]:
    """Those of each result. Where there is no closed form, they are `outcome`s of one call."""
    if closed := routine.closed_form(list(map(_nested, operands, shapes))):
        return list(map(_flat, closed))
    given = tuple([entry for operand in operands for entry in operand])
    call, results = g.intern(Op.OPAQUE, given, (routine, tuple(shapes)), g.TUPLE), []
    for k, (dtype, shape) in enumerate(routine.result_types([g.as_shape(s) for s in shapes])):
        count = g.volume(shape).literal
        results.append([g.intern(Op.OUTCOME, (call,), (k, j), dtype) for j in range(count)])
    return results


def _nested(entries: Sequence[Node], shape: Sequence[int]) -> Any:
    if not shape:
        return entries[0]
    step = math.prod(shape[1:])
    return tuple([_nested(entries[k * step : (k + 1) * step], shape[1:]) for k in range(shape[0])])


def _flat(nested: Any) -> list[Node]:
    return [nested] if isinstance(nested, Node) else [x for part in nested for x in _flat(part)]
