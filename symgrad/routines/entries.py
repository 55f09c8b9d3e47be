"""Small matrices, with a formula for each entry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.routines.matrices import part

Rows: TypeAlias = Sequence[Sequence[Node]]

#: The largest matrices that are unrolled. Beyond, compiling costs more than it tends to save.
_LARGEST_UNROLLED = 4
#: The largest that have a closed form. Expansion by minors takes 2**n steps.
_LARGEST_EXPANDED = 8


def is_small(a: Node) -> bool:
    return 0 < (g.fixed(a.shape[-1]) or 0) <= _LARGEST_UNROLLED


def entries(a: Node, at: Sequence[Node]) -> Rows:
    """Those of a small matrix, at a position in the batch."""
    n = a.shape[-1].literal
    return [[part(a, at, i, j) for j in range(n)] for i in range(n)]


def is_expandable(a: Rows) -> bool:
    return 0 < len(a) <= _LARGEST_EXPANDED


def minors() -> Callable[[Rows], Node]:
    """A determinant of tuples by expansion, which remembers the minors that it has seen."""

    @functools.cache
    def det(rows: Rows) -> Node:
        terms = [
            (-entry if j % 2 else entry) * det(without(rows, 0, j))
            for j, entry in enumerate(rows[0] if rows else ())
            if not g.is_value(entry, 0)
        ]
        return g.add_all(terms) if rows else g.ONE

    return det


def without(rows: Rows, i: int, j: int) -> Rows:
    return tuple([(*row[:j], *row[j + 1 :]) for k, row in enumerate(rows) if k != i])
