"""The sides of a kink that compares a formula, found by moving what that formula is made of.

`abs(exp(x) - 1)` and `max(max(x, 0), 0)` switch where `sign(x)` does, and must take their sides
with it. `min(cos(x), 1)` only touches its kink, and has the same side both ways.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Container
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.reals import by_precision
from symgrad.functions.tangents import tangent
from symgrad.functions.values import NUMPY_OPERATIONS, values_of
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.patterns import Patterns, product_of
from symgrad.rewrite.stable.regions import operands

_MOST_OPERATIONS, _SAMPLES = 24, 8
#: Its square must show beside 1.
_STEP = by_precision(1e-7, 2e-3)
_KINKED = {"abs", "sign", "heaviside", "maximum", "minimum", "copysign", Op.SELECT}


class Sides(NamedTuple):
    """Numbers with the signs of what a kink compares, just above and below a surface; or 0."""

    above: Node
    below: Node
    #: Whether they depend on other kinks, so that even a first derivative needs them.
    is_nested: bool

    @property
    def is_touch(self) -> bool:
        return self.above is self.below


def written_out(patterns: Patterns, node: Node, ends: Container[Node] = ()) -> Node:
    """A formula whose first operations, down to the ends, are no longer behind reads."""
    done: dict[Node, Node] = {}

    def of(node: Node) -> Node:
        own = node if node in ends else patterns.peek(node)
        if node not in done:
            is_open = own not in ends and _is_scalar(own) and len(done) < _MOST_OPERATIONS
            done[node] = own if own in ends or own.op is Op.CONST else node
            done[node] = g.rebuild(own, [*map(of, own.args)]) if is_open else done[node]
        return done[node]

    return of(node)


def _is_scalar(node: Node) -> bool:
    is_known = node.op in NUMPY_OPERATIONS or node.op is Op.POWI or node.op in FUNCTIONS
    return is_known and node.op not in ("user", "extern") and bool(operands(node))


def parts_of(patterns: Patterns, node: Node) -> set[Node]:
    """The first operations of a formula and what they take, each also as its read."""
    found, waiting = set[Node](), [node]
    while waiting and len(found) < 3 * _MOST_OPERATIONS:
        if (node := waiting.pop(0)) not in found:
            found |= {node, own := patterns.peek(node)}
            waiting += own.args if _is_scalar(own) else ()
    return found


def sampled(formula: Node, ends: Collection[Node] = ()) -> dict[Node, Any]:
    """Random values for the leaves of a formula that is written out, and for the ends."""
    is_inside = lambda node: node not in ends and _is_scalar(node)
    order = g.walk([formula, *sorted(ends, key=lambda end: end.key)], is_inside)
    leaves = [node for node in order if node.op is not Op.CONST and not is_inside(node)]
    numbers = np.random.default_rng(0).uniform(0.2, 0.9, (len(leaves), 2, _SAMPLES))
    # Half are positive, for logarithms and roots.
    signs = np.where((numbers[:, 1] < 0.55) & (np.arange(_SAMPLES) % 2 > 0), -1, 1)
    return {
        leaf: x > 0 if leaf.dtype == g.BOOL else x for leaf, x in zip(leaves, numbers[:, 0] * signs)
    }


def with_values(formula: Node, values: dict[Node, Node]) -> Node:
    """A formula that is written out, with other values. Its leaves stay as they are."""
    return g.rewrite([formula], enter=_is_scalar, done=values)[0]


def _moved(gap: Node, x: Node, step: Node) -> Node:
    size = g.select(g.equal(x, 0), g.ONE, make("abs", x))
    return with_values(gap, {x: x + step * size})


def _vanishes(gap: Node, x: Node, place: Node, given: dict[Node, Any], slack: float) -> bool:
    points = values_of([place], given)[place] + np.array([[0], [0.1], [-0.1]])
    on, *off = np.abs(values_of([gap], given | {x: points})[gap] + np.zeros((3, _SAMPLES)))
    size = np.fmax(*off)
    return bool(np.any(np.isfinite(on) & (size > 0)) and not np.any(on > slack * size))


def across(
    patterns: Patterns, gap: Node, surface: Collection[tuple[Any, float]], is_likely: bool
) -> Sides | None:
    """For a gap that is 0 wherever a sum of products is. None for any other.

    If that `is_likely`, it is taken on trust, since it may depend on the data.
    """
    factors = [factor for term, _ in surface for factor, _ in term]
    lines = [(f, t, c) for t, c in surface for f, e in t if e == 1 and factors.count(f) == 1]
    if not lines:
        return None
    x, term, scale = min(lines, key=lambda line: (len(line[1]), line[0].key))
    in_order = lambda term: sorted(term, key=lambda pair: pair[0].key)
    slope = scale * product_of([pair for pair in in_order(term) if pair[0] is not x])
    rest = g.add_all([c * product_of(in_order(own)) for own, c in surface if own != term])
    gap = written_out(patterns, gap, factors)
    given = sampled(gap, factors)
    inside = [node for node in g.walk([gap], lambda n: n not in given) if node not in given]
    is_nested = any(node.op in _KINKED for node in inside)
    slack = 0 if is_nested else 1e-10  # `abs(x) < 1e-16` has its own rules.
    if (is_nested or not is_likely) and not _vanishes(gap, x, -rest / slope, given, slack):
        return None
    rate, up = g.ZERO, make("sign", slope)
    with contextlib.suppress(UnsupportedError):
        rate = g.ZERO if is_nested else tangent(gap, x)
    # A slope needs no step, which may be too long or too short.
    has_rate = make("abs", rate) > 0
    sides = [g.select(has_rate, k * up * rate, _moved(gap, x, k * up * _STEP)) for k in (1, -1)]
    return Sides(make("shift", sides[0]), make("shift", sides[1]), is_nested)


def touching(patterns: Patterns, gap: Node) -> Sides | None:
    """For a gap that is a function of one value, and turns at a zero. Both are 0 if it crosses."""
    gap = written_out(patterns, gap)
    x, front = gap, {gap}
    while front and _is_scalar(top := max(front, key=lambda node: (node.height, node.key))):
        front = front - {top} | {arg for arg in top.args if not arg.plain}
        x = next(iter(front)) if len(front) == 1 else x
        if len(front) > 4:
            break
    inner = [n for n in g.walk([gap], lambda n: n is not x and _is_scalar(n)) if n is not x]
    if x.dtype != g.REAL or all(
        n.op in _KINKED or n.op in (Op.ADD, Op.NEG, Op.CONST) for n in inner
    ):
        return None
    values = values_of([gap], sampled(gap, [x]) | {x: np.linspace(-7, 7, 1000)[:, None]})[gap]
    with np.errstate(all="ignore"):
        sizes, bends = np.abs(values[1:-1]), np.abs(np.diff(values, 2, axis=0))
        is_level = np.abs(values[2:] - values[:-2]) <= bends
    if not np.any(is_level & (sizes < np.minimum(bends, 0.01)) & (values[2:] * values[:-2] > 0)):
        return None
    above, below = (_moved(gap, x, k * _STEP) for k in (1, -1))
    side = make("shift", g.select(make("sign", above) * make("sign", below) > 0, above, g.ZERO))
    return Sides(side, side, False)
