"""The user's own derivation, as outputs of the program that it is to be compared with."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Any

from symgrad import graph as g
from symgrad.algebra.bounds import decided, nonempty
from symgrad.base.errors import InputError, ShapeError
from symgrad.base.trees import flatten, tree_text, unflatten
from symgrad.derive.convergence import with_limits
from symgrad.frontend.array import Array, as_node
from symgrad.frontend.python.driver import read_symbolic
from symgrad.graph import Node, Op
from symgrad.program.definition import Definition
from symgrad.program.inputs import as_matrix
from symgrad.program.matching import listed
from symgrad.rewrite.requirements import program_of


def claimed(definition: Definition, against: Any) -> g.Program:
    """With the Function's inputs, and outputs of the same shapes."""
    outputs = definition.program.outputs
    if definition.origin and definition.origin.by_edge:
        raise InputError("against cannot judge single edges. Check the gradient without by_edge.")
    if _is_code(against):
        against = _called(definition, against)
    values = flatten(against)[0]
    if (
        isinstance(against, dict)
        and definition.results.tree
        and set(against) == set(definition.results.tree[1] or ())
    ):
        values = flatten({key: against[key] for key in definition.results.tree[1] or ()})[0]
    if any(value is None or isinstance(value, str) or _is_code(value) for value in values):
        raise InputError(
            "against takes a SymPy expression, a list or Matrix, an sg.Array, or a function of the "
            "same arguments that returns one."
        )
    nodes = _in_inputs(definition, [as_node(value) for value in values])
    _refuse_copies_of_data(definition, nodes)
    if len(nodes) == 1 < len(outputs) and not any(output.shape for output in outputs):
        if g.fixed(g.volume(nodes[0].shape)) == len(outputs):  # a list for a tuple of scalars
            nodes = [Array(nodes[0]).ravel()[k]._node for k in range(len(outputs))]
    elif len(outputs) == 1 < len(nodes) and len({node.shape for node in nodes}) == 1:
        nodes = [g.stack([_real(node) for node in nodes])]
    if len(nodes) != len(outputs):
        raise ShapeError(
            f"against has {len(nodes)} part{'s' * (len(nodes) != 1)}, but the Function returns "
            f"{len(outputs)}, as {tree_text(definition.results.tree)}."
        )
    inputs = definition.program.inputs
    program = program_of(inputs, [_shaped(*pair, nonempty(inputs)) for pair in zip(nodes, outputs)])
    return dataclasses.replace(
        program, outputs=tuple(with_limits(program.outputs, by_iterating=True))
    )


def _is_code(value: Any) -> bool:
    return callable(value) and not hasattr(value, "free_symbols")


def _called(definition: Definition, code: Any) -> Any:
    """What NumPy-style code, or a Function, makes of the inputs."""
    inputs = definition.program.inputs
    parameters = definition.arguments.parameters

    def arguments() -> list[Any]:
        return [unflatten(p.tree, [Array(inputs[k]) for k in p.slots]) for p in parameters]

    try:
        return read_symbolic([], [], code, *arguments())
    except Exception:
        # Code that is written for sg.Arrays, and not for NumPy's, can only be run.
        with contextlib.suppress(Exception):
            return code(*arguments())
        raise


def _refuse_copies_of_data(definition: Definition, nodes: list[Node]) -> None:
    """Bound data is cut to small sizes, and a copy in the derivation would then disagree."""
    inputs = definition.program.inputs
    cut = [
        definition.inputs[k].name for k in definition.arguments.bound if g.sizes_in(inputs[k].shape)
    ]
    tables = {node for node in g.walk_steps(nodes) if node.op is Op.DATA}
    if cut and tables.difference(g.walk_steps(definition.original.outputs)):
        raise InputError(
            f"against holds an array of numbers, but the check cuts {listed(cut)} to small sizes. "
            "Check the Function before bind, and write against in its inputs."
        )


def _real(node: Node) -> Node:
    return g.build(node.shape, g.to_real(g.element(node)))


def _shaped(node: Node, output: Node, facts: list[Node]) -> Node:
    """Axes of length 1 make no difference: a row of SymPy's will do for a vector."""
    own, wanted = ([n for n in a.shape if g.fixed(n) != 1] for a in (node, output))
    if decided(own, facts) != decided(wanted, facts):
        raise ShapeError(
            f"against has shape {g.shape_text(node.shape)}, but the Function returns shape "
            f"{g.shape_text(output.shape)}. For named sizes, write it with the sg.array inputs."
        )
    axes = iter([i for i in g.axes(output.shape) if i.op is Op.INDEX])
    at = [g.integer(0) if g.fixed(length) == 1 else next(axes) for length in node.shape]
    # The lengths may differ where an input is empty, as max(n - 1, 0) + 1 and n do.
    fits = g.all_of(map(g.equal, own, wanted))
    return g.build(output.shape, g.select(fits, g.to_real(g.read(node, at)), math.nan))


def _in_inputs(definition: Definition, roots: list[Node]) -> list[Node]:
    inputs = definition.program.inputs
    known: dict[Any, Node] = {own.name: node for own, node in zip(definition.inputs, inputs)}
    known |= {symbol: node for node, symbol in definition.sympy_leaves().items()}
    known |= definition.symbols.leaves
    known |= {node.identity: node for node in inputs}
    sizes = {size.size_name: size for size in g.sizes_in(inputs)} | dict(definition.symbols.sizes)
    mapping, strangers = {}, []
    for node in g.walk_steps(roots):
        if node.op is Op.SIZE and node.size_name in sizes:
            mapping[node] = sizes[node.size_name]
    for node in g.walk(roots):
        if node.op is not Op.INPUT:
            continue
        value = known.get(node.identity) or sizes.get(getattr(node.attr, "name", node.attr))
        value = value or as_matrix(node, known)
        if value is None or len(value.shape) != len(node.shape):
            strangers.append(str(node.attr))
            continue
        mapping[node] = g.build(value.shape, g.convert(g.element(value), node.dtype))
        # An IndexedBase without a shape has sizes of its own.
        mapping |= {
            a: b for a, b in zip(node.shape, value.shape) if a.op is Op.SIZE and a not in mapping
        }
    strangers += [size.size_name for size in g.sizes_in(roots) if size not in mapping]
    if strangers:
        names = listed(own.name for own in definition.inputs)
        raise InputError(
            f"against uses {listed(dict.fromkeys(strangers))}, but the inputs are {names}. Write "
            "it in the same symbols, with the same assumptions and shapes."
        )
    return g.replace(roots, mapping)
