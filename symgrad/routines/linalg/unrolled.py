"""Linear algebra for small matrices as scalar formulas, which vectorise along the batch.

Rows are exchanged by selects. Only `det` and `cholesky`, which exchange none, are differentiated.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import rarely
from symgrad.functions.table import by_precision, is_whole
from symgrad.graph import Node, Shape
from symgrad.routines.linalg.matrices import is_noise, part, poison

Rows = list[list[Node]]

#: The largest matrices that are unrolled. Beyond, compiling costs more than it tends to save.
_LARGEST = 4


def is_small(a: Node) -> bool:
    return 0 < (g.fixed(a.shape[-1]) or 0) <= _LARGEST


def solve(a: Node, b: Node, batch: Shape) -> Node:
    shape = (*batch, *b.shape[-2:])
    *at, row, column = g.axes(shape)
    n = a.shape[-1].literal
    rows = [[*entries, part(b, at, i, column)] for i, entries in enumerate(_entries(a, at))]
    rows, _, singular = _eliminate(rows)
    # Substitution starts from the last pivot, and so takes its NaN to every entry.
    rows[-1][n - 1] *= poison(singular)
    x = [g.ZERO] * n
    for i in reversed(range(n)):
        x[i] = (rows[i][n] - g.add_all(rows[i][j] * x[j] for j in range(i + 1, n))) / rows[i][i]
    return g.build(shape, g.choose(row, x))


def slogdet(a: Node) -> tuple[Node, Node]:
    batch = a.shape[:-2]
    entries = _entries(a, g.axes(batch))
    rows, sign, singular = _eliminate(entries)
    pivots = [row[k] for k, row in enumerate(rows)]
    for pivot in pivots:
        sign *= make("sign", pivot)
    # The logarithm of this is -inf, unless there is a NaN among the entries.
    zero = g.ZERO * g.add_all(itertools.chain(*entries))
    total = g.add_all(make("log", make("abs", g.select(singular, zero, p))) for p in pivots)
    return g.build(batch, g.select(singular, make("abs", zero), sign)), g.build(batch, total)


def det(a: Node) -> Node:
    """A polynomial, so that derivatives of any order are exact at singular matrices too."""
    batch = a.shape[:-2]
    rows = _entries(a, g.axes(batch))
    terms = _minors(rows, tuple(range(len(rows))))
    total = g.add_all(terms)
    if len(rows) == 4:
        # Close to rank 2 its terms cancel, and unless they are exact, elimination is better.
        size = g.add_all(make("abs", term) for term in terms)
        is_exact = g.all_of(map(is_whole, itertools.chain(*rows))) & (
            size < by_precision(2**53, 2**24)
        )
        upper, sign, _ = _eliminate(rows)
        error = math.prod([row[k] for k, row in enumerate(upper)], start=sign) - total
        better = g.select(is_exact | g.isnan(error), g.ZERO, error)
        total += g.select(rarely(make("abs", total) < size / 1024), make("shift", better), g.ZERO)
    return g.build(batch, total)


def cholesky(a: Node) -> Node:
    *at, row, column = g.axes(a.shape)
    entries = _entries(a, at)
    n = len(entries)
    factor, failures = [[g.ZERO] * n for _ in range(n)], []
    for j in range(n):
        for i in range(j, n):
            rest = entries[i][j] - g.add_all(factor[i][k] * factor[j][k] for k in range(j))
            factor[i][j] = make("sqrt", rest) if i == j else rest / factor[j][j]
            if i == j:
                failures.append(rest <= 0)
    scale = poison(g.any_of(failures))
    lower = [[x * scale if j <= i else x for j, x in enumerate(r)] for i, r in enumerate(factor)]
    return g.build(a.shape, g.choose(row, [g.choose(column, r) for r in lower]))


def _entries(a: Node, at: Sequence[Node]) -> Rows:
    n = a.shape[-1].literal
    return [[part(a, at, i, j) for j in range(n)] for i in range(n)]


def _eliminate(given: Rows) -> tuple[Rows, Node, Node]:
    """The upper triangle with partial pivoting, the sign of the exchanges, and if it is singular.

    Columns beyond the square are carried along.
    """
    n = len(given)
    rows = [list(row) for row in given]
    subtracted = [[g.ZERO] * n for _ in range(n)]
    sign, failures = g.ONE, []
    for k in range(n):
        for i in range(k + 1, n):
            exchange = make("abs", rows[k][k]) < make("abs", rows[i][k])
            sign = g.select(exchange, -sign, sign)
            for table in (rows, subtracted):
                table[k], table[i] = (
                    [g.select(exchange, other, own) for own, other in zip(table[p], table[q])]
                    for p, q in ((k, i), (i, k))
                )
        failures.append(is_noise(rows[k][k], subtracted[k][k]))
        for i in range(k + 1, n):
            multiplier = rows[i][k] / rows[k][k]
            for j in range(k + 1, len(rows[i])):
                term = multiplier * rows[k][j]
                rows[i][j] -= term
                if j < n:
                    subtracted[i][j] += make("abs", term)
    return rows, sign, g.any_of(failures)


def _minors(rows: Rows, columns: tuple[int, ...]) -> list[Node]:
    """The terms of Laplace's expansion along the upper half of the rows."""
    if len(rows) == 1:
        return [rows[0][columns[0]]]
    if len(rows) == 2:
        return [_cross(*[row[j] for row in rows for j in columns])]
    half = len(rows) // 2
    terms = []
    for chosen in itertools.combinations(range(len(rows)), half):
        left = tuple([columns[k] for k in chosen])
        right = tuple([j for j in columns if j not in left])
        term = g.add_all(_minors(rows[:half], left)) * g.add_all(_minors(rows[half:], right))
        terms.append(-term if (sum(chosen) - sum(range(half))) % 2 else term)
    return terms


def _cross(a: Node, b: Node, c: Node, d: Node) -> Node:
    """`a*d - b*c`, with the rounding errors of both products put back where they are finite."""
    first, second = make("rounded", a * d), make("rounded", b * c)
    error = make("fma", a, d, -first) - make("fma", b, c, -second)
    return first - second + g.stop(g.select(g.isnan(error), g.ZERO, error))
