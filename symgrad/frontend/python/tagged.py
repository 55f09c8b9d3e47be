"""pandas columns and masked selections that have met a symbolic value, and keep their meaning."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symgrad.base.trees import flatten, unflatten
from symgrad.frontend.python import arrays, indexing, native
from symgrad.frontend.python.captured import is_pandas
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Tagged, is_number, node_of

_ELEMENTWISE = {np.where, np.clip, np.round, np.nan_to_num, np.copy}
_REDUCTIONS = {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min}
#: pandas leaves NaN out of these.
_SKIPPING: dict[Any, Any] = {
    np.sum: np.nansum,
    np.prod: np.nanprod,
    np.mean: np.nanmean,
    np.var: np.nanvar,
}
_SKIPPING |= {np.std: np.nanstd, np.max: np.nanmax, np.min: np.nanmin}
_BY_POSITION = {np.asarray, np.array, np.dot, np.concatenate, np.stack, np.column_stack, np.average}
_BY_POSITION |= {np.vstack, np.hstack, np.outer, np.linalg.norm, np.diff, np.where, np.einsum}


def is_tagged(value: Any) -> bool:
    return type(value) is Tagged or is_pandas(value)


def apply(r: Reading, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`arrays.apply`, where an argument or an item of one may be tagged."""
    tagged = [
        x for arg in args for x in (arg if type(arg) in (list, tuple) else [arg]) if is_tagged(x)
    ]
    if not tagged:
        return arrays.apply(r, function, *args, **kwargs)
    is_elementwise = isinstance(function, np.ufunc) and not function.signature
    is_elementwise |= (
        getattr(function, "__module__", "") == "_operator" and function is not operator.matmul
    )
    if all(type(x) is Tagged and x.index is None for x in tagged):
        return _on_selections(r, function, is_elementwise or function in _ELEMENTWISE, args, kwargs)
    values = [_column(r, x) if is_tagged(x) else x for x in args]
    values = [
        [_column(r, y) if is_tagged(y) else y for y in x] if type(x) in (list, tuple) else x
        for x in values
    ]
    is_product = function in (operator.matmul, np.matmul)
    labels = [x.index for x in tagged if getattr(x, "ndim", 1) == 1 and x.index is not None]
    if function in _BY_POSITION:
        return arrays.apply(r, function, *values, **kwargs)
    if any(not own.equals(labels[0]) for own in labels):
        r.refuse("pandas would align columns whose labels differ; use .align or .to_numpy()")
    if is_product and (len(labels) == len(tagged) or (not labels and args[0] is tagged[0])):
        result = arrays.apply(r, function, *values)
        return Tagged(result, args[0].index) if not labels and np.ndim(result) == 1 else result
    if len(labels) == len(tagged) and (is_elementwise or function in (np.clip, np.round, np.copy)):
        return Tagged(arrays.apply(r, function, *values, **kwargs), labels[0])
    if len(labels) == len(tagged) and function in _REDUCTIONS:
        return arrays.apply(r, _SKIPPING.get(function, function), *values, **kwargs)
    r.refuse(f"pandas has its own meaning of {function.__name__}; use .to_numpy() first")


def untagged(r: Reading, value: Any) -> Any:
    """With plain arrays, in tuples and dicts too."""
    leaves, tree = flatten(value)
    return unflatten(tree, [_column(r, x) if is_tagged(x) else x for x in leaves])


def _column(r: Reading, value: Any) -> Any:
    if type(value) is Tagged:
        return indexing.unmasked(r, value) if value.index is None else value.values
    return native.run(r, np.asarray, value).copy()


def _on_selections(r: Reading, function: Any, is_elementwise: bool, args: Any, kwargs: Any) -> Any:
    masks = [x.mask for x in args if type(x) is Tagged]
    is_one = masks and all(r.contents(mask) is r.contents(masks[0]) for mask in masks)
    values = [x.values if type(x) is Tagged else x for x in args]
    if is_one and not r.is_literal and all(type(x) is Tagged or is_number(x) for x in args):
        if is_elementwise and not kwargs:
            return Tagged(arrays.apply(r, function, *values), mask=masks[0])
        if function in _REDUCTIONS and len(args) == 1 and set(kwargs) <= {"ddof"}:
            if function in (np.max, np.min):
                r.assume(node_of(arrays.apply(r, np.any, masks[0])))
                kwargs = {"initial": -np.inf if function is np.max else np.inf}
            return arrays.apply(r, function, values[0], where=masks[0], **kwargs)

    def plain(x: Any) -> Any:
        return indexing.unmasked(r, x) if type(x) is Tagged else x

    values = [type(x)(map(plain, x)) if type(x) in (list, tuple) else plain(x) for x in args]
    return arrays.apply(r, function, *values, **kwargs)


def attribute(r: Reading, value: Tagged, name: str) -> Any:
    function = getattr(np, name, None)
    if name in ("ndim", "dtype"):
        return 1 if name == "ndim" else value.values.dtype
    if value.index is None:
        if function in _REDUCTIONS or name == "copy":
            return native.Bound(lambda **kwargs: apply(r, function, value, **kwargs))
        if name in ("size", "shape"):
            count = arrays.apply(r, np.count_nonzero, value.mask)
            return count if name == "size" else (count,)
        return r.attribute(indexing.unmasked(r, value), name)
    if name in ("shape", "size", "index", "values"):
        return (
            getattr(value, name) if name in ("index", "values") else r.attribute(value.values, name)
        )
    if name == "to_numpy":
        return native.Bound(lambda *_, **__: value.values)
    if name in ("std", "var"):
        return native.Bound(lambda ddof=1: apply(r, function, value, ddof=ddof))
    if function in _REDUCTIONS or name in ("abs", "copy", "round"):
        return native.Bound(lambda: apply(r, function, value))
    if name == "clip":
        return native.Bound(lambda lower=None, upper=None: apply(r, np.clip, value, lower, upper))
    if name in ("pow", "dot"):
        return native.Bound(
            lambda other: apply(r, np.power if name == "pow" else np.matmul, value, other)
        )
    r.refuse(f"pandas has its own meaning of {name}; use .to_numpy() first")
