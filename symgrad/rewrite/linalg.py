"""Calls of LAPACK on small matrices of a fixed size, as scalar formulas.

This comes after differentiation. A derivative is then a few more solves, and reads as algebra;
that of the unrolled elimination would be a thicket of selects.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.routines.linalg import lapack, unrolled
from symgrad.routines.linalg.matrices import eye, part, transposed

_KNOWN = (lapack.Factorise, lapack.Solve, lapack.Slogdet, lapack.Determinant, lapack.Cholesky)


def unroll_matrices(roots: Sequence[Node]) -> list[Node]:
    if not any(map(_is_small, g.walk_steps(roots))):
        return list(roots)
    return g.transform(roots, _unrolled)


def _is_small(node: Node) -> bool:
    is_known = node.op is Op.CALL and isinstance(node.site.routine, _KNOWN)
    return is_known and unrolled.is_small(node.args[node.site.rank])


def _unrolled(node: Node) -> Node:
    if node.op is not Op.RESULT or not _is_small(node.args[0]):
        return node
    site, args = node.args[0].site, node.args[0].args
    routine, batch = site.routine, args[: site.rank]
    a, *others = [_spread(x, own, site.rank) for x, own in zip(args[site.rank :], site.leading)]
    if isinstance(routine, lapack.Factorise):
        # The others eliminate for themselves, so any factors that are not singular will do.
        n = a.shape[-1]
        value = (eye(n), g.tabulate([n], lambda k: k + 1))[node.number]
    elif isinstance(routine, lapack.Solve):
        a = transposed(a) if routine.transpose else a
        value = transposed(unrolled.solve(a, transposed(others[2]), batch))
    elif isinstance(routine, lapack.Slogdet):
        value = unrolled.slogdet(a)[node.number]
    else:
        value = unrolled.det(a) if isinstance(routine, lapack.Determinant) else unrolled.cholesky(a)
    return g.tabulate(node.shape, lambda *at: part(value, at[: site.rank], *at[site.rank :]))


def _spread(operand: Node, own: Sequence[int], rank: int) -> Node:
    """The operand with an axis of length 1 for each axis of the batch that it lacks."""
    lengths = dict(zip(own, operand.shape))
    shape = [*[lengths.get(axis, 1) for axis in range(rank)], *operand.shape[len(own) :]]
    return g.tabulate(shape, lambda *at: g.read(operand, [*[at[k] for k in own], *at[rank:]]))
