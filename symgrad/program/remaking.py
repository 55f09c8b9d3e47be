"""A Function made again from its origin, with the choices that assumed sizes suggest.

Those choices are the order of contractions, a Jacobian's mode, and how a scan is differentiated.
"""

from __future__ import annotations

import dataclasses

from symgrad import graph as g
from symgrad.graph import Node, Op, Program
from symgrad.graph.cost import assuming, guess
from symgrad.program import binding, derivatives, packing
from symgrad.program.definition import Definition, Origin
from symgrad.program.targets import bases_of
from symgrad.rewrite.contractions import has_partials, reorder_contractions


def has_choices(definition: Definition) -> bool:
    """Whether `remade` may give another program."""
    origin = definition.origin
    if origin is None:
        return has_partials(definition.program.outputs)
    return _chooses(origin, definition.program) or has_choices(origin.parent)


def _chooses(origin: Origin, made: Program) -> bool:
    if not (origin.wrt and g.sizes_in(made.inputs)):
        return False
    is_matrix = origin.method in ("jacobian", "hessian")
    return is_matrix or any(node.op is Op.SCAN for node in g.walk(made.outputs))


def remade(definition: Definition) -> Definition:
    """The same Function, for the sizes that are assumed."""
    program, origin = definition.program, definition.origin
    if origin is None:
        outputs = tuple(reorder_contractions(program.outputs))
        return dataclasses.replace(
            definition, program=dataclasses.replace(program, outputs=outputs)
        )
    parent = origin.parent
    if origin.method == "pack":
        sizes, _ = packing.sizes_from(parent, packing.packed_of(definition, parent)[1])
        lengths = {size: sizes.get(size, size) for size in g.sizes_in(parent.program.inputs)}
        with assuming({size: guess(length) for size, length in lengths.items()}):
            parent = remade(parent)
    elif _is_by_inputs(origin):
        parent = remade(parent)
    if parent.program == origin.parent.program and not _chooses(origin, program):
        return definition
    return replayed(definition, origin._replace(parent=parent))


def replayed(definition: Definition, origin: Origin) -> Definition:
    """The Function made as it was before, but from a parent with another graph."""
    parent = origin.parent
    if origin.wrt:
        again = derivatives.derive(origin, definition.program.checks)
    elif origin.method == "batch":
        pairs = enumerate(zip(definition.program.inputs, parent.program.inputs))
        again = binding.batch_slots(parent, [k for k, (new, old) in pairs if new is not old])
    else:
        again = packing.pack_slots(parent, *packing.packed_of(definition, parent))
    return dataclasses.replace(again, arguments=definition.arguments)


def _is_by_inputs(origin: Origin) -> bool:
    """A named value or an edge belongs to the parent's graph, which must then stay as it is."""
    bases = bases_of(origin.wrt)
    is_plain = all(isinstance(base, Node) and base.op is Op.INPUT for base in bases)
    return is_plain and not (origin.via or origin.by_edge)
