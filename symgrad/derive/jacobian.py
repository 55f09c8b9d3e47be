"""Jacobians: a pullback whose cotangent is a Kronecker delta."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.derive.forward import active_scans, pushforward, transposed
from symgrad.derive.reverse import axes_of, pullback
from symgrad.derive.sweep import OverBudgetError, Sweep
from symgrad.derive.targets import Target
from symgrad.derive.terms import Term, as_arrays, restricted, rows_over, solution
from symgrad.graph import Node, Op, Shape
from symgrad.graph.cost import elements, guess, points, work
from symgrad.rewrite.deltas import masked

#: Takes the wanted entries from one array for each target, behind leading axes of the given shape.
Pick: TypeAlias = Callable[[Sequence[Node], Shape], list[Node]]

_CHEAP_COLUMNS, _FEW_COLUMNS = 4, 16


def _terms(
    output: Node, wrt: Sequence[Target], sparse: bool = False, budget: float = math.inf
) -> tuple[Sequence[Node], dict[Target, list[Term]]]:
    rows = rows_over(output.shape)
    delta = g.all_of([g.equal(row, axis) for row, axis in zip(rows, g.axes(output.shape))])
    seed = restricted(Term(g.ONE), delta)
    sweep = Sweep(wrt, [row for row in rows if row.op is Op.INDEX], sparse, budget)
    return rows, sweep.run([(output, [seed] if seed else [])])


def _reverse(
    outputs: Sequence[Node], wrt: Sequence[Target], budget: float = math.inf
) -> list[Node]:
    axes = [axes_of(target, outputs) for target in wrt]
    blocks = []
    for output in outputs:
        rows, found = _terms(output, wrt, budget=budget / len(outputs))
        blocks += [as_arrays(found[t], [*rows, *own])[0] for t, own in zip(wrt, axes)]
    return blocks


def _forward(
    outputs: Sequence[Node], wrt: Sequence[Target], pick: Pick | None = None
) -> list[Node]:
    def differentiate(vjps: list[Node], cotangents: list[Node]) -> list[Node]:
        found = [_terms(column, cotangents) for column in (pick(vjps, ()) if pick else vjps)]
        return [
            as_arrays(terms[ct], [*g.axes(ct.shape), *rows])[0]
            for ct in cotangents
            for rows, terms in found
        ]

    if not active_scans(outputs, wrt):
        return transposed(outputs, wrt, differentiate)
    blocks, width = _by_columns(outputs, wrt, pick)
    if guess(width) <= _FEW_COLUMNS:
        return blocks
    # Only the terms of a sweep see that a column moves just one of many independent loops.
    return min(blocks, transposed(outputs, wrt, differentiate), key=work)


def _by_columns(
    outputs: Sequence[Node], wrt: Sequence[Target], pick: Pick | None
) -> tuple[list[Node], Node]:
    """The blocks from a batch of tangents, which scans carry along; and the number of those."""
    shapes = [tuple(map(g.extent, axes_of(target, outputs))) for target in wrt]
    wholes = [g.placeholder(g.REAL, shape) for shape in shapes]
    picked = pick(wholes, ()) if pick else wholes
    starts = list(itertools.accumulate([g.volume(p.shape) for p in picked], initial=g.integer(0)))
    width, column = starts.pop(), g.placeholder(g.INT, ())

    def number(start: Node, part: Node, at: Sequence[Node]) -> Node:
        return start + g.flat_position(at, part.shape)

    units = [
        g.build(p.shape, g.to_real(g.equal(column, number(start, p, g.axes(p.shape)))))
        for start, p in zip(starts, picked)
    ]
    tangents = pushforward(outputs, wrt, pullback(picked, units, wholes))
    blocks = []
    for columns in g.batch(tangents, {column: g.tabulate([width], lambda k: k)}, width):
        rows = g.axes(columns.shape[1:])
        for start, part in zip(starts, picked):
            own = g.axes(part.shape, len(rows))
            entry = g.read(columns, [number(start, part, own), *rows])
            blocks.append(g.build((*columns.shape[1:], *part.shape), entry))
    return blocks, width


def _cheaper(outputs: Sequence[Node], wrt: Sequence[Target]) -> list[Node]:
    height = sum(elements(out) for out in outputs)
    width = sum(points(axes_of(target, outputs)) for target in wrt)
    if height <= width:
        return _reverse(outputs, wrt)
    if width <= _CHEAP_COLUMNS and active_scans(outputs, wrt):
        return _forward(outputs, wrt)  # Whatever its work, reverse mode would store the steps.
    # Even a tall Jacobian is best by reverse mode if its rows stay apart, as in a fitted model.
    try:
        blocks = _reverse(outputs, wrt, budget=(3 + 3 * min(width, 50)) * len(g.walk(outputs)))
    except OverBudgetError:
        return _forward(outputs, wrt)
    return _or_forward(blocks, outputs, wrt)


def _or_forward(
    blocks: list[Node], outputs: Sequence[Node], wrt: Sequence[Target], pick: Pick | None = None
) -> list[Node]:
    if work(blocks) <= 4 * work(outputs) + 2 * sum(map(elements, blocks)):
        return blocks
    return min(blocks, _forward(outputs, wrt, pick), key=work)


def _in_rows(blocks: list[Node], count: int) -> list[list[Node]]:
    width = len(blocks) // max(count, 1)
    return [blocks[k * width : (k + 1) * width] for k in range(count)]


def jacobian(outputs: Sequence[Node], wrt: Sequence[Target]) -> list[list[Node]]:
    """For each output and target the array of shape `output.shape + target.shape`."""
    return _in_rows(_cheaper(outputs, wrt), len(outputs))


def picked_jacobian(outputs: Sequence[Node], wrt: Sequence[Target], pick: Pick) -> list[list[Node]]:
    """The parts of `jacobian` that `pick` takes. A few columns need not cost as much as all."""
    rows = jacobian(outputs, wrt)
    blocks = [block for row, out in zip(rows, outputs) for block in pick(row, out.shape)]
    if 2 * sum(map(elements, blocks)) <= sum(elements(block) for row in rows for block in row):
        blocks = _or_forward(blocks, outputs, wrt, pick)
    return _in_rows(blocks, len(outputs))


class Stream(NamedTuple):
    """Entries of a Jacobian: one for each point of the indices at which the condition holds.

    Entries that fall on the same place add. The value is 0 where a data-dependent part of the
    condition fails, so a pattern may ignore such parts.
    """

    indices: tuple[Node, ...]
    row: tuple[Node, ...]
    column: tuple[Node, ...]
    condition: Node
    value: Node


def streams(outputs: Sequence[Node], wrt: Sequence[Target]) -> list[list[list[Stream]]]:
    """For each output and target, the streams of the Jacobian's structural non-zeros."""
    result = []
    for output in outputs:
        rows, found = _terms(output, wrt, sparse=True)
        result.append(
            [
                [s for term in found[t] if (s := _stream(term, rows, axes_of(t, outputs)))]
                for t in wrt
            ]
        )
    return result


def _stream(term: Term, rows: Sequence[Node], columns: Sequence[Node]) -> Stream | None:
    values = solution(term.pins)[1]
    place = [*rows, *columns]
    loops = [i for i in (*term.latent, *place) if i.op is Op.INDEX and i not in values]
    indices = g.axes(map(g.extent, loops))
    nodes = [masked(term.guard, term.value), term.pins & term.mask, *place]
    value, condition, *at = g.substitute_all(
        g.substitute_all(nodes, values), dict(zip(loops, indices))
    )
    condition &= g.in_range(at, map(g.extent, place))
    if condition is g.FALSE:
        return None
    return Stream(indices, tuple(at[: len(rows)]), tuple(at[len(rows) :]), condition, value)
