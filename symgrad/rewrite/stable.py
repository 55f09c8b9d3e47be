"""Stable forms: the same real function, computed without overflow or cancellation."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g


def stabilise(roots: Sequence[g.Node]) -> list[g.Node]:
    return list(roots)
