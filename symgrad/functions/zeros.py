"""Sums and products with a zero, which is not quite nothing in floating point."""

from __future__ import annotations

import math

from symgrad import graph as g
from symgrad.functions.table import make
from symgrad.graph import Node, Op

_MOST_LOOKED_AT = 24
_UNSIGNED = {"exp", "abs", "cosh", "hypot", "sigmoid", "softplus", Op.TO_REAL}


def plus_zero(x: Node) -> Node:
    """`x + 0.0`, which is x but for -0.0."""
    return x if _has_no_sign(x, 4) else g.add(x, 0.0)


def _has_no_sign(x: Node, depth: int) -> bool:
    """Whether it is plainly never -0.0, nor a product with a negative factor."""
    x = g.peek(x)
    if x.op is Op.CONST:
        return math.copysign(1, x.value) > 0
    if x.op in (Op.MUL, Op.DIV, Op.ADD, Op.REDUCE) and depth:
        parts = x.args[:1] if x.op is Op.REDUCE else x.args
        is_square = x.op is Op.MUL and parts[0] is parts[1]
        return is_square or all(_has_no_sign(part, depth - 1) for part in parts)
    return x.op in _UNSIGNED or (x.op is Op.POWI and x.exponent % 2 == 0)


def masked_out(x: Node) -> Node:
    """`0*x` for an x that a mask leaves out, so that a NaN in the data is not hidden.

    Where x itself has left its domain, as `sqrt(v)` has behind the mask `v > 0`, it is 0.
    """
    data, waiting, seen = [], [x], {x}
    while waiting:
        node = g.peek(waiting.pop())
        parts = [arg for arg in node.args if arg.dtype == g.REAL and not arg.plain]
        is_formula = node.op not in (Op.READ, Op.REDUCE, Op.RESULT, Op.SELECT, Op.CHOOSE)
        if parts and is_formula and len(seen) < _MOST_LOOKED_AT:
            waiting += [part for part in parts if part not in seen]
            seen.update(parts)
        elif not node.plain:
            data.append(node)
    if not data:
        return g.ZERO
    # The NaN is no product with 0, which a derivative would take to be exactly 0.
    otherwise = g.select(g.any_of(map(g.isnan, data)), math.nan, g.ZERO)
    return make("shift", g.select(make("abs", x) < math.inf, 0.0 * x, otherwise))
