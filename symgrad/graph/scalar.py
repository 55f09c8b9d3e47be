"""Constants, arithmetic, comparisons and choices.

Nothing here reorders a sum or drops a factor: `0*x` stays, since x may be NaN.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad.base.locks import lasting_lock
from symgrad.graph.integers import FALSE, TRUE, eq0, floordiv, ge0, integer, mod, plus, times
from symgrad.graph.logic import all_of, any_of, boolean, conjuncts, negate
from symgrad.graph.node import OPERATORS, Node, Operand, intern
from symgrad.graph.ops import BOOL, INT, REAL, DType, Op, Operation

#: `evalf` changes mpmath's one global precision while it runs.
evaluating = lasting_lock()


def evalf(expression: sp.Expr, digits: int) -> sp.Expr:
    with evaluating:
        return expression.evalf(digits)


def real(value: float | int | sp.Expr) -> Node:
    """A real constant. Integers and SymPy numbers keep their exact value for `to_sympy`."""
    if isinstance(value, float | np.floating | sp.Float):
        return intern(Op.CONST, (), (float(value).hex(), None), REAL)
    exact = value if isinstance(value, sp.Basic) else sp.Integer(int(value))
    if exact.is_Rational:
        try:
            rounded = exact.p / exact.q
        except OverflowError:
            rounded = math.inf if exact.p > 0 else -math.inf
    else:
        rounded = float(evalf(exact, 30))
    return intern(Op.CONST, (), (rounded.hex(), exact), REAL)


ZERO, ONE = real(0), real(1)
_PLUS_ZERO = real(0.0)


def constant(value: Operand) -> Node:
    """A node for a Python or NumPy number, of the matching dtype."""
    if isinstance(value, Node):
        return value
    if isinstance(value, bool | np.bool_):
        return boolean(bool(value))
    if isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**63:
        return integer(value)
    return real(value)


def zero(dtype: DType) -> Node:
    return ZERO if dtype == REAL else integer(0) if dtype == INT else FALSE


def is_value(node: Node, value: float) -> bool:
    """Whether the node is that constant."""
    return node.op is Op.CONST and node.value == value


def to_real(a: Operand) -> Node:
    a = constant(a)
    if a.dtype == REAL:
        return a
    if a.dtype == BOOL:
        return select(a, ONE, ZERO)
    return real(a.literal) if a.op is Op.CONST else intern(Op.TO_REAL, (a,), None, REAL)


def to_int(a: Operand) -> Node:
    """A real rounds towards zero. NaN and what does not fit give the most negative integer."""
    a = constant(a)
    if a.dtype == INT:
        return a
    if a.dtype == BOOL:
        return select(a, 1, 0)
    if a.op is Op.CONST and abs(a.value) < 2**63:
        return integer(int(a.value))
    return a.args[0] if a.op is Op.TO_REAL else intern(Op.TO_INT, (a,), None, INT)


def to_bool(a: Operand) -> Node:
    a = constant(a)
    return a if a.dtype == BOOL else negate(equal(a, 0))


def convert(a: Operand, dtype: DType) -> Node:
    return to_real(a) if dtype == REAL else to_int(a) if dtype == INT else to_bool(a)


def promote(*operands: Operand, least: DType = INT) -> list[Node]:
    """The operands in their common dtype."""
    nodes = [constant(operand) for operand in operands]
    dtype = max([least, *(node.dtype for node in nodes)], key=(BOOL, INT, REAL).index)
    return [node if node.dtype == dtype else convert(node, dtype) for node in nodes]


def _alike(a: Operand, b: Operand, least: DType = INT) -> Sequence[Node]:
    """`promote`, which is quick for two reals."""
    if type(a) is Node and type(b) is Node and a.dtype == REAL == b.dtype:
        return a, b
    return promote(a, b, least=least)


#: Exact constants are rounded once they take more digits or operations than this.
_MOST_EXACT_BITS, _MOST_EXACT_OPERATIONS = 4096, 40


@functools.lru_cache(1024)
def _fold(function: Callable[..., Any], *operands: Node) -> Node:
    with np.errstate(all="ignore"):
        rounded = float(function(*[np.float64(a.value) for a in operands]))
    exact = [a.exact for a in operands]
    if all(e is not None and _is_modest(e) for e in exact):
        result = function(*exact)
        if result.is_Rational or (math.isfinite(rounded) and result.is_finite):
            return real(result)
    return real(rounded)


def _is_modest(exact: sp.Expr) -> bool:
    if exact.is_Rational:
        return bool(exact.p.bit_length() + exact.q.bit_length() < _MOST_EXACT_BITS)
    return bool(exact.is_finite and sp.count_ops(exact) < _MOST_EXACT_OPERATIONS)


def _commuted(op: Operation, a: Node, b: Node, dtype: DType = REAL) -> Node:
    swap = b.op is Op.CONST or (a.op is not Op.CONST and b.key < a.key)
    return intern(op, (b, a) if swap else (a, b), None, dtype)


def add(left: Operand, right: Operand) -> Node:
    a, b = _alike(left, right)
    if a.dtype == INT:
        return plus(a, b)
    if a.op is Op.CONST or b.op is Op.CONST:
        if a.op == b.op:
            return _fold(operator.add, a, b)
        # The exact 0 is no term at all. The float turns -0.0 into 0.0, as it does in NumPy.
        if is_value(own := a if a.op is Op.CONST else b, 0) and own is not _PLUS_ZERO:
            return b if own is a else a
    return _commuted(Op.ADD, a, b)


@functools.lru_cache(1024)
def _negative(a: Node) -> Node:
    return real(-a.value if a.exact is None else -a.exact)


def neg(a: Operand) -> Node:
    a = a if isinstance(a, Node) and a.dtype == REAL else promote(a)[0]
    if a.dtype == INT:
        return times(a, integer(-1))
    if a.op is Op.CONST:
        return _negative(a)
    return a.args[0] if a.op is Op.NEG else intern(Op.NEG, (a,), None, REAL)


def sub(a: Operand, b: Operand) -> Node:
    a, b = promote(a, b)
    return plus(a, b, -1) if a.dtype == INT else add(a, neg(b))


_SIGNED = frozenset({Op.NEG, Op.CONST})


def _unsigned(a: Node) -> tuple[Node, bool]:
    return (neg(a), True) if a.op is Op.NEG or (a.op is Op.CONST and a.value < 0) else (a, False)


def mul(left: Operand, right: Operand) -> Node:
    a, b = _alike(left, right)
    if a.dtype == INT:
        return times(a, b)
    if a.op not in _SIGNED and b.op not in _SIGNED:
        return _commuted(Op.MUL, a, b)
    if a.op == b.op == Op.CONST:
        return _fold(operator.mul, a, b)
    (a, minus_a), (b, minus_b) = _unsigned(a), _unsigned(b)
    product = b if is_value(a, 1) else a if is_value(b, 1) else _commuted(Op.MUL, a, b)
    return neg(product) if minus_a != minus_b else product


def div(a: Operand, b: Operand) -> Node:
    a, b = to_real(a), to_real(b)
    if a.op == b.op == Op.CONST:
        return _fold(operator.truediv, a, b)
    (a, minus_a), (b, minus_b) = _unsigned(a), _unsigned(b)
    quotient = a if is_value(b, 1) else intern(Op.DIV, (a, b), None, REAL)
    return neg(quotient) if minus_a != minus_b else quotient


def powi(a: Operand, exponent: int) -> Node:
    """`a` to a whole power."""
    a = to_real(a)
    if exponent in (0, 1, -1):
        return ONE if exponent == 0 else a if exponent == 1 else div(ONE, a)
    if a.op is Op.CONST and abs(exponent) <= 64:
        return _fold(operator.pow, a, real(exponent))
    if a.op is Op.NEG:
        power = powi(a.args[0], exponent)
        return neg(power) if exponent % 2 else power
    return intern(Op.POWI, (a,), exponent, REAL)


def add_all(values: Iterable[Node]) -> Node:
    """The sum, pairwise where it is long: that keeps its error and its depth small."""
    level = list(values) or [ZERO]
    while len(level) > 8:
        level = [add_all(level[k : k + 8]) for k in range(0, len(level), 8)]
    total = level[0]
    for value in level[1:]:
        total = add(total, value)
    return total


def _compare(op: Operation, a: Operand, b: Operand) -> Node:
    a, b = promote(a, b)
    if a.dtype == REAL and all(_is_whole(x) for x in (a, b)):
        a, b = to_int(a), to_int(b)
    if a.dtype == INT:
        gap = plus(b, a, -1)
        return eq0(gap) if op is Op.EQ else ge0(gap if op is Op.LE else plus(gap, integer(-1)))
    if a.op == b.op == Op.CONST:
        return boolean(getattr(operator, op)(a.value, b.value))
    return _commuted(op, a, b, BOOL) if op is Op.EQ else intern(op, (a, b), None, BOOL)


def _is_whole(a: Node) -> bool:
    return a.op is Op.TO_REAL or (
        a.op is Op.CONST and abs(a.value) < 2**53 and a.value.is_integer()
    )


def less(a: Operand, b: Operand) -> Node:
    return _compare(Op.LT, a, b)


def less_equal(a: Operand, b: Operand) -> Node:
    return _compare(Op.LE, a, b)


def equal(a: Operand, b: Operand) -> Node:
    return _compare(Op.EQ, a, b)


def isnan(a: Node) -> Node:
    return negate(equal(a, a))


def select(condition: Node, yes: Operand, no: Operand) -> Node:
    """`yes` where the condition holds, else `no`. The other side has no effect at all."""
    a, b = _alike(yes, no, BOOL)
    if condition.op is Op.CONST:
        return a if condition.literal else b
    if condition.op is Op.NOT:
        return select(condition.args[0], b, a)
    if a.op is Op.SELECT and set(conjuncts(a.args[0])) <= set(conjuncts(condition)):
        a = a.args[1]
    if b.op is Op.SELECT and b.args[0] is condition:
        b = b.args[2]
    if a is b:
        return a
    if a is TRUE and b is FALSE:
        return condition
    if a.dtype == BOOL and a.plain and b.plain:
        return any_of([all_of([condition, a]), all_of([negate(condition), b])])
    if a.op is Op.SELECT and a.args[2] is b and a.args[0].plain:
        return select(all_of([condition, a.args[0]]), a.args[1], b)
    return intern(Op.SELECT, (condition, a, b), None, a.dtype)


def choose(position: Node, items: Sequence[Operand]) -> Node:
    """`items[position]`. Out of range it is one of the items."""
    nodes = promote(*items, least=BOOL)
    if position.op is Op.CONST:
        return nodes[min(max(position.literal, 0), len(nodes) - 1)]
    if all(node is nodes[0] for node in nodes):
        return nodes[0]
    return intern(Op.CHOOSE, (position, *nodes), None, nodes[0].dtype)


def stop(value: Node) -> Node:
    """The scalar, with zero derivative."""
    return value if value.dtype != REAL or value.plain else intern(Op.STOP, (value,), None, REAL)


def name(value: Node, label: str) -> Node:
    """The scalar or array, as a node of its own that the user can refer to."""
    return intern(Op.NAME, (value,), label, value.dtype, value.shape)


Op.ADD.rebuild = lambda _, args: add(*args)
Op.MUL.rebuild = lambda _, args: mul(*args)
Op.DIV.rebuild = lambda _, args: div(*args)
Op.NEG.rebuild = lambda _, args: neg(*args)
Op.POWI.rebuild = lambda node, args: powi(args[0], node.exponent)
Op.LT.rebuild = lambda _, args: less(*args)
Op.LE.rebuild = lambda _, args: less_equal(*args)
Op.EQ.rebuild = lambda _, args: equal(*args)
Op.TO_REAL.rebuild = lambda _, args: to_real(*args)
Op.TO_INT.rebuild = lambda _, args: to_int(*args)
Op.SELECT.rebuild = lambda _, args: select(*args)
Op.CHOOSE.rebuild = lambda _, args: choose(args[0], args[1:])
Op.STOP.rebuild = lambda _, args: stop(*args)
Op.NAME.rebuild = lambda node, args: name(args[0], node.label)
OPERATORS.update(
    add=add, sub=sub, mul=mul, div=div, neg=neg, lt=less, le=less_equal, floordiv=floordiv, mod=mod
)
