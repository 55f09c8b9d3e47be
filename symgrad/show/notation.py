"""One line of a formula: all that `text` and `latex` have in common.

A line is short, so the printers may recurse.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sympy as sp
from sympy.printing.precedence import PRECEDENCE, precedence

from symgrad import graph as g
from symgrad.functions import row_of
from symgrad.functions.table import apply
from symgrad.graph import Node, Op
from symgrad.show.expression import constant_to_sympy
from symgrad.show.integers import extremum
from symgrad.show.ranges import Range, guards, narrow
from symgrad.show.terms import Summand, summands
from symgrad.show.unfolding import is_inline
from symgrad.show.whiles import ENDLESS

OR, AND, RELATION = PRECEDENCE["Or"], PRECEDENCE["And"], PRECEDENCE["Relational"]
ADD, MUL, POW, ATOM = PRECEDENCE["Add"], PRECEDENCE["Mul"], PRECEDENCE["Pow"], PRECEDENCE["Atom"]
#: A big operator takes in all the factors to its right.
BIG = MUL - 1


class Text(NamedTuple):
    text: str
    #: How tightly it holds together, on SymPy's scale.
    binding: int = ATOM


#: The terms of a sum, each with whether it is subtracted; and those that a condition is for.
Signed: TypeAlias = list[tuple[bool, Text]]
Case: TypeAlias = tuple[Text | None, Signed]


class _Printed(sp.Symbol):
    """An operand that is text already, for SymPy to print a function around."""

    precedence: int

    def _sympystr(self, printer: Any) -> str:
        return str(self.name)

    _latex = _sympystr


class Notation(ABC):
    """What both notations share: the order of things, and where brackets go."""

    def __init__(
        self, names: Mapping[Node, str], letter: Callable[[Node, Sequence[str]], str]
    ) -> None:
        self.names, self._letter = names, letter
        #: The letter of each index in scope, innermost last.
        self.scope: list[tuple[Node, str]] = []

    WORDS: Mapping[str, str]

    @abstractmethod
    def symbol(self, name: str, indices: Sequence[str] = ()) -> str: ...

    @abstractmethod
    def bracketed(self, text: str) -> str: ...

    @abstractmethod
    def fraction(self, top: list[Text], bottom: list[Text]) -> Text: ...

    @abstractmethod
    def raised(self, base: Text, exponent: Text) -> Text: ...

    @abstractmethod
    def applied(self, name: str, args: Sequence[Text]) -> Text: ...

    @abstractmethod
    def loop(self, kind: str, body: Text, ranges: Sequence[Text], where: Text | None) -> Text: ...

    @abstractmethod
    def span(self, letter: str, first: Node, end: Node) -> Text: ...

    @abstractmethod
    def cases(self, branches: Sequence[tuple[Text, Text]], otherwise: Text) -> Text: ...

    @abstractmethod
    def by_sympy(self, expression: sp.Basic) -> str: ...

    @abstractmethod
    def verbatim(self, text: str) -> str: ...

    @abstractmethod
    def derivative(self, of: str, by: Sequence[str]) -> str: ...

    @abstractmethod
    def rows(self, cases: Sequence[Case]) -> list[tuple[str, str]]: ...

    def grouped(self, terms: Signed) -> tuple[bool, Text]:
        """A sum as one term, with the minus in front if all have one."""
        minus = all(own for own, _ in terms)
        return minus, self.joined([(own and not minus, term) for own, term in terms])

    def wrapped(self, terms: Signed, width: int, first: bool = True) -> list[str]:
        """A sum in rows. All but the very first start with a sign."""
        rows: list[str] = []
        for minus, term in terms:
            text = (
                self.tight(term, ADD + minus) if minus or len(terms) > 1 or not first else term.text
            )
            if first and not rows:
                rows.append("-" * minus + text)
            elif rows and len(rows[-1]) + len(text) < width:
                rows[-1] += (" - " if minus else " + ") + text
            else:
                rows.append(("- " if minus else "+ ") + text)
        return rows

    def tight(self, part: Text, binding: int) -> str:
        return part.text if part.binding >= binding else self.bracketed(part.text)

    def bind(self, index: Node, preferred: str | None = None) -> str:
        letter = preferred or self._letter(index, [own for _, own in self.scope])
        self.scope.append((index, letter))
        return letter

    def write(self, node: Node) -> Text:
        op, args = node.op, node.args
        if node in self.names:
            return Text(self.symbol(self.names[node]))
        if op is Op.INDEX:
            return Text(self.symbol(dict(self.scope)[node]))
        if node is ENDLESS:
            return self.number(sp.oo)
        if op is Op.SIZE:
            return Text(self.symbol(node.size_name))
        if is_inline(node):
            return self.of_matrix(node, [])
        if op is Op.READ and is_inline(args[0]):
            return self.of_matrix(args[0], [self.write(i).text for i in args[1:]])
        if op is Op.AT:
            time, *at = (self.write(arg).text for arg in args)
            return Text(self.symbol(node.label, at) + self.bracketed(time), self.FUNCTION)
        if op is Op.READ:
            return Text(self.symbol(self.names[args[0]], [self.write(i).text for i in args[1:]]))
        if node.dtype == g.BOOL and op not in (Op.REDUCE, Op.SELECT, Op.CHOOSE):
            return self.condition(node)
        if op is Op.CONST and (node.dtype == g.INT or not node.value < 0):
            return self.number(constant_to_sympy(node))
        if op in (Op.CONST, *g.ARITHMETIC) or self._is_guarded(node):
            return self.joined(self.signed(node))
        if op is Op.POLY:
            return self.joined(self._monomials(node))
        if op in (Op.TO_REAL, Op.GROUP):
            return self.write(args[0])
        if op is Op.REDUCE:
            return self._reduction(node)
        if found := extremum(node):
            return self.applied(found[0], [self.write(operand) for operand in found[1]])
        if op is Op.SELECT:
            return self.cases(*self.branches(node))
        return self._function(node, [self.write(arg) for arg in args])

    def branches(self, node: Node) -> tuple[list[tuple[Text, Text]], Text]:
        """Each value of a choice with its condition, and the value if none holds."""
        found = []
        while node.op is Op.SELECT:
            condition, yes, no = node.args
            if yes.op is Op.SELECT and no.op is not Op.SELECT:
                condition, yes, no = ~condition, no, yes
            found.append((self.write(yes), self.write(condition)))
            node = no
        return found, self.write(node)

    def case_rows(
        self, branches: Sequence[tuple[Text, Text]], otherwise: Text
    ) -> list[tuple[str, str]]:
        return [(self.cases(branches, otherwise).text, "")]

    def of_matrix(self, result: Node, indices: Sequence[str]) -> Text:
        call = result.args[0]
        text = self.applied(call.site.name, [self.write(call.args[-1])])
        return self._entry(text.text, ", ".join(indices)) if indices else text

    def _entry(self, array: str, at: str) -> Text:
        return Text(array + self.WORDS["entry"].replace("@", at))

    def _is_guarded(self, node: Node) -> bool:
        return node.op is Op.SELECT and node.dtype == g.REAL and g.ZERO in node.args[1:]

    def _function(self, node: Node, args: list[Text]) -> Text:
        op = node.op
        if op == "pow":
            return self.raised(*args)
        if op == "heaviside" and g.is_value(node.args[1], 0.5):
            return self.applied("heaviside", args[:1])
        if op is Op.ROOT:
            return self.applied("root", args)
        if op is Op.INTEGRAL:
            texts = [self.tight(args[0], self.INTEGRAND), *(arg.text for arg in args[1:])]
            body, *limits = [_Printed.__xnew__(_Printed, text) for text in texts]
            return Text(self.by_sympy(sp.Integral(body, tuple(limits))), self.FUNCTION)
        if op is Op.POS:
            return self.applied("max", [*args, Text("0")])
        if op is Op.FLOORDIV:
            return self.applied("floor", [self.fraction(args[:1], args[1:])])
        if op is Op.CHOOSE:
            listed = self.bracketed(", ".join([arg.text for arg in args[1:]]))
            return self._entry(listed, args[0].text)
        if op in _SHORT_NAMES or node.attr is not None:
            return self.applied(_SHORT_NAMES.get(op) or row_of(node).name, args)
        operands = [sp.Integer(int(a.value)) for a in node.args[: row_of(node).static]]
        for arg in args[len(operands) :]:
            operands.append(_Printed.__xnew__(_Printed, arg.text))
            operands[-1].precedence = arg.binding
        form = row_of(node).sympy(*operands)
        # In LaTeX a function such as J_n(x) takes no exponent without brackets.
        return Text(self.by_sympy(form), min(precedence(form), self.FUNCTION))

    FUNCTION = ATOM
    INTEGRAND = 0

    def number(self, value: Any) -> Text:
        if value.is_Float and math.isfinite(value):
            return self.decimal(repr(float(value)))
        return Text(
            self.by_sympy(value),
            ATOM if value.is_Atom and precedence(value) > MUL else precedence(value),
        )

    def decimal(self, digits: str) -> Text:
        return Text(digits)

    def signed(self, node: Node) -> Signed:
        """The terms of a sum in reading order, each with whether it is subtracted."""
        terms = summands(node)
        written = [(term, self.term(term)) for term in terms]
        one_first = len(terms) == 2 and any(
            factor.op == "exp" for term in terms for factor in term.factors
        )

        def place(pair: tuple[Summand, Text]) -> Any:
            term, text = pair
            kinds = [_kind(factor) for factor in term.factors]
            return bool(kinds) == one_first, max(kinds, default=0) == _LOOP, _natural(text.text)

        written.sort(key=place)
        return _plus_first([(term.negative, text) for term, text in written])

    def joined(self, terms: Sequence[tuple[bool, Text]]) -> Text:
        [(minus, first), *rest] = terms
        if not rest and not minus:
            return first
        text = "".join([(" - " if m else " + ") + self.tight(t, ADD + m) for m, t in rest])
        return Text("-" * minus + self.tight(first, ADD + minus) + text, ADD)

    def term(self, term: Summand) -> Text:
        """Without its sign."""
        value = abs(constant_to_sympy(term.coefficient))
        top, bottom = ([] if part == 1 else [self.number(part)] for part in sp.fraction(value))
        written = [(f, power, self.write(f)) for f, power in term.factors.items()]
        written.sort(key=lambda own: (_kind(own[0]), self._chain(own[0]), _natural(own[2].text)))
        for _, power, text in written:
            power_of = text if abs(power) == 1 else self.raised(text, Text(str(abs(power))))
            (top if power > 0 else bottom).append(power_of)
        if term.guard is g.TRUE:
            return self.fraction(top, bottom)
        return self.guarded(top, bottom, self.condition(term.guard))

    def _chain(self, factor: Node) -> tuple[int, list[str]]:
        """Matrices go before vectors, and in the order of their indices."""
        at = [self.write(i).text for i in factor.args[1:]] if factor.op is Op.READ else []
        return -len(at), at

    def guarded(self, top: list[Text], bottom: list[Text], condition: Text) -> Text:
        return self.cases([(self.fraction(top, bottom), condition)], Text("0"))

    def _monomials(self, node: Node) -> Signed:
        found = []
        for atoms, c in g.terms(node).items():
            factors = [Text(str(abs(c)))] * (abs(c) != 1) + sorted(map(self.write, atoms))
            found.append((not atoms, c < 0, self.fraction(factors, [])))
        return _plus_first([(minus, text) for _, minus, text in sorted(found)])

    def _reduction(self, node: Node) -> Text:
        body, *over = node.args
        conditions, body = guards(body, g.identity(node.kind, node.dtype))
        ranges: dict[Node, Range] = {}
        for index in reversed(over):
            own = [c for c in conditions if index in c.free and c.free.isdisjoint(ranges)]
            ranges[index], others = narrow(index, own)
            conditions = [c for c in conditions if c not in own or c in others]
        spans = []
        for index in over:
            first, last = ranges[index]
            ends = _extreme("maximum", first), _extreme("minimum", [bound + 1 for bound in last])
            spans.append(self.span(self.symbol(self.bind(index)), *ends))
        where = self.condition(g.all_of(conditions)) if conditions else None
        text = self.loop(node.kind, self.write(body), spans, where)
        del self.scope[-len(over) :]
        return text

    def condition(self, node: Node) -> Text:
        op, args, words = node.op, node.args, self.WORDS
        if op is Op.CONST:
            return Text(words[str(node.attr)])
        if op in (Op.AND, Op.OR):
            binding = AND if op is Op.AND else OR
            parts = self._chained(args) if op is Op.AND else [self.write(arg) for arg in args]
            texts = [self.tight(part, binding) for part in parts]
            texts.sort(key=lambda text: (words["=="] not in text, text))
            return Text(words[op].join(texts), binding)
        negated = op is Op.NOT
        if negated:
            op, args = args[0].op, args[0].args
        if op in (Op.GE0, Op.EQ0):
            left, relation, right = self._sides(args[0], op is Op.EQ0)
        elif op in (Op.LT, Op.LE, Op.EQ):
            left, right = args
            relation = {Op.LT: "<", Op.LE: "<=", Op.EQ: "=="}[op]
            if left.op is Op.CONST:
                left, relation, right = right, _MIRRORED[relation], left
        elif negated:
            return Text(words["not"] + self.tight(self.write(node.args[0]), ATOM), AND + 1)
        else:
            return self.write(node)
        sides = [self.tight(self.write(side), ADD) for side in (left, right)]
        return Text(words[_NEGATED[relation] if negated else relation].join(sides), RELATION)

    def _sides(self, gap: Node, is_equation: bool) -> tuple[Node, str, Node]:
        """`gap >= 0` or `gap == 0`, solved for its last index."""
        atoms = [m[0] for m, c in g.terms(gap).items() if len(m) == 1 and abs(c) == 1]
        in_scope = [index for index, _ in self.scope]

        def place(atom: Node) -> tuple[bool, bool, int]:
            depth = in_scope.index(atom) if atom in in_scope else 0
            return bool(atom.free), atom.op is not Op.INDEX, depth

        positive = g.from_terms({m: c for m, c in g.terms(gap).items() if m and c > 0})
        left = max(reversed(atoms), key=place, default=positive)
        rising = not atoms or g.terms(gap)[left,] > 0
        right = left - gap if rising else left + gap
        if is_equation:
            return (right, "==", left) if right.op == Op.INDEX == left.op else (left, "==", right)
        constant = g.offset(right)[1]
        if rising:
            return (left, ">", right - 1) if constant == 1 and right.args else (left, ">=", right)
        return (left, "<", right + 1) if constant < 0 or not right.args else (left, "<=", right)

    def _chained(self, conditions: Sequence[Node]) -> list[Text]:
        """Two bounds on one index become `1 <= i < n`."""
        sides = {c: self._sides(c.args[0], False) for c in conditions if c.op is Op.GE0}
        texts, left = [], list(conditions)
        for low, (index, above, first) in sides.items():
            for high, (other, below, last) in sides.items():
                if index is other and above[0] + below[0] == "><" and {low, high} <= set(left):
                    left = [c for c in left if c not in (low, high)]
                    a, b, c = (self.tight(self.write(part), ADD) for part in (first, index, last))
                    words = self.WORDS[_MIRRORED[above]], self.WORDS[below]
                    texts.append(Text(a + words[0] + b + words[1] + c, RELATION))
        return texts + [self.write(condition) for condition in left]


_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!="}
_SHORT_NAMES = {name: name for name in ("sigmoid", "softplus", "lgamma", "exp", "log", "sqrt")}
_SHORT_NAMES |= {"maximum": "max", "minimum": "min", Op.TO_INT: "int", "abs": "abs"}
_LOOP = 5


def _kind(factor: Node) -> int:
    """Factors go from simple to compound."""
    if factor.op in (Op.INPUT, Op.TO_REAL, Op.NAME):
        return 0
    if factor.op is Op.READ:
        return 1 + (factor.args[0].op is not Op.INPUT)
    return _LOOP if factor.op is Op.REDUCE else 3 if factor.op is Op.ADD else 4


def _natural(text: str) -> tuple[str, str]:
    letters = text.lstrip("0123456789.*\\({ ")
    return letters.lower(), text


def _plus_first(terms: Signed) -> Signed:
    first = next((k for k, (minus, _) in enumerate(terms) if not minus), 0)
    return [terms[first], *terms[:first], *terms[first + 1 :]]


def _extreme(name: str, bounds: Sequence[Node]) -> Node:
    bounds = [bound for bound in bounds if bound is not ENDLESS] or bounds
    return bounds[0] if len(bounds) == 1 else apply(name, *bounds)
