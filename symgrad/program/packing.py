"""`pack`: several inputs as one flat vector, for solvers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.base.trees import unflatten
from symgrad.graph import Check, Node, Op, Program, Shape
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import parse_shape
from symgrad.graph.sizes import bind_sizes
from symgrad.program.arguments import as_numbers, precision_of
from symgrad.program.binding import bound_sizes, chosen
from symgrad.program.definition import (
    Arguments,
    Definition,
    Input,
    Origin,
    Packing,
    Parameter,
    Segment,
    refuse_unbound,
    unused_name,
)
from symgrad.program.matching import CallError, parts_of


def pack(definition: Definition, by_object: Any, by_name: Mapping[str, Any]) -> Definition:
    pairs = chosen(definition, by_object, by_name, "pack")
    given = {
        k: parse_shape(shape)
        for parameter, value in pairs
        for k, shape in zip(
            parameter.slots, parts_of(parameter, value, lambda shape, _: [shape] * 2)
        )
    }
    if not given:
        raise InputError(
            "pack needs the inputs to join, with their shapes: f.pack(X=(10, 2), u=9)."
        )
    return pack_slots(definition, [parameter for parameter, _ in pairs], given)


def pack_slots(
    definition: Definition, packed: Sequence[Parameter], given: Mapping[int, Shape]
) -> Definition:
    """`given` has the shape of each input of these parameters."""
    old = definition.program.inputs
    sizes, checks = sizes_from(definition, given)
    shapes = [tuple(g.replace(old[k].shape, sizes)) for k in given]
    flat = g.variable(0, g.REAL, [sum(map(g.volume, given.values()), g.integer(0))])

    mapping, start = dict(sizes), g.integer(0)
    for (k, shape), own in zip(given.items(), shapes):
        mapping[old[k]] = g.build(own, g.read(flat, [start + g.flat_position(g.axes(own), shape)]))
        start += g.volume(shape)
    kept = {k: new for new, k in enumerate([k for k in range(len(old)) if k not in given], 1)}
    for k, new in kept.items():
        if old[k].op is not Op.SIZE:
            mapping[old[k]] = g.variable(new, old[k].dtype, g.replace(old[k].shape, sizes))
    nodes = (flat, *[mapping.get(old[k], old[k]) for k in kept])

    def moved(program: Program) -> Program:
        program = program.with_roots(g.replace(program.roots, mapping), nodes)
        return Program(nodes, program.outputs, (*checks, *program.checks))

    def each(values: Mapping[Any, Node]) -> dict[Any, Node]:
        return dict(zip(values, g.replace(list(values.values()), mapping)))

    program = moved(definition.program)
    refuse_unbound(nodes, g.sizes_in([*nodes, *program.roots]))
    place = {k: number for number, k in enumerate(given)}
    name = unused_name("z", definition.names())
    others = [_renumbered(p, kept) for p in definition.arguments.parameters if p not in packed]
    bound = {kept[k]: numbers for k, numbers in definition.arguments.bound.items()}
    packing = Packing(0, tuple([_renumbered(p, place) for p in packed]), tuple(given.values()))
    sums = {
        k: tuple(
            Segment(tuple([kept[j] for j in sources if j in kept]), *g.replace([length], sizes))
            for sources, length in segments
        )
        for k, segments in definition.results.sums.items()
    }
    symbols = definition.symbols
    named = {size.size_name: size for size in g.sizes_in(nodes)} | each(symbols.sizes)
    return Definition(
        program,
        program if definition.original is definition.program else moved(definition.original),
        (Input(name), *[definition.inputs[k] for k in kept]),
        Arguments((Parameter(name, (0,)), *others), bound, packing),
        definition.results._replace(sums=sums),
        symbols._replace(leaves=each(symbols.leaves), sizes=named),
        Origin(definition, "pack"),
    )


def packed_of(packed: Definition, parent: Definition) -> tuple[list[Parameter], dict[int, Shape]]:
    """What `pack_slots` was given."""
    packing = packed.arguments.packing
    assert packing
    known = {parameter.name: parameter for parameter in parent.arguments.parameters}
    own = [known[parameter.name] for parameter in packing.parameters]
    return own, dict(zip([slot for parameter in own for slot in parameter.slots], packing.shapes))


def _renumbered(parameter: Parameter, positions: Mapping[int, int]) -> Parameter:
    return parameter._replace(slots=tuple([positions[k] for k in parameter.slots]))


def sizes_from(
    definition: Definition, shapes: Mapping[int, Shape]
) -> tuple[dict[Node, Node], list[Check]]:
    """The sizes that the given shapes decide, and what is left to check at a call."""
    old = definition.program.inputs
    for k in shapes:
        if old[k].dtype != g.REAL:
            raise InputError(f"{definition.inputs[k].name} is not floating, and cannot be packed.")
    # A size that is an input stays one, and must agree at the call.
    staying = [k for k, node in enumerate(old) if node.op is Op.SIZE]
    sizes = bind_sizes(
        [old[k] for k in [*shapes, *staying]],
        [definition.inputs[k].name for k in [*shapes, *staying]],
        [*shapes.values(), *[()] * len(staying)],
        {old[k]: old[k] for k in staying},
    )
    checks = []
    for k, shape in shapes.items():
        fit = Fit(f"Packing {definition.inputs[k].name}")
        fit.same_shape([tuple(g.replace(old[k].shape, sizes)), shape])
        for length in [*shape, *(sizes.get(s, s) for s in g.sizes_in(old[k].shape))]:
            fit.length(length)
        checks += [Check(~holds, diagnostic) for holds, diagnostic in fit.conditions.items()]
    return {size: value for size, value in sizes.items() if size is not value}, checks


def _packing(definition: Definition, method: str) -> Packing:
    if definition.arguments.packing is None:
        raise InputError(f"{method} is for a Function that pack has made, and its derivatives.")
    return definition.arguments.packing


def ravel(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> np.ndarray:
    packing = _packing(definition, "ravel")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(p.name, kind) for p in packing.parameters])
    try:
        values = signature.bind(*args, **kwargs).args
    except TypeError as error:
        raise CallError(f"ravel takes {signature}: {error}.") from None
    nodes = [g.variable(k, g.REAL, shape) for k, shape in enumerate(packing.shapes)]
    names = [p.name for p in packing.parameters for _ in p.slots]
    parts = [part for p, value in zip(packing.parameters, values) for part in parts_of(p, value)]
    numbers = [as_numbers(*triple) for triple in zip(parts, names, nodes)]
    bind_sizes(nodes, names, [g.as_shape(one.shape) for one in numbers], {})
    return np.concatenate([np.ravel(one.value) for one in numbers], dtype=precision_of(numbers))


def unravel(definition: Definition, flat: Any) -> Any:
    """An array with more axes, such as the result of `batch`, is taken apart along its last."""
    slot, parameters, shapes = _packing(definition, "unravel")
    node, name = definition.program.inputs[slot], definition.inputs[slot].name
    numbers = as_numbers(flat, name, node)
    sizes = bound_sizes(definition, {slot: (*[1] * (len(node.shape) - 1), *numbers.shape[-1:])})
    values = np.array(numbers.value, precision_of([numbers]))
    parts, start = [], 0
    for shape in shapes:
        lengths = g.replace(shape, sizes)
        if loose := g.sizes_in(lengths):
            raise ShapeError(
                f"The length of {name} does not decide the size {loose[0]}. Give pack numbers for "
                "the shapes, or bind the argument that has this size."
            )
        own = tuple([length.literal for length in lengths])
        if min(own, default=0) < 0:
            raise ShapeError(
                f"{name} is too short to hold an array of shape {g.shape_text(shape)}."
            )
        part = values[..., start : start + math.prod(own)].reshape(values.shape[:-1] + own)
        parts.append(part if part.ndim else float(part))
        start += math.prod(own)
    found = tuple([unflatten(p.tree, [parts[k] for k in p.slots]) for p in parameters])
    return found[0] if len(found) == 1 else found
