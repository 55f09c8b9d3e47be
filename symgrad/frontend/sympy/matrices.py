"""Rules for lists, explicit matrices and arrays, and matrix algebra."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.matrices import expressions as me
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.markers import MarkedMatrix
from symgrad.frontend.sympy.indices import integer, shape_of
from symgrad.frontend.sympy.leaves import Role
from symgrad.frontend.sympy.messages import excerpt, is_small, unsupported
from symgrad.frontend.sympy.scalars import labelled
from symgrad.frontend.sympy.tensors import (
    Tensor,
    as_arrays,
    as_tensor,
    as_value,
    flattened,
    from_entries,
    scalar,
    stacked,
    tabulate,
)
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Steps, each
from symgrad.functions.forms import power
from symgrad.graph import Node, Op
from symgrad.routines.determinant import det
from symgrad.routines.frechet import expm, logm, real_power
from symgrad.routines.solve import inv, matrix_power, solve
from symgrad.show.matrix.to_sympy import AxisLength


@VALUE.rule(list, tuple, sp.Tuple)
def listed(_: Context, items: Any) -> Steps:
    values = yield from each(items)
    return stacked([flattened(item, value) for item, value in zip(items, values)])


@VALUE.rule(sp.MatrixBase, sp.ImmutableMatrix, sp.ImmutableSparseMatrix, sp.NDimArray)
def _explicit(_: Context, expr: Any) -> Steps:
    shape = [int(length) for length in expr.shape]
    if isinstance(expr, sp.MatrixBase):
        items = expr.flat()
    else:
        items = [expr[at] for at in np.ndindex(*shape)] if 0 not in shape else []
    entries = []
    for item in items:
        value = yield item
        entries.append(value if isinstance(value, g.Node) else scalar(value, expr))
    return as_value(from_entries(shape, entries))


def agree(expr: sp.Expr, a: g.Shape, b: g.Shape) -> None:
    if a != b:
        raise ShapeError(
            f"The sizes {g.shape_text(a)} and {g.shape_text(b)} must be equal in {excerpt(expr)}. "
            "Declare them with the same symbols."
        )


def entrywise(function: Callable[..., g.Node], values: list[Any], expr: sp.Expr) -> Tensor:
    """The function of the entries of tensors of one shape, and of scalars."""
    shapes = [value.shape for value in values if isinstance(value, Tensor)]
    for shape in shapes:
        agree(expr, shapes[0], shape)

    def element(*at: g.Node) -> g.Node:
        return function(*[g.to_real(v.at(*at) if isinstance(v, Tensor) else v) for v in values])

    return tabulate(shapes[0], element, *values)


def _times(*factors: g.Node) -> g.Node:
    return functools.reduce(g.mul, factors)


@VALUE.rule(me.MatAdd, me.HadamardProduct, me.HadamardPower)
def _elementwise(_: Context, expr: sp.MatrixExpr) -> Steps:
    values = yield from each(expr.args)
    if isinstance(expr, me.MatAdd):
        return entrywise(lambda *terms: g.add_all(terms), values, expr)
    return entrywise(_times if isinstance(expr, me.HadamardProduct) else power, values, expr)


def _matmul(a: Tensor, b: Tensor, expr: sp.Expr) -> Tensor:
    agree(expr, a.shape[1:], b.shape[:1])

    def element(i: g.Node, j: g.Node) -> g.Node:
        [k] = g.fresh(a.shape[1:], i, j, *a.outer, *b.outer)
        return g.reduce("sum", [k], g.to_real(a.at(i, k)) * b.at(k, j))

    return tabulate((a.shape[0], b.shape[1]), element, a, b)


def _linalg(function: Callable[..., Node], *operands: Tensor, **options: Any) -> Tensor:
    """A function of matrices, for each value of the outer indices."""
    arrays, outer = as_arrays(operands)
    return Tensor(function(*arrays, *options.values()), outer)


def _transposed(a: Tensor) -> Tensor:
    return tabulate(a.shape[::-1], lambda i, j: a.at(j, i), a)


@VALUE.rule(me.MatMul)
def _product(_: Context, expr: me.MatMul) -> Steps:
    factors = [arg for arg in expr.args if getattr(arg, "is_Matrix", False)]
    scales = yield from each(arg for arg in expr.args if not getattr(arg, "is_Matrix", False))
    # Starting from a vector keeps every step a product of a matrix and a vector.
    from_left = factors[0].shape[0] == 1 and factors[-1].shape[1] != 1
    result = None
    for factor in factors if from_left else factors[::-1]:
        solves = isinstance(factor, me.Inverse) and result is not None
        value = yield (factor.arg if solves else factor)
        if result is None:
            result = value
        elif not solves:
            result = _matmul(result, value, expr) if from_left else _matmul(value, result, expr)
        else:
            agree(expr, value.shape[:1], result.shape[from_left : from_left + 1])
            turn = _transposed if from_left else lambda a: a
            result = turn(_linalg(solve, turn(value), turn(result)))
    return entrywise(_times, [*scales, result], expr) if scales else result


@VALUE.rule(me.Transpose, me.Adjoint)
def _transpose(_: Context, expr: sp.MatrixExpr) -> Steps:
    return _transposed((yield expr.args[0]))


def _square(expr: sp.Expr) -> Steps:
    matrix = yield expr.args[0]
    agree(expr, matrix.shape[:1], matrix.shape[1:])
    return matrix


@VALUE.rule(me.MatPow)
def _power(_: Context, expr: me.MatPow) -> Steps:
    matrix = yield from _square(expr)
    exponent = scalar((yield expr.exp), expr)
    if g.fixed(matrix.shape[0]) == 1:
        return entrywise(power, [matrix, exponent], expr)
    if exponent.op is not Op.CONST:
        raise unsupported(expr, "the exponent of a matrix must be a fixed number. Use sg.scan.")
    if not exponent.value.is_integer():
        return _linalg(real_power, matrix, exponent=exponent)
    count = int(exponent.value)
    return _linalg(inv, matrix) if count == -1 else _linalg(matrix_power, matrix, n=count)


@VALUE.rule(sp.exp, sp.log)
def _exponential(context: Context, expr: sp.Function) -> Steps:
    if not getattr(expr.args[0], "is_Matrix", False):
        return (yield from VALUE.rule_for(sp.Basic)(context, expr))
    return _linalg(expm if isinstance(expr, sp.exp) else logm, (yield from _square(expr)))


@VALUE.rule(MatrixSolve)
def _solve(_: Context, expr: MatrixSolve) -> Steps:
    matrix, right = (yield from _square(expr)), (yield expr.vector)
    agree(expr, matrix.shape[:1], right.shape[:1])
    return _linalg(solve, matrix, right)


@VALUE.rule(me.Determinant)
def _determinant(_: Context, expr: me.Determinant) -> Steps:
    return _linalg(det, (yield from _square(expr))).at()


@VALUE.rule(me.Trace)
def _trace(_: Context, expr: me.Trace) -> Steps:
    matrix = yield from _square(expr)
    [k] = g.fresh(matrix.shape[:1], *matrix.outer)
    return g.reduce("sum", [k], g.to_real(g.peek(matrix.at(k, k))))


@VALUE.rule(AxisLength)
def _length(_: Context, expr: AxisLength) -> Steps:
    return g.to_real((yield expr.args[0]).shape[expr.args[1]])


@VALUE.rule(me.DotProduct)
def _dot(_: Context, expr: me.DotProduct) -> Steps:
    a, b = yield from each(expr.args)
    row = a if g.fixed(a.shape[0]) == 1 else _transposed(a)
    column = b if g.fixed(b.shape[1]) == 1 else _transposed(b)
    return _matmul(row, column, expr).at(g.integer(0), g.integer(0))


@VALUE.rule(me.Identity, me.ZeroMatrix, me.OneMatrix)
def _constant(context: Context, expr: sp.MatrixExpr) -> Steps:
    shape = yield from shape_of(context, expr)
    if isinstance(expr, me.Identity):
        return tabulate(shape, lambda i, j: g.to_real(g.equal(i, j)))
    return tabulate(shape, lambda *_: g.ZERO if isinstance(expr, me.ZeroMatrix) else g.ONE)


@VALUE.rule(me.DiagMatrix, me.DiagonalMatrix, me.DiagonalOf)
def _diagonal(_: Context, expr: sp.MatrixExpr) -> Steps:
    a, zero = (yield expr.args[0]), g.integer(0)
    if isinstance(expr, me.DiagonalOf):
        return tabulate((g.imin(*a.shape), g.integer(1)), lambda i, _: a.at(i, i), a)
    if isinstance(expr, me.DiagonalMatrix):
        return tabulate(a.shape, lambda i, j: g.select(g.equal(i, j), a.at(i, j), g.ZERO), a)
    v = a if g.fixed(a.shape[1]) == 1 else _transposed(a)
    return tabulate(v.shape[:1] * 2, lambda i, j: g.select(g.equal(i, j), v.at(i, zero), g.ZERO), v)


@VALUE.rule(me.MatrixSlice)
def _slice(context: Context, expr: me.MatrixSlice) -> Steps:
    a = yield expr.parent
    starts, steps, shape, inside = [], [], [], g.TRUE
    for piece, length in zip((expr.rowslice, expr.colslice), a.shape):
        start = yield from integer(Role.BOUND, context, piece[0])
        stop = yield from integer(Role.BOUND, context, piece[1])
        step = yield from integer(Role.BOUND, context, piece[2])
        if (stop - start).free or (g.fixed(step) or 0) < 1:
            raise unsupported(expr, "a slice needs a fixed length and a fixed positive step.")
        starts.append(start)
        steps.append(step)
        shape.append(g.pos((stop - start) // step))
        inside &= (start >= 0) & (stop <= length)
    diagnostic = g.Diagnostic("index", f"{excerpt(expr)} reaches outside its matrix.")

    def element(*at: g.Node) -> g.Node:
        position = [start + step * i for start, step, i in zip(starts, steps, at)]
        return g.require(inside, a.at(*position), diagnostic)

    return tabulate(shape, element, a, *starts)


def _joined(blocks: list[Tensor], axis: int, expr: sp.Expr) -> Tensor:
    def pair(a: Tensor, b: Tensor) -> Tensor:
        agree(expr, a.shape[1 - axis : 2 - axis], b.shape[1 - axis : 2 - axis])
        cut = a.shape[axis]

        def element(i: g.Node, j: g.Node) -> g.Node:
            rest = b.at(i, j - cut) if axis else b.at(i - cut, j)
            return g.select((j if axis else i) < cut, a.at(i, j), rest)

        shape = [n + b.shape[k] if k == axis else n for k, n in enumerate(a.shape)]
        return tabulate(shape, element, a, b)

    return functools.reduce(pair, blocks)


@VALUE.rule(me.BlockMatrix)
def _blocks(_: Context, expr: me.BlockMatrix) -> Steps:
    rows = []
    for row in expr.blocks.tolist():
        rows.append(_joined((yield from each(row)), 1, expr))
    return _joined(rows, 0, expr)


@VALUE.rule(me.KroneckerProduct)
def _kronecker(_: Context, expr: me.KroneckerProduct) -> Steps:
    def pair(a: Tensor, b: Tensor) -> Tensor:
        m, n = b.shape
        shape = a.shape[0] * m, a.shape[1] * n
        return tabulate(shape, lambda i, j: a.at(i // m, j // n) * b.at(i % m, j % n), a, b)

    return functools.reduce(pair, (yield from each(expr.args)))


@VALUE.rule(ElementwiseApplyFunction, me.FunctionMatrix)
def applied(context: Context, expr: sp.MatrixExpr) -> Steps:
    shape = yield from shape_of(context, expr)
    outer = [value for _, value in context.bound]
    own = g.fresh(shape, *outer)
    if isinstance(expr, me.FunctionMatrix):
        formula, values = expr.lamda, own
    else:
        formula, values = expr.function, (g.to_real((yield expr.expr).at(*own)),)
    for variable, value in zip(formula.variables, values):
        context = context.binding(variable, value)
    body = scalar((yield Ask(VALUE, formula.expr, context)), expr)
    return tabulate(shape, lambda *at: g.substitute(body, dict(zip(own, at))), *outer)


@VALUE.rule(MarkedMatrix)
def _marked(_: Context, expr: MarkedMatrix) -> Steps:
    value = yield expr.value
    if expr.args[1:]:
        return labelled(expr, value, expr.args[1].name)
    return entrywise(g.stop, [value], expr)


@VALUE.rule(sp.MatrixExpr)
def _other(_: Context, expr: sp.MatrixExpr) -> Steps:
    """Any other matrix of a fixed shape, by the entries that SymPy gives it."""
    if is_small(expr) and all(sp.S(length).is_Integer for length in expr.shape):
        try:
            explicit = expr.as_explicit()
        except (NotImplementedError, ValueError):
            explicit = None
        if explicit is not None and not explicit.has(expr):
            return as_tensor((yield explicit))
    raise unsupported(expr, "write it with products, sums, transposes and inverses of matrices.")
