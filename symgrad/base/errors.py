"""The errors that symgrad raises."""

import pkgutil
from typing import Any

_PUBLIC = ("Error", "ShapeError", "DerivativeError", "InputError", "UnsupportedError")


class Error(Exception):
    """The base of every error that symgrad raises."""

    __module__, _path = "symgrad", "symgrad:Error"

    def __init_subclass__(cls) -> None:
        """A traceback shows a name that users can look up and catch."""
        cls._path = f"{cls.__module__}:{cls.__qualname__}"
        if cls.__module__.startswith("symgrad."):
            name = next(own.__name__ for own in cls.__mro__ if own.__name__ in _PUBLIC)
            cls.__module__, cls.__name__, cls.__qualname__ = "symgrad", name, name

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self).__module__ != "symgrad":
            return type(self), self.args, vars(self)
        return _restored, (self._path, *self.args), vars(self)


def _restored(path: str, *args: Any) -> Error:
    return pkgutil.resolve_name(path)(*args)


class ShapeError(Error, ValueError):
    """Shapes or sizes disagree, or an index is out of range."""


class OutOfRangeError(ShapeError, IndexError):
    """An index is out of range. Catch it as `ShapeError` or as `IndexError`."""


class OutOfMemoryError(ShapeError, MemoryError):
    """An array does not fit in memory. Catch it as `ShapeError` or as `MemoryError`."""


class DerivativeError(Error, ValueError):
    """The derivative asked for does not exist in that form."""


class InputError(Error, ValueError):
    """A symbol is no input, or an argument is not real numbers."""


class UnsupportedError(Error, NotImplementedError):
    """Something cannot be compiled or differentiated."""


class UndefinedFunctionError(UnsupportedError, InputError):
    """`f(t)` is no input and has no formula. Catch it as `UnsupportedError` or as `InputError`."""
