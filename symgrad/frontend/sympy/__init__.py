"""SymPy expressions, turned into graphs.

SymPy's own methods walk an expression as a tree, and recurse. `walk` visits each shared object
once, with a stack; the other modules hold its rules, by kind of expression.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.sympy import (  # noqa: F401
    arrays,
    calculus,
    conditions,
    matrices,
    scalars,
    sums,
)
from symgrad.frontend.sympy.leaves import Leaves, is_leaf, leaf
from symgrad.frontend.sympy.messages import excerpt
from symgrad.frontend.sympy.tensors import finished
from symgrad.frontend.sympy.walk import Context, convert

__all__ = ["excerpt", "from_sympy", "from_sympy_all", "is_leaf", "leaf"]


def from_sympy(value: Any, known: Mapping[Any, g.Node] | None = None) -> g.Node:
    """The graph of a scalar, Boolean, list, matrix or array. A column matrix gives a vector."""
    return from_sympy_all([value], known)[0]


def from_sympy_all(
    values: Sequence[Any], known: Mapping[Any, g.Node] | None = None
) -> list[g.Node]:
    """`from_sympy` of several values, which share their work and their leaves.

    `known` gives the nodes of some leaves. Any other is one `g.variable` with the leaf as its
    `attr`. It is real unless it is used as an index, and an `IndexedBase` without a shape has the
    rank that it is used with. A symbol in a shape or a bound is the `g.size` of its name.
    """
    leaves = Leaves(known or {})
    while True:
        # A symbol that was taken for a real number may turn out to be an index or a size. Until
        # the next pass it has two nodes, so that sizes which are equal may seem to differ.
        try:
            results = convert(values, Context(leaves))
        except ShapeError:
            if leaves.restart():
                continue
            raise
        if not leaves.restart():
            return [finished(value, result) for value, result in zip(values, results)]
