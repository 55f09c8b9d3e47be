"""A slice of one axis, exact for every size."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.frontend.lifting import as_node
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import as_size, parse_size, whole

#: Bounds beyond this, such as sys.maxsize, are cut down so that arithmetic on them cannot overflow.
_FARTHEST = 2**60


class Stride(NamedTuple):
    """The positions `first + step*k` for k in `range(length)`."""

    first: Node
    step: Node
    length: Node

    def position(self, k: Node) -> Node:
        return self.first + self.step * k

    def locate(self, position: Node) -> tuple[Node, Node]:
        """Whether a position is one of these, and which."""
        sign = -1 if (self.step < 0) is g.TRUE else 1
        distance, gap = (position - self.first) * sign, self.step * sign
        inside = (distance >= 0) & (distance < self.length * gap)
        return inside & g.equal(distance % gap, 0), distance // gap


def resolve(piece: slice, length: Node, fit: Fit) -> Stride:
    """What a slice takes from an axis."""
    start, stop, step = (_bound(part, fit) for part in (piece.start, piece.stop, piece.step))
    step = g.integer(1) if step is None else step
    if not step.plain:
        raise UnsupportedError("The step of a slice cannot depend on the data. Use an index array.")
    if any(bound is not None and not bound.plain for bound in (start, stop)):
        return _window(piece, step, length, fit)
    if step.op is not Op.CONST and g.nonnegative(-step):
        fit.need(step < 0, "the step of a slice must not be 0")
    elif g.fixed(step) is None or step.literal >= 0:
        fit.need(step > 0, "the step of a slice must be positive, or a fixed negative number")
        return _forward(start, stop, step, length)
    # Backwards is forwards along the mirrored axis, where index i is -1 - i.
    start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    first, _, count = _forward(start, stop, -step, length)
    return Stride(length - 1 - first, step, count)


def _bound(value: Any, fit: Fit) -> Node | None:
    if value is None:
        return None
    if isinstance(value, int):
        return g.integer(max(-_FARTHEST, min(value, _FARTHEST)))
    if isinstance(value, sp.Expr):
        return parse_size(value, signed=True)
    node = whole(as_node(value))
    if node.shape or node.dtype != g.INT:
        raise fit.error(f"the bounds of a slice must be integers, and {g.brief(node)} is not")
    return as_size(node) or node


def _forward(start: Node | None, stop: Node | None, step: Node, length: Node) -> Stride:
    # Each end is clamped on one side only: past the other, the slice is empty anyway.
    low = (
        g.integer(0) if start is None else _from_front(start, length, g.pos(start + length), start)
    )
    high = (
        length if stop is None else _from_front(stop, length, stop + length, g.imin(stop, length))
    )
    if g.fixed(low) == 0 and high is length and g.fixed(step) == 1:
        return Stride(low, step, length)
    return Stride(low, step, g.pos((high - low + step - 1) // step))


def _from_front(bound: Node, length: Node, if_negative: Node, otherwise: Node) -> Node:
    negative = bound < 0
    if negative.op is not Op.CONST and g.nonnegative(bound + 2 - length):
        # Such as n - 1, which is negative only where the axis is too short for it to matter.
        return g.pos(otherwise)
    return g.select(negative, if_negative, otherwise)


def _window(piece: slice, step: Node, length: Node, fit: Fit) -> Stride:
    """`a[i : i + 3]` where i is data, as in a scan. Its size is fixed, so it must fit."""
    width = None
    if piece.start is not None and piece.stop is not None and (g.fixed(step) or 0) > 0:
        start, stop = whole(as_node(piece.start)), whole(as_node(piece.stop))
        width = as_size(stop - start)
    if width is None:
        raise UnsupportedError(
            "The size of this slice would depend on the data. Use a window of known size such as "
            "a[i : i + 3], or a mask: np.where(sg.arange(n) < i, a, 0)."
        )
    first, count = g.wrapped(start, length), g.pos((width + step - 1) // step)
    inside = (first >= 0) & (first + (count - 1) * step < length) & ((start >= 0) | (stop < 0))
    fit.need(inside, "a slice whose start is data must lie inside the array", "index")
    return Stride(first, step, count)
