"""Using what is known of the named sizes: the values of some, and bounds on others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op, Program

#: The most steps of a scan that are written out, and the most nodes in each.
LONGEST_UNROLLED, _LARGEST_STEP = 8, 64


def with_sizes(
    program: Program, values: Mapping[Node, int], bounds: Mapping[Node, tuple[int, int]]
) -> Program:
    """The program for such sizes alone, which is not to be differentiated."""
    constants = {size: g.integer(value) for size, value in values.items()}
    # A size that is an argument stays one, though only a kernel's entry looks at it.
    inputs = [x if x.op is Op.SIZE else g.replace([x], constants)[0] for x in program.inputs]
    in_shapes = set(g.walk([length for x in inputs for length in x.shape]))
    unrolled: dict[Node, list[Node]] = {}

    def rule(old: Node, node: Node) -> Node | None:
        if node.op is Op.SCAN and old.args[0] in constants and _is_unrollable(node):
            if node.args[0].literal <= LONGEST_UNROLLED:
                unrolled[node] = _unrolled(node)
        elif node.op is Op.RESULT and node.args[0] in unrolled:
            return unrolled[node.args[0]][node.number]
        elif node.op in (Op.POS, Op.GE0) and node not in in_shapes:
            least, greatest = _span(node.args[0], bounds)
            if greatest < 0:
                return g.FALSE if node.op is Op.GE0 else g.integer(0)
            if least >= 0 and node.op is Op.GE0:
                return g.TRUE
        return constants.get(node)

    return program.with_roots(g.rewrite(program.roots, rule, steps=True), inputs)


def _span(integer: Node, bounds: Mapping[Node, tuple[int, int]]) -> tuple[float, float]:
    """Bounds on a sum of sizes, each with the factor 1 or -1: nothing else is sure not to wrap."""
    least = greatest = 0
    for monomial, factor in g.terms(integer).items():
        if monomial and not (len(monomial) == abs(factor) == 1 and monomial[0] in bounds):
            return -math.inf, math.inf
        ends = [factor * end for end in (bounds[monomial[0]] if monomial else (1, 1))]
        least, greatest = least + min(ends), greatest + max(ends)
    return least, greatest


def unrollable_lengths(roots: Sequence[Node]) -> list[Node]:
    """The lengths of the scans that are written out if they are short."""
    return [n.args[0] for n in g.walk_steps(roots) if n.op is Op.SCAN and _is_unrollable(n)]


def _is_unrollable(scan: Node) -> bool:
    """A few passes over whole arrays, as in Horner's rule, are better fused into one."""
    step = scan.step
    if step.control.is_dynamic or not any(x.shape for x in step.inputs[: step.carries]):
        return False
    inside = g.walk(step.outputs)
    return len(inside) <= _LARGEST_STEP and all(node.dtype != g.TUPLE for node in inside)


def _unrolled(scan: Node) -> list[Node]:
    step, (length, *operands) = scan.step, scan.args
    moving = step.carries + step.xs
    carries, rows = operands[: step.carries], {}
    for t in range(length.literal)[:: -1 if step.reverse else 1]:
        xs = [g.row(array, t) for array in operands[step.carries : moving]]
        given = dict(zip(step.inputs, [*carries, *xs, *operands[moving:]]))
        outputs = g.rewrite(step.outputs, done=given)
        carries, rows[t] = outputs[: step.carries], outputs[step.carries :]
    return [*carries, *map(g.stack, zip(*[rows[t] for t in sorted(rows)]))]
