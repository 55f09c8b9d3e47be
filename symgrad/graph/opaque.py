"""Nodes with several results, whose inside is no formula in indices: scans and calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.graph.arrays import variable
from symgrad.graph.integers import integer, size
from symgrad.graph.node import Node, Shape, dependents, intern, walk
from symgrad.graph.ops import BOOL, INT, TUPLE, DType, Op
from symgrad.graph.rebuilding import rewrite
from symgrad.graph.routine import Routine, Type


class Control(NamedTuple):
    """Which steps a scan takes. By default its first argument counts them."""

    #: It starts from the last row.
    reverse: bool = False
    #: It is a `while`, and has no `xs` or `ys`. It runs for as long as its first carry is true, and
    #: its second counts the steps.
    exits: bool = False
    #: It takes one step, in which this size is its first argument. Only so can data decide a shape,
    #: and no array of such a shape leaves the step.
    size: Node | None = None
    #: It takes no step, and its `ys` are 0, unless its first carry is true. Only after derivatives.
    guarded: bool = False

    @property
    def own_carries(self) -> int:
        """How many of the first carries the loop itself needs."""
        return 2 if self.exits else int(self.guarded)

    @property
    def is_dynamic(self) -> bool:
        return self.exits or self.size is not None


FORWARD, REVERSE, WHILE = Control(), Control(reverse=True), Control(exits=True)


@dataclass(frozen=True)
class Step:
    """The body of a scan: a closed graph of its own, which shares only sizes with the outside.

    Its inputs are the carries, a row of each `xs`, and the constants, by position. Its outputs are
    the next carries and a row of each `ys`.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    carries: int
    xs: int
    control: Control = FORWARD

    @property
    def reverse(self) -> bool:
        return self.control.reverse

    @property
    def key(self) -> int:
        kinds = [True] * self.control.own_carries + [False] * (self.control.size is not None)
        keys = [out.key for out in self.outputs]
        return hash((self.carries, self.xs, self.reverse, *kinds, *keys))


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


def step_count(scan: Node) -> Node:
    """The rows of its `xs` and `ys`."""
    return integer(1) if scan.step.control.is_dynamic else scan.args[0]


def result_types(node: Node) -> list[Type]:
    if node.op is Op.SCAN:
        step, length = node.step, step_count(node)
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
    control: Control = FORWARD,
) -> list[Node]:
    """The last carries, then the `ys`.

    `carries` pairs each placeholder with its first value, and `xs` with the array of its rows.
    `outputs` are the next carries and then the rows of `ys`, as formulas in the placeholders.
    What else they use is computed once, outside, and passed in as a constant.
    """
    pairs = [*carries, *xs]
    order = walk(outputs)
    varying = dependents(order, [*(slot for slot, _ in pairs), *filter(None, [control.size])])
    inside = walk(outputs, lambda node: node in varying or bool(node.free))
    constants = [
        node
        for node in inside
        if node not in varying and not node.free and (node.shape or not node.plain)
    ]
    slots = [slot for slot, _ in pairs] + constants
    inputs = tuple([variable(k, slot.dtype, slot.shape) for k, slot in enumerate(slots)])
    closed = rewrite(outputs, done=dict(zip(slots, inputs)))
    step = Step(inputs, tuple(closed), len(carries), len(xs), control)
    return scan_of(step, length, [value for _, value in pairs] + constants)


class OpenScan(NamedTuple):
    """The arguments of `scan` that make a scan again, to be changed first."""

    length: Node
    carries: list[tuple[Node, Node]]
    xs: list[tuple[Node, Node]]
    outputs: list[Node]
    control: Control


def opened(node: Node) -> OpenScan:
    step, (length, *operands) = node.step, node.args
    moving = step.carries + step.xs
    slots = [placeholder(slot.dtype, slot.shape) for slot in step.inputs[:moving]]
    outputs = rewrite(step.outputs, done=dict(zip(step.inputs, [*slots, *operands[moving:]])))
    pairs = list(zip(slots, operands))
    return OpenScan(length, pairs[: step.carries], pairs[step.carries :], outputs, step.control)


def while_loop(
    first: Node, carries: Sequence[tuple[Node, Node]], go_on: Node, nexts: Sequence[Node]
) -> list[Node]:
    """The last carries. `first` says whether to take a step, and `go_on` whether another."""
    go, count = placeholder(BOOL, ()), placeholder(INT, ())
    pairs = [(go, first), (count, integer(0)), *carries]
    return scan(integer(1), pairs, [], [go_on, count + 1, *nexts], WHILE)[2:]


def size_for(step: Step) -> Node:
    """A size to stand for the number of a `while`'s steps. None inside it has that name."""
    return size(f"~{_nesting(step)}")


def _nesting(step: Step) -> int:
    inner = [node.step for node in walk(step.outputs) if node.op is Op.SCAN]
    return (
        max(map(_nesting, inner), default=0) + step.control.exits + (step.control.size is not None)
    )


def is_dynamic_size(node: Node) -> bool:
    return node.op is Op.SIZE and node.size_name.startswith("~")


def walk_steps(roots: Sequence[Node]) -> list[Node]:
    """`walk`, followed by the nodes in the steps of scans. Their inputs are the steps' own."""
    order = walk(roots)
    for node in order:
        if node.op is Op.SCAN:
            order += walk([*node.step.inputs, *node.step.outputs])
    return list(dict.fromkeys(order))


def sizes_in(roots: Sequence[Node]) -> list[Node]:
    """The named sizes that the nodes use, and that no scan among them binds."""
    order = walk_steps(roots)
    bound = {node.step.control.size for node in order if node.op is Op.SCAN}
    found = [node.named_size for node in order if node.op is Op.SIZE and node not in bound]
    return [size(*attr) for attr in sorted(found)]


Op.RESULT.rebuild = lambda node, args: intern(
    Op.RESULT, (args[0],), node.attr, *result_types(args[0])[node.number]
)
