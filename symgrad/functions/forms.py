"""The SymPy forms of rows, and their derivatives, as graphs.

The reader of users' formulas, `frontend.sympy`, puts its products, powers and branches together
with the same functions.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions.table import for_sympy, make
from symgrad.graph import Node

_RELATIONS: dict[Any, Any] = {
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Eq: g.equal,
}


def power(base: Node, exponent: Node) -> Node:
    return base if exponent is g.ONE else make("pow", base, exponent)


def quotient(above: Sequence[Node], below: Sequence[Node]) -> Node:
    """The product of some factors over that of others, with one division at most."""
    product = functools.reduce(g.mul, above) if above else g.ONE
    return g.div(product, functools.reduce(g.mul, below)) if below else product


def piecewise(conditions: Sequence[Node], values: Sequence[Node]) -> Node:
    """The value of the first condition that holds, and NaN if none does."""
    result = g.real(math.nan)
    for condition, value in zip(conditions[::-1], values[::-1]):
        result = value if condition is g.TRUE else g.select(condition, value, result)
    return result


def hypergeometric(expr: sp.hyper) -> tuple[str, list[Any]]:
    """The name that its row would have, and the arguments of that."""
    return f"hyp{len(expr.ap)}f{len(expr.bq)}", [*expr.ap, *expr.bq, expr.argument]


def read_form(form: Any, known: Mapping[Any, Node]) -> Node:
    """The graph of a small scalar formula.

    `known` has the node of each symbol, and of any larger parts that have one already. Such a part
    is also recognised as a divisor, and with its powers among the factors of a longer product.
    """

    @functools.cache
    def read(expr: Any) -> Node:
        if expr in known:
            return known[expr]
        if expr is sp.true:
            return g.TRUE
        if expr.is_Number or (expr.is_number and expr.is_extended_real):
            return g.real(expr)
        if expr.is_Add:
            return g.add_all(map(read, expr.args))
        if expr.is_Mul or _is_power(expr):
            return product(*_factors(expr))
        if expr.is_Pow:
            return power(read(expr.base), read(expr.exp))
        if isinstance(expr, sp.Piecewise):
            values, conditions = zip(*[map(read, piece) for piece in expr.args])
            return piecewise(conditions, values)
        if isinstance(expr, sp.hyper):
            name, operands = hypergeometric(expr)
            return make(name, *map(read, operands))
        if function := _RELATIONS.get(expr.func) or for_sympy(expr.func):
            return function(*map(read, expr.args))
        raise UnsupportedError(f"{expr} is not among the supported functions.")

    def product(constant: Any, powers: dict[Any, Any]) -> Node:
        above = []
        for node, (scale, own) in parts:
            count = int(min(powers.get(base, 0) / n for base, n in own.items()))
            if count > 0:
                constant /= scale**count
                powers |= {base: powers[base] - count * n for base, n in own.items()}
                above.append(g.powi(node, count))
        above += [raised(base, n) for base, n in powers.items() if n > 0]
        below = [raised(base, -n) for base, n in powers.items() if n < 0]
        if not above and constant.is_Rational:
            # Other slopes can share the reciprocal.
            return read(constant) * quotient([], below)
        return quotient([read(constant), *above], below)

    def raised(base: Any, exponent: Any) -> Node:
        whole = sp.Pow(base, exponent, evaluate=False)
        return known.get(whole) or power(read(base), read(exponent))

    parts = [(node, _factors(part)) for part, node in known.items() if not part.is_Atom]
    return g.to_real(read(sp.sympify(form)))


def _factors(expr: Any) -> tuple[Any, dict[Any, Any]]:
    """The constant of a product, and the rational exponent of each other factor."""
    constant, powers = sp.S.One, dict[Any, Any]()
    for factor in sp.Mul.make_args(expr):
        if factor.is_number:
            constant *= factor
            continue
        base, n = factor.args if _is_power(factor) else (factor, sp.S.One)
        powers[base] = powers.get(base, 0) + n
    return constant, powers


def _is_power(expr: Any) -> bool:
    return bool(expr.is_Pow and expr.exp.is_Rational)
