"""Complex arithmetic and the elementary functions, as formulas in two real nodes.

The sign of a zero picks the side of a cut, as in NumPy, and derivatives are those of that side. So
a product with a part that is known to be zero is kept, but under `shift`: it has no slope, and is
nothing on paper.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.marks import detour, rarely
from symgrad.functions.reals import whole
from symgrad.functions.table import make
from symgrad.graph import Node, Op, Operand
from symgrad.graph.companions import mapped

_ZERO = g.real(0.0)
#: NumPy multiplies out the powers below this.
_MOST_FACTORS = 100


def is_zero(x: Node) -> bool:
    """Whether it is 0 on paper. In floating point it has a sign, and may be NaN."""
    x = g.peek(x)
    return is_zero(x.args[0]) if x.op is Op.NEG else x.op == "shift" or g.is_value(x, 0)


def _as_zero(x: Node) -> Node:
    return x if x.op is Op.CONST or is_zero(x) else make("shift", x)


def _times(a: Node, b: Node) -> Node:
    return _as_zero(a * b) if is_zero(a) or is_zero(b) else a * b


def _plus(a: Node, b: Node) -> Node:
    if a.op is b.op is Op.CONST and is_zero(a) != is_zero(b):
        return b if is_zero(a) else a  # It stays exact.
    return _as_zero(a + b) if is_zero(a) and is_zero(b) else a + b


@dataclasses.dataclass(frozen=True)
class ComplexNode:
    """A complex scalar, or an array, as its two parts. The operators are for scalars."""

    real: Node
    imag: Node

    @staticmethod
    def of(value: ComplexNode | Operand | complex) -> ComplexNode:
        """A real number gets the imaginary part +0."""
        if isinstance(value, ComplexNode):
            return value
        if isinstance(value, complex):
            return ComplexNode(g.real(value.real), g.real(value.imag))
        node = g.constant(value)
        return ComplexNode(
            g.build(node.shape, g.to_real(g.element(node))) if node.shape else g.to_real(node),
            g.build(node.shape, _ZERO),
        )

    @staticmethod
    def tabulate(shape: Sequence[Node], element: Callable[..., ComplexNode]) -> ComplexNode:
        return element(*g.axes(shape)).map(lambda part: g.build(shape, part))

    def __iter__(self) -> Iterator[Node]:
        return iter((self.real, self.imag))

    @property
    def shape(self) -> g.Shape:
        return self.real.shape

    def map(self, function: Callable[[Node], Node]) -> ComplexNode:
        return ComplexNode(function(self.real), function(self.imag))

    def at(self, *position: Node | int) -> ComplexNode:
        return self.map(lambda part: g.read(part, position))

    def conjugate(self) -> ComplexNode:
        return ComplexNode(self.real, mapped(g.neg, self.imag))

    def times_i(self) -> ComplexNode:
        return ComplexNode(-self.imag, self.real)

    def over_i(self) -> ComplexNode:
        return ComplexNode(self.imag, -self.real)

    def scaled(self, factor: Operand) -> ComplexNode:
        return self.map(lambda part: _times(part, g.to_real(factor)))

    def plus_real(self, x: Operand) -> ComplexNode:
        """Unlike `+`, it leaves the sign of a zero imaginary part alone."""
        return ComplexNode(self.real + x, self.imag)

    def __neg__(self) -> ComplexNode:
        return self.map(g.neg)

    def __add__(self, other: Any) -> ComplexNode:
        return ComplexNode(*map(_plus, self, ComplexNode.of(other)))

    def __sub__(self, other: Any) -> ComplexNode:
        return self + -ComplexNode.of(other)

    def __mul__(self, other: Any) -> ComplexNode:
        (a, b), (c, d) = self, ComplexNode.of(other)
        return ComplexNode(_plus(_times(a, c), -_times(b, d)), _plus(_times(a, d), _times(b, c)))

    def __truediv__(self, other: Any) -> ComplexNode:
        """With the signs of zeros that Smith's method gives, which NumPy and Python use."""
        x, y = ComplexNode.of(other)
        if is_zero(y) or is_zero(x):
            length, idle = (x, y) if is_zero(y) else (y, x)
            ratio = _as_zero(idle * _unit(length))
            top = self * ComplexNode(*(g.ONE, -ratio) if is_zero(y) else (ratio, -g.ONE))
            return top.map(lambda part: _as_zero(part / length) if is_zero(part) else part / length)
        larger = g.select(make("abs", x) >= make("abs", y), x, y)
        sign = g.select(detour(-larger), -g.ONE, g.ONE)
        inverse = ComplexNode(make("atan2_slope", x, y), -make("atan2_slope", y, x))
        return (self * inverse.scaled(sign)).scaled(sign)


def stacked(z: ComplexNode) -> Node:
    """As NumPy has it in memory: one real array, with a last axis for the two parts."""
    return g.tabulate((*z.shape, 2), lambda *at: g.choose(at[-1], list(z.at(*at[:-1]))))


def unstacked(node: Node) -> ComplexNode:
    return ComplexNode.tabulate(
        node.shape[:-1], lambda *at: ComplexNode(g.read(node, [*at, 0]), g.read(node, [*at, 1]))
    )


def select(condition: Node, yes: Any, no: Any) -> ComplexNode:
    sides = zip(ComplexNode.of(yes), ComplexNode.of(no))
    return ComplexNode(*[g.select(condition, a, b) for a, b in sides])


def equal(a: ComplexNode, b: ComplexNode) -> Node:
    return g.equal(a.real, b.real) & g.equal(a.imag, b.imag)


def is_nan(z: ComplexNode) -> Node:
    return g.isnan(z.real) | g.isnan(z.imag)


def _unit(x: Node) -> Node:
    """±1 by the sign bit."""
    return g.real(math.copysign(1, x.value)) if x.op is Op.CONST else make("copysign", g.ONE, x)


def _odd(name: str, x: Node) -> Node:
    return x if is_zero(x) else make(name, x)


def _one_at_zero(name: str, x: Node) -> Node:
    return g.ONE if is_zero(x) else make(name, x)


def modulus(z: ComplexNode) -> Node:
    if is_zero(z.real) or is_zero(z.imag):
        return make("abs", z.real + z.imag)
    return make("hypot", *z)


def angle(z: ComplexNode) -> Node:
    return make("atan2", z.imag, z.real)


def sign(z: ComplexNode) -> ComplexNode:
    return ComplexNode(make("direction", z.real, z.imag), make("direction", z.imag, z.real))


def exp(z: ComplexNode) -> ComplexNode:
    turn = ComplexNode(_one_at_zero("cos", z.imag), _odd("sin", z.imag))
    return turn.scaled(_one_at_zero("exp", z.real))


def expm1(z: ComplexNode) -> ComplexNode:
    x, y = z
    near = _times(_odd("expm1", x), make("cos", y)) + make("cosm1", y)
    return ComplexNode(g.select(detour(-1 - x), exp(z).real - 1, near), exp(z).imag)


def log(z: ComplexNode) -> ComplexNode:
    return ComplexNode(make("log_modulus", *z), angle(z))


def log1p(z: ComplexNode) -> ComplexNode:
    total = z.plus_real(1)
    lost = (z.real - (make("rounded", total.real) - 1)) * make("atan2_slope", *total)
    return log(total).plus_real(make("shift", g.select(make("abs", z.real) < 0.5, lost, 0)))


def sqrt(z: ComplexNode) -> ComplexNode:
    return ComplexNode(make("root_real", *z), make("root_imag", *z))


def _whole_power(z: ComplexNode, n: int) -> ComplexNode:
    if n <= 0:
        return ComplexNode.of(g.ONE) / _whole_power(z, -n) if n else ComplexNode.of(g.ONE)
    if n <= 3:
        return z if n == 1 else z * _whole_power(z, n - 1)
    result = ComplexNode.of(g.ONE)
    for digit in f"{n:b}"[::-1]:
        result, z = result * z if digit == "1" else result, z * z
    return result


def power(z: ComplexNode, w: ComplexNode) -> ComplexNode:
    a = g.peek(w.real)
    if is_zero(w.imag) and (n := whole(a)) is not None and abs(n) < _MOST_FACTORS:
        return _whole_power(z, n)
    if is_zero(w.imag) and g.is_value(a, 0.5):
        return sqrt(z)
    usual = exp(w * log(z))
    # At 0 the powers of the parts vanish, and have infinite slopes, just where the power does.
    at_zero = select(w.real > 0, z.map(lambda part: make("pow", part, w.real)), math.nan)
    for k in () if a.op is Op.CONST and a.value not in (0, 1, 2) else (0, 2):
        at_zero = select(equal(w, ComplexNode.of(k)), _whole_power(z, k), at_zero)
    vanishes = equal(z, ComplexNode.of(0))
    return select(vanishes if vanishes.op is Op.CONST else rarely(vanishes), at_zero, usual)


def sinh(z: ComplexNode) -> ComplexNode:
    x, y = z
    real = _times(_odd("sinh", x), _one_at_zero("cos", y))
    return ComplexNode(real, _times(_one_at_zero("cosh", x), _odd("sin", y)))


def cosh(z: ComplexNode) -> ComplexNode:
    x, y = z
    real = _one_at_zero("cosh", x) * _one_at_zero("cos", y)
    return ComplexNode(real, _times(_odd("sinh", x), _odd("sin", y)))


def tanh(z: ComplexNode) -> ComplexNode:
    """In terms that are all bounded, and none of which cancel."""
    x, y = z
    level, cosine = _odd("tanh", x), _one_at_zero("cos", y)
    decay = _one_at_zero("tanh_slope", x) * cosine
    below = level * level + decay * cosine
    return ComplexNode(level, _times(_odd("sin", y), decay)).scaled(1 / below)


# Kahan's formulas, from "Branch cuts for complex elementary functions".
def asin(z: ComplexNode) -> ComplexNode:
    a, b = sqrt((-z).plus_real(1)), sqrt(z.plus_real(1))
    return ComplexNode(make("atan2", z.real, (a * b).real), make("asinh", (a.conjugate() * b).imag))


def acos(z: ComplexNode) -> ComplexNode:
    a, b = sqrt((-z).plus_real(1)), sqrt(z.plus_real(1))
    return ComplexNode(2 * make("atan2", a.real, b.real), make("asinh", (b.conjugate() * a).imag))


def acosh(z: ComplexNode) -> ComplexNode:
    a, b = sqrt(z.plus_real(-1)), sqrt(z.plus_real(1))
    return ComplexNode(make("asinh", (a.conjugate() * b).real), 2 * make("atan2", a.imag, b.real))


def atanh(z: ComplexNode) -> ComplexNode:
    x, y = z
    side = g.select(detour(-x), -g.ONE, g.ONE)
    real = side * make("log1p", 4 * (side * x / (g.powi(1 - side * x, 2) + y * y)))
    return ComplexNode(real / 4, make("atan2", y, ((1 - x) * (1 + x) - y * y) / 2) / 2)


def _turned(function: Callable[[ComplexNode], ComplexNode]) -> Callable[[ComplexNode], ComplexNode]:
    """The circular function of an odd hyperbolic one, or the other way round."""
    return lambda z: function(z.times_i()).over_i()


sin, tan, asinh, atan = map(_turned, (sinh, tanh, asin, atanh))


def cos(z: ComplexNode) -> ComplexNode:
    return cosh(z.times_i())


def reciprocal(z: ComplexNode) -> ComplexNode:
    return ComplexNode.of(g.ONE) / z


def sinc(z: ComplexNode) -> ComplexNode:
    """sin(z)/z, by its series where the derivatives of that would cancel."""
    square, series = z * z, ComplexNode.of(0)
    for k in range(10, -1, -1):
        series = (series * square).plus_real((-1) ** k / math.factorial(2 * k + 1))
    return select(detour(1 - modulus(z)), series, sin(z) / z)


def _of_reciprocal(function: Callable[..., ComplexNode]) -> Callable[[ComplexNode], ComplexNode]:
    return lambda z: function(reciprocal(z))


def _reciprocal_of(function: Callable[..., ComplexNode]) -> Callable[[ComplexNode], ComplexNode]:
    return lambda z: reciprocal(function(z))


_LOG_2, _LOG_10 = g.real(sp.log(2)), g.real(sp.log(10))
_SPELLED: dict[str, Callable[..., Any]] = {
    "sqrt Sqrt": sqrt,
    "exp": exp,
    "expm1": expm1,
    "exp2": lambda z: exp(z.scaled(_LOG_2)),
    "log": log,
    "log1p": log1p,
    "log2": lambda z: log(z).scaled(1 / _LOG_2),
    "log10": lambda z: log(z).scaled(1 / _LOG_10),
    "power float_power": power,
    "square": lambda z: z * z,
    "reciprocal": reciprocal,
    "sign": sign,
    "absolute Abs": modulus,
    "arg": angle,
    "re": lambda z: z.real,
    "im": lambda z: z.imag,
    "conjugate adjoint": ComplexNode.conjugate,
    "positive transpose": lambda z: z,
    "sinc": sinc,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asin arcsin": asin,
    "acos arccos": acos,
    "atan arctan": atan,
    "asinh arcsinh": asinh,
    "acosh arccosh": acosh,
    "atanh arctanh": atanh,
    **dict(zip(["csc", "sec", "cot"], map(_reciprocal_of, (sin, cos, tan)))),
    **dict(zip(["csch", "sech", "coth"], map(_reciprocal_of, (sinh, cosh, tanh)))),
    **dict(zip(["acsc", "asec", "acot"], map(_of_reciprocal, (asin, acos, atan)))),
    **dict(zip(["acsch", "asech", "acoth"], map(_of_reciprocal, (asinh, acosh, atanh)))),
}
#: By the names of NumPy's ufuncs and of SymPy's classes. Some give a real node.
ELEMENTARY = {name: function for names, function in _SPELLED.items() for name in names.split()}
