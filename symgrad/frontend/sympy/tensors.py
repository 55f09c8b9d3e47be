"""Matrices and arrays while they are converted. Inside a sum they may depend on its index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.functions.complex_numbers import ComplexNode


class Tensor(NamedTuple):
    """A closed array, whose leading axes stand for the indices that the value depends on."""

    array: g.Node
    outer: tuple[g.Node, ...] = ()

    @property
    def shape(self) -> g.Shape:
        return self.array.shape[len(self.outer) :]

    def at(self, *position: g.Node) -> g.Node:
        return g.read(self.array, [*self.outer, *position])


def as_tensor(value: g.Node | Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    outer = tuple(g.by_number(value.free))
    return Tensor(g.array_over(outer, value) if outer else value, outer)


def as_value(tensor: Tensor) -> g.Node | Tensor:
    return tensor if tensor.shape else tensor.at()


def tabulate(
    shape: Sequence[g.Node], element: Callable[..., g.Node], *used: g.Node | Tensor
) -> Tensor:
    """The tensor with these elements, which are computed from the `used` values."""
    taken = [i for u in used for i in (u.outer if isinstance(u, Tensor) else u.free)]
    own = g.fresh(shape, *taken)
    body = element(*own)
    outer = tuple(g.by_number(body.free.difference(own)))
    return Tensor(g.array_over([*outer, *own], body), outer)


def from_entries(shape: Sequence[int], entries: Sequence[g.Node]) -> Tensor:
    """The tensor of scalars that are listed in C order."""

    def element(*position: g.Node) -> g.Node:
        level = list(entries)
        for i, count in zip(position[::-1], shape[::-1]):
            level = [g.choose(i, level[k : k + count]) for k in range(0, len(level), count)]
        return level[0]

    return tabulate(g.as_shape(shape), element if entries else lambda *_: g.ZERO, *entries)


def stacked(items: Sequence[g.Node | Tensor]) -> Tensor:
    """Scalars, or tensors of one shape, along a new first axis."""
    if not any(isinstance(item, Tensor) for item in items):
        return from_entries([len(items)], items)  # type: ignore[arg-type]
    rows = [as_tensor(item) for item in items]
    for row in rows:
        if row.shape != rows[0].shape:
            raise ShapeError(
                f"A list is one array, but its items have shapes {g.shape_text(rows[0].shape)} and "
                f"{g.shape_text(row.shape)}. Use a tuple for several results."
            )
    shape = (g.integer(len(rows)), *rows[0].shape)
    return tabulate(shape, lambda k, *at: g.choose(k, [row.at(*at) for row in rows]), *rows)


def is_matrix(expr: Any) -> bool:
    return isinstance(expr, sp.MatrixBase | sp.MatrixExpr)


def flattened(expr: Any, value: g.Node | Tensor) -> g.Node | Tensor:
    """A column matrix as a vector; anything else as it is."""
    if isinstance(value, Tensor) and is_matrix(expr) and g.fixed(value.shape[1]) == 1:
        return tabulate(value.shape[:1], lambda i: value.at(i, g.integer(0)), value)
    return value


def finished(expr: Any, value: Any) -> Any:
    if isinstance(value, ComplexNode):
        return value.map(lambda part: finished(expr, part))
    value = flattened(expr, value)
    return value.array if isinstance(value, Tensor) else value


def scalar(value: g.Node | Tensor, where: Any) -> g.Node:
    """The value as a real number, which the expression `where` needs it to be."""
    if isinstance(value, g.Node):
        return value if value.dtype == g.REAL else g.to_real(value)
    if isinstance(value, ComplexNode):
        raise unsupported(where, "it takes real numbers, not complex ones. Use re, im or Abs.")
    if not value.shape:
        return g.to_real(value.at())
    raise InputError(
        f"{excerpt(where)} needs a scalar, but is given an array of shape "
        f"{g.shape_text(value.shape)}. Index it, or use applyfunc to work entry by entry."
    )


def as_arrays(tensors: Sequence[Tensor]) -> tuple[list[g.Node], tuple[g.Node, ...]]:
    """Real arrays whose first axes are the outer indices of them all; and those indices."""
    outer = tuple(g.by_number({i for tensor in tensors for i in tensor.outer}))
    arrays = []
    for tensor in tensors:
        own = g.fresh(tensor.shape, *outer)
        arrays.append(g.array_over([*outer, *own], g.to_real(tensor.at(*own))))
    return arrays, outer
