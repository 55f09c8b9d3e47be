"""For each fused nest: the loop that runs in vectors, the order of the loops, and the layouts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, guess, is_assumed, points, price
from symgrad.lower.computations import Arrays, Computation, Write
from symgrad.lower.fusion import Cluster, Dataflow, is_elementwise
from symgrad.lower.recompute import with_reads_of
from symgrad.rewrite.ragged import Ranges, ranges

_LANES = 8
# What an access costs, in vector operations.
_STRIDED_LOAD, _STRIDED_STORE, _SCATTER, _ACROSS_LANES = 8, 12, 24, 8
#: No processor gathers or scatters bytes, so Booleans go lane by lane.
_STRIDED_FLAG = 24
#: An array is copied into a better layout if the nest reads each element this often.
_WORTH_REPACKING = 12


@dataclass(eq=False)
class Fused:
    """A group as one nest. Its first loop is the one that its phase shares."""

    loops: tuple[Node, ...]
    writes: list[Write]
    members: Cluster
    reads: list[Node]
    price: int
    #: Its part of all the work, by the guessed sizes.
    share: float = 1.0
    vector: Node | None = None
    order: tuple[Node, ...] = ()
    #: Reads that would be contiguous in a copy of the array with that axis last.
    repack: list[tuple[Node, int]] = field(default_factory=list)

    @property
    def ranges(self) -> Ranges:
        return ranges(self.writes[0].guard) if len(self.writes) == 1 else {}

    def kept_by(self, write: Write) -> list[Node]:
        """The loops that the write's position depends on. It reduces over the others."""
        return [i for i in self.loops if any(i in at.free for at in write.position)]


def fused(flow: Dataflow, group: Cluster) -> Fused:
    """The group's writes in common indices, with values that pass between them put in place."""
    loops = g.axes(map(g.extent, next(iter(group.values()))))
    passed: dict[Node, Node] = {}
    done: dict[Node, Node] = {}
    renamings: dict[tuple[Node, ...], dict[Node, Node]] = {}
    writes = []
    for computation, own in group.items():
        for write in computation.writes:
            nodes = g.substitute_all(
                write.nodes, dict(zip(own, loops)), renamings.setdefault(own, {})
            )
            for node in g.walk(nodes, lambda n: bool(n.free), done) if len(group) > 1 else ():
                if node.op is Op.READ and node.args[0] in passed:
                    done[node] = passed[node.args[0]]
                else:
                    done[node] = (
                        g.rebuild(node, [done[a] for a in node.args]) if node.free else node
                    )
            write = write.with_nodes([done.get(node, node) for node in nodes])
            if is_elementwise(computation) and len(flow.writers[write.array]) == 1 and loops:
                passed[write.array] = write.value
                readers = flow.readers.get(write.array, ())
                if flow.is_temporary(write.array) and all(d in group for d in readers):
                    continue
            writes.append(write)
    roots = [node for write in writes for node in write.nodes]
    inside = [node for node in g.walk(roots, lambda n: bool(n.free)) if node.free]
    reads = [node for node in inside if node.op is Op.READ]
    total = sum(price(node) for node in inside if not node.plain) + 2 * (len(reads) + len(writes))
    return Fused(loops, writes, group, reads, total if loops else next(iter(group)).price)


class Layouts:
    """Which axis of each array is contiguous. A temporary's is open until a nest has a wish."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.last: dict[Node, int] = {}

    def order(self, array: Node) -> list[int]:
        last = self.last.get(array, len(array.shape) - 1)
        return sorted(range(len(array.shape)), key=lambda axis: axis == last)

    def address(self, array: Node, position: Sequence[Node], shape: Sequence[Node]) -> Node:
        order = self.order(array)
        return g.flat_position([position[k] for k in order], [shape[k] for k in order])

    def is_open(self, array: Node) -> bool:
        return array not in self.last and self.flow.is_temporary(array)

    def is_contiguous(self, array: Node, position: Sequence[Node], index: Node) -> bool:
        if self.is_open(array) and unit_axis(position, index) is not None:
            return True
        line = g.affine(self.address(array, position, array.shape), index)
        return line is not None and g.fixed(line[0]) in (1, -1)


def unit_axis(position: Sequence[Node], index: Node) -> int | None:
    """The one axis along which the index moves a position, if it does so in steps of 1."""
    moved = [axis for axis, at in enumerate(position) if index in at.free]
    line = g.affine(position[moved[0]], index) if len(moved) == 1 else None
    return moved[0] if line and g.fixed(line[0]) in (1, -1) else None


def plan(nests: Sequence[Fused], flow: Dataflow) -> Layouts:
    """Set each nest's vector and order. The heaviest nests choose layouts first."""
    layouts = Layouts(flow)
    weights = {nest: points(nest.loops, flow.sizes) * nest.price for nest in nests}
    total = max(sum(weights.values()), 1)
    for nest in sorted(nests, key=lambda nest: -weights[nest]):
        nest.share = weights[nest] / total
        if not nest.loops:
            continue
        # A loop cannot have different bounds in each lane.
        deciding = frozenset().union(*nest.ranges.values())
        options = {i: _cost(nest, i, layouts) for i in reversed(nest.loops) if i not in deciding}
        best = min(options, key=lambda index: options[index][0])
        if options[best][0] < _LANES * nest.price:
            nest.vector, nest.repack = best, options[best][1]
            for array, position in _accesses(nest):
                if layouts.is_open(array) and (axis := unit_axis(position, best)) is not None:
                    layouts.last[array] = axis
    for nest in nests:
        nest.order = _order(nest, layouts)
    return layouts


def _accesses(nest: Fused) -> list[tuple[Node, Sequence[Node]]]:
    reads = [(read.args[0], read.args[1:]) for read in nest.reads]
    return [*reads, *((write.array, write.position) for write in nest.writes)]


def _cost(nest: Fused, index: Node, layouts: Layouts) -> tuple[float, list[tuple[Node, int]]]:
    """The cost of one vector of points if that index runs across lanes, and what to repack."""
    sizes = layouts.flow.sizes
    total = max(points(nest.loops, sizes), 1)
    cost, repack = float(nest.price - len(nest.reads) - 2 * len(nest.writes)), []
    for read in nest.reads:
        array, position = read.args[0], read.args[1:]
        if index not in read.free:
            continue
        if layouts.is_contiguous(array, position, index):
            # Other things equal, an array keeps its order: its producer may have no choice.
            cost += 0.5 * (layouts.is_open(array) and index not in position[-1].free)
            continue
        axis, reuse = unit_axis(position, index), total / max(elements(array, sizes), 1)
        if axis is not None and reuse >= _WORTH_REPACKING:
            repack.append((array, axis))
            cost += 2 * _STRIDED_LOAD / reuse
        else:
            cost += _STRIDED_FLAG if array.dtype == g.BOOL else _STRIDED_LOAD
    for write in nest.writes:
        kept = nest.kept_by(write)
        share = points(kept, sizes) / total
        if index not in kept:
            rows = points([i for i in nest.loops if i not in kept], sizes) / _LANES
            # A phase's loop is cut into blocks, and each block ends in a sum across lanes.
            if kept and index is nest.loops[0]:
                rows = min(rows, 16 if points(nest.loops[1:], sizes) < 200 else 4)
            cost += _ACROSS_LANES / max(rows, 1)
        elif layouts.is_contiguous(write.array, write.position, index):
            cost += share
        elif write.array.dtype == g.BOOL:
            cost += share * _STRIDED_FLAG
        else:
            cost += share * (_SCATTER if write.continues else _STRIDED_STORE)
    length = max(guess(g.extent(index), sizes), 1)
    if g.extent(index).op is not Op.CONST and is_assumed(g.extent(index)):
        # The last two vectors in flight may be all but empty.
        return cost * (length + 2 * _LANES) / length, repack
    unknown = 1.0 if g.extent(index).op is Op.CONST or length > 1000 else 1.4
    return cost * unknown * math.ceil(length / _LANES) * _LANES / length, repack


def _order(nest: Fused, layouts: Layouts) -> tuple[Node, ...]:
    """Loops by falling stride, the vector's last; but a reduction keeps its sum in registers."""
    stride = dict.fromkeys(nest.loops, 0)
    for array, position in _accesses(nest) if len(nest.loops) > 1 else ():
        step = elements(array, layouts.flow.sizes)
        for axis in reversed(layouts.order(array)):
            for index in position[axis].free:
                stride[index] += step
            step *= 2
    order = sorted(nest.loops, key=lambda i: (i is nest.vector, -stride[i]))
    kept = {tuple(nest.kept_by(write)) for write in nest.writes}
    if len(kept) == 1 and all(at.plain for write in nest.writes for at in write.position):
        outer = kept.pop()
        order.sort(key=lambda i: i not in outer)
    found = nest.ranges
    for index in sorted(found, key=lambda i: len(found[i])):
        last = max(map(order.index, found[index]))
        if order.index(index) < last:
            order.remove(index)
            order.insert(last, index)
    return tuple(order)


def repacked(nests: Sequence[Fused], flow: Dataflow, arrays: Arrays) -> list[Computation] | None:
    """The computations with the copies that the nests asked for. None if they asked for none."""
    wishes = {d: nest.repack for nest in nests for d in nest.members if nest.repack}
    copies: dict[tuple[Node, int], Node] = {}
    result = []
    for computation in flow.computations:
        own = [wish for wish in wishes.get(computation, ()) if wish[0] in computation.reads]
        for array, axis in own:
            if (array, axis) not in copies:
                copies[array, axis] = copy = arrays.new("scratch", array.dtype, array.shape)
                at = g.axes(array.shape)
                loops = tuple([i for i in at if i.op is Op.INDEX])
                result.append(Computation(loops, [Write(copy, at, g.element(array))]))
        mapping = {array: copies[array, axis] for array, axis in own}
        result.append(
            with_reads_of(computation, mapping) if own else dataclasses.replace(computation)
        )
    return result if copies else None
