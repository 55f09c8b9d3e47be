"""Calling a sparse Jacobian or Hessian: the pattern is found once, and one kernel fills it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.base.trees import unflatten
from symgrad.derive.sparse.known import Decided, decided
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, guess
from symgrad.native.float_mode import in_default_mode
from symgrad.program import binding
from symgrad.program.calling import Caller
from symgrad.program.definition import Definition
from symgrad.program.matching import by_slot
from symgrad.program.modes import Mode
from symgrad.program.plan import plan_for
from symgrad.program.sparse import carriers
from symgrad.program.sparse.carriers import Layout
from symgrad.program.sparse.stages import Filling, Stages
from symgrad.program.targets import bases_of

#: How many patterns a Function keeps, for a solver that goes to and fro between problems.
_KEPT = 4
#: A mask is not stored if it is this many times larger than the inputs and the dense matrix.
_WIDEST = 16


class _Found(NamedTuple):
    mode: Mode
    shapes: list[tuple[int, ...]]
    contents: list[Any]
    filling: Filling


class _Recent(NamedTuple):
    """A call whose arguments needed no conversion. Others of the same kinds need no checks."""

    kinds: list[Any]
    slots: list[int]
    #: The kernel's arguments, with None for the caller's.
    values: list[Any]
    found: _Found


def _kind(value: Any) -> Any:
    is_array = type(value) is np.ndarray
    return (
        (value.dtype, value.shape, value.strides, value.flags.aligned) if is_array else type(value)
    )


class _Family:
    """What Functions share that differ only in what is bound."""

    def __init__(self, carrier: Definition, layout: Layout) -> None:
        self._carrier, self._layout = carrier, layout
        self._decided: dict[frozenset[int], Decided] = {}
        self._members: dict[Decided, tuple[Stages, list[_Found]]] = {}

    def member(self, bound: frozenset[int]) -> tuple[Stages, list[_Found]]:
        if bound not in self._decided:
            self._decided[bound] = self._decided_by(bound)
        own = self._decided[bound]
        if own not in self._members:
            self._members[own] = Stages(self._carrier, self._layout, own), []
        return self._members[own]

    def _decided_by(self, bound: Collection[int]) -> Decided:
        program = self._carrier.program
        _, outputs, targets = carriers.parts(self._carrier, self._layout)
        free = [x for k, x in enumerate(program.inputs) if x.op is Op.INPUT and k not in bound]
        # Sorted indices are indices still. But integers that become reals are measurements, which
        # may change with each call, and a scalar may be given an array.
        unknown = [x for x in free if x.dtype != g.INT or not x.shape]
        unknown += [x for x in g.dependents(g.walk(outputs), free) if x.op is Op.TO_REAL]
        for base in bases_of(targets):
            unknown += [base] if isinstance(base, Node) else filter(_is_scan, g.walk(outputs))
        dense = sum(map(elements, outputs)) * sum(guess(target.shape[0]) for target in targets)
        most = _WIDEST * max(dense, *map(elements, program.inputs), 1)
        return decided(program.outputs, unknown, most)


class Sparse:
    """All that a sparse Function is. Threads may race here: the loser only repeats some work."""

    def __init__(self, carrier: Definition, layout: Layout, like: Sparse | None = None) -> None:
        """It shares the programs and the patterns of one that differs only in what is bound."""
        self.carrier, self.layout, self.caller = carrier, layout, Caller(carrier)
        self._family: _Family = like._family if like else _Family(carrier, layout)
        inputs, bound = carrier.program.inputs, carrier.arguments.bound
        whole = [k for k, numbers in bound.items() if len(numbers.shape) == len(inputs[k].shape)]
        self._stages, self._found = self._family.member(frozenset(whole))
        self._recent: _Recent | None = None

    def bind(self, by_object: Any, by_name: Mapping[str, Any]) -> Sparse:
        return Sparse(binding.bind(self.carrier, by_object, by_name), self.layout, self)

    def pack(self, by_object: Any, by_name: Mapping[str, Any]) -> Sparse:
        return Sparse(carriers.packed(self.carrier, self.layout, by_object, by_name), self.layout)

    @cached_property
    def dense(self) -> Definition:
        return carriers.dense(self.carrier, self.layout)

    @in_default_mode
    def call(self, args: tuple[Any, ...]) -> Any:
        kinds, recent = list(map(_kind, args)), self._recent
        if recent and recent.kinds == kinds:
            values, found = recent.values.copy(), recent.found
            for k, value in zip(recent.slots, args):
                values[k] = value
            if all(map(_is_same, found.contents, map(values.__getitem__, self._stages.deciding))):
                results = self._stages.fill(found.mode, values, found.filling)
                return unflatten(self.layout.tree, results)
        given = by_slot(self.carrier, args)
        mode, values = self.caller.checked(given)
        found = self._found_for(values, mode)
        is_plain = len(given) == len(args) and all(
            values[k] is value and type(value) in (np.ndarray, float)
            for k, value in zip(given, args)
        )
        if is_plain and not mode.integers:
            others = [None if k in given else value for k, value in enumerate(values)]
            self._recent = _Recent(kinds, list(given), others, found)
        return unflatten(self.layout.tree, self._stages.fill(mode, values, found.filling))

    def _run(self, values: list[Any], mode: Mode) -> list[Any]:
        return self._stages.fill(mode, values, self._found_for(values, mode).filling)

    def densely(self, twin: Definition, values: list[Any], precision: np.dtype[Any]) -> list[Any]:
        """What the sparse kernel gives, in the shapes of an ordinary derivative: for `check`."""
        # Other data may stand in for what is bound, so no pattern is shared.
        own = Sparse(self.carrier.with_arguments(bound={}), self.layout, self)
        own._stages, own._found = self._stages, []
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
        patterns = self._found_for(values, mode).filling.patterns
        return unflatten(self.layout.matrices, [one.coordinates(copies) for one in patterns])

    def _found_for(self, values: list[Any], mode: Mode) -> _Found:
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
            if found[:2] == (mode, shapes) and all(map(_is_same, found.contents, contents)):
                return found
        # Copies, since the user may write new indices into the same array. Bound ones are ours.
        kept = [
            v if k in self.carrier.arguments.bound else np.copy(v)
            for k, v in zip(deciding, contents)
        ]
        filling = self._stages.find(mode, values, plan_for(self.carrier, values).sizes())
        found = _Found(mode, shapes, kept, filling)
        self._found[:] = [found, *self._found[: _KEPT - 1]]
        return found


def _is_scan(node: Node) -> bool:
    return node.op is Op.SCAN


def _is_same(old: Any, new: Any) -> bool:
    return old is new or np.array_equal(old, new)
