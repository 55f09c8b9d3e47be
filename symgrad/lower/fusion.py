"""Which computations share loops.

A *phase* shares one loop, and runs all its computations on a block of that loop before the next
block, so that what they pass to each other stays in cache. Threads divide that loop too. Within a
phase, a *group* shares all its loops, and passes values in registers.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, points, price
from symgrad.lower.computations import Computation

#: For each computation of a cluster, its own loops that the cluster shares, in a common order.
Cluster: TypeAlias = dict[Computation, tuple[Node, ...]]
Position: TypeAlias = tuple[Node, ...] | None


@dataclass
class Phase:
    members: Cluster
    groups: list[Cluster] = field(default_factory=list)


class Dataflow:
    """Who writes and who reads each array."""

    def __init__(
        self, computations: Sequence[Computation], targets: Sequence[Node], sizes: dict[Node, int]
    ) -> None:
        self.computations, self.targets, self.sizes = computations, set(targets), sizes
        self.writers: dict[Node, list[Computation]] = {}
        self.readers: dict[Node, list[Computation]] = {}
        for computation in computations:
            for array in computation.arrays:
                self.writers.setdefault(array, []).append(computation)
        below: dict[Node, frozenset[Node]] = {}
        for computation in computations:
            self._find_reads(computation, below)
            for array in computation.reads:
                self.readers.setdefault(array, []).append(computation)
        self.needs = {d: list(self._needs(d)) for d in computations}

    def _find_reads(self, computation: Computation, below: dict[Node, frozenset[Node]]) -> None:
        roots = [node for write in computation.writes for node in write.nodes]
        if computation.opaque:
            node = computation.opaque[0]
            roots = list(node.args) if node.dtype == g.TUPLE else [node]
        reads: dict[Node, list[Position]] = {}
        computation.price = 2 * len(computation.writes)
        closed = [root for root in roots if not root.free]
        for node in g.walk(roots, lambda n: bool(n.free)):
            if node.free:
                computation.price += price(node) + (node.op is Op.READ)
                closed += [arg for arg in node.args[node.op is Op.READ :] if not arg.free]
            if node.free and node.op is Op.READ:
                reads.setdefault(node.args[0], []).append(node.args[1:])
        for node in g.walk(closed, done=below):
            found = frozenset([node] if node in self.writers else ())
            for arg in node.args:
                found = (
                    found if below[arg] <= found else below[arg] | found if found else below[arg]
                )
            below[node] = found
            computation.price += 0 if computation.loops else price(node)
        for array in sorted(
            frozenset[Node]().union(*[below[node] for node in closed]), key=lambda a: a.identity.key
        ):
            reads.setdefault(array, []).append(None)
        computation.reads = reads

    def _needs(
        self, computation: Computation
    ) -> Iterator[tuple[Computation, Node, list[Position]]]:
        """Each computation that must come first, with the array and this one's positions in it."""
        for array, positions in computation.reads.items():
            for writer in self.writers.get(array, ()):
                yield writer, array, positions
        for write in computation.writes:
            first = self.writers[write.array][0]
            if write.continues and not first.writes[0].continues:
                yield first, write.array, [write.position]

    def is_temporary(self, array: Node) -> bool:
        """Whether only these loops see the array, so that it may be laid out anew, or dropped."""
        users = self.writers.get(array, []) + self.readers.get(array, [])
        return (
            array in self.writers and array not in self.targets and not any(d.opaque for d in users)
        )

    def weight(self, computation: Computation) -> int:
        return points(computation.loops, self.sizes) * computation.price


def positions(computation: Computation, array: Node) -> list[Position]:
    written: list[Position] = [w.position for w in computation.writes if w.array is array]
    return written + computation.reads.get(array, [])


def shared_axis(places: Sequence[Position], loop: Node) -> set[int]:
    """The axes along which every position is exactly the loop's index."""
    if not places or None in places:
        return set()
    return set.intersection(*[{k for k, i in enumerate(at or ()) if i is loop} for at in places])


class _Clustering:
    """Divides computations into clusters that can each run as a unit, and orders those."""

    def __init__(
        self,
        flow: Dataflow,
        computations: Sequence[Computation],
        fits: Callable[[Computation, tuple[Node, ...]], bool],
        passes: Callable[[Computation], bool],
    ) -> None:
        self.flow, self.computations, self.fits, self.passes = flow, computations, fits, passes
        self.bit = {d: 1 << k for k, d in enumerate(computations)}
        self.before = dict.fromkeys(computations, 0)
        self.after = dict.fromkeys(computations, 0)
        self.links: dict[
            Computation, list[tuple[Computation, Computation, Node, list[Position]]]
        ] = {d: [] for d in computations}
        edges = [(w, d, a, p) for d in computations for w, a, p in flow.needs[d] if w in self.bit]
        for edge in edges:
            self.before[edge[1]] |= self.before[edge[0]] | self.bit[edge[0]]
            self.links[edge[0]].append(edge)
            self.links[edge[1]].append(edge)
        for writer, reader, _, _ in reversed(edges):
            self.after[writer] |= self.after[reader] | self.bit[reader]
        self.edges = edges
        self.divides_phases = computations is flow.computations
        self.free = set(computations)
        self._matching = functools.cache(_matching)

    def grow(self, seed: Computation, loops: tuple[Node, ...]) -> Cluster:
        cluster = {seed: loops}
        inside, before, after = self.bit[seed], self.before[seed], self.after[seed]
        # Producers and consumers come first; those that only read the same array come last.
        near: list[tuple[Computation, Computation, Node]] = []
        far: list[tuple[Computation, Computation, Node]] = []
        waiting: list[tuple[Computation, Computation, Node]] = []
        visited: set[tuple[Node, Position]] = set()
        # Many arrays lead to the same computation, and growing cannot make it legal.
        refused: set[tuple[Computation, tuple[Node, ...]]] = set()
        early: set[tuple[Computation, tuple[Node, ...]]] = set()

        def offer(member: Computation) -> None:
            near.extend((member, w if r is member else r, a) for w, r, a, _ in self.links[member])
            for array in [*member.reads, *member.arrays]:
                key = (array, positions(member, array)[0])
                if key not in visited:
                    visited.add(key)
                    others = self.flow.readers.get(array, []) + self.flow.writers.get(array, [])
                    far.extend((member, other, array) for other in others)

        offer(seed)
        grown = False
        while near or far or (grown and waiting):
            if not near and grown:
                near, waiting, grown = waiting[::-1], [], False
                continue
            member, other, array = candidate = (near or far).pop()
            if other in cluster or other not in self.free or not other.loops:
                continue
            if other.is_copy and self.divides_phases and array not in other.arrays:
                continue
            own = self._matching(member, cluster[member], other, array)
            if own is None or (other, own) in refused:
                continue
            joined = inside | self.bit[other]
            is_early = (before | self.before[other]) & (after | self.after[other]) & ~joined
            is_known = is_early and (other, own) in early
            if not (is_known or (self.fits(other, own) and self._legal(cluster, other, own))):
                refused.add((other, own))
                continue
            if is_early:
                early.add((other, own))
                waiting.append(candidate)
                continue
            cluster[other], inside, grown = own, joined, True
            before, after = before | self.before[other], after | self.after[other]
            offer(other)
        return cluster

    def _legal(self, cluster: Cluster, new: Computation, own: tuple[Node, ...]) -> bool:
        """Whether each point of the shared loops needs only what the same point wrote."""
        for writer, reader, array, places in self.links[new]:
            if (reader if writer is new else writer) not in cluster:
                continue
            written = [w.position for w in writer.writes if w.array is array]
            pairs = zip(cluster.get(writer, own), cluster.get(reader, own))
            if not self.passes(writer) or not all(
                shared_axis(written, a) & shared_axis(places, b) for a, b in pairs
            ):
                return False
        return True

    def run(self, choose: Callable[[Computation], Cluster]) -> list[Cluster]:
        clusters: list[Cluster] = []
        for seed in sorted(
            self.computations, key=lambda d: (d.is_copy, -len(d.loops), -self.flow.weight(d))
        ):
            if seed in self.free:
                clusters.append(choose(seed) if seed.loops else {seed: ()})
                self._contract(clusters[-1])
        return self._ordered(clusters)

    def _contract(self, cluster: Cluster) -> None:
        self.free -= cluster.keys()
        inside = sum(self.bit[member] for member in cluster)
        for ahead, behind in (self.after, self.before), (self.before, self.after):
            gained, some, every = inside, 0, -1
            for d in cluster:
                gained, some, every = gained | behind[d], some | ahead[d], every & ahead[d]
            # What is beyond all the members knows already, as most of a long chain is.
            changed = some & ~every & ~inside
            while changed:
                other = self.computations[changed.bit_length() - 1]
                behind[other] |= gained
                changed ^= self.bit[other]

    def _ordered(self, clusters: Sequence[Cluster]) -> list[Cluster]:
        place = {d: k for k, d in enumerate(self.computations)}
        ranked = [dict(sorted(c.items(), key=lambda item: place[item[0]])) for c in clusters]
        ranked.sort(key=lambda c: place[next(iter(c))])
        home = {d: k for k, cluster in enumerate(ranked) for d in cluster}
        followers: list[set[int]] = [set() for _ in ranked]
        pending = [0] * len(ranked)
        for writer, reader, _, _ in self.edges:
            a, b = home[writer], home[reader]
            if a != b and b not in followers[a]:
                followers[a].add(b)
                pending[b] += 1
        ready, order = [k for k, count in enumerate(pending) if not count], []
        while ready:
            order.append(k := heapq.heappop(ready))
            for follower in followers[k]:
                pending[follower] -= 1
                if not pending[follower]:
                    heapq.heappush(ready, follower)
        assert len(order) == len(ranked), "clusters must not depend on each other in a circle"
        return [ranked[k] for k in order]


def _matching(
    member: Computation, loops: Sequence[Node], other: Computation, array: Node
) -> tuple[Node, ...] | None:
    """The other's loops that run along the same axes of the array as the member's do."""
    found: list[Node] = []
    for loop in loops:
        axes = [k for at in positions(member, array) for k, i in enumerate(at or ()) if i is loop]
        options = [at[k] for k in axes for at in positions(other, array) if at]
        fitting = [i for i in options if i in other.loops and g.extent(i) is g.extent(loop)]
        if not fitting or fitting[0] in found:
            return None
        found.append(fitting[0])
    return tuple(found)


def _merit(flow: Dataflow, cluster: Cluster) -> float:
    """The memory traffic that a phase saves, less what its choice of loop costs."""
    merit = 0.0
    seed = next(iter(cluster))
    length = points(cluster[seed], flow.sizes)
    for array in dict.fromkeys(a for d in cluster for a in (*d.reads, *d.arrays)):
        users = [
            d for d in flow.readers.get(array, []) + flow.writers.get(array, []) if d in cluster
        ]
        size = elements(array, flow.sizes)
        axes = [shared_axis(positions(d, array), cluster[d][0]) for d in users]
        written = any(d in cluster for d in flow.writers.get(array, ()))
        if all(axes):
            merit += size * (len(users) - 1)
            is_local = written and all(d in cluster for d in flow.readers.get(array, [None]))
            lead = next(k for k, n in enumerate((*array.shape, g.ZERO)) if g.fixed(n) != 1)
            merit += size if is_local else 0.1 * size if lead in axes[0] else -0.5 * size
        else:
            merit -= size * (4 if written else 0.5)
    # A short loop cannot be divided between threads.
    return merit - sum(map(flow.weight, cluster)) / max(length, 1) ** 2 + 1e-3 * length


def is_elementwise(computation: Computation) -> bool:
    """Whether it gives one value for each point of its loops, which a consumer can just use."""
    return len(computation.writes) == 1 and computation.writes[0].kind is None


def fuse(flow: Dataflow) -> list[Phase]:
    outer = _Clustering(
        flow, flow.computations, lambda d, own: own[0] not in d.ranges, lambda _: True
    )

    def best_phase(seed: Computation) -> Cluster:
        options = [outer.grow(seed, (loop,)) for loop in seed.loops if loop not in seed.ranges]
        return options[0] if len(options) == 1 else max(options, key=lambda c: _merit(flow, c))

    return [Phase(members, _groups(flow, members)) for members in outer.run(best_phase)]


def _groups(flow: Dataflow, members: Cluster) -> list[Cluster]:
    """Each group's loops start with the one that the phase shares."""

    def fits(computation: Computation, loops: tuple[Node, ...]) -> bool:
        is_whole = len(loops) == len(computation.loops) and not computation.is_bounded
        return is_whole and loops[:1] == members[computation]

    def passes(writer: Computation) -> bool:
        return is_elementwise(writer) and len(flow.writers[writer.writes[0].array]) == 1

    def group(seed: Computation) -> Cluster:
        loops = (*members[seed], *[i for i in seed.loops if i not in members[seed]])
        return {seed: loops} if seed.is_bounded else inner.grow(seed, loops)

    inner = _Clustering(flow, list(members), fits, passes)
    return inner.run(group)
