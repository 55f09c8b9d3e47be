"""Sizes, shapes and axes as users write them."""

from __future__ import annotations

import ast
import math
import operator
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import OutOfRangeError, ShapeError
from symgrad.graph import Node, Op, Shape

_SIZE_FORMS = 'A size is an int, a name, or an expression in names such as "n+1" or "3*n".'
_LONGEST_TEXT, _HIGHEST_POWER = 200, 16
_ARITHMETIC: dict[type, Callable[..., Node]] = {
    ast.Add: g.add,
    ast.Sub: g.sub,
    ast.Mult: g.mul,
    ast.FloorDiv: g.floordiv,
    ast.Mod: g.mod,
}
_SIZE_OPS = {Op.CONST, Op.SIZE, Op.POLY, Op.FLOORDIV, Op.POS, Op.GROUP, Op.SELECT, Op.GE0, Op.EQ0}
_SIZE_OPS |= {Op.NOT, Op.AND, Op.OR}


def parse_shape(shape: Any, signed: bool = False) -> Shape:
    """A shape from one size or a sequence of them."""
    several = isinstance(shape, tuple | list | sp.Tuple) or (
        isinstance(shape, np.ndarray) and shape.ndim == 1
    )
    lengths = tuple([parse_size(n, signed) for n in (shape if several else [shape])])
    if not signed and any((n < 0) is g.TRUE for n in lengths):
        raise ShapeError(f"The shape {g.shape_text(lengths)} has a negative size.")
    return lengths


def parse_size(value: Any, signed: bool = False) -> Node:
    """An integer formula in named sizes. If `signed`, an integer input in it may be negative."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        if abs(int(value)) >= 2**63:
            raise ShapeError(f"A size of about 10**{math.log10(abs(int(value))):.0f} is too large.")
        return g.integer(int(value))
    if isinstance(value, str):
        return _from_text(value)
    if isinstance(value, sp.Expr):
        return _from_sympy(value, signed)
    node = getattr(value, "_node", value)
    if not isinstance(node, Node):
        if isinstance(value, type):
            hint = " For integers or Booleans, give sg.array(name, shape, dtype=int)."
        else:
            is_data = isinstance(value, np.ndarray | np.floating)
            hint = " In place of an array, give its .shape." * is_data
        raise ShapeError(f"{reprlib.repr(value)} is not a size. {_SIZE_FORMS}{hint}")
    size = as_size(node, signed)
    if size is None:
        raise ShapeError(
            f"{g.brief(node)} cannot be a size, since it is not a whole number that is known when "
            "the call starts. Sizes are made from other sizes and from scalar inputs declared "
            "with dtype=int, by + - * // and %."
        )
    return size


def as_size(node: Node, signed: bool = True) -> Node | None:
    """The scalar as a formula in sizes, if it is one. An integer input is the size of its name."""
    node = whole(node)
    if node.shape or node.dtype != g.INT:
        return None
    if node.plain:
        return node
    sizes = {}
    for part in g.walk([node], lambda n: n.op in _SIZE_OPS):
        if (
            part.op is Op.INPUT
            and part.dtype == g.INT
            and isinstance(part.identity, str | sp.Symbol)
        ):
            sizes[part] = g.size(str(getattr(part.identity, "name", part.identity)), signed)
        elif part.op not in _SIZE_OPS:
            return None
    return g.replace([node], sizes)[0]


def whole(node: Node) -> Node:
    """A real polynomial in integers, such as `n**2`, as an integer; any other node as it is."""
    if node.dtype != g.REAL or node.shape:
        return node
    done: dict[Node, Node] = {}
    for part in g.walk([node], lambda n: n.op in (Op.ADD, Op.MUL, Op.NEG, Op.POWI)):
        if part.op is Op.TO_REAL:
            done[part] = part.args[0]
        elif part.op is Op.CONST and isinstance(part.exact, sp.Integer):
            done[part] = g.constant(int(part.exact))
        elif part.op is Op.POWI and 0 <= part.exponent <= _HIGHEST_POWER:
            done[part] = g.volume([done[part.args[0]]] * part.exponent)
        elif part.op in (Op.ADD, Op.MUL, Op.NEG):
            done[part] = getattr(g, part.op)(*[done[arg] for arg in part.args])
        if part not in done or done[part].dtype != g.INT:
            return node
    return done[node]


def _from_text(text: str) -> Node:
    refusal = ShapeError(f"{text[:_LONGEST_TEXT]!r} is not a size. {_SIZE_FORMS}")

    def convert(tree: ast.expr) -> Node:
        match tree:
            case ast.Name(name):
                return g.size(name)
            case ast.Constant(value) if type(value) is int:
                return parse_size(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -convert(operand)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(k))) if k <= _HIGHEST_POWER:
                return g.volume([convert(base)] * k)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](convert(left), convert(right))
        raise refusal

    stripped = text.strip()
    if stripped.isidentifier():
        return g.size(stripped)
    if len(text) > _LONGEST_TEXT or not all(c.isalnum() or c in "_+-*/%() " for c in stripped):
        raise refusal
    try:
        return convert(ast.parse(stripped, mode="eval").body)
    except (SyntaxError, ValueError):
        raise refusal from None


def _from_sympy(expr: sp.Expr, signed: bool) -> Node:
    if expr.is_Symbol and not isinstance(expr, sp.Indexed):
        return g.size(expr.name, signed)
    if expr.is_Integer:
        return parse_size(int(expr))
    if isinstance(expr, sp.floor):
        top, bottom = expr.args[0].as_numer_denom()
        return g.floordiv(_from_sympy(top, signed), _from_sympy(bottom, signed))
    if expr.is_Pow and expr.exp.is_Integer and 0 <= expr.exp <= _HIGHEST_POWER:
        return g.volume([_from_sympy(expr.base, signed)] * int(expr.exp))
    join = {sp.Add: g.add, sp.Mul: g.mul, sp.Max: g.imax, sp.Min: g.imin, sp.Mod: g.mod}
    if expr.func not in join:
        raise ShapeError(f"{expr} is not a size. {_SIZE_FORMS}")
    total, *rest = [_from_sympy(arg, signed) for arg in expr.args]
    for part in rest:
        total = join[expr.func](total, part)
    return total


def fixed_int(value: Any, what: str) -> int:
    """An argument that must be a Python int, such as an axis."""
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"{what} must be a fixed integer, not {value!r}.") from None


def parse_axis(axis: Any, rank: int) -> int:
    """An axis, counted from the front."""
    number = fixed_int(axis, "An axis")
    if not -rank <= number < rank:
        raise OutOfRangeError(f"Axis {number} is out of range for an array of rank {rank}.")
    return number % rank


def parse_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, in the order given. None is all of them."""
    if axes is None:
        return tuple(range(rank))
    several: Iterable[Any] = axes if np.iterable(axes) else [axes]
    numbers = tuple([parse_axis(axis, rank) for axis in several])
    if len(set(numbers)) < len(numbers):
        raise ShapeError(f"An axis is repeated in {axes!r}.")
    return numbers


def replaced(items: Iterable[Node], axis: int, *new: Node) -> tuple[Node, ...]:
    """A shape or a position, with the entry for one axis replaced by any number of others."""
    given = tuple(items)
    return (*given[:axis], *new, *given[axis + 1 :])
