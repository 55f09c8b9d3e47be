"""Functions of sampled data: differences, integrals, interpolation, convolution, covariance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy import integers
from symgrad.frontend.numpy.elementwise import apply, astype, elementwise, isinf
from symgrad.frontend.numpy.indexing import along
from symgrad.frontend.numpy.joining import concatenate
from symgrad.frontend.numpy.ordering import searchsorted
from symgrad.frontend.numpy.rearranging import flip
from symgrad.frontend.numpy.reductions import total
from symgrad.frontend.numpy.shaping import broadcast_to, expand_dims, ravel, with_rank
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import fixed_int, parse_axes, parse_axis, replaced

#: A polynomial with more coefficients than this is a loop.
_MOST_UNROLLED = 64


def _neighbours(array: Node, axis: int, ufunc: np.ufunc) -> Node:
    """The ufunc of each element's successor and itself."""

    def element(*at: Node) -> Node:
        return apply(ufunc, g.read(array, replaced(at, axis, at[axis] + 1)), g.read(array, at))

    return g.tabulate(replaced(array.shape, axis, g.pos(array.shape[axis] - 1)), element)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Node:
    array, order = as_node(a), fixed_int(n, "The order of np.diff")
    axis = parse_axis(axis, len(array.shape))
    if order < 0:
        raise InputError(f"The order of np.diff must not be negative, but it is {order}.")
    limits.refuse_long_chain(order, "np.diff of this order")
    if order and (prepend is not None or append is not None):
        edge = replaced(array.shape, axis, g.integer(1))
        parts = [as_node(part) for part in (prepend, array, append) if part is not None]
        array = concatenate([p if p.shape else broadcast_to(p, edge) for p in parts], axis)
    for _ in range(order):
        array = _neighbours(array, axis, np.not_equal if array.dtype == g.BOOL else np.subtract)
    return array


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Node:
    return concatenate([p for p in (to_begin, diff(ravel(ary)), to_end) if p is not None], None)


def _laid_along(x: Any, array: Node, axis: int) -> Node:
    """Coordinates, as a vector along one axis of the array or with axes of their own."""
    points, after = as_node(x), len(array.shape) - 1 - axis
    return expand_dims(points, range(1, 1 + after)) if len(points.shape) == 1 else points


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1, axis: Any = -1) -> Node:
    values = astype(y, float)
    axis = parse_axis(axis, len(values.shape))
    back = axis - len(values.shape)
    if x is not None:
        points = _laid_along(x, values, axis)
        dx = diff(points, axis=back)
    sums = _neighbours(values, axis, np.add)
    return total(elementwise("np.trapezoid", lambda h, s: h * s / 2, dx, sums), back)


@implements(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    values = astype(f, float)
    axes, fit = parse_axes(axis, len(values.shape)), Fit("np.gradient", values)
    if len(spacings) not in (0, 1, len(axes)) or edge_order not in (1, 2):
        raise fit.error("it takes one spacing or one for each axis, and edge_order 1 or 2")
    steps = [as_node(h) for h in spacings or [1]]
    slopes = [
        _slopes(values, k, steps[j % len(steps)], edge_order, fit) for j, k in enumerate(axes)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(values: Node, axis: int, spacing: Node, edge_order: int, fit: Fit) -> Node:
    length = values.shape[axis]
    fit.need(length > edge_order, f"it needs at least {edge_order + 1} points along each axis")
    if spacing.shape:
        fit.same_shape([spacing.shape, (length,)])

    def element(*at: Node) -> Node:
        def value(i: Node) -> Node:
            return g.read(values, replaced(at, axis, i))

        def gap(i: Node) -> Node:
            return g.read(spacing, [i + 1]) - g.read(spacing, [i]) if spacing.shape else spacing

        def chord(i: Node) -> Node:
            return (value(i + 1) - value(i)) / gap(i)

        def bend(i: Node) -> Node:
            return (chord(i + 1) - chord(i)) / (gap(i) + gap(i + 1))

        i, first, last = at[axis], g.integer(0), length - 2
        low, high = chord(first), chord(last)
        if edge_order == 2:
            low, high = low - gap(first) * bend(first), high + gap(last) * bend(last - 1)
        if spacing.shape:
            inner = chord(i - 1) + gap(i - 1) * bend(i - 1)
        else:
            inner = (value(i + 1) - value(i - 1)) / (2 * spacing)
        return g.select(i < 1, low, g.select(i < length - 1, inner, high))

    return fit.tabulate(values.shape, element)


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Node:
    points, knots, values = astype(x, float), astype(xp, float), astype(fp, float)
    fit = Fit("np.interp", knots, values)
    if len(knots.shape) != 1:
        raise fit.error("xp and fp must be vectors")
    [count] = fit.same_shape([knots.shape, values.shape])
    fit.need((count > 0) | g.equal(g.volume(points.shape), 0), "it needs at least one point")
    if period is not None:
        return fit.checked(_periodic_interp(Array(points), Array(knots), Array(values), period))
    first, last = g.read(values, [0]), g.read(values, [count - 1])
    below = as_node(first if left is None else left)
    above = as_node(last if right is None else right)
    if below.shape or above.shape:
        raise fit.error("left and right must be scalars")
    # Among the inner knots alone, so that the place is that of a segment wherever the point is.
    segments = searchsorted(along(knots, 0, slice(1, -1)), points, "right")

    def element(*at: Node) -> Node:
        t, j = g.read(points, at), g.read(segments, at)
        k = j + g.imin(g.pos(count - 1), 1)
        (x0, x1), (f0, f1) = ([g.read(a, [i]) for i in (j, k)] for a in (knots, values))
        # From the last knot itself, or its value would drown in that of the one before.
        start, height = (g.select(g.equal(t, x1), b, a) for a, b in ((x0, x1), (f0, f1)))
        line = height + (t - start) / (x1 - x0) * (f1 - f0)
        # A knot keeps its value on a segment with no width, and an infinite one spreads.
        is_lost = g.isnan(line) & (g.equal(t, start) | (isinf(f0 + f1) & (t < x1)))
        inside = g.select(is_lost, height, line)
        # At an inner knot, the slope is the mean of those on its two sides.
        before = g.pos(j - 1)
        left_slope = (f0 - g.read(values, [before])) / (x0 - g.read(knots, [before]))
        turn = (left_slope - (f1 - f0) / (x1 - x0)) / 2
        is_knot = (j > 0) & g.equal(t, x0)
        kink = g.select(is_knot & (make("abs", turn) < math.inf), (t - x0) * turn, g.ZERO)
        inside = g.select(rarely(is_knot & (order_in(t - x0) > 0)), inside + kink, inside)
        is_below, is_above = t < g.read(knots, [0]), t > g.read(knots, [count - 1])
        return g.select(is_below, below, g.select(is_above, above, inside))

    return fit.tabulate(points.shape, element)


def _periodic_interp(x: Array, xp: Array, fp: Array, period: Any) -> Node:
    span = abs(asarray(period))
    order = np.argsort(xp % span)
    knots, values = (xp % span)[order], fp[order]
    knots = np.hstack([knots[-1:] - span, knots, knots[:1] + span])
    return _interp(x % span, knots, np.hstack([values[-1:], values, values[:1]]))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Node:
    rough = _horner(astype(p, float), astype(x, float))
    if g.REAL in (as_node(p).dtype, as_node(x).dtype):
        return rough
    return elementwise(
        "np.polyval", integers.checked, _horner(astype(p, int), astype(x, int)), rough
    )


def _horner(coefficients: Node, points: Node) -> Node:
    kind = points.dtype
    fit = Fit("np.polyval", coefficients, points)
    if not coefficients.shape:
        raise fit.error("the coefficients must be an array")
    length, *row = coefficients.shape
    shape = fit.broadcast([tuple(row), points.shape])
    if length.op is not Op.CONST or length.literal > _MOST_UNROLLED:
        carry, c = g.placeholder(kind, shape), g.placeholder(kind, tuple(row))
        step = elementwise("np.polyval", lambda y, t, k: y * t + k, carry, points, c)
        return g.scan(length, [(carry, g.build(shape, g.zero(kind)))], [(c, coefficients)], [step])[
            0
        ]

    def horner(*at: Node) -> Node:
        value, own = g.zero(kind), at[len(at) - len(row) :]
        for k in range(length.literal):
            term = spread(coefficients, [g.integer(k), *own])
            value = g.as_atom(value * spread(points, at) + term) if k else term
        return value

    return fit.tabulate(shape, horner)


def _convolution(operation: str, a: Node, v: Node, mode: str, leans_left: Node) -> Node:
    fit = Fit(operation, a, v)
    if len(a.shape) != 1 or len(v.shape) != 1:
        raise fit.error("it takes two vectors")
    [n], [m] = a.shape, v.shape
    fit.need((n > 0) & (m > 0), "neither can be empty")
    short, long = g.imin(n, m), g.imax(n, m)
    if mode == "full":
        start, length = g.integer(0), g.pos(n + m - 1)
    elif mode == "same":
        start, length = (short - leans_left) // 2, long
    elif mode == "valid":
        start, length = short - 1, long - short + 1
    else:
        raise InputError(f"{operation} takes mode='full', 'same' or 'valid', not {mode!r}.")
    # The sum runs over the operand that is likely to be shorter.
    if (n.op is Op.CONST and m.op is not Op.CONST) or (n < m) is g.TRUE:
        a, v = v, a
    [i, j] = g.axes([length, *v.shape])
    k = start + i - j
    term = g.select(g.in_range([k], a.shape), g.read(a, [k]) * g.read(v, [j]), 0)
    value = g.reduce("sum", [j], term)
    is_logical = a.dtype == v.dtype == g.BOOL
    return g.build([length], fit.checked(g.to_bool(value) if is_logical else value))


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Node:
    return _convolution("np.convolve", with_rank(a, 1), with_rank(v, 1), mode, g.integer(1))


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Node:
    a, v = with_rank(a, 1), with_rank(v, 1)
    leans_left = 1 - g.imin(g.pos(v.shape[0] - a.shape[0]), 1)
    return _convolution("np.correlate", a, flip(v), mode, leans_left)


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    parts = [asarray(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise UnsupportedError("np.cov takes vectors and matrices. Use Function.batch for more.")
    rows = np.vstack([part if rowvar else part.T for part in parts])
    lost = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = rows - rows.mean(axis=1, keepdims=True)
        return np.squeeze(centred @ centred.T / np.maximum(asarray(rows.shape[1]) - lost, 0))
    counts, trust = (asarray(1 if own is None else own) for own in (fweights, aweights))
    weights = counts * trust
    centred = rows - np.average(rows, axis=1, weights=weights)[:, None]
    freedom = np.sum(weights) - lost * np.sum(weights * trust) / np.sum(weights)
    return np.squeeze(centred * weights @ centred.T / np.maximum(freedom, 0))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    return elementwise("np.corrcoef", _within_one, covariance / deviations[:, None] / deviations)


def _within_one(r: Node) -> Node:
    """Less what rounding added beyond 1. A clip would take the derivatives away too."""
    r = make("rounded", r)
    return r - make("shift", g.select(make("abs", r) > 1, r - make("sign", r), 0))
