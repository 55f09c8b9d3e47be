"""Rules for the array expressions of `sympy.tensor`, and the NumPy nodes of `sympy.codegen`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.codegen import cfunctions, numpy_nodes
from sympy.codegen.abstract_nodes import List
from sympy.codegen.ast import none
from sympy.tensor.array import expressions as ae

from symgrad import functions
from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.sympy.indices import shape_of
from symgrad.frontend.sympy.matrices import agree, applied, entrywise, listed
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, as_value, tabulate
from symgrad.frontend.sympy.walk import VALUE, Context, Steps, each
from symgrad.functions.steps import is_infinite

Groups = Sequence[Sequence[int]]

VALUE.rule(List)(listed)
VALUE.rule(ae.ArrayElementwiseApplyFunc)(applied)

_ENTRYWISE: dict[type, Any] = {
    ae.ArrayAdd: lambda *terms: g.add_all(terms),
    cfunctions.isnan: g.isnan,
    cfunctions.isinf: is_infinite,
    numpy_nodes.maximum: functools.partial(functions.make, "maximum"),
    numpy_nodes.minimum: functools.partial(functions.make, "minimum"),
}


@VALUE.rule(*_ENTRYWISE)
def _elementwise(_: Context, expr: sp.Basic) -> Steps:
    function = next(f for kind, f in _ENTRYWISE.items() if isinstance(expr, kind))
    values = yield from each(expr.args)
    if any(isinstance(value, Tensor) for value in values):
        return entrywise(function, values, expr)
    return function(*map(g.to_real, values))


@VALUE.rule(ae.ZeroArray, ae.OneArray)
def _constant(context: Context, expr: sp.Expr) -> Steps:
    value = g.ZERO if isinstance(expr, ae.ZeroArray) else g.ONE
    return tabulate((yield from shape_of(context, expr)), lambda *_: value)


def _einsum(
    expr: sp.Basic, factors: list[Tensor], kept: Groups, reduced: Groups, kind: str = "sum"
) -> g.Node | Tensor:
    """Of the factors' outer product. The axes in one group share an index."""
    lengths = [length for factor in factors for length in factor.shape]
    groups = [*kept, *reduced]
    for group in groups:
        for axis in group:
            agree(expr, (lengths[group[0]],), (lengths[axis],))

    def element(*at: g.Node) -> g.Node:
        outer = [i for factor in factors for i in factor.outer]
        inner = g.fresh([lengths[group[0]] for group in reduced], *at, *outer)
        index = {axis: i for group, i in zip(groups, [*at, *inner]) for axis in group}
        order = (index[axis] for axis in range(len(lengths)))
        entries = [g.to_real(f.at(*[next(order) for _ in f.shape])) for f in factors]
        return g.reduce(kind, inner, functools.reduce(g.mul, entries))

    return as_value(tabulate([lengths[group[0]] for group in kept], element, *factors))


@VALUE.rule(ae.ArrayTensorProduct, ae.ArrayContraction, ae.ArrayDiagonal, ae.PermuteDims)
def _rearranged(_: Context, expr: Any) -> Steps:
    inner = expr if isinstance(expr, ae.ArrayTensorProduct) else expr.expr
    parts = inner.args if isinstance(inner, ae.ArrayTensorProduct) else [inner]
    factors = [as_tensor(value) for value in (yield from each(parts))]
    if isinstance(expr, ae.PermuteDims):
        return _einsum(expr, factors, [[axis] for axis in expr.permutation.array_form], [])
    joined = [] if inner is expr else [list(map(int, group)) for group in expr.args[1:]]
    rank = sum(len(factor.shape) for factor in factors)
    rest = [[axis] for axis in range(rank) if not any(axis in group for group in joined)]
    if isinstance(expr, ae.ArrayContraction):
        return _einsum(expr, factors, rest, joined)
    return _einsum(expr, factors, rest + joined, [])


@VALUE.rule(ae.Reshape)
def _reshaped(context: Context, expr: ae.Reshape) -> Steps:
    array, shape = as_tensor((yield expr.expr)), (yield from shape_of(context, expr))
    element = lambda *at: array.at(*g.unravelled(g.flat_position(at, shape), array.shape))
    return tabulate(shape, element, array)


@VALUE.rule(numpy_nodes.amax, numpy_nodes.amin)
def _extreme(_: Context, expr: Any) -> Steps:
    array = as_tensor((yield expr.array))
    if not (rank := len(array.shape)):
        raise unsupported(
            expr, "a symbol is one number. Declare the array as an IndexedBase or a MatrixSymbol."
        )
    chosen = expr.axis if isinstance(expr.axis, sp.Tuple) else [expr.axis]
    if expr.axis is none:
        chosen = list(map(sp.Integer, range(rank)))
    if not all(axis.is_Integer and -rank <= axis < rank for axis in chosen):
        raise ShapeError(f"{excerpt(expr)} needs a fixed axis from 0 to {rank - 1}.")
    axes = sorted({int(axis) % rank for axis in chosen})
    kept = [[axis] for axis in range(rank) if axis not in axes]
    kind = "max" if isinstance(expr, numpy_nodes.amax) else "min"
    result = as_tensor(_einsum(expr, [array], kept, [[axis] for axis in axes], kind))
    filled = g.all_of([array.shape[axis] > 0 for axis in axes])
    diagnostic = g.Diagnostic("shape", f"{excerpt(expr)} needs at least one element.")
    return as_value(
        tabulate(result.shape, lambda *at: g.require(filled, result.at(*at), diagnostic), result)
    )
