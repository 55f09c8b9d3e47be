"""The same elements under another shape or order of axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.graph import Node, Op, Shape
from symgrad.graph.fitting import Fit, is_unit, spread
from symgrad.graph.shapes import parse_axes, parse_axis, parse_shape

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)


@implements(np.size)
def _size(a: Array, axis: Any = None) -> Any:
    count = g.volume([a._node.shape[k] for k in parse_axes(axis, a.ndim)])
    return count.literal if count.op is Op.CONST else count


@implements(np.result_type)
def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*[a.dtype if isinstance(a, Array) else a for a in values])


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Node:
    array = as_node(a)
    rank = len(array.shape)
    order = range(rank)[::-1] if axes is None else parse_axes(axes, rank)
    if len(order) != rank:
        raise Fit("np.transpose", array).error(f"{axes!r} does not name every axis")
    return g.tabulate(
        [array.shape[k] for k in order],
        lambda *at: g.read(array, [at[order.index(k)] for k in range(rank)]),
    )


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Node:
    array = as_node(a)
    order = list(range(len(array.shape)))
    j, k = parse_axis(axis1, len(order)), parse_axis(axis2, len(order))
    order[j], order[k] = k, j
    return transpose(array, order)


implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Node:
    array = as_node(a)
    rank = len(array.shape)
    old, new = parse_axes(source, rank), parse_axes(destination, rank)
    if len(old) != len(new):
        raise Fit("np.moveaxis", array).error("each source needs one destination")
    moved, others = dict(zip(new, old)), (k for k in range(rank) if k not in old)
    return transpose(array, [moved[k] if k in moved else next(others) for k in range(rank)])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Node:
    array = as_node(a)
    given = tuple(axis) if np.iterable(axis) else (axis,)
    rank = len(array.shape) + len(given)
    new, lengths = parse_axes(given, rank), iter(array.shape)
    return g.tabulate(
        [1 if k in new else next(lengths) for k in range(rank)],
        lambda *at: g.read(array, [i for k, i in enumerate(at) if k not in new]),
    )


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Node:
    array = as_node(a)
    fit = Fit("np.squeeze", array)
    gone = parse_axes(axis, len(array.shape))
    if axis is None:
        gone = tuple([k for k in gone if g.fixed(array.shape[k]) == 1])
        gone += tuple([k for k, n in enumerate(array.shape) if n.op is not Op.CONST and is_unit(n)])
        for n in [n for k, n in enumerate(array.shape) if k not in gone]:
            reason = f"the size {g.brief(n)} is 1 in this call, and its axis was kept. Give axis="
            fit.need(~g.equal(n, 1), reason + " to say which axes go")
    for k in gone:
        fit.same(array.shape[k], g.integer(1))

    def element(*at: Node) -> Node:
        rest = iter(at)
        return g.read(array, [0 if k in gone else next(rest) for k in range(len(array.shape))])

    return fit.tabulate([n for k, n in enumerate(array.shape) if k not in gone], element)


def with_rank(a: Any, rank: int) -> Node:
    """The array with leading axes of length 1 until it has that rank."""
    array = as_node(a)
    return expand_dims(array, range(rank - len(array.shape)))


def at_least_3d(a: Any) -> Node:
    array = with_rank(a, 2)
    return expand_dims(array, 2) if len(array.shape) == 2 else array


def _for_each(rule: Callable[[Any], Node]) -> Callable[..., Any]:
    return lambda *arrays: rule(arrays[0]) if len(arrays) == 1 else tuple(map(rule, arrays))


implements(np.atleast_1d)(_for_each(lambda a: with_rank(a, 1)))
implements(np.atleast_2d)(_for_each(lambda a: with_rank(a, 2)))
implements(np.atleast_3d)(_for_each(at_least_3d))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Node:
    array = as_node(array)
    fit = Fit("np.broadcast_to", array)
    target = fit.shape(shape)
    if len(array.shape) > len(target):
        raise fit.error(f"{g.shape_text(target)} has too few axes")
    fit.broadcast_to(array.shape, target)
    return fit.tabulate(target, lambda *at: spread(array, at))


@implements(np.broadcast_arrays)
def broadcast_arrays(*values: Any) -> tuple[Node, ...]:
    arrays = [as_node(value) for value in values]
    fit = Fit("np.broadcast_arrays", *arrays)
    shape = fit.broadcast(a.shape for a in arrays)
    return tuple([g.build(shape, fit.checked(spread(a, g.axes(shape)))) for a in arrays])


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Node:
    array = as_node(a)
    return reshape(array, [g.volume(array.shape)], order)


@implements(np.reshape)
def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Node:
    array = as_node(a)
    given = parse_shape(newshape if shape is None else shape, signed=True)
    if order == "F":
        return transpose(reshape(transpose(array), given[::-1]))
    if order not in ("C", None):
        raise InputError(f"A symbolic array has no layout, so order={order!r} must be 'C' or 'F'.")
    fit = Fit(f"Reshaping to {g.shape_text(given)}", array)
    target = _completed(given, g.volume(array.shape), fit)
    groups = _groups(array.shape, target)
    # Merging and splitting apart keep each index a plain quotient or a plain sum.
    if any(len(_long(old)) > 1 and len(_long(new)) > 1 for old, new in groups):
        merged = [(old, (g.volume(old),)) for old, _ in groups]
        array = _regroup(array, merged, Fit(""))
        groups = [(middle, new) for (_, middle), (_, new) in zip(merged, groups)]
    return _regroup(array, groups, fit)


def _completed(given: Shape, count: Node, fit: Fit) -> Shape:
    unknown = [k for k, n in enumerate(given) if g.fixed(n) == -1]
    if len(unknown) > 1:
        raise fit.error("only one size can be -1")
    shape = [n if k in unknown else fit.length(n) for k, n in enumerate(given)]
    for k in unknown:
        rest = g.volume(shape[:k] + shape[k + 1 :])
        quotient, remainder = g.divide(count, rest)
        if g.fixed(rest) == 0:
            raise fit.error("-1 could be any size")
        shape[k] = quotient if g.fixed(remainder) == 0 else count // rest
    wanted = g.volume(shape)
    reason = f"it has {g.brief(count)} elements, which must equal {g.brief(wanted)}"
    if count.op == wanted.op == Op.SIZE:
        fit.same(count, wanted)
    fit.need(g.equal(count, wanted), reason)
    return tuple(shape)


def _long(shape: Shape) -> Shape:
    return tuple([n for n in shape if g.fixed(n) != 1])


def _groups(old: Shape, new: Shape) -> list[tuple[Shape, Shape]]:
    """Runs of axes with the same number of elements in both shapes, as short as can be proved."""
    front: list[tuple[Shape, Shape]] = []
    back: list[tuple[Shape, Shape]] = []
    while True:
        for j, k in sorted(itertools.product(range(len(old) + 1), range(len(new) + 1)), key=sum)[
            1:
        ]:
            if g.volume(old[:j]) is g.volume(new[:k]) and g.fixed(g.volume(old[:j])) != 0:
                front.append((old[:j], new[:k]))
                old, new = old[j:], new[k:]
                break
            tails = old[len(old) - j :], new[len(new) - k :]
            if g.volume(tails[0]) is g.volume(tails[1]) and g.fixed(g.volume(tails[0])) != 0:
                back.insert(0, tails)
                old, new = old[: len(old) - j], new[: len(new) - k]
                break
        else:
            return [*front, *[(old, new)] * bool(old or new), *back]


def _regroup(array: Node, groups: Sequence[tuple[Shape, Shape]], fit: Fit) -> Node:
    def element(*at: Node) -> Node:
        position, rest = [], iter(at)
        for old, new in groups:
            flat = g.flat_position([next(rest) for _ in new], new)
            own = iter(g.unravelled(flat, _long(old)))
            position += [g.integer(0) if g.fixed(n) == 1 else next(own) for n in old]
        return g.read(array, position)

    return fit.tabulate([n for _, new in groups for n in new], element)


def flat_or_along(a: Any, axis: Any) -> tuple[Node, int]:
    """The array and axis of a function that works on the raveled array when given no axis."""
    array = ravel(a) if axis is None else with_rank(a, 1)
    return array, 0 if axis is None else parse_axis(axis, len(array.shape))
