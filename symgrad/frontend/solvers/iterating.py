"""A `while` on nodes, with its carries by name, and the measures that solvers test them by."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op

State: TypeAlias = SimpleNamespace


def iterate(
    goes_on: Callable[[State], Node], step: Callable[[State], Mapping[str, Any]], /, **first: Any
) -> State:
    """The last state. A step gives the carries that it changes."""
    starts = {name: g.constant(value) for name, value in first.items()}
    slots = {name: g.placeholder(node.dtype, node.shape) for name, node in starts.items()}
    nexts = slots | {name: g.constant(new) for name, new in step(State(**slots)).items()}
    carries = list(zip(slots.values(), starts.values()))
    tests = [goes_on(State(**own)) for own in (starts, nexts)]
    return State(**dict(zip(slots, g.while_loop(tests[0], carries, tests[1], [*nexts.values()]))))


def either(condition: Node, yes: tuple[Any, ...], no: tuple[Any, ...]) -> list[Node]:
    return [g.select(condition, a, b) for a, b in zip(yes, no)]


def magnitude(x: Node) -> Node:
    return make("abs", x)


def largest(array: Node) -> Node:
    return make("maximum", g.reduce_all("max", magnitude(g.element(array))), 0)


def is_infinite(x: Node) -> Node:
    if x.op is Op.CONST:
        return g.boolean(math.isinf(x.value))
    return g.equal(g.stop(magnitude(x)), math.inf)  # An integral around this is to see no kink.


def is_finite(x: Node) -> Node:
    return magnitude(x) < math.inf


def finite(x: Node) -> Node:
    """0 in place of infinity and NaN."""
    return g.select(is_finite(x), x, g.ZERO)
