"""Flips, rolls, padding, repetition and windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node, known
from symgrad.frontend.numpy.elementwise import cast_like
from symgrad.frontend.numpy.indexing import along, as_indices
from symgrad.frontend.numpy.shaping import flat_or_along, ravel, reshape, swapaxes, with_rank
from symgrad.graph import Node
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import as_size, fixed_int, parse_axes, parse_axis, parse_size, replaced


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Node:
    array = as_node(m)
    axes = parse_axes(axis, len(array.shape))
    return g.tabulate(
        array.shape,
        lambda *at: g.read(
            array, [array.shape[k] - 1 - i if k in axes else i for k, i in enumerate(at)]
        ),
    )


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Node:
    array = as_node(m)
    for _ in range(fixed_int(k, "The number of turns") % 4):
        array = swapaxes(flip(array, axes[1]), *axes)
    return array


def _several(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Node:
    array = as_node(a)
    if axis is None:
        return reshape(_roll(ravel(array), shift, 0), array.shape)
    shifts, axes = _several(shift), _several(axis)
    if 1 not in (len(shifts), len(axes)) and len(shifts) != len(axes):
        raise Fit("np.roll", array).error("each shift needs one axis")
    for k in range(max(len(shifts), len(axes))):
        places = as_indices(shifts[k % len(shifts)])
        if places.shape:
            raise Fit("np.roll", array).error("each shift must be a scalar")
        array = _rolled(array, places, parse_axis(axes[k % len(axes)], len(array.shape)))
    return array


def _rolled(array: Node, shift: Node, axis: int) -> Node:
    length = array.shape[axis]
    # An axis with any elements has at least one, so a shift by one needs no remainder.
    cut = {1: shift, -1: length - 1}.get(g.fixed(shift) or 0, shift % length)

    def element(*at: Node) -> Node:
        i = at[axis] - cut
        behind, ahead = (g.read(array, replaced(at, axis, k)) for k in (i + length, i))
        return g.select(i < 0, behind, ahead)

    return g.tabulate(array.shape, element)


def _periodic(i: Node, period: Node, is_near: bool) -> Node:
    return i + period if is_near else i % period


def _mirrored(i: Node, length: Node, repeat: int, is_near: bool) -> Node:
    if is_near:
        return g.select(length > 1, -i - repeat, 0) if not repeat else -1 - i
    period = 2 * (length - 1 + repeat)
    folded = i % period
    return g.select(length > 1, g.select(folded < length, folded, period - repeat - folded), 0)


#: From a position before the start of an axis to the position that it copies. The flag says that
#: it is less than one length away.
_BEFORE: dict[str, Callable[[Node, Node, bool], Node]] = {
    "edge": lambda i, length, is_near: g.integer(0),
    "wrap": _periodic,
    "reflect": lambda i, length, is_near: _mirrored(i, length, 0, is_near),
    "symmetric": lambda i, length, is_near: _mirrored(i, length, 1, is_near),
}


def _pairs(value: Any, rank: int, fit: Fit) -> list[list[Any]]:
    """A value before and one after each axis, from any of the forms that np.pad takes."""
    rows = [_several(row) for row in _several(value)]
    if all(len(row) == 1 for row in rows) and not np.iterable(_several(value)[0]):
        rows = [[row[0] for row in rows]]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise fit.error("give one value, one pair, or a pair for each axis")
    return [[row[0], row[-1]] for row in rows * (rank if len(rows) == 1 else 1)]


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Node:
    padded = as_node(array)
    fit, rank = Fit("np.pad", padded), len(padded.shape)
    if mode != "constant" and mode not in _BEFORE:
        raise UnsupportedError(
            f"np.pad does not take mode={mode!r} on symbolic arrays. "
            f"Use 'constant' or one of {list(_BEFORE)}, or np.concatenate."
        )
    if isinstance(pad_width, dict):
        by_axis = {parse_axis(k, rank): _several(width) for k, width in pad_width.items()}
        pad_width = [by_axis.get(k, [0]) for k in range(rank)]
    widths, fills = _pairs(pad_width, rank, fit), _pairs(constant_values, rank, fit)
    for axis in range(rank):
        before, after = fit.shape(widths[axis])
        padded = _padded(padded, axis, before, after, mode, fills[axis], fit)
    return padded


def _padded(
    array: Node, axis: int, before: Node, after: Node, mode: str, fills: list[Any], fit: Fit
) -> Node:
    length = array.shape[axis]
    if mode != "constant":
        fit.need((length > 0) | g.equal(before + after, 0), "an empty axis has nothing to copy")
    values = [cast_like(fill, array) for fill in fills]
    if any(value.shape for value in values):
        raise fit.error("each constant value must be a scalar")

    def element(*at: Node) -> Node:
        def read(i: Node) -> Node:
            return g.read(array, replaced(at, axis, i))

        def source(i: Node, width: Node) -> Node:
            is_near = g.nonnegative(1 - width) or g.nonnegative(length - 1 - width)
            return _BEFORE[mode](i, length, is_near)

        i, last = at[axis] - before, length - 1
        low, high = values
        if mode != "constant":
            low, high = read(source(i, before)), read(last - source(last - i, after))
        if low is high:
            return g.select((i >= 0) & (i < length), read(i), low)
        return g.select(i < 0, low, g.select(i < length, read(i), high))

    return fit.tabulate(replaced(array.shape, axis, before + length + after), element)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Node:
    fit = Fit("np.tile", as_node(A))
    counts = fit.shape(reps)
    array = with_rank(A, len(counts))
    pairs = list(zip([g.integer(1)] * (len(array.shape) - len(counts)) + [*counts], array.shape))
    copies = fit.tabulate([n for pair in pairs for n in pair], lambda *at: g.read(array, at[1::2]))
    return reshape(copies, [count * length for count, length in pairs])


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Node:
    array, axis = flat_or_along(a, axis)
    fit, length = Fit("np.repeat", array), array.shape[axis]
    counts = parse_size(repeats) if isinstance(repeats, str) else as_indices(repeats)
    values = known(counts)
    if values is not None and values.size != 1:
        if values.ndim > 1 or (values < 0).any():
            raise fit.error("the counts must be a vector with no negative entry")
        fit.same(length, counts.shape[0])
        return fit.checked(along(array, axis, np.repeat(np.arange(values.size), values)))
    count = as_size(counts if values is None else g.integer(values.item()))
    if count is None:
        raise UnsupportedError(
            "The size of np.repeat would depend on the data. Pass the repeated positions as an "
            "integer input, and index with it."
        )
    count = fit.length(count)
    copies = fit.tabulate(
        replaced(array.shape, axis, length, count),
        lambda *at: g.read(array, replaced(at, axis + 1)),
    )
    return reshape(copies, replaced(array.shape, axis, length * count))


@implements(sliding_window_view)
def _windows(x: Any, window_shape: Any, axis: Any = None) -> Node:
    array = as_node(x)
    fit, rank = Fit("sliding_window_view", array), len(array.shape)
    widths = fit.shape(window_shape)
    axes = list(range(rank)) if axis is None else [parse_axis(k, rank) for k in _several(axis)]
    if len(axes) != len(widths):
        raise fit.error("each width needs one axis")
    shape = list(array.shape)
    for k, width in zip(axes, widths):
        fit.need(width <= shape[k], "the window must fit in the array")
        shape[k] = g.pos(shape[k] - width + 1)

    def element(*at: Node) -> Node:
        position = list(at[:rank])
        for k, i in zip(axes, at[rank:]):
            position[k] += i
        return g.read(array, position)

    return fit.tabulate([*shape, *widths], element)
