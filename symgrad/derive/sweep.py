"""The chain rule: one pass from the outputs towards the inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.derive import reductions
from symgrad.derive.calls import through_call
from symgrad.derive.scans import through_scan
from symgrad.derive.targets import Target, named_in
from symgrad.derive.terms import Contractor, Term, collected, merged, restricted, scaled, solution
from symgrad.functions.slopes import slope
from symgrad.graph import Node, Op

Seeds: TypeAlias = Iterable[tuple[Node, Sequence[Term]]]

#: Beyond this many bands, a dense Jacobian's adjoint is cheaper as one dense term.
_MOST_BANDS = 48


class OverBudgetError(Exception):
    """The sweep has made more terms than it was allowed."""


def active_nodes(order: Sequence[Node], targets: Iterable[Target]) -> set[Node]:
    """The nodes whose value changes smoothly with a target."""
    wanted = list(targets)
    labels = [target for target in wanted if isinstance(target, str)]
    active = {target for target in wanted if isinstance(target, Node)}
    for node in order:
        if node.dtype not in (g.REAL, g.TUPLE) or node.op is Op.STOP:
            continue
        if not active.isdisjoint(node.args) or any(named_in(node, x) for x in labels):
            active.add(node)
    return active


class Sweep:
    """Adjoints of the targets, for the given rows. Plain reverse mode has no rows."""

    def __init__(
        self,
        targets: Sequence[Target],
        rows: Sequence[Node] = (),
        sparse: bool = False,
        budget: float = float("inf"),
    ) -> None:
        self.targets = targets
        self.rows = rows
        self.budget = budget
        self.contractor = Contractor(sparse)
        self.active: set[Node] = set()
        self.pending: dict[Node, list[Term]] = {}
        self.found: dict[Target, list[Term]] = {target: [] for target in targets}
        #: Called with (consumer, argument, term) for each edge that a term travels.
        self.watch: Callable[[Node, Node, Term], None] | None = None

    def run(self, seeds: Seeds) -> dict[Target, list[Term]]:
        for node, terms in seeds:
            self.pending.setdefault(node, []).extend(terms)
        order = g.walk(self.pending)
        self.active = active_nodes(order, self.targets)
        for node in reversed(order):
            if node in self.active and node.dtype == g.TUPLE:
                self._send(node, self._through_opaque(node))
            elif node in self.active and self.pending.get(node):
                terms = self.pending[node] = list(collected(self.pending[node]))
                if node in self.found:
                    self.found[node] = terms
                if node.op is not Op.RESULT:
                    self._send(node, self._through(node, self.pending.pop(node)))
        return self.found

    def _send(self, node: Node, edges: Iterable[tuple[Node, Term | None]]) -> None:
        # A product may run over an index that its factor does not have.
        indices = node.free.union(node.args[1:]) if node.op is Op.REDUCE else node.free
        for arg, term in edges:
            if term is not None and indices and not arg.shape and not indices <= arg.free:
                term = self.contractor.summed(term, indices - arg.free)
            if term is None:
                continue
            self.pending.setdefault(arg, []).append(term)
            if self.watch:
                self.watch(node, arg, term)
            self.budget -= 1
            if self.budget < 0:
                raise OverBudgetError

    def _through(self, node: Node, terms: Sequence[Term]) -> Iterator[tuple[Node, Term | None]]:
        op, args = node.op, node.args
        if self.active.isdisjoint(args) or op is Op.STOP:
            return
        if op is Op.BUILD:
            unused = [i for i in g.axes(node.shape) if i.op is Op.INDEX and i not in args[0].free]
            for term in self._materialised(node, terms):
                yield args[0], self.contractor.summed(term, unused) if unused else term
        elif op is Op.READ:
            yield from ((args[0], self.contractor.transposed(term, node)) for term in terms)
        elif op is Op.CHOOSE:
            yield from self._through_choice(node, terms)
        else:
            for arg, mask, factor in self._local(node):
                for term in terms:
                    kept = restricted(term, mask)
                    yield arg, kept and (kept if factor is g.ONE else scaled(kept, factor))

    def _local(self, node: Node) -> Iterator[tuple[Node, Node, Node]]:
        """Each active argument, where the node depends on it, and the slope there."""
        for k, arg in enumerate(node.args):
            if arg not in self.active:
                continue
            if local := reductions.slope(node) if node.op is Op.REDUCE else slope(node, k):
                yield arg, *local

    def _materialised(self, array: Node, terms: Sequence[Term]) -> list[Term]:
        """An array's adjoint as few stored terms, so that they do not multiply on their way."""
        if array.args[0].op not in (Op.CHOOSE, Op.READ):
            banded = [t for t in terms if any(i.number < 0 for i in t.pins.free)]
            plain = [t for t in terms if all(i.number >= 0 for i in t.pins.free)]
            if len(banded) > _MOST_BANDS and not self.contractor.sparse:
                banded, plain = [], list(terms)
            if len(plain) > 1 and not self.contractor.sparse:
                terms = [*banded, merged(plain)]
        if array.args[0].op is Op.CHOOSE:
            return list(terms)
        return [self.contractor.stored(term) for term in terms]

    def _through_choice(
        self, node: Node, terms: Sequence[Term]
    ) -> Iterator[tuple[Node, Term | None]]:
        position, *items = node.args
        for term in terms:
            known = g.fixed(g.substitute(position, solution(term.pins)[1]))
            if known is None:
                term = self.contractor.stored(term)
            for k in range(len(items)) if known is None else [min(max(known, 0), len(items) - 1)]:
                if items[k] in self.active:
                    yield items[k], restricted(term, g.equal(position, k))

    def _through_opaque(self, node: Node) -> Iterator[tuple[Node, Term | None]]:
        adjoints = [self.pending.pop(result, []) for result in g.results(node)]
        if not any(adjoints):
            return
        wanted = [arg in self.active for arg in node.args]
        if node.op is Op.CALL:
            yield from through_call(node, adjoints, wanted, self.rows, self.contractor)
            return
        labels = [x for x in self.targets if isinstance(x, str) and named_in(node, x)]
        for target, term in through_scan(node, adjoints, wanted, labels, self.rows, _inner):
            if isinstance(target, str):
                self.found[target].append(term)
            else:
                yield target, term


def _inner(seeds: Seeds, targets: Sequence[Target]) -> dict[Target, list[Term]]:
    return Sweep(targets).run(seeds)
