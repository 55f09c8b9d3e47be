"""Cutting a graph into definitions: a loop nest for each array, reduction and shared value."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.cost import price, price_up_to
from symgrad.lower.loops import Buffer
from symgrad.rewrite.deltas import eliminate, equations, masked, solved, unmasked
from symgrad.rewrite.simplify import summands
from symgrad.rewrite.unroll import Unroller

#: A value with fewer indices than its user gets a loop of its own from this price up.
_WORTH_HOISTING = 6


@dataclass(frozen=True)
class Write:
    """`array[position] = value`, or with a `kind`, a reduction into it where the guard holds."""

    array: Node
    position: tuple[Node, ...]
    value: Node
    kind: str | None = None
    guard: Node = g.TRUE
    #: The reduction starts from what another definition wrote, not from its identity.
    continues: bool = False

    def with_nodes(self, nodes: Sequence[Node]) -> Write:
        return Write(self.array, tuple(nodes[2:]), nodes[0], self.kind, nodes[1], self.continues)

    @property
    def nodes(self) -> list[Node]:
        return [self.value, self.guard, *self.position]


@dataclass(eq=False)
class Definition:
    """Writes for each point of the loops; or a scan, a call or a check, which has no loops.

    Arrays here are variables whose identity is their `Buffer`.
    """

    loops: tuple[Node, ...]
    writes: list[Write]
    #: A scan or call on arrays, and the arrays of its results; or a check's condition and number.
    opaque: tuple[Node, Sequence[Node] | int] | None = None
    #: The positions at which it reads each array. None is a read that follows no loop.
    reads: dict[Node, list[tuple[Node, ...] | None]] = field(default_factory=dict)
    #: The price of one point of its loops.
    price: int = 0

    @property
    def arrays(self) -> list[Node]:
        results = self.opaque[1] if self.opaque and not isinstance(self.opaque[1], int) else []
        return list(dict.fromkeys([*(write.array for write in self.writes), *results]))


class Arrays:
    """Makes the kernel's buffers, numbered in order of creation."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def new(self, role: str, dtype: g.DType, shape: Sequence[Node]) -> Node:
        return g.variable(Buffer(next(self._numbers), role, dtype, tuple(shape)), dtype, shape)


def cut(
    roots: Sequence[Node], targets: Sequence[Node], failures: Sequence[Node], arrays: Arrays
) -> list[Definition]:
    """Definitions that put each root in its target, in an order that works."""
    return _Cutter(roots, targets, failures, arrays).definitions


class _Cutter:
    def __init__(
        self,
        roots: Sequence[Node],
        targets: Sequence[Node],
        failures: Sequence[Node],
        arrays: Arrays,
    ) -> None:
        self.arrays = arrays
        self.unroller = Unroller()
        self.definitions: list[Definition] = []
        order = g.walk([*failures, *roots])
        uses = Counter(arg for node in order for arg in node.args)
        uses.update([*failures, *roots])
        self.done: dict[Node, Node] = {}
        absorbed = {
            part
            for node in order
            if node.op == "build"
            for part in _scatters_in(node.args[0], uses)
        }
        stored = _stored_values(order, absorbed)
        homes = {root: target for root, target in reversed(list(zip(roots, targets)))}
        # An array that is nothing but a stored value shares its memory.
        shared = {
            node.args[0]: node
            for node in order
            if node.op == "build"
            and node.args[0] in stored
            and tuple(g.by_number(node.args[0].free)) == g.axes(node.shape)
        }
        for node in order:
            new = g.rebuild(node, [self.done[arg] for arg in node.args])
            if node.dtype == g.TUPLE:
                self._opaque(node, new, homes)
            elif node.op == "result":
                new = self.done[node]
            elif node in stored:
                indices = g.by_number(node.free)
                shape = [g.extent(i) for i in indices]
                array = homes.get(shared.get(node, node)) or arrays.new(
                    "scratch", node.dtype, shape
                )
                self._define(array, indices, new, whole=True)
                new = g.read(array, indices)
            elif new.op == "build":
                array = homes.get(node) or arrays.new("scratch", node.dtype, node.shape)
                self._define(array, g.axes(node.shape), new.args[0])
                new = array
            self.done[node] = new
            for k in [k for k, failure in enumerate(failures) if failure is node]:
                self.definitions.append(Definition((), [], (new, k)))
        for root, target in zip(roots, targets):
            if self.done[root] is not target:
                self._define(target, g.axes(target.shape), g.element(self.done[root]))

    def _opaque(self, node: Node, new: Node, homes: dict[Node, Node]) -> None:
        first = 1 if node.op == "scan" else node.attr.rank
        operands = []
        for operand in new.args[first:]:
            if operand.op != "input":
                value, operand = operand, self.arrays.new("scratch", operand.dtype, operand.shape)
                self._define(operand, g.axes(operand.shape), g.element(value))
            operands.append(operand)
        results = g.results(node)
        for result in results:
            home = homes.get(result) or self.arrays.new("scratch", result.dtype, result.shape)
            self.done[result] = home
        applied = g.rebuild(new, [*new.args[:first], *operands])
        self.definitions.append(Definition((), [], (applied, [self.done[r] for r in results])))

    def _define(self, array: Node, axes: Sequence[Node], body: Node, whole: bool = False) -> None:
        """Make `array[axes]` the body. Unless it is a `whole` value, write out its short axes."""
        loops = tuple([i for i in axes if i.op == "index"])
        if body.op == "reduce" and whole and not _is_scatter(body):
            guard, value = _conditions(body)
            write = Write(array, tuple(axes), value, body.attr, guard)
            self.definitions.append(Definition((*loops, *body.args[1:]), [write]))
            return
        places = [(tuple(axes), body)]
        short = [] if whole else self.unroller.chosen(loops, body)
        for index in short:
            places = [
                (tuple([g.integer(k) if i is index else i for i in at]), copy)
                for at, part in places
                for k, copy in enumerate(self.unroller.copies(part, index))
            ]
        dense, sparse = [], []
        for at, part in places:
            rest, streams = _separated(array, at, part)
            dense.append(Write(array, at, rest))
            sparse += streams
        self.definitions.append(Definition(tuple([i for i in loops if i not in short]), dense))
        self.definitions += sparse


def _stored_values(order: Sequence[Node], absorbed: set[Node]) -> set[Node]:
    """Reductions, values that several loops need, and those that an inner loop would repeat."""
    stored: set[Node] = set()
    owners: dict[Node, frozenset[Node]] = {}
    repeated: set[Node] = set()
    for node in reversed(order):
        own = owners.get(node, frozenset())
        if node.op == "reduce" and node not in absorbed:
            stored.add(node)
        elif node.free and node.dtype == g.REAL and node.op not in ("read", "neg", "choose"):
            operands = [arg.args[0] if arg.op == "neg" else arg for arg in node.args]
            is_deep = price(node) > 1 or any(
                arg.free == node.free and arg.op != "read" and not arg.plain for arg in operands
            )
            is_dear = node in repeated and price_up_to(node, _WORTH_HOISTING) >= _WORTH_HOISTING
            if is_dear or (len(own) > 1 and is_deep and not node.plain):
                stored.add(node)
        if node.op in ("build", "reduce") or node in stored:
            own = frozenset([node])
        scope = node.free.union(node.args[1:]) if node.op == "reduce" else node.free
        for arg in node.args:
            if arg.free:
                known = owners.get(arg)
                owners[arg] = own if known is None else known if len(known) > 1 else known | own
                if arg.free < scope or (node in repeated and node not in stored):
                    repeated.add(arg)
    return stored


def _conditions(reduction: Node) -> tuple[Node, Node]:
    """Where a reduction's body is not its identity, and its value there."""
    body = reduction.args[0]
    if reduction.attr == "sum":
        return unmasked(body)
    if reduction.attr == "any":
        return body, g.TRUE
    if body.op == "select" and body.args[2] is g.identity(reduction.attr, body.dtype):
        return body.args[0], body.args[1]
    return g.TRUE, body


def _is_scatter(node: Node) -> bool:
    """Whether each term of a reduction goes to one place that an equation gives."""
    if node.op != "reduce" or not node.free:
        return False
    found = g.all_of(equations(_conditions(node)[0]))
    return bool(solved(found, lambda i: i in node.free)[1])


def _scatters_in(body: Node, uses: Counter[Node]) -> Iterator[Node]:
    """Scatters that can add straight into the array, since nothing else needs them."""
    if body.op == "choose" and body.args[0].op == "index" and uses[body] == 1:
        for item in body.args[1:]:
            yield from _scatters_in(item, uses) if item.free else ()
    private = set(
        g.walk([body], lambda n: n.op in ("add", "neg", "select") and bool(n.free) and uses[n] == 1)
    )
    for part in summands(unmasked(body)[1]) if any(n.op == "reduce" for n in private) else ():
        inner = unmasked(part)[1]
        inner = inner.args[0] if inner.op == "neg" else inner
        if inner in private and uses[inner] == 1 and inner.attr == "sum" and _is_scatter(inner):
            yield inner


def _separated(array: Node, at: tuple[Node, ...], body: Node) -> tuple[Node, list[Definition]]:
    """A body as a dense formula, and definitions that add the terms which fall on few places."""
    if body.op == "reduce" and body.attr != "sum":
        stream = _stream(array, at, body.args[1:], *_conditions(body), body.attr)
        return g.identity(body.attr, body.dtype), [stream]
    outer, value = unmasked(body)
    dense, pinned, scatters = [], [], []
    for part in summands(value) if value.dtype == g.REAL else [value]:
        condition, inner = unmasked(part)
        total = inner.args[0] if inner.op == "neg" else inner
        if total.op == "reduce":
            over = g.fresh(map(g.extent, total.args[1:]), body, *at)
            guard, term = unmasked(g.substitute(total.args[0], dict(zip(total.args[1:], over))))
            term = term if total is inner else -term
            scatters.append(_stream(array, at, over, outer & condition & guard, term, "sum"))
        elif body.dtype == g.REAL and solved(g.all_of(equations(outer & condition)), _anything)[1]:
            pinned.append((part, outer & condition, inner))
        else:
            dense.append(part)
    if dense and len(pinned) <= 4:
        # A few masked terms cost less than another pass, and the array can still be fused.
        if not scatters:
            return body, []
        dense, pinned = dense + [part for part, _, _ in pinned], []
    streams = [_stream(array, at, (), condition, inner, "sum") for _, condition, inner in pinned]
    return masked(outer, g.add_all(dense)) if dense else g.zero(body.dtype), streams + scatters


def _anything(_: Node) -> bool:
    return True


def _stream(
    array: Node, at: Sequence[Node], over: Sequence[Node], guard: Node, value: Node, kind: str
) -> Definition:
    """The definition that joins the value into the array, with no loop that an equation decides."""
    axes = [i for i in at if i.op == "index"]
    # Positions are solved for last axis first, so that a row's own loop stays.
    found = solved(g.all_of(equations(guard)), lambda i: i in axes)[1]
    guard, value, *position = g.substitute_all([guard, value, *at], found)
    guard &= g.in_range(position, array.shape)
    over, values, guard = eliminate(over, guard, [value, *position], only_exact=True)
    value, *position = g.substitute_all([value, *position], values)
    loops = (*[i for i in axes if i not in found], *over)
    return Definition(loops, [Write(array, tuple(position), value, kind, guard, continues=True)])
