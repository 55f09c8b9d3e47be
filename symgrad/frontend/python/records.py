"""Tuples, lists, dicts and simple objects, taken apart and made again from other parts."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from symgrad.base.trees import Complex
from symgrad.frontend.python.captured import is_library

_MOST_PARTS = 64


class Maker(NamedTuple):
    kind: Any
    #: None for a sequence.
    keys: tuple[Any, ...] | None

    def __call__(self, parts: Iterable[Any]) -> Any:
        if self.keys is None:
            return remade(self.kind, parts)
        own = self.kind.__new__(self.kind)
        holder_of(own).update(zip(self.keys, parts))
        return own


def remade(kind: Any, parts: Iterable[Any]) -> Any:
    """A list or tuple of these very items, which a constructor of its own might change."""
    if kind is Complex:  # It joins numbers.
        return kind(*parts)
    is_open = issubclass(kind, tuple) and not hasattr(kind, "n_fields")
    return tuple.__new__(kind, parts) if is_open else kind(parts)


def is_bare_tuple(value: Any) -> bool:
    """Whether it has items alone. SciPy's results have attributes too."""
    is_bare = isinstance(value, tuple) and type(value).__init__ is object.__init__
    return is_bare and not getattr(value, "__dict__", None)


def holder_of(record: Any) -> Any:
    """What changes when it does."""
    return record if isinstance(record, tuple | list | dict) else vars(record)


def taken_apart(value: Any) -> tuple[Maker, list[Any]] | None:
    kind = type(value)
    if is_bare_tuple(value) or (kind is list and len(value) <= _MOST_PARTS):
        return Maker(kind, None), list(value)
    is_simple = kind.__new__ is object.__new__ and not is_library(kind)
    is_simple = is_simple and not any("__slots__" in vars(base) for base in kind.__mro__)
    if kind in (dict, types.SimpleNamespace) or is_simple:
        own = holder_of(value)
        return (Maker(kind, tuple(own)), [*own.values()]) if len(own) <= _MOST_PARTS else None
    return None
