"""A form as text that NumPy can evaluate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from symgrad.algebra.polynomials import BeyondAlgebraError, Rational, magnitude
from symgrad.graph import Node
from symgrad.show.matrix import forms as m
from symgrad.show.matrix.forms import Form
from symgrad.show.notation import ADD, ATOM, MUL, POW, RELATION, Notation, Text
from symgrad.show.text import PlainText

_HALF = Fraction(1, 2)
_RELATIONS = {"less": "<", "equal": "==", "not less": ">=", "not equal": "!="}
_MIRRORED = {"<": ">", ">=": "<="}


class MatrixNotation:
    """What text and LaTeX share. `names` has those of inputs, sizes, and forms with a line."""

    SCALARS: type[Notation]

    def __init__(
        self, names: Mapping[Any, str], letters: Sequence[str], batch: Sequence[Node]
    ) -> None:
        self.names, self.letters, self.batch = names, letters, batch
        self.scalars = self.SCALARS(names, lambda *_: "")
        self.tight = self.scalars.tight

    def write(self, form: Form) -> Text:
        if form in self.names:
            return self.symbol(form)
        if len(self.core(form)) > 1 and form.op != "T":
            other = m.transposed(form)
            is_plain = form.op in ("add", "times", "call", "softmax") and other.op != "T"
            is_plain = is_plain and m.split(form)[1] is form
            if other in self.names or (is_plain and self._turns(other) + 1 < self._turns(form)):
                return self.turned(self.write(other), form)
        return self.value(form)

    def _turns(self, form: Form) -> int:
        if form in self.names or len(self.core(form)) < 2:
            return 0
        if form.op == "T" or m.transposed(form) in self.names:
            return 1
        return sum(map(self._turns, form.args))

    def value(self, form: Form) -> Text:
        """Written out, even if it has a name."""
        found: Text = getattr(self, f"_{form.op.lower()}")(form)
        return found

    def symbol(self, key: Any) -> Text:
        return Text(self.scalars.symbol(self.names[key]))

    def turned(self, matrix: Text, form: Form) -> Text:
        raise NotImplementedError

    def _t(self, form: Form) -> Text:
        return self.turned(self.write(form.args[0]), form)

    def _name(self, form: Form) -> Text:
        return self.write(form.args[0])

    def _size(self, form: Form) -> Text:
        return self.scalars.write(form.attr)

    def _constant(self, form: Form) -> Text:
        return self.scalars.number(sp.sympify(form.attr))

    def coefficient(self, c: Rational) -> tuple[list[Text], list[Text]]:
        """Its magnitude, above and below the line. A decimal stays one."""
        p, q = abs(c.numerator), c.denominator
        digits = repr(p / q)
        is_decimal = Fraction(digits) == abs(c) and (q >= 10 or p > 10**6) and q > 1
        if is_decimal or max(p, q) > 10**6:
            return [self.scalars.decimal(digits)], []
        return [Text(str(p))] * (p != 1), [Text(str(q))] * (q != 1)

    def power(self, base: Text, exponent: Rational) -> Text:
        if exponent in (1, _HALF):
            return base if exponent == 1 else self.scalars.applied("sqrt", [base])
        digits = str(exponent if exponent.denominator < 1000 else float(exponent))
        return self.scalars.raised(base, Text(digits, MUL if "/" in digits else ATOM))

    def signed(self, terms: Sequence[Form], form: Form) -> list[tuple[bool, Text]]:
        return [
            (
                minus := m.is_negative(t) and t not in self.names,
                self.summand(m.times([(t, 1)], -1) if minus else t, form),
            )
            for t in terms
        ]

    def summand(self, term: Form, form: Form) -> Text:
        raise NotImplementedError

    def _add(self, form: Form) -> Text:
        return self.scalars.joined(self.signed(form.args, form))

    def condition(self, form: Form, args: Sequence[Text]) -> Text | None:
        head, first = form.attr, form.args[0]
        if head == "not" and first.op == "call" and first.attr in ("less", "equal"):
            head, form, args = f"not {first.attr}", first, self.operands(first)
        if head not in _RELATIONS:
            return None
        relation = _RELATIONS[head]
        if not form.args[0].args and form.args[0].op != "symbol":
            relation, args = _MIRRORED.get(relation, relation), args[::-1]
        sides = [self.tight(arg, ADD) for arg in args]
        return Text(self.scalars.WORDS[relation].join(sides), RELATION)

    def operands(self, form: Form) -> list[Text]:
        return [self.summand(arg, form) for arg in form.args]

    def core(self, form: Form) -> list[int]:
        """The axes that are no batch."""
        return [k for k, length in enumerate(form.shape) if length not in self.batch]


class MatrixText(MatrixNotation):
    SCALARS = PlainText

    def _applied(self, name: str, *args: Text | str) -> Text:
        return Text(
            f"{name}({', '.join([arg if isinstance(arg, str) else arg.text for arg in args])})"
        )

    def _indexed(self, array: Text, index: Sequence[str]) -> Text:
        return Text(f"{self.tight(array, ATOM)}[{', '.join(index)}]")

    def _symbol(self, form: Form) -> Text:
        node = form.attr[0]
        if len(node.shape) == len(form.shape):
            return self.symbol(node)
        return self._indexed(self.symbol(node), ["0" if n.attr == 1 else ":" for n in node.shape])

    def turned(self, matrix: Text, form: Form) -> Text:
        return Text(self.tight(matrix, ATOM) + (".mT" if len(form.shape) > 2 else ".T"))

    def summand(self, term: Form, form: Form) -> Text:
        """An operand of something that broadcasts it."""
        if _covered(form) != set(range(len(form.shape))) or term in self.names:
            return self.write(term)
        if term.op == "times":
            return self._times(term, is_spread=True)
        if term.op != "spread":
            return self.write(term)
        value, rank = self.write(term.args[0]), len(term.shape)
        if not term.attr:
            return value
        index = [":" if k in term.attr else "None" for k in range(term.attr[0], rank)]
        if index[:-1] == [":"] * (len(index) - 1) and len(index) > 2:
            index = ["...", index[-1]]
        return self._indexed(value, index) if "None" in index else value

    def _full(self, name: str, shape: Sequence[Node]) -> Text:
        lengths = ", ".join([self.scalars.write(n).text for n in shape])
        return self._applied(name, f"({lengths})" if shape[1:] else lengths)

    def _spread(self, form: Form) -> Text:
        ones = self._full("ones", form.shape)
        if not form.attr:
            return ones
        value = self.summand(form, m.form("eye", (), None, form.shape))
        return self.scalars.fraction([value, ones], [])

    def _times(self, form: Form, is_spread: bool = False) -> Text:
        c, factors = m.factors_of(form)
        if not c:
            return self._full("zeros", form.shape) if form.shape else Text("0")
        top, bottom = self.coefficient(c)
        arrays = [factor for factor, _ in factors if factor.shape]
        whole = m.form("eye", (), None, form.shape) if is_spread else form
        for factor, e in factors:
            if factor.op == "spread" and magnitude(e) != 1:
                inside = m.times([(factor.args[0], magnitude(e))])
                factor, e = m.form("spread", [inside], factor.attr, factor.shape), e // magnitude(e)
            text = self.summand(factor, whole)
            is_chain = " @ " in text.text and text.binding == MUL
            if is_chain and (arrays != [factor] or e < 0) and len(factors) + (abs(c) != 1) > 1:
                text = text._replace(binding=ADD)
            if m.is_mask(factor) and top and e == 1 and factor not in self.names:
                text = self.operands(factor)[0]
            (top if e > 0 else bottom).append(self.power(text, magnitude(e)))
        return self.scalars.joined([(c < 0, self.scalars.fraction(top, bottom))])

    def _matmul(self, form: Form) -> Text:
        parts = [self.write(arg) for arg in form.args]
        while len(form.shape) == 1 and len(parts) > 2:  # a vector first, as one would compute it
            parts[-2:] = [Text(" @ ".join([self.tight(part, POW) for part in parts[-2:]]), MUL)]
        return Text(" @ ".join([self.tight(part, POW) for part in parts]), MUL)

    def _outer(self, form: Form) -> Text:
        return self._applied("outer", *map(self.write, form.args))

    def _plain(self, form: Form) -> Text:
        return self._applied(form.op, self.write(form.args[0]))

    _inv = _det = _trace = _diag = _plain

    def _diagonal(self, form: Form) -> Text:
        value = self.write(form.args[0])
        if len(form.shape) > 1:
            return self._applied("diagonal", value, "axis1=-2, axis2=-1")
        return self._applied("diag", value)

    def _eye(self, form: Form) -> Text:
        return self._applied("eye", self.scalars.write(form.shape[0]))

    def _tri(self, form: Form) -> Text:
        lengths = [self.scalars.write(n) for n in dict.fromkeys(form.shape)]
        return self._applied("tri", *lengths, *[f"k={form.attr}"] * bool(form.attr))

    def _along(self, name: str, value: Form, axes: tuple[int, ...]) -> Text:
        rank = len(value.shape)
        own = [k - rank if k >= rank - 2 > 0 else k for k in axes]
        axis = [f"axis={tuple(own) if own[1:] else own[0]}"] * (len(axes) < rank)
        return self._applied(name, self.write(value), *axis)

    def _reduce(self, form: Form) -> Text:
        [value], (kind, axes) = form.args, form.attr
        c, factors = m.factors_of(value)
        is_dot = len(value.shape) == 1 and (c, [e for _, e in factors]) == (1, [1, 1])
        if kind == "sum" and is_dot and value not in self.names:
            return self._matmul(m.form("matmul", value.args))._replace(binding=MUL - 1)
        return self._along(kind, value, axes)

    def _softmax(self, form: Form) -> Text:
        return self._along("softmax", form.args[0], form.attr)

    def _entry(self, form: Form) -> Text:
        index = [self.letters[k] for k in form.attr]
        return self._indexed(self.write(form.args[0]), index)

    def _call(self, form: Form) -> Text:
        head, args = form.attr, self.operands(form)
        if found := self.condition(form, args):
            return found
        if head in ("and", "or", "not"):
            return self._applied(f"logical_{head}", *args)
        if head == "pow":
            return self.scalars.raised(*args)
        if head == "heaviside":
            return self._applied(head, args[0], "0.5" if args[1].text == "1/2" else args[1])
        if isinstance(head, str):
            return self._applied({"lgamma": "gammaln"}.get(head, head), *args)
        symbols = sp.symbols(f"__:{len(args)}__")
        try:
            text = SciPyPrinter({"fully_qualified_modules": False, "strict": True}).doprint(
                head(*symbols)
            )
        except NotImplementedError:
            raise BeyondAlgebraError from None
        if text.count("(") != 1 or not text.endswith("__)"):
            raise BeyondAlgebraError
        for k, symbol in enumerate(symbols):
            text = text.replace(symbol.name, f"{{{k}}}")
        return Text(text.format(*[arg.text for arg in args]))


def _covered(form: Form) -> set[int]:
    """The axes that it has when its operands are broadcast."""
    if form.op == "spread":
        return set(form.attr)
    if form.op not in ("add", "times", "call"):
        return set(range(len(form.shape)))
    is_open = ("spread", "times")
    return {k for a in form.args for k in (_covered(a) if a.op in is_open else range(len(a.shape)))}
