"""A derivative taken again, of its loops just as they were written: the one to read.

What a kernel computes has loops that are joined, cut into blocks, continued to their limits, or
that undo their writes. None of that can be told from the graph afterwards.
"""

from __future__ import annotations

import dataclasses

from symgrad import graph as g
from symgrad.compile import FORMULA_PASSES, run_passes
from symgrad.derive.checkpoints import block_length
from symgrad.derive.convergence import with_limits
from symgrad.graph import Node, Op
from symgrad.program.definition import Definition, Origin, Piece, Target
from symgrad.program.remaking import replayed
from symgrad.rewrite.changes import changed_carries
from symgrad.rewrite.nesting import join_nested_loops

_WHOLE = "~whole"
_PASSES = [own for own in FORMULA_PASSES if own.run not in (with_limits, join_nested_loops)]


def has_limit(definition: Definition) -> bool:
    """Whether it is a derivative of a loop that may converge."""
    is_derivative = False
    while definition.origin:
        is_derivative |= bool(definition.origin.wrt)
        definition = definition.origin.parent
    order = g.walk_steps(definition.program.outputs) if is_derivative else []
    return any(node.op is Op.LIMIT for node in order)


def by_steps(definition: Definition) -> Definition:
    """The same Function, but that a loop has the derivatives of the steps that it takes."""
    origin = definition.origin
    if not origin or all(node.op is not Op.SCAN for node in g.walk(definition.original.outputs)):
        return definition
    parent = _to_derive(origin.parent)
    if parent is origin.parent:
        return definition
    again = replayed(definition, of_parent(origin, parent))
    program, original = (
        own.with_roots(g.transform(own.roots, _unnamed)) for own in (again.program, again.original)
    )
    return dataclasses.replace(again, program=program, original=original)


def _to_derive(definition: Definition) -> Definition:
    own = by_steps(definition)
    outputs = own.program.outputs if own.origin else run_passes(_PASSES, own.original.outputs)
    outputs = tuple(g.transform(outputs, _kept_whole))
    if outputs == definition.program.outputs:
        return definition
    return dataclasses.replace(own, program=dataclasses.replace(own.program, outputs=outputs))


def of_parent(origin: Origin, parent: Definition) -> Origin:
    """The same request of another parent, whose named values are other nodes."""

    def own(base: Node) -> Node:
        found = parent.labels.get(base.label) if base.op is Op.NAME else None
        return found if isinstance(found, Node) else base

    def pieces(target: Target) -> tuple[Piece, ...]:
        return tuple(
            [p if isinstance(p.base, str) else p._replace(base=own(p.base)) for p in target.pieces]
        )

    wrt = tuple([target._replace(pieces=pieces(target)) for target in origin.wrt])
    return origin._replace(parent=parent, wrt=wrt, via=tuple(map(own, origin.via)))


def _kept_whole(node: Node) -> Node:
    """A scan whose derivative keeps every carry of every step, as it does for one with names."""
    if node.op is not Op.SCAN or node.step.control.size:
        return node
    step, count = node.step, node.step.carries
    is_changed = any(changed_carries(step.inputs[:count], step.outputs).values())
    if not (is_changed or step.control.exits or block_length(node)):
        return node
    named = [g.name(new, _WHOLE) if new.dtype == g.REAL else new for new in step.outputs[:count]]
    step = dataclasses.replace(step, outputs=(*named, *step.outputs[count:]))
    return g.intern(Op.SCAN, node.args, step, g.TUPLE)


def _unnamed(node: Node) -> Node:
    return node.args[0] if node.op is Op.NAME and node.label == _WHOLE else node
