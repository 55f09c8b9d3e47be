"""The axes of a result in SymPy's own code, which depend on how its matrices were passed.

A row or column may come as a vector, and then `v.T*A` has one axis and `v.T*v` none. Knowing which
axes of the arguments each axis comes from also says which labels of pandas must be aligned.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from sympy.codegen import cfunctions
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.matrices import expressions as me
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from symgrad import graph as g

#: The axes of arguments that run along it, each as (the argument's position, its axis).
Axis: TypeAlias = frozenset[tuple[int, int]]
Axes: TypeAlias = tuple[Axis, ...]

_PLAIN: Axis = frozenset()
_ENTRYWISE = (
    *(sp.Add, sp.Mul, sp.Pow, me.HadamardProduct, me.HadamardPower, ElementwiseApplyFunction),
    *(sp.Function, ExprCondPair, cfunctions.isnan, cfunctions.isinf),
)


def parts_of(formulas: Iterable[Any]) -> list[Any]:
    """Each subexpression once, arguments first. SymPy's own walks repeat what is shared."""
    order, seen = [], set[int]()
    stack = [(formula, False) for formula in formulas]
    while stack:
        expr, is_ready = stack.pop()
        if is_ready:
            order.append(expr)
        elif isinstance(expr, sp.Basic) and id(expr) not in seen:
            seen.add(id(expr))
            stack += [(expr, True), *[(arg, False) for arg in expr.args]]
    return order


def axes_of(formula: Any, passed: Mapping[Any, Axes]) -> tuple[Axes, list[Axis]]:
    """The result's axes, given those of the matrix symbols, and all the axes that must agree."""
    met: list[Axis] = []

    def beside(a: Axes, b: Axes) -> Axes:
        if len(a) != len(b) and a and b:
            # A vector and a column, which NumPy would broadcast to a square.
            met.append(_PLAIN.union(*a, *b))
            return _PLAIN, _PLAIN
        joined = tuple(map(frozenset.union, a, b)) or a or b
        met.extend(joined)
        return joined

    def dot(a: Axes, b: Axes) -> Axes:
        if not (a and b):
            return a or b
        met.append(a[-1] | b[0])
        return a[:-1] + b[1:]

    found: dict[int, Axes] = {}
    for expr in [*parts_of([formula]), formula]:
        args = [found.get(id(arg), ()) for arg in getattr(expr, "args", ())]
        axes: Axes = (_PLAIN, _PLAIN) if getattr(expr, "is_Matrix", False) else ()
        if isinstance(expr, sp.MatrixSymbol):
            axes = passed.get(expr, axes)
        elif isinstance(expr, me.MatMul):
            axes = functools.reduce(dot, args)
        elif isinstance(expr, me.DotProduct):
            row = args[0] if expr.args[0].shape[0] == 1 else args[0][::-1]
            axes = dot(row, args[1] if expr.args[1].shape[1] == 1 else args[1][::-1])
        elif isinstance(expr, me.Transpose | me.Adjoint):
            axes = args[0][::-1]
        elif isinstance(expr, MatrixSolve | me.KroneckerProduct):
            axes = (_PLAIN,) * max(map(len, args[isinstance(expr, MatrixSolve) :]))
        elif isinstance(expr, _ENTRYWISE):
            axes = functools.reduce(beside, args, ())
        found[id(expr)] = axes
    return found[id(formula)], met


def as_numpy(output: Any, formula: Any, node: g.Node, axes: Axes | None) -> Any:
    """A result as SymPy's code gives it: the broadcast axes come last, and a column stays one."""
    rank = len(node.shape)
    if isinstance(output, float | bool):
        output = np.float64(output) if isinstance(output, float) else np.bool_(output)
    if not rank:
        # `DotProduct` is a matrix of one entry there.
        return output.reshape((1,) * len(axes)) if axes and not np.ndim(output) else output
    if not isinstance(output, np.ndarray):
        return output
    if output.ndim > rank:
        output = np.moveaxis(output, range(-rank, 0), range(rank))
    is_column = rank == 1 and getattr(formula, "is_Matrix", False)
    if is_column:
        output = output[:, None]
    # What was passed as a vector loses its axis of length 1. An outer product has none to lose.
    if axes is not None and len(axes) < 2 and (axes or getattr(formula, "is_Matrix", False)):
        lengths = [*map(g.fixed, node.shape), *[1] * is_column]
        single = [k for k, length in enumerate(lengths) if length == 1][::-1]
        output = output.squeeze(tuple(single[: 2 - len(axes)]))
    return np.ascontiguousarray(output) if output.ndim else output[()]


def as_sparse(dense: np.ndarray, formula: Any) -> Any:
    from scipy.sparse import coo_matrix

    rows, columns = np.array(list(formula.todok()), int).reshape(-1, 2).T
    return coo_matrix((dense[rows, columns], (rows, columns)), shape=dense.shape)
