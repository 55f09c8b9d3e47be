"""Roots of systems and minima. SciPy finds the user's own point, on compiled formulas.

Newton's method then takes it to all digits, and settles which bounds and constraints are active.
The derivatives are those of a root of the conditions that hold there, which for a minimum are
Karush, Kuhn and Tucker's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import ShapeError, UnsupportedError
from symgrad.base.signatures import signature_of
from symgrad.compile import kernel_for
from symgrad.derive.defined import parameters_of
from symgrad.derive.jacobian import jacobian
from symgrad.derive.marking import with_order_raised
from symgrad.derive.reverse import pullback
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import known
from symgrad.frontend.solvers import searches
from symgrad.frontend.solvers.implicit import (
    on_its_own,
    prepared,
    real_node,
    root_node,
    stable,
    traced,
)
from symgrad.frontend.solvers.iterating import largest
from symgrad.frontend.solvers.looped import for_kernel
from symgrad.frontend.solvers.roots import radius_for
from symgrad.graph import Node, Op, Shape
from symgrad.graph.companions import mapped, stopped
from symgrad.graph.routine import Cotangents
from symgrad.rewrite.requirements import program_of
from symgrad.rewrite.stable import stabilise
from symgrad.routines.matrices import part

Code = Callable[[Array], Any]


@dataclass(frozen=True)
class Searching(g.Routine):
    """The program's inputs are the unknowns and the parameters, and its outputs are an objective,
    a residual, and constraints that are to be 0 and not negative.

    The operands are the parameters, a guess, lower and upper bounds, and zeros like the
    constraints. The results are those of `searches.Optimum`.
    """

    program: g.Program
    solver: str
    options: tuple[tuple[str, Any], ...]
    tags = ("search",)

    @property
    def name(self) -> str:
        return self.solver

    @property
    def users_code(self) -> Sequence[Any]:
        """SciPy may raise, so it is called only where it is needed."""
        return [searches.SOLVERS[self.solver]]

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        x, constraints = shapes[-2:]
        reals: list[g.Type] = [(g.REAL, x), (g.REAL, constraints)]
        return [*reals, (g.INT, x), (g.BOOL, constraints), *[(g.BOOL, ())] * 2, *[(g.INT, ())] * 4]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        types: list[Any] = self.result_types([x.shape[len(batch) :] for x in operands])
        results = [np.zeros((*batch, *shape), g.NUMPY_DTYPES[dtype]) for dtype, shape in types]
        for at in np.ndindex(batch):
            *parameters, guess, lower, upper, zeros = [for_kernel(x[at]) for x in operands]
            function = functools.partial(self._bound, parameters)
            problem = searches.Objectives(function, guess, lower, upper, zeros.size > 0)
            options = {key: _thawed(value) for key, value in self.options}
            for result, value in zip(results, searches.run(self.solver, problem, options)):
                result[at] = value
        return results

    def tolerance(self, operands: Sequence[np.ndarray]) -> tuple[float, float]:
        """SciPy's own point, which the user's function gives, is not refined."""
        return (1e-9, 1e-10) if self.solver == "root" else (3e-6, 3e-6)

    def _bound(self, parameters: Sequence[Any], what: str) -> Callable[..., Any]:
        call = _kernel(self.program, what)
        return lambda x, *more: call(np.array(x, float, ndmin=1).ravel(), *parameters, *more)

    def pullback(self, operands: Sequence[Node], *_: Any) -> Cotangents:
        return [None] * len(operands)


@functools.lru_cache(64)
def _kernel(program: g.Program, what: str) -> Callable[..., Any]:
    x, inputs = program.inputs[0], program.inputs
    objective, _, equal, above = program.outputs
    raised = lambda *nodes: with_order_raised(nodes, [x], 1)
    if what == "curvature":
        weights = [
            g.variable(len(inputs) + k, g.REAL, c.shape) for k, c in enumerate((equal, above))
        ]
        [gradient] = raised(*pullback([objective, equal, above], [g.ONE, *weights], [x]))
        outputs, inputs = raised(*jacobian([gradient], [x])[0]), (*inputs, *weights)
    else:
        name, prime, _ = what.partition("'")
        own = dict(zip(["objective", "residual", "equal", "above"], program.outputs))[name]
        outputs = raised(*jacobian([own], [x])[0]) if prime else [own]
    return kernel_for(program_of(inputs, outputs, program.checks), np.dtype(np.float64)).call


def _frozen(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return ("dict", tuple([(key, _frozen(own, key)) for key, own in value.items()]))
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        return ("list", tuple([_frozen(own, name) for own in value]))
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise UnsupportedError(
        f"The option {name} of a solver must be a constant number, text or array, since SciPy is "
        "given it as it is."
    )


def _thawed(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    kind, parts = value
    return {k: _thawed(x) for k, x in parts} if kind == "dict" else [*map(_thawed, parts)]


def _joined(a: Node, b: Node) -> Node:
    [n], [m] = a.shape, b.shape
    if g.fixed(m) == 0 or g.fixed(n) == 0:
        return a if g.fixed(m) == 0 else b
    return g.tabulate([n + m], lambda k: g.select(k < n, g.read(a, [k]), g.read(b, [k - n])))


def _slice(vector: Node, start: Node | int, length: Node) -> Node:
    return g.tabulate([length], lambda k: g.read(vector, [k + start]))


def search(
    solver: str,
    options: dict[str, Any],
    guess: Any,
    lower: Any,
    upper: Any,
    objective: Code | None = None,
    residual: Code | None = None,
    equal: Code | None = None,
    above: Code | None = None,
) -> tuple[Array, ...]:
    """The point and its multipliers, each side that is active, whether SciPy reports success, and
    its status and counts. Without an objective it is a root. The vectors have the guess's length.
    """
    start, low, high = map(real_node, (guess, lower, upper))
    x, [n] = g.placeholder(g.REAL, start.shape), start.shape
    vectors = [
        g.ravel(traced(f, x)) if f else g.build([0], g.ZERO) for f in (residual, equal, above)
    ]
    if objective is None and g.fixed(vectors[0].shape[0] - n) not in (0, None):
        raise ShapeError(
            f"{solver} needs as many equations as unknowns, but has {g.brief(vectors[0].shape[0])} "
            f"for {g.brief(n)}. For a fit, use least_squares."
        )
    formulas = [traced(objective, x) if objective else g.ZERO, *vectors]
    formulas = stable(x, formulas)
    constraints = _joined(*formulas[2:])

    parameters = parameters_of([x], formulas)
    inputs = [g.variable(k, own.dtype, own.shape) for k, own in enumerate([x, *parameters])]
    closed = g.rewrite(formulas, done=dict(zip([x, *parameters], inputs)))
    closed = g.transform(closed, lambda node: node.args[0] if node.op is Op.NAME else node)
    sizes = [own for own in g.sizes_in(closed) if all(own not in y.shape for y in inputs)]
    frozen = tuple([(key, _frozen(value, key)) for key, value in options.items()])
    routine = Searching(program_of([*inputs, *sizes], closed), solver, frozen)
    operands = [*parameters, *sizes, start, low, high, g.build(constraints.shape, g.ZERO)]
    point, weights, sides, is_active, is_sound, *report = g.call(routine, operands)

    found, conditions, z = _joined(point, weights), formulas[1], x
    if objective:
        z = g.placeholder(g.REAL, found.shape)
        own = g.placeholder(g.REAL, weights.shape)
        [gradient] = on_its_own(
            [x, own],
            [formulas[0], constraints],
            lambda f: with_order_raised(pullback(f, [g.ONE, mapped(g.neg, own)], [x]), [x], 1),
        )
        bound = lambda side, x, low, high, slope: g.select(
            side < 0, x - low, g.select(side > 0, x - high, slope)
        )
        is_free = all(x is not None and np.isinf(x).all() for x in map(known, (low, high)))
        conditions = _joined(
            gradient if is_free else mapped(bound, sides, x, low, high, gradient),
            mapped(g.select, is_active, constraints, own),
        )
        parts = {x: _slice(z, 0, n), own: _slice(z, n, weights.shape[0])}
        [conditions] = g.replace([conditions], parts)
    radius = radius_for(largest(found), 1e-8 * largest(start), is_sound)
    solution = root_node(z, conditions, stopped(found), radius)
    results = _slice(solution, 0, n), _slice(solution, n, weights.shape[0]), sides, *report
    return tuple(map(Array, results))


def slopes_at(code: Code, point: Any) -> Array:
    """The Jacobian of a function of a vector."""
    at = real_node(point)
    x = g.placeholder(g.REAL, at.shape)
    derive = lambda f: with_order_raised(jacobian(stabilise(f), [x])[0], [x], 1)
    return Array(g.replace(on_its_own([x], prepared([x], [traced(code, x)]), derive), {x: at})[0])


def arity(code: Any) -> int:
    return len(signature_of(code).parameters)


def are_same(a: Any, b: Any) -> np.ndarray:
    """For each entry of a vector, whether it equals the other's whatever the arguments are."""
    first, second = g.ravel(real_node(a)), g.ravel(real_node(b))
    if (count := g.fixed(first.shape[0])) is None:
        return np.array([g.peek(g.element(first)) is g.peek(g.element(second))])
    entries = [[g.peek(part(own, [g.integer(k)])) for k in range(count)] for own in (first, second)]
    return np.array([x is y for x, y in zip(*entries)])
