"""What the methods share: the problem, where a solve stands, and the polynomial of a step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.polynomial import Polynomial

from symgrad import graph as g
from symgrad.frontend.solvers.odes.blocks import Blocks, each, weighted
from symgrad.frontend.solvers.odes.switches import Switches
from symgrad.functions import make
from symgrad.graph import Node

#: The status of a solve. The negative ones are failures.
RUNNING, FINISHED, STEP_TOO_SMALL, TOO_MANY_STEPS = 0, 1, -1, -2
#: The most operations that the stages of a step may have together, if they are not a loop.
_MOST_WRITTEN_OUT = 3000


class Shifted(Protocol):
    """Solves with `shift - J` along the last axis of a block, where J is the Jacobian."""

    def real(self, block: Node) -> Node: ...

    def complex(self, real: Node, imaginary: Node) -> tuple[Node, Node]: ...


class Problem(NamedTuple):
    method: str
    slopes: Callable[[Node, Blocks], Blocks]
    #: Given the time, the states, the real shift, and the two parts of the complex one.
    shifted: Callable[[Node, Blocks, Node, Node, Node], Shifted]
    end: Node
    #: 1 if the time grows, or else -1.
    sign: Node
    rtol: Node
    atols: Blocks
    longest_step: Node
    most_steps: Node
    #: Times at which a step must end.
    stops: Node
    #: How many of the last blocks are integrals, on which no slope depends.
    integrals: int = 0
    #: Whether the first block is to go on alone if the others, its derivatives, fail.
    may_go_alone: bool = False
    switches: Switches | None = None
    #: About how many operations the code of the slopes has.
    size: int = 0

    def strays(self, t: Node, y: Blocks, now: Progress) -> Node:
        return self.switches.strays(t, y, now.modes) if self.switches else g.FALSE

    def is_large(self, stages: int) -> bool:
        return self.size * stages > _MOST_WRITTEN_OUT


class Curve(NamedTuple):
    """The solution during a step."""

    start: Node
    length: Node
    first: Blocks
    #: The coefficients of x, x(1-x), x²(1-x), x²(1-x)², ...
    terms: tuple[Blocks, ...]

    def __call__(self, t: Node) -> Blocks:
        weights = basis((t - self.start) / self.length, len(self.terms))
        return each(g.add, self.first, weighted(weights, self.terms))


def basis(x: Node, count: int) -> list[Node]:
    """Unlike plain powers, these do not cancel."""
    found = [x]
    for k in range(1, count):
        found.append(found[-1] * (1 - x if k % 2 else x))
    return found


def in_basis(powers: np.ndarray) -> np.ndarray:
    """The rows of coefficients of x, x², ... as rows for `basis`."""
    degree, x = len(powers), cast(Any, Polynomial([0, 1]))
    matrix = [np.pad(cast(Any, p).coef, (0, degree))[1 : degree + 1] for p in basis(x, degree)]
    found = np.linalg.solve(np.transpose(matrix), powers)
    return np.where(abs(found) < 1e-14, 0, found)


class Progress(NamedTuple):
    t: Node
    y: Blocks
    f: Blocks
    #: The length of the next step.
    h: Node
    #: That of the last step that was tried.
    curve: Curve
    status: Node
    #: The steps taken, and those tried since the last output.
    steps: Node
    tries: Node
    was_rejected: Node
    #: By how much the steps that looked stiff outnumber the others.
    stiffness: Node
    #: Whether the derivatives have been given up.
    is_alone: Node
    modes: Blocks
    #: Of the right-hand side, and of its Jacobian.
    calls: Node
    jacobians: Node

    @property
    def counts(self) -> Node:
        return g.stack([self.steps, self.calls, self.jacobians])


class Attempt(NamedTuple):
    y: Blocks
    f: Blocks
    terms: tuple[Blocks, ...]
    #: The step is good if this is below 1. It grows as that power of the length.
    error: Node
    power: int
    calls: Node
    #: Whether a stage was beyond a switch.
    strays: Node
    looks_stiff: Node = g.FALSE


def scales(problem: Problem, y: Blocks, new: Blocks) -> Blocks:
    """What an error of 1 is, for each entry."""

    def scale(atol: Node, a: Node, b: Node) -> Node:
        return atol + problem.rtol * make("maximum", make("abs", a), make("abs", b))

    return each(scale, problem.atols, y, new)


def squared_norm(blocks: Sequence[Node], units: Sequence[Node], is_alone: Node) -> Node:
    """The largest mean square along a last axis: so each sensitivity is judged by itself.

    A block may have more leading axes than its units.
    """
    found = []
    for block, unit in zip(blocks, units):
        at = g.axes(block.shape)
        ratio = g.element(block) / g.read(unit, at[len(at) - len(unit.shape) :])
        total = g.reduce("sum", at[-1:], ratio * ratio)
        found.append(g.reduce_all("max", total) / g.to_real(g.volume(block.shape[-1:])))
    return g.select(is_alone, found[0], functools.reduce(functools.partial(make, "maximum"), found))
