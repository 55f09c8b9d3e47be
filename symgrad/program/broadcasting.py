"""Programs for calls in which scalar inputs are given arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph import Node, Op, Program
from symgrad.program.definition import Definition, unused_name
from symgrad.program.modes import Mode
from symgrad.program.plan import totals


def batched(program: Program, positions: Sequence[int], length: Node) -> Program:
    """The program mapped over a new leading axis of these inputs."""
    inputs = list(program.inputs)
    for k in positions:
        inputs[k] = g.variable(k, inputs[k].dtype, (length, *inputs[k].shape))
    roots = g.batch(program.roots, {program.inputs[k]: inputs[k] for k in positions}, length)
    count = len(program.outputs)
    failed = [g.reduce("any", g.axes([length]), g.element(root)) for root in roots[count:]]
    return program.with_roots([*roots[:count], *failed], inputs)


def variant(definition: Definition, mode: Mode, positions: Sequence[int]) -> Program:
    """The program for a call whose broadcast axes, at these inputs, are flattened into one.

    A VJP that is summed over all of them is summed here. Sizes stay scalars: see `by_size`.
    """
    arrays = [k for k in positions if definition.program.inputs[k].op is not Op.SIZE]
    program = mode.apply(definition.program)
    if not arrays:
        return program
    length = g.size(unused_name("points", definition.names()))
    program = batched(program, arrays, length)
    summed = totals(definition, positions)
    outputs = [_total(x) if k in summed else x for k, x in enumerate(program.outputs)]
    return Program(program.inputs, tuple(outputs), program.checks)


def _total(array: Node) -> Node:
    length, *shape = array.shape
    [i] = g.axes([length], len(shape))
    return g.tabulate(shape, lambda *at: g.reduce("sum", [i], g.read(array, (i, *at))))


def by_size(
    definition: Definition,
    call: Callable[[list[Any]], Sequence[Any]],
    values: list[Any],
    positions: Sequence[int],
) -> list[Any]:
    """A size sets the length of loops, so an array of sizes takes one call for each value."""
    program = definition.program
    sizes = [k for k in positions if program.inputs[k].op is Op.SIZE]
    shapes = g.sizes_in([n for node in program.inputs + program.outputs for n in node.shape])
    for k in sizes:
        if program.inputs[k] in shapes:
            raise ShapeError(
                f"{definition.inputs[k].name} is the size of an array, so it must be one integer."
            )
    table = np.stack([values[k] for k in sizes], axis=1)
    rows, group = np.unique(table, axis=0, return_inverse=True)
    summed = totals(definition, positions)
    results: dict[int, Any] = {}
    for number, row in enumerate(rows.tolist() or [[1] * len(sizes)]):
        chosen = np.flatnonzero(group.ravel() == number)
        own = [value[chosen] if k in positions else value for k, value in enumerate(values)]
        for k, size in zip(sizes, row):
            own[k] = size
        for k, part in enumerate(call(own)):
            if len(sizes) == len(positions):
                part = part * len(chosen) if k in summed else np.asarray(part)[None]
            if k in summed:
                results[k] = results.get(k, 0.0) + part
                continue
            if k not in results:
                results[k] = np.empty((len(table), *part.shape[1:]), part.dtype)
            results[k][chosen] = part
    return list(results.values())
