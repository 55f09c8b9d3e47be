"""One Function at one set of sizes: what it should compute, and what it does."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.api.definition import Definition
from symgrad.api.reading import edges_of, entry_name, entry_names, first_of, input_name
from symgrad.api.reference import Entries, Position, Reference, Setting, as_written, written_out
from symgrad.api.sampling import indexes_by_data
from symgrad.errors import ShapeError, UnsupportedError
from symgrad.graph import Node
from symgrad.rewrite.simplify import simplify
from symgrad.runtime.arguments import DOUBLE
from symgrad.symbolic.budget import clock, within
from symgrad.symbolic.precise import FLAT, Point, as_variables, is_rough
from symgrad.symbolic.proving import Translator
from symgrad.symbolic.scalars import TooLargeError

Run: TypeAlias = Callable[[list[Any], Any], Sequence[Any]]

#: Relative errors that count as wrong: of a kernel, of a formula in mpmath, and of either beside
#: a first and a higher derivative from differences in floating point.
_KERNEL, _CLAIM, _ROUGH, _ROUGHER = 1e-9, 1e-12, 1e-7, 1e-4
#: An entry smaller than this share of the largest is measured against that share.
_FLOOR = 1e-3
_MOST_VARIABLES, _MOST_COMPARED, _MOST_PROVED = 200_000, 150, 5000


class Difference(NamedTuple):
    entry: str
    point: dict[str, Any]
    got: float
    wanted: float
    error: float
    of_claim: bool


class Tally:
    """What the comparisons have found so far, and the time that is left for them."""

    def __init__(self) -> None:
        self.points = self.entries = 0
        self.worst = 0.0
        self.is_rough = False
        self.wrong: Difference | None = None
        self.obstacle: str | None = None
        self._deadline = 0.0

    def allow(self, seconds: float) -> None:
        self._deadline = clock() + seconds

    def timed(self, work: Callable[[], Any]) -> Any:
        if clock() > self._deadline:
            raise TimeoutError
        return within(self._deadline - clock(), work)

    def untimed(self, run: Run, values: list[Any], precision: Any) -> Sequence[Any]:
        """A kernel may have to be compiled first, which cannot be cut short."""
        start = clock()
        try:
            return run(values, precision)
        finally:
            self._deadline += clock() - start


class Trial:
    """`integers` has the arguments that are not real. `claims` are the user's own outputs."""

    def __init__(
        self,
        definition: Definition,
        sizes: Mapping[Node, Node],
        integers: Mapping[int, np.ndarray],
        claims: Sequence[Node] | None,
    ) -> None:
        self.definition, self.sizes, self.integers = definition, sizes, dict(integers)
        nodes = g.replace(definition.program.inputs, sizes)
        if sum([g.volume(node.shape).attr for node in nodes]) > _MOST_VARIABLES:
            raise TooLargeError
        self._variables = as_variables(nodes)
        #: Integers stay symbols, unless they decide what is read.
        self._is_tied = indexes_by_data(definition)
        arguments = list(self._variables)
        for k, values in integers.items():
            if self._is_tied or values.dtype == bool or nodes[k].op == "const":
                arguments[k] = np.vectorize(g.constant, otypes=[object])(values.astype(object))
        self._setting, self._reference = Setting(sizes, arguments), Reference()
        self._wanted = self._reference.outputs(definition, self._setting)
        self._claims = None if claims is None else self._written(claims, as_written)
        order = g.walk_steps(first_of(definition).original.outputs)
        self.has_branches = any(node.op in _BRANCHES and not node.plain for node in order)

    def _written(self, roots: Sequence[Node], constant: Callable[[Node], Node]) -> list[Entries]:
        inputs = self.definition.program.inputs
        return written_out(inputs, roots, self._setting, lambda _, value, __: constant(value))

    def described(self) -> str:
        parts = [f"{size.attr[0]} = {value.attr}" for size, value in self.sizes.items()]
        nodes = self.definition.program.inputs
        fixed = [k for k in self.integers if self._setting.arguments[k] is not self._variables[k]]
        names = [input_name(self.definition, k) for k in fixed if nodes[k].op != "size"]
        return ", ".join(parts + [f"one choice of {name}" for name in names])

    @functools.cached_property
    def _failures(self) -> list[Node]:
        failed = [check.failed for check in self.definition.program.checks]
        return [entries.at(()) for entries in self._written(failed, as_written)]

    def is_accepted(self) -> bool:
        return g.TRUE not in self._failures

    def _places(self) -> Iterator[tuple[int, Position]]:
        return ((k, at) for k, own in enumerate(self._wanted) for at in np.ndindex(own.shape))

    @functools.cached_property
    def _compared(self) -> list[tuple[int, Position]]:
        """All entries or, of many, the ends of each output and then others at random."""
        counts = [math.prod(own.shape) for own in self._wanted]
        if sum(counts) <= _MOST_COMPARED:
            return list(self._places())
        generator, share = random.Random(0), max(_MOST_COMPARED // len(counts), 2)
        rows = [[0, n - 1, *generator.sample(range(n), min(n, share))] if n else [] for n in counts]
        places = [
            (rank, k, tuple(map(int, np.unravel_index(flat, self._wanted[k].shape))))
            for k, row in enumerate(rows)
            for rank, flat in enumerate(dict.fromkeys(row))
        ]
        return [(k, at) for _, k, at in sorted(places)]

    @functools.cached_property
    def _primal(self) -> list[Node]:
        """The undifferentiated values behind the first entries: they show where the domain is."""
        roots = [self._wanted[k].at(at) for k, at in self._compared[:40]]
        found = []
        while roots:
            partials = [
                node for node in g.walk(roots, lambda n: n.op != "partial") if node.op == "partial"
            ]
            found = found + [root for root in roots if not partials]
            roots = list(dict.fromkeys(node.args[0] for node in partials))
            self._order += bool(roots)
        return list(dict.fromkeys(found))

    _order = 0

    @functools.cached_property
    def _rough(self) -> frozenset[Node]:
        order = g.walk([self._wanted[k].at(at) for k, at in self._compared])
        kinds = {
            node.attr: node for node in order if node.op != "opaque" and hasattr(node.attr, "row")
        }
        rough = {attr for attr, node in kinds.items() if is_rough(node)}
        return frozenset(
            n for n in order if n.op == "opaque" or (hasattr(n.attr, "row") and n.attr in rough)
        )

    def _point(
        self, values: Mapping[int, np.ndarray], finer: bool = False, noise: float = 0
    ) -> Point:
        numbers: dict[Node, Any] = dict.fromkeys(self._reference.nudges, 0.0)
        generator = random.Random(1)
        for k, variables in enumerate(self._variables):
            for variable, value in zip(variables.flat, values[k].ravel().tolist()):
                moves = noise and variable.dtype == g.REAL
                numbers[variable] = (
                    value
                    + noise
                    * (value or 1e-30)
                    * generator.uniform(0.5, 1)
                    * generator.choice((-1, 1))
                    if moves
                    else value
                )
        if self._rough:
            return Point(
                numbers, 120, (2e-3, 5e-3)[self._order > 1] / (3 if finer else 1), self._rough
            )
        bits = 200 if finer else 70
        return Point(numbers, bits * (self._order + 3) * (2 if finer else 1), 2.0**-bits)

    def compare(
        self, values: Mapping[int, np.ndarray], run: Run, tally: Tally, demanding: bool
    ) -> bool:
        """Whether anything could be compared. If `demanding`, all of the formula must be finite."""
        tally.timed(lambda: (self._primal, self._rough))
        point = self._point(values)
        if demanding and not tally.timed(lambda: self._is_inside(point)):
            return False
        arguments = [v if v.ndim else v.item() for _, v in sorted(values.items())]
        try:
            outputs = self._summed(
                [np.asarray(out) for out in tally.untimed(run, arguments, DOUBLE)]
            )
        except ShapeError:
            if demanding:
                return False
            raise
        wanted: dict[tuple[int, Position], float] = {}

        def work_out() -> None:
            for k, at in self._compared:
                wanted[k, at] = float(point.value(self._wanted[k].at(at)))

        before = tally.entries
        try:
            tally.timed(work_out)
        finally:
            self._judge(values, point, outputs, wanted, tally)
            tally.points += tally.entries > before
        return tally.entries > before

    def _is_inside(self, point: Point) -> bool:
        if any(map(point.value, self._failures)):
            return False
        try:
            return all(math.isfinite(float(point.value(scalar))) for scalar in self._primal)
        except (ValueError, ArithmeticError):  # how a black box says that it is not defined here
            return False

    def _summed(self, outputs: list[Any]) -> list[Any]:
        """Only the sum of the gradients along the edges has a meaning of its own."""
        origin = self.definition.origin
        if not origin or not origin.by_edge:
            return outputs
        first = len(origin.parent.program.outputs) * origin.value
        groups = [[outputs[k] for k in edges.values()] for edges in edges_of(self.definition)]
        return outputs[:first] + [
            _total(group, own) for group, own in zip(groups, self._wanted[first:])
        ]

    def _judge(
        self,
        values: Mapping[int, np.ndarray],
        point: Point,
        outputs: Sequence[np.ndarray],
        wanted: Mapping[tuple[int, Position], float],
        tally: Tally,
    ) -> None:
        finite = {place: value for place, value in wanted.items() if math.isfinite(value)}
        largest = max(map(abs, finite.values()), default=0.0)
        # If all is zero, as where a function is constant, rounding errors are those of its terms.
        floor = _FLOOR * (largest if largest > (1e-9 if self._rough else 1e-30) else 1)
        rough = (_ROUGHER if self._order > 1 else _ROUGH) if self._rough else 0
        others = functools.cache(lambda **how: self._point(values, **how))
        tally.is_rough |= bool(self._rough)
        for (k, at), value in finite.items():
            scale = max(abs(value), floor / _FLOOR if rough else floor)
            results = [(float(outputs[k][at]), _KERNEL, False)]
            if self._claims:
                results.insert(0, (float(point.value(self._claims[k].at(at))), _CLAIM, True))
            errors = [abs(got - value) / scale if got == got else math.inf for got, _, _ in results]
            bad = [j for j, (_, most, _) in enumerate(results) if errors[j] > max(most, rough)]
            if bad and not tally.wrong:
                # At a kink, or where the last bit of an argument matters, no one value is right.
                scalar = self._wanted[k].at(at)
                moved = [others(finer=True), *[others(noise=n) for n in (2.0**-50, -(2.0**-50))]]
                gaps = [abs(float(other.value(scalar)) - value) / scale for other in moved]
                if not all(gap < min(errors[bad[0]], 1) / 30 for gap in gaps):
                    continue
                got, _, of_claim = results[bad[0]]
                name = entry_name(self.definition, k, at)
                tally.wrong = Difference(
                    name, self._named(values), got, value, errors[bad[0]], of_claim
                )
            tally.entries += 1
            tally.worst = max(tally.worst, *errors)

    def _named(self, values: Mapping[int, np.ndarray]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for k, value in sorted(values.items()):
            entries = entry_names(self.definition, k)
            if entries is None:
                named[input_name(self.definition, k)] = value if value.ndim else value.item()
            else:
                named |= zip(entries.flat, value.ravel().tolist())
        return named

    def prove(self) -> str | None:
        """Why the outputs, as they go to the compiler, are not proved right; or None."""
        if sum([math.prod(own.shape) for own in self._wanted]) > _MOST_PROVED:
            raise TooLargeError
        if any(node.op == "opaque" for node in self._rough):
            name = next(
                node.attr[0].name
                for node in sorted(self._rough, key=g.by_key)
                if node.op == "opaque"
            )
            return f"{name} has no formula"
        compiled = self._summed(
            self._written(simplify(self.definition.program.outputs), _as_folded)
        )
        places = list(self._places())
        wanted = [self._wanted[k].at(at) for k, at in places]
        translator = Translator(self._facts(), self._reference.nudges)
        for side, whose in ((compiled, "the compiled formula"), (self._claims, "your formula")):
            try:
                pairs = (
                    [(side[k].at(at), own) for (k, at), own in zip(places, wanted)] if side else []
                )
                failed = translator.equal(pairs)
            except TooLargeError:
                raise
            except (
                UnsupportedError,
                TypeError,
                ValueError,
                ArithmeticError,
                NotImplementedError,
            ) as error:
                return f"SymPy could not work with the formula ({error})"
            if failed is not None:
                entry = entry_name(self.definition, *places[failed])
                return f"algebra could not show that {whose} for {entry} equals SymPy's"
        return None

    def _facts(self) -> dict[Node, dict[str, bool]]:
        """The assumptions on the user's symbols that keep them smooth."""
        facts = {}
        for own, variables in zip(self.definition.inputs, self._variables):
            is_listed = isinstance(own.symbol, sp.NDimArray)
            symbols = (
                sp.flatten(own.symbol.tolist()) if is_listed else [own.symbol] * variables.size
            )
            for variable, symbol in zip(variables.flat, symbols):
                known = getattr(getattr(symbol, "label", symbol), "assumptions0", {})
                facts[variable] = {
                    f: True for f in ("positive", "negative", "integer") if known.get(f)
                }
        return facts


_BRANCHES = (FLAT - {"stop"}) | {"lt", "le", "abs", "maximum", "minimum", "mod", "fmod", "to_int"}


def _total(parts: Sequence[Any], like: Entries) -> Any:
    if parts and isinstance(parts[0], np.ndarray):
        return np.asarray(sum(parts))
    return _Sum(like.shape, lambda at: g.add_all(part.at(at) for part in parts))


class _Sum(Entries):
    def __getitem__(self, at: Any) -> Any:
        return 0.0


def _as_folded(node: Node) -> Node:
    """Folding decimals rounds them: 3*0.1 is not the float 0.3, but stands for it."""
    if node.op == "const" and node.dtype == g.REAL and node.attr[1] is None:
        short = float(f"{node.value:.12g}")
        if abs(short - node.value) <= 2 * math.ulp(short):
            return as_written(g.real(short))
    return as_written(node)
