"""The functions of `scipy.special` that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special as sc

from symgrad.frontend import activations
from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.scipy_roots import refuse_given
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy.rows import applied


@stands_for("scipy.special.logsumexp")
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is None and not return_sign and not np.iscomplexobj(a):
        return activations.logsumexp(np.atleast_1d(a), axis, keepdims)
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
    if not derivative:
        return applied(name, n, z)
    return (n * applied(name, abs(n - 1), z) - (n + 1) * applied(name, n + 1, z)) / (2 * n + 1)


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
