"""Which symbols and expressions are complex, and the real leaves that a complex symbol has."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symgrad.base.errors import InputError
from symgrad.base.trees import Splittable, from_parts
from symgrad.frontend.sympy.conjugates import RandomPoint

#: They are real, whatever is in them.
_REAL = (sp.re, sp.im, sp.Abs, sp.arg)
#: They are complex, whatever is in them.
ALWAYS_COMPLEX = (type(sp.I), sp.hankel1, sp.hankel2, sp.Ynm, complex, np.complexfloating)

for _kind in sp.Basic, sp.MatrixBase:
    from_parts.register(_kind, lambda real, imag: real + sp.I * imag)


class ComplexFoundError(Exception):
    """The conversion starts again, and looks for complex values. Most formulas are spared that."""


def is_declared_complex(leaf: Any) -> bool:
    """SymPy takes a plain symbol for any number, and we take it for a real one."""
    return isinstance(leaf, sp.Symbol | sp.IndexedBase) and bool(
        leaf.is_complex and not leaf.is_real
    )


def real_leaves(leaf: Any) -> tuple[Any, Any]:
    """Those for the two parts: `z_real` and `z_imag`, or `z_real[0]` for a `DeferredVector`."""

    def part(suffix: str) -> Any:
        if isinstance(leaf, sp.Dummy):
            return sp.Dummy(f"{leaf.name}_{suffix}", dummy_index=leaf.dummy_index, real=True)
        name = (
            leaf.name
            if isinstance(leaf, sp.Symbol | sp.IndexedBase | sp.MatrixSymbol)
            else str(leaf)
        )
        name = re.sub(r"(\[\d+\])?$", rf"_{suffix}\1", name, count=1)
        if isinstance(leaf, sp.MatrixSymbol):
            return sp.MatrixSymbol(name, *leaf.shape)
        if isinstance(leaf, sp.IndexedBase):
            return sp.IndexedBase(name, leaf.shape, real=True)
        return sp.Symbol(name, real=True)

    return part("real"), part("imag")


class _Split(Splittable):
    def __init__(self, real: Any, imag: Any) -> None:
        self._parts = real, imag


def split(item: Any) -> Any:
    """A complex symbol, or a list or matrix of them, as its two parts. Anything else as it is."""
    if is_declared_complex(item):
        return _Split(*real_leaves(item))
    if isinstance(item, sp.Indexed) and is_declared_complex(item.base):
        return _Split(*[base[item.indices] for base in real_leaves(item.base)])
    is_array = isinstance(item, sp.MatrixBase | sp.NDimArray)
    if not (is_array or type(item) is list):
        return item
    entries = sp.flatten(item.tolist()) if is_array else item
    if not any(map(is_declared_complex, entries)):
        return item
    if not all(map(is_declared_complex, entries)):
        raise InputError("A list is one vector, so all its symbols or none must be complex.")
    sides = [lambda x, k=k: real_leaves(x)[k] for k in range(2)]
    return _Split(*[item.applyfunc(side) if is_array else list(map(side, item)) for side in sides])


class Complexity:
    """Tells whether an expression is complex, without recursion and once for each object."""

    def __init__(self, is_complex_leaf: Callable[[Any], bool]) -> None:
        self._is_so = lambda expr: isinstance(expr, ALWAYS_COMPLEX) or is_complex_leaf(expr)
        self._known: dict[int, tuple[Any, bool]] = {}
        #: The ids of the sums and products that are real though some of their parts are not.
        self.paired: set[int] = set()

    @functools.cached_property
    def _point(self) -> RandomPoint:
        return RandomPoint(self._is_so)

    def __call__(self, root: Any) -> bool:
        known, stack = self._known, [root]
        while stack:
            expr = stack[-1]
            if id(expr) not in known:
                parts = _parts(expr)
                if waiting := [part for part in parts if id(part) not in known]:
                    stack += waiting
                    continue
                found = self._is_so(expr)
                own = [part for part in parts if known[id(part)][1]]
                if (
                    type(expr) in (sp.Add, sp.Mul)
                    and own[1:]
                    and self._point.is_real(type(expr), own)
                ):
                    self.paired.add(id(expr))
                    own = []
                known[id(expr)] = expr, found or bool(own)
            stack.pop()
        return known[id(root)][1]


def _parts(expr: Any) -> Any:
    if isinstance(expr, _REAL) or (isinstance(expr, Boolean) and not isinstance(expr, sp.Expr)):
        return ()
    if isinstance(expr, sp.MatrixBase) and not isinstance(expr, sp.Basic):
        return expr.flat()
    return (
        expr if isinstance(expr, list | tuple) else expr.args if isinstance(expr, sp.Basic) else ()
    )
