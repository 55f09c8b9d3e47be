"""Rebuilding a graph from the leaves up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from symgrad.graph.node import TUPLE, Node, intern, rebuild, walk


def replace(roots: Sequence[Node], mapping: Mapping[Node, Node]) -> list[Node]:
    """The roots with closed nodes (inputs, sizes, named values) replaced, all at once."""
    sizes = {old: new for old, new in mapping.items() if old.op == "size"}
    done = dict(mapping)
    for node in walk(roots, done=mapping):
        new = rebuild(node, [done[arg] for arg in node.args])
        done[node] = in_step(new, lambda nodes: replace(nodes, sizes)) if sizes else new
    return [done[root] for root in roots]


def transform(
    roots: Sequence[Node], rule: Callable[[Node], Node], in_steps: bool = True
) -> list[Node]:
    """The roots with `rule` applied to each node, after its arguments, in steps of scans too.

    Lowering comes to each step by itself, so its passes leave them alone with `in_steps=False`.
    """
    done: dict[Node, Node] = {}
    for node in walk(roots):
        new = rebuild(node, [done[arg] for arg in node.args])
        done[node] = rule(in_step(new, lambda nodes: transform(nodes, rule)) if in_steps else new)
    return [done[root] for root in roots]


def in_step(node: Node, change: Callable[[Sequence[Node]], Sequence[Node]]) -> Node:
    """A scan with `change` applied to its step's inputs and outputs; any other node as it is."""
    if node.op != "scan":
        return node
    step, count = node.attr, len(node.attr.inputs)
    new = tuple(change([*step.inputs, *step.outputs]))
    step = dataclasses.replace(step, inputs=new[:count], outputs=new[count:])
    return intern("scan", node.args, step, TUPLE)
