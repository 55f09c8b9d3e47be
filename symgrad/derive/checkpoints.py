"""Reverse mode through a long loop with a large carry, in memory like the root of its steps.

The adjoint of a scan stores each step's carry. So a long scan is first written as a scan over
blocks, each a scan of its own, and one more for the steps left over. Its adjoint then stores the
carry once for each block, and runs one block at a time again for the rest.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, guess
from symgrad.rewrite.changes import changed_carries

#: The numbers in a history that is still stored whole. Running the loop again costs less than the
#: fresh memory for a larger one.
_MOST_STORED = 1 << 24


def with_checkpoints(roots: Sequence[Node]) -> list[Node]:
    """The same values, from scans whose adjoints need little memory."""
    if not any(node.op is Op.SCAN and block_length(node) for node in g.walk_steps(roots)):
        return list(roots)
    # A named value can be a target, and so must stay the node that it is.
    named = set(g.walk([node for node in g.walk(roots) if node.op is Op.NAME]))
    blocked: dict[Node, list[Node]] = {}

    def rule(_: Node, node: Node) -> Node | None:
        if node.op is Op.SCAN and block_length(node):
            blocked[node] = in_blocks(node)
        is_blocked = node.op is Op.RESULT and node.args[0] in blocked
        return blocked[node.args[0]][node.number] if is_blocked else None

    return g.rewrite(roots, rule, done={n: n for n in named}, steps=with_checkpoints)


def block_length(scan: Node) -> int:
    """The steps in a block, or 0 if the scan is best left whole."""
    step, steps = scan.step, guess(scan.args[0])
    carries = step.inputs[: step.carries]
    whole = sum(map(elements, carries))
    if step.control.is_dynamic or steps * whole <= _MOST_STORED:
        return 0
    # A name has a value at each step, which must keep its shape.
    if any(node.op is Op.NAME for node in g.walk_steps(step.outputs)):
        return 0
    in_place = changed_carries(carries, step.outputs)
    stored = sum(elements(carry) for k, carry in enumerate(carries) if k not in in_place)
    rows = [*step.inputs[step.carries : step.carries + step.xs], *step.outputs[step.carries :]]
    if steps * stored <= _MOST_STORED or stored <= 2 * sum(map(elements, rows)):
        return 0
    # A step only logs its changes in place, but each block stores those carries whole.
    root = math.isqrt(steps * whole // stored)
    if 3 * root > steps:
        return 0
    divisors = [b for b in range(root, root // 2, -1) if steps % b == 0]
    return divisors[0] if divisors and scan.args[0].op is Op.CONST else root


def in_blocks(scan: Node) -> list[Node]:
    """The results of a scan that has a `block_length`."""
    step, (length, *operands), block = scan.step, scan.args, g.integer(block_length(scan))
    count, moving = step.carries, step.carries + step.xs
    forward = dataclasses.replace(step, control=g.FORWARD)
    blocks, left = length // block, length % block

    def in_time(t: Node) -> Node:
        return length - 1 - t if step.reverse else t

    def by_blocks(xs: Node) -> Node:
        shape = (blocks, block, *xs.shape[1:])
        return g.tabulate(shape, lambda b, j, *at: g.read(xs, [in_time(b * block + j), *at]))

    def left_over(xs: Node) -> Node:
        shape, start = (left, *xs.shape[1:]), blocks * block
        return g.tabulate(shape, lambda j, *at: g.read(xs, [in_time(start + j), *at]))

    values = [*operands[:count], *map(by_blocks, operands[count:moving])]
    slots = [g.placeholder(v.dtype, v.shape[k >= count :]) for k, v in enumerate(values)]
    pairs = list(zip(slots, values))
    inner = g.scan_of(forward, block, [*slots, *operands[moving:]])
    most = g.scan(blocks, pairs[:count], pairs[count:], inner)
    rest = [*most[:count], *map(left_over, operands[count:moving]), *operands[moving:]]
    last = g.scan_of(forward, left, rest) if g.fixed(left) != 0 else most

    def joined(first: Node, others: Node) -> Node:
        def element(row: Node, *at: Node) -> Node:
            t = in_time(row)
            early = g.read(first, [t // block, t % block, *at])
            if others is first:
                return early
            return g.select(t < blocks * block, early, g.read(others, [t - blocks * block, *at]))

        return g.tabulate((length, *first.shape[2:]), element)

    return [*last[:count], *map(joined, most[count:], last[count:])]
