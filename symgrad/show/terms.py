"""Sums and products in the form that a person would write.

Unlike the compiler's rewrites, these reorder, cancel and factor freely: what they make is read, and
never run. The result is an ordinary graph.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.rewrite.deltas import eliminate, equations

MINUS_ONE = g.real(-1)


class Summand(NamedTuple):
    """A constant times powers of factors where the guard holds, and zero elsewhere."""

    coefficient: Node
    factors: dict[Node, int]
    guard: Node = g.TRUE

    @property
    def negative(self) -> bool:
        return bool(self.coefficient.value < 0)

    def times(self, other: Summand) -> Summand:
        factors = g.powers([*self.factors.items(), *other.factors.items()])
        kept = {factor: power for factor, power in factors.items() if power}
        return Summand(_exact(self.coefficient * other.coefficient), kept, self.guard & other.guard)

    def without(self, factors: Iterable[Node]) -> Summand:
        dropped = set(factors)
        return self._replace(factors={f: p for f, p in self.factors.items() if f not in dropped})

    def inverse(self) -> Summand:
        return Summand(g.ONE / self.coefficient, {f: -p for f, p in self.factors.items()})

    def brackets(self) -> list[Node]:
        return [f for f, power in self.factors.items() if f.op is Op.ADD and power == 1]

    def loops(self) -> list[Node]:
        return [f for f, power in self.factors.items() if _is_sum(f) and power == 1]


def _exact(constant: Node) -> Node:
    is_whole = constant.exact is None and abs(constant.value) < 1e15 and constant.value % 1 == 0
    return g.real(int(constant.value)) if is_whole else constant


def term_of(node: Node) -> Summand:
    """A product, taken apart."""
    coefficient, guard = g.ONE, g.TRUE
    factors: dict[Node, int] = {}
    stack = [(node, 1)]
    while stack:
        part, power = stack.pop()
        op, args = part.op, part.args
        if op is Op.CONST:
            coefficient = _exact(coefficient * g.powi(_exact(part), power))
            if coefficient.op is not Op.CONST:  # too high a power to fold
                return Summand(g.ONE, {node: 1})
        elif op in (Op.MUL, Op.DIV, Op.NEG):
            sign, parts = g.as_product(part)
            coefficient = -coefficient if sign < 0 and power % 2 else coefficient
            stack += [(factor, side * power) for factor, side in parts]
        elif op is Op.POWI or (op == "sqrt" and power % 2 == 0):
            stack.append((args[0], power * part.exponent if op is Op.POWI else power // 2))
        elif op is Op.SELECT and power > 0 and any(g.is_value(arg, 0) for arg in args[1:]):
            inside = g.is_value(args[2], 0)
            guard &= args[0] if inside else ~args[0]
            stack.append((args[1 if inside else 2], power))
        else:
            factors[part] = factors.get(part, 0) + power
    return Summand(coefficient, {f: p for f, p in factors.items() if p}, guard)


def summands(node: Node) -> list[Summand]:
    """A sum, taken apart."""
    return [term_of(part) for part in reversed(g.as_sum(node).terms)]


@functools.lru_cache(1 << 14)
def _outline(node: Node, depth: int = 24) -> int:
    """A key that renaming indices leaves alone, so that renamed terms are put in the same order."""
    if node.op is Op.INDEX or not node.free:
        return (g.extent(node) if node.op is Op.INDEX else node).key
    parts = sorted([_outline(arg, depth - 1) for arg in node.args]) if depth else []
    return hash((sum(node.op.encode()), *parts))


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (_outline(node), node.key))


def product(term: Summand) -> Node:
    """The inverse of `term_of`."""
    if g.is_value(term.coefficient, 0):
        return g.ZERO
    top, bottom = g.ONE, g.ONE
    for factor in _in_order(term.factors):
        power = term.factors[factor]
        if power > 0:
            top *= g.powi(factor, power)
        else:
            bottom *= g.powi(factor, -power)
    value = term.coefficient * top if bottom is g.ONE else term.coefficient * (top / bottom)
    # A step function is zero already where its mask is false.
    steps = [f.args[0] for f, power in term.factors.items() if f.op == "heaviside" and power > 0]
    guard = g.all_of(c for c in g.conjuncts(term.guard) if not steps or _gap(c) not in steps)
    return g.select(guard, value, g.ZERO)


def _gap(condition: Node) -> Node | None:
    """The value that a condition says is not negative."""
    if condition.op is not Op.NOT or condition.args[0].op is not Op.LT:
        return None
    return total(summands(g.sub(*condition.args[0].args)))


def _added(terms: Iterable[Summand]) -> Node:
    return functools.reduce(g.add, _in_order(map(product, terms)), g.ZERO)


def _is_bracket(term: Summand) -> bool:
    return [(factor.op, power) for factor, power in term.factors.items()] == [(Op.ADD, 1)]


def _multiplied_out(term: Summand, bracket: Node) -> list[Summand]:
    return [term.without([bracket]).times(inner) for inner in summands(bracket)]


def _opened(terms: Iterable[Summand]) -> list[Summand]:
    """Without brackets that say nothing, or that hide a condition on indices."""
    found: list[Summand] = []
    stack = list(terms)
    while stack:
        term = stack.pop()
        brackets = term.brackets()
        if not (_is_bracket(term) and abs(term.coefficient.value) == 1):
            brackets = [b for b in brackets if any(map(is_banded, summands(b)))]
        if brackets and len(stack) + len(found) < 64:
            stack += _multiplied_out(term, brackets[0])
        elif term.guard is not g.FALSE:
            found.append(term)
    return found


def is_banded(term: Summand) -> bool:
    """Whether it is there for some indices only."""
    return any(condition.plain and condition.free for condition in g.conjuncts(term.guard))


def _collected(terms: Iterable[Summand]) -> list[Summand]:
    like: dict[tuple[frozenset[tuple[Node, int]], Node], Summand] = {}
    for term in terms:
        key = (frozenset(term.factors.items()), term.guard)
        if key in like:
            term = term._replace(coefficient=_exact(term.coefficient + like[key].coefficient))
        like[key] = term
    return [term for term in like.values() if not g.is_value(term.coefficient, 0)]


def _common(terms: Sequence[Summand]) -> Summand:
    """What all the terms share, short of putting them over a common denominator."""
    factors = {}
    for factor in terms[0].factors:
        powers = [term.factors.get(factor, 0) for term in terms]
        if min(powers) > 0 or len(set(powers)) == 1:
            factors[factor] = min(powers)
    sizes = {make("abs", term.coefficient) for term in terms}
    size = sizes.pop() if len(sizes) == 1 and any(term.factors for term in terms) else g.ONE
    return Summand(-size if all(term.negative for term in terms) else size, factors)


def _factored(terms: Sequence[Summand]) -> list[Summand]:
    """Terms under one guard, as one product if they have anything in common."""
    common = _common(terms)
    if len(terms) < 2 or (not common.factors and abs(common.coefficient.value) == 1):
        return list(terms)
    inverse, rests = common.inverse(), []
    for term in terms:
        rest = term._replace(guard=g.TRUE).times(inverse)
        if make("abs", term.coefficient) is make("abs", common.coefficient):  # free of rounding
            rest = rest._replace(coefficient=MINUS_ONE if rest.negative else g.ONE)
        rests.append(rest)
    inner = term_of(_added(_collected(_opened(rests))))
    return [common._replace(guard=terms[0].guard).times(inner)]


def _joined(a: Summand, b: Summand) -> Summand | None:
    """Two sums over the same range as one, if their terms share a factor."""
    loops = a.loops(), b.loops()
    if len(loops[0]) != 1 or len(loops[1]) != 1 or a.guard is not b.guard:
        return None
    [first], [second] = loops
    outside = a.without([first]).factors
    if first.args[1:] != second.args[1:] or outside != b.without([second]).factors:
        return None
    parts = [
        Summand(t.coefficient, {}).times(term_of(f.args[0])) for t, f in ((a, first), (b, second))
    ]
    if parts[0].factors.keys().isdisjoint(parts[1].factors):
        return None
    body = total(parts)
    if len({t.guard if is_banded(t) else g.TRUE for t in _opened(summands(body))}) > 1:
        return None  # the ranges differ after all, and `tidy_sum` would part them again
    joined = tidy_sum(first.args[1:], body)
    return Summand(g.ONE, outside, a.guard).times(term_of(joined))


def _is_sum(node: Node) -> bool:
    return node.op is Op.REDUCE and node.kind == "sum"


def _expanded(terms: Sequence[Summand]) -> list[Summand]:
    """With the brackets multiplied out, which is shorter if enough cancels."""
    found: list[Summand] = []
    stack = list(terms)
    while stack and len(found) + len(stack) < 24:
        term = stack.pop()
        if brackets := term.brackets():
            stack += _multiplied_out(term, brackets[0])
        else:
            found.append(term)
    return _collected(found + stack)


def _cancels(term: Summand) -> bool:
    """Whether a factor is a denominator in the bracket beside it."""
    brackets = term.brackets()
    below = [f for b in brackets for t in summands(b) for f, p in t.factors.items() if p < 0]
    return len(brackets) == 1 and any(term.factors.get(factor, 0) > 0 for factor in below)


def _with_sign_inside(term: Summand) -> Summand:
    """`-sum(x*(a - b))` as `sum(x*(b - a))`."""
    for loop in term.loops():
        body = term_of(loop.args[0])
        for bracket in body.brackets():
            if [part.negative for part in summands(bracket)] in ([True, False], [False, True]):
                turned = body.without([bracket]).times(
                    Summand(g.ONE, {_added(summands(-bracket)): 1})
                )
                factor = g.reduce("sum", loop.args[1:], product(turned))
                return term.without([loop]).times(Summand(MINUS_ONE, {factor: 1}))
    return term


def _symbols(terms: Sequence[Summand]) -> int:
    brackets = [summands(f) for term in terms for f in term.factors if f.op is Op.ADD]
    return sum([len(term.factors) or 1 for term in terms]) + sum(map(len, brackets))


def total(terms: Iterable[Summand]) -> Node:
    """The sum of the terms, with like terms added and common factors taken out."""
    listed = _collected(_opened(terms))
    for term in [term for term in listed if _is_bracket(term)]:
        others = [other for other in listed if other is not term]
        opened = [*others, *_multiplied_out(term, next(iter(term.factors)))]
        if len(others) < len(listed) and len(merged := _collected(opened)) < len(opened):
            listed = merged
    if len(listed) <= 4:
        expanded = _expanded(listed)
        is_shorter = len(expanded) <= len(listed) and _symbols(expanded) < _symbols(listed)
        if is_shorter or (len(listed) == 1 and _cancels(listed[0])):
            listed = expanded
    if len(listed) == 1 and listed[0].coefficient is MINUS_ONE:
        listed = [_with_sign_inside(listed[0])]
    groups: dict[Node, list[Summand]] = {}
    for term in listed:
        group = groups.setdefault(term.guard, [])
        for k, other in enumerate(group):
            if joined := _joined(other, term):
                group[k] = joined
                break
        else:
            group.append(term)
    # Conditions on data are factors like any other. Those on indices make separate cases.
    if len(groups) > 1 and not any(map(is_banded, listed)):
        every = [term for group in groups.values() for term in group]
        common = _common(every)
        if common.factors:
            rest = total([term.times(common.inverse()) for term in every])
            return product(common.times(term_of(rest)))
    factored = [term for group in groups.values() for term in _factored(group)]
    return _added(_under_one_guard(factored))


def _under_one_guard(terms: Sequence[Summand]) -> list[Summand]:
    groups: dict[Node, list[Summand]] = {}
    for term in terms:
        groups.setdefault(term.guard, []).append(term)
    found = groups.pop(g.TRUE, [])
    for guard, group in groups.items():
        inner = _added([term._replace(guard=g.TRUE) for term in group])
        found.append(term_of(inner)._replace(guard=guard))
    return found


def tidy_sum(over: Sequence[Node], body: Node) -> Node:
    """A sum with its deltas used up, and all that its indices leave alone in front of it."""
    terms = _collected(_opened(summands(body)))
    is_simple = len(terms) == 2 and all(
        [(f.op in (Op.READ, Op.INPUT), p) for f, p in t.factors.items()] == [(True, 1)]
        for t in terms
    )  # such as x[i] - mean, which reads best whole
    apart = [
        term
        for term in terms
        if _can_eliminate(term, over) or (product(term).free.isdisjoint(over) and not is_simple)
    ]
    together: dict[Node, list[Summand]] = {}
    for term in terms:
        if term not in apart:
            together.setdefault(term.guard if is_banded(term) else g.TRUE, []).append(term)
    groups = [term_of(total(group)) for group in together.values()]
    return total([_summed(over, term) for term in (*apart, *groups)])


def _can_eliminate(term: Summand, over: Sequence[Node]) -> bool:
    return any(c.plain and not c.free.isdisjoint(over) for c in equations(term.guard))


def _summed(over: Sequence[Node], term: Summand) -> Summand:
    value = product(term._replace(guard=g.TRUE))
    over, values, guard = eliminate(over, term.guard, [value], only_exact=True)
    term = term_of(g.substitute(value, values))
    conditions = g.conjuncts(guard & term.guard)
    moving = {f: p for f, p in term.factors.items() if not f.free.isdisjoint(over)}
    inside = Summand(g.ONE, moving, g.all_of(c for c in conditions if not c.free.isdisjoint(over)))
    outside = g.all_of(c for c in conditions if c.free.isdisjoint(over))
    loop = term_of(g.reduce("sum", over, product(inside)))
    return term.without(moving)._replace(guard=outside).times(loop)


def tidy(node: Node) -> Node:
    """One node whose arguments are tidy already."""
    if node.dtype != g.REAL or node.shape:
        return node
    if node.op is Op.CONST:
        return _exact(node)
    if node.op in (*g.ARITHMETIC, Op.SELECT):
        return total(summands(node))
    if _is_sum(node):
        return tidy_sum(node.args[1:], node.args[0])
    if node.op == "pow" and node.args[0].op in (Op.MUL, Op.DIV):  # its factors may then cancel
        base, terms = node.args[0], summands(node.args[1])
        whole = [t for t in terms if not t.factors and t.coefficient.value in (-1, -2, -3)]
        if whole and len(terms) > 1 and whole[0].guard is g.TRUE:
            rest = total([term for term in terms if term is not whole[0]])
            lowered = g.powi(base, int(whole[0].coefficient.value))
            return total([term_of(make("pow", base, rest) * lowered)])
    if node.op == "sigmoid":
        terms = summands(node.args[0])
        if all(t.negative for t in terms) and (len(terms) > 1 or len(terms[0].factors) == 1):
            return 1 - make("sigmoid", total(summands(-node.args[0])))
    if node.op == "exp":  # exp(z - log(s)) is how a softmax is computed
        terms = summands(node.args[0])
        logs = [t for t in terms if [(f.op, p) for f, p in t.factors.items()] == [("log", 1)]]
        logs = [t for t in logs if t.coefficient is MINUS_ONE and t.guard is g.TRUE]
        if logs and len(logs) < len(terms):
            rest = make("exp", total([term for term in terms if term is not logs[0]]))
            return total([term_of(tidy(rest) / next(iter(logs[0].factors)).args[0])])
    return node
