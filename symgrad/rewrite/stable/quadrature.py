"""The change of a function over a short interval, from its slope inside: nothing cancels."""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import order_in
from symgrad.functions.reals import NAN
from symgrad.functions.tangents import tangent
from symgrad.graph import Node
from symgrad.rewrite.stable.regions import at

#: The rule is exact to degree 9, and so right to rounding on an interval of this relative length.
SHORT = 0.125
_HIGHEST_ORDER = 7
#: These change their sign at a cut.
_JUMPING = {"atan2", "acot", "root_imag"}
_ROOTS = [math.sqrt(5 + sign * 2 * math.sqrt(10 / 7)) / 3 for sign in (-1, 1)]
_WEIGHTS = [(322 - sign * 13 * math.sqrt(70)) / 1800 for sign in (-1, 1)]
#: Gauss's five points on (0, 1), the middle first, and their weights.
_RULE = [(0.5, 64 / 225)] + [
    ((1 + side * root) / 2, weight) for root, weight in zip(_ROOTS, _WEIGHTS) for side in (-1, 1)
]


def remainder(formula: Node, x: Node, step: Node, order: int = 1) -> tuple[Node, Node]:
    """What the formula has beyond its Taylor terms below that order at `x - step`, over
    `step**order`; and the condition that the interval is short enough for this to be right.
    """
    is_short = _is_unbroken(formula, x, step)
    for _ in range(order):
        formula = tangent(formula, x)
    if x not in g.walk([formula]):
        return formula / math.factorial(order), is_short
    values = [at(formula, {x: x - back * step}) for back, _ in _RULE]
    weights = [w * back ** (order - 1) / math.factorial(order - 1) for back, w in _RULE]
    total = g.add_all([weight * value for weight, value in zip(weights, values)])
    # Over a short interval the slope is nearly a straight line.
    middle, inner, _, left, right = values
    bend = make("abs", left + right - 2 * middle)
    bend += make("abs", inner - middle - _ROOTS[0] / _ROOTS[1] / 2 * (left - right)) / 2
    is_short &= bend <= SHORT**2 / 2 * (make("abs", left) + make("abs", right))
    return total * g.select(order_in(step) > _HIGHEST_ORDER, NAN, g.ONE), is_short


def _is_unbroken(formula: Node, x: Node, step: Node) -> Node:
    """A slope knows nothing of a jump, and may exist outside the domain, as that of `log` does."""
    order = g.walk([formula], lambda node: node is not x)
    moving, conditions = g.dependents(order, [x]) - {x}, [formula <= math.inf]
    for node in order:
        if node in moving and node.op in _JUMPING:
            change = make("abs", node - at(node, {x: x - step}))
            conditions.append(
                change <= make("abs", node) + 2 * make("abs", tangent(node, x) * step)
            )
    return g.all_of(conditions)
