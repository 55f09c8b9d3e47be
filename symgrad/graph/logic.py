"""Conditions, in normal form."""

from __future__ import annotations

from collections.abc import Iterable

from symgrad.graph.integers import FALSE, TRUE, ge0, integer, offset, plus, times
from symgrad.graph.node import OPERATORS, Node, by_key, intern
from symgrad.graph.ops import BOOL, Op, Operation


def boolean(value: bool) -> Node:
    return TRUE if value else FALSE


def negate(a: Node) -> Node:
    if a.op is Op.CONST:
        return boolean(not a.literal)
    if a.op is Op.NOT:
        return a.args[0]
    if a.op is Op.GE0:
        return ge0(plus(integer(-1), a.args[0], -1))
    return intern(Op.NOT, (a,), None, BOOL)


def conjuncts(a: Node) -> tuple[Node, ...]:
    """The conditions that all hold where `a` does."""
    return a.args if a.op is Op.AND else () if a is TRUE else (a,)


def all_of(conditions: Iterable[Node]) -> Node:
    return _join(Op.AND, conditions)


def any_of(conditions: Iterable[Node]) -> Node:
    parts = list(dict.fromkeys(c for c in conditions if c is not FALSE))
    if len(parts) < 2 or TRUE in parts:
        return _join(Op.OR, parts)
    # Taking out what all share lets `(p & c) | (p & ~c)` become `p`.
    shared = set(conjuncts(parts[0])).intersection(*map(conjuncts, parts[1:]))
    if not shared:
        return _join(Op.OR, parts)
    rests = [all_of(c for c in conjuncts(part) if c not in shared) for part in parts]
    return all_of([*shared, _join(Op.OR, rests)])


def _join(op: Operation, conditions: Iterable[Node]) -> Node:
    unit, absorbing, dual = (TRUE, FALSE, "or") if op is Op.AND else (FALSE, TRUE, "and")
    parts = {p: None for c in conditions for p in (c.args if c.op == op else (c,)) if p is not unit}
    if absorbing in parts or any(p.op is Op.NOT and p.args[0] in parts for p in parts):
        return absorbing
    if len(parts) < 2:
        return next(iter(parts), unit)
    # Of bounds on the same quantity one decides, and opposite ones may decide everything.
    bounds: dict[Node, tuple[int, Node]] = {}
    for part in parts:
        if part.op is Op.GE0:
            rest, constant = offset(part.args[0])
            if rest not in bounds or (constant < bounds[rest][0]) == (op is Op.AND):
                bounds[rest] = constant, part
    for rest, (constant, _) in bounds.items() if len(bounds) > 1 else ():
        opposite = bounds.get(times(rest, integer(-1)))
        if opposite and (
            constant + opposite[0] < 0 if op is Op.AND else constant + opposite[0] > -2
        ):
            return absorbing
    kept = [part for _, part in bounds.values()]
    kept += [
        p for p in parts if p.op is not Op.GE0 and (p.op != dual or parts.keys().isdisjoint(p.args))
    ]
    return kept[0] if len(kept) == 1 else intern(op, tuple(sorted(kept, key=by_key)), None, BOOL)


Op.NOT.rebuild = lambda _, args: negate(args[0])
Op.AND.rebuild = lambda _, args: all_of(args)
Op.OR.rebuild = lambda _, args: any_of(args)
OPERATORS["not"] = negate
OPERATORS["and"] = lambda a, b: all_of((a, b))
OPERATORS["or"] = lambda a, b: any_of((a, b))
