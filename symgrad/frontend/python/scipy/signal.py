"""The linear filters and systems of `scipy.signal`."""

from __future__ import annotations

import types
from typing import Any

import numpy as np
from scipy import signal

from symgrad.frontend.python.options import (
    decided,
    has_slope,
    is_unusual,
    leading_zeros,
    refuse,
    refuse_given,
)
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy.filters import correlated, recurrence


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    """Of one length, and with 1 for the first of `a`."""
    b, a = np.atleast_1d(np.asarray(b)), np.atleast_1d(np.asarray(a))
    if b.ndim != 1 or a.ndim != 1 or a[0] == 0:
        raise ValueError("b and a must be vectors, and a[0] must not be 0.")
    length = max(len(a), len(b))
    return np.pad(b, (0, length - len(b))) / a[0], np.pad(a, (0, length - len(a))) / a[0]


@stands_for("scipy.signal.lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    is_finite, (b, a) = np.size(a) == 1, _normalised(b, a)
    x, order = np.moveaxis(np.asarray(x), axis, 0), len(b) - 1
    if is_finite and zi is None:
        widths = [(order, 0)] + [(0, 0)] * (x.ndim - 1)
        return np.moveaxis(correlated(x, b[::-1].reshape(-1, *[1] * (x.ndim - 1)), widths), 0, axis)
    delays = np.zeros((order, *x.shape[1:]))
    if zi is not None:
        delays = delays + np.moveaxis(np.asarray(zi), axis, 0)
    y, last = recurrence(b, a, x, delays) if order else (b[0] * x, delays)
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(last, 0, axis))


@stands_for("scipy.signal.lfilter_zi")
def _lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _normalised(b, a)
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1]


@stands_for("scipy.signal.lfiltic")
def _lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Any:
    b, a = _normalised(b, a)
    order = len(b) - 1

    def owed(weights: Any, past: Any) -> Any:
        return correlated(
            weights[1:], np.pad(np.asarray(past), (0, order))[:order], [(0, order - 1)]
        )

    return -owed(a, y) if x is None else owed(b, x) - owed(a, y)


@stands_for("scipy.signal.sosfilt")
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections, lasts = np.atleast_2d(np.asarray(sos)), []
    if sections.ndim != 2 or sections.shape[1] != 6 or np.any(sections[:, 3] != 1):
        raise ValueError("sos must have six columns, and ones in the fourth.")
    for k in range(len(sections)):
        x = _lfilter(sections[k, :3], sections[k, 3:], x, axis, None if zi is None else zi[k])
        if zi is not None:
            x, last = x
            lasts.append(last)
    return x if zi is None else (x, np.stack(lasts))


def _both_ways(run: Any, steady: Any, x: Any, axis: int, padtype: Any, width: int) -> Any:
    """`run(x, zi)` filters along the first axis. It starts at rest, at the level of its input."""
    x, width = np.moveaxis(np.asarray(x), axis, 0), width if padtype else 0
    if padtype not in ("odd", "even", "constant", None) or len(x) <= width:
        raise ValueError(f"padtype must be odd, even, constant or None, and x longer than {width}.")
    widths = [(width, width)] + [(0, 0)] * (x.ndim - 1)
    level, mirrored = np.pad(x, widths, "edge"), np.pad(x, widths, "reflect")
    y = 2 * level - mirrored if padtype == "odd" else mirrored if padtype == "even" else level
    for _ in range(2):
        y = run(y, np.multiply.outer(steady, y[0]))[0][::-1]
    return np.moveaxis(y[width : len(y) - width], 0, axis)


@stands_for("scipy.signal.filtfilt")
def _filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
    irlen: Any = None,
) -> Any:
    refuse_given("filtfilt", method=method != "pad")
    width = 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    run = lambda y, zi: _lfilter(b, a, y, 0, zi)
    return _both_ways(run, _lfilter_zi(b, a), x, axis, padtype, width)


@stands_for("scipy.signal.sosfiltfilt")
def _sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = np.atleast_2d(np.asarray(sos))
    if padlen is None:
        padlen = 3 * (2 * len(sos) + 1 - int(min(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0))))
    gains = np.cumprod(np.append(1, np.sum(sos[:-1, :3], 1) / np.sum(sos[:-1, 3:], 1)))
    steady = np.stack([_lfilter_zi(row[:3], row[3:]) for row in sos]) * gains[:, None]
    return _both_ways(lambda y, zi: _sosfilt(sos, y, 0, zi), steady, x, axis, padtype, padlen)


def _convolved(in1: Any, in2: Any, mode: str, lean: int = 1, *padding: Any) -> Any:
    """With the mode same, an even kernel reaches further back if `lean` is 1, and else forward."""
    a, b = np.asarray(in1), np.asarray(in2)
    if a.ndim != b.ndim or mode not in ("full", "same", "valid"):
        raise ValueError("The arrays must have one rank, and mode must be full, same or valid.")
    if mode == "valid" and any([n < m for n, m in zip(a.shape, b.shape)]):
        if any([n > m for n, m in zip(a.shape, b.shape)]):
            raise ValueError("For the mode valid, one array must be the larger along every axis.")
        a, b = b, a
    after = [{"full": m - 1, "same": (m - lean) // 2, "valid": 0}[mode] for m in b.shape]
    widths = [(m - 1 - n if mode == "same" else n, n) for m, n in zip(b.shape, after)]
    return correlated(a, np.flip(b), widths, *padding)


@stands_for("scipy.signal.convolve")
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    if method == "fft" or (method == "auto" and min(np.size(in1), np.size(in2)) > 500):
        return signal.fftconvolve(in1, in2, mode)
    return _convolved(in1, in2, mode)


@stands_for("scipy.signal.correlate")
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(np.conj(in2)), mode, method)


def _in_the_plane(name: str, lean: int) -> None:
    @stands_for(f"scipy.signal.{name}")
    def run(
        in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Any:
        modes = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
        modes |= {"symm": "symmetric", "symmetric": "symmetric"}
        if np.ndim(in1) != 2 or boundary not in modes:
            raise ValueError(f"{name} takes two matrices, and the boundary fill, wrap or symm.")
        kernel = in2 if lean else np.flip(np.conj(in2))
        return _convolved(in1, kernel, mode, lean, modes[boundary], fillvalue)


_in_the_plane("convolve2d", 1)
_in_the_plane("correlate2d", 0)


@stands_for("scipy.signal.savgol_filter")
def _savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    from scipy.ndimage import convolve1d

    x, half = np.moveaxis(np.asarray(x) * 1.0, axis, -1), window_length // 2
    weights = signal.savgol_coeffs(window_length, polyorder, deriv)
    y = convolve1d(x, weights, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half:
        ends = signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv)
        first, last = (
            x[..., :window_length] @ ends[:, :half],
            x[..., -window_length:] @ ends[:, -half:],
        )
        y = np.concatenate([first, y[..., half:-half], last], -1)
    return np.moveaxis(y, -1, axis) / delta**deriv


@stands_for("scipy.signal.detrend")
def _detrend(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    refuse_given("detrend", bp=bool(np.any(bp)), overwrite_data=overwrite_data)
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("The trend must be linear or constant.")
    y = np.moveaxis(np.asarray(data), axis, -1)
    y, t = y - np.mean(y, -1, keepdims=True), np.arange(y.shape[-1]) - (y.shape[-1] - 1) / 2
    slope = (y @ t)[..., None] / max(t @ t, 0.5) if type[0] == "l" else 0
    return np.moveaxis(y - slope * t, -1, axis)


@stands_for("scipy.signal.normalize")
def _normalize(b: Any, a: Any) -> tuple[Any, Any]:
    b, a = np.atleast_2d(np.asarray(b)), np.trim_zeros(np.atleast_1d(np.asarray(a)), "f")
    if b.ndim > 2 or not len(a):
        raise ValueError("The numerator must be a vector or a matrix, and the denominator not 0.")
    b = b[:, leading_zeros(b[:, :-1], 1e-14 * abs(a[0])) :] / a[0]
    return b[0] if len(b) == 1 else b, a / a[0]


@stands_for("scipy.signal.freqresp")
def _freqresp(system: Any, w: Any = None, n: int = 10000) -> tuple[Any, Any]:
    """SciPy goes by way of the poles, which have no derivative where they repeat."""
    own = system if isinstance(system, signal.lti) else signal.lti(*system)
    if own.inputs != 1 or own.outputs != 1:
        raise ValueError("freqresp takes a system with one input and one output.")
    if w is None or not np.ndim(w):
        refuse("SciPy chooses the frequencies from the poles; give them as w")
    w = np.asarray(w)
    if isinstance(own, signal.StateSpace):
        states = np.linalg.solve(1j * w[..., None, None] * np.eye(len(own.A)) - own.A, own.B)
        return w, (own.C @ states + own.D)[..., 0, 0]
    if isinstance(own, signal.TransferFunction):
        return w, np.polyval(np.ravel(own.num), 1j * w) / np.polyval(own.den, 1j * w)
    top, bottom = [np.prod(1j * w[..., None] - x, axis=-1) for x in (own.zeros, own.poles)]
    return w, own.gain * top / bottom


#: The same code under another identity, which has no substitute.
_own_lsim = types.FunctionType(signal.lsim.__code__, signal.lsim.__globals__)


@stands_for("scipy.signal.lsim")
def _lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: bool = True) -> Any:
    """SciPy leaves out an input that is 0, and so its slope. Then it is made a difference."""
    if not (has_slope(U) and is_unusual(not np.any(U))):
        return _own_lsim(system, U, T, X0, interp)
    ones = np.ones(np.shape(U))
    a, b = _own_lsim(system, U + ones, T, X0, interp), _own_lsim(system, ones, T, None, interp)
    return a[0], a[1] - b[1], a[2] - b[2]


# SciPy finds the samples that a peak's measures are taken from.


def _bases(x: Any, peaks: Any, wlen: Any) -> Any:
    return signal.peak_prominences(x, peaks, None if wlen < 0 else wlen)[1:]


@stands_for("scipy.signal._peak_finding_utils._peak_prominences")
def _prominences(x: Any, peaks: Any, wlen: Any) -> Any:
    left, right = decided(_bases, x, peaks, wlen)
    return x[peaks] - np.maximum(x[left], x[right]), left, right


def _feet(x: Any, peaks: Any, rel_height: Any, *prominence_data: Any) -> Any:
    *_, left, right = signal.peak_widths(x, peaks, rel_height, prominence_data)
    return np.floor(left).astype(int), np.ceil(right).astype(int)


@stands_for("scipy.signal._peak_finding_utils._peak_widths")
def _widths(x: Any, peaks: Any, rel_height: Any, prominences: Any, *bases: Any) -> Any:
    heights, ends = x[peaks] - prominences * rel_height, []
    feet = decided(_feet, x, peaks, rel_height, prominences, *bases)
    for at, base, step in zip(feet, bases, (1, -1)):
        rise = x[np.clip(at + step, 0, len(x) - 1)] - x[at]
        is_fixed = (rise == 0) | ((at == base) & (heights <= x[at]))
        ends.append(at + step * np.where(is_fixed, 0, (heights - x[at]) / rise))
    return ends[1] - ends[0], heights, *ends
