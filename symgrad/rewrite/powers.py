"""The powers `t ** arange(m)`, written out: each is one multiplication more than the last."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions.reals import whole
from symgrad.functions.table import apply, make
from symgrad.graph import Node

HIGHEST = 32


def counting_index(node: Node) -> Node | None:
    """For a power, the one index that decides its exponent and has no part in its base."""
    if node.op not in ("pow", "monomial"):
        return None
    base, exponent = node.args[-2:]
    if len(exponent.free) != 1 or not exponent.plain or exponent.free <= base.free:
        return None
    return next(iter(exponent.free))


def unroll_powers(roots: Sequence[Node]) -> Sequence[Node]:
    if not any(map(counting_index, g.walk(roots))):
        return roots
    return g.transform(roots, _unrolled, in_steps=False)


def _unrolled(node: Node) -> Node:
    index = counting_index(node)
    count = g.fixed(g.extent(index)) if index else None
    if index is None or not count or count > HIGHEST:
        return node
    items = []
    for k in range(count):
        *factor, base, exponent = g.substitute_all(node.args, {index: g.integer(k)})
        n = whole(exponent)
        if n is None or n > HIGHEST:
            return node
        if n < 0:
            items.append(make(node.op, *factor, base, exponent))
        elif factor:
            items.append(g.select(g.equal(factor[0], 0), 0, factor[0] * _power(base, n)))
        else:
            items.append(_power(base, n))
    return g.choose(index, items)


def _power(base: Node, n: int) -> Node:
    """The products keep their rounding errors, so this is as accurate as `pow`."""
    if n <= 2:
        return g.powi(base, n)
    high, low = base, None
    for _ in range(n - 1):
        product = apply("rounded", high * base)
        error = apply("fma", high, base, -product)
        high, low = product, error if low is None else apply("fma", low, base, error)
    assert low is not None
    return g.select(make("abs", low) < make("abs", high), high + low, high)
