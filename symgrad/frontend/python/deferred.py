"""What a solver returns that data may decide: a text, or an array with one length unknown.

To use all of such an array, the reading assumes its length. But `sol.y[0, -1]`, `sol.t[0]` and
`len(sol.t)` need no length, and so compile once for all calls. The reader therefore keeps a
`Deferred` only while it is named, indexed or measured, and takes `forced` for every other use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgrad.frontend.array import Array
from symgrad.frontend.python.native import Deferred, forced
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, Scalar, scalar
from symgrad.graph import Node


def kept(value: Any) -> Any:
    """For a variable. Anything else costs nothing to make, and may be carried through a loop."""
    return value if isinstance(value, Deferred) and value.is_kept else forced(value)


class DeferredList(Deferred):
    is_kept = True

    def __init__(self, r: Reading, items: Sequence[Any]) -> None:
        super().__init__(r, lambda: r.heap.born(list(map(forced, items))))
        self.items = items

    def item(self, index: Any) -> Any:
        return self.items[index] if type(index) is int else super().item(index)

    def length(self) -> Any:
        return len(self.items)


class Ragged(Deferred):
    """`count` rows. `first(n)` is an array of the first n, and `last()` is the last.

    With an `axis` of 1 it is the transpose.
    """

    is_kept = True

    def __init__(
        self,
        r: Reading,
        name: str,
        count: Node,
        first: Callable[[int], Array],
        last: Callable[[], Array],
        axis: int = 0,
    ) -> None:
        super().__init__(r, self._whole)
        self.name, self.count, self.first, self.last, self.axis = name, count, first, last, axis
        # Once it is whole the code may change it. This is put back when a branch is undone.
        self.made: dict[str, Any] = r.heap.born({})

    def _whole(self) -> Any:
        r = self.r
        if not self.made:
            rows = self.first(int(r.assumed(self.count, f"the length of {self.name}")))
            r.put(self.made, "array", r.lowered(rows.T if self.axis else rows))
        return r.resolved(self.made["array"])

    def _shape(self) -> tuple[Any, ...]:
        shape = scalar(self.count, int), *self.r.attribute(self.r.lowered(self.last()), "shape")
        return shape[::-1] if self.axis else shape

    def _part(self, index: int) -> Ragged:
        first, last = (lambda n: self.first(n)[:, index]), (lambda: self.last()[index])
        return _View(self, first, last, 0, (index, ...) if self.axis else (..., index))

    def item(self, index: Any) -> Any:
        r, rank = self.r, 1 + self.last().ndim
        parts = list(index) if type(index) is tuple else [index]
        if parts and parts[0] is ...:
            parts[:1] = [slice(None)] * (rank - len(parts) + 1)
        parts += [slice(None)] * (rank - len(parts))
        if self.made or len(parts) > rank:
            return super().item(index)
        own, others = parts.pop(self.axis), tuple(parts)
        if _is_known(own) and own >= -1:
            if r.is_literal:  # So that it raises what NumPy would.
                return super().item(index)
            r.assume(self.count > max(int(own), 0))
            row = r.lowered(self.last() if own < 0 else self.first(own + 1)[own])
            return r.subscript(row, others) if others else row
        is_all = isinstance(own, slice) and all(x is None for x in (own.start, own.stop, own.step))
        if is_all and others and _is_known(others[0]):
            return self._part(others[0])
        return super().item(index)

    def attribute(self, name: str) -> Any:
        if self.made or name not in ("shape", "size", "ndim", "T"):
            return super().attribute(name)
        if name == "T":
            axis = self.last().ndim and 1 - self.axis
            return _View(self, self.first, self.last, axis, MISSING)
        if name == "size":
            return scalar(self.count * int(self.last().size), int)
        return self._shape() if name == "shape" else len(self._shape())

    def length(self) -> Any:
        return self._shape()[0]

    def __iter__(self) -> Iterator[Any]:
        is_lazy = self.axis and not self.made and type(self.length()) is not Scalar
        return map(self.item, range(self.length())) if is_lazy else super().__iter__()


class _View(Ragged):
    """A row or the transpose, which shares what is written to the whole."""

    def __init__(self, parent: Ragged, first: Any, last: Any, axis: int, index: Any) -> None:
        self.r, self.name, self.count, self.made = parent.r, parent.name, parent.count, parent.made
        self.first, self.last, self.axis = first, last, axis
        self.whole = lambda: (
            self.r.attribute(parent.whole(), "T")
            if index is MISSING
            else self.r.subscript(parent.whole(), index)
        )


def _is_known(index: Any) -> bool:
    return isinstance(index, int | np.integer) and not isinstance(index, bool)
