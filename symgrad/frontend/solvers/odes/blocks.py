"""A state is a tuple of arrays: the unknowns, and then their derivatives. These work on all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from symgrad import graph as g
from symgrad.base.trees import flatten, unflatten
from symgrad.functions.reals import by_precision
from symgrad.graph import Node
from symgrad.graph.companions import mapped, selected
from symgrad.graph.cost import price
from symgrad.rewrite.simplify import simplify
from symgrad.rewrite.unroll import split_short_axes

Blocks: TypeAlias = tuple[Node, ...]
#: Nodes in nested tuples.
Carry = TypeVar("Carry")

TINY = by_precision(1e-290, 1e-30)
#: After so many halvings an interval is within one float, unless that is next to 0.
_MOST_HALVINGS = 110


def each(function: Callable[..., Node], *blocks: Sequence[Node]) -> Blocks:
    return tuple([mapped(function, *own) for own in zip(*blocks)])


def chosen(condition: Node, yes: Sequence[Node], no: Sequence[Node]) -> Blocks:
    return tuple([selected(condition, a, b) for a, b in zip(yes, no)])


def zeros(shape: Sequence[Node | int]) -> Node:
    return g.build(shape, g.ZERO)


def like(nodes: Sequence[Node]) -> Blocks:
    return tuple([g.placeholder(node.dtype, node.shape) for node in nodes])


def rows(blocks: Sequence[Node], k: Node | int) -> Blocks:
    return tuple([g.row(block, k) for block in blocks])


def code_size(formulas: Sequence[Node]) -> int:
    """The operations, with short axes written out. A loop or a call is not to be copied."""
    order = g.walk(formulas)
    if any(node.dtype == g.TUPLE for node in order):
        return 10**6
    order = g.walk(split_short_axes(simplify(formulas)))
    return sum(price(node) for node in order if node.dtype == g.REAL and node.op is not g.Op.READ)


def weighted(weights: Sequence[Any], terms: Sequence[Sequence[Node]]) -> Blocks:
    """The sum of states times numbers or nodes: written out, so that vectors run along them."""
    pairs = [(g.constant(w), term) for w, term in zip(weights, terms) if w] or [(g.ZERO, terms[0])]

    def entry(*own: Node) -> Node:
        return g.add_all(weight * x for (weight, _), x in zip(pairs, own))

    return each(entry, *[term for _, term in pairs])


def repeat(test: Callable[[Carry], Node], step: Callable[[Carry], Carry], first: Carry) -> Carry:
    """`while test(carry): carry = step(carry)`."""
    values, tree = flatten(first)
    slots = like(values)
    following = step(unflatten(tree, slots))
    last = g.while_loop(test(first), [*zip(slots, values)], test(following), flatten(following)[0])
    return unflatten(tree, last)


def when(condition: Node, step: Callable[[Carry], Carry], first: Carry) -> Carry:
    """`if condition: carry = step(carry)`. Otherwise it costs nothing."""
    return repeat(lambda c: c[0], lambda c: (g.FALSE, step(c[1])), (condition, first))[1]


def in_turn(
    step: Callable[[Carry, Sequence[Any]], Carry], first: Carry, table: Any, is_loop: bool
) -> Carry:
    """A step for each row of numbers. A loop is slower, and quicker to compile."""
    if not is_loop:
        return functools.reduce(step, table, first)
    columns = [g.stack([g.real(x) for x in column]) for column in np.transpose(table)]
    return along(lambda carry, own: (step(carry, own), ()), first, tuple(columns))[0]


def along(
    step: Callable[[Carry, Any], tuple[Carry, Any]], first: Carry, xs: Any, reverse: bool = False
) -> tuple[Carry, Any]:
    """A scan over the rows of `xs`."""
    (values, tree), (arrays, row_tree) = flatten(first), flatten(xs)
    slots, own = like(values), [g.placeholder(x.dtype, x.shape[1:]) for x in arrays]
    outputs, both = flatten(step(unflatten(tree, slots), unflatten(row_tree, own)))
    pairs = [*zip(slots, values)], [*zip(own, arrays)]
    return unflatten(both, g.scan(arrays[0].shape[0], *pairs, outputs, g.Control(reverse)))


def first_time(is_past: Callable[[Node], Node], start: Node, end: Node, wanted: Node) -> Node:
    """By bisection, the first float after the start for which it holds, as it does at the end."""

    def is_open(carry: tuple[Node, ...]) -> Node:
        low, high, count = carry
        middle = low + (high - low) / 2
        return wanted & ~g.equal(middle, low) & ~g.equal(middle, high) & (count < _MOST_HALVINGS)

    def halved(carry: tuple[Node, ...]) -> tuple[Node, ...]:
        low, high, count = carry
        past = is_past(middle := low + (high - low) / 2)
        return g.select(past, low, middle), g.select(past, middle, high), count + 1

    first: Blocks = start, end, g.integer(0)
    return repeat(is_open, halved, first)[1]
