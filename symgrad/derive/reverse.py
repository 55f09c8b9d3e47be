"""Reverse mode: vector-Jacobian products, in all or edge by edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad import graph as g
from symgrad.base.errors import DerivativeError
from symgrad.derive.checkpoints import with_checkpoints
from symgrad.derive.edges import Uses, edge_keys, named_apart
from symgrad.derive.sweep import Seeds, Sweep
from symgrad.derive.targets import Target, named_in, target_axes
from symgrad.derive.terms import Term, as_arrays
from symgrad.graph import Node


def axes_of(target: Target, outputs: Sequence[Node]) -> Sequence[Node]:
    """The indices of a target's adjoint."""
    if isinstance(target, Node):
        return target_axes(target)
    for node in g.walk(outputs):
        if (shape := named_in(node, target)) is not None:
            return g.axes(shape)
    raise DerivativeError(
        f"No value is named {target!r}. Name one with sg.name(value, {target!r})."
    )


def _seeds(outputs: Sequence[Node], cotangents: Sequence[Node], via: Sequence[Node]) -> Seeds:
    seeds: Seeds = [(out, [Term(g.to_real(g.element(ct)))]) for out, ct in zip(outputs, cotangents)]
    if via:
        # A path through all of them meets them in the order of the graph.
        place = {node: k for k, node in enumerate(g.walk(outputs))}
        for node in sorted(dict.fromkeys(via), key=lambda node: -place.get(node, -1)):
            seeds = [(node, Sweep([node]).run(seeds)[node])]
    return seeds


def pullback(
    outputs: Sequence[Node],
    cotangents: Sequence[Node],
    wrt: Sequence[Target],
    via: Sequence[Node] = (),
) -> list[Node]:
    """The cotangent of each target, along the paths that go through every node of `via`."""
    found = Sweep(wrt).run(_seeds(with_checkpoints(outputs), cotangents, via))
    return [as_arrays(found[target], axes_of(target, outputs))[0] for target in wrt]


def pullback_by_edge(
    outputs: Sequence[Node],
    cotangents: Sequence[Node],
    wrt: Sequence[Target],
    via: Sequence[Node] = (),
    names: Mapping[Node, str] | None = None,
) -> list[dict[str, Node]]:
    """For each target, its cotangent from each operation that consumes it.

    `names` gives the text for inputs in the keys of edges that have no name.
    """
    nodes, names = [target for target in wrt if isinstance(target, Node)], names or {}
    if any(node.op == "seldom" for node in g.walk_steps(outputs)):
        # Edges are those that the user wrote, without the copies in rare branches.
        old = [*outputs, *via, *nodes]
        new = dict(zip(old, g.transform(old, lambda n: g.ZERO if n.op == "seldom" else n)))
        outputs, via = ([new[node] for node in own] for own in (outputs, via))
        targets = [new[target] if isinstance(target, Node) else target for target in wrt]
        return pullback_by_edge(outputs, cotangents, targets, via, names)
    found: dict[Target, dict[str, Node]] = {}
    if nodes:
        found.update(zip(nodes, _by_edge(outputs, cotangents, nodes, via, names)))
    for label in [target for target in wrt if isinstance(target, str)]:
        labels: dict[str, str] = {}
        roots = named_apart([*outputs, *via], label, names, labels)
        own, through = roots[: len(outputs)], roots[len(outputs) :]
        found[label] = dict(zip(labels, pullback(own, cotangents, [*labels.values()], through)))
    return [found[target] for target in wrt]


def _by_edge(
    outputs: Sequence[Node],
    cotangents: Sequence[Node],
    wrt: Sequence[Node],
    via: Sequence[Node],
    names: Mapping[Node, str],
) -> list[dict[str, Node]]:
    seeds = list(_seeds(outputs, cotangents, via))
    sweep, order, direct = Sweep(wrt), g.walk(outputs), {node for node, _ in seeds}
    edges: dict[Node, dict[Node | None, list[Term]]] = {target: {} for target in wrt}
    sources: dict[Node, list[tuple[Node, Uses]]] = {}
    for target in wrt:
        uses = Uses(order, target, direct)
        for node in uses.passing:
            sources.setdefault(node, []).append((target, uses))

    def watch(consumer: Node, arg: Node, term: Term) -> None:
        for target, uses in sources.get(arg, ()):
            if consumer in uses.operation:
                read = uses.passing[arg]
                moved = sweep.contractor.transposed(term, read) if read else term
                own = edges[target].setdefault(uses.operation[consumer], [])
                own += [moved] if moved else []

    for node, terms in seeds:
        if node in edges:
            edges[node].setdefault(node if via else None, []).extend(terms)
    sweep.watch = watch
    sweep.run(seeds)
    return [
        {
            key: as_arrays(edges[target][consumer], target_axes(target))[0]
            for consumer, key in edge_keys(outputs, list(edges[target]), names).items()
        }
        for target in wrt
    ]
