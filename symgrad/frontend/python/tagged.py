"""pandas columns and masked selections that have met a symbolic value, and keep their meaning."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from symgrad.base.trees import flatten, unflatten
from symgrad.frontend.python import arrays, lists, native, selections
from symgrad.frontend.python.captured import is_pandas
from symgrad.frontend.python.foreign import any_active
from symgrad.frontend.python.pandas import cells, computing, methods
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.selections import ELEMENTWISE, REDUCTIONS
from symgrad.frontend.python.values import Tagged

#: These take pandas' objects as arrays, and so does all of `np.linalg`.
_BY_POSITION = {np.asarray, np.array, np.dot, np.concatenate, np.stack, np.column_stack, np.average}
_BY_POSITION |= {np.vstack, np.hstack, np.outer, np.diff, np.where, np.einsum, np.sort, np.interp}
_BY_POSITION |= {np.median, np.quantile, np.percentile, np.cov, np.corrcoef, np.bincount}
_BY_POSITION |= {np.nansum, np.nanmean, np.nanmedian, np.convolve, np.inner, np.diag, np.append}
#: These call the method of their name. It takes the arguments that follow.
_BY_METHOD = {**dict.fromkeys([*REDUCTIONS, np.cumsum, np.cumprod], "axis"), np.round: "decimals"}


def is_tagged(value: Any) -> bool:
    return type(value) is Tagged or is_pandas(value)


def apply(r: Reading, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`arrays.apply`, where an argument or an item of one may be tagged."""
    if args and (function in REDUCTIONS or isinstance(function, np.ufunc)):
        args = lists.as_array(r, args[0]), *args[1:]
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
        return selections.apply(
            r, function, is_elementwise or function in ELEMENTWISE, args, kwargs
        )
    name = getattr(function, "__name__", "this")
    if function in _BY_POSITION or getattr(function, "__module__", "") == "numpy.linalg":
        plain = lambda x: cells.numbers(r, x) if is_tagged(x) else x
        values = [type(x)(map(plain, x)) if type(x) in (list, tuple) else plain(x) for x in args]
        return arrays.apply(r, function, *values, **untagged(r, kwargs))
    if function in (operator.matmul, np.matmul):
        return computing.product(r, function, *args)
    if is_elementwise and not kwargs and getattr(function, "nout", 1) == 1:
        like = computing.on_dummies(r, function, args, {})
        return computing.elementwise(r, functools.partial(arrays.apply, r, function), args, like)
    if function is np.clip and computing.is_labelled(args[0]) and not kwargs:
        return methods.method(r, args[0], "clip", *args[1:])
    if function in _BY_METHOD and computing.is_labelled(args[0]) and len(args) < 3:
        given: dict[str, Any] = {"ddof": 0} if function in (np.var, np.std) else {}
        given |= {
            _BY_METHOD[function]: args[1] if args[1:] else 0 if function is np.round else None
        }
        return methods.method(r, args[0], name, **given | kwargs)
    if any_active(r, args, kwargs):
        r.refuse(f"pandas has its own meaning of {name}; use .to_numpy() first")
    return native.run(r, function, *args, **kwargs)


def untagged(r: Reading, value: Any) -> Any:
    """With plain arrays, in tuples and dicts too."""
    leaves, tree = flatten(value)
    return unflatten(tree, [cells.numbers(r, x) if is_tagged(x) else x for x in leaves])
