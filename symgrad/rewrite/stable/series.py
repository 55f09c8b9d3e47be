"""Power series at 0 with exact coefficients, so that what cancels on paper cancels here."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

#: From a power of x to its coefficient.
Taylor: TypeAlias = Callable[[int], Fraction]


@dataclass(frozen=True)
class Series:
    """`x**order*(terms[0] + terms[1]*x + ...)`. The first is not 0; later ones are unknown."""

    order: int
    terms: tuple[Fraction, ...]

    def __add__(self, other: Series) -> Series:
        low = min(self.order, other.order)
        total = [Fraction()] * (min(s.order + len(s.terms) for s in (self, other)) - low)
        for series in (self, other):
            for k, term in zip(range(series.order - low, len(total)), series.terms):
                total[k] += term
        zeros = next((k for k, term in enumerate(total) if term), len(total))
        return Series(low + zeros, tuple(total[zeros:]))

    def __mul__(self, other: Series) -> Series:
        total = [Fraction()] * min(len(self.terms), len(other.terms))
        for j, a in enumerate(self.terms):
            for k, b in zip(range(j, len(total)), other.terms) if a else ():
                if b:
                    total[k] += a * b
        return Series(self.order + other.order, tuple(total))

    def __pow__(self, n: int) -> Series:
        if n == 1:
            return self
        if not self.terms:
            raise ZeroDivisionError
        a, b = self.terms, [self.terms[0] ** n]
        for k in range(1, len(a)):
            parts = [(j * (n + 1) - k) * a[j] * b[k - j] for j in range(1, k + 1) if a[j]]
            b.append(sum(parts, Fraction()) / (k * a[0]))
        return Series(self.order * n, tuple(b))


def monomial(scale: Fraction, power: int, count: int) -> Series:
    return Series(power, (scale, *[Fraction()] * (count - 1)))


def composed(taylor: Taylor, scale: Fraction, power: int, count: int) -> Series:
    """A function of `scale*x**power`, to `count` terms."""
    first = next(k for k in range(MOST_ORDER + 1) if taylor(k))
    terms = [Fraction()] * count
    for k, at in enumerate(range(0, count, power), first):
        terms[at] = taylor(k) * scale**k
    return Series(first * power, tuple(terms))


def binomial(p: Fraction) -> Taylor:
    """Of `(1 + x)**p`."""
    return lambda k: math.prod([(p - j) / (j + 1) for j in range(k)], start=Fraction(1))


def bessel(n: int, sign: int) -> Taylor:
    """Of `besselj(n, x)` for the sign -1, and of `besseli(n, x)` for 1."""

    def taylor(k: int) -> Fraction:
        m, odd = divmod(k - n, 2)
        if m < 0 or odd:
            return Fraction()
        return Fraction(sign**m, 2**k * math.factorial(m) * math.factorial(m + n))

    return taylor


def _wave(parity: int, sign: int) -> Taylor:
    return lambda k: Fraction(sign ** (k // 2) * (k % 2 == parity), math.factorial(k))


def _integral(even: Taylor, sign: int) -> Taylor:
    """Of the integral from 0 of a function of `sign*x**2`."""
    return lambda k: sign ** (k // 2) * even(k // 2) / k if k % 2 else Fraction()


def _over(above: Taylor, below: Taylor) -> Taylor:
    @functools.cache
    def taylor(k: int) -> Fraction:
        return (above(k) - sum(taylor(j) * below(k - j) for j in range(k))) / below(0)

    return taylor


def _exp(k: int) -> Fraction:
    return Fraction(1, math.factorial(k))


def _one(k: int) -> Fraction:
    return Fraction(k == 0)


def _erf(k: int) -> Fraction:
    return Fraction(2 / math.sqrt(math.pi)) * _integral(_exp, -1)(k)


#: A function that starts later than this has no series here.
MOST_ORDER = 8

TAYLOR: dict[str, Taylor] = {
    "exp": _exp,
    "expm1": lambda k: _exp(k) - _one(k),
    "log1p": lambda k: Fraction((-1) ** (k + 1), k) if k else Fraction(),
    "sin": _wave(1, -1),
    "cos": _wave(0, -1),
    "tan": _over(_wave(1, -1), _wave(0, -1)),
    "sec": _over(_one, _wave(0, -1)),
    "sinc": lambda k: _wave(1, -1)(k + 1),
    "sinh": _wave(1, 1),
    "cosh": _wave(0, 1),
    "tanh": _over(_wave(1, 1), _wave(0, 1)),
    "sech": _over(_one, _wave(0, 1)),
    "atan": _integral(binomial(Fraction(-1)), 1),
    "atanh": _integral(binomial(Fraction(-1)), -1),
    "asin": _integral(binomial(Fraction(-1, 2)), -1),
    "asinh": _integral(binomial(Fraction(-1, 2)), 1),
    "erf": _erf,
}
#: Functions with a pole at 0, and those that they are 1 over.
POLES = {"cot": "tan", "csc": "sin", "coth": "tanh", "csch": "sinh"}
