"""Recognising a loop that reaches its answer by comparisons alone, and so has no useful slope."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op

_MOST_OPERATIONS = 200


class Brackets(NamedTuple):
    #: The positions of the carries that close in on the answer.
    ends: list[int]
    #: A formula in all that the comparisons take from outside the loop.
    decided_by: Node


def brackets(loop: g.OpenScan) -> Brackets | None:
    """Carries that only ever become means of each other, or move by a step that shrinks."""
    reals = {k: slot for k, (slot, _) in enumerate(loop.carries) if slot.dtype == g.REAL}
    parts = {k: _parts(loop.outputs[k]) for k in reals}
    # Each is tried at 1, where every mean is 1 too. A shrinking step is tried at 0.
    at = {
        slot: 0.0 if all(abs(v) < 1 for v in _values(loop.outputs[k], {slot: 1.0})) else 1.0
        for k, slot in reals.items()
    }
    while wrong := [
        slot
        for k, slot in reals.items()
        if slot in at
        and not all(math.isclose(v, at[slot], abs_tol=1e-9) for v in _values(loop.outputs[k], at))
    ]:
        del at[wrong[0]]
    ends = [k for k, slot in reals.items() if at.get(slot) == 1]
    inside = [node for k in ends for node in parts[k]]
    tests = [node.args[0] for node in inside if node.op is Op.SELECT]
    entries = {n for n in inside if (n.args[0] if n.op is Op.READ else n) in at and not n.shape}
    mixes = any(node.op is Op.ADD and len(entries & {*g.walk([node])}) > 1 for node in inside)
    order = g.walk(tests)
    if not mixes or g.dependents(order, at).isdisjoint(tests):
        return None
    # What the comparisons read may be carried, as the values in a golden section search are.
    varying = g.dependents(g.walk(loop.outputs), [slot for slot, _ in (*loop.carries, *loop.xs)])
    outside = g.walk(loop.outputs[: len(loop.carries)], lambda n: n in varying or bool(n.free))
    sources = [n for n in outside if n not in varying and not n.free and not n.plain]
    sources += [first for _, first in loop.carries]
    scalars = [g.element(source) for source in sources if source.dtype == g.REAL]
    return Brackets(ends, g.add_all(g.reduce("sum", g.by_number(x.free), x) for x in scalars))


_LINEAR = (Op.ADD, Op.NEG, Op.MUL, Op.DIV, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD, Op.NAME)


def _parts(value: Node) -> list[Node]:
    """The arithmetic and the choices that lead to a value."""
    return g.walk([value], lambda node: node.op in _LINEAR and node.dtype == g.REAL)


def _values(value: Node, at: dict[Node, float]) -> set[float]:
    """All that a value may be, by any branch. NaN stands for what is no such formula."""
    order = _parts(value)
    if len(order) > _MOST_OPERATIONS:
        return {math.nan}
    found: dict[Node, set[float]] = {}
    for node in order:
        args = [found[arg] for arg in node.args if node.op in _LINEAR and node.dtype == g.REAL]
        if node.op is Op.CONST or node in at:
            own = {at[node] if node in at else float(node.value)}
        elif not args:
            own = {math.nan}
        elif node.op in (Op.SELECT, Op.CHOOSE):
            own = set().union(*args[1:])
        elif node.op in (Op.READ, Op.BUILD, Op.NAME):
            own = args[0]
        else:
            own = set(map(functools.partial(_applied, node), itertools.product(*args)))
        found[node] = own if len(own) <= 8 else {math.nan}
    return found[value]


def _applied(node: Node, args: tuple[float, ...]) -> float:
    if node.op in (Op.ADD, Op.NEG):
        return sum(args) if node.op is Op.ADD else -args[0]
    # Only by constants: a product of two carries is no mean.
    if node.args[node.op is Op.DIV].op is not Op.CONST:
        return math.nan
    return args[0] * args[1] if node.op is Op.MUL else args[0] / (args[1] or math.nan)
