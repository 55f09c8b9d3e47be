"""Lets the front end take the derivatives that a SymPy expression leaves unevaluated."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.derive.jacobian import jacobian
from symgrad.derive.marking import Marker, with_order_raised
from symgrad.frontend.expressions.calculus import CALCULUS
from symgrad.graph import Node
from symgrad.graph.functions.marks import unmarked
from symgrad.rewrite.stable import stabilise


def _jacobians(output: Node, wrt: Sequence[Node]) -> list[Node]:
    marker, stable = Marker([output]), stabilise([unmarked(output)])
    return with_order_raised([marker(block, wrt) for block in jacobian(stable, wrt)[0]], wrt, 1)


CALCULUS["jacobians"] = _jacobians
