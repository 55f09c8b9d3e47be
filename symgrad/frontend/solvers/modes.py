"""Jumps and kinks with their sides held, so that a solver sees a smooth formula.

Each has a *guard*, which crosses a level there, and a *mode*: the sign of the guard, or the value
of a floor. With the modes held, `where(t < p, a, b)` is `where(mode < 0, a, b)`.
"""

from __future__ import annotations

from collections.abc import Callable

from symgrad import graph as g
from symgrad.frontend.solvers.iterating import finite
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.routines.searchsorted import Searchsorted

_ROUNDINGS = ("floor", "ceil", "trunc", "rint", Op.TO_INT)
_QUOTIENTS = ("mod", "fmod", "floor_divide")
STEPPING = _ROUNDINGS + _QUOTIENTS
#: The argument whose sign matters.
SIGNS = {"sign": 0, "heaviside": 0, "copysign": 1}


def is_search(node: Node) -> bool:
    return node.op is Op.CALL and isinstance(node.site.routine, Searchsorted) and not node.site.rank


def sign_of_gap(a: Node, b: Node) -> Node:
    return g.select(a < b, -g.ONE, g.to_real(b < a))


class HeldModes:
    """A placeholder for each array of modes, inner ones first."""

    def __init__(self) -> None:
        self.modes: list[Node] = []
        self.guards: list[Node] = []
        #: What each mode ought to be. Like its guard, that holds the inner modes.
        self.targets: list[Node] = []
        self._known: dict[Node, Node] = {}

    def _added(self, guard: Node) -> None:
        """After a new guard that is the same in every mode."""

    def _mode(self, target: Node, guard: Node | Callable[[Node], Node]) -> Node:
        indices = g.by_number(target.free)
        if target not in self._known:
            self.targets.append(g.array_over(indices, target))
            self.modes.append(g.placeholder(g.REAL, self.targets[-1].shape))
            mode = self._known[target] = g.read(self.modes[-1], indices)
            self.guards.append(g.array_over(indices, guard(mode) if callable(guard) else guard))
            if not callable(guard):
                self._added(self.guards[-1])
        return self._known[target]

    def _side(self, a: Node, b: Node) -> Node:
        """The mode that is the sign of `a - b`. All comparisons of the two share it."""
        if sign_of_gap(b, a) in self._known:
            return -self._known[sign_of_gap(b, a)]
        return self._mode(sign_of_gap(a, b), a - b)

    def _at_side(self, new: Node, a: Node, b: Node) -> Node:
        """A comparison of the two, or a function of a sign, by its mode."""
        side = self._side(a, b)
        if new.op in (Op.LT, Op.LE):
            return side < 0 if new.op is Op.LT else side <= 0
        return g.rebuild(new, [side if k == SIGNS[new.op] else x for k, x in enumerate(new.args)])

    def _at_step(self, new: Node) -> Node | None:
        """With a mode in place of its step. None if it is no such operation."""
        op, args = new.op, new.args
        if op in _ROUNDINGS:
            whole = make("trunc", args[0]) if op is Op.TO_INT else new
            return g.convert(self._mode(finite(whole), args[0]), new.dtype)
        if op in _QUOTIENTS:
            a, b = args
            whole = make("rint", (a - new) / b) if op == "fmod" else make("floor_divide", a, b)
            mode = self._mode(finite(whole), a / b)
            return mode if op == "floor_divide" else a - b * mode
        if op is Op.RESULT and is_search(args[0]):
            knots, value = args[0].args[0], g.element(args[0].args[1])

            def guard(mode: Node) -> Node:
                k = g.to_int(mode)
                is_above = (k < knots.shape[0]) & (value >= g.read(knots, [k]))
                return value - g.read(knots, [g.select(is_above, k, k - 1)])

            return g.build(new.shape, g.to_int(self._mode(g.to_real(g.element(new)), guard)))
        return None
