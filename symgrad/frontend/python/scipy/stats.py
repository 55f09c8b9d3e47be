"""The public methods of the distributions in `scipy.stats`.

SciPy's own pick out the valid points, and hand those to a private method that holds the formula.
These hand over all the points, and select afterwards. So the formulas that are read are SciPy's,
or those of a user's subclass, but for the few in `formulas`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sc
from scipy import stats

from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.options import refuse_given
from symgrad.frontend.python.scipy import formulas, multivariate  # noqa: F401
from symgrad.frontend.python.substitutes import stands_for

_GENERIC = "scipy.stats._distn_infrastructure"


def _public(name: str) -> Callable[..., Any]:
    kinds = [
        kind for kind in ("rv_continuous", "rv_discrete") if hasattr(getattr(stats, kind), name)
    ]
    return stands_for(*[f"scipy.stats.{kind}.{name}" for kind in kinds])


def _parameters(dist: Any, args: Any, kwds: Any) -> tuple[Any, Any, Any, Any]:
    """The shapes, `loc`, `scale`, and where all are valid."""
    shapes = (dist.shapes or "").replace(",", " ").split()
    names = [*shapes, "loc"] + ["scale"] * isinstance(dist, stats.rv_continuous)
    given = dict(zip(names, args), **kwds)
    if len(given) < len(args) + len(kwds) or not set(shapes) <= set(given.keys()) <= set(names):
        raise TypeError(f"The parameters of {dist.name} are {', '.join(names)}.")
    values = [np.asarray(given[name]) for name in shapes]
    loc, scale = np.asarray(given.get("loc", 0)), np.asarray(given.get("scale", 1))
    return values, loc, scale, np.logical_and(dist._argcheck(*values), scale > 0)


def _checked(value: Any, is_valid: Any) -> Any:
    """A factor, since a select would give bad parameters the slope 0."""
    return value * np.where(is_valid, np.float64(1), np.nan)


def _standard(x: Any, loc: Any, scale: Any) -> Any:
    return np.asarray((np.asarray(x) - loc) / scale, np.float64)


def _density(name: str, outside: float) -> None:
    @_public(name)
    def density(dist: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        with np.errstate(all="ignore"):
            shapes, loc, scale, is_valid = _parameters(dist, args, kwds)
            z = _standard(x, loc, scale)
            value = getattr(dist, "_" + name)(z, *shapes)
            value = value - np.log(scale) if outside else value / scale
            if isinstance(dist, stats.rv_discrete):
                low, high = dist._get_support(*shapes)
                is_inside = (z >= low) & (z <= high)
                if not hasattr(dist, "xk"):  # A sample's values need not be whole.
                    is_inside = is_inside & dist._nonzero(z, *shapes)
            elif type(dist) in _EVERYWHERE:
                return _checked(value, is_valid)
            else:
                is_inside = dist._support_mask(z, *shapes)
            value = np.where(is_inside, value, np.where(np.isnan(z), np.nan, outside))
            return _checked(value, is_valid)


#: The commonest of those whose formula serves for every number. Without a select it shows as it is.
_EVERYWHERE = tuple(
    type(own) for own in (stats.norm, stats.t, stats.cauchy, stats.laplace, stats.logistic)
)


def _tail(name: str, left: float, right: float) -> None:
    @_public(name)
    def tail(dist: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        with np.errstate(all="ignore"):
            shapes, loc, scale, is_valid = _parameters(dist, args, kwds)
            z = _standard(x, loc, scale)
            if type(dist) in _EVERYWHERE:
                # An infinite bound has no slope. With no select after it, `1 - cdf` is made stable.
                z = np.where(z == np.inf, np.inf, np.where(z == -np.inf, -np.inf, z))
                return getattr(dist, "_" + name)(_checked(z, is_valid), *shapes)[()]
            low, high = dist._get_support(*shapes)
            is_left = (
                (z < low) | (z == -np.inf) if isinstance(dist, stats.rv_discrete) else z <= low
            )
            value = np.where(is_left, left, getattr(dist, "_" + name)(z, *shapes))
            value = np.where(z < high, value, np.where(np.isnan(z), np.nan, right))
            return _checked(value, is_valid)


def _quantile(name: str, at_low: int) -> None:
    @_public(name)
    def quantile(dist: Any, q: Any, *args: Any, **kwds: Any) -> Any:
        with np.errstate(all="ignore"):
            shapes, loc, scale, is_valid = _parameters(dist, args, kwds)
            q = np.asarray(q, np.float64)
            low, high = dist._get_support(*shapes)
            low = low - 1 if isinstance(dist, stats.rv_discrete) else low
            z = getattr(dist, "_" + name)(np.where((q > 0) & (q < 1), q, 0.5), *shapes)
            z = np.where(q == at_low, low, np.where(q == 1 - at_low, high, z))
            return _checked(z * scale + loc, is_valid & (q >= 0) & (q <= 1))


for _name, _outside in {"pdf": 0.0, "logpdf": -np.inf, "pmf": 0.0, "logpmf": -np.inf}.items():
    _density(_name, _outside)
_tail("cdf", 0.0, 1.0)
_tail("sf", 1.0, 0.0)
_tail("logcdf", -np.inf, 0.0)
_tail("logsf", 0.0, -np.inf)
_quantile("ppf", 0)
_quantile("isf", 1)


@_public("stats")
def _moments(dist: Any, *args: Any, moments: str = "mv", **kwds: Any) -> Any:
    with np.errstate(all="ignore"):
        shapes, loc, scale, is_valid = _parameters(dist, args, kwds)
        own = (
            dist._stats(*shapes, moments=moments)
            if dist._stats_has_moments
            else dist._stats(*shapes)
        )
        known = dict(zip("mvsk", own))
        missing = [k for k, key in enumerate("mvsk", 1) if key in moments and known[key] is None]
        raw = [dist._munp(k + 1, *shapes) for k in range(max(missing, default=0))]
        for k in missing:
            known["mvsk"[k - 1]] = _standardised(k, *raw[:k])
        factors = {"m": scale, "v": scale * scale, "s": 1, "k": 1}
        found = [known[key] * factors[key] + loc * (key == "m") for key in "mvsk" if key in moments]
        found = [_checked(value, is_valid) for value in found]
        return found[0] if len(found) == 1 else tuple(found)


def _standardised(order: int, m: Any, *raw: Any) -> Any:
    """The mean, the variance, the skewness or the excess kurtosis, from the moments about 0."""
    if order <= 2:
        return m if order == 1 else np.where(np.isinf(m), np.inf, raw[0] - m * m)
    variance = raw[0] - m * m
    third = raw[1] - m * (3 * variance + m * m)
    if order == 3:
        return third / variance**1.5
    return (raw[2] - m * (4 * third + m * (6 * variance + m * m))) / variance**2 - 3


@_public("moment")
def _moment(dist: Any, order: int, *args: Any, **kwds: Any) -> Any:
    refuse_given("moment", **{"an order above 4": order > 4})
    if not order:
        return _checked(1.0, _parameters(dist, args, kwds)[3])
    found = dist.stats(*args, moments="mvsk"[:order], **kwds)
    m, v, s, k = (*(found if order > 1 else [found]), 0, 0, 0)[:4]
    central = [1, 0, v, s * v**1.5, (k + 3) * v * v]
    return sum([math.comb(order, j) * central[j] * m ** (order - j) for j in range(order + 1)])


@_public("entropy")
def _entropy(dist: Any, *args: Any, **kwds: Any) -> Any:
    shapes, _, scale, is_valid = _parameters(dist, args, kwds)
    is_scalar = all([shape.ndim == 0 for shape in shapes])
    value = dist._entropy(*shapes) if is_scalar else np.vectorize(dist._entropy)(*shapes)
    return _checked(value + np.log(scale), is_valid)


@_public("support")
def _support(dist: Any, *args: Any, **kwds: Any) -> Any:
    shapes, loc, scale, is_valid = _parameters(dist, args, kwds)
    return tuple([_checked(end * scale + loc, is_valid) for end in dist._get_support(*shapes)])


@_public("interval")
def _interval(dist: Any, confidence: Any, *args: Any, **kwds: Any) -> Any:
    share = np.asarray(confidence)
    if np.any((share < 0) | (share > 1)):
        raise ValueError("The confidence must be between 0 and 1.")
    return dist.ppf((1 - share) / 2, *args, **kwds), dist.ppf((1 + share) / 2, *args, **kwds)


@_public("nnlf")
def _nnlf(dist: Any, theta: Any, x: Any) -> Any:
    total = -np.sum(getattr(dist, "logpdf" if hasattr(dist, "logpdf") else "logpmf")(x, *theta), 0)
    return np.where(_parameters(dist, list(theta), {})[3], total, np.inf)[()]


_public("mean")(lambda dist, *args, **kwds: dist.stats(*args, moments="m", **kwds))
_public("var")(lambda dist, *args, **kwds: dist.stats(*args, moments="v", **kwds))
_public("std")(lambda dist, *args, **kwds: np.sqrt(dist.var(*args, **kwds)))
_public("median")(lambda dist, *args, **kwds: dist.ppf(0.5, *args, **kwds))


@stands_for(f"{_GENERIC}.rv_generic.__call__", f"{_GENERIC}.rv_generic.freeze")
class _Frozen(StandIn):
    def __init__(self, dist: Any, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds
        self.a, self.b = dist._get_support(*_parameters(dist, args, kwds)[0])

    def stats(self, moments: str = "mv") -> Any:
        return self.dist.stats(*self.args, moments=moments, **self.kwds)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self.dist.rvs(*self.args, size=size, random_state=random_state, **self.kwds)

    def expect(self, func: Any = None, lb: Any = None, ub: Any = None, **kwds: Any) -> Any:
        shapes, loc, scale, _ = _parameters(self.dist, self.args, self.kwds)
        scales = {"scale": scale} if isinstance(self.dist, stats.rv_continuous) else {}
        return self.dist.expect(func, tuple(shapes), loc, lb=lb, ub=ub, **scales, **kwds)


def _forward(name: str) -> None:
    """For SciPy's own frozen distributions too, whose parameters are numbers."""

    @stands_for(*[f"{_GENERIC}.rv_{kind}_frozen.{name}" for kind in ("continuous", "discrete")])
    def method(own: Any, *args: Any, **kwds: Any) -> Any:
        return getattr(own.dist, name)(*args, *kwds.values(), *own.args, **own.kwds)

    setattr(_Frozen, name, method)


_FORWARDED = """pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf interval
mean var std median moment entropy support"""
for _name in _FORWARDED.split():
    _forward(_name)


@stands_for("scipy.stats.boxcox_llf")
def _boxcox_llf(
    lmb: Any, data: Any, *, axis: Any = 0, keepdims: bool = False, nan_policy: str = "propagate"
) -> Any:
    """SciPy's is a difference of two logarithms that are infinite at 0."""
    data = np.asarray(data)
    if nan_policy not in ("propagate", "omit") and np.any(np.isnan(data)):
        raise ValueError("The input contains nan values")
    used = ~np.isnan(data) if nan_policy == "omit" else np.ones_like(data, bool)
    logs = np.log(np.where(used, data, 1))

    def mean(values: Any) -> Any:
        total = np.sum(np.where(used, values, 0), axis, keepdims=True)
        return total / np.sum(used, axis, keepdims=True)

    # Any scale comes out of the variance. With this one no power overflows.
    sign = np.where(lmb > 0, 1, -1)
    scale = sign * np.max(np.where(used, sign * logs, -np.inf), axis, keepdims=True)
    offsets = logs - stop_gradient(scale)
    powers = offsets * sc.exprel(lmb * offsets)
    terms = lmb * offsets - logs - np.log(mean((powers - mean(powers)) ** 2)) / 2
    return np.sum(np.where(used, terms, 0), axis, keepdims=keepdims)


@stands_for("scipy.stats.rankdata")
def _rankdata(
    a: Any, method: str = "average", *, axis: Any = None, nan_policy: str = "propagate"
) -> Any:
    a = stop_gradient(np.asarray(a))
    if axis is not None and a.ndim > 1:
        rows = np.moveaxis(a, axis, -1)
        ranks = [
            _rankdata(x, method, nan_policy=nan_policy) for x in rows.reshape(-1, a.shape[axis])
        ]
        return np.moveaxis(np.reshape(ranks, rows.shape), -1, axis)
    kind, a = stats.rankdata([0.0], method, nan_policy=nan_policy).dtype, np.ravel(a)
    ordered = np.sort(a)
    low, high = np.searchsorted(ordered, a) + 1, np.searchsorted(ordered, a, side="right")
    if method == "ordinal":
        low = high = np.argsort(np.argsort(a, kind="stable")) + 1
    elif method == "dense":
        low = high = np.cumsum(np.append(True, ordered[1:] != ordered[:-1]))[high - 1]
    ranks = (low + high) / 2 if method == "average" else high if method == "max" else low
    if np.isnan(a).any():
        if nan_policy == "raise":
            raise ValueError("The input contains nan values")
        return np.where(np.isnan(a) | (nan_policy != "omit"), np.nan, ranks)
    return ranks.astype(kind)
