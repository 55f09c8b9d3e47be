"""Divided differences: a pole that cancels where two values meet, such as two rates.

    (exp(-a*t) - exp(-b*t))/(a - b)   becomes, for close a and b,   the mean of -t*exp(-x*t)

The formula is multiplied through by the step from the pole, and tried at random numbers. If it
then vanishes at the pole, its quotient by the step is an integral of its derivative.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.marks import rarely
from symgrad.functions.tangents import tangent
from symgrad.functions.values import values_of
from symgrad.graph import ARITHMETIC, PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import fold, head
from symgrad.rewrite.stable.kinks import KINKS
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.quadrature import SHORT, remainder
from symgrad.rewrite.stable.regions import Region, nearest, opened, operands

_MOST_OPERATIONS, _MOST_POLES, _HIGHEST_POLE = 64, 3, 3
#: What a try is charged, against the allowance that keeps the pass linear.
_PRICE = 100
_NOT_SMOOTH = KINKS | {"floor", "ceil", "trunc", "rint", "mod", "fmod", "floor_divide", "dirac"}
_NOT_SMOOTH |= {"user", "extern", "norm_root", "abs_from", "order", "series", "rounded"}
#: These change over distances of about 1, and these over distances like their argument.
_ENTIRE = {"exp", "expm1", "exp2", "exp10", "sin", "cos", "sinh", "cosh", "tanh", "erf", "erfc"}
_POWERS = {Op.DIV, Op.POWI, "sqrt", "cbrt", "log", "log2", "log10"}


class _Mix(NamedTuple):
    """Bit sets that stand for the inputs of a formula, and for those of its divisors."""

    inputs: int
    below: int


def _mix(patterns: Patterns, node: Node) -> _Mix:
    def combine(node: Node, mixes: list[_Mix]) -> _Mix:
        if not mixes:
            source = node.args[0] if node.op is Op.READ and node.free else node
            return _Mix(0 if node.plain else 1 << source.key % 61, 0)
        inputs = below = 0
        for mix in mixes:
            inputs, below = inputs | mix.inputs, below | mix.below
        if g.divisor_of(node):
            below |= mixes[-1].inputs
        return _Mix(inputs, below if node.op in ARITHMETIC else 0)

    return fold(node, _as_written, combine, patterns.mixes)


def poles_of_sum(patterns: Patterns, node: Node) -> Node | None:
    """A sum of quotients whose divisors have something in common."""
    seen = shared = 0
    divides = node.op is Op.ADD and _mix(patterns, node).below
    for term in patterns.sum(node).terms if divides else ():
        below = _mix(patterns, term).below
        seen, shared = seen | below, shared | (seen & below)
    return _patched(patterns, node) if shared else None


def poles_of_product(patterns: Patterns, node: Node) -> Node | None:
    """A product whose divisors have something in common with a sum or a function above."""
    if node.op not in PRODUCT_OPS or not _mix(patterns, node).below:
        return None
    above = below = 0
    for factor, exponent in patterns.product(node).factors:
        mix = _mix(patterns, factor)
        above |= mix.inputs if exponent > 0 else 0
        below |= mix.inputs if exponent < 0 else 0
    is_monomial = not any(operands(head(factor)) for factor, _ in patterns.product(node).factors)
    return _patched(patterns, node) if above & below and not is_monomial else None


def _enters(node: Node) -> bool:
    if node.op is Op.SELECT:
        return is_patched(node)
    is_smooth = node.op in FUNCTIONS and node.op not in _NOT_SMOOTH
    return is_smooth or node.op in ARITHMETIC or node.op in (Op.READ, Op.BUILD)


def _patched(patterns: Patterns, node: Node) -> Node | None:
    """The sum or product, with another branch close to each pole that cancels in it."""
    if patterns.is_spent:
        return None
    patterns.spend(_PRICE)
    inside = nearest(node, _MOST_OPERATIONS, _enters, _as_written)
    region = Region(*opened(node, inside, _unpatched))
    found: list[tuple[Node, Node, Node]] = []
    poles: list[_Pole] = []
    for pole in _poles(region.formula, list(region.leaves)):
        if len(found) < _MOST_POLES and not any(pole.is_like(other) for other in poles):
            try:
                if branch := pole.branch():
                    poles.append(pole)
                    found.append(branch)
            except UnsupportedError:  # A function with no slope in that argument.
                continue
    result = node
    for branch in found:
        is_near, is_short, value = region.restored(*branch)
        result = g.select(rarely(is_near), g.select(is_short, value, result), result)
    if not found:
        return None
    # A pole that is left may yet cancel against another term.
    left = [d for d in _divisors(region.formula) if not any(pole.vanishes(d) for pole in poles)]
    below = [_mix(patterns, d).inputs for d in region.restored(*left) if head(d).op is Op.ADD]
    patterns.mixes[result] = _Mix(
        _mix(patterns, node).inputs, functools.reduce(operator.or_, below, 0)
    )
    return result


def _as_written(node: Node) -> Sequence[Node]:
    return node.args[2:] if is_patched(node) else operands(node)


def _unpatched(node: Node, args: Sequence[Node]) -> Node:
    return args[2] if node.op is Op.SELECT else g.rebuild(node, args)


def _divisors(formula: Node) -> list[Node]:
    """The factors that the formula, or a term of it, is divided by."""
    tops = g.walk([formula], lambda node: node.op in ARITHMETIC)
    below = list(filter(None, map(g.divisor_of, tops)))
    is_product = lambda node: node.op in (*PRODUCT_OPS, Op.POWI)
    return [n for n in g.walk(below, is_product) if not is_product(n) and n.op is not Op.CONST]


def _poles(formula: Node, leaves: Sequence[Node]) -> Iterator[_Pole]:
    rng = np.random.default_rng(0)
    sample = {leaf: rng.uniform(0.3, 0.9, 4) for leaf in leaves}
    for divisor in _divisors(formula):
        atoms = g.walk([divisor], lambda node: node.op in ARITHMETIC)
        atoms = [atom for atom in atoms if atom.op not in ARITHMETIC and atom.op is not Op.CONST]
        slopes = {atom: tangent(divisor, atom) for atom in atoms[:6]}
        lines = [(x, slope) for x, slope in slopes.items() if x not in g.walk([slope])]
        lines.sort(key=lambda line: (line[1].op is not Op.CONST, line[0].op is not Op.INPUT))
        steps = [(x, divisor / slope) for x, slope in lines[:2]]
        own = [leaf for leaf in g.walk([divisor]) if leaf in sample]
        if not any(x.op is Op.INPUT for x, _ in lines) and len(own) <= 3:
            steps += [
                (x, x - y)
                for x, y in itertools.combinations([*own, g.ONE, g.ZERO], 2)
                if x in sample
            ]
        for x, step in steps:
            pole = _Pole(formula, x, step, sample)
            if pole.vanishes(divisor) and pole.is_in_parts():
                yield pole


class _Pole:
    """The place where `step` is 0. That is x minus something that does not depend on x."""

    def __init__(self, formula: Node, x: Node, step: Node, sample: dict[Node, Any]) -> None:
        self.formula, self.x, self.step = formula, x, step
        values = values_of([x, step], sample)
        place = values[x] - values[step]
        self.on, self.off = sample | {x: place}, sample | {x: place + 0.0123}
        self.is_short = g.TRUE

    def vanishes(self, node: Node) -> bool:
        on, off = (np.abs(values_of([node], point)[node]) for point in (self.on, self.off))
        is_known = np.isfinite(on) & np.isfinite(off) & (off > 0)
        return bool(np.any(is_known) and np.all(~is_known | (on <= 1e-8 * off)))

    def is_in_parts(self) -> bool:
        """Whether a term or a factor is infinite here. If not, it has cancelled inside them."""
        parts = g.as_product(self.formula)[1]
        if len(parts) == 1:
            parts = [(term, 1) for term in g.as_sum(self.formula).terms]
        points = self.on | {self.x: self.on[self.x] + np.array([[1e-2], [1e-3], [1e-4]])}
        values = values_of([part for part, _ in parts], points)
        with np.errstate(all="ignore"):
            powers = [values[p] ** float(e) for p, e in parts]
            rows = np.broadcast_arrays(points[self.x], *powers)[1:]
            far, near = np.abs(np.diff(rows, axis=1)).swapaxes(0, 1)
        return not np.all(near <= far)

    def is_like(self, other: _Pole) -> bool:
        return other.vanishes(self.step)

    def branch(self) -> tuple[Node, Node, Node] | None:
        """Where the pole is near, where the other formula is accurate, and that formula."""
        order = g.walk([self.formula], lambda node: node is not self.x)
        moving = g.dependents(order, [self.x])
        # Each node as a formula without poles, and the power of the step that it is divided by.
        parts: dict[Node, tuple[Node, int]] = {}
        for node in order:
            if node not in moving or node is self.x:
                parts[node] = node, 0
            elif part := self._cleared(node, [parts[arg] for arg in node.args]):
                parts[node] = part
            else:
                return None
        value, power = parts[self.formula]
        if value is self.formula or power > _HIGHEST_POLE or not self._has_zero(value, power):
            return None
        value = self._over_step(value, power) if power > 0 else value * g.powi(self.step, -power)
        if not self._agrees(value):
            return None
        return self._is_near([node for node in order if node in moving]), self.is_short, value

    def _agrees(self, value: Node) -> bool:
        """Whether the value is the formula's beside the pole, and finite on it."""
        on, off = (values_of([value, self.formula], point) for point in (self.on, self.off))
        is_known = np.isfinite(off[self.formula])
        is_right = np.isfinite(on[value]) & np.isclose(off[value], off[self.formula], 1e-7, 0)
        return bool(np.any(is_known) and np.all(is_right | ~is_known))

    def _has_zero(self, value: Node, order: int) -> bool:
        for _ in range(order):
            if not self.vanishes(value):
                return False
            value = tangent(value, self.x)
        return True

    def _over_step(self, value: Node, power: int) -> Node:
        value, is_short = remainder(value, self.x, self.step, power)
        self.is_short &= is_short
        return value

    def _cleared(self, node: Node, args: Sequence[tuple[Node, int]]) -> tuple[Node, int] | None:
        (a, j), (b, k) = args[0], args[-1]
        if node.op in (Op.MUL, Op.NEG):
            return (a * b, j + k) if node.op is Op.MUL else (-a, j)
        if node.op is Op.DIV:
            divisor, k = self._without_zero(b, k)
            # A mean slope of a formula that holds one would have the square of its size.
            a, j = (a, j) if divisor is b else self._without_zero(a, j)
            return a / divisor, j - k
        if node.op is Op.POWI:
            a, j = self._without_zero(a, j) if node.exponent < 0 else (a, j)
            return g.powi(a, node.exponent), j * node.exponent
        if node.op is Op.ADD and self._is_step(node):
            return tangent(node, self.x), -1
        if node.op in (*_POWERS, "pow") and self.vanishes(node.args[0]):
            return None
        top = max(j, k, 0) if node.op is Op.ADD else 0
        if any(power > top for _, power in args):
            return None
        values = [value * g.powi(self.step, top - power) for value, power in args]
        return g.rebuild(node, values), top

    def _is_step(self, node: Node) -> bool:
        """Whether it is a multiple of the step, which then needs no quadrature."""
        return self.x not in g.walk([tangent(node, self.x)]) and self.vanishes(node)

    def _without_zero(self, divisor: Node, power: int) -> tuple[Node, int]:
        if divisor.op in (Op.MUL, Op.NEG, Op.POWI) and self.vanishes(divisor):
            parts = [self._without_zero(factor, 0) for factor in divisor.args]
            value, own = self._cleared(divisor, parts) or (divisor, 0)
            return value, power + own
        count = next(k for k in range(_HIGHEST_POLE, -1, -1) if self._has_zero(divisor, k))
        return (self._over_step(divisor, count) if count else divisor), power - count

    def _is_near(self, moving: Sequence[Node]) -> Node:
        """Whether no function's argument is far from what it is at the pole."""
        conditions = []
        for node in moving:
            is_polynomial = node.op in ARITHMETIC and not g.divisor_of(node)
            for k, arg in enumerate(() if is_polynomial or node is self.x else node.args):
                is_power = node.op in _POWERS or (node.op, k) == ("pow", 0)
                is_numerator = (node.op, k) == (Op.DIV, 0)
                if arg not in moving or is_numerator or (is_power and self.vanishes(arg)):
                    continue
                size = make("abs", arg)
                scale = size if is_power else g.ONE if node.op in _ENTIRE else size + 1
                change = make("abs", tangent(arg, self.x) * self.step)
                conditions.append(change <= SHORT * scale)
        return g.all_of(conditions or [make("abs", self.step) <= SHORT * make("abs", self.x)])
