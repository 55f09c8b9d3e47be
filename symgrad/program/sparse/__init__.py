"""Calling a sparse Jacobian or Hessian: the pattern is found once, and one kernel fills it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.assembly import assembled
from symgrad.base.errors import ShapeError
from symgrad.base.trees import flatten, unflatten
from symgrad.derive import sparse
from symgrad.graph import Check, Node, Op, Program
from symgrad.native.float_mode import in_default_mode
from symgrad.program import binding
from symgrad.program.calling import Caller
from symgrad.program.definition import Arguments, Definition, Input, Results
from symgrad.program.matching import by_slot
from symgrad.program.modes import Mode
from symgrad.program.plan import plan_for
from symgrad.program.sparse import carriers
from symgrad.program.sparse.carriers import Layout
from symgrad.program.sparse.patterns import Pattern, matches
from symgrad.rewrite.requirements import discharge

#: How many patterns a Function keeps, for a solver that goes to and fro between problems.
_KEPT = 4


class _Stages:
    """The programs of `derive.sparse`, which are the same whatever is bound."""

    def __init__(self, carrier: Definition, layout: Layout) -> None:
        values, outputs, targets = carriers.parts(carrier, layout)
        program = Program(carrier.program.inputs, tuple(outputs), carrier.program.checks)
        self.plan = made = sparse.plan(program, [target.pieces for target in targets])

        def caller(hidden: int, roots: Sequence[Node], checks: Sequence[Check]) -> Caller:
            nodes = made.inputs[: len(program.inputs) + hidden]
            own = Program(nodes, tuple(roots), tuple(checks))
            inputs = (*carrier.inputs, *[Input("the pattern")] * hidden)
            results = Results(flatten(own.outputs)[1], carrier.results.sums)
            return Caller(Definition(own, own, inputs, Arguments(), results))

        keys = [array for join in made.joins for array in join.arrays]
        places = [array for matrix in made.matrices for array in matrix.places]
        filled = [assembled(m.values, m.runs, m.length) for m in made.matrices]
        data, checks = discharge([*values, *filled])
        self.joins = caller(0, keys, made.checks)
        self.places = caller(len(made.joins), places, made.checks)
        self.data = caller(len(made.inputs) - len(program.inputs), data, [*program.checks, *checks])
        used = set(g.walk([*keys, *places, *(check.failed for check in made.checks)]))
        #: The positions of the inputs whose contents the pattern depends on.
        self.deciding = [k for k, n in enumerate(program.inputs) if n in used or n.op is Op.SIZE]


class _Found(NamedTuple):
    shapes: list[tuple[int, ...]]
    contents: list[Any]
    patterns: list[Pattern]
    #: The further arguments of the kernel.
    hidden: list[Any]


class Sparse:
    """All that a sparse Function is. Threads may race here: the loser only repeats some work."""

    def __init__(self, carrier: Definition, layout: Layout, like: Sparse | None = None) -> None:
        """It shares the programs and the patterns of one that differs only in what is bound."""
        self.carrier, self.layout, self.caller = carrier, layout, Caller(carrier)
        self._stages: _Stages = like._stages if like else _Stages(carrier, layout)
        self._found: list[_Found] = like._found if like else []

    def bind(self, by_object: Any, by_name: Mapping[str, Any]) -> Sparse:
        return Sparse(binding.bind(self.carrier, by_object, by_name), self.layout, self)

    def pack(self, by_object: Any, by_name: Mapping[str, Any]) -> Sparse:
        return Sparse(carriers.packed(self.carrier, self.layout, by_object, by_name), self.layout)

    @cached_property
    def dense(self) -> Definition:
        return carriers.dense(self.carrier, self.layout)

    @in_default_mode
    def call(self, args: tuple[Any, ...]) -> Any:
        mode, values = self.caller.checked(by_slot(self.carrier, args))
        return unflatten(self.layout.tree, self._run(values, mode))

    def _run(self, values: list[Any], mode: Mode) -> list[Any]:
        found, first = self._patterns(values, mode), self.layout.values
        results = self._stages.data.run_in(mode, values + found.hidden)
        return [*results[:first], *map(Pattern.matrix, found.patterns, results[first:])]

    def densely(self, twin: Definition, values: list[Any], precision: np.dtype[Any]) -> list[Any]:
        """What the sparse kernel gives, in the shapes of an ordinary derivative: for `check`."""
        # Other data may stand in for what is bound, so no pattern is shared.
        own = Sparse(self.carrier.with_arguments(bound={}), self.layout, self)
        own._found = []
        plan = plan_for(self.carrier, values)
        if plan.leads:
            return list(Caller(twin).run(values, precision))
        results, first = (
            own._run(own.caller.converted(values, precision), Mode(precision)),
            self.layout.values,
        )
        shapes = g.replace(twin.program.outputs[first:], plan.sizes())
        pairs = zip(results[first:], shapes)
        return results[:first] + [
            m.toarray().reshape([n.literal for n in a.shape]) for m, a in pairs
        ]

    def sparsity(self, args: tuple[Any, ...]) -> Any:
        mode, values = self.caller.checked(by_slot(self.carrier, args))
        copies = math.prod(plan_for(self.carrier, values).shape)
        patterns = self._patterns(values, mode).patterns
        return unflatten(self.layout.matrices, [one.coordinates(copies) for one in patterns])

    def _patterns(self, values: list[Any], mode: Mode) -> _Found:
        deciding = self._stages.deciding
        for k, lead in plan_for(self.carrier, values).leads.items():
            if k in deciding:
                raise ShapeError(
                    f"{self.carrier.inputs[k].name} decides the sparsity pattern, so it must be "
                    f"one integer, but has shape {lead}."
                )
            # Each element of a broadcast call has the same pattern.
            one = np.zeros(values[k].shape[len(lead) :], values[k].dtype)
            values = [*values[:k], one if one.ndim else one.item(), *values[k + 1 :]]
        shapes = [value.shape for value in values if type(value) is np.ndarray]
        contents = [values[k] for k in deciding]
        for found in tuple(self._found):
            if found.shapes == shapes and all(map(_is_same, found.contents, contents)):
                return found
        # Copies, since the user may write new indices into the same array. Bound ones are ours.
        kept = [
            v if k in self.carrier.arguments.bound else np.copy(v)
            for k, v in zip(deciding, contents)
        ]
        found = _Found(shapes, kept, *self._find(values, mode))
        self._found[:] = [found, *self._found[: _KEPT - 1]]
        return found

    def _find(self, values: list[Any], mode: Mode) -> tuple[list[Pattern], list[Any]]:
        stages, sizes = self._stages, plan_for(self.carrier, values).sizes()
        arrays = iter(stages.joins.run_in(mode, values) if stages.plan.joins else ())
        hidden: list[Any] = [
            matches(join, [next(arrays) for _ in join.arrays]) for join in stages.plan.joins
        ]
        program = stages.places.definition.program
        if program.checks or any(node.op is not Op.DATA for node in program.outputs):
            arrays = iter(stages.places.run_in(mode, values + hidden))
        else:
            arrays = (node.table.values for node in program.outputs)
        patterns = []
        for height, width, places, *_ in stages.plan.matrices:
            shape = [length.literal for length in g.replace([height, width], sizes)]
            patterns.append(Pattern([next(arrays) for _ in places], *shape))
            hidden += [patterns[-1].count, patterns[-1].runs]
        return patterns, hidden


def _is_same(old: Any, new: Any) -> bool:
    return old is new or np.array_equal(old, new)
