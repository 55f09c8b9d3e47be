"""A value that a solver has found, with the derivatives of what it stands for.

The solver's loop is kept out of the chain rule. Its result passes through a routine that holds the
formula which defines it, such as a residual or an integrand, and whose pullback is made from that.
A pullback may use the routine again, so every order and both modes follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.marks import is_rare
from symgrad.graph import Node, Op
from symgrad.graph.routine import Through

JUMPS = {Op.LT, Op.LE, Op.EQ, Op.TO_INT, "sign", "copysign", "heaviside", "floor", "ceil", "trunc"}
JUMPS |= {"rint", "mod", "fmod", "floor_divide"}


class Enclosed(NamedTuple):
    """Formulas as a graph of their own, and what they took from around them."""

    #: The variables, and then one for each parameter.
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    parameters: list[Node]


def closure(variables: Sequence[Node], outputs: Sequence[Node]) -> Enclosed:
    """Of formulas in some placeholders. What does not depend on those is a parameter."""
    parameters = parameters_of(variables, outputs)
    slots = [*variables, *parameters]
    inputs = [g.variable(k, slot.dtype, slot.shape) for k, slot in enumerate(slots)]
    closed = g.transform(g.rewrite(outputs, done=dict(zip(slots, inputs))), bare)
    # No pass sees the sizes in there, so they are passed in too.
    sizes = g.sizes_in([*inputs, *closed])
    return Enclosed((*inputs, *sizes), tuple(closed), [*parameters, *sizes])


def parameters_of(variables: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    varying = g.dependents(g.walk(outputs), variables)
    inside = g.walk(outputs, lambda node: node in varying or bool(node.free))
    return [node for node in inside if not (node in varying or node.free or node.plain)]


def bare(node: Node) -> Node:
    """The solver itself checks the requirements, and a name can be on one value only."""
    return node.args[-1] if node.op in (Op.NAME, Op.REQUIRE) else node


def jumps_in(formula: Node, variable: Node) -> list[Node]:
    """The comparisons, steps and loops in a formula that may make it jump as the variable moves."""
    moving = g.dependents(g.walk([formula]), [variable])
    enter = lambda node: node in moving and not is_rare(node)
    return [node for node in g.walk([formula], enter) if enter(node) and _jumps(node)]


def _jumps(node: Node) -> bool:
    parts = g.walk_steps(node.step.outputs) if node.op is Op.SCAN else [node]
    return any(part.op in JUMPS for part in parts)


@dataclass(frozen=True)
class Enclosing(g.Routine):
    """It holds the formulas of an `Enclosed`, whose parameters are among its operands."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def at(self, values: Sequence[Node]) -> list[Node]:
        """The formulas, for a value of each input."""
        return g.replace(self.outputs, dict(zip(self.inputs, values)))

    def opened(self, values: Sequence[Node], keeps: int = 0) -> tuple[list[Node], list[Node]]:
        """Placeholders like these values of the inputs, but the first few, and the formulas."""
        slots = [
            value if own.op is Op.SIZE or k < keeps else g.placeholder(value.dtype, value.shape)
            for k, (own, value) in enumerate(zip(self.inputs, values))
        ]
        return slots, self.at(slots)


@dataclass(frozen=True)
class Defined(Enclosing, Through):
    """Its result is its first operand. Its last operands are the parameters."""
