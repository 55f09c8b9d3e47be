"""Running the programs of `derive.sparse` that say where a matrix has entries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.kernel import refusal
from symgrad.compile import kernel_for
from symgrad.derive.sparse import Plan
from symgrad.graph import Check, Node, Op, Program
from symgrad.program.arguments import DOUBLE
from symgrad.program.sparse.patterns import Slots, matches, refuse_too_many, slots_of

#: The values of sizes, and of inputs that hold indices or masks.
Given: TypeAlias = dict[Node, Any]


def renumbered(inputs: Sequence[Node], roots: Sequence[Node], checks: Sequence[Check]) -> Program:
    """The program that takes just these inputs, in this order."""
    new = {
        x: g.variable(k, x.dtype, x.shape)
        for k, x in enumerate(inputs)
        if x.op is Op.INPUT and x.identity != k
    }
    program = Program(tuple([new.get(x, x) for x in inputs]), tuple(roots), tuple(checks))
    return program.with_roots(g.replace(program.roots, new)) if new else program


class IndexKernel:
    """Formulas in sizes, indices and masks."""

    def __init__(self, roots: Sequence[Node], checks: Sequence[Check] = ()) -> None:
        self._roots, self._checks = roots, checks
        every = [*roots, *(check.failed for check in checks)]
        #: What it reads of the given values.
        self.inputs = [*g.sizes_in(every), *(n for n in g.walk(every) if n.op is Op.INPUT)]

    @cached_property
    def _call(self) -> Any:
        return kernel_for(renumbered(self.inputs, self._roots, self._checks), DOUBLE).call

    def __call__(self, given: Given) -> Sequence[Any]:
        if not self._checks and all(n.op in (Op.DATA, Op.INPUT, Op.CONST) for n in self._roots):
            return [_value(root, given) for root in self._roots]
        results = self._call(*[given[node] for node in self.inputs])
        if results is NotImplemented:
            raise refusal()
        return [results] if len(self._roots) == 1 else results


def _value(leaf: Node, given: Given) -> Any:
    if leaf.op is Op.INPUT:
        return given[leaf]
    return leaf.table.values if leaf.op is Op.DATA else leaf.literal


def lengths(formulas: Sequence[Node], given: Given) -> list[int]:
    sizes = {size: g.integer(given[size]) for size in g.sizes_in(formulas)}
    return [length.literal for length in g.replace(formulas, sizes)]


class Finder:
    """The joins and the places of a plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        keys = [array for join in plan.joins for array in join.arrays]
        self._arrays = [array for matrix in plan.matrices for array in matrix.places]
        self._keys = IndexKernel(keys, plan.checks if keys else ())
        self._places = IndexKernel(self._arrays, plan.checks)
        tables = set(plan.joins.values())
        #: What the pattern depends on, beside sizes.
        read = dict.fromkeys([*self._keys.inputs, *self._places.inputs])
        self.inputs = [node for node in read if node.op is Op.INPUT and node not in tables]

    def __call__(self, given: Given) -> tuple[list[np.ndarray], list[Slots]]:
        """The points of each join, and the slots of each matrix."""
        given, arrays = dict(given), iter(self._keys(given))
        for join, table in self.plan.joins.items():
            given[table] = points = matches(join, [next(arrays) for _ in join.arrays])
            given[table.shape[1]] = points.shape[1]
        refuse_too_many(sum(lengths([g.volume(array.shape) for array in self._arrays], given)))
        arrays = iter(self._places(given))
        slots = [
            slots_of([next(arrays) for _ in places], *lengths([height, width], given))
            for height, width, places, *_ in self.plan.matrices
        ]
        return [given[table] for table in self.plan.joins.values()], slots
