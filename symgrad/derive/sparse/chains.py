"""Sparse Jacobians through scans, whose steps are never written out.

The graph is cut at each scan. Each part has a pattern in the results of the scans before it, and so
has each step in its inputs: the whole pattern is a product of these. Columns that share no row then
take one colour, and forward mode gives all the columns of a colour at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.derive.forward import active_scans, pushforward
from symgrad.derive.reverse import pullback
from symgrad.derive.reverse_scan import active_inputs
from symgrad.derive.sparse import Piece, Plan, plan
from symgrad.derive.sparse.structure import Structure
from symgrad.derive.sweep import active_nodes
from symgrad.graph import Node, Op, Program
from symgrad.graph.cost import elements

#: Rows that make a scan's state at most this much larger can each go back through it.
_MOST_ROWS = 16


def is_dense_in_scans(outputs: Sequence[Node], bases: Sequence[Node | str], direct: Plan) -> bool:
    """Whether colours would help: the direct plan takes every row through a whole scan."""
    scans = active_scans(outputs, bases)
    if not scans or any(isinstance(base, Node) and base.free for base in bases):
        return False
    if any(node.op is Op.SCAN and node.step.control.is_dynamic for node in g.walk_steps(scans)):
        return False

    def largest(nodes: Sequence[Node]) -> int:
        own = [node for node in nodes if node.op is Op.SCAN]
        arrays = [a for node in own for a in (*node.step.inputs, *node.step.outputs)]
        return max(map(elements, arrays), default=1)

    values = g.walk([array for matrix in direct.matrices for array in matrix.values])
    return largest(values) > _MOST_ROWS * largest(scans)


@dataclass(eq=False)
class Link:
    """Values that are computed with no scan that matters."""

    inputs: tuple[Node, ...]
    outputs: list[Node]
    #: The columns of its matrices are the pieces, and then all the entries of the sources.
    pieces: list[Piece]
    sources: list[Node]
    structure: Structure

    @functools.cached_property
    def exact(self) -> list[int]:
        """The outputs that sizes and indices alone decide."""
        return [k for k, out in enumerate(self.outputs) if self.structure.is_structural(out)]

    @functools.cached_property
    def reals(self) -> list[int]:
        return [k for k, out in enumerate(self.outputs) if out.dtype == g.REAL]

    @functools.cached_property
    def plan(self) -> Plan:
        """It has a matrix for each real output."""
        whole: list[Piece] = [(s, s.shape, g.axes(s.shape)) for s in self.sources]
        program = Program(self.inputs, tuple([self.outputs[k] for k in self.reals]))
        return plan(program, [self.pieces + whole], self.structure)


class Passage(NamedTuple):
    """The way through one scan."""

    scan: Node
    operands: Link
    step: Chain
    #: By position, what stands for each result that is used later.
    results: dict[int, Node]


class Chain(NamedTuple):
    passages: list[Passage]
    last: Link

    @property
    def links(self) -> list[Link]:
        """Without those inside the steps."""
        return [*(passage.operands for passage in self.passages), self.last]


def chain(
    program: Program, pieces: Sequence[Piece], sources: Sequence[Node], exact: Collection[Node]
) -> Chain:
    """The program cut at its scans. Of its indices and masks, `exact` are known in advance."""
    order, inputs, exact = g.walk(program.outputs), list(program.inputs), set(exact)
    bases = [base for base, _, _ in pieces if isinstance(base, Node)]
    active, used = active_nodes(order, [*bases, *sources]), set(order)
    scans = [node for node in order if node.op is Op.SCAN and node in active]
    cut: dict[Node, Node] = {}
    for result in (r for scan in scans for r in g.results(scan) if r in used):
        cut[result] = g.variable(len(inputs), result.dtype, result.shape)
        inputs.append(cut[result])
    own = zip(g.rewrite(bases, done=cut), pieces)
    moved: list[Piece] = [(base, shape, position) for base, (_, shape, position) in own]
    sources = list(sources)

    def link(outputs: Sequence[Node]) -> Link:
        structure = Structure([x for x in inputs if x.op is Op.INPUT and x not in exact], (), exact)
        return Link(tuple(inputs), g.rewrite(outputs, done=cut), moved, list(sources), structure)

    passages = []
    for scan in scans:
        operands = link(scan.args[1:])
        step = _step_chain(scan.step, [arg in active for arg in scan.args[1:]], operands.exact)
        results = {k: cut[r] for k, r in enumerate(g.results(scan)) if r in used}
        passages.append(Passage(scan, operands, step, results))
        sources += [result for result in results.values() if result.dtype == g.REAL]
        known = {k for k in step.last.exact if k >= scan.step.carries or k in operands.exact}
        exact.update(results[k] for k in known.intersection(results))
    return Chain(passages, link(program.outputs))


def _step_chain(step: g.Step, wanted: Sequence[bool], exact: Sequence[int]) -> Chain:
    flags = active_inputs(step, wanted, ())
    sources = [slot for slot, flag in zip(step.inputs, flags) if flag and slot.dtype == g.REAL]
    while True:
        made = chain(
            Program(step.inputs, step.outputs), (), sources, [step.inputs[k] for k in exact]
        )
        kept = [k for k in exact if k >= step.carries or k in made.last.exact]
        if len(kept) == len(exact):
            return made
        exact = kept


class Colours(NamedTuple):
    """The inputs that say which columns, or rows, one call of a kernel adds up."""

    #: The colour of each.
    of: Node
    first: Node
    number: Node


#: Takes the wanted entries from one array for each base.
Pick: TypeAlias = Callable[[Sequence[Node]], list[Node]]


def column_sums(
    outputs: Sequence[Node], bases: Sequence[Node], pick: Pick, colours: Colours
) -> list[Node]:
    """For each output, the sum of the columns of each colour."""
    wholes = [g.placeholder(g.REAL, base.shape) for base in bases]
    picked = pick(wholes)
    return _by_colour(
        picked, colours, lambda units: pushforward(outputs, bases, pullback(picked, units, wholes))
    )


def row_sums(
    outputs: Sequence[Node], bases: Sequence[Node], pick: Pick, colours: Colours
) -> list[Node]:
    """For each target, the sum of the rows of each colour."""
    return _by_colour(outputs, colours, lambda units: pick(pullback(outputs, units, bases)))


def _by_colour(
    parts: Sequence[Node], colours: Colours, product: Callable[[list[Node]], list[Node]]
) -> list[Node]:
    colour, start, units = g.placeholder(g.INT, ()), g.integer(0), []
    for part in parts:
        own = g.read(colours.of, [start + g.flat_position(g.axes(part.shape), part.shape)])
        # Compared as reals, or the equation would be solved and make a scatter of each sum.
        units.append(g.build(part.shape, g.to_real(g.equal(g.to_real(own - colour), g.ZERO))))
        start += g.volume(part.shape)
    each = g.tabulate([colours.number], lambda k: colours.first + k)
    return g.batch(product(units), {colour: each}, colours.number)
