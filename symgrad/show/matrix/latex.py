"""A form as LaTeX. Vectors are columns, functions act on each entry, and a batch is implied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy as sp

from symgrad.algebra.polynomials import Rational, magnitude
from symgrad.show.latex import Latex
from symgrad.show.matrix import forms as m
from symgrad.show.matrix.forms import Form
from symgrad.show.matrix.text import MatrixNotation
from symgrad.show.notation import ADD, ATOM, BIG, MUL, POW, Text
from symgrad.show.spelling import latex_name

#: A product of entries holds less tightly than one of matrices.
_HADAMARD = ADD + 1
_ONES, _ROW_OF_ONES = Text(r"\mathbf{1}"), Text(r"\mathbf{1}^{\top}", POW)
_WORDS = {"maximum": "max", "minimum": "min", "ndtr": r"\Phi", "log_ndtr": r"\log\Phi"}
_WORDS |= {"digamma": r"\psi", "heaviside": "step"}


class MatrixLatex(MatrixNotation):
    SCALARS = Latex
    #: For the names that are ours, such as that of a cotangent: the accent, and what it is on.
    accents: dict[str, tuple[str, str]] = {}  # noqa: RUF012

    def symbol(self, key: Any) -> Text:
        return self.spelled(self.names[key])

    def spelled(self, name: str) -> Text:
        accent, name = self.accents.get(name, ("", name))
        if accent == "hvp":
            return Text(rf"\nabla^{{2}} f\,\dot{{{latex_name(name)}}}", MUL)
        base, mark, below = latex_name(name).partition("_{")
        return Text((rf"\{accent}{{{base}}}" if accent else base) + mark + below)

    def _operator(self, name: str, *args: Text, below: str = "") -> Text:
        inside = self.scalars.bracketed(", ".join([arg.text for arg in args]))
        head = name if name[0] == "\\" else rf"\operatorname{{{name}}}"
        return Text(head + (f"_{{{below}}}" if below else "") + inside, POW)

    def _side_by_side(self, parts: Sequence[Text]) -> Text:
        if len(parts) == 1:
            return parts[0]
        return Text(r"\,".join([self.tight(part, MUL) for part in parts]), MUL)

    def _symbol(self, form: Form) -> Text:
        return self.symbol(form.attr[0])

    def turned(self, matrix: Text, form: Form) -> Text:
        return self.scalars.raised(matrix, Text(r"\top"))

    def _t(self, form: Form) -> Text:
        [matrix] = form.args
        if matrix.op == "inv" and matrix not in self.names:
            return self.scalars.raised(self.write(matrix.args[0]), Text(r"-\top"))
        return super()._t(form)

    def _row(self, vector: Form) -> Text:
        if vector.op != "matmul" or vector in self.names:
            return self.turned(self.write(vector), vector)
        *matrices, last = vector.args
        return self._side_by_side(
            [self._row(last), *[self.write(m.transposed(a)) for a in matrices[::-1]]]
        )

    def summand(self, term: Form, form: Form) -> Text:
        """A scalar that is added to an array is spread over it, but for the 1 of `1 - p`."""
        ops = {factor.op for own in form.args for factor, _ in m.factors_of(own)[1]}
        is_plain = term.op == "times" and not term.args
        is_plain &= ops.isdisjoint(["matmul", "outer", "eye", "diag"])
        if form.op != "add" or term.shape or not self.core(form) or is_plain:
            return self.write(term)
        return self.write(m.filled(term, form.shape))

    def _spread(self, form: Form) -> Text:
        [value], core = form.args, self.core(form)
        kept = [k for k in core if k in form.attr]
        if kept == core:
            return self.write(value)
        if kept:
            is_column = kept == core[:1]
            parts = [self.write(value), _ROW_OF_ONES] if is_column else [_ONES, self._row(value)]
            return self._side_by_side(parts)
        scale = [self.write(value)] if form.attr else []
        return self._side_by_side([*scale, _ONES, *[_ROW_OF_ONES] * (len(core) > 1)])

    def _times(self, form: Form) -> Text:
        c, factors = m.factors_of(form)
        if not c:
            return Text("0")
        top, bottom = self.coefficient(c)
        core = self.core(form)
        arrays = [(f, e) for f, e in factors if f.shape and core]
        sides: list[list[Text]] = [[], []]
        for factor, e in factors:
            if (factor, e) not in arrays:
                text = self.write(factor)
                is_chain = factor.op in ("matmul", "reduce") and text.binding == MUL
                text = text._replace(binding=ADD) if is_chain and len(factors) > 1 else text
                (top if e > 0 else bottom).append(self.power(text, magnitude(e)))
            elif factor.op == "spread" and len(core) == 2 and arrays[0][0].op != "spread":
                kept = [k for k in core if k in factor.attr]
                if len(kept) == 1:
                    weights = self._operator("diag", self.write(factor.args[0]))
                    own = weights if e == 1 else Text(f"{weights.text}^{{{e}}}", POW)
                    sides[core.index(kept[0])].append(own)
                    arrays.remove((factor, e))
        value = [*sides[0], self._hadamard(arrays), *sides[1]] if arrays else []
        scale = [self.scalars.fraction(top, bottom)] if top or bottom or not value else []
        if len(value) == 1 and scale and value[0].binding in (_HADAMARD, BIG):
            whole = Text(rf"{self.tight(scale[0], MUL)}\,{value[0].text}", value[0].binding)
        else:
            whole = self._side_by_side([*scale, *value])
        return self.scalars.joined([(c < 0, whole)])

    def _hadamard(self, factors: Sequence[tuple[Form, Rational]]) -> Text:
        if len(factors) == 1 and factors[0][1] == 1:
            return self.write(factors[0][0])

        def power(factor: Form, e: Rational) -> Text:
            if e in (1, 0.5):
                return self.power(self.write(factor), e)
            return self.scalars.raised(self.write(factor), Text(rf"\odot {e}"))

        top = [power(f, e) for f, e in factors if e > 0] or [_ONES]
        bottom = [power(f, -e) for f, e in factors if e < 0]
        if len(top) == 1 and not bottom:
            return top[0]
        text = r" \odot ".join([self.tight(part, POW) for part in top])
        return Text(text + "".join([rf" \oslash {self.tight(p, POW)}" for p in bottom]), _HADAMARD)

    def _matmul(self, form: Form) -> Text:
        first, *rest = form.args
        return self._side_by_side(
            [(self.write if form.shape else self._row)(first), *map(self.write, rest)]
        )

    def _outer(self, form: Form) -> Text:
        return self._side_by_side([self.write(form.args[0]), self._row(form.args[1])])

    def _inv(self, form: Form) -> Text:
        return self.scalars.raised(self.write(form.args[0]), Text("-1"))

    def _plain(self, form: Form) -> Text:
        name = {"det": r"\det", "trace": "tr"}.get(form.op, "diag")
        return self._operator(name, self.write(form.args[0]))

    _det = _trace = _diag = _diagonal = _plain

    def _eye(self, form: Form) -> Text:
        return Text(r"\mathrm{Id}" if "I" in self.names.values() else "I")

    def _tri(self, form: Form) -> Text:
        ones = self._side_by_side([_ONES, _ROW_OF_ONES])
        return self._operator("tril", ones, below=str(form.attr or ""))

    def _along(self, name: str, value: Form, axes: Sequence[int]) -> Text:
        core = self.core(value)
        own = [k for k in core if k in axes]
        below = "" if own == core else r"\mathrm{row}" if own == core[1:] else r"\mathrm{col}"
        below = r"\mathrm{batch}" if not own else below
        return self._operator(name, self.write(value), below=below)

    def _reduce(self, form: Form) -> Text:
        [value], (kind, axes) = form.args, form.attr
        core, (c, factors) = self.core(value), m.factors_of(value)
        own = [k for k in core if k in axes]
        over = [self.scalars.write(value.shape[k]).text for k in axes if k not in core]
        if over and kind not in ("sum", "mean"):
            return self._operator(
                kind, self.write(value), below=r"\mathrm{axes}\," + ",".join(map(str, axes))
            )
        if over:
            inner = m.reduced(kind, value, own) if own else value
            sign = r"\sum" if kind == "sum" else r"\operatorname{mean}"
            return Text(rf"{sign}_{{{','.join(over)}}} {self.tight(self.write(inner), BIG)}", BIG)
        exponents = [e for _, e in factors] if c == 1 and value not in self.names else []
        if own == core and (kind == "norm" or (kind, exponents) == ("sum", [2])):
            inside = self.write(value if kind == "norm" else factors[0][0]).text
            text = rf"\left\|{inside}\right\|" + "_{F}" * (len(core) > 1)
            return Text(text + "^{2}" * (kind == "sum"), ATOM if kind == "norm" else POW)
        if kind != "sum":
            return self._along(kind, value, axes)
        if own == core and exponents == [1, 1]:
            a, b = value.args
            if len(core) == 1:
                return self._side_by_side([self._row(a), self.write(b)])
            return Text(rf"\left\langle {self.write(a).text}, {self.write(b).text}\right\rangle")
        if own == core:
            return self._side_by_side([_ROW_OF_ONES, self.write(value), *[_ONES] * (len(core) > 1)])
        return self._side_by_side(
            [self.write(value if own == core[1:] else m.transposed(value)), _ONES]
        )

    def _softmax(self, form: Form) -> Text:
        return self._along("softmax", form.args[0], form.attr)

    def _entry(self, form: Form) -> Text:
        [array], index = form.args, "".join([self.letters[k] for k in form.attr])
        text = Text(r"\delta") if array.op == "eye" else self.write(array)
        text = text._replace(binding=POW) if "_" in text.text else text
        return Text(f"{self.tight(text, ATOM)}_{{{index}}}")

    def _call(self, form: Form) -> Text:
        head, args = form.attr, self.operands(form)
        if found := self.condition(form, args):
            return found
        if head in ("and", "or"):
            sign = r" \wedge " if head == "and" else r" \vee "
            return Text(sign.join([self.tight(arg, ADD) for arg in args]), 0)
        if m.is_mask(form):
            return Text(rf"\left[{args[0].text}\right]")
        if head == "pow":
            return self.scalars.raised(args[0], Text(r"\odot " * bool(form.shape) + args[1].text))
        if head == "exp" and form.shape:
            return self._operator(r"\exp", *args)
        if isinstance(head, str):
            word, args = _WORDS.get(head, head), args[: 1 if head == "heaviside" else None]
            return (
                self._operator(word, *args) if word[0] == "\\" else self.scalars.applied(word, args)
            )
        symbols = sp.symbols(f"QQ:{len(args)}")
        text = sp.latex(head(*symbols), symbol_names={x: a.text for x, a in zip(symbols, args)})
        return Text(text, POW)
