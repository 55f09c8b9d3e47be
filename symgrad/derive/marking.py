"""What a derivative leaves in the graph about itself: by what it is, and of which order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symgrad import graph as g
from symgrad.derive.sweep import active_nodes
from symgrad.derive.targets import Target
from symgrad.functions.table import apply
from symgrad.graph import Node, Op


class Marker:
    """For the derivatives of these outputs, which may be derivatives themselves."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = outputs
        inner = [node for node in g.walk(outputs) if node.op == "derived"]
        self.order = 1 + max([int(node.args[1].value) for node in inner], default=0)
        self.inherited = [probe for node in inner for probe in node.args[2:] if not probe.free]

    def __call__(self, result: Node, wrt: Iterable[Target]) -> Node:
        body = g.element(result)
        if body.plain:
            return result
        # A name inside a scan can depend on anything that the outputs do.
        nodes = [n for base in wrt for n in ([base] if isinstance(base, Node) else self.outputs)]
        probes = sorted({*self.inherited, *map(_probe, nodes)}, key=lambda node: node.key)
        return g.build(result.shape, apply("derived", body, self.order, *probes))


def _probe(node: Node) -> Node:
    """A scalar that depends on all of the node, whatever is put in its place."""
    body = g.to_real(g.element(node))
    return g.reduce_all("sum", body)


def with_order_raised(roots: Sequence[Node], wrt: Sequence[Target], by: int) -> list[Node]:
    """The roots, once their `order` nodes count that many more derivatives by these targets."""
    if all(node.op != "order" for node in g.walk_steps(roots)):
        return list(roots)
    active = active_nodes(g.walk(roots), wrt)

    def rule(node: Node, new: Node) -> Node:
        if node in active and node.op == "order":
            return apply("order", new.args[0] + by, new.args[1])
        if node not in active or node.op is not Op.SCAN:
            return new
        step = node.step
        varying = [x for x, arg in zip(step.inputs, node.args[1:]) if arg in active]
        varying += step.inputs[: step.carries]
        named = [n for n in g.walk(step.outputs) if n.op is Op.NAME and n.label in wrt]
        inner: list[Target] = [*varying, *named, *(x for x in wrt if isinstance(x, str))]
        return g.in_step(new, lambda nodes: with_order_raised(nodes, inner, by))

    return g.rewrite(roots, rule)
