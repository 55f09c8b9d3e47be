"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import OutOfRangeError, UnsupportedError
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node, known
from symgrad.frontend.numpy.elementwise import astype, cast_like
from symgrad.frontend.numpy.indexing import along, as_indices
from symgrad.frontend.numpy.shaping import (
    at_least_3d,
    broadcast_to,
    expand_dims,
    flat_or_along,
    moveaxis,
    ravel,
    with_rank,
)
from symgrad.graph import Node
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import fixed_int, parse_axis, replaced


def _operands(operation: str, arrays: Any, dtype: Any) -> tuple[list[Node], Fit]:
    nodes = [astype(a, dtype) for a in arrays]
    fit = Fit(operation, *nodes)
    if not nodes:
        raise fit.error("it needs at least one array")
    return nodes, fit


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Node:
    if axis is None:
        return concatenate([ravel(a) for a in arrays], dtype=dtype)
    nodes, fit = _operands("np.concatenate", arrays, dtype)
    if len({len(a.shape) for a in nodes}) > 1 or not nodes[0].shape:
        raise fit.error(
            "all must have the same number of axes, at least one. Scalars take np.hstack"
        )
    axis = parse_axis(axis, len(nodes[0].shape))
    others = fit.same_shape(replaced(a.shape, axis) for a in nodes)
    kind = g.promote(*[g.zero(a.dtype) for a in nodes], least=g.BOOL)[0].dtype
    nodes = [a for a in nodes if g.fixed(a.shape[axis]) != 0] or nodes[:1]
    starts = list(itertools.accumulate([a.shape[axis] for a in nodes], initial=g.integer(0)))

    def element(*at: Node) -> Node:
        i = at[axis]

        def piece(k: int) -> Node:
            own = g.integer(0) if g.fixed(nodes[k].shape[axis]) == 1 else i - starts[k]
            return g.convert(g.read(nodes[k], replaced(at, axis, own)), kind)

        def between(low: int, high: int) -> Node:
            middle = (low + high) // 2
            if middle == low:
                return piece(low)
            return g.select(i < starts[middle], between(low, middle), between(middle, high))

        if all(g.fixed(a.shape[axis]) == 1 for a in nodes):
            return g.choose(i, [piece(k) for k in range(len(nodes))])
        return between(0, len(nodes))

    return fit.tabulate((*others[:axis], starts[-1], *others[axis:]), element)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Node:
    nodes, fit = _operands("np.stack", arrays, dtype)
    shape = fit.same_shape(a.shape for a in nodes)
    axis = parse_axis(axis, len(shape) + 1)
    return fit.tabulate(
        (*shape[:axis], len(nodes), *shape[axis:]),
        lambda *at: g.choose(at[axis], [g.read(a, replaced(at, axis)) for a in nodes]),
    )


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Node:
    nodes = [with_rank(a, 1) for a in tup]
    return concatenate(nodes, int(bool(nodes) and len(nodes[0].shape) > 1), dtype=dtype)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Node:
    return concatenate([with_rank(a, 2) for a in tup], dtype=dtype)


@implements(np.dstack)
def _dstack(tup: Any) -> Node:
    return concatenate([at_least_3d(a) for a in tup], 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Node:
    nodes = [with_rank(a, 1) for a in tup]
    return concatenate([expand_dims(a, 1) if len(a.shape) == 1 else a for a in nodes], 1)


@implements(np.block)
def _block(arrays: Any) -> Node:
    level, depth = [arrays], 0
    while level and all(isinstance(item, list) for item in level):
        level, depth = [part for item in level for part in item], depth + 1
    if any(isinstance(item, list | tuple) for item in level):
        raise Fit("np.block").error("the blocks must be in lists, all nested equally deep")
    rank = max([depth, *(len(as_node(item).shape) for item in level)])

    def join(item: Any, left: int) -> Node:
        return (
            concatenate([join(p, left - 1) for p in item], -left) if left else with_rank(item, rank)
        )

    return join(arrays, depth)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Node:
    return concatenate([arr, values], axis)


def _fixed_places(operation: str, array: Node, axis: int, obj: Any) -> tuple[int, Any]:
    length = g.fixed(array.shape[axis])
    places = obj if isinstance(obj, slice) else known(as_indices(obj, masks=True))
    if length is None or places is None:
        raise UnsupportedError(
            f"{operation} takes one integer, or constant places along an axis of fixed size. "
            "Use slices and np.concatenate."
        )
    return length, places


def _one_place(array: Node, axis: int, obj: Any, fit: Fit, extra: int) -> Node | None:
    place = None if isinstance(obj, slice) else as_indices(obj, masks=True)
    if place is None or place.shape or place.dtype != g.INT:
        return None
    length = array.shape[axis]
    fit.need((place >= -length) & (place < length + extra), "the index is out of range", "index")
    return g.wrapped(place, length)


def _rearranged(array: Node, axis: int, fit: Fit, order: Callable[[], np.ndarray]) -> Node:
    try:
        return along(array, axis, order())
    except IndexError:
        raise OutOfRangeError(fit.message("an index is out of range")) from None
    except ValueError as error:
        raise fit.error(str(error)) from None


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Node:
    array, axis = flat_or_along(arr, axis)
    fit = Fit("np.delete", array)
    place = _one_place(array, axis, obj, fit, 0)
    if place is None:
        length, places = _fixed_places("np.delete", array, axis, obj)
        return _rearranged(array, axis, fit, lambda: np.delete(np.arange(length), places))

    def element(*at: Node) -> Node:
        beyond = g.read(array, replaced(at, axis, at[axis] + 1))
        return g.select(at[axis] < place, g.read(array, at), beyond)

    return fit.tabulate(replaced(array.shape, axis, g.pos(array.shape[axis] - 1)), element)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Node:
    array, axis = flat_or_along(arr, axis)
    fit = Fit("np.insert", array)
    place = _one_place(array, axis, obj, fit, 1)
    new = with_rank(cast_like(values, array), len(array.shape))
    if place is None:
        length, places = _fixed_places("np.insert", array, axis, obj)
        if isinstance(places, slice):
            places = np.arange(length)[places]
        places = np.flatnonzero(places) if places.dtype == bool else places
        count = places.size
        count = count if count != 1 else fixed_int(Array(new).shape[axis], "The number of values")
        new = broadcast_to(new, replaced(array.shape, axis, g.integer(count)))
        order = lambda: np.insert(np.arange(length), places, length + np.arange(count))
        return _rearranged(concatenate([array, new], axis), axis, fit, order)
    new = moveaxis(new, 0, axis)
    new = broadcast_to(new, replaced(array.shape, axis, new.shape[axis]))
    parts = [along(array, axis, slice(place)), new, along(array, axis, slice(place, None))]
    return fit.checked(concatenate(parts, axis))


def _pieces(operation: str, ary: Any, sections: Any, axis: Any, equal: bool) -> list[Node]:
    array = as_node(ary)
    fit, axis = Fit(operation, array), parse_axis(axis, len(array.shape))
    length = array.shape[axis]
    if isinstance(sections, list | tuple) or as_node(sections).shape:
        ends: Sequence[Any] = [None, *sections, None]
        return [along(array, axis, slice(*pair)) for pair in itertools.pairwise(ends)]
    count = fixed_int(sections, "The number of sections")
    if count < 1:
        raise fit.error("the number of sections must be positive")
    limits.refuse_long_chain(count, f"{operation} into so many sections")
    size, extra = length // count, length % count
    if equal:
        fit.need(g.equal(extra, 0), f"the size {g.brief(length)} must be a multiple of {count}")
        extra = g.integer(0)

    def piece(k: int) -> Node:
        start, own = k * size + g.imin(extra, k), size + g.imin(g.pos(extra - k), 1)
        return fit.tabulate(
            replaced(array.shape, axis, own),
            lambda *at: g.read(array, replaced(at, axis, start + at[axis])),
        )

    return [piece(k) for k in range(count)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Node]:
    return _pieces("np.split", ary, indices_or_sections, axis, equal=True)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Node]:
    return _pieces("np.array_split", ary, indices_or_sections, axis, equal=False)


def _split_along(axis: Callable[[int], int]) -> Callable[..., list[Node]]:
    return lambda ary, indices_or_sections: split(ary, indices_or_sections, axis(asarray(ary).ndim))


implements(np.vsplit)(_split_along(lambda rank: 0))
implements(np.hsplit)(_split_along(lambda rank: int(rank > 1)))
implements(np.dsplit)(_split_along(lambda rank: 2))
if hasattr(np, "unstack"):
    implements(np.unstack)(lambda x, *, axis=0: tuple(Array(moveaxis(x, axis, 0))))
