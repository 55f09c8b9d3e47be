"""A Function's program made again from its origin, with the choices that assumed sizes suggest.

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
    if origin.method in ("jacobian", "hessian"):
        return True
    return bool(origin.wrt) and any(n.op is Op.SCAN for n in g.walk(made.outputs))


def remade(definition: Definition) -> Program:
    """A program with the same inputs and values, for the sizes that are assumed."""
    program, origin = definition.program, definition.origin
    if origin is None:
        return dataclasses.replace(program, outputs=tuple(reorder_contractions(program.outputs)))
    parent = origin.parent
    if origin.method == "pack":
        shapes = packing.packed_shapes(definition)
        sizes, _ = packing.sizes_from(parent, shapes)
        lengths = {size: sizes.get(size, size) for size in g.sizes_in(parent.program.inputs)}
        with assuming({size: guess(length) for size, length in lengths.items()}):
            parent = _with_program(parent, remade(parent))
    elif _is_by_inputs(origin):
        parent = _with_program(parent, remade(parent))

    if parent.program == origin.parent.program and not _chooses(origin, program):
        return program
    if origin.method == "pack":
        packed = [p for p in parent.arguments.parameters if not shapes.keys().isdisjoint(p.slots)]
        new = packing.pack_slots(parent, packed, shapes).program
    elif origin.method == "batch":
        slots = [k for k, x in enumerate(program.inputs) if x is not parent.program.inputs[k]]
        new = binding.batch_slots(parent, slots).program
    else:
        new = derivatives.derive(origin._replace(parent=parent)).program
    # An origin does not have the checks that came with the choice of its targets.
    checks = tuple(dict.fromkeys([*program.checks, *new.checks]))
    return Program(program.inputs, new.outputs, checks)


def _with_program(definition: Definition, program: Program) -> Definition:
    return dataclasses.replace(definition, program=program, original=program)


def _is_by_inputs(origin: Origin) -> bool:
    """A named value or an edge belongs to the parent's graph, which must then stay as it is."""
    bases = bases_of(origin.wrt)
    is_plain = all(isinstance(base, Node) and base.op is Op.INPUT for base in bases)
    return is_plain and not (origin.via or origin.by_edge)
