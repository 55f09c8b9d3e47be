"""Values between the points of a grid, as weighted sums of their neighbours."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.frontend.array import asarray


def _gathered(values: Any, taps: Sequence[Sequence[tuple[Any, Any]]]) -> Any:
    """`taps` has, for each of the first axes, the places to read and their weights."""
    rest = (..., *[None] * (values.ndim - len(taps)))
    if len(taps) == 1:
        return sum(values[place] * weight[rest] for place, weight in taps[0])
    terms = []
    for corner in itertools.product(*taps):
        places, weights = zip(*corner)
        terms.append(values[places] * functools.reduce(operator.mul, weights)[rest])
    return sum(terms)


def segment(knots: Any, x: Any, side: Any = "right") -> Any:
    """The interval that a point is in, or the nearest."""
    return np.searchsorted(asarray(knots)[1:-1], x, side)


def rectilinear(axes: Sequence[Any], values: Any, points: Any, is_linear: bool) -> Any:
    """Multilinear or by the nearest point. The last axis of the points has their coordinates."""
    taps = []
    for k, knots in enumerate(map(asarray, axes)):
        i = segment(knots, x := asarray(points)[..., k])
        t = (x - knots[i]) / (knots[i + 1] - knots[i])
        nearest = [(i + (t > 0.5), np.where(np.isnan(t), np.nan, 1))]
        taps.append([(i, 1 - t), (i + 1, t)] if is_linear else nearest)
    return _gathered(asarray(values), taps)


def _cardinal(order: int, t: Any) -> list[Any]:
    """The B-splines on whole knots that are not 0 at t, which is between 0 and 1."""
    weights = [np.ones_like(t)]
    for k in range(1, order + 1):
        rising = [0, *[(t + (k - j - 1)) * w for j, w in enumerate(weights)]]
        falling = [*[(j + 1 - t) * w for j, w in enumerate(weights)], 0]
        weights = [(a + b) / k for a, b in zip(rising, falling)]
    return weights


def _folded(i: Any, n: Any, mode: str) -> Any:
    """The entry that a place beyond the ends repeats, by the modes of `np.pad`."""
    if mode in ("edge", "constant"):
        return np.clip(i, 0, n - 1)
    if mode == "wrap":
        return i % n
    period = 2 * n if mode == "symmetric" else np.maximum(2 * n - 2, 1)
    return np.minimum(i % period, period - (mode == "symmetric") - i % period)


def spline_at(coefficients: Any, coordinates: Sequence[Any], order: int, mode: str) -> Any:
    """A sum of B-splines that are centred on the entries of an array, and on those that pad it."""
    values, taps = asarray(coefficients), []
    for n, x in zip(values.shape, map(asarray, coordinates)):
        x = x + (order + 1) % 2 / 2
        first = np.where(abs(x) < 2.0**52, np.floor(x), 0).astype(int) - order // 2
        own = [(first + j, w) for j, w in enumerate(_cardinal(order, x - np.floor(x)))]
        if mode == "constant":
            own = [(i, np.where((i >= 0) & (i < n), w, 0)) for i, w in own]
        taps.append([(_folded(i, n, mode), w) for i, w in own])
    return _gathered(values, taps)


def piecewise_polynomial(c: Any, knots: Any, x: Any) -> Any:
    """`c[j, i]` is of the jth highest power of `x - knots[i]`. Its further axes follow x's."""
    c, knots, x = asarray(c), asarray(knots), asarray(x)
    i = segment(knots, x)
    t = (x - knots[i])[..., *[None] * (c.ndim - 2)]
    start = np.where(np.isnan(t), np.nan, c[0][i])
    return functools.reduce(lambda total, row: total * t + row[i], list(c)[1:], start)


def de_boor(knots: Any, c: Any, degree: int, x: Any) -> Any:
    """A sum of B-splines. Outside the base interval the nearest polynomial goes on."""
    knots, c, x = asarray(knots), asarray(c), asarray(x)
    inner = knots[degree : knots.size - degree]
    # An interval at either end may have no width.
    i = np.clip(segment(inner, x), segment(inner, inner[0]), segment(inner, inner[-1], "left"))
    rest = (..., *[None] * (c.ndim - 1))
    parts = [np.where(np.isnan(x)[rest], np.nan, c[i + j]) for j in range(degree + 1)]
    for k in range(1, degree + 1):
        ends = [(knots[i + j], knots[i + j + 1 + degree - k]) for j in range(k, degree + 1)]
        shares = [((x - low) / (high - low))[rest] for low, high in ends]
        parts = [(1 - t) * a + t * b for t, a, b in zip(shares, parts, parts[1:])]
    return parts[0]
