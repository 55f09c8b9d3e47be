"""The pattern of a sparse matrix: found by sorting, once, and then shared by its results."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.backends.cpu.assembly import runs_in_order, runs_of
from symgrad.base import limits
from symgrad.base.errors import OutOfMemoryError
from symgrad.derive.sparse.entries import Join

#: The bytes that one entry takes at most, while the pattern is found.
_ENTRY_BYTES = 64


def has_room(entries: int) -> bool:
    return entries * _ENTRY_BYTES <= limits.memory()


def refuse_too_many(entries: int) -> None:
    if not has_room(entries):
        raise OutOfMemoryError(
            f"This sparse matrix does not fit in memory: it has about {entries:,} entries that "
            "could be non-zero. If an index or a mask comes from real or Boolean data, bind that "
            "data. If each step of a scan spreads the entries further, take fewer steps. For the "
            "product of the matrix with a vector use vjp, jvp or hvp."
        )


#: Of a tie: its side at each point found so far, and at each of another group's.
_Sides: TypeAlias = tuple[np.ndarray, np.ndarray]


class _Pairing(NamedTuple):
    """Each point found so far goes with `sorted[start:stop]` of another group's."""

    sorted: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


def matches(join: Join, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Points that include all at which a join's ties hold, with a row for each of its indices.

    `arrays` are the values of `join.arrays`.
    """
    count = len(join.groups)
    rest = iter(arrays[count:])
    ties = [{k: np.ravel(next(rest)) for k, _ in terms} for terms in join.terms]
    candidates = [np.flatnonzero(allowed) for allowed in arrays[:count]]
    first = next(iter(ties[0]))
    chosen = {first: candidates[first]}

    def pairing(k: int) -> _Pairing:
        sides: dict[bool, list[_Sides]] = {True: [], False: []}
        for tie, is_equation in zip(ties, join.are_equations):
            if tie.keys() - chosen.keys() == {k}:
                known = np.sum([tie[j][chosen[j]] for j in tie if j != k], axis=0)
                sides[is_equation].append((-known, tie[k][candidates[k]]))
        if sides[True]:
            return _equal(sides[True])
        return _not_below(sides[False], len(chosen[first]), len(candidates[k]))

    while len(chosen) < count:
        # The next group is the one that gives the fewest points.
        options = {k: pairing(k) for k in range(count) if k not in chosen}
        k = min(options, key=lambda k: options[k].counts.sum())
        order, starts, counts = options[k]
        refuse_too_many(int(counts.sum()))
        shifts = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        chosen = {j: np.repeat(points, counts) for j, points in chosen.items()}
        chosen[k] = candidates[k][order[np.arange(len(shifts)) + shifts]]
    rows = [i for k in range(count) for i in np.unravel_index(chosen[k], arrays[k].shape)]
    return np.array(rows, np.int64)


def _equal(sides: Sequence[_Sides]) -> _Pairing:
    length, keys = len(sides[0][0]), np.concatenate(sides[0])
    for pair in sides[1:]:
        keys = _ranks(keys) * len(keys) + _ranks(np.concatenate(pair))
    left, right = keys[:length], keys[length:]
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    return _Pairing(order, starts, stops - starts)


def _ranks(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]


def _not_below(sides: Sequence[_Sides], known: int, new: int) -> _Pairing:
    """Where `right >= left`, for each pair whose right side rises or falls with the first one's."""
    order = np.argsort(sides[0][1], kind="stable") if sides else np.arange(new)
    starts, stops = np.zeros(known, np.int64), np.full(known, new)
    for left, right in sides:
        right = right[order]
        if np.all(right[1:] >= right[:-1]):
            starts = np.maximum(starts, np.searchsorted(right, left))
        elif np.all(right[1:] <= right[:-1]):
            stops = np.minimum(stops, new - np.searchsorted(right[::-1], left))
    return _Pairing(order, starts, np.maximum(stops - starts, 0))


class Slots(NamedTuple):
    """Where among the non-zeros each of a kernel's entries is added."""

    pattern: Pattern
    runs: np.ndarray
    #: Whether there is one array of entries, and it is the array of non-zeros.
    is_in_order: bool


def slots_of(places: Sequence[np.ndarray], height: int, width: int) -> Slots:
    """A place is `row * width + column`, or -1 for an entry that does not exist."""
    # Fresh memory costs more than the arithmetic here, so few large arrays are made.
    flat, sizes = [array.ravel() for array in places], [array.size for array in places]
    keys = flat[0] if len(flat) == 1 else np.concatenate([np.empty(0, np.int64), *flat])
    is_sorted = bool(np.all(keys[:1] >= 0) and np.all(keys[1:] > keys[:-1]))
    if is_sorted:
        runs = runs_in_order(sizes)
    else:
        order = np.argsort(keys, kind="stable")  # quick on the sorted runs that loops give
        ranked = keys[order]
        is_new = ranked >= 0
        is_new[1:] &= ranked[1:] != ranked[:-1]
        keys = ranked[is_new]
        ranked[:] = is_new
        np.cumsum(ranked, out=ranked)
        ranked -= 1
        slots, is_first = np.empty_like(order), np.empty_like(is_new)
        slots[order], is_first[order] = ranked, is_new
        del order, is_new, ranked
        runs = runs_of(slots, is_first, sizes)
        del slots, is_first
    starts = np.searchsorted(keys, np.arange(height + 1) * width)
    columns: np.ndarray = np.empty(len(keys), _index_dtype(len(keys), height, width))
    np.remainder(keys, max(width, 1), out=columns, casting="unsafe")
    return Slots(Pattern(columns, starts, (height, width)), runs, is_sorted and len(flat) == 1)


class Pattern:
    """Sorted rows and columns, as SciPy's `indices` and `indptr`."""

    def __init__(self, columns: np.ndarray, starts: np.ndarray, shape: tuple[int, int]) -> None:
        self.count = len(columns)
        self._template = _template(columns, starts, shape)

    def flags(self) -> Any:
        """The Boolean `csr_array`."""
        result = copy.copy(self._template)
        result.data = np.ones(self.count, bool)
        return result

    def matrix(self, data: np.ndarray) -> Any:
        """The `csr_array`. Leading axes of `data` give copies of the pattern, one below another."""
        if data.ndim > 1:
            result = self._stacked(math.prod(data.shape[:-1]))
        else:
            # SciPy's constructor would check every index again, and its methods write to them.
            result = object.__new__(type(self._template))
            vars(result).update(vars(self._template))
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


def _index_dtype(*lengths: int) -> type:
    return np.int32 if max(lengths) < 2**31 else np.int64


def _template(columns: np.ndarray, starts: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    kind = _index_dtype(len(columns), *shape)
    nothing = np.broadcast_to(0.0, len(columns))
    matrix = csr_array((nothing, np.asarray(columns, kind), np.asarray(starts, kind)), shape=shape)
    matrix.has_canonical_format = True
    return matrix
