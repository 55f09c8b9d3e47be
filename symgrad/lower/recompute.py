"""Computing again, instead of storing, arrays that are larger than the inputs and outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, points
from symgrad.lower.computations import Arrays, Computation
from symgrad.lower.fusion import Dataflow, Phase, shared_axis

#: A reduction over more points than this is a matrix product, and is worth its memory.
_LONGEST_REPEATED_SUM = 64


def with_reads_of(computation: Computation, reads: dict[Node, Node]) -> Computation:
    """A copy of the computation with arrays, or single reads of them, replaced."""
    writes = [w.with_nodes(g.replace(w.nodes, reads)) for w in computation.writes]
    return Computation(computation.loops, writes, is_copy=computation.is_copy)


def recomputed(
    flow: Dataflow, phases: Sequence[Phase], limit: int, arrays: Arrays
) -> list[Computation] | None:
    """Definitions where each phase makes the oversized arrays that it reads. None if all do."""
    phase_of = {d: k for k, phase in enumerate(phases) for d in phase.members}

    def is_oversized(array: Node) -> bool:
        writers = flow.writers.get(array, [])
        size = elements(array, flow.sizes)
        return (
            size > limit
            and len(writers) == 1
            and len(writers[0].loops) > 1
            and points(writers[0].loops, flow.sizes) <= _LONGEST_REPEATED_SUM * size
            and flow.is_temporary(array)
        )

    oversized = {array for array in flow.writers if is_oversized(array)}
    oversized -= _needed_exactly(flow, oversized)
    result: list[Computation] = []
    copies: dict[tuple[Node, int, int], Node] = {}

    def local(computation: Computation, loop: Node, phase: int, is_copy: bool) -> Computation:
        """The computation reading the phase's own copies, which are defined first."""
        reads = {}
        for array in filter(oversized.__contains__, computation.reads):
            [writer] = flow.writers[array]
            for at in computation.reads[array] if is_copy or phase_of[writer] != phase else ():
                for axis in sorted(shared_axis([at], loop))[:1]:
                    along = writer.writes[0].position[axis]
                    if (array, phase, axis) not in copies and along.op is Op.INDEX:
                        copies[array, phase, axis] = new = arrays.new(
                            "scratch", array.dtype, array.shape
                        )
                        copy = local(writer, along, phase, True)
                        writes = [dataclasses.replace(w, array=new) for w in copy.writes]
                        result.append(Computation(copy.loops, writes, is_copy=True))
                    if at and along.op is Op.INDEX:
                        reads[g.read(array, at)] = g.read(copies[array, phase, axis], at)
        return with_reads_of(computation, reads) if reads else computation

    if not oversized or len(oversized) > 200:
        return None
    for computation in flow.computations:
        k = phase_of[computation]
        loops = phases[k].members[computation]
        result.append(local(computation, loops[0], k, False) if loops else computation)
    return _without_unread(Dataflow(result, list(flow.targets), flow.sizes)) if copies else None


def _needed_exactly(flow: Dataflow, oversized: set[Node]) -> set[Node]:
    """Arrays whose copies could round otherwise, and that are compared with their own maximum.

    Another nest may add up the same terms in another order, and then nothing equals the maximum.
    """
    inexact: set[Node] = set()
    sources: dict[Node, set[Node]] = {}
    found: set[Node] = set()
    for computation in flow.computations if oversized else ():
        behind = inexact.intersection(computation.reads)
        if behind or any(write.kind in ("sum", "prod") for write in computation.writes):
            inexact.update(oversized.intersection(computation.arrays))
        for node in g.walk([n for w in computation.writes for n in w.nodes]) if behind else ():
            if node.op in (Op.LT, Op.LE, Op.EQ) and not any(side.plain for side in node.args):
                a, b = (set(g.walk([side])).intersection(sources) for side in node.args)
                found.update(*(a & sources[x] for x in b), *(b & sources[x] for x in a))
        behind.update(*(sources.get(array, ()) for array in computation.reads))
        for array in computation.arrays:
            sources.setdefault(array, set()).update(behind)
    return found


def _without_unread(flow: Dataflow) -> list[Computation]:
    kept: list[Computation] = []
    read: set[Node] = set()
    for computation in reversed(flow.computations):
        is_needed = any(a in read or a in flow.targets for a in computation.arrays)
        if is_needed or computation.opaque:
            kept.append(computation)
            read.update(computation.reads)
    return kept[::-1]
