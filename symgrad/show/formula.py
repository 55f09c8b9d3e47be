"""The closed form of a Function for all sizes, line by line."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from symgrad import graph as g
from symgrad.base.assumptions import Assumption, by_word, in_words
from symgrad.graph import Node, Op
from symgrad.show.expression import index_names
from symgrad.show.integers import extremum, without_wrapping
from symgrad.show.latex import Latex
from symgrad.show.naming import Hint, case_indices, instances, readable
from symgrad.show.notation import Case, Notation
from symgrad.show.ranges import extents_in, without_empty_cases
from symgrad.show.spelling import latex_name, printable
from symgrad.show.terms import Summand, is_banded, product, summands
from symgrad.show.text import PlainText
from symgrad.show.unfolding import is_inline, rows_of, unfold


class Label(NamedTuple):
    """A name that takes `rank` of a result's indices, or that has a name for each entry."""

    name: str
    rank: int
    entries: Any = None


class Head(NamedTuple):
    """The left side of a result: a value, or its derivative by each of `by`."""

    of: Label
    by: tuple[Label, ...] = ()


class Line(NamedTuple):
    """`left = rows[0] rows[1] ...`, where each row has a condition or "" beside it."""

    left: str
    rows: list[tuple[str, str]]


class Lined(Protocol):
    def lines(self, kind: type[Notation]) -> tuple[list[Line], list[Line]]: ...


class Formula:
    """A closed form. It prints as text, renders in a notebook, and has `latex()`."""

    __slots__ = ("_assumed", "_notes", "_sheet", "_text")

    def __init__(
        self, sheet: Lined, notes: Sequence[str] = (), inputs: Iterable[tuple[str, Assumption]] = ()
    ) -> None:
        """`inputs` has the assumptions that the sheet was simplified by."""
        self._sheet, self._notes, self._assumed = sheet, notes, by_word(inputs)
        last = [printable("for " + " and ".join(in_words(self._assumed)))] if self._assumed else []
        self._text = PlainText.page(*sheet.lines(PlainText), [*notes, *last])

    def latex(self) -> str:
        r"""An `aligned` environment, for math mode with amsmath.

        >>> import symgrad as sg
        >>> print(sg.trace(lambda x: x**3).grad().formula().latex())
        \begin{aligned}
        \frac{\partial f}{\partial x} &= 3\,x^{2}
        \end{aligned}
        """
        notes = [rf"\text{{{note}}}" for note in self._notes]
        parts = [
            rf"\text{{{' and' if k else 'for'} {word} }}" + ", ".join(map(latex_name, names))
            for k, (word, names) in enumerate(self._assumed.items())
        ]
        return Latex.page(*self._sheet.lines(Latex), notes + ["".join(parts)] * bool(parts))

    def __repr__(self) -> str:
        return self._text

    def _repr_latex_(self) -> str | None:
        # A browser takes minutes over thousands of equations.
        return rf"$\displaystyle {self.latex()}$" if len(self._text) < 20_000 else None


class Sheet:
    """The results and what they are written in terms of. `names` has those of the inputs."""

    def __init__(
        self, roots: Sequence[Node], heads: Sequence[Head], names: Mapping[Node, str]
    ) -> None:
        inputs = list(names)
        roots, recurrences, counts = unfold(roots)
        steps = [part for own in recurrences for part in (own.first, own.steps)]
        steps += counts.values()
        histories = [own.history for own in recurrences]
        nodes = without_wrapping([*roots, *steps, *histories, *inputs])
        nodes = without_empty_cases(nodes, extents_in(nodes))
        count = len(roots) + len(steps)
        self.names = dict(zip(nodes[count + len(histories) :], names.values()))
        self.places = _places(list(self.names))
        shown = readable(nodes[:count], self.places)
        for k, own in enumerate(recurrences):
            shown = _through_history(shown, len(roots) + 2 * k + 1, nodes[count + k], own.reverse)
        self.results = list(zip(heads, shown))
        #: For each size that is a number of steps, the line that it is named after.
        self.counts = dict(zip(counts, shown[count - len(counts) :]))
        self.recurrences = {
            history: own._replace(first=first, steps=step)
            for history, own, first, step in zip(
                nodes[count:], recurrences, shown[len(roots) :: 2], shown[len(roots) + 1 :: 2]
            )
        }
        self.order = self._needed([root for _, root in self.results])
        self.in_use = {*names.values(), *(size.size_name for size in g.sizes_in(nodes))}
        self.in_use |= {head.of.name for head in heads}
        self._give_names()
        self.names |= {size: self.names.get(own, "N") for size, own in self.counts.items()}
        self.letters = [*itertools.islice((n for n in index_names() if n not in self.in_use), 99)]

    def _needed(self, roots: list[Node]) -> list[Node]:
        """What has a line of its own, each after those that it uses, as far as can be."""
        order: dict[Node, None] = {}
        while roots:
            found = g.walk(roots, done=order)
            order = dict.fromkeys(found) | order
            used = [self.recurrences[node] for node in found if node in self.recurrences]
            roots = [part for own in used for part in (own.first, own.steps)]
            roots += [self.counts[node] for node in found if node in self.counts]
        lines = [n for n in order if n.op in (Op.NAME, Op.RESULT, Op.DATA) or n in self.recurrences]
        last = set(self.counts.values())
        return sorted([node for node in lines if not is_inline(node)], key=last.__contains__)

    def _give_names(self) -> None:
        def claim(node: Node, candidates: Iterator[str]) -> None:
            self.names[node] = next(name for name in candidates if name not in self.in_use)
            self.in_use.add(self.names[node])

        def numbered(stem: str, first: int = 1) -> Iterator[str]:
            return (f"{stem}{k}" for k in itertools.count(first))

        ours: dict[str, list[Node]] = {}
        for node in self.order:
            if node.op is Op.NAME and not isinstance(node.label, Hint):
                claim(node, itertools.chain([node.label], numbered(f"{node.label}_", 2)))
            else:
                hint = {Op.DATA: "c", Op.INPUT: "s", Op.RESULT: ""}.get(node.op)
                ours.setdefault(node.label.letter if hint is None else hint, []).append(node)
        for letter, nodes in sorted(ours.items(), reverse=True):
            letters = {"": "uvwqr", "s": "sh", "c": "ca", "z": "za", "p": "pq"}[letter]
            few = len(nodes) <= (1 if letter else 3)
            candidates = itertools.chain(letters if few else "", numbered(letters[0]))
            for node in nodes:
                claim(node, candidates)

    def letter(self, index: Node, used: Sequence[str]) -> str:
        """An axis keeps its letter from line to line, if that is free."""
        return next(x for x in self.letters[self.places.get(g.extent(index), 0) :] if x not in used)

    def lines(self, kind: type[Notation]) -> tuple[list[Line], list[Line]]:
        """Those of the results, and those of the named values."""
        notation = kind(self.names, self.letter)
        results = [line for head, root in self.results for line in _lines(notation, head, root)]
        return results, [line for node in self.order for line in self._defining(notation, node)]

    def _defining(self, notation: Notation, node: Node) -> list[Line]:
        name = self.names[node]
        if node.op is Op.NAME:
            return _lines(notation, Head(Label(name, len(node.shape))), node.args[0])
        if node.op is Op.DATA:
            values = np.array2string(node.table.values, separator=", ", threshold=24, edgeitems=2)
            return [
                Line(notation.symbol(name), [(notation.verbatim(" ".join(values.split())), "")])
            ]
        if node.op is Op.RESULT:
            call = node.args[0]
            operands = [notation.write(arg) for arg in call.args[call.site.rank :]]
            value = notation.applied(call.site.routine.label, operands).text
            if len(g.result_types(call)) > 1:
                value += notation.verbatim(f"[{node.attr}]")
            return [Line(notation.symbol(name), [(value, "")])]
        _, first, steps, reverse = self.recurrences[node]
        head, length = Head(Label(name, len(node.shape))), steps.shape[0]
        time = next(x for x in ("t", "tau", *self.letters[::-1]) if x not in self.in_use)
        return [
            *_lines(notation, head, first, [length if reverse else g.integer(0)]),
            *_lines(notation, head, steps, time=(time, int(not reverse))),
        ]


def _through_history(shown: list[Node], k: int, history: Node, reverse: bool) -> list[Node]:
    """If the steps of a recurrence have got a name, the next row of its history will do for it."""
    name = shown[k]
    if name.op is not Op.NAME or not isinstance(name.label, Hint):
        return shown
    following = rows_of(history, name.shape[0], int(not reverse))
    roots = g.replace([*shown[:k], name.args[0], *shown[k + 1 :]], {name: following})
    return g.transform(roots, g.peek)


def _places(inputs: Sequence[Node]) -> dict[Node, int]:
    """Which of i, j and k goes with each length. That of the rows of a data matrix gets i."""
    seen: dict[Node, list[int]] = {}
    for node in sorted(inputs, key=lambda node: -len(node.shape)):
        for axis, length in enumerate(node.shape):
            if g.fixed(length) != 1 and (len(node.shape) > 1 or length not in seen):
                seen.setdefault(length, []).append(axis if len(node.shape) > 1 else 9)
    order = sorted(seen, key=lambda length: sum(seen[length]) / len(seen[length]))
    return {length: min(place, 2) for place, length in enumerate(order)}


def _lines(
    notation: Notation,
    head: Head,
    array: Node,
    before: Sequence[Node] = (),
    time: tuple[str, int] | None = None,
) -> list[Line]:
    """An array's lines. `time` gives its first axis a letter, and an offset on the left."""
    axes = g.axes(array.shape)
    body = array.args[0] if array.op is Op.BUILD else g.element(array)
    listed, start = case_indices(axes, body), -len(before)
    for label in (head.of, *head.by):
        listed += axes[start : start + label.rank] if label.entries is not None else ()
        start += label.rank
    split = [i for i in axes if i in listed and i.op is Op.INDEX]
    notation.scope.clear()
    for k, index in enumerate(axes):
        if index.op is Op.INDEX and index not in split:
            notation.bind(index, time[0] if time and not k else None)
    lines = []
    places = itertools.product(*[map(g.integer, range(g.extent(i).literal)) for i in split])
    for place, value in zip(places, instances(split, body)):
        at = [*before, *[dict(zip(split, place)).get(i, i) for i in axes]]
        if time:
            at[0] += time[1]
        lines.append(Line(left_side(notation, head, at), _rows(notation, value)))
    return lines


def left_side(notation: Notation, head: Head, at: Sequence[Node]) -> str:
    labels = []
    for label in (head.of, *head.by):
        own, at = at[: label.rank], at[label.rank :]
        if label.entries is None:
            labels.append(notation.symbol(label.name, [notation.write(i).text for i in own]))
        else:
            labels.append(notation.symbol(label.entries[tuple([i.literal for i in own])]))
    return notation.derivative(labels[0], labels[1:])


def _rows(notation: Notation, value: Node) -> list[tuple[str, str]]:
    """A row for each range of the indices, and more where a sum is long."""
    if value.op is Op.SELECT and g.ZERO not in value.args[1:] and not extremum(value):
        return notation.case_rows(*notation.branches(value))
    terms = summands(value) if value.dtype == g.REAL else []
    # Conditions on data get rows too, if they are all that there is.
    is_piecewise = len(terms) > 1 and all(term.guard is not g.TRUE for term in terms)

    def has_row(term: Summand) -> bool:
        return is_piecewise or is_banded(term)

    if len(terms) < 2 and not any(map(has_row, terms)):
        return [(notation.write(value).text, "")]
    cases: list[Case] = []
    if everywhere := [product(term) for term in terms if not has_row(term)]:
        cases.append((None, notation.signed(g.add_all(everywhere))))
    banded = [
        (notation.condition(term.guard), notation.signed(product(term._replace(guard=g.TRUE))))
        for term in terms
        if has_row(term)
    ]
    cases += sorted(banded, key=lambda case: (len(case[0].text), case[0].text))
    return notation.rows(cases)
