"""`g.transform` for rules that were planned on the graph as it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.graph import Node


def rewritten(roots: Sequence[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """The rule gets each node as it was, and as it is with new arguments; in steps of scans too."""
    done: dict[Node, Node] = {}
    for node in g.walk(roots):
        new = g.rebuild(node, [done[arg] for arg in node.args])
        done[node] = rule(node, g.in_step(new, lambda nodes: rewritten(nodes, rule)))
    return [done[root] for root in roots]
