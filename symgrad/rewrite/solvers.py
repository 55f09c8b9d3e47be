"""Calls of the routines that are loops of the graph, such as the solver of a differential equation.

They stay calls while derivatives may be taken. Then a solve of the equation alone gives way
to one with its sensitivities, if there is one, and each call that is left becomes its loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.laziness import lazily
from symgrad.rewrite.simplify import without_limits


def is_solve(node: Node) -> bool:
    return node.op is Op.CALL and node.site.routine.is_loops


def has_solver(roots: Sequence[Node]) -> bool:
    return any(map(is_solve, g.walk_steps(roots)))


def join_points(roots: Sequence[Node]) -> list[Node]:
    """One solve for calls that differ only in their points, as `y(1) + y(2)` does."""
    order = g.walk(roots)
    groups: dict[tuple[object, ...], list[Node]] = {}
    for call in filter(is_solve, order):
        if call.site.routine.takes_any_points and not call.site.rank:
            groups.setdefault((call.site, *call.args[1:]), []).append(call)
    for calls in groups.values():
        later = g.dependents(order, calls)
        calls = [call for call in calls if call.args[0] not in later]
        if len(calls) < 2:
            continue
        lengths = [call.args[0].shape[0] for call in calls]
        *starts, count = itertools.accumulate([g.integer(0), *lengths])
        [k] = g.axes([count])
        point = g.read(calls[0].args[0], [k])
        for call, start in zip(calls[1:], starts[1:]):
            point = g.select(k < start, point, g.read(call.args[0], [k - start]))
        whole = g.call(calls[0].site.routine, [g.build([count], point), *calls[0].args[1:]])
        parts = {
            old: g.build(
                old.shape,
                g.read(new, [i + start * (not j) for j, i in enumerate(g.axes(old.shape))]),
            )
            for call, start in zip(calls, starts)
            for old, new in zip(g.results(call), whole)
        }
        return join_points(g.replace(roots, parts))
    return list(roots)


def share_solves(roots: Sequence[Node]) -> list[Node]:
    if not has_solver(roots):
        return list(roots)
    roots = g.rewrite(roots, steps=share_solves)
    while pair := _included(list(filter(is_solve, g.walk(roots)))):
        roots = g.replace(roots, dict(zip(*map(g.results, pair))))
    return list(roots)


def _included(calls: Sequence[Node]) -> tuple[Node, Node] | None:
    """A call, and another that has all its results and needs none of them."""
    for large in calls:
        routine = large.site.routine
        while routine := routine.includes:  # type: ignore[assignment]
            for small in calls:
                own, count = small.site, len(small.site.leading)
                if (
                    (own.rank, own.leading) == (large.site.rank, large.site.leading[:count])
                    and small.args == large.args[: len(small.args)]
                    and own.routine == routine
                    and small not in g.walk([large])
                ):
                    return small, large
    return None


def _batched(roots: Sequence[Node]) -> list[Node]:
    """One call, and so one copy of its loops, for those that differ only in their operands."""
    order = g.walk(roots)
    groups: dict[tuple[object, ...], list[Node]] = {}
    for call in filter(is_solve, order):
        if not call.site.rank:
            # An integer may be a size.
            types = [x if x.dtype == g.INT else (x.dtype, x.shape) for x in call.args]
            groups.setdefault((call.site, *types), []).append(call)
    for calls in groups.values():
        later = g.dependents(order, calls)
        calls = [call for call in calls if later.isdisjoint(call.args)]
        if len(calls) > 1:
            columns = list(zip(*[call.args for call in calls]))
            leading = [(0,) * (len({*own}) > 1) for own in columns]
            operands = [g.stack(own) if axes else own[0] for own, axes in zip(columns, leading)]
            whole = g.call(calls[0].site.routine, operands, g.as_shape([len(calls)]), leading)
            rows = {
                old: g.row(new, k)
                for k, call in enumerate(calls)
                for old, new in zip(g.results(call), whole)
            }
            return _batched(g.replace(roots, rows))
    return list(roots)


def write_out_solves(roots: Sequence[Node]) -> list[Node]:
    if not has_solver(roots):
        return list(roots)
    found: dict[Node, Sequence[Node]] = {}

    def rule(node: Node) -> Node:
        if node.op is not Op.RESULT or not is_solve(call := node.args[0]):
            return node
        if call not in found:
            site = call.site
            found[call] = _at(
                site.routine, call.args[site.rank :], site.leading, call.args[: site.rank]
            )
        return found[call][node.number]

    return g.transform(_batched(g.rewrite(roots, steps=_batched)), rule)


def closed_loops(loops: Sequence[Node], formulas: Sequence[Node]) -> list[Node]:
    """A routine's loops after the passes that any loop or solve in its own formulas needs."""
    if all(node.op not in (Op.SCAN, Op.CALL) for node in g.walk(formulas)):
        return list(loops)
    return write_out_solves(lazily(share_solves(without_limits(loops))))


def _at(
    routine: g.Routine, operands: Sequence[Node], leading: Sequence[Sequence[int]], batch: g.Shape
) -> Sequence[Node]:
    """One point of the batch after another, since each takes its own steps."""
    if not batch:
        return routine.as_loops(operands)
    rows = [
        g.placeholder(x.dtype, x.shape[1:]) if 0 in own else x for x, own in zip(operands, leading)
    ]
    results = _at(routine, rows, [[k - 1 for k in own if k] for own in leading], batch[1:])
    return g.scan(
        batch[0], [], [(row, x) for row, x in zip(rows, operands) if row is not x], results
    )
