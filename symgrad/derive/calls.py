"""The adjoint of a call. A routine takes whole arrays, so a Jacobian's rows become a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.derive.terms import Contractor, Term, as_arrays, restricted, solution
from symgrad.graph import Node, Op

Maybe: TypeAlias = Sequence[Node | None]


def mapped(
    rule: Callable[[Maybe], Maybe], args: Maybe, leading: Sequence[Sequence[int]], shape: g.Shape
) -> Maybe:
    """The rule for each point of a shape. Each argument leads with the axes that are listed."""
    if not shape:
        return rule(args)
    rows = [
        g.placeholder(arg.dtype, arg.shape[1:]) if arg and 0 in own else arg
        for arg, own in zip(args, leading)
    ]
    inner = mapped(rule, rows, [[k - 1 for k in own if k] for own in leading], shape[1:])
    mapping = {row: arg for row, arg in zip(rows, args) if row and arg and row is not arg}
    wide = iter(g.batch([node for node in inner if node], mapping, shape[0]))
    return [node and next(wide) for node in inner]


def with_tangents(
    site: g.Site, args: Sequence[Node], given: Mapping[int, Node]
) -> tuple[list[Node], dict[int, Node]]:
    """The results of a call, and by position their tangents, given those of some arguments."""
    shape, operands = tuple(args[: site.rank]), args[site.rank :]

    def rule(both: Sequence[Any]) -> Maybe:
        return site.routine.pushforward(both[: len(operands)], both[len(operands) :])

    tangents = [given.get(k) for k in range(site.rank, len(args))]
    found = mapped(rule, [*operands, *tangents], site.leading * 2, shape)
    results = g.call(site.routine, operands, shape, site.leading)
    return results, {k: tangent for k, tangent in enumerate(found) if tangent}


def through_call(
    node: Node,
    adjoints: Sequence[Sequence[Term]],
    wanted: Sequence[bool],
    rows: Sequence[Node],
    contractor: Contractor,
) -> Iterator[tuple[Node, Term | None]]:
    site, results = node.site, g.results(node)
    shape, operands = node.args[: site.rank], node.args[site.rank :]
    points = g.axes(shape)

    # A row that every term ties to a batch axis needs no batch of its own: the blocks stay apart.
    solutions = [solution(term.pins)[1] for terms in adjoints for term in terms]
    tied = {
        row: point
        for point in points
        for row in rows
        if all(s.get(point) is row for s in solutions)
    }
    loose = [row for row in rows if row not in tied]
    cotangents, reached = [], g.FALSE
    for result, terms in zip(results, adjoints):
        own = g.axes(result.shape)
        untied = [term.substituted(tied) for term in terms]
        value, mask = as_arrays(untied, [*loose, *own])
        cotangents.append(value if terms else None)
        reached |= g.reduce("any", own[site.rank :], g.read(mask, [*loose, *own]))

    def rule(args: Sequence[Any]) -> Maybe:
        a, b = len(operands), len(operands) + len(results)
        found = site.routine.pullback(args[:a], args[a:b], args[b:], wanted[site.rank :])
        return [value if want else None for value, want in zip(found, wanted[site.rank :])]

    outer = range(len(loose), len(loose) + site.rank)
    leading: list[Sequence[int]] = [[outer[k] for k in own] for own in site.leading]
    leading += [outer] * len(results) + [range(outer.stop)] * len(results)
    whole = (*map(g.extent, loose), *shape)
    vjps = mapped(rule, [*operands, *results, *cotangents], leading, whole)
    pins = g.all_of([g.equal(row, point) for row, point in tied.items()])
    for operand, axes, back in zip(operands, site.leading, vjps):
        core = g.axes(operand.shape[len(axes) :], site.rank)
        entry = back and g.read(back, [*loose, *points, *core])
        if entry and site.routine.users_code:
            # Right here the mask tells `rewrite.laziness` where the user's rule is not needed.
            entry = g.select(reached, entry, g.ZERO)
        term = restricted(Term(entry), reached & pins) if entry else None
        unused = [p for k, p in enumerate(points) if k not in axes and p.op is Op.INDEX]
        if term and unused:
            term = contractor.summed(term, unused)
        if term:
            rename = dict(zip([*(points[k] for k in axes), *core], g.axes(operand.shape)))
            yield operand, term.substituted(rename)
