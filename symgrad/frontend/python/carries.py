"""What a loop changes, as the nodes of a scan's carry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import choices
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.records import taken_apart
from symgrad.frontend.python.values import (
    MISSING,
    Conditional,
    Rows,
    Spot,
    dtype_for,
    is_complex_kind,
    is_number,
    joined_traits,
    kind_of,
    scalar,
    traits_of,
    untied,
    widened,
    wider,
)
from symgrad.frontend.python.windows import has_window
from symgrad.graph import Node

#: ("number", type, traits), ("array", shape, dtype, traits), ("items", maker, forms), ("unset",
#: form), ("rows", type, form, is_held), ("choice", forms), or ("same", object) for the rest, which
#: a step must leave as it is.
Form: TypeAlias = tuple[Any, ...]


class _Same:
    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and choices.are_same(other.thing, self.thing)


def form_of(value: Any, is_new: Callable[[Any], bool] = lambda _: True) -> Form:
    """A dict or an object counts by its parts only if it is new."""
    if value is MISSING or type(value) is Conditional:
        return "unset", None if value is MISSING else form_of(value.value, is_new)
    if type(value) is Choice and sum(not choices.is_label(x) for _, x in value.options) < 2:
        forms = [("choice", (form_of(x, is_new),)) for _, x in value.options]
        return functools.reduce(joined, forms)  # type: ignore[arg-type]
    if choices.is_label(value):
        return "same", _Same(value)
    if is_number(value) and not (type(value) is int and abs(value) >= 2**62):
        return "number", kind_of(value), traits_of(value)
    if is_numeric(value) and not has_window(value.shape):
        return "array", value.shape, value.dtype, traits_of(value)
    if type(value) is Rows and value.kind and not (value.columns or has_window(value.array.shape)):
        return "rows", value.kind, form_of(value.array), value.is_held
    found = taken_apart(value)
    if found and (found[0].keys is None or is_new(value)):
        inner = lambda part: part is not value and is_new(part)  # It may hold itself.
        return "items", found[0], tuple([form_of(part, inner) for part in found[1]])
    return "same", _Same(value)


def _parts(value: Any, forms: Sequence[Form]) -> Iterator[tuple[Any, Form]]:
    found = taken_apart(value)
    return zip(found[1] if found else [MISSING] * len(forms), forms)


def is_kept(thing: Any, form: Form) -> bool:
    """Whether the form has that very object."""
    inner = [x[1] if x[0] == "unset" and x[1] else x for x in leaves(form)]
    return any(("same", _Same(thing)) in _options(x) for x in inner)


def _options(form: Form) -> tuple[Form, ...]:
    return form[1] if form[0] == "choice" else (form,)


def is_label(form: Form) -> bool:
    return form[0] == "same" and choices.is_label(form[1].thing)


def _either(a: Form, b: Form) -> Form | None:
    """Any number of labels, and one form beside them."""
    options: list[Form] = []
    for new in (*_options(a), *_options(b)):
        if new[0] == "same" and type(new[1].thing) is Choice:
            return None
        if is_label(new):
            options += [new] * (new not in options)
        elif (k := next((k for k, x in enumerate(options) if not is_label(x)), None)) is None:
            options.append(new)
        elif both := joined(options[k], new):
            options[k] = both
        else:
            return None
    return "choice", tuple(options)


def _chosen(value: Any, form: Form) -> choices.Option:
    """The option that has this form, which is one of a choice's."""
    own = [] if value is MISSING else choices.options_of(value)
    if is_label(form):
        return g.any_of([t for t, x in own if choices.are_same(x, form[1].thing)]), form[1].thing
    found = [(t, x) for t, x in own if not choices.is_label(x)]
    return found[0] if found else (g.FALSE, MISSING)


def leaves(form: Form) -> list[Form]:
    return [x for own in form[2] for x in leaves(own)] if form[0] == "items" else [form]


def joined(a: Form | None, b: Form | None) -> Form | None:
    """A form that holds both. None if there is none."""
    if a is None or b is None:
        return None
    if "unset" in (a[0], b[0]):
        x, y = (own[1] if own[0] == "unset" else own for own in (a, b))
        inner = x or y if x is None or y is None else joined(x, y)
        return inner and ("unset", inner)
    if "choice" in (a[0], b[0]) or (is_label(a) and is_label(b) and a != b):
        return _either(a, b)
    if a[0] == b[0] == "number":
        return "number", wider(a[1], b[1]), joined_traits(a[1:], b[1:])
    if a[0] == b[0] == "array" and a[1] == b[1]:
        return "array", a[1], np.result_type(a[2], b[2]), joined_traits(a[2:], b[2:])
    if a[0] == b[0] == "items" and a[1] == b[1] and len(a[2]) == len(b[2]):
        parts = tuple(map(joined, a[2], b[2]))
        return None if None in parts else ("items", a[1], parts)
    if a[0] == b[0] == "rows" and a[3] == b[3] and (inner := joined(a[2], b[2])):
        return "rows", wider(a[1], b[1]), inner, a[3]
    return a if a[0] == b[0] == "same" and a == b else None


def nodes_of(r: Reading, value: Any, form: Form) -> list[Node]:
    """A value in a form that holds it. One that is not set is zeros."""
    match form:
        case "unset", inner:
            is_set = value.is_set if type(value) is Conditional else g.boolean(value is not MISSING)
            return [
                is_set,
                *nodes_of(r, value.value if type(value) is Conditional else value, inner),
            ]
        case "choice", forms:
            options = [(_chosen(value, own), own) for own in forms]
            return [x for (test, part), own in options for x in (test, *nodes_of(r, part, own))]
        case "number", kind, _:
            return [_zeros((), kind) if value is MISSING else widened(value, untied(value), kind)]
        case "array", shape, dtype, _:
            if value is MISSING:
                return [_zeros(shape, dtype)]
            return [widened(value, r.untied_contents(value), dtype)]
        case "rows", _, inner, _:
            return nodes_of(r, value if value is MISSING else value.array, inner)
        case "items", _, forms:
            return [node for x, own in _parts(value, forms) for node in nodes_of(r, x, own)]
    return []


def _zeros(shape: tuple[Any, ...], kind: Any) -> Node:
    return g.build((*shape, 2) if is_complex_kind(kind) else shape, g.zero(dtype_for(kind)))


def value_of(r: Reading, nodes: Iterator[Node], form: Form, site: Spot) -> Any:
    match form:
        case "unset", inner:
            is_set, value = next(nodes), value_of(r, nodes, inner, site)
            return value if is_set is g.TRUE else Conditional(value, is_set)
        case "choice", forms:
            options = [(next(nodes), value_of(r, nodes, own, site)) for own in forms]
            return choices.choice(r, options, site)
        case "number", kind, traits:
            return scalar(next(nodes), kind, traits)
        case "array", _, dtype, traits:
            return r.heap.array(next(nodes), dtype, traits)
        case "rows", kind, inner, is_held:
            return Rows(value_of(r, nodes, inner, site), kind, site=site, is_held=is_held)
        case "items", maker, forms:
            parts = [value_of(r, nodes, own, site) for own in forms]
            return maker(parts) if issubclass(maker.kind, tuple) else r.rebuilt(maker, parts, site)
    return form[1].thing


def keep_unchanged(r: Reading, value: Any, form: Form, site: Spot) -> None:
    """For the records in a value whose parts have been copied."""
    if form[0] == "unset" and form[1]:
        keep_unchanged(r, value.value if type(value) is Conditional else value, form[1], site)
    elif form[0] == "choice":
        for own in form[1]:
            keep_unchanged(r, _chosen(value, own)[1], own, site)
    elif form[0] == "items" and value is not MISSING:
        r.captured.freeze(value if isinstance(value, tuple) else r.keep_unchanged(value, site))
        for part, own in _parts(value, form[2]):
            keep_unchanged(r, part, own, site)


def roots_in(value: Any, form: Form) -> list[np.ndarray | None]:
    """The root of each array that the form has."""
    match form:
        case "unset", inner:
            return roots_in(value.value if type(value) is Conditional else value, inner)
        case "choice", forms:
            return [root for own in forms for root in roots_in(_chosen(value, own)[1], own)]
        case "rows", _, inner, True:
            return roots_in(value if value is MISSING else value.array, inner)
        case "array", *_:
            return [None if value is MISSING else root_of(value)]
        case "items", _, forms:
            return [root for x, own in _parts(value, forms) for root in roots_in(x, own)]
    return []
