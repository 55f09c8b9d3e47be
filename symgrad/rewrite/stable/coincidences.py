"""Divided differences: a pole that cancels where two values meet, such as two rates.

    (exp(-a*t) - exp(-b*t))/(a - b)   becomes, for close a and b,   the mean of -t*exp(-x*t)

These rules pick the formulas that may have one. `poles` finds it, and the other formula.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.marks import rarely
from symgrad.graph import ARITHMETIC, PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import fold, head
from symgrad.rewrite.stable.kinks import KINKS
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.poles import GAMMAS, LOGS, PoleSearch
from symgrad.rewrite.stable.quadrature import SHORT
from symgrad.rewrite.stable.regions import Region, nearest, opened, operands

_MOST_OPERATIONS = 64
#: The reach where some element of the data is always within `SHORT`, as in `(1 + x*data)**(1/x)`.
_TIGHT = SHORT / 32
_NOT_SMOOTH = KINKS | {"floor", "ceil", "trunc", "rint", "mod", "fmod", "floor_divide", "dirac"}
_NOT_SMOOTH |= {"user", "extern", "norm_root", "abs_from", "order", "series", "rounded"}


class _Mix(NamedTuple):
    """Bit sets that stand for the inputs of a formula, of its divisors and of its logarithms."""

    inputs: int
    below: int = 0
    logs: int = 0


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def _mix(patterns: Patterns, node: Node) -> _Mix:
    def combine(node: Node, mixes: list[_Mix]) -> _Mix:
        if not mixes:
            source = node.args[0] if node.op is Op.READ and node.free else node
            return _Mix(0 if node.plain else 1 << source.key % 61)
        inputs = below = logs = 0
        for mix in mixes:
            inputs, below, logs = inputs | mix.inputs, below | mix.below, logs | mix.logs
        if node.op in ARITHMETIC:
            return _Mix(inputs, below | (mixes[-1].inputs if g.divisor_of(node) else 0), logs)
        last = mixes[-1]
        return _Mix(inputs, 0, last.inputs if node.op in LOGS else last.below * (node.op in GAMMAS))

    return fold(node, _as_written, combine, patterns.mixes)


def poles_of_sum(patterns: Patterns, node: Node) -> Node | None:
    """A sum of quotients whose divisors have something in common, or of such logarithms."""
    below = logs = shared = 0
    is_singular = node.op is Op.ADD and any(_mix(patterns, node)[1:])
    for term in patterns.sum(node).terms if is_singular else ():
        mix = _mix(patterns, term)
        shared |= (below & mix.below) | (logs & mix.logs)
        below, logs = below | mix.below, logs | mix.logs
    return _patched(patterns, node, node) if shared else None


def _may_cancel(patterns: Patterns, factors: Sequence[tuple[Node, int]]) -> bool:
    """Whether the pole of one factor has something in common with another, which may be 0."""
    if not any(operands(head(factor)) for factor, _ in factors):
        return False
    zeros = poles = 0
    for factor, exponent in factors:
        mix = _mix(patterns, factor)
        zero = mix.inputs if exponent > 0 else 0
        pole = mix.below if exponent > 0 else mix.inputs
        if head(factor).op != "exp":
            if zero & poles or pole & zeros:
                return True
            zeros, poles = zeros | zero, poles | pole
    return False


def poles_of_product(patterns: Patterns, node: Node) -> Node | None:
    if node.op not in PRODUCT_OPS or not _mix(patterns, node).below:
        return None
    may_cancel = _may_cancel(patterns, patterns.product(node).factors)
    return _patched(patterns, node, node) if may_cancel else None


def poles_of_total(patterns: Patterns, node: Node) -> Node | None:
    """A pole that cancels against each term of a sum, as in `(1 + 1/x)*sum(log1p(x*data))`."""
    if node.op not in PRODUCT_OPS or not _mix(patterns, node).below:
        return None
    product = patterns.product(node)
    for k, (factor, exponent) in enumerate(product.factors):
        total = head(factor)
        if exponent == 1 and total.op is Op.REDUCE and total.kind == "sum":
            rest = product.without(k).node()
            is_shared = _mix(patterns, rest).below & _mix(patterns, total.args[0]).inputs
            if is_shared and rest.free <= factor.free:
                body, *over = patterns.peek(factor).args
                term = _patched(patterns, rest * body, rest * body, reach=_TIGHT)
                return term and g.reduce("sum", over, term)
    return None


def poles_of_power(patterns: Patterns, node: Node) -> Node | None:
    """A power whose exponent may be infinite where its base is 1."""
    if node.op != "pow":
        return None
    base, exponent = node.args
    if not _mix(patterns, exponent).below & _mix(patterns, base).inputs:
        return None
    log = exponent * make("log", base)
    return _patched(patterns, node, log, lambda x: make("exp", make("rounded", x)), _TIGHT)


def poles_under_log(patterns: Patterns, node: Node) -> Node | None:
    """The logarithm of a product, which stays as it is for `logarithms` to take apart."""
    inner = node.args[0]
    if node.op != "log" or head(inner).op not in PRODUCT_OPS or not _mix(patterns, inner).below:
        return None
    factors = patterns.product(inner).factors
    if "exp" not in patterns.kinds(inner).factors or not _may_cancel(patterns, factors):
        return None
    return _patched(patterns, node, inner, lambda x: make("log", make("rounded", x)))


def _enters(node: Node) -> bool:
    if node.op is Op.SELECT:
        return is_patched(node)
    is_smooth = node.op in FUNCTIONS and node.op not in _NOT_SMOOTH
    return is_smooth or node.op in ARITHMETIC or node.op in (Op.READ, Op.BUILD)


def _patched(
    patterns: Patterns,
    node: Node,
    inner: Node,
    outer: Callable[[Node], Node] = lambda x: x,
    reach: float = SHORT,
) -> Node | None:
    """The node, which is `outer(inner)`, with a branch close to each pole that cancels in it."""
    if patterns.search_allowance < 0:
        return None
    inside = nearest(inner, _MOST_OPERATIONS, _enters, _as_written)
    region = Region(*opened(inner, inside, _unpatched))
    patterns.search_allowance -= 2 * len(inside)
    # The terms of a model are often one formula in different values.
    if (key := (region.formula, reach)) not in patterns.searches:
        patterns.searches[key] = PoleSearch(region.formula, list(region.leaves), reach)
        patterns.search_allowance -= patterns.searches[key].cost
    search, result = patterns.searches[key], node
    if not search.branches:
        return None
    for branch in search.branches:
        patterns.search_allowance -= len(g.walk(branch)) // 4
        is_near, is_short, value = region.restored(*branch)
        result = g.select(rarely(is_near), g.select(is_short, outer(value), result), result)
    # A pole that is left may yet cancel against another term.
    left = [_mix(patterns, d).inputs for d in region.restored(*search.left) if head(d).op is Op.ADD]
    patterns.mixes[result] = _mix(patterns, node)._replace(below=_union(left) * (inner is node))
    return result


def _as_written(node: Node) -> Sequence[Node]:
    return node.args[2:] if is_patched(node) else operands(node)


def _unpatched(node: Node, args: Sequence[Node]) -> Node:
    return args[2] if node.op is Op.SELECT else g.rebuild(node, args)
