"""Tuples, lists, dicts and simple objects, taken apart and made again from other parts."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from symgrad.frontend.python.captured import is_library

_MOST_PARTS = 64


class Maker(NamedTuple):
    kind: Any
    #: None for a sequence.
    keys: tuple[Any, ...] | None

    def __call__(self, parts: Iterable[Any]) -> Any:
        if self.keys is None:
            return self.kind(*parts) if hasattr(self.kind, "_fields") else self.kind(parts)
        own = self.kind.__new__(self.kind)
        holder_of(own).update(zip(self.keys, parts))
        return own


def holder_of(record: Any) -> Any:
    """What changes when it does."""
    return record if isinstance(record, tuple | list | dict) else vars(record)


def taken_apart(value: Any) -> tuple[Maker, list[Any]] | None:
    kind = type(value)
    if isinstance(value, tuple) or (kind is list and len(value) <= _MOST_PARTS):
        return Maker(kind, None), list(value)
    is_simple = kind.__new__ is object.__new__ and not is_library(kind)
    is_simple = is_simple and not any("__slots__" in vars(base) for base in kind.__mro__)
    if kind in (dict, types.SimpleNamespace) or is_simple:
        own = holder_of(value)
        return (Maker(kind, tuple(own)), [*own.values()]) if len(own) <= _MOST_PARTS else None
    return None
