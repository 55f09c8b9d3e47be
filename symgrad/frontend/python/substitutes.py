"""Python that is read in place of a library's function, just as the user's code is read."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from symgrad.frontend import activations

_Code = TypeVar("_Code", bound=Callable[..., Any])
#: By a function's name, each module that has one of that name, and the code for it.
_SUBSTITUTES: dict[str, list[tuple[str, Callable[..., Any]]]] = {}


def stands_for(*names: str) -> Callable[[_Code], _Code]:
    """By full names, so that the library is not imported for this."""

    def register(code: _Code) -> _Code:
        for module, _, name in (full.rpartition(".") for full in names):
            _SUBSTITUTES.setdefault(name, []).append((module, code))
        return code

    return register


def substitute_for(function: Any) -> Callable[..., Any] | None:
    name = str(getattr(function, "__name__", ""))
    for module, code in _SUBSTITUTES.get(name, ()):
        if getattr(sys.modules.get(module), name, None) is function:
            return code
    return None


@stands_for("scipy.special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return activations.logsumexp(np.asarray(a), axis, keepdims)
    top = activations.logsumexp(np.where(np.asarray(b) == 0, -np.inf, a), axis, True)
    total = np.sum(b * np.exp(np.where(np.asarray(b) == 0, 0, a - top)), axis, keepdims=True)
    result = np.log(total) + top
    return result if keepdims else np.squeeze(result, axis)[()]


@stands_for("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    return activations.softmax(np.asarray(x), axis)


@stands_for("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    return np.asarray(x) - activations.logsumexp(np.asarray(x), axis, True)
