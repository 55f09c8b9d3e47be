"""The atoms of polynomials: inputs, sums in brackets, functions, inverses and determinants.

A loose algebra keeps every sum in its brackets, so a formula stays as large as it was written. A
strict one multiplies out and splits `exp` and `log`, so that equal formulas come out equal.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.algebra.polynomials import (
    ONE,
    ZERO,
    Atom,
    BeyondAlgebraError,
    Polynomial,
    Positions,
    Power,
    Rational,
    Summation,
    checksum,
    formal,
    fresh,
    magnitude,
    normal,
    placed,
    product,
    rational,
    total,
)
from symgrad.algebra.rules import cancel, is_unit, rewritten
from symgrad.base.assumptions import Assumption
from symgrad.base.budget import checkpoint
from symgrad.functions import FUNCTIONS
from symgrad.graph import Node, Op

#: Rows of the table that a loose algebra keeps by name, where SymPy would write them out.
NAMED_ROWS = frozenset(
    ["sigmoid", "softplus", "logaddexp", "lgamma", "digamma", "ndtr", "log_ndtr", "heaviside"]
) | {"abs", "maximum", "minimum"}
CONDITIONS = frozenset(["less", "equal", "not", "and", "or"])
_STEPS = {sp.floor, sp.ceiling, sp.Mod, sp.atan2, "sign", "heaviside", "abs", "maximum", "minimum"}
_KINKED = CONDITIONS | _STEPS | {"where", "shift"}
_TOTAL = CONDITIONS | {"exp", "sigmoid", "softplus", "sign", "heaviside", "abs", "maximum", "ndtr"}
_TOTAL |= {"minimum", sp.sin, sp.cos, sp.tanh, sp.erf, sp.atan}
_NONNEGATIVE = CONDITIONS | {"exp", "sigmoid", "softplus", "abs", "heaviside", "ndtr"}
_BY_SYMPY = {sp.exp: "exp", sp.log: "log", sp.sign: "sign", sp.Abs: "abs"}
_BY_SYMPY |= {sp.Heaviside: "heaviside", sp.Max: "maximum", sp.Min: "minimum"}
_HALF = Fraction(1, 2)
_MOST_OPENED = 24


class TensorAlgebra:
    """Makes each atom once. `facts` are by the node of an input."""

    def __init__(self, facts: Mapping[Node, Assumption], strict: bool = False) -> None:
        self.facts, self.strict = facts, strict
        self._atoms: dict[Hashable, tuple[Atom, Rational]] = {}
        self._adopted: dict[Any, Polynomial] = {}

    def atoms(self) -> list[Atom]:
        return [atom for atom, _ in self._atoms.values()]

    def variable(self, node: Node, at: Sequence[Node]) -> Polynomial:
        """An entry of an array that is not looked into. Axes of length 1 have no position."""
        if node not in self._atoms:
            known, rank = self.facts.get(node, Assumption()), len(long_axes(node.shape))
            swapped = (*range(rank - 2), rank - 1, rank - 2)
            is_symmetric = known.symmetric and g.fixed(node.shape[-1]) != 1
            is_input = node.op is Op.INPUT and node.dtype == g.REAL
            atom = Atom("input", node, node.key, symmetries=(swapped,) * is_symmetric)
            atom.nonnegative, atom.idempotent = known.positive, node.dtype == g.BOOL
            atom.smooth = atom.varies = is_input
            self._atoms[node] = atom, 1
        return self._atoms[node][0](*[at[k] for k in long_axes(node.shape)])

    def constant(self, value: Any) -> Polynomial:
        """A number of SymPy's that is not rational."""
        return self._number(value)()

    def _number(self, value: Any) -> Atom:
        if ("number", value) not in self._atoms:
            own = sp.sympify(value)
            atom = Atom("number", value, checksum(value), nonnegative=bool(own.is_positive))
            atom.total = bool(own.is_finite)
            self._atoms["number", value] = atom, 1
        return self._atoms["number", value][0]

    def atom(
        self,
        kind: str,
        head: Any,
        args: Sequence[Polynomial],
        inner: Sequence[Node] = (),
        scales: bool = False,
    ) -> tuple[Atom, Positions, Rational]:
        """The atom, its positions, and, if it `scales`, the argument over the atom's own."""
        checkpoint()
        own = tuple([g.index(-100 - k, g.extent(i)) for k, i in enumerate(inner)])
        args = [arg.substituted(dict(zip(inner, own))) for arg in args]
        closed, at, symmetries = _closed(args, own, scales)
        lead = closed[0].ordered[0][1] if scales else 1
        key = kind, head, own, closed[0].scaled(1 / Fraction(lead)) if scales else closed
        if key not in self._atoms:
            number = hash((checksum((kind, head)), *[i.key for i in own], *[a.key for a in closed]))
            self._atoms[key] = _described(Atom(kind, head, number, closed, own, symmetries)), lead
        atom, first = self._atoms[key]
        return atom, at, Fraction(lead) / first

    def group(self, value: Polynomial) -> Polynomial:
        """The same value as one product, with no sum outside an atom."""
        if self.strict:
            value = self.reduced(value)
        if len(value) < 2:
            return self._components(*value.only) if value.only else value
        common = _common_factor(value, self.strict)
        if not common:
            atom, at, scale = self.atom("group", None, [value], scales=True)
            return atom(*at).scaled(scale)
        rest = value * normal(1, (), [(atom, at, -e) for atom, at, e in common])
        rest = rewritten(rest, self._multiply_out) if self.strict else rest
        return self.group(rest) * normal(1, (), common)

    def _components(self, term: Summation, c: Rational) -> Polynomial:
        if not term.bound:
            return Polynomial({term: c})
        bound, powers = term.opened()
        parts = [rational(c)]
        while bound:
            own, inside = {bound[0]}, list[Power]()
            while more := [p for p in powers if any(not own.isdisjoint(i.free) for i in p[1])]:
                inside, powers = inside + more, [p for p in powers if p not in more]
                own |= {i for _, at, _ in more for p in at for i in p.free if i in bound}
            value = normal(1, [k for k in bound if k in own], inside)
            atom, at, scale = self.atom("group", None, [value], scales=True)
            parts.append(atom(*at).scaled(scale))
            bound = [k for k in bound if k not in own]
        return product([*parts, normal(1, (), powers)])

    def times(self, *factors: Polynomial) -> Polynomial:
        return product(factors if self.strict else map(self.group, factors))

    def power(self, base: Polynomial, exponent: Rational) -> Polynomial:
        if exponent in (0, 1):
            return base if exponent else ONE
        if self.strict and exponent.denominator == 1 and 0 < exponent < 20:
            return product([base] * int(exponent))
        base = self.group(base)
        if not base.only:
            if exponent < 0:
                raise BeyondAlgebraError
            return base
        (_, powers), c = base.only
        if exponent.denominator == 1:
            if magnitude(exponent) > 1000:
                raise BeyondAlgebraError
            scale = Fraction(c) ** int(exponent)
            return normal(scale, (), [(atom, at, e * exponent) for atom, at, e in powers])
        # The root of a product is the product of the roots only where the factors are positive.
        known, rest = self._positive_part(powers) if self.strict or not powers else ([], powers)
        is_alone = len(rest) == 1 and rest[0][2].numerator % 2 and (self.strict or c == 1)
        if c > 0 and (is_alone or not rest):
            known, rest = [*known, *rest], []
        else:
            inside = normal((1 if c > 0 else -1) if self.strict else c, (), rest)
            atom, at, _ = self.atom("group", "radicand", [inside])
            known, c = [*known, (atom, at, 1)], magnitude(c) if self.strict else 1
        return self._root(c, exponent) * normal(
            1, (), [(a, at, e * exponent) for a, at, e in known]
        )

    def _positive_part(self, powers: Sequence[Power]) -> tuple[list[Power], Sequence[Power]]:
        known = [p for p in powers if p[0].nonnegative and not p[0].idempotent and p[0].smooth]
        return known, [p for p in powers if p not in known]

    def _root(self, c: Rational, exponent: Rational) -> Polynomial:
        primes = [
            (prime, sign * count)
            for sign, whole in ((1, c.numerator), (-1, c.denominator))
            for prime, count in sp.factorint(whole, limit=1000).items()
        ]
        return normal(1, (), [(self._number(int(p)), (), k * exponent) for p, k in primes])

    def reduced(self, value: Polynomial) -> Polynomial:
        """With all that the rules can cancel."""

        def rule(bound: list[Node], powers: list[Power]) -> Polynomial | None:
            new = self._multiply_out(bound, powers) if self.strict else None
            return cancel(bound, powers, self.strict) if new is None else new

        checkpoint()
        return rewritten(value, rule)

    def _multiply_out(self, bound: list[Node], powers: list[Power]) -> Polynomial | None:
        for k, (atom, at, exponent) in enumerate(powers):
            own = at[: len(at) - 2 * (atom.kind == "inv")]
            if atom.kind == "group" and exponent >= 1:
                new = definition(atom, at) * normal(1, (), [(atom, at, exponent - 1)])
            elif atom.args and (len(set(own)) < len(own) or not all(p.free for p in own)):
                # Two positions have become one, and that is another atom.
                new = self.power(self._made_again(atom, at, lambda value: value), exponent)
            else:
                continue
            return (new * normal(1, (), [*powers[:k], *powers[k + 1 :]])).summed(bound)
        return None

    def apply(self, head: Any, *args: Polynomial) -> Polynomial:
        """A function of each entry. The head is a word, or one of SymPy's classes."""
        args = tuple(map(self.reduced if self.strict else self.group, args))
        numbers = [arg.number for arg in args]
        if head in ("less", "equal") and (gap := (args[1] - args[0]).number) is not None:
            return rational(int(gap > 0 if head == "less" else gap == 0))
        if head == "where" and numbers[0] is not None:
            return args[1 if numbers[0] else 2]
        if head in ("not", "and", "or") and (self.strict or any(n is not None for n in numbers)):
            none = self.times(*[ONE - arg for arg in args])
            return self.times(*args) if head == "and" else none if head == "not" else ONE - none
        if head == "pow" and numbers[1] is not None:
            return self.power(args[0], numbers[1])
        if head in ("stop", "shift") and numbers[0] is not None:
            return args[0]
        if None not in numbers and head not in ("pow", "log", "exp"):
            value = form_of(head)(*map(sp.Rational, numbers))
            return (
                rational(Fraction(value.p, value.q)) if value.is_Rational else self.constant(value)
            )
        rule = getattr(self, f"_{head}", None) if isinstance(head, str) else None
        found = rule(*args) if rule else None
        if found is None and self.strict:
            found = self._written_out(head, args)
        return self._function(head, args) if found is None else found

    def _function(self, head: Any, args: Sequence[Polynomial]) -> Polynomial:
        atom, at, _ = self.atom("function", head, args)
        return atom(*at)

    def _written_out(self, head: Any, args: Sequence[Polynomial]) -> Polynomial | None:
        """In `exp`, `log`, `sign` and SymPy's functions, with the signs that SymPy takes out."""
        a, b = args[0], args[-1]
        if head in ("stop", "where"):
            return a if head == "stop" else a * args[1] + (ONE - a) * b
        if head in ("less", "equal", "heaviside", "abs", "maximum", "minimum"):
            gap = a if head in ("heaviside", "abs") else b - a
            sign = self.apply("sign", gap)
            above, tie = (sign * sign + sign).scaled(_HALF), ONE - sign * sign
            if head in ("maximum", "minimum"):
                return (a + b + (gap * sign).scaled(1 if head == "maximum" else -1)).scaled(_HALF)
            return {"less": above, "equal": tie, "abs": a * sign}.get(head, above + tie * b)
        if head in (sp.sinh, sp.cosh, sp.tanh):
            return self.by_formula(lambda x: head(x).rewrite(sp.exp), args)
        if head is sp.erfc:
            return ONE - self.apply(sp.erf, a)
        if head in NAMED_ROWS:
            return self.by_formula(form_of(head), args)
        if not isinstance(head, str) and len(args) == 1 and a.ordered[0][1] < 0:
            x = _dummies(1)[0]
            if head(-x) in (head(x), -head(x)):
                return self._function(head, [a.scaled(-1)]).scaled(1 if head(-x) == head(x) else -1)
        return None

    def _exp(self, a: Polynomial) -> Polynomial:
        inside = a
        if not self.strict and a.only and len(a.only[0].powers) == 1:
            [(atom, at, exponent)], c = a.only[0].powers, a.only[1]
            inside = definition(atom, at).scaled(c) if (atom.kind, exponent) == ("group", 1) else a
        parts, rest = [], {}
        for term, c in inside.ordered:
            is_log = [(own.head, e) for own, _, e in term.powers] == [("log", 1)] and not term.bound
            # A loose one keeps `exp(log(weight) + z)` whole, as the term of a softmax that it is.
            if is_log and (self.strict or len(inside) == 1 or c < 0):
                parts.append(self.power(definition(*term.powers[0][:2]), c))
            else:
                rest[term] = c
        others = [self.group(Polynomial(rest)) if parts else a] if rest else []
        for part in [Polynomial({term: c}) for term, c in rest.items()] if self.strict else others:
            atom, at, scale = self.atom("function", "exp", [part], scales=True)
            parts.append(normal(1, (), [(atom, at, scale)]))
        return self.times(*parts)

    def _log(self, a: Polynomial) -> Polynomial | None:
        whole = self.group(a)
        if not whole.only:
            raise BeyondAlgebraError
        (_, powers), c = whole.only
        if c == 1 and len(powers) == 1 and powers[0][0].head == "sign" and not self.strict:
            value = definition(*powers[0][:2])
            return self.apply("log", value) - self.apply("log", self.apply("abs", value))
        known, rest = self._positive_part(powers)
        if not self.strict:
            known, rest = [p for p in known if p[0].head == "exp"], powers
            if len(known) < len(powers) or c != 1:
                return None
            rest = []
        parts = []
        if c > 0 and len(rest) == 1 and rest[0][2].numerator % 2:
            known, rest = [*known, *rest], []
        elif c < 0 or rest:
            parts.append(
                self._function("log", [self.reduced(normal((1 if c > 0 else -1), (), rest))])
            )
        for atom, at, exponent in known:
            is_exp = atom.head == "exp"
            own = (
                definition(atom, at) if is_exp else self._function("log", [self.reduced(atom(*at))])
            )
            parts.append(own.scaled(exponent))
        for sign, number in ((1, abs(c.numerator)), (-1, c.denominator)):
            primes = sp.factorint(number, limit=1000).items()
            parts += [self._function("log", [rational(int(p))]).scaled(sign * k) for p, k in primes]
        return total(parts)

    def _pow(self, base: Polynomial, exponent: Polynomial) -> Polynomial | None:
        whole = math.floor(exponent.terms.get(Summation((), ()), 0)) if self.strict else 0
        if not whole:
            return None
        return self.apply("pow", base, exponent - rational(whole)) * self.power(base, whole)

    def _sign(self, a: Polynomial) -> Polynomial | None:
        whole = self.group(a)
        if not whole.only:
            return whole
        (_, powers), c = whole.only
        rest = self._positive_part(powers)[1]
        if not rest:
            return rational(1 if c > 0 else -1)
        if not self.strict:
            return None
        parts = [rational(1 if c > 0 else -1)]
        for atom, at, exponent in rest:
            own, places, scale = self.atom(
                "function", "sign", [self.reduced(atom(*at))], scales=True
            )
            count = 2 - exponent.numerator % 2 if exponent.denominator == 1 else 2
            parts.append(normal((1 if scale > 0 else -1) ** count, (), [(own, places, count)]))
        return product(parts)

    def _abs(self, a: Polynomial) -> Polynomial | None:
        return a if is_nonnegative(a) else None

    def _sigmoid(self, a: Polynomial) -> Polynomial | None:
        if self.strict:
            return None
        atom, at, scale = self.atom("function", "sigmoid", [a], scales=True)
        if abs(scale) == 1:
            return atom(*at) if scale == 1 else ONE - atom(*at)
        return None

    def _where(self, condition: Polynomial, yes: Polynomial, no: Polynomial) -> Polynomial | None:
        """A factor that is always finite need not be chosen."""
        if self.strict or (yes and no) or not (only := (yes or no).only):
            return None
        (_, powers), c = only
        outside = [p for p in powers if _is_total(p)]
        inside = normal(1, (), [p for p in powers if p not in outside])
        chosen = self._function("where", [condition, *((inside, ZERO) if yes else (ZERO, inside))])
        return chosen * normal(c, (), outside)

    def inverse(self, matrix: Polynomial, row: Node, column: Node, *at: Node) -> Polynomial:
        """An entry of the inverse of the matrix whose entry at (row, column) is given."""
        if row.op is not Op.INDEX:
            return self.power(matrix, -1)
        atom, batch, is_turned = self._of_matrix("inv", matrix, row, column)
        return atom(*batch, *(at[::-1] if is_turned else at))

    def determinant(self, matrix: Polynomial, row: Node, column: Node) -> Polynomial:
        if row.op is not Op.INDEX:
            return matrix
        atom, batch, _ = self._of_matrix("det", matrix, row, column)
        return atom(*batch)

    def _of_matrix(
        self, kind: str, matrix: Polynomial, row: Node, column: Node
    ) -> tuple[Atom, Positions, bool]:
        """A matrix and its transpose share one atom: that of the first to be asked for."""
        matrix = self.reduced(matrix) if self.strict else self.group(matrix)
        turned = matrix.substituted({row: column, column: row})
        (atom, batch, _), (other, places, _) = (
            self.atom(kind, None, [own], (row, column)) for own in (matrix, turned)
        )
        rank = len(batch)
        if kind == "inv":
            is_symmetric = matrix == turned or (not self.strict and _is_symmetric(atom, rank))
            atom.symmetries = other.symmetries = ((*range(rank), rank + 1, rank),) * is_symmetric
        elif matrix.only and matrix.only[1] > 0 and len(powers := matrix.only[0].powers) == 1:
            [(own, at, exponent)] = powers
            is_whole = own.kind == "input" and exponent == 1 and {*at[-2:]} == {row, column}
            is_whole = is_whole and g.extent(row) is own.head.shape[-1]
            atom.nonnegative = is_whole and self.facts.get(own.head, Assumption()).definite
        return (other, places, True) if other.serial < atom.serial else (atom, batch, False)

    def extreme(self, kind: str, value: Polynomial, over: Sequence[Node]) -> Polynomial:
        value = self.reduced(value) if self.strict else self.group(value)
        atom, at, _ = self.atom(kind, None, [value], over)
        return atom(*at)

    def by_formula(self, form: Callable[..., Any], args: Sequence[Polynomial]) -> Polynomial:
        """A function that is given in SymPy, of any polynomials."""
        symbols = stand_ins(args)
        return self.from_sympy(sp.sympify(form(*symbols)), dict(zip(symbols, args)))

    def from_sympy(self, expression: Any, values: Mapping[Any, Polynomial]) -> Polynomial:
        head = expression.func
        if expression.is_Rational or expression.is_Float:
            exact = sp.Rational(str(expression))
            return rational(Fraction(exact.p, exact.q))
        if expression in values:
            return values[expression]
        if expression.is_NumberSymbol or expression in (sp.oo, -sp.oo, sp.nan):
            if expression in (sp.E, -sp.oo):
                return (
                    self.apply("exp", ONE)
                    if expression is sp.E
                    else self.constant(sp.oo).scaled(-1)
                )
            return self.constant(expression)
        if head is sp.DiracDelta:
            return ZERO
        is_function = isinstance(expression, sp.Function) and head is not sp.Piecewise
        if not (is_function or head in (sp.Add, sp.Mul, sp.Pow, sp.Max, sp.Min)):
            raise BeyondAlgebraError
        args = [self.from_sympy(arg, values) for arg in expression.args]
        if head in (sp.Add, sp.Mul):
            return total(args) if head is sp.Add else self.times(*args)
        if head in (sp.Max, sp.Min):
            return functools.reduce(functools.partial(self.apply, _BY_SYMPY[head]), args)
        return self.apply("pow" if head is sp.Pow else _BY_SYMPY.get(head, head), *args)

    def adopt(self, value: Polynomial) -> Polynomial:
        """A polynomial of another algebra, in the atoms of this one."""

        def again(atom: Atom, at: Positions) -> Polynomial:
            return self._made_again(atom, at, self.adopt)

        parts = []
        for term, c in value.ordered:
            bound, powers = term.opened()
            own = [self.power(once(self._adopted, again, atom, at), e) for atom, at, e in powers]
            parts.append(self.times(*own).summed(bound).scaled(c))
        return total(parts)

    def _made_again(
        self, atom: Atom, at: Positions, change: Callable[[Polynomial], Polynomial]
    ) -> Polynomial:
        kind = atom.kind
        if kind == "input":
            places = dict(zip(long_axes(atom.head.shape), at))
            return self.variable(
                atom.head, [places.get(k, g.integer(0)) for k in range(len(atom.head.shape))]
            )
        if not atom.args:
            return self.constant(atom.head) if kind == "number" else atom(*at)
        inner, given = arguments(atom, at)
        args = list(map(change, given))
        if kind in ("group", "name"):
            return args[0]
        if kind in ("max", "min"):
            return self.extreme(kind, args[0], inner)
        if kind == "function":
            return self.apply(atom.head, *args)
        row, column = inner
        if kind == "det":
            return self.determinant(args[0], row, column)
        return self.inverse(args[0], row, column, *at[-2:])


def long_axes(shape: Sequence[Node]) -> list[int]:
    return [k for k, length in enumerate(shape) if g.fixed(length) != 1]


def arguments(atom: Atom, at: Positions) -> tuple[list[Node], list[Polynomial]]:
    """New names for the indices that an atom binds, and its arguments at these positions."""
    inner = [fresh(g.extent(i)) for i in atom.inner]
    mapping = {formal(k): position for k, position in enumerate(at)} | dict(zip(atom.inner, inner))
    return inner, [arg.substituted(mapping) for arg in atom.args]


def definition(atom: Atom, at: Positions) -> Polynomial:
    return arguments(atom, at)[1][0]


def once(
    known: dict[Any, Polynomial],
    make: Callable[[Atom, Positions], Polynomial],
    atom: Atom,
    at: Positions,
) -> Polynomial:
    """`make(atom, at)`, worked out once for all names of the indices."""
    indices = dict.fromkeys(i for position in at for i in g.by_number(position.free))
    names = {i: g.index(k, g.extent(i)) for k, i in enumerate(indices)}
    key = atom, tuple([placed(position, names) for position in at])
    if key not in known:
        known[key] = make(*key)
    return known[key].substituted({new: old for old, new in names.items()})


def form_of(head: Any) -> Callable[..., Any]:
    """The head of a function, as a function of SymPy's expressions."""
    return sp.Pow if head == "pow" else FUNCTIONS[head].sympy if isinstance(head, str) else head


@functools.cache
def _dummies(count: int) -> tuple[sp.Symbol, ...]:
    return tuple([sp.Symbol(f"x{k}", real=True) for k in range(count)])


def stand_ins(args: Sequence[Polynomial]) -> list[Any]:
    """For SymPy, a number or a real symbol in the place of each argument."""
    pairs = zip(_dummies(len(args)), args)
    return [x if arg.number is None else sp.Rational(arg.number) for x, arg in pairs]


def is_nonnegative(value: Polynomial) -> bool:
    return all(
        c > 0 and all(atom.nonnegative or e.numerator % 2 == 0 for atom, _, e in term.powers)
        for term, c in value.terms.items()
    )


def _is_symmetric(inverse: Atom, rank: int) -> bool:
    """Whether its matrix is seen to be once a few brackets are opened, as `(W.T @ S) @ W` is."""
    (row, column), [matrix] = arguments(inverse, tuple(map(formal, range(rank))))
    steps = itertools.count()

    def opened(bound: list[Node], powers: list[Power]) -> Polynomial | None:
        for k, (atom, at, exponent) in enumerate(powers):
            is_matrix = atom.kind == "group" and exponent == 1 and len(at) > 1
            if is_matrix and next(steps) < _MOST_OPENED:
                rest = normal(1, (), [*powers[:k], *powers[k + 1 :]])
                return (definition(atom, at) * rest).summed(bound)
        return None

    matrix = rewritten(matrix, opened)
    return matrix == matrix.substituted({row: column, column: row})


def _is_total(power: Power) -> bool:
    atom, _, exponent = power
    return atom.total and (is_unit(atom) or (exponent > 0 and exponent.denominator == 1))


def _described(atom: Atom) -> Atom:
    """With what is known of its values."""
    kind, head = atom.kind, atom.head if atom.kind == "function" else None
    inside = [own for arg in atom.args for own in arg.atoms()]
    powers = [power for arg in atom.args for term in arg.terms for power in term.powers]
    is_plain = kind in ("group", "name")
    atom.smooth = all(own.smooth for own in inside) and head not in _KINKED
    atom.smooth &= kind not in ("max", "min")
    atom.varies = any(own.varies for own in inside)
    atom.total = head in CONDITIONS or (
        (is_plain or head in _TOTAL or head == "where") and all(map(_is_total, powers))
    )
    atom.nonnegative = head in _NONNEGATIVE or (is_plain and is_nonnegative(atom.args[0]))
    atom.nonnegative |= atom.head == "radicand" and kind == "group"
    atom.idempotent = head in CONDITIONS
    atom.idempotent |= head == "where" and {arg.number for arg in atom.args[1:]} == {0, 1}
    return atom


def _common_factor(value: Polynomial, denominators: bool) -> list[Power]:
    """What divides every term, and with `denominators` also what any is divided by."""
    each = [
        {(a, at): e for a, at, e in term.powers if all(p.free.isdisjoint(term.bound) for p in at)}
        for term, _ in value.ordered
    ]
    found: list[Power] = []
    for atom, at in {place: None for own in each for place in own}:
        exponents = [own.get((atom, at), 0) for own in each]
        exponent = min(exponents) if denominators or min(exponents) > 0 else min(max(exponents), 0)
        is_root = atom.kind == "number" and isinstance(atom.head, int)
        if exponent and not (atom.idempotent or atom.head == "sign" or is_root):
            found.append((atom, at, exponent))
    return found


def _closed(
    args: Sequence[Polynomial], inner: Positions, scales: bool
) -> tuple[tuple[Polynomial, ...], Positions, tuple[tuple[int, ...], ...]]:
    """The arguments with a formal index for each position, those positions, and the symmetries.

    So `f(x[i + 1] - x[i])` and `f(x[j] - x[j - 1])` are one atom, of two positions.
    """
    looks: dict[Node, int] = {}
    parts: dict[Node, tuple[Node, Node]] = {}
    for k, arg in enumerate(args):
        for term in arg.terms:
            shape = sum([atom.key for atom, _, _ in term.powers])
            for atom, at, exponent in term.powers:
                for order in atom.orders(at):
                    for slot, position in enumerate(order):
                        _, free = parts[position] = _split(position, {*term.bound, *inner})
                        look = hash((k, shape, atom.key, slot, exponent.numerator)) ** 2
                        if free.free:
                            looks[free] = looks.get(free, 0) + look
    ranked = sorted(looks, key=lambda position: (looks[position], position.key))
    ties = [list(own) for _, own in itertools.groupby(ranked, key=looks.__getitem__)]
    orders = itertools.islice(itertools.product(*map(itertools.permutations, ties)), 24)
    found = []
    for runs in orders:
        at = tuple(itertools.chain(*runs))
        names = {position: formal(k) for k, position in enumerate(at)}
        new = {p: bound + names[free] if free.free else p for p, (bound, free) in parts.items()}
        closed = tuple([_with_positions(arg, new) for arg in args])
        if scales and not closed[0]:
            raise BeyondAlgebraError
        lead = closed[0].ordered[0][1] if scales else 1
        found.append(([arg.scaled(1 / Fraction(lead)).key for arg in closed], -lead, closed, at))
    _, _, best, at = min(found, key=lambda own: own[:2])
    same = [own for _, _, closed, own in found if closed == best and own != at]
    return best, at, tuple([tuple([at.index(p) for p in own]) for own in same])


def _with_positions(value: Polynomial, new: Mapping[Node, Node]) -> Polynomial:
    return total(
        normal(c, term.bound, [(a, tuple([new[p] for p in at]), e) for a, at, e in term.powers])
        for term, c in value.terms.items()
    )


def _split(position: Node, bound: set[Node]) -> tuple[Node, Node]:
    """The part of a position that holds bound indices, and the rest."""
    if position.free.isdisjoint(bound):
        return g.integer(0), position
    own = {m: c for m, c in g.terms(position).items() if any(a.free & bound for a in m)}
    inside = g.from_terms(own)
    if not inside.free <= bound:
        raise BeyondAlgebraError
    return inside, position - inside
