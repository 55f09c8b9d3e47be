"""The interpolators of `scipy.interpolate`.

SciPy's own objects are evaluated at symbolic points by the methods of the stand-ins, which hold
what theirs do under the same names.
"""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from scipy import interpolate, linalg, optimize

from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.options import refuse, refuse_given, settled
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy import grids


def _column(vector: Any, like: Any, skipped: int = 1) -> Any:
    """With an axis of length 1 for each of the other's after its first ones."""
    return np.asarray(vector)[..., *[None] * (like.ndim - skipped)]


def _placed(value: Any, x: Any, axis: int) -> Any:
    """With the axes of the points, which lead, where the data had its own."""
    if not axis:
        return value
    return np.moveaxis(value, list(range(x.ndim)), list(range(axis, axis + x.ndim)))


def _evaluated(own: Any, formula: Any, x: Any, low: Any, high: Any, extrapolate: Any) -> Any:
    x, how = np.asarray(x, float), own.extrapolate if extrapolate is None else extrapolate
    value = np.asarray(formula(low + (x - low) % (high - low) if how == "periodic" else x))
    if not how:
        value = value * _column(np.where((x >= low) & (x <= high), 1, np.nan), value, x.ndim)
    return _placed(value, x, own.axis)


def _data(x: Any, y: Any, axis: int) -> tuple[Any, Any, int]:
    x, y = np.asarray(x, float), np.asarray(y) * 1.0
    if x.ndim != 1 or len(x) < 2 or len(x) != y.shape[axis]:
        raise ValueError(
            "x must be a vector of two or more points, as long as y is along the axis."
        )
    if not (np.all(np.diff(x) > 0) and np.all(np.isfinite(x)) and np.all(np.isfinite(y))):
        raise ValueError("x must increase strictly, and x and y must be finite.")
    return x, np.moveaxis(y, axis, 0), axis % y.ndim


class _Pieces(StandIn):
    def __init__(self, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = True if extrapolate is None else extrapolate

    @stands_for("scipy.interpolate.PPoly.__call__")
    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        c, knots = _Pieces.derivative(self, nu).c, self.x
        refuse_given(
            "PPoly",
            **{"falling breakpoints": type(self) is not _Pieces and bool(knots[0] > knots[-1])},
        )
        formula = lambda at: grids.piecewise_polynomial(c, knots, at)
        return _evaluated(self, formula, x, knots[0], knots[-1], extrapolate)

    def derivative(self, nu: int = 1) -> Any:
        if nu < 0:
            return self.antiderivative(-nu)
        factors = [float(math.perm(k, nu)) for k in range(len(self.c) - 1, nu - 1, -1)]
        c = self.c[: len(factors)] * _column(factors, self.c) if factors else self.c[:1] * 0
        return _Pieces(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Any:
        if nu <= 0:
            return _Pieces.derivative(self, -nu)
        powers = _column(np.arange(len(self.c), 0, -1), self.c)
        c, widths = self.c / powers, _column(np.diff(self.x), self.c, 2)
        areas = np.polyval(c, widths) * widths
        starts = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], axis=0)])
        how = self.extrapolate != "periodic" and self.extrapolate
        return _Pieces(np.concatenate([c, starts[None]]), self.x, how, self.axis).antiderivative(
            nu - 1
        )

    @stands_for("scipy.interpolate.PPoly.integrate")
    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        how, area = (
            self.extrapolate if extrapolate is None else extrapolate,
            _Pieces.antiderivative(self),
        )
        if how != "periodic":
            return area(b, 0, how) - area(a, 0, how)
        turns = [(end - self.x[0]) // (self.x[-1] - self.x[0]) for end in (a, b)]
        return area(b, 0, how) - area(a, 0, how) + (turns[1] - turns[0]) * area(self.x[-1])


def _hermite(x: Any, y: Any, slopes: Any, axis: int, extrapolate: Any) -> _Pieces:
    h = _column(np.diff(x), y)
    chords, first, last = np.diff(y, axis=0) / h, slopes[:-1], slopes[1:]
    c = [(first + last - 2 * chords) / h**2, (3 * chords - 2 * first - last) / h, first, y[:-1]]
    return _Pieces(np.stack(c), x, extrapolate, axis)


@stands_for("scipy.interpolate.CubicHermiteSpline")
def _cubic_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    x, y, axis = _data(x, y, axis)
    return _hermite(x, y, np.moveaxis(np.asarray(dydx), axis, 0), axis, extrapolate)


@stands_for("scipy.interpolate.PchipInterpolator")
def _pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    x, y, axis = _data(x, y, axis)
    h = _column(np.diff(x), y)
    m = np.diff(y, axis=0) / h
    if len(x) == 2:
        return _hermite(x, y, np.concatenate([m, m]), axis, extrapolate)

    def at_an_end(k: int, j: int) -> Any:
        slope = m[k] + h[k] * (m[k] - m[j]) / (h[k] + h[j])
        is_steep = (np.sign(m[k]) != np.sign(m[j])) & (abs(slope) > 3 * abs(m[k]))
        return np.where(np.sign(slope) != np.sign(m[k]), 0, np.where(is_steep, 3 * m[k], slope))[
            None
        ]

    left, right = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    harmonic = (left + right) / (left / m[:-1] + right / m[1:])
    inner = np.where(np.sign(m[:-1]) * np.sign(m[1:]) > 0, harmonic, 0)
    slopes = np.concatenate([at_an_end(0, 1), inner, at_an_end(-1, -2)])
    return _hermite(x, y, slopes, axis, extrapolate)


@stands_for("scipy.interpolate.Akima1DInterpolator")
def _akima(x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None) -> Any:
    refuse_given("Akima1DInterpolator", **{f"method={method!r}": method not in ("akima", "makima")})
    x, y, axis = _data(x, y, axis)
    m = np.diff(y, axis=0) / _column(np.diff(x), y)
    m = np.concatenate([m, m, m]) if len(x) == 2 else m
    for _ in range(2 if len(x) > 2 else 1):  # The slopes of the chords go on in a line.
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    bends = abs(m[1:] - m[:-1]) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    both = bends[:-2] + bends[2:]
    weighted = m[1:-2] + (m[2:-1] - m[1:-2]) * bends[:-2] / both
    slopes = np.where(both > 1e-9 * np.max(both), weighted, (m[:-3] + m[3:]) / 2)
    return _hermite(x, y, slopes, axis, extrapolate or False)


def _end_equation(condition: Any, h: Any, m: Any, sign: int, is_parabola: bool) -> Any:
    """The factors of the slopes at an end and beside it, and their sum. h and m start there."""
    named = {"natural": (2, 0.0), "clamped": (1, 0.0)}
    if isinstance(condition, str) and condition == "not-a-knot":
        if len(h) == 1 or is_parabola:
            return (1.0, 0.0, m[0]) if len(h) == 1 else (1.0, 1.0, 2 * m[0])
        both = h[0] + h[1]
        return h[1], both, ((h[0] + 2 * both) * h[1] * m[0] + h[0] ** 2 * m[1]) / both
    order, value = named.get(condition, (0, 0)) if isinstance(condition, str) else condition
    if order not in (1, 2):
        raise ValueError(
            "An end takes not-a-knot, natural, clamped, or an order 1 or 2 and a value."
        )
    value = np.asarray(value) + np.zeros_like(m[0])
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * m[0] - sign * h[0] * value / 2)


@stands_for("scipy.interpolate.CubicSpline")
def _cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    x, y, axis = _data(x, y, axis)
    h = np.diff(x)
    m = np.diff(y, axis=0) / _column(h, y)
    # The second derivatives agree where the slopes s around a knot have
    # after * s[-1] + 2 * (before + after) * s[0] + before * s[1] == side.
    before, after = np.roll(h, 1), h
    side = 3 * (_column(after, y) * np.roll(m, 1, axis=0) + _column(before, y) * m)
    if isinstance(bc_type, str) and bc_type == "periodic":
        if not np.allclose(y[0], y[-1], rtol=1e-15, atol=1e-15):
            raise ValueError("A periodic spline must end at the value at which it starts.")
        unit = np.eye(len(h))
        matrix = (
            after * np.roll(unit, 1, 1)
            + 2 * (before + after) * unit
            + before * np.roll(unit, -1, 1)
        )
        slopes = np.linalg.solve(matrix.T, side.reshape(len(h), -1)).reshape(side.shape)
        how = "periodic" if extrapolate is None else extrapolate
        return _hermite(x, y, np.concatenate([slopes, slopes[:1]]), axis, how)
    start, end = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_parabola = len(x) == 3 and all(
        [isinstance(own, str) and own == "not-a-knot" for own in (start, end)]
    )
    first = _end_equation(start, h, m, 1, is_parabola)
    last = _end_equation(end, h[::-1], m[::-1], -1, is_parabola)
    bands = [
        np.hstack([0.0, first[1], before[1:]]),
        np.hstack([first[0], 2 * (before + after)[1:], last[0]]),
        np.hstack([after[1:], last[1], 0.0]),
    ]
    side = np.concatenate([np.asarray(first[2])[None], side[1:], np.asarray(last[2])[None]])
    slopes = linalg.solve_banded((1, 1), np.stack(bands), side.reshape(len(x), -1))
    return _hermite(x, y, slopes.reshape(y.shape), axis, extrapolate)


@stands_for("scipy.interpolate.BSpline")
class _Basis(StandIn):
    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c = np.asarray(t, float), np.moveaxis(np.asarray(c) * 1.0, axis, 0)
        self.k, self.extrapolate, self.axis = k, extrapolate, axis % self.c.ndim
        if (
            len(self.t) < 2 * k + 2
            or len(self.c) < len(self.t) - k - 1
            or not np.all(np.diff(self.t) >= 0)
        ):
            raise ValueError(
                "It takes 2*k + 2 or more knots in order, and all but k + 1 as many coefficients."
            )

    @stands_for("scipy.interpolate.BSpline.__call__")
    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        t, c, k = _differentiated(self.t, self.c, self.k, nu)
        return _evaluated(
            self, lambda at: grids.de_boor(t, c, k, at), x, t[k], t[-k - 1], extrapolate
        )

    def _with(self, t: Any, c: Any, k: int, extrapolate: Any) -> Any:
        return _Basis(t, np.moveaxis(c, 0, self.axis), k, extrapolate, self.axis)

    def derivative(self, nu: int = 1) -> Any:
        return self._with(*_differentiated(self.t, self.c, self.k, nu), self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Any:
        t, c, k = self.t, self.c, self.k
        for _ in range(nu):
            areas = c[: len(t) - k - 1] * _column(t[k + 1 :] - t[: -k - 1], c) / (k + 1)
            c = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas, axis=0)])
            t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
        return self._with(t, c, k, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        how = self.extrapolate if extrapolate is None else extrapolate
        refuse_given("BSpline.integrate", **{"a periodic spline": how == "periodic"})
        ends = np.array([a, b]) if how else np.clip([a, b], self.t[self.k], self.t[-self.k - 1])
        return self.antiderivative()(ends[1], 0, True) - self.antiderivative()(ends[0], 0, True)


def _differentiated(t: Any, c: Any, k: int, nu: int) -> tuple[Any, Any, int]:
    c = c[: len(t) - k - 1]
    for _ in range(min(nu, k)):
        widths = _column(t[k + 1 : -1] - t[1 : -k - 1], c)
        t, c, k = t[1:-1], np.where(widths > 0, k * np.diff(c, axis=0) / widths, 0), k - 1
        nu -= 1
    return t, c * 0 if nu else c, k


@stands_for("scipy.interpolate.make_interp_spline")
def _make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    x, y, axis = _data(x, y, axis)
    order = {"natural": 2, "clamped": 1}.get(bc_type, 0) if isinstance(bc_type, str) else 0
    is_known = bc_type in (None, "not-a-knot") or (order > 0 and k == 3)
    refuse_given("make_interp_spline", **{"this bc_type": not is_known, "k=0": k == 0})
    if t is None:
        inner = x if k % 2 else (x[1:] + x[:-1]) / 2
        skipped = 1 if order else (k + 1) // 2
        t = np.concatenate(
            [np.repeat(x[:1], k + 1), inner[skipped:-skipped], np.repeat(x[-1:], k + 1)]
        )
    basis, sides = interpolate.BSpline(t, np.eye(len(t) - k - 1), k), y.reshape(len(x), -1)
    design = np.concatenate([basis(x), basis(x[[0, -1]], order)]) if order else basis(x)
    c = np.linalg.solve(design, np.pad(sides, [(0, 2 * (order > 0)), (0, 0)]))
    return _Basis(t, np.moveaxis(c.reshape(-1, *y.shape[1:]), 0, axis), k, True, axis)


@stands_for("scipy.interpolate.splev")
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if callable(tck):
        return tck(x, der)
    x, (t, c, k) = np.asarray(x, float), tck
    is_outside = (x < t[k]) | (x > t[-k - 1])
    if ext == 2 and np.any(is_outside):
        raise ValueError("A point is outside the knots.")
    at = np.clip(x, t[k], t[-k - 1]) if ext == 3 else x
    values = [_Basis(t, own, k)(at, der) for own in (c if np.ndim(c) > 1 else [c])]
    values = [np.where(is_outside, 0, own) if ext == 1 else own for own in values]
    return values if np.ndim(c) > 1 else values[0]


@stands_for("scipy.interpolate.splrep")
def _splrep(
    x: Any, y: Any, w: Any = None, *more: Any, k: int = 3, s: Any = None, **others: Any
) -> Any:
    is_smoothed = w is not None if s is None else bool(s != 0)
    refuse_given("splrep", smoothing=is_smoothed, **{"further arguments": bool(more)}, **others)
    own = _make_interp_spline(x, y, k)
    return own.t, np.pad(own.c, (0, k + 1)), k


@stands_for("scipy.interpolate.InterpolatedUnivariateSpline")
class _Univariate(StandIn):
    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        refuse_given("InterpolatedUnivariateSpline", bbox=any([end is not None for end in bbox]))
        self._eval_args, self.ext = _splrep(x, y, k=k), ext

    @stands_for("scipy.interpolate.UnivariateSpline.__call__")
    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        ext = self.ext if ext is None else ext
        ext = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}.get(ext, ext)
        return _splev(x, self._eval_args, nu, ext)

    def derivative(self, n: int = 1) -> Any:
        own, (t, c, k) = copy.copy(self), self._eval_args
        t, c, k = _differentiated(t, c, k, n)
        own._eval_args, own.recipe = (t, np.pad(c, (0, k + 1)), k), None
        own.ext = 1 if self.ext in (3, "const") else self.ext
        return own

    def integral(self, a: Any, b: Any) -> Any:
        return _Basis(*self._eval_args).integrate(a, b, False)

    def roots(self) -> Any:
        t, c, k = self._eval_args
        own = interpolate.UnivariateSpline._from_tck((*settled(stop_gradient((t, c))), k))
        return np.array([optimize.newton(_Basis(t, c, k), x) for x in own.roots()])


@stands_for("scipy.interpolate.UnivariateSpline")
def _univariate(
    x: Any, y: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, s: Any = None,
    ext: Any = 0, check_finite: bool = False,
) -> Any:  # fmt: skip
    if s is None or s != 0:
        refuse("UnivariateSpline has a derivative only with s=0; smooth by least squares instead")
    return _Univariate(x, y, w, bbox, k, ext)


_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}


@stands_for("scipy.interpolate.interp1d")
class _Interp1d(StandIn):
    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: Any = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        self.x, self.y = np.array(x, float), np.asarray(y) * 1.0
        self.axis, self.fill_value = axis % self.y.ndim, fill_value
        if self.x.ndim != 1 or len(self.x) != self.y.shape[axis]:
            raise ValueError("x must be a vector as long as y is along the axis.")
        if not assume_sorted:
            order = np.argsort(self.x, kind="stable")
            self.x, self.y = self.x[order], np.take(self.y, order, axis)
        self.bounds_error = (
            not isinstance(fill_value, str) if bounds_error is None else bounds_error
        )
        self._kind, degree = kind, _DEGREES.get(kind, kind)
        if degree in (0, 1):
            self._kind = "linear" if degree else "zero"
        elif not isinstance(degree, str):
            values = np.moveaxis(self.y, axis, 0).reshape(len(self.x), -1)
            own = (
                interpolate.CubicSpline
                if degree == 3
                else lambda x, y: _make_interp_spline(x, y, degree)
            )
            self._kind, self._spline = "spline", own(self.x, values)
        elif kind not in ("linear", "nearest", "nearest-up", "previous", "next"):
            raise NotImplementedError(f"interp1d has no kind {kind!r}.")

    @stands_for("scipy.interpolate.interp1d.__call__")
    def __call__(self, x: Any) -> Any:
        x, knots, kind = np.asarray(x, float), self.x, self._kind
        y, fill = np.moveaxis(self.y, self.axis, 0), self.fill_value
        if kind == "spline":
            value = self._spline(x).reshape(x.shape + y.shape[1:])
        elif kind == "linear":
            value = grids.rectilinear([knots], y, x[..., None], True)
        else:
            borders = {"previous": knots[1:], "zero": knots[1:], "next": knots[:-1]}
            side: Any = "left" if kind in ("nearest", "next") else "right"
            value = y[np.searchsorted(borders.get(kind, knots[1:] / 2 + knots[:-1] / 2), x, side)]
        is_below, is_above = _column(x < knots[0], y), _column(x > knots[-1], y)
        if self.bounds_error and np.any(is_below | is_above):
            raise ValueError("A point is outside the range of x.")
        if isinstance(fill, str):
            fill = np.nan if kind == "previous" else value, np.nan if kind == "next" else value
        below, above = fill if isinstance(fill, tuple) else (fill, fill)
        return _placed(np.where(is_below, below, np.where(is_above, above, value)), x, self.axis)


@stands_for("scipy.interpolate.RegularGridInterpolator")
class _Grid(StandIn):
    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self.values = np.asarray(values) * 1.0
        self.grid: tuple[Any, ...] = ()
        for axis, knots in enumerate([np.asarray(own, float) for own in points]):
            if knots[0] > knots[-1]:
                knots, self.values = knots[::-1], np.flip(self.values, axis)
            if len(knots) != self.values.shape[axis] or not np.all(np.diff(knots) > 0):
                raise ValueError(f"The points of axis {axis} must be in order, one for each value.")
            self.grid += (knots,)

    @stands_for("scipy.interpolate.RegularGridInterpolator.__call__")
    def __call__(self, xi: Any, method: Any = None) -> Any:
        method, grid, values = method or self.method, self.grid, self.values
        is_known = (
            method in ("linear", "slinear", "nearest") and min([len(own) for own in grid]) > 1
        )
        refuse_given("RegularGridInterpolator", **{f"method={method!r} on this grid": not is_known})
        if isinstance(xi, tuple) and len(xi) > 1:
            x = np.stack(np.broadcast_arrays(*[np.asarray(own, float) for own in xi]), -1)
        else:
            x = np.asarray(xi[0] if isinstance(xi, tuple) else xi, float)
            x = x.reshape(-1, len(grid)) if x.ndim < 2 else x
        if x.shape[-1] != len(grid):
            raise ValueError(f"Each point must have {len(grid)} coordinates.")
        low, high = np.array([own[0] for own in grid]), np.array([own[-1] for own in grid])
        if self.bounds_error and not np.all((x >= low) & (x <= high)):
            raise ValueError("A point is outside the grid.")
        value = grids.rectilinear(list(grid), values, x, method != "nearest")
        if self.bounds_error or self.fill_value is None:
            return value
        is_outside = _column(np.any((x < low) | (x > high), axis=-1), values, len(grid))
        return np.where(is_outside, self.fill_value, value)


@stands_for("scipy.interpolate.interpn")
def _interpn(points: Any, values: Any, xi: Any, *args: Any, **kwargs: Any) -> Any:
    return np.atleast_1d(_Grid(points, values, *args, **kwargs)(xi))
