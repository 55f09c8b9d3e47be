"""A root as `check` sees it: solved again wherever a parameter has moved, with no chain rule."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgrad.backends import interpreter
from symgrad.derive.implicit import Implicit
from symgrad.graph import Op

_MOST_STEPS = 12


def refined(routine: Implicit, operands: Sequence[np.ndarray]) -> np.ndarray:
    """By Newton's method on differences, from the point that was found. NaN if there is none."""
    found, radius, *parameters = operands
    given = dict(zip(routine.inputs[1:], parameters))
    sizes = {own.size_name: int(given.pop(own)) for own in [*given] if own.op is Op.SIZE}

    def residual(x: np.ndarray) -> np.ndarray:
        inputs = given | {routine.inputs[0]: x.reshape(found.shape)}
        return np.ravel(interpreter.evaluate(routine.outputs, inputs, sizes)[0])

    x = found.ravel()
    scale = np.where(x != 0, np.abs(x), 1) + 1e-3 * np.abs(x).max(initial=0)
    for _ in range(_MOST_STEPS if (radius >= 0).all() else 0):
        moves = np.diag(1e-6 * scale)
        matrix = np.array([residual(x + h) - residual(x - h) for h in moves]).T / (2e-6 * scale)
        try:
            step = np.linalg.solve(matrix.reshape(len(x), len(x)), residual(x))
        except np.linalg.LinAlgError:
            break
        x = x - step
        if (np.abs(step) <= 1e-10 * scale).all():
            return x.reshape(found.shape)
    return np.full(found.shape, np.nan)
