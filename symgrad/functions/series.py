"""A power series, with as many terms and as wide a reach as the order of the derivative needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions.reals import NAN, horner
from symgrad.functions.table import Slope, declare, make, no_formula
from symgrad.graph import Node

#: Up to this order a short series does, on a short interval: the formula itself is good beyond.
_LOW_ORDER, _FEW_TERMS = 2, 10
#: The series is in the square of the variable, and is multiplied by a power up to this.
_SPARE_POWER = 4


@functools.lru_cache(256)
def _plan(order: int, terms: tuple[float, ...]) -> tuple[float, int]:
    """The reach in the variable, and the number of terms: 0 if there are too few for that order."""
    order = max(order, _LOW_ORDER)
    most = _FEW_TERMS if order == _LOW_ORDER else len(terms) - 2
    weights = [abs(c) * math.comb(2 * k + _SPARE_POWER, order) for k, c in enumerate(terms)]
    reach = 0.5 if order == _LOW_ORDER else order / 3
    for _ in range(200):
        sizes = [weight * reach ** (2 * k) for k, weight in enumerate(weights)]
        needed = [k for k, size in enumerate(sizes) if size > 3e-17 * max(sizes)]
        # Large terms of both signs would lose more digits than the formula itself does.
        largest = max(abs(c) * reach ** (2 * k) for k, c in enumerate(terms))
        if (
            order < len(terms)
            and max(needed, default=0) < most
            and largest <= math.e ** (order / 2) * abs(terms[0])
        ):
            return reach, max([*needed, order // 2]) + 1
        reach *= 0.9
    return 0.5, 0


def _numbers(nodes: Sequence[Node]) -> tuple[float, ...]:
    return tuple([node.value for node in nodes])


def _derived(order: int, n: int, terms: tuple[float, ...]) -> tuple[float, list[float]]:
    """A unit, and the terms of the nth derivative in the square over it. They fit in float32."""
    reach, count = _plan(order, terms)
    unit = 1.0 if order <= _LOW_ORDER and reach > 0.1 else 4.0 ** round(math.log2(reach))
    found = [c * math.perm(k, n) * unit ** (k - n) for k, c in enumerate(terms[:count]) if k >= n]
    return unit, (found or [0.0]) if count else [math.nan]


def _series(order: Node, n: Node, square: Node, *terms: Node) -> Node:
    unit, found = _derived(int(order.value), int(n.value), _numbers(terms))
    return horner(square / unit, found) if found[0] == found[0] else NAN


def _first(*arrays: Any) -> tuple[float, ...]:
    return tuple([float(np.ravel(array)[0]) for array in arrays])


def _numeric(order: Any, n: Any, square: Any, *terms: Any) -> Any:
    own = _first(order, n)
    unit, found = _derived(int(own[0]), int(own[1]), _first(*terms))
    return np.polyval(found[::-1], square / unit)


def _on_paper(order: Any, n: Any, square: Any, *terms: Any) -> Any:
    unit, found = _derived(int(order), int(n), tuple(map(float, terms)))
    return sum(c * (square / unit) ** k for k, c in enumerate(found))


def _slope(node: Node, k: int) -> Slope:
    order, n, *rest = node.args
    return make("series", order, n + 1, *rest) if k == 2 else None


# `series(order, n, s, *c)` is the nth derivative of the sum of `c[k]*s**k`.
declare("series", _on_paper, compute=_series, numeric=_numeric, every_slope=no_formula(_slope))
# It is right to rounding where the root of s is below `reach(order, *c)`.
declare(
    "reach",
    lambda order, *terms: _plan(int(order), tuple(map(float, terms)))[0],
    compute=lambda order, *terms: g.real(_plan(int(order.value), _numbers(terms))[0]),
    numeric=lambda order, *terms: _plan(int(_first(order)[0]), _first(*terms))[0],
    every_slope=no_formula(lambda node, k: None),
)
