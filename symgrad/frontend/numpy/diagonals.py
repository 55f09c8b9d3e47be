"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.reductions import total
from symgrad.frontend.numpy.shaping import ravel
from symgrad.graph import Node
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import parse_axes, parse_size


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Node:
    array, k = as_node(a), parse_size(offset, signed=True)
    axes = parse_axes((axis1, axis2), len(array.shape))
    starts = dict(zip(axes, (g.pos(-k), g.pos(k))))
    length = g.pos(g.imin(*[array.shape[axis] - start for axis, start in starts.items()]))

    def element(*at: Node) -> Node:
        rest = iter(at)
        position = [starts[j] + at[-1] if j in axes else next(rest) for j in range(len(at) + 1)]
        return g.read(array, position)

    return g.tabulate([*(n for j, n in enumerate(array.shape) if j not in axes), length], element)


@implements(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Node:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, *, offset=0: trace(x, offset, -2, -1))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Node:
    array, offset = as_node(v), parse_size(k, signed=True)
    if len(array.shape) == 2:
        return diagonal(array, offset)
    if len(array.shape) != 1:
        raise Fit("np.diag", array).error("it takes a vector or a matrix")
    length, zero = array.shape[0] + g.pos(offset) + g.pos(-offset), g.zero(array.dtype)
    return g.tabulate(
        (length, length),
        lambda i, j: g.select(g.equal(i + offset, j), g.read(array, [i - g.pos(-offset)]), zero),
    )


implements(np.diagflat)(lambda v, k=0: diag(ravel(v), k))


def _triangle(name: str, keeps: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def triangle(m: Any, k: Any = 0) -> Node:
        array, offset = as_node(m), parse_size(k, signed=True)
        if not array.shape:
            raise Fit(name, array).error("it takes a matrix")
        zero = g.zero(array.dtype)
        return g.tabulate(
            array.shape * 2 if len(array.shape) == 1 else array.shape,
            lambda *at: g.select(keeps(at[-2] + offset, at[-1]), spread(array, at), zero),
        )

    return triangle


implements(np.tril)(_triangle("np.tril", lambda i, j: j <= i))
implements(np.triu)(_triangle("np.triu", lambda i, j: j >= i))
