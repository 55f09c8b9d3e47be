"""Nested tuples and dicts, taken apart into leaves and put together again. A list is a leaf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from symgrad.base.errors import InputError

#: None for a leaf, else (tuple, dict or a named tuple's class; the keys or None; the children).
Tree: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Tree, ...]] | None"

_DEEPEST = 64


def is_sequence(value: Any) -> bool:
    """Whether it may be given where a tuple is expected."""
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def flatten(value: Any) -> tuple[list[Any], Tree]:
    """The leaves in order, and the structure around them."""
    leaves: list[Any] = []

    def visit(item: Any, depth: int) -> Tree:
        if depth > _DEEPEST:
            raise InputError(f"Tuples and dicts can be nested at most {_DEEPEST} deep.")
        if isinstance(item, Mapping):
            return dict, tuple(item), tuple([visit(part, depth + 1) for part in item.values()])
        if isinstance(item, tuple):
            kind = type(item) if hasattr(item, "_fields") else tuple
            return kind, None, tuple([visit(part, depth + 1) for part in item])
        leaves.append(item)
        return None

    return leaves, visit(value, 0)


def unflatten(tree: Tree, leaves: Iterable[Any]) -> Any:
    """The structure with these leaves."""
    return _fill(tree, iter(leaves))


def _fill(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, keys, children = tree
    parts = [_fill(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, parts))
    return tuple(parts) if kind is tuple else kind(*parts)


def leaves_like(tree: Tree, value: Any) -> list[Any] | None:
    """The value's leaves in the order of `tree`, or None if it has another structure."""
    if tree is None:
        return None if isinstance(value, tuple | Mapping) else [value]
    _, keys, children = tree
    if keys is None and isinstance(value, tuple) and len(value) == len(children):
        parts = list(value)
    elif keys is not None and isinstance(value, Mapping) and set(value) == set(keys):
        parts = [value[key] for key in keys]
    else:
        return None
    leaves = []
    for child, part in zip(children, parts):
        found = leaves_like(child, part)
        if found is None:
            return None
        leaves += found
    return leaves


def tree_text(tree: Tree) -> str:
    """The structure for a message, with `*` for each leaf."""
    if tree is None:
        return "*"
    _, keys, children = tree
    parts = [tree_text(child) for child in children]
    if keys is None:
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    return "{" + ", ".join(f"{key!r}: {part}" for key, part in zip(keys, parts)) + "}"
