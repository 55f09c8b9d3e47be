"""What a loop changes, as the nodes of a scan's carry."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Conditional,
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

#: ("number", type, traits), ("array", shape, dtype, traits), ("items", type, forms),
#: ("unset", form), or ("same", object) for anything else, which a step must leave as it is.
Form: TypeAlias = tuple[Any, ...]


class _Same:
    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing


def form_of(value: Any) -> Form:
    if value is MISSING or type(value) is Conditional:
        return "unset", None if value is MISSING else form_of(value.value)
    if is_number(value) and not (type(value) is int and abs(value) >= 2**62):
        return "number", kind_of(value), traits_of(value)
    if is_numeric(value) and not has_window(value.shape):
        return "array", value.shape, value.dtype, traits_of(value)
    if isinstance(value, tuple) or (type(value) is list and len(value) <= 64):
        return "items", type(value), tuple(map(form_of, value))
    return "same", _Same(value)


def joined(a: Form | None, b: Form | None) -> Form | None:
    """A form that holds both. None if there is none."""
    if a is None or b is None:
        return None
    if "unset" in (a[0], b[0]):
        x, y = (own[1] if own[0] == "unset" else own for own in (a, b))
        inner = x or y if x is None or y is None else joined(x, y)
        return inner and ("unset", inner)
    if a[0] == b[0] == "number":
        return "number", wider(a[1], b[1]), joined_traits(a[1:], b[1:])
    if a[0] == b[0] == "array" and a[1] == b[1]:
        return "array", a[1], np.result_type(a[2], b[2]), joined_traits(a[2:], b[2:])
    if a[0] == b[0] == "items" and a[1] is b[1] and len(a[2]) == len(b[2]):
        parts = tuple(map(joined, a[2], b[2]))
        return None if None in parts else ("items", a[1], parts)
    return a if a[0] == b[0] == "same" and a[1] == b[1] else None


def nodes_of(r: Reading, value: Any, form: Form) -> list[Node]:
    """A value in a form that holds it. One that is not set is zeros."""
    match form:
        case "unset", inner:
            is_set = value.is_set if type(value) is Conditional else g.boolean(value is not MISSING)
            return [
                is_set,
                *nodes_of(r, value.value if type(value) is Conditional else value, inner),
            ]
        case "number", kind, _:
            return [_zeros((), kind) if value is MISSING else widened(value, untied(value), kind)]
        case "array", shape, dtype, _:
            if value is MISSING:
                return [_zeros(shape, dtype)]
            return [widened(value, r.untied_contents(value), dtype)]
        case "items", _, forms:
            values = [MISSING] * len(forms) if value is MISSING else value
            return [node for x, own in zip(values, forms) for node in nodes_of(r, x, own)]
    return []


def _zeros(shape: tuple[Any, ...], kind: Any) -> Node:
    return g.build((*shape, 2) if is_complex_kind(kind) else shape, g.zero(dtype_for(kind)))


def value_of(r: Reading, nodes: Iterator[Node], form: Form) -> Any:
    match form:
        case "unset", inner:
            is_set, value = next(nodes), value_of(r, nodes, inner)
            return value if is_set is g.TRUE else Conditional(value, is_set)
        case "number", kind, traits:
            return scalar(next(nodes), kind, traits)
        case "array", _, dtype, traits:
            return r.heap.array(next(nodes), dtype, traits)
        case "items", kind, forms:
            parts = [value_of(r, nodes, own) for own in forms]
            return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    return form[1].thing


def roots_in(value: Any, form: Form) -> list[np.ndarray | None]:
    """The root of each array that the form has."""
    match form:
        case "unset", inner:
            return roots_in(value.value if type(value) is Conditional else value, inner)
        case "array", *_:
            return [None if value is MISSING else root_of(value)]
        case "items", _, forms:
            values = [MISSING] * len(forms) if value is MISSING else value
            return [root for x, own in zip(values, forms) for root in roots_in(x, own)]
    return []
