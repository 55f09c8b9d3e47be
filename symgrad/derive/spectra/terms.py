"""A sum over a spectrum that was written term by term, as the sum that it is.

f(w[0])*v[i, 0]*v[j, 0] + f(w[1])*v[i, 1]*v[j, 1]   becomes   sum(k < 2) f(w[k])*v[i, k]*v[j, k]
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.derive.spectra.places import (
    Decomposed,
    UnmatchedError,
    differentiated,
    is_decomposition,
)
from symgrad.graph import Node, Op

#: The operations that are looked at for one sum.
_MOST_STEPS = 400


def with_terms_rolled(roots: Sequence[Node]) -> list[Node]:
    order, found = g.walk(roots), dict[Node, Node]()
    touched = g.dependents(order, filter(is_decomposition, order)) & differentiated(roots)
    number = 1 + max([node.number for node in order if node.op is Op.INDEX], default=0)

    def enter(node: Node) -> bool:
        """From the top, since a part of the terms need not be smooth."""
        if node.op is Op.ADD and node in touched:
            with contextlib.suppress(UnmatchedError):
                found[node] = _Terms(number).rolled(node)
        return node not in found

    g.walk(roots, enter)
    # The terms may hold more such sums.
    return with_terms_rolled(g.rewrite(roots, done=found)) if found else list(roots)


class _Terms:
    def __init__(self, number: int) -> None:
        self.number, self.steps = number, 0
        self.general = functools.cache(self._general)

    def visit(self, node: Node) -> Node:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise UnmatchedError
        return g.peek(node)

    def terms(self, node: Node) -> list[Node]:
        own = self.visit(node)
        return [x for arg in own.args for x in self.terms(arg)] if own.op is Op.ADD else [node]

    def _general(self, node: Node) -> tuple[Node, frozenset[tuple[int, Node, bool]]]:
        """With an index for each fixed column. Then those columns, each with that index."""
        if node.dtype != g.REAL or node.plain:
            return node, frozenset()
        own = self.visit(node)
        if (place := Decomposed.of(own)) and (column := g.fixed(own.args[-1])) is not None:
            k, is_vector = (
                g.index(self.number, own.args[0].shape[-1]),
                len(own.args) > len(place.batch) + 2,
            )
            return g.read(own.args[0], [*own.args[1:-1], k]), frozenset([(column, k, is_vector)])
        if own.op in (Op.READ, Op.NAME, Op.STOP, Op.RESULT, Op.INPUT):
            return node, frozenset()
        args, columns = zip(*map(self.general, own.args))
        return (
            (g.rebuild(own, args), frozenset().union(*columns))
            if any(columns)
            else (node, frozenset())
        )

    def rolled(self, node: Node) -> Node:
        groups: dict[tuple[Node, Node], dict[int, Node]] = {}
        rest = []
        for term in self.terms(node):
            formula, reads = self.general(term)
            [(column, k), *others] = {own[:2] for own in reads} or [(0, g.ZERO)]
            group = groups.setdefault((formula, k), {})
            if others or column in group or not any(own[2] for own in reads):
                rest.append(term)
            else:
                group[column] = term
        if all(len(group) < 2 for group in groups.values()):
            raise UnmatchedError
        for (formula, k), group in groups.items():
            is_in = g.any_of([g.equal(k, column) for column in group])
            total = g.reduce("sum", [k], g.select(is_in, formula, g.ZERO))
            rest += [total] if len(group) > 1 else group.values()
        return g.add_all(rest)
