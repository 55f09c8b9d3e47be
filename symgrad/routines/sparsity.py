"""Where the entries of sparse matrices lie. This is worked out once, on numbers.

A *pattern* is one of SciPy's matrices whose stored values are labels 1, 2, 3, ... Any function of
SciPy's that only moves entries then tells, by the labels of its result, where each came from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

#: The formats whose `data` has one value for each entry. Others are held as CSR.
FLAT = ("csr", "csc", "coo")


def pattern_of(matrix: Any, first: int = 1) -> Any:
    """Of a matrix in one of those formats. Its values are not looked at."""
    labels = np.arange(first, first + len(matrix.data), dtype=float)
    if matrix.format == "coo":
        return type(matrix)((labels, (matrix.row.copy(), matrix.col.copy())), matrix.shape)
    return type(matrix)((labels, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def positions(pattern: Any) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each entry, in the order of their values."""
    own = pattern.tocoo()
    return own.row.astype(np.int64), own.col.astype(np.int64)


def moved(result: Any) -> tuple[Any, np.ndarray]:
    """For a matrix of labels: its pattern, and the place of each value among those labelled."""
    own = result.copy() if result.format in FLAT else result.tocsr()
    own.eliminate_zeros()
    return pattern_of(own), own.data.astype(np.int64) - 1


def merged(like: Any, rows: Any, columns: Any, shape: Any) -> tuple[Any, np.ndarray]:
    """The sorted pattern with these positions, each once, and where in it each of them lies."""
    rows, columns = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    is_by_column = like.format == "csc"
    keys = columns * shape[0] + rows if is_by_column else rows * shape[1] + columns
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    labels = np.arange(1.0, len(first) + 1)
    kind = type(like if is_by_column else like.tocsr())
    return kind((labels, (rows[first], columns[first])), shape), places


def is_merged(pattern: Any) -> bool:
    rows, columns = positions(pattern)
    return len(np.unique(rows * pattern.shape[1] + columns)) == len(rows)


def pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All places `i` and `j` with `left[i] == right[j]`."""
    order = np.argsort(right, kind="stable")
    starts, ends = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = ends - starts
    i = np.repeat(np.arange(len(left)), counts)
    return i, order[np.arange(len(i)) + np.repeat(ends - np.cumsum(counts), counts)]


def sources(places: np.ndarray, count: int) -> np.ndarray | None:
    """What lies at each place, if no two share one."""
    return np.argsort(places) if len(places) == count else None


def entries_at(shape: Sequence[int], key: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns that an index selects, in the shape of the selection."""
    rows, columns = np.broadcast_arrays(*np.ogrid[: shape[0], : shape[1]])
    return np.array(rows[key]), np.array(columns[key])
