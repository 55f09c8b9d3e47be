"""Sums of terms, each a product of atoms that is summed over some of its indices.

    sum_j A[i, j]*(sum_k δ[j, k]*x[k]) - sum_l x[l]*A[i, l]   is   0

Terms that differ only in the names of their bound indices, in the order of their factors or by a
symmetry of an atom are one term. Indices and positions are the graph's own integers.
"""

from __future__ import annotations

import functools
import itertools
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.integers import ge0

Rational: TypeAlias = int | Fraction
Positions: TypeAlias = tuple[Node, ...]
Power: TypeAlias = "tuple[Atom, Positions, Rational]"

#: The extent of an index that stands for any position at all. Nothing may be deduced from it.
ANY = g.size("~any")
_MOST_TERMS = 3000
_serials = itertools.count()


class BeyondAlgebraError(Exception):
    """The formula is too large, or holds something that the algebra does not know."""


@dataclass(eq=False, repr=False)
class Atom:
    """An array that is taken as a whole. Its `args` are in the indices `formal(0)`, ..."""

    #: "input", "size", "number", "delta", "bracket", "group", "function", "inv", "det", "max",
    #: "min" or "name".
    kind: str
    head: Any
    #: The same in every process, and so the only thing to sort by.
    key: int
    args: tuple[Polynomial, ...] = ()
    #: The indices that it binds itself, such as the row and column of a matrix to invert.
    inner: Positions = ()
    #: The orders of its positions that leave it as it is, but for the plain one.
    symmetries: tuple[tuple[int, ...], ...] = ()
    nonnegative: bool = False
    #: Its values are 0 and 1.
    idempotent: bool = False
    #: Whether it is analytic in real inputs, and whether it depends on any.
    smooth: bool = True
    varies: bool = False
    #: Whether it is finite wherever the inputs are.
    total: bool = True
    #: It is made after all that it holds.
    serial: int = field(default_factory=lambda: next(_serials))

    def orders(self, at: Positions) -> Iterator[Positions]:
        yield at
        for order in self.symmetries:
            yield tuple([at[k] for k in order])

    def __call__(self, *at: Node) -> Polynomial:
        return normal(1, (), [(self, at, 1)])


#: 1 where its two positions are equal, and where its one position is 0 or more.
DELTA = Atom(
    "delta", None, 1, symmetries=((1, 0),), nonnegative=True, idempotent=True, smooth=False
)
BRACKET = Atom("bracket", None, 2, nonnegative=True, idempotent=True, smooth=False)


class Summation(NamedTuple):
    """A term without its coefficient. Its bound indices are numbered -1, -2, ..."""

    bound: Positions
    powers: tuple[Power, ...]

    @property
    def key(self) -> int:
        return hash((tuple([k.key for k in self.bound]), tuple(map(_power_key, self.powers))))

    def opened(self) -> tuple[list[Node], list[Power]]:
        """With new names for the bound indices, which nothing else can capture."""
        names = {k: fresh(g.extent(k)) for k in self.bound}
        return list(names.values()), moved(self.powers, names)


UNIT = Summation((), ())


class Polynomial:
    """Immutable, and equal to another with the same terms."""

    def __init__(self, terms: Mapping[Summation, Rational]) -> None:
        self.terms = {term: c for term, c in terms.items() if c}

    @functools.cached_property
    def ordered(self) -> list[tuple[Summation, Rational]]:
        return sorted(self.terms.items(), key=lambda item: item[0].key)

    @functools.cached_property
    def key(self) -> int:
        return hash(tuple([(term.key, c.numerator, c.denominator) for term, c in self.ordered]))

    @functools.cached_property
    def free(self) -> frozenset[Node]:
        return frozenset(
            i for term in self.terms for i in indices_in(term.powers) if i not in term.bound
        )

    @property
    def number(self) -> Rational | None:
        """Its value, if that is rational."""
        return self.terms.get(UNIT, 0) if self.terms.keys() <= {UNIT} else None

    @property
    def only(self) -> tuple[Summation, Rational] | None:
        return next(iter(self.terms.items())) if len(self.terms) == 1 else None

    def atoms(self) -> list[Atom]:
        return list({atom: None for term, _ in self.ordered for atom, _, _ in term.powers})

    def __hash__(self) -> int:
        return self.key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return total([self, other])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return total([self, other.scaled(-1)])

    def scaled(self, factor: Rational) -> Polynomial:
        return self if factor == 1 else Polynomial({t: c * factor for t, c in self.terms.items()})

    def __mul__(self, other: Polynomial) -> Polynomial:
        for a, b in ((self, other), (other, self)):
            if (factor := a.number) is not None:
                return b.scaled(factor)
        if len(self) * len(other) > _MOST_TERMS:
            raise BeyondAlgebraError
        rights = [(*term.opened(), c) for term, c in other.terms.items()]
        return total(
            normal(c * d, [*term.bound, *bound], [*term.powers, *powers])
            for term, c in self.terms.items()
            for bound, powers, d in rights
        )

    def summed(self, indices: Iterable[Node]) -> Polynomial:
        over = [i for i in indices if i.op is Op.INDEX]
        if not over:
            return self
        return total(normal(c, [*t.bound, *over], t.powers) for t, c in self.terms.items())

    def substituted(self, mapping: Mapping[Node, Node]) -> Polynomial:
        own = {i: new for i, new in mapping.items() if i is not new and i in self.free}
        if not own:
            return self
        return total(normal(c, t.bound, moved(t.powers, own)) for t, c in self.terms.items())

    def __repr__(self) -> str:
        def power(atom: Atom, at: Positions, exponent: Rational) -> str:
            name = f"{atom.kind if atom.head is None else atom.head}#{atom.serial}"
            return f"{name}{list(at) or ''}" + f"^{exponent}" * (exponent != 1)

        terms = [" ".join([str(c), *[power(*p) for p in t.powers]]) for t, c in self.ordered]
        return " + ".join(terms) or "0"


def magnitude(value: Rational) -> Rational:
    return value if value > 0 else -value


def rational(value: Rational) -> Polynomial:
    return Polynomial({UNIT: value})


ZERO, ONE = rational(0), rational(1)


def total(parts: Iterable[Polynomial]) -> Polynomial:
    terms: dict[Summation, Rational] = {}
    for part in parts:
        for term, c in part.terms.items():
            terms[term] = terms.get(term, 0) + c
        if len(terms) > _MOST_TERMS:
            raise BeyondAlgebraError
    return Polynomial(terms)


def product(parts: Iterable[Polynomial]) -> Polynomial:
    return functools.reduce(Polynomial.__mul__, sorted(parts, key=len), ONE)


class _Indices(threading.local):
    last = 1000


_indices = _Indices()


def fresh(extent: Node) -> Node:
    _indices.last += 1
    return g.index(_indices.last, extent)


def start_afresh() -> None:
    """Before a formula or a proof. Indices break ties, which earlier work must not decide."""
    _indices.last = _Indices.last


@functools.cache
def formal(number: int) -> Node:
    return g.index(number, ANY)


def checksum(thing: object) -> int:
    return zlib.crc32(str(thing).encode(errors="replace"))


def indices_in(powers: Iterable[Power]) -> set[Node]:
    return {i for _, at, _ in powers for position in at for i in position.free}


def placed(position: Node, mapping: Mapping[Node, Node]) -> Node:
    if position.op is Op.INDEX:
        return mapping.get(position, position)
    return position if position.free.isdisjoint(mapping) else g.substitute(position, mapping)


def moved(powers: Iterable[Power], mapping: Mapping[Node, Node]) -> list[Power]:
    if not mapping:
        return list(powers)
    return [(atom, tuple([placed(p, mapping) for p in at]), e) for atom, at, e in powers]


@functools.cache
def _size(size: Node) -> Atom:
    return Atom(
        "size",
        size,
        size.key,
        nonnegative=size.op is Op.POS or (size.op is Op.SIZE and not size.signed),
    )


def of_sizes(length: Node) -> Polynomial:
    """An integer formula in sizes, as a real number."""
    return total(
        normal(c, (), [(_size(size), (), 1) for size in sizes])
        for sizes, c in g.terms(length).items()
    )


def of_condition(condition: Node) -> Polynomial:
    """1 where a condition on indices and sizes holds, and else 0."""
    op, args = condition.op, condition.args
    if op is Op.CONST:
        return rational(int(condition.literal))
    if op in (Op.GE0, Op.EQ0):
        return BRACKET(args[0]) if op is Op.GE0 else DELTA(args[0], g.integer(0))
    if op not in (Op.NOT, Op.AND, Op.OR):
        raise BeyondAlgebraError
    parts = list(map(of_condition, args))
    if op is Op.AND:
        return product(parts)
    return ONE - (parts[0] if op is Op.NOT else product([ONE - part for part in parts]))


def normal(coefficient: Rational, bound: Sequence[Node], powers: Iterable[Power]) -> Polynomial:
    """The term in normal form. It may be several, if a sum over nothing leaves a factor `n - 1`."""
    over, own = [k for k in bound if k.op is Op.INDEX], list(powers)
    if any(atom is DELTA or atom is BRACKET for atom, _, _ in own):
        if (solved := _without_deltas(over, own)) is None:
            return ZERO
        over, own = solved
    merged: dict[tuple[Atom, Positions], Rational] = {}
    for atom, at, exponent in own:
        place = atom, _least(atom, at)
        # Where these have an inverse, it is themselves. Elsewhere they are a mask, which must stay.
        is_mask = atom.idempotent or atom.head == "sign"
        merged[place] = merged.get(place, 0) + (magnitude(exponent) if is_mask else exponent)
    own = []
    for (atom, at), exponent in merged.items():
        if atom.kind == "number" and isinstance(atom.head, int):
            whole, exponent = divmod(exponent, 1)
            coefficient = coefficient * Fraction(atom.head) ** whole
        elif atom.idempotent:
            exponent = 1
        elif atom.head == "sign" and exponent and exponent.denominator == 1:
            exponent = exponent % 2 or (0 if is_generic(atom.args[0]) else 2)
        if exponent:
            own.append((atom, at, exponent.numerator if exponent.denominator == 1 else exponent))
    used = indices_in(own) if over else ()
    term = Polynomial({labelled([k for k in over if k in used], own): coefficient})
    idle = [g.extent(k) for k in over if k not in used]
    return product([term, *map(of_sizes, idle)]) if idle else term


def is_generic(value: Polynomial) -> bool:
    """Whether it is 0 only at single points, as an analytic function of real inputs is."""
    atoms = value.atoms()
    return all(atom.smooth for atom in atoms) and any(atom.varies for atom in atoms)


def _least(atom: Atom, at: Positions) -> Positions:
    return min(atom.orders(at), key=lambda own: [p.key for p in own]) if atom.symmetries else at


def _power_key(power: Power) -> tuple[int, ...]:
    atom, at, exponent = power
    return atom.key, *[p.key for p in at], exponent.numerator, exponent.denominator


def _is_formal(position: Node) -> bool:
    return any(g.extent(i) is ANY for i in position.free)


def _without_deltas(
    bound: list[Node], powers: list[Power]
) -> tuple[list[Node], list[Power]] | None:
    """Solves each equation for an index, and drops the conditions that are decided. None is 0."""
    equations = [at[0] - at[1] for atom, at, _ in powers if atom is DELTA]
    rest = [power for power in powers if power[0] is not DELTA]
    kept: list[Node] = []
    while equations:
        equations.sort(key=lambda gap: not gap.free.isdisjoint(bound))
        gap = equations.pop()
        is_decidable = not gap.free or not _is_formal(gap)
        if is_decidable and (test := g.eq0(gap)).op is Op.CONST:
            if not test.literal:
                return None
            continue
        index, value, remainder = _solved(gap, bound)
        if index is None:
            kept.append(gap)
            continue
        equations = [placed(other, {index: value}) for other in equations] + remainder
        rest = moved(rest, {index: value})
        if index in bound:
            bound = [k for k in bound if k is not index]
            rest += [(BRACKET, (p,), 1) for p in (value, g.extent(index) - 1 - value)]
            kept = [placed(other, {index: value}) for other in kept]
        else:
            kept = [placed(other, {index: value}) for other in kept] + [gap]
    found: list[Power] = []
    for atom, at, exponent in rest:
        if atom is BRACKET and not _is_formal(at[0]):
            test = ge0(at[0])
            if test is g.FALSE:
                return None
            found += [] if test is g.TRUE else [(BRACKET, test.args, 1)]
        else:
            found.append((atom, at, exponent))
    for gap in kept:
        index, value, remainder = _solved(gap, g.by_number(gap.free))
        sides = (gap, g.integer(0)) if index is None or remainder else (index, value)
        found.append((DELTA, sides, 1))
    return bound, found


def _solved(gap: Node, bound: Sequence[Node]) -> tuple[Node | None, Node, list[Node]]:
    """An index, its value where the gap is 0, and what else must then be 0.

    It is a bound index if there is one, and else the last of the free ones.
    """
    own = g.by_number(gap.free.intersection(bound) or gap.free)[::-1]
    lines = [(i, g.fixed(line[0]), line[1]) for i in own if (line := g.affine(gap, i))]
    for index, slope, offset in lines:
        if slope in (1, -1):
            return index, offset * -slope, []
    for index, slope, offset in lines:
        if slope and index in bound and not _is_formal(gap):
            value = (-offset if slope > 0 else offset) // abs(slope)
            return index, value, [value * slope + offset]
    return None, gap, []


def labelled(bound: Sequence[Node], powers: Sequence[Power]) -> Summation:
    names = numbering(bound, powers)
    own = [(atom, _least(atom, at), e) for atom, at, e in moved(powers, names)]
    return Summation(tuple(names.values()), tuple(sorted(own, key=_power_key)))


def numbering(bound: Sequence[Node], powers: Sequence[Power]) -> dict[Node, Node]:
    """Numbers the bound indices by how they are used, and not by what they were called."""
    if len(bound) > 1:
        colours = _refined({k: g.extent(k).key for k in bound}, powers)
        while len(set(colours.values())) < len(bound):
            values = list(colours.values())
            tied = min((k for k in bound if values.count(colours[k]) > 1), key=colours.__getitem__)
            colours = _refined(colours | {tied: colours[tied] + 1}, powers)
        bound = sorted(bound, key=colours.__getitem__)
    return {k: g.index(-1 - number, g.extent(k)) for number, k in enumerate(bound)}


def _refined(colours: dict[Node, int], powers: Sequence[Power]) -> dict[Node, int]:
    """Colour refinement, until it tells no more indices apart."""

    def shade(position: Node) -> int:
        if position.op is Op.INDEX or position.free.isdisjoint(colours):
            return colours.get(position, position.key)
        parts = g.terms(position).items()
        return sum([hash((c, *[colours.get(atom, atom.key) for atom in m])) for m, c in parts])

    while (count := len(set(colours.values()))) < len(colours):
        new = dict(colours)
        for atom, at, exponent in powers:
            for order in atom.orders(at):
                look = hash(
                    (atom.key, *map(shade, order), exponent.numerator, exponent.denominator)
                )
                for slot, position in enumerate(order):
                    for k in position.free.intersection(colours):
                        new[k] += hash((slot, look, shade(position))) ** 2
        colours = {k: hash((colour,)) for k, colour in new.items()}
        if len(set(colours.values())) <= count:
            break
    return colours
