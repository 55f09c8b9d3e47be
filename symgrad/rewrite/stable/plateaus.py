"""Where a result does not change with an operand at all, though the chain rule meets `0*inf`."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import make
from symgrad.graph.functions.table import HALF, detour, is_whole
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.patterns import Patterns

#: The exponential of less than this is 0, even times the largest float.
_UNDERFLOW = -2000.0


def _held(condition: Node, value: Node) -> Node:
    """The value, with no slope where the condition holds."""
    return g.select(detour(g.to_real(condition)), g.stop(value), value)


def power_of_zero(patterns: Patterns, node: Node) -> Node | None:
    """A power of a product: at `x = 0`, `(x/c)**p` is the same for every `c`."""
    base, p = node.args[0], node.args[1] if node.op == "pow" else HALF
    product = patterns.product(base)
    varying = [factor for factor, _ in product.factors if not head(factor).plain]
    if len(set(varying)) < 2 or any(is_patched(head(factor)) for factor in varying):
        return None
    has_zero = g.any_of([g.equal(factor, 0) for factor, _ in product.factors])
    stuck = has_zero & ~g.isnan(base) & ~g.equal(p, 0)
    # A whole power of 0 is smooth, and has mixed derivatives that are not 0.
    rough = stuck & ~(g.equal(base, 0) & (p > 0) & is_whole(p))
    held = product.node([(_held(rough & ~g.equal(f, 0), f), e) for f, e in product.factors])
    return make("pow", held, _held(stuck, p))


def double_exponential(patterns: Patterns, node: Node) -> Node | None:
    """An exponential that has long underflowed where its exponent overflows: `exp(-exp(x))`."""
    exponent = node.args[0]
    above, _, terms = patterns.kinds(exponent)
    if patterns.kind(node) != node.op or is_patched(head(exponent)):
        return None
    if (above | terms).isdisjoint(["exp", "expm1", "cosh", "sinh"]):
        return None
    return make(node.op, _held(exponent < _UNDERFLOW, exponent))


def switched_off(patterns: Patterns, node: Node) -> Node | None:
    """A product with a `Heaviside` in it is 0 before the step, whatever the other factors are."""
    if "heaviside" not in patterns.kinds(node).above:
        return None
    product = patterns.product(node)
    steps = [(f, e) for f, e in product.factors if e > 0 and patterns.kind(f) == "heaviside"]
    rest = [pair for pair in product.factors if pair not in steps]
    if not steps or all(e > 0 and head(f).op in ("input", "read") for f, e in rest):
        return None
    is_off = g.any_of([g.equal(step, 0) for step, _ in steps])
    on = product.node([*rest, *[(make("rounded", step), e) for step, e in steps]])
    return g.select(detour(g.to_real(is_off)), g.ZERO, on)
