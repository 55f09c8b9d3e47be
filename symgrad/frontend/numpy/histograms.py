"""Counting in bins. Derivatives go through the weights and the widths."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from symgrad.base.errors import UnsupportedError
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.elementwise import elementwise
from symgrad.functions import make
from symgrad.graph.fitting import Fit


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = asarray(bins)
    is_falling = np.any(edges[-1:] < edges[:1])
    place = np.searchsorted(
        np.where(is_falling, edges[::-1], edges), x, "left" if right else "right"
    )
    return np.where(is_falling, edges.size - place, place)


@implements(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError(
            f"With bins={bins!r} their number would depend on the data. Give it."
        )
    if asarray(bins).ndim:
        edges = asarray(bins)
    else:
        low, high = map(
            asarray, (np.min(asarray(a)), np.max(asarray(a))) if range is None else range
        )
        margin = np.where(low == high, 0.5, 0)
        low, high, k = low - margin, high + margin, np.arange(bins + 1, like=margin)
        # To NumPy's last bit, since data often lies on an edge.
        steps = elementwise("np.histogram", partial(make, "rounded"), k * ((high - low) / bins))
        edges = np.where(k == bins, high, Array(steps) + low)
    fit = Fit("np.histogram", as_node(edges))
    fit.need(as_node(np.all(edges[:-1] <= edges[1:])), "the edges must be numbers that increase")
    return Array(fit.checked(as_node(edges)))


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values, edges = asarray(a).ravel(), _edges(a, bins, range)
    # What is outside goes to a bin at either end, and the last edge belongs to the bin before it.
    place = np.where(values == edges[-1], edges.size - 1, np.searchsorted(edges, values, "right"))
    masses = None if weights is None else asarray(weights).ravel()
    counts = np.bincount(place, masses, minlength=edges.size + 1)[1:-1]
    return counts / np.diff(edges) / np.sum(counts) if density else counts, edges
