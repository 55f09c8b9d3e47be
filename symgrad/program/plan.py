"""What the shapes of its arguments decide about a call: its broadcast axes, sizes and sums.

For `f(x, w)` with a scalar input `x` and `w` of shape `(n,)`, arguments of shapes `(5, 2)` and
`(3,)` give `x` the leading axes `(5, 2)`, the call the shape `(5, 2)`, and `n = 3`. A result leads
with `(5, 2)` too, but a VJP by `w` is summed over them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph import Node, Op
from symgrad.graph.sizes import bind_sizes, wrong_rank
from symgrad.program.definition import Definition

#: Lengths are integers, another framework's symbols for them, or in `inlining` nodes.
Lengths = tuple[Any, ...]


class CallPlan:
    def __init__(
        self, definition: Definition, shapes: Mapping[int, Lengths], values: Mapping[int, Any]
    ) -> None:
        """By input, the shapes of some or all arguments, and the values of sizes that are known."""
        self.definition, self.shapes, self.values = definition, shapes, values
        nodes, inputs = definition.program.inputs, definition.inputs
        #: The broadcast axes of the arguments that have any.
        self.leads: dict[int, Lengths] = {}
        own, leads = [], self.leads
        for k, shape in shapes.items():
            if len(shape) != len(nodes[k].shape):
                leads[k] = self._lead(k)
                own += [] if inputs[k].inherits_axes else [k]
        #: Those of the call.
        self.shape = self._common(own)
        for k, lead in leads.items() if len(own) < len(leads) and len(shapes) == len(nodes) else ():
            if lead != self.shape and (len(lead) > len(self.shape) or not self._fits(lead)):
                wanted, found = (g.shape_text((*x, *nodes[k].shape)) for x in (self.shape, lead))
                raise ShapeError(
                    f"{inputs[k].name} must have shape {wanted}, but has shape {found}."
                )

    def _lead(self, k: int) -> Lengths:
        declared, own = self.definition.program.inputs[k].shape, self.definition.inputs[k]
        shape = self.shapes[k]
        extra = len(shape) - len(declared)
        if extra < 0 or (declared and not own.inherits_axes):
            error = wrong_rank(own.name, declared, shape)
            if len(declared) == extra == 1 and g.integer(1) in map(_as_node, shape):
                raise ShapeError(f"{error} For a single column or row, pass {own.name}.ravel().")
            raise error
        return shape[:extra]

    def _common(self, slots: Sequence[int]) -> Lengths:
        if len(slots) < 2:
            return self.leads[slots[0]] if slots else ()
        leads = [self.leads[k] for k in slots]
        # A framework's symbolic lengths stay so, unless they have to be stretched.
        if leads.count(leads[0]) == len(leads):
            return leads[0]
        try:
            return np.broadcast_shapes(*[tuple(map(int, lead)) for lead in leads])
        except ValueError:
            inputs = self.definition.inputs
            listed = " and ".join(f"{inputs[k].name} of shape {self.leads[k]}" for k in slots)
            raise ShapeError(
                f"Scalar inputs broadcast against each other, but {listed} do not."
            ) from None

    def _fits(self, lead: Lengths) -> bool:
        return all(n in (1, full) for n, full in zip(lead[::-1], self.shape[::-1]))

    def _is_unit(self, length: Any) -> bool:
        return bool(length == 1)

    def _length(self, length: Node) -> Any:
        return length.literal

    def sizes(self) -> dict[Node, Node]:
        """The named sizes, or the error that says which arguments disagree."""
        nodes, inputs, leads = self.definition.program.inputs, self.definition.inputs, self.leads
        # An array of sizes is in no shape, so only a negative one among them matters.
        given = {
            nodes[k]: _as_node(np.min(value, initial=0) if k in leads else value)
            for k, value in sorted(self.values.items())
            if nodes[k].op is Op.SIZE
        }
        slots = [k for k in sorted(self.shapes) if nodes[k].op is not Op.SIZE or k in self.values]
        cores = [tuple(map(_as_node, self.shapes[k][len(leads.get(k, ())) :])) for k in slots]
        return bind_sizes([nodes[k] for k in slots], [inputs[k].name for k in slots], cores, given)

    def refuse_unshaped(self) -> None:
        """Raises unless a traced function would give each result all the axes, by broadcasting."""
        inputs, is_unit = self.definition.inputs, self._is_unit
        for k, lead in self.leads.items():
            if inputs[k].scalar_use:
                raise _no_array(inputs[k].name, lead, f"the code uses it in {inputs[k].scalar_use}")
            for output in inputs[k].unbatched_outputs:
                # Tangents and cotangents have no symbol, and the traced function never sees them.
                others = [
                    own[::-1]
                    for j, own in self.leads.items()
                    if output not in inputs[j].unbatched_outputs and inputs[j].symbol is not None
                ]
                for back, length in enumerate(lead[::-1]):
                    beside = [own[back] for own in others if len(own) > back]
                    if not beside or (all(map(is_unit, beside)) and not is_unit(length)):
                        raise _no_array(inputs[k].name, lead, "a result does not depend on it")

    def unflattened(self, results: Sequence[Any], join: Any = np.concatenate) -> list[Any]:
        """The call's results, from those of `broadcasting.variant` on `flattened` arguments."""
        finished, shape, sums = list(results), self.shape, self.definition.results.sums
        done = totals(self.definition, self.leads) if sums else ()
        for k, result in enumerate(results) if self.leads else ():
            if k not in done:
                result = result if len(shape) == 1 else result.reshape((*shape, *result.shape[1:]))
                finished[k] = self.summed(k, result, join) if k in sums else result
        return finished

    def summed(self, k: int, result: Any, join: Any = np.concatenate) -> Any:
        """A VJP that leads with the call's axes, summed to the shapes of the arguments."""
        segments = self.definition.results.sums[k]
        if len(segments) == 1 or k in totals(self.definition, self.leads):
            return self._summed_like(segments[0].sources, result)
        parts, start = [], 0
        lengths = g.replace([segment.length for segment in segments], self.sizes())
        for (sources, _), length in zip(segments, map(self._length, lengths)):
            parts.append(self._summed_like(sources, result[..., start : start + length]).ravel())
            start = start + length
        return join(parts)

    def _summed_like(self, sources: Sequence[int], value: Any) -> Any:
        leads, rank = [self.leads.get(k, ()) for k in sources], len(self.shape)
        absent = rank - max(map(len, leads), default=0)
        stretched = [
            axis
            for axis in range(absent, rank)
            if all(self._is_unit(lead[axis - rank]) for lead in leads if len(lead) >= rank - axis)
        ]
        value = value.sum(axis=tuple(stretched), keepdims=True) if stretched else value
        return value.sum(axis=tuple(range(absent))) if absent else value


def plan_for(definition: Definition, values: Sequence[Any] | Mapping[int, Any]) -> CallPlan:
    """For NumPy's arrays and numbers: one for each input, or some by their positions."""
    given = values if type(values) is dict else dict(enumerate(values))
    return CallPlan(definition, {k: getattr(x, "shape", ()) for k, x in given.items()}, given)


def totals(definition: Definition, positions: Container[int]) -> set[int]:
    """The VJPs that keep no broadcast axis when these inputs are arrays."""
    sums = definition.results.sums
    return {k for k in sums if not any(j in positions for part in sums[k] for j in part.sources)}


def elementwise_inputs(definition: Definition) -> list[int]:
    """The inputs that take any array, and then just give every result its axes."""
    return [
        k
        for k, (node, own) in enumerate(zip(definition.program.inputs, definition.inputs))
        if not (node.shape or own.scalar_use or own.unbatched_outputs or own.inherits_axes)
        and not definition.results.sums
    ]


def _copied_to(value: np.ndarray, shape: Lengths) -> np.ndarray:
    whole = np.empty(shape, value.dtype)
    whole[...] = value
    return whole


def flattened(
    value: Any, rank: int, shape: Lengths, stretch: Callable[..., Any] = _copied_to
) -> Any:
    """The argument for an input of that rank, stretched over a call's axes, which become one."""
    own = tuple(value.shape)
    core = own[len(own) - rank :]
    value = value if own == shape + core else stretch(value, shape + core)
    return value if len(shape) == 1 else value.reshape((math.prod(shape), *core))


def _as_node(length: Any) -> Node:
    return length if isinstance(length, Node) else g.integer(int(length))


def _no_array(name: str, shape: Lengths, reason: str) -> ShapeError:
    sizes = '"n"' if len(shape) == 1 else str(tuple(f"n{k}" for k in range(len(shape))))
    return ShapeError(
        f"{name} was traced with no shape, and cannot take an array of shape "
        f"{g.shape_text(shape)}: {reason}, so the result might not be the Python function's. "
        f"Declare its shape, as in sg.trace(fn, {name}={sizes}), or declare {name}=() to get one "
        "result for each element."
    )
