"""A graph without the care that only floating point needs: shifts, and guards at single points."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.graph.searching import Holding
from symgrad.rewrite.simplify import LIMITS
from symgrad.show.precise import FLAT
from symgrad.show.shifts import with_zero_shifts, without_shifts

_MARKS = ("derived", "order", *LIMITS)
_KINKED = FLAT | {Op.SELECT, Op.CHOOSE, "maximum", "minimum", "abs", "copysign", "mod", "fmod"}
#: Finite wherever their arguments are.
_TOTAL = {Op.CONST, Op.INPUT, Op.INDEX, Op.SIZE, Op.DATA, Op.READ, Op.BUILD, Op.REDUCE, "exp"}
_TOTAL |= {Op.SELECT, Op.NAME, Op.STOP, Op.REQUIRE, Op.TO_REAL, Op.ADD, Op.MUL, Op.NEG, Op.POWI}
_TOTAL |= {"sin", "cos", "tanh", "atan", "erf", "sigmoid", "softplus", "maximum", "minimum"}
_TOTAL |= {"abs", "sign", "heaviside"}


def unguarded(roots: Sequence[Node], written: Sequence[Node]) -> list[Node]:
    """The same real functions almost everywhere. `written` is what the user wrote.

    Tests for equality stay if the user has made any: one may patch a point that matters.
    """
    own = g.walk_steps(written)
    roots = g.transform(roots, lambda n: n.args[0] if n.op in _MARKS else _step(n))
    if all(_without_nan(node) is node or _marks_failure(node, own) for node in own):
        roots = g.transform(roots, _without_nan)
    roots = on_paper(without_shifts(on_paper(roots)))
    return roots if any(map(_is_point_test, own)) else _without_point_tests(roots)


def unshifted(roots: Sequence[Node]) -> list[Node]:
    """Values of the forward pass as `unguarded` would leave them within a result."""
    roots = g.transform(roots, lambda n: n.args[0] if n.op in _MARKS else _without_nan(_step(n)))
    return _without_point_tests(on_paper(with_zero_shifts(on_paper(roots))))


def on_paper(roots: Sequence[Node]) -> list[Node]:
    """The part of `unguarded` that is worth doing again once arrays have been inlined.

    A real number is finite, unless the formula or its data put NaN or infinity into a test for one.
    """
    order = g.walk_steps(roots)
    sees_nan = _is_tested(order, np.isnan, is_nan_test)
    sees_infinity = _is_tested(order, lambda x: ~np.isfinite(x), _is_infinity_test)

    def rule(node: Node) -> Node:
        if is_nan_test(node) and not sees_nan:
            return g.TRUE
        if _is_infinity_test(node) and not sees_infinity:
            a, b = (arg.value if _is_infinite(arg) else 0 for arg in node.args)
            return g.boolean(node.op is not Op.EQ and a < b)
        return _on_paper(node)

    return g.transform(roots, rule)


def is_nan_test(node: Node) -> bool:
    return node.op is Op.EQ and node.args[0] is node.args[1]


def _is_infinity_test(node: Node) -> bool:
    return node.op in (Op.EQ, Op.LT, Op.LE) and any(map(_is_infinite, node.args))


def _is_tested(
    order: Sequence[Node], is_special: Callable[[Any], Any], is_test: Callable[[Node], bool]
) -> bool:
    """Whether a constant of that kind may reach a test of that kind."""
    reals = [node for node in order if node.dtype in (g.REAL, g.TUPLE)]
    special = [n for n in reals if n.op is Op.CONST and is_special(n.value)]
    special += [n for n in reals if n.op is Op.DATA and is_special(n.table.values).any()]
    reached = {node for node in g.dependents(reals, special) if node.op is not Op.CONST}
    # It is not followed through the steps of scans.
    if reached and any(node.op is Op.SCAN for node in order):
        return True
    return any(is_test(node) and not reached.isdisjoint(node.args) for node in order)


def _without_nan(node: Node) -> Node:
    """Without the NaN that marks a failed factorisation, or a slope at NaN."""
    if node.op is not Op.SELECT:
        return node
    condition, yes, no = node.args
    if _is_nan(yes) and no is g.ONE:
        return no
    return yes if condition.op is Op.EQ and _is_nan(no) and yes.op is not Op.CONST else node


def _marks_failure(choice: Node, order: Sequence[Node]) -> bool:
    """Whether it is NaN only for a matrix that is singular, or has no real Cholesky factor."""

    def is_failure(part: Node) -> bool:
        if part.op is Op.LE and g.is_value(part.args[1], 0):
            return make("sqrt", part.args[0]) in order
        return part.op is Op.EQ or any(node.op is Op.CALL for node in g.walk([part]))

    condition, yes, _ = choice.args
    parts = condition.args if condition.op is Op.OR else [condition]
    return _is_nan(yes) and all(map(is_failure, parts))


def _on_paper(node: Node) -> Node:
    op, args = node.op, node.args
    if op in ("shift", "by_precision"):
        return g.ZERO if op == "shift" else args[0]
    if op is Op.SELECT and args[2] is g.ZERO and args[0].plain:
        needed = [c for c in g.conjuncts(args[0]) if c.free or not _vanishes(args[1], c)]
        return g.select(g.all_of(needed), *args[1:])
    if op is Op.ADD and g.is_value(args[0], 0):
        return args[1]
    if op is Op.ADD and all(arg.op is Op.SELECT for arg in args):
        return _one_choice(node)
    if op in ("exp", "log") and args[0] is (g.ZERO if op == "exp" else g.ONE):
        return g.ONE if op == "exp" else g.ZERO
    return _step(node)


def _vanishes(value: Node, nonempty: Node) -> bool:
    """Whether the value is zero anyway where the condition fails, as a sum of no terms is."""
    zero: dict[Node, bool] = {}
    linear = (Op.ADD, Op.MUL, Op.DIV, Op.NEG, Op.SELECT, Op.READ, Op.BUILD, Op.NAME, Op.STOP)
    for node in g.walk([value], lambda part: part.op in linear):
        op, parts = node.op, [zero.get(arg, False) for arg in node.args]
        if op is Op.TO_REAL:
            zero[node] = (node.args[0] > 0) is nonempty and g.nonnegative(node.args[0])
        elif op is Op.REDUCE and node.kind == "sum":
            zero[node] = any((g.extent(i) > 0) is nonempty for i in node.args[1:])
        elif op in (Op.ADD, Op.SELECT, Op.MUL):
            zero[node] = any(parts) if op is Op.MUL else all(parts[-2:])
        else:
            zero[node] = node is g.ZERO or (op in linear and parts[0])
    return zero[value]


def _one_choice(total: Node) -> Node:
    """A sum of branches that exclude each other, as the one choice that it came from."""
    sides = [_branches(arg) for arg in total.args]
    pairs = [(a & b) for a, _ in sides[0] for b, _ in sides[1]]
    if not pairs or any(both is not g.FALSE for both in pairs):
        return total
    branches = sorted(sides[0] + sides[1], key=lambda branch: len(g.conjuncts(branch[0])))
    chain, known = [], g.TRUE
    while branches:
        needed = [g.all_of({*g.conjuncts(c)} - {*g.conjuncts(known)}) for c, _ in branches]
        k = min(
            range(len(needed)), key=lambda k: (len(g.conjuncts(needed[k])), needed[k].op is Op.NOT)
        )
        chain.append((needed[k], branches.pop(k)[1]))
        known &= ~needed[k]
    choice = g.ZERO
    for condition, value in reversed(chain):
        choice = g.select(condition, value, choice)
    return choice


def _branches(choice: Node) -> list[tuple[Node, Node]]:
    """Each value that is not zero, and where it is chosen; none if that is a matter of indices."""
    found: list[tuple[Node, Node]] = []
    stack = [(g.TRUE, choice)]
    while stack and len(found) + len(stack) < 32:
        where, node = stack.pop()
        if node.op is Op.SELECT and not node.args[0].plain:
            stack += [(where & ~node.args[0], node.args[2]), (where & node.args[0], node.args[1])]
        elif node is not g.ZERO and where is not g.FALSE:
            own = g.conjuncts(where)
            single = g.all_of(c for c in own if c.op is not Op.NOT or c.args[0].op is not Op.AND)
            needed = [c for c in own if c in g.conjuncts(single) or single & ~c is not g.FALSE]
            found.append((g.all_of(needed), node))
    return [] if stack else found


def _is_point_test(node: Node) -> bool:
    return node.op is Op.EQ and not is_nan_test(node) and not _is_infinity_test(node)


def _is_infinite(node: Node) -> bool:
    return node.op is Op.CONST and math.isinf(node.value)


def _is_nan(node: Node) -> bool:
    return node.op is Op.CONST and node.value != node.value


def _step(node: Node) -> Node:
    """The slope of a maximum, as the step function that it is."""
    if node.op is not Op.SELECT or node.args[0].op is not Op.LT:
        return node
    condition, yes, no = node.args
    low, high = condition.args
    if yes is g.ONE and no.op is Op.SELECT and no.args[0] is g.equal(low, high):
        _, tie, below = no.args
        is_step = g.is_value(tie, 0.5) and (_is_nan(below) or g.is_value(below, 0))
        return make("heaviside", high - low) if is_step else node
    if yes is g.ZERO and _has_factor(no, make("heaviside", low - high)):
        parts = g.walk([no], lambda part: part.dtype == g.REAL and part.op != "heaviside")
        is_finite = all(p.op in _TOTAL and not g.divisor_of(p) for p in parts if p.dtype == g.REAL)
        return no if is_finite else node
    return node


def _has_factor(product: Node, factor: Node) -> bool:
    return factor in g.walk([product], lambda part: part.op in (Op.MUL, Op.NEG))


def _without_point_tests(roots: Sequence[Node]) -> list[Node]:
    """A smooth value equals a constant almost nowhere."""
    has_kink = Holding(_is_kink, lambda part: part.dtype == g.REAL)

    def is_smooth(value: Node) -> bool:
        if not has_kink(value):
            return True
        return not value.plain and not has_kink(g.transform([value], _without_count)[0])

    def rule(node: Node) -> Node:
        is_point = node.op is Op.EQ and node.args[0].op is Op.CONST and is_smooth(node.args[1])
        return g.FALSE if is_point else node

    return g.transform(roots, rule)


def _without_count(node: Node) -> Node:
    """To divide by a size, as a mean does, makes no kink."""
    is_mean = node.op is Op.DIV and node.args[1].op is Op.TO_REAL and node.args[1].plain
    return node.args[0] / 3 if is_mean and not node.args[1].free else node


def _is_kink(node: Node) -> bool:
    if node.dtype != g.REAL:  # a position says nothing, but a scan may hide anything
        return node.dtype == g.TUPLE
    is_extremum = node.op is Op.REDUCE and node.kind in ("max", "min")
    return is_extremum or node.op in _KINKED or node.op is Op.TO_REAL
