"""Sorting and searching. Positions are integers, and derivatives follow the gather they drive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.elementwise import astype, elementwise
from symgrad.frontend.numpy.reductions import Reduction, materialised, total
from symgrad.frontend.numpy.shaping import expand_dims, flat_or_along, moveaxis, reshape
from symgrad.functions.reals import is_whole
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import parse_axes, replaced
from symgrad.routines.argsort import Argsort, counted, precedes
from symgrad.routines.searchsorted import Searchsorted


def _order(array: Node) -> Node:
    """The stable order along the last axis."""
    return counted(array) or g.call(Argsort(), [array], array.shape[:-1])[0]


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    array, axis = flat_or_along(a, axis)
    return moveaxis(_order(moveaxis(array, axis, -1)), -1, axis)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    array, axis = flat_or_along(a, axis)
    order = argsort(array, axis)
    return g.tabulate(array.shape, lambda *at: g.read(array, replaced(at, axis, g.read(order, at))))


# A sorted array is one of the arrangements that a partition may give.
implements(np.partition)(lambda a, kth, axis=-1: sort(a, axis))
implements(np.argpartition)(lambda a, kth, axis=-1: argsort(a, axis))


def _first_extreme(kind: str) -> Callable[..., Node]:
    def first(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
        array = as_node(a)
        values = materialised(array) if array.dtype == g.REAL else astype(array, int)
        r, wide = (Reduction(f"np.arg{kind}", values, axis, keep) for keep in (keepdims, True))
        r.fit.operands = (array,)
        r.need_elements()
        best = r.beside(wide.result(wide.reduce(kind, wide.term)))
        place = g.flat_position(r.over, tuple(map(g.extent, r.over)))
        is_best = g.equal(r.term, best) | g.isnan(r.term)
        return r.result(r.reduce("min", g.select(is_best, place, g.identity("min", g.INT))))

    return first


implements(np.argmax)(_first_extreme("max"))
implements(np.argmin)(_first_extreme("min"))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Literal["left", "right"] = "left") -> Node:
    table, values = as_node(a), as_node(v)
    if len(table.shape) != 1:
        raise Fit("np.searchsorted", table).error("it searches a vector")
    if side not in ("left", "right"):
        raise InputError(f"np.searchsorted takes side='left' or 'right', not {side!r}.")
    length = g.fixed(table.shape[0])
    if length is None:
        return g.call(Searchsorted(side), [table, values])[0]

    def is_past(place: Node, value: Node) -> Node:
        entry = g.read(table, [place])
        return precedes(entry, value) if side == "left" else ~precedes(value, entry)

    def bisect(*at: Node) -> Node:
        # The span that is left has the same size whichever half is kept, so this has no loop.
        value, low, span = g.read(values, at), g.integer(0), length
        while span > 1:
            low += g.select(is_past(low + span // 2 - 1, value), span // 2, 0)
            span -= span // 2
        return low + is_past(low, value) if length else low

    return g.tabulate(values.shape, bisect)


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Node:
    if method != "linear":
        raise UnsupportedError(
            f"Quantiles do not take method={method!r}. Use 'linear', or np.sort."
        )
    array, share = as_node(a), astype(q, float)
    axes = sorted(parse_axes(axis, len(array.shape)))
    kept = [n for k, n in enumerate(array.shape) if k not in axes]
    length = g.volume([array.shape[k] for k in axes])
    ranked = sort(reshape(moveaxis(array, axes, range(-len(axes), 0)), [*kept, length]))
    skips_nan &= array.dtype == g.REAL
    counts = total(elementwise("", lambda x: ~g.isnan(x), ranked), -1) if skips_nan else None
    diagnostic = g.Diagnostic(
        "shape", "A quantile must be between 0 and 1, a percentile 0 and 100."
    )

    can_move = any(node.op is Op.INPUT for node in g.walk([share]))

    def element(*at: Node) -> Node:
        p, rest = g.read(share, at[: len(share.shape)]), at[len(share.shape) :]
        count = length if counts is None else g.read(counts, rest)  # NaN is sorted last.
        exact = p * (count - 1)
        low = (count - 1) // 2 if g.is_value(p, 0.5) else g.to_int(exact)
        # A share that can move needs a neighbour even where it falls on a value, for its slope.
        low = g.pos(g.imin(low, count - 2)) if can_move else low
        high = g.imin(low + 1, count - 1) if can_move else low + 1
        below, above, last = (g.to_real(g.read(ranked, [*rest, k])) for k in (low, high, count - 1))
        part = exact - low
        line = (1 - part) * below + part * above
        if can_move:
            value = g.select(g.isnan(line) & is_whole(part), g.select(part > 0, above, below), line)
        else:
            value = g.select(part > 0, line, below)
        value = g.select(count > 0, g.select(g.isnan(last), last, value), np.nan)
        return g.require((p >= 0) & (p <= 1), value, diagnostic)

    result = g.tabulate((*share.shape, *kept), element)
    return expand_dims(result, [len(share.shape) + k for k in axes]) if keepdims else result


def _quantiles(quantile: Any, percentile: Any, median: Any, skips_nan: bool) -> None:
    @implements(quantile)
    def by_share(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Node:
        return _quantile(a, q, axis, method, keepdims, skips_nan)

    @implements(percentile)
    def by_percent(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Node:
        share = g.build(as_node(q).shape, g.element(as_node(q)) / 100)
        return _quantile(a, share, axis, method, keepdims, skips_nan)

    implements(median)(
        lambda a, axis=None, *, keepdims=False: by_share(a, 0.5, axis, keepdims=keepdims)
    )


_quantiles(np.quantile, np.percentile, np.median, False)
_quantiles(np.nanquantile, np.nanpercentile, np.nanmedian, True)
