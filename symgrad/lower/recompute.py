"""Computing again, instead of storing, arrays that are larger than the inputs and outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.cost import elements, points
from symgrad.lower.definitions import Arrays, Definition
from symgrad.lower.fusion import Dataflow, Phase, shared_axis

#: A reduction over more points than this is a matrix product, and is worth its memory.
_LONGEST_REPEATED_SUM = 64


def with_reads_of(definition: Definition, reads: dict[Node, Node]) -> Definition:
    """A copy of the definition with arrays, or single reads of them, replaced."""
    writes = [w.with_nodes(g.replace(w.nodes, reads)) for w in definition.writes]
    return Definition(definition.loops, writes, is_copy=definition.is_copy)


def recomputed(
    flow: Dataflow, phases: Sequence[Phase], limit: int, arrays: Arrays
) -> list[Definition] | None:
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
    result: list[Definition] = []
    copies: dict[tuple[Node, int, int], Node] = {}

    def local(definition: Definition, loop: Node, phase: int, is_copy: bool) -> Definition:
        """The definition reading the phase's own copies, which are defined first."""
        reads = {}
        for array in filter(oversized.__contains__, definition.reads):
            [writer] = flow.writers[array]
            for at in definition.reads[array] if is_copy or phase_of[writer] != phase else ():
                for axis in sorted(shared_axis([at], loop))[:1]:
                    along = writer.writes[0].position[axis]
                    if (array, phase, axis) not in copies and along.op == "index":
                        copies[array, phase, axis] = new = arrays.new(
                            "scratch", array.dtype, array.shape
                        )
                        copy = local(writer, along, phase, True)
                        writes = [dataclasses.replace(w, array=new) for w in copy.writes]
                        result.append(Definition(copy.loops, writes, is_copy=True))
                    if at and along.op == "index":
                        reads[g.read(array, at)] = g.read(copies[array, phase, axis], at)
        return with_reads_of(definition, reads) if reads else definition

    if not oversized or len(oversized) > 200:
        return None
    for definition in flow.definitions:
        k = phase_of[definition]
        loops = phases[k].members[definition]
        result.append(local(definition, loops[0], k, False) if loops else definition)
    return _without_unread(Dataflow(result, list(flow.targets), flow.sizes)) if copies else None


def _needed_exactly(flow: Dataflow, oversized: set[Node]) -> set[Node]:
    """Arrays whose copies could round otherwise, and that are compared with their own maximum.

    Another nest may add up the same terms in another order, and then nothing equals the maximum.
    """
    inexact: set[Node] = set()
    sources: dict[Node, set[Node]] = {}
    found: set[Node] = set()
    for definition in flow.definitions if oversized else ():
        behind = inexact.intersection(definition.reads)
        if behind or any(write.kind in ("sum", "prod") for write in definition.writes):
            inexact.update(oversized.intersection(definition.arrays))
        for node in g.walk([n for w in definition.writes for n in w.nodes]) if behind else ():
            if node.op in ("lt", "le", "eq") and not any(side.plain for side in node.args):
                a, b = (set(g.walk([side])).intersection(sources) for side in node.args)
                found.update(*(a & sources[x] for x in b), *(b & sources[x] for x in a))
        behind.update(*(sources.get(array, ()) for array in definition.reads))
        for array in definition.arrays:
            sources.setdefault(array, set()).update(behind)
    return found


def _without_unread(flow: Dataflow) -> list[Definition]:
    kept: list[Definition] = []
    read: set[Node] = set()
    for definition in reversed(flow.definitions):
        is_needed = any(a in read or a in flow.targets for a in definition.arrays)
        if is_needed or definition.opaque:
            kept.append(definition)
            read.update(definition.reads)
    return kept[::-1]
