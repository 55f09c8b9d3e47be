"""The algebraic equations of Riccati. SciPy solves them, and the derivatives are implicit.

With the gain `k`, the solution moves by an equation of Lyapunov in the closed loop `a - b @ k`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Shape
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit
from symgrad.graph.routine import Cotangents
from symgrad.routines.matrices import broadcast_call, matmul, matrix, summed, transposed
from symgrad.routines.solve import solve
from symgrad.routines.sylvester import stein, sylvester


def riccati(routine: Riccati, a: Node, b: Node, q: Node, r: Node, s: Node | None) -> Node:
    given = [matrix(routine.name, x) for x in (a, b, q, r, s or g.build(b.shape, g.ZERO))]
    fit, (n, m) = Fit(routine.name, *given[: 4 + bool(s)]), b.shape[-2:]
    cores = (n, n), (n, m), (n, n), (m, m), (n, m)
    fitted = [(fit.resized(x, (*x.shape[:-2], *core)), 2) for x, core in zip(given, cores)]
    return broadcast_call(routine, fit, *fitted)[0]


@dataclass(frozen=True)
class Riccati(g.Routine):
    """Given `a`, `b`, `q`, `r` and `s`: the stabilising solution, or NaN where SciPy raises."""

    is_discrete: bool = False
    balanced: bool = True
    tags = ("riccati",)

    @property
    def name(self) -> str:
        return "solve_discrete_are" if self.is_discrete else "solve_continuous_are"

    @property
    def title(self) -> str:
        return f"scipy.linalg.{self.name}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        from scipy import linalg

        x = np.full(operands[0].shape, np.nan, operands[0].dtype)
        for at in np.ndindex(batch):
            a, b, q, r, s = (own[at] for own in operands)
            with contextlib.suppress(ValueError, linalg.LinAlgError), np.errstate(all="ignore"):
                x[at] = getattr(linalg, self.name)(a, b, q, r, s=s, balanced=self.balanced)
        return [x]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        (a, b, _, r, s), [x], [given] = operands, results, cotangents
        side = matmul(transposed(b), x)
        if self.is_discrete:
            r, side = summed([r, matmul(side, b)]), matmul(side, a)
        gain = solve(r, summed([side, transposed(s)]))
        loop = mapped(g.sub, a, matmul(b, gain))
        even = mapped(lambda u, v: (u + v) / 2, given, transposed(given))
        if self.is_discrete:
            of_q, x = stein(loop, even), matmul(x, loop)
        else:
            of_q = sylvester(loop, loop, mapped(g.neg, even), turn_b=True)
        driven = matmul(of_q, transposed(gain))
        of_a, of_s = mapped(lambda u: 2 * u, matmul(x, of_q)), mapped(lambda u: -2 * u, driven)
        return [of_a, matmul(x, of_s), of_q, matmul(gain, driven), of_s]
