"""A formula as LaTeX, which needs amsmath alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.functions.table import apply
from symgrad.graph import Node
from symgrad.show.notation import ADD, ATOM, BIG, MUL, POW, Case, Notation, Text
from symgrad.show.spelling import latex_name, latex_text
from symgrad.show.whiles import ENDLESS


class Latex(Notation):
    WORDS = {  # noqa: RUF012
        **{"and": r",\ ", "or": r" \text{ or } ", "not": r"\neg ", "entry": "_{@}"},
        **{"<": " < ", "<=": r" \leq ", ">": " > ", ">=": r" \geq ", "==": " = ", "!=": r" \neq "},
        **{"True": r"\text{true}", "False": r"\text{false}"},
    }
    FUNCTION = POW
    INTEGRAND = MUL

    @property
    def _euler(self) -> str:
        """Upright, if the user has an `e` too."""
        return r"\mathrm{e}" if "e" in self.names.values() else "e"

    def symbol(self, name: str, indices: Sequence[str] = ()) -> str:
        return latex_name(name, indices)

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def decimal(self, digits: str) -> Text:
        mantissa, _, exponent = digits.partition("e")
        if not exponent:
            return Text(digits)
        power = f"10^{{{int(exponent)}}}"
        return Text(power, POW) if mantissa == "1" else Text(rf"{mantissa} \cdot {power}", MUL)

    def _product(self, factors: Sequence[Text]) -> Text:
        if len(factors) < 2:
            return factors[0] if factors else Text("1")
        text = self.tight(factors[0], MUL)
        for k, factor in enumerate(factors[1:], 2):
            own = self.tight(factor, BIG if k == len(factors) else MUL)
            text += (
                r" \cdot " if own[0].isdigit() else " " if own.startswith(_SPACED) else r"\,"
            ) + own
        return Text(text, BIG if factors[-1].binding == BIG else MUL)

    def fraction(self, top: list[Text], bottom: list[Text]) -> Text:
        if not bottom:
            return self._product(top)
        # A sum stands after the fraction, at its full height.
        after = [top[-1]] if top and top[-1].binding == BIG and bottom[-1].binding != BIG else []
        above, below = self._product(top[: len(top) - len(after)]), self._product(bottom)
        return self._product([Text(rf"\frac{{{above.text}}}{{{below.text}}}", MUL), *after])

    def raised(self, base: Text, exponent: Text) -> Text:
        return Text(f"{self.tight(base, POW + 1)}^{{{exponent.text}}}", POW)

    def applied(self, name: str, args: Sequence[Text]) -> Text:
        inside = ", ".join([arg.text for arg in args])
        if name == "exp" and len(inside) < 24 and "frac" not in inside and "sum" not in inside:
            return Text(f"{self._euler}^{{{inside}}}", POW)
        if name in _AROUND:
            return Text(_AROUND[name].replace("@", inside), POW if name == "sqrt" else ATOM)
        head = f"\\{name}" if name in ("exp", "log", "max", "min", "det") else latex_text(name)
        head = {"lgamma": r"\log\Gamma", "heaviside": "H"}.get(name, head)
        if name == "sigmoid" and not {"sigma", r"\sigma"} & set(self.names.values()):
            head = r"\sigma"
        return Text(head + r"\!" + self.bracketed(inside), POW)

    def loop(self, kind: str, body: Text, ranges: Sequence[Text], where: Text | None) -> Text:
        sign = {"any": r"\bigvee"}.get(kind, "\\" + kind)
        limits = [part.text for part in ranges]
        if where:
            limits[-1] = limits[-1].replace("}^{", rf",\ {where.text}}}^{{", 1)
        return Text("".join([f"{sign}{part} " for part in limits]) + self.tight(body, BIG), BIG)

    def span(self, letter: str, first: Node, end: Node) -> Text:
        last = (
            end - 1 if end.dtype == g.INT else apply(end.op, *[g.to_int(a) - 1 for a in end.args])
        )
        top = self.write(end if end is ENDLESS else last).text
        return Text(f"_{{{letter}={self.write(first).text}}}^{{{top}}}")

    def cases(self, branches: Sequence[tuple[Text, Text]], otherwise: Text) -> Text:
        rows = [rf"{value.text} & \text{{if }} {where.text}" for value, where in branches]
        rows.append(rf"{otherwise.text} & \text{{otherwise}}")
        return Text(r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}", ADD - 1)

    def guarded(self, top: list[Text], bottom: list[Text], condition: Text) -> Text:
        indicator = Text(rf"\mathbf{{1}}_{{{condition.text}}}", POW)
        value = [self.fraction(top, bottom)] if top or bottom else []
        is_open = bool(value) and value[0].binding == BIG
        return self._product([indicator, *value] if is_open else [*value, indicator])

    def by_sympy(self, expression: sp.Basic) -> str:
        text = str(sp.latex(expression))
        return re.sub(r"\be\b", lambda _: self._euler, text) if expression.is_number else text

    def verbatim(self, text: str) -> str:
        return latex_text(text)

    def derivative(self, of: str, by: Sequence[str]) -> str:
        order = f"^{{{len(by)}}}" if len(by) > 1 else ""
        below = r"\,".join([rf"\partial {name}" for name in by])
        if len(by) > 1 and len(set(by)) == 1:
            below = rf"\partial {{{by[0]}}}{order}"
        return rf"\frac{{\partial{order} {of}}}{{{below}}}" if by else of

    def rows(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        rows: list[str] = []
        for condition, terms in cases:
            if condition:
                minus, value = self.grouped(terms)
                terms = [(minus, self.guarded([value] * (value.text != "1"), [], condition))]
            rows += self.wrapped(terms, 240, first=not rows)
        return [(row, "") for row in rows]

    @staticmethod
    def page(results: Sequence[Any], definitions: Sequence[Any], notes: Sequence[str]) -> str:
        lines = []
        for k, (left, rows) in enumerate([*results, *definitions]):
            margin = r"\text{where}\quad " if k == len(results) else ""
            lines.append(f"{margin}{left} &= {rows[0][0]}")
            lines += [rf"&\quad {text}" for text, _ in rows[1:]]
        lines += [f"&{note}" for note in notes]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


_SPACED = (r"\left", r"\sum", r"\prod", r"\log", r"\exp", r"\sin", r"\cos", r"\tan")
_AROUND = {
    "inv": r"\left(@^{-1}\right)",
    "sqrt": r"\sqrt{@}",
    "abs": r"\left|@\right|",
    "floor": r"\left\lfloor @\right\rfloor",
}
