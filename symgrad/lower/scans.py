"""A scan as a loop around the statements of its step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.lower.addresses import UNBOUNDED
from symgrad.lower.computations import Arrays
from symgrad.lower.loops import Loop, Statement
from symgrad.rewrite.simplify import summands

#: A carry up to this size is copied at each step, which lets it stay in registers.
_SMALL_CARRY = 64


class Lowering(Protocol):
    arrays: Arrays
    #: How many scans are open.
    depth: int

    def statements(
        self, roots: Sequence[Node], targets: Sequence[Node], *, totals: Sequence[Node] = ()
    ) -> tuple[list[Statement], Node]: ...


class _Carry(NamedTuple):
    """Where a carry is before the loop, before and after a step, and after the loop."""

    first: Node
    current: Node
    following: Node
    last: Node


def lower_scan(
    lowering: Lowering, node: Node, results: Sequence[Node]
) -> tuple[list[Statement], Node]:
    """The statements of a scan whose operands and results are arrays, and their work."""
    step, (length, *operands) = node.step, node.args
    arrays, count = lowering.arrays, step.carries
    counter = g.index(200 + lowering.depth, UNBOUNDED)
    before: list[Statement] = []
    inside: list[Statement] = []
    after: list[Statement] = []

    def row(base: Node, position: Node, into: list[Statement]) -> Node:
        part = arrays.new("view", base.dtype, base.shape[1:])
        into.append(ir.View(part.identity, base.identity, position * part.identity.size))
        return part

    def copy(sources: Sequence[Node], targets: Sequence[Node]) -> list[Statement]:
        moved = {target: source for source, target in zip(sources, targets) if source is not target}
        return lowering.statements(list(moved.values()), list(moved))[0] if moved else []

    # A small carry is copied back after each step. A large one that is only added to stays where
    # it is. Any other has two halves that swap.
    carries, small, totals, outputs = [], [], [], list(step.outputs)
    for k, result in enumerate(results[:count]):
        if (g.fixed(result.identity.size) or _SMALL_CARRY + 1) <= _SMALL_CARRY:
            own, new = (arrays.new("scratch", result.dtype, result.shape) for _ in range(2))
            carries.append(_Carry(own, own, new, own))
            small.append(carries[-1])
        elif increment := _increment(step, k):
            carries.append(_Carry(result, result, result, result))
            totals.append(result)
            outputs[k] = increment
        else:
            pair = arrays.new("scratch", result.dtype, (g.integer(2), *result.shape))
            first, last = row(pair, g.integer(0), before), row(pair, length % 2, after)
            halves = row(pair, counter % 2, inside), row(pair, 1 - counter % 2, inside)
            carries.append(_Carry(first, *halves, last))
    at = length - 1 - counter if step.reverse else counter
    xs = [row(x, at, inside) for x in operands[count : count + step.xs]]
    ys = [row(y, at, inside) for y in results[count:]]
    inputs = [*(carry.current for carry in carries), *xs, *operands[count + step.xs :]]

    lowering.depth += 1
    roots = g.replace(outputs, dict(zip(step.inputs, inputs)))
    body, work = lowering.statements(roots, [*(c.following for c in carries), *ys], totals=totals)
    lowering.depth -= 1
    body += copy([carry.following for carry in small], [carry.current for carry in small])
    loop = ir.For(Loop(counter, g.integer(0), length), (*inside, *body), work)
    before += copy(operands[:count], [carry.first for carry in carries])
    after += copy([carry.last for carry in carries], results[:count])
    # Steps wait for each other, so their operations cost several times a vector's.
    return [*before, loop, *after], length * (work + 4) * 4


def _increment(step: g.Step, k: int) -> Node | None:
    """What a step adds to a carry, if it does nothing else with it."""
    carry, following = step.inputs[k], step.outputs[k]
    terms = summands(following.args[0]) if following.op is Op.BUILD else []
    if g.element(carry) not in terms:
        return None
    terms.remove(g.element(carry))
    increment = g.build(carry.shape, g.add_all(terms))
    return (
        None
        if carry in g.walk([increment, *step.outputs[:k], *step.outputs[k + 1 :]])
        else increment
    )
