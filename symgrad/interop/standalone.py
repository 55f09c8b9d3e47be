"""A Function as a program that needs no Python around it: no broadcasting, and its data inside."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Op
from symgrad.program.arguments import DOUBLE
from symgrad.program.binding import bound_sizes
from symgrad.program.definition import Definition
from symgrad.program.inlining import inlined
from symgrad.program.modes import Mode, Modes
from symgrad.program.plan import CallPlan, plan_for
from symgrad.rewrite.requirements import program_of


class Standalone(NamedTuple):
    program: g.Program
    #: By position, the value of each input that is bound, as an array.
    constants: dict[int, Any]


def standalone(definition: Definition, fix_sizes: bool) -> Standalone:
    """With `fix_sizes`, the sizes that bound data decide become numbers."""
    mode = Mode(DOUBLE, Modes(definition).integers(definition.arguments.bound))
    program = mode.apply(definition.program)
    constants = {k: np.asarray(value) for k, value in definition.bound_values().items()}
    plan = plan_for(definition, constants)
    if not constants or not (plan.leads or fix_sizes):
        return Standalone(program, constants)

    sizes = {size: n for size, n in bound_sizes(definition).items() if n.op is Op.CONST}
    arguments = g.replace(program.inputs, sizes)
    if plan.leads:
        arguments = _with_leading_axes(plan, arguments)
        outputs = inlined(dataclasses.replace(definition, original=program), arguments)
        program = program_of(program.inputs, outputs)
    else:
        program = program.with_roots(g.replace(program.roots, sizes))
    # A size that was an input keeps its position, as an integer that nothing reads.
    inputs = [g.variable(k, g.INT) if x.op is Op.CONST else x for k, x in enumerate(arguments)]
    return Standalone(dataclasses.replace(program, inputs=tuple(inputs)), constants)


def _with_leading_axes(plan: CallPlan, arguments: list[g.Node]) -> list[g.Node]:
    """The inputs when arrays are bound to scalars. Cotangents then lead with the same axes."""
    nodes = []
    for k, (node, own) in enumerate(zip(arguments, plan.definition.inputs)):
        if k in plan.leads and node.op is Op.SIZE:
            raise UnsupportedError(
                f"The size {own.name} is bound to an array, which needs one call for each value. "
                "Bind one integer, or leave it as an argument."
            )
        if k in plan.leads:
            node = g.variable(k, node.dtype, plan.shapes[k])
        elif own.inherits_axes and k not in plan.shapes:
            node = g.variable(k, node.dtype, (*plan.shape, *node.shape))
        nodes.append(node)
    return nodes
