"""What NumPy's own code for polynomials and sets does by the values of its arrays.

It drops leading coefficients that are 0, and with them their slopes. Here they stay.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.frontend.naming import stop_gradient
from symgrad.frontend.python.options import is_unusual, leading_zeros, refuse_given
from symgrad.frontend.python.substitutes import stands_for

stands_for("numpy.polynomial.polyutils.trimseq")(lambda seq: seq)
#: The largest matrix whose characteristic polynomial is taken from its 2**n minors.
_LARGEST_EXPANDED = 10
_by_roots = np.poly.__wrapped__  # type: ignore[attr-defined]


@stands_for("numpy.poly1d.__init__")
def _poly1d(own: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
    own._variable = variable or "x"
    own._coeffs = np.poly(c_or_r) if r else _coefficients(c_or_r)


def _coefficients(p: Any) -> Any:
    return p.coeffs if isinstance(p, np.poly1d) else np.atleast_1d(np.asarray(p))


def _like(found: Any, *given: Any) -> Any:
    return np.poly1d(found) if any([isinstance(p, np.poly1d) for p in given]) else found


@stands_for("numpy.polymul")
def _polymul(a1: Any, a2: Any) -> Any:
    return _like(np.convolve(_coefficients(a1), _coefficients(a2)), a1, a2)


@stands_for("numpy.trim_zeros", "scipy.signal._polyutils._trim_zeros")
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    own = np.asarray(filt)
    refuse_given("np.trim_zeros", **{"several axes": own.ndim != 1})
    first = leading_zeros(own) if "f" in trim.lower() else 0
    return filt[first : len(own) - (leading_zeros(own[::-1]) if "b" in trim.lower() else 0)]


@stands_for("numpy.polyint")
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    found, constants = _coefficients(p), np.atleast_1d(0.0 if k is None else k)
    for j in range(m):
        found = np.append(found / np.arange(len(found), 0, -1), constants[j * (len(constants) > 1)])
    return _like(found, p)


@stands_for("numpy.poly")
def _poly(seq_of_zeros: Any) -> Any:
    """By principal minors: unlike eigenvalues, they are smooth at a repeated root."""
    a = np.asarray(seq_of_zeros)
    if a.ndim != 2 or a.dtype.kind == "c" or not 0 < a.shape[0] == a.shape[1] <= _LARGEST_EXPANDED:
        return _by_roots(a)
    n = len(a)
    is_in = (np.arange(2**n)[:, None] >> np.arange(n)) % 2 == 1
    minors = np.linalg.det(
        np.where(is_in[:, None] & is_in[:, :, None], -1.0 * a, np.eye(n, dtype="f"))
    )
    sums = np.sum(np.where(is_in.sum(axis=1) == np.arange(1, n + 1)[:, None], minors, 0), axis=1)
    return np.concatenate([np.ones(1, sums.dtype), sums])  # The first is known to have no slope.


@stands_for("numpy.roots")
def _roots(p: Any) -> Any:
    whole = _coefficients(p) * 1.0
    if whole.ndim != 1:
        raise ValueError("np.roots takes one vector of coefficients.")
    own = whole
    while len(own) > 1 and is_unusual(stop_gradient(own[0]) == 0):
        own = own[1:]
    if 1 < len(own) < len(whole):
        # Leading zeros have slopes too. Each remainder makes one more order right, and no more.
        high, low = whole[: -len(own)], own
        for _ in range(2):
            rest = np.concatenate([high, np.zeros_like(low)])
            for _ in range(len(high)):
                rest = rest[1:] - rest[0] / own[0] * np.pad(own[1:], (0, len(rest) - len(own)))
            own = low + rest
        own = own + np.sum(high.real**2.5)
    found, short = _of_companion(own), own
    while len(short) > 1 and is_unusual(stop_gradient(short[-1]) == 0):
        short = short[:-1]
    if len(short) == len(own):
        return found
    # So have trailing ones. The roots get the order that NumPy finds without them.
    model = np.concatenate([_of_companion(short), np.zeros(len(own) - len(short))])
    order = lambda z: np.argsort(z.real + z.imag / np.pi)
    return found[order(found)][np.argsort(order(model))]


def _of_companion(p: Any) -> Any:
    if len(p) < 2:
        return np.zeros(0)
    return np.linalg.eigvals(np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype="f")]))


def _fitted(design: Any, y: Any, w: Any, rcond: Any) -> tuple[Any, Any]:
    """The coefficients and the weighted design. Columns of length 1 make `rcond` meaningful."""
    y = np.asarray(y) + 0.0
    if w is not None:
        design, y = design * np.asarray(w)[:, None], (y.T * np.asarray(w)).T
    lengths = np.linalg.norm(design, axis=0)
    lengths = np.where(lengths == 0, 1, lengths)
    cutoff = len(design) * np.finfo(float).eps if rcond is None else rcond
    found = (np.linalg.lstsq(design / lengths, y, cutoff)[0].T / lengths).T
    return found, (design, y - design @ found)


@stands_for("numpy.polyfit")
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    refuse_given("np.polyfit", full=full)
    found, (design, misfit) = _fitted(np.vander(np.asarray(x) + 0.0, deg + 1), y, w, rcond)
    if not cov:
        return found
    if cov != "unscaled" and len(design) <= deg + 1:
        raise ValueError("Scaling the covariance takes more points than coefficients.")
    variance = np.sum(misfit**2, axis=0) / (len(design) - deg - 1)
    inverse = np.linalg.pinv(design)
    return found, np.multiply.outer(inverse @ inverse.T, 1 if cov == "unscaled" else variance)


@stands_for("numpy.polynomial.polyutils._fit")
def _fit(
    vander_f: Any, x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None
) -> Any:
    refuse_given("A fit of np.polynomial", full=full, **{"a list of degrees": np.ndim(deg) > 0})
    return _fitted(vander_f(np.asarray(x) + 0.0, deg), y, w, rcond)[0]


@stands_for("numpy.unique")
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values = np.asarray(ar)
    refuse_given("np.unique", axis=axis, integers=values.dtype.kind != "f")
    order = np.argsort(values.ravel())
    ranked = values.ravel()[order]
    is_new = (ranked[1:] != ranked[:-1]) & ~(np.isnan(ranked[:-1]) & equal_nan)
    is_new = np.concatenate([np.ones(min(values.size, 1), bool), is_new])
    starts = np.flatnonzero(is_new)
    inverse = (np.cumsum(is_new) - 1)[np.argsort(order)].reshape(values.shape)
    found = [order[starts]] * return_index + [inverse] * return_inverse
    found += [np.diff(starts, append=values.size)] * return_counts
    return (ranked[starts], *found) if found else ranked[starts]
