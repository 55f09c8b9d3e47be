"""A program as another framework sees it: arrays in and out, closed under `vjp`, `jvp` and `batch`.

Nothing here broadcasts, nests or casts. `bridge` does that with the framework's own operations,
which the framework knows how to differentiate.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.kernel import Kernel, refusal
from symgrad.base.progress import stage, waiting
from symgrad.compile import derivative_program, kernel_for
from symgrad.derive.forward import pushforward
from symgrad.derive.marking import Marker, with_order_raised
from symgrad.derive.reverse import pullback
from symgrad.functions.marks import unmarked
from symgrad.graph import Node, Op, Program
from symgrad.graph.routine import Type
from symgrad.graph.sizes import bind_sizes
from symgrad.native.float_mode import in_default_mode
from symgrad.program.arguments import as_numbers, for_kernel
from symgrad.program.broadcasting import batched, refuse_mapped_sizes
from symgrad.program.definition import unused_name

Positions = tuple[int, ...]


class Primitive:
    """Its operands are the inputs that it does not hold. Methods take positions among those.

    The program is made when it first runs: JAX asks for a `jvp` only to transpose it.
    """

    def __init__(
        self,
        inputs: tuple[Node, ...],
        names: tuple[str, ...],
        results: Sequence[Type],
        make: Callable[[], Program],
        held: Mapping[int, Any],
        precision: np.dtype[Any],
    ) -> None:
        self.inputs, self.names, self.results = inputs, names, results
        self.held, self.precision = held, precision
        self.slots = [k for k in range(len(inputs)) if k not in held]
        self.real_results = tuple([k for k, (dtype, _) in enumerate(results) if dtype == g.REAL])
        #: If this is a `jvp`: of what, and in which operands.
        self.tangent_of: tuple[Primitive, Positions] | None = None
        self._program = functools.cache(make)
        self._kernel: Kernel | None = None
        self._derived: dict[Any, Primitive] = {}

    def __repr__(self) -> str:
        return f"({', '.join(self.names[k] for k in self.slots)})"

    @in_default_mode
    def prepare(self) -> Kernel:
        if self._kernel is None:
            self._kernel = kernel_for(self._program(), self.precision)
        return self._kernel

    @in_default_mode
    def run(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Fresh results. An operand is copied only if a kernel cannot read it as it is."""
        values = [self.held.get(k) for k in range(len(self.inputs))]
        for k, operand in zip(self.slots, operands, strict=True):
            dtype = self.inputs[k].dtype
            if operand.dtype == np.uint64:  # the one kind that a cast could change
                as_numbers(operand, self.names[k], self.inputs[k])
            values[k] = (
                for_kernel(operand, dtype, self.precision) if operand.ndim else operand.item()
            )
        if self._kernel is None:
            self._sizes([operand.shape for operand in operands])
        results = self.prepare().call(*values)
        if results is NotImplemented:
            self._sizes([operand.shape for operand in operands])
            raise refusal()
        results = [results] if len(self.results) == 1 else results
        return [np.asarray(result, dtype) for result, dtype in zip(results, self.dtypes)]

    @functools.cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [g.numpy_dtype(dtype, self.precision) for dtype, _ in self.results]

    def shapes(self, operands: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        """The shapes of the results. Symbolic lengths stay so where they are only passed on."""
        lengths = {
            node: length
            for k, shape in zip(self.slots, operands)
            for node, length in zip(self.inputs[k].shape, shape)
        }
        for k, value in self.held.items():
            lengths.update(zip(self.inputs[k].shape, np.shape(value)))
        wanted = [n for _, shape in self.results for n in shape]
        lengths |= {n: n.literal for n in wanted if n.op is Op.CONST}
        is_concrete = all(type(n) is int for shape in operands for n in shape)
        if is_concrete or not lengths.keys() >= set(wanted):
            sizes = self._sizes([tuple(map(int, shape)) for shape in operands])
            lengths = {n: value.literal for n, value in zip(wanted, g.replace(wanted, sizes))}
        return [tuple([lengths[n] for n in shape]) for _, shape in self.results]

    def _sizes(self, operands: Sequence[tuple[int, ...]]) -> dict[Node, Node]:
        """The named sizes, or the error that says which arguments disagree."""
        shapes = {k: np.shape(v) for k, v in self.held.items()} | dict(zip(self.slots, operands))
        nodes = self.inputs
        given = {nodes[k]: g.integer(v) for k, v in self.held.items() if nodes[k].op is Op.SIZE}
        # A size that is an operand is in no shape, and only the kernel sees its value.
        kept = [k for k, node in enumerate(nodes) if node.op is not Op.SIZE or k in self.held]
        return bind_sizes(
            [nodes[k] for k in kept],
            [self.names[k] for k in kept],
            [g.as_shape(shapes[k]) for k in kept],
            given,
        )

    def vjp(self, wrt: Positions, results: Positions) -> Primitive:
        """It takes the operands, then a cotangent for each of these results."""
        key = "vjp", wrt, results
        if key not in self._derived:
            targets = [self.inputs[self.slots[k]] for k in wrt]
            self._derived[key] = self._derivative(
                [self.results[k][1] for k in results],
                [(g.REAL, target.shape) for target in targets],
                targets,
                lambda outputs, new: pullback([outputs[k] for k in results], new, targets),
            )
        return self._derived[key]

    def jvp(self, wrt: Positions) -> Primitive:
        """It takes the operands, then a tangent for each of `wrt`, and gives the real results'."""
        key = "jvp", wrt
        if key not in self._derived:
            targets, real = [self.inputs[self.slots[k]] for k in wrt], self.real_results
            derivative = self._derivative(
                [target.shape for target in targets],
                [self.results[k] for k in real],
                targets,
                lambda outputs, new: pushforward([outputs[k] for k in real], targets, new),
            )
            derivative.tangent_of = self, wrt
            self._derived[key] = derivative
        return self._derived[key]

    def _derivative(
        self,
        shapes: Sequence[g.Shape],
        results: Sequence[Type],
        targets: Sequence[Node],
        rule: Callable[[Sequence[Node], Sequence[Node]], list[Node]],
    ) -> Primitive:
        new = [g.variable(k, g.REAL, shape) for k, shape in enumerate(shapes, len(self.inputs))]
        inputs, names = (*self.inputs, *new), (*self.names, *["direction"] * len(new))

        @waiting("differentiating")
        @stage("deriving")
        def make() -> Program:
            program = self._program()
            marker, found = Marker(program.outputs), rule([*map(unmarked, program.outputs)], new)
            outputs = with_order_raised([marker(one, targets) for one in found], targets, 1)
            return derivative_program(inputs, outputs, program.checks)

        return Primitive(inputs, names, results, make, self.held, self.precision)

    @in_default_mode
    def batch(self, mapped: Positions) -> Primitive:
        """These operands, and all results, have a new first axis."""
        key = "batch", mapped
        if key not in self._derived:
            slots = [self.slots[k] for k in mapped]
            refuse_mapped_sizes(self.inputs, self.names, slots)
            length = g.size(
                unused_name("batch", [size.size_name for size in g.sizes_in(self.inputs)])
            )
            program = batched(self._program(), slots, length)
            self._derived[key] = operation_of(program, self.names, self.held, self.precision)
        return self._derived[key]


def operation_of(
    program: Program, names: tuple[str, ...], held: Mapping[int, Any], precision: np.dtype[Any]
) -> Primitive:
    """`held` gives some inputs for good, in the form that a kernel takes."""
    results = [(output.dtype, output.shape) for output in program.outputs]
    return Primitive(program.inputs, names, results, lambda: program, held, precision)
