"""What a mask selects, such as `x[x > 0]`, without knowing how many those are.

It is all the values, and the mask. The axes of the values that the mask lacks are those of an item.
What cannot be done so takes the entries that this call selects: see `indexing.unmasked`.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import arrays, indexing, native
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, Tagged, is_number, is_selection, node_of

ELEMENTWISE = {np.where, np.clip, np.round, np.nan_to_num, np.copy}
REDUCTIONS = {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min}
_PRODUCTS = (operator.matmul, np.matmul, np.dot)


def _item_rank(selected: Tagged) -> int:
    return int(selected.values.ndim - selected.mask.ndim)


def _share_mask(r: Reading, parts: Any) -> bool:
    masks = {r.contents(x.mask) for x in parts if type(x) is Tagged}
    return len(masks) == 1 and not r.is_literal


def apply(r: Reading, function: Any, is_elementwise: bool, args: Any, kwargs: Any) -> Any:
    if _share_mask(r, args):
        run = _elementwise if is_elementwise else _product if function in _PRODUCTS else _reduced
        if (found := run(r, function, args, kwargs)) is not MISSING:
            return found
    return arrays.apply(r, function, *args, **kwargs)


def _elementwise(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    own = [x for x in args if type(x) is Tagged]
    rank = _item_rank(own[0])
    fits = lambda x: _item_rank(x) == rank if type(x) is Tagged else _is_per_item(x, rank)
    is_one = getattr(function, "nout", 1) == 1 and (function is not np.where or len(args) == 3)
    if kwargs or not is_one or not all(map(fits, args)):
        return MISSING
    values = arrays.apply(r, function, *[x.values if type(x) is Tagged else x for x in args])
    return indexing.selection(r, values, own[0].mask)


def _is_per_item(value: Any, rank: int) -> bool:
    return is_number(value) or (is_numeric(value) and value.ndim <= rank)


def _product(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    a, b = args[0], args[-1]
    if kwargs or type(a) is not Tagged:
        return MISSING
    if type(b) is Tagged and not _item_rank(a) and not _item_rank(b) and a.values.dtype != bool:
        return r.call(np.sum, r.call(np.multiply, a, b))
    if _item_rank(a) == 1 and is_numeric(b) and b.ndim in (1, 2):
        return indexing.selection(r, r.call(np.matmul, a.values, b), a.mask)
    return MISSING


def _reduced(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    is_norm, options = function is np.linalg.norm, dict(kwargs)
    if not (function in REDUCTIONS or is_norm) or len(args) > 2 - is_norm:
        return MISSING
    own, axis = args[0], args[1] if args[1:] else options.pop("axis", None)
    if type(own) is not Tagged or not set(options) <= {"ddof", "keepdims"}:
        return MISSING
    rank, lead = _item_rank(own), own.mask.ndim
    if axis is not None and not (type(axis) is int and -rank - 1 <= axis <= rank):
        return MISSING
    if axis is not None and (axis := axis % (rank + 1)):
        values = r.call(function, own.values, axis=axis + lead - 1, **options)
        return indexing.selection(r, values, own.mask)
    if "keepdims" in options or (is_norm and axis is not None):
        return MISSING
    where = r.subscript(own.mask, (..., *[None] * rank))
    if is_norm:
        return r.call(function, r.call(np.ravel, r.call(np.where, where, own.values, 0)))
    if function in (np.max, np.min):
        if own.values.dtype.kind not in "fi":
            return MISSING
        r.assume(node_of(arrays.apply(r, np.any, own.mask)))
        is_real = own.values.dtype.kind == "f"
        most = np.inf if is_real else min(np.iinfo(own.values.dtype).max, 2**62)
        options["initial"] = most if function is np.min else -most - (not is_real)
    if rank:
        where = r.call(np.broadcast_to, where, r.attribute(own.values, "shape"))
        options["axis"] = axis if axis is None else tuple(range(lead))
    return arrays.apply(r, function, own.values, where=where, **options)


def attribute(r: Reading, own: Tagged, name: str) -> Any:
    if name in ("ndim", "dtype"):
        return 1 + _item_rank(own) if name == "ndim" else own.values.dtype
    if (function := getattr(np, name, None)) in REDUCTIONS or name in ("copy", "dot"):
        return native.Bound(lambda *args, **kwargs: r.call(function, own, *args, **kwargs))
    if name in ("size", "shape"):
        count = r.call(int, arrays.apply(r, np.count_nonzero, own.mask))
        shape = count, *r.attribute(own.values, "shape")[own.mask.ndim :]
        return shape if name == "shape" else r.call(np.prod, shape) if shape[1:] else count
    return r.attribute(indexing.unmasked(r, own), name)


def item(r: Reading, own: Tagged, index: Any) -> Any:
    first, *rest = index if type(index) is tuple and index else (index,)
    is_all = type(first) is slice and first.start is first.stop is first.step is None
    is_plain = all(x is None or type(x) in (int, slice) for x in rest)
    if is_all and rest and is_plain and not r.is_literal and not native.has_symbols(r, rest):
        return indexing.selection(
            r, r.subscript(own.values, (*[first] * own.mask.ndim, *rest)), own.mask
        )
    is_mask = is_selection(index) and index.values.dtype == bool and not _item_rank(index)
    if is_mask and _share_mask(r, [own, index]):
        both = r.call(np.logical_and, own.mask, index.values)
        return indexing.selection(r, indexing.copied(r, own.values), both)
    return r.subscript(indexing.unmasked(r, own), index)


def _safe_index(r: Reading, array: Any, index: Any) -> tuple[Any, Any] | None:
    """For one that begins with selected integers: one that is in range all over, and the mask."""
    parts = list(index) if type(index) is tuple else [index]
    count = sum(map(is_selection, parts))
    own, rest = parts[:count], parts[count:]
    is_whole = lambda x: is_selection(x) and x.values.dtype.kind == "i" and not _item_rank(x)
    if not (own and all(map(is_whole, own)) and _share_mask(r, own) and array.size != 0):
        return None
    if count > array.ndim or not all(type(x) in (int, slice) for x in rest):
        return None

    def safe(x: Tagged, length: Any) -> Any:
        at = g.element(r.contents(x.values))
        is_inside = at.op is g.Op.INDEX and g.extent(at) is g.constant(length)
        return x.values if is_inside else r.call(np.where, x.mask, x.values, 0)

    return (*map(safe, own, array.shape), *rest), own[0].mask


def gathered(r: Reading, array: np.ndarray, index: Any) -> Any:
    """`array[index]` as a selection, if the index is one. Else MISSING."""
    if not (is_numeric(array) and (found := _safe_index(r, array, index))):
        return MISSING
    return indexing.selection(r, r.subscript(array, found[0]), found[1])


def for_adding(r: Reading, array: np.ndarray, index: Any, value: Any) -> tuple[Any, Any]:
    """The same for `np.add.at`, with zeros for what is not selected."""
    if is_selection(index) and (found := _safe_index(r, array, index)):
        rank, mask = array.ndim - 1, found[1]
        is_own = is_selection(value) and _item_rank(value) == rank
        if (is_own and _share_mask(r, [index, value])) or is_number(value):
            where = r.subscript(mask, (..., *[None] * rank))
            return found[0], r.call(np.where, where, value.values if is_own else value, 0)
    return index, value


def in_place(r: Reading, own: Tagged, result: Any) -> Any:
    """The store of `own += x`."""
    if is_selection(result) and _share_mask(r, [own, result]):
        indexing.in_place(r, own.values, result.values)
        return own
    indexing.in_place(r, plain := indexing.unmasked(r, own), result)
    return plain
