"""The lines of a formula in matrix notation. They are evaluated before they are believed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.algebra.atoms import TensorAlgebra, long_axes
from symgrad.algebra.bounds import decided, nonempty
from symgrad.algebra.from_graph import PolynomialReader, without_tests_for_infinity
from symgrad.algebra.polynomials import BeyondAlgebraError, start_afresh
from symgrad.base.assumptions import Assumption
from symgrad.graph import Node, Op
from symgrad.show.expression import index_names
from symgrad.show.formula import Head, Line
from symgrad.show.latex import Latex
from symgrad.show.matrix import forms as m
from symgrad.show.matrix.evaluation import agrees
from symgrad.show.matrix.forms import Form
from symgrad.show.matrix.latex import MatrixLatex
from symgrad.show.matrix.text import MatrixNotation, MatrixText
from symgrad.show.matrix.writer import MatrixWriter
from symgrad.show.notation import Notation, Text
from symgrad.show.unfolding import unfold


class Paper(NamedTuple):
    """What there is to know besides the results."""

    #: Of each input.
    names: Mapping[Node, str]
    facts: Mapping[Node, Assumption]
    #: The values that the user wrote, and the names that some values have in the user's code.
    forward: Sequence[Node] = ()
    variables: Sequence[tuple[str, Node]] = ()
    #: In LaTeX, such as ("bar", "x") for the name of an adjoint.
    accents: Mapping[str, tuple[str, str]] = {}


def matrix_sheet(roots: Sequence[Node], heads: Sequence[Head], paper: Paper) -> MatrixSheet | None:
    """None if there is no matrix notation for all of it."""
    try:
        sheet = MatrixSheet(roots, heads, paper)
        return sheet if sheet.is_right() else None
    except (BeyondAlgebraError, RecursionError):
        return None


class MatrixSheet:
    def __init__(self, roots: Sequence[Node], heads: Sequence[Head], paper: Paper) -> None:
        self.heads, self.paper = heads, paper
        if any(node.op is Op.SCAN for node in g.walk(roots)):
            raise BeyondAlgebraError
        self.roots = self._shown(roots)
        order = g.walk(self.roots)
        self.batch = _batch([node for node in order if node.op is Op.INPUT])
        start_afresh()
        algebra = TensorAlgebra(paper.facts)
        reader, writer = PolynomialReader(algebra), MatrixWriter(algebra, self.batch)
        given = [(node.label, node) for node in order if node.op is Op.NAME]
        # The first to be read sets the sign of a bracket, or of the argument of a sigmoid.
        slopes = [n for n in order if n.op == "sigmoid" and n.args[0].op is not Op.NEG]
        values: list[tuple[str | None, Node]] = [*given, *paper.variables]
        values += [(None, node) for node in paper.forward]
        for label, node in values:
            try:
                [node] = self._shown([node])
                value = reader.read(node)
            except BeyondAlgebraError:
                continue
            if label and node.dtype == g.REAL:
                writer.name(label, value, g.axes(node.shape))
        writer.end_forward_pass(list(map(reader.read, slopes)))
        self.results = [writer.array(reader.read(root), root.shape) for root in self.roots]
        #: The operands of each routine that is shown by its name.
        self.calls: dict[Node, list[Form]] = {}
        while results := [
            node
            for node in self._leaves()
            if node.op is Op.RESULT and node.args[0] not in self.calls
        ]:
            call = results[0].args[0]
            if call.site.routine.display == "hidden":
                raise BeyondAlgebraError
            self.calls[call] = [
                writer.array(reader.read(a), a.shape) for a in call.args[call.site.rank :]
            ]
        if any(form.op == "entry" for form in m.forms_in(itertools.chain(*self.calls.values()))):
            raise BeyondAlgebraError
        self.results = _with_shared_products(self.results)
        self._give_names()

    def _shown(self, roots: Sequence[Node]) -> list[Node]:
        unfolded, recurrences, _ = unfold(roots)
        if recurrences:
            raise BeyondAlgebraError
        return decided(
            without_tests_for_infinity(g.transform(unfolded, _as_meant)), nonempty(self.paper.names)
        )

    def _tops(self) -> list[Form]:
        return [*self.results, *itertools.chain(*self.calls.values())]

    def _leaves(self) -> list[Node]:
        return [form.attr[0] for form in m.forms_in(self._tops()) if form.op == "symbol"]

    def _give_names(self) -> None:
        """A line for each of the user's names and for what is repeated."""
        order = m.forms_in(self._tops())
        first: dict[Form, Form] = {}
        for form in order:
            is_matrix = len([n for n in form.shape if n not in self.batch]) > 1 and form.op != "T"
            first[form] = first.get(m.transposed(form), form) if is_matrix else form
        uses = dict.fromkeys(order, 0)
        for form in self._tops():
            uses[first[form]] += 1
        own: list[Form] = []
        for form in reversed(order):
            count, size, is_kept = uses[form], m.cost(form), form.op == "name"
            if not is_kept:
                is_whole = form.op not in ("spread", "T", "entry") and not _has_entries(form)
                is_whole &= not _is_count(form)
                size += 2 * (form.op == "softmax" or form.attr == "sigmoid")
                is_long = (size > 2.35 or count > 2) and (count - 1) * (size - 1) > 1.35
                is_long &= form.op not in ("inv", "eye") or size > 2.35
                is_kept = is_whole and is_long and not m.is_negative(form)
            if is_kept and count:
                ways = (
                    [form, m.transposed(form)]
                    if len(form.shape) > 1 and form.op != "name"
                    else [form]
                )
                own.append(min([way for way in ways if way in uses], key=m.turns))
            for arg in form.args:
                uses[first[arg]] += 1 if is_kept and count else count
        self.names: dict[Any, str] = dict(self.paper.names)
        in_use = {*self.names.values(), *(size.size_name for size in g.sizes_in(list(self.names)))}
        in_use |= {head.of.name for head in self.heads}
        leaves = [node for node in dict.fromkeys(self._leaves()) if node.op is not Op.INPUT]
        keys: list[Any] = [*leaves, *own[::-1]]
        for key in sorted(keys, key=lambda key: key.op != "name"):
            self.names[key] = next(name for name in _candidates(key) if name not in in_use)
            in_use.add(self.names[key])
        self.letters = list(itertools.islice((n for n in index_names() if n not in in_use), 32))
        self.order: list[Any] = []
        for form in self.results:
            self._put_in_order(form)

    def _put_in_order(self, root: Form) -> None:
        """Each line after those that it uses."""
        for form in m.forms_in([root]):
            key: Any = form.attr[0] if form.op == "symbol" else form
            key = m.transposed(form) if key not in self.names and len(form.shape) > 1 else key
            if key in self.names and key not in self.paper.names and key not in self.order:
                for operand in self.calls[key.args[0]] if key.op is Op.RESULT else ():
                    self._put_in_order(operand)
                self.order.append(key)

    def is_right(self) -> bool:
        """Whether the text gives the graph's numbers. No name of the user's is evaluated."""
        sizes = g.sizes_in(list(self.paper.names))
        names = {key: f"v{k}" for k, key in enumerate([*self.names, *sizes])}
        text = MatrixText(names, [f"i{k}" for k in range(32)], self.batch)
        lines = [(names[key], text.value(key).text) for key in self.order if isinstance(key, Form)]
        operands = [arg for call in self.calls for arg in call.args[call.site.rank :]]
        pairs = [
            (root, text.write(f).text) for root, f in zip([*self.roots, *operands], self._tops())
        ]
        words = {*self.names.values(), *(size.size_name for size in sizes)}
        if any(f"{word}(" in own for word in words for _, own in [*lines, *pairs] if len(word) > 2):
            return False
        leaves = {key: name for key, name in names.items() if isinstance(key, Node)}
        order = m.forms_in(self._tops())
        shapes = {form.shape for form in order}
        for first, *rest in [form.args for form in order if form.op == "matmul" and form.shape[1:]]:
            shapes |= {(*first.shape[:-1], factor.shape[-1]) for factor in rest}
        return agrees(leaves, self.paper.facts, lines, pairs, shapes)

    def lines(self, kind: type[Notation]) -> tuple[list[Line], list[Line]]:
        """Those of the results, and those of the named values."""
        own = MatrixLatex if kind is Latex else MatrixText
        notation: MatrixNotation = own(self.names, self.letters, self.batch)
        if isinstance(notation, MatrixLatex):
            notation.accents = dict(self.paper.accents)
        results = [
            Line(self._left(notation, head, root, form), _rows(notation, form, root))
            for head, root, form in zip(self.heads, self.roots, self.results)
        ]
        return results, [
            Line(notation.symbol(k).text, self._right(notation, k)) for k in self.order
        ]

    def _left(self, notation: MatrixNotation, head: Head, root: Node, form: Form) -> str:
        letters, shape = iter(self.letters), list(root.shape)
        labels = []
        for label in (head.of, *head.by):
            own, shape = shape[: label.rank], shape[label.rank :]
            at = (
                [next(letters) for _ in long_axes(own)]
                if len(form.shape) < len(long_axes(root.shape))
                else []
            )
            if isinstance(notation, MatrixLatex) and label.name in notation.accents:
                labels.append(notation.spelled(label.name).text + f"_{{{''.join(at)}}}" * bool(at))
            else:
                labels.append(notation.scalars.symbol(label.name, at))
        is_hessian = [label.rank for label in (head.of, *head.by)] == [0, 1, 1]
        if isinstance(notation, MatrixLatex) and is_hessian:
            labels[2] += r"^{\top}"
        return notation.scalars.derivative(labels[0], labels[1:])

    def _right(self, notation: MatrixNotation, key: Any) -> list[tuple[str, str]]:
        scalars = notation.scalars
        if isinstance(key, Form):
            return _rows(
                notation, key.args[0] if key.op == "name" else key, is_named=key.op != "name"
            )
        if key.op is Op.DATA:
            values = np.array2string(key.table.values, separator=", ", threshold=24, edgeitems=2)
            return [(scalars.verbatim(" ".join(values.split())), "")]
        call = key.args[0]
        text = scalars.applied(
            call.site.routine.label, list(map(notation.write, self.calls[call]))
        ).text
        return [(text + scalars.verbatim(f"[{key.number}]") * (len(g.result_types(call)) > 1), "")]


def _rows(
    notation: MatrixNotation, form: Form, root: Node | None = None, is_named: bool = False
) -> list[tuple[str, str]]:
    """A long sum takes several."""
    is_text = isinstance(notation, MatrixText)
    text = notation.value(form) if is_named else notation.write(form)
    if is_text and root and (len(root.shape), len(form.shape)) == (2, 1):
        index = ":, None" if long_axes(root.shape) == [0] else "None, :"
        return [(f"{notation.tight(text, Text('').binding)}[{index}]", "")]
    if form.op != "add" or (form in notation.names and not is_named):
        return [(text.text, "")]
    terms = notation.signed(form.args, form)
    return [(row, "") for row in notation.scalars.wrapped(terms, 88 if is_text else 320)]


def _with_shared_products(roots: Sequence[Form]) -> list[Form]:
    """`a*b*c` holds `a*b` as one factor, if that is used by itself too."""
    order = m.forms_in(roots)
    uses = [arg for form in order for arg in form.args]
    shared = [f for f in order if f.op == "times" and f.attr == (1, (1, 1)) and uses.count(f) > 1]
    new: dict[Form, Form] = {}
    for form in order:
        args, attr = [new[arg] for arg in form.args], form.attr
        for part in shared if form.op == "times" and form.shape else ():
            powers = list(zip(args, attr[1]))
            if len(args) > 2 and part.shape and all((new.get(a), 1) in powers for a in part.args):
                rest = [power for power in powers if power[0] not in map(new.get, part.args)]
                whole = m.form("times", map(new.__getitem__, part.args), part.attr, part.shape)
                args, attr = [whole, *[a for a, _ in rest]], (attr[0], (1, *[e for _, e in rest]))
        new[form] = m.form(form.op, args, attr, form.shape)
    return [new[root] for root in roots]


def _as_meant(node: Node) -> Node:
    """Without `stop_gradient`, and with `eye(3)` or `sqrt(2)` for what NumPy made of it."""
    if node.op is Op.STOP:
        return node.args[0]
    if node.op is Op.DATA and node.dtype == g.REAL:
        values = node.table.values
        first = g.real(float(values.flat[0]))
        if (values == first.value).all():
            return g.build(node.shape, first)
        if node.shape == node.shape[:1] * 2 and (values == first.value * np.eye(len(values))).all():
            return g.tabulate(node.shape, lambda i, j: g.select(g.equal(i, j), first, g.ZERO))
    if node.op is not Op.CONST or node.dtype != g.REAL or node.exact is not None:
        return node
    value = node.value
    if len(repr(value)) < 15 or not 1e-3 < abs(value) < 1e3:
        return node
    for power, pi in ((1, 0), (1, 1), (1, -1), (2, 0), (2, 1), (2, -1)):
        rest = abs(value) ** power / math.pi**pi
        ratio = Fraction(rest).limit_denominator(200)
        if abs(ratio - rest) < 1e-15 * rest and ratio.numerator < 1000:
            exact = (sp.Rational(ratio) * sp.pi**pi) ** sp.Rational(1, power)
            return g.real(exact if value > 0 else -exact)
    return node


def _has_entries(form: Form) -> bool:
    return any(own.op == "entry" for own in m.forms_in([form], lambda own: not own.shape))


def _is_count(form: Form) -> bool:
    """Such as `n - 1`, which a name would only hide."""
    ops = {own.op for own in form.args if not own.args}
    return form.op == "add" and ops == {"size", "times"} and len(form.args) == 2


def _batch(inputs: Sequence[Node]) -> list[Node]:
    """The lengths of the axes that lead matrices, if no matrix has such a side."""
    shapes = [[node.shape[k] for k in long_axes(node.shape)] for node in inputs]
    batch = max([shape[:-2] for shape in shapes], key=len, default=[])
    sides = {length for shape in shapes if len(shape) > 2 for length in shape[-2:]}
    if len({*batch}) < len(batch) or not sides.isdisjoint(batch):
        raise BeyondAlgebraError
    return batch


def _candidates(key: Any) -> Iterator[str]:
    if key.op == "name":
        stem = key.attr[0]
        return itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
    is_probability = key.op == "softmax" or (key.op == "call" and key.attr == "sigmoid")
    letters = (
        "cab" if key.op is Op.DATA else "pq" if is_probability else "uvgzr" if key.shape else "scab"
    )
    letters = letters.upper() if len(key.shape) > 1 and key.op is not Op.DATA else letters
    return itertools.chain(letters, (f"{letters[0]}{k}" for k in itertools.count(1)))
