"""A right-hand side as a closed graph, and its sensitivity equations as another."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symgrad import graph as g
from symgrad.derive.forward import pushforward
from symgrad.derive.marking import with_order_raised
from symgrad.frontend.solvers.odes.blocks import Blocks, each, like, zeros
from symgrad.functions.marks import rarely
from symgrad.graph import Node, Op

#: The first inputs of a system. No step passes the end, and a first step of 0 is to be chosen.
TIME, END, RTOL, FIRST_STEP, LONGEST_STEP, MOST_STEPS, STOPS, STATE, ATOL = range(9)


@dataclass(frozen=True)
class System:
    """`states' = slopes`. Pickles store its fields.

    A call has an operand for each input. For the time and the states, that is where they start.
    """

    #: "RK23", "RK45", "DOP853", "Radau", or "auto" to go from RK45 to Radau if it is stiff.
    method: str
    #: Those above, and then parameters and sizes. Each further state is followed by its atol.
    inputs: tuple[Node, ...]
    #: The positions of the states. The first is a vector, and the others end in its axis.
    places: tuple[int, ...]
    slopes: Blocks
    events: Blocks = ()
    #: Where the Jacobian is a narrow band in some order of the unknowns: the position of that
    #: order, which its inverse follows, and the band's half width.
    band: tuple[int, int] | None = None
    #: The system whose inputs and states come first, and whose sensitivities are the others.
    parent: System | None = None
    #: For each of the parent's parameters that moves: its position, and a tangent for each column.
    directions: tuple[tuple[int, Node], ...] = ()
    #: Whether the times that are asked for lie in order between the start and the end.
    is_ordered: bool = True
    #: What a formula calls the time and each unknown, if the user has named them.
    names: tuple[str, ...] = ()

    @property
    def time(self) -> Node:
        return self.inputs[TIME]

    @property
    def states(self) -> Blocks:
        return tuple([self.inputs[k] for k in self.places])

    @property
    def atols(self) -> Blocks:
        return tuple([self.inputs[k + 1] for k in self.places])

    @property
    def parameters(self) -> list[int]:
        """The positions of the real parameters that the slopes use."""
        used = set(g.walk(self.slopes)).difference(self.states)
        return [
            k for k, x in enumerate(self.inputs) if k > ATOL and x.dtype == g.REAL and x in used
        ]

    def at(self, formulas: Sequence[Node], t: Node, states: Sequence[Node]) -> Blocks:
        return tuple(g.replace(formulas, {self.time: t, **dict(zip(self.states, states))}))

    def given(self, formulas: Sequence[Node], operands: Sequence[Node]) -> Blocks:
        return tuple(g.replace(formulas, dict(zip(self.inputs, operands))))

    def opened(self, operands: Sequence[Node]) -> list[Node]:
        """Placeholders for the operands. A size stays what it is."""
        slots = zip(self.inputs, operands, like(operands))
        return [operand if own.op is Op.SIZE else slot for own, operand, slot in slots]

    def with_tangents(self, width: Node, directions: Mapping[int, Node | None]) -> System:
        """With that many columns of sensitivities. A direction of None is a further input."""
        inputs = list(self.inputs)

        def columns(of: Node) -> Node:
            inputs.append(g.variable(len(inputs), g.REAL, (width, *of.shape)))
            return inputs[-1]

        moved = {k: own or columns(self.inputs[k]) for k, own in directions.items()}
        places = [*self.places]
        for state in self.states:
            places.append(len(inputs))
            columns(state), columns(state)
        wrt = [*self.states, *(self.inputs[k] for k in moved)]
        tangents = [*(inputs[k] for k in places[len(self.places) :]), *moved.values()]
        slopes = with_order_raised(by_columns(self.slopes, wrt, tangents, width), wrt, 1)
        if _is_steep(self.slopes, self.states[0]):
            # Where an unknown and its sensitivity stay at 0, an infinite slope does not count.
            careful = by_columns(self.slopes, wrt, tangents, width, is_masked=True)
            choose = lambda quick, other: g.select(rarely(g.isnan(quick)), other, quick)
            slopes = list(each(choose, slopes, with_order_raised(careful, wrt, 1)))
        return dataclasses.replace(
            self,
            inputs=tuple(inputs),
            places=tuple(places),
            slopes=(*self.slopes, *slopes),
            parent=self,
            directions=tuple(moved.items()),
        )


def _is_steep(slopes: Sequence[Node], state: Node) -> bool:
    moving = g.dependents(g.walk(slopes), [state])
    return any(node.op in ("pow", "sqrt", "cbrt") and node.args[0] in moving for node in moving)


def by_columns(
    outputs: Sequence[Node],
    wrt: Sequence[Node],
    tangents: Sequence[Node],
    width: Node,
    is_masked: bool = False,
) -> Blocks:
    """The tangents of the outputs. They and those given lead with the columns.

    If it `is_masked`, a tangent of 0 gives 0 whatever the slope.
    """
    if not outputs:
        return ()
    slots = like(wrt)
    if is_masked:
        held = each(lambda x, v: g.select(g.equal(v, 0), g.stop(x), x), wrt, slots)
        outputs = g.replace(outputs, dict(zip(wrt, held)))
    return tuple(g.batch(pushforward(outputs, wrt, slots), dict(zip(slots, tangents)), width))


def with_zeros(nodes: Sequence[Node | None], shapes: Sequence[Node]) -> Blocks:
    return tuple([node or zeros(own.shape) for node, own in zip(nodes, shapes)])
