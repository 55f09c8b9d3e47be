"""What a normal form of polynomials cannot see: a sum over itself, a matrix times its inverse.

    x[i]*(1 + x[i])**-1             becomes   1 - (1 + x[i])**-1
    sum_k A[i, k]*inv(A + B)[k, j]  becomes   δ[i, j] - sum_k B[i, k]*inv(A + B)[k, j]

Each rule is an identity, so stopping early or missing a match loses nothing but a cancellation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias

from symgrad import graph as g
from symgrad.algebra.polynomials import (
    DELTA,
    Atom,
    Polynomial,
    Positions,
    Power,
    Rational,
    Summation,
    formal,
    normal,
    placed,
    total,
)
from symgrad.graph import Node, Op

#: From the bound indices and the factors of a term to something equal, or None to leave it.
Rule: TypeAlias = Callable[[list[Node], list[Power]], Polynomial | None]
Binding: TypeAlias = dict[Node, Node]

_MOST_ROUNDS = 40


def rewritten(value: Polynomial, rule: Rule) -> Polynomial:
    """With the rule applied to each term, again and again."""
    settled: set[Summation] = set()
    for _ in range(_MOST_ROUNDS):
        parts, is_changed = [], False
        for term, c in value.ordered:
            new = None if term in settled else rule(*term.opened())
            if new is None:
                settled.add(term)
            is_changed |= new is not None
            parts.append(Polynomial({term: c}) if new is None else new.scaled(c))
        if not is_changed:
            break
        value = total(parts)
    return value


def is_unit(atom: Atom) -> bool:
    """Whether it is a constant, which a rule may divide by."""
    return atom.kind in ("size", "number")


def units_of(term: Summation, c: Rational) -> Polynomial:
    """The inverse of the coefficient and of the constant factors."""
    return normal(1 / Fraction(c), (), [(a, at, -e) for a, at, e in term.powers if is_unit(a)])


def matches(
    pattern: Summation, bound: Sequence[Node], powers: Sequence[Power], binding: Binding
) -> Iterator[tuple[Binding, list[Node], list[Power]]]:
    """Each way in which the pattern, but for its constants, divides a term; and what is left.

    The formal indices of the pattern stand for any position. Its bound ones stand for bound indices
    that nothing else uses.
    """

    def search(
        wanted: Sequence[Power], left: Mapping[tuple[Atom, Positions], Rational], known: Binding
    ) -> Iterator[tuple[Binding, list[Power]]]:
        if not wanted:
            yield known, [(atom, at, e) for (atom, at), e in left.items() if e]
            return
        own, places, power = wanted[0]
        for (atom, at), exponent in left.items():
            if atom is own and (exponent >= power if power > 0 else exponent <= power):
                for order in atom.orders(at):
                    if (more := _unified(places, order, known)) is not None:
                        yield from search(wanted[1:], {**left, (atom, at): exponent - power}, more)

    wanted = [power for power in pattern.powers if not is_unit(power[0])]
    for found, rest in search(wanted, {(atom, at): e for atom, at, e in powers}, binding):
        taken = [found[k] for k in pattern.bound]
        others = [p for k, p in found.items() if k not in pattern.bound]
        others += [p for _, at, _ in rest for p in at]
        is_own = all(
            k in bound and g.extent(k) is g.extent(j) for k, j in zip(taken, pattern.bound)
        )
        if (
            is_own
            and len(set(taken)) == len(taken)
            and all(p.free.isdisjoint(taken) for p in others)
        ):
            yield found, [k for k in bound if k not in taken], rest


def _unified(places: Positions, at: Positions, known: Binding) -> Binding | None:
    known = dict(known)
    for place, position in sorted(zip(places, at), key=lambda pair: pair[0].op is not Op.INDEX):
        if place.op is Op.INDEX:
            known.setdefault(place, position)
        if not place.free <= known.keys() or placed(place, known) is not position:
            return None
    return known


@functools.lru_cache(256)
def _leading(value: Polynomial) -> tuple[Summation, Rational] | None:
    """The term of highest degree."""

    def degree(item: tuple[Summation, Rational]) -> Rational:
        own = item[0].powers
        if any(atom.idempotent or atom.head == "sign" for atom, _, _ in own):
            return 0
        return sum([e for atom, _, e in own if not is_unit(atom)])

    best = max(value.ordered, key=degree, default=None)
    return best if best and degree(best) > 0 else None


def cancel(bound: list[Node], powers: list[Power], sums_too: bool) -> Polynomial | None:
    """One step. Without `sums_too` it takes only those that leave a single term."""
    for k, (atom, at, exponent) in enumerate(powers):
        if not atom.args or not (sums_too or len(atom.args[0]) == 1):
            continue
        new = None
        if atom.kind == "inv" and exponent == 1:
            new = _times_inverse(atom, at, bound, [*powers[:k], *powers[k + 1 :]])
        elif atom.kind == "group" and exponent < 0:
            new = _over_itself(atom, at, bound, powers)
        if new is not None:
            return new
    return None


def _over_itself(
    group: Atom, at: Positions, bound: list[Node], powers: list[Power]
) -> Polynomial | None:
    [value], given = group.args, {formal(k): position for k, position in enumerate(at)}
    if not (lead := _leading(value)):
        return None

    def instead(term: Summation, c: Rational) -> Polynomial:
        """The term without its constants, as the whole less the others."""
        others = (value - Polynomial({term: c})).substituted(given)
        return (group(*at) - others) * units_of(term, c)

    for _, over, rest in matches(lead[0], bound, powers, given):
        return (instead(*lead) * normal(1, (), rest)).summed(over)
    # Partial fractions: 1/(x*(1 + x)) is 1/x - 1/(1 + x).
    constants = [item for item in value.ordered if all(is_unit(a) for a, _, _ in item[0].powers)]
    if len(constants) == 1:
        others = (value - Polynomial(dict(constants))).substituted(given)
        for atom, places, exponent in powers:
            if (
                exponent < 0
                and not is_unit(atom)
                and all(
                    any((a, p) == (atom, places) and e > 0 for a, p, e in term.powers)
                    for term in others.terms
                )
            ):
                return (instead(*constants[0]) * normal(1, (), powers)).summed(bound)
    return None


def _times_inverse(
    inverse: Atom, at: Positions, bound: list[Node], powers: list[Power]
) -> Polynomial | None:
    [matrix], (row, column) = inverse.args, inverse.inner
    if not (lead := _leading(matrix)):
        return None
    for *batch, i, j in inverse.orders(at):
        given = {formal(k): position for k, position in enumerate(batch)}
        for shared, other, joined, outer in ((i, j, column, row), (j, i, row, column)):
            if shared not in bound or g.extent(shared) is not g.extent(row):
                continue
            for found, over, rest in matches(lead[0], bound, powers, given | {joined: shared}):
                places = [other, *batch, *[p for _, own, _ in rest for p in own], found.get(outer)]
                if any(p is None or shared in p.free for p in places):
                    continue
                others = (matrix - Polynomial(dict([lead]))).substituted(
                    given | {joined: shared, outer: found[outer]}
                )
                value = DELTA(found[outer], other) - (others * inverse(*at)).summed([shared])
                value = value * units_of(*lead) * normal(1, (), rest)
                return value.summed([k for k in over if k is not shared])
    return None
