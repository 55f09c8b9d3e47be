"""Cutting a graph into computations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import price, price_up_to
from symgrad.lower.computations import Arrays, Computation, Write
from symgrad.lower.scatters import is_scatter, scatters_in, separated
from symgrad.rewrite.ragged import NAN, conditions, is_wide, ranges
from symgrad.rewrite.unroll import Unroller

#: A value with fewer indices than its user gets a loop of its own from this price up.
_WORTH_HOISTING = 6
#: Up to this price, and this many arrays read, each loop that needs a value computes it again.
_WORTH_REPEATING, _MOST_STREAMS = 16, 4


def cut(
    roots: Sequence[Node],
    targets: Sequence[Node],
    failures: Sequence[Node],
    arrays: Arrays,
    totals: Container[Node] = (),
) -> list[Computation]:
    """Definitions that put each root in its target, in an order that works.

    A root is added to what is there, if its target is among the `totals`.
    """
    order = g.walk([*failures, *roots])
    uses = Counter([arg for node in order for arg in node.args])
    uses.update([*failures, *roots])
    homes = {
        root: target
        for root, target in reversed(list(zip(roots, targets)))
        if target not in totals or _can_add(root, uses)
    }
    cutter = _Cutter(arrays, homes)
    cutter.run(order, uses, failures)
    for root, target in zip(roots, targets):
        if cutter.done[root] is not target:
            cutter.define(target, g.axes(target.shape), g.element(cutter.done[root]))
    computations = [
        _adding(d) if d.writes and d.arrays[0] in totals else d for d in cutter.computations
    ]
    return _widened([d for d in computations if d.writes or d.opaque])


def _can_add(root: Node, uses: Counter[Node]) -> bool:
    """Whether the root's terms can go straight into a total, as nothing else needs their sum."""
    if root.op is not Op.BUILD or uses[root] > 1:
        return False
    body = root.args[0]
    return uses[body] == 1 and (body.op is not Op.REDUCE or body.kind == "sum")


def _adding(computation: Computation) -> Computation:
    writes = [w for w in computation.writes if not g.is_zeros(w.value)]
    return Computation(computation.loops, [replace(w, kind="sum", continues=True) for w in writes])


def _widened(computations: list[Computation]) -> list[Computation]:
    """A sum over `n - 1` neighbours as a masked one over n, which can share a gradient's loop."""
    extents = {
        g.extent(i) for d in computations if not d.writes or not d.writes[0].kind for i in d.loops
    }
    for k, computation in enumerate(computations):
        if (
            not computation.loops
            or not computation.writes[0].kind
            or computation.writes[0].position
        ):
            continue
        [write], wide = computation.writes, {}
        for i in computation.loops:
            whole, shift = g.offset(g.extent(i).args[0]) if g.extent(i).op is Op.POS else (i, 0)
            if -8 <= shift < 0 and whole in extents and g.extent(i) not in extents:
                wide[i] = g.index(i.number, whole)
        if wide:
            value, guard = g.substitute_all([write.value, write.guard], wide)
            guard = g.all_of([guard, *(new < g.extent(old) for old, new in wide.items())])
            loops = tuple([wide.get(i, i) for i in computation.loops])
            computations[k] = Computation(loops, [replace(write, value=value, guard=guard)])
    return computations


class _Cutter:
    def __init__(self, arrays: Arrays, homes: dict[Node, Node]) -> None:
        self.arrays, self.homes = arrays, homes
        self.unroller = Unroller()
        self.computations: list[Computation] = []
        #: Each node in terms of the arrays defined so far.
        self.done: dict[Node, Node] = {}

    def _home(self, node: Node, shape: Sequence[Node]) -> Node:
        return self.homes.get(node) or self.arrays.new("scratch", node.dtype, shape)

    def run(self, order: Sequence[Node], uses: Counter[Node], failures: Sequence[Node]) -> None:
        builds = [node for node in order if node.op is Op.BUILD]
        stored = _stored_values(order, {s for b in builds for s in scatters_in(b.args[0], uses)})
        # An array that is nothing but a stored value shares its memory.
        shared = {
            b.args[0]: b for b in builds if tuple(g.by_number(b.args[0].free)) == g.axes(b.shape)
        }
        for node in order:
            new = g.rebuild(node, [self.done[arg] for arg in node.args])
            if node.dtype == g.TUPLE:
                self._opaque(node, new)
            elif node.op is Op.RESULT:
                new = self.done[node]
            elif node in stored and node.op == Op.REDUCE != new.op:
                # Its new arguments let it simplify, into a formula that may hold other reductions.
                [new] = g.transform([new], self._reduced, in_steps=False)
            elif node in stored:
                indices = g.by_number(node.free)
                array = self._home(shared.get(node, node), [g.extent(i) for i in indices])
                self.define(array, indices, new, whole=True)
                new = g.read(array, indices)
            elif new.op is Op.BUILD:
                body, new = new.args[0], self._home(node, node.shape)
                self.define(new, g.axes(node.shape), body)
            self.done[node] = new
            for k in [k for k, failure in enumerate(failures) if failure is node]:
                self.computations.append(Computation((), [], (new, k)))

    def _reduced(self, node: Node) -> Node:
        if node.op is not Op.REDUCE:
            return node
        indices = g.by_number(node.free)
        array = self.arrays.new("scratch", node.dtype, [g.extent(i) for i in indices])
        self.define(array, indices, node, whole=True)
        return g.read(array, indices)

    def _opaque(self, node: Node, new: Node) -> None:
        first = node.site.rank if node.op is Op.CALL else int(not node.step.control.size)
        operands = []
        for operand in new.args[first:]:
            if operand.op is not Op.INPUT:
                value, operand = operand, self.arrays.new("scratch", operand.dtype, operand.shape)
                self.define(operand, g.axes(operand.shape), g.element(value))
            operands.append(operand)
        results = g.results(node)
        for result in results:
            self.done[result] = self._home(result, result.shape)
        applied = g.rebuild(new, [*new.args[:first], *operands])
        self.computations.append(Computation((), [], (applied, [self.done[r] for r in results])))

    def define(self, array: Node, axes: Sequence[Node], body: Node, whole: bool = False) -> None:
        """Make `array[axes]` the body. Unless it is a `whole` value, write out its short axes."""
        loops = tuple([i for i in axes if i.op is Op.INDEX])
        if body.op is Op.REDUCE and whole and not is_scatter(body):
            guard, value = conditions(body.kind, body.args[0])
            write = Write(array, tuple(axes), value, body.kind, guard)
            self.computations.append(Computation((*loops, *body.args[1:]), [write]))
            return
        if not whole:
            loops, axes, body = _as_two_loops(loops, axes, body)
        places = [(tuple(axes), body)]
        short = [] if whole else self.unroller.chosen(loops, body)
        for index in short:
            places = [
                (tuple(g.substitute_all(at, {index: g.integer(k)})), copy)
                for at, part in places
                for k, copy in enumerate(self.unroller.copies(part, index))
            ]
        dense, sparse = [], []
        for at, part in places:
            rest, streams = separated(array, at, part)
            dense.append(Write(array, at, rest))
            sparse += streams
        self.computations.append(Computation(tuple([i for i in loops if i not in short]), dense))
        self.computations += sparse


def _as_two_loops(
    loops: tuple[Node, ...], position: Sequence[Node], body: Node
) -> tuple[tuple[Node, ...], Sequence[Node], Node]:
    """A loop over a flattened array as two loops again, which need no division."""
    inside = g.walk([body], lambda node: bool(node.free))
    if any(node.op in (Op.REDUCE, Op.EQ0) and node.free for node in inside):
        return loops, position, body
    for node in inside:
        if node.op is Op.FLOORDIV and node.args[0] in loops and not node.args[1].free:
            flat, width = node.args
            count, rest = g.divide(g.extent(flat), width)
            if g.fixed(rest) == 0 and width.plain and g.nonnegative(width) and g.nonnegative(count):
                row, column = g.fresh([count, width], *loops)
                body, *at = g.substitute_all([body, *position], {flat: row * width + column})
                own = [i for old in loops for i in ((row, column) if old is flat else (old,))]
                return _as_two_loops(tuple([i for i in own if i.op is Op.INDEX]), at, body)
    return loops, position, body


def _stored_values(order: Sequence[Node], absorbed: set[Node]) -> set[Node]:
    """Reductions, values that several loops need, and those that an inner loop would repeat."""
    stored: set[Node] = set()
    owners: dict[Node, frozenset[Node]] = {}
    repeated: set[Node] = set()
    bounded: set[Node] = set()
    for node in reversed(order):
        own = owners.get(node, frozenset())
        if node.op is Op.REDUCE:
            guard, value = conditions(node.kind, node.args[0])
            if found := ranges(guard):
                inside = g.walk(node.args[:1], lambda n: bool(n.free))
                bounded.update(n for n in inside if is_wide(n, found))
            elif value is NAN:
                bounded.add(node.args[0])
        if node.op is Op.REDUCE and node not in absorbed:
            stored.add(node)
        elif node in bounded:
            pass  # Its own loops would run in full, where those of its reduction are cut short.
        elif node in repeated and _is_strided(node):
            stored.add(node)
        elif node.free and node.dtype == g.REAL and node.op not in (Op.READ, Op.NEG, Op.CHOOSE):
            operands = [arg.args[0] if arg.op is Op.NEG else arg for arg in node.args]
            is_deep = price(node) > 1 or any(
                arg.free == node.free and arg.op is not Op.READ and not arg.plain
                for arg in operands
            )
            is_dear = node in repeated and price_up_to(node, _WORTH_HOISTING) >= _WORTH_HOISTING
            if is_dear or (len(own) > 1 and is_deep and not node.plain and not _is_cheap(node)):
                stored.add(node)
        if node.op in (Op.BUILD, Op.REDUCE) or node in stored:
            own = frozenset([node])
        scope = node.free.union(node.args[1:]) if node.op is Op.REDUCE else node.free
        for arg in node.args:
            if arg.free:
                known = owners.get(arg)
                owners[arg] = own if known is None else known if len(known) > 1 else known | own
                if arg.free < scope or (node in repeated and node not in stored):
                    repeated.add(arg)
    return stored


def _is_strided(node: Node) -> bool:
    """Whether it reads a column of a flat array, as `x.reshape(-1, 3)[:, 0]` does."""
    if node.op is not Op.READ or len(node.args) != 2 or len(node.free) != 1:
        return False
    line = g.affine(node.args[1], *node.free)
    return node.dtype == g.REAL and line is not None and abs(g.fixed(line[0]) or 0) > 1


def _is_cheap(value: Node) -> bool:
    """Whether it costs less to compute from memory than to store and to load again."""
    if price_up_to(value, _WORTH_REPEATING) > _WORTH_REPEATING:
        return False
    reads = [n for n in g.walk([value], lambda n: bool(n.free)) if n.op is Op.READ and n.free]
    is_streamed = all(at.plain for read in reads for at in read.args[1:])
    return is_streamed and len({read.args[0] for read in reads}) <= _MOST_STREAMS
