"""Forward mode, as the pullback of the pullback.

A pullback is linear in its cotangents, so its own pullback with respect to them is the transposed
map. That needs no second set of rules, and the conventions at kinks agree by construction. Only a
scan has a rule of its own: it carries its tangents along, and so stores nothing. A black box may
have the user's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from symgrad import graph as g
from symgrad.derive import calls
from symgrad.derive.reverse import pullback
from symgrad.derive.reverse_scan import active_inputs
from symgrad.derive.sweep import active_nodes
from symgrad.derive.targets import Target
from symgrad.graph import Node, Op
from symgrad.rewrite.changes import as_changes


def transposed(
    outputs: Sequence[Node],
    wrt: Sequence[Target],
    differentiate: Callable[[list[Node], list[Node]], list[Node]],
) -> list[Node]:
    """`differentiate(vjps, cotangents)`, with nothing left of the stand-in cotangents."""
    cotangents = [g.placeholder(g.REAL, out.shape) for out in outputs]
    results = differentiate(pullback(outputs, cotangents, wrt), cotangents)
    return g.replace(results, {ct: g.build(ct.shape, g.ZERO) for ct in cotangents})


def active_scans(outputs: Sequence[Node], wrt: Sequence[Target]) -> list[Node]:
    """The scans that can carry tangents, and the calls that have a rule for them.

    A name inside a scan is no value that could be carried.
    """
    order = g.walk(outputs)
    opaque = [node for node in order if node.dtype == g.TUPLE]
    scans = [node for node in opaque if node.op is Op.SCAN or node.site.routine.has_pushforward]
    if not scans or any(isinstance(target, str) for target in wrt):
        return []
    return list(filter(active_nodes(order, wrt).__contains__, scans))


def pushforward(
    outputs: Sequence[Node], wrt: Sequence[Target], tangents: Sequence[Node]
) -> list[Node]:
    """The tangent of each output."""
    scans = active_scans(outputs, wrt)
    if not scans:
        return transposed(outputs, wrt, lambda vjps, cts: pullback(vjps, tangents, cts))

    # The graph is cut at the results of each scan, which count as inputs of what follows.
    stand_ins = {r: g.placeholder(r.dtype, r.shape) for scan in scans for r in g.results(scan)}
    cut, joined = dict(stand_ins), dict[Node, Node]()
    sources = dict(zip(g.rewrite([t for t in wrt if isinstance(t, Node)], done=cut), tangents))

    def with_tangents(nodes: Sequence[Node]) -> tuple[list[Node], dict[int, Node]]:
        pieces = g.rewrite(nodes, done=cut)
        found = _active_tangents(pieces, sources)
        values = g.rewrite([*pieces, *found.values()], done=joined)
        return values[: len(nodes)], dict(zip(found, values[len(nodes) :]))

    for scan in scans:
        args, given = with_tangents(scan.args)
        if scan.op is Op.CALL:
            values, found = calls.with_tangents(scan.site, args, given)
        else:
            given = {k - 1: tangent for k, tangent in given.items()}
            values, found = _with_tangents(scan.step, args[0], args[1:], given)
        own = [stand_ins[result] for result in g.results(scan)]
        joined.update(zip(own, values))
        sources |= {own[k]: tangent for k, tangent in found.items()}
    found = with_tangents(outputs)[1]
    return [found.get(k) or g.build(out.shape, g.ZERO) for k, out in enumerate(outputs)]


def _active_tangents(nodes: Sequence[Node], sources: Mapping[Node, Node]) -> dict[int, Node]:
    """By position, the tangents of those nodes that depend on a source."""
    order = g.walk(nodes)
    active, wrt = active_nodes(order, sources), [node for node in order if node in sources]
    wanted = {k: node for k, node in enumerate(nodes) if node in active}
    return dict(zip(wanted, pushforward([*wanted.values()], wrt, [sources[x] for x in wrt])))


def _with_tangents(
    step: g.Step, length: Node, operands: Sequence[Node], given: Mapping[int, Node]
) -> tuple[list[Node], dict[int, Node]]:
    """The results of a scan, and by position their tangents, given those of some operands."""
    count, moving = step.carries, step.carries + step.xs
    slots = [g.placeholder(slot.dtype, slot.shape) for slot in step.inputs]
    outputs = as_changes(slots[:count], g.replace(step.outputs, dict(zip(step.inputs, slots))))
    flags = active_inputs(step, [k in given for k in range(len(slots))], ())
    twins = {k: g.placeholder(g.REAL, slots[k].shape) for k, flag in enumerate(flags) if flag}
    found = _active_tangents(outputs, {slots[k]: twin for k, twin in twins.items()})

    def zeros(k: int) -> Node:
        return g.build(slots[k].shape, g.ZERO)

    def pairs(span: range) -> list[tuple[Node, Node]]:
        tangents = [(twins[k], given.get(k) or zeros(k)) for k in span if k in twins]
        return [(slots[k], operands[k]) for k in span] + tangents

    carried, stacked = [k for k in twins if k < count], [k for k in found if k >= count]
    nexts = [*outputs[:count], *(found.get(k) or zeros(k) for k in carried), *outputs[count:]]
    nexts = g.replace(
        [*nexts, *map(found.__getitem__, stacked)], dict(pairs(range(moving, len(slots))))
    )
    results = g.scan(length, pairs(range(count)), pairs(range(count, moving)), nexts, step.control)
    first, last = count + len(carried), len(results) - len(stacked)
    tangents = dict(zip([*carried, *stacked], [*results[count:first], *results[last:]]))
    return [*results[:count], *results[first:last]], tangents
