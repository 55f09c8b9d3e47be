"""The one traversal that makes a graph from another, and its two common uses."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from symgrad.graph.node import Node, intern, rebuild, walk
from symgrad.graph.ops import TUPLE, Op


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node, Node], Node | None] | None = None,
    *,
    enter: Callable[[Node], bool] | None = None,
    done: dict[Node, Node] | None = None,
    steps: Callable[[Sequence[Node]], Sequence[Node]] | bool | None = None,
) -> list[Node]:
    """The roots, made again from the leaves up.

    `rule` gets each node as it was, and as it is on its new arguments. It gives the node that is to
    stand there, or None for the second. A node that `enter` refuses keeps its arguments. `done` has
    what is decided beforehand, and gains all the rest. `steps` changes the step of each scan;
    if it is True, the rule does.
    """
    if steps is True:
        steps = functools.partial(rewrite, rule=rule, enter=enter, steps=True)
    done = {} if done is None else done
    for node in walk(roots, enter, done):
        new = node
        if node.args and (enter is None or enter(node)):
            new = rebuild(node, [done[arg] for arg in node.args])
        if steps:
            new = in_step(new, steps)
        done[node] = (rule and rule(node, new)) or new
    return [done[root] for root in roots]


def replace(roots: Sequence[Node], mapping: Mapping[Node, Node]) -> list[Node]:
    """The roots with closed nodes (inputs, sizes, named values) replaced, all at once."""
    sizes = {old: new for old, new in mapping.items() if old.op is Op.SIZE}
    in_steps = (lambda nodes: replace(nodes, sizes)) if sizes else None
    return rewrite(roots, done=dict(mapping), steps=in_steps)


def transform(
    roots: Sequence[Node], rule: Callable[[Node], Node], in_steps: bool = True
) -> list[Node]:
    """The roots with `rule` applied to each node, after its arguments, in steps of scans too.

    Lowering comes to each step by itself, so its passes leave them alone with `in_steps=False`.
    """
    return rewrite(roots, lambda _, new: rule(new), steps=in_steps)


def in_step(node: Node, change: Callable[[Sequence[Node]], Sequence[Node]]) -> Node:
    """A scan with `change` applied to its step's inputs and outputs; any other node as it is."""
    if node.op is not Op.SCAN:
        return node
    step, count = node.step, len(node.step.inputs)
    new = tuple(change([*step.inputs, *step.outputs]))
    step = dataclasses.replace(step, inputs=new[:count], outputs=new[count:])
    return intern(Op.SCAN, node.args, step, TUPLE)
