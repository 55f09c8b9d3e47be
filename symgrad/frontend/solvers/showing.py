"""Integrals and roots as `formula()` shows them: formulas in a variable of their own."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.derive.calls import mapped
from symgrad.derive.defined import Enclosing
from symgrad.derive.implicit import Implicit
from symgrad.frontend.solvers.leibniz import Integrating
from symgrad.frontend.solvers.odes.showing import has_solves
from symgrad.frontend.solvers.switches import Crossing
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped as each

_ROOT = "root(r, x) is the x for which r is 0. The entries of one x are solved for together."
_PIECES = "The range is taken piece by piece. next_switch finds where the integrand jumps or kinks."


class BoundVariables:
    """`roots` have `integral` and `root` nodes in place of calls. `names` are their variables'."""

    def __init__(self, roots: Sequence[Node], used: Container[str], with_roots: bool = True):
        self.names: dict[Node, str] = {}
        self.notes: list[str] = []
        self._used, self._with_roots = used, with_roots
        self._variables: dict[Any, Node] = {}
        self._results: dict[Node, Sequence[Any]] = {}
        is_called = any(node.op is Op.CALL for node in g.walk_steps(roots))
        self.roots = g.transform(roots, self._written) if is_called else list(roots)
        calls = [node.site.routine for node in g.walk_steps(self.roots) if node.op is Op.CALL]
        self.notes += [_ROOT] * any(node.op is Op.ROOT for node in g.walk_steps(self.roots))
        self.notes += [_PIECES] * any(isinstance(routine, Crossing) for routine in calls)

    def _variable(self, key: Any, letters: str, shape: g.Shape) -> Node:
        if key not in self._variables:
            names = itertools.chain(letters, (f"{letters[0]}{k}" for k in itertools.count(1)))
            name = next(n for n in names if n not in self._used and n not in self.names.values())
            self._variables[key] = g.variable(sp.Symbol(name, real=True), g.REAL, shape)
            self.names[self._variables[key]] = name
        return self._variables[key]

    def _written(self, node: Node) -> Node:
        if node.op is not Op.RESULT or (call := node.args[0]).op is not Op.CALL:
            return node
        site = call.site
        batch, operands = call.args[: site.rank], call.args[site.rank :]
        # The events of a differential equation have notes of their own.
        if isinstance(site.routine, Implicit) and self._with_roots and not has_solves(operands[:1]):
            rule = self._root
        elif isinstance(site.routine, Integrating):
            rule = self._integral
        else:
            return node
        if call not in self._results:
            own = lambda given: rule(site.routine, given)
            self._results[call] = mapped(own, operands, site.leading, batch)
        return self._results[call][node.number]

    def _opened(self, routine: Enclosing, formulas: Sequence[Node], values: Any) -> list[Node]:
        return g.transform(g.replace(formulas, dict(zip(routine.inputs, values))), self._written)

    def _root(self, routine: Any, operands: Any) -> list[Node]:
        x = self._variable((routine, operands[0].shape), "xyz", operands[0].shape)
        [residual] = self._opened(routine, routine.outputs, [x, *operands[2:]])
        return [each(lambda *sides: g.intern(Op.ROOT, sides, None, g.REAL), residual, x)]

    def _integral(self, routine: Any, operands: Any) -> list[Node]:
        t = self._variable(_depth(routine), "tsr", ())
        formulas = [*routine.outputs[:2], *routine.integrands]
        a, b, *integrands = self._opened(routine, formulas, [t, *operands])
        whole = lambda f: f if f is g.ZERO else g.intern(Op.INTEGRAL, (f, t, a, b), None, g.REAL)
        return [*(each(whole, f) for f in integrands), g.ZERO, g.FALSE, g.integer(0)]


def _depth(routine: Enclosing) -> int:
    """How deep the integrals inside it are nested."""
    inner = [node.site.routine for node in g.walk_steps(routine.outputs) if node.op is Op.CALL]
    return max([1 + _depth(own) for own in inner if isinstance(own, Enclosing)], default=0)
