"""A `while` on nodes, with its carries by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node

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


def over(kind: str, scalar: Node) -> Node:
    """The reduction over all its indices."""
    return g.reduce(kind, g.by_number(scalar.free), scalar)


def magnitude(x: Node) -> Node:
    return make("abs", x)


def largest(array: Node) -> Node:
    return make("maximum", over("max", magnitude(g.element(array))), 0)
