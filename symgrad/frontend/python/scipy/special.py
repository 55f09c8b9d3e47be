"""The functions of `scipy.special` that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special as sc

from symgrad.frontend import activations
from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.complex_library import has_arguments
from symgrad.frontend.python.options import is_unusual, refuse_given
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy.rows import applied, is_complex


@stands_for("scipy.special.logsumexp")
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is None and not return_sign and not is_complex(np.asarray(a)):
        return activations.logsumexp(np.asarray(a), axis, keepdims)
    a, b = np.broadcast_arrays(np.atleast_1d(a), np.asarray(1.0 if b is None else b))
    top = np.max(np.where(b == 0, -np.inf, a.real), axis, keepdims=True, initial=-np.inf)
    top = stop_gradient(np.where(np.isfinite(top), top, 0))
    # A term of weight 0 has a slope in its weight, but must not overflow or be NaN.
    exponent = np.where((b == 0) & ~((a - top).real < 709), 709, a - top)
    total = np.sum(b * np.exp(exponent), axis, keepdims=keepdims)
    top = top if keepdims else np.squeeze(top, tuple(range(a.ndim)) if axis is None else axis)
    return (np.log(abs(total)) + top, np.sign(total)) if return_sign else np.log(total) + top


@stands_for("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    return activations.softmax(np.asarray(x), axis)


@stands_for("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = np.asarray(x) - stop_gradient(np.max(np.asarray(x), axis, keepdims=True))
    return shifted - activations.logsumexp(shifted, axis, True)


@stands_for("scipy.special.multigammaln")
def _multigammaln(a: Any, d: Any) -> Any:
    if np.any(np.asarray(a) <= (d - 1) / 2):
        raise ValueError("a must be greater than (d - 1)/2.")
    terms = sc.gammaln(np.expand_dims(a, -1) - np.arange(d) / 2)
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(terms, axis=-1)


@stands_for("scipy.special.polygamma")
def _polygamma(n: Any, x: Any) -> Any:
    return applied("polygamma", n, x)


@stands_for("scipy.special.spherical_jn")
def _spherical_jn(n: Any, z: Any, derivative: bool = False) -> Any:
    return _spherical("spherical_jn", n, z, derivative)


@stands_for("scipy.special.spherical_yn")
def _spherical_yn(n: Any, z: Any, derivative: bool = False) -> Any:
    return _spherical("spherical_yn", n, z, derivative)


def _spherical(name: str, n: Any, z: Any, derivative: bool) -> Any:
    if derivative:
        below, above = _spherical(name, abs(n - 1), z, False), _spherical(name, n + 1, z, False)
        return (n * below - (n + 1) * above) / (2 * n + 1)
    if np.iscomplexobj(z):
        own = sc.jv if name == "spherical_jn" else sc.yv
        # On the right, where the cuts of the root and of the Bessel function cannot disagree.
        side = np.where(np.real(z) < 0, -1.0, 1.0)
        value = np.sqrt(np.pi / 2) * own(n + 0.5, side * z) / np.sqrt(side * z)
        return value * side ** (n + (own is sc.yv))
    return applied(name, n, z)


@stands_for("scipy.special.lambertw")
def _lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    """Where it is real, that is the quick way. `sg.trace` knows no other, and gives NaN outside."""
    from scipy.special._ufuncs import _lambertw as ufunc

    z = np.asarray(z) if isinstance(z, list | tuple) else z
    is_real = not np.iscomplexobj(z) and np.ndim(k) == 0 and k in (0, -1)
    if is_real and has_arguments():
        is_real = not is_unusual(np.any((z < -np.exp(-1)) | ((z > 0) & (k == -1))))
    return ufunc(z if is_real else z + 0j, k, tol)


@stands_for("scipy.special.factorial")
def _factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    refuse_given("factorial", exact=exact, extend=extend != "zero")
    return np.where(np.asarray(n) < 0, 0, sc.gamma(np.asarray(n) + 1.0))[()]


@stands_for("scipy.special.comb")
def _comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    refuse_given("comb", exact=exact, repetition=repetition)
    N, k = np.asarray(N), np.asarray(k)
    return np.where((k <= N) & (k >= 0), sc.binom(N, k), 0)[()]


@stands_for("scipy.special.perm")
def _perm(N: Any, k: Any, exact: bool = False) -> Any:
    refuse_given("perm", exact=exact)
    N, k = np.asarray(N), np.asarray(k)
    return np.where((k <= N) & (k >= 0), sc.poch(N - k + 1, k), 0)[()]


@stands_for("scipy.special.sph_harm_y")
def _sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, *, diff_n: int = 0) -> Any:
    """By Gegenbauer's polynomial, since Legendre's function of cos has no slope at the poles."""
    refuse_given("sph_harm_y", diff_n=diff_n != 0)
    is_valid, sine = np.abs(m) <= n, np.sin(theta)
    n, k = np.where(is_valid, n, 0), np.where(is_valid, np.abs(m), 0)
    ratio = sc.gammaln(n - k + 1) - sc.gammaln(n + k + 1)
    scale = np.exp(ratio / 2 + k * np.log(2) + sc.gammaln(k + 0.5)) * np.sqrt(2 * n + 1) / 2 / np.pi
    sign = np.where(k % 2 == 0, 1, np.where(np.greater(m, 0) == (sine < 0), 1, -1))
    size = scale * sign * sine**k * sc.eval_gegenbauer(n - k, k + 0.5, np.cos(theta))
    return np.where(is_valid, size, 0) * np.exp(1j * np.multiply(m, phi))
