"""`np.linalg.qr`, with the signs of LAPACK's reflections."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.routine import Cotangents, RoutineSource
from symgrad.routines.matrices import (
    lower_triangle,
    matmul,
    matrix,
    negated,
    of_finite,
    part,
    summed,
    symmetric,
    transposed,
)
from symgrad.routines.solve import solve_rows
from symgrad.routines.solve_triangular import SolveTriangular

#: The most entries of a matrix that is unrolled.
_MOST_UNROLLED = 16


def qr(a: Node, complete: bool = False) -> tuple[Node, Node]:
    a = matrix("qr", a)
    *batch, m, n = a.shape
    r = g.imin(m, n)
    # The first columns decide `q`, and the others of a wide matrix are only turned by it.
    first = g.tabulate((*batch, m, r), lambda *at: g.read(a, at))
    q, triangle, *rest = g.call(Qr(complete and m is not r), [first], tuple(batch))
    *at, i, j = g.axes(shape := (*batch, m if complete else r, n))
    turned = g.read(matmul(transposed(q), a), [*at, i, j])
    entry = g.select(j < r, g.read(triangle, [*at, i, j]), turned)
    upper = g.build(shape, g.select((i <= j) & (i < r), entry, g.ZERO))
    if not rest:
        return q, upper
    *at, j = g.axes(shape := (*batch, m, m))
    return g.build(
        shape, g.select(j < r, g.read(q, [*at, j]), g.read(rest[0], [*at, j - r]))
    ), upper


@dataclass(frozen=True)
class Qr(g.Routine):
    """Of a matrix that is not wide. If it is complete, then the columns that make `q` square."""

    complete: bool = False
    name = "qr"
    tags = ("qr",)
    title = "np.linalg.qr"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        m, n = shapes[0]
        return [(g.REAL, shape) for shape in [(m, n), (n, n), *[(m, m - n)] * self.complete]]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        mode: Any = "complete" if self.complete else "reduced"
        (q, r), n = of_finite(lambda a: np.linalg.qr(a, mode), *operands), operands[0].shape[-1]
        return q[..., :n], r[..., :n, :], *[q[..., n:]] * self.complete

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        q, r = results[0], _upper(results[1])
        of_q = [cotangents[0]] if cotangents[0] else []
        if self.complete and cotangents[2]:
            of_q.append(_through_rest(q, cotangents[2]))
        inner = [negated(matmul(transposed(summed(of_q)), q))] if of_q else []
        if cotangents[1]:
            inner.append(matmul(r, transposed(_upper(cotangents[1]))))
        rows = summed([*of_q, matmul(q, symmetric(summed(inner)))])
        return g.call(SolveTriangular(lower=False), [results[1], rows])

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        [a] = operands
        m, n = (g.fixed(length) or 0 for length in a.shape[-2:])
        if self.complete or not 0 < m * n <= _MOST_UNROLLED:
            return None
        at = g.axes(batch)
        found = _reflected([[part(a, at, i, j) for i in range(m)] for j in range(n)])
        return [
            g.tabulate(
                (*batch, height, n),
                lambda *at, own=own: g.choose(at[-1], [g.choose(at[-2], c) for c in own]),
            )
            for own, height in zip(found, (m, n))
        ]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        return RoutineSource() if self.complete else RoutineSource(_PYTHON, types[0][1])


def _upper(a: Node) -> Node:
    return transposed(lower_triangle(transposed(a)))


def _through_rest(q: Node, cotangent: Node) -> Node:
    """The cotangent of `q`, given that of the columns that complete it.

    The whole is the identity plus a matrix of rank n, whose first columns are `w = q - eye`. So its
    other columns are `w @ inv(top).T @ bottom.T`, for the first n rows of `w` and the rest.
    """
    m, n = q.shape
    w = g.tabulate((m, n), lambda i, j: g.read(q, [i, j]) - g.to_real(g.equal(i, j)))
    top = g.tabulate((n, n), lambda i, j: g.read(w, [i, j]))
    ratio = solve_rows(top, g.tabulate((m - n, n), lambda i, j: g.read(w, [i + n, j])), (), True)
    of_bottom = solve_rows(top, matmul(transposed(cotangent), w), (), False)
    of_top = negated(matmul(transposed(ratio), of_bottom))
    rows = lambda i, j: g.select(i < n, g.read(of_top, [i, j]), g.read(of_bottom, [i - n, j]))
    return mapped(g.add, matmul(cotangent, ratio), g.tabulate((m, n), rows))


def _reflected(columns: list[list[Node]]) -> tuple[list[list[Node]], list[list[Node]]]:
    """The columns of `q` and of `r`, by Householder's reflections."""
    m, n, reflections = len(columns[0]), len(columns), []

    def reflect(k: int, v: Sequence[Node], scale: Node, column: list[Node]) -> list[Node]:
        along = scale * g.add_all(x * y for x, y in zip(v, column[k:]) if not g.is_value(y, 0))
        return column[:k] + [y - along * x for x, y in zip(v, column[k:])]

    for k in range(min(n, m - 1)):
        head, *tail = columns[k][k:]
        length = make("abs", tail[0])
        for x in tail[1:]:
            length = make("hypot", length, x)
        is_done = g.equal(length, 0.0)
        pivot = g.select(is_done, head, -make("copysign", make("hypot", head, length), head))
        v = [g.ONE, *[g.select(is_done, g.ZERO, x / (head - pivot)) for x in tail]]
        reflections.append((k, v, g.select(is_done, g.ZERO, (pivot - head) / pivot)))
        columns[k] = [*columns[k][:k], pivot, *[g.ZERO] * len(tail)]
        columns[k + 1 :] = [reflect(*reflections[-1], column) for column in columns[k + 1 :]]
    q = [[g.real(int(i == j)) for i in range(m)] for j in range(n)]
    for k, v, scale in reversed(reflections):
        q[k:] = [reflect(k, v, scale, column) for column in q[k:]]
    return q, [column[:n] for column in columns]


_PYTHON = """
@jit
def _qr(m, n, a, q, r):
    q[:m*n], r[:n*n] = np.nan, np.nan
    if n and np.isfinite(a[:m*n]).all():
        left, right = np.linalg.qr(a[:m*n].copy().reshape(m, n))
        q[:m*n], r[:n*n] = left.ravel(), right.ravel()
"""
