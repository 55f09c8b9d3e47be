"""The sizes at which to check a Function: small ones, and those at which its formula changes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.program.checking.floats import evaluate, margins
from symgrad.program.definition import Definition, first_of

#: Two blocks of vector lanes and a tail.
LONG = 19
_CORNERS, _MOST_CHANGES = 8, 12
_UNKNOWN = (Op.INPUT, Op.READ, Op.REDUCE, Op.RESULT, Op.REQUIRE)


def size_choices(definition: Definition, long: bool) -> Iterator[dict[Node, Node]]:
    """Ever larger sizes, which differ from each other, and at which no axis is trivial."""
    program = definition.program
    names = g.sizes_in(program.inputs)
    # The rows of a data matrix get the largest.
    names.sort(key=lambda size: -sum([size in node.shape[:1] for node in program.inputs]))
    kept = []
    for start in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128) if names else (0,):
        for offsets in ([1, 0, 0], [0], [0, 1, 2]) if len(names) > 1 else ([int(start == 2)],):
            values = [start + offset for offset, _ in zip(itertools.cycle(offsets), names)]
            values[:1] = [n + LONG - 3 for n in values[:1]] if long else values[:1]
            sizes = dict(zip(names, map(g.integer, values)))
            if fits(definition, sizes, 2):
                yield sizes
            elif fits(definition, sizes):
                kept.append(sizes)
    yield from kept


def fits(definition: Definition, sizes: Mapping[Node, Node], shortest: int = 0) -> bool:
    """Whether the Function accepts the sizes, with no axis or loop shorter than that."""
    program = definition.program
    order = g.walk_steps([*program.inputs, *definition.original.outputs])
    lengths = [g.extent(node) for node in order if node.op is Op.INDEX]
    lengths += [length for node in order for length in node.shape]
    lengths = [length for length in dict.fromkeys(lengths) if length.op is not Op.CONST]
    lengths = [n for n in lengths if not any(map(g.is_dynamic_size, g.walk([n])))]
    found = [g.fixed(n) or 0 for n in g.replace(lengths, sizes)]
    failed = g.replace([check.failed for check in program.checks], sizes)
    return min(found, default=shortest) >= shortest and g.TRUE not in failed


def work(roots: Sequence[Node], sizes: Mapping[Node, Node]) -> int:
    """Roughly the turns of the largest loop nest. A call is taken to be as slow as LAPACK."""
    most = 1
    for node in g.walk(roots):
        own = [*map(g.extent, node.free), *node.shape]
        if node.op in (Op.SCAN, Op.CALL):
            own = [_turns(node)] if node.op is Op.SCAN else [*node.args[-1].shape[-1:]] * 3
        turns = math.prod([g.fixed(n) or 1 for n in g.replace(own, sizes)])
        most = max(most, turns * (work(node.step.outputs, sizes) if node.op is Op.SCAN else 1))
    return most


def _turns(scan: Node) -> Node:
    return g.integer(LONG) if scan.step.control.is_dynamic else scan.args[0]


def past_bounds(
    definition: Definition, claims: Sequence[Node], small: Mapping[Node, Node]
) -> list[dict[Node, Node]]:
    """Sizes on both sides of each bound and modulus, such as 100 and 101 for `v[:100]`."""
    roots = [*definition.program.outputs, *first_of(definition).original.outputs, *claims]
    order = g.walk_steps(g.transform(roots, _inlined))
    found, last = [], dict(small)
    for size in small:
        for n in _changes(order, {size}, small):
            last[size] = g.integer(max(n, small[size].literal))
            # Some sizes can only grow together.
            choices = [{**small, size: g.integer(n)}, dict.fromkeys(small, g.integer(n))]
            fitting = [sizes for sizes in choices if fits(definition, sizes, int(n < 3))]
            found += [sizes for sizes in fitting[:1] if sizes != small and sizes not in found]
    # Others matter only together, as in `a[40:, 60:]`.
    together = _changes(order, set(small), small) if len(small) > 1 else []
    for sizes in [last, *[dict.fromkeys(small, g.integer(n)) for n in together[-1:] if n > 3]]:
        found += [sizes] * (sizes != small and sizes not in found and fits(definition, sizes))
    return sorted(found, key=lambda sizes: sum([n.literal for n in sizes.values()]))


def _inlined(node: Node) -> Node:
    """An array of indices alone, such as a time axis, is written out where it is read."""
    is_built = node.op is Op.READ and node.args[0].op is Op.BUILD
    return g.peek(node) if is_built and node.args[0].args[0].plain else node


def _changes(order: Sequence[Node], growing: set[Node], small: Mapping[Node, Node]) -> list[int]:
    """The sizes around those at which a branch is first taken at either end of a loop."""
    # A count or a loop's own counter may get as large as the size.
    steps = [node.step for node in order if node.op is Op.SCAN]
    counters = {slot for step in steps for slot in step.inputs[: step.carries]}
    counters |= {node for node in order if node.op is Op.REDUCE and node.kind == "sum"}
    counters = {node for node in counters if node.dtype == g.INT and not node.shape}
    known: dict[Node, None] = {}
    for node in order:
        is_scalar = not node.shape and node.dtype != g.TUPLE and node.op is not Op.SIZE
        is_formula = is_scalar and node.op not in _UNKNOWN
        if node in small or node in counters or (is_formula and known.keys() >= set(node.args)):
            known[node] = None
    generator = random.Random(0)
    corners = [[1, 0, *generator.choices([0, 1], k=_CORNERS - 2)] for _ in known]

    def signs(n: np.ndarray) -> np.ndarray:
        values: dict[Node, Any] = {size: np.float64(own.literal) for size, own in small.items()}
        values |= dict.fromkeys([*growing, *counters], n[:, None])
        for node, corner in zip(known, corners):
            if node.op is Op.INDEX:
                values[node] = np.maximum(values[node.args[0]] - 1, 0) * np.array(corner)
            evaluate([node], values)
        each = [margins(node, values) for node in known if node not in counters and node.args]
        shape = len(n), _CORNERS
        return np.array([np.broadcast_to(m > 0, shape) for m in itertools.chain([0], *each)])

    def changes(n: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.diff(signs(n), axis=1).any((0, 2)))

    found, spans = list[int](), [2.0 ** np.arange(41)]
    while spans and len(found) < _MOST_CHANGES:
        n = spans.pop()
        pairs = [(n[j], n[j + 1]) for j in changes(n)]
        found += [int(high) for low, high in pairs if high - low == 1]
        wide = [pair for pair in pairs[::-1] if pair[1] - pair[0] > 1]
        spans += [np.unique(np.linspace(*pair, 65).round()) for pair in wide]
    return sorted({n + step for n in found for step in (-1, 0, 1)})
