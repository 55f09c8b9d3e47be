"""Which decomposition, and which matrix of its batch, a formula reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from symgrad import graph as g
from symgrad.derive.calls import mapped
from symgrad.graph import Node, Op
from symgrad.rewrite.stable import stabilise
from symgrad.routines.ties import Basis, Decomposition


class UnmatchedError(Exception):
    """The formula is not of the form that is looked for."""


def is_decomposition(node: Node) -> bool:
    routine = node.site.routine if node.op is Op.CALL else None
    return isinstance(routine, Decomposition) and not routine.is_guarded


def is_values(node: Node) -> bool:
    is_result = node.op is Op.RESULT and is_decomposition(node.args[0])
    return is_result and len(node.shape) == node.args[0].site.rank + 1


def basis_of(call: Node) -> Basis:
    return cast(Decomposition, call.site.routine).basis(
        call.args[call.site.rank :], g.results(call)
    )


class Decomposed(NamedTuple):
    call: Node
    batch: tuple[Node, ...]

    @staticmethod
    def of(read: Node) -> Decomposed | None:
        """For a read of any result of a decomposition."""
        if read.op is not Op.READ or read.args[0].op is not Op.RESULT:
            return None
        call = read.args[0].args[0]
        if not is_decomposition(call) or min(map(len, call.site.leading)) < call.site.rank:
            return None
        return Decomposed(call, read.args[1 : 1 + call.site.rank])


def opened(node: Node) -> Node:
    """The formula behind a read of a built array, without the requirements on it."""
    while (inner := g.peek(node.args[1] if node.op is Op.REQUIRE else node)) is not node:
        node = inner
    return node


def differentiated(roots: Sequence[Node]) -> set[Node]:
    """The nodes that a derivative may pass through."""
    return set(
        g.walk(roots, lambda node: node.op is not Op.STOP and node.dtype in (g.REAL, g.TUPLE))
    )


def closed(formula: Node, values: Sequence[Node]) -> tuple[Node, list[Node]]:
    """In numbered variables: these placeholders, and then the real scalars that are returned."""
    varying = g.dependents(g.walk([formula]), values)
    inside = g.walk([formula], lambda node: node in varying)
    outside = [node for node in inside if node not in varying and node.op is not Op.CONST]
    slots = {x: g.convert(g.variable(k), x.dtype) for k, x in enumerate([*values, *outside])}
    # No pass sees it once it is inside a routine.
    return stabilise(g.rewrite([formula], done=slots))[0], [g.to_real(x) for x in outside]


def for_each(
    rule: Callable[[Any], Any], operands: Sequence[tuple[Node, Sequence[Node]]]
) -> tuple[Node, list[Node]]:
    """A rule on arrays, each given as an entry and its indices, for each value of the others."""
    outer = g.by_number({i for entry, own in operands for i in entry.free.difference(own)})
    leading = [[k for k, i in enumerate(outer) if i in entry.free] for entry, _ in operands]
    arrays = [
        g.array_over([*(outer[k] for k in axes), *own], entry)
        for (entry, own), axes in zip(operands, leading)
    ]
    [result] = mapped(rule, arrays, leading, tuple(map(g.extent, outer)))
    assert result
    return result, outer
