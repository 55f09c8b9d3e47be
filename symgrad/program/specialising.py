"""Which kernel runs for which sizes.

A light call runs the generic kernel, which is compiled from guesses. A heavy one runs a kernel for
its class of sizes: short axes are constants in it, and the others are guessed about right.

The sizes alone decide, so no result depends on earlier calls. Each size is rounded to a cell, which
spans a factor of two, and a kernel's entry refuses sizes outside the cells that it was chosen for.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.backends.cpu.kernel import ANY_SIZE, Bounds, Kernel
from symgrad.base.errors import Error
from symgrad.compile import is_verifying, kernel_for
from symgrad.graph import Node, Op, Program
from symgrad.graph.cost import Workload, assuming
from symgrad.graph.sizes import size_rules
from symgrad.program import broadcasting
from symgrad.program.arguments import DOUBLE, SINGLE
from symgrad.program.definition import Definition
from symgrad.program.modes import Mode, Prelude, split
from symgrad.program.remaking import has_choices, remade
from symgrad.rewrite.powers import counting_index
from symgrad.rewrite.sizes import LONGEST_UNROLLED, unrollable_lengths, with_sizes
from symgrad.rewrite.unroll import SHORT_AXIS

#: Takes a value for each input, and gives the outputs or NotImplemented.
Call: TypeAlias = Callable[..., Any]
#: The least and the greatest size in it.
Cell: TypeAlias = tuple[int, int]

#: Up to this an inner axis is a constant. A leading one counts samples, and is apt to vary.
_SHORT_INNER_AXIS = 16
#: Loops are arranged alike for all the sizes in one of these spans: as for the number before it.
#: A kernel relies on its spans, so no cell may straddle two.
_BUCKETS = {
    8: (ANY_SIZE[0], 11), 18: (12, 23), 44: (24, 95), 200: (96, 767), 4096: (768, 24_575),
    2**18: (24_576, ANY_SIZE[1]),
}  # fmt: skip
#: The operations of a call from which a second compilation can pay; and more for each node.
_WORTH_COMPILING, _PER_NODE = 200_000, 200
#: Each size beyond these multiplies the classes, and so the work that is asked for one.
_FEW_SIZES, _PER_SIZE = 5, 4
#: The most operations that short axes may make, once they are written out.
_MOST_WRITTEN_OUT = 50_000
_MOST_CELLS_KEPT, _MOST_DOUBLINGS = 256, 20
#: What a compilation may fail with. Any other exception is the user's, as from a signal handler.
_FAILURES = Error, AssertionError, ArithmeticError, LookupError, RecursionError, ValueError


def _cell(size: int, longest_exact: int) -> Cell:
    if size <= 0:
        return ANY_SIZE[0], 0
    if size <= longest_exact:
        return size, size
    # Powers of two are common, and lie in the middle.
    edge = 3 * 2 ** (max(size // 3, 2).bit_length() - 1)
    least = max(edge if size >= 12 else 0, longest_exact + 1)
    return least, min(2 * edge - 1, ANY_SIZE[1])


def _middle(cell: Cell) -> int:
    return max(math.isqrt(max(cell[0], 0) * cell[1]), 1)


def _bucket(size: int) -> int:
    return next(typical for typical, (_, greatest) in _BUCKETS.items() if size <= greatest)


class Specialiser:
    """The kernels of a program in one mode. It keeps no Definition, and so none of its data."""

    def __init__(
        self, definition: Definition, mode: Mode, positions: Sequence[int], prelude: bool = True
    ) -> None:
        """`positions` are of the inputs that are broadcast."""
        self._mode, self._positions, self._has_prelude = mode, positions, prelude
        self.program = program = broadcasting.variant(definition, mode, positions)
        self._rules = size_rules(program.inputs)
        self._calls: dict[tuple[Cell, ...], Call] = {}
        self._generic: _Compiled | None = None
        self._classes: dict[Any, _Compiled | None] = {}

        has_sizes = bool(self._rules) or any(x.op is Op.SIZE for x in program.inputs)
        # `pack` may have made numbers of the sizes that its parent only guessed.
        is_packed = any(origin.method == "pack" for origin in definition.origins())
        self._has_choices = (has_sizes or is_packed) and has_choices(definition)
        self._workload = work = Workload(program.roots if has_sizes or self._has_choices else ())
        #: Only where loops are nested is there an order, a layout or a fusion to choose.
        self._nested = work.sizes(depth=2, longer_than=SHORT_AXIS)
        sizes = work.sizes() if self._has_choices else self._nested
        exact = dict.fromkeys(unrollable_lengths(program.roots) if sizes else (), LONGEST_UNROLLED)
        inner = g.sizes_in([length for x in program.inputs for length in x.shape[1:]])
        # So is the degree of a polynomial.
        degrees = filter(None, map(counting_index, g.walk(program.roots) if sizes else ()))
        inner += g.sizes_in(list(map(g.extent, degrees)))
        exact |= dict.fromkeys(inner, _SHORT_INNER_AXIS)
        #: The sizes that make a class, each with its greatest value that has a cell of its own.
        self._sizes = {size: exact.get(size, SHORT_AXIS) for size in sizes}
        self._threshold = _WORTH_COMPILING + _PER_NODE * work.nodes
        self._threshold *= _PER_SIZE ** max(len(self._sizes) - _FEW_SIZES, 0)

    def sizes_of(self, values: Sequence[Any]) -> dict[Node, int]:
        """The named sizes, if the values fit together. If not, a kernel will refuse them."""
        sizes = {x: value for x, value in zip(self.program.inputs, values) if x.op is Op.SIZE}
        for size, k, axis, *line in self._rules:
            if any(n.op is not Op.CONST for n in line):
                line = g.replace(line, {known: g.integer(n) for known, n in sizes.items()})
            offset, scale = (n.literal for n in line)
            sizes[size] = (values[k].shape[axis] - offset) // scale if scale else 0
        return sizes

    def call_for(
        self,
        definition: Definition,
        sizes: Mapping[Node, int],
        validate: Callable[[], Any] | None = None,
    ) -> Call:
        """The kernel for these sizes. `validate` may raise, to save waiting for a compilation."""
        cells = self._cells(sizes)
        if call := self._calls.get(key := tuple(cells.values())):
            return call
        if validate:
            validate()
        if self._is_heavy(cells):
            call = (self._special(definition, cells) or self._plain()).within(cells)
        else:
            call = self._plain().within(self._light_around(cells))
        if len(self._calls) >= _MOST_CELLS_KEPT:
            self._calls = {}
        return self._calls.setdefault(key, call)

    def _cells(self, sizes: Mapping[Node, int]) -> dict[Node, Cell]:
        return {size: _cell(sizes.get(size, 0), exact) for size, exact in self._sizes.items()}

    def _is_heavy(self, cells: Bounds) -> bool:
        if not (cells or self._has_choices):
            return False
        return self._workload.at({s: _middle(cell) for s, cell in cells.items()}) > self._threshold

    def _light_around(self, cells: Bounds) -> Bounds:
        """Wide bounds around light cells, in which all cells are light."""
        for _ in range(_MOST_DOUBLINGS if cells else 0):
            wider = self._cells({size: 2 * _middle(cell) for size, cell in cells.items()})
            if self._is_heavy(wider):
                break
            cells = wider
        return {size: (ANY_SIZE[0], greatest) for size, (_, greatest) in cells.items()}

    def _plain(self) -> _Compiled:
        self._generic = self._generic or self._compiled(self.program, {})
        return self._generic

    def _special(self, definition: Definition, cells: Bounds) -> _Compiled | None:
        """The kernel for the class of these cells, or None if there is none to be had."""
        sizes = {size: _middle(cell) for size, cell in cells.items()}
        axes = self._workload.axes
        short = {size: n for size, n in sizes.items() if cells[size] == (n, n) and size in axes}
        if self._workload.written_out(short) > _MOST_WRITTEN_OUT:
            short = {}
        rest = {size: _bucket(sizes[size]) for size in self._nested if size not in short}
        # A wrong mode or order costs more than a wrong loop, so those are chosen for each cell.
        key = tuple(short.items()), tuple((sizes if self._has_choices else rest).items())
        if key not in self._classes:
            try:
                program = self.program
                if self._has_choices:
                    with assuming(sizes):
                        own = remade(definition)
                    program = broadcasting.variant(own, self._mode, self._positions)
                spans = {size: _BUCKETS[typical] for size, typical in rest.items()}
                self._classes[key] = self._compiled(with_sizes(program, short, spans), rest)
            except _FAILURES as error:
                if is_verifying() and not isinstance(error, Error):
                    raise
                self._classes[key] = None  # If the formula is to blame, the generic kernel says so.
        return self._classes[key]

    def _compiled(self, program: Program, sizes: Mapping[Node, int]) -> _Compiled:
        precision = self._mode.precision
        scalars = [k for k, x in enumerate(program.inputs) if x.op is Op.INPUT and not x.shape]
        prelude, rest = split(program, scalars if self._has_prelude and precision is SINGLE else ())
        with assuming(sizes):
            main = kernel_for(rest, precision)
        return _Compiled(main, prelude, len(program.inputs))


class _Compiled:
    """A kernel, and the prelude that runs before it if there is one."""

    def __init__(self, main: Kernel, prelude: Prelude | None, count: int) -> None:
        self._main, self._prelude, self._count = main, prelude, count

    def within(self, bounds: Bounds) -> Call:
        main, prelude, count = self._main.within(bounds), self._prelude, self._count
        if prelude is None:
            return main
        first = kernel_for(prelude.program, DOUBLE).call
        slots, is_one = prelude.slots, len(prelude.program.outputs) == 1
        pick = operator.itemgetter(*slots if slots[1:] else [slice(slots[0], slots[0] + 1)])

        def call(*values: Any) -> Any:
            if len(values) != count or (more := first(*pick(values))) is NotImplemented:
                return NotImplemented
            return main(*values, more) if is_one else main(*values, *more)

        return call
