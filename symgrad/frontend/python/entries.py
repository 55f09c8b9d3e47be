"""The entries of a list as arrays: one for each leaf of its items, and a mask of those present.

An entry is an item, `Rows` of many, or `Some` of either.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import carries
from symgrad.frontend.python.carries import Form
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    NUMBERS,
    PLAIN,
    Rows,
    Some,
    Spot,
    part_of,
    table_of,
    traits_of,
    widened,
)
from symgrad.graph import Node, Op


class _Labels(NamedTuple):
    """In place of a `Maker`, for the rows of a choice: they are the conditions of its options."""

    r: Reading
    form: Form
    site: Spot
    keys: tuple[Any, ...] = ()

    def __call__(self, parts: Sequence[Any]) -> Any:
        return carries.value_of(self.r, map(self.r.node, parts), self.form, self.site)


def common_form(entries: Sequence[Any], is_new: Callable[[Any], bool]) -> Form | None:
    """That of every item. None if there is none that arrays can hold."""
    parts = map(part_of, entries)
    forms = [_of_rows(x) if type(x) is Rows else carries.form_of(x, is_new) for x in parts]
    form = functools.reduce(carries.joined, forms) if forms else None  # type: ignore[arg-type]
    form = form and _with_choices(form)
    own = leaves(form) if form else []
    return form if own and all(x[0] in ("number", "array") for x in own) else None


def _of_rows(rows: Rows) -> Form:
    if type(rows.kind) is _Labels:
        return rows.kind.form
    if rows.columns:
        return "items", rows.kind, tuple(map(_of_rows, rows.columns))
    array = "array", rows.array.shape[1:], rows.array.dtype, traits_of(rows.array)
    if rows.kind and rows.array.ndim == 1:
        return "number", rows.kind, traits_of(rows.array)
    return ("rows", rows.kind, array, rows.is_held) if rows.kind else array


def _with_choices(form: Form) -> Form:
    if form[0] == "items" and form[2]:
        return "items", form[1], tuple(map(_with_choices, form[2]))
    return ("choice", (form,)) if carries.is_label(form) else form


def leaves(form: Form) -> list[Form]:
    """The form of each node of an item."""
    if form[0] == "choice" and all(map(carries.is_label, form[1])):
        return [("number", bool, PLAIN)] * len(form[1])
    if form[0] == "items" and form[2]:
        return [x for own in form[2] for x in leaves(own)]
    return [form[2] if form[0] == "rows" else form]


def packed(r: Reading, entries: Sequence[Any], form: Form) -> tuple[list[Node], Node]:
    """The array of each leaf, with zeros for what is absent; and the mask."""
    pieces: list[list[Node]] = []
    for is_rows, run in itertools.groupby(entries, lambda x: type(part_of(x)) is Rows):
        if not is_rows:
            pieces.append(_stacked(r, list(run), form))
        for x in run if is_rows else ():
            columns = _columns(r, part_of(x), form)
            mask = x.mask if type(x) is Some else g.build(columns[0].shape[:1], g.TRUE)
            pieces.append([*columns, mask])
    *columns, mask = [_concatenated(own) for own in zip(*pieces)]
    if Some in map(type, entries):
        here = g.element(mask)
        columns = [g.build(x.shape, g.select(here, g.element(x), g.zero(x.dtype))) for x in columns]
    return columns, mask


def _stacked(r: Reading, items: Sequence[Any], form: Form) -> list[Node]:
    mask = g.stack([x.mask if type(x) is Some else g.TRUE for x in items])
    if len(items) > 8 and all(isinstance(x, NUMBERS) for x in items):
        return [table_of(np.array(items, form[1])), mask]
    return [*map(g.stack, zip(*[carries.nodes_of(r, part_of(x), form) for x in items])), mask]


def _columns(r: Reading, rows: Rows, form: Form) -> list[Node]:
    if form[0] == "items":
        return [x for pair in zip(rows.columns, form[2]) for x in _columns(r, *pair)]
    if form[0] == "choice":
        own, never = rows.kind.form[1], g.build(rows.array.shape[:1], g.FALSE)
        return [r.node(rows.arrays[own.index(x)]) if x in own else never for x in form[1]]
    return [widened(rows.array, r.untied_contents(rows.array), leaves(form)[0][-2])]


def _concatenated(pieces: Sequence[Node]) -> Node:
    return np.concatenate(list(map(Array, pieces)))._node if pieces[1:] else pieces[0]  # type: ignore[attr-defined]


def rows_of(r: Reading, nodes: Iterator[Node], form: Form, site: Spot) -> Rows:
    """Many items of one form, from an array for each of its leaves."""
    if form[0] in ("items", "choice"):
        is_record = form[0] == "items"
        columns = [rows_of(r, nodes, x, site) for x in (form[2] if is_record else leaves(form))]
        kind = form[1] if is_record else _Labels(r, form, site)
        return Rows(columns[0].array, kind, columns, site)
    like, traits = leaves(form)[0][-2:]
    traits.tie("a list")
    array = r.heap.array(next(nodes), like, traits._replace(leading=None))
    kind = None if form[0] == "array" else form[1]
    return Rows(array, kind, site=site, is_held=form[0] == "rows" and form[3])


def entry_of(
    r: Reading, columns: Sequence[Node], mask: Node | None, form: Form, site: Spot
) -> list[Any]:
    """The one entry for these items, or none. A mask that no input decides is applied at once."""
    if mask is not None and not any(x.op in (Op.INPUT, Op.SIZE) for x in g.walk([mask])):
        at, mask = np.flatnonzero(r.value(mask)), None
        if not at.size:
            return []
        columns = [Array(x)[at]._node for x in columns]
    rows = rows_of(r, iter(columns), form, site)
    return [rows if mask is None else Some(rows, mask, site)]


def roots_in(entries: Sequence[Any], form: Form) -> list[Any]:
    """Those of the arrays that are in the items, and can be written to."""
    roots = []
    for x in map(part_of, entries):
        if type(x) is not Rows:
            roots += carries.roots_in(x, form)
        elif x.columns:
            roots += roots_in(x.columns, form)
        elif x.is_held or not x.kind:
            roots.append(root_of(x.array))
    return roots
