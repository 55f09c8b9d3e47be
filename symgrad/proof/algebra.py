"""Exact algebra on sums of powers: enough to prove most identities between derivatives.

A value is a sum of monomials with rational coefficients and rational exponents. A base is a symbol,
a function of values, the exponential of a monomial, or a stand-in for a sum that is raised to a
power. Every step holds wherever the formula is real and finite, so a value that comes out as zero
is zero there. The converse does not hold: an identity may be missed.
"""

from __future__ import annotations

import cmath
import math
import random
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import sympy as sp

Rational: TypeAlias = Fraction | int
#: Pairs of a base's number and its exponent, in the order of the bases.
Monomial: TypeAlias = tuple[tuple[int, Rational], ...]
Value: TypeAlias = dict[Monomial, Rational]

#: Larger products and powers of sums are left unexpanded until they must be.
_EAGER_TERMS, _EAGER_POWER = 600, 4
_MOST_TERMS, _MOST_POWER = 200_000, 2000


class UndecidedError(Exception):
    """This algebra cannot go on: a value is undefined, or grows too large."""


@dataclass
class _Base:
    head: Hashable
    args: tuple[Value, ...]
    #: An arbitrary number that respects the sums: it spares most exact comparisons.
    sample: complex
    positive: bool
    #: Whether it involves something that takes whole values only.
    discrete: bool
    imaginary: bool
    #: Whether it is of a kind among which this algebra misses no identity.
    independent: bool


def number(value: Rational) -> Value:
    return {(): value} if value else {}


def as_number(value: Value) -> Rational | None:
    return None if len(value) > (() in value) else value.get((), 0)


def total(values: Iterable[Value]) -> Value:
    result: Value = {}
    for value in values:
        for monomial, coefficient in value.items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return {monomial: c for monomial, c in result.items() if c}


def scaled(value: Value, factor: Rational) -> Value:
    return {monomial: c * factor for monomial, c in value.items()} if factor else {}


def difference(a: Value, b: Value) -> Value:
    return total([a, scaled(b, -1)])


def _merged(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    powers = dict(a)
    for base, exponent in b:
        powers[base] = powers.get(base, 0) + exponent
    return tuple(sorted([pair for pair in powers.items() if pair[1]]))


def _raised(monomial: Monomial, power: Rational) -> Monomial:
    return tuple([(base, exponent * power) for base, exponent in monomial])


def _expanded(a: Value, b: Value) -> Value:
    if len(a) * len(b) > _MOST_TERMS:
        raise UndecidedError
    return total({_merged(left, right): c * d for right, d in b.items()} for left, c in a.items())


class Algebra:
    """The bases met so far, and the operations that make new ones."""

    def __init__(self) -> None:
        self._bases: list[_Base] = []
        self._seen: dict[Hashable, int] = {}
        self._by_head: dict[Hashable, list[int]] = {}
        self._random = random.Random(0)
        #: The bases whose exponential has a form of its own.
        self.exponentials: dict[Monomial, Value] = {}

    def base(
        self,
        head: Hashable,
        args: Sequence[Value] = (),
        positive: bool = False,
        discrete: bool = False,
    ) -> int:
        """The number of `head(*args)`, which is the same for arguments that are provably equal."""
        key = (head, *[frozenset(arg.items()) for arg in args])
        if key not in self._seen:
            peers = self._by_head.setdefault((head, len(args)), [])
            same = (k for k in peers if all(map(self.equal, args, self._bases[k].args)))
            found = next(same, len(self._bases))
            if found == len(self._bases):
                inner = [base for arg in args for base in self._bases_in(arg)]
                own = self._sample(args[0]) if head == "sum" else self._random.uniform(0.8, 1.25)
                discrete = discrete or any(base.discrete for base in inner)
                imaginary = head in ("sum", "exp") and any(base.imaginary for base in inner)
                imaginary = imaginary or (head == "sum" and args[0] == number(-1))
                independent = self._is_independent(head, args)
                facts = positive, discrete, imaginary, independent
                self._bases.append(_Base(head, tuple(args), own, *facts))
                peers.append(found)
            self._seen[key] = found
        return self._seen[key]

    def atom(self, head: Hashable, args: Sequence[Value] = (), **facts: bool) -> Value:
        return {((self.base(head, args, **facts), 1),): 1}

    def _bases_in(self, value: Value) -> list[_Base]:
        return [self._bases[base] for monomial in value for base, _ in monomial]

    def is_discrete(self, value: Value) -> bool:
        return any(base.discrete for base in self._bases_in(value))

    def _is_independent(self, head: Hashable, args: Sequence[Value]) -> bool:
        if head == "sum":
            return self._is_complete(args[0])
        if head != "exp":
            return isinstance(head, sp.Symbol) or head is sp.pi
        inner = self._bases_in(args[0])
        varying = [base for base in inner if isinstance(base.head, sp.Symbol)]
        constant = [b for b in inner if b.head == "sum" and as_number(b.args[0]) is not None]
        pi = [base for base in inner if base.head is sp.pi and varying]
        return len(varying) + len(constant) + len(pi) == len(inner)

    def _is_complete(self, value: Value) -> bool:
        """Whether `is_zero` decides: there are no roots of sums, and no unknown functions."""
        return all(
            base.independent
            and (e.denominator == 1 or base.head != "sum" or as_number(base.args[0]) is not None)
            for monomial in value
            for base, e in [(self._bases[b], e) for b, e in monomial]
        )

    def may_vanish(self, value: Value) -> bool:
        """Whether a value that `is_zero` denies may yet be zero over a whole region."""
        if self.is_discrete(value):
            return True
        if len(value) == 1:
            return not all(base.independent or base.positive for base in self._bases_in(value))
        return not self._is_complete(value)

    def is_positive(self, value: Value) -> bool:
        """Whether every term is visibly above 0."""
        signs = [c > 0 for c in value.values()]
        return bool(value) and all(signs) and all(b.positive for b in self._bases_in(value))

    def _sample(self, value: Value) -> complex:
        try:
            return sum(
                complex(c) * math.prod([complex(self._bases[b].sample) ** float(e) for b, e in m])
                for m, c in value.items()
            )
        except (OverflowError, ZeroDivisionError):
            return cmath.nan

    def looks_nonzero(self, value: Value) -> bool:
        """A quick test that `is_zero` would fail."""
        terms = [self._sample({monomial: c}) for monomial, c in value.items()]
        return abs(sum(terms)) > 1e-6 * sum(map(abs, terms))

    def equal(self, a: Value, b: Value) -> bool:
        return self.is_zero(difference(a, b))

    def is_zero(self, value: Value) -> bool:
        """Clears the stand-ins for sums, latest first, until nothing is left or none is."""
        if self.looks_nonzero(value):
            return False
        pending = [value]
        while pending:
            value = pending.pop()
            if not value:
                continue
            sums = [b for monomial in value for b, _ in monomial if self._bases[b].head == "sum"]
            if not sums:
                return False
            last = max(sums)
            # Powers that differ by a whole number belong together, and must cancel on their own.
            groups: dict[Rational, dict[Rational, Value]] = {}
            for monomial, c in value.items():
                power = dict(monomial).get(last, 0)
                rest = tuple([pair for pair in monomial if pair[0] != last])
                groups.setdefault(power % 1, {}).setdefault(power, {})[rest] = c
            for group in groups.values():
                highest, span = max(group), int(max(group) - min(group))
                if span > _MOST_POWER:
                    raise UndecidedError
                horner = group[highest]
                for k in range(1, span + 1):
                    product = _expanded(horner, self._bases[last].args[0])
                    horner = total([product, group.get(highest - k, {})])
                pending.append(horner)
        return True

    def _stand_in(self, value: Value, power: Rational = 1) -> Value:
        base = self.base("sum", [value], positive=self.is_positive(value))
        return {((base, power),): 1}

    def product(self, a: Value, b: Value) -> Value:
        if len(a) > 1 < len(b) and len(a) * len(b) > _EAGER_TERMS:
            return _expanded(self.power(a, 1), self.power(b, 1))
        return _expanded(a, b)

    def _split(self, value: Value, any_sign: bool) -> tuple[Rational, Monomial, Value]:
        """A coefficient, a monomial and the rest. Unless `any_sign`, the first two are positive."""
        rows = [dict(monomial) for monomial in value]
        bases = sorted({b for row in rows for b in row if any_sign or self._bases[b].positive})
        lowest = [(base, min([row.get(base, 0) for row in rows])) for base in bases]
        common = tuple([pair for pair in lowest if pair[1]])
        rest = _expanded(value, {_raised(common, -1): 1})
        lead = rest[max(rest)]
        lead = lead if any_sign or lead > 0 else -lead
        return lead, common, scaled(rest, 1 / Fraction(lead))

    def _positive_factors(self, value: Value) -> list[tuple[int, Rational]]:
        """Bases and exponents whose product is the value, each positive if the value is."""
        lead, common, rest = self._split(value, any_sign=False)
        factors = list(common)
        for whole, sign in ((lead.numerator, 1), (lead.denominator, -1)):
            primes = sp.factorint(whole, limit=1000) if whole < 2**128 else {whole: 1}
            for prime, count in primes.items():
                base = self.base("sum", [number(int(prime))], positive=True)
                factors.append((base, sign * int(count)))
        [(monomial, c), *others] = rest.items()
        if not others and c == 1 and (not monomial or [abs(e) for _, e in monomial] == [1]):
            return factors + list(monomial)
        return [*factors, *next(iter(self._stand_in(rest)))]

    def power(self, value: Value, exponent: Rational) -> Value:
        if not exponent:
            return number(1)
        if not value or (len(value) > 1 and self.is_zero(value)):
            if exponent < 0:
                raise UndecidedError
            return {}
        if exponent.denominator > 1:
            monomial: Monomial = ()
            for base, own in self._positive_factors(value):
                monomial = _merged(monomial, ((base, own * exponent),))
            return {monomial: 1}
        whole = int(exponent)
        if abs(whole) > _MOST_POWER:
            raise UndecidedError
        if 1 < whole <= _EAGER_POWER and len(value) ** whole <= _EAGER_TERMS:
            return _expanded(value, self.power(value, whole - 1) if whole > 2 else value)
        lead, common, rest = self._split(value, any_sign=True)
        front: Value = {_raised(common, whole): Fraction(lead) ** whole}
        return front if len(rest) == 1 else _expanded(front, self._stand_in(rest, whole))

    def log(self, value: Value) -> Value:
        if self.is_zero(value):
            raise UndecidedError
        terms = []
        for base, exponent in self._positive_factors(value):
            known = self._bases[base]
            undone = known.head == "exp" and known.positive
            term = known.args[0] if undone else self.atom("log", [{((base, 1),): 1}])
            terms.append(scaled(term, exponent))
        return total(terms)

    def exp(self, value: Value) -> Value:
        result = number(1)
        for monomial, c in self._tidied(value).items():
            bases = [self._bases[base] for base, _ in monomial]
            if [(b.head, e) for b, (_, e) in zip(bases, monomial)] == [("log", 1)]:
                factor = self.power(bases[0].args[0], c)
            elif monomial in self.exponentials and c.denominator == 1:
                factor = self.power(self.exponentials[monomial], c)
            else:
                # x**k is exp(k*log(x)), and may be negative where k is a whole number.
                signed = any(b.discrete for b in bases) and any(b.head == "log" for b in bases)
                positive = not signed and not any(b.imaginary for b in bases)
                factor = {((self.base("exp", [{monomial: 1}], positive=positive), c),): 1}
            result = _expanded(result, factor)
        return result

    def _tidied(self, value: Value) -> Value:
        """With whole powers of numbers in the coefficients, so that like terms meet."""
        terms = []
        for monomial, c in value.items():
            kept = []
            for base, exponent in monomial:
                known = self._bases[base]
                own = as_number(known.args[0]) if known.head == "sum" else None
                if own is not None:
                    c, exponent = c * Fraction(own) ** math.floor(exponent), exponent % 1
                if exponent:
                    kept.append((base, exponent))
            terms.append({tuple(kept): c})
        return total(terms)

    def oriented(self, value: Value) -> tuple[int, Value]:
        """The value or its negative, whichever is the usual one, and the sign that it took."""
        sign = -1 if value and value[max(value)] < 0 else 1
        return sign, scaled(value, sign)

    def direction(self, value: Value) -> tuple[int, int]:
        """A sign and a number. Positive multiples of a value share both."""
        sign, rest = self.oriented(self._split(value, any_sign=False)[2])
        return sign, self.base("direction", [rest])
