"""The exponential, logarithm and powers of a matrix, with their Fréchet derivatives.

A function of `[[a, e], [0, a]]` has the derivative in the direction `e` as its upper right block.
That needs no eigenvectors, so it holds for repeated eigenvalues and for defective matrices.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.routine import Cotangents
from symgrad.routines.matrices import of_finite, square, transposed
from symgrad.routines.sylvester import sylvester


def expm(a: Node) -> Node:
    return _function("expm", a)


def logm(a: Node) -> Node:
    return _function("logm", a)


def real_power(a: Node, exponent: Node) -> Node:
    if g.is_value(exponent, 0.5):
        return _function("sqrtm", a)
    return expm(mapped(lambda x: exponent * x, logm(a)))


def _function(name: Literal["expm", "logm", "sqrtm"], a: Node) -> Node:
    a = square(name, a)
    return g.call(Frechet(name), [a], a.shape[:-2])[0]


@dataclass(frozen=True)
class Frechet(g.Routine):
    """Given a matrix and any number of directions: the derivative of that order."""

    function: Literal["expm", "logm", "sqrtm"]
    order: int = 0
    tags = ("frechet",)

    @property
    def name(self) -> str:
        return self.function + "_frechet" * bool(self.order)

    @property
    def title(self) -> str:
        return f"scipy.linalg.{self.function}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        block, *directions = operands
        n, scales = block.shape[-1], []
        if not block.size:
            return [block]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            # A direction must not decide how far the method scales the matrix.
            size = np.abs(block).max(axis=(-2, -1), keepdims=True)
            size = np.where((size > 1) | (size == 0), 1, size) if self.function == "expm" else size
            for direction in directions:
                own = np.abs(direction).max(axis=(-2, -1), keepdims=True)
                scales.append(np.frexp(own)[1] - np.frexp(size)[1] + n.bit_length())
                half = block.shape[-1]
                wider = np.zeros((*batch, 2 * half, 2 * half), block.dtype)
                wider[..., :half, :half] = wider[..., half:, half:] = block
                scaled = np.ldexp(direction, -scales[-1])
                for k in range(0, half, n):
                    wider[..., k : k + n, half + k : half + k + n] = scaled
                block = wider
            [whole] = of_finite(self._applied, block)
            return [np.ldexp(whole[..., :n, -n:], sum(scales))]

    def _applied(self, a: np.ndarray) -> list[np.ndarray]:
        from scipy import linalg

        if self.function == "expm":
            return [linalg.expm(a)]
        results = np.full(a.shape, np.nan, a.dtype)
        for at in np.ndindex(a.shape[:-2]):
            # SciPy moves an eigenvalue that is 0, and gives the logarithm of another matrix.
            if self.function == "logm" and not np.linalg.slogdet(a[at]).sign:
                continue
            x = getattr(linalg, self.function)(a[at])
            # Rounding can make an eigenvalue that is 0 negative. Any other has no real result.
            if np.abs(x.imag).max() <= 16 * np.finfo(a.dtype).eps ** 0.5 * np.abs(x.real).max():
                results[at] = x.real
        return [results]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        if self.function == "sqrtm":
            return [sylvester(results[0], results[0], cotangents[0], True, True)]
        a, *directions = map(transposed, operands)

        def derivative(others: Sequence[Node]) -> Node:
            return g.call(Frechet(self.function, len(others) + 1), [a, *others, *cotangents])[0]

        return [
            derivative([own for j, own in enumerate(directions, 1) if j != k]) if want else None
            for k, want in enumerate(wanted)
        ]
