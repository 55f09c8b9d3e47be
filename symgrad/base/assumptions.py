"""What the user has said of the values of an input."""

from __future__ import annotations

from typing import NamedTuple


class Assumption(NamedTuple):
    """Formulas and `check` rely on it. A kernel does not, and a call does not test it."""

    #: Of every entry.
    positive: bool = False
    #: These two are of the matrices in the last two axes.
    symmetric: bool = False
    definite: bool = False
    #: For one `check`: a position, or () for all entries, with their least and greatest value.
    within: tuple[tuple[tuple[int, ...], float, float], ...] = ()
