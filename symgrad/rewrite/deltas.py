"""Removing Kronecker deltas: `sum_i select(i == e, f(i), 0)` is `f(e)` where e is in range."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op


class Eliminated(NamedTuple):
    """A sum after its deltas are used: over fewer indices, with the others given by formulas."""

    over: list[Node]
    values: dict[Node, Node]
    condition: Node


def equations(condition: Node) -> list[Node]:
    """The equalities between indices that the condition requires."""
    return [c for c in g.conjuncts(condition) if c.op is Op.EQ0 and c.free]


def eliminate(
    over: Iterable[Node],
    condition: Node,
    used: Sequence[Node] = (),
    usable: Callable[[Node], bool] | None = None,
    only_exact: bool = False,
) -> Eliminated:
    """Solve the condition's equations for as many of the summed indices as possible.

    New indices avoid those of `used`. With `only_exact`, no solution needs a division.
    """
    left = [i for i in over if i.op is Op.INDEX]
    values: dict[Node, Node] = {}
    original = set(left)
    while left:
        # Equations with the lowest numbers first: those tie an index to a Jacobian's row.
        candidates = sorted(equations(condition), key=lambda c: min(i.number for i in c.free))
        sides = [c.args[0] for c in candidates if usable is None or usable(c)]
        step = next(filter(None, (_solve(side, left, only_exact) for side in sides)), None)
        parts: Sequence[Node] = ()
        if step is None and not only_exact:
            step, parts = _split(sides, left, [condition, *used, *left, *values.values()])
        if step is None:
            break
        index, value = step
        left = [i for i in (*left, *parts) if i is not index and i.op is Op.INDEX]
        condition, *new = g.substitute_all([condition, *values.values()], {index: value})
        condition &= g.in_range([value], [g.extent(index)])
        values = dict(zip(values, new)) | ({index: value} if index in original else {})
    return Eliminated(left, values, condition)


def _solve(side: Node, over: Sequence[Node], only_exact: bool) -> tuple[Node, Node] | None:
    """An index of `over`, and its only value that can make `side` zero."""
    lines = {i: line for i in over if i in side.free and (line := g.affine(side, i))}
    for i, (slope, rest) in lines.items() if not only_exact else ():
        if not g.nonnegative(slope):
            slope, rest = -slope, -rest
        if g.fixed(slope) == 1 or slope.free:
            continue
        # In `i*m + j == c` with j below m, i is the quotient: solving for j would leave a loop.
        terms = g.terms(rest).items()
        low = g.from_terms({m: c for m, c in terms if any(a.free.intersection(over) for a in m)})
        if g.nonnegative(low) and g.nonnegative(slope - 1 - low):
            return i, (low - rest) // slope
    units = [i for i, (slope, _) in lines.items() if g.fixed(slope) in (1, -1)]
    if not units:
        return None
    # What stays is a loop, so remove the longest: a kernel's taps stay and the signal's index goes.
    i = max(units, key=lambda i: g.fixed(g.extent(i)) or 2**62)
    # In `p == start(k) + i`, a short i stays too: a scatter is less than a loop over each p and k.
    hidden = [g.fixed(g.extent(k)) or 2**62 for k in over if k in side.free and k not in lines]
    targets = [p.number for p in side.free if p not in over]
    if hidden and min(targets, default=-1) >= 0 and (g.fixed(g.extent(i)) or 2**62) < max(hidden):
        return None
    return i, -lines[i][0] * lines[i][1]


def _split(
    sides: Sequence[Node], over: Sequence[Node], used: Sequence[Node]
) -> tuple[tuple[Node, Node] | None, Sequence[Node]]:
    """Write an index that is only seen through `i // m` as `q*m + r`, which undoes a reshape."""
    for side in sides:
        for atom in {
            a: None for monomial in g.terms(side) for a in monomial if a.op is Op.FLOORDIV
        }:
            (i, shift), m = g.offset(atom.args[0]), atom.args[1]
            if i not in over or shift < 0 or not m.plain or m.free or not g.nonnegative(m):
                continue
            total = g.extent(i) + shift
            count, remainder = g.divide(total, m)
            if g.fixed(remainder) != 0:
                if not g.nonnegative(m - 1):
                    continue
                count = (total + m - 1) // m
            q, r = g.fresh([count, m], *used)
            if g.nonnegative(count) and (q * m + r) // m is q:
                return (i, q * m + r - shift), (q, r)
    return None, ()


class Bounds(NamedTuple):
    """`max(lower) <= i < min(upper)`, and the conditions that are not of that form."""

    lower: list[Node]
    upper: list[Node]
    rest: list[Node]


def bounds(index: Node, conditions: Iterable[Node]) -> Bounds:
    """The limits that the conditions put on an index, beside those of its own range."""
    found = Bounds([], [], [])
    for condition in conditions:
        line = g.affine(condition.args[0], index) if condition.op is Op.GE0 else None
        slope = g.fixed(line[0]) if line else None
        if not line or not slope:
            found.rest.append(condition)
        elif slope > 0:
            found.lower.append(-(line[1] // slope))
        else:
            found.upper.append(line[1] // -slope + 1)
    return found


def exists(over: Iterable[Node], condition: Node) -> Node:
    """Whether the condition holds for any value of the indices, without a loop where possible."""
    over, _, condition = eliminate(over, condition)
    left = []
    for index in over:
        lower, upper, rest = bounds(index, g.conjuncts(condition))
        if any(index in c.free for c in rest):
            left.append(index)
        else:
            gaps = [a < b for a in (g.integer(0), *lower) for b in (g.extent(index), *upper)]
            condition = g.all_of([*rest, *gaps])
    return g.reduce("any", left, condition)


def unmasked(node: Node) -> tuple[Node, Node]:
    """`(condition, value)` such that the node is the value there and zero elsewhere."""
    conditions, negative = [], False
    while True:
        if node.op is Op.NEG and node.args[0].op is Op.SELECT:
            node, negative = node.args[0], not negative
        elif node.op is Op.SELECT and g.is_zeros(node.args[2]):
            conditions.append(node.args[0])
            node = node.args[1]
        elif node.op is Op.SELECT and g.is_zeros(node.args[1]):
            conditions.append(~node.args[0])
            node = node.args[2]
        else:
            return g.all_of(conditions), -node if negative else node


def masked(condition: Node, value: Node) -> Node:
    return g.select(condition, value, g.zero(value.dtype))


def masked_sum(over: Iterable[Node], condition: Node, value: Node) -> Node:
    """The sum of the value where the condition holds, with no loop that a delta makes needless."""
    over, values, condition = eliminate(over, condition, [value])
    inside = [c for c in g.conjuncts(condition) if not c.free.isdisjoint(over)]
    outside = [c for c in g.conjuncts(condition) if c.free.isdisjoint(over)]
    total = g.reduce("sum", over, masked(g.all_of(inside), g.substitute(value, values)))
    return masked(g.all_of(outside), total)


def solved(condition: Node, unknown: Callable[[Node], bool]) -> tuple[Node, dict[Node, Node]]:
    """A conjunction of equations in a normal form, and the indices that it decides.

    Indices with higher numbers are written in terms of those with lower ones.
    """
    pending = list(g.conjuncts(condition))
    # Each entry of a scalar formula's Jacobian comes here, with nothing to solve.
    sides = dict([g.offset(c.args[0]) for c in pending if c.op is Op.EQ0])
    if len(sides) == len(pending) and all(i.op is Op.INDEX and unknown(i) for i in sides):
        return condition, {i: g.integer(-constant) for i, constant in sides.items()}
    values: dict[Node, Node] = {}
    rest = []
    while pending:
        pending.sort(key=lambda c: max((i.number for i in c.free), default=0))
        equation = pending.pop()
        candidates = g.by_number(filter(unknown, equation.free)) if equation.op is Op.EQ0 else []
        steps = (_solve(equation.args[0], [i], only_exact=True) for i in reversed(candidates))
        step = next(filter(None, steps), None)
        if step is None:
            rest.append(equation)
            continue
        change = dict([step])
        pending, rest = g.substitute_all(pending, change), g.substitute_all(rest, change)
        values = dict(zip(values, g.substitute_all(list(values.values()), change))) | change
    return g.all_of([*rest, *(g.equal(i, value) for i, value in values.items())]), values
