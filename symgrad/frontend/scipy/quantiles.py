"""The loops of distributions that have no closed form for a tail or a quantile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.frontend.array import asarray
from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.scan import while_loop
from symgrad.frontend.solvers.implicit import as_root


def _between(low: Any, high: Any) -> Any:
    """The middle, or a stride towards an infinite end."""
    up, down = low + 1 + 3 * abs(low), high - 1 - 3 * abs(high)
    finite = np.where(high == np.inf, up, np.where(low == -np.inf, down, low / 2 + high / 2))
    return np.where((low == -np.inf) & (high == np.inf), 0, finite)


def _bisected(excess: Callable[[Any], Any], low: Any, high: Any, rounded: Any) -> Any:
    """The least point above `low` where a rising function is not negative."""

    def is_open(ends: Any) -> Any:
        middle = rounded(_between(*ends))
        return (ends[0] < middle) & (middle < ends[1])

    def step(ends: Any) -> Any:
        value = excess(middle := rounded(_between(*ends)))
        middle = np.where(np.isnan(value), np.nan, middle)
        is_low, is_high = is_open(ends) & (value < 0), is_open(ends) & ~(value < 0)
        return np.where(is_low, middle, ends[0]), np.where(is_high, middle, ends[1])

    first = stop_gradient((asarray(low), asarray(high)))
    return stop_gradient(while_loop(lambda ends: np.any(is_open(ends)), step, first)[1])


def root(excess: Callable[[Any], Any], low: Any, high: Any) -> Any:
    return as_root(excess, _bisected(excess, low, high, np.positive), np.inf)


def least_whole(excess: Callable[[Any], Any], low: Any, high: Any) -> Any:
    return _bisected(excess, low - 1, high, np.floor)


def summed(term: Callable[[Any], Any], first: Any, last: Any) -> Any:
    """Over the whole numbers between two arrays of one shape, both ends included."""
    first, last = stop_gradient((asarray(first), asarray(last)))

    def step(state: Any) -> Any:
        count, total = state
        return count + 1, total + np.where(first + count <= last, term(first + count), 0)

    longest = np.max(np.where(last - first < np.inf, last - first, 0), initial=0)
    return while_loop(lambda state: state[0] <= longest, step, (0, 0 * np.sign(last)))[1]
