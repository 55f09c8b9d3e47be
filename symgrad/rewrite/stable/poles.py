"""The poles that cancel in a small formula, and another formula close to each.

The formula is multiplied through by the step from the pole, and tried at random numbers. If it
then vanishes at the pole, its quotient by the step is an integral of its derivative. Logarithms of
the step are left out, and the same numbers tell whether they have cancelled.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import make
from symgrad.functions.tangents import tangent
from symgrad.functions.values import values_of
from symgrad.graph import ARITHMETIC, PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.gammas import ASYMPTOTIC, stirling_tail
from symgrad.rewrite.stable.quadrature import remainder

_MOST_POLES, _HIGHEST_POLE = 3, 3
#: The largest formula that is differentiated once. Each further order triples the size.
_MOST_NODES = 400
#: What a try costs beside its nodes.
_PRICE = 20
#: Logarithms of their last argument, each with what is added to that first.
LOGS = {"log": 0, "log1p": 1, "xlogy": 0, "xlog1py": 1}
GAMMAS = ("lgamma", "loggamma")
#: These change over distances of about 1, and these over distances like their argument.
_ENTIRE = {"exp", "expm1", "exp2", "exp10", "sin", "cos", "sinh", "cosh", "tanh", "erf", "erfc"}
_POWERS = {Op.DIV, Op.POWI, "sqrt", "cbrt", "log", "log2", "log10"}
#: The steps at which it is tried: on the pole, and then ever closer to it.
_STEPS = np.array([[0], *([0.0123 / 5**k] for k in range(6))])


class _StaysError(Exception):
    """The pole does not cancel, or the formula without it would be too large."""


class _Part(NamedTuple):
    """A formula without the pole, and the power of the step that it is divided by."""

    value: Node
    power: int = 0


class PoleSearch:
    def __init__(self, formula: Node, leaves: Sequence[Node], reach: float) -> None:
        #: Where a pole is near, where the other formula is accurate, and that formula.
        self.branches: list[tuple[Node, Node, Node]] = []
        #: The nodes that were evaluated.
        self.cost = 0
        found: list[_Pole] = []
        divisors = _divisors(formula)
        with np.errstate(all="ignore"):
            for divisor, pole in _candidates(formula, divisors, leaves):
                is_new = pole.vanishes(divisor) and not any(p.vanishes(pole.step) for p in found)
                if is_new and pole.may_cancel() and (branch := pole.branch(reach)):
                    found.append(pole)
                    self.branches.append(branch)
                self.cost += _PRICE + len(pole.values)
                if len(found) == _MOST_POLES:
                    break
            #: The divisors whose poles stay.
            self.left = [d for d in divisors if not any(pole.vanishes(d) for pole in found)]


def _divisors(formula: Node) -> list[Node]:
    """The factors that the formula, or a term of it, is divided by or has the logarithm of."""
    tops = g.walk([formula], lambda n: n.op in ARITHMETIC or n.op in LOGS or n.op in GAMMAS)
    below = list(filter(None, map(g.divisor_of, tops)))
    below += [node.args[-1] for node in tops if LOGS.get(node.op) == 0]
    is_product = lambda node: node.op in (*PRODUCT_OPS, Op.POWI)
    return [n for n in g.walk(below, is_product) if not is_product(n) and n.op is not Op.CONST]


def _once() -> Callable[[Node], Node | None]:
    """A view that opens no part twice: a recursion may double its formula at each step."""
    counts = Counter[Node]()

    def view(part: Node) -> Node | None:
        counts[part] += 1
        return part if counts[part] == 1 else None

    return view


def _lines(divisor: Node) -> list[Node]:
    """The values and functions that it is linear in."""
    atoms: dict[Node, frozenset[Node]] = {}
    curved: set[Node] = set()
    for node in g.walk([divisor], lambda node: node.op in ARITHMETIC):
        if node.op not in ARITHMETIC:
            atoms[node] = frozenset([node] * (node.op is not Op.CONST))
            curved.update(g.walk(node.args))
            continue
        first, last = atoms[node.args[0]], atoms[node.args[-1]]
        atoms[node] = first | last
        if node.op in (Op.MUL, Op.DIV, Op.POWI):
            curved |= first & last if node.op is Op.MUL else last
    return [node for node in atoms if node in atoms[divisor] and node not in curved]


def _candidates(
    formula: Node, divisors: Sequence[Node], leaves: Sequence[Node]
) -> Iterator[tuple[Node, _Pole]]:
    # Far apart, or one pole would be tried close to another; and in no linear relation.
    rng, strides = random.Random(0), np.array([0.618, 0.414, 0.732, 0.236])
    sample = {
        leaf: 0.3
        + 0.55 * (k * strides + strides[::-1] + [rng.random() / 16 for _ in strides]) % 0.55
        for k, leaf in enumerate(leaves)
    }
    for divisor in divisors:
        lines = [(x, tangent(divisor, x)) for x in _lines(divisor)[:6]]
        lines.sort(key=lambda line: (line[1].op is not Op.CONST, line[0].op is not Op.INPUT))
        steps = [(x, divisor / slope) for x, slope in lines[:2]]
        own = [leaf for leaf in g.walk([divisor]) if leaf in sample]
        if not any(x.op is Op.INPUT for x, _ in lines) and len(own) <= 3:
            pairs = itertools.combinations([*own, g.ONE, g.ZERO], 2)
            steps += [(x, x if y is g.ZERO else x - y) for x, y in pairs if x in sample]
        for x, step in steps:
            yield divisor, _Pole(formula, x, step, sample)


class _Pole:
    """The place where `step` is 0. That is x minus something that does not depend on x."""

    def __init__(self, formula: Node, x: Node, step: Node, sample: dict[Node, Any]) -> None:
        self.formula, self.x, self.step = formula, x, step
        values = values_of([x, step], sample)
        self.values = sample | {x: values[x] - values[step] + _STEPS}
        #: Conditions for the other formula: cheap ones, and that its quadratures are accurate.
        self._is_valid = self._is_short = g.TRUE
        self._may_nest = False
        self._without_zero = functools.cache(self._factored)

    def _at(self, node: Node) -> Any:
        """Its values, with a row for each of the steps."""
        if node not in self.values:
            self.values = values_of([node], self.values)
        return self.values[node] + np.zeros((len(_STEPS), 4))

    def vanishes(self, node: Node) -> bool:
        on, off = np.abs(self._at(node)[:2])
        is_known = np.isfinite(on) & np.isfinite(off) & (off > 0)
        return bool(is_known.any() and (~is_known | (on <= 1e-8 * off)).all())

    def _settles(self, node: Node, power: int = 1) -> Any:
        """For each sample, whether a power of it has a limit."""
        values = self._at(node)[1:] ** float(power)
        moves = np.abs(np.diff(values, axis=0))
        return (moves[1:] <= moves[:-1] / 2 + 1e-6 * np.abs(values[:-2])).any(0)

    def may_cancel(self) -> bool:
        """Whether it has a limit, though a term or a factor has none; and is not just `x/x`."""
        beside = self._at(self.formula)[1:4]
        if np.ptp(beside) <= 1e-12 * np.abs(beside).max() or not self._settles(self.formula).any():
            return False
        parts = g.as_product(self.formula, _once())[1]
        if len(parts) == 1:
            parts = [(term, 1) for term in g.as_sum(self.formula, _once()).terms]
        return not all(self._settles(*part).all() for part in parts)

    def branch(self, reach: float) -> tuple[Node, Node, Node] | None:
        try:
            return self._branch(reach)
        except (_StaysError, UnsupportedError):  # The second, if a function has no such slope.
            return None

    def _branch(self, reach: float) -> tuple[Node, Node, Node] | None:
        enters = lambda node: node is not self.x
        [formula] = g.rewrite([self.formula], self._by_stirling, enter=enters)
        order = g.walk([formula], enters)
        moving = g.dependents(order, [self.x]) - {self.x}
        # A pole in a divisor, as in a recursion of quotients, costs no digits. With `n = 1/x` in
        # a function, it may.
        self._may_nest = self.step is self.x and any(n.op not in ARITHMETIC for n in moving)
        parts: dict[Node, _Part] = {}
        for node in order:
            args = [parts[arg] for arg in node.args] if node in moving else None
            parts[node] = self._cleared(node, args) if args else _Part(node)
        terms = [
            parts.get(term) or parts[-term]._replace(value=-parts[-term].value)
            for term in g.as_sum(formula, _once()).terms
        ]
        poles = [term for term in terms if term.power > 0]
        terms = [term for term in terms if term.power <= 0]
        terms += [self._over_step(*self._sum(poles))] if poles else []
        value = g.add_all([self._raised(term) for term in terms])
        if value is self.formula or not self._agrees(value):
            return None
        is_near = self._is_near([node for node in order if node in moving], parts, reach)
        return is_near & self._is_valid, self._is_short, value

    def _by_stirling(self, _: Node, node: Node) -> Node | None:
        """The logarithm of gamma, if its argument has the pole."""
        if node.op not in GAMMAS or node is self.x or self._settles(n := node.args[0]).any():
            return None
        self._is_valid &= n > ASYMPTOTIC
        return (n - 0.5) * make("log", n) - n + math.log(2 * math.pi) / 2 + stirling_tail(n)

    def _agrees(self, value: Node) -> bool:
        """Whether the value is the formula's beside the pole, and finite on it."""
        is_short = self._at(self._is_short)[1:] > 0
        # The longest step that is short enough has the least rounding error.
        at = 1 + is_short.argmax(0), np.arange(4)
        on, off, expected = self._at(value)[0], self._at(value)[at], self._at(self.formula)[at]
        is_known = np.isfinite(expected) & is_short.any(0)
        is_right = np.isfinite(on) & (np.abs(off - expected) <= 1e-7 * np.abs(expected))
        return bool(is_known.any() and (is_right | ~is_known).all())

    def _zeros(self, value: Node, most: int) -> int:
        """The order of its zero, up to the most."""
        for count in range(most):
            if not self.vanishes(value):
                return count
            if len(g.walk([value])) > _MOST_NODES:
                raise _StaysError
            value = tangent(value, self.x) if count + 1 < most else value
        return most

    def _over_step(self, value: Node, power: int) -> _Part:
        if not self._at(value).any():
            return _Part(g.ZERO)
        if power > _HIGHEST_POLE or self._zeros(value, power) < power:
            raise _StaysError
        value, is_short = remainder(value, self.x, self.step, power)
        self._is_short &= is_short
        return _Part(value)

    def _raised(self, part: _Part, power: int = 0) -> Node:
        """The part times that power of the step, which must leave no pole."""
        if part.power > power:
            raise _StaysError
        return part.value * g.powi(self.step, power - part.power)

    def _sum(self, terms: Sequence[_Part]) -> _Part:
        top = max(0, *(term.power for term in terms))
        return _Part(g.add_all([self._raised(term, top) for term in terms]), top)

    def _cleared(self, node: Node, args: Sequence[_Part]) -> _Part:
        (a, j), (b, k) = args[0], args[-1]
        if node.op is Op.NEG:
            return _Part(-a, j)
        if node.op is Op.ADD:
            is_step = self.vanishes(node) and self.x in _lines(node)
            return _Part(tangent(node, self.x), -1) if is_step else self._sum(args)
        if node.op in ARITHMETIC:
            if g.divisor_of(node):
                if k > 0 and not self._may_nest:
                    raise _StaysError
                b, k = self._without_zero(b, k)
            if node.op is Op.POWI:
                return _Part(g.powi(b, node.exponent), k * node.exponent)
            part = _Part(a * b, j + k) if node.op is Op.MUL else _Part(a / b, j - k)
            return self._without_zero(*part) if part.power > 0 else part
        if node.op in LOGS:
            return self._logarithm(node, args)
        if node.op in (*_POWERS, "pow") and self.vanishes(node.args[0]):
            raise _StaysError
        return _Part(g.rebuild(node, [self._raised(arg) for arg in args]))

    def _logarithm(self, node: Node, args: Sequence[_Part]) -> _Part:
        """Without that of the step."""
        *weights, last = args
        size, order = self._without_zero(
            *(self._sum([last, _Part(g.ONE)]) if LOGS[node.op] else last)
        )
        own, power = [weight.value for weight in weights], weights[0].power if weights else 0
        if not order:
            return _Part(g.rebuild(node, [*own, self._raised(last)]), power)
        self._is_short &= size * g.powi(self.step, order % 2) >= 0
        log = make("xlogy", *own, make("abs", size)) if own else make("log_abs", size)
        return _Part(log, power)

    def _factored(self, value: Node, power: int) -> _Part:
        """The part without its zero, factor by factor, which keeps the quadratures small."""
        if not self.vanishes(value):
            return _Part(value, power)
        if value.op in (*PRODUCT_OPS, Op.POWI):
            args = [self._without_zero(factor, 0) for factor in value.args]
            value, own = self._cleared(value, args)
            return _Part(value, power + own)
        count = self._zeros(value, _HIGHEST_POLE)
        return _Part(self._over_step(value, count).value, power - count)

    def _is_near(self, moving: Sequence[Node], parts: dict[Node, _Part], reach: float) -> Node:
        """Whether no function's argument is far from what it is at the pole."""

        def is_close(node: Node, k: int) -> Node:
            is_power = node.op in _POWERS or (node.op, k) == ("pow", 0)
            part = parts[node.args[k]]
            arg = part.value if is_power or part.power > 0 else self._raised(part)
            slope, size = tangent(arg, self.x), make("abs", arg)
            is_linear = not k and node.op in (Op.DIV, "xlogy", "xlog1py")
            if is_linear or slope is g.ZERO or (is_power and self.vanishes(arg)):
                return g.TRUE
            scale = size if is_power else g.ONE if node.op in _ENTIRE else size + 1
            return make("abs", slope * self.step) <= reach * scale

        functions = [n for n in moving if n.op not in ARITHMETIC or g.divisor_of(n)]
        # Whole powers decide only in a polynomial, since their bases may be 0 by chance.
        for nodes in functions, [node for node in moving if node.op is Op.POWI]:
            is_near = g.all_of([is_close(node, k) for node in nodes for k in range(len(node.args))])
            if is_near is not g.TRUE:
                return is_near
        return make("abs", self.step) <= (0 if self.step is self.x else reach * make("abs", self.x))
