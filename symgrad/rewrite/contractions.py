"""The order in which a product of several arrays is summed, pair by pair.

`einsum` and `multi_dot` leave the order to us. They choose one from guessed sizes, and mark the
arrays between the pairs as partial. Once `k` is known to be short, and `i`, `j`, `l` to be long,

    T[i, l] = sum(j) A[i, j] * B[j, l]     becomes     T[j, k] = sum(l) B[j, l] * C[l, k]
    R[i, k] = sum(l) T[i, l] * C[l, k]                 R[i, k] = sum(j) A[i, j] * T[j, k]

An order that the user wrote, as in `A @ B @ C`, has no partial arrays and stays.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence, Set
from typing import TypeVar

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import points

Label = TypeVar("Label", bound=Hashable)
#: Up to this many factors every order is tried. With more, the cheapest pair comes first.
_MOST_SEARCHED = 5


def cheapest_pair(
    factors: Sequence[Set[Label]], output: Collection[Label], size: Callable[[Set[Label]], int]
) -> tuple[int, int]:
    """The places of the two factors to contract next, given the labels of each."""

    @functools.cache
    def best(left: tuple[frozenset[Label], ...]) -> tuple[int, int, tuple[int, int]]:
        """The work, the size of the first result, and the first pair."""
        pairs, options = list(itertools.combinations(range(len(left)), 2)), []
        # An outer product is the last resort, however cheap it is by itself.
        for j, k in [(j, k) for j, k in pairs if left[j] & left[k]] or pairs:
            others = [labels for place, labels in enumerate(left) if place not in (j, k)]
            own = left[j] | left[k]
            kept = own & {*output}.union(*others)
            later = best((*others, kept))[0] if 2 < len(left) <= _MOST_SEARCHED else 0
            options.append((size(own) + later, size(kept), (j, k)))
        return min(options)

    return best(tuple(map(frozenset, factors)))[2]


def has_partials(roots: Sequence[Node]) -> bool:
    return any(map(_is_partial, g.walk_steps(roots)))


def reorder_contractions(roots: Sequence[Node]) -> list[Node]:
    """The same values, with each contraction in a cheaper order if the guessed sizes show one."""
    return g.transform(roots, _reordered) if has_partials(roots) else list(roots)


def _is_partial(array: Node) -> bool:
    return array.op is Op.BUILD and bool(array.is_partial)


def _reordered(node: Node) -> Node:
    if node.op is Op.BUILD and node.args[0].op is Op.MUL:
        return g.rebuild(node, [_contraction(node.args[0]), *node.shape])
    return _contraction(node) if node.op is Op.REDUCE else node


def _contraction(node: Node) -> Node:
    factors, cost = _factors(node)
    if len(factors) < 3:
        return node
    while len(factors) > 1:
        pair = cheapest_pair([factor.free for factor in factors], node.free, points)
        product = factors[pair[0]] * factors[pair[1]]
        factors = [factor for k, factor in enumerate(factors) if k not in pair]
        summed = product.free.difference(node.free, *[factor.free for factor in factors])
        value = g.reduce("sum", g.by_number(summed), product)
        if factors:
            kept = g.by_number(value.free)
            value = g.read(g.as_partial(g.array_over(kept, value)), kept)
        factors.append(value)
        cost -= points(product.free)
    return factors[0] if cost > 0 else node


def _factors(node: Node) -> tuple[list[Node], int]:
    """The factors of a sum of products, through its partial arrays, and what it costs as it is.

    Each index that is summed over gets a number of its own.
    """
    factors, cost, used, waiting = [], 0, list(node.free), [(node, node)]
    while waiting:
        part, value = waiting.pop()
        is_sum = value.op is Op.REDUCE and value.kind == "sum"
        product, *over = value.args if is_sum else [value]
        is_pair = product.op is Op.MUL and all(a.op is Op.READ for a in product.args)
        if not (is_pair and product.free.issuperset(over)):
            factors.append(part)
            continue
        own = g.fresh(map(g.extent, over), *used)
        used += own
        pair = g.substitute_all(product.args, dict(zip(over, own)))
        cost += points(product.free)
        waiting += [(read, _partial_formula(read)) for read in reversed(pair)]
    return factors, cost


def _partial_formula(read: Node) -> Node:
    array, *at = read.args
    if not _is_partial(array):
        return read
    return g.substitute(array.args[0], dict(zip(g.axes(array.shape), at)))
