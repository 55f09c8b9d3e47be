"""Rules for complex expressions.

Within one, and under `re`, `im` and `arg`, a root or a logarithm of a negative number has SymPy's
principal value. Anywhere else it keeps its real meaning, NaN.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.matrices import expressions as me
from sympy.matrices.expressions.matexpr import MatrixElement

from symgrad import graph as g
from symgrad.frontend.markers import StopGradient
from symgrad.frontend.sympy import matrices, scalars, sums
from symgrad.frontend.sympy.complex_symbols import ALWAYS_COMPLEX, real_leaves
from symgrad.frontend.sympy.conjugates import CUT, ON_POSITIVES, is_positive
from symgrad.frontend.sympy.messages import is_small, unsupported
from symgrad.frontend.sympy.tensors import Tensor, as_arrays, as_value, scalar
from symgrad.frontend.sympy.walk import (
    COMPLEX,
    PAIRED,
    SHARP,
    VALUE,
    Ask,
    Context,
    Manner,
    Steps,
    each,
)
from symgrad.functions import complex_numbers as c
from symgrad.functions import make
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.functions.table import is_sympys
from symgrad.graph.scalar import evalf
from symgrad.routines import analytic, complex_matrices
from symgrad.routines.frechet import expm, logm

_FUNCTIONS = c.ELEMENTARY | analytic.SPECIAL
_OF_RECIPROCAL = {"acsc": "asin", "asec": "acos", "acoth": "atanh", "asech": "acosh"}


def _all(context: Context, exprs: Any) -> Steps:
    return each(Ask(COMPLEX, expr, context) for expr in exprs)


def _any_complex(values: Any) -> bool:
    return any(isinstance(value, ComplexNode) for value in values)


def _number(value: Any, where: Any) -> ComplexNode:
    if isinstance(value, ComplexNode):
        return value.map(lambda part: scalar(part, where))
    return ComplexNode.of(scalar(value, where))


def _pair(value: Any) -> Any:
    """The two parts of a scalar or a tensor."""
    if isinstance(value, Tensor):
        return ComplexNode(*[Tensor(x, value.outer) for x in ComplexNode.of(value.array)])  # type: ignore[arg-type]
    return ComplexNode.of(value)


@COMPLEX.rule(object)
def _other(context: Context, expr: Any) -> Steps:
    if isinstance(expr, complex | np.complexfloating):
        return ComplexNode.of(complex(expr))
    if context.leaves.is_complex(expr):
        return ComplexNode(*(yield from each(real_leaves(expr))))
    if not context.leaves.complexity(expr):
        return (yield expr)
    if isinstance(expr, sp.Expr) and is_small(expr) and expr.is_number:
        parts = evalf(expr, 30).as_real_imag()
        if all(part.is_Number for part in parts):
            return ComplexNode(*map(g.real, parts))
    if isinstance(expr, sp.Poly | sp.Subs | sp.MatrixExpr) and is_small(expr, 2000):
        is_fixed = isinstance(expr, sp.MatrixExpr) and all(sp.S(n).is_Integer for n in expr.shape)
        plain = expr.as_explicit() if is_fixed else expr.as_expr() if expr.is_Poly else expr.doit()
        if not plain.has(expr):
            return (yield Ask(COMPLEX, plain, context))
    raise unsupported(expr, f"{type(expr).__name__} takes real numbers here. Use re, im or Abs.")


COMPLEX.rule(type(sp.I))(lambda *_: ComplexNode(g.real(0.0), g.ONE))


def _is_paired(context: Context, expr: sp.Expr) -> bool:
    return not context.leaves.complexity(expr) and id(expr) in context.leaves.complexity.paired


def _paired(context: Context, expr: sp.Expr, manner: Manner = VALUE) -> Steps:
    """The manner is that of its real parts."""
    join, is_complex = operator.add if expr.is_Add else operator.mul, context.leaves.complexity
    values = yield from _all(context, filter(is_complex, expr.args))
    real = functools.reduce(join, [_number(value, expr) for value in values]).real
    others = expr.func(*[arg for arg in expr.args if not is_complex(arg)], evaluate=False)
    rest = yield Ask(manner, others, context)
    return join(rest if isinstance(rest, ComplexNode) else scalar(rest, expr), real)


PAIRED.rule(sp.Add, sp.Mul)(_paired)


@COMPLEX.rule(sp.Add)
def _add(context: Context, expr: sp.Add) -> Steps:
    if _is_paired(context, expr):
        return (yield from _paired(context, expr, COMPLEX))
    terms = yield from _all(context, expr.args)
    if not _any_complex(terms):
        return (yield expr)
    terms = [_number(term, expr) for term in terms]
    while len(terms) > 1:
        terms = [functools.reduce(operator.add, terms[k : k + 8]) for k in range(0, len(terms), 8)]
    return terms[0]


@COMPLEX.rule(sp.Mul)
def _mul(context: Context, expr: sp.Mul) -> Steps:
    if _is_paired(context, expr):
        return (yield from _paired(context, expr, COMPLEX))
    is_divisor = [arg.is_Pow and arg.exp is sp.S.NegativeOne for arg in expr.args]
    values = yield from _all(context, [x.base if y else x for x, y in zip(expr.args, is_divisor)])
    if not _any_complex(values):
        return (yield expr)
    reals = [x for x, value in zip(expr.args, values) if not isinstance(value, ComplexNode)]
    above, below = (
        [
            _number(x, expr)
            for x, y in zip(values, is_divisor)
            if isinstance(x, ComplexNode) and y == side
        ]
        for side in (False, True)
    )
    # A minus sign changes the sign of a zero, as it does in NumPy, and a factor -1 may not.
    is_negated = reals == [-1] and above
    if not is_negated and (reals or not above):
        above.insert(0, _number((yield sp.Mul(*reals, evaluate=False)), expr))
    product = functools.reduce(operator.mul, above)
    return functools.reduce(operator.truediv, below, -product if is_negated else product)


@COMPLEX.rule(sp.Pow)
def _pow(context: Context, expr: sp.Pow) -> Steps:
    values = yield from _all(context, expr.args)
    is_whole = is_small(expr.exp) and expr.exp.is_integer
    if not _any_complex(values) and (is_whole or is_positive(expr.base)):
        return (yield expr)
    base, exponent = (_number(value, expr) for value in values)
    if expr.exp.is_Rational and expr.exp.q == 2:
        return c.power(c.sqrt(base), ComplexNode.of(expr.exp.p))
    return c.exp(exponent) if expr.base is sp.E else c.power(base, exponent)


@COMPLEX.rule(sp.Function)
def _function(context: Context, expr: sp.Function) -> Steps:
    name = type(expr).__name__
    if name not in _FUNCTIONS or not is_sympys(expr.func) or isinstance(expr, _PARTS):
        return (yield from _other(context, expr))
    if isinstance(expr, sp.exp | sp.log) and getattr(expr.args[0], "is_Matrix", False):
        return (yield from _matrix_function(context, expr))
    values = yield from _all(context, expr.args)
    is_cut = name in CUT and not (name in ON_POSITIVES and is_positive(expr.args[0]))
    if not (_any_complex(values) or is_cut or isinstance(expr, ALWAYS_COMPLEX)):
        return (yield expr)
    if any(isinstance(_pair(value).real, Tensor) for value in values):
        return (yield from _other(context, expr))
    if is_cut and not _any_complex(values):
        # A real number has no signed zero to pick a side, so it is on SymPy's.
        x = scalar(values[0], expr)
        name, x = (_OF_RECIPROCAL[name], 1 / x) if name in _OF_RECIPROCAL else (name, x)
        if name in ("asin", "acos", "atanh"):
            return _FUNCTIONS[name](ComplexNode(x, make("shift", g.select(x > 0, -0.0, 0.0))))
        values = [x]
    return _FUNCTIONS[name](*[_number(value, expr) for value in values])


@COMPLEX.rule(sp.Ynm)
def _harmonic(context: Context, expr: sp.Ynm) -> Steps:
    """By Gegenbauer's polynomial, since Legendre's function of cos has no slope at the poles."""
    n, m, theta, phi = expr.args
    k, half, sine = abs(m), sp.S.Half, sp.sin(theta)
    is_negative = sp.Eq(sp.Mod(m, 2), 1) & sp.Xor(m > 0, sine < 0)
    scale = sp.sqrt((2 * n + 1) * sp.gamma(n - k + 1) / sp.gamma(n + k + 1)) / (2 * sp.pi)
    size = scale * 2**k * sp.gamma(k + half) * sine**k
    size *= sp.gegenbauer(n - k, k + half, sp.cos(theta), evaluate=False)
    size = sp.Piecewise((0, k > n), (-size, is_negative), (size, True))
    return (yield Ask(COMPLEX, size * sp.exp(sp.I * m * phi), context))


_PARTS = (sp.re, sp.im, sp.arg, sp.Abs)


@VALUE.rule(*_PARTS)
def _part(context: Context, expr: sp.Function) -> Steps:
    value = yield Ask(VALUE if isinstance(expr, sp.Abs) else COMPLEX, expr.args[0], context)
    if not isinstance(value, ComplexNode):
        return (yield from scalars.function(context, expr))
    return _FUNCTIONS[type(expr).__name__](_number(value, expr))


@VALUE.rule(sp.Eq, sp.Ne)
def _equality(context: Context, expr: Any) -> Steps:
    sides = yield from each(Ask(SHARP, arg, context) for arg in expr.args)
    if not _any_complex(sides):
        return (yield from VALUE.rule_for(sp.Lt)(context, expr))
    same = c.equal(*[_number(side, expr) for side in sides])
    return same if isinstance(expr, sp.Eq) else ~same


@COMPLEX.rule(sp.Indexed)
def _entry(context: Context, expr: sp.Indexed) -> Steps:
    if not context.leaves.is_complex(expr.base):
        return (yield from _linear(context, expr))
    return ComplexNode(*(yield from each(base[expr.indices] for base in real_leaves(expr.base))))


@COMPLEX.rule(list, tuple, sp.Tuple, sp.MatrixBase, sp.ImmutableMatrix, sp.ImmutableSparseMatrix)
@COMPLEX.rule(sp.Integral, sp.UnevaluatedExpr)
@COMPLEX.rule(sp.NDimArray, sp.Sum, sp.Piecewise, StopGradient, MatrixElement, me.MatAdd)
@COMPLEX.rule(me.Transpose, me.Trace, me.MatrixSlice, me.BlockMatrix, me.DiagMatrix, me.DiagonalOf)
def _linear(context: Context, expr: Any) -> Steps:
    """The real rule, once on the real parts of what it asks for and once on the imaginary ones."""
    others = [pair.cond for pair in expr.args] if isinstance(expr, sp.Piecewise) else []
    others += [end for limit in getattr(expr, "limits", ()) for end in limit[1:]]
    parts: list[Any] = []
    is_complex = False
    while len(parts) < 1 + is_complex:
        steps, result = VALUE.rule_for(type(expr))(context, expr), None
        try:
            while True:
                request = steps.send(result)
                ask = request if type(request) is Ask else Ask(VALUE, request, context)
                if ask.reading is not VALUE or any(ask.expr is own for own in others):
                    result = yield request
                    continue
                result = yield ask._replace(reading=COMPLEX)
                is_complex |= isinstance(result, ComplexNode)
                if parts or isinstance(result, ComplexNode):
                    result = _pair(result).imag if parts else result.real
        except StopIteration as stop:
            parts.append(stop.value)
    return ComplexNode(*parts) if is_complex else parts[0]


@COMPLEX.rule(sp.Derivative)
def _derivative(context: Context, expr: sp.Derivative) -> Steps:
    if context.leaves.is_complex(expr) or not context.leaves.complexity(expr):
        return (yield from _other(context, expr))
    if not any(context.leaves.complexity(variable) for variable in expr.variables):
        return (yield from _linear(context, expr))
    if not is_small(expr, 2000) or (done := expr.doit()).has(sp.Derivative):
        raise unsupported(expr, "only an analytic formula has a derivative by a complex symbol.")
    return (yield Ask(COMPLEX, done, context))


@COMPLEX.rule(sp.Product)
def _product(context: Context, expr: sp.Product) -> Steps:
    loops, inner, _ = yield from sums.ranges(context, expr)
    value = yield Ask(COMPLEX, expr.function, inner)
    if not isinstance(value, ComplexNode):
        return (yield expr)
    term = _number(value, expr)
    for index, mask, valid, diagnostic in loops[::-1]:
        term = c.select(mask, term, g.ONE)
        outer = g.by_number((term.real.free | term.imag.free) - {index})
        rows = term.map(functools.partial(g.array_over, [index, *outer]))
        term = complex_matrices.running_product(rows).at(*outer)
        term = ComplexNode(*[g.require(valid, part, diagnostic) for part in term])
    return term


# Matrices


def _on_matrices(function: Callable[..., ComplexNode], *operands: Any) -> Any:
    """A function of `complex_matrices`, for each value of the outer indices."""
    arrays, outer = as_arrays([part for operand in operands for part in _pair(operand)])
    result = function(*map(ComplexNode, arrays[::2], arrays[1::2]))
    return result.map(lambda part: as_value(Tensor(part, outer)))  # type: ignore[arg-type, return-value]


def _entrywise(function: Callable[..., ComplexNode], values: Any, expr: Any) -> Any:
    parts = [part for value in values for part in _pair(value)]
    joined = lambda *at: function(*map(ComplexNode, at[::2], at[1::2]))
    sides = [lambda *at: joined(*at).real, lambda *at: joined(*at).imag]
    return ComplexNode(*[matrices.entrywise(side, parts, expr) for side in sides])  # type: ignore[arg-type]


def _times(*factors: ComplexNode) -> ComplexNode:
    return functools.reduce(operator.mul, factors)


@COMPLEX.rule(me.MatMul)
def _matrix_product(context: Context, expr: me.MatMul) -> Steps:
    if not context.leaves.complexity(expr):
        return (yield expr)
    factors = [arg for arg in expr.args if getattr(arg, "is_Matrix", False)]
    scales = yield from _all(context, [x for x in expr.args if not getattr(x, "is_Matrix", False)])
    result = None
    for factor in factors[::-1]:
        solves = isinstance(factor, me.Inverse) and result is not None
        value = yield Ask(COMPLEX, factor.arg if solves else factor, context)
        if result is not None:
            matrices.agree(expr, value.shape[1:], result.shape[:1])
            value = _on_matrices(
                complex_matrices.solve if solves else complex_matrices.matmul, value, result
            )
        result = value
    return _entrywise(_times, [*scales, result], expr) if scales else result


@COMPLEX.rule(me.Adjoint, me.Determinant, me.MatPow, MatrixSolve, me.HadamardProduct)
def _matrix_function(context: Context, expr: Any) -> Steps:
    if not context.leaves.complexity(expr):
        return (yield expr)
    if isinstance(expr, me.MatPow):
        if not expr.exp.is_Integer:
            raise unsupported(expr, "the exponent of a matrix must be a fixed integer.")
        power = functools.partial(complex_matrices.matrix_power, exponent=int(expr.exp))
        return _on_matrices(power, (yield Ask(COMPLEX, expr.base, context)))
    values = yield from _all(context, expr.args)
    if isinstance(expr, me.HadamardProduct):
        return _entrywise(_times, values, expr)
    if isinstance(expr, sp.exp | sp.log):
        real = expm if isinstance(expr, sp.exp) else logm
        return _on_matrices(
            lambda a: complex_matrices.extracted(real(complex_matrices.embedded(a))), *values
        )
    own = {me.Adjoint: complex_matrices.adjoint, me.Determinant: complex_matrices.det}
    return _on_matrices(own.get(type(expr), complex_matrices.solve), *values)
