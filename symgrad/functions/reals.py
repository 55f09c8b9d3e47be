"""The constants, thresholds and tests on real numbers that many formulas need."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.functions.table import apply, declare, make
from symgrad.graph import Node, Op, Operand

HALF = g.real(sp.S.Half)
INF, NAN = g.real(np.inf), g.real(np.nan)
# Given with their floats: SymPy takes milliseconds to evaluate a constant, at each import.
PI = g.intern(Op.CONST, (), (np.pi.hex(), sp.pi), g.REAL)

declare("by_precision", lambda double, single: double, numeric=lambda double, single: double)


def on_reals(function: Callable[..., Node]) -> Callable[..., Node]:
    """The function, with integer and Boolean operands taken as real numbers."""
    return functools.wraps(function)(lambda *nodes: function(*map(g.to_real, nodes)))


def whole(node: Node) -> int | None:
    """The value of a constant that is a whole number."""
    fits = node.op is Op.CONST and abs(node.value) < 2**53 and node.value % 1 == 0
    return int(node.value) if fits else None


def by_precision(double: float, single: float) -> Node:
    """A threshold that depends on the working precision. `expand` picks."""
    return apply("by_precision", double, single)


def horner(x: Node, coefficients: Sequence[Operand]) -> Node:
    """A polynomial, from its constant term up."""
    total = g.to_real(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def is_whole(x: Node) -> Node:
    """The condition that x is a whole number."""
    if x.op in (Op.CONST, Op.TO_REAL):
        return g.boolean(x.op is Op.TO_REAL or whole(x) is not None)
    return g.equal(x - make("floor", x), 0)


def truncated(n: Node) -> Node:
    """An order that SciPy turns into an integer. A fixed one stays a constant."""
    return g.real(int(n.value)) if n.op is Op.CONST and abs(n.value) < 2**53 else make("trunc", n)


#: The distance from 1 to the next float.
EPSILON = by_precision(2.0**-52, 2.0**-23)
