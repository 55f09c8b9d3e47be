"""Giving a point that any method has found the derivatives of the root that it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.base import limits
from symgrad.compile import FORMULA_PASSES, run_passes
from symgrad.derive.defined import parameters_of
from symgrad.derive.implicit import implicit
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import as_node
from symgrad.functions import make
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.graph.fitting import Fit
from symgrad.rewrite.stable import stabilise
from symgrad.routines.matrices import converted, part

#: A rule stabilises its formulas itself.
_PASSES = [own for own in FORMULA_PASSES if own.run is not stabilise]


def real_node(value: Any) -> Node:
    return converted(as_node(value), g.REAL)


def traced(function: Callable[[Array], Any], variable: Node) -> Node:
    with limits.inside_scan():
        return real_node(function(Array(variable)))


def as_root(residual: Callable[[Array], Any], found: Any, radius: Any) -> Array:
    """`found`, with the derivatives of the x near it for which `residual(x)` is 0.

    It is a number or an array, and how it was found is not differentiated. The residual has its
    shape, and may use symbolic values from around it. The derivatives are NaN if a step of Newton's
    method is longer than `radius`: give a generous multiple of the tolerance, or -1 for failure.
    """
    point = real_node(found)
    unknown = g.placeholder(g.REAL, point.shape)
    return Array(root_node(unknown, traced(residual, unknown), point, real_node(radius)))


def root_node(unknown: Node, residual: Node, found: Node, radius: Node) -> Node:
    """`as_root`, for a residual that is a formula in a placeholder."""
    fit = Fit("A root needs as many equations as unknowns", residual, unknown)
    residual = fit.resized(residual, unknown.shape)
    radii = g.tabulate(unknown.shape, lambda *at: part(radius, at))
    varying = g.dependents(g.walk([residual]), [unknown])
    if any(node.op is Op.SCAN and node.step.control.exits for node in varying):
        # Another solver inside makes the residual as rough as its own tolerance.
        radii = mapped(lambda r, x: g.select(r < 0, r, r + 1e-3 * make("abs", x)), radii, found)
    [residual] = prepared([unknown], [residual])
    return fit.checked(implicit(unknown, residual, found, radii))


def prepared(variables: Sequence[Node], formulas: Sequence[Node]) -> list[Node]:
    """With the passes of a formula applied to what depends on the variables. A rule hides that."""
    return on_its_own(variables, formulas, lambda own: run_passes(_PASSES, own))


def stable(variable: Node, formulas: Sequence[Node]) -> list[Node]:
    """For a solver's loops, which no pass sees into."""
    return on_its_own([variable], prepared([variable], formulas), stabilise)


def on_its_own(
    variables: Sequence[Node], formulas: Sequence[Node], change: Callable[[Any], Sequence[Node]]
) -> list[Node]:
    """The formulas after a change that does not see into their parameters."""
    slots = {n: g.placeholder(n.dtype, n.shape) for n in parameters_of(variables, formulas)}
    done = change(g.replace(formulas, slots))
    return g.replace(done, {slot: node for node, slot in slots.items()})
