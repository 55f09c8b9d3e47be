"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.elementwise import absolute, elementwise
from symgrad.frontend.numpy.reductions import Reduction
from symgrad.frontend.numpy.shaping import expand_dims, moveaxis
from symgrad.functions import make
from symgrad.graph import Node
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import parse_axes
from symgrad.routines.svd import svd


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    r = Reduction("np.linalg.norm", x, axis, keepdims)
    term = g.to_real(r.term)
    if isinstance(ord, str):
        raise r.fit.error(f"ord={ord!r} is no norm of a vector")
    order = g.to_real(r.scalar(ord, "ord"))
    if g.is_value(order, 2):
        return r.result(make("norm_root", r.reduce("sum", g.powi(term, 2))))
    powers = r.reduce("sum", make("pow", absolute(term), order))
    if g.is_value(order, 1):
        return r.result(powers)
    if g.is_value(order, -math.inf):
        r.need_elements()
    size = r.beside(elementwise("", lambda a: absolute(g.to_real(a)), x))
    value = g.select(g.equal(powers, 0) & (order > 0), 0, make("pow", powers, 1 / order))
    # The order may be an input. If it is a constant, only one of these stays.
    for special, limit in [
        (0, r.reduce("sum", g.to_real(g.to_bool(term)))),
        (math.inf, g.select(r.count() > 0, r.reduce("max", size), 0)),
        (-math.inf, r.reduce("min", size)),
    ]:
        value = g.select(g.equal(order, special), limit, value)
    return r.result(value)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    array = as_node(x)
    axes = parse_axes(axis, len(array.shape))
    if (ord is None and axis is None) or len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise Fit("np.linalg.norm", array).error("it takes one axis or two")
    return _matrix_norm(array, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def _norm_of_last_axes(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Node:
    return norm(x, ord, (-2, -1), keepdims)


def _matrix_norm(array: Node, ord: Any, axes: Sequence[int], keepdims: bool) -> Node:
    if ord in (None, "fro", "f"):
        return vector_norm(array, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        _, values, _ = svd(moveaxis(array, axes, (-2, -1)))
        *at, k = g.axes(values.shape)
        count, entry = values.shape[-1], lambda k: g.read(values, [*at, k])
        if ord == "nuc":
            value = g.reduce("sum", [k], entry(k))
        else:
            value = g.select(count > 0, entry(0 if ord == 2 else count - 1), g.ZERO)
        result = g.build(values.shape[:-1], value)
        return expand_dims(result, tuple(sorted(axes))) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise Fit("np.linalg.norm", array).error(f"ord={ord!r} is no norm of a matrix")
    sums = vector_norm(array, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))
