"""A formula as text that reads like Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.show.notation import MUL, OR, POW, Case, Notation, Text
from symgrad.show.spelling import printable
from symgrad.show.whiles import ENDLESS


class PlainText(Notation):
    WORDS = {  # noqa: RUF012
        **{word: f" {word} " for word in ("and", "or", "<", "<=", ">", ">=", "==", "!=")},
        **{"not": "not ", "True": "True", "False": "False", "entry": "[@]"},
    }

    def symbol(self, name: str, indices: Sequence[str] = ()) -> str:
        return printable(name) + (f"[{', '.join(indices)}]" if indices else "")

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def fraction(self, top: list[Text], bottom: list[Text]) -> Text:
        if len(top) < 2 and not bottom:
            return top[0] if top else Text("1")
        text = "*".join([self.tight(part, MUL) for part in top]) or "1"
        below = "/" + self.tight(self.fraction(bottom, []), MUL + 1) if bottom else ""
        return Text(text + below, MUL)

    def raised(self, base: Text, exponent: Text) -> Text:
        return Text(f"{self.tight(base, POW + 1)}**{self.tight(exponent, POW + 1)}", POW)

    def applied(self, name: str, args: Sequence[Text]) -> Text:
        return Text(f"{printable(name)}({', '.join([arg.text for arg in args])})")

    def loop(self, kind: str, body: Text, ranges: Sequence[Text], where: Text | None) -> Text:
        clauses = [
            body.text,
            *[part.text for part in ranges],
            *(["if", self.tight(where, OR)] if where else []),
        ]
        kind = "next" if kind == "min" and "count(" in ranges[0].text else kind
        return Text(f"{kind}({' '.join(clauses)})")

    def span(self, letter: str, first: Node, end: Node) -> Text:
        start = "" if g.is_value(first, 0) else self.write(first).text + ", "
        if end is ENDLESS:
            return Text(f"for {letter} in count({start.removesuffix(', ')})")
        return Text(f"for {letter} in range({start}{self.write(end).text})")

    def cases(self, branches: Sequence[tuple[Text, Text]], otherwise: Text) -> Text:
        text = "".join([f"{self.tight(v, OR)} if {self.tight(c, OR)} else " for v, c in branches])
        return Text(text + otherwise.text, 0)

    def guarded(self, top: list[Text], bottom: list[Text], condition: Text) -> Text:
        return super().guarded(top, bottom, condition) if top or bottom else condition

    def by_sympy(self, expression: sp.Basic) -> str:
        return {"oo": "inf", "E": "exp(1)"}.get(text := sp.sstr(expression), text)

    def case_rows(
        self, branches: Sequence[tuple[Text, Text]], otherwise: Text
    ) -> list[tuple[str, str]]:
        rows = [
            ("  " * bool(k) + self.tight(value, OR), f"{'else ' * bool(k)}if {where.text}")
            for k, (value, where) in enumerate(branches)
        ]
        return [*rows, ("  " + otherwise.text, "otherwise")]

    def verbatim(self, text: str) -> str:
        return text

    def derivative(self, of: str, by: Sequence[str]) -> str:
        order = len(by) if len(by) > 1 else ""
        below = " ".join([f"d{name}" for name in by])
        return f"d{order}{of}/{f'({below})' if order else below}" if by else of

    def rows(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        rows = []
        for k, (condition, terms) in enumerate(cases):
            texts = self.wrapped(terms, 80, first=not k)
            # The condition is for all the terms.
            if condition and len(terms) > 1 and len(cases) + len(texts) > 2:
                minus, whole = self.grouped(terms)
                texts = self.wrapped([(minus, Text(self.bracketed(whole.text)))], 80, not k)
            note = f"if {condition.text}{', else 0' * (len(cases) == 1)}" if condition else ""
            rows += [(text, "") for text in texts[:-1]] + [(texts[-1], note)]
        return rows

    @staticmethod
    def page(results: Sequence[Any], definitions: Sequence[Any], notes: Sequence[str]) -> str:
        lines = []
        for k, (left, rows) in enumerate([*results, *definitions]):
            margin = "" if k < len(results) else "where " if k == len(results) else " " * 6
            starts = [f"{margin}{left} = ", *[" " * len(f"{margin}{left} ")] * (len(rows) - 1)]
            texts = [start + text for start, (text, _) in zip(starts, rows)]
            width = max([len(text) for text, (_, note) in zip(texts, rows) if note], default=0)
            lines += [f"{t:{width}}   {note}" if note else t for t, (_, note) in zip(texts, rows)]
        return "\n".join([*lines, *notes])
