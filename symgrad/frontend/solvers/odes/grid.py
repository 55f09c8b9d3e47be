"""Derivatives through the ends of the steps, as in `sol.t` and `sol.y` without `t_eval`.

An explicit method takes SciPy's own steps, so the choice of their lengths is differentiated like
any loop. Other steps are not SciPy's. They are held, for results that hardly depend on them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.derive.marking import with_order_raised
from symgrad.derive.reverse import pullback
from symgrad.frontend.solvers.odes.blocks import along, zeros
from symgrad.frontend.solvers.odes.stepping import problem_of, started, stepped
from symgrad.frontend.solvers.odes.steps import Progress
from symgrad.frontend.solvers.odes.switches import Switches
from symgrad.frontend.solvers.odes.system import System
from symgrad.functions import make
from symgrad.graph import Node

#: The share of a result's slopes along the curve that may fail to cancel.
_MOST_UNCANCELLED = 0.15


def takes_scipys_steps(system: System) -> bool:
    return system.method not in ("Radau", "auto") and not Switches(system).modes


def pullback_of_ends(
    system: System, operands: Sequence[Node], cotangent: Node, wanted: Sequence[bool]
) -> list[Node | None]:
    """The cotangents of a system's operands, from that of the ends of its first steps."""
    problem, slots = problem_of(system), system.opened(operands)

    def step(now: Progress, _: Node) -> tuple[Progress, Node]:
        return (after := stepped(problem, now)), after.t

    _, ends = along(step, started(system, problem), zeros(cotangent.shape))
    wrt = [slot for slot, is_wanted in zip(slots, wanted) if is_wanted]
    found = pullback(with_order_raised(system.given([ends], slots), wrt, 1), [cotangent], wrt)
    back = dict(zip(wrt, g.replace(found, dict(zip(slots, operands)))))
    return [back.get(slot) for slot in slots]


@dataclass(frozen=True)
class AtSteps(g.Routine):
    """The times and states at the ends of steps that are held, given those and their count.

    An integral or an interpolation stays much the same if its points slide along the curve. Any
    other use of them is refused.
    """

    place: str
    name = "steps"
    tags = ("odeint.steps",)

    def result_types(self, shapes: Sequence[g.Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in shapes[:2]]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[Any]) -> Sequence[Any]:
        return operands[:2]

    def unrolled(self, operands: Sequence[Node], batch: g.Shape) -> Sequence[Node]:
        return operands[:2]

    def pullback(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        refusal = g.Diagnostic(
            "derivative",
            f"At {self.place}: the result depends on where solve_ivp happens to end its steps. "
            "Give it t_eval, or use dense_output or an event.",
        )
        (times, states), (k, _) = cotangents, g.axes(operands[1].shape)
        is_inner = (k > 0) & (k < operands[2] - 1)
        if times and states:
            is_curve = ~_slides(operands[0], operands[1], times, states, is_inner)
            checked = g.require(is_curve, g.element(states), refusal)
            return [times, g.build(states.shape, checked), None]
        own = g.element(times or states)
        # In forward mode the cotangent is a stand-in, and the tangent gets NaN.
        lost = g.require(~(make("abs", own) > 0), make("unknown", own), refusal)
        lost = g.select(is_inner, lost, 0.0)
        return [times, g.build(operands[1].shape, own + lost if states else lost), None]


def _slides(t: Node, y: Node, by_t: Node, by_y: Node, is_inner: Node) -> Node:
    """Whether the result moves if the inner points slide along the chords of their neighbours."""
    k, i = g.axes(y.shape)
    before, after = g.pos(k - 1), g.imin(k + 1, y.shape[0] - 1)
    rise = g.read(y, [after, i]) - g.read(y, [before, i])
    up = g.reduce("sum", [i], g.element(by_y) * rise)
    onward = g.element(by_t) * (g.read(t, [after]) - g.read(t, [before]))
    net, gross = (
        g.reduce("sum", [k], g.select(is_inner, g.stop(size), g.ZERO))
        for size in (make("abs", up + onward), make("abs", up) + make("abs", onward))
    )
    return net > _MOST_UNCANCELLED * gross
