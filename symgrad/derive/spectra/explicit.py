"""Second derivatives of a formula in the single values of a small matrix, such as a strain energy.

If the matrix moves by `e` in the basis of its vectors, then to second order

    f(w)   becomes   f(w + diag(e)) + sum(i < j) e[i, j]**2 * (f_i - f_j)/(w[i] - w[j])

for the slopes `f_i`. Where `f` treats two values alike, their quotient has a limit at a tie.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.derive.reverse import pullback
from symgrad.derive.spectra.places import (
    Decomposed,
    UnmatchedError,
    basis_of,
    closed,
    differentiated,
    for_each,
    opened,
)
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.graph.routine import Cotangents
from symgrad.routines.eigh import eigh
from symgrad.routines.matrices import diagonal_matrix, matmul, poison, stopped, transposed
from symgrad.routines.redirect import Passing
from symgrad.routines.spectral import closest, derivative, rounding_error
from symgrad.routines.ties import TIES, guarded, is_tied, largest

#: The most values, the most terms of a sum that is written out, and the most operations.
_MOST_VALUES, _MOST_TERMS, _MOST_STEPS = 4, 16, 300
_REDUCTIONS = {"sum": g.add, "prod": g.mul}
_REDUCTIONS |= {kind: functools.partial(make, f"{kind}imum") for kind in ("max", "min")}


def with_curvature(roots: Sequence[Node]) -> list[Node]:
    live, reads, found = differentiated(roots), dict[Node, bool](), dict[Node, "_Formula"]()

    def enter(node: Node) -> bool:
        """From the top, so that each formula is as large as may be."""
        if node in live and node.dtype == g.REAL and not node.shape and _reads(node, reads):
            with contextlib.suppress(UnmatchedError):
                found[node] = _Formula(node, reads)
        return node not in found

    g.walk(roots, enter)

    def rule(old: Node, node: Node) -> Node | None:
        with contextlib.suppress(UnmatchedError):
            if old in found:
                return (found[old] if node is old else _Formula(node, reads)).rewritten(node)
        return None

    return g.rewrite(roots, rule)


def _reads(node: Node, known: dict[Node, bool]) -> bool:
    """Whether it is a formula in the values of a small matrix, with no call or loop between."""
    enter = lambda own: own.dtype == g.REAL and own.op not in (Op.STOP, Op.RESULT)
    for own in g.walk([node], enter, known):
        place = Decomposed.of(own)
        if place and len(own.args) == len(place.batch) + 2:
            known[own] = 1 < (g.fixed(own.args[0].shape[-1]) or 0) <= _MOST_VALUES
        else:
            known[own] = enter(own) and any(known[arg] for arg in own.args)
    return known[node]


class _Formula:
    """A scalar as a formula in placeholders for the values of one matrix."""

    def __init__(self, node: Node, reads: dict[Node, bool]) -> None:
        self.reads, self.steps = reads, 0
        self.place: Decomposed | None = None
        self.values = [g.placeholder(g.REAL, ()) for _ in range(_MOST_VALUES)]
        self.written = functools.cache(self._written)
        self.formula = self.written(node)
        if self.place is None:
            raise UnmatchedError

    def _written(self, node: Node) -> Node:
        node = opened(node) if _reads(node, self.reads) else node
        if not _reads(node, self.reads):
            return node
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise UnmatchedError
        if place := Decomposed.of(node):
            k, self.place = g.fixed(opened(node.args[-1])), self.place or place
            if k is None or place != self.place or not 0 <= k < _MOST_VALUES:
                raise UnmatchedError
            return self.values[k]
        if node.op is Op.REDUCE:
            indices = node.args[1:]
            counts = [g.fixed(g.extent(i)) or 0 for i in indices]
            if not 0 < math.prod(counts) <= _MOST_TERMS:
                raise UnmatchedError
            points = itertools.product(*[map(g.integer, range(count)) for count in counts])
            terms = [g.substitute(node.args[0], dict(zip(indices, at))) for at in points]
            return functools.reduce(_REDUCTIONS[node.kind], map(self.written, terms))
        if node.op in (Op.READ, Op.CHOOSE, Op.NAME, Op.LIMIT, "derived", "user"):
            raise UnmatchedError
        return g.rebuild(node, [self.written(arg) for arg in node.args])

    def rewritten(self, node: Node) -> Node:
        assert self.place
        basis, batch = basis_of(self.place.call), self.place.batch
        n = basis.values.shape[-1]
        formula, parameters = closed(self.formula, self.values[: n.literal])
        i, j = g.fresh([n, n], node)
        operands = [
            (g.stop(node), []),
            (g.read(basis.middle, [*batch, i, j]), [i, j]),
            (g.stop(g.read(basis.values, [*batch, i])), [i]),
            (g.read(basis.margins, [*batch, i]), [i]),
            *[(parameter, []) for parameter in parameters],
        ]
        return g.read(*for_each(lambda x: g.call(OfValues(formula), x), operands))


@dataclass(frozen=True)
class OfValues(Passing):
    """Given itself, a matrix, values and margins as in a `Spectrum`, and the formula's parameters.

    Its order is 0 for the formula and 1 for the gradient. With 2 it is the derivative of that, in
    a direction that is the last operand.
    """

    formula: Node
    order: int = 0
    name = "of_eigenvalues"
    tags = ("of_eigenvalues",)

    def __call__(self, operands: Sequence[Node]) -> Node:
        """The result, given the other operands."""
        _, values, margins, *given = operands
        if self.order == 2:
            # A singular value that is 0 may have no frame.
            is_lost = g.reduce("any", g.axes(margins.shape), g.equal(g.element(margins), 0.0))
            value = mapped(lambda x: x * poison(is_lost), self._turned(values, given, True))
        elif self.order == 1:
            slopes = [self._at(own, values, given) for own in self._slopes(values)]
            value = diagonal_matrix(g.stack(slopes))
        else:
            value = self._at(self.formula, values, given)
        return g.call(self, [stopped(value), *operands])[0]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        own, [cotangent] = operands[1:], cotangents
        found: list[Node | None] = [None] * len(operands)
        if wanted[1] and self.order == 0:
            found[1] = mapped(lambda x: x * cotangent, OfValues(self.formula, 1)(own))
        elif wanted[1] and self.order == 1:
            found[1] = OfValues(self.formula, 2)([*own, cotangent])
        elif wanted[1]:
            found[1] = self._third(own, cotangent)
        if self.order == 2 and wanted[-1]:
            found[-1] = self([*own[:-1], cotangent])
        for k in range(4, len(operands) - (self.order == 2)):
            x = g.variable(own[1].shape[0].literal + k - 4)
            if wanted[k] and (by := derivative(self.formula, x)) is not g.ZERO:
                product = g.element(OfValues(by, self.order)(own)) * g.element(cotangent)
                found[k] = g.reduce("sum", g.axes(cotangent.shape), product)
        return found

    def _slopes(self, values: Node) -> list[Node]:
        return [derivative(self.formula, g.variable(k)) for k in range(values.shape[0].literal)]

    def _at(self, formula: Node, values: Node, given: Sequence[Node]) -> Node:
        point = [*(g.read(values, [k]) for k in range(values.shape[0].literal)), *given]
        return g.replace([formula], {g.variable(k): x for k, x in enumerate(point)})[0]

    def _turned(self, values: Node, given: Sequence[Node], has_limits: bool) -> Node:
        """The derivative of the gradient in the direction that is given last."""
        slopes, at = self._slopes(values), lambda own: self._at(own, values, given[:-1])
        x, n = [g.variable(k) for k in range(len(slopes))], range(len(slopes))
        bends = {(i, j): at(derivative(slopes[i], x[j])) for i in n for j in n[i:]}
        errors = [at(rounding_error(own, x)) for own in slopes]
        rows = [[g.read(given[-1], [i, j]) for j in n] for i in n]
        along = [g.add_all(bends[min(i, j), max(i, j)] * rows[j][j] for j in n) for i in n]
        for i, j in itertools.combinations(n, 2):
            gap, step = at(x[i] - x[j]), at(slopes[i] - slopes[j])
            quotient, error = step / gap, errors[i] + errors[j]
            if slopes[i] is g.ZERO is slopes[j]:
                quotient = g.ZERO
            elif has_limits:
                series = (bends[i, i] + bends[j, j]) / 2 - bends[i, j]
                is_tie = g.equal(gap, 0.0) & (make("abs", step) <= error)
                is_series = closest(quotient, error / make("abs", gap), series, is_tie)
                is_kink = make("abs", gap) <= TIES[0] * largest(values)
                quotient = g.select(is_series, series, g.select(is_kink, math.nan, quotient))
            rows[i][j], rows[j][i] = rows[i][j] * quotient, rows[j][i] * quotient
        return g.stack([g.stack([along[i] if i == j else rows[i][j] for j in n]) for i in n])

    def _third(self, operands: Sequence[Node], cotangent: Node) -> Node:
        """By the vectors of the matrix, so not at a tie."""
        slots = [g.placeholder(g.REAL, x.shape) for x in (*operands, cotangent)]
        matrix, fixed, _, *given, direction, weights = slots
        [n], [k] = fixed.shape, g.axes(fixed.shape)
        # Singular values decrease, and `eigh` gives those of the negated matrix in that order.
        sign = g.select(g.read(fixed, [0]) > g.read(fixed, [n - 1]), -g.ONE, g.ONE)
        values, vectors = eigh(mapped(lambda x: sign * x, matrix))
        vectors = guarded(vectors, is_tied(values, -1))
        direction = matmul(transposed(vectors), matmul(direction, vectors))
        inner = self._turned(g.build([n], sign * g.read(values, [k])), [*given, direction], False)
        [back] = pullback(
            [matmul(vectors, matmul(inner, transposed(vectors)))], [weights], [matrix]
        )
        return g.replace([back], dict(zip(slots, [*operands, cotangent])))[0]
