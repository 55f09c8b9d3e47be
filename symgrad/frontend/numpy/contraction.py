"""Sums of products over labelled axes: einsum, and the pairwise order that it runs in."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.elementwise import astype
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.graph.fitting import Fit, is_unit
from symgrad.rewrite.contractions import cheapest_pair


class Factor(NamedTuple):
    array: Node
    labels: Sequence[Hashable]


def contract(fit: Fit, factors: Sequence[Factor], output: Sequence[Hashable]) -> Node:
    """The product of the factors, summed over the labels that the output lacks."""
    lengths: dict[Hashable, Node] = {}
    for array, labels in factors:
        own: dict[Hashable, Node] = {}
        for label, length in zip(labels, array.shape):
            own[label] = fit.same(own.get(label, length), length)
        for label, length in own.items():
            lengths[label] = fit.stretch(lengths.get(label, length), length)

    def join(group: Sequence[Factor], kept: Sequence[Hashable]) -> Factor:
        order = list(dict.fromkeys([*kept, *(label for f in group for label in f.labels)]))
        at = dict(zip(order, g.axes([lengths[label] for label in order])))
        reads = [
            g.read(array, [0 if is_unit(n) else at[k] for k, n in zip(labels, array.shape)])
            for array, labels in group
        ]
        term = g.mul(*reads) if len(reads) == 2 else g.promote(*reads)[0]
        value = g.reduce("sum", [at[label] for label in order[len(kept) :]], term)
        if is_logical:
            value = g.to_bool(value)
        return Factor(g.build([lengths[label] for label in kept], fit.checked(value)), kept)

    def needed(places: Sequence[int]) -> list[Hashable]:
        others = {label for k, f in enumerate(left) if k not in places for label in f.labels}
        own = dict.fromkeys([label for k in places for label in left[k].labels])
        return [k for k in output if k in own] + [k for k in own if k in others - set(output)]

    def size(labels: Set[Hashable]) -> int:
        return math.prod(guess(lengths[label]) for label in labels)

    is_named = any(length.op is not Op.CONST for length in lengths.values())
    is_logical = all(array.dtype == g.BOOL for array, _ in factors)
    left = list(factors)
    for k in range(len(left) if len(left) > 1 else 0):
        if len(needed([k])) < len(set(left[k].labels)):
            left[k] = join([left[k]], needed([k]))
    while len(left) > 2:
        pair = cheapest_pair([set(factor.labels) for factor in left], output, size)
        array, labels = join([left[k] for k in pair], needed(pair))
        joined = Factor(g.as_partial(array) if is_named else array, labels)
        left = [f for k, f in enumerate(left) if k not in pair] + [joined]
    return join(left, output).array


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Node:
    if isinstance(operands[0], str):
        inputs, arrow, result = operands[0].replace(" ", "").partition("->")
        values, terms = operands[1:], [_letters(part) for part in inputs.split(",")]
        wanted = _letters(result) if arrow else None
    else:
        values, terms = operands[:-1:2], [_numbers(part) for part in operands[1::2]]
        wanted = _numbers(operands[-1]) if len(operands) % 2 else None
    arrays = [astype(as_node(value), dtype) for value in values]
    fit = Fit("np.einsum", *arrays)
    if len(terms) != len(arrays):
        raise fit.error(f"the subscripts are for {len(terms)} operands")

    factors, widest = [], 0
    for array, term in zip(arrays, terms):
        hidden = len(array.shape) - sum(label is not ... for label in term)
        if hidden < 0 or (hidden and ... not in term) or term.count(...) > 1:
            raise fit.error(
                f"an operand of rank {len(array.shape)} has the subscripts {_text(term)}"
            )
        factors.append(Factor(array, _expanded(term, hidden)))
        widest = max(widest, hidden)
    uses = Counter(label for term in terms for label in term if label is not ...)
    if wanted is None:
        wanted = [..., *sorted(label for label, count in uses.items() if count == 1)]
    if len(set(wanted)) < len(wanted) or not set(wanted) <= {*uses, ...}:
        raise fit.error(f"the output {_text(wanted)} repeats a subscript, or has one of its own")
    if widest and ... not in wanted:
        raise fit.error("the output needs ... for the axes that the operands' ... stand for")
    return contract(fit, factors, _expanded(wanted, widest))


def _letters(text: str) -> list[Any]:
    labels = [... if c == "\0" else c for c in text.replace("...", "\0")]
    if "\0" in text or any(c is not ... and c not in string.ascii_letters for c in labels):
        raise InputError(f"np.einsum: subscripts are letters and ..., but got {text!r}.")
    return labels


def _numbers(labels: Any) -> list[Any]:
    if not np.iterable(labels) or any(
        not isinstance(k, int | np.integer | type(...)) for k in labels
    ):
        raise InputError(f"np.einsum: subscripts are lists of ints and ..., but got {labels!r}.")
    return list(labels)


def _text(term: Sequence[Any]) -> str:
    return repr("".join("..." if label is ... else str(label) for label in term))


def _expanded(term: Sequence[Any], hidden: int) -> list[Hashable]:
    return [k for label in term for k in (batch_labels(hidden) if label is ... else [label])]


def batch_labels(rank: int) -> list[Hashable]:
    """Labels for leading axes that broadcast, so that they align from the right."""
    return [("batch", k) for k in range(-rank, 0)]
