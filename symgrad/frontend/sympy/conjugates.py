"""Whether an expression is real although I is all over it, as many a modulus is in SymPy:

    Abs(1 + 1/(x + I))**2   becomes   1 + 1/(x + I) + 1/(x - I) + 1/(x**2 + 1)

It is worked out exactly at one random point, in the complex integers modulo a large prime. A
function is random too, but for a few identities that are known of it. So what is found real is so.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sympy as sp

from symgrad.frontend.sympy.messages import is_small
from symgrad.functions.table import is_sympys

#: -1 has no root modulo this.
_PRIME = 2**127 - 1
#: An exponent's coefficient is whole in these units, if its denominator is usual.
_UNITS = 720720
_Value: TypeAlias = tuple[int, int]

#: These are complex at some real numbers. The first are real at positive ones.
ON_POSITIVES = {"log", "log2", "log10", "log1p", "Sqrt", "Pow"}
CUT = {*ON_POSITIVES, "asin", "acos", "acosh", "atanh", "asec", "acsc", "asech", "acoth"}
#: They commute with conjugation. SymPy moves signs through the first two kinds.
_EVEN, _ODD = {"cos", "cosh"}, {"sin", "tan", "cot", "sinh", "tanh", "coth", "erf"}
_MIRRORED = {*_EVEN, *_ODD, "erfc", "gamma"}


def is_positive(expr: sp.Expr) -> bool:
    return is_small(expr) and bool(expr.is_nonnegative)


def _product(a: _Value, b: _Value) -> _Value:
    return (a[0] * b[0] - a[1] * b[1]) % _PRIME, (a[0] * b[1] + a[1] * b[0]) % _PRIME


def _power(a: _Value, n: int) -> _Value:
    if n < 0:
        scale = pow(a[0] ** 2 + a[1] ** 2, _PRIME - 2, _PRIME)
        return _power(_product((a[0], -a[1]), (scale, 0)), -n)
    half = _power(_product(a, a), n // 2) if n > 1 else (1, 0)
    return _product(half, a) if n % 2 else half


class RandomPoint:
    def __init__(self, is_complex: Callable[[Any], bool]) -> None:
        """`is_complex` tells of a leaf, or a function, that it is so whatever is in it."""
        self._is_complex, generator = is_complex, random.Random(0)
        self._random = functools.cache(lambda *_: generator.randrange(1, _PRIME))
        self._known: dict[int, tuple[Any, _Value]] = {}

    def is_real(self, kind: type, parts: Sequence[Any]) -> bool:
        """Of their sum or their product."""
        return not _joined(kind, list(map(self._value, parts)))[1]

    def _value(self, root: Any) -> _Value:
        known, stack = self._known, [root]
        while stack:
            expr = stack[-1]
            if id(expr) not in known:
                if waiting := [arg for arg in expr.args if id(arg) not in known]:
                    stack += waiting
                    continue
                known[id(expr)] = expr, self._of(expr, [known[id(arg)][1] for arg in expr.args])
            stack.pop()
        return known[id(root)][1]

    def _of(self, expr: Any, args: Sequence[_Value]) -> _Value:
        kind = type(expr)
        if expr is sp.I:
            return 0, 1
        if expr.is_Rational or expr.is_Float:
            exact = sp.Rational(expr)
            return _product((exact.p, 0), _power((exact.q, 0), -1))
        if kind in (sp.Add, sp.Mul):
            return _joined(kind, args)
        if kind is sp.Pow and expr.exp.is_Integer and abs(expr.exp) < 2**64:
            return _power(args[0], int(expr.exp))
        if kind is sp.conjugate:
            return args[0][0], -args[0][1] % _PRIME
        if kind is sp.exp or (kind is sp.Pow and is_positive(expr.base)):
            terms = sp.Add.make_args(expr.exp)
            return _joined(sp.Mul, [self._exponential(expr.base, term) for term in terms])
        if kind.__name__ in _MIRRORED and is_sympys(kind):
            (x, y), is_even, is_odd = args[0], kind.__name__ in _EVEN, kind.__name__ in _ODD
            key: Any = kind, x * x % _PRIME if is_even or is_odd else x, y * y % _PRIME
            real, imag = x**is_odd * self._random(key), x**is_even * y * self._random(key, sp.I)
            return real % _PRIME, imag % _PRIME
        own = (kind, *args) if args else expr
        is_cut = kind.__name__ in CUT
        is_cut &= not (kind.__name__ in ON_POSITIVES and is_positive(expr.args[0]))
        is_complex = is_cut or self._is_complex(expr) or any(y for _, y in args)
        is_complex &= kind not in (sp.re, sp.im, sp.Abs, sp.arg)
        return self._random(own), self._random(own, sp.I) * is_complex

    def _exponential(self, of: Any, term: Any) -> _Value:
        """So that `exp(2*I*x)` is the square of `exp(I*x)`, whose conjugate is its inverse."""
        coefficient, rest = term.as_coeff_Mul(rational=True)
        count, result = coefficient * _UNITS, (1, 0)
        for is_turn, x in enumerate(self._value(rest if count.is_Integer else term)):
            least = min(x, _PRIME - x)
            base = self._random(sp.exp, of, least, is_turn), is_turn
            base = _product(base, _power((base[0], -1), -1)) if is_turn else base
            sign = 0 if not x else 1 if x == least else -1
            result = _product(
                result, _power(base, sign * (int(count) if count.is_Integer else _UNITS))
            )
        return result


def _joined(kind: type, values: Sequence[_Value]) -> _Value:
    if kind is sp.Mul:
        return functools.reduce(_product, values)
    return sum(x for x, _ in values) % _PRIME, sum(y for _, y in values) % _PRIME
