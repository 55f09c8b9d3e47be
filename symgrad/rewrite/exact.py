"""Exact arithmetic on real inputs that are given integers.

`t - t[0]` loses nanoseconds if the stamps are first rounded to float64. So each real that is surely
whole gets an integer twin, and where rounding would show, the twin's result is taken if it fits:

    t[i] - t[0]   becomes   select(|t[i] - t[0]| < 2**63, to_real(T[i] - T[0]), t[i] - t[0])

The twins wrap around, which leaves a result right if it fits itself. Small integers are exact in
float64 anyway, and `limits` says how small.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.functions.marks import detour, is_rare
from symgrad.functions.table import make
from symgrad.graph import Node, Op, Program
from symgrad.graph.companions import Accompanying, Pair, mapped

#: They move or pick values.
_PASSING: set[str] = {Op.READ, Op.BUILD, Op.SELECT, Op.CHOOSE, Op.NAME, Op.STOP, Op.REQUIRE}
_PASSING |= {"rounded", "shift", "floor", "ceil", "trunc", "rint"}
_ORDERING = {"abs", "maximum", "minimum"}
_REMAINDERS = {"mod", "fmod", "floor_divide"}
_TESTS = {Op.LT, Op.LE, Op.EQ, Op.TO_INT}
_WHOLE = {Op.ADD, Op.NEG, Op.MUL, Op.POWI, "pow", Op.REDUCE, *_PASSING, *_ORDERING, *_REMAINDERS}

#: The bits of a size, and those up to which only a remainder is worth another kernel.
_SIZE_BITS, _FEW_BITS = 24, 10
#: A little under 2**63, since the real that is compared with it is rounded.
LARGEST = 2.0**63 - 2.0**20


class _Bound(NamedTuple):
    """A whole number is at most `2**bits * M**degree`, if the inputs in the mask are at most M."""

    mask: int
    degree: float
    bits: float


def _is_repaired(node: Node) -> bool:
    """Whether it chooses between two forms of one value, of which the last is as written."""
    return node.op is Op.SELECT and is_rare(node.args[0])


def _values(node: Node) -> Sequence[Node]:
    """The arguments that are no positions, sizes or conditions."""
    if _is_repaired(node):
        return node.args[2:]
    if node.op in (Op.SELECT, Op.CHOOSE, Op.REQUIRE):
        return node.args[1:]
    if node.op is Op.CALL:
        return node.args[node.site.rank :]
    return node.args[:1] if node.op in (Op.READ, Op.BUILD, Op.REDUCE) else node.args


def _together(bounds: Iterable[_Bound]) -> _Bound:
    masks, degrees, bits = zip(*bounds)
    return _Bound(functools.reduce(int.__or__, masks), max(degrees), max(bits))


def _integer(node: Node) -> int | None:
    exact = node.exact
    if exact is not None and exact.is_Integer:
        return int(exact) if abs(exact) < 2**63 else None
    return int(node.value) if abs(node.value) < 2**63 and node.value.is_integer() else None


class _Analysis:
    """Which reals are whole, and at which operations it would show that they were rounded."""

    def __init__(
        self,
        roots: Sequence[Node],
        seeds: Mapping[Node, _Bound],
        barred: frozenset[str],
        carried: int = 0,
    ) -> None:
        #: `carried` is the mask of real carries that start as integers.
        self.order, self.barred, self.carried = g.walk(roots), barred, carried
        self.whole = {node: bound for node, bound in seeds.items() if node.dtype == g.REAL}
        #: The integers that depend on a seed.
        self.masks = {node: bound.mask for node, bound in seeds.items() if node.dtype == g.INT}
        self.steps: dict[Node, _Analysis] = {}
        #: The bound of what is at stake, and whether a remainder is taken of it.
        self.exposed: list[tuple[_Bound, bool]] = []
        for node in self.order:
            if node not in seeds and node.op not in barred and (bound := self._visit(node)):
                self.whole[node] = bound

    def _visit(self, node: Node) -> _Bound | None:
        op = node.op
        if op is Op.CONST:
            value = _integer(node) if node.dtype == g.REAL else None
            return None if value is None else _Bound(0, 0, math.log2(abs(value) or 1))
        if op is Op.TO_REAL:
            [a] = node.args
            return _Bound(self.masks.get(a, 0), 0, _SIZE_BITS if a.plain else 63)
        if op is Op.POLY and self.masks:
            self.masks[node] = functools.reduce(
                int.__or__, [self.masks.get(a, 0) for a in node.args]
            )
        if op is Op.SCAN:
            self._scan(node)
        if op is Op.RESULT and (step := self.steps.get(node.args[0])):
            output = node.args[0].step.outputs[node.number]
            is_kept = node.number >= node.args[0].step.carries or (
                node.args[0].step.inputs[node.number] in step.whole
            )
            return step.whole.get(output) if is_kept else None
        if not self.is_on_whole(node):
            return None
        parts = [self.whole[a] for a in _values(node) if a.dtype == g.REAL]
        mask, degree, bits = bound = _together(parts)
        if op is Op.ADD:
            low = min(part.bits for part in parts)
            bound = _Bound(mask, degree, bits + math.log2(1 + 2 ** (low - bits)))
        elif op is Op.MUL:
            bound = _Bound(mask, sum(p.degree for p in parts), sum(p.bits for p in parts))
        elif op is Op.POWI:
            bound = _Bound(mask, degree * node.exponent, bits * node.exponent)
        elif op == "pow" or (op is Op.REDUCE and node.kind == "prod"):
            bound = _Bound(mask, math.inf, 0)
        elif op is Op.REDUCE and node.kind == "sum":
            lengths = [g.fixed(g.extent(i)) or 2**_SIZE_BITS for i in node.args[1:]]
            bound = _Bound(mask, degree, bits + sum(map(math.log2, lengths)))
        if mask and _exposes(node):
            self.exposed.append((bound, op in _REMAINDERS))
        return bound if node.dtype == g.REAL else None

    def is_on_whole(self, node: Node) -> bool:
        """Whether it is an operation that integers have too, on whole numbers alone."""
        op = node.op
        if op is Op.CALL:
            reals = [a for a in _values(node) if a.dtype == g.REAL]
            are_whole = bool(reals) and self.whole.keys() >= set(reals)
            return node.site.routine.only_compares and are_whole
        if op not in _TESTS and (op not in _WHOLE or node.dtype != g.REAL):
            return False
        return all(a in self.whole for a in _values(node)) and (
            op is not Op.POWI or node.exponent > 0
        )

    def _scan(self, node: Node) -> None:
        step = node.step
        seeds = {x: self.whole[a] for x, a in zip(step.inputs, node.args[1:]) if a in self.whole}
        mask = _together(seeds.values()).mask if seeds else 0
        carries = dict(zip(step.inputs[: step.carries], step.outputs))
        if any(map(_starts_as_integer, node.args[1 : 1 + step.carries])):
            mask |= self.carried
        seeds |= {x: _Bound(mask, math.inf, 0) for x in carries if x in seeds}
        while mask:
            inner = _Analysis(step.outputs, seeds, self.barred | {"pow"}, self.carried)
            lost = [x for x, out in carries.items() if x in seeds and out not in inner.whole]
            if not lost:
                self.steps[node] = inner
                self.exposed += inner.exposed
                return
            seeds = {x: bound for x, bound in seeds.items() if x not in lost}


def _starts_as_integer(first: Node) -> bool:
    return first.op is Op.CONST and first.dtype == g.REAL and first.exact is not None


def _exposes(node: Node) -> bool:
    """Whether a rounded operand can change more than the last bits of the result."""
    if node.op is Op.REDUCE:
        return bool(node.kind == "sum")
    return node.op in (Op.ADD, Op.CALL) or node.op in _REMAINDERS or node.op in _TESTS


def _analyse(program: Program, slots: Iterable[int], barred: Iterable[str] = ()) -> _Analysis:
    seeds = {program.inputs[k]: _Bound(1 << k, 1, 0) for k in slots}
    return _Analysis(program.roots, seeds, frozenset(barred))


def limits(program: Program, slots: Sequence[int]) -> dict[int, int]:
    """If these inputs are given integers: the magnitude up to which float64 does as well.

    It is -1 where none does, and an input is left out if all do.
    """
    bits_by_mask: dict[int, float] = {}
    for (mask, degree, bits), is_remainder in _analyse(program, slots).exposed:
        room = (53 - bits) / degree if degree else math.inf if bits <= 53 else 0
        room = room if is_remainder else max(room, _FEW_BITS)
        bits_by_mask[mask] = min(room, bits_by_mask.get(mask, math.inf))
    found: dict[int, int] = {}
    done = 0
    for mask, room in sorted(bits_by_mask.items(), key=lambda item: item[1]):
        if room < 63 and mask & ~done:
            limit = int(2**room) if room >= _FEW_BITS else -1
            found |= {k: limit for k in slots if (mask & ~done) >> k & 1}
            done |= mask
    return found


def on_integers(program: Program, slots: Sequence[int], barred: Iterable[str] = ()) -> Program:
    """The program for integers at these inputs. No twin passes through a `barred` op."""
    inputs, seeds = list(program.inputs), {}
    for k in slots:
        if inputs[k].dtype == g.REAL:
            integers = g.variable(k, g.INT, inputs[k].shape)
            seeds[inputs[k]] = Pair(mapped(g.to_real, integers), integers)
            inputs[k] = integers
    pairs = _Twins(_analyse(program, slots, barred)).run(program.roots, seeds)
    return program.with_roots([pair.value for pair in pairs], inputs)


def with_exact_carries(roots: Sequence[Node]) -> list[Node]:
    """A Python int that grows in a loop is carried as a real. A remainder needs all its digits."""
    kinds = {node.op for node in g.walk_steps(roots)}
    if Op.SCAN not in kinds or kinds.isdisjoint(_REMAINDERS):
        return list(roots)
    analysis = _Analysis(roots, {}, frozenset(), carried=1)
    if not any(is_remainder for _, is_remainder in analysis.exposed):
        return list(roots)
    return [pair.value for pair in _Twins(analysis).run(roots)]


def fits(rounded: Node) -> Node:
    """Whether int64 holds a whole number, given it as a real. Formulas and proofs take it as no."""
    return detour(LARGEST - make("abs", rounded))


def power(base: Node, exponent: Node) -> Node:
    """An integer to a power that is not negative. It is right if the result fits."""
    if exponent.op is Op.CONST:
        count = exponent.literal if exponent.literal < 64 else 62 + exponent.attr % 2
        used = [g.boolean(bool(count >> k & 1)) for k in range(max(count, 0).bit_length())]
    else:
        # Beyond 63 only the powers of 0, 1 and -1 fit.
        exponent = g.as_atom(exponent)
        count = g.select(exponent < 64, exponent, 62 + exponent % 2)
        used = [g.equal(count // 2**k % 2, 1) for k in range(6)]
    result, square = g.integer(1), g.as_atom(base)
    for is_used in used:
        result = g.as_atom(result * g.select(is_used, square, 1))
        square = _atom(square * square) if g.may_overflow(square * square) else square * square
    return result


def _atom(a: Node) -> Node:
    """The integer as one value, of which nothing is proved: it may have wrapped around."""
    if a.op is Op.CONST and a.dtype == g.INT:
        return g.integer((a.literal + 2**63) % 2**64 - 2**63)
    return g.intern(Op.GROUP, (a,), None, g.INT) if a.op is Op.POLY else a


class _Twins(Accompanying):
    """The companion of a node that the analysis has found whole is its integer twin."""

    usual = g.integer(0)

    def __init__(self, analysis: _Analysis) -> None:
        self.analysis = analysis
        #: False once an exponent is negative somewhere, which makes a fraction.
        self.is_sound = g.TRUE

    def scanned(self, node: Node, args: Sequence[Pair]) -> list[Pair]:
        if inner := self.analysis.steps.get(node):
            return Accompanying.scanned(_Twins(inner), node, args)
        return super().called(node, args)

    def called(self, node: Node, args: Sequence[Pair]) -> list[Pair]:
        if self._is_exact(node):
            args = [self.alone(twin) for twin in self._twins(node, args)]
        return super().called(node, args)

    def _is_exact(self, node: Node) -> bool:
        return node.op not in self.analysis.barred and self.analysis.is_on_whole(node)

    def _twins(self, node: Node, args: Sequence[Pair]) -> list[Node]:
        whole = self.analysis.whole
        return [pair.companion if a in whole else pair.value for a, pair in zip(node.args, args)]

    def scalar(self, node: Node, args: Sequence[Pair]) -> Pair:
        analysis, op = self.analysis, node.op
        rounded = g.rebuild(node, [arg.value for arg in args])
        if op in (Op.CONST, Op.TO_REAL) and node in analysis.whole:
            return Pair(rounded, args[0].value if args else g.integer(_integer(node) or 0))
        if not self._is_exact(node):
            return self.alone(rounded)
        operands, exact = _values(node), self._on_twins(node, self._twins(node, args))
        is_extreme = op is Op.REDUCE and node.kind in ("max", "min")
        if op in _ORDERING or op in _REMAINDERS or op in _TESTS or is_extreme:
            is_exact = self.is_sound & g.all_of([fits(a.value) for a in args[: len(operands)]])
            if op in _REMAINDERS:
                is_exact &= ~g.equal(args[1].companion, 0)
            if op is Op.REDUCE:
                is_kept = rounded.op is op
                is_exact = ~g.reduce("any", rounded.args[1:], ~is_exact) if is_kept else g.FALSE
            twin = g.select(is_exact, exact, g.to_int(rounded) if node.dtype == g.REAL else rounded)
        else:
            is_exact, twin = self.is_sound & fits(rounded) if _exposes(node) else g.FALSE, exact
        is_touched = any(analysis.whole[a].mask for a in operands)
        if node.dtype != g.REAL:
            return self.alone(twin if is_touched else rounded)
        is_exposed = is_touched and _exposes(node)
        return Pair(g.select(is_exact, g.to_real(exact), rounded) if is_exposed else rounded, twin)

    def _on_twins(self, node: Node, twins: Sequence[Node]) -> Node:
        op = node.op
        if _is_repaired(node):
            return twins[2]
        if op in _PASSING and op not in (Op.SELECT, Op.CHOOSE):
            return twins[op is Op.REQUIRE]
        if op is Op.POWI:
            return _atom(power(twins[0], g.integer(node.exponent)))
        if op == "pow":
            self.is_sound &= ~g.reduce_all("any", twins[1] < 0)
            return _atom(power(*twins))
        return _atom(make(op, *twins) if op in _ORDERING | _REMAINDERS else g.rebuild(node, twins))
