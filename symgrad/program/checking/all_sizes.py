"""The proof in index algebra that a Function is what it should be, whatever the sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.algebra.atoms import TensorAlgebra, long_axes
from symgrad.algebra.bounds import decided, nonempty
from symgrad.algebra.from_graph import PolynomialReader, without_tests_for_infinity
from symgrad.algebra.polynomials import (
    DELTA,
    Atom,
    BeyondAlgebraError,
    Polynomial,
    Positions,
    fresh,
    product,
    start_afresh,
    total,
)
from symgrad.graph import Node, Op
from symgrad.program.definition import Definition, Origin, Target, first_of
from symgrad.program.paper import facts_of
from symgrad.proof.all_sizes import Conditions, Judge, cases_of, conditions_of, reads_are_in_range
from symgrad.proof.differentials import Differential
from symgrad.show.unfolding import unfold

#: The routines whose form in a formula is all that they mean.
_EXACT = {"lu", "solve", "solve_triangular", "det", "slogdet", "cofactors"}

#: A value in the axes of its shape.
Array = tuple[Polynomial, g.Shape]


def doubts_of(definition: Definition, outputs: Sequence[Node]) -> list[Conditions]:
    """Where the outputs may differ from what the definition should compute. Nowhere is a proof.

    It raises `BeyondAlgebraError` if it cannot say.
    """
    origins, first = definition.origins()[::-1], first_of(definition)
    if any(not origin.wrt or origin.via or origin.by_edge for origin in origins):
        raise BeyondAlgebraError
    written = _in_algebra(first.original.outputs)
    given = _in_algebra(outputs)
    if any(node.op is Op.CONST and node.value != node.value for node in g.walk(written)):
        raise BeyondAlgebraError
    start_afresh()
    inputs = definition.program.inputs
    facts = nonempty(first.program.inputs)
    facts += [gap for failed, _ in first.program.checks for gap in conditions_of(~failed)]
    known, found = facts_of(definition), []
    for roots, case in cases_of([*inputs, *written, *given], facts):
        own, roots = roots[: len(inputs)], roots[len(inputs) :]
        if not reads_are_in_range(roots, case):
            raise BeyondAlgebraError
        roots = decided(without_tests_for_infinity(roots), case)
        assumed = dict(zip(own, known.values()))
        # Symmetry holds at the point, and not along the way on which a derivative is taken.
        algebra = TensorAlgebra({k: v._replace(symmetric=False) for k, v in assumed.items()})
        reader = PolynomialReader(algebra)
        wanted = [(reader.read(root), root.shape) for root in roots[: len(written)]]
        judge = Judge(algebra, Atom("name", None, 0).serial, case, assumed)
        for origin in origins:
            wanted = _Reference(reader, own, case).derived(origin, wanted)
        for (value, shape), root in zip(wanted, roots[len(written) :], strict=True):
            if shape != root.shape:
                raise BeyondAlgebraError
            found += judge.doubts(reader.read(root) - value, g.axes(shape))
    return found


def _in_algebra(roots: Sequence[Node]) -> list[Node]:
    """With inverses and determinants for the routines, and nothing that is not finite."""
    for node in g.walk(roots):
        is_unknown = node.op is Op.CALL and _EXACT.isdisjoint(node.site.routine.tags)
        if is_unknown or node.op is Op.SCAN:
            raise BeyondAlgebraError
    roots, uses = unfold(roots)[0], set()
    for node in g.walk(roots):
        if node.op is Op.CALL and node.site.routine.display != "inline":
            raise BeyondAlgebraError
        if node.op is Op.DATA and not np.isfinite(node.table.values).all():
            raise BeyondAlgebraError
        infinities = [
            arg.value for arg in node.args if arg.op is Op.CONST and math.isinf(arg.value)
        ]
        uses |= {
            (value, node.op in (Op.LT, Op.LE, Op.EQ), node.op is Op.SELECT) for value in infinities
        }
    # A mask of -inf is the limit of one that is finite, unless something tests for it.
    masks = {use for use in uses if not use[1]}
    if masks - {(-math.inf, False, True)} or (masks and (-math.inf, True, False) in uses):
        raise BeyondAlgebraError
    return roots


class _Reference:
    def __init__(self, reader: PolynomialReader, inputs: Sequence[Node], facts: Conditions) -> None:
        self._reader, self._inputs, self._facts = reader, inputs, facts

    def derived(self, origin: Origin, values: Sequence[Array]) -> list[Array]:
        """As in `reference.Reference`."""
        method, wrt = origin.method, origin.wrt
        extra = self._inputs[len(origin.parent.program.inputs) :]

        def along(array: Array) -> Array:
            parts = [self._weighted(w, self._by(array, x)) for w, x in zip(extra, wrt)]
            return total(parts), array[1]

        if method == "jacobian":
            found = [self._by(value, x) for value in values for x in wrt]
        elif method == "jvp":
            found = list(map(along, values))
        else:
            scalar = total(map(self._weighted, extra, values)) if method == "vjp" else values[0][0]
            found = [self._by((scalar, ()), x) for x in wrt]
            if method == "hessian":
                found = [self._by(gradient, x) for gradient in found for x in wrt]
            elif method == "hvp":
                found = list(map(along, found))
        return [*values, *found] if origin.value else found

    def _weighted(self, weights: Node, array: Array) -> Polynomial:
        """Summed over the last axes."""
        value, shape = array
        over = g.axes(shape)[len(shape) - len(weights.shape) :]
        return (value * self._reader.read(g.read(weights, over))).summed(over)

    def _by(self, array: Array, target: Target) -> Array:
        value, lead = array
        shape = tuple(decided(target.shape, self._facts))
        by = [fresh(length) for length in shape]
        seeds: list[tuple[Node, Positions, list[Node], list[Node]]] = []
        start = g.integer(0)
        for base, own, position in target.pieces:
            if not isinstance(base, Node) or base.op is not Op.INPUT:
                raise BeyondAlgebraError
            over = [fresh(length) for length in decided(own, self._facts)]
            names = dict(zip(g.axes(tuple(map(g.extent, over))), over))
            at = g.substitute_all(decided(position, self._facts), names)
            if len(target.pieces) == 1 and own == target.shape:
                places = over
            elif len(shape) == 1 and len(own) <= 1:
                places, start = [start + sum(over)], start + g.volume(map(g.extent, over))
            else:
                raise BeyondAlgebraError
            if not all(p.plain for p in at):
                raise BeyondAlgebraError
            node = self._inputs[base.identity]
            seeds.append((node, tuple([at[k] for k in long_axes(node.shape)]), over, places))

        def seed(node: Node, at: Positions) -> Polynomial:
            return total(
                product([*map(DELTA, at, position), *map(DELTA, by, places)]).summed(over)
                for base, position, over, places in seeds
                if base is node
            )

        found = Differential(self._reader.algebra, seed).of(value)
        return found.substituted(dict(zip(by, g.axes(shape, len(lead))))), (*lead, *shape)
