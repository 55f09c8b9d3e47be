"""Where a result does not change with an operand at all, though the chain rule meets `0*inf`."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour, order_in
from symgrad.functions.reals import HALF, NAN, is_whole
from symgrad.functions.zeros import masked_out
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns


def _stopped(condition: Node, value: Node) -> Node:
    """The value, with no slope where the condition holds."""
    return g.select(detour(g.to_real(condition)), g.stop(value), value)


def _is_first(factor: Node, product: Node) -> Node:
    """Whether no mixed derivative can have been taken, by this factor and by another."""
    return (order_in(factor) < 1) | (order_in(product) < 2)


def power_of_zero(patterns: Patterns, node: Node) -> Node | None:
    """A power of a product: at `x = 0`, `(x/c)**p` is the same for every `c`.

    That spares most derivatives the careful program.
    """
    base, p = node.args[0], node.args[1] if node.op == "pow" else HALF
    product = patterns.product(base)
    varying = [factor for factor, _ in product.factors if not head(factor).plain]
    if len(set(varying)) < 2 or any(is_patched(head(factor)) for factor in varying):
        return None
    zeros = [g.equal(factor, 0) & _is_first(factor, base) for factor, _ in product.factors]
    stuck = g.any_of(zeros) & ~g.isnan(base) & ~g.equal(p, 0)
    # A whole power of 0 is smooth, and has mixed derivatives that are not 0.
    kinked = stuck & ~(g.equal(base, 0) & (p > 0) & is_whole(p))
    held = product.node([(_stopped(kinked & ~g.equal(f, 0), f), e) for f, e in product.factors])
    return make("pow", held, _stopped(stuck, p))


def power_of_logarithm(patterns: Patterns, node: Node) -> Node | None:
    """`exp(p*log(y))` as a power, which knows its slope at y = 0."""
    product = patterns.product(node.args[0])
    logs = [pair for pair in product.factors if head(pair[0]).op == "log"]
    if len(logs) != 1 or logs[0][1] != 1:
        return None
    base = patterns.argument(logs[0][0])
    if patterns.kinds(base).factors:
        return None
    power = make("pow", base, product.node([p for p in product.factors if p not in logs]))
    return g.select(detour(g.to_real(base < 0)), NAN, power)


def switched_off(patterns: Patterns, node: Node) -> Node | None:
    """A product with a `Heaviside` in it is 0 before the step, whatever the other factors are."""
    if "heaviside" not in patterns.kinds(node).above:
        return None
    product = patterns.product(node)
    steps = [(f, e) for f, e in product.factors if e > 0 and patterns.kind(f) == "heaviside"]
    rest = [pair for pair in product.factors if pair not in steps]
    if not steps or all(e > 0 and head(f).op in (Op.INPUT, Op.READ) for f, e in rest):
        return None
    is_off = g.any_of([g.equal(step, 0) for step, _ in steps])
    on = product.node([*rest, *[(make("rounded", step), e) for step, e in steps]])
    return g.select(detour(g.to_real(is_off)), masked_out(product.node(rest)), on)
