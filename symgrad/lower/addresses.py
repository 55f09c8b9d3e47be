"""Arrays as flat buffers, and reads as guarded loads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.lower.computations import Write
from symgrad.lower.loops import BLOCK, Buffer, Store
from symgrad.lower.vectors import Layouts


@dataclass(frozen=True)
class Place:
    """Where an array lives during a phase. Along `axis`, it holds only the current block."""

    buffer: Buffer
    shape: tuple[Node, ...]
    axis: int | None = None
    offset: Node = g.integer(0)  # noqa: RUF009


class Addresses:
    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        self.places: dict[Node, Place] = {}
        self._closed: dict[Node, Node] = {}

    def of(self, array: Node, position: Sequence[Node]) -> tuple[Buffer, Node]:
        place = self.places.get(array) or Place(array.identity, array.shape)
        at = [i - BLOCK if axis == place.axis else i for axis, i in enumerate(position)]
        return place.buffer, place.offset + self.layouts.address(array, at, place.shape)

    def loaded(self, roots: Sequence[Node]) -> list[Node]:
        done = self._closed
        order = g.walk(roots, lambda node: node.op is not Op.INPUT, done)
        for node in order:
            if node.op is Op.INPUT:
                done[node] = node if node.shape else ir.load(node.identity, g.integer(0))
            elif node.op is Op.READ:
                array, at = node.args[0], [done[i] for i in node.args[1:]]
                done[node] = ir.load(*self.of(array, at), g.in_range(at, array.shape))
            else:
                done[node] = g.rebuild(node, [done[arg] for arg in node.args])
        result = [done[root] for root in roots]
        for node in order:
            if node.free:
                del done[node]
        return result

    def stores(self, writes: Sequence[Write]) -> list[Store]:
        nodes = iter(self.loaded([node for write in writes for node in write.nodes]))
        stores = []
        for write in writes:
            value, guard, *at = (next(nodes) for _ in write.nodes)
            valid = g.in_range(at, write.array.shape)
            stores.append(Store(*self.of(write.array, at), value, write.kind, guard, valid))
        return stores
