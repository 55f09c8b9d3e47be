"""Reading a tree of additions as a list of terms, and one of multiplications as a list of factors.

Both lists are in the order of the graph. The caller's `view` sees each part on the way down. It
gives the node to read in its place, or None to take the part whole, which bounds the work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad.graph.node import Node
from symgrad.graph.ops import Op

PRODUCT_OPS = (Op.MUL, Op.DIV, Op.NEG)
ARITHMETIC = frozenset({Op.ADD, Op.POWI, *PRODUCT_OPS})

View: TypeAlias = Callable[[Node], Node | None]


class Sum(NamedTuple):
    """Terms with their signs, and the order in which they are added."""

    terms: Sequence[Node]
    #: In postfix order: True takes the next term, False adds the last two values.
    steps: Sequence[bool]

    def node(self, terms: Iterable[Node]) -> Node:
        """Other terms, added in the same order: the user may have chosen it so that some cancel."""
        stack: list[Node] = []
        waiting = iter(terms)
        for takes in self.steps:
            stack.append(next(waiting) if takes else stack.pop() + stack.pop())
        return stack[0]


def as_sum(node: Node, view: View = lambda part: part) -> Sum:
    terms: list[Node] = []
    steps: list[bool] = []
    stack: list[tuple[Node | None, bool]] = [(node, False)]
    while stack:
        part, negative = stack.pop()
        if part is None:
            steps.append(False)
        elif (seen := view(part)) and seen.op is Op.NEG:
            stack.append((seen.args[0], not negative))
        elif seen and seen.op is Op.ADD:
            stack += [(None, False), (seen.args[1], negative), (seen.args[0], negative)]
        else:
            terms.append(-(seen or part) if negative else seen or part)
            steps.append(True)
    return Sum(terms, steps)


def as_product(node: Node, view: View = lambda part: part) -> tuple[int, list[tuple[Node, int]]]:
    """The sign, and each factor with 1, or with -1 if it divides. A power is one factor."""
    sign, factors, stack = 1, [], [(node, 1)]
    while stack:
        part, side = stack.pop()
        if (seen := view(part)) and seen.op is Op.NEG:
            sign = -sign
            stack.append((seen.args[0], side))
        elif seen and seen.op in (Op.MUL, Op.DIV):
            stack += [(seen.args[1], side if seen.op is Op.MUL else -side), (seen.args[0], side)]
        else:
            factors.append((seen or part, side))
    return sign, factors


def powers(factors: Iterable[tuple[Node, int]]) -> dict[Node, int]:
    """The total exponent of each factor, which may be 0."""
    found: dict[Node, int] = {}
    for factor, exponent in factors:
        found[factor] = found.get(factor, 0) + exponent
    return found


def divisor_of(node: Node) -> Node | None:
    """What a quotient or a negative power divides by."""
    divides = node.op is Op.DIV or (node.op is Op.POWI and node.exponent < 0)
    return node.args[-1] if divides else None
