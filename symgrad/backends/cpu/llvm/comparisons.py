"""Comparing the user's integers directly, since their difference may not fit."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir


def by_sides(schedule: ir.Schedule) -> list[ir.Statement]:
    """The body with `ge0` turned into `above` and `not_below`, where that matters."""
    order = g.walk([node for s in ir.each(schedule.body) for node in ir.expressions(s)])
    if not any(node.op is Op.GE0 and g.sides(node.args[0]) for node in order):
        return schedule.body
    done: dict[Node, Node] = {}

    def rewritten(node: Node) -> Node:
        # Not simplified again: the guards of loads and loops have to stay as they were planned.
        for part in g.walk([node], done=done):
            args = tuple([done[arg] for arg in part.args])
            if part.op is Op.GE0 and (found := g.sides(args[0])):
                done[part] = _comparison(*found)
            elif args == part.args:
                done[part] = part
            elif part.op is Op.POLY:
                done[part] = g.rebuild(part, args)
            else:
                done[part] = g.intern(part.op, args, part.attr, part.dtype)
        return done[node]

    return ir.with_expressions(schedule.body, rewritten)


def _comparison(a: Node, b: Node, strict: bool) -> Node:
    for side, sign in ((a, 1), (b, -1)):
        if not -(2**63) <= (constant := g.fixed(side) or 0) < 2**63:
            return g.boolean(sign * constant > 0)
    return g.intern(Op.ABOVE if strict else Op.NOT_BELOW, (a, b), None, g.BOOL)
