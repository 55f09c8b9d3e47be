"""Changed copies: `a.at[index].set` and `.add`, and the gathers and scatters with NumPy names.

There is no scatter node. Each element sums over the indices that name it, and the compiler runs
such a sum as a scatter, in linear time.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node, known
from symgrad.frontend.numpy.elementwise import add, cast_like, elementwise
from symgrad.frontend.numpy.indexing import Pick, along, as_indices, gather, select
from symgrad.frontend.numpy.shaping import flat_or_along
from symgrad.functions import make
from symgrad.graph import Node
from symgrad.graph.fitting import Fit, describe, is_unit, spread
from symgrad.graph.shapes import parse_size, replaced
from symgrad.rewrite.changes import is_small

#: So many are compared one by one, which a loop can then write in place.
_FEW_PICKS = 4


class _Update:
    """What an index means to one element of the changed copy."""

    def __init__(self, operation: str, array: Node, index: Any, value: Node) -> None:
        self.array, self.value = array, value
        self.fit = Fit(operation, array, value)
        self.selection = selection = select(array, index, self.fit)
        self.fit.broadcast_to(value.shape, selection.shape)
        self.position = g.axes(array.shape)
        #: Indices over the picks.
        self.over = g.axes(selection.shape[selection.picked], len(array.shape))
        #: Where the element is in the selection, for the axes that slices make.
        self.place = [g.integer(0)] * len(selection.shape)
        #: Whether the slices include the element, and whether the picks at `over` name it.
        self.sliced = self.named = g.TRUE
        for source, i, length in zip(selection.sources, self.position, array.shape):
            if isinstance(source, Pick):
                self.named &= g.equal(i, self._target(source, length))
            else:
                inside, self.place[source[1]] = source[0].locate(i)
                self.sliced &= inside

    def _target(self, pick: Pick, length: Node) -> Node:
        target = spread(pick.indices, self.over)
        if pick.trusted:
            return target
        outside = g.reduce("any", self.over, (target < -length) | (target >= length))
        self.fit.conditions[~outside] = self.selection.diagnostic
        return g.wrapped(target, length)

    def new(self, over: Sequence[Node]) -> Node:
        """The value for the element, from one of the picks."""
        place = list(self.place)
        place[self.selection.picked] = over
        return spread(self.value, [g.integer(0)] * len(self.value.shape) + place)

    def few_picks(self) -> list[tuple[Node, Node]] | None:
        """For each pick, whether it names the element, and its value. None if there are many."""
        lengths = [g.fixed(g.extent(i)) or _FEW_PICKS + 1 for i in self.over]
        if math.prod(lengths) > (1 if is_small(self.array) else _FEW_PICKS):
            return None
        points = map(g.as_shape, np.ndindex(*lengths))
        return [(g.substitute(self.named, dict(zip(self.over, at))), self.new(at)) for at in points]

    def result(self, changed: Node, condition: Node) -> Node:
        body = g.select(self.sliced & condition, changed, g.element(self.array))
        return g.build(self.array.shape, self.fit.checked(body))


def _operands(a: Any, value: Any) -> tuple[Node, Node]:
    """NumPy's `a[i] = 0.5` cuts the value to suit integers, and its derivative would be lost."""
    array, new = as_node(a), as_node(value)
    if array.dtype in (g.REAL, new.dtype) or new.dtype == g.BOOL:
        return array, new
    values, dtype = known(new), np.dtype(g.NUMPY_DTYPES[array.dtype])
    if values is not None and np.isfinite(values).all() and (values.astype(dtype) == values).all():
        return array, cast_like(new, array)
    raise InputError(
        f"An array of {dtype} cannot hold {np.dtype(g.NUMPY_DTYPES[new.dtype])} values. Convert "
        "the array first, as in a.astype(float).at[index], or the value, as in v.astype(int)."
    )


@implements(operator.setitem)
def set_at(a: Any, index: Any, value: Any) -> Node:
    array, new = _operands(a, value)
    if (mask := _symbolic_mask(array, index, new)) is not None:
        return elementwise("a.at[mask].set", g.select, mask, new, array)
    update = _Update("a.at[index].set", array, index, new)
    lengths = tuple(map(g.extent, update.over))
    if (picks := update.few_picks()) is not None:
        *earlier, (named, value) = picks
        for own, other in earlier[::-1]:
            value, named = g.select(named, value, other), named | own
        return update.result(value, named)

    # The last pick that names an element wins. Which that is depends on the picked axes alone.
    turn = g.select(update.named, g.flat_position(update.over, lengths), g.identity("max", g.INT))
    winner = g.stored(g.reduce("max", update.over, turn))
    return update.result(update.new(g.unravelled(winner, lengths)), winner >= 0)


@implements(operator.iadd)
def add_at(a: Any, index: Any, value: Any) -> Node:
    array, new = _operands(a, value)
    if (mask := _symbolic_mask(array, index, new)) is not None:
        return elementwise("a.at[mask].add", lambda m, x: g.select(m, add(x, new), x), mask, array)
    update = _Update("a.at[index].add", array, index, new)
    if (picks := update.few_picks()) is not None:
        terms = [g.promote(value)[0] for _, value in picks]
        if len(picks) > 1:
            terms = [g.select(named, t, g.zero(t.dtype)) for (named, _), t in zip(picks, terms)]
        total = g.convert(g.element(array) + g.add_all(terms), array.dtype)
        return update.result(total, g.any_of([named for named, _ in picks]))
    [term] = g.promote(update.new(update.over))
    total = g.reduce("sum", update.over, g.select(update.named, term, g.zero(term.dtype)))
    return update.result(g.convert(g.element(array) + total, array.dtype), g.TRUE)


def combine_at(ufunc: np.ufunc, a: Any, index: Any, value: Any) -> Node:
    """What `np.maximum.at` or `np.minimum.at` leaves."""
    if ufunc not in (np.maximum, np.minimum):
        raise UnsupportedError("only add, subtract, maximum and minimum can be scattered")
    array, new = _operands(a, value)
    update, kind = _Update(f"np.{ufunc.__name__}.at", array, index, new), ufunc.__name__[:3]
    old, term = g.promote(g.element(array), update.new(update.over))
    best = g.reduce(kind, update.over, g.select(update.named, term, g.identity(kind, term.dtype)))
    if best.dtype == g.REAL:
        # Zeros with the slopes of the picks that tie. Unlike those of `reduce`, they are scattered.
        gap = term - (best := g.stop(g.stored(best)))
        ties = update.named & (gap >= 0 if kind == "max" else gap <= 0)
        total, count = (g.reduce("sum", update.over, g.select(ties, x, 0.0)) for x in (gap, 1.0))
        best += g.stored(total) / g.stored(make("maximum", count, g.real(1.0)))
    return update.result(g.convert(make(ufunc.__name__, old, best), array.dtype), g.TRUE)


def _symbolic_mask(array: Node, index: Any, value: Node) -> Node | None:
    """The index, in the array's rank, if it is a mask that gives one scalar to all it selects."""
    if isinstance(index, tuple | slice | None | type(...)) or value.shape:
        return None
    mask = as_indices(index, masks=True)
    rank = len(mask.shape)
    if mask.dtype != g.BOOL or known(mask) is not None or rank > len(array.shape):
        return None
    fit = Fit("a.at[mask]", array, mask)
    fit.same_shape([mask.shape, array.shape[:rank]])
    return fit.tabulate(array.shape, lambda *at: g.read(mask, at[:rank]))


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Node:
    array, axis = flat_or_along(a, axis)
    picks, last = as_indices(indices), array.shape[axis] - 1
    if mode == "wrap":
        picks = elementwise("np.take", lambda i: i % (last + 1), picks)
    elif mode == "clip":
        picks = elementwise("np.take", lambda i: g.imax(g.imin(i, last), 0), picks)
    elif mode != "raise":
        raise InputError(f"np.take takes mode='raise', 'wrap' or 'clip', not {mode!r}.")
    return along(array, axis, picks)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Node:
    array, axis = flat_or_along(arr, axis)
    picks = as_indices(indices)
    fit = Fit("np.take_along_axis", array, picks)
    if len(picks.shape) != len(array.shape):
        raise fit.error("the numbers of axes must be equal")
    shape = fit.broadcast([replaced(array.shape, axis, picks.shape[axis]), picks.shape])
    diagnostic = g.Diagnostic("index", f"An index is out of range for {describe(array)}.")

    def element(*at: Node) -> Node:
        own = [g.integer(0) if is_unit(n) else i for i, n in zip(at, array.shape)]
        position = replaced(own, axis, spread(picks, at))
        return gather(array, position, [k == axis for k in range(len(at))], diagnostic)

    return fit.tabulate(shape, element)


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Node:
    bins, mass = as_indices(x), as_node(1 if weights is None else weights)
    fit = Fit("np.bincount", bins, *[mass] * (weights is not None))
    if len(bins.shape) != 1:
        raise fit.error("it takes a vector")
    fit.same_shape([a.shape for a in fit.operands])
    count, values = fit.length(parse_size(minlength, signed=True)), known(bins)
    if values is not None:
        count = g.imax(count, int(values.max(initial=-1)) + 1)
    elif g.fixed(count) == 0:
        raise UnsupportedError(
            "The size of np.bincount would depend on the data. Give it as minlength."
        )
    [e] = g.axes(bins.shape, 1)
    target = g.read(bins, [e])
    term = mass if weights is None else g.to_real(g.read(mass, [e]))
    outside = g.reduce("any", [e], (target < 0) | (target >= count))
    fit.need(~outside, f"every value must be in range({g.brief(count)})", "index")
    return fit.tabulate(
        [count], lambda i: g.reduce("sum", [e], g.select(g.equal(i, target), term, 0))
    )
