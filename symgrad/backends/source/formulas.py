"""Expressions as expressions, written as people would: `a - b`, `i < n`, and no needless guard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.backends.source.dialect import Binds, Snippet
from symgrad.backends.source.scopes import Facts, Scopes, assuming, undecided
from symgrad.graph import Node, Op
from symgrad.graph.integers import Terms

#: Writes a product of integers in another type.
Cast: TypeAlias = Callable[[Sequence[str]], str]

_COMPARISONS = {Op.LT: "<", Op.LE: "<=", Op.EQ: "=="}
_BITWISE = {Op.BIT_AND: "&", Op.BIT_OR: "|", Op.BIT_XOR: "^"}


class Expressions(Scopes):
    """The text of nodes. Every operation on reals keeps its operands, so the bits are the same."""

    def condition(self, parts: Sequence[Node], facts: Facts | None = None) -> Snippet:
        """That all the parts hold."""
        return self._logic("and", parts, self.scopes[-1].facts if facts is None else facts)

    def text(self, node: Node, facts: Facts | None = None) -> Snippet:
        if node in self.known:
            return Snippet(self.known[node])
        facts = self.scopes[-1].facts if facts is None else facts
        d, op, args = self.dialect, node.op, node.args

        def of(arg: Node) -> Snippet:
            return self.text(arg, facts)

        if op is Op.CONST:
            return d.literal(_wrapped(node.value) if node.dtype == g.INT else node.value)
        if op is Op.LOAD:
            return self._load(node, facts)
        if op is Op.SELECT:
            return self._select(args[0], args[1], args[2], facts)
        if op in (Op.ADD, "fma"):
            return self._sum(node, facts)
        if op in (Op.MUL, Op.DIV):
            return _product(of(args[0]), "*" if op is Op.MUL else "/", of(args[1]))
        if op is Op.NEG:
            return _negated(of(args[0]))
        if op is Op.POLY:
            return self._integer(g.terms(node), facts)
        if op in (Op.GE0, Op.EQ0):
            return self._comparison(node, facts)
        if op is Op.EQ and args[0] is args[1]:
            return Snippet(d.words["not"] + d.call("isnan", of(args[0])).text, Binds.NOT)
        if op in _COMPARISONS:
            a, b = (of(arg).within(Binds.SUM) for arg in args)
            return Snippet(f"{a} {_COMPARISONS[op]} {b}", Binds.COMPARISON)
        if op in (Op.AND, Op.OR):
            return self._logic(op, args, facts)
        if op is Op.NOT:
            return Snippet(d.words["not"] + of(args[0]).within(Binds.ATOM), Binds.NOT)
        if op in ("rounded", Op.GROUP):
            return of(args[0])
        if op in (Op.FLOORDIV, Op.QUOTIENT):
            is_easy = op is Op.QUOTIENT or d.words["//"] == "//" or g.nonnegative(args[0])
            if is_easy and (g.fixed(args[1]) or 0) > 0:
                return _product(of(args[0]), d.words["//"], of(args[1]))
            return d.call("floor_divide", *map(of, args))
        if op is Op.POS:
            return d.call("most", of(args[0]), 0)
        if op is Op.TO_REAL:
            return d.to_real(of(args[0]))
        if op is Op.CHOOSE:
            position, last = of(args[0]), len(args) - 2
            if g.in_range(args[:1], [g.integer(last + 1)]) is not g.TRUE:
                position = d.call("least", d.call("most", position, 0), last)
            return d.choose(node.dtype, position, [of(item) for item in args[1:]])
        if op in _BITWISE:
            a, b = (of(arg).within(Binds.SIGN) for arg in args)
            return Snippet(f"({a} {_BITWISE[op]} {b})")
        if op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
            return d.call(op, of(args[0]), node.attr)
        if op is Op.COLD:
            return d.select(of(args[0]), d.call(node.attr, *map(of, args[2:])), of(args[1]))
        if op == "extern":
            if (call := node.function.exported(d.language)) is None:
                raise d.refusal(f"The function {node.function.name}")
            return d.external(node.function, call, [of(arg) for arg in args])
        return d.call(op, *map(of, args))

    def element(self, buffer: Any, address: Node, facts: Facts | None = None) -> str:
        name = self.known[buffer]
        if buffer in self.variables:
            return name
        # An address that is used lies inside its array. Only the terms of a remainder may overflow.
        is_remainder = any(atom.op is Op.FLOORDIV and not atom.plain for atom in address.args)
        if address.op is Op.POLY and address not in self.known and not is_remainder:
            return f"{name}[{self.polynomial(g.terms(address), facts)}]"
        return f"{name}[{self.text(address, facts)}]"

    def _load(self, node: Node, facts: Facts) -> Snippet:
        parts = undecided(node.args[1], facts)
        loaded = Snippet(self.element(node.buffer, node.args[0], assuming(facts, parts)))
        if not parts:
            return loaded
        nothing = self.text(g.zero(node.dtype))
        return self.dialect.select(self.condition(parts, facts), loaded, nothing)

    def _select(self, condition: Node, yes: Node, no: Node, facts: Facts) -> Snippet:
        parts = undecided(condition, facts)
        if not parts:
            return self.text(yes, facts)
        return self.dialect.select(
            self.text(condition) if condition in self.known else self.condition(parts, facts),
            self.text(yes, assuming(facts, parts)),
            self.text(no, assuming(facts, [g.negate(condition)])),
        )

    def _logic(self, op: str, parts: Sequence[Node], facts: Facts) -> Snippet:
        if len(parts) == 1:
            return self.text(parts[0], facts)
        # Lower bounds first, as people write them.
        texts = sorted(
            (self.text(p, facts).within(Binds.NOT) for p in parts), key=lambda t: "<" in t
        )
        return Snippet(f" {self.dialect.words[op]} ".join(texts), Binds.LOGIC)

    def _signed(self, node: Node, facts: Facts) -> tuple[bool, Snippet]:
        """Whether a minus can be taken out, and the rest."""
        if node not in self.known and (
            node.op is Op.NEG or (node.op is Op.CONST and node.value < 0)
        ):
            return True, self.text(-node, facts)
        return False, self.text(node, facts)

    def _sum(self, node: Node, facts: Facts) -> Snippet:
        *first, second = [self._signed(arg, facts) for arg in node.args]
        if node.op == "fma":
            (minus_a, a), (minus_b, b) = first
            first = [(minus_a != minus_b, _product(a, "*", b))]
        # Two numbers may change places. Three may not, so a sum on the right keeps its brackets.
        (minus_a, a), (minus_b, b) = sorted(
            [*first, second], key=lambda t: (t[0], t[1].binds != Binds.SUM, t[1].text[0].isdigit())
        )
        left = _negated(a) if minus_a else a
        return Snippet(
            f"{left.within(Binds.SUM)} {'+-'[minus_b]} {b.within(Binds.PRODUCT)}", Binds.SUM
        )

    def _integer(self, terms: Terms, facts: Facts) -> Snippet:
        """A polynomial. Signed overflow is undefined in C and in Numba, and unsigned wraps."""
        if not _may_overflow(terms, facts):
            return self.polynomial(terms, facts)
        return self.dialect.signed(self.polynomial(terms, facts, self.dialect.unsigned))

    def _depth(self, monomial: Sequence[Node]) -> int:
        return max([self._levels.get(i, 0) for atom in monomial for i in atom.free], default=0)

    def polynomial(
        self, terms: Terms, facts: Facts | None = None, cast: Cast | None = None
    ) -> Snippet:
        """A sum of products of integers."""
        parts = []
        for monomial, coefficient in sorted(
            terms.items(), key=lambda t: (t[1] < 0, not t[0], -len(t[0]), self._depth(t[0]) or 99)
        ):
            factors = [
                self.text(atom, facts) for atom in sorted(monomial, key=lambda a: not a.free)
            ]
            c = _wrapped(coefficient)
            minus = -(2**63) < c < 0  # the lowest has no opposite
            if abs(c) != 1 or not factors:
                factors.insert(0, self.dialect.literal(-c if minus else c))
            if len(terms) == len(factors) == 1 and not minus and not cast:
                return factors[0]
            texts = [factor.within(Binds.SIGN) for factor in factors]
            parts.append(f"{'+-'[minus]} {cast(texts) if cast else '*'.join(texts)}")
        text = " ".join(parts) or "+ 0"
        return Snippet("-" * (text[0] == "-") + text[2:], Binds.SUM if parts[1:] else Binds.PRODUCT)

    def _comparison(self, node: Node, facts: Facts) -> Snippet:
        """With the user's data on the left if there is any, else the inner index."""
        terms = g.terms(node.args[0])
        subject = max(terms, key=lambda m: (not all(a.plain for a in m), self._depth(m), len(m)))
        direction = 1 if terms[subject] > 0 else -1
        data = {m: c for m, c in terms.items() if not all(a.plain for a in m)}
        # Two of the user's integers face each other. More, as in a remainder, fit only together.
        is_pair = len(data) == 2 and sorted(data.values()) == [-1, 1]
        left = {m: direction * terms[m] for m in (data if data and not is_pair else [subject])}
        right = {m: -direction * c for m, c in terms.items() if m not in left}
        sign, bound = (
            "==" if node.op is Op.EQ0 else ">=" if direction > 0 else "<=",
            right.get((), 0),
        )
        if node.op is Op.GE0 and not any(right) and bound != _wrapped(bound):
            return self.dialect.literal(direction * bound < 0)
        if node.op is Op.GE0 and bound == direction and (len(right) > 1 or direction < 0):
            del right[()]
            sign = sign[0]
        sides = [self._integer(side, facts).within(Binds.SUM) for side in (left, right)]
        return Snippet(f" {sign} ".join(sides), Binds.COMPARISON)


def _may_overflow(terms: Terms, facts: Facts) -> bool:
    """Sizes and positions are small. The user's data and constants may be anything."""
    data = {m: c for m, c in terms.items() if not all(atom.plain for atom in m)}
    if [(len(m), c) for m, c in data.items()] == [(1, 1)]:
        [(atom,)] = data
        # A negative index plus the length of its axis.
        is_wrap = not undecided(atom < 0, facts) and g.nonnegative(g.from_terms(terms) - atom)
        return len(terms) > 1 and not is_wrap
    return bool(data) or (any(terms) and max(map(abs, terms.values())) >= 2**31)


def _wrapped(integer: int) -> int:
    return (integer + 2**63) % 2**64 - 2**63


def _negated(a: Snippet) -> Snippet:
    text = f"({a})" if a.text[0] == "-" else a.within(Binds.PRODUCT)
    return Snippet(f"-{text}", Binds.PRODUCT)


def _product(a: Snippet, sign: str, b: Snippet) -> Snippet:
    if sign == "*" and b.binds == Binds.PRODUCT != a.binds and not a.text[0].isdigit():
        a, b = b, a
    return Snippet(f"{a.within(Binds.PRODUCT)}{sign}{b.within(Binds.ATOM)}", Binds.PRODUCT)
