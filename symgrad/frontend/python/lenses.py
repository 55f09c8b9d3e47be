"""Views of a `Formal` array, which has no strides: how each is read, and written through."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python.values import Formal, is_number, is_whole
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node

_RESHAPING: tuple[Any, ...] = (np.reshape, np.ravel, np.squeeze, np.expand_dims)
_RESHAPING += (np.atleast_1d, np.atleast_2d, np.atleast_3d)


class Lens:
    """Any rearrangement of entries. `take` makes it of an Array."""

    def __init__(self, take: Callable[[Array], Any], seen: tuple[Node, Node]) -> None:
        self.take, self._seen = take, seen

    def read(self, parent: Node) -> Node:
        if self._seen[0] is not parent:
            self._seen = parent, self.take(Array(parent))._node
        return self._seen[1]

    def written(self, parent: Node, value: Node) -> Node:
        places = g.tabulate(parent.shape, lambda *at: g.flat_position(at, parent.shape))
        flat = np.ravel(Array(parent)).at[self.take(Array(places))].set(Array(value))  # type: ignore[attr-defined]
        return _reshaped(flat._node, parent.shape)


class _Reshaping(Lens):
    def written(self, parent: Node, value: Node) -> Node:
        return _reshaped(value, parent.shape)


class _Indexing(Lens):
    index: Any

    def written(self, parent: Node, value: Node) -> Node:
        return Array(parent).at[self.index].set(Array(value))._node


class At(Lens):
    """The part at leading indices that are known to be in range."""

    def __init__(self, at: Sequence[Node]) -> None:
        self.at = at

    def read(self, parent: Node) -> Node:
        return g.tabulate(parent.shape[len(self.at) :], lambda *i: g.read(parent, [*self.at, *i]))

    def written(self, parent: Node, value: Node) -> Node:
        axes = g.axes(parent.shape)
        here = g.all_of(map(g.equal, axes, self.at))
        new = g.read(value, axes[len(self.at) :])
        return g.build(parent.shape, g.select(here, new, g.element(parent)))


class _OnParts(Lens):
    """The same view of each part of a complex array."""

    def __init__(self, lens: Lens) -> None:
        self.lens = lens

    def read(self, parent: Node) -> Node:
        return stacked(unstacked(parent).map(self.lens.read))

    def written(self, parent: Node, value: Node) -> Node:
        return stacked(ComplexNode(*map(self.lens.written, unstacked(parent), unstacked(value))))


class _Part(Lens):
    """`.real` or `.imag`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, parent: Node) -> Node:
        return getattr(unstacked(parent), self.name)

    def written(self, parent: Node, value: Node) -> Node:
        return stacked(dataclasses.replace(unstacked(parent), **{self.name: value}))


class Window(Lens):
    """Along some axes, a start and a step. With the `shape`, it is known to be in range."""

    def __init__(self, runs: dict[int, tuple[Node, int]], shape: g.Shape) -> None:
        self.runs, self.shape = runs, shape

    def read(self, parent: Node) -> Node:
        shape = (*self.shape, *parent.shape[len(self.shape) :])
        at = list(g.axes(shape))
        for k, (start, step) in self.runs.items():
            at[k] = start + at[k] * step
        return g.build(shape, g.read(parent, at))

    def written(self, parent: Node, value: Node) -> Node:
        at, inside = list(g.axes(parent.shape)), g.TRUE
        for k, (start, step) in self.runs.items():
            gone = (at[k] - start) * (1 if step > 0 else -1)
            at[k] = gone // abs(step)
            inside &= (gone >= 0) & (at[k] < self.shape[k]) & g.equal(gone % abs(step), 0)
        return g.build(parent.shape, g.select(inside, g.read(value, at), g.element(parent)))


def _reshaped(node: Node, shape: g.Shape) -> Node:
    return np.reshape(Array(node), tuple(map(Array, shape)))._node  # type: ignore[attr-defined]


def is_basic(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(
        p is None or p is ... or isinstance(p, slice) or (is_number(p) and is_whole(p))
        for p in parts
    )


def attach(
    view: Formal, parent: Formal, function: Any, take: Any, seen: tuple[Node, Node], options: Any
) -> bool:
    """Makes one a view of the other. False if NumPy may make a copy, by how memory is laid out.

    `options` are the function's arguments after the array, as the rules take them.
    """
    if function is operator.getitem:
        view.lens = _Indexing(take, seen)
        first, *rest = options[0] if isinstance(options[0], tuple) and options[0] else options
        is_run = not isinstance(first, slice) or first.step is None
        view.lens.index, view.is_contiguous = (
            options[0],
            parent.is_contiguous and is_run and not rest,
        )
    elif function in _RESHAPING:
        is_reordered = any(isinstance(x, str) and x != "C" for x in options)
        may_copy = function is np.ravel or (function is np.reshape and parent.ndim > 1)
        view.is_contiguous = not is_reordered and (parent.is_contiguous or may_copy)
        if is_reordered or (may_copy and not parent.is_contiguous):
            return False
        view.lens = _Reshaping(take, seen)
    else:
        view.lens, view.is_contiguous = Lens(take, seen), False
    if parent.dtype.kind == "c":
        view.lens = _OnParts(view.lens) if view.dtype.kind == "c" else _Part(function.__name__)
    view.parent = parent
    view.flags.writeable = parent.flags.writeable and function not in _READ_ONLY
    return True


_READ_ONLY = (np.broadcast_to, np.diag, np.diagonal, np.lib.stride_tricks.sliding_window_view)
