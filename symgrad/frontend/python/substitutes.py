"""Python that is read in place of a library's function, just as the user's code is read."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Code = TypeVar("_Code", bound=Callable[..., Any])
#: By a function's name, each module, class or object that has one of that name, and its code.
_SUBSTITUTES: dict[str, list[tuple[str, Callable[..., Any]]]] = {}
#: Modules of substitutes that import the library, and so wait until the code calls into it.
_PACKAGES = "interpolate linalg ndimage signal sparse spatial special stats"
_LATER = {f"scipy.{name}" for name in _PACKAGES.split()}
_FORMULAS = re.compile(
    r"scipy\.stats\._(continuous_|discrete_|distn_)\w+\._\w+"
    r"|numpy\.polynomial\.\w+\.(\w+(val|vander|der|int)(2d|3d|_nd)?|_valnd|mapdomain|__call__)"
)


def stands_for(*names: str) -> Callable[[_Code], _Code]:
    """By full names, so that the library is not imported for this.

    A class's substitute is a function or a `StandIn`. That of a class's method takes `self`. That
    of an object's method, such as "scipy.stats.norm._cdf", does not, and comes first.
    """

    def register(code: _Code) -> _Code:
        for holder, _, name in (full.rpartition(".") for full in names):
            _SUBSTITUTES.setdefault(name, []).append((holder, code))
        return code

    return register


def _imported(path: str) -> Any:
    parent, _, name = path.rpartition(".")
    return sys.modules.get(path) or (getattr(_imported(parent), name, None) if parent else None)


def substitute_for(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]] | None:
    """The code to read for a call, and its positional arguments. A method's begin with `self`."""
    package = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    if package in _LATER:
        importlib.import_module(f"{__package__}.{package}")
    name, found = str(getattr(function, "__name__", "")), None
    for path, code in _SUBSTITUTES.get(name, ()):
        holder = _imported(path)
        own = getattr(holder, name, None)
        if own is function:
            found = code, args
        elif args and getattr(own, "__func__", None) is function and type(args[0]) is type(holder):
            return code, args[1:]
    return found


def is_formula(function: Any) -> bool:
    """Whether a library's function is worth reading even if no derivative goes through it."""
    return bool(_FORMULAS.fullmatch(f"{function.__module__}.{function.__name__}"))
