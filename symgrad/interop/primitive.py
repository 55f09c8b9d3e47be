"""A definition as another framework sees it: flat arrays in and out, with `vjp`, `jvp`, `batch`.

Nothing here broadcasts, nests or casts. `bridge` does that with the framework's own operations,
which the framework knows how to differentiate.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.kernel import refusal
from symgrad.base.trees import flatten
from symgrad.graph import Node, Op
from symgrad.native.float_mode import in_default_mode
from symgrad.program import binding, derivatives
from symgrad.program.arguments import as_numbers, for_kernel
from symgrad.program.definition import Definition, Origin, Piece, Target
from symgrad.program.modes import Mode
from symgrad.program.plan import CallPlan
from symgrad.program.specialising import Call, Specialiser

Positions = tuple[int, ...]


class Primitive:
    """Its operands are the inputs that are not bound. Methods take positions among those."""

    def __init__(
        self,
        make: Callable[[], Definition],
        precision: np.dtype[Any],
        tangent_of: tuple[Primitive, Positions] | None = None,
    ) -> None:
        """`tangent_of` says of what this is the `jvp`, and in which operands.

        Then it is made only when it runs: JAX asks for a `jvp` just to transpose it.
        """
        self._definition, self.precision = functools.cache(make), precision
        self.tangent_of = tangent_of
        self._call: Call = lambda *_: NotImplemented
        self._derived: dict[Any, Primitive] = {}
        self.real_results: Positions
        if tangent_of:
            parent, wrt = tangent_of
            self.count: int = parent.count + len(wrt)
            self.dtypes: list[np.dtype[Any]] = [precision] * len(parent.real_results)
        else:
            self.count = len(self._slots)
            outputs = self._definition().program.outputs
            self.dtypes = [g.numpy_dtype(output.dtype, precision) for output in outputs]
        self.real_results = tuple([k for k, dtype in enumerate(self.dtypes) if dtype.kind == "f"])

    @property
    def _slots(self) -> list[int]:
        definition = self._definition()
        return [k for k in range(len(definition.inputs)) if k not in definition.arguments.bound]

    def __repr__(self) -> str:
        if self.tangent_of:
            return f"jvp{self.tangent_of[0]}"
        return f"({', '.join(self._definition().inputs[k].name for k in self._slots)})"

    @functools.cached_property
    def _kernels(self) -> Specialiser:
        return Specialiser(self._definition(), Mode(self.precision), (), prelude=False)

    @in_default_mode
    def prepare(self, operands: Sequence[Sequence[Any]]) -> None:
        """Compiles for operands of these shapes, as far as they decide the sizes."""
        is_concrete = all(type(n) is int for shape in operands for n in shape)
        found = self._sizes(operands) if is_concrete else {}
        sizes = {size: n.literal for size, n in found.items() if n.op is Op.CONST}
        self._kernels.call_for(self._definition(), sizes)

    @in_default_mode
    def run(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Fresh results. An operand is copied only if a kernel cannot read it as it is."""
        definition, rest, values = self._definition(), iter(operands), []
        bound = definition.arguments.bound
        for k, node in enumerate(definition.program.inputs):
            if k in bound:
                values.append(bound[k].value)
                continue
            if (x := next(rest)).dtype == np.uint64:  # the one kind that a cast could change
                as_numbers(x, definition.inputs[k].name, node)
            values.append(for_kernel(x, node.dtype, self.precision) if x.ndim else x.item())
        if (results := self._call(*values)) is NotImplemented:
            self._sizes([operand.shape for operand in operands])
            call = self._kernels.call_for(definition, self._kernels.sizes_of(values))
            self._call, results = call, call(*values)
            if results is NotImplemented:
                raise refusal()
        results = [results] if len(self.dtypes) == 1 else results
        return [np.asarray(result, dtype) for result, dtype in zip(results, self.dtypes)]

    def shapes(self, operands: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        """The shapes of the results. Symbolic lengths stay so where they are only passed on."""
        if self.tangent_of:
            parent = self.tangent_of[0]
            shapes = parent.shapes(operands[: parent.count])
            return [shapes[k] for k in parent.real_results]
        program, given = self._definition().program, self._shapes(operands)
        lengths = {n: own for k in given for n, own in zip(program.inputs[k].shape, given[k])}
        wanted = [n for output in program.outputs for n in output.shape]
        lengths |= {n: n.literal for n in wanted if n.op is Op.CONST}
        is_concrete = all(type(n) is int for shape in operands for n in shape)
        if is_concrete or not lengths.keys() >= set(wanted):
            found = g.replace(wanted, self._sizes(operands))
            lengths = {n: value.literal for n, value in zip(wanted, found)}
        return [tuple([lengths[n] for n in output.shape]) for output in program.outputs]

    def _shapes(self, operands: Sequence[Sequence[Any]]) -> dict[int, tuple[Any, ...]]:
        bound = {k: numbers.shape for k, numbers in self._definition().arguments.bound.items()}
        return dict(zip(self._slots, map(tuple, operands))) | bound

    def _sizes(self, operands: Sequence[Sequence[Any]]) -> dict[Node, Node]:
        # A size that is an operand is in no shape, and only the kernel sees its value.
        definition = self._definition()
        return CallPlan(definition, self._shapes(operands), definition.bound_values()).sizes()

    def vjp(self, wrt: Positions, results: Positions) -> Primitive:
        """It takes the operands, then a cotangent for each of these results."""
        return self._once(("vjp", wrt, results), lambda: self._derivative("vjp", wrt, results))

    def jvp(self, wrt: Positions) -> Primitive:
        """It takes the operands, then a tangent for each of `wrt`, and gives the real results'."""
        make = functools.partial(self._derivative, "jvp", wrt, self.real_results)
        return self._once(("jvp", wrt), make, (self, wrt))

    def batch(self, mapped: Positions) -> Primitive:
        """These operands, and all results, have a new first axis."""
        return self._once(
            ("batch", mapped),
            lambda: binding.batch_slots(self._definition(), [self._slots[k] for k in mapped]),
        )

    def _once(self, key: Any, make: Callable[[], Definition], tangent_of: Any = None) -> Primitive:
        if key not in self._derived:
            self._derived[key] = Primitive(in_default_mode(make), self.precision, tangent_of)
        return self._derived[key]

    def _derivative(self, method: str, wrt: Positions, results: Positions) -> Definition:
        parent, slots, targets = self._definition(), self._slots, []
        for k in wrt:
            x, name = parent.program.inputs[slots[k]], parent.inputs[slots[k]].name
            targets.append(Target(name, x.shape, (Piece(x, x.shape, g.axes(x.shape)),)))
        outputs = tuple([parent.program.outputs[k] for k in results])
        program = dataclasses.replace(parent.program, outputs=outputs)
        parent = parent.computing(program, flatten(results)[1])
        return derivatives.derive(Origin(parent, method, tuple(targets), flatten(wrt)[1]))
