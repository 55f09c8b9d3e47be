"""Derivatives of a determinant, of any order, that exist at singular matrices too."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents, Leading, RoutineSource
from symgrad.routines.entries import Rows, entries, is_expandable, is_small, minors, without
from symgrad.routines.matrix_function import shown_cofactors


@dataclass(frozen=True)
class Cofactors(g.Routine):
    """The gradient of `det(a)`, differentiated along each of `order` further matrices.

    Mixed derivatives are symmetric, so a pullback is such a gradient again.
    """

    order: int
    name = "cofactors"
    tags = ("cofactors",)
    title = "A second derivative of det"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, *directions = [np.asarray(operand, np.float64) for operand in operands]
        with np.errstate(all="ignore"):
            if directions:
                shared = tuple([slice(None if step else 1) for step in operands[0].strides[:-2]])
                return [_by_diagonal_form(a[shared], directions).astype(operands[0].dtype)]
            # A tiny pivot cancels out of this product. Only an exact zero or an overflow does not.
            det = np.linalg.det(a)[..., None, None]
            usable = np.abs(det) >= np.finfo(float).tiny
            result = det * np.linalg.inv(np.where(usable, a, np.eye(a.shape[-1]))).mT
            again = ~(usable & np.isfinite(result)).all(axis=(-2, -1))
            if again.any():
                result[again] = _by_diagonal_form(a[again], [])
            return [result.astype(operands[0].dtype)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        found = g.call(Cofactors(self.order + 1), [*operands, *cotangents])
        for k in range(1, len(operands)):
            found += g.call(self, [*operands[:k], *cotangents, *operands[k + 1 :]])
        return found

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        if not is_small(operands[0]):
            return None
        shape = (*batch, *operands[0].shape[-2:])
        *at, i, j = g.axes(shape)
        rows = _cofactors(*[entries(matrix, at) for matrix in operands])
        return [g.build(shape, g.choose(i, [g.choose(j, row) for row in rows]))]

    def exported(self, types: Sequence[g.Type]) -> RoutineSource:
        shape = types[0][1]
        return RoutineSource() if self.order else RoutineSource(_PYTHON, shape[:1], [shape] * 3)

    def shown(self, operands: Sequence[Node], batch: Shape, leading: Leading) -> Sequence[Node]:
        return [shown_cofactors(operands, batch, leading)]

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        return [_cofactors(*operands)] if is_expandable(operands[0]) else None


def _cofactors(a: Rows, *directions: Rows) -> Rows:
    """A determinant is linear in each row, so each direction takes the place of one."""
    n, det = range(len(a)), minors()

    def entry(i: int, j: int) -> Node:
        terms = []
        for places in itertools.permutations([k for k in n if k != i], len(directions)):
            source = dict(zip(places, directions))
            terms.append(det(without([source.get(k, a)[k] for k in n], i, j)))
        return (-1) ** (i + j) * g.add_all(terms)

    return [[entry(i, j) for j in n] for i in n]


def _by_diagonal_form(a: np.ndarray, directions: Sequence[np.ndarray]) -> np.ndarray:
    """At a diagonal matrix, each direction stands in for one entry of the diagonal."""
    left, diagonal, right, sign = _diagonalise(a)
    turned = [left @ direction @ right for direction in directions]
    count, n = len(directions) + 1, a.shape[-1]
    weights = _products_without(diagonal, count)
    total = np.zeros(np.broadcast_shapes(a.shape, *[d.shape for d in directions]))
    for order in itertools.permutations(range(count)):
        odd = sum(p > q for p, q in itertools.combinations(order, 2)) % 2
        factors: list[Any] = [weights, [..., *range(count)]]
        for k, matrix in enumerate(turned, 1):
            factors += [matrix, [..., k, order[k]]]
        if order[0]:
            total += (-1) ** odd * np.einsum(*factors, [..., 0, order[0]])
        else:
            total[..., range(n), range(n)] += (-1) ** odd * np.einsum(*factors, [..., 0])
    return sign[..., None, None] * (left.mT @ total @ right.mT)


def _diagonalise(a: np.ndarray) -> tuple[np.ndarray, ...]:
    """`left`, the diagonal of `left @ a @ right`, `right`, and the determinant of both together.

    With complete pivoting, a pivot is zero only if all that remains is.
    """
    *batch, n, _ = a.shape
    rest = a.reshape(np.prod(batch, dtype=int), n, n).copy()
    left = np.tile(np.eye(n), (len(rest), 1, 1))
    right, sign, each = left.copy(), np.ones(len(rest)), np.arange(len(rest))
    for k in range(n - 1):
        largest = np.abs(rest[:, k:, k:]).reshape(len(rest), (n - k) ** 2).argmax(axis=1)
        for offset, matrices in zip(np.divmod(largest, n - k), ((rest, left), (rest.mT, right.mT))):
            sign[offset > 0] *= -1
            for m in matrices:
                m[each, k], m[each, k + offset] = m[each, k + offset], m[each, k]
        pivot = rest[:, k, k, None, None]
        pivot = np.where(pivot == 0, 1, pivot)
        below, beside = rest[:, k + 1 :, k, None] / pivot, rest[:, None, k, k + 1 :]
        left[:, k + 1 :] -= below * left[:, None, k]
        right[:, :, k + 1 :] -= right[:, :, k, None] * (beside / pivot)
        rest[:, k + 1 :, k + 1 :] -= below * beside
    diagonal = rest.diagonal(axis1=1, axis2=2).reshape(*batch, n)
    return left.reshape(a.shape), diagonal, right.reshape(a.shape), sign.reshape(batch)


def _products_without(values: np.ndarray, count: int) -> np.ndarray:
    """For each choice of `count` positions, the product of the other values; 0 if one repeats."""
    *batch, n = values.shape
    zero = values == 0
    # Exponents apart, so that nothing overflows which the result does not.
    mantissas, exponents = np.frexp(np.where(zero, 1, values))
    product, exponent = np.ones(batch), exponents.sum(axis=-1)
    for start in range(0, n, 512):
        product, shift = np.frexp(product * mantissas[..., start : start + 512].prod(axis=-1))
        exponent = exponent + shift
    spread = (..., *[None] * count)
    product, exponent, zeros = (np.asarray(x)[spread] for x in (product, exponent, zero.sum(-1)))
    grid = np.ix_(*[range(n)] * count)
    for at in grid:
        product, exponent = product / mantissas[..., at], exponent - exponents[..., at]
        zeros = zeros - zero[..., at]
    for first, second in itertools.combinations(grid, 2):
        zeros = np.where(first == second, 1, zeros)
    return np.where(zeros == 0, np.ldexp(product, exponent), 0)


_PYTHON = '''
@jit
def _cofactors_0(n, a, out, rest, left, right):
    """The gradient of det, at singular matrices too: left @ a @ right.T is made diagonal."""
    sign = 1.0
    out[:n*n] = 0.0
    for i in range(n):
        for j in range(n):
            rest[i*n + j] = a[i*n + j]
            left[i*n + j] = 1.0 if i == j else 0.0
            right[i*n + j] = left[i*n + j]
    for k in range(n):
        p, q = k, k
        for i in range(k, n):
            for j in range(k, n):
                if abs(rest[i*n + j]) > abs(rest[p*n + q]):
                    p, q = i, j
        sign = sign if (p == k) == (q == k) else -sign
        for j in range(n):
            rest[k*n + j], rest[p*n + j] = rest[p*n + j], rest[k*n + j]
            left[k*n + j], left[p*n + j] = left[p*n + j], left[k*n + j]
            right[k*n + j], right[q*n + j] = right[q*n + j], right[k*n + j]
        for i in range(n):
            rest[i*n + k], rest[i*n + q] = rest[i*n + q], rest[i*n + k]
        pivot = rest[k*n + k] if rest[k*n + k] != 0.0 else 1.0
        for i in range(k + 1, n):
            below, beside = rest[i*n + k]/pivot, rest[k*n + i]/pivot
            for j in range(n):
                left[i*n + j] -= below*left[k*n + j]
                right[i*n + j] -= beside*right[k*n + j]
            for j in range(k + 1, n):
                rest[i*n + j] -= below*rest[k*n + j]
    for k in range(n):
        others = sign
        for i in range(n):
            others *= 1.0 if i == k else rest[i*n + i]
        for i in range(n):
            for j in range(n):
                out[i*n + j] += others*left[k*n + i]*right[k*n + j]
'''
