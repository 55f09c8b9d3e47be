"""What a normal density needs of its covariance. Only the lower triangle is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.lifting import as_node
from symgrad.frontend.naming import stop_gradient
from symgrad.routines.solve_triangular import SolveTriangular


def is_regular(cov: Any, share: float) -> Any:
    """Whether each eigenvalue is over that share of the trace, and so of the largest."""
    matrix = stop_gradient(asarray(cov))
    shift = np.diag(np.zeros_like(np.diagonal(matrix)) + share * np.trace(matrix))
    return np.trace(np.linalg.cholesky(matrix - shift)) < np.inf


def whitened(cov: Any, offsets: Any) -> tuple[Any, Any]:
    """The offsets, along their last axis, as independent ones; and the log of the determinant."""
    factor, offsets = np.linalg.cholesky(asarray(cov)), asarray(offsets)
    rows = as_node(offsets.reshape(-1, offsets.shape[-1]))
    [white] = g.call(SolveTriangular(), [as_node(factor), rows])
    return Array(white).reshape(offsets.shape), 2 * np.sum(np.log(np.diagonal(factor)))
