"""A call: by a rule, by reading the function, or as it is."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symgrad.base.errors import DerivativeError, Error, UnsupportedError
from symgrad.base.signatures import signature_of
from symgrad.frontend import dispatch
from symgrad.frontend.python import (
    arrays,
    complex_library,  # noqa: F401
    fourier,  # noqa: F401
    indexing,
    library,
    native,
    operators,
    sparse,
    tagged,
)
from symgrad.frontend.python.captured import (
    FRAMEWORKS,
    LIBRARIES,
    StandIn,
    is_library,
    is_numeric,
    is_pandas,
    is_plain,
    is_sparse,
)
from symgrad.frontend.python.reading import NoDerivativeError, Reading
from symgrad.frontend.python.substitutes import is_formula, substitute_for
from symgrad.frontend.python.values import (
    MISSING,
    Formal,
    Refusal,
    Restart,
    Rows,
    Scalar,
    holds_complex,
    is_number,
    sample,
    scalar,
    traits_of,
    untied,
)

#: Reads a Python function on the arguments.
Read = Callable[[Any, Any, Any], Any]

#: They only show their arguments, so no result depends on those.
_SHOWING = (print, warnings.warn, warnings.warn_explicit)
_FORMATTING = (str, repr, format, ascii)
_LOGGING = ("logging", "tqdm", "_io", "io", "matplotlib", "rich")
_IMPURE = {open, input, exec, eval, globals, locals, breakpoint, np.seterr, np.save, np.load}
_IMPURE |= {np.savetxt, np.loadtxt, np.genfromtxt, np.savez, np.fromfile}
_GENERATORS = ("default_rng", "RandomState", "Random", "Generator", "PCG64", "SeedSequence")
_DRAWS = ("rvs", "sample", "resample")
_IMPURE_NAMES = (*_DRAWS, "__enter__", "__exit__", "to_csv", "read_csv", "read_table", "now")
#: The classes that only hold their arguments.
_HOLDING = (slice, functools.partial, types.SimpleNamespace, operator.itemgetter, super)
_CHANGING = {"append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort", "update"}
_CHANGING |= {"setdefault", "popitem", "add", "discard", "__setitem__", "__delitem__"}
_CHANGING |= {"__iadd__", "__imul__", "__ior__", "__iand__", "__isub__"}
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
_BY_COLUMN = ("sum", "prod", "mean", "max", "min", "any", "all", "cumsum", "cumprod")
_KEYS: tuple[type, ...] = (
    type,
    types.BuiltinFunctionType,
    types.FunctionType,
    types.WrapperDescriptorType,
)
_KEYS += (np.ufunc, type(np.sum))


def _hashable(function: Any) -> Any:
    return function if isinstance(function, _KEYS) else None


def call(
    r: Reading, read: Read, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    function = r.callbacks.get(id(function), function)
    if isinstance(function, native.Interpreted):
        return function(*args, **kwargs)  # type: ignore[operator]
    if isinstance(function, functools.partial):
        own, given, named = (r.attribute(function, name) for name in ("func", "args", "keywords"))
        given, rest = list(r.iterate(given)), list(args)
        holes = [k for k, x in enumerate(given) if x is getattr(functools, "Placeholder", MISSING)]
        if len(holes) > len(rest):
            return function(*args, **kwargs)  # Python's own error.
        for k in holes:
            given[k] = rest.pop(0)
        return r.call(own, *given, *rest, **r.call(dict, named) | kwargs)
    if isinstance(function, types.MethodType) and (
        not is_library(function.__func__) or operators.is_users(function.__self__)
    ):
        return r.call(function.__func__, r.attribute(function, "__self__"), *args, **kwargs)
    if hasattr(type(function), "_in_reading"):
        return function._in_reading(r, args, kwargs)
    key, is_symbolic = _hashable(function), native.has_symbols(r, (args, kwargs))
    if key in library.RULES and (is_symbolic or key in library.ALWAYS) and "out" not in kwargs:
        return library.RULES[key](r, *args, **kwargs)
    if (
        is_symbolic
        and (package := _module_of(function).partition(".")[0]) in FRAMEWORKS
        and _is_active(r, args, kwargs)
    ):
        r.refuse(f"the functions of {package} cannot be read")
    # A function among the arguments may use what is symbolic.
    if (is_symbolic or any(map(callable, (*args, *kwargs.values())))) and (
        found := _substituted(r, function, args)
    ):
        if args and _is_code(args[0]) and not r.is_abstract:
            return _solved(r, function, found, args, kwargs)
        try:
            result = r.call(found[0], *found[1], **kwargs)
            if isinstance(result, StandIn):
                result.recipe = function, args, kwargs
            return result
        except Refusal:  # Where no derivative goes through, the library's own code will do.
            if r.is_abstract or _is_active(r, args, kwargs) or any(map(callable, args)):
                raise
            return as_it_is(r, function, args, kwargs)
    if isinstance(function, type):
        return _construct(r, function, args, kwargs, is_symbolic)
    owner = getattr(function, "__self__", None)
    is_bound = isinstance(function, types.BuiltinMethodType | types.MethodWrapperType)
    is_bound = is_bound and not isinstance(owner, types.ModuleType | type | None)
    if is_bound and hasattr(owner, function.__name__):
        return method(r, owner, function.__name__, *args, **kwargs)
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        return method(r, args[0], function.__name__, *args[1:], **kwargs)
    if isinstance(function, np.vectorize):
        return library.vectorized(r, function, *args, **kwargs)
    if (
        isinstance(function, np.ufunc)
        or key in dispatch.RULES
        or isinstance(function, type(np.sum))
    ):
        return _numpy(r, read, function, args, kwargs)
    module = _module_of(function)
    if module.startswith("symgrad.transforms"):
        return r.heap.born(function(*args, **kwargs))
    if hasattr(function, "_definition") or (
        module.startswith("symgrad.frontend.") and not module.startswith("symgrad.frontend.python")
    ):
        return _ours(r, function, args, kwargs, is_symbolic)
    if module.startswith(("symgrad.function", "symgrad.interop")):
        return _making(r, function, args, kwargs)
    if (
        operators.is_users(function)
        and callable(function)
        and isinstance(inspect.getattr_static(type(function), "__call__"), types.FunctionType)
    ):
        return r.call(r.attribute(function, "__call__"), *args, **kwargs)
    if isinstance(function, functools._lru_cache_wrapper) and not is_library(function.__wrapped__):
        if not (is_symbolic or r.guesses or r.escapes) and is_plain((*args, *kwargs.values())):
            return _remembered(r, function, args, kwargs)
        return library.remembering(r, function.__wrapped__, *args, **kwargs)
    if hasattr(function, "py_func"):  # Numba's dispatcher.
        return r.call(function.py_func, *args, **kwargs)
    if _only_shows(function):
        return _shown(r, function, args, kwargs)
    plain = function.__func__ if isinstance(function, types.MethodType) else function
    is_read = (
        not is_library(plain) or plain.__module__.startswith("symgrad.frontend.python")
        if isinstance(plain, types.FunctionType)
        else False
    )
    is_symbolic |= native.has_symbols(r, (owner, function))
    if is_pandas(owner) and is_symbolic and function.__name__ == "dot":
        return operators.operate(r, operator.matmul, owner, *args)
    if is_sparse(owner) and is_symbolic:
        if function.__name__ == "dot" and not is_number(args[0]):
            return operators.operate(r, operator.matmul, owner, *args)
        lift = sparse.changing if function.__name__ in sparse.CHANGING else sparse.current
        return r.call(r.attribute(lift(r, owner, args, kwargs), function.__name__), *args, **kwargs)
    if module.startswith("pandas") and is_symbolic and _is_active(r, owner, args, kwargs):
        r.refuse("pandas cannot hold this value; take its columns with .to_numpy()")
    if isinstance(plain, types.FunctionType) and (
        is_read or (is_symbolic and (is_formula(plain) or _is_active(r, owner, args, kwargs)))
    ):
        given = (owner, *args) if plain is not function else args
        return read(plain, given, kwargs)
    elif (
        is_symbolic
        and _is_active(r, function, args, kwargs)
        and isinstance(inspect.getattr_static(type(function), "__call__", None), types.FunctionType)
    ):
        return r.call(types.MethodType(type(function).__call__, function), *args, **kwargs)
    return as_it_is(r, function, args, kwargs)


def _remembered(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    """What a cache holds is data from outside."""
    value, path = function(*args, **kwargs), f"#{id(function)}{args}{kwargs}"
    call = lambda: "{}(*{}, **{})".format(*map(r.captured.constant, (function, args, kwargs)))
    return r.fetched(value, r.captured.fetched(path, value, call), function.__name__)


def _solved(r: Reading, function: Any, found: Any, args: Any, kwargs: Any) -> Any:
    """A solver of the user's code. If that cannot be compiled, it may still be a constant."""
    site, name = r.site._replace(kind="solver"), getattr(function, "__name__", "this")
    if site not in r.lessons.failures:
        try:
            return r.call(found[0], *found[1], **kwargs)
        except Restart as restart:
            if not restart.sites or any(own.is_users or own in r.guesses for own in restart.sites):
                raise
            if max(map(r.failures, restart.sites)) < 3:
                raise
            raise Restart(
                f"At {site}: {name} cannot be compiled, since {restart.reason}.", site
            ) from None
        except Refusal as refusal:
            if not isinstance(refusal.error, UnsupportedError | DerivativeError):
                raise
            raise Restart(str(refusal.error), site) from None
    try:
        if not r.is_in_step:
            return native.run(r, function, *args, **kwargs)
    except Refusal:
        pass
    raise Refusal(NoDerivativeError(r.lessons.failures[site][1]))


def _substituted(r: Reading, function: Any, args: tuple[Any, ...]) -> Any:
    own = inspect.getattr_static(type(function), "__call__", None)
    if isinstance(function, types.MethodType) and is_library(function.__func__):
        return substitute_for(function.__func__, (r.attribute(function, "__self__"), *args))
    if isinstance(own, types.FunctionType) and (found := substitute_for(own, (function, *args))):
        return found
    return substitute_for(function, args)


def _is_active(r: Reading, *values: Any) -> bool:
    """Or may be: a function may use anything, and a loop's step has no numbers."""
    if any(isinstance(x, native.Interpreted) for x in native.reachable(r, values)):
        return True
    nodes = arrays.nodes_in(r, values)
    return any(
        r.is_abstract or r.is_active(node) or r.moves(node) or r.has_slots(node) for node in nodes
    )


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, types.ModuleType)
    return str(
        type(owner).__module__
        if is_method
        else getattr(function, "__module__", None) or type(function).__module__
    )


def _only_shows(function: Any) -> bool:
    return (
        _hashable(function) in (*_SHOWING, repr, format, ascii)
        or _module_of(function).partition(".")[0] in _LOGGING
    )


def _shown(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    if (
        function in _FORMATTING
        or isinstance(getattr(function, "__self__", None), str)
        or isinstance(function, type)
    ):
        # Text is no effect, but that of this call's numbers holds for this call alone.
        if native.has_symbols(r, (args, kwargs)):
            r.effect("it makes text of a value")
            args, kwargs = native.concrete(r, (args, kwargs), "", is_shown=True)
        return native.run(r, function, *args, **kwargs)
    r.effect("it prints or logs")
    args, kwargs = native.concrete(r, (args, kwargs), "", is_shown=True)
    return r.once("it prints or logs", lambda: function(*args, **kwargs))


def as_it_is(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    """A call of code that cannot be seen into."""
    name, owner = (
        getattr(function, "__name__", type(function).__name__),
        getattr(function, "__self__", None),
    )
    module = _module_of(function)
    if is_random := module.startswith(("numpy.random", "random", "_random")):
        is_seeded = name in _GENERATORS and [*args, *kwargs.values(), None][0] is not None
        is_own = id(owner) in r.heap.births and name != "shuffle"
        is_pure = is_seeded or is_own
    else:
        is_pure = module.partition(".")[0] in LIBRARIES and _hashable(function) not in _IMPURE
        is_pure &= name not in _IMPURE_NAMES
    changed = [
        x
        for x in (owner, *args[:1])
        if hasattr(x, "__next__")
        or (is_random and x is not None and (x is owner or name == "shuffle"))
    ]
    if name in _CHANGING or name == "__setattr__" or kwargs.get("inplace"):
        changed.append(owner)
    if is_pure and not any(x in r.captured for x in changed):
        for thing in changed:
            r.consuming(thing)
        result = _watched(r, function, args, kwargs)
        return (
            r.heap.born(result)
            if _hashable(function) in _MAKING
            or isinstance(function, type)
            or is_random
            or (hasattr(result, "__next__") and result not in r.captured)
            else result
        )
    if r.is_abstract and (name in _DRAWS or is_random):
        message = "sg.trace would freeze this random draw. Pass it as an argument, or use sg.jit."
        raise Refusal(UnsupportedError(f"At {r.place}: {message}"))
    r.effect(reason := f"it calls {name}, which may do something else each time")
    is_kept = name in _CHANGING and owner in r.captured
    given, named = native.concrete(r, (args, kwargs), name, is_shown=is_kept)
    mutable = [x for x in given if type(x) in (np.ndarray, list) and x not in r.captured]
    result = r.once(reason, lambda: function(*given, **named), mutable)
    for old, new in zip(args, given):
        if isinstance(old, np.ndarray) and old is not new and old.flags.writeable:
            indexing.store(r, old, new) if not is_kept else None
    return result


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


def _is_code(value: Any) -> bool:
    return callable(value) and not isinstance(value, type | sp.Basic)


def _ours(r: Reading, function: Any, args: Any, kwargs: Any, is_symbolic: bool) -> Any:
    """A `Function`, or one of symgrad's own functions on arrays."""
    if any(map(_is_code, (*args, *kwargs.values()))):  # `sg.scan` and its like.
        args = [arrays.on_arrays(r, arg) if _is_code(arg) else arg for arg in args]
        kwargs = {k: arrays.on_arrays(r, x) if _is_code(x) else x for k, x in kwargs.items()}
    elif not is_symbolic and hasattr(function, "_definition"):
        return native.run(r, function, *args, **kwargs)
    try:
        given = arrays.to_array(r, tagged.untagged(r, (tuple(args), kwargs)), deep=True)
        return arrays.from_array(r, function(*given[0], **given[1]))
    except arrays.NoRuleError:
        r.refuse("this takes real numbers and arrays of them")
    except Error as error:
        raise Refusal(error) from None


def _making(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    """`sg.custom`, `sg.trace` or a method of a Function. They keep the code that they are given."""

    def convert(value: Any) -> Any:
        if hasattr(type(value), "detached"):
            return value.detached(convert)
        return arrays.to_array(r, value, deep=True) if native.has_symbols(r, value) else value

    if function.__name__ == "trace":
        r.effect("it traces a function")
    for thing in native.reachable(r, (args, kwargs)):
        r.captured.freeze(thing)
    try:
        return function(*map(convert, args), **{k: convert(x) for k, x in kwargs.items()})
    except Error as error:
        raise Refusal(error) from None


def _only_moves(subscripts: Any) -> bool:
    given, arrow, kept = str(subscripts).replace(" ", "").partition("->")
    return set(given) == set(kept) if arrow else len(set(given)) == len(given)


_AT_LEAST = (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def _numpy(r: Reading, read: Read, function: Any, args: Any, kwargs: Any) -> Any:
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
        and _is_active(r, args, kwargs)
    ):
        is_smooth = any(map(r.is_active, arrays.nodes_in(r, (args, kwargs))))
        if is_smooth:
            return read(source, args, kwargs)
    result = tagged.apply(r, function, *args, **kwargs)
    if function in dispatch.MAY_RAISE or r.traps:
        r.unless_finite(result)
    return result


def _construct(r: Reading, kind: Any, args: Any, kwargs: Any, is_symbolic: bool) -> Any:
    if issubclass(kind, BaseException) or kind is str:
        if r.guesses and kind is not str and not r.is_handled:
            return kind.__new__(kind)  # If it is ever raised, the call is read again.
        return _shown(r, kind, args, kwargs)
    if kind in _HOLDING or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return r.heap.born(kind(*args, **kwargs))
    is_ordinary = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not is_ordinary or (is_library(kind) and not (is_symbolic and _is_active(r, args, kwargs))):
        return as_it_is(r, kind, args, kwargs)
    own = r.heap.born(object.__new__(kind))
    initialise = inspect.getattr_static(kind, "__init__")
    r.captured.attribute(kind, "__init__", initialise)
    if dataclasses.is_dataclass(kind) and initialise.__code__.co_filename == "<string>":
        bound = signature_of(initialise).bind(own, *args, **kwargs).arguments
        for field in dataclasses.fields(kind):
            factory = field.default_factory
            value = (
                bound[field.name]
                if field.name in bound
                else field.default
                if factory is dataclasses.MISSING
                else r.call(factory)
            )
            if value is not dataclasses.MISSING:
                operators.store_attribute(r, own, field.name, value)
        if hasattr(kind, "__post_init__"):
            names = {field.name for field in dataclasses.fields(kind)}
            r.call(
                r.attribute(own, "__post_init__"),
                *[v for k, v in list(bound.items())[1:] if k not in names],
            )
    elif initialise is not object.__init__:
        r.call(initialise, own, *args, **kwargs)
    return own


def method(r: Reading, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Of a built-in type."""
    if isinstance(owner, np.ufunc):
        if name == "at":
            return library.scatter(r, owner, *args)
        run = tagged.apply if native.has_symbols(r, (args, kwargs)) else native.run
        return run(
            r,
            getattr(owner, name),
            *[r.call(np.asarray, x) if k == 0 else x for k, x in enumerate(args)],
            **kwargs,
        )
    if type(owner) is Scalar or (isinstance(owner, np.ndarray) and is_numeric(owner)):
        return _of_array(r, owner, name, args, kwargs)
    if type(owner).__name__ == "SuperLU" and native.has_symbols(r, (args, kwargs)):
        return r.call(sparse.stand_ins().solve_with, owner, *args, **kwargs)
    if isinstance(owner, dict):
        return _of_dict(r, owner, name, args, kwargs)
    if isinstance(owner, list | set) and name in _CHANGING:
        if name in ("extend", "__iadd__"):
            args = (r.call(list, args[0]),)
        elif name == "sort":
            name, args, kwargs = "__setitem__", (slice(None), r.call(sorted, owner, **kwargs)), {}
        elif isinstance(owner, set) or name == "remove":
            args = native.concrete(r, args, name)
        if isinstance(owner, list) and name not in ("append", "extend", "__iadd__"):
            native.expanded(r, owner)
        r.changing(owner)
        return getattr(owner, name)(*args, **kwargs)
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
        return _shown(r, getattr(owner, name), args, kwargs)
    if name == "__init__" and not args:
        return None
    if name == "__setattr__" and operators.is_users(owner):
        return operators.store_attribute(r, owner, *args)
    function = getattr(owner, name)
    return (
        _shown(r, function, args, kwargs)
        if _only_shows(function)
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
    r.captured.outline(owner)
    is_there = dict.__contains__(owner, key)
    if name == "__contains__":
        return is_there
    if not is_there and name == "setdefault":
        r.put(owner, key, *default or [None])
    elif not is_there and (default or name == "get"):
        return default[0] if default else None
    value = operators.dict_item(r, owner, key)
    if name == "pop":
        r.put(owner, key, MISSING)
    return value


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
