"""SciPy's quadrature, inside the kernel. This code is read, as the user's is."""

from __future__ import annotations

import types
import warnings
from typing import Any

import numpy as np

from symgrad.frontend.python.options import can_warn, is_unusual, refuse_given, settled, with_args
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.solvers import integrals, roots

_TOLERANCE = 1.49e-8
#: For each of SciPy's subintervals. We extrapolate only where halving cannot reach the tolerance.
_PANELS = 5
_FAILURE = (
    "The integral did not reach the tolerance. It may be divergent, or need a larger limit. "
    "Its derivatives are NaN."
)


def _reported(value: Any, failed: Any) -> Any:
    """Where nothing can warn of a failure, the value is NaN."""
    from scipy.integrate import IntegrationWarning

    if not can_warn():
        return value * np.where(failed, np.nan, 1.0)[()]
    if is_unusual(failed):
        warnings.warn(_FAILURE, IntegrationWarning, stacklevel=2)
    return value


@stands_for("scipy.integrate.quad")
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: Any = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: Any = 50,
    limlst: Any = 50,
    complex_func: bool = False,
) -> Any:
    f = with_args(func, args)
    if complex_func:
        rest = full_output, epsabs, epsrel, limit, points, weight, wvar
        real = _quad(lambda t: np.real(f(t)), a, b, (), *rest)
        imag = _quad(lambda t: np.imag(f(t)), a, b, (), *rest)
        both = ({"real": real[2:], "imag": imag[2:]},) if full_output else ()
        return real[0] + 1j * imag[0], real[1] + 1j * imag[1], *both
    if epsabs <= 0 and epsrel < 50 * 2.0**-52:
        raise ValueError(
            "If 'epsabs'<=0, 'epsrel' must be greater than both 5e-29 and 50*(machine epsilon)."
        )
    if limit < 1:
        raise ValueError("Invalid 'limit' argument. There must be at least one subinterval")
    if points is not None and (np.isinf(a) or np.isinf(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    if weight is not None:
        f, a, b = _weighted(f, a, b, weight, wvar)
        limit = limit * (100 if weight in ("cos", "sin") else 1)
    value, error, failed, panels = integrals.integrate(
        f, (a, b), (epsabs, epsrel), points, _PANELS * int(settled(limit)), "quad"
    )
    info = {"neval": 21 * panels, "last": (panels + 1) // 2}
    if not (full_output and can_warn()):
        return (_reported(value, failed), error, info)[: 3 if full_output else 2]
    return (value, error, info, _FAILURE) if is_unusual(failed) else (value, error, info)


def _weighted(f: Any, a: Any, b: Any, weight: str, wvar: Any) -> Any:
    """The whole integrand, and its limits."""
    if weight not in ("cos", "sin", "cauchy", "alg", "alg-loga", "alg-logb", "alg-log"):
        raise ValueError(f"{weight} not a recognized weighting function.")
    if is_unusual(np.isinf(a) or np.isinf(b)):
        roots.refuse("quad over an infinite range", "a weight")
    if weight in ("cos", "sin"):
        return (lambda t: f(t) * getattr(np, weight)(wvar * t)), a, b
    if weight == "cauchy":
        # By the distance from the pole, so that its two sides cancel.
        inside = lambda t: np.where((t < a) != (t < b), f(t), 0.0) * np.sign(b - a)
        reach = np.maximum(np.abs(a - wvar), np.abs(b - wvar))
        return (lambda s: (inside(wvar + s) - inside(wvar - s)) / s), 0.0, reach

    def algebraic(t: Any) -> Any:
        value = f(t) * np.power(t - a, wvar[0]) * np.power(b - t, wvar[1])
        value = value * np.log(t - a) if weight in ("alg-loga", "alg-log") else value
        return value * np.log(b - t) if weight in ("alg-logb", "alg-log") else value

    return algebraic, a, b


@stands_for("scipy.integrate.quad_vec")
def _quad_vec(
    f: Any,
    a: Any,
    b: Any,
    epsabs: Any = 1e-200,
    epsrel: Any = 1e-8,
    norm: Any = "2",
    cache_size: Any = None,
    limit: Any = 10000,
    workers: Any = 1,
    points: Any = None,
    quadrature: Any = None,
    full_output: bool = False,
    *,
    args: Any = (),
) -> Any:
    """Each entry meets the tolerance by itself, and so every norm does."""
    value, error, failed, panels = integrals.integrate(
        with_args(f, args),
        (a, b),
        (epsabs, epsrel),
        points,
        min(int(settled(limit)), 1000),
        "quad_vec",
    )
    if not full_output:
        return _reported(value, failed), error
    info = types.SimpleNamespace(neval=21 * panels, success=np.logical_not(failed))
    info.status = np.where(failed, 1, 0)[()]
    if failed:
        info.message = "Target precision not reached."
    else:
        info.message = "Target precision reached."
    return value, error, info


@stands_for("scipy.integrate.nquad")
def _nquad(
    func: Any, ranges: Any, args: Any = None, opts: Any = None, full_output: bool = False
) -> Any:
    refuse_given("nquad", full_output=full_output)
    each = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else list(opts)
    return _nested(func, list(ranges), each, () if args is None else tuple(args))


def _nested(func: Any, ranges: Any, options: Any, outer: tuple[Any, ...]) -> Any:
    """The last range is the outermost."""
    a, b = ranges[-1](*outer) if callable(ranges[-1]) else ranges[-1]
    named = options[-1](*outer) if callable(options[-1]) else options[-1]
    if len(ranges) == 1:
        return _quad(func, a, b, outer, **named)
    return _quad(lambda t: _nested(func, ranges[:-1], options[:-1], (t, *outer))[0], a, b, **named)


def _limits(low: Any, high: Any, count: int) -> Any:
    """They take the outer variables, outermost first, and not the arguments."""
    return lambda *outer: [
        own(*outer[:count][::-1]) if callable(own) else own for own in (low, high)
    ]


@stands_for("scipy.integrate.dblquad")
def _dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    ranges = [_limits(gfun, hfun, 1), [a, b]]
    return _nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


@stands_for("scipy.integrate.tplquad")
def _tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    ranges = [_limits(qfun, rfun, 2), _limits(gfun, hfun, 1), [a, b]]
    return _nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


@stands_for("scipy.integrate.fixed_quad")
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(n)
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    half = (b - a) / 2
    return half * np.sum(weights * func(a + half * (nodes + 1), *args), axis=-1), None


# Sampled values. Their axis is moved to the end.


def _sampled(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The values, and the steps between them."""
    values = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        step = np.moveaxis(dx, axis, -1) if np.ndim(dx) else dx
        return values, step * np.ones_like(values[..., 1:], float)
    points = np.asarray(x)
    if points.ndim not in (1, values.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    points = points if points.ndim == 1 else np.moveaxis(points, axis, -1)
    if points.shape[-1] != values.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return values, np.diff(points) * 1.0


@stands_for("scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@stands_for("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    values, steps = _sampled(y, x, dx, axis)
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    totals = np.cumsum(steps * (values[..., 1:] + values[..., :-1]) / 2, axis=-1)
    if initial is not None:
        totals = np.concatenate([np.zeros_like(values[..., :1], totals.dtype), totals], axis=-1)
    return np.moveaxis(totals, -1, axis)


def _ratio(top: Any, bottom: Any) -> Any:
    """It is 0 for points that coincide."""
    return top / np.where(bottom == 0, np.inf, bottom)


def _first_of_two(y0: Any, y1: Any, y2: Any, h: Any, k: Any) -> Any:
    """The integral over the step h of the parabola through three points, h and then k apart."""
    share = _ratio(h, h + k)
    far = share * _ratio(h, k)
    return h / 6 * ((3 - share) * y0 + (3 + share + far) * y1 - far * y2)


def _parabolas(values: Any, steps: Any) -> Any:
    """The integral over each step. Steps pair up, and an odd last one uses the one before it."""
    y0, y1, y2 = values[..., :-2], values[..., 1:-1], values[..., 2:]
    h, k = steps[..., :-1], steps[..., 1:]
    plain = steps * (values[..., 1:] + values[..., :-1]) / 2
    ahead = np.concatenate([_first_of_two(y0, y1, y2, h, k), plain[..., -1:]], axis=-1)
    behind = np.concatenate([plain[..., :1], _first_of_two(y2, y1, y0, k, h)], axis=-1)
    place = np.arange(values.shape[-1] - 1)
    return np.where((place % 2 == 0) & (place < values.shape[-1] - 2), ahead, behind)


@stands_for("scipy.integrate.simpson")
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_parabolas(*_sampled(y, x, dx, axis)), axis=-1)


@stands_for("scipy.integrate.cumulative_simpson")
def _cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    values, steps = _sampled(y, x, dx, axis)
    if x is not None and np.any(steps <= 0):
        raise ValueError("Input x must be strictly increasing.")
    totals = np.cumsum(_parabolas(values, steps), axis=-1)
    if initial is not None:
        totals = np.concatenate([np.zeros_like(values[..., :1], totals.dtype), totals], axis=-1)
        totals = totals + (np.moveaxis(initial, axis, -1) if np.ndim(initial) else initial)
    return np.moveaxis(totals, -1, axis)
