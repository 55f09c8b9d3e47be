"""One formula from two traces, of code that asked for a dtype and then did something else.

The float32 trace is a branch that formulas and proofs leave out, and a kernel drops one of the two.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.functions.marks import detour
from symgrad.functions.reals import by_precision
from symgrad.functions.table import make
from symgrad.graph import Node, Op
from symgrad.program.making import lifted, repeated_labels

_MIXED = g.Diagnostic(
    "shape",
    "The code asked for the dtypes of several arguments, and was traced with all of them float64 "
    "and with all float32. Pass them in one dtype.",
)
_ONLY_DOUBLE = g.Diagnostic(
    "shape",
    "The code asked for a dtype, and for float32 it raises, returns other shapes, or changes a "
    "named value inside a scan. Pass float64 arguments.",
)


def by_dtype(
    doubles: Sequence[Any], singles: Sequence[Any], questions: Collection[frozenset[Node]]
) -> list[Any]:
    """The outputs, given those of each trace and the inputs whose common dtype was asked for."""
    ours, theirs = lifted(doubles), lifted(singles)  # None are there if that trace failed.
    if ours == theirs:
        return list(doubles)
    is_single, *others = sorted(map(_is_single, questions), key=lambda node: node.key)
    is_even = g.all_of([(is_single & other) | (~is_single & ~other) for other in others])
    if merged := _merged(is_single, ours, theirs):
        return [Array(g.require(is_even, node, _MIXED)) for node in merged]
    is_double = ~g.any_of([is_single, *others])
    return [Array(g.require(is_double, node, _ONLY_DOUBLE)) for node in ours]


def _is_single(inputs: frozenset[Node]) -> Node:
    entries = [g.read(x, [0] * len(x.shape)) for x in sorted(inputs, key=lambda node: node.key)]
    return detour(make("is_single", *entries) if entries else by_precision(0, 1))


def _merged(is_single: Node, ours: list[Node], theirs: list[Node]) -> list[Node] | None:
    def either(double: Node, single: Node) -> Node:
        return g.build(double.shape, g.select(is_single, g.element(single), g.element(double)))

    count, roots = len(ours), [*ours, *theirs]
    if [a.shape for a in ours] != [b.shape for b in theirs]:
        return None
    # A name must be on one value, so the two are joined beneath it.
    for label in [node.label for node in g.walk(ours) if node.op is Op.NAME]:
        named = [node for node in g.walk(roots) if node.op is Op.NAME and node.label == label]
        if len(named) == 2 and named[0].shape == named[1].shape:
            one = g.name(either(named[0].args[0], named[1].args[0]), label)
            roots = g.replace(roots, dict.fromkeys(named, one))
    return None if repeated_labels(roots) else list(map(either, roots[:count], roots[count:]))
