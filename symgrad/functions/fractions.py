"""The continued fractions of the incomplete gamma and beta functions, and their derivatives.

They need as many terms as the root of a shape, so each is a loop in a C function of its own. The
loop carries the derivatives of its state along, up to the orders that are asked for.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable

import sympy as sp

from symgrad import graph as g
from symgrad.functions.external import External
from symgrad.functions.table import ScalarFunction, make, no_formula
from symgrad.functions.tangents import directional
from symgrad.graph import Node, Op
from symgrad.native.writer import F64, I64, Value, Writer, literal

#: Enough for shapes up to 1e15. Beyond it the result is NaN.
_MOST_TERMS = 10**6
#: Of `b0 + a1/(b1 + a2/(b2 + ...))`, given m > 0: b0, a1, then b(m) and a(m + 1).
_Terms = tuple[Node, Node, Node, Node]


def _upper_gamma(m: Node, a: Node, x: Node) -> _Terms:
    """x**a * exp(-x) / uppergamma(a, x): the even part of DLMF 8.9.2."""
    return x - a + 1, a - 1, x - a + (2 * m + 1), (m + 1) * (a - (m + 1))


def _lower(m: Node, a: Node, x: Node, excess: Node, share: Callable[[Node], Node]) -> _Terms:
    """The even part of DLMF 8.17.22, in which `excess` is all that can cancel near the mean."""
    below, above = a + (2 * m - 1), a + (2 * m + 1)
    middle = m + m * share(-m) / below + (a + m) * (excess + 1 + m * (2 - x)) / above
    following = (a + m) * (m + 1) * share(a + m) * share(-m - 1) / (above * above)
    return (excess + 1) / (a + 1), share(a) * share(-g.ONE) / ((a + 1) * (a + 1)), middle, following


_KINDS: dict[str, Callable[..., _Terms]] = {
    "upper_gamma": _upper_gamma,
    # x**a * exp(-x) / (a * lowergamma(a, x)), which is the limit of the next.
    "lower_gamma": lambda m, a, x: _lower(m, a, g.ZERO, a - x, lambda k: x),
    # x**a * y**b / (a * betainc(a, b, 0, x)), where y is 1 - x with all its digits.
    "beta": lambda m, a, b, x, y: _lower(m, a, x, a * y - b * x, lambda k: (b + k) * x),
}


@dataclasses.dataclass(frozen=True)
class LogFraction(External):
    """A derivative of the logarithm of a fraction. NaN in an argument ends it at once."""

    kind: str
    orders: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"log_{self.kind}_fraction." + ".".join(map(str, self.orders))

    @property
    def signature(self) -> str:
        return "d" * len(self.orders)

    @property
    def row(self) -> ScalarFunction:
        raised = lambda f, k: LogFraction(self.kind, _raised(self.orders, k))(*f.args)
        form, slopes = sp.Function(self.name), no_formula(raised)
        return ScalarFunction(self.name, (), (), None, form, None, {}, slopes, None, self.evaluate)

    def address(self) -> int:
        return _address(self)


def _raised(orders: tuple[int, ...], k: int) -> tuple[int, ...]:
    return tuple([n + (j == k) for j, n in enumerate(orders)])


@functools.cache
def _address(fraction: LogFraction) -> int:
    """By Steed's method, whose corrections go on shrinking where the sum no longer changes."""
    from symgrad.native.thunks import begin, finish

    every = list(itertools.product(*[range(n + 1) for n in fraction.orders]))
    m, *args = (g.placeholder(g.REAL, ()) for _ in range(1 + len(fraction.orders)))
    state = [{orders: g.placeholder(g.REAL, ()) for orders in every} for _ in range(3)]

    def derivatives(formula: Node) -> list[Node]:
        found = {every[0]: formula}
        for orders, k in itertools.product(every, range(len(args))):
            if (higher := _raised(orders, k)) in every and higher not in found:
                seeds = {own[o]: own.get(_raised(o, k), g.ZERO) for own in state for o in every}
                found[higher] = directional(found[orders], seeds | {args[k]: g.ONE})
        return [found[orders] for orders in every]

    first, top, bottom, _ = _KINDS[fraction.kind](g.ONE, *args)
    start = [1 / bottom, top / bottom, first + top / bottom]
    top, bottom = _KINDS[fraction.kind](m, *args)[3], _KINDS[fraction.kind](m + 1, *args)[2]
    ratio, change, total = (own[every[0]] for own in state)
    new_ratio = 1 / (bottom + top * ratio)
    new_change = -change * (top * ratio * new_ratio)
    step = [new_ratio, new_change, total + new_change]

    w, given = begin(len(args))
    known, names = dict(zip(args, given)), [own[orders] for own in state for orders in every]
    flat = lambda formulas: [node for formula in formulas for node in derivatives(formula)]
    slots = [w.slot_for(value) for value in _written(w, flat(start), known)]
    result = w.slot_for(literal(float("nan"), F64))
    with w.counting(1, literal(_MOST_TERMS, I64), end="done") as count:
        known |= {name: w.load(slot, F64) for name, slot in zip(names, slots)}
        values = _written(w, flat(step), known | {m: w.cast("sitofp", count, F64)})
        for value, slot in zip(values, slots):
            w.store(value, slot)
        sizes = [w.intrinsic("fabs", value) for value in values[len(every) :]]
        moving = [
            w.binary("fcmp ogt", w.binary("fmul", small, literal(1e17, F64)), large)
            for small, large in zip(sizes, sizes[len(every) :])
        ]
        with w.seldom(w.binary("xor", w.fold("or", moving), 1)):
            last = derivatives(make("log", total))[-1]
            w.return_early(_written(w, [last], dict(zip(names, values)))[0])
    return finish(w, given, result)


def _written(w: Writer, formulas: list[Node], known: dict[Node, Value]) -> list[Value]:
    """Of formulas that are arithmetic alone."""
    done, one = dict(known), literal(1, F64)
    for node in g.walk(formulas, done=known):
        parts = [done[arg] for arg in node.args]
        if node.op is Op.CONST:
            done[node] = literal(node.value, F64)
        elif node.op is Op.NEG:
            done[node] = w.binary("fmul", parts[0], -1)
        elif node.op is Op.POWI:
            done[node] = w.fold(
                "fmul" if node.exponent > 0 else "fdiv", [one, *parts * abs(node.exponent)]
            )
        else:
            done[node] = w.fold(f"f{node.op}", parts)
    return [done[node] for node in formulas]
