"""A factor that hides in a length is taken out of it.

norm(c*x)     becomes   abs(x)*norm(c), whose kink can cancel against `sign(x)`
abs(c*z**2)   becomes   abs(c)*(re(z)**2 + im(z)**2), which has none
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.values import values_of
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.probes import sampled, with_values, written_out

_STEPS = ("sign", "heaviside", "copysign", Op.LT, Op.LE)
_MOST_SQUARES = 4


def without_modulus(patterns: Patterns, node: Node) -> Node | None:
    """A length that is a multiple of `a**2 + b**2`, as random numbers tell."""
    is_quartic = lambda term: any(e == 4 for _, e in patterns.product(term).factors)
    terms = patterns.sum(node.args[0]).terms if node.op == "sqrt" else ()
    if node.op != "hypot" and not any(map(is_quartic, terms)):
        return None
    formula = written_out(patterns, node)
    order = g.walk([formula], lambda n: n is formula or n.op in g.ARITHMETIC)
    powers = [g.powers(patterns.product(n).factors) for n in order if n.op in (Op.MUL, Op.POWI)]
    squared = dict.fromkeys(x for own in powers for x, e in own.items() if e > 1 and not x.plain)
    for a, b in itertools.combinations([*squared][-_MOST_SQUARES:], 2):
        unit = with_values(formula, {a: g.ONE, b: g.ZERO})
        given = sampled(formula, [a, b])
        values = values_of([formula, product := unit * (a * a + b * b)], given)
        if np.all(np.abs(values[formula] - values[product]) < 1e-13 * values[product]):
            return product
    return None


def without_stepped_factors(patterns: Patterns, roots: Sequence[Node]) -> list[Node]:
    compared = [x for node in g.walk(roots) if node.op in _STEPS for x in node.args if not x.plain]
    stepped = {x for side in compared for x, _ in patterns.product(side).factors}

    def divided(term: Node, x: Node) -> Node | None:
        """A square, or a sum of squares, over that of x."""
        own = patterns.peek(term)
        if own.op is Op.ADD:
            terms = [divided(part, x) for part in patterns.sum(own).terms]
            return g.add_all(filter(None, terms)) if all(terms) else None
        if own.op is Op.REDUCE and own.kind == "sum" and x.free <= own.free:
            return (body := divided(own.args[0], x)) and g.reduce("sum", own.args[1:], body)
        is_square = own.op is Op.POWI and own.exponent == 2
        product = patterns.product(own.args[0] if is_square else own)
        if (pair := (x, 1 if is_square else 2)) not in product.factors:
            return None
        rest = product.without(product.factors.index(pair)).node()
        return g.powi(rest, 2) if is_square else rest

    def rule(old: Node, new: Node) -> Node:
        if new.op not in ("sqrt", "norm_root", "hypot") or head(new.args[0]).op is Op.POWI:
            return new
        squares = g.add_all(g.powi(x, 2) for x in new.args) if new.op == "hypot" else new.args[0]
        term = patterns.peek(patterns.sum(squares).terms[0])
        term = patterns.peek(term.args[0]) if term.op is Op.REDUCE else term
        for x, _ in patterns.product(term.args[0] if term.op is Op.POWI else term).factors:
            if x in stepped and (rest := divided(squares, x)):
                return make("abs", x) * make("sqrt", rest)
        return new

    in_step = lambda step: without_stepped_factors(patterns, step)
    return g.rewrite(roots, rule, steps=in_step)
