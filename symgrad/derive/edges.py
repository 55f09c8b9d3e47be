"""What to call the edges that leave a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from symgrad import graph as g
from symgrad.derive.sweep import active_nodes
from symgrad.graph import Node


def edge_keys(
    outputs: Sequence[Node], consumers: Sequence[Node | None], names: Mapping[Node, str]
) -> dict[Node | None, str]:
    """A distinct key for each consumer, in the order of the graph. None is "is itself an output".

    It is the nearest name that all the consumer's paths go through and no other consumer's do.
    """
    order = g.walk(outputs)
    place = {node: k for k, node in enumerate(order)}
    operations = sorted(filter(None, consumers), key=lambda node: place.get(node, 0))
    active = active_nodes(order, operations)
    always: dict[Node, frozenset[Node]] = dict.fromkeys(outputs, frozenset())
    ever: dict[Node, frozenset[Node]] = dict(always)
    for node in reversed(order):
        if node not in active or node not in always:
            continue
        if node.op == "name":
            always[node], ever[node] = always[node] | {node}, ever[node] | {node}
        for arg in node.args:
            always[arg] = always.get(arg, always[node]) & always[node]
            ever[arg] = ever.get(arg, ever[node]) | ever[node]

    crossings = Counter(name for node in operations for name in ever.get(node, ()))
    taken = {node.attr for node in order if node.op == "name"}
    keys: dict[Node | None, str] = {}
    for consumer in [*operations, *[None] * (None in consumers)]:
        own = (
            [name for name in always.get(consumer, ()) if crossings[name] == 1] if consumer else []
        )
        if own:
            keys[consumer] = min(own, key=place.__getitem__).attr
            continue
        key = text = _short(consumer, names) if consumer else "output"
        copies = 1
        while key in taken:
            copies += 1
            key = f"{text} #{copies}"
        taken.add(key)
        keys[consumer] = key
    return keys


def _short(node: Node, names: Mapping[Node, str]) -> str:
    def text(part: Node, depth: int) -> str:
        if part in names or part.op == "name":
            return names.get(part, part.attr)
        if part.op == "build":
            return text(part.args[0], depth)
        if part.op == "read" and part.args[1:] == g.axes(part.args[0].shape):
            return text(part.args[0], depth)
        if part.op in ("scan", "call"):
            return getattr(part.attr, "name", "scan")
        if depth == 0 and part.args and part.op not in ("input", "index"):
            return "..."
        return g.node_text(part, lambda arg: text(arg, max(depth - 1, 0)))

    whole = text(node, 3)
    return whole[1:-1] if node.op in ("add", "mul", "div") else whole
