"""`np.linalg.solve` from the LU factors, and `inv` and `matrix_power` from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.fitting import Fit, is_unit
from symgrad.graph.routine import Cotangents, Leading, RoutineSource
from symgrad.routines.entries import entries, is_expandable, is_small, minors, without
from symgrad.routines.lapack import Lapack, from_scipy
from symgrad.routines.lu import eliminate, factorise
from symgrad.routines.matrices import (
    converted,
    eye,
    matmul,
    negated,
    part,
    poison,
    square,
    transposed,
)
from symgrad.routines.matrix_function import shown_solve


def solve(a: Node, b: Node) -> Node:
    """`x` with `a @ x == b`. As in NumPy, `b` is a vector if it has one axis, else matrices."""
    fit = Fit("solve", a, b)
    a, b = square("solve", a), converted(b, g.REAL)
    if not b.shape:
        raise fit.error("the right side must be a vector or a matrix")
    columns = b if len(b.shape) > 1 else g.tabulate((*b.shape, 1), lambda i, _: g.read(b, [i]))
    n = fit.same(a.shape[-1], columns.shape[-2])
    batch = fit.broadcast([a.shape[:-2], columns.shape[:-2]])

    def widened(m: Node, width: Node) -> Node:
        own = [g.integer(1)] * (len(batch) + 2 - len(m.shape)) + list(m.shape[:-2])
        leading = [1 if is_unit(length) else full for length, full in zip(own, batch)]
        return g.tabulate((*leading, n, width), lambda *at: part(m, at[:-2], *at[-2:]))

    a, columns = widened(a, n), widened(columns, columns.shape[-1])
    x = fit.checked(transposed(solve_rows(a, transposed(columns), batch, False)))
    return x if len(b.shape) > 1 else g.tabulate(x.shape[:-1], lambda *at: g.read(x, (*at, 0)))


def inv(a: Node) -> Node:
    a = square("inv", a)
    return solve(a, eye(a.shape[-1]))


def matrix_power(a: Node, exponent: int) -> Node:
    """By repeated squaring. Integers and Booleans stay what they are, unless it inverts."""
    if exponent < 0:
        return matrix_power(inv(a), -exponent)
    a = square("matrix_power", a, a.dtype)
    power = None
    for digit in f"{exponent:b}"[::-1]:
        if digit == "1":
            power = a if power is None else converted(matmul(power, a), a.dtype)
        a = converted(matmul(a, a), a.dtype)
    return power or g.tabulate(a.shape, lambda *at: g.convert(g.equal(*at[-2:]), a.dtype))


def solve_rows(a: Node, b: Node, batch: Shape, transpose: bool) -> Node:
    """For each row of `b`, the `x` with `a @ x == b`, or with `a.T @ x == b`."""
    # A matrix that the batch shares is factorised once, not once for each point.
    own = tuple([axis for axis, length in enumerate(a.shape[:-2]) if g.fixed(length) != 1])
    shape = (*[batch[axis] for axis in own], *a.shape[-2:])
    *at, i, j = g.axes(shape)
    place = dict(zip(own, at))
    a = g.build(shape, g.read(a, [*[place.get(axis, 0) for axis in range(len(batch))], i, j]))
    factors, pivots, singular = factorise(a)
    *at, i, j = g.axes((*batch, *b.shape[-2:]))
    scale = poison(g.read(singular, [at[axis] for axis in own]))
    b = g.build((*batch, *b.shape[-2:]), part(b, at, i, j) * scale)
    leading = [own, own, own, tuple(range(len(batch)))]
    return g.call(Solve(transpose), [a, factors, pivots, b], batch, leading)[0]


@dataclass(frozen=True)
class Solve(g.Routine):
    """Given `a`, its factors and pivots, and rows `b`: for each row the `x` with `a @ x == b`."""

    #: Whether it is `a.T @ x == b` instead.
    transpose: bool = False
    name = "solve"
    tags = ("solve",)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[3])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        _, factors, pivots, b = operands
        x = np.empty(b.shape, b.dtype)
        for at in np.ndindex(batch) if b.size else ():
            arguments = factors[at].T, pivots[at] - 1, b[at].T, int(not self.transpose)
            x[at] = from_scipy("getrs", b)(*arguments)[0].T
        return [x]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [x], [cotangent] = results, cotangents
        back = solve_rows(operands[0], cotangent, (), not self.transpose)
        outer = matmul(transposed(x), back) if self.transpose else matmul(transposed(back), x)
        return [negated(outer), None, None, back]

    def native(self, precision: np.dtype[Any]) -> Lapack:
        letter, n = "N" if self.transpose else "T", (0, 0)
        return Lapack("getrs", ((3, 4),), (letter, n, (3, 0), 1, n, 2, 4, n))

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        a, _, _, b = operands
        if not is_small(a):
            return None
        return [transposed(_unrolled(transposed(a) if self.transpose else a, transposed(b), batch))]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        python = _PYTHON_TRANSPOSED if self.transpose else _PYTHON
        return RoutineSource(python, [types[0][1][0], g.volume(types[3][1])])

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        a, _, _, b = operands
        if not is_expandable(a):
            return None
        a, n, det = tuple(zip(*a)) if self.transpose else a, range(len(a)), minors()
        adjugate = [[(-1) ** (i + j) * det(without(a, j, i)) for j in n] for i in n]

        def entry(row: Sequence[Node], side: Sequence[Node]) -> Node:
            return g.add_all(c * v for c, v in zip(row, side) if not g.is_value(v, 0)) / det(a)

        return [[[entry(row, side) for row in adjugate] for side in b]]

    def shown(self, operands: Sequence[Node], batch: Shape, leading: Leading) -> Sequence[Node]:
        return [shown_solve(operands[0], operands[3], batch, leading[::3], self.transpose)]


def _unrolled(a: Node, b: Node, batch: Shape) -> Node:
    shape = (*batch, *b.shape[-2:])
    *at, row, column = g.axes(shape)
    n = a.shape[-1].literal
    rows = [[*own, part(b, at, i, column)] for i, own in enumerate(entries(a, at))]
    rows, _, singular = eliminate(rows)
    # Substitution starts from the last pivot, and so takes its NaN to every entry.
    rows[-1][n - 1] *= poison(singular)
    x = [g.ZERO] * n
    for i in reversed(range(n)):
        x[i] = (rows[i][n] - g.add_all(rows[i][j] * x[j] for j in range(i + 1, n))) / rows[i][i]
    return g.build(shape, g.choose(row, x))


_PYTHON = '''
@jit
def _solve_0(n, size, a, lu, pivots, b, x):
    """Solves a @ x == b for each row of b."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            for i in range(k):
                x[row + k] -= lu[k*n + i]*x[row + i]
            x[row + k] /= lu[k*n + k]
        for k in range(n - 1, -1, -1):
            for i in range(k + 1, n):
                x[row + k] -= lu[k*n + i]*x[row + i]
        for k in range(n - 1, -1, -1):
            p = pivots[k] - 1
            x[row + k], x[row + p] = x[row + p], x[row + k]
'''


_PYTHON_TRANSPOSED = '''
@jit
def _solve_1(n, size, a, lu, pivots, b, x):
    """Solves a.T @ x == b for each row of b."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            p = pivots[k] - 1
            x[row + k], x[row + p] = x[row + p], x[row + k]
        for k in range(n):
            for i in range(k + 1, n):
                x[row + i] -= lu[k*n + i]*x[row + k]
        for k in range(n - 1, -1, -1):
            x[row + k] /= lu[k*n + k]
            for i in range(k):
                x[row + i] -= lu[k*n + i]*x[row + k]
'''
