"""Lengths that differ from step to step of a loop, as that of `x[:i]` does.

While the step is read, such a length is a named size, so that NumPy's rules apply as they are.
At its end each array is padded to the most that it can hold, and sums leave the padding out.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.frontend.python.values import Restart, Spot
from symgrad.graph import Node, Op
from symgrad.graph.arrays import identity
from symgrad.graph.cost import guess

_PREFIX = "window "


class _Size(NamedTuple):
    value: Node
    most: Node
    loop: Spot


def has_window(shape: Iterable[Any]) -> bool:
    lengths = [n for n in shape if isinstance(n, Node)]
    return any(size.size_name.startswith(_PREFIX) for size in g.sizes_in(lengths))


class Windows:
    def __init__(self) -> None:
        self.sizes: dict[Node, _Size] = {}
        self._done: dict[Node, Node] = {}

    def size_for(self, value: Node, most: Node, loop: Spot) -> Node:
        """For an integer between 0 and `most`."""
        for size, own in self.sizes.items():
            if own.value is value:
                return size
        size = g.size(f"{_PREFIX}{len(self.sizes)}")
        self.sizes[size], self._done[size] = _Size(value, self._most(most), loop), value
        return size

    def padded(self, roots: Sequence[Node]) -> list[Node]:
        """Without these sizes. Beyond its true length, an array holds no matter what."""
        if not self.sizes:
            return list(roots)
        done = self._done
        for node in g.walk(roots, done=done):
            args = [done[arg] for arg in node.args]
            if node.op is Op.INDEX:
                args = [self._most(node.args[0])]
            elif node.op is Op.BUILD:
                args[1:] = map(self._most, node.args[1:])
            elif node.op is Op.REDUCE:
                over = [i for i in node.args[1:] if done[i] is not i]
                inside = g.all_of([done[i] < done[g.extent(i)] for i in over])
                args[0] = g.select(inside, args[0], identity(node.kind, node.dtype))
            elif node.op in (Op.INPUT, Op.SCAN, Op.CALL):
                parts = [n for arg in node.args for n in ([arg] * arg.plain or arg.shape)]
                self._refuse([*parts, *(node.step.outputs if node.op is Op.SCAN else ())])
            done[node] = g.rebuild(node, args) if args else node
        return [done[root] for root in roots]

    def _most(self, length: Node) -> Node:
        own = [size for size in g.sizes_in([length]) if size in self.sizes]
        for size in own:
            found = [guess(length, {size: n}) for n in (*range(8), 100, 10**4)]
            if any(a > b for a, b in itertools.pairwise(found)):
                self._refuse([size])
        if not own:
            return length
        [most] = g.replace([length], {size: self.sizes[size].most for size in own})
        return 2 + g.pos(most - 2) if most.op is Op.CONST else most  # An axis of 1 has no index.

    def _refuse(self, nodes: Sequence[Node]) -> None:
        for size in g.sizes_in(nodes):
            if size in self.sizes:
                raise Restart(
                    "the size of an array differs from step to step", self.sizes[size].loop
                )
