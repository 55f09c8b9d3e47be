"""Colours for the columns of a pattern, such that no row has two entries of one colour.

The sum of the columns of a colour then holds each of their entries by itself. A few long rows would
need a colour for every column, so those are coloured as rows, and come from reverse mode.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad.program.sparse.patterns import Pattern

#: The colours of one call. Its memory grows with them, and each call repeats the values.
_AT_ONCE = 32
#: How many columns by forward mode one row by reverse mode is worth.
_PRICE_OF_A_ROW = 4


class Round(NamedTuple):
    """One call of the kernel that adds up columns, or of the one for rows."""

    by_rows: bool
    #: The values of `Colours`.
    colours: list[Any]
    #: For each matrix: some of its non-zeros, and where each is among the sums.
    moves: list[tuple[np.ndarray | slice, np.ndarray]]


def coloured(
    whole: Any, heights: Sequence[int], widths: Sequence[int]
) -> tuple[list[Pattern], list[Round]]:
    """The blocks of a Boolean `csr_array`, row by row, and the rounds that fill them."""
    is_long = _long_rows(np.diff(whole.indptr))
    short, long = (whole[~is_long], whole[is_long]) if is_long.any() else (whole, whole[:0])
    of_columns, of_rows = _colours(short.tocsc()), np.full(len(is_long), -1)
    of_rows[is_long] = _colours(long.T)
    # There is always a round by columns, since it gives the values too.
    rounds = [
        Round(by_rows, [of, first, min(_AT_ONCE, count - first)], [])
        for by_rows, of in ((False, of_columns), (True, of_rows))
        for count in [max(int(of.max(initial=-1)) + 1, int(not by_rows))]
        for first in range(0, count, _AT_ONCE)
    ]
    first_by_rows = sum(not one.by_rows for one in rounds)

    patterns = []
    for (top, bottom), (left, right) in itertools.product(_spans(heights), _spans(widths)):
        block = (
            whole if (bottom - top, right - left) == whole.shape else whole[top:bottom, left:right]
        )
        patterns.append(Pattern(block.indices, block.indptr, block.shape))
        rows = np.repeat(np.arange(bottom - top), np.diff(block.indptr))
        numbers, places = np.divmod(of_columns[left:right], _AT_ONCE)
        number = numbers.astype(np.int32)[block.indices]
        place = (places * (bottom - top))[block.indices]
        place += rows
        if long.shape[0]:
            at = np.flatnonzero(is_long[top:bottom][rows])
            numbers, places = np.divmod(of_rows[top + rows[at]], _AT_ONCE)
            number[at] = first_by_rows + numbers
            place[at] = places * (right - left) + block.indices[at]
        if len(rounds) == 1:
            rounds[0].moves.append((slice(None), place))
            continue
        order = np.argsort(number, kind="stable")
        ends = np.cumsum(np.bincount(number, minlength=len(rounds)))
        for one, own in zip(rounds, np.split(order, ends[:-1])):
            one.moves.append((own, place[own]))
    return patterns, rounds


def _spans(lengths: Sequence[int]) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *itertools.accumulate(lengths)]))


def _long_rows(counts: np.ndarray) -> np.ndarray:
    """The longest of the other rows says about how many colours the columns need."""
    longest = np.append(np.sort(counts)[::-1], 0)
    prices = longest + _PRICE_OF_A_ROW * np.arange(len(longest))
    best = prices.argmin()
    is_worthwhile = 2 * prices[best] + _AT_ONCE < prices[0]  # It takes a second kernel.
    return counts > longest[best if is_worthwhile else 0]


def _colours(by_columns: Any) -> np.ndarray:
    """Each column of a `csc_array` in turn takes the first colour that none of its rows has."""
    taken, colours = [0] * by_columns.shape[0], []  # A bit for each colour.
    for start, stop in itertools.pairwise(by_columns.indptr.tolist()):
        rows = by_columns.indices[start:stop].tolist()
        used = functools.reduce(operator.or_, map(taken.__getitem__, rows), 0)
        bit = ~used & (used + 1)
        for row in rows:
            taken[row] |= bit
        colours.append(bit.bit_length() - 1)
    return np.array(colours, np.int64)
