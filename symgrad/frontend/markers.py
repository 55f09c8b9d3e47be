"""SymPy objects that carry what only the graph understands: names, stops and whole nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp
from sympy.core.symbol import Str

from symgrad import graph as g
from symgrad.graph import Op


class _Transparent:
    """Prints, evaluates and lambdifies as the value in its first argument."""

    args: tuple[Any, ...]

    @property
    def value(self) -> Any:
        return self.args[0]

    def _text(self, printer: Any) -> str:
        return f"({printer._print(self.value)})"

    _sympystr = _pythoncode = _numpycode = _mpmathcode = _text

    def _latex(self, printer: Any) -> str:
        return rf"\left({printer._print(self.value)}\right)"

    def _eval_evalf(self, precision: int) -> Any:
        return self.value._eval_evalf(precision)

    def _eval_is_extended_real(self) -> bool:
        return True


class Named(_Transparent, sp.Expr):
    """A value with a label. With a position, that entry of a labelled matrix or array."""

    is_commutative = True

    def __new__(cls, value: Any, label: str | Str, *position: int) -> Named:
        text = label if isinstance(label, Str) else Str(label)
        return sp.Expr.__new__(
            cls, sp.sympify(value, strict=True), text, *map(sp.Integer, position)
        )

    @property
    def label(self) -> str:
        return str(self.args[1].name)

    @property
    def value(self) -> Any:
        return self.args[0][self.args[2:]] if self.args[2:] else self.args[0]

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return self.value.diff(symbol)


class StopGradient(_Transparent, sp.Expr):
    """A value with zero derivative."""

    is_commutative = True

    def __new__(cls, value: Any) -> StopGradient:
        return sp.Expr.__new__(cls, sp.sympify(value, strict=True))

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class MarkedMatrix(_Transparent, sp.MatrixExpr):
    """A matrix expression with a label or, if it has none, with zero derivative."""

    def __new__(cls, value: sp.MatrixExpr, *label: str | Str) -> MarkedMatrix:
        return sp.Basic.__new__(cls, value, *[s if isinstance(s, Str) else Str(s) for s in label])

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0].shape

    def _entry(self, i: sp.Expr, j: sp.Expr, **_: Any) -> sp.Expr:
        return sp.matrices.expressions.matexpr.MatrixElement(self, i, j)


class Embedded(sp.AtomicExpr):
    """A closed scalar node that has no SymPy form. Its inputs are identified by SymPy leaves."""

    __slots__ = ("node",)
    is_commutative = True
    is_number = False

    def __new__(cls, node: g.Node) -> Embedded:
        self = sp.AtomicExpr.__new__(cls)
        self.node = node
        return self

    def __getnewargs__(self) -> tuple[g.Node]:
        return (self.node,)

    def __deepcopy__(self, memo: Any) -> Embedded:
        return self

    def _hashable_content(self) -> tuple[int, int]:
        # SymPy sorts by this, which a node cannot be. The id decides only between equal keys.
        return self.node.key, id(self.node)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        leaves = [node.identity for node in g.walk([self.node]) if node.op is Op.INPUT]
        return {s for leaf in leaves if isinstance(leaf, sp.Basic) for s in leaf.free_symbols}

    def _eval_is_extended_real(self) -> bool:
        return True

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.Derivative(self, symbol) if symbol.free_symbols & self.free_symbols else sp.S.Zero

    def _eval_derivative_n_times(self, symbol: sp.Symbol, n: int) -> sp.Expr:
        return sp.Derivative(self, (symbol, n))

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr:
        return sp.Subs(self, old, new) if old in self.free_symbols else self

    def _sympystr(self, printer: Any) -> str:
        return f"<{g.brief(self.node, 2)}>"


def named(value: Any, label: str) -> Any:
    """A SymPy scalar, matrix or array with a label, as the same kind of object."""
    if isinstance(value, sp.MatrixBase | sp.NDimArray):
        whole = value.as_immutable()
        entries = [Named(whole, label, *at) for at in np.ndindex(*map(int, value.shape))]
        if isinstance(value, sp.MatrixBase):
            return type(value)(*value.shape, entries)
        return type(value)(entries, value.shape)
    return MarkedMatrix(value, label) if isinstance(value, sp.MatrixExpr) else Named(value, label)


def stopped(value: Any) -> Any:
    """A SymPy scalar, matrix or array with zero derivative, as the same kind of object."""
    if isinstance(value, sp.MatrixBase | sp.NDimArray):
        return value.applyfunc(StopGradient)
    return MarkedMatrix(value) if isinstance(value, sp.MatrixExpr) else StopGradient(value)
