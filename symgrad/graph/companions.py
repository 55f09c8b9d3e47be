"""Computing a second value beside each node, such as its exponent, through arrays and scans."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from symgrad.graph.arrays import build, element, read
from symgrad.graph.node import Node, rebuild, walk
from symgrad.graph.opaque import placeholder, results, scan
from symgrad.graph.ops import Op
from symgrad.graph.scalar import select, stop


class Pair(NamedTuple):
    """A scalar or an array, and its companion, which has the same shape."""

    value: Node
    companion: Node


def mapped(function: Callable[..., Node], *nodes: Node) -> Node:
    """A function of scalars, on scalars or on each element of arrays of one shape."""
    value = function(*map(element, nodes))
    return build(nodes[0].shape, value) if nodes[0].shape else value


def stopped(node: Node) -> Node:
    """A scalar or an array, with no derivative."""
    return mapped(stop, node)


def selected(condition: Node, yes: Node, no: Node) -> Node:
    """One of two scalars, or of two arrays of one shape."""
    return mapped(lambda a, b: select(condition, a, b), yes, no)


class Accompanying(ABC):
    """A subclass says what happens to scalars."""

    #: The companion of most nodes, which is neither stored nor carried.
    usual: Node

    @abstractmethod
    def scalar(self, node: Node, args: Sequence[Pair]) -> Pair:
        """The pair for an operation on scalars, a reduction among them."""

    def leaf(self, node: Node) -> Pair:
        return self.alone(node)

    def called(self, node: Node, args: Sequence[Pair]) -> list[Pair]:
        """The results of a call."""
        return [self.alone(r) for r in results(rebuild(node, [self.whole(a) for a in args]))]

    def whole(self, pair: Pair) -> Node:
        """The value for something that knows of no companions."""
        return pair.value

    def starts(self, carry: Pair) -> bool:
        """Whether a carry has a companion of its own, even if no step should give it one."""
        return self.has_own(carry)

    def alone(self, node: Node) -> Pair:
        return Pair(node, build(node.shape, self.usual))

    def has_own(self, pair: Pair) -> bool:
        return element(pair.companion) is not self.usual

    def run(self, roots: Sequence[Node], given: Mapping[Node, Pair] | None = None) -> list[Pair]:
        done = dict(given or {})
        tuples: dict[Node, list[Pair]] = {}
        for node in walk(roots, done=done):
            if node.op is Op.RESULT:
                done[node] = tuples[node.args[0]][node.number]
                continue
            args = [done[arg] for arg in node.args]
            if node.op in (Op.SCAN, Op.CALL):
                tuples[node] = (self.scanned if node.op is Op.SCAN else self.called)(node, args)
            elif node.op is Op.BUILD:
                value, companion = args[0]
                array = rebuild(node, [value, *node.shape])
                done[node] = Pair(array, build(node.shape, companion))
            elif node.op is Op.READ:
                done[node] = Pair(*[read(part, [at.value for at in args[1:]]) for part in args[0]])
            elif node.op in (Op.INPUT, Op.DATA):
                done[node] = self.leaf(node)
            else:
                done[node] = self.scalar(node, args)
        return [done[root] for root in roots]

    def scanned(self, node: Node, args: Sequence[Pair]) -> list[Pair]:
        step, operands = node.step, args[1:]
        count, varying = step.carries, step.carries + step.xs
        paired = {k for k in range(count) if self.starts(operands[k])}
        paired |= {k for k in range(count, varying) if self.has_own(operands[k])}
        values = [placeholder(slot.dtype, slot.shape) for slot in step.inputs[:varying]]
        others = [placeholder(self.usual.dtype, value.shape) for value in values]
        while True:
            slots = [
                Pair(value, other) if k in paired else self.alone(value)
                for k, (value, other) in enumerate(zip(values, others))
            ]
            outputs = self.run(step.outputs, dict(zip(step.inputs, [*slots, *operands[varying:]])))
            found = {k for k in range(count) if self.has_own(outputs[k])}
            if found <= paired:
                break
            paired |= found

        def laid_out(span: range, kept: set[int]) -> list[tuple[int, int]]:
            """The values first, since a loop may need its first carries where they are."""
            return [(k, 0) for k in span] + [(k, 1) for k in span if k in kept]

        carries, xs = (
            [(slots[k][side], operands[k][side]) for k, side in laid_out(span, paired)]
            for span in (range(count), range(count, varying))
        )
        stacked = {k for k, out in enumerate(outputs) if self.has_own(out)}
        keys = laid_out(range(count), paired) + laid_out(range(count, len(outputs)), stacked)
        rows = [outputs[k][side] for k, side in keys]
        new = dict(zip(keys, scan(args[0].value, carries, xs, rows, step.control)))
        return [
            Pair(new[k, 0], new[k, 1]) if (k, 1) in new else self.alone(new[k, 0])
            for k in range(len(outputs))
        ]
