"""Arguments and results as users nest them: dicts, lists, tuples and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from symgrad.frontend.python.records import remade
from symgrad.frontend.python.values import Rows, Some, is_number


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each part with its key. None for a leaf, as a list of numbers is."""
    if isinstance(value, dict):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple) or (isinstance(value, list) and not is_table(value)):
        return list(enumerate(value))
    return None


def is_table(items: Any) -> bool:
    """Whether a list holds numbers, or lists of numbers that are alike."""
    if all(is_number(item) or type(item) in (Rows, Some) for item in items):
        return bool(items)
    return all(
        type(item) is list and len(item) == len(items[0]) and is_table(item) for item in items
    )


def rebuilt(like: Any, parts: list[Any]) -> Any:
    if isinstance(like, dict):
        return dict(zip(like, parts))
    if isinstance(like, tuple | list):
        return remade(type(like), parts)
    twin = copy.copy(like)
    for field, part in zip(dataclasses.fields(like), parts):
        object.__setattr__(twin, field.name, part)
    return twin


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    parts = children(value)
    return (
        change(value)
        if parts is None
        else rebuilt(value, [map_leaves(change, p) for _, p in parts])
    )


def leaves(value: Any) -> list[Any]:
    parts = children(value)
    return [value] if parts is None else [leaf for _, part in parts for leaf in leaves(part)]


class Hole:
    """Stands for a number or an array in the outline of a structure."""


def filled(outline: Any, values: Iterator[Any], keep: bool = True) -> Any:
    """What is no hole is kept, or else None."""
    return map_leaves(lambda x: next(values) if x is Hole else x if keep else None, outline)
