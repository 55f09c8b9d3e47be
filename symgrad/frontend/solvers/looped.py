"""A routine that holds formulas, and that a kernel computes by loops of the graph."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.compile import kernel_for
from symgrad.derive.defined import Enclosing, bare, closure
from symgrad.graph import Node, Op, Shape
from symgrad.graph.companions import stopped
from symgrad.graph.cost import work
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.requirements import discharge, impose
from symgrad.rewrite.solvers import closed_loops

#: How often its formulas are taken to be evaluated.
_TYPICAL_CALLS = 100


@dataclass(frozen=True)
class Looped(Enclosing):
    """Its first input is its own variable. Its operands are the others, and then some zeros.

    Those have the shapes of its first results, and so follow the sizes around the call.
    """

    is_loops = True

    @classmethod
    def call(
        cls, variable: Node, formulas: Sequence[Node], like: Sequence[Node], *fields: Any
    ) -> list[Node]:
        inputs, outputs, parameters = closure([variable], formulas)
        zeros = [g.build(own.shape, g.ZERO) for own in like]
        return g.call(cls(inputs, outputs, *fields), [*parameters, *zeros])

    @abstractmethod
    def written(self, variable: Node, formulas: Sequence[Node]) -> Sequence[Node]:
        """The results, for formulas in a placeholder."""

    def shaped(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in shapes[len(self.inputs) - 1 :]]

    @property
    def loops(self) -> Sequence[Node]:
        return _loops(self)

    def as_loops(self, operands: Sequence[Node]) -> Sequence[Node]:
        return g.replace(_closed(self), dict(zip(self.inputs[1:], operands)))

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        sizes = {k: int(operands[k].max(initial=0)) for k in self.sizes}
        types = tuple([sizes.get(k, (x.dtype.kind, x.shape)) for k, x in enumerate(operands)])
        given = [for_kernel(x) for k, x in enumerate(operands) if k not in sizes]
        found = _kernel(self, batch, types)(*given)
        return [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]

    @property
    def sizes(self) -> list[int]:
        return [k for k, own in enumerate(self.inputs[1:]) if own.op is Op.SIZE]

    @property
    def overhead(self) -> int:
        return _TYPICAL_CALLS * work(self.outputs)

    @property
    def users_code(self) -> Sequence[Any]:
        calls = [node for node in g.walk_steps(self.outputs) if node.op is Op.CALL]
        return [code for node in calls for code in node.site.routine.users_code]


@dataclass(frozen=True)
class Sealed(Looped):
    """A search whose formulas are its loops. No pass spends time on them, and none shows them."""

    name = "search"
    tags = ("sealed",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(own.dtype, shape) for own, (_, shape) in zip(self.outputs, self.shaped(shapes))]

    def written(self, variable: Node, formulas: Sequence[Node]) -> Sequence[Node]:
        return formulas

    def pullback(self, operands: Sequence[Node], *_: Any) -> Cotangents:
        return [None] * len(operands)


def sealed(results: Sequence[Node], given: Sequence[Node]) -> list[Node]:
    """The results, with no derivative, of loops that were made from the given formulas."""
    old = {node for node in g.walk(given) if not (node.free or node.plain or node.dtype == g.TUPLE)}
    operands = [node for node in g.walk(results, lambda node: node not in old) if node in old]
    inputs = [g.variable(k, x.dtype, x.shape) for k, x in enumerate([g.ZERO, *operands])]
    clean, checks = discharge(g.rewrite(results, done=dict(zip(operands, inputs[1:]))))
    outputs = g.transform([*clean, *(check.failed for check in checks)], bare)
    sizes = g.sizes_in([*inputs, *outputs])
    zeros = [g.build(own.shape, g.ZERO) for own in outputs]
    found = g.call(Sealed((*inputs, *sizes), tuple(outputs)), [*operands, *sizes, *zeros])
    checks = [own._replace(failed=failed) for own, failed in zip(checks, found[len(clean) :])]
    return impose(checks, [stopped(x) if x.dtype == g.REAL else x for x in found[: len(clean)]])


def for_kernel(value: np.ndarray) -> Any:
    own = np.array(value, float if value.dtype.kind == "f" else None, order="C")
    return own if own.ndim else own.item()


@functools.lru_cache(64)
def _loops(routine: Looped) -> Sequence[Node]:
    variable = g.placeholder(g.REAL, routine.inputs[0].shape)
    return routine.written(variable, g.replace(routine.outputs, {routine.inputs[0]: variable}))


@functools.lru_cache(64)
def _closed(routine: Looped) -> Sequence[Node]:
    return closed_loops(routine.loops, routine.loops)


@functools.lru_cache(16)
def _kernel(routine: Looped, batch: tuple[int, ...], types: tuple[Any, ...]) -> Callable[..., Any]:
    kinds: dict[str, g.DType] = {"f": g.REAL, "b": g.BOOL, "i": g.INT}
    inputs: list[Node] = []
    operands = []
    for own in types:
        if not isinstance(own, int):
            inputs.append(g.variable(len(inputs), kinds[own[0]], own[1]))
        operands.append(g.integer(own) if isinstance(own, int) else inputs[-1])
    leading = [() if isinstance(own, int) else tuple(range(len(batch))) for own in types]
    results = g.call(routine, operands, g.as_shape(batch), leading)
    return kernel_for(g.Program(tuple(inputs), tuple(results)), np.dtype(np.float64)).call
