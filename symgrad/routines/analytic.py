"""SciPy's special functions of a complex argument, each with its complex derivative."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import complex_numbers as c
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents

_ROOT_PI = g.real(sp.sqrt(sp.pi))
_HALF_ROOT = g.real(1 / sp.sqrt(2))
#: The Bessel functions' slopes are these multiples of the orders below and above, over 2.
_BESSEL = dict.fromkeys(["jv", "yv", "hankel1", "hankel2"], (1, -1)) | {
    "iv": (1, 1),
    "kv": (-1, -1),
}


def special(function: str, z: ComplexNode, parameter: Any = 0, order: int = 0) -> ComplexNode:
    """Of scalars, which may have free indices. Those become the batch of one call."""
    scalars = [*z, g.to_real(parameter)]
    indices = g.by_number({i for x in scalars for i in x.free})
    own = [g.by_number(x.free) for x in scalars]
    operands = [g.array_over(mine, x) for mine, x in zip(own, scalars)]
    leading = [tuple(map(indices.index, mine)) for mine in own]
    batch = tuple(map(g.extent, indices))
    return ComplexNode(*g.call(Analytic(function, order), operands, batch, leading)).at(*indices)


def voigt_profile(x: Node, sigma: Node, gamma: Node) -> Node:
    return special("voigt", ComplexNode(x, gamma), sigma).real


def wofz(z: ComplexNode) -> ComplexNode:
    return special("voigt", z, _HALF_ROOT).scaled(_ROOT_PI)


def _gaussian(z: ComplexNode) -> ComplexNode:
    return c.exp(-(z * z)).scaled(2 / _ROOT_PI)


def _dawsn_slope(z: ComplexNode) -> ComplexNode:
    """From that of `wofz`, on the side where the two do not cancel."""
    upper = c.select(z.imag < 0, -z, z)
    slope = special("voigt", upper, _HALF_ROOT, 1).scaled(_ROOT_PI * _ROOT_PI / 2)
    return (slope + (upper * c.exp(-(z * z))).scaled(_ROOT_PI)).over_i()


#: From the value, the argument and the parameter.
_SLOPES: dict[str, Callable[[ComplexNode, ComplexNode, Node], ComplexNode]] = {
    "erf": lambda f, z, _: _gaussian(z),
    "erfc": lambda f, z, _: -_gaussian(z),
    "erfi": lambda f, z, _: _gaussian(z.times_i()),
    "dawsn": lambda f, z, _: _dawsn_slope(z),
    "gamma": lambda f, z, _: f * special("psi", z),
    "loggamma": lambda f, z, _: special("psi", z),
    "exp1": lambda f, z, _: -(c.exp(-z) / z),
    "expi": lambda f, z, _: c.exp(z) / z,
    "lambertw": lambda f, z, _: c.exp(-f) / f.plus_real(1),
}


def _of_order(function: str) -> Callable[[ComplexNode, ComplexNode], ComplexNode]:
    def apply(order: ComplexNode, z: ComplexNode) -> ComplexNode:
        if not c.is_zero(order.imag):
            raise UnsupportedError(f"The order of {function} must be real.")
        return special(function, z, order.real)

    return apply


_SYMPY = {"besselj": "jv", "bessely": "yv", "besseli": "iv", "besselk": "kv"}
#: As `ELEMENTARY`: by the names of SciPy's ufuncs and of SymPy's classes.
SPECIAL: dict[str, Callable[..., ComplexNode]] = {
    **{name: functools.partial(special, name) for name in [*_SLOPES, "psi"] if name != "lambertw"},
    **{name: _of_order(_SYMPY.get(name, name)) for name in [*_BESSEL, *_SYMPY]},
    "wofz": wofz,
    "erfcx": lambda z: wofz(z.times_i()),
    "Ei": functools.partial(special, "expi"),
    "digamma": functools.partial(special, "psi"),
    "LambertW": lambda z, k=None: special("lambertw", z, k.real if k else 0),
    "_lambertw": lambda z, k, _: special("lambertw", z, k.real),
}


@dataclass(frozen=True)
class Analytic(g.Routine):
    """From the two parts of z and a real parameter, to the two parts of the value."""

    #: In `scipy.special`, or "voigt": the analytic function of x + i*gamma, with the parameter
    #: sigma, whose real part is the Voigt profile.
    function: str
    #: Of the derivative in z, for "voigt" and "psi".
    order: int = 0
    tags = ("analytic",)

    @property
    def name(self) -> str:
        return self.function + (f"_d{self.order}" if self.order else "")

    @property
    def title(self) -> str:
        own = "wofz or voigt_profile" if self.function == "voigt" else f"complex {self.function}"
        return f"SciPy's {own}"

    @property
    def overhead(self) -> int:
        return 50_000

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, ())] * 2

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        import scipy.special

        z, parameter = np.empty(batch, complex), np.asarray(operands[2], float)
        z.real, z.imag = operands[:2]
        with np.errstate(all="ignore"):
            if self.function == "voigt":
                value = _voigt(z.ravel(), parameter.ravel(), self.order).reshape(batch)
            elif self.order:
                value = _polygamma(z, self.order)
            elif self.function == "lambertw":
                value = scipy.special.lambertw(z, parameter.astype(int), 1e-14)
            else:
                given = [parameter] * (self.function in _BESSEL)
                value = getattr(scipy.special, self.function)(*given, z)
        return value.real, value.imag

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        own, z, parameter = self.function, ComplexNode(*operands[:2]), operands[2]
        if own in _SLOPES:
            slope = _SLOPES[own](ComplexNode(*results), z, parameter)
        elif own in _BESSEL:
            below, above = (special(own, z, parameter + k) for k in (-1, 1))
            slope = below.scaled(_BESSEL[own][0] / 2) + above.scaled(_BESSEL[own][1] / 2)
        else:
            slope = special(own, z, parameter, self.order + 1)
        cotangent = ComplexNode(*[part or g.ZERO for part in cotangents])
        by_parameter = None
        if wanted[2] and own in _BESSEL:
            raise UnsupportedError(
                f"{own} of a complex number cannot be differentiated in its order. "
                "Leave that out of wrt, or wrap it in sg.stop_gradient."
            )
        if wanted[2] and own == "voigt":  # By the heat equation, in which nothing cancels.
            curvature = special(own, z, parameter, self.order + 2)
            by_parameter = parameter * (cotangent * curvature.conjugate()).real
        return [*(cotangent * slope.conjugate()), by_parameter]


def _voigt(z: np.ndarray, sigma: np.ndarray, order: int) -> np.ndarray:
    """A derivative of `wofz(z / width) / (width * sqrt(pi))`, where `width = sigma * sqrt(2)`."""
    from scipy.special import wofz

    width = np.sqrt(2) * sigma
    u = np.empty_like(z)
    u.real, u.imag = z.real / width, z.imag / width
    # The recurrence cancels as |u|**(2*order), so far out it is the asymptotic series.
    is_far = ~(np.abs(u) < (7 if order else 1e8))
    value, near = np.empty_like(z), u[~is_far]
    before, own = -1j / math.sqrt(math.pi), wofz(near)
    for k in range(order):
        before, own = own, -2 * (near * own + max(k, 1) * before)
    value[~is_far] = own / (math.sqrt(math.pi) * width[~is_far] ** (order + 1))
    if is_far.any():
        value[is_far] = _far_voigt(z[is_far], u[is_far], width[is_far], order)
    return value


def _far_voigt(z: np.ndarray, u: np.ndarray, width: np.ndarray, order: int) -> np.ndarray:
    inverse = np.where(np.isinf(z), 0, 1 / z)
    ratio, series = (width * inverse) ** 2, np.ones_like(z)
    for k in range(40, 0, -1):
        series = 1 + series * ratio * ((2 * k + order) * (2 * k + order - 1) / (4 * k))
    value = series * inverse ** (order + 1) * (1j / math.pi * (-1) ** order * math.factorial(order))
    # The series misses a Gaussian, once on the real axis and twice below it.
    count = np.where(u.imag < -0.1, 2, np.abs(u.imag) <= 0.1) * (width != 0)
    gaussian = np.exp(-u * u) / (math.sqrt(math.pi) * width * (-width) ** order)
    hermite = np.polynomial.hermite.hermval(u, [0] * order + [1])
    is_felt = (count > 0) & (gaussian != 0) & np.isfinite(z)
    is_peak = (z == 0) & (width == 0) & (order == 0)
    return np.where(is_peak, np.inf, np.where(is_felt, value + count * gaussian * hermite, value))


def _polygamma(z: np.ndarray, order: int) -> np.ndarray:
    """SciPy has it only for real numbers. By reflection, recurrence and Stirling's series."""
    from scipy.special import bernoulli

    is_left = z.real < 0.5
    w = np.where(is_left, 1 - z, z)
    total = sum(math.factorial(order) * (1 / (w + k)) ** (order + 1) for k in range(16))
    inverse = 1 / (w + 16)
    for k, b in enumerate(bernoulli(20)):
        total += (
            (-1) ** k
            * b
            * math.factorial(k + order - 1)
            / math.factorial(k)
            * inverse ** (k + order)
        )
    total *= (-1) ** (order + 1)
    # The derivatives of cot are polynomials in it.
    slope = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        slope = slope.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    cotangent = 1 / np.tan(np.pi * (z - np.rint(z.real)))
    return np.where(is_left, (-1) ** order * total - np.pi ** (order + 1) * slope(cotangent), total)
