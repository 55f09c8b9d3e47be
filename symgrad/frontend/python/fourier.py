"""`scipy.fft`, the frequencies of `np.fft`, and convolution by the FFT. This code is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.frontend.complex.fft import NAMES, is_fixed, quick_length, transform, trigonometric
from symgrad.frontend.python.substitutes import stands_for


def _fourier(name: str) -> None:
    @stands_for(f"scipy.fft.{name}")
    def along(x: Any, n: Any = None, axis: Any = -1, norm: Any = None, *_: Any, **__: Any) -> Any:
        return transform(name, np.asarray(x), [n], [axis], norm, True)

    @stands_for(f"scipy.fft.{name}2")
    def planar(
        x: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, *_: Any, **__: Any
    ) -> Any:
        return transform(name, np.asarray(x), s, axes, norm, True)

    @stands_for(f"scipy.fft.{name}n")
    def over(x: Any, s: Any = None, axes: Any = None, norm: Any = None, *_: Any, **__: Any) -> Any:
        return transform(name, np.asarray(x), s, axes, norm, True)


def _trigonometric(name: str) -> None:
    # After the norm come overwrite_x and workers, which change no result.
    @stands_for(f"scipy.fft.{name}n")
    def over(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        orthogonalize = more[2] if more[2:] else named.get("orthogonalize")
        return trigonometric(name, np.asarray(x), type, s, axes, norm, orthogonalize)

    @stands_for(f"scipy.fft.{name}")
    def along(
        x: Any, type: Any = 2, n: Any = None, axis: Any = -1, *more: Any, **named: Any
    ) -> Any:
        return over(x, type, [n], [axis], *more, **named)


for _name in NAMES:
    _fourier(_name)
for _name in "dct", "idct", "dst", "idst":
    _trigonometric(_name)


@stands_for("scipy.fft.fftshift")
def _fftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(x, axes)


@stands_for("scipy.fft.ifftshift")
def _ifftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(x, axes)


@stands_for("numpy.fft.fftfreq", "scipy.fft.fftfreq")
def _fftfreq(n: Any, d: Any = 1.0, **_: Any) -> Any:
    k = np.arange(n)
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


@stands_for("numpy.fft.rfftfreq", "scipy.fft.rfftfreq")
def _rfftfreq(n: Any, d: Any = 1.0, **_: Any) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


def _hankel_factors(n: Any, dln: Any, mu: Any, offset: Any, bias: Any) -> Any:
    """The transform's factor for each Fourier mode, from Hamilton's FFTLog."""
    from scipy.special import loggamma, poch

    k = np.arange(n // 2 + 1)
    y = np.pi * np.maximum(k, 1) / (n * dln)
    above, below = (mu + 1 + bias) / 2, (mu + 1 - bias) / 2
    phase = 2j * y * (np.log(2) - offset)
    ratio = np.exp(loggamma(above + 1j * y) - loggamma(below - 1j * y) + phase)
    ratio = np.where(k == 0, poch(below, bias), np.where(2 * k == n, ratio.real, ratio))
    return 2.0**bias * ratio


@stands_for("scipy.fft.fht")
def _fht(a: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
    n = np.shape(a)[-1]
    place = (np.arange(n) - (n - 1) / 2) * dln
    modes = np.fft.rfft(a * np.exp(-bias * place)) * _hankel_factors(n, dln, mu, offset, bias)
    return np.fft.irfft(modes, n)[..., ::-1] * np.exp(-bias * (place + offset))


@stands_for("scipy.fft.ifht")
def _ifht(A: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
    n = np.shape(A)[-1]
    place = (np.arange(n) - (n - 1) / 2) * dln
    factors = np.conj(_hankel_factors(n, dln, mu, offset, bias))
    modes = np.fft.rfft(A * np.exp(bias * (place + offset))) / factors
    return np.fft.irfft(modes, n)[..., ::-1] * np.exp(bias * place)


@stands_for("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = np.asarray(in1), np.asarray(in2)
    if a.ndim != b.ndim or mode not in ("full", "same", "valid"):
        raise ValueError("fftconvolve takes arrays of one rank, and the mode full, same or valid")
    chosen = range(a.ndim) if axes is None else np.atleast_1d(axes).tolist()
    # Along an axis of length 1 it is a product, which broadcasts.
    along = [k % a.ndim for k in chosen if not (_is(a.shape[k], 1) or _is(b.shape[k], 1))]
    full = [a.shape[k] + b.shape[k] - 1 for k in along]
    if not along:
        result = a * b
    elif np.iscomplexobj(a) or np.iscomplexobj(b):
        s = [quick_length(n) for n in full]
        result = np.fft.ifftn(np.fft.fftn(a, s, along) * np.fft.fftn(b, s, along), s, along)
    else:
        s = [quick_length(n) for n in full]
        result = np.fft.irfftn(np.fft.rfftn(a, s, along) * np.fft.rfftn(b, s, along), s, along)
    gaps = [a.shape[k] - b.shape[k] for k in along]
    if mode == "valid" and len(gaps) > 1 and min(gaps) < 0 < max(gaps):
        raise ValueError("for the mode valid, one array must be the larger along every axis")
    window = []
    for k in range(a.ndim):
        whole = full[along.index(k)] if k in along else result.shape[k]
        valid = abs(a.shape[k] - b.shape[k]) + 1 if k in along else whole
        kept = {"full": whole, "same": a.shape[k], "valid": valid}[mode]
        window.append(slice((whole - kept) // 2, (whole - kept) // 2 + kept))
    return result[tuple(window)].copy()


def _is(length: Any, number: int) -> bool:
    return is_fixed(length) and length == number
