"""The eigenvalues of banded matrices, as those of the dense ones. This is read."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la

from symgrad.frontend.python.substitutes import stands_for


def _selected(a: Any, lower: bool, only_values: bool, select: Any, bounds: Any) -> Any:
    w, v = la.eigh(a, lower=lower, driver="evd")
    kind = "avi"[select] if isinstance(select, int) else select.lower()[:1]
    if kind == "a":
        return w if only_values else (w, v)
    low, high = bounds
    if kind not in ("i", "v") or low > high or (kind == "i" and (low < 0 or high >= len(w))):
        raise ValueError('select must be "a", "v" or "i", with a select_range that fits.')
    kept = slice(low, high + 1) if kind == "i" else (low < w) & (w <= high)
    if only_values:
        return w[kept]
    # For a selection, LAPACK makes the largest entry of each vector positive.
    signs = np.where(np.max(v.real, axis=0) < -np.min(v.real, axis=0), -1, 1).astype(np.int8)
    return w[kept], (v * signs)[:, kept]


@stands_for("scipy.linalg.eigh_tridiagonal")
def _tridiagonal(
    d: Any, e: Any, eigvals_only: bool = False, select: Any = "a", select_range: Any = None,
    check_finite: bool = True, tol: float = 0.0, lapack_driver: str = "auto",
) -> Any:  # fmt: skip
    if np.ndim(d) != 1 or np.ndim(e) != 1 or len(d) != len(e) + 1:
        raise ValueError("d and e must be vectors, and d one longer than e.")
    return _selected(np.diag(d) + np.diag(e, -1), True, eigvals_only, select, select_range)


@stands_for("scipy.linalg.eigvalsh_tridiagonal")
def _tridiagonal_values(d: Any, e: Any, *args: Any, **options: Any) -> Any:
    return _tridiagonal(d, e, True, *args, **options)


@stands_for("scipy.linalg.eig_banded")
def _banded(
    a_band: Any, lower: bool = False, eigvals_only: bool = False, overwrite_a_band: bool = False,
    select: Any = "a", select_range: Any = None, max_ev: int = 0, check_finite: bool = True,
) -> Any:  # fmt: skip
    bands = np.asarray(a_band)
    count, n = bands.shape
    j = np.arange(n)
    row = j[:, None] - j + (0 if lower else count - 1)
    a = np.where((row >= 0) & (row < count), bands[np.clip(row, 0, count - 1), j], 0)
    return _selected(a, lower, eigvals_only, select, select_range)


@stands_for("scipy.linalg.eigvals_banded")
def _banded_values(a_band: Any, lower: bool = False, *args: Any, **options: Any) -> Any:
    return _banded(a_band, lower, True, *args, **options)
