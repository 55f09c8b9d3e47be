"""What matrix notation needs to know of a Function: its forward pass, and the user's names."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from symgrad import graph as g
from symgrad.base.assumptions import Assumption
from symgrad.compile import formula_program
from symgrad.graph import Node, Op
from symgrad.program.definition import Definition
from symgrad.program.remaking import replayed
from symgrad.program.stepwise import of_parent
from symgrad.rewrite.stable import stabilise
from symgrad.routines.determinant import written_out_determinants
from symgrad.show.formula import Head
from symgrad.show.matrix.sheet import MatrixSheet, Paper, matrix_sheet
from symgrad.show.unguarded import unguarded, unshifted

#: The search for matrix notation recurses.
_MOST_HEIGHT = 320


def facts_of(definition: Definition) -> dict[Node, Assumption]:
    """By the node of each input."""
    return {node: own.assumption for node, own in zip(definition.program.inputs, definition.inputs)}


def variables_of(definition: Definition) -> list[tuple[str, Node]]:
    """The names and values of the variables of the user's code, in the Function's inputs."""
    origins = definition.origins()
    first = origins[-1].parent if origins else definition
    code = first.written.code
    if not code or not all(origin.wrt for origin in origins):
        return []
    own = dict.fromkeys([(k, v) for k, v in code.variables if v.dtype == g.REAL and not v.free])
    values = g.replace([node for _, node in own], dict(zip(code.inputs, first.program.inputs)))
    return [(label, node) for (label, _), node in zip(own, values)]


def with_variables(definition: Definition, roots: Sequence[Node]) -> list[Node]:
    """For index notation: with a name on each value that is computed for a variable."""
    variables, order = variables_of(definition), dict.fromkeys(g.walk(roots))
    if not variables or any(node.op is Op.SCAN for node in order):
        return list(roots)
    labels: dict[Node, str] = {}
    for (label, _), node in zip(variables, unshifted(stabilise([n for _, n in variables]))):
        body = node.args[0] if node.op is Op.BUILD else node
        if body.op not in (Op.INPUT, Op.READ, Op.NAME, Op.DATA) and not body.plain:
            labels.setdefault(node, label)
    taken = {*roots, *(node.args[0] for node in order if node.op is Op.NAME)}
    labels = {node: label for node, label in labels.items() if node not in taken}
    return g.rewrite(roots, lambda old, new: g.name(new, labels[old]) if old in labels else None)


def sheet_of(
    definition: Definition, roots: Sequence[Node], heads: Sequence[Head], names: Mapping[Node, str]
) -> MatrixSheet | None:
    """`roots` are the outputs without their guards."""
    is_listed = any(label.entries is not None for head in heads for label in (head.of, *head.by))
    if is_listed or not any(node.shape for node in names):
        return None
    if any(node.op is Op.SCAN or node.height > _MOST_HEIGHT for node in g.walk(roots)):
        return None
    origins, variables = definition.origins(), variables_of(definition)
    written: Sequence[Node] = (origins[-1].parent if origins else definition).original.outputs
    values = [node for _, node in variables]
    if determinants := written_out_determinants(written):
        definition = _with(definition, determinants)
        values, written = g.replace(values, determinants), g.replace(written, determinants)
        roots = unguarded(definition.original.outputs, written)
    forward = unshifted(stabilise([*values, *written]))
    paper = Paper(
        names,
        facts_of(definition),
        forward[len(values) :] * all(origin.wrt for origin in origins),
        [(label, node) for (label, _), node in zip(variables, forward)],
        _accents(definition, heads, names),
    )
    return matrix_sheet(roots, heads, paper)


def _with(definition: Definition, mapping: Mapping[Node, Node]) -> Definition:
    """Made again, with other nodes in what the user wrote."""
    if origin := definition.origin:
        return replayed(definition, of_parent(origin, _with(origin.parent, mapping)))
    inputs, outputs = definition.program.inputs, g.replace(definition.original.outputs, mapping)
    program, original = formula_program(inputs, outputs, definition.program.checks)
    return dataclasses.replace(definition, program=program, original=original)


def _accents(
    definition: Definition, heads: Sequence[Head], names: Mapping[Node, str]
) -> dict[str, tuple[str, str]]:
    """In LaTeX an adjoint has a bar and a tangent has a dot."""
    origin = definition.origin
    if not origin or origin.method not in ("vjp", "jvp", "hvp") or origin.by_edge:
        return {}
    added = [names[node] for node in definition.program.inputs[len(origin.parent.inputs) :]]
    targets, results = [target.name for target in origin.wrt], [head.of.name for head in heads]
    outputs = ["f"] if len(origin.parent.program.outputs) == 1 and "f" not in names.values() else []
    if origin.method == "vjp":
        pairs = [*zip(added, outputs), *zip(results[::-1], targets[::-1])]
    else:
        pairs = [*zip(added, targets), *zip(results[::-1], outputs * (origin.method == "jvp"))]
    accents = {name: ("bar" if origin.method == "vjp" else "dot", of) for name, of in pairs}
    is_product = origin.method == "hvp" and len(targets) == 1 and outputs
    return accents | ({results[-1]: ("hvp", targets[0])} if is_product else {})
