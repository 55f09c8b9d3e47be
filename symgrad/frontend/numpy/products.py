"""Products of vectors and matrices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.frontend.numpy.contraction import Factor, batch_labels, contract
from symgrad.frontend.numpy.elementwise import elementwise, multiply
from symgrad.frontend.numpy.shaping import moveaxis, ravel, reshape, with_rank
from symgrad.graph import Node
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import fixed_int, parse_axes, parse_axis


def _stacked(operation: str, a: Node, b: Node, left: str, right: str) -> Node:
    """A product over the label k of the last axes, for each point of the leading ones."""
    fit = Fit(operation, a, b)
    ranks = len(a.shape) - len(left), len(b.shape) - len(right)
    if min(ranks) < 0:
        raise fit.error("an operand has too few axes. Use * for a scalar")
    fit.same(a.shape[ranks[0] + left.index("k")], b.shape[ranks[1] + right.index("k")])
    factors = [
        Factor(a, [*batch_labels(ranks[0]), *left]),
        Factor(b, [*batch_labels(ranks[1]), *right]),
    ]
    return contract(fit, factors, [*batch_labels(max(ranks)), *(left + right).replace("k", "")])


def _is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse") and hasattr(value, "tocoo")


def _sparse_product(matrix: Any, dense: Node, is_left: bool) -> Node:
    """A product with one of SciPy's sparse matrices, as a sum over its stored entries."""
    fit = Fit("The product by a sparse matrix", dense)
    if matrix.ndim != 2 or len(dense.shape) not in (1, 2):
        raise fit.error("the sparse operand must have two axes, and the other one or two")
    entries = (matrix if is_left else matrix.T).tocoo()
    height, width = entries.shape
    rows = Array(dense) if is_left else Array(dense).T
    fit.same(g.integer(width), rows._node.shape[0])
    terms = entries.data.reshape(-1, *[1] * (rows.ndim - 1)) * rows[entries.col]
    zeros = Array(g.build((height, *rows._node.shape[1:]), g.zero(terms._node.dtype)))
    total = zeros.at[entries.row].add(terms)
    return fit.checked((total if is_left else total.T)._node)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Node:
    if _is_sparse(x1):
        return _sparse_product(x1, as_node(x2), is_left=True)
    if _is_sparse(x2):
        return _sparse_product(x2, as_node(x1), is_left=False)
    a, b = as_node(x1), as_node(x2)
    left, right = "ik" if len(a.shape) > 1 else "k", "kj" if len(b.shape) > 1 else "k"
    return _stacked("The matrix product", a, b, left, right)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Node:
    return _stacked("np.vecdot", moveaxis(x1, axis, -1), moveaxis(x2, axis, -1), "k", "k")


def _with_cores(name: str, left: str, right: str) -> Callable[[Any, Any], Node]:
    return lambda a, b: _stacked(f"np.{name}", as_node(a), as_node(b), left, right)


if hasattr(np, "matvec"):
    implements(np.matvec)(_with_cores("matvec", "ik", "k"))
    implements(np.vecmat)(_with_cores("vecmat", "k", "kj"))


def _paired(operation: str, a: Node, b: Node, left: Any, right: Any) -> Node:
    """A product over pairs of axes. The other axes of `a` come first, then those of `b`."""
    fit = Fit(operation, a, b)
    left, right = parse_axes(left, len(a.shape)), parse_axes(right, len(b.shape))
    if len(left) != len(right):
        raise fit.error("both must have the same number of axes to sum over")
    first, second = list(range(len(a.shape))), [-1 - k for k in range(len(b.shape))]
    for j, k in zip(left, right):
        fit.same(a.shape[j], b.shape[k])
        second[k] = first[j]
    output = [label for label in first + second if label not in left]
    return contract(fit, [Factor(a, first), Factor(b, second)], output)


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    if not np.iterable(axes):
        count = fixed_int(axes, "axes")
        axes = range(-count, 0), range(count)
    return _paired("np.tensordot", as_node(a), as_node(b), *axes)


@implements(np.dot)
def dot(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if not a.shape or not b.shape:
        return elementwise("np.dot", multiply, a, b)
    return _paired("np.dot", a, b, -1, max(len(b.shape) - 2, 0))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    return _paired("np.inner", a, b, -1, -1) if a.shape and b.shape else dot(a, b)


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Node:
    return _paired("np.vdot", ravel(a), ravel(b), 0, 0)


@implements(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Node:
    a, b = ravel(a), ravel(b)
    return g.tabulate(a.shape + b.shape, lambda i, j: multiply(g.read(a, [i]), g.read(b, [j])))


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Any]) -> Node:
    nodes = [as_node(a) for a in arrays]
    fit, last = Fit("np.linalg.multi_dot", *nodes), len(nodes) - 1
    ranks = [len(a.shape) for a in nodes]
    if last < 1 or any(r != 2 for r in ranks[1:-1]) or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise fit.error("it takes two or more matrices, of which the ends may be vectors")
    for a, b in itertools.pairwise(nodes):
        fit.same(a.shape[-1], b.shape[0])
    output = [0] * (ranks[0] == 2) + [last + 1] * (ranks[-1] == 2)
    labels = [
        [end for end in (k, k + 1) if 0 < end <= last or end in output] for k in range(last + 1)
    ]
    return contract(fit, list(map(Factor, nodes, labels)), output)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Node:
    rank = max(len(as_node(a).shape), len(as_node(b).shape))
    a, b = with_rank(a, rank), with_rank(b, rank)
    pairs = list(zip(a.shape, b.shape))
    blocks = g.tabulate(
        [n for pair in pairs for n in pair],
        lambda *at: multiply(g.read(a, at[::2]), g.read(b, at[1::2])),
    )
    return reshape(blocks, [m * n for m, n in pairs])


@implements(np.cross, np.linalg.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Node:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    fit = Fit("np.cross", a, b)
    is_planar = [g.fixed(v.shape[-1]) == 2 for v in (a, b)]
    for v, planar in zip((a, b), is_planar):
        fit.same(v.shape[-1], g.integer(2 if planar else 3))
    shape = fit.broadcast([a.shape[:-1], b.shape[:-1]])

    def component(k: int, at: Sequence[Node]) -> Node:
        def term(i: int, j: int) -> Node:
            if (i == 2 and is_planar[0]) or (j == 2 and is_planar[1]):
                return g.integer(0)
            return spread(a, [*at, g.integer(i)]) * spread(b, [*at, g.integer(j)])

        return term((k + 1) % 3, (k + 2) % 3) - term((k + 2) % 3, (k + 1) % 3)

    if all(is_planar):
        return fit.tabulate(shape, lambda *at: component(2, at))
    place = parse_axis(axisc, len(shape) + 1)

    def element(*at: Node) -> Node:
        return g.choose(at[place], [component(k, at[:place] + at[place + 1 :]) for k in range(3)])

    return fit.tabulate((*shape[:place], 3, *shape[place:]), element)
