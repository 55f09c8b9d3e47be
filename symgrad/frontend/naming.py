"""Marks on a value that matter only to derivatives, for arrays and SymPy alike."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError
from symgrad.base.trees import flatten, unflatten
from symgrad.frontend import markers
from symgrad.frontend.array import Array, with_complex_lifted
from symgrad.frontend.lifting import SYMPY_VALUES, as_node, is_complex
from symgrad.frontend.numpy.elementwise import elementwise
from symgrad.frontend.tracking import acts_like
from symgrad.functions.marks import detour
from symgrad.native.float_mode import in_default_mode


@in_default_mode
@acts_like(np.copy, "sg.name")
def name(value: Any, label: str) -> Any:
    """The value under a name, which `wrt` and `via` can refer to and `by_edge` reports.

    >>> f = sg.trace(lambda x: 3 * sg.name(x**2, "square"))
    >>> f.grad("square")(5.0)
    3.0
    """
    if not isinstance(label, str) or not label:
        raise InputError('sg.name takes a value and then its name, as in sg.name(h, "hidden").')
    if isinstance(value, tuple | dict) or is_complex(value):
        raise InputError(
            f"The name {label!r} is for one real value. Name each part, or use a list."
        )
    if isinstance(value, SYMPY_VALUES):
        return markers.named(value, label)
    if _is_sympy_list(value):
        return markers.named(sp.Array(value), label).tolist()
    return Array(g.name(as_node(value), label))


@in_default_mode
def stop_gradient(value: Any) -> Any:
    """The value, with zero derivative. A tuple or dict is taken part by part.

    >>> sg.trace(lambda x: x * sg.stop_gradient(x)).grad()(5.0)
    5.0
    """
    leaves, tree = flatten(with_complex_lifted(value) if isinstance(value, list) else value)
    return unflatten(tree, map(_stopped, leaves))


@acts_like(np.copy, "sg.stop_gradient")
def _stopped(value: Any) -> Any:
    if isinstance(value, SYMPY_VALUES):
        return markers.stopped(value)
    if _is_sympy_list(value):
        return markers.stopped(sp.Array(value)).tolist()
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    if is_numeric or isinstance(value, numbers.Complex):
        return value
    return Array(elementwise("stop_gradient", g.stop, value))


@acts_like(np.copy, "a test between equal forms")
def either_way(test: Any) -> Any:
    """A test that picks between two forms of one function, so that no solver looks for a jump."""
    if isinstance(test, np.ndarray | np.bool_ | bool):
        return test
    return Array(elementwise("where", lambda own: detour(g.to_real(own)), test))


def _is_sympy_list(value: Any) -> bool:
    """Whether these are nested lists of SymPy scalars and numbers, not only numbers."""
    if not isinstance(value, list):
        return False
    level, depth = value, 0
    while level and depth < 32 and all(isinstance(item, list) for item in level):
        if len(set(map(len, level))) > 1:
            return False
        level, depth = [part for item in level for part in item], depth + 1
    is_symbolic = any(isinstance(item, sp.Expr) for item in level)
    return is_symbolic and all(isinstance(item, sp.Expr | numbers.Real) for item in level)
