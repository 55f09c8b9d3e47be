"""Scalar inputs that are given arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph import Node, Op, Program
from symgrad.graph.sizes import wrong_rank
from symgrad.program.definition import Definition, Segment, unused_name
from symgrad.program.modes import Mode

Lead = tuple[int, ...]


def leading(definition: Definition, k: int, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """The axes of an argument that come before those its input declares."""
    declared, own = definition.program.inputs[k].shape, definition.inputs[k]
    extra = len(shape) - len(declared)
    if extra < 0 or (extra and declared and not own.inherits_axes):
        error = wrong_rank(own.name, declared, shape)
        if len(declared) == extra == 1 and g.integer(1) in g.as_shape(shape):
            raise ShapeError(f"{error} For a single column or row, pass {own.name}.ravel().")
        raise error
    return shape[:extra]


def _no_array(name: str, shape: Sequence[Any], reason: str) -> ShapeError:
    sizes = '"n"' if len(shape) == 1 else str(tuple(f"n{k}" for k in range(len(shape))))
    return ShapeError(
        f"{name} was traced with no shape, and cannot take an array of shape "
        f"{g.shape_text(shape)}: {reason}, so the result might not be the Python function's. "
        f"Declare its shape, as in sg.trace(fn, {name}={sizes}), or declare {name}=() to get one "
        "result for each element."
    )


def refuse_unshaped(
    definition: Definition,
    leads: Mapping[int, Sequence[Any]],
    is_unit: Callable[[Any], Any] = lambda length: length == 1,
) -> None:
    """Raises unless a traced function would give each result all these axes, by broadcasting."""
    inputs = definition.inputs
    for k, lead in leads.items():
        if inputs[k].scalar_use:
            raise _no_array(inputs[k].name, lead, f"the code uses it in {inputs[k].scalar_use}")
        for output in inputs[k].unbatched_outputs:
            # Tangents and cotangents have no symbol, and the traced function never sees them.
            others = [
                own[::-1]
                for j, own in leads.items()
                if output not in inputs[j].unbatched_outputs and inputs[j].symbol is not None
            ]
            for back, length in enumerate(lead[::-1]):
                beside = [own[back] for own in others if len(own) > back]
                if not beside or (all(map(is_unit, beside)) and not is_unit(length)):
                    raise _no_array(inputs[k].name, lead, "a result does not depend on it")


def common_shape(definition: Definition, leads: Mapping[int, Lead]) -> Lead:
    """The broadcast axes of a call, given those of each argument that has any."""
    inputs = definition.inputs
    scalars = {k: lead for k, lead in leads.items() if not inputs[k].inherits_axes}
    distinct = set(scalars.values())
    try:
        shape = distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(f"{inputs[k].name} of shape {s}" for k, s in scalars.items())
        raise ShapeError(
            f"Scalar inputs broadcast against each other, but {listed} do not."
        ) from None
    for k, lead in leads.items():
        if lead != shape and inputs[k].inherits_axes:
            pairs = zip(lead[::-1], shape[::-1])
            if len(lead) > len(shape) or any(n not in (1, full) for n, full in pairs):
                raise stray_axes(definition, k, lead, shape)
    return shape


def stray_axes(definition: Definition, k: int, lead: Any, shape: Any) -> ShapeError:
    declared = definition.program.inputs[k].shape
    return ShapeError(
        f"{definition.inputs[k].name} must have shape {g.shape_text((*shape, *declared))}, "
        f"but has shape {g.shape_text((*lead, *declared))}."
    )


def refuse_mapped_sizes(inputs: Sequence[Node], names: Sequence[str], slots: Sequence[int]) -> None:
    for k in slots:
        if inputs[k].op is Op.SIZE:
            raise ShapeError(f"{names[k]} is a size, which every row of a batch must share.")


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
    outputs = list(program.outputs)
    for k, segments in definition.results.sums.items():
        if is_total(segments, positions):
            outputs[k] = _total(outputs[k])
    return Program(program.inputs, tuple(outputs), program.checks)


def is_total(segments: Sequence[Segment], positions: Sequence[int]) -> bool:
    """Whether a VJP keeps no broadcast axis when these inputs are arrays."""
    return not any(k in positions for segment in segments for k in segment.sources)


def _total(array: Node) -> Node:
    length, *shape = array.shape
    [i] = g.axes([length], len(shape))
    return g.tabulate(shape, lambda *at: g.reduce("sum", [i], g.read(array, (i, *at))))


def as_passed(
    value: Any,
    rank: int,
    kept: Sequence[Sequence[bool]],
    lengths: Sequence[Any],
    join: Callable[..., Any] = np.concatenate,
) -> Any:
    """A VJP with one result per element, summed to the shapes of the arguments as passed.

    The value, a NumPy array or an `Array`, leads with `rank` broadcast axes. For each segment,
    `kept` says of the last of those whether the arguments have that axis in full.
    """
    parts, start = [], 0
    for flags, length in zip(kept, lengths):
        part = value
        if len(kept) > 1:
            part, start = value[..., start : start + length], start + length
        absent = rank - len(flags)
        stretched = tuple([absent + axis for axis, full in enumerate(flags) if not full])
        part = part.sum(axis=stretched, keepdims=True) if stretched else part
        parts.append(part.sum(axis=tuple(range(absent))) if absent else part)
    return parts[0] if len(parts) == 1 else join([part.ravel() for part in parts])


def flattened(value: np.ndarray, lead: Lead, shape: Lead) -> np.ndarray:
    """An argument stretched over the broadcast axes, which become one."""
    core = value.shape[len(lead) :]
    if lead != shape:
        value, given = np.empty(shape + core, value.dtype), value
        value[...] = given
    return value if len(shape) == 1 else value.reshape((math.prod(shape), *core))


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
    totals = {k for k, segments in definition.results.sums.items() if is_total(segments, positions)}
    results: dict[int, Any] = {}
    for number, row in enumerate(rows.tolist() or [[1] * len(sizes)]):
        chosen = np.flatnonzero(group.ravel() == number)
        own = [value[chosen] if k in positions else value for k, value in enumerate(values)]
        for k, size in zip(sizes, row):
            own[k] = size
        for k, part in enumerate(call(own)):
            if len(sizes) == len(positions):
                part = part * len(chosen) if k in totals else np.asarray(part)[None]
            if k in totals:
                results[k] = results.get(k, 0.0) + part
                continue
            if k not in results:
                results[k] = np.empty((len(table), *part.shape[1:]), part.dtype)
            results[k][chosen] = part
    return list(results.values())
