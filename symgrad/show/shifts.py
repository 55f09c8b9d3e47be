"""The maxima that are subtracted under `exp` against overflow, left out wherever they cancel.

That they do is tested at high precision, which serves for a user's own softmax too.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.show.precise import Point, as_variables, is_inexact
from symgrad.show.scalars import Expansion, TooLargeError, fixed_shape


def without_shifts(roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    shifts = _shifts(roots)
    for chosen in [shifts, *([[shift] for shift in shifts[::-1]] if 1 < len(shifts) <= 8 else [])]:
        if chosen and _agree(*_traced(roots, chosen), candidate := _with_zero(roots, chosen)):
            roots = candidate
            if chosen is shifts:
                break
    return roots


def with_zero_shifts(roots: Sequence[Node]) -> list[Node]:
    """Whether or not they cancel."""
    return _with_zero(roots, _shifts(roots))


def _shifts(roots: Sequence[Node]) -> list[Node]:
    found: dict[Node, None] = {}
    passes = (Op.ADD, *g.PRODUCT_OPS, Op.READ, Op.BUILD, Op.NAME, Op.REQUIRE, "rounded", "gap")
    exponents = [node.args[0] for node in g.walk_steps(roots) if node.op == "exp"]
    for node in g.walk(exponents, lambda node: node.op in passes and node.dtype == g.REAL):
        if node.op is Op.REDUCE and node.kind == "max":
            found[node] = None
        elif node.op is Op.STOP:
            inside = g.walk([node], lambda n: n.op in (*passes, Op.STOP, Op.SELECT))
            if any(n.op == "maximum" or (n.op is Op.REDUCE and n.kind == "max") for n in inside):
                found[node] = None
    return list(found)


def _with_zero(roots: Sequence[Node], shifts: Sequence[Node]) -> list[Node]:
    marks = {shift: g.placeholder(g.REAL, ()) for shift in shifts}
    every = set(marks.values())

    def unselected(node: Node) -> Node:
        # The slope of a maximum goes to the terms that are not below it. Here it goes to none.
        if node.op is Op.LT and node.args[1] in every and node.args[0].op is not Op.CONST:
            return g.TRUE
        return node

    marked = g.transform(g.rewrite(roots, marks.get, steps=True), unselected)
    return g.transform(marked, lambda node: g.ZERO if node in every else node)


def _traced(roots: Sequence[Node], shifts: Sequence[Node]) -> tuple[list[Node], set[int]]:
    """The roots with a number for a name on each scalar that the shifts reach, and the numbers."""
    order = g.walk_steps(roots)
    reached = g.dependents(order, shifts)
    scalars = [n for n in order if n in reached and n.dtype == g.REAL and not n.shape]
    numbers = {node: k for k, node in enumerate(scalars) if node not in shifts}

    def traced(old: Node, new: Node) -> Node:
        return g.intern(Op.NAME, (new,), numbers[old], g.REAL) if old in numbers else new

    return g.rewrite(roots, traced, steps=True), set(numbers.values())


def _agree(these: Sequence[Node], untried: set[int], those: Sequence[Node]) -> bool:
    """At a few small points. They say nothing of a numbered scalar that has no effect at any."""
    sizes = {size: g.integer(3) for size in g.sizes_in([*these, *those])}
    both = g.replace([*these, *those], sizes)
    inputs = [node for node in g.walk(both) if node.op is Op.INPUT]
    if sum([g.volume(node.shape).literal for node in inputs]) > 100_000:
        return False
    generator = random.Random(0)
    variables = dict(zip(inputs, as_variables(inputs)))
    for node, array in variables.items():
        if node.dtype != g.REAL:
            for place in np.ndindex(array.shape):
                array[place] = g.convert(generator.randrange(2), node.dtype)

    def keep_numbers(node: Node, value: Node, _: object) -> Node:
        is_numbered = node.op is Op.NAME and type(node.label) is int
        return g.rebuild(node, [value]) if is_numbered else value

    expansion, pairs = Expansion(300_000, inputs=variables, visit=keep_numbers), []
    try:
        for a, b in zip(both, both[len(these) :]):
            count = g.volume(a.shape).literal
            for flat in sorted({0, *generator.sample(range(count), min(count, 40))} - {count}):
                at = [int(i) for i in np.unravel_index(flat, fixed_shape(a))]
                pairs.append((expansion.entry(a, at), expansion.entry(b, at)))
    except TooLargeError:
        return False
    scalars = g.walk([scalar for pair in pairs for scalar in pair])
    if any(map(is_inexact, scalars)):
        return False
    compared = set()
    for low, high in ((0.1, 1), (-2, 2), (-300, 300)):
        numbers = {node: generator.uniform(low, high) for node in scalars if node.op is Op.INPUT}
        point = Point(numbers, bits=200)
        for pair in pairs:
            a, b = map(point.value, pair)
            if a - a == 0:
                compared.add(pair)
                if not abs(a - b) <= 1e-40 * (1 + abs(a)):
                    return False
        untried = untried - _names_in_effect(point, [a for a, _ in pairs])
    return len(compared) == len(set(pairs)) and not untried


def _names_in_effect(point: Point, scalars: Sequence[Node]) -> set[int]:
    seen, stack = set(), list(scalars)
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if node.op is Op.SELECT:
            stack += node.args[0], node.args[1 if point.value(node.args[0]) else 2]
        elif node.op in ("maximum", "minimum"):
            stack += [arg for arg in node.args if point.value(arg) == point.value(node)]
        else:
            stack += node.args
    return {node.label for node in seen if node.op is Op.NAME}
