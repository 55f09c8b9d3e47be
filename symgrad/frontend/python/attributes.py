"""Getting and setting attributes of the reader's values."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import numpy as np

from symgrad.frontend.python import branches, indexing, native, selections, sparse, text
from symgrad.frontend.python.captured import (
    StandIn,
    has_hooks,
    in_class,
    is_library,
    is_numeric,
    is_pandas,
    own_dict,
    stored,
)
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
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)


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
    is_slot = isinstance(in_class(type(thing), name), _SLOTS)
    holder = (
        r.parts_of_object(thing, Fields)
        if is_slot or isinstance(thing, type)
        else r.parts_of_object(thing, own_dict)
    )
    if isinstance(thing, type):
        r.effect("it changes a class")
        r.once(
            "it changes a class", lambda: setattr(thing, name, native.concrete(r, value, "a class"))
        )
        return
    if is_slot and name not in (*native.slots_of(type(thing)), "__dict__"):  # Of compiled code.
        value = native.concrete(r, value, f"the attribute {name}")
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


def assign(r: Reading, thing: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    found = in_class(type(thing), name)
    setter = getattr(type(found), "__set__", None)
    if isinstance(setter, types.FunctionType):
        r.call(setter, _descriptor(r, type(thing), name, found), thing, value)
    elif isinstance(found, property) and found.fset:
        r.call(found.fset, thing, value)
    elif setter and not isinstance(found, _SLOTS):
        native.run(r, setter, found, thing, value)
    else:
        store_attribute(r, thing, name, value)


def set_attribute(r: Reading, thing: Any, name: str, value: Any) -> None:
    value = value if is_users(thing) else native.forced(value)
    thing = sparse.changing(r, thing, value)
    found = in_class(type(thing), name)
    if special := special_method(r, thing, "__setattr__"):
        r.call(special, name, value)
    elif native.holds_codes(r, thing):
        pandas.method(r, thing, "__setattr__", name, value)
    elif is_users(thing) or (isinstance(found, property) and found.fset):
        assign(r, thing, name, value)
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
        if is_users(thing) and not hasattr(np.ndarray, name):
            return _attribute_of_object(r, thing, name)
        getattr(thing, name)  # One that it does not have needs no numbers.
        return native.run(r, getattr, thing, name)
    if isinstance(thing, super) and not isinstance(owner := stored(thing, "__self__"), type):
        bases = type(owner).__mro__
        later = bases[bases.index(stored(thing, "__thisclass__")) + 1 :]
        base = next((base for base in later if name in vars(base)), None)
        if base and (value := _computed(r, base, name, vars(base)[name], owner)) is not MISSING:
            return value
    if isinstance(thing, native.Interpreted | super) or (
        isinstance(thing, types.ModuleType | type | types.FunctionType) and is_library(thing)
    ):
        return getattr(thing, name)
    if is_pandas(thing):
        return native.run(r, getattr, thing, name)
    if isinstance(thing, type | types.ModuleType):
        found = in_class(thing, name) if isinstance(thing, type) else None
        if is_users(found) and (getter := in_class(type(found), "__get__")):
            return r.call(getter, _descriptor(r, thing, name, found), None, thing)
        value = getattr(thing, name)
        return r.fetched(value, r.captured.attribute(thing, name, value), name)
    return _attribute_of_object(r, thing, name)


def _attribute_of_object(r: Reading, thing: Any, name: str) -> Any:
    """Python's own steps. None may run as it is, since it would see memory that means nothing."""
    if not has_hooks(thing):
        return look_up(r, thing, name)
    first, last = (special_method(r, thing, own) for own in ("__getattribute__", "__getattr__"))
    if not (first or last) and inspect.getattr_static(thing, name, MISSING) is MISSING:
        if isinstance(thing, dict) and name in thing:  # As SciPy's results are.
            return r.subscript(thing, name)
        return native.run(r, _getter(getattr, name), thing)
    is_theirs = is_users(thing) and not (isinstance(thing, StandIn) or r.is_doubtful)
    r.is_doubtful |= is_theirs and native.has_symbols(r, thing)
    try:
        return r.call(first, name) if first else look_up(r, thing, name)
    except AttributeError:
        if not last:
            raise
    return r.call(last, name)


def _descriptor(r: Reading, kind: Any, name: str, found: Any) -> Any:
    """As something from outside. To fetch it by `getattr` would call it."""
    table = next(vars(base) for base in kind.__mro__ if name in vars(base))
    fetch = lambda: f"{r.captured.constant(table)}.get({r.captured.constant(name)})"
    return r.fetched(found, r.captured.fetched(f"#{id(kind)}:{name}", found, fetch), name)


def _computed(r: Reading, kind: type, name: str, found: Any, thing: Any) -> Any:
    """What a property or another descriptor gives, if its code is to be read. Else MISSING."""
    getter = getattr(type(found), "__get__", None)
    if not getter or type(found) is types.FunctionType or isinstance(found, _SLOTS):
        return MISSING
    is_python = isinstance(getter, types.FunctionType)
    if not (is_users(thing) or native.has_symbols(r, thing)):
        return MISSING
    if type(found) is functools.cached_property:
        store_attribute(r, thing, name, value := r.call(found.func, thing))
        return value
    if is_python and (is_users(found) or native.has_symbols(r, thing)):
        return r.call(getter, _descriptor(r, kind, name, found), thing, type(thing))
    if isinstance(found, property) and found.fget and not is_python:
        return r.call(found.fget, thing)
    if type(found).__name__ == "CachedProperty" and native.has_symbols(r, thing):
        return r.call(_cached_as_in_pandas, thing, name, found.fget)
    return MISSING


def _cached_as_in_pandas(thing: Any, name: str, function: Any) -> Any:
    """This is read, like the user's code."""
    if getattr(thing, "_cache", None) is None:
        thing._cache = {}
    if name not in thing._cache:
        thing._cache[name] = function(thing)
    return thing._cache[name]


def look_up(r: Reading, thing: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    kind = type(thing)
    if name in ("__class__", "__dict__") and native.has_symbols(r, thing):
        return kind if name == "__class__" else r.call(vars, thing)
    found = in_class(kind, name, MISSING)
    if name in ("__class__", "__dict__") and is_users(thing) and isinstance(found, _SLOTS):
        return kind if name == "__class__" else r.call(vars, thing)
    if not is_library(kind) and type(found) in (types.FunctionType, property):
        r.captured.attribute(kind, name, found)
    is_own = name in stored(thing, "__dict__", ()) and not hasattr(type(found), "__set__")
    if isinstance(found, types.FunctionType) and not is_own:
        if thing in r.captured and hasattr(thing, "__dict__"):
            variable = r.captured.variable(thing)[0] or r.captured.constant(thing)
            r.captured.require(f"{r.captured.constant(name)} not in vars({variable})")
        return types.MethodType(found, thing)
    if not is_own and (value := _computed(r, kind, name, found, thing)) is not MISSING:
        return value
    is_absent = found is MISSING and not is_own and not has_hooks(thing)
    if is_absent and isinstance(thing, StandIn) and thing.recipe:
        return getattr(native.concrete(r, thing, f".{name}"), name)
    is_stored = is_own or isinstance(found, types.MemberDescriptorType) or isinstance(thing, tuple)
    get = object.__getattribute__ if has_hooks(thing) else getattr
    if (
        not is_stored
        and not callable(found)
        and hasattr(found, "__get__")
        and not isinstance(found, classmethod | staticmethod)
    ):
        return native.run(r, _getter(get, name), thing)
    value = stored(thing, name)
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
    if id(thing) in r.texts and value is not MISSING:
        return text.marked(r, value)
    return get(thing, name) if value is MISSING else r.resolved(value)


def _getter(get: Any, name: str) -> Any:
    own = lambda thing: get(thing, name)
    own.__name__ = f"the attribute {name}"
    return own
