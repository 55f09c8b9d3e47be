"""NumPy's draws with a symbolic location or scale: the standard draw, moved and stretched.

NumPy does the same, so the numbers and the generator's state are its own. This code is read.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.frontend.python.options import settled


def _size(size: Any, spread: Any, *parameters: Any) -> Any:
    if np.any(spread < 0):
        raise ValueError("The scale of a random draw is negative.")
    shape = np.broadcast_shapes(*settled([np.shape(x) for x in (spread, *parameters)]))
    if size is None:
        return shape or None
    np.broadcast_to(np.empty(shape), settled(size))  # NumPy's error, before anything is drawn.
    return settled(size)


def _moved(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = np.asarray(loc, float), np.asarray(scale, float)
    size = _size(size, scale, loc)
    return _as_drawn(loc + scale * draw(size=size), size)


def _as_drawn(values: Any, size: Any) -> Any:
    return float(values) if size is None else values


def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = np.asarray(high, float) - np.asarray(low, float)
    size = _size(size, width if isinstance(draw.__self__, np.random.Generator) else abs(width))
    return _as_drawn(np.asarray(low, float) + width * draw(size=size), size)


def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    logarithm = _moved(draw.__self__.normal, mean, sigma, size)
    return float(np.exp(logarithm)) if isinstance(logarithm, float) else np.exp(logarithm)


def _gamma(draw: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    standard = lambda size: draw.__self__.standard_gamma(shape, size)
    return _moved(standard, np.zeros(np.shape(shape)), scale, size)


FAMILIES = {
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], _moved),
    **dict.fromkeys(
        ["exponential", "rayleigh"], lambda draw, scale=1.0, size=None: _moved(draw, 0, scale, size)
    ),
    "uniform": _uniform,
    "lognormal": _lognormal,
    "gamma": _gamma,
}
