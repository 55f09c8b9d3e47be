"""Python's `complex`, `cmath`, and what NumPy decides by the values of complex numbers."""

from __future__ import annotations

import cmath
from typing import Any

import numpy as np

from symgrad.frontend.complex.array import joined
from symgrad.frontend.python import arrays, branches, indexing
from symgrad.frontend.python.library import rule
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.python.values import (
    holds_complex,
    is_number,
    sample,
    scalar,
    traits_of,
    untied,
)


def _as_kind(number: Any, kind: type) -> Any:
    return scalar(untied(number), kind, traits_of(number)._replace(follows=None))


def _joined(real: Any, imag: Any) -> Any:
    return joined(real, imag)


_joined.natively = complex  # type: ignore[attr-defined]


@rule(complex)
def _complex(r: Reading, real: Any = 0, imag: Any = None) -> Any:
    given = [x for x in (real, imag) if x is not None]
    complex(*map(sample, given))  # Python's own errors.
    a, *b = [x if is_number(x) else indexing.item(r, x, (0,) * x.ndim) for x in given]
    x, y = r.attribute(a, "real"), r.attribute(a, "imag")
    if b:
        x = r.call(np.subtract, x, r.attribute(b[0], "imag")) if holds_complex(b[0]) else x
        y = (
            r.call(np.add, y, r.attribute(b[0], "real"))
            if holds_complex(a)
            else r.call(np.real, *b)
        )
    return _as_kind(arrays.apply(r, _joined, x, y), complex)


def _converting(kind: type) -> None:
    @rule(kind)
    def convert(r: Reading, value: Any, *imag: Any) -> Any:
        if imag or is_number(value):
            return arrays.apply(r, np.astype, _complex(r, value, *imag), kind)
        return r.call(np.array, value, kind)


_converting(np.complex128)
_converting(np.complex64)


def _like_numpy(name: str, function: Any, kind: type) -> None:
    own = getattr(cmath, name)

    @rule(own)
    def apply(r: Reading, z: Any, *base: Any) -> Any:
        own(*[0.5 if is_number(x) else sample(x) for x in (z, *base)])  # Python's own errors.
        z = r.call(complex, z)
        if base:
            return r.call(_logarithm, z, *base)
        if r.is_literal:
            r.checked(own, z)
        result = r.call(function, z)
        if kind is complex and name != "sqrt":
            r.unless_finite(result)
        return _as_kind(result, kind)


_COMPLEX = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
for _name in _COMPLEX.split():
    _like_numpy(_name, getattr(np, _name), complex)
for _name in "isnan", "isinf", "isfinite":
    _like_numpy(_name, getattr(np, _name), bool)
_like_numpy("phase", np.angle, float)


@rule(np.real_if_close)
def _real_if_close(r: Reading, a: Any, tol: Any = 100) -> Any:
    """The dtype of its result depends on the values."""
    a = r.call(np.asarray, a)
    if not holds_complex(a):
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    is_real = branches.truth(r, r.call(_is_nearly_real, a, limit))
    return branches.branch(r, r.site, is_real, lambda: r.attribute(a, "real"), lambda: a)


def has_arguments() -> bool:
    """For code that is read: whether that is for a call, and not for `sg.trace`."""
    return True


rule(has_arguments, always=True)(lambda r: not r.is_abstract)


# These are read, like the user's code.


def _is_nearly_real(a: Any, limit: Any) -> Any:
    return np.all(np.abs(a.imag) < limit)


def _logarithm(z: Any, base: Any) -> Any:
    return cmath.log(z) / cmath.log(base)


@stands_for("cmath.polar")
def _polar(z: Any) -> Any:
    return abs(complex(z)), cmath.phase(z)


@stands_for("cmath.rect")
def _rect(r: Any, phi: Any) -> Any:
    return complex(r * np.cos(phi), r * np.sin(phi))


@stands_for("cmath.isclose")
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    is_near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (is_near and cmath.isfinite(a - b)))
