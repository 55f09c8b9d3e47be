"""Binding named sizes from the shapes of arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph import Node, Op, Shape


class SizeRule(NamedTuple):
    """`size = (length of argument `input` along `axis` - offset) // scale`, or 0 if scale is 0."""

    size: Node
    input: int
    axis: int
    offset: Node
    scale: Node


def size_rules(inputs: Sequence[Node]) -> list[SizeRule]:
    """How to find each size that the shapes decide. A rule uses only the sizes of earlier ones."""
    known = {node for node in inputs if node.op is Op.SIZE}
    lengths: dict[Node, tuple[int, int, list[Node]]] = {}
    for k, node in enumerate(inputs):
        for axis, length in enumerate(node.shape):
            if length not in lengths and length.op is not Op.CONST:
                lengths[length] = k, axis, g.sizes_in([length])
    rules: list[SizeRule] = []
    while True:
        options = []
        for length, (k, axis, sizes) in lengths.items():
            unknown = [size for size in sizes if size not in known]
            if len(unknown) == 1 and (parts := g.affine(length, unknown[0])):
                scale, offset = parts
                if unknown[0] not in g.sizes_in(parts):
                    options.append(SizeRule(unknown[0], k, axis, offset, scale))
        if not options:
            return rules
        # A scale that is a size may be 0, and then the length says nothing.
        rules.append(
            min(options, key=lambda r: (r.scale.op is not Op.CONST, g.fixed(r.offset) != 0))
        )
        known.add(rules[-1].size)


def solve_sizes(
    inputs: Sequence[Node], shapes: Sequence[Shape], given: Mapping[Node, Node]
) -> dict[Node, Node]:
    """The sizes for arguments of these shapes. `given` has those that are inputs themselves."""
    sizes = dict(given)
    for rule in size_rules(inputs):
        offset, scale = g.replace([rule.offset, rule.scale], sizes)
        sizes[rule.size] = (shapes[rule.input][rule.axis] - offset) // scale
    return sizes


def bind_sizes(
    inputs: Sequence[Node],
    names: Sequence[str],
    shapes: Sequence[Shape],
    given: Mapping[Node, Node],
) -> dict[Node, Node]:
    """`solve_sizes`, which raises where a shape certainly does not fit."""
    return dict(_bind(tuple(inputs), tuple(names), tuple(shapes), tuple(given.items())))


# Binding each minibatch, or unravelling at each step of a solver, meets the same shapes again.
@functools.lru_cache(128)
def _bind(
    inputs: tuple[Node, ...],
    names: tuple[str, ...],
    shapes: tuple[Shape, ...],
    values: tuple[tuple[Node, Node], ...],
) -> dict[Node, Node]:
    given = dict(values)
    for node, name, shape in zip(inputs, names, shapes):
        if len(shape) != len(node.shape):
            raise wrong_rank(name, node.shape, shape)
    sizes = solve_sizes(inputs, shapes, given)
    sources = {node: f"the argument {name}" for node, name in zip(inputs, names) if node in given}
    for rule in size_rules(inputs):
        sources[rule.size] = f"{names[rule.input]} of shape {g.shape_text(shapes[rule.input])}"
    for size, value in sizes.items():
        if not size.signed and (value >= 0) is g.FALSE:
            raise ShapeError(
                f"The size {size} cannot be negative, but {sources[size]} makes it {value}."
            )
    for node, name, shape in zip(inputs, names, shapes):
        for declared, expected, actual in zip(node.shape, g.replace(node.shape, sizes), shape):
            involved = g.sizes_in([declared])
            if all(size in sizes for size in involved) and g.equal(expected, actual) is g.FALSE:
                own = f"{name} of shape {g.shape_text(shape)}"
                facts = [
                    f"{s} is {sizes[s]} in {sources[s]}" for s in involved if sources[s] != own
                ]
                raise ShapeError(
                    f"{name} must have shape {g.shape_text(node.shape)}, "
                    f"but has shape {g.shape_text(shape)}"
                    + (", and " + ", ".join(facts) if facts else "")
                    + "."
                )
    return sizes


def wrong_rank(name: str, declared: Shape, actual: Sequence[Node | int]) -> ShapeError:
    found = f"has shape {g.shape_text(actual)}" if actual else "is a scalar"
    hint = " To map over a leading axis, use batch." if len(actual) > len(declared) else ""
    return ShapeError(f"{name} must have shape {g.shape_text(declared)}, but {found}.{hint}")
