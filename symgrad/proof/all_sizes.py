"""That two sums over indices are equal, whatever the sizes.

Their difference must cancel term by term. Terms that are left with conditions on their indices, as
those of slices are, must cancel in each case that the conditions allow:

    sum_i [i < n - 1] x[i + 1]**2 - sum_k [k >= 1] x[k]**2   is   sum_k 0*x[k]**2
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.algebra.atoms import TensorAlgebra, definition
from symgrad.algebra.bounds import are_contradictory, decided, implies
from symgrad.algebra.polynomials import (
    ANY,
    BRACKET,
    DELTA,
    BeyondAlgebraError,
    Polynomial,
    Power,
    Rational,
    Summation,
    fresh,
    labelled,
    moved,
    normal,
    numbering,
    placed,
)
from symgrad.algebra.rules import rewritten
from symgrad.base.assumptions import Assumption
from symgrad.base.budget import checkpoint
from symgrad.graph import Node, Op

#: Integers that are all 0 or more.
Conditions: TypeAlias = list[Node]

_MOST_CASES = 24


def cases_of(roots: Sequence[Node], facts: Conditions) -> Iterator[tuple[list[Node], Conditions]]:
    """The roots for each outcome of their tests of sizes, with the sizes that it is for."""
    pending = [(list(roots), facts)]
    for _ in range(2 * _MOST_CASES):
        if not pending:
            return
        roots, facts = pending.pop()
        roots = decided(roots, facts)
        tests = [n for n in g.walk(roots) if n.op in (Op.POS, Op.GE0) and n.plain and not n.free]
        if not tests:
            yield roots, facts
        for gap in [tests[0].args[0], -1 - tests[0].args[0]] if tests else ():
            pending += [] if are_contradictory([*facts, gap]) else [(roots, [*facts, gap])]
    raise BeyondAlgebraError


def conditions_of(test: Node) -> Conditions:
    """Some of what follows from a test."""
    parts = [part for part in g.conjuncts(test) if part.plain and part.op in (Op.GE0, Op.EQ0)]
    return [part.args[0] * sign for part in parts for sign in (1, -1)[: 1 + (part.op is Op.EQ0)]]


def reads_are_in_range(roots: Sequence[Node], facts: Conditions) -> bool:
    """Wherever they are selected. The algebra would continue a formula beyond its array's end."""
    #: The arrays of which every entry is in order. Any other is judged where it is read.
    sound: set[Node] = set()

    def is_sound(root: Node) -> bool:
        seen: set[tuple[Node, frozenset[Node]]] = set()
        pending = [(root, frozenset[Node]())]
        while pending:
            checkpoint()
            node, known = pending.pop()
            if node.op is Op.REDUCE or not node.free:
                known = frozenset([gap for gap in known if gap.free <= node.free])
            if (node, known) in seen or node in sound:
                continue
            seen.add((node, known))
            if node.op is Op.SELECT:
                test, yes, no = node.args
                pending += [(test, known), (yes, known.union(conditions_of(test)))]
                pending.append((no, known.union(conditions_of(~test))))
            elif node.op is Op.AND:
                pending += [(arg, known.union(conditions_of(node))) for arg in node.args]
            elif node.op is Op.READ:
                array, *at = node.args
                for i, n in zip(at, array.shape):
                    is_own = i.op is Op.INDEX and g.extent(i) is n
                    if not (
                        is_own or all(implies([*facts, *known], gap) for gap in (i, n - 1 - i))
                    ):
                        return False
                if array.op is Op.BUILD and array not in sound:
                    array = g.substitute(array.args[0], dict(zip(g.axes(array.shape), at)))
                pending.append((array, known))
            else:
                pending += [(arg, known) for arg in node.args]
        return True

    for node in g.walk(roots):
        sound |= {node} if node.op is Op.BUILD and is_sound(node) else set()
    return all(map(is_sound, roots))


class Judge:
    """The atoms before `first` are those of the user's own formula, which both sides may share."""

    def __init__(
        self, loose: TensorAlgebra, first: int, facts: Conditions, known: Mapping[Node, Assumption]
    ) -> None:
        self._loose, self._first, self._facts = loose, first, facts
        self._strict = TensorAlgebra(known, strict=True)

    def doubts(self, difference: Polynomial, axes: Sequence[Node]) -> list[Conditions]:
        """For each part that does not cancel, indices and sizes at which it is left."""

        def opened(bound: list[Node], powers: list[Power]) -> Polynomial | None:
            for k, (atom, at, exponent) in enumerate(powers):
                if atom.kind == "group" and atom.serial > self._first and exponent >= 1:
                    rest = [*powers[:k], (atom, at, exponent - 1), *powers[k + 1 :]]
                    return (definition(atom, at) * normal(1, (), rest)).summed(bound)
            return None

        difference = self._loose.reduced(rewritten(difference, opened))
        facts = [*self._facts, *axes]
        if not _left_over(difference, facts):
            return []
        return _left_over(self._strict.reduced(self._strict.adopt(difference)), facts)


def _left_over(value: Polynomial, facts: Conditions) -> list[Conditions]:
    alike: dict[Summation, list[tuple[Rational, Conditions]]] = {}
    for term, c in value.ordered:
        data, conditions = _over_all_integers(term)
        alike.setdefault(data, []).append((c, conditions))
    found = [_witness(terms, facts) for terms in alike.values()]
    return [where for where in found if where is not None]


def _over_all_integers(term: Summation) -> tuple[Summation, Conditions]:
    """The factors that hold data, and the conditions, the ranges of the bound indices among them.

    Each bound index is shifted so that it is the first position in which it stands.
    """
    parts = g.walk([position for _, at, _ in term.powers for position in at])
    if any(n.op not in (Op.POLY, Op.INDEX) and not n.free.isdisjoint(term.bound) for n in parts):
        # A quotient is simplified for the range of its index, so that must not be shifted.
        return term, []
    names = {k: fresh(ANY) for k in term.bound}
    powers = moved(term.powers, names)
    conditions = [gap for k, new in names.items() for gap in (new, g.extent(k) - 1 - new)]
    for atom, at, _ in powers:
        conditions += [at[0] - at[1], at[1] - at[0]] if atom is DELTA else at * (atom is BRACKET)
    data = [power for power in powers if power[0] is not DELTA and power[0] is not BRACKET]
    bound = list(names.values())
    for k in bound:
        lines = [
            ((atom.key, 0 if atom.symmetries else slot, g.offset(p)[1]), g.fixed(line[0]), line[1])
            for atom, at, _ in data
            for slot, p in enumerate(at)
            if p.free.intersection(bound) == {k} and (line := g.affine(p, k))
        ]
        if usable := [line for line in lines if line[1] in (1, -1)]:
            _, slope, offset = min(usable, key=lambda line: line[0])
            shift = {k: (k - offset) * (slope or 1)}
            data, conditions = moved(data, shift), [placed(gap, shift) for gap in conditions]
    numbers = numbering(bound, data)
    return labelled(bound, data), [placed(gap, numbers) for gap in conditions]


def _witness(terms: Sequence[tuple[Rational, Conditions]], facts: Conditions) -> Conditions | None:
    """A case in which the coefficients of the terms whose conditions hold do not add up to 0."""
    checkpoint()
    if are_contradictory(facts):
        return None
    gap = next((conditions[0] for _, conditions in terms if conditions), None)
    if gap is None:
        return facts if sum([c for c, _ in terms]) else None
    holding = [(c, [other for other in conditions if other is not gap]) for c, conditions in terms]
    failing = [(c, conditions) for c, conditions in terms if gap not in conditions]
    found = _witness(holding, [*facts, gap])
    return _witness(failing, [*facts, -1 - gap]) if found is None and failing else found
