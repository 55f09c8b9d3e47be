"""One Function at one set of sizes, written out as scalars."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.program.checking.loops import UNSETTLED, Decisions, has_dynamic_loops, has_guards
from symgrad.program.checking.reference import (
    LazyArray,
    Position,
    Reference,
    Setting,
    as_written,
    written_out,
)
from symgrad.program.checking.sampling import indexes_by_data
from symgrad.program.definition import Definition, first_of
from symgrad.program.labels import edges_of, entry_names, input_name
from symgrad.rewrite.simplify import simplify
from symgrad.show.precise import FLAT, as_variables, is_inexact
from symgrad.show.scalars import TooLargeError

#: An output, and a position in it.
Place: TypeAlias = tuple[int, Position]
Values: TypeAlias = Mapping[int, np.ndarray]

_MOST_VARIABLES, MOST_COMPARED = 200_000, 150
_BRANCHES = FLAT - {Op.STOP} | {Op.LT, Op.LE, Op.TO_INT, "abs", "maximum", "minimum", "mod", "fmod"}


class Trial:
    """`integers` has the arguments that are not real. `claims` are the user's own outputs.

    About `most` entries are compared at a point.
    """

    def __init__(
        self,
        definition: Definition,
        sizes: Mapping[Node, Node],
        integers: Values,
        claims: g.Program | None = None,
        most: int = MOST_COMPARED,
        decisions: Decisions | None = None,
    ) -> None:
        self.definition, self.sizes, self.integers = definition, sizes, dict(integers)
        self._most, self._claims, self.decisions = most, claims, decisions
        self._checks = (*definition.program.checks, *(claims.checks if claims else ()))
        nodes = g.replace(definition.program.inputs, sizes)
        if sum([g.volume(node.shape).literal for node in nodes]) > _MOST_VARIABLES:
            raise TooLargeError
        self.variables = as_variables(nodes)
        arguments, is_tied = list(self.variables), indexes_by_data(definition)
        #: The integer inputs that are numbers here. The others stay symbols.
        self.numeric = [
            k for k, v in integers.items() if is_tied or v.dtype == bool or nodes[k].op is Op.CONST
        ]
        for k in self.numeric:
            arguments[k] = np.vectorize(g.constant, otypes=[object])(integers[k].astype(object))
        self._setting, self.reference = Setting(sizes, arguments, decisions), Reference()
        self.wanted = self.reference.outputs(definition, self._setting)
        self.claims = None if claims is None else self.written(claims.outputs)
        order = g.walk_steps(
            [*first_of(definition).original.outputs, *(claims.outputs if claims else ())]
        )
        self.has_branches = any(map(is_branch, order))

    @property
    def claimed(self) -> Sequence[Node]:
        """The user's own outputs, for all sizes."""
        return self._claims.outputs if self._claims else ()

    @cached_property
    def has_loops(self) -> bool:
        """Whether the data decide the steps of a loop."""
        programs = [self.definition.program, first_of(self.definition).program, self._claims]
        return has_dynamic_loops([root for own in programs if own for root in own.roots])

    @cached_property
    def is_sketch(self) -> bool:
        """Whether only `at` can say what is computed."""
        return self.has_loops or has_guards(first_of(self.definition).original.outputs)

    def at(self, values: Values, most_steps: int) -> Trial:
        """With the steps that its loops take at this point, and the calls that are made."""
        if not self.is_sketch:
            return self
        decisions = Decisions(self.numbers(values), most_steps)
        return Trial(
            self.definition, self.sizes, self.integers, self._claims, self._most, decisions
        )

    def written(self, roots: Sequence[Node]) -> list[LazyArray]:
        inputs = self.definition.program.inputs
        return written_out(inputs, roots, self._setting, lambda _, value, __: as_written(value))

    def for_compiler(self, outputs: Sequence[Node]) -> list[LazyArray]:
        """The outputs after the last rewrite, to set beside `wanted`."""
        each = self.written(last_rewrite(outputs))

        def total(group: Sequence[int], like: LazyArray) -> LazyArray:
            return LazyArray(like.shape, lambda at: g.add_all(each[k].at(at) for k in group))

        return [total(group, like) for group, like in zip(self.groups, self.wanted)]

    @cached_property
    def compiled(self) -> list[LazyArray]:
        return self.for_compiler(self.definition.program.outputs)

    @cached_property
    def groups(self) -> list[list[int]]:
        """The outputs that add up to each of `wanted`: single edges mean nothing on their own."""
        origin = self.definition.origin
        if not origin or not origin.by_edge:
            return [[k] for k in range(len(self.wanted))]
        values = [[k] for k in range(len(origin.parent.program.outputs) * origin.value)]
        return values + [list(edges.values()) for edges in edges_of(self.definition)]

    @cached_property
    def failures(self) -> list[Node]:
        """The conditions under which a call is refused."""
        return [own.at(()) for own in self.written([check.failed for check in self._checks])]

    @property
    def count(self) -> int:
        return sum([math.prod(own.shape) for own in self.wanted])

    def places(self) -> Iterator[Place]:
        return ((k, at) for k, own in enumerate(self.wanted) for at in np.ndindex(own.shape))

    @cached_property
    def sample(self) -> dict[Place, Node]:
        """All of `wanted` or, if that is much, the ends of each output and others at random."""
        places = list(self.places()) if self.count <= self._most else self._some_places()
        return {(k, at): self.wanted[k].at(at) for k, at in places}

    def _some_places(self) -> list[Place]:
        generator, ranked = random.Random(0), []
        share = max(self._most // len(self.wanted), 2)
        for k, (shape, _) in enumerate(self.wanted):
            n = math.prod(shape)
            chosen = [0, n - 1, *generator.sample(range(n), min(n, share))] if n else []
            for rank, flat in enumerate(dict.fromkeys(chosen)):
                ranked.append((rank, k, tuple(map(int, np.unravel_index(flat, shape)))))
        return [(k, at) for _, k, at in sorted(ranked)]

    @cached_property
    def layers(self) -> list[list[Node]]:
        """The sample, what it is a derivative of, and so on down to the user's own values."""
        layers = [list(self.sample.values())]
        while True:
            top = g.walk(layers[-1], lambda node: node.op is not Op.DERIVATIVE)
            below = list(dict.fromkeys(node.args[0] for node in top if node.op is Op.DERIVATIVE))
            if not below:
                return layers
            layers.append(below)

    @cached_property
    def inexact(self) -> frozenset[Node]:
        """The nodes that only floating point can compute."""
        claims = [self.claims[k].at(at) for k, at in self.sample] if self.claims else []
        order = g.walk([*self.sample.values(), *claims])
        own = {node.attr: node for node in order if hasattr(node.attr, "row")}
        given = {attr for attr, node in own.items() if is_inexact(node)}
        calls = [node for node in order if node.op in (Op.OPAQUE, Op.OUTCOME)]
        return frozenset(
            [*calls, *(n for n in order if hasattr(n.attr, "row") and n.attr in given)]
        )

    def numbers(self, values: Values) -> dict[Node, Any]:
        """The value of each variable."""
        found: dict[Node, Any] = dict.fromkeys(self.reference.perturbations, 0.0)
        found |= {UNSETTLED: 1.0} if self.decisions else {}
        for k, variables in enumerate(self.variables):
            found |= zip(variables.flat, values[k].ravel().tolist())
        return found


def is_branch(node: Node) -> bool:
    return node.op in _BRANCHES and not node.plain


def last_rewrite(outputs: Sequence[Node]) -> list[Node]:
    """What a proof is about: the outputs as they go to the compiler."""
    return simplify(outputs)


def by_name(definition: Definition, values: Values) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for k, value in sorted(values.items()):
        entries = entry_names(definition, k)
        if entries is None:
            named[input_name(definition, k)] = value if value.ndim else value.item()
        else:
            named |= zip(entries.flat, value.ravel().tolist())
    return named
