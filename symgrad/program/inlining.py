"""Calling a Function on symbolic arguments, which makes it part of a larger formula."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError, UnsupportedError
from symgrad.base.trees import unflatten
from symgrad.frontend.array import Array, as_node
from symgrad.frontend.dtypes import Operands
from symgrad.frontend.lifting import known
from symgrad.frontend.markers import Embedded, named, stopped
from symgrad.frontend.numpy.elementwise import astype
from symgrad.frontend.sympy import leaf
from symgrad.frontend.tracking import with_leading_axes
from symgrad.frontend.unshaped import parameters_of
from symgrad.graph import Node, Op, Shape
from symgrad.graph.fitting import Fit, is_unit
from symgrad.graph.shapes import parse_size
from symgrad.program.arguments import SymbolicArgumentError, magnitude
from symgrad.program.definition import Definition, checked_argument
from symgrad.program.making import repeated_labels
from symgrad.program.plan import CallPlan, elementwise_inputs
from symgrad.rewrite import exact
from symgrad.rewrite.requirements import impose
from symgrad.rewrite.simplify import LIMITS


def inline(definition: Definition, given: Mapping[int, Any]) -> Any:
    """The outputs for these arguments, by input: as `Array`s if any is one, else as SymPy."""
    arguments = definition.bound_values() | dict(given)
    values = [arguments[k] for k in range(len(arguments))]
    holds_array = any(map(_holds_array, given.values()))
    return unflatten(
        definition.results.tree, (_as_arrays if holds_array else _as_sympy)(definition, values)
    )


def _as_arrays(definition: Definition, values: Sequence[Any]) -> list[Any]:
    inputs, nodes = definition.program.inputs, []

    def run(arguments: Sequence[Any], _: Any) -> list[Array]:
        nodes.extend([_lifted(definition, k, a) for k, a in enumerate(arguments)])
        return list(map(Array, inlined(definition, nodes)))

    def broadcasts(led: Sequence[Any], *_: Any) -> bool:
        """Whether a call on real arrays would put the same axes first."""
        slots = [k for k, value in enumerate(values) if parameters_of(value)]
        rank = max([len(node.shape) - len(x.shape) for node, x in zip(nodes, inputs)])
        free = [k for k in elementwise_inputs(definition) if len(nodes[k].shape) == rank]
        return len(slots) == len(led) and set(slots) <= set(free)

    results = with_leading_axes(lambda: "a call of another Function", broadcasts, run, values, {})
    operands = Operands([value for value, x in zip(values, inputs) if x.dtype == g.REAL])
    operands.met_double |= definition.results.meets_double or Operands(values).met_double
    for result in results:
        operands.give(result)
    return list(results)


class _SymbolicPlan(CallPlan):
    """Its lengths are nodes. What only a later call can decide becomes a condition of `fit`."""

    def _common(self, slots: Sequence[int]) -> Shape:
        self.fit = Fit("A call", *[self.values[k] for k in slots])
        return self.fit.broadcast(self.leads[k] for k in slots)

    def _fits(self, lead: Shape) -> bool:
        self.fit.broadcast_to(lead, self.shape)
        return True

    def _is_unit(self, length: Node) -> bool:
        return is_unit(length)

    def _length(self, length: Node) -> Array:
        return Array(length)


def inlined(definition: Definition, arguments: Sequence[Node]) -> list[Node]:
    """The outputs, given a node for each of the program's inputs."""
    definition, arguments = _with_integers(definition, arguments)
    program, names = definition.original, [own.name for own in definition.inputs]
    given = dict(enumerate(arguments))
    plan = _SymbolicPlan(definition, {k: x.shape for k, x in given.items()}, given)
    sizes, leads = plan.sizes(), plan.leads
    plan.refuse_unshaped()

    fits, mapping, wide = [plan.fit], dict(sizes), {}
    for size, value in sizes.items():
        if not size.signed:
            plan.fit.need(value >= 0, f"the size {size} would be {value}, which is negative")
    for k, (node, argument) in enumerate(zip(program.inputs, arguments)):
        if node.op is Op.SIZE:
            continue
        shape = tuple(g.replace(node.shape, sizes))
        fits.append(Fit(f"The argument {names[k]}, declared as {g.shape_text(node.shape)},"))
        value = fits[-1].resized(argument, leads.get(k, ()) + shape)
        if k in leads:
            mapping[node] = g.placeholder(node.dtype, shape)
            wide[mapping[node]] = value
        else:
            mapping[node] = value
    outputs = g.replace(impose(program.checks, _with_distinct_names(definition)), mapping)
    outputs = _broadcast(outputs, wide, plan.shape)
    for k in definition.results.sums if leads else ():
        outputs[k] = plan.summed(k, Array(outputs[k]))._node
    for fit in fits:
        outputs = [fit.checked(output) for output in outputs]
    return outputs


def _with_integers(definition: Definition, nodes: Sequence[Node]) -> tuple[Definition, list[Node]]:
    """Integers that are given to real inputs become real, unless they may be too large for that."""
    program, nodes = definition.original, list(nodes)
    slots = [
        k for k, x in enumerate(program.inputs) if (x.dtype, nodes[k].dtype) == (g.REAL, g.INT)
    ]

    def size(node: Node) -> float:
        values = known(node)
        return magnitude(values) if values is not None else -1 if node.plain else math.inf

    limits = exact.limits(program, slots) if any(size(nodes[k]) > 1 for k in slots) else {}
    if any(size(nodes[k]) > limit for k, limit in limits.items()):
        # A derivative by a named value would miss what passes it by.
        program = exact.on_integers(program, sorted(limits), barred=["name"])
        definition = dataclasses.replace(definition, original=program)
    for k in slots:
        if program.inputs[k].dtype == g.REAL:
            is_table = nodes[k].op is Op.DATA
            nodes[k] = g.data(nodes[k].table.values * 1.0) if is_table else astype(nodes[k], float)
    return definition, nodes


def _with_distinct_names(definition: Definition) -> list[Node]:
    """A derivative may compute a named value twice. Then the name says nothing, and is dropped."""
    outputs = list(definition.original.outputs)
    repeated = set(repeated_labels(definition.program.outputs))
    if not repeated:
        return outputs
    return g.transform(
        outputs, lambda n: n.args[0] if n.op is Op.NAME and n.attr in repeated else n
    )


def _broadcast(outputs: list[Node], wide: Mapping[Node, Node], lead: Shape) -> list[Node]:
    """The outputs, in placeholders for one element, over the axes of the arrays behind those."""
    if not lead:
        return outputs
    # Each placeholder gains the axes that its argument has in full, from the last to the first.
    current: dict[Node, tuple[int, ...]] = dict.fromkeys(wide, ())
    standing = {slot: slot for slot in wide}
    for back in range(1, len(lead) + 1):
        mapping = {}
        for slot, argument in wide.items():
            axis = len(argument.shape) - len(slot.shape) - back
            if axis >= 0 and not is_unit(argument.shape[axis]):
                old = standing[slot]
                standing[slot] = mapping[old] = g.placeholder(old.dtype, (lead[-back], *old.shape))
                current[slot] = (axis, *current[slot])
        outputs = g.batch(outputs, mapping, lead[-back])

    def view(slot: Node) -> Node:
        argument, own = wide[slot], current[slot]
        at = g.axes(standing[slot].shape)
        rank = len(argument.shape) - len(slot.shape)
        before = [at[own.index(axis)] if axis in own else 0 for axis in range(rank)]
        return g.build(standing[slot].shape, g.read(argument, (*before, *at[len(own) :])))

    return g.replace(outputs, {standing[slot]: view(slot) for slot in wide})


def _holds_array(value: Any) -> bool:
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, Array):
            return True
        if isinstance(item, list | tuple) and id(item) not in seen:
            seen.add(id(item))
            waiting += item
        elif isinstance(item, np.ndarray) and item.dtype == object:
            waiting += item.flat
    return False


def _lifted(definition: Definition, k: int, value: Any) -> Node:
    """The node for an argument, with the dtype of its input."""
    declared, name = definition.program.inputs[k], definition.inputs[k].name
    try:
        numbers = checked_argument(definition, k, value).value
        # Integers and SymPy's numbers stay exact.
        is_exact = type(value) is int or (isinstance(value, sp.Expr) and not declared.shape)
        node = as_node(value if is_exact and declared.dtype == g.REAL else numbers)
    except SymbolicArgumentError:
        if declared.op is Op.SIZE and isinstance(value, sp.Expr):
            return parse_size(value, declared.signed)
        is_unshaped = isinstance(value, sp.IndexedBase) and value.shape is None
        node = leaf(value, len(declared.shape)) if is_unshaped else as_node(value)
        if getattr(value, "is_Matrix", False) and len(declared.shape) == 2 > len(node.shape):
            node = g.tabulate((*node.shape, 1), lambda i, _: g.read(node, [i]))
        if declared.dtype == g.INT and node.op is Op.INPUT and isinstance(node.identity, sp.Basic):
            node = g.variable(node.attr, g.INT, node.shape)
    if declared.op is Op.SIZE:
        if node.shape:
            raise ShapeError(f"{name} is a size, so inside a formula it must be one integer.")
        return parse_size(node, declared.signed)
    if node.dtype == declared.dtype or (node.dtype, declared.dtype) == (g.INT, g.REAL):
        return node
    if node.dtype == g.REAL and _holds_array(value):
        raise InputError(
            f"{name} must hold {'integers' if declared.dtype == g.INT else 'Booleans'}, but is "
            "real. Declare the array with that dtype, or convert it with .astype."
        )
    return g.build(node.shape, g.convert(g.element(node), declared.dtype))


def _as_sympy(definition: Definition, values: Sequence[Any]) -> list[Any]:
    # The arguments stay as the user wrote them, and may depend on the index of a Sum around this.
    leaves: dict[Node, Any] = {}
    nodes = []
    for k, value in enumerate(values):
        declared = definition.program.inputs[k]
        nodes.append(_lifted(definition, k, value))
        if declared.dtype == g.REAL and nodes[k].op is not Op.DATA:
            nodes[k] = astype(nodes[k], float)
        # The shape of one entry, such as A[i], is that of its base, or an error.
        shape = getattr(value.base if isinstance(value, sp.Indexed) else value, "shape", None)
        for length in [value] if declared.op is Op.SIZE else shape or ():
            for symbol in getattr(length, "free_symbols", ()):
                leaves |= {g.size(symbol.name, signed): symbol for signed in (False, True)}
    slots = list(nodes)
    for k, (node, value) in enumerate(zip(nodes, values)):
        if not node.plain and node.op is not Op.DATA:
            slots[k] = g.placeholder(node.dtype, node.shape)
            is_condition = isinstance(value, Boolean) and not isinstance(value, sp.Expr)
            is_number = is_condition and node.dtype != g.BOOL
            leaves[slots[k]] = sp.Piecewise((1, value), (0, True)) if is_number else value
    # Written out, a loop would no longer have the derivatives of its limit.
    if all(node.op not in LIMITS for node in g.walk_steps(definition.program.outputs)):
        with contextlib.suppress(UnsupportedError):
            return _with_markers(inlined(definition, slots), leaves)
    return [_embedded(output) for output in inlined(definition, nodes)]


def _with_markers(outputs: Sequence[Node], leaves: dict[Node, Any]) -> list[Any]:
    """SymPy that keeps names and stops. It raises if a later derivative or call would miss any."""
    from symgrad.show.expression import to_sympy

    done: dict[Node, Node] = {}
    for node in g.walk(outputs):
        done[node] = new = g.rebuild(node, [done[arg] for arg in node.args])
        if new.op in (Op.NAME, Op.STOP):
            indices = g.by_number(new.free)
            whole = g.array_over(indices, new.args[0]) if indices else new.args[0]
            [value], slot = to_sympy([whole], leaves), g.placeholder(whole.dtype, whole.shape)
            leaves[slot] = named(value, new.label) if new.op is Op.NAME else stopped(value)
            done[node] = g.read(slot, indices) if indices else slot
        elif any(map(_needs_graph, g.walk_steps(new.step.outputs) if new.op is Op.SCAN else [new])):
            raise UnsupportedError("This has no plain SymPy form.")
    return to_sympy([done[output] for output in outputs], leaves)


def _needs_graph(node: Node) -> bool:
    return node.op in (Op.NAME, Op.STOP, Op.CALL) or (
        node.op is Op.REQUIRE and node.diagnostic.kind == "shape"
    )


def _embedded(output: Node) -> Any:
    shape = [g.fixed(length) for length in output.shape]
    if None in shape:
        raise UnsupportedError(
            f"A result of shape {g.shape_text(output.shape)} has no SymPy form, since its sizes "
            "are not fixed. Lift an argument with sg.asarray to get an sg.Array."
        )
    lengths = [n or 0 for n in shape]
    entries = [Embedded(g.read(output, at)) for at in np.ndindex(*lengths)]
    if len(lengths) in (1, 2):
        return sp.Matrix(*[*lengths, 1][:2], entries)
    return sp.ImmutableDenseNDimArray(entries, lengths) if lengths else entries[0]
