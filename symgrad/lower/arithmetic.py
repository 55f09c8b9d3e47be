"""Scalar functions in terms of the operations that emitters know."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import FUNCTIONS
from symgrad.functions.marks import is_rare
from symgrad.functions.mathlib.expand import expand
from symgrad.functions.table import apply
from symgrad.graph import Node, Op
from symgrad.lower.machine import Machine

#: Above this exponent, repeated squaring loses more digits than `pow` does.
_HIGHEST_PRODUCT = 64
#: A difference that feeds one of these may need to be exactly 0, as in `sqrt(r2 - x*x)`.
_EDGY = {"sqrt", "log", "pow", Op.LT, Op.LE, Op.EQ, "floor", "ceil", "trunc", "rint", Op.TO_INT}
_EDGY |= {"fmod", "extern"}
#: So may one that reaches them through these, as in `sqrt(2*g*(top - x*y))`.
_KEEPS_ZERO = {Op.NEG, "abs", Op.MUL, Op.DIV, Op.POWI, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD}


def to_primitives(roots: Sequence[Node], machine: Machine) -> list[Node]:
    """The roots with functions expanded, powers multiplied out and products fused into sums.

    Fusing here, before any choice of storage, gives a formula the same bits in every loop.
    """
    order, single, kept = g.walk(roots), machine.single, machine.library
    if any(node.op in FUNCTIONS for node in order):
        done: dict[Node, Node] = {}
        for node in order:
            new = g.rebuild(node, [done[arg] for arg in node.args])
            if machine.vectors and (condition := _rare(node, done)):
                done[node] = g.intern(Op.RARE, (condition,), None, g.BOOL)
                continue
            if node.op is Op.SELECT and (comparison := _pythons_extreme(node, done)):
                done[node] = comparison
                continue
            is_row = new.op in FUNCTIONS or new.op == "user"
            done[node] = expand(new, single) if is_row and new.op not in kept else new
        roots = [done[root] for root in roots]
        order = g.walk(roots)

    inverted = Counter(node.args[0] for node in order if node.op is Op.POWI and node.exponent < 0)
    inverted.update(n.args[1] for n in order if n.op is Op.DIV and g.is_value(n.args[0], 1))
    exact = {arg for node in order if node.op in _EDGY for arg in node.args}
    exact |= {node.args[1] for node in order if node.op is Op.DIV}
    for node in reversed(order):
        if node.op in _KEEPS_ZERO and node in exact:
            exact.update(node.args)
    done = {}
    for node in order:
        args = [done[arg] for arg in node.args]
        if node.op is Op.POWI:
            done[node] = _power(args[0], node.exponent, inverted[node.args[0]] > 1)
        elif node.op is Op.DIV and _is_shared_inverse(node, inverted):
            done[node] = args[0] * _power(done[node.args[1].args[0]], -node.args[1].exponent, True)
        elif node.op is Op.DIV and _is_power_of_two(args[1]):
            done[node] = args[0] * (1 / args[1].value)
        elif node.op is Op.ADD and node not in exact:
            done[node] = _fused(*args)
        elif node.op == "fma" and not machine.fused and _is_product_error(node):
            done[node] = _product_error(args[0], args[1], args[2], single)
        elif node.op is Op.CHOOSE and node.args[0].op is not Op.INDEX:
            done[node] = _selects(args[0], args[1:])
        else:
            done[node] = g.rebuild(node, args)
    return [done[root] for root in roots]


def _rare(node: Node, done: dict[Node, Node]) -> Node | None:
    """The new form of the condition that `rarely` was given, if it made this node."""
    if not is_rare(node):
        return None
    flag = done[node.args[1].args[0].args[0]]
    if flag.op is Op.SELECT and {*flag.args[1:]} == {g.ONE, g.ZERO}:
        return flag.args[0] if flag.args[1] is g.ONE else ~flag.args[0]
    return flag > 0


def _pythons_extreme(choice: Node, done: dict[Node, Node]) -> Node | None:
    """Python's `min(a, b)` is `a` if `b` is NaN. That is one comparison, and one instruction."""
    test, extreme, a = choice.args
    if test.op is not Op.EQ or extreme.op not in ("minimum", "maximum"):
        return None
    if test.args[0] is not test.args[1] or {*extreme.args} != {a, test.args[0]}:
        return None
    a, b = done[a], done[test.args[0]]
    return g.select(b < a if extreme.op == "minimum" else a < b, b, a)


def _is_shared_inverse(quotient: Node, inverted: Counter[Node]) -> bool:
    """`4/r**6`, where `1/r` is needed anyway. A large numerator might hide an underflow."""
    top, bottom = quotient.args
    is_power = bottom.op is Op.POWI and bottom.exponent > 0 and inverted[bottom.args[0]] > 1
    return is_power and top.op is Op.CONST and 2**-8 <= top.value <= 2**8


def _is_power_of_two(node: Node) -> bool:
    return node.op is Op.CONST and math.frexp(node.value)[0] == 0.5 and 1e-30 < node.value < 1e30


def _power(base: Node, exponent: int, share_reciprocal: bool) -> Node:
    if abs(exponent) > _HIGHEST_PRODUCT:
        size = apply("pow", apply("abs", base), exponent)
        return apply("copysign", size, base) if exponent % 2 else size
    if exponent < 0:
        return (
            _power(1 / base, -exponent, False)
            if share_reciprocal
            else 1 / _power(base, -exponent, False)
        )
    if exponent == 1:
        return base
    half = _power(base, exponent // 2, False)
    return half * half * base if exponent % 2 else half * half


def _fused(a: Node, b: Node) -> Node:
    products = [x.args[0] if x.op is Op.NEG else x for x in (a, b)]
    # With two products, rounding only one would make `x*y - y*x` differ from 0.
    if (products[0].op is Op.MUL) == (products[1].op is Op.MUL):
        return a + b
    term, product, rest = (a, products[0], b) if products[0].op is Op.MUL else (b, products[1], a)
    if product.free < rest.free:
        return a + b
    left, right = product.args
    return apply("fma", left if term is product else -left, right, rest)


def _is_product_error(fma: Node) -> bool:
    a, b, c = fma.args
    return c is -apply("rounded", a * b)


def _product_error(a: Node, b: Node, minus_product: Node, single: bool) -> Node:
    """What rounding took from `a*b`, without a fused multiply-add: Dekker's sum of exact parts."""

    def halves(x: Node) -> tuple[Node, Node]:
        scaled = x * (2.0 ** (12 if single else 27) + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    error = a_high * b_high + minus_product + a_high * b_low + a_low * b_high + a_low * b_low
    return g.select(g.isnan(error), g.ZERO, error)


def _selects(position: Node, items: Sequence[Node]) -> Node:
    cases = reversed(list(enumerate(items[:-1])))
    return functools.reduce(
        lambda rest, c: g.select(position <= c[0], c[1], rest), cases, items[-1]
    )
