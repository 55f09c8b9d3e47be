"""pandas' statistics on plain arrays, without their NaN. This is read, like the user's code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _running(accumulate: Any, neutral: float) -> Callable[..., Any]:
    def running(x: Any, axis: int) -> Any:
        if x.dtype.kind != "f":
            return accumulate(x, axis)
        return np.where(np.isnan(x), np.nan, accumulate(np.where(np.isnan(x), neutral, x), axis))

    return running


def _shape(x: Any, axis: Any, order: int) -> Any:
    """The unbiased skewness or excess kurtosis. That of a constant depends on pandas' version."""
    n = np.sum(~np.isnan(x), axis) * 1.0
    z = np.where(np.isnan(x), 0, x - np.nanmean(x, axis, keepdims=True))
    moment = np.sum(z**order, axis) / (np.sum(z * z, axis) / (n - 1)) ** (order / 2)
    value = moment * n / ((n - 1) * (n - 2))
    value = value if order == 3 else (value * (n + 1) - 3 * (n - 1) ** 2 / (n - 2)) / (n - 3)
    is_flat = np.nanmax(x, axis) == np.nanmin(x, axis)
    flat = sys.modules["pandas"].Series(np.ones(4)).skew()
    return np.where(n < order, np.nan, np.where(is_flat, flat, value))[()]


#: Along an axis.
REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "median", "max", "min")},
    "var": lambda x, axis, ddof=1: np.nanvar(x, axis, ddof=ddof),
    "std": lambda x, axis, ddof=1: np.nanstd(x, axis, ddof=ddof),
    "skew": lambda x, axis: _shape(x, axis, 3),
    "kurt": lambda x, axis: _shape(x, axis, 4),
    "quantile": lambda x, axis, q=0.5: np.nanquantile(x, q, axis),
    "count": lambda x, axis: np.sum(~np.isnan(x), axis),
    "any": lambda x, axis: np.any((x != 0) & ~np.isnan(x), axis),
    "all": lambda x, axis: np.all(x != 0, axis),
    "cumsum": _running(np.cumsum, 0),
    "cumprod": _running(np.cumprod, 1),
    "cummax": _running(np.maximum.accumulate, -np.inf),
    "cummin": _running(np.minimum.accumulate, np.inf),
}


def covariance(x: Any, y: Any, is_scaled: bool, ddof: int = 1, min_periods: Any = None) -> Any:
    """Along the first axis, over the pairs that are complete."""
    is_gap = np.isnan(x) | np.isnan(y)
    x, y = np.where(is_gap, np.nan, x), np.where(is_gap, np.nan, y)
    is_flat = (np.nanmax(x, 0) == np.nanmin(x, 0)) | (np.nanmax(y, 0) == np.nanmin(y, 0))
    x, y = np.where(is_gap, 0, x - np.nanmean(x, 0)), np.where(is_gap, 0, y - np.nanmean(y, 0))
    count = np.sum(~is_gap, 0)
    divisor = np.sqrt(np.sum(x * x, 0)) * np.sqrt(np.sum(y * y, 0)) if is_scaled else count - ddof
    is_known = (divisor > 0) & (count >= (min_periods or 1)) & ~(is_flat & is_scaled)
    return np.where(is_known, np.sum(x * y, 0) / divisor, np.nan)[()]


def covariances(x: Any, is_scaled: bool, min_periods: Any = None) -> Any:
    """Of a table's columns. Where pandas goes pair by pair, it leaves out infinities too."""
    x = np.where(np.isinf(x) & (is_scaled | np.any(np.isnan(x))), np.nan, x)
    return covariance(x[:, :, None], x[:, None], is_scaled, 1, min_periods)


def expanding(x: Any, name: str, ddof: int = 1) -> Any:
    """A reduction of each start of a column, in linear time."""
    is_known = np.isfinite(x)
    if name in ("max", "min"):
        sign = 1 if name == "max" else -1
        return sign * np.maximum.accumulate(np.where(is_known, sign * x, -np.inf))
    count, total = np.cumsum(is_known), np.cumsum(np.where(is_known, x, 0))
    mean = total / np.maximum(count, 1)
    if name in ("sum", "mean"):
        return total if name == "sum" else mean
    # Welford's terms, none of which is negative.
    terms = (x - np.roll(mean, 1)) ** 2 * (count - 1) / count
    variance = np.cumsum(np.where(is_known & (count > 1), terms, 0)) / (count - ddof)
    return variance if name == "var" else np.sqrt(variance)


def weighted_mean(
    x: Any, com: Any = None, span: Any = None, halflife: Any = None, alpha: Any = None,
    min_periods: Any = 0, adjust: bool = True, ignore_na: bool = False,
) -> Any:  # fmt: skip
    """`ewm(...).mean()` along the first axis."""
    if alpha is None and halflife is None:
        alpha = 2 / (span + 1) if com is None else 1 / (1 + com)
    elif alpha is None:
        alpha = -np.expm1(-np.log(2) / halflife)
    if not 0 < alpha <= 1:
        raise ValueError("com, span, halflife or alpha is out of its range.")
    is_known, means = np.isfinite(x), []
    counts, mean, past = np.cumsum(is_known, 0), np.zeros(x.shape[1:]), np.zeros(x.shape[1:])
    for value, is_new in zip(x, is_known):
        past = np.where(is_new | (not ignore_na), past * (1 - alpha), past)
        own = 1.0 if adjust else alpha
        mean = np.where(is_new, mean + (value - mean) * (own / (past + own)), mean)
        past = np.where(is_new, past + own if adjust else 1.0, past)
        means.append(mean)
    return np.where(counts >= max(min_periods or 1, 1), np.array(means), np.nan)


def between(known: Any, at: Any) -> Any:
    """At positions that are fractions, or NaN."""
    low, high = np.nan_to_num([np.floor(at), np.ceil(at)]).astype(int)
    inner = known[low] + (at - low) * (known[high] - known[low])
    return np.where(np.isnan(at), np.nan, np.where(low == high, known[low], inner))
