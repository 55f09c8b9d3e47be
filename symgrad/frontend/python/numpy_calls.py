"""A call of one of NumPy's functions: `out` and `where`, views, and then its rule."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.frontend import dispatch
from symgrad.frontend.python import arrays, indexing, native, tagged
from symgrad.frontend.python.foreign import any_active, as_it_is
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, holds_complex

#: Reads a Python function on the arguments.
Read = Callable[[Any, Any, Any], Any]


def _only_moves(subscripts: Any) -> bool:
    given, arrow, kept = str(subscripts).replace(" ", "").partition("->")
    return set(given) == set(kept) if arrow else len(set(given)) == len(given)


_AT_LEAST = (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def call_numpy(r: Reading, read: Read, function: Any, args: Any, kwargs: Any) -> Any:
    kwargs = dict(kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs["out"] = args[: function.nin], args[function.nin]
    out = kwargs.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(function, np.ufunc) and (
        out is not None or native.has_symbols(r, (args, kwargs))
    ):
        where, dtype = kwargs.pop("where", True), kwargs.pop("dtype", None)
        if where is not True or dtype is not None:
            result = r.call(
                function,
                *(args if dtype is None else [r.call(np.asarray, x, dtype) for x in args]),
                **kwargs,
            )
            result = (
                result
                if where is True
                else r.call(np.where, where, result, 0 if out is None else out)
            )
            if out is not None:
                indexing.in_place(r, out, result)
            return result if out is None else out
    if out is not None:
        indexing.in_place(r, out, r.call(function, *args, **kwargs))
        return out
    first = function is np.einsum and len(args) == 2 and _only_moves(args[0])
    is_one = len(args) == 1 or function not in (np.einsum, np.broadcast_arrays, *_AT_LEAST)
    is_view = function in arrays.VIEWS or (function is np.imag and any(map(holds_complex, args)))
    if is_view and args and (first or is_one):
        array = (
            indexing.viewed(r, args[first]) if isinstance(args[first], np.ndarray) else args[first]
        )
        take = functools.partial(np.einsum, args[0]) if first else function
        if (
            found := indexing.view(r, take, array, *args[1 + first :], **({} if first else kwargs))
        ) is not MISSING:
            return found
    if not native.has_symbols(r, (args, kwargs)):
        return (
            as_it_is(r, function, args, kwargs)
            if not isinstance(function, np.ufunc)
            else r.heap.born(native.run(r, function, *args, **kwargs))
        )
    args = [
        r.call(np.asarray, x)
        if isinstance(x, np.ndarray) and x.dtype == object
        else r.call(list, x)
        if isinstance(x, native.Interpreted) and not callable(x)
        else x
        for x in args
    ]
    source = getattr(function, "__wrapped__", None)
    if (
        function not in dispatch.RULES
        and isinstance(source, types.FunctionType)
        and any_active(r, args, kwargs)
    ):
        is_smooth = any(map(r.is_active, arrays.nodes_in(r, (args, kwargs))))
        if is_smooth:
            return read(source, args, kwargs)
    result = tagged.apply(r, function, *args, **kwargs)
    if function in dispatch.MAY_RAISE or r.traps:
        r.unless_finite(result)
    return result
