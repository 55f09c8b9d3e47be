"""From a program to loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.base import limits
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, typical_sizes
from symgrad.lower import loops as ir
from symgrad.lower.addresses import Addresses
from symgrad.lower.computations import Arrays, Computation
from symgrad.lower.cutting import cut
from symgrad.lower.fusion import Dataflow, Phase, fuse
from symgrad.lower.gemm import product_loops
from symgrad.lower.loops import Nest, Schedule, Statement
from symgrad.lower.machine import Machine
from symgrad.lower.phases import PhaseLowering
from symgrad.lower.products import MatrixProduct
from symgrad.lower.recompute import recomputed
from symgrad.lower.scans import lower_scan
from symgrad.lower.vectors import Fused, Layouts, fused, plan, repacked

#: The passes that leave a block only the operations that emitters know.
Prepare: TypeAlias = Callable[[Sequence[Node]], list[Node]]
#: What a call is taken to cost for each element of its operands.
_CALL_PRICE = 20


def without_tables(program: g.Program) -> tuple[g.Program, list[g.Table]]:
    """The program with its constant arrays as further inputs, and their contents."""
    tables = [node for node in g.walk(program.roots) if node.op is Op.DATA]
    if not tables:
        return program, []
    first = len(program.inputs)
    inputs = [g.variable(first + k, node.dtype, node.shape) for k, node in enumerate(tables)]
    roots = g.replace(program.roots, dict(zip(tables, inputs)))
    return program.with_roots(roots, [*program.inputs, *inputs]), [node.table for node in tables]


def schedule(program: g.Program, machine: Machine, prepare: Prepare) -> Schedule:
    """The loops of a simplified program that has no tables."""
    arrays = Arrays()
    inputs = [
        x if x.op is Op.SIZE else arrays.new("input", x.dtype, x.shape) for x in program.inputs
    ]
    outputs = [arrays.new("output", out.dtype, out.shape) for out in program.outputs]
    roots = g.replace(program.roots, {a: b for a, b in zip(program.inputs, inputs) if a is not b})
    sizes = typical_sizes(inputs, roots)
    largest = max([elements(x, sizes) for x in (*inputs, *outputs)], default=0)
    lowering = _Lowering(arrays, machine, sizes, max(4 * largest, 2**16), prepare)
    body, work = lowering.statements(roots[: len(outputs)], outputs, roots[len(outputs) :])
    return Schedule(
        [None if x.op is Op.SIZE else x.identity for x in inputs],
        [x.identity for x in outputs],
        body,
        [b for b in ir.used_buffers(body) if b.role == "scratch" and not b.bound_by],
        work,
    )


class _Lowering:
    def __init__(
        self, arrays: Arrays, machine: Machine, sizes: dict[Node, int], limit: int, prepare: Prepare
    ) -> None:
        self.arrays, self.machine, self.sizes, self.limit = arrays, machine, sizes, limit
        self.prepare, self.depth, self.size = prepare, 0, 0

    def _count(self, operations: int) -> None:
        self.size += operations
        limits.refuse_large_kernel(self.size)

    def statements(
        self,
        roots: Sequence[Node],
        targets: Sequence[Node],
        failures: Sequence[Node] = (),
        totals: Sequence[Node] = (),
    ) -> tuple[list[Statement], Node]:
        """Statements that put the roots in the targets, and about how much work they are."""
        machine, nodes = self.machine, self.prepare([*roots, *failures])
        order = g.walk(nodes)
        self._count(sum(limits.IN_A_LOOP if node.free else 1 for node in order if not node.plain))
        if any(node.op == "extern" and node.function.python_callback for node in order):
            # The interpreter runs one thread at a time, and keeps an exception for that thread.
            machine = dataclasses.replace(machine, threads=False)
        computations = cut(nodes[: len(roots)], targets, nodes[len(roots) :], self.arrays, totals)
        self._count(limits.FOR_AN_ARRAY * sum(bool(d.loops) for d in computations))
        phases, layouts = self._arranged(computations, targets)
        self._count(limits.FOR_A_LOOP * sum(bool(n.loops) for _, own in phases for n in own))

        addresses = Addresses(layouts)
        body: list[Statement] = []
        work = g.integer(0)
        for phase, nests in phases:
            first = next(iter(phase.members))
            if first.opaque:
                own, cost = self._opaque(first, addresses)
            elif first.loops:
                lowering = PhaseLowering(phase, nests, addresses, self.arrays, machine)
                own, cost = lowering.statements(), lowering.work
                addresses.places.clear()
            else:
                own = [Nest((), tuple(addresses.stores(first.writes)))]
                cost = g.integer(first.price)
            body += own
            work += cost
        return body, work

    def _arranged(
        self, computations: Sequence[Computation], targets: Sequence[Node]
    ) -> tuple[list[tuple[Phase, list[Fused]]], Layouts]:
        """Fuse, and fuse again if that shows arrays to recompute, or to repack."""
        flow = Dataflow(computations, targets, self.sizes)
        phases = fuse(flow)
        if changed := recomputed(flow, phases, self.limit, self.arrays):
            flow = Dataflow(changed, targets, self.sizes)
            phases = fuse(flow)
        may_repack = self.machine.vectors
        while True:
            nests = [[fused(flow, group) for group in phase.groups] for phase in phases]
            every = [nest for own in nests for nest in own]
            layouts = plan(every, flow)
            if not may_repack or not (changed := repacked(every, flow, self.arrays)):
                return list(zip(phases, nests)), layouts
            flow = Dataflow(changed, targets, self.sizes)
            phases, may_repack = fuse(flow), False

    def _opaque(
        self, computation: Computation, addresses: Addresses
    ) -> tuple[list[Statement], Node]:
        assert computation.opaque
        node, results = computation.opaque
        if isinstance(results, int):
            return [ir.Fail(addresses.loaded([node])[0], results)], g.integer(0)
        if node.op is Op.SCAN:
            return lower_scan(self, node, results)
        rank = node.site.rank
        operands, outputs = (tuple([x.identity for x in xs]) for xs in (node.args[rank:], results))
        if isinstance(node.site.routine, MatrixProduct):
            a, b = operands
            return product_loops(
                a, b, outputs[0], node.site.routine.transposed, self.machine, self.arrays
            )
        work = sum((buffer.size for buffer in operands), g.integer(1000)) * _CALL_PRICE
        return [ir.Call(node.site, node.args[:rank], operands, outputs)], work
