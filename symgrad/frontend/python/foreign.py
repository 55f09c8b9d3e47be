"""A call of code that cannot be seen into: whether it is pure, and what it may change."""

from __future__ import annotations

import io
import sys
import types
import warnings
from typing import Any

import numpy as np

from symgrad.base.errors import UnsupportedError
from symgrad.frontend.python import arrays, indexing, native, text
from symgrad.frontend.python.captured import LIBRARIES, is_numeric, is_of_pandas
from symgrad.frontend.python.reading import PRINTING, Reading
from symgrad.frontend.python.values import Refusal

#: They only show their arguments, so no result depends on those.
_SHOWING = (print, warnings.warn, warnings.warn_explicit)
_FORMATTING = (str, repr, format, ascii)
_LOGGING = ("logging", "tqdm", "_io", "io", "matplotlib", "rich")
_IMPURE = {open, input, exec, eval, globals, locals, breakpoint, np.seterr, np.save, np.load}
_IMPURE |= {np.savetxt, np.loadtxt, np.genfromtxt, np.savez, np.fromfile}
_GENERATORS = ("default_rng", "RandomState", "Random", "Generator", "PCG64", "SeedSequence")
_DRAWS = ("rvs", "sample", "resample")
_IMPURE_NAMES = (*_DRAWS, "__enter__", "__exit__", "to_csv", "read_csv", "read_table", "now")
_LOADING = ("loadtxt", "genfromtxt", "fromfile", "read_csv", "read_table")
CHANGING = {"append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort", "update"}
CHANGING |= {"setdefault", "popitem", "add", "discard", "__setitem__", "__delitem__"}
CHANGING |= {"__iadd__", "__imul__", "__ior__", "__iand__", "__isub__"}
_MAKING: set[Any] = {
    np.array,
    np.copy,
    np.full,
    np.full_like,
    np.arange,
    np.linspace,
    np.diag,
    np.tile,
}
_MAKING |= {np.concatenate, np.stack, np.vstack, np.hstack, np.outer, np.where, np.dot, set}
_KEYS: tuple[type, ...] = (
    type,
    types.BuiltinFunctionType,
    types.FunctionType,
    types.WrapperDescriptorType,
)
_KEYS += (np.ufunc, type(np.sum))


def hashable(function: Any) -> Any:
    return function if isinstance(function, _KEYS) else None


def any_active(r: Reading, *values: Any) -> bool:
    """Or may be: a function may use anything, and a loop's step has no numbers."""
    if any(isinstance(x, native.Interpreted) for x in native.reachable(r, values)):
        return True
    nodes = arrays.nodes_in(r, values)
    return any(
        r.is_abstract or r.is_active(node) or r.moves(node) or r.has_slots(node) for node in nodes
    )


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, types.ModuleType)
    return str(
        type(owner).__module__
        if is_method
        else getattr(function, "__module__", None) or type(function).__module__
    )


def only_shows(function: Any) -> bool:
    return (
        hashable(function) in (*_SHOWING, repr, format, ascii)
        or module_of(function).partition(".")[0] in _LOGGING
    )


def shown(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    owner = getattr(function, "__self__", None)
    is_text = function in _FORMATTING or isinstance(owner, str) or isinstance(function, type)
    if is_text and not native.has_symbols(r, (args, kwargs)):
        return native.run(r, function, *args, **kwargs)
    # Text is no effect, but that of this call's numbers holds for this call alone.
    r.effect("it makes text of a value" if is_text else PRINTING)
    is_active = not r.is_abstract and any(map(r.is_active, arrays.nodes_in(r, (args, kwargs))))
    args, kwargs = native.concrete(r, (args, kwargs), "", is_shown=True)
    if is_text:
        result = native.run(r, function, *args, **kwargs)
        return text.marked(r, result) if is_active else result
    file = kwargs.get("file", owner)
    is_file = isinstance(file, io.IOBase) and file not in (sys.stdout, sys.stderr)
    if is_file and (is_active or text.is_in(r, args)):
        r.has_sent, r.texts[id(file)] = True, file
    result = r.once(PRINTING, lambda: function(*args, **kwargs))
    return text.marked(r, result) if r.has_sent and (is_file or function is open) else result


def as_it_is(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    """A call of code that cannot be seen into."""
    name, owner = (
        getattr(function, "__name__", type(function).__name__),
        getattr(function, "__self__", None),
    )
    module = module_of(function)
    if is_random := module.startswith(("numpy.random", "random", "_random")):
        seed = [*args, *kwargs.values(), None][0]
        is_shared = hasattr(seed, "spawn") and id(seed) not in r.heap.births
        is_seeded = name in _GENERATORS and seed is not None and not is_shared
        is_own = id(owner) in r.heap.births and name != "shuffle"
        is_pure = is_seeded or is_own
    else:
        is_pure = module.partition(".")[0] in LIBRARIES and hashable(function) not in _IMPURE
        is_pure &= name not in _IMPURE_NAMES
    changed = [
        x
        for x in (owner, *args[:1])
        if hasattr(type(x), "__next__")
        or (is_random and x is not None and (x is owner or name == "shuffle"))
    ]
    if name in CHANGING or name == "__setattr__" or kwargs.get("inplace"):
        changed += [owner, *[native.table_behind(owner)] * is_of_pandas(owner)]
    if is_pure and not any(x in r.captured for x in changed):
        for thing in changed:
            r.consuming(thing)
        result = _watched(r, function, args, kwargs)
        return (
            r.heap.born(result)
            if hashable(function) in _MAKING
            or isinstance(function, type)
            or is_random
            or (hasattr(result, "__next__") and result not in r.captured)
            else result
        )
    if r.is_abstract and (name in _DRAWS or is_random):
        message = "sg.trace would freeze this random draw. Pass it as an argument, or use sg.jit."
        raise Refusal(UnsupportedError(f"At {r.place}: {message}"))
    r.effect(reason := f"it calls {name}, which may do something else each time")
    is_kept = name in CHANGING and owner in r.captured
    given, named = native.concrete(r, (args, kwargs), name, is_shown=is_kept)
    mutable = [x for x in given if type(x) in (np.ndarray, list) and x not in r.captured]
    call = lambda: function(*given, **named)
    # A reading that starts again seeds its generator again.
    made = [x for x in (owner, *args, *kwargs.values()) if id(x) in r.heap.births]
    is_reseeded = (is_random or name in _DRAWS) and any(hasattr(type(x), "shuffle") for x in made)
    result = call() if is_reseeded else r.once(reason, call, mutable)
    for old, new in zip(args, given):
        if isinstance(old, np.ndarray) and old is not new and old.flags.writeable:
            indexing.store(r, old, new) if not is_kept else None
    is_given = text.is_in(r, (function, args, kwargs)) and not is_kept
    r.has_sent |= is_given
    is_received = r.has_sent and (name in _LOADING or isinstance(result, str | bytes))
    return text.marked(r, result) if is_given or is_received else result


def _watched(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    """A library's function may write to its arguments. That is a store like any other."""
    arrays_given = [x for x in native.reachable(r, (function, args, kwargs)) if is_numeric(x)]
    shared = [
        x
        for x in arrays_given
        if not (r.heap.is_symbolic(x) or indexing.is_writable_natively(r, x))
    ]
    outer, r.handed_over = r.handed_over, [(x, x, x.copy()) for x in shared]
    try:
        result = arrays.on_numbers(r, function, args, kwargs)
    finally:
        handed_over, r.handed_over = r.handed_over, outer
    for array, given, before in handed_over:
        if given.tobytes() != before.tobytes():
            new, given[...] = given.copy(), before
            indexing.store(r, array, new)
        result = array if result is given else result
    return result
