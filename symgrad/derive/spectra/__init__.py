"""Derivatives of formulas in eigenvalues and singular values that are smooth where those tie.

    (v * np.sqrt(w)) @ v.T   gets the derivatives of   v0 @ sqrtm(v0.T @ a @ v0) @ v0.T

There `v0` is held fixed, and the root of the matrix is differentiated by divided differences. The
value stays as it was written. `sums` finds sums over the spectrum, and `explicit` formulas in the
single values. Any other use of a vector has NaN for its derivative close to a tie, where it would
lose its digits, and any other use of a value has NaN for its second derivative.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.derive.spectra.explicit import with_curvature
from symgrad.derive.spectra.offsets import with_offsets_held
from symgrad.derive.spectra.places import is_decomposition, is_values
from symgrad.derive.spectra.sums import with_matrix_functions
from symgrad.derive.spectra.terms import with_terms_rolled
from symgrad.graph import Node, Op
from symgrad.routines.ties import guarded_values


def through_ties(roots: Sequence[Node]) -> list[Node]:
    if not any(map(is_decomposition, g.walk_steps(roots))):
        return list(roots)
    roots = g.rewrite(roots, steps=through_ties)
    for change in with_offsets_held, with_terms_rolled, with_matrix_functions, with_curvature:
        roots = change(roots)
    return g.rewrite(roots, _guarded)


def _guarded(_: Node, node: Node) -> Node | None:
    if node.op is not Op.RESULT or not is_decomposition(call := node.args[0]):
        return None
    site = call.site
    routine = dataclasses.replace(site.routine, is_guarded=True)  # type: ignore[type-var]
    results = g.call(routine, call.args[site.rank :], call.args[: site.rank], site.leading)
    own = results[node.number]
    return guarded_values(own) if is_values(node) else routine.guards(results).get(own, own)  # type: ignore[attr-defined]
