"""From a polynomial to the shortest form in matrix notation that a small search finds.

    sum_i X[i, j]*p[i] - sum_i X[i, j]*y[i]   becomes   X.T @ (p - y)

Brackets are opened one after another, from the outside in. After each, the user's names are put in,
common factors are taken out again, and the sums over indices are read as products of matrices.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.algebra.atoms import TensorAlgebra, arguments, definition, long_axes
from symgrad.algebra.polynomials import (
    BRACKET,
    DELTA,
    ZERO,
    Atom,
    BeyondAlgebraError,
    Polynomial,
    Positions,
    Power,
    Rational,
    Summation,
    formal,
    fresh,
    indices_in,
    magnitude,
    normal,
    placed,
    total,
)
from symgrad.algebra.rules import is_unit, matches, rewritten, units_of
from symgrad.graph import Node, Op
from symgrad.show.matrix import forms as m
from symgrad.show.matrix.forms import Form

#: How far brackets are opened, and after how many products the search settles for what it has.
_MOST_OPENED, _MOST_FACTORS, _PATIENCE, _MOST_TRIES = 16, 40, 3, 3000
_STEPS = ("where", "heaviside", "maximum", "minimum")


class NoMatrixFormError(BeyondAlgebraError):
    """It needs indices, as a stencil or a gather does."""


class Indexed(NamedTuple):
    """A form with an index on each axis."""

    form: Form
    indices: Positions = ()


class MatrixWriter:
    """`batch` has the lengths of the axes that lead matrices."""

    def __init__(self, algebra: TensorAlgebra, batch: Sequence[Node] = ()) -> None:
        self.algebra, self._batch = algebra, list(batch)
        self._strict = TensorAlgebra(algebra.facts, strict=True)
        self._names: list[Atom] = []
        #: The atoms before this are values of the forward pass.
        self._first_adjoint = 0
        self._known: dict[Any, Indexed | None] = {}
        self._centred: dict[Any, bool] = {}
        self._tries = 0

    def name(self, label: str | None, value: Polynomial, axes: Positions) -> None:
        """From now on the value is written by that name. With no label it is only kept whole."""
        value, own = self.algebra.group(value), [i for i in axes if i.op is Op.INDEX]
        powers = [p for p in value.only[0].powers if not is_unit(p[0])] if value.only else []
        is_input = len(powers) == 1 and not powers[0][0].args and powers[0][2] == 1
        if not powers or is_input or value.free != {*own} or len(self._core(own)) > 2:
            return
        closed = value.substituted({i: formal(k) for k, i in enumerate(own)})
        atom = Atom("name", label, hash((len(self._names), closed.key)), (closed,))
        if len(own) == 2 and value.substituted(dict(zip(own, own[::-1]))) == value:
            atom.symmetries = ((1, 0),)
        self._names.append(atom)

    def end_forward_pass(self, values: Sequence[Polynomial]) -> None:
        """Notes which atoms it has made, and finds its softmaxes."""
        self._first_adjoint = Atom("name", None, 0).serial
        for atom in self.algebra.atoms():
            only = atom.args[0].only if atom.kind == "group" else None
            if (
                only
                and only[0].bound
                and [(p[0].head, p[2]) for p in only[0].powers] == [("exp", 1)]
            ):
                self._names.append(_softmax(atom, len(self._names)))

    def array(self, value: Polynomial, shape: Sequence[Node]) -> Form:
        """A value in the axes of a shape. One of more than two is given by its entries."""
        axes = [i for i in g.axes(shape) if i.op is Op.INDEX]
        if len(self._core(axes)) > 2 or axes != self._batch_first(axes):
            return self._best(value, self._names, tuple(axes)).form
        lengths = tuple(map(g.extent, axes))
        return m.filled(self._aligned(self._written(value), axes), lengths)

    def _core(self, indices: Collection[Node]) -> list[Node]:
        return [i for i in indices if g.extent(i) not in self._batch]

    def _batch_first(self, indices: Sequence[Node]) -> list[Node]:
        core = self._core(indices)
        rest = [i for i in indices if i not in core]
        return [*sorted(rest, key=lambda i: self._batch.index(g.extent(i))), *core]

    def _remembered(
        self, key: Any, names: dict[Node, Node], make: Callable[[], Indexed]
    ) -> Indexed:
        """What is made under other names for the indices."""
        if key not in self._known:
            self._known[key] = None
            with contextlib.suppress(NoMatrixFormError):
                self._known[key] = make()
        if (found := self._known[key]) is None:
            raise NoMatrixFormError
        back = {new: old for old, new in names.items()}
        return Indexed(found.form, tuple([back[i] for i in found.indices]))

    def _written(self, value: Polynomial) -> Indexed:
        names = _standard(g.by_number(value.free))
        own = value.substituted(names)
        return self._remembered(own, names, lambda: self._best(own, self._names))

    def _best(self, value: Polynomial, names: Sequence[Atom], entries: Positions = ()) -> Indexed:
        found = []
        for candidate in self._openings(value, names):
            try:
                found.append(self._factored(self._named(candidate, names), entries))
            except NoMatrixFormError:
                continue
            costs = [m.cost(own.form) for own in found]
            if self._tries > _MOST_TRIES or min(costs[-_PATIENCE:]) > min(costs):
                break
        if not found:
            raise NoMatrixFormError
        return min(found, key=lambda own: m.cost(own.form))

    def _openings(self, value: Polynomial, names: Sequence[Atom]) -> Iterator[Polynomial]:
        """The value with ever more of its brackets opened: those of the adjoints first."""
        for step in range(_MOST_OPENED):
            value = rewritten(self.algebra.reduced(value), self._without_centred_sums)
            value = rewritten(value, self._without_idle_masks)
            if step and sum([len(term.powers) for term in value.terms]) > _MOST_FACTORS:
                return
            yield value
            powers = [p for term, _ in self._named(value, names).ordered for p in term.powers]
            closed = [a for a, _, e in powers if a.kind == "group" and e in (1, 2)]
            if not closed or _is_sum_of_squares(value):
                return
            last = max(closed, key=lambda atom: atom.serial)
            value = rewritten(value, lambda bound, own: _opened(last, bound, own))  # noqa: B023

    def _without_centred_sums(self, bound: list[Node], powers: list[Power]) -> Polynomial | None:
        """The sum of `x - mean(x)` is 0."""
        for k in bound:
            [(atom, at, e), *others] = [p for p in powers if k in indices_in([p])]
            is_sum = atom.kind == "group" and len(atom.args[0]) == 2
            if others or e != 1 or not is_sum or atom.serial > self._first_adjoint or k not in at:
                continue
            key = atom, tuple([position is k for position in at])
            if key not in self._centred:
                parts = definition(atom, at).summed([k])
                has_sum = any(own.kind == "group" for own in parts.atoms())
                self._centred[key] = has_sum and not rewritten(parts, _sums_opened)
            if self._centred[key]:
                return ZERO
        return None

    def _without_idle_masks(self, bound: list[Node], powers: list[Power]) -> Polynomial | None:
        """A factor `z >= 0` says nothing beside `heaviside(z)`, nor that beside `maximum(z, 0)`."""
        steps = [p for p in powers if p[0].kind == "function" and p[0].head in _STEPS and p[2] > 0]
        for step in steps if len(steps) > 1 else ():
            both, rest = normal(1, (), steps), normal(1, (), [p for p in steps if p != step])
            if not self._strict.reduced(self._strict.adopt(both - rest)):
                return normal(1, bound, [p for p in powers if p != step])
        return None

    def _named(self, value: Polynomial, names: Sequence[Atom]) -> Polynomial:
        """Products are matched before the single factors that they are made of."""

        def count(name: Atom) -> int:
            return sum([not is_unit(atom) for atom in name.args[0].atoms()])

        present = set(value.atoms())
        for name in sorted(names, key=lambda name: -count(name)):
            if all(atom in present or is_unit(atom) for atom in name.args[0].atoms()):
                value = rewritten(value, lambda bound, own: _by_name(name, bound, own))  # noqa: B023
        return value

    def _factored(self, value: Polynomial, entries: Positions = ()) -> Indexed:
        if entries and len(self._core(value.free)) > 2:
            return self._remembered((value, entries), {}, lambda: self._sum(value, entries))
        names = _standard(g.by_number(value.free))
        own = value.substituted(names)
        found = self._remembered((own, ()), names, lambda: self._sum(own, ()))
        return _entry(found, entries) if entries else found

    def _sum(self, value: Polynomial, entries: Positions) -> Indexed:
        if not entries and len(self._core(value.free)) > 2:
            raise NoMatrixFormError
        found = []
        width = 0 if self._tries > _MOST_TRIES else 3 if len(value) <= 5 else 1
        ways = itertools.islice(self._common_factors(value, entries), width)
        for parts in [*ways, None]:
            try:
                if parts is None:
                    own = [self._term(t, c, entries) for t, c in value.ordered]
                else:
                    bound, factor, inside, rest = parts
                    own = [self._times_sum(bound, factor, inside, entries)]
                    own += [self._factored(rest, entries)] if rest else []
                found.append(self._added(own))
            except NoMatrixFormError:
                continue
        if len(value) > 1 and (content := _content(value)) != 1 and found:
            form, indices = self._factored(value.scaled(1 / Fraction(content)), entries)
            found.append(Indexed(m.times([(form, 1)], content), indices))
        if not found:
            raise NoMatrixFormError
        return min(found, key=lambda own: m.cost(own.form))

    def _common_factors(
        self, value: Polynomial, entries: Positions
    ) -> Iterator[tuple[list[Node], Power, Polynomial, Polynomial]]:
        """The indices to sum over, a factor, what it multiplies, and the other terms."""
        users: dict[Any, dict[Summation, tuple[Positions, Positions, Rational]]] = {}
        for term, _ in value.ordered if len(value) > 1 else ():
            for atom, at, exponent in term.powers:
                for order in atom.orders(at):
                    own = [p for p in order if p in term.bound]
                    look = tuple([(own.index(p), g.extent(p)) if p in own else p for p in order])
                    if atom is not DELTA and all(
                        p in own or p.free.isdisjoint(term.bound) for p in at
                    ):
                        uses = users.setdefault((atom, look, exponent > 0), {})
                        uses.setdefault(term, (at, order, exponent))
        ranked = sorted(users.items(), key=lambda item: (-len(item[1]), len(item[0][1])))
        for (atom, look, _), uses in ranked:
            if len(uses) < 2:
                return
            new = {p: fresh(p[1]) for p in look if isinstance(p, tuple)}
            places = tuple([new.get(p, p) for p in look])
            exponent = min([e for _, _, e in uses.values()], key=magnitude)
            parts = []
            for term, (at, order, _) in uses.items():
                names = {old: place for old, place in zip(order, places) if old is not place}
                powers = [
                    (a, tuple([placed(p, names) for p in own]), e)
                    for a, own, e in [*term.powers, (atom, at, -exponent)]
                    if not (atom.idempotent and (a, own) == (atom, at))
                ]
                if atom.head == "sign":
                    break
                parts.append(
                    normal(value.terms[term], [k for k in term.bound if k not in names], powers)
                )
            else:
                inside = total(parts)
                if len(self._core(inside.free)) <= 2 or (entries and not new):
                    rest = Polynomial({t: c for t, c in value.terms.items() if t not in uses})
                    yield list(new.values()), (atom, places, exponent), inside, rest

    def _times_sum(
        self, bound: list[Node], factor: Power, inside: Polynomial, entries: Positions
    ) -> Indexed:
        signs = {c > 0 for c in inside.terms.values()}
        sign = -1 if signs == {False} else 1
        own = self._factored(
            inside.scaled(sign), entries if len(self._core(inside.free)) > 2 else ()
        )
        return self._contracted([self._power(factor), own], bound, sign, entries)

    def _added(self, terms: Sequence[Indexed]) -> Indexed:
        indices = self._union(terms)
        orders = [indices] + [[*indices[:-2], *indices[:-3:-1]]] * (len(self._core(indices)) == 2)
        ways = [
            Indexed(m.add([self._aligned(t, own) for t in terms]), tuple(own)) for own in orders
        ]
        return min(ways, key=lambda own: m.cost(own.form))

    def _union(self, items: Sequence[Indexed]) -> list[Node]:
        widest = sorted(items, key=lambda item: -len(self._core(item.indices)))
        return self._batch_first(list(dict.fromkeys(i for item in widest for i in item.indices)))

    def _aligned(self, item: Indexed, indices: Sequence[Node]) -> Form:
        form, axes = item.form, [indices.index(i) for i in item.indices]
        if axes != sorted(axes):
            form, axes = m.transposed(form), [*axes[:-2], *axes[:-3:-1]]
        if axes != sorted(axes):
            raise NoMatrixFormError
        return m.spread(form, axes, tuple(map(g.extent, indices)))

    def _term(self, term: Summation, c: Rational, entries: Positions) -> Indexed:
        bound, powers = term.opened()
        return self._contracted(list(map(self._power, powers)), bound, c, entries)

    def _power(self, power: Power) -> Indexed:
        atom, at, exponent = power
        indices = list(dict.fromkeys(i for position in at for i in g.by_number(position.free)))
        is_whole = atom.kind in ("input", "name", "inv")
        if is_whole and len(at) > 1 and at[-1] is at[-2] and at[-1].op is Op.INDEX:
            other = fresh(g.extent(at[-1]))
            form = self._aligned(self._power((atom, (*at[:-1], other), 1)), [*at[:-1], other])
            found = Indexed(m.form("diagonal", [form], None, form.shape[:-1]), at[:-1])
        else:
            names = _standard(indices)
            own = tuple([placed(position, names) for position in at])
            found = self._remembered((atom, own), names, lambda: self._atom(atom, own))
        return found._replace(form=m.times([(found.form, exponent)]))

    def _atom(self, atom: Atom, at: Positions) -> Indexed:
        kind, shape = atom.kind, tuple([g.extent(i) for i in at])
        if kind in ("size", "number"):
            return Indexed(m.form("size" if kind == "size" else "constant", (), atom.head))
        if atom is BRACKET:
            return _triangle(at[0])
        if kind in ("input", "delta", "name", "inv"):
            if len({i for i in at if i.op is Op.INDEX}) < len(at) or list(at) != self._batch_first(
                at
            ):
                raise NoMatrixFormError
            if len(self._core(at)) > 2:
                raise NoMatrixFormError
        if kind in ("input", "delta"):
            own = (
                [atom.head.shape[k] for k in long_axes(atom.head.shape)]
                if atom.head
                else shape[::-1]
            )
            if shape != tuple(own):
                raise NoMatrixFormError
            if atom is DELTA:
                return Indexed(m.form("eye", (), None, shape), at)
            return Indexed(m.form("symbol", (), (atom.head, bool(atom.symmetries)), shape), at)
        inner, args = arguments(atom, at)
        if kind == "group":
            return self._written(args[0])
        if kind == "name":
            earlier = [
                own for own in self._names if own.args != atom.args and _is_within(own, atom)
            ]
            value = self._best(args[0], earlier)
            if not atom.head or value.form.op == "name":
                return value
            form = m.filled(self._aligned(value, at), shape)
            return Indexed(m.form("name", [form], (atom.head, bool(atom.symmetries)), shape), at)
        items = list(map(self._written, args))
        if kind == "function":
            indices = self._union(items)
            if len(self._core(indices)) > 2:
                raise NoMatrixFormError
            own = [self._aligned(item, indices) for item in items]
            return Indexed(m.call(atom.head, own), tuple(indices))
        [item] = items
        if not {*inner} <= {*item.indices}:
            raise NoMatrixFormError
        rest = tuple([i for i in item.indices if i not in inner])
        if kind in ("max", "min"):
            return Indexed(m.reduced(kind, item.form, list(map(item.indices.index, inner))), rest)
        if self._core(rest) or (kind == "inv" and shape[-2:] != item.form.shape[-2:]):
            raise NoMatrixFormError
        if kind == "det":
            return Indexed(m.form("det", [item.form], None, item.form.shape[:-2]), rest)
        form = m.form("inv", [item.form], bool(atom.symmetries), item.form.shape)
        return Indexed(form, (*rest, *[at[-2:][inner.index(i)] for i in item.indices[-2:]]))

    def _contracted(
        self, items: list[Indexed], bound: Sequence[Node], c: Rational, entries: Positions
    ) -> Indexed:
        """The product of the items, summed over the bound indices in the best order."""
        self._tries += 1

        def others(k: Node, own: Sequence[Indexed]) -> list[Node]:
            users = [item for item in own if k in item.indices]
            return [i for i in self._core(self._union(users)) if i is not k]

        def means(k: Node) -> list[Form]:
            return [m.times([(m.size(g.extent(k)), -1)])]

        def search(own: list[Indexed], left: list[Node]) -> Iterator[Indexed]:
            if not left:
                yield self._product(own, entries)
            ready = [k for k in self._core(left) or left if len(others(k, own)) <= 2]
            for k in sorted(ready, key=lambda k: len(others(k, own)))[: 1 if left[2:] else 2]:
                users = [item for item in own if k in item.indices]
                rest = [item for item in own if k not in item.indices]
                ways = [self._summed(users, k, others(k, own))]
                if len(others(k, own)) == 1 and any(item.form in means(k) for item in rest):
                    ways.append(self._sum_over(users, k))
                for new in ways:
                    yield from search([*rest, new], [i for i in left if i is not k])

        found = list(itertools.islice(search(items, list(bound)), 4))
        if not found:
            raise NoMatrixFormError
        best = min(found, key=lambda own: m.cost(own.form))
        return best._replace(form=m.times([(best.form, 1)], c))

    def _summed(self, items: list[Indexed], k: Node, others: list[Node]) -> Indexed:
        if not items:
            return Indexed(m.size(g.extent(k)))
        sides = [[item for item in items if i in item.indices] for i in others]
        weights = [item for item in items if not any(i in item.indices for i in others)]
        is_core = bool(self._core([k]))
        if is_core and len(others) == 2:
            a, b = self._product(sides[0]), self._product(sides[1] + weights)
            rows, columns = self._batch_first([*self._leading(a), others[0]]), self._leading(b)
            form = m.matmul(
                self._aligned(a, [*rows, k]), self._aligned(b, [*columns, k, others[1]])
            )
            batch = max(rows[:-1], columns, key=len)
            if any(own != batch[len(batch) - len(own) :] for own in (rows[:-1], columns)):
                raise NoMatrixFormError
            return Indexed(form, (*batch, *others))
        if is_core and others and weights and not self._leading(vector := self._product(weights)):
            a = self._product(sides[0])
            rows = [*self._leading(a), *others]
            return Indexed(m.matmul(self._aligned(a, [*rows, k]), vector.form), tuple(rows))
        chains = [item for item in items if m.split(item.form)[1].op == "matmul"]
        if len(items) > 1 and chains and all(item.indices == (k,) for item in items):
            rest = list(items)
            rest.remove(chains[-1])
            return Indexed(m.matmul(self._product(rest).form, chains[-1].form))
        return self._sum_over(items, k)

    def _sum_over(self, items: list[Indexed], k: Node) -> Indexed:
        form, indices = self._product(items)
        kept = tuple([i for i in indices if i is not k])
        return Indexed(m.reduced("sum", form, [indices.index(k)]), kept)

    def _leading(self, item: Indexed) -> list[Node]:
        return [i for i in item.indices if g.extent(i) in self._batch]

    def _product(self, items: Sequence[Indexed], entries: Positions = ()) -> Indexed:
        """Entry by entry."""
        if entries:
            alike: dict[frozenset[Node], list[Indexed]] = {}
            for item in items:
                alike.setdefault(frozenset(item.indices), []).append(item)
            return Indexed(
                m.mul(*[_entry(self._product(own), entries).form for own in alike.values()])
            )
        indices = self._union(items)
        if len(self._core(indices)) > 2:
            raise NoMatrixFormError
        scalars = [item.form for item in items if not item.indices]
        vectors = [[item.form for item in items if item.indices == (i,)] for i in indices]
        rest = [item for item in items if len(item.indices) > 1]
        if len(indices) == 2 and any(vectors):
            if len(rest) == 1 and rest[0].form.op == "eye":
                return Indexed(
                    m.mul(*scalars, m.diag(m.mul(*vectors[0], *vectors[1]))), (*indices,)
                )
            if all(vectors):
                pair = m.outer(m.mul(*vectors[0]), m.mul(*vectors[1]))
                items = [*rest, Indexed(pair, tuple(indices)), *map(Indexed, scalars)]
        orders = [indices]
        if len(rest) > 1 and len(self._core(indices)) == 2:
            orders.append([*indices[:-2], *indices[:-3:-1]])
        ways = [
            Indexed(m.mul(*[self._aligned(i, own) for i in items]), tuple(own)) for own in orders
        ]
        return min(ways, key=lambda own: m.cost(own.form))


def _standard(indices: Sequence[Node]) -> dict[Node, Node]:
    return {i: g.index(k, g.extent(i)) for k, i in enumerate(indices)}


def _entry(item: Indexed, entries: Positions) -> Indexed:
    if not item.indices:
        return item
    scale, array = m.split(item.form)
    axes = tuple(map(entries.index, item.indices))
    if array.op == "T" and len(axes) == 2:
        array, axes = array.args[0], axes[::-1]
    if array.op == "outer":
        parts = [m.form("entry", [own], (axis,)) for own, axis in zip(array.args, axes)]
        return Indexed(m.mul(scale, *parts))
    axes = tuple(sorted(axes)) if len(axes) == 2 and m.transposed(array) is array else axes
    return Indexed(m.mul(scale, m.form("entry", [array], axes)))


def _triangle(gap: Node) -> Indexed:
    """Where `i - j + k >= 0`."""
    slopes = {c: atoms[0] for atoms, c in g.terms(gap).items() if len(atoms) == 1}
    i, j = slopes.get(1), slopes.get(-1)
    if not (i and j and i.op is j.op is Op.INDEX) or (k := g.fixed(gap - i + j)) is None:
        raise NoMatrixFormError
    return Indexed(m.form("tri", (), k, (g.extent(i), g.extent(j))), (i, j))


def _content(value: Polynomial) -> Rational:
    own = [magnitude(c) for c in value.terms.values()]
    common = Fraction(
        math.gcd(*[c.numerator for c in own]), math.lcm(*[c.denominator for c in own])
    )
    sign = -1 if all(c < 0 for c in value.terms.values()) else 1
    return sign * (common if common in own else 1)


def _is_sum_of_squares(value: Polynomial) -> bool:
    """Of one bracket, which stays: `sum(u**2)` is plainer than the shorter `x @ u`."""
    powers = [p for p in value.only[0].powers if p[1]] if value.only and value.only[0].bound else []
    return [(a.kind, e) for a, _, e in powers] == [("group", 2)] and len(powers[0][0].args[0]) > 1


def _opened(group: Atom, bound: list[Node], powers: list[Power]) -> Polynomial | None:
    for k, (atom, at, exponent) in enumerate(powers):
        if atom is group and exponent in (1, 2):
            rest = [*powers[:k], (atom, at, exponent - 1), *powers[k + 1 :]]
            return (definition(atom, at) * normal(1, (), rest)).summed(bound)
    return None


def _sums_opened(bound: list[Node], powers: list[Power]) -> Polynomial | None:
    own = [atom for atom, _, e in powers if atom.kind == "group" and e == 1 and atom.args[0].only]
    return _opened(max(own, key=lambda atom: atom.serial), bound, powers) if own else None


def _softmax(total: Atom, key: int) -> Atom:
    """A name without a label, for the terms of a sum of exponentials over that sum."""
    [(term, c)] = total.args[0].ordered
    outside = g.by_number(total.args[0].free)
    names = {k: formal(len(outside) + place) for place, k in enumerate(term.bound)}
    [(atom, at, _)] = term.powers
    weight = atom, tuple([placed(position, names) for position in at]), 1
    value = normal(c, (), [weight, (total, tuple(outside), -1)])
    return Atom("name", None, hash((key, value.key)), (value,))


def _is_within(name: Atom, other: Atom) -> bool:
    """Whether one name may be used to define another. It is an order, so there are no circles."""

    def rank(own: Atom) -> tuple[int, int]:
        return sum([not is_unit(atom) for atom in own.args[0].atoms()]), own.serial

    return rank(name) < rank(other)


def _by_name(name: Atom, bound: list[Node], powers: list[Power]) -> Polynomial | None:
    [(pattern, c)] = name.args[0].ordered
    own = [power for power in pattern.powers if not is_unit(power[0])]
    exponents: list[Rational] = [1, -1]
    if len(own) == 1:
        ratios = [Fraction(e) / own[0][2] for atom, _, e in powers if atom is own[0][0]]
        is_same = c == 1 and len(pattern.powers) == 1 and own[0][2] == 1
        exponents = [ratio for ratio in ratios if ratio.denominator == 1 or is_same]
    [(units, scale)] = units_of(pattern, c).ordered
    for k in exponents:
        wanted = Summation((), tuple([(atom, at, e * k) for atom, at, e in own]))
        for found, _, rest in matches(wanted, (), powers, {}):
            at = tuple([found[formal(place)] for place in range(len(found))])
            new = [*rest, (name, at, k), *[(atom, (), e * k) for atom, _, e in units.powers]]
            value = normal(Fraction(scale) ** int(k), bound, new)
            if all(len(term.powers) <= len(powers) for term in value.terms):
                return value
    return None
