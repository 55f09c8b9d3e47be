"""What an index selects, and reading it: slices, integers, index arrays and constant masks."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, OutOfRangeError, UnsupportedError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node, known
from symgrad.frontend.numpy.slices import Stride, resolve
from symgrad.graph import Node, Op, Shape
from symgrad.graph.fitting import Fit, describe, spread
from symgrad.graph.shapes import parse_size, whole


@dataclass(frozen=True)
class Pick:
    """Integers, one or an array, that pick along an axis."""

    indices: Node
    #: Whether they are known to be in range and not negative.
    trusted: bool


@dataclass(frozen=True)
class Selection:
    """The elements that an index names, and the shape that they form."""

    shape: Shape
    #: For each axis of the array: its pick, or its slice and the axis of `shape` that it becomes.
    sources: tuple[Pick | tuple[Stride, int], ...]
    #: The axes of `shape` that the picks broadcast to.
    picked: slice
    diagnostic: g.Diagnostic

    def position(self, at: Sequence[Node]) -> list[Node]:
        """Where an element of the selection is in the array, before any pick wraps."""
        return [
            spread(s.indices, at[self.picked]) if isinstance(s, Pick) else s[0].position(at[s[1]])
            for s in self.sources
        ]


def select(array: Node, index: Any, fit: Fit) -> Selection:
    """NumPy's reading of an index. Conditions on sizes go to `fit`."""
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    left_over = len(array.shape) - sum(map(_axes_taken, items))
    if left_over < 0:
        raise OutOfRangeError(f"There are too many indices for {describe(array)}.")
    if sum(item is Ellipsis for item in items) > 1:
        raise OutOfRangeError("An index can have only one ellipsis (...).")
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)

    shape: list[Node] = []
    sources: list[Any] = []
    pick_shapes: list[Shape] = []
    places: list[int] = []
    first = 0
    for place, item in enumerate(items):
        lengths = array.shape[len(sources) :]
        if item is None:
            shape.append(g.integer(1))
        elif isinstance(item, Node):
            is_mask = item.dtype == g.BOOL
            arrays = _from_mask(item, lengths, fit) if is_mask else [item]
            first, places = len(shape), [*places, place]
            pick_shapes += [indices.shape for indices in arrays]
            for indices, length in zip(arrays[: _axes_taken(item)], lengths):
                sources.append(_pick(indices, length, len(sources), fit))
        else:
            for piece, length in zip([slice(None)] * left_over if item is ... else [item], lengths):
                stride = resolve(piece, length, fit)
                sources.append((stride, len(shape)))
                shape.append(stride.length)

    # The axes of picks stand where the picks do if those are neighbours, and first otherwise.
    if places and places[-1] - places[0] >= len(places):
        first = 0
    common = fit.broadcast(pick_shapes)
    shape[first:first] = common
    sources = [
        s if isinstance(s, Pick) or s[1] < first else (s[0], s[1] + len(common)) for s in sources
    ]
    diagnostic = g.Diagnostic("index", f"An index is out of range for {describe(array)}.")
    return Selection(tuple(shape), tuple(sources), slice(first, first + len(common)), diagnostic)


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    return as_indices(item, masks=True)


def as_indices(value: Any, masks: bool = False) -> Node:
    """A user's integer or integers. Booleans count as 0 and 1 unless they are `masks`."""
    if isinstance(value, int) and abs(value) >= 2**63:
        raise OutOfRangeError(f"The index {value} is out of range.")
    node = whole(as_node(value))
    if node.dtype == g.REAL and isinstance(value, sp.Expr) and not value.is_number:
        return parse_size(value, signed=True)
    if node.dtype == g.REAL and g.fixed(g.volume(node.shape)) != 0:
        shown = reprlib.repr(value) if known(node) is not None else g.brief(node, 3)
        raise InputError(
            f"An index must be an integer, and {shown} is real. Declare index data with "
            "sg.array(name, shape, dtype=int), or convert it with .astype(int)."
        )
    if node.dtype == g.INT or (masks and node.dtype == g.BOOL):
        return node
    return g.build(node.shape, g.to_int(g.element(node)))


def _axes_taken(item: Any) -> int:
    if isinstance(item, Node):
        return len(item.shape) if item.dtype == g.BOOL else 1
    return int(isinstance(item, slice))


def _from_mask(mask: Node, lengths: Shape, fit: Fit) -> list[Node]:
    values = known(mask)
    if values is None:
        raise UnsupportedError(
            "The size of a[mask] would depend on the data. Use np.where(mask, a, 0), as in "
            "np.sum(np.where(a > 0, a, 0)) for np.sum(a[a > 0])."
        )
    for own, length in zip(mask.shape, lengths):
        fit.same(own, length)
    return [g.data(indices) for indices in np.nonzero(np.atleast_1d(values))]


def _pick(indices: Node, length: Node, axis: int, fit: Fit) -> Pick:
    values = known(indices)
    if values is None:
        return Pick(indices, False)
    if values.size == 0:
        return Pick(indices, True)
    low, high = int(values.min()), int(values.max())
    farthest = high if high >= -1 - low else low
    reason = f"index {farthest} is out of range for axis {axis}"
    fit.need(length > max(high, -1 - low), reason, "index")
    if low >= 0:
        return Pick(indices, True)
    if length.op is Op.CONST:
        return Pick(g.data(values % length.literal), True)
    own = g.element(indices)
    return Pick(g.build(indices.shape, own + length if high < 0 else g.wrapped(own, length)), True)


@implements(operator.getitem)
def getitem(a: Any, index: Any) -> Node:
    array = as_node(a)
    fit = Fit("Indexing", array)
    selection = select(array, index, fit)
    doubtful = [isinstance(s, Pick) and not s.trusted for s in selection.sources]

    def element(*at: Node) -> Node:
        return gather(array, selection.position(at), doubtful, selection.diagnostic)

    return fit.tabulate(selection.shape, element)


def gather(
    array: Node, position: Sequence[Node], doubtful: Sequence[bool], diagnostic: g.Diagnostic
) -> Node:
    """A read where the `doubtful` coordinates are the user's: they wrap, and they are checked."""
    if all(doubtful):
        return g.checked_read(array, position, diagnostic)
    position = [
        g.atomic_index(i, n) if doubt else i for i, n, doubt in zip(position, array.shape, doubtful)
    ]
    given = [(i, n) for i, n, doubt in zip(position, array.shape, doubtful) if doubt]

    def resolve_from(axis: int, at: list[Node]) -> Node:
        if axis == len(position):
            return g.read(array, at)
        i, length = position[axis], array.shape[axis]
        if doubtful[axis] and i.plain and (i < 0).op is not Op.CONST:
            # Two affine reads vectorise and transpose; one read at a selected index does not.
            behind, ahead = (resolve_from(axis + 1, [*at, k]) for k in (i + length, i))
            return g.select(i < 0, behind, ahead)
        return resolve_from(axis + 1, [*at, g.wrapped(i, length) if doubtful[axis] else i])

    inside = g.all_of([(i >= -n) & (i < n) for i, n in given])
    return g.require(inside, resolve_from(0, []), diagnostic)


def along(array: Node, axis: int, index: Any) -> Node:
    """The array indexed along one axis."""
    return getitem(array, (*[slice(None)] * axis, index))
