"""Running each loop once, and only the part of it that is used."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.rewrite.inline import inline_arrays

#: A copy of so many numbers stays in the first cache.
_FEW_COPIED = 1024


def merge_scans(roots: Sequence[Node]) -> list[Node]:
    """Make one of scans that differ only in their `ys`, as a value and its derivative's do."""

    def family(scan: Node) -> Any:
        step = scan.step
        return scan.args, dataclasses.replace(step, outputs=step.outputs[: step.carries])

    order = g.walk(roots)
    while same := _watched_twice(order):
        order = g.walk(roots := g.rewrite(roots, done=same))
    rows: dict[Any, dict[Node, None]] = {}
    for node in order:
        if node.op is Op.SCAN:
            ys = node.step.outputs[node.step.carries :]
            rows.setdefault(family(node), {}).update(dict.fromkeys(ys))

    def merged(scan: Node, args: list[Node]) -> list[Node]:
        step, ys = scan.step, list(rows[family(scan)])
        whole = dataclasses.replace(step, outputs=(*step.outputs[: step.carries], *ys))
        results = g.scan_of(whole, args[0], args[1:])
        own = [results[step.carries + ys.index(y)] for y in step.outputs[step.carries :]]
        return [*results[: step.carries], *own]

    return _with_scans(roots, order, merged) if rows else list(roots)


def _watched_twice(order: Sequence[Node]) -> dict[Node, Node]:
    """A `while` has no `ys`, so what watches its steps is a copy with one more flag. This maps the
    results of one such loop to those of its copy."""
    whiles = [node for node in order if node.op is Op.SCAN and node.step.control.exits]
    counts = {node.step.carries for node in whiles}
    for copy in whiles:
        if copy.step.carries - 1 not in counts or copy.step.outputs[-1].dtype != g.BOOL:
            continue
        loop = g.opened(copy)
        bare = loop._replace(carries=loop.carries[:-1], outputs=loop.outputs[:-1])
        if loop.carries[-1][0] in g.walk(bare.outputs):
            continue
        wanted, inside = g.scan(*bare), set(g.walk([copy]))
        for node in whiles:
            is_like = node.step.carries == len(wanted) and node not in inside
            if is_like and g.scan(*g.opened(node)) == wanted:
                return dict(zip(g.results(node), g.results(copy)))
    return {}


def _with_scans(
    roots: Sequence[Node], order: Sequence[Node], results_of: Callable[[Node, list[Node]], Any]
) -> list[Node]:
    done: dict[Node, Any] = {}
    for node in order:
        args = [done.get(arg, arg) for arg in node.args]
        if node.op is Op.SCAN:
            done[node] = results_of(node, args)
        elif node.op is Op.RESULT and node.args[0].op is Op.SCAN:
            done[node] = args[0][node.number]
        else:
            done[node] = g.rebuild(node, args)
    return [done[root] for root in roots]


def prune_scans(roots: Sequence[Node]) -> list[Node]:
    """Drop the carries, `ys` and operands that no root depends on."""
    order = g.walk(roots)
    if not any(node.op is Op.SCAN for node in order):
        return list(roots)
    live = set(roots)
    plans: dict[Node, tuple[g.Step, list[int], list[int]]] = {}
    for node in reversed(order):
        if node in live and node.op is Op.SCAN:
            used = [k for k, result in enumerate(g.results(node)) if result in live]
            plans[node] = _pruned(node.step, used)
            live.update([node.args[0], *(node.args[1 + k] for k in plans[node][1])])
        elif node in live:
            live.update(node.args)

    def pruned(scan: Node, args: list[Node]) -> dict[int, Node]:
        step, inputs, outputs = plans[scan]
        return dict(zip(outputs, g.scan_of(step, args[0], [args[1 + k] for k in inputs])))

    return _with_scans(roots, [node for node in order if node in live], pruned)


def _pruned(step: g.Step, used: Sequence[int]) -> tuple[g.Step, list[int], list[int]]:
    """The smaller step, and the positions of the inputs and outputs that it keeps."""
    outputs = sorted({*used, *range(step.control.own_carries)})
    while True:
        formulas = prune_scans(merge_scans([step.outputs[k] for k in outputs]))
        reached = set(g.walk(formulas))
        carries = [k for k in range(step.carries) if k in outputs or step.inputs[k] in reached]
        if set(carries) <= set(outputs):
            break
        outputs = sorted({*outputs, *carries})
    inputs = carries + [k for k, x in enumerate(step.inputs) if k >= step.carries and x in reached]
    old = [step.inputs[k] for k in inputs]
    new = tuple([g.variable(k, x.dtype, x.shape) for k, x in enumerate(old)])
    xs = sum(step.carries <= k < step.carries + step.xs for k in inputs)
    formulas = g.replace(formulas, dict(zip(old, new)))
    return g.Step(new, tuple(formulas), len(carries), xs, step.control), inputs, outputs


def each_scan(roots: Sequence[Node], change: Callable[[Node], list[Node] | None]) -> list[Node]:
    """The roots with what `change` gives for the results of a scan. Inner scans come first."""
    if all(node.op is not Op.SCAN for node in g.walk(roots)):
        return list(roots)
    changed = functools.cache(change)

    def rule(_: Node, node: Node) -> Node | None:
        is_result = node.op is Op.RESULT and node.args[0].op is Op.SCAN
        return results[node.number] if is_result and (results := changed(node.args[0])) else None

    return g.rewrite(roots, rule, steps=True)


def read_in_place(roots: Sequence[Node]) -> list[Node]:
    """A step reads the `xs` that are views, or mere numbers, by its counter. They are not made."""
    return each_scan(roots, _counting)


def _is_virtual(rows: Node) -> bool:
    if rows.op is not Op.BUILD:
        return False
    body = rows.args[0]
    if body.op is not Op.READ:
        return body.plain or not body.free
    is_large = (g.fixed(g.volume(rows.shape)) or _FEW_COPIED + 1) > _FEW_COPIED
    return is_large and all(at.plain for at in body.args[1:])


def _counting(scan: Node) -> list[Node] | None:
    step, count = scan.step, scan.step.carries
    if step.control.is_dynamic or count == step.control.own_carries:
        return None
    if not any(map(_is_virtual, scan.args[1 + count :][: step.xs])):
        return None
    loop, counter = g.opened(scan), g.placeholder(g.INT, ())
    # It is clipped, so that reads at it are proved to need no mask.
    last = loop.length - 1
    at = last - g.pos(last - g.pos(counter)) if last.op is Op.CONST else g.pos(counter)
    rows = {
        x: g.tabulate(x.shape, lambda *rest, xs=xs: g.peek(g.read(xs, [at, *rest])))
        for x, xs in loop.xs
        if _is_virtual(xs)
    }
    outputs = inline_arrays(g.replace(loop.outputs, rows), set(rows.values()))
    outputs.insert(count, counter + (-1 if step.reverse else 1))
    carries = [*loop.carries, (counter, last if step.reverse else g.integer(0))]
    xs = [pair for pair in loop.xs if pair[0] not in rows]
    results = g.scan(loop.length, carries, xs, outputs, loop.control)
    return [*results[:count], *results[count + 1 :]]
