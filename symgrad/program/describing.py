"""A Function in one line."""

from __future__ import annotations

from symgrad import graph as g
from symgrad.base.trees import Tree, unflatten
from symgrad.graph import Node
from symgrad.program.definition import Definition
from symgrad.program.matching import listed


class _Text(str):
    __slots__ = ()
    __repr__ = str.__str__


def describe(definition: Definition) -> str:
    """The arguments and results with their shapes, and how the Function was made."""
    nodes = definition.program.inputs
    arguments = [
        f"{p.name}: {_nested(p.tree, [nodes[k] for k in p.slots])}"
        for p in definition.arguments.parameters
    ]
    result = _nested(definition.results.tree, list(definition.program.outputs))
    made = "Function"
    for origin in reversed(definition.origins()):
        wrt = f"({listed(target.name for target in origin.wrt)})" if origin.wrt else ""
        made += f".{origin.method}{wrt}"
    bound = listed(definition.inputs[k].name for k in definition.arguments.bound)
    return f"<{made} ({listed(arguments, 20)}) -> {result}{f', with {bound} bound' * bool(bound)}>"


def _nested(tree: Tree, nodes: list[Node]) -> str:
    return repr(unflatten(tree, [_Text(_type(node)) for node in nodes]))


def _type(node: Node) -> str:
    kind = "float" if node.dtype == g.REAL else node.dtype
    return f"{kind}[{', '.join(map(g.brief, node.shape))}]" if node.shape else kind
