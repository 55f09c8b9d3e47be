"""The linear systems of an implicit step, from the exact Jacobian: dense, or as a band."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.derive.jacobian import jacobian, streams
from symgrad.derive.sparse.structure import Structure
from symgrad.frontend.solvers.iterating import finite
from symgrad.frontend.solvers.odes.blocks import Blocks, each, in_turn, zeros
from symgrad.frontend.solvers.odes.steps import Shifted
from symgrad.frontend.solvers.odes.system import System, by_columns
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.routines.banded import banded_solver
from symgrad.routines.matrices import matmul, transposed
from symgrad.routines.solve import inv, solve_rows

#: Below this many unknowns, or with a band that is more than this share of them, dense is quicker.
_FEWEST_BANDED, _WIDEST_SHARE = 24, 0.5
#: From this many on, one factorisation and more solves are quicker than three inverses.
_FEWEST_FACTORISED = 32
_MOST_ENTRIES = 10**7


def shifted(
    system: System, t: Node, y: Blocks, shifts: tuple[Node, Node, Node], sign: Node | None = None
) -> Shifted:
    """For the Jacobian at a point, or with a `sign` for its transpose times that."""
    slope, state = system.slopes[0], system.states[0]

    def at(matrix: Node) -> Node:
        # Any number will do for an infinite slope, as of a root at 0.
        return each(lambda x: finite(x) * (sign or g.ONE), system.at([matrix], t, y[:1]))[0]

    if system.band is None:
        matrix = at(jacobian([slope], [state])[0][0])
        kind = _Dense if guess(state.shape[0]) < _FEWEST_FACTORISED else _Factorised
        return kind(transposed(matrix) if sign else matrix, *shifts)
    place, half = system.band
    order, rank = (system.inputs[k] for k in (place, place + 1))
    width = g.integer(2 * half + 1)
    # Columns that are a band apart share no row, so one tangent gives them all.
    seeds = g.tabulate(
        (width, *state.shape), lambda c, j: g.to_real(g.equal(g.read(rank, [j]) % width, c))
    )
    sums = at(by_columns([slope], [state], [seeds], width)[0])

    def entry(i: Node, j: Node) -> Node:
        i, j = (j, i) if sign else (i, j)
        return g.read(sums, [j % width, g.read(order, [i])])

    return _Banded(entry, order, rank, half, *shifts)


class _Dense(Shifted):
    """With inverses, so that all columns of sensitivities take one product."""

    def __init__(self, matrix: Node, shift: Node, a: Node, b: Node) -> None:
        def less_matrix(x: Node) -> Node:
            diagonal = g.select(g.equal(*g.axes(matrix.shape)), x, g.ZERO)
            return g.build(matrix.shape, diagonal - g.element(matrix))

        self._real = inv(less_matrix(shift))
        # The inverse of M + ib is N - ibN/M, where N is that of M + b²/M.
        [ratio] = each(lambda x: b * x, [inv(less_matrix(a))])
        self._even = inv(each(lambda m, r: m + b * r, [less_matrix(a)], [ratio])[0])
        self._odd = matmul(self._even, ratio)

    def real(self, block: Node) -> Node:
        *at, i, j = g.axes((*block.shape, block.shape[-1]))
        term = g.read(self._real, [i, j]) * g.read(block, [*at, j])
        return g.build(block.shape, g.reduce("sum", [j], term))

    def complex(self, real: Node, imaginary: Node) -> tuple[Node, Node]:
        *at, i, j = g.axes((*real.shape, real.shape[-1]))
        even, odd = (g.read(matrix, [i, j]) for matrix in (self._even, self._odd))
        x, y = (g.read(block, [*at, j]) for block in (real, imaginary))
        parts = even * x + odd * y, even * y - odd * x
        first, second = (g.build(real.shape, g.reduce("sum", [j], part)) for part in parts)
        return first, second


class _Factorised(Shifted):
    """With the factors of the real matrix alone, whose inverse is R.

    For the real shift s and the complex one m, `R + (s²/m - s) R²` is nearly the complex inverse.
    It leaves `(m - s)²/m (s R² - R)` of the right side, which is less than 0.35 for a stable J. A
    few rounds of that are good enough for Newton's method.
    """

    def __init__(self, matrix: Node, shift: Node, a: Node, b: Node) -> None:
        diagonal = g.select(g.equal(*g.axes(matrix.shape)), shift, g.ZERO)
        self._matrix, self._shift = g.build(matrix.shape, diagonal - g.element(matrix)), shift
        ratio = shift * shift / (a * a + b * b)
        self._second = a * ratio - shift, -b * ratio
        self._left = a + a * ratio - 2 * shift, b - b * ratio

    def real(self, block: Node) -> Node:
        *lead, n = block.shape
        sides = g.tabulate(
            (g.volume(lead), n), lambda k, i: g.read(block, [*g.unravelled(k, tuple(lead)), i])
        )
        found, (*at, i) = solve_rows(self._matrix, sides, (), False), g.axes(block.shape)
        return g.build(block.shape, g.read(found, [g.flat_position(at, lead), i]))

    def complex(self, real: Node, imaginary: Node) -> tuple[Node, Node]:
        def times(factor: tuple[Node, Node], z: Node) -> Node:
            k, *at = g.axes(z.shape)
            other = g.select(g.equal(k, 0), -factor[1], factor[1]) * g.read(z, [1 - k, *at])
            return g.build(z.shape, factor[0] * g.element(z) + other)

        def refined(carry: tuple[Node, Node], _: object) -> tuple[Node, Node]:
            total, side = carry
            twice = self.real(once := self.real(side))
            [total] = each(lambda *x: g.add_all(x), [total], [once], [times(self._second, twice)])
            return total, times(
                self._left, *each(lambda x, y: self._shift * x - y, [twice], [once])
            )

        side = g.stack([real, imaginary])
        total, _ = in_turn(refined, (zeros(side.shape), side), np.zeros((3, 1)), is_loop=True)
        return g.row(total, 0), g.row(total, 1)


class _Banded(Shifted):
    """The complex system is a real one of twice the size, whose two parts take turns."""

    def __init__(
        self,
        entry: Callable[[Node, Node], Node],
        order: Node,
        rank: Node,
        half: int,
        shift: Node,
        a: Node,
        b: Node,
    ) -> None:
        def less_matrix(x: Node, i: Node, j: Node) -> Node:
            return g.select(g.equal(i, j), x, g.ZERO) - entry(i, j)

        def paired(i: Node, j: Node) -> Node:
            coupling = g.select(g.equal(i // 2, j // 2), g.select(i < j, -b, b), g.ZERO)
            return g.select(g.equal(i % 2, j % 2), less_matrix(a, i // 2, j // 2), coupling)

        self._order, self._rank, [n] = order, rank, order.shape
        self._real = banded_solver(lambda i, j: less_matrix(shift, i, j), n, half)
        self._complex = banded_solver(paired, 2 * n, 2 * half)

    def _solved(self, solve: Callable[[Node], Node], *parts: Node) -> list[Node]:
        (*lead, n), count = parts[0].shape, len(parts)

        def side(k: Node, i: Node) -> Node:
            at = [*g.unravelled(k, tuple(lead)), g.read(self._order, [i // count])]
            return g.choose(i % count, [g.read(part, at) for part in parts])

        found = solve(g.tabulate((g.volume(lead), count * n), side))
        *at, i = g.axes(parts[0].shape)
        k, place = g.flat_position(at, lead), count * g.read(self._rank, [i])
        return [g.build((*lead, n), g.read(found, [k, place + own])) for own in range(count)]

    def real(self, block: Node) -> Node:
        return self._solved(self._real, block)[0]

    def complex(self, real: Node, imaginary: Node) -> tuple[Node, Node]:
        first, second = self._solved(self._complex, real, imaginary)
        return first, second


def narrow_band(
    slope: Node, state: Node, known: Mapping[Node, Any], pattern: Any = None
) -> tuple[np.ndarray, int] | None:
    """An order of the unknowns in which the Jacobian is a narrow band, and its half width.

    It may go by the `known` values of some inputs, or else by the user's pattern. If those are
    wrong, that only slows Newton's method down.
    """
    n = g.fixed(state.shape[0]) or 0
    if n < _FEWEST_BANDED:
        return None
    from scipy.sparse import csgraph, csr_array

    places = [_entries(slope, state, known)]
    places += [csr_array(pattern).nonzero()] if pattern is not None else []
    for i, j in [own for own in places if own is not None]:
        matrix = csr_array((np.ones(len(i)), (i, j)), (n, n))
        orders = np.arange(n), csgraph.reverse_cuthill_mckee(matrix)
        halves = [np.max(abs(rank[i] - rank[j]), initial=1) for rank in map(np.argsort, orders)]
        if 2 * (half := int(min(halves))) + 1 <= _WIDEST_SHARE * n:
            return orders[halves.index(half)], half
    return None


def _entries(slope: Node, state: Node, known: Mapping[Node, Any]) -> np.ndarray | None:
    """The rows and the columns of the entries of the Jacobian that may not be 0."""
    found, count = [np.zeros((2, 0), int)], 0
    unknown = [x for x in g.walk([slope]) if x.op is Op.INPUT and x not in known]
    structure = Structure(unknown)
    for own in streams([slope], [state])[0][0]:
        shape = [g.extent(i) for i in own.indices]
        count += g.fixed(g.volume(shape)) or 0
        [value] = g.transform([own.value], g.peek)
        varying = g.dependents(g.walk([value]), unknown)
        factors = g.walk([value], lambda node: node.op in (Op.MUL, Op.NEG))
        is_there = structure.possible(own.condition) & structure.support(own.value)
        is_there &= g.all_of(~g.equal(x, 0) for x in factors if x.free and x not in varying)
        arrays = [g.build(shape, part) for part in (*own.row, *own.column, is_there)]
        order = g.walk(arrays)
        if count > _MOST_ENTRIES or g.sizes_in(arrays) or not set(unknown).isdisjoint(order):
            return None
        *place, flags = interpreter.evaluate(arrays, {x: known[x] for x in order if x in known})
        found.append(np.array(place).reshape(2, -1)[:, np.ravel(flags)])
    return np.concatenate(found, axis=1)
