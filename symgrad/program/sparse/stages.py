"""The kernels of a sparse Function: those that find its patterns, and those that fill them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.assembly import assembled
from symgrad.base import limits
from symgrad.base.progress import stage, waiting
from symgrad.base.trees import flatten
from symgrad.derive import sparse
from symgrad.derive.marking import Marker
from symgrad.derive.sparse import chains, known
from symgrad.derive.sparse.structure import Structure
from symgrad.functions.marks import unmarked
from symgrad.graph import Check, Node, Op, Program
from symgrad.program.calling import Caller
from symgrad.program.definition import Arguments, Definition, Input, Results
from symgrad.program.modes import Mode
from symgrad.program.sparse import carriers
from symgrad.program.sparse.carriers import Layout
from symgrad.program.sparse.colouring import Round, coloured
from symgrad.program.sparse.finding import Finder, Given, IndexKernel, lengths, renumbered
from symgrad.program.sparse.patterns import Pattern
from symgrad.program.sparse.reach import Reach
from symgrad.program.targets import bases_of, gather_all
from symgrad.rewrite.ragged import within_ranges
from symgrad.rewrite.requirements import discharge


class Filling(NamedTuple):
    """What is found once for given sizes and indices."""

    patterns: list[Pattern]
    #: The further arguments of the kernels.
    hidden: list[Any]
    #: Through scans, the calls to make.
    rounds: Sequence[Round] = ()
    #: Whether the loops give just the non-zeros, in their order.
    is_in_order: bool = False


class Stages:
    """They are the same whatever values are bound."""

    def __init__(self, carrier: Definition, layout: Layout, decided: known.Decided) -> None:
        self._carrier, whole = carrier, carrier.program
        stand_ins, self._formulas = known.as_inputs(decided.nodes, len(whole.inputs).__add__)
        roots = [*decided.roots, *(check.failed for check in whole.checks)]
        roots = g.rewrite(roots, done=dict(stand_ins)) if stand_ins else roots
        whole = whole.with_roots(within_ranges(roots), [*whole.inputs, *self._formulas])
        carrier = dataclasses.replace(carrier, program=whole)
        self._values, outputs, self._targets = carriers.parts(carrier, layout)
        self._program = program = Program(whole.inputs, tuple(outputs), whole.checks)
        exact = [x for x in whole.inputs if x.dtype == g.INT]
        exact += [x for x in self._formulas if x.dtype == g.BOOL]
        pieces = [target.pieces for target in self._targets]
        self._plan = plan = sparse.plan(program, pieces, Structure(known=exact))

        self._finder: Finder | Reach = Finder(plan)
        self._checks = IndexKernel([g.TRUE], plan.checks)
        if chains.is_dense_in_scans(outputs, bases_of(self._targets), plan):
            bare = Program(whole.inputs, tuple(map(unmarked, outputs)))
            self._finder = Reach(chains.chain(bare, [p for own in pieces for p in own], (), exact))

        # What no pattern reads is better computed where it is used than stored.
        read = {*self._finder.inputs, *self._checks.inputs}
        jumps = known.jumps_behind(self._formulas[x] for x in self._formulas if x in read)
        read.update(g.walk([stand_ins[jump] for jump in jumps if jump in stand_ins]))
        self._stored = [x for x in self._formulas if x in read]
        read.update(g.walk([self._formulas[x] for x in self._stored]))
        #: The positions of the inputs whose contents the pattern depends on.
        self.deciding = [
            k for k, x in enumerate(self._carrier.program.inputs) if x in read or x.op is Op.SIZE
        ]

    def _caller(
        self, hidden: Sequence[Node], roots: Sequence[Node], checks: Sequence[Check]
    ) -> Caller:
        carrier = self._carrier
        roots, more = discharge(roots)
        program = Program((), tuple(roots), (*checks, *more))
        inlined = {x: formula for x, formula in self._formulas.items() if x not in hidden}
        program = program.with_roots(g.replace(program.roots, inlined)) if inlined else program
        program = renumbered([*carrier.program.inputs, *hidden], program.outputs, program.checks)
        inputs = (*carrier.inputs, *[Input("the pattern")] * len(hidden))
        results = Results(flatten(program.outputs)[1], carrier.results.sums)
        return Caller(Definition(program, program, inputs, Arguments(), results))

    def _filler(self, hidden: Sequence[Node], roots: Sequence[Node]) -> Caller:
        return self._caller([*self._stored, *hidden], roots, self._program.checks)

    @cached_property
    def _prelude(self) -> Caller:
        return self._caller((), [self._formulas[x] for x in self._stored], ())

    @cached_property
    def _assembling(self) -> Caller:
        filled = [assembled(m.values, m.runs, m.length) for m in self._plan.matrices]
        return self._filler(
            self._plan.inputs[len(self._program.inputs) :], [*self._values, *filled]
        )

    @cached_property
    def _in_order(self) -> Caller:
        arrays = [matrix.values[0] for matrix in self._plan.matrices]
        return self._filler(list(self._plan.joins.values()), [*self._values, *arrays])

    @cached_property
    def _by_columns(self) -> Caller:
        return self._summing(chains.column_sums, self._values)

    @cached_property
    def _by_rows(self) -> Caller:
        return self._summing(chains.row_sums, ())

    @waiting("differentiating")
    @stage("deriving")
    def _summing(self, sums_of: Any, values: Sequence[Node]) -> Caller:
        first, outputs = len(self._program.inputs), self._program.outputs
        of = g.variable(first, g.INT, [g.size("coloured lines")])  # unlike any name of a user's
        colours = chains.Colours(of, g.variable(first + 1, g.INT), g.size("colour count"))
        bases, marker = bases_of(self._targets), Marker(outputs)
        with limits.budget(limits.MOST_NODES, "This sparse derivative", limits.USE_PRODUCTS):
            sums = sums_of([*map(unmarked, outputs)], bases, self._picked, colours)
        return self._filler(colours, [*values, *(marker(array, bases) for array in sums)])

    def _picked(self, arrays: Sequence[Node]) -> list[Node]:
        return gather_all(self._targets, arrays)

    def find(self, mode: Mode, values: list[Any], sizes: dict[Node, Node]) -> Filling:
        """For arguments with no broadcast axes."""
        stored = list(self._prelude.run_in(mode, values)) if self._stored else []
        given: Given = dict(zip(self._carrier.program.inputs, values))
        given |= {size: length.literal for size, length in sizes.items()}
        given |= zip(self._stored, stored)
        if isinstance(self._finder, Reach):
            self._checks(given)
            heights = lengths([g.volume(out.shape) for out in self._program.outputs], given)
            widths = lengths([target.shape[0] for target in self._targets], given)
            whole = self._finder(given, sum(heights), sum(widths))
            patterns, rounds = coloured(whole, heights, widths)
            return Filling(patterns, stored, rounds)
        tables, slots = self._finder(given)
        patterns = [one.pattern for one in slots]
        if all(one.is_in_order for one in slots):
            return Filling(patterns, stored + tables, is_in_order=True)
        runs = [x for one in slots for x in (one.pattern.count, one.runs)]
        return Filling(patterns, stored + tables + runs)

    def fill(self, mode: Mode, values: list[Any], found: Filling) -> list[Any]:
        """The values, and then the matrices."""
        first, values = len(self._values), values + found.hidden
        if mode.asked:
            mode = mode._replace(asked=mode.asked + (None,) * len(self._stored))
        if found.rounds:
            results = self._in_rounds(mode, values, found)
        elif found.is_in_order:
            results = list(self._in_order.run_in(mode, values))
            for k, matrix in enumerate(self._plan.matrices, first):
                results[k] = _flat(results[k], len(matrix.values[0].shape))
        else:
            results = list(self._assembling.run_in(mode, values))
        return [*results[:first], *map(Pattern.matrix, found.patterns, results[first:])]

    def _in_rounds(self, mode: Mode, values: list[Any], found: Filling) -> list[Any]:
        outputs, first = self._program.outputs, len(self._values)
        results: list[Any] = []
        for by_rows, colours, moves in found.rounds:
            if by_rows:
                sums = [_flat(x, 2) for x in self._by_rows.run_in(mode, values + colours)]
                sources = sums * len(outputs)
            else:
                made = self._by_columns.run_in(mode, values + colours)
                sums = [_flat(x, 1 + len(out.shape)) for x, out in zip(made[first:], outputs)]
                sources = [one for one in sums for _ in self._targets]
                results = results or [*made[:first], *map(_room, sources, found.patterns)]
            for data, source, (own, places) in zip(results[first:], sources, moves):
                data[..., own] = source.take(places, axis=-1)
        return results


def _flat(array: np.ndarray, rank: int) -> np.ndarray:
    """With the last axes as one. Those before them are a broadcast call's."""
    if array.ndim == rank:
        return array.ravel()
    return array.reshape(*array.shape[:-rank], math.prod(array.shape[-rank:]))


def _room(like: np.ndarray, pattern: Pattern) -> np.ndarray:
    return np.empty((*like.shape[:-1], pattern.count), like.dtype)
