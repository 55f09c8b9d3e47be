"""A call of a method of a built-in type: an array, a list, a dict or a ufunc."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from symgrad.frontend.python import (
    arrays,
    attributes,
    branches,
    indexing,
    library,
    lists,
    native,
    operators,
    sparse,
    tagged,
)
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.foreign import CHANGING, as_it_is, only_shows, shown
from symgrad.frontend.python.memory import built_in
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Formal,
    Rows,
    Scalar,
    holds_complex,
    sample,
    scalar,
    traits_of,
    untied,
)

_BY_COLUMN = ("sum", "prod", "mean", "max", "min", "any", "all", "cumsum", "cumprod")


def method(r: Reading, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Of a built-in type."""
    if native.holds_codes(r, owner):
        return r.call(r.attribute(owner, name), *args, **kwargs)
    if name == "__getattribute__" and operators.is_users(owner):
        return attributes.look_up(r, owner, *args)
    if name == "__setattr__" and operators.is_users(owner):
        return attributes.assign(r, owner, *args)
    if isinstance(owner, np.ufunc):
        if name == "at":
            return library.scatter(r, owner, *args)
        if name == "reduceat" and native.has_symbols(r, (args, kwargs)):
            return r.call(library.reduce_at, owner, *args, **kwargs)
        run = tagged.apply if native.has_symbols(r, (args, kwargs)) else native.run
        return run(
            r,
            getattr(owner, name),
            *[r.call(np.asarray, x) if k == 0 else x for k, x in enumerate(args)],
            **kwargs,
        )
    if isinstance(owner, np.ndarray) and name == "dot" and native.has_symbols(r, args):
        owner = arrays.without_subclass(r, owner)
    if type(owner) is Scalar or (isinstance(owner, np.ndarray) and is_numeric(owner)):
        return _of_array(r, owner, name, args, kwargs)
    if type(owner).__name__ == "SuperLU" and native.has_symbols(r, (args, kwargs)):
        return r.call(sparse.stand_ins().solve_with, owner, *args, **kwargs)
    if isinstance(owner, dict):
        return _of_dict(r, owner, name, args, kwargs)
    if isinstance(owner, list | set) and name in CHANGING:
        if name in ("extend", "__iadd__"):
            args = (r.call(list, args[0]),)
        elif name == "sort":
            name, args, kwargs = "__setitem__", (slice(None), r.call(sorted, owner, **kwargs)), {}
        elif isinstance(owner, set) or name == "remove":
            args = native.concrete(r, args, name)
        if isinstance(owner, list) and name not in ("append", "extend", "__iadd__"):
            lists.opened(r, owner)
        r.changing(owner)
        return built_in(owner, name)(*args, **kwargs)
    if isinstance(owner, collections.deque) and owner not in r.captured:
        r.changing(owner)
        given = [list(r.iterate(x)) if name.startswith("extend") else x for x in args]
        is_compared = name in ("index", "count", "remove")
        return (
            as_it_is(r, getattr(owner, name), args, kwargs)
            if is_compared
            else getattr(owner, name)(*given)
        )
    if isinstance(owner, list) and name == "copy":
        return r.call(list, owner)
    if isinstance(owner, str):
        return shown(r, getattr(owner, name), args, kwargs)
    if name == "__init__" and not args:
        return None
    function = getattr(owner, name)
    return (
        shown(r, function, args, kwargs)
        if only_shows(function)
        else as_it_is(r, function, args, kwargs)
    )


def _of_dict(r: Reading, owner: dict[Any, Any], name: str, args: Any, kwargs: Any) -> Any:
    if name in ("keys", "values", "items", "copy"):
        own = r.call(dict, owner)
        return (
            own if name == "copy" else list(getattr(own, name)()) if name != "keys" else own.keys()
        )
    if name in ("update", "__ior__"):
        for key, value in r.call(dict, *args, **kwargs).items():
            r.put(owner, key, value)
        return None if name == "update" else owner
    if name == "clear":
        for key in list(r.iterate(owner)):
            r.put(owner, key, MISSING)
        return None
    if name not in ("get", "pop", "setdefault", "__getitem__", "__setitem__", "__contains__"):
        return as_it_is(r, getattr(owner, name), args, kwargs)
    key, default = native.concrete(r, args[0], "a key"), list(args[1:])
    if name == "__setitem__":
        return r.put(owner, key, *default)
    if name == "__contains__":
        return operators.contains(r, owner, key)

    def present() -> Any:
        value = operators.dict_item(r, owner, key)
        if name == "pop":
            r.put(owner, key, MISSING)
        return value

    def absent() -> Any:
        if name == "__getitem__" or (name == "pop" and not default):
            raise KeyError(key)
        if name == "setdefault":
            r.put(owner, key, *default or [None])
        return default[0] if default else None

    return branches.unless_set(r, owner, key, absent, present)


def _of_array(r: Reading, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    if type(owner) is Formal and name in ("std", "var") and "ddof" not in kwargs:
        r.pandas_uses.append((f".{name}()", r.untied_contents(owner)))
    elif type(owner) is Formal and owner.ndim == 2 and name in _BY_COLUMN and not (args or kwargs):
        r.pandas_uses.append(("a reduction with no axis", r.untied_contents(owner)))
    if name == "fill":
        return indexing.set_item(r, owner, ..., *args)
    if name in ("sort", "partition"):
        return indexing.set_item(r, owner, ..., r.call(getattr(np, name), owner, *args, **kwargs))
    if name == "put":
        return r.call(np.put, owner, *args)
    if (name.startswith("__i") and name != "__init__") or name == "__setitem__":
        return (
            native.run(r, getattr(owner, name), *args)
            if indexing.is_writable_natively(r, owner) and not native.has_symbols(r, args)
            else r.refuse(f"{name} is called by name")
        )
    if name in ("reshape", "transpose") and len(args) != 1:
        args = (args,) if args else ()
    if name in ("reshape", "transpose", "ravel", "squeeze", "swapaxes", "diagonal"):
        return r.call(getattr(np, name), owner, *args, **kwargs)
    if not native.has_symbols(r, (owner, args, kwargs)) and "out" not in kwargs:
        if name in ("resize", "setflags"):
            r.consuming(owner)
        result = native.run(r, getattr(owner, name), *args, **kwargs)
        return r.heap.born(result) if name in ("copy", "flatten", "dot") else result
    if name == "item":
        flat = r.call(np.ravel, owner) if len(args) < 2 else owner
        np.zeros(np.shape(sample(owner))).item(*map(sample, args))
        value = r.subscript(flat, args[0] if len(args) == 1 else args or 0)
        return r.call(type(np.asarray(sample(value)).item()), value)
    if name == "tolist":
        if not np.ndim(sample(owner)):
            return _of_array(r, owner, "item", (), {})
        if owner.ndim == 1 and owner.size != 0:
            return r.heap.born(
                [Rows(indexing.copied(r, owner), type(np.zeros(1, owner.dtype).item()))]
            )
        return r.heap.born([_of_array(r, row, name, (), {}) for row in r.iterate(owner)])
    if name == "flatten":
        return r.call(np.copy, r.call(np.ravel, owner, *args, **kwargs))
    if name in ("astype", "copy") and type(owner) is Scalar:
        return arrays.apply(r, getattr(np, name), owner, *args, **kwargs)
    if name == "copy":
        return r.call(np.copy, owner, *args or [kwargs.get("order", "C")])
    if name == "view" and not args and not kwargs:
        return r.subscript(owner, ...)
    is_recast = name == "view" and type(owner) is np.ndarray and owner.size
    if is_recast and {owner.dtype.char, owner.view(*args, **kwargs).dtype.char} == {"d", "D"}:
        return indexing.view(r, np.ndarray.view, owner, *args, **kwargs)
    if name in ("conj", "conjugate") and holds_complex(owner):
        own = r.call(np.conjugate, owner)
        return scalar(untied(own), owner.kind, traits_of(own)) if type(owner) is Scalar else own
    if name == "is_integer":
        return operators.operate(r, operator.eq, r.call(np.floor, owner), owner)
    if name in ("conj", "conjugate", "__array__"):
        return owner
    if name == "__array_namespace__":
        return np
    if callable(function := getattr(np, name.strip("_"), None)) and name != "compress":
        return r.call(function, owner, *args, **kwargs)
    return arrays.on_numbers(
        r, lambda own, *given, **named: getattr(own, name)(*given, **named), (owner, *args), kwargs
    )
