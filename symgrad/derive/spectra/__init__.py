"""Derivatives of formulas in eigenvalues and singular values that are smooth where those tie.

    (v * np.sqrt(w)) @ v.T   gets the derivatives of   v0 @ sqrtm(v0.T @ a @ v0) @ v0.T

There `v0` is held fixed, and the root of the matrix is differentiated by divided differences. The
value stays as it was written. `sums` finds sums over the spectrum, and `explicit` formulas in the
single values of a small matrix. Any other use of a vector has NaN for its derivative close to a
tie, where it would lose its digits.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.derive.spectra.explicit import with_curvature
from symgrad.derive.spectra.places import is_decomposition
from symgrad.derive.spectra.sums import with_matrix_functions, with_single_values
from symgrad.derive.spectra.terms import with_terms_rolled
from symgrad.graph import Node, Op


def through_ties(roots: Sequence[Node]) -> list[Node]:
    if not any(map(is_decomposition, g.walk_steps(roots))):
        return list(roots)
    roots = g.rewrite(roots, steps=through_ties)
    for change in with_terms_rolled, with_matrix_functions, with_curvature, with_single_values:
        roots = change(roots)
    return g.rewrite(roots, _guarded)


def _guarded(_: Node, node: Node) -> Node | None:
    if node.op is not Op.RESULT or not is_decomposition(call := node.args[0]):
        return None
    return call.site.routine.guards(g.results(call)).get(node)  # type: ignore[attr-defined]
