"""Small graphs that are made once and then applied to many arguments."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op


class Template:
    """A formula in the inputs `g.variable(0)`, `g.variable(1)`, and so on."""

    def __init__(self, result: Node) -> None:
        order = g.walk([result])
        self._result = result
        self._inputs = [node for node in order if node.op is Op.INPUT]
        changing = g.dependents(order, self._inputs)
        self._steps = [node for node in order if node.args and node in changing]

    def __call__(self, args: Sequence[Node]) -> Node:
        done = {node: args[node.identity] for node in self._inputs}
        for node in self._steps:
            done[node] = g.rebuild(node, [done.get(arg, arg) for arg in node.args])
        return done.get(self._result, self._result)
