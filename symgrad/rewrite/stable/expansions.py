"""Reading a small formula as a power series in the argument of one of its functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.reals import whole
from symgrad.graph import Node, Op
from symgrad.rewrite.stable import series
from symgrad.rewrite.stable.kinds import fold, head
from symgrad.rewrite.stable.patterns import Patterns, linear
from symgrad.rewrite.stable.series import POLES, TAYLOR, Series, Taylor

#: The operations in a formula that is expanded, which bounds the recursion too; and its powers.
_MOST_OPERATIONS, _HIGHEST_POWER = 32, 16
_MARKS = ("shift", "seldom", Op.TO_REAL, Op.SELECT)
#: Every op that can be an `Application`.
CALLS = frozenset([*TAYLOR, *POLES, "jv", "iv", "log", "sqrt", "pow"])


class Monomial(NamedTuple):
    """A number times powers. A square root is half a power of what is under it."""

    scale: Fraction
    powers: dict[Node, Fraction]


class Application(NamedTuple):
    """A function that has a series in this argument, to the power 1 or -1."""

    taylor: Taylor
    argument: Node
    power: int = 1


@functools.lru_cache(1024)
def exact(number: float) -> Fraction:
    """The simple fraction that was rounded to a number, or else the number."""
    simple = Fraction(number).limit_denominator(10**7)
    return simple if float(simple) == number else Fraction(number)


def is_patched(node: Node) -> bool:
    """Whether it is a choice that takes its second branch on paper."""
    if node.op is not Op.SELECT:
        return False
    test = node.args[0]
    return test.op is Op.LT and test.args[0] is g.ZERO and head(test.args[1]).op == "shift"


def has_stable_form(node: Node) -> bool:
    """Whether it has a second branch that is not for derivatives alone, as that of a kink is."""
    if not is_patched(node):
        return False
    marks = g.walk(node.args[:1], lambda n: n.dtype != g.REAL or n.op in _MARKS)
    return all(n.op != "order" for n in marks)


def is_continued(node: Node) -> bool:
    """Whether it has such a branch for derivatives alone."""
    return is_patched(node) and not has_stable_form(node)


def _beside_one(total: Node) -> Node | None:
    pairs = (total.args, total.args[::-1]) if total.op is Op.ADD else ()
    return next((rest for one, rest in pairs if g.is_value(one, 1)), None)


def _exponent(node: Node) -> Fraction | None:
    """That of a root, or of a constant power."""
    if node.op in ("sqrt", "norm_root"):
        return Fraction(1, 2)
    is_fixed = node.op == "pow" and node.args[1].op is Op.CONST
    return exact(node.args[1].value) if is_fixed and 0 < abs(node.args[1].value) < 99 else None


def _call(patterns: Patterns, node: Node) -> Application | None:
    if node.op in TAYLOR or node.op in POLES:
        return Application(
            TAYLOR[POLES.get(node.op, node.op)], node.args[0], 1 - 2 * (node.op in POLES)
        )
    if node.op in ("jv", "iv"):
        n = whole(node.args[0])
        if n is not None and 0 <= n <= series.MOST_ORDER:
            return Application(series.bessel(n, -1 if node.op == "jv" else 1), node.args[1])
    elif node.op == "pow" and node.args[1].op is not Op.CONST:
        return Application(TAYLOR["exp"], node.args[1] * make("log", node.args[0]))
    elif node.op in CALLS and _beside_one(head(node.args[0])):
        rest, p = _beside_one(patterns.peek(node.args[0])), _exponent(node)
        if rest and (p or node.op == "log"):
            return Application(series.binomial(p) if p else TAYLOR["log1p"], rest)
    return None


def _parts(node: Node) -> Sequence[Node]:
    return node.args if node.op in g.ARITHMETIC else node.args[2:] if is_patched(node) else ()


class _Outline(NamedTuple):
    """What is quick to know of a formula. Most are ruled out by it."""

    size: int
    #: For each argument of a function in it, the heads of the factors that are not constant.
    arguments: frozenset[frozenset[Node]]

    @property
    def is_small(self) -> bool:
        return self.size <= _MOST_OPERATIONS and len(self.arguments) <= 1


def _outline(patterns: Patterns, node: Node) -> _Outline:
    def combine(node: Node, parts: list[_Outline]) -> _Outline:
        if call := _call(patterns, node):
            factors = patterns.product(call.argument).factors
            return _Outline(1, frozenset([frozenset([_source(f) for f, _ in factors])]))
        size = 1 + sum([part.size for part in parts])
        if size > _MOST_OPERATIONS:
            return _Outline(_MOST_OPERATIONS + 1, frozenset())
        return _Outline(size, frozenset().union(*[part.arguments for part in parts]))

    return patterns.outlines.get(node) or fold(node, _parts, combine, patterns.outlines)


def _source(factor: Node) -> Node:
    """The same node for any two factors that can be powers of one base."""
    top = head(factor)
    if _exponent(top):
        top = head(top.args[0])
    return g.ONE if top.op is Op.ADD else top.args[0] if top.op is Op.READ else top


def sources(patterns: Patterns, factor: Node) -> frozenset[Node]:
    """What stands for the bases at whose zeros a factor may be 0."""
    return frozenset([_source(factor)]).union(*_outline(patterns, factor).arguments)


def argument_in(patterns: Patterns, node: Node) -> Node | None:
    """The argument of the first function in a small formula."""
    outline = _outline(patterns, node)
    stack = [node] if outline.arguments and outline.is_small else []
    while stack:
        node = patterns.peek(stack.pop())
        if call := _call(patterns, node):
            return call.argument
        stack += [part for part in _parts(node) if _outline(patterns, part).arguments]
    return None


def _ratio(patterns: Patterns, a: Node, b: Node) -> Fraction | None:
    """The constant `a/b` of two sums: SymPy multiplies `(v + 40)/10` out."""
    if not all(
        head(node).op is Op.ADD and _outline(patterns, node).size <= _MOST_OPERATIONS
        for node in (a, b)
    ):
        return None
    above, below = linear(patterns, [(a, 1)]), linear(patterns, [(b, 1)])
    if not above or above.keys() != below.keys():
        return None
    ratios = [above[key] / below[key] for key in above]
    same = all(math.isclose(ratio, ratios[0], rel_tol=3e-16) for ratio in ratios)
    return exact(ratios[0]) if same and 0 < abs(ratios[0]) < math.inf else None


def as_power(
    patterns: Patterns, factor: Node, bases: Iterable[Node]
) -> tuple[Fraction, Node, Fraction]:
    """`(c, b, p)` such that the factor is `c*b**p`, with one of these bases if it can be."""
    p = _exponent(head(factor))
    if p and p.denominator == 2 and (root := patterns.peek(factor)).op == head(factor).op:
        return Fraction(1), root.args[0], p
    for base in bases:
        if ratio := Fraction(1) if base is factor else _ratio(patterns, factor, base):
            return ratio, base, Fraction(1)
    return Fraction(1), factor, Fraction(1)


def as_monomial(patterns: Patterns, node: Node, bases: Iterable[Node] = ()) -> Monomial | None:
    product = patterns.product(node)
    if math.isnan(product.scale):
        return None
    if any(abs(e) > _HIGHEST_POWER or head(f).op == "shift" for f, e in product.factors):
        return None
    scale = math.prod([exact(c.value) ** e for c, e in product.constants], start=Fraction(1))
    powers: dict[Node, Fraction] = {}
    for factor, exponent in product.factors:
        ratio, base, p = as_power(patterns, factor, bases)
        scale *= ratio**exponent
        powers[base] = powers.get(base, 0) + p * exponent
    return Monomial(product.sign * scale, powers) if all(powers.values()) else None


def _in_terms_of(patterns: Patterns, node: Node, u: Monomial) -> tuple[Fraction, int] | None:
    """`(c, n)` such that the node is `c*u**n`."""
    found = as_monomial(patterns, node, u.powers)
    if found is None or (found.powers and found.powers.keys() != u.powers.keys()):
        return None
    n, *others = {p / u.powers[base] for base, p in found.powers.items()} or [Fraction()]
    return None if others or n.denominator != 1 else (found.scale / u.scale ** int(n), int(n))


def expansion(patterns: Patterns, node: Node, u: Monomial, count: int) -> Series | None:
    """The series of a small formula, if it depends on `u` alone. Cancellation uses terms up."""

    def of(node: Node) -> Series:
        if found := _in_terms_of(patterns, node, u):
            return series.monomial(*found, count)
        node = patterns.peek(node)
        if is_patched(node):
            return of(node.args[2])
        if node.op is Op.ADD:
            return of(node.args[0]) + of(node.args[1])
        if node.op in (Op.MUL, Op.DIV):
            return of(node.args[0]) * of(node.args[1]) ** (1 if node.op is Op.MUL else -1)
        if node.op is Op.NEG:
            return series.monomial(Fraction(-1), 0, count) * of(node.args[0])
        if node.op is Op.POWI and abs(node.exponent) <= _HIGHEST_POWER:
            return of(node.args[0]) ** int(node.exponent)
        call = _call(patterns, node)
        inner = call and _in_terms_of(patterns, call.argument, u)
        if not call or not inner or inner[1] < 1:
            raise LookupError
        return series.composed(call.taylor, *inner, count) ** call.power

    try:
        return of(node) if u.powers and _outline(patterns, node).is_small else None
    except (LookupError, ZeroDivisionError):
        return None
