"""What a transformed function needs to be found, and read, in another process."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from symgrad.frontend.python import native, source
from symgrad.frontend.python.attributes import Fields
from symgrad.frontend.python.captured import is_library


def name_of(wrapper: Any) -> tuple[str, str]:
    """The module and the dotted path of a decorator's result. The path is empty if it has none."""
    inner = inspect.unwrap(wrapper)
    module, path = getattr(inner, "__module__", None) or "", getattr(inner, "__qualname__", "")
    found = functools.reduce(
        lambda own, name: getattr(own, name, None), path.split("."), sys.modules.get(module)
    )
    while found is not wrapper and hasattr(found, "__wrapped__"):
        found, path = found.__wrapped__, f"{path}.__wrapped__"  # type: ignore[union-attr]
    return module, path * (found is wrapper)


def renamed(function: Any, path: str) -> Any:
    """A copy that `pickle` looks up by this path."""
    if not isinstance(function, types.FunctionType):
        return function
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    twin = types.FunctionType(function.__code__, *parts)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, path
    twin.__module__, twin.__doc__ = function.__module__, function.__doc__
    vars(twin).update(vars(function))
    return twin


def sources(start: Any) -> list[tuple[str, int, str]]:
    """Name, first line and text of each function of `__main__` that it may call.

    cloudpickle sends their code, but a worker has neither the notebook's cells nor, on another
    machine, the script.
    """
    waiting, seen, found = [start], {}, set()
    while waiting:
        if id(thing := waiting.pop()) not in seen:
            seen[id(thing)] = thing
            waiting += _referents(thing)
            if isinstance(thing, types.FunctionType) and _is_main(thing):
                code = thing.__code__
                found.add((code.co_name, code.co_firstlineno, source.excerpt(thing)))
    return sorted(own for own in found if own[2])


def receive(texts: list[tuple[str, int, str]]) -> None:
    """A text is never run, and is read only if it compiles to a function's own code."""
    for name, line, text in texts:
        source.received.setdefault((name, line), set()).add(text)


def _is_main(function: types.FunctionType) -> bool:
    return function.__globals__.get("__name__") == "__main__"


def _referents(thing: Any) -> list[Any]:
    if isinstance(thing, types.FunctionType):
        cells = [Fields(cell).get("cell_contents", None) for cell in thing.__closure__ or ()]
        names = _names(thing.__code__) if _is_main(thing) else ()
        return [
            *cells,
            thing.__defaults__,
            thing.__kwdefaults__,
            *map(thing.__globals__.get, names),
        ]
    if isinstance(thing, type):
        return [*thing.__bases__, *vars(thing).values()] if thing.__module__ == "__main__" else []
    # Methods, properties, and what decorators have made.
    links = "__func__", "fget", "func", "py_func", "pyfunc", "__wrapped__"
    held = [name for name in links if inspect.getattr_static(thing, name, None) is not None]
    kind = [] if is_library(thing) else [type(thing)]
    return [*kind, *native.parts_of(thing), *(getattr(thing, name, None) for name in held)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for own in code.co_consts:
        yield from _names(own) if isinstance(own, types.CodeType) else ()
