"""Indices and masks that bound data alone decide, such as `floor(at / h).astype(int)`.

They are computed once, and come into the other programs as inputs. So the pattern and the kernel
that fills it see the same ones, however each would have rounded the reals behind them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.derive.sparse.structure import Structure
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess, points

#: They depend on how a kernel computes, or mark a branch that it must go on seeing.
_OF_THE_KERNEL = {"detour", "seldom", "haste", "order", "derived", "is_single", "user"}
#: Reals that jump where an index does, and must do so at the same place.
_JUMPS = {"floor", "ceil", "trunc", "rint", "fmod"}


class Decided(NamedTuple):
    roots: tuple[Node, ...]
    #: Those that need no unknown, at which reals turn into indices and masks.
    nodes: tuple[Node, ...]


def decided(roots: Sequence[Node], unknown: Collection[Node], most: int) -> Decided:
    """A node with more than `most` elements is left out, since it would have to be stored."""
    order = g.walk(roots)
    varying = g.dependents(order, [*unknown, *filter(_must_stay, order)])
    roots = _with_scans_split(roots, order, varying, most)
    return Decided(tuple(roots), _borders(g.walk(roots), varying, most))


def _with_scans_split(
    roots: Sequence[Node], among: Iterable[Node], varying: set[Node], most: int
) -> Sequence[Node]:
    """`varying` gains the new nodes that vary."""
    scans = {n for n in among if n.op is Op.SCAN and n in varying and not n.step.control.is_dynamic}

    def rule(node: Node, new: Node) -> Node:
        new = _split(new, varying, most) if node in scans else new
        varying.update([new] if node in varying else ())
        return new

    if scans:
        roots = g.rewrite(roots, rule)
        varying.update(g.dependents(g.walk(roots), varying))
    return roots


def _borders(order: Sequence[Node], varying: Container[Node], most: int) -> tuple[Node, ...]:
    structure = Structure()

    def is_border(node: Node) -> bool:
        if node.op in (Op.RESULT, Op.INPUT):
            return not structure.is_structural(node)
        return any(arg.dtype == g.REAL for arg in node.args)

    found = [
        node
        for node in order
        if node.dtype in (g.INT, g.BOOL) and node not in varying and is_border(node)
        if points(node.free) <= most
    ]
    return (*found, *jumps_behind(found))


def _split(node: Node, outside: set[Node], most: int) -> Node:
    """The scan, taking as `xs` what a scan of its known carries and `xs` alone can decide."""
    length, carries, xs, outputs, control = g.opened(node)
    order, slots = g.walk(outputs), [slot for slot, _ in carries + xs]
    unknown = {slot for slot, value in carries + xs if value in outside}
    unknown.update(n for n in order if n in outside or _must_stay(n))
    varying = g.dependents(order, unknown, zip(slots[: len(carries)], outputs))
    each = most // max(guess(length), 1)
    before, outputs = (
        outputs,
        [*_with_scans_split(outputs, g.dependents(order, slots), varying, most)],
    )
    moving = g.dependents(g.walk(outputs), slots)
    order = g.walk(outputs, lambda n: n in moving or bool(n.free))
    inside = [n for n in order if (n in moving or n.free) and n not in slots]
    stand_ins, arrays = as_inputs(
        [n for n in _borders(inside, varying, each) if n in moving], lambda _: object()
    )
    # What no step changes is computed before the first.
    still = [n for n in _borders(inside, varying, most) if n.free and n not in moving]
    stand_ins |= {n: g.stored(n) for n in still}
    if not stand_ins and outputs == before:
        return node
    kept = [k for k, (slot, _) in enumerate(carries) if slot not in varying]
    rows = g.scan(
        length,
        [carries[k] for k in kept],
        [pair for pair in xs if pair[0] not in varying],
        [*(outputs[k] for k in kept), *arrays.values()],
        control,
    )[len(kept) :]
    outputs = g.rewrite(outputs, done=stand_ins)
    return g.scan(length, carries, [*xs, *zip(arrays, rows)], outputs, control)[0].args[0]


def jumps_behind(roots: Iterable[Node]) -> list[Node]:
    order = g.walk(roots)
    stacked = [r for n in order if n.op is Op.SCAN for r in g.results(n) if r.dtype == g.REAL]
    return [node for node in order if node.op in _JUMPS] + stacked


def _must_stay(node: Node) -> bool:
    if node.op is Op.SCAN:
        return any(map(_must_stay, g.walk(node.step.outputs)))
    return node.op in _OF_THE_KERNEL or (node.op is Op.CALL and bool(node.site.routine.users_code))


def as_inputs(
    nodes: Sequence[Node], identity: Callable[[int], Hashable]
) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """What stands for each node, and the formula of each of those new inputs."""
    inputs: dict[Node, Node] = {}
    stand_ins = {}
    for node in nodes:
        indices = g.by_number(node.free)
        array = g.array_over(indices, node) if indices else node
        own = inputs.setdefault(array, g.variable(identity(len(inputs)), node.dtype, array.shape))
        stand_ins[node] = g.read(own, indices) if indices else own
    return stand_ins, {own: array for array, own in inputs.items()}
