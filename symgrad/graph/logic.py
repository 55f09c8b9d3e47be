"""Conditions, in normal form."""

from __future__ import annotations

from collections.abc import Iterable

from symgrad.graph.integers import FALSE, TRUE, ge0, integer, offset, plus, times
from symgrad.graph.node import BOOL, OPERATORS, REBUILD, Node, by_key, intern


def boolean(value: bool) -> Node:
    return TRUE if value else FALSE


def negate(a: Node) -> Node:
    if a.op == "const":
        return boolean(not a.attr)
    if a.op == "not":
        return a.args[0]
    if a.op == "ge0":
        return ge0(plus(integer(-1), a.args[0], -1))
    return intern("not", (a,), None, BOOL)


def conjuncts(a: Node) -> tuple[Node, ...]:
    """The conditions that all hold where `a` does."""
    return a.args if a.op == "and" else () if a is TRUE else (a,)


def all_of(conditions: Iterable[Node]) -> Node:
    return _join("and", conditions)


def any_of(conditions: Iterable[Node]) -> Node:
    parts = list(dict.fromkeys(c for c in conditions if c is not FALSE))
    if len(parts) < 2 or TRUE in parts:
        return _join("or", parts)
    # Taking out what all share lets `(p & c) | (p & ~c)` become `p`.
    shared = set(conjuncts(parts[0])).intersection(*map(conjuncts, parts[1:]))
    if not shared:
        return _join("or", parts)
    rests = [all_of(c for c in conjuncts(part) if c not in shared) for part in parts]
    return all_of([*shared, _join("or", rests)])


def _join(op: str, conditions: Iterable[Node]) -> Node:
    unit, absorbing, dual = (TRUE, FALSE, "or") if op == "and" else (FALSE, TRUE, "and")
    parts = {p: None for c in conditions for p in (c.args if c.op == op else (c,)) if p is not unit}
    if absorbing in parts or any(p.op == "not" and p.args[0] in parts for p in parts):
        return absorbing
    if len(parts) < 2:
        return next(iter(parts), unit)
    # Of bounds on the same quantity one decides, and opposite ones may decide everything.
    bounds: dict[Node, tuple[int, Node]] = {}
    for part in parts:
        if part.op == "ge0":
            rest, constant = offset(part.args[0])
            if rest not in bounds or (constant < bounds[rest][0]) == (op == "and"):
                bounds[rest] = constant, part
    for rest, (constant, _) in bounds.items() if len(bounds) > 1 else ():
        opposite = bounds.get(times(rest, integer(-1)))
        if opposite and (
            constant + opposite[0] < 0 if op == "and" else constant + opposite[0] > -2
        ):
            return absorbing
    kept = [part for _, part in bounds.values()]
    kept += [
        p for p in parts if p.op != "ge0" and (p.op != dual or parts.keys().isdisjoint(p.args))
    ]
    return kept[0] if len(kept) == 1 else intern(op, tuple(sorted(kept, key=by_key)), None, BOOL)


REBUILD["not"] = lambda _, args: negate(args[0])
REBUILD["and"] = lambda _, args: all_of(args)
REBUILD["or"] = lambda _, args: any_of(args)
OPERATORS["not"] = negate
OPERATORS["and"] = lambda a, b: all_of((a, b))
OPERATORS["or"] = lambda a, b: any_of((a, b))
