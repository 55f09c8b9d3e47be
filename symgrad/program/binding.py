"""`bind` and `batch`: the same formulas, with other arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.graph import Node, Op
from symgrad.program import broadcasting
from symgrad.program.arguments import DOUBLE, SINGLE, Numbers, for_kernel, is_integer
from symgrad.program.definition import (
    Definition,
    Origin,
    Parameter,
    Segment,
    checked_argument,
    unused_name,
)
from symgrad.program.matching import parameters_for, parts_of, short_text
from symgrad.program.plan import CallPlan


def chosen(
    definition: Definition, by_object: Any, by_name: Mapping[str, Any], method: str
) -> list[tuple[Parameter, Any]]:
    """The arguments that a dict and keywords name, each with its value."""
    if not isinstance(by_object, Mapping | None):
        raise InputError(
            f"{method} takes keywords or one dict, as in {method}(x=...) or {method}({{x: ...}}), "
            f"not {short_text(by_object)}."
        )
    pairs: list[tuple[Parameter, Any]] = []
    for key, value in [*(by_object or {}).items(), *by_name.items()]:
        parameters = parameters_for(definition, key, method)
        if len(parameters) != 1:
            raise InputError(f"{method} takes one argument for each key, not {short_text(key)}.")
        if any(parameters[0] is other for other, _ in pairs):
            raise InputError(f"{method} was given {parameters[0].name} twice.")
        pairs.append((parameters[0], value))
    return pairs


def bind(definition: Definition, by_object: Any, by_name: Mapping[str, Any]) -> Definition:
    """The data stays outside the graph, so the program and its kernels are the same."""
    pairs = chosen(definition, by_object, by_name, "bind")
    bound = dict(definition.arguments.bound)
    for parameter, value in pairs:
        for k, part in zip(parameter.slots, parts_of(parameter, value)):
            bound[k] = frozen(checked_argument(definition, k, part), definition.program.inputs[k])
    gone = {parameter.name for parameter, _ in pairs}
    parameters = tuple([p for p in definition.arguments.parameters if p.name not in gone])
    result = definition.with_arguments(parameters=parameters, bound=bound)
    bound_sizes(result)
    return result


def frozen(numbers: Numbers, node: Node) -> Numbers:
    """A read-only copy, in the form that a kernel will most likely take."""
    value, precision = numbers
    if not isinstance(value, np.ndarray):
        return numbers
    value = np.asarray(value)  # joblib unpickles a large array as a memory map
    dtype = g.INT if is_integer(value) else node.dtype
    own = for_kernel(value, dtype, SINGLE if precision is SINGLE else DOUBLE)
    own = own.copy() if np.may_share_memory(own, value) or own is value else own
    own.flags.writeable = False
    return Numbers(own, precision)


def bound_sizes(
    definition: Definition, others: Mapping[int, tuple[int, ...]] | None = None
) -> dict[Node, Node]:
    """The sizes that the bound values decide, with the shapes of some other arguments."""
    bound = definition.arguments.bound
    shapes = {k: numbers.shape for k, numbers in bound.items()} | dict(others or {})
    return CallPlan(definition, shapes, {k: bound[k].value for k in bound if not shapes[k]}).sizes()


def batch(definition: Definition, items: Sequence[Any]) -> Definition:
    mapped = parameters_for(definition, tuple(items), "batch")
    slots = sorted({k for parameter in mapped for k in parameter.slots})
    if not slots:
        raise InputError(f"batch needs the inputs to map over, from {definition.signature}.")
    return batch_slots(definition, slots)


def batch_slots(definition: Definition, slots: Sequence[int]) -> Definition:
    nodes = definition.program.inputs
    for k in slots:
        if nodes[k].op is Op.SIZE:
            name = definition.inputs[k].name
            raise ShapeError(f"{name} is a size, which every row of a batch must share.")
    length = g.size(unused_name("batch", definition.names()))
    program = broadcasting.batched(definition.program, slots, length)
    original = program
    if definition.original is not definition.program:
        original = broadcasting.batched(definition.original, slots, length)

    mapping = {nodes[k]: program.inputs[k] for k in slots}
    leaves = definition.symbols.leaves
    varying = g.dependents(g.walk(leaves.values()), mapping)
    changed = {key: value for key, value in leaves.items() if value in varying}
    leaves = {**leaves, **dict(zip(changed, g.batch(list(changed.values()), mapping, length)))}
    inputs = [
        own._replace(symbol=None) if k in slots else own for k, own in enumerate(definition.inputs)
    ]
    parameters = [
        Parameter(p.name, p.slots, p.tree) if set(p.slots) & set(slots) else p
        for p in definition.arguments.parameters
    ]
    sums = {
        k: (Segment(tuple(sorted({j for s in segments for j in s.sources})), length),)
        for k, segments in definition.results.sums.items()
    }
    return Definition(
        program,
        original,
        tuple(inputs),
        definition.arguments._replace(parameters=tuple(parameters)),
        definition.results._replace(sums=sums),
        definition.symbols._replace(leaves=leaves),
        Origin(definition, "batch"),
        definition.written,
    )
