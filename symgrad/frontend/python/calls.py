"""A call: by a rule, by reading the function, or as it is."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import types
from typing import Any

import numpy as np
import sympy as sp

from symgrad.base.errors import DerivativeError, Error, UnsupportedError
from symgrad.base.signatures import signature_of
from symgrad.frontend import dispatch
from symgrad.frontend.python import (
    arrays,
    attributes,
    complex_library,  # noqa: F401
    draws,
    fourier,  # noqa: F401
    library,
    native,
    operators,
    sparse,
    tagged,
)
from symgrad.frontend.python.captured import (
    FRAMEWORKS,
    StandIn,
    has_hooks,
    is_library,
    is_plain,
    is_sparse,
    stored,
)
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.foreign import (
    any_active,
    as_it_is,
    hashable,
    module_of,
    only_shows,
    shown,
)
from symgrad.frontend.python.methods import method
from symgrad.frontend.python.numpy_calls import Read, call_numpy
from symgrad.frontend.python.pandas import methods as pandas
from symgrad.frontend.python.reading import NoDerivativeError, Reading
from symgrad.frontend.python.substitutes import is_formula, substitute_for
from symgrad.frontend.python.values import MISSING, Refusal, Restart, is_number

#: The classes that only hold their arguments.
_HOLDING = (slice, functools.partial, types.SimpleNamespace, operator.itemgetter, super)


def call(
    r: Reading, read: Read, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    function = r.callbacks.get(id(function), function)
    parts, count = (function, *args, *kwargs.values()), len(args)
    if Choice in map(type, parts) and not _takes_choices(function):
        again = lambda own, *rest: r.call(own, *rest[:count], **dict(zip(kwargs, rest[count:])))
        return operators.for_each_option(r, again, *parts)
    if isinstance(function, native.Interpreted):
        return function(*args, **kwargs)  # type: ignore[operator]
    if has_hooks(function) and (special := operators.special_method(r, function, "__call__")):
        return r.call(special, *args, **kwargs)  # The questions below would run its hooks.
    if isinstance(function, functools.partial):
        own, given, named = (r.attribute(function, name) for name in ("func", "args", "keywords"))
        given, rest = list(r.iterate(given)), list(args)
        holes = [k for k, x in enumerate(given) if x is getattr(functools, "Placeholder", MISSING)]
        if len(holes) > len(rest):
            return function(*args, **kwargs)  # Python's own error.
        for k in holes:
            given[k] = rest.pop(0)
        return r.call(own, *given, *rest, **r.call(dict, named) | kwargs)
    is_draw = module_of(function).startswith("numpy.random")  # Compiled, and needs its owner.
    if (
        isinstance(function, types.MethodType)
        and not is_draw
        and (not is_library(function.__func__) or operators.is_users(function.__self__))
    ):
        return r.call(function.__func__, r.attribute(function, "__self__"), *args, **kwargs)
    if _fills_named_tuple(function):
        return function(*args, **kwargs)
    if hasattr(type(function), "_in_reading"):
        return function._in_reading(r, args, kwargs)
    key, is_symbolic = hashable(function), native.has_symbols(r, (args, kwargs))
    if key in library.RULES and (is_symbolic or key in library.ALWAYS) and "out" not in kwargs:
        return library.RULES[key](r, *args, **kwargs)
    if (
        is_symbolic
        and (package := module_of(function).partition(".")[0]) in FRAMEWORKS
        and any_active(r, args, kwargs)
    ):
        r.refuse(f"the functions of {package} cannot be read, but those of NumPy can")
    if module_of(function).partition(".")[0] == "pandas" and pandas.applies(
        r, function, args, kwargs
    ):
        return pandas.call(r, function, args, kwargs)
    family = is_draw and is_symbolic and draws.FAMILIES.get(getattr(function, "__name__", ""))
    if family:
        return r.call(family, function, *args, **kwargs)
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
            if r.is_abstract or any_active(r, args, kwargs) or any(map(callable, args)):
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
        return call_numpy(r, read, function, args, kwargs)
    module = module_of(function)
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
    if only_shows(function):
        return shown(r, function, args, kwargs)
    plain = function.__func__ if isinstance(function, types.MethodType) else function
    is_read = (
        not is_library(plain) or plain.__module__.startswith("symgrad.frontend.python")
        if isinstance(plain, types.FunctionType)
        else False
    )
    is_symbolic |= native.has_symbols(r, (owner, function))
    if is_sparse(owner) and is_symbolic:
        if function.__name__ == "dot" and not is_number(args[0]):
            return operators.operate(r, operator.matmul, owner, *args)
        lift = sparse.changing if function.__name__ in sparse.CHANGING else sparse.current
        return r.call(r.attribute(lift(r, owner, args, kwargs), function.__name__), *args, **kwargs)
    if isinstance(plain, types.FunctionType) and (
        is_read or (is_symbolic and (is_formula(plain) or any_active(r, owner, args, kwargs)))
    ):
        given = (owner, *args) if plain is not function else args
        return read(plain, given, kwargs)
    elif (
        is_symbolic
        and any_active(r, function, args, kwargs)
        and isinstance(inspect.getattr_static(type(function), "__call__", None), types.FunctionType)
    ):
        return r.call(types.MethodType(type(function).__call__, function), *args, **kwargs)
    return as_it_is(r, function, args, kwargs)


def _fills_named_tuple(function: Any) -> bool:
    """Such code is generated, and only stores its arguments."""
    is_first = type(function) is types.FunctionType and function.__name__ in ("__new__", "__init__")
    return is_first and str(function.__globals__.get("__name__")).startswith("namedtuple_")


def _takes_choices(function: Any) -> bool:
    """Whether it is the user's code, or only stores its arguments."""
    if type(getattr(function, "__self__", None)) is list:
        return bool(function.__name__ == "append")
    own = function.__func__ if isinstance(function, types.MethodType) else function
    if isinstance(own, types.FunctionType | type):
        return own is dict or not is_library(own)
    return isinstance(own, native.Interpreted) and hasattr(own, "tree")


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


def _construct(r: Reading, kind: Any, args: Any, kwargs: Any, is_symbolic: bool) -> Any:
    if issubclass(kind, BaseException) or kind is str:
        if r.guesses and kind is not str and not r.is_handled:
            return kind.__new__(kind)  # If it is ever raised, the call is read again.
        return shown(r, kind, args, kwargs)
    if kind in _HOLDING:
        return r.heap.born(kind(*args, **kwargs))
    if issubclass(kind, tuple) and (hasattr(kind, "_fields") or not is_library(kind)):
        own = r.heap.born(r.call(kind.__new__, kind, *args, **kwargs))
        if isinstance(kind.__init__, types.FunctionType):
            r.call(kind.__init__, own, *args, **kwargs)
        return own
    is_ordinary = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    is_followed = is_symbolic and is_library(kind) and any_active(r, args, kwargs)
    is_choosing = isinstance(kind.__new__, types.FunctionType) and type(kind) is type
    if is_followed and is_choosing and kind.__module__.startswith("scipy."):
        own = r.heap.born(r.call(kind.__new__, kind, *args, **kwargs))  # `lti` picks a subclass.
        if isinstance(own, kind):
            r.call(type(own).__init__, own, *args, **kwargs)
        return own
    if not is_ordinary or (is_library(kind) and not is_followed):
        return as_it_is(r, kind, args, kwargs)
    own = r.heap.born(object.__new__(kind))
    initialise = inspect.getattr_static(kind, "__init__")
    r.captured.attribute(kind, "__init__", initialise)
    if dataclasses.is_dataclass(kind) and initialise.__code__.co_filename == "<string>":
        bound = signature_of(initialise).bind(own, *args, **kwargs).arguments
        is_frozen = stored(kind, "__dataclass_params__").frozen
        store = attributes.assign if is_frozen else attributes.set_attribute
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
                store(r, own, field.name, value)
        if hasattr(kind, "__post_init__"):
            names = {field.name for field in dataclasses.fields(kind)}
            r.call(
                r.attribute(own, "__post_init__"),
                *[v for k, v in list(bound.items())[1:] if k not in names],
            )
    elif initialise is not object.__init__:
        r.call(initialise, own, *args, **kwargs)
    return own
