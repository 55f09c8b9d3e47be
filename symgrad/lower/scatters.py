"""Sums whose terms each go to one place: a loop over the terms, and not one for each place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower.computations import Computation, Write
from symgrad.rewrite.deltas import eliminate, equations, masked, solved, unmasked
from symgrad.rewrite.ragged import conditions
from symgrad.rewrite.simplify import summands


def is_scatter(node: Node) -> bool:
    """Whether each term of a reduction goes to one place that an equation gives."""
    if node.op is not Op.REDUCE or not node.free:
        return False
    found = g.all_of(equations(conditions(node.kind, node.args[0])[0]))
    return bool(solved(found, lambda i: i in node.free)[1])


def scatters_in(body: Node, uses: Counter[Node]) -> Iterator[Node]:
    """Scatters that can add straight into the array, since nothing else needs them."""
    if body.op is Op.CHOOSE and body.args[0].op is Op.INDEX and uses[body] == 1:
        for item in body.args[1:]:
            yield from scatters_in(item, uses) if item.free else ()
    private = set(
        g.walk(
            [body], lambda n: n.op in (Op.ADD, Op.NEG, Op.SELECT) and bool(n.free) and uses[n] == 1
        )
    )
    for part in summands(unmasked(body)[1]) if any(n.op is Op.REDUCE for n in private) else ():
        inner = unmasked(part)[1]
        inner = inner.args[0] if inner.op is Op.NEG else inner
        if inner in private and uses[inner] == 1 and inner.kind == "sum" and is_scatter(inner):
            yield inner


def separated(array: Node, at: tuple[Node, ...], body: Node) -> tuple[Node, list[Computation]]:
    """A body as a dense formula, and computations that add the terms which fall on few places."""
    if body.op is Op.REDUCE and body.kind != "sum":
        stream = _stream(array, at, body.args[1:], *conditions(body.kind, body.args[0]), body.kind)
        return g.identity(body.kind, body.dtype), [stream]
    outer, value = unmasked(body)
    dense, pinned, scatters = [], [], []
    for part in summands(value) if value.dtype == g.REAL else [value]:
        condition, inner = unmasked(part)
        total = inner.args[0] if inner.op is Op.NEG else inner
        if total.op is Op.REDUCE:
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
) -> Computation:
    """What joins the value into the array, with no loop that an equation decides."""
    axes = [i for i in at if i.op is Op.INDEX]
    # Positions are solved for last axis first, so that a row's own loop stays.
    found = solved(g.all_of(equations(guard)), lambda i: i in axes)[1]
    guard, value, *position = g.substitute_all([guard, value, *at], found)
    guard &= g.in_range(position, array.shape)
    over, values, guard = eliminate(over, guard, [value, *position], only_exact=True)
    value, *position = g.substitute_all([value, *position], values)
    loops = (*[i for i in axes if i not in found], *over)
    return Computation(loops, [Write(array, tuple(position), value, kind, guard, continues=True)])
