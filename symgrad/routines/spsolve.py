"""The solve with a sparse matrix, by SuperLU.

Its factors are no arrays of known size, so a kernel cannot hold them. The latest are kept here, by
the matrix's numbers: the solves of one call, and those of its derivatives, then share them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents
from symgrad.routines.matrices import by_rows, converted

#: How many factorisations are kept, and how many entries those before the latest may have in all.
_MOST_KEPT, _MOST_ENTRIES = 8, 10_000_000


def spsolve(routine: SparseSolve, entries: Sequence[Node], n: int, b: Node) -> Node:
    """For the values, rows and columns of a square matrix."""
    values, *positions = entries
    fit = Fit(f"The solve with a sparse matrix of {n} rows", b)
    if len(b.shape) > 2:
        raise fit.error("the right side must be a vector or a matrix")
    solved = lambda rows: g.call(routine, [converted(values, g.REAL), *positions, rows])[0]
    return by_rows(fit, g.integer(n), b, solved)


class _Factors(NamedTuple):
    key: tuple[Any, ...]
    entries: Sequence[np.ndarray]
    #: None if the matrix is singular.
    lu: Any


#: The latest comes first. It is replaced as a whole, so threads need no lock.
_kept: tuple[_Factors, ...] = ()


@dataclass(frozen=True)
class SparseSolve(g.Routine):
    """Given values, their rows and columns, and rows `b`: for each the `x` with `a @ x == b`."""

    transpose: bool = False
    #: SuperLU's order of the columns. "NATURAL" with a threshold of 0 leaves a triangle as it is.
    ordering: str = "COLAMD"
    threshold: float = 1.0
    name = "spsolve"
    tags = ("spsolve",)
    title = "scipy.sparse.linalg.spsolve"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[3])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        *entries, b = operands
        x, n = np.empty(b.shape, b.dtype), b.shape[-1]
        is_shared = not any(step for own in entries for step in own.strides[:-1])
        for at in np.ndindex(() if is_shared else batch) if b.size else ():
            lu = self._factorised([own[at or (0,) * len(batch)] for own in entries], n)
            sides = b[at].reshape(-1, n).T
            found = lu.solve(sides, "NT"[self.transpose]) if lu else np.full(sides.shape, np.nan)
            x[at] = found.T.reshape(b[at].shape)
        return [x]

    def _factorised(self, entries: Sequence[np.ndarray], n: int) -> Any:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        global _kept
        values, rows, columns = entries
        key, others = (n, values.dtype, self.ordering, self.threshold), _kept
        for own in others:
            if own.key == key and all(map(np.array_equal, own.entries, entries)):
                return own.lu
        try:
            matrix = csc_array((values, (rows, columns)), (n, n))
            lu = splu(matrix, self.ordering, self.threshold) if np.isfinite(values).all() else None
        except RuntimeError as error:
            if "singular" not in str(error):
                raise MemoryError(str(error)) from error
            lu = None
        sizes = np.cumsum([own.lu.nnz if own.lu else 0 for own in others])
        count = min(int(np.sum(sizes <= _MOST_ENTRIES)), _MOST_KEPT - 1)
        _kept = (_Factors(key, [own.copy() for own in entries], lu), *others[:count])
        return lu

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        adjoint = SparseSolve(not self.transpose, self.ordering, self.threshold)
        [x], [back] = results, g.call(adjoint, [*operands[:3], *cotangents])
        left, right = (x, back) if self.transpose else (back, x)
        entry, side = g.axes((*operands[0].shape, x.shape[0]))
        i, j = (g.read(positions, [entry]) for positions in operands[1:3])
        total = g.reduce("sum", [side], g.read(left, [side, i]) * g.read(right, [side, j]))
        return [g.build(operands[0].shape, -total), None, None, back]
