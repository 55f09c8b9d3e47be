"""Conditions on indices and sizes, decided for all sizes by Fourier-Motzkin elimination.

A condition is an integer that is 0 or more. A product of indices or sizes counts as one more
unknown, so a contradiction may be missed, but one that is found is real.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from symgrad import graph as g
from symgrad.algebra.polynomials import ANY
from symgrad.graph import Node, Op

_MOST_CONDITIONS = 400


def are_contradictory(conditions: Iterable[Node]) -> bool:
    """Indices lie within their extents, and sizes are not negative."""
    own = list(conditions)
    for node in g.walk(own):
        if node.op is Op.INDEX and g.extent(node) is not ANY:
            own += [node, g.extent(node) - 1 - node]
        elif node.op is Op.SIZE and not node.signed:
            own.append(node)
        elif node.op is Op.POS:
            own += [node, node - node.args[0]]
        elif node.op is Op.FLOORDIV and (g.fixed(node.args[1]) or 0) > 0:
            remainder = node.args[0] - node * node.args[1]
            own += [remainder, node.args[1] - 1 - remainder]
    rows = {_tightened(g.terms(condition)) for condition in own}
    while len(rows) < _MOST_CONDITIONS:
        tables = [dict(row) for row in rows]
        if any(table.keys() == {()} and table[()] < 0 for table in tables):
            return True
        unknowns = sorted({m for table in tables for m in table if m}, key=lambda m: m[0].key)
        if not unknowns:
            break
        signs = {m: [table.get(m, 0) for table in tables] for m in unknowns}
        x = min(unknowns, key=lambda m: sum(c > 0 for c in signs[m]) * sum(c < 0 for c in signs[m]))
        rows = {row for row, c in zip(rows, signs[x]) if not c} | {
            _tightened({m: a.get(m, 0) * -b[x] + b.get(m, 0) * a[x] for m in {*a, *b}})
            for a in tables
            if a.get(x, 0) > 0
            for b in tables
            if b.get(x, 0) < 0
        }
    return False


def _tightened(terms: dict[tuple[Node, ...], int]) -> frozenset[tuple[tuple[Node, ...], int]]:
    common = math.gcd(*[c for m, c in terms.items() if m]) or 1
    return frozenset([(m, c // common) for m, c in terms.items() if c // common])


def implies(facts: Sequence[Node], condition: Node) -> bool:
    return are_contradictory([*facts, -1 - condition])


def nonempty(inputs: Iterable[Node]) -> list[Node]:
    """The conditions that no axis is empty."""
    return [
        n - 1
        for n in dict.fromkeys(n for node in inputs for n in node.shape)
        if n.op is not Op.CONST
    ]


def decided(roots: Sequence[Node], facts: Sequence[Node]) -> list[Node]:
    """The roots without the tests of sizes that the facts decide."""

    def rule(node: Node) -> Node:
        if node.op in (Op.POS, Op.GE0, Op.EQ0) and node.plain and not node.free:
            [value] = node.args
            if node.op is Op.EQ0:
                return g.FALSE if are_contradictory([*facts, value, -value]) else node
            if implies(facts, value):
                return value if node.op is Op.POS else g.TRUE
            if implies(facts, -1 - value):
                return g.integer(0) if node.op is Op.POS else g.FALSE
        if node.op is Op.SELECT and node.dtype == g.INT and node.plain and not node.free:
            # `n - 1 if n >= 2 else 0` is n - 1: where the test fails, both sides are 0.
            test, yes, no = node.args
            failing = [*facts, -1 - test.args[0]] if test.op is Op.GE0 else facts
            return yes if implies(failing, yes - no) and implies(failing, no - yes) else node
        if node.op is Op.REDUCE and node.kind == "any" and node.args[0].plain:
            body, *over = node.args
            choices = [
                [i for i in node.free if g.extent(i) is g.extent(k)] + [g.integer(0)] for k in over
            ]
            witnesses = itertools.islice(itertools.product(*choices), 100)
            if all(implies(facts, g.extent(k) - 1) for k in over):
                cases = [g.substitute(body, dict(zip(over, at))) for at in witnesses]
                return g.TRUE if g.TRUE in decided(cases, facts) else node
        return node

    return g.transform(roots, rule)
