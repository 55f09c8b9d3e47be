"""What the user has said of the values of an input."""

from __future__ import annotations

from collections.abc import Iterable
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


def by_word(inputs: Iterable[tuple[str, Assumption]]) -> dict[str, list[str]]:
    """The names of which each word is assumed. A range says more than "positive"."""
    found: dict[str, list[str]] = {}
    for name, own in inputs:
        words = ["positive definite" if own.definite else "symmetric"] * own.symmetric
        words += ["positive"] * (own.positive and all(at or low <= 0 for at, low, _ in own.within))
        for word in words:
            found.setdefault(word, []).append(name)
    return found


def in_words(assumed: dict[str, list[str]]) -> list[str]:
    """Such as "positive a, b" and "symmetric S"."""
    return [f"{word} {', '.join(names)}" for word, names in assumed.items()]
