"""Getting and setting attributes of the reader's values."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import numpy as np

from symgrad.frontend.python import branches, indexing, native, selections, sparse
from symgrad.frontend.python.captured import StandIn, is_library, is_numeric, is_pandas
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.operators import is_users, set_item, special_method
from symgrad.frontend.python.pandas import methods as pandas
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Formal,
    Scalar,
    Tagged,
    as_number,
    holds_complex,
    is_number,
    kind_of,
    sample,
    scalar,
    traits_of,
    untied,
)

#: These say nothing of an array's numbers.
_DESCRIPTIONS = {"shape", "ndim", "size", "dtype", "itemsize"}
_DESCRIPTIONS |= {"nbytes", "flags", "strides", "device"}
_VIEWS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real}


class Fields:
    """The attributes of an object that has no dict of them, as a dict that the journal can undo."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self, name: str, default: Any) -> Any:
        try:
            return object.__getattribute__(self.owner, name)
        except (AttributeError, ValueError):  # An empty cell raises the second.
            return default

    def pop(self, name: str, _: None) -> None:
        if self.get(name, MISSING) is not MISSING:
            object.__delattr__(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self.owner, name, value)


def store_attribute(r: Reading, thing: Any, name: str, value: Any) -> None:
    """As `object.__setattr__` does, where there is no property."""
    is_slot = isinstance(
        inspect.getattr_static(type(thing), name, None),
        types.MemberDescriptorType | types.GetSetDescriptorType,
    )
    holder = (
        r.parts_of_object(thing, Fields)
        if is_slot or isinstance(thing, type)
        else r.parts_of_object(thing, vars)
    )
    if isinstance(thing, type):
        r.effect("it changes a class")
        r.once(
            "it changes a class", lambda: setattr(thing, name, native.concrete(r, value, "a class"))
        )
        return
    if thing in r.captured or isinstance(thing, types.ModuleType):
        r.changing_outside(holder)
    if (
        r.guesses
        and not is_slot
        and name not in holder
        and is_number(getattr(type(thing), name, None))
    ):
        holder[name] = attribute(r, thing, name)  # So that it has a value on the other side too.
    if thing not in r.captured and is_library(thing):  # So that symbols are looked for in it.
        r.heap.births.setdefault(r.heap.keep(thing), -1)
    r.put(holder, name, value)


def set_attribute(r: Reading, thing: Any, name: str, value: Any) -> None:
    value = value if is_users(thing) else native.forced(value)
    thing = sparse.changing(r, thing, value)
    found = inspect.getattr_static(type(thing), name, None)
    if special := special_method(r, thing, "__setattr__"):
        r.call(special, name, value)
    elif native.holds_codes(r, thing):
        pandas.method(r, thing, "__setattr__", name, value)
    elif isinstance(found, property) and found.fset:
        r.call(found.fset, thing, value)
    elif isinstance(thing, np.ndarray) and name == "flat":
        set_item(r, thing.flat, slice(None), value)
    elif is_numeric(thing) and name in ("real", "imag")[: 1 + holds_complex(thing)]:
        set_item(r, attribute(r, thing, name), ..., value)
    elif (
        isinstance(found, property)
        or (is_library(thing) and not (hasattr(thing, "__dict__") or hasattr(thing, "__slots__")))
        or is_pandas(thing)
    ):
        r.call(thing.__setattr__, name, value)
    else:
        store_attribute(r, thing, name, value)


def attribute(r: Reading, thing: Any, name: str) -> Any:
    if type(thing) is Choice:
        return branches.each(r, thing, lambda x: attribute(r, x, name))
    thing = (sparse.changing if name in sparse.CHANGING else sparse.current)(r, thing)
    if isinstance(thing, native.Deferred):
        return thing.attribute(name)
    is_symbolic = type(thing) is Scalar or (is_numeric(thing) and r.heap.is_symbolic(thing))
    if is_symbolic and name == "at":
        return indexing.Updater(r, thing)
    if is_symbolic and name in _DESCRIPTIONS:
        if name == "dtype" and traits_of(thing).follows is not None:
            return r.lifted(thing).dtype
        if name != "dtype":
            traits_of(thing).tie(f".{name}")
        if type(thing) is Formal and name in ("shape", "size"):
            return as_number(thing.size) if name == "size" else tuple(map(as_number, thing.shape))
        if type(thing) is Formal and name not in ("ndim", "dtype", "itemsize", "device"):
            r.refuse(f"an array of named size has no {name}")
    if name in ("real", "imag") and (is_symbolic or is_numeric(thing)) and holds_complex(thing):
        part = r.call(getattr(np, name), thing)
        return scalar(untied(part), float, traits_of(part)) if kind_of(thing) is complex else part
    if type(thing) is Scalar and name == "imag" and not r.is_abstract:
        return sample(thing).imag
    if is_symbolic and name in ("__class__", "imag"):
        return type(sample(thing)) if name == "__class__" else r.call(np.zeros_like, thing)
    if type(thing) is Scalar:
        kind = np.dtype(thing.kind).type if r.is_abstract else thing.kind
        if name in _DESCRIPTIONS or not hasattr(kind, name):
            return getattr(kind(0), name)
        if name == "T":
            thing.traits.tie(".T")
        return (
            thing
            if name in ("real", "T")
            else native.Bound(functools.partial(r.method, thing, name))
        )
    if native.holds_codes(r, thing):
        return pandas.attribute(r, thing, name)
    if type(thing) is Tagged:
        return selections.attribute(r, thing, name)
    if isinstance(thing, np.ndarray):
        if name in _VIEWS and type(thing) in (np.ndarray, Formal):
            return r.call(_VIEWS[name], thing)
        if name == "flat" and type(thing) is Formal:
            return r.call(np.ravel, thing)
        if name in _DESCRIPTIONS or name == "flat" or callable(getattr(type(thing), name, None)):
            return getattr(thing, name)
        getattr(thing, name)  # One that it does not have needs no numbers.
        return native.run(r, getattr, thing, name)
    if isinstance(thing, native.Interpreted | super) or (
        isinstance(thing, types.ModuleType | type | types.FunctionType) and is_library(thing)
    ):
        return getattr(thing, name)
    if is_pandas(thing):
        return native.run(r, getattr, thing, name)
    if isinstance(thing, type | types.ModuleType):
        value = getattr(thing, name)
        return r.fetched(value, r.captured.attribute(thing, name, value), name)
    return _attribute_of_object(r, thing, name)


def _attribute_of_object(r: Reading, thing: Any, name: str) -> Any:
    kind = type(thing)
    if name in ("__class__", "__dict__") and native.has_symbols(r, thing):
        return kind if name == "__class__" else r.call(vars, thing)
    found = inspect.getattr_static(kind, name, MISSING)
    if name == "__class__" and is_users(thing):
        return thing.__class__
    if not is_library(kind) and isinstance(found, types.FunctionType | property):
        r.captured.attribute(kind, name, found)
    is_python = isinstance(found, property) and isinstance(found.fget, types.FunctionType)
    if is_python and (is_users(thing) or native.has_symbols(r, thing)):
        return r.call(found.fget, thing)
    own = getattr(thing, "__dict__", {})
    if isinstance(found, types.FunctionType) and name not in own:
        if thing in r.captured and hasattr(thing, "__dict__"):
            variable = r.captured.variable(thing)[0] or r.captured.constant(thing)
            r.captured.require(f"{r.captured.constant(name)} not in vars({variable})")
        return types.MethodType(found, thing)
    if isinstance(found, functools.cached_property) and name not in own and is_users(thing):
        store_attribute(r, thing, name, r.call(found.func, thing))
    elif (
        found is MISSING
        and name not in own
        and (special := special_method(r, thing, "__getattr__") if name != "__getattr__" else None)
    ):
        return r.call(special, name)
    elif found is MISSING and name not in own and isinstance(thing, StandIn) and thing.recipe:
        return getattr(native.concrete(r, thing, f".{name}"), name)
    is_stored = (
        name in own or isinstance(found, types.MemberDescriptorType) or isinstance(thing, tuple)
    )
    if (
        not is_stored
        and not callable(found)
        and hasattr(found, "__get__")
        and not isinstance(found, classmethod | staticmethod)
    ):
        return (
            native.run(r, getattr, thing, name)
            if not isinstance(thing, slice)
            else getattr(thing, name)
        )
    value = getattr(thing, name, MISSING)
    if callable(found) and not is_stored:
        return value
    if thing in r.captured and r.captured.variable(thing)[0]:
        value = r.fetched(value, r.captured.attribute(thing, name, value), name)
    elif (
        not is_stored
        and not is_library(kind)
        and found is not MISSING
        and not hasattr(found, "__get__")
    ):
        value = r.fetched(value, r.captured.attribute(kind, name, value), name)
    return getattr(thing, name) if value is MISSING else r.resolved(value)
