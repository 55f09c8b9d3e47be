"""Linear filters: sums over windows, and recurrences."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from symgrad.frontend.array import asarray
from symgrad.frontend.scan import scan


def correlated(a: Any, weights: Any, widths: Any, mode: Any = "constant", fill: Any = 0) -> Any:
    """The weighted sum of each window of the array, once that is padded as by `np.pad`."""
    a, weights = asarray(a) * 1, asarray(weights)
    a = a if a.dtype.kind != "i" or weights.dtype.kind == "i" else a.astype(float)
    padded = np.pad(a, widths, mode, **{"constant_values": fill} if mode == "constant" else {})
    windows = sliding_window_view(padded, weights.shape)
    return np.sum(windows * weights, axis=tuple(range(-a.ndim, 0)))


def recurrence(b: Any, a: Any, x: Any, delays: Any) -> tuple[Any, Any]:
    """The output along the first axis, and the last delays, in the transposed direct form II.

    `b` and `a` are one longer than the first axis of the delays, and `a[0]` is 1.
    """
    x, delays = asarray(x), asarray(delays)
    b, a = (asarray(own).reshape(-1, *[1] * (x.ndim - 1)) for own in (b, a))

    def step(state: Any, sample: Any) -> Any:
        output = b[0] * sample + state[0]
        moved = np.concatenate([state[1:], np.zeros_like(state[:1])])
        return moved + b[1:] * sample - a[1:] * output, output

    last, outputs = scan(step, delays.astype(np.result_type(b, a, x, delays, 1.0)), x)
    return outputs, last
