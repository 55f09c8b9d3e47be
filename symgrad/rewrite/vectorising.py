"""Moving work out of the steps of scans, which wait for each other, into arrays, which do not."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions.marks import is_rare
from symgrad.functions.table import FUNCTIONS
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, price
from symgrad.rewrite.changes import is_tiny
from symgrad.rewrite.scans import each_scan
from symgrad.rewrite.simplify import simplify
from symgrad.rewrite.unroll import SHORT_AXIS

#: The price from which a function is worth a pass through memory, and how many may take one.
_DEAR, _MOST_STORED = 24, 16
#: The numbers of a carry that may be recorded for that alone.
_MOST_RECORDED = 4
#: This many `while`s run side by side. It is a few vectors, so that their latencies overlap.
_LANES = 32


def vectorise_scans(roots: Sequence[Node]) -> list[Node]:
    new = each_scan(roots, _vectorised)
    return new if new == list(roots) else simplify(new)


def _vectorised(scan: Node) -> list[Node] | None:
    if scan.step.control not in (g.FORWARD, g.REVERSE) or not scan.step.xs:
        return None
    loop = g.opened(scan)
    if not loop.carries:
        return _side_by_side(loop)
    if results := _with_functions_behind(loop):
        return results
    new = _functions_ahead(loop)
    return None if new is loop else g.scan(*new)


def is_dear(node: Node) -> bool:
    return node.op in FUNCTIONS and price(node) >= _DEAR


def _is_opaque(node: Node) -> bool:
    return node.op in (Op.SCAN, Op.CALL, "user")


def _has_dear_body(node: Node) -> bool:
    """Whether it is a dear function, or an array or a sum of one."""
    is_own = lambda part: part is node or bool(part.free)
    return any(is_own(x) and is_dear(x) for x in g.walk([node], is_own))


def _functions_ahead(loop: g.OpenScan) -> g.OpenScan:
    """Functions of the `xs` alone are worked out beforehand, for all steps at once."""
    order = g.walk(loop.outputs)
    of_rows = g.dependents(order, [slot for slot, _ in loop.xs])
    opaque = [node for node in order if node.op in (Op.SCAN, Op.CALL) and node in of_rows]
    waiting = g.dependents(order, [*(slot for slot, _ in loop.carries), *opaque])
    found: list[Node] = []
    pending, seen = list(loop.outputs), set()
    while pending:
        node = pending.pop()
        if node in seen or node not in of_rows or node.op is Op.INPUT:
            continue
        seen.add(node)
        is_detour = node.op is Op.SELECT and any(map(is_rare, g.conjuncts(node.args[0])))
        if not (node in waiting or node.free) and (is_detour or _has_dear_body(node)):
            found.append(node)
        else:
            pending += node.args[2:] if is_detour else node.args
    sizes = [g.fixed(g.volume(node.shape)) for node in g.walk(found) if node in of_rows]
    stored = sum(g.fixed(g.volume(node.shape)) or 0 for node in found)
    if not found or any(n is None or n > _MOST_STORED for n in sizes) or stored > _MOST_STORED:
        return loop
    slots = [g.placeholder(node.dtype, node.shape) for node in found]
    xs = zip(slots, g.batch(found, dict(loop.xs), loop.length))
    return loop._replace(
        xs=[*loop.xs, *xs], outputs=g.replace(loop.outputs, dict(zip(found, slots)))
    )


def _with_functions_behind(loop: g.OpenScan) -> list[Node] | None:
    """Dear `ys` and terms of totals are worked out afterwards, from a record of the carries."""
    count, terms = len(loop.carries), dict(enumerate(loop.outputs))
    for k, (slot, _) in enumerate(loop.carries):
        total = terms.pop(k)
        if total.op is Op.ADD and slot in total.args:
            term = total.args[total.args[0] is slot]
            if slot not in g.walk([term, *loop.outputs[:k], *loop.outputs[k + 1 :]]):
                terms[k] = term
    needed = set(g.walk([out for k, out in enumerate(loop.outputs) if k not in terms]))
    varying = g.dependents(g.walk(loop.outputs), dict(loop.carries + loop.xs))
    terms = {
        k: terms[k]
        for k in sorted(terms)
        if any(is_dear(node) and node in varying for node in g.walk([terms[k]], done=needed))
    }
    used = varying.intersection(g.walk(list(terms.values())))
    recorded = [slot for slot, _ in loop.carries if slot in used]
    if (
        not terms
        or any(_is_opaque(node) or elements(node) > _MOST_STORED for node in used)
        or any(g.fixed(g.volume(node.shape)) is None for node in used)
        or sum(elements(x) for x in recorded if x not in loop.outputs[count:]) > _MOST_RECORDED
    ):
        return None
    staying = [k for k in range(len(loop.outputs)) if k not in terms]
    carries = [pair for k, pair in enumerate(loop.carries) if k not in terms]
    outputs = [*(loop.outputs[k] for k in staying), *recorded]
    results = g.scan(*_functions_ahead(loop._replace(carries=carries, outputs=outputs)))
    done, rows = dict(zip(staying, results)), [*loop.xs, *zip(recorded, results[len(staying) :])]
    for k, column in zip(terms, g.batch(list(terms.values()), dict(rows), loop.length)):
        if k < count:
            column = loop.carries[k][1] + g.reduce("sum", g.axes(column.shape), g.element(column))
        done[k] = column
    return [done[k] for k in range(len(loop.outputs))]


def _side_by_side(rows: g.OpenScan) -> list[Node] | None:
    """Small `while`s for each row: a block of rows takes its steps together."""
    own = g.dependents(g.walk(rows.outputs), dict(rows.xs))
    inner = list(filter(_is_opaque, own))
    if (
        not inner
        or not all(map(_is_small_while, inner))
        or not all(map(is_tiny, own))
        or sum(price(node) for loop in inner for node in g.walk(loop.step.outputs)) < _DEAR
        or (g.fixed(rows.length) or _LANES) < _LANES // 4
    ):
        return None
    lanes, blocks = g.integer(_LANES), (rows.length + _LANES - 1) // _LANES
    xs = {slot: g.placeholder(slot.dtype, (lanes, *slot.shape)) for slot, _ in rows.xs}
    outputs = g.batch(rows.outputs, xs, lanes, lockstep=True)

    def in_blocks(array: Node) -> Node:
        position = lambda k, j: g.imin(k * _LANES + j, rows.length - 1)
        shape = blocks, lanes, *array.shape[1:]
        return g.tabulate(shape, lambda k, j, *at: g.read(array, [position(k, j), *at]))

    ys = g.scan(blocks, [], [(xs[slot], in_blocks(array)) for slot, array in rows.xs], outputs)
    return [
        g.tabulate(
            [rows.length, *y.shape[2:]],
            lambda k, *at, y=y: g.read(y, [k // _LANES, k % _LANES, *at]),
        )
        for y in ys
    ]


def _is_small_while(node: Node) -> bool:
    if node.op is not Op.SCAN or not node.step.control.exits:
        return False
    parts = g.walk(node.step.outputs)
    lengths = [
        g.fixed(g.extent(i)) or _LANES for x in parts if x.op is Op.REDUCE for i in x.args[1:]
    ]
    return max(lengths, default=0) <= SHORT_AXIS and all(
        is_tiny(x) and not _is_opaque(x) for x in parts
    )
