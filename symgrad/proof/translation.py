"""From scalars with `derivative` nodes to SymPy, which takes those, and on to the prover."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, row_of
from symgrad.graph import Node, Op
from symgrad.proof.prover import Prover
from symgrad.proof.real_functions import Chosen, Frozen, Largest, RealAbs, Relation
from symgrad.show.expression import scalars_to_sympy
from symgrad.show.precise import FLAT

#: Beyond this many nodes as a tree, SymPy would not finish differentiating.
_MOST_TERMS = 40_000


class Translator:
    """Holds a real symbol for each variable. `facts` gives some of them further assumptions."""

    def __init__(
        self,
        facts: Mapping[Node, Mapping[str, bool]],
        perturbations: Mapping[Node, Any],
        equal: Mapping[Node, Node] | None = None,
    ) -> None:
        self._facts, self._perturbations = facts, perturbations
        #: Variables that have the value of another, once the derivatives are taken.
        self._equal = equal or {}
        self._symbols: dict[Node, Any] = {}
        self._prover = Prover()

    def first_unequal(self, these: Sequence[Node], references: Sequence[Node]) -> int | None:
        """The position of the first pair that cannot be proved equal, if there is one."""
        has_shifts = any(node.op == "shift" for node in g.walk(these))
        for k, pair in enumerate(zip(these, references)):
            attempts = (True, False) if has_shifts else (False,)
            if not any(self._prover.proves(*self._translated(pair, free)) for free in attempts):
                return k
        return None

    def _symbol(self, node: Node) -> Any:
        if node not in self._symbols:
            kind = {g.REAL: {"real": True}, g.INT: {"integer": True}}.get(node.dtype, {})
            name = f"x{len(self._symbols)}"
            self._symbols[node] = sp.Symbol(name, **{**self._facts.get(node, {}), **kind})
        return self._symbols[node]

    def _translated(self, scalars: Sequence[Node], free_shifts: bool) -> list[Any]:
        def special(node: Node, args: list[Any]) -> Any:
            op = node.op
            if op is Op.DERIVATIVE:
                return sp.diff(*args)
            if op in _REAL_FORMS:
                return _REAL_FORMS[op](*args)
            if op is Op.CONST and node.dtype == g.BOOL:
                return sp.Integer(int(node.attr))
            if op is Op.CHOOSE:
                value = args[-1]
                for k in reversed(range(len(args) - 2)):
                    value = Chosen(Relation(1, args[0], k), value, args[1 + k])
                return value
            if op == "shift":
                # What cancels whatever its value needs no cases for the maximum that it is.
                if free_shifts and not self._prover.proves(args[0], sp.S.Zero):
                    return self._symbol(node)
                return sp.S.Zero if free_shifts else Frozen(args[0])
            if op in ("mod", "fmod"):
                whole = FUNCTIONS["floor" if op == "mod" else "trunc"]
                return args[0] - args[1] * Frozen(whole.sympy(args[0] / args[1]))
            if op is Op.TO_INT:
                return Frozen(FUNCTIONS["trunc"].sympy(*args))
            if op in FLAT:
                return Frozen(args[0] if op is Op.STOP else row_of(node).sympy(*args))
            if hasattr(node.attr, "row") or (node.attr is None and op in _THROUGH_ABS):
                return row_of(node).sympy(*args).replace(sp.Abs, RealAbs).replace(sp.sign, _sign)
            return None

        variables = [node for node in g.walk(scalars) if node.op is Op.INPUT]
        leaves = {node: self._symbol(node) for node in variables}
        found = scalars_to_sympy(scalars, leaves, _MOST_TERMS, special)
        zeros = {leaves[node]: sp.S.Zero for node in variables if node in self._perturbations}
        zeros |= {leaves[n]: self._symbol(self._equal[n]) for n in variables if n in self._equal}
        return [expression.xreplace(zeros) if zeros else expression for expression in found]


def _less(a: Any, b: Any) -> Any:
    return Relation(-1, a, b)


def _not_negative(integer: Any) -> Any:
    """`k > 5` and `k <= 5` become one comparison, so that no case has both or neither."""
    is_falling = integer.as_coeff_Add()[1].could_extract_minus_sign()
    return _less(-1 - integer, 0) if is_falling else 1 - _less(integer, 0)


#: A condition is the number 0 or 1.
_REAL_FORMS: dict[str, Any] = {
    "abs": RealAbs,
    "maximum": Largest,
    "minimum": lambda *args: -Largest(*[-arg for arg in args]),
    Op.POS: lambda a: Largest(a, 0),
    Op.SELECT: Chosen,
    Op.LT: _less,
    Op.LE: lambda a, b: 1 - _less(b, a),
    Op.EQ: lambda a, b: Relation(0, a, b),
    Op.GE0: _not_negative,
    Op.EQ0: lambda a: Relation(0, a, 0),
    Op.NOT: lambda a: 1 - a,
    Op.AND: lambda *parts: functools.reduce(lambda a, b: Chosen(a, b, 0), parts),
    Op.OR: lambda *parts: functools.reduce(lambda a, b: Chosen(a, 1, b), parts),
}
#: SymPy would differentiate these as functions of a complex number.
_THROUGH_ABS = frozenset({"copysign", "cbrt", "lgamma", "gammasgn", "betaln"})


def _sign(value: Any) -> Any:
    return Frozen(sp.sign(value, evaluate=False))
