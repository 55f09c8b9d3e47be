"""Forward mode, as the pullback of the pullback.

A pullback is linear in its cotangents, so its own pullback with respect to them is the transposed
map. That needs no second set of rules, and the conventions at kinks agree by construction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.derive.reverse import pullback
from symgrad.derive.sweep import Target
from symgrad.graph import Node


def transposed(
    outputs: Sequence[Node],
    wrt: Sequence[Target],
    differentiate: Callable[[list[Node], list[Node]], list[Node]],
) -> list[Node]:
    """`differentiate(pulled, cotangents)`, with nothing left of the stand-in cotangents."""
    cotangents = [g.placeholder(g.REAL, out.shape) for out in outputs]
    results = differentiate(pullback(outputs, cotangents, wrt), cotangents)
    return g.replace(results, {ct: g.build(ct.shape, g.ZERO) for ct in cotangents})


def pushforward(
    outputs: Sequence[Node], wrt: Sequence[Target], tangents: Sequence[Node]
) -> list[Node]:
    """The tangent of each output."""
    return transposed(outputs, wrt, lambda pulled, cts: pullback(pulled, tangents, cts))
