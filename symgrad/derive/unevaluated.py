"""Lets the front end take the derivatives that a SymPy expression leaves unevaluated."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.derive.jacobian import jacobian
from symgrad.frontend.expressions.calculus import CALCULUS
from symgrad.graph import Node
from symgrad.rewrite.stable import stabilise


def _jacobians(output: Node, wrt: Sequence[Node]) -> list[Node]:
    return jacobian(stabilise([output]), wrt)[0]


CALCULUS["jacobians"] = _jacobians
