"""What the dtypes of a call's arguments decide: the precision, and the form of the program."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.compile import kernel_for
from symgrad.graph import Node, Op, Program
from symgrad.program.arguments import (
    DOUBLE,
    SINGLE,
    Numbers,
    for_kernel,
    is_integer,
    magnitude,
    precision_of,
)
from symgrad.program.definition import Definition
from symgrad.rewrite import exact

#: They depend on the precision, or run code of their own.
_NOT_MOVED = {"by_precision", "is_single", "user", Op.SCAN, Op.CALL, Op.INPUT, Op.DATA}
#: Their result is as good in float32 as their operand.
_NOT_ROUNDING = {Op.INPUT, Op.READ, Op.BUILD, Op.NAME, Op.STOP, "shift", "rounded", Op.NEG, "abs"}
_NOT_ROUNDING |= {"to_real"}


class Mode(NamedTuple):
    precision: np.dtype[Any]
    #: The positions of the inputs whose integers are computed with exactly: see `rewrite.exact`.
    integers: tuple[int, ...] = ()
    #: Each argument's `Numbers.precision`, if the code asked for a dtype that is not the precision.
    asked: tuple[np.dtype[Any] | None, ...] = ()

    def dtype(self, k: int, node: Node) -> g.DType:
        """What a kernel takes for this input."""
        return g.INT if k in self.integers else node.dtype

    def apply(self, program: Program) -> Program:
        if self.asked:
            answers = {node: g.ONE for node in _questions(program) if self._is_single(node)}
            program = program.with_roots(g.replace(program.roots, answers))
        return exact.on_integers(program, self.integers) if self.integers else program

    def _is_single(self, question: Node) -> bool:
        reals = [x for x in g.walk([question]) if x.op is Op.INPUT and x.dtype == g.REAL]
        return {self.asked[x.identity] for x in reals} - {None} == {SINGLE}


def _questions(program: Program) -> list[Node]:
    return [node for node in g.walk(program.roots) if node.op == "is_single"]


class Modes:
    """Chooses the mode of a call, and remembers what it has found out about the program."""

    def __init__(self, definition: Definition) -> None:
        self._program, self._bound = definition.program, definition.arguments.bound
        self._meets_double = definition.results.meets_double
        self._limits: dict[tuple[int, ...], dict[int, int]] = {}
        self._computes: dict[tuple[int, ...], bool] = {}
        self._magnitudes: dict[int, int] = {}

    def of(self, given: Mapping[int, Numbers]) -> Mode:
        """The mode for the arguments that are not bound."""
        numbers = {**given, **self._bound} if self._bound else given
        for k, (value, own) in numbers.items():
            if own is SINGLE or (own is not DOUBLE and k in self._reals and is_integer(value)):
                break
        else:
            return self._usual
        precision = DOUBLE if self._meets_double else precision_of(numbers.values())
        if precision is SINGLE:
            # NumPy makes float64 of `pixels / 255`, though not of `pixels * x`.
            silent = tuple(
                [k for k, n in numbers.items() if n.precision is None and k in self._reals]
            )
            if any(numbers[k].shape for k in silent) and self._computes_on_arrays(silent, numbers):
                precision = DOUBLE
        return Mode(precision, self.integers(numbers), self.asked(numbers, precision))

    def asked(self, numbers: Mapping[int, Numbers], precision: np.dtype[Any]) -> tuple[Any, ...]:
        """`Mode.asked`, for all the arguments."""
        if precision is SINGLE or not self._asks:
            return ()
        asked = tuple([numbers[k].precision for k in range(len(numbers))])
        return asked if SINGLE in asked else ()

    def integers(self, numbers: Mapping[int, Numbers]) -> tuple[int, ...]:
        """`Mode.integers`, for some of the arguments."""
        slots = [k for k, (value, _) in numbers.items() if is_integer(value) and k in self._reals]
        if not slots:
            return self._declared
        if (key := (*slots, *self._declared)) not in self._limits:
            self._limits[key] = exact.limits(self._program, key)
        limits = self._limits[key]
        for k in slots:
            if k in limits and self._magnitude(k, numbers[k].value) > limits[k]:
                return tuple(sorted(limits))
        return self._declared

    def _magnitude(self, k: int, value: Any) -> int:
        if k not in self._bound:
            return magnitude(value)
        if k not in self._magnitudes:
            self._magnitudes[k] = magnitude(value)
        return self._magnitudes[k]

    def _computes_on_arrays(self, slots: tuple[int, ...], numbers: Mapping[int, Numbers]) -> bool:
        arrays = tuple([k for k in slots if numbers[k].shape])
        if (key := (*slots, -1, *arrays)) not in self._computes:
            found = g.walk(computed_from(self._program, slots, over_arrays=True))
            self._computes[key] = any(self._program.inputs[k] in found for k in arrays)
        return self._computes[key]

    @functools.cached_property
    def _usual(self) -> Mode:
        return Mode(DOUBLE, self._declared)

    @functools.cached_property
    def _reals(self) -> set[int]:
        return {k for k, node in enumerate(self._program.inputs) if node.dtype == g.REAL}

    @functools.cached_property
    def _declared(self) -> tuple[int, ...]:
        """The integer scalars that take part in real arithmetic, as in a power of one."""
        pairs = enumerate(self._program.inputs)
        slots = [k for k, x in pairs if x.op is Op.INPUT and x.dtype == g.INT and not x.shape]
        return tuple(sorted(exact.limits(self._program, slots))) if slots else ()

    @functools.cached_property
    def _asks(self) -> bool:
        return bool(_questions(self._program))


def computed_from(program: Program, slots: Iterable[int], over_arrays: bool = False) -> list[Node]:
    """The last values that are computed from these inputs alone, and would change in float32."""
    seeds = {program.inputs[k] for k in slots}
    leaves = {Op.CONST, Op.SIZE, Op.INDEX} if over_arrays else {Op.CONST}
    order, pure = g.walk(program.roots), set(seeds)
    rounding: set[Node] = set()
    seeded = g.dependents(order, seeds)
    for node in order:
        is_inner = node.args and node.op not in _NOT_MOVED and node.op is not Op.INDEX
        if node.op in leaves or (is_inner and pure.issuperset(node.args)):
            pure.add(node)
            is_exact = node.op in _NOT_ROUNDING or all(a.dtype != g.REAL for a in node.args)
            if node in seeded and not (is_exact and rounding.isdisjoint(node.args)):
                rounding.add(node)
    used = [*program.roots, *(arg for node in order if node not in pure for arg in node.args)]
    return [node for node in dict.fromkeys(used) if node in rounding]


class Prelude(NamedTuple):
    """What a float32 program computes from scalars alone. Python does that in float64."""

    #: It takes the inputs at these positions, and gives the further inputs of the main program.
    program: Program
    slots: tuple[int, ...]

    def run(self, values: Mapping[int, Any]) -> Sequence[Any]:
        pairs = zip(self.slots, self.program.inputs)
        found = kernel_for(self.program, DOUBLE).call(
            *[for_kernel(values[k], x.dtype, DOUBLE) for k, x in pairs]
        )
        return [found] if len(self.program.outputs) == 1 else found


def split(program: Program, scalars: Sequence[int]) -> tuple[Prelude | None, Program]:
    """The prelude that these scalar inputs allow, and the rest of the program."""
    values = computed_from(program, scalars) if scalars else []
    values = [value for value in values if not value.shape]
    if not values:
        return None, program
    used = set(g.walk(values))
    slots = tuple([k for k in scalars if program.inputs[k] in used])
    own = {program.inputs[k]: g.variable(j, program.inputs[k].dtype) for j, k in enumerate(slots)}
    prelude = Program(tuple(own.values()), tuple(g.replace(values, own)))
    new = {value: g.variable(k, value.dtype) for k, value in enumerate(values, len(program.inputs))}
    rest = program.with_roots(g.replace(program.roots, new), [*program.inputs, *new.values()])
    return Prelude(prelude, slots), rest
