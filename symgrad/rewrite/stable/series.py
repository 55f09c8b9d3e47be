"""Power series at 0 with many digits, so that what cancels on paper cancels here. Use `DIGITS`."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

#: From a power of x to its coefficient.
Taylor: TypeAlias = Callable[[int], Fraction]


#: Enough digits that only the rounding of the user's own constants shows.
DIGITS = decimal.Context(prec=50, traps=[])
#: Among the first terms, what is this small beside its parts has cancelled: `sqrt(5)**2` is 5.
_CANCELLED, _FIRST = Decimal("1e-14"), 10
_ZERO = Decimal()


def _number(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def _total(parts: Sequence[Decimal], place: int) -> Decimal:
    total = sum(parts, _ZERO)
    is_noise = total and place < _FIRST and abs(total) < _CANCELLED * max(map(abs, parts))
    return _ZERO if is_noise else total


@dataclass(frozen=True)
class Series:
    """`x**order*(terms[0] + terms[1]*x + ...)`. The first is not 0; later ones are unknown."""

    order: int
    terms: tuple[Decimal, ...]

    def __add__(self, other: Series) -> Series:
        low = min(self.order, other.order)
        count = min(s.order + len(s.terms) for s in (self, other)) - low
        a, b = ((_ZERO,) * (s.order - low) + s.terms for s in (self, other))
        total = [_total(pair, k) for k, pair in enumerate(zip(a[:count], b))]
        zeros = next((k for k, term in enumerate(total) if term), len(total))
        return Series(low + zeros, tuple(total[zeros:]))

    def __mul__(self, other: Series) -> Series:
        a, b = self.terms, other.terms
        used = [j for j, term in enumerate(a) if term]
        total = [
            _total([a[j] * b[k - j] for j in used if j <= k], k) for k in range(min(len(a), len(b)))
        ]
        return Series(self.order + other.order, tuple(total))

    def __pow__(self, n: int) -> Series:
        if n == 1:
            return self
        if not self.terms:
            raise ZeroDivisionError
        a, b = self.terms, [self.terms[0] ** n]
        for k in range(1, len(a)):
            parts = [(j * (n + 1) - k) * a[j] * b[k - j] for j in range(1, k + 1) if a[j]]
            b.append(_total(parts, k) / (k * a[0]))
        return Series(self.order * n, tuple(b))


def monomial(scale: Fraction, power: int, count: int) -> Series:
    return Series(power, (_number(scale), *[_ZERO] * (count - 1)))


def composed(taylor: Taylor, scale: Fraction, power: int, count: int) -> Series:
    """A function of `scale*x**power`, to `count` terms."""
    first = next(k for k in range(MOST_ORDER + 1) if taylor(k))
    terms, factor = [_ZERO] * count, _number(scale)
    for k, at in enumerate(range(0, count, power), first):
        terms[at] = _number(taylor(k)) * factor**k
    return Series(first * power, tuple(terms))


def binomial(p: Fraction) -> Taylor:
    """Of `(1 + x)**p`."""

    @functools.cache
    def taylor(k: int) -> Fraction:
        return taylor(k - 1) * (p - k + 1) / k if k else Fraction(1)

    return taylor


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
    """Of a quotient by an even function."""

    @functools.cache
    def taylor(k: int) -> Fraction:
        earlier = [taylor(j) * below(k - j) for j in range(k % 2, k, 2) if taylor(j)]
        return (above(k) - sum(earlier)) / below(0)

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
