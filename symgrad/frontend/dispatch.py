"""The table of the NumPy functions that symbolic arrays answer."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from symgrad.base.errors import UnsupportedError

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: From a NumPy function or ufunc to its rule, which takes the user's arguments and returns nodes.
#: Under `Array` itself is how to compute one that has no inputs, which only the compiler can do.
RULES: dict[Any, Callable[..., Any]] = {}

_VIEWS = (
    "transpose matrix_transpose swapaxes moveaxis rollaxis reshape ravel squeeze expand_dims "
    "atleast_1d atleast_2d atleast_3d broadcast_to flip flipud fliplr rot90 diag diagonal real "
    "split array_split hsplit vsplit dsplit unstack"
)
#: The functions that may give a view of their first argument.
VIEWS = {operator.getitem, *(vars(np)[name] for name in _VIEWS.split() if name in vars(np))}
#: Those that need only its shape and dtype.
LIKES = {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
#: SciPy's ufuncs that work in complex numbers, even on real ones.
THROUGH_COMPLEX = {"wofz", "voigt_profile", "hankel1", "hankel2"}
#: Those that raise where their rules give NaN, as for a singular matrix.
MAY_RAISE: set[Any] = set()

_SIZE_FROM_DATA = "The size of its result would depend on the data. Use np.where(mask, a, b)."
_IN_PLACE = "Symbolic arrays cannot be changed. Use a.at[index].set(v) or np.where."
_ADVICE = {
    **dict.fromkeys(
        ["nonzero", "flatnonzero", "argwhere", "unique", "extract", "trim_zeros"], _SIZE_FROM_DATA
    ),
    **dict.fromkeys(
        ["put", "putmask", "place", "copyto", "fill_diagonal", "put_along_axis", "at"], _IN_PLACE
    ),
}
_OPERATORS = {operator.getitem: "indexing", operator.setitem: "a.at", operator.iadd: "a.at"}
_BLACK_BOX = "Write it with other operations, or wrap it with sg.custom."
_NO_OUT = (
    "A symbolic result cannot be written into an existing array. Use the value returned: "
    "write `total = total + a` for `total += a`."
)
#: Arguments that change nothing at these values, or at any value (None).
_IDLE: dict[str, tuple[Any, ...] | None] = {
    "out": (None,),
    "dtype": (None,),
    "where": (True,),
    "order": (None, "C", "K", "A"),
    "device": (None, "cpu"),
    "subok": None,
    "casting": None,
    "copy": None,
    "like": None,
}


def implements(*functions: Any) -> Callable[[_Rule], _Rule]:
    """Register the rule for NumPy functions. Arguments that it does not name are refused.

    Positional parameters must be in NumPy's order. It may return nodes or arrays, or a tuple or
    list of them.
    """

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def numpy_name(function: Any) -> str:
    """What a user calls it: `np.linalg.norm`, `scipy.special.erf`."""
    name = str(function.__name__)
    if function in _OPERATORS:
        return _OPERATORS[function]
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return f"{numpy_name(function.__self__)}.{name}"
    if isinstance(function, np.ufunc):
        return f"np.{name}" if getattr(np, name, None) is function else name
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.partition('._')[0].replace('numpy', 'np', 1)}.{name}"


def unsupported(function: Any) -> UnsupportedError:
    advice = _ADVICE.get(function.__name__, _BLACK_BOX)
    return UnsupportedError(f"{numpy_name(function)} is not supported on symbolic arrays. {advice}")


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a NumPy function gives on these arguments."""
    if function not in RULES:
        raise unsupported(function)
    return call_rule(RULES[function], numpy_name(function), args, kwargs)


def call_rule(
    rule: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    most, keywords = _parameters(rule)
    if most is not None and len(args) > most:
        raise UnsupportedError(
            f"{name} takes at most {most} positional arguments on symbolic arrays. "
            "Pass the others by keyword."
        )
    kept = {}
    for key, value in kwargs.items():
        if value is getattr(np, "_NoValue", object()):
            continue
        if keywords is None or key in keywords:
            kept[key] = value
        elif not _is_idle(key, value):
            instead = {"out": _NO_OUT, "dim": "Write axis=.", "keepdim": "Write keepdims=."}
            advice = instead.get(key, "Leave it out.")
            raise UnsupportedError(f"{name} does not take {key}= on symbolic arrays. {advice}")
    return rule(*args, **kept)


def _is_idle(key: str, value: Any) -> bool:
    idle = _IDLE.get(key, ())
    return idle is None or (isinstance(value, str | bool | None) and value in idle)


@functools.lru_cache(maxsize=1024)
def _parameters(rule: Callable[..., Any]) -> tuple[int | None, frozenset[str] | None]:
    """How many positional arguments a rule takes, and which keywords. None is any."""
    given = inspect.signature(rule).parameters.values()
    kinds = [p.kind for p in given]
    by_position = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in given)
    names = frozenset(p.name for p in given if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return (
        None if inspect.Parameter.VAR_POSITIONAL in kinds else by_position,
        None if inspect.Parameter.VAR_KEYWORD in kinds else names,
    )
