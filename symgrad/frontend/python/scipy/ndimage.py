"""The linear filters of `scipy.ndimage`, and its interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from symgrad.frontend.python.options import refuse_given
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy.filters import correlated
from symgrad.frontend.scipy.grids import spline_at

#: What `np.pad` calls each mode.
_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
_MODES |= {"constant": "constant", "wrap": "wrap", "grid-mirror": "symmetric"}
_MODES |= {"grid-constant": "constant", "grid-wrap": "wrap"}


def _padding(mode: str) -> Any:
    if mode not in _MODES:
        raise RuntimeError("boundary mode not supported")
    return _MODES[mode]


def _delivered(value: Any, input: Any, output: Any) -> Any:
    """In the array or the dtype that is asked for, and by default in the input's."""
    dtype = np.asarray(input).dtype if output is None else np.result_type(output)
    # They would be truncated, so that the order of a sum could change them by 1.
    refuse_given("scipy.ndimage", **{"integers and no output=float": dtype.kind not in "fc"})
    if isinstance(output, np.ndarray):
        output[...] = value
        return output
    return value if np.iscomplexobj(value) else value.astype(dtype)


def _for_each(input: Any, axes: Any, *options: Any) -> list[Any]:
    """Each axis with its own value of each option."""
    axes = range(np.ndim(input)) if axes is None else np.atleast_1d(axes).tolist()
    columns = [list(own) if np.ndim(own) else [own] * len(axes) for own in options]
    if any([len(column) != len(axes) for column in columns]):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return [(axes[k], *[column[k] for column in columns]) for k in range(len(axes))]


def _sliding(name: str, sign: int) -> None:
    """A convolution has the sign -1: it is a correlation with the weights turned round."""

    @stands_for(f"scipy.ndimage.{name}")
    def whole(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        a, weights, own = (
            np.asarray(input),
            np.asarray(weights) * 1.0,
            _for_each(input, axes, origin),
        )
        if weights.ndim != len(own):
            raise RuntimeError("filter weights array has incorrect shape.")
        shape, widths = [1] * a.ndim, [(0, 0)] * a.ndim
        for axis, length in zip(sorted([k % a.ndim for k, _ in own]), weights.shape):
            shape[axis] = length
        for axis, shift in own:
            before = shape[axis] // 2 + shift
            if not 0 <= before < shape[axis]:
                raise ValueError("The origin must lie within the weights.")
            widths[axis] = (before, shape[axis] - 1 - before)[::sign]
        weights = (np.conj(weights) if sign > 0 else np.flip(weights)).reshape(shape)
        return _delivered(correlated(a, weights, widths, _padding(mode), cval), a, output)

    @stands_for(f"scipy.ndimage.{name}1d")
    def along(input: Any, weights: Any, axis: int = -1, *args: Any, **kwargs: Any) -> Any:
        return whole(input, weights, *args, **kwargs, axes=axis)


_sliding("correlate", 1)
_sliding("convolve", -1)


@stands_for("scipy.ndimage.gaussian_filter1d")
def _gaussian1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if radius < 0 or order < 0:
        raise ValueError("The radius and the order must not be negative.")
    u = np.arange(-radius, radius + 1) / sigma
    bell, before, hermite = np.exp(u * u / -2), 0, 1
    for k in range(order):
        before, hermite = hermite, u * hermite - k * before
    weights = bell / np.sum(bell) * hermite / sigma**order
    return ndimage.correlate1d(input, weights, axis, output, mode, cval)


@stands_for("scipy.ndimage.gaussian_filter")
def _gaussian(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    value = _delivered(np.asarray(input), input, None if output is None else np.result_type(output))
    for axis, width, n, own, reach in _for_each(input, axes, sigma, order, mode, radius):
        if width > 1e-15:
            value = _gaussian1d(value, width, axis, n, None, own, cval, truncate, radius=reach)
    return _delivered(value, input, output)


@stands_for("scipy.ndimage.uniform_filter1d")
def _uniform1d(input: Any, size: int, *args: Any, **kwargs: Any) -> Any:
    return ndimage.correlate1d(input, np.full(size, 1 / size), *args, **kwargs)


@stands_for("scipy.ndimage.uniform_filter")
def _uniform(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    value = np.asarray(input)
    for axis, n, own, shift in _for_each(input, axes, size, mode, origin):
        value = _uniform1d(value, max(n, 1), axis, output, own, cval, shift)
    return value


def _edges(name: str, smoothing: list[int]) -> None:
    @stands_for(f"scipy.ndimage.{name}")
    def run(
        input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        own = _for_each(input, None, mode)
        value = ndimage.correlate1d(input, [-1, 0, 1], axis, output, own.pop(axis)[1], cval)
        for other, how in own:
            value = ndimage.correlate1d(value, smoothing, other, output, how, cval)
        return value


_edges("sobel", [1, 2, 1])
_edges("prewitt", [1, 1, 1])


@stands_for("scipy.ndimage.laplace")
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    own = _for_each(input, axes, mode)
    parts = [ndimage.correlate1d(input, [1, -2, 1], k, float, how, cval) for k, how in own]
    return _delivered(sum(parts), input, output)


def _of_gaussians(name: str, order: int) -> None:
    @stands_for(f"scipy.ndimage.{name}")
    def run(
        input: Any,
        sigma: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        *,
        axes: Any = None,
        **kwargs: Any,
    ) -> Any:
        units = np.eye(len(_for_each(input, axes)), dtype=int)
        kind = None if output is None else np.result_type(output)
        parts = [
            _gaussian(input, sigma, (order * own).tolist(), kind, mode, cval, axes=axes, **kwargs)
            for own in units
        ]
        value = sum(parts) if order == 2 else np.sqrt(sum([part**2 for part in parts]))
        return _delivered(value, input, output)


_of_gaussians("gaussian_laplace", 2)
_of_gaussians("gaussian_gradient_magnitude", 1)


def _spline_padding(mode: str) -> str:
    """How the coefficients of a spline go on beyond the ends."""
    own = {
        "nearest": "symmetric",
        "constant": "reflect",
        "grid-constant": "reflect",
        "wrap": "reflect",
    }
    return own.get(mode, _padding(mode))


@stands_for("scipy.ndimage.spline_filter")
def _spline_filter(
    input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    # The response to an impulse is below rounding this far from it.
    value, reach = np.asarray(input) * 1.0, 10 * order
    response = ndimage.spline_filter1d(np.eye(1, 4 * reach + 1, 2 * reach)[0], order)[reach:-reach]
    own = {padding: name for name, padding in _MODES.items()}[_spline_padding(mode)]
    for axis in range(value.ndim):
        value = ndimage.correlate1d(value, response, axis, mode=own)
    return _delivered(value, input, output)


@stands_for("scipy.ndimage.map_coordinates")
def _map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    a, points = np.asarray(input), [np.asarray(row, float) for row in coordinates]
    if len(points) != a.ndim or not 0 <= order <= 5:
        raise RuntimeError("Give one array of coordinates for each axis, and an order up to 5.")
    values, padding, margin = a * 1.0, _padding(mode), 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            margin, fill = 12, {"constant_values": cval} if padding == "constant" else {}
            values = np.pad(values, margin, padding, **fill)
        values = ndimage.spline_filter(values, order, mode=mode)
    if mode == "wrap":  # The first and the last point coincide.
        points = [
            np.where((x < 0) | (x > n - 1), x % max(n - 1, 1), x) for x, n in zip(points, a.shape)
        ]
    padding = "reflect" if mode in ("constant", "wrap") else padding
    level = cval if padding == "constant" else 0
    value = spline_at(values - level, [x + margin for x in points], order, padding) + level
    for x, n in zip(points, a.shape if mode == "constant" else ()):
        value = np.where((x >= 0) & (x <= n - 1), value, cval)
    return _delivered(value, a, output)


@stands_for("scipy.ndimage.affine_transform")
def _affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    matrix, rank = np.asarray(matrix), np.ndim(input)
    if matrix.ndim == 2 and matrix.shape[1] == rank + 1:
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    like = output if isinstance(output, np.ndarray) else input
    places = np.moveaxis(
        np.indices(np.shape(like) if output_shape is None else output_shape), 0, -1
    )
    moved = (places * matrix if matrix.ndim == 1 else places @ matrix.T) + np.asarray(offset)
    return _map_coordinates(input, np.moveaxis(moved, -1, 0), output, *args, **kwargs)


@stands_for("scipy.ndimage.shift")
def _shift(input: Any, shift: Any, *args: Any, **kwargs: Any) -> Any:
    return _affine_transform(
        input, np.ones(np.ndim(input)), -np.asarray(shift), None, *args, **kwargs
    )


@stands_for("scipy.ndimage.rotate")
def _rotate(
    input: Any, angle: Any, axes: Any = (1, 0), reshape: bool = True, *args: Any, **kwargs: Any
) -> Any:
    refuse_given("rotate", **{"reshape=True": reshape, "more than two axes": np.ndim(input) != 2})
    from scipy.special import cosdg, sindg

    turn = np.array([[cosdg(angle), sindg(angle)], [-sindg(angle), cosdg(angle)]])
    centre = (np.array(np.shape(input)) - 1) / 2
    return _affine_transform(input, turn, centre - turn @ centre, None, *args, **kwargs)
