"""The operations that move in whole steps, and their values where a solver holds the step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symgrad import graph as g
from symgrad.frontend.solvers.quadrature import is_finite
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.routines.searchsorted import Searchsorted

_ROUNDINGS = ("floor", "ceil", "trunc", "rint", Op.TO_INT)
_QUOTIENTS = ("mod", "fmod", "floor_divide")
STEPPING = _ROUNDINGS + _QUOTIENTS


def is_search(node: Node) -> bool:
    return node.op is Op.CALL and isinstance(node.site.routine, Searchsorted) and not node.site.rank


def at_step(new: Node, mode_of: Callable[[Node, Any], Node]) -> Node | None:
    """With `mode_of(step, guard)` in place of its step. None if it is no such operation."""
    op, args = new.op, new.args
    finite = lambda x: g.select(is_finite(x), x, 0.0)
    if op in _ROUNDINGS:
        whole = make("trunc", args[0]) if op is Op.TO_INT else new
        return g.convert(mode_of(finite(whole), args[0]), new.dtype)
    if op in _QUOTIENTS:
        a, b = args
        whole = make("rint", (a - new) / b) if op == "fmod" else make("floor_divide", a, b)
        mode = mode_of(finite(whole), a / b)
        return mode if op == "floor_divide" else a - b * mode
    if op is Op.RESULT and is_search(args[0]):
        knots, value = args[0].args[0], g.element(args[0].args[1])

        def guard(mode: Node) -> Node:
            k = g.to_int(mode)
            is_above = (k < knots.shape[0]) & (value >= g.read(knots, [k]))
            return value - g.read(knots, [g.select(is_above, k, k - 1)])

        return g.build(new.shape, g.to_int(mode_of(g.to_real(g.element(new)), guard)))
    return None
