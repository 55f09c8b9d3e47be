"""A factor over a sum that has it in a term, as in `x/(k + x)`: its slope must not cancel."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns, product_of

_MOST_TERMS = 8


def _sum_under(patterns: Patterns, divisor: Node) -> tuple[Node, int] | None:
    """The sum that a divisor is a root of, and which root."""
    top = head(divisor)
    if top.op == "sqrt" and head(top.args[0]).op is Op.ADD:
        return patterns.peek(divisor).args[0], 2
    return (divisor, 1) if top.op is Op.ADD else None


def saturation(patterns: Patterns, node: Node) -> Node | None:
    powers = g.powers(patterns.product(node).factors)
    for divisor, exponent in powers.items():
        found = _sum_under(patterns, divisor) if exponent < 0 else None
        # A sum of exponentials has been shifted instead.
        if found is None or patterns.kind(divisor):
            continue
        total, root = found
        terms = patterns.sum(total).terms
        options = []
        for k, term in enumerate(terms if len(terms) <= _MOST_TERMS else ()):
            own = g.powers(patterns.product(term).factors)
            roots = [(f, e // root) for f, e in own.items() if e > 0 and e % root == 0]
            shared = [(f, e) for f, e in roots if powers.get(f, 0) >= e * -exponent]
            shared = [(f, e) for f, e in shared if not head(f).plain]
            options += [(sum(e for _, e in shared), k, own, shared)] if shared else []
        if not options:
            continue
        _, k, own, shared = max(options, key=lambda option: option[0])
        for factor, power in shared:
            own[factor] -= power * root
            powers[factor] -= power * -exponent
        del powers[divisor]
        x = product_of(shared)
        c = patterns.product(terms[k]).node(own.items())
        rest = g.add_all([*terms[:k], *terms[k + 1 :]])
        level = make("saturation" if root == 1 else "root_saturation", x, c, rest)
        return patterns.product(node).node([*powers.items(), (level, -exponent)])
    return None
