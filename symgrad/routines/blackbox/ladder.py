"""Samples of a function at x ± h, for steps h on a geometric ladder, and the slopes that they give.

A *window* is a few neighbouring rungs. The polynomial through them gives a slope, and the one
without the lowest rung has to predict that rung and all below it. Its misfit estimates the error,
from truncation and from noise alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Function: TypeAlias = Callable[[float], np.ndarray]

#: The first step, as a share of |x|. Each rung is e times the one below: with a simple ratio,
#: rounded results would fit a line by chance.
FIRST = 3e-5
#: The least step around 0.
LEAST = 1e-40
#: A relative error that is no accident.
FAIR = 3e-6
EPSILON = 2.0**-53


class Fits(NamedTuple):
    """What windows say. Each field has a row for each window, and a column for each output."""

    slope: np.ndarray
    error: np.ndarray
    #: The error over the secants of the lowest rung. It is infinite where that has not moved.
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def best(self, score: np.ndarray, among: np.ndarray | bool = True) -> Fits:
        """For each output, the window of least score. With none, the error is infinite."""
        ranked = np.where(among & np.isfinite(self.error), np.minimum(score, 1e308), np.inf)
        at = ranked.argmin(0), np.arange(ranked.shape[1])
        slope, error, share, low, high = (field[at] for field in self)
        is_found = ranked[at] < np.inf
        error, share = np.where(is_found, [error, share], np.inf)
        return Fits(slope, error, share, low, high)

    def trusted(self) -> Fits:
        """Without the windows that have had to predict one rung only, and may fit noise by luck."""
        is_lucky = (self.low == self.low[0]) & (self.share > FAIR) & ~self.is_flat
        error, share = np.where(is_lucky, np.inf, [self.error, self.share])
        return self._replace(error=error, share=share)

    def agrees(self, other: Fits) -> np.ndarray:
        return abs(self.slope - other.slope) <= 10 * (self.error + other.error)

    @property
    def is_flat(self) -> np.ndarray:
        return (self.share == np.inf) & (self.error < np.inf)


class Ladder:
    """The samples so far. Rung 0 is the first step."""

    def __init__(self, function: Function, x: float, swing: Callable[[], np.ndarray]) -> None:
        self.function, self.x, self.centre, self.swing = function, x, function(x), swing
        self.rounding = EPSILON * abs(self.centre)
        self._first = math.log(FIRST) + math.log(abs(x) or 1)
        self.bottom = self.rung(max(2 * math.ulp(x), 1e-307) if x else LEAST) + 1
        self.unit, self.reach = (self.rung(step * max(abs(x), 1)) for step in (FIRST, 0.5))
        #: By rung: the step, and the rise of each output to the right and to the left.
        self.samples: dict[int, tuple[float, np.ndarray]] = {}
        self._fits: dict[int, Fits] = {}

    def rung(self, step: float) -> int:
        return round(math.log(step) - self._first)

    def step(self, rung: Any) -> Any:
        """One that x can be moved by exactly, in both directions."""
        size = abs(self.x)
        return size + np.exp(np.minimum(self._first + rung, 700)) - size

    def add(self, rungs: Iterable[int]) -> bool:
        """Whether any of them is new."""
        new = sorted({int(rung) for rung in rungs if rung >= self.bottom} - self.samples.keys())
        for rung in new:
            step = self.step(rung)
            ends = [self.function(self.x + step), self.function(self.x - step)]
            self.samples[rung] = step, np.array(ends) - self.centre
            self._fits.clear()
        return bool(new)

    def rises(self, rung: int) -> np.ndarray:
        """The larger of the two sides. NaN only if both are."""
        return np.fmax(*abs(self.samples[rung][1]))

    def table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The rungs from the lowest, their steps, and the rises to the right and to the left."""
        rungs = sorted(self.samples)
        steps, rises = (np.array(part) for part in zip(*map(self.samples.__getitem__, rungs)))
        return np.array(rungs), steps, rises[:, 0], rises[:, 1]

    def steepest(self) -> np.ndarray:
        """The steepest secant of each output."""
        return np.fmax.reduce([self.rises(rung) / own[0] for rung, own in self.samples.items()])

    def fits(self, side: int = 0) -> Fits:
        """Of windows on both sides of x, or only to its right (1) or left (-1)."""
        if side not in self._fits:
            rungs, steps, right, left = self.table()
            own = right if side > 0 else -left
            parts = [own] if side else [(right - left) / 2, (right + left) / 2]
            widths = range(2 + abs(side), min(len(rungs), 4 + abs(side)) + 1)
            each = [_windows(rungs, steps, parts, width, self.rounding) for width in widths]
            self._fits[side] = Fits(*map(np.concatenate, zip(*each)))
        return self._fits[side]


def _windows(
    rungs: np.ndarray, steps: np.ndarray, parts: list[np.ndarray], width: int, noise: np.ndarray
) -> Fits:
    """`parts` has the rises to one side, or their odd and their even part."""
    members = np.arange(len(steps) - width + 1)[:, None] + np.arange(width)
    lowest, degree = members[:, 0], len(parts)
    shares = np.minimum(steps / steps[members[:, -1:]], 1)  # of each window's largest step
    own = np.take_along_axis(shares, members, 1)
    is_below = np.arange(len(steps)) <= lowest[:, None]
    misfit = np.zeros((len(members), len(noise)))
    for power, part in enumerate(parts, 1):
        weights = _lagrange(own[:, 1:] ** degree, shares**degree)
        weights *= (shares[:, :, None] / own[:, None, 1:]) ** power
        misses = abs(weights @ part[members[:, 1:]] - part)
        misfit = np.maximum(misfit, np.where(is_below[:, :, None], misses, 0).max(1))
    secants = [part[members] / steps[members][:, :, None] for part in parts]
    slope = (_lagrange(own**degree, 0 * own[:, :1]) @ secants[0])[:, 0]
    error = (misfit + noise) / steps[lowest][:, None]
    error = np.where(np.isfinite(slope + error), error, np.inf)
    share = error / np.abs(secants)[:, :, 0].sum(0)
    ends = [np.broadcast_to(rungs[members[:, k]][:, None], slope.shape) for k in (0, -1)]
    is_flat = ~(share < np.inf)
    return Fits(np.where(is_flat, 0, slope), error, np.where(is_flat, np.inf, share), *ends)


def _lagrange(nodes: np.ndarray, at: np.ndarray) -> np.ndarray:
    """For each row of nodes, the weight of each node at each place."""
    is_other = ~np.eye(nodes.shape[1], dtype=bool)
    gaps = nodes[:, None, :, None] - nodes[:, None, None, :]
    return np.where(is_other, (at[:, :, None, None] - nodes[:, None, None, :]) / gaps, 1).prod(3)
