"""Routines of linear algebra as formulas in the entries of a small matrix."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.routines.linalg import lapack
from symgrad.routines.linalg.cofactors import Cofactors

_Rows: TypeAlias = tuple[tuple[Node, ...], ...]

#: Expansion by minors takes 2**n steps.
_LARGEST = 8


def written_out(
    routine: g.Routine, operands: Sequence[list[Node]], shapes: Sequence[tuple[int, ...]]
) -> list[list[Node]]:
    """The entries of each result. Where there is no formula, they are `outcome`s of one call."""
    rule = _RULES.get(type(routine))
    if rule and 0 < (n := shapes[0][0]) <= _LARGEST:
        matrices = [tuple(zip(*[iter(entries)] * n)) for entries in operands]
        return rule(routine, _minors(), *matrices)
    given = tuple([entry for operand in operands for entry in operand])
    call, results = g.intern(Op.OPAQUE, given, (routine, tuple(shapes)), g.TUPLE), []
    for k, (dtype, shape) in enumerate(routine.result_types([g.as_shape(s) for s in shapes])):
        count = g.volume(shape).literal
        results.append([g.intern(Op.OUTCOME, (call,), (k, j), dtype) for j in range(count)])
    return results


def _minors() -> Callable[[_Rows], Node]:
    @functools.cache
    def det(rows: _Rows) -> Node:
        terms = [
            (-entry if j % 2 else entry) * det(_without(rows, 0, j))
            for j, entry in enumerate(rows[0] if rows else ())
            if not g.is_value(entry, 0)
        ]
        return g.add_all(terms) if rows else g.ONE

    return det


def _without(rows: _Rows, i: int, j: int) -> _Rows:
    return tuple([row[:j] + row[j + 1 :] for k, row in enumerate(rows) if k != i])


def _lu(_: Any, det: Any, a: _Rows) -> list[list[Node]]:
    """The other formulas take the matrix itself, so any factors that are not singular will do."""
    n = range(len(a))
    return [[g.real(int(i == j)) for i in n for j in n], [g.integer(i + 1) for i in n]]


def _solve(routine: Any, det: Any, a: _Rows, _: Any, __: Any, b: _Rows) -> list[list[Node]]:
    a, n = tuple(zip(*a)) if routine.transpose else a, range(len(a))
    adjugate = [[(-1) ** (i + j) * det(_without(a, j, i)) for j in n] for i in n]
    sums = [
        g.add_all(c * v for c, v in zip(row, side) if not g.is_value(v, 0))
        for side in b
        for row in adjugate
    ]
    return [[total / det(a) for total in sums]]


def _cofactors(_: Any, det: Any, a: _Rows, *directions: _Rows) -> list[list[Node]]:
    """A determinant is linear in each row, so each direction takes the place of one."""
    n, entries = range(len(a)), []
    for i, j in itertools.product(n, n):
        terms = []
        for places in itertools.permutations([k for k in n if k != i], len(directions)):
            source = dict(zip(places, directions))
            terms.append(det(_without(tuple([source.get(k, a)[k] for k in n]), i, j)))
        entries.append((-1) ** (i + j) * g.add_all(terms))
    return [entries]


def _cholesky(_: Any, det: Any, a: _Rows) -> list[list[Node]]:
    factor = [[g.ZERO] * len(a) for _ in a]
    for i, j in itertools.product(range(len(a)), repeat=2):
        if j <= i:
            rest = a[i][j] - g.add_all(factor[i][k] * factor[j][k] for k in range(j))
            factor[i][j] = make("sqrt", rest) if i == j else rest / factor[j][j]
    return [[entry for row in factor for entry in row]]


_RULES: dict[type, Callable[..., list[list[Node]]]] = {
    lapack.Factorise: _lu,
    lapack.Solve: _solve,
    lapack.Cholesky: _cholesky,
    lapack.Determinant: lambda _, det, a, *__: [[det(a)]],
    lapack.Slogdet: lambda _, det, a, *__: [
        [make("sign", det(a))],
        [make("log", make("abs", det(a)))],
    ],
    Cofactors: _cofactors,
}
