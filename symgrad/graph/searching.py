"""Asking of many overlapping formulas what they hold, in linear time."""

from __future__ import annotations

from collections.abc import Callable

from symgrad.graph.node import Node, walk


class Holding:
    """Whether a formula has a node that passes a test, looking only into those that it `enters`."""

    def __init__(self, test: Callable[[Node], bool], enters: Callable[[Node], bool]) -> None:
        self._test, self._enters = test, enters
        self.known: dict[Node, bool] = {}

    def __call__(self, root: Node) -> bool:
        known = self.known
        for node in walk([root], self._enters, known):
            is_below = self._enters(node) and any(known[arg] for arg in node.args)
            known[node] = is_below or self._test(node)
        return known[root]
