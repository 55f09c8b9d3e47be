"""Nodes with several results, whose inside is no formula in indices: scans and calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.graph.arrays import variable
from symgrad.graph.integers import size
from symgrad.graph.node import Node, Shape, dependents, intern, walk
from symgrad.graph.ops import TUPLE, DType, Op
from symgrad.graph.rebuilding import rewrite
from symgrad.graph.routine import Routine, Type


@dataclass(frozen=True)
class Step:
    """The body of a scan: a closed graph of its own, which shares only sizes with the outside.

    Its inputs are the carries, a row of each `xs`, and the constants, by position. Its outputs are
    the next carries and a row of each `ys`. A reverse scan starts from the last row.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    carries: int
    xs: int
    reverse: bool = False

    @property
    def key(self) -> int:
        return hash((self.carries, self.xs, self.reverse, *[out.key for out in self.outputs]))


@dataclass(frozen=True)
class Site:
    """A call of a routine, once for each point of a batch of the given rank."""

    routine: Routine
    rank: int
    #: For each operand, the batch axes that lead its own shape, in increasing order.
    leading: tuple[tuple[int, ...], ...]

    @property
    def name(self) -> str:
        return self.routine.name


def result_types(node: Node) -> list[Type]:
    if node.op is Op.SCAN:
        step, length = node.step, node.args[0]
        return [
            (out.dtype, out.shape if k < step.carries else (length, *out.shape))
            for k, out in enumerate(step.outputs)
        ]
    site = node.site
    batch, operands = node.args[: site.rank], node.args[site.rank :]
    cores = [a.shape[len(leading) :] for a, leading in zip(operands, site.leading)]
    return [(dtype, (*batch, *shape)) for dtype, shape in site.routine.result_types(cores)]


def results(node: Node) -> list[Node]:
    return [intern(Op.RESULT, (node,), k, *kind) for k, kind in enumerate(result_types(node))]


def call(
    routine: Routine,
    operands: Sequence[Node],
    batch: Shape = (),
    leading: Sequence[tuple[int, ...]] | None = None,
) -> list[Node]:
    """The results of a routine. Unless `leading` says otherwise, each operand has the batch."""
    every = [tuple(range(len(batch)))] * len(operands)
    site = Site(routine, len(batch), tuple(every if leading is None else leading))
    return results(intern(Op.CALL, (*batch, *operands), site, TUPLE))


def scan_of(step: Step, length: Node, operands: Sequence[Node]) -> list[Node]:
    """The last carries and the `ys` of a step that is closed already."""
    return results(intern(Op.SCAN, (length, *operands), step, TUPLE))


def placeholder(dtype: DType, shape: Shape) -> Node:
    """A variable unlike any other, to trace a step or a rule on."""
    return variable(object(), dtype, shape)


def scan(
    length: Node,
    carries: Sequence[tuple[Node, Node]],
    xs: Sequence[tuple[Node, Node]],
    outputs: Sequence[Node],
    reverse: bool = False,
) -> list[Node]:
    """The last carries, then the `ys`.

    `carries` pairs each placeholder with its first value, and `xs` with the array of its rows.
    `outputs` are the next carries and then the rows of `ys`, as formulas in the placeholders.
    What else they use is computed once, outside, and passed in as a constant.
    """
    pairs = [*carries, *xs]
    order = walk(outputs)
    varying = dependents(order, [slot for slot, _ in pairs])
    inside = walk(outputs, lambda node: node in varying or bool(node.free))
    constants = [
        node
        for node in inside
        if node not in varying and not node.free and (node.shape or not node.plain)
    ]
    slots = [slot for slot, _ in pairs] + constants
    inputs = tuple([variable(k, slot.dtype, slot.shape) for k, slot in enumerate(slots)])
    closed = rewrite(outputs, done=dict(zip(slots, inputs)))
    step = Step(inputs, tuple(closed), len(carries), len(xs), reverse)
    return scan_of(step, length, [value for _, value in pairs] + constants)


def walk_steps(roots: Sequence[Node]) -> list[Node]:
    """`walk`, followed by the nodes in the steps of scans. Their inputs are the steps' own."""
    order = walk(roots)
    for node in order:
        if node.op is Op.SCAN:
            order += walk([*node.step.inputs, *node.step.outputs])
    return list(dict.fromkeys(order))


def sizes_in(roots: Sequence[Node]) -> list[Node]:
    """The named sizes that the nodes use."""
    found = [node.named_size for node in walk_steps(roots) if node.op is Op.SIZE]
    return [size(*attr) for attr in sorted(found)]


Op.RESULT.rebuild = lambda node, args: intern(
    Op.RESULT, (args[0],), node.attr, *result_types(args[0])[node.number]
)
