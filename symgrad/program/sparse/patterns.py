"""The pattern of a sparse matrix: found by sorting, once, and then shared by its results."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.backends.cpu.assembly import runs_of
from symgrad.derive.sparse.entries import Join


def matches(join: Join, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The points at which a join's equations hold, with a row for each of its indices.

    `arrays` are the values of `join.arrays`.
    """
    count = len(join.groups)
    rest = iter(arrays[count:])
    equations = [{k: np.ravel(next(rest)) for k, _ in terms} for terms in join.terms]
    candidates = [np.flatnonzero(allowed) for allowed in arrays[:count]]
    first = min(equations[0])
    chosen = {first: candidates[first]}
    while len(chosen) < count:
        # The next group is the one that completes most equations: each of those only narrows.
        completed = {
            k: [terms for terms in equations if terms.keys() - chosen.keys() == {k}]
            for k in range(count)
            if k not in chosen
        }
        k = max(completed, key=lambda k: (len(completed[k]), -len(candidates[k])))
        length = len(chosen[first])
        keys = np.zeros(length + len(candidates[k]), np.int64)
        for number, terms in enumerate(completed[k]):
            known = sum(terms[j][chosen[j]] for j in terms if j != k)
            key = np.concatenate([-known, terms[k][candidates[k]]])
            keys = _ranks(keys) * len(keys) + _ranks(key) if number else key
        left, right = _equal_pairs(keys[:length], keys[length:])
        chosen = {j: points[left] for j, points in chosen.items()} | {k: candidates[k][right]}
    rows = [i for k in range(count) for i in np.unravel_index(chosen[k], arrays[k].shape)]
    return np.array(rows, np.int64)


def _ranks(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]


def _equal_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of positions whose keys are equal."""
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = stops - starts
    shifts = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.repeat(np.arange(len(left)), counts), order[np.arange(len(shifts)) + shifts]


class Pattern:
    """Sorted rows and columns, and where among them each of a kernel's entries is added."""

    def __init__(self, places: Sequence[np.ndarray], height: int, width: int) -> None:
        """A place is `row * width + column`, or -1 for an entry that does not exist."""
        keys = np.concatenate([np.empty(0, np.int64), *[array.ravel() for array in places]])
        order = np.argsort(keys, kind="stable")  # quick on the sorted runs that loops give
        keys = keys[order]
        is_new = np.diff(keys, prepend=-1) > 0
        keys = keys[is_new]
        slots, is_first = np.empty_like(order), np.empty_like(is_new)
        slots[order], is_first[order] = np.cumsum(is_new) - 1, is_new
        del order, is_new
        self.sizes = [array.size for array in places]
        self.runs = runs_of(slots, is_first, self.sizes)
        del slots, is_first
        self.count = len(keys)
        starts = np.searchsorted(keys, np.arange(height + 1) * width)
        self._template = _template(keys % max(width, 1), starts, (height, width))

    def matrix(self, data: np.ndarray) -> Any:
        """The `csr_array`. Leading axes of `data` give copies of the pattern, one below another."""
        if data.ndim > 1:
            result = self._stacked(math.prod(data.shape[:-1]))
        else:
            # SciPy's constructor would check every index again, and its methods write to them.
            result = copy.copy(self._template)
            result.indices, result.indptr = result.indices.copy(), result.indptr.copy()
        result.data = data.reshape(-1)
        return result

    def coordinates(self, copies: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry."""
        whole = self._template if copies == 1 else self._stacked(copies)
        rows = np.repeat(np.arange(whole.shape[0]), np.diff(whole.indptr))
        return rows, whole.indices.astype(rows.dtype)

    def _stacked(self, copies: int) -> Any:
        one = self._template
        starts = np.arange(copies)[:, None] * self.count + one.indptr[:-1]
        shape = copies * one.shape[0], one.shape[1]
        return _template(
            np.tile(one.indices, copies), np.append(starts, copies * self.count), shape
        )


def _template(columns: np.ndarray, starts: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    kind = np.int32 if max(len(columns), *shape) < 2**31 else np.int64
    nothing = np.broadcast_to(0.0, len(columns))
    matrix = csr_array((nothing, columns.astype(kind), starts.astype(kind)), shape=shape)
    matrix.has_canonical_format = True
    return matrix
