"""The derivative of a polynomial in index algebra: the reference of a proof for all sizes.

It goes forward, by the product rule, and shares nothing with the compiler's reverse sweep. SymPy
differentiates the scalar functions. An inverse and a determinant have the textbook's rules.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy as sp

from symgrad.algebra.atoms import (
    CONDITIONS,
    TensorAlgebra,
    arguments,
    definition,
    form_of,
    once,
    stand_ins,
)
from symgrad.algebra.polynomials import (
    ONE,
    ZERO,
    Atom,
    BeyondAlgebraError,
    Polynomial,
    Positions,
    normal,
    total,
)
from symgrad.graph import Node

#: Away from their jumps.
_FLAT = CONDITIONS | {"stop", "shift", "sign", "heaviside", sp.floor, sp.ceiling}


class Differential:
    """`seed` gives the derivative of an input, at the positions of its axes that are not 1 long.

    The algebra must not know of symmetric inputs: their entries vary one by one.
    """

    def __init__(
        self, algebra: TensorAlgebra, seed: Callable[[Node, Positions], Polynomial]
    ) -> None:
        self._algebra, self._seed = algebra, seed
        self._known: dict[Any, Polynomial] = {}

    def of(self, value: Polynomial) -> Polynomial:
        parts = []
        for term, c in value.ordered:
            bound, powers = term.opened()
            for k, (atom, at, exponent) in enumerate(powers):
                if change := once(self._known, self._of_atom, atom, at):
                    rest = [*powers[:k], (atom, at, exponent - 1), *powers[k + 1 :]]
                    parts.append((change * normal(c * exponent, (), rest)).summed(bound))
        return total(parts)

    def _of_atom(self, atom: Atom, at: Positions) -> Polynomial:
        algebra, kind = self._algebra, atom.kind
        if kind == "input":
            return self._seed(atom.head, at)
        if not atom.args or (kind == "function" and atom.head in _FLAT):
            return ZERO
        inner, args = arguments(atom, at)
        if atom.head == "log" and (only := args[0].only) and len(only[0].powers) == 1:
            [(inside, places, exponent)] = only[0].powers
            if inside.head == "abs":
                value = definition(inside, places)
                return (self.of(value) * algebra.power(value, -1)).scaled(exponent)
        changes = list(map(self.of, args))
        if kind == "group" or not any(changes):
            return changes[0]
        if kind == "function":
            return total(
                self._slope(atom, at, args, k) * own for k, own in enumerate(changes) if own
            )
        if kind in ("max", "min"):
            pair = (args[0], atom(*at))[:: 1 if kind == "max" else -1]
            reached = ONE - algebra.apply("less", *pair)
            return (reached * changes[0]).summed(inner) * algebra.power(reached.summed(inner), -1)
        row, column = inner

        def inverse(i: Node, j: Node) -> Polynomial:
            return algebra.inverse(args[0], row, column, i, j)

        if kind == "det":
            return atom(*at) * (inverse(column, row) * changes[0]).summed(inner)
        assert kind == "inv"
        return (
            (inverse(at[-2], row) * changes[0] * inverse(column, at[-1])).summed(inner).scaled(-1)
        )

    def _slope(self, atom: Atom, at: Positions, args: list[Polynomial], k: int) -> Polynomial:
        if atom.head == "where":
            if not k:
                return ZERO
            return args[0] if k == 1 else ONE - args[0]
        if atom.head == "sigmoid":
            # In its own terms, so that a deep network need not be written out in `exp`.
            return atom(*at) * (ONE - atom(*at))
        symbols = stand_ins(args)
        form = sp.loggamma if atom.head == "lgamma" else form_of(atom.head)
        slope = sp.diff(form(*symbols), symbols[k])
        if slope.has(sp.Derivative, sp.Subs):
            raise BeyondAlgebraError
        return self._algebra.from_sympy(slope, dict(zip(symbols, args)))
