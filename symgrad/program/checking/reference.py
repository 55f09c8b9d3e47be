"""What a Function should compute, entry by entry, from nothing but what the user wrote.

Derivatives are left as `derivative` nodes, for SymPy or a difference quotient to take. Nothing here
goes through the stable forms, the derivative rules or the simplifier: those are what it judges.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.derive.convergence import with_limits
from symgrad.graph import Node, Op
from symgrad.graph.sizes import bind_sizes
from symgrad.program.checking.loops import Decisions, Unrolling
from symgrad.program.definition import Definition, Origin, Target
from symgrad.program.packing import packed_of
from symgrad.show.precise import partial

Position: TypeAlias = tuple[int, ...]

#: The most scalars that are written out for one size of one Function.
MOST_STEPS = 250_000

# Which loops converge is part of what a derivative means, so that much is shared with the compiler.
_with_limits = functools.lru_cache(2)(functools.partial(with_limits, by_iterating=True))


class LazyArray(NamedTuple):
    """An array of scalars, each made when it is asked for."""

    shape: Position
    at: Callable[[Position], Node]


class Setting(NamedTuple):
    """Numbers for the sizes, and for each input an array of variables or of constants."""

    sizes: Mapping[Node, Node]
    arguments: Sequence[np.ndarray]
    #: At one point, for loops whose steps depend on the data.
    decisions: Decisions | None = None


def written_out(
    inputs: Sequence[Node],
    roots: Sequence[Node],
    setting: Setting,
    visit: Callable[[Node, Node, Position], Node],
) -> list[LazyArray]:
    """The entries of arrays that are formulas in the inputs."""
    fixed = g.replace([*inputs, *roots], setting.sizes)
    given = {node: array for node, array in zip(fixed, setting.arguments) if node.op is Op.INPUT}
    expansion = Unrolling(MOST_STEPS, fixed, setting.decisions, given, visit)

    def entries(root: Node) -> LazyArray:
        return LazyArray(
            tuple([n.literal for n in root.shape]), lambda at: expansion.entry(root, at)
        )

    return [entries(root) for root in fixed[len(inputs) :]]


class Reference:
    """To differentiate by a named value, a perturbation is added to it: a variable at 0."""

    def __init__(self) -> None:
        self.perturbations: dict[Node, None] = {}
        self._named: dict[tuple[str, Position], Node] = {}

    def outputs(
        self, definition: Definition, setting: Setting, rows: Mapping[str, Position] | None = None
    ) -> list[LazyArray]:
        """By edge, it gives the sums. `rows` has the labels to perturb, each with its batch row."""
        origin, rows = definition.origin, rows or {}
        if origin is None:
            program = definition.original
            roots = _with_limits(program.outputs) if setting.decisions else program.outputs
            return written_out(program.inputs, roots, setting, self._visitor(rows))
        if origin.parent.origin and origin.parent.origin.by_edge:
            raise UnsupportedError(
                "check takes a derivative by edge as it is, but nothing that is made from one."
            )
        if origin.method == "batch":
            return self._batched(definition, origin.parent, setting, rows)
        if origin.method == "pack":
            return self.outputs(origin.parent, _unpacked(definition, origin.parent, setting), rows)
        return self._derived(origin, setting, rows)

    def _visitor(self, rows: Mapping[str, Position]) -> Callable[[Node, Node, Position], Node]:
        def visit(node: Node, value: Node, at: Position) -> Node:
            if node.op is Op.STOP:
                return g.stop(value)
            if node.op is Op.NAME and node.label in rows:
                place = node.label, rows[node.label] + at
                value = self._named[place] = value + self._perturbation(*place)
            return as_written(value)

        return visit

    def _perturbation(self, label: str, at: Position) -> Node:
        variable = g.variable(("nudge", label, *at))
        self.perturbations[variable] = None
        return variable

    def _batched(
        self,
        batched: Definition,
        parent: Definition,
        setting: Setting,
        rows: Mapping[str, Position],
    ) -> list[LazyArray]:
        mapped = [new is not old for new, old in zip(batched.program.inputs, parent.program.inputs)]
        count = len(setting.arguments[mapped.index(True)])
        if any(isinstance(batched.labels.get(label), str) for label in rows):
            raise UnsupportedError("check cannot follow a name inside a scan through a batch.")
        own = {x for x in rows if batched.labels[x] is not parent.labels[x]}
        each = []
        for row in range(count):
            arguments = [a[row, ...] if m else a for a, m in zip(setting.arguments, mapped)]
            places = {label: at + (row,) * (label in own) for label, at in rows.items()}
            each.append(self.outputs(parent, setting._replace(arguments=arguments), places))

        def stacked(k: int) -> LazyArray:
            return LazyArray((count, *each[0][k].shape), lambda at: each[at[0]][k].at(at[1:]))

        return [stacked(k) for k in range(len(each[0]))]

    def _derived(
        self, origin: Origin, setting: Setting, rows: Mapping[str, Position]
    ) -> list[LazyArray]:
        parent, method = origin.parent, origin.method
        bases = [piece.base for target in origin.wrt for piece in target.pieces] + list(origin.via)
        labels = [b if isinstance(b, str) else b.label for b in bases if not _is_input(b)]
        rows = dict.fromkeys(labels, ()) | dict(rows)
        count = len(parent.program.inputs)
        own, extra = (
            setting._replace(arguments=setting.arguments[:count]),
            setting.arguments[count:],
        )
        values = self.outputs(parent, own, rows)
        wrt = [self._variables(parent, target, own, rows) for target in origin.wrt]
        order = g.walk(parent.program.outputs) if origin.via else []
        via = [node.label for node in reversed(order) if node in origin.via]

        def slope(value: Node, variable: Node) -> Node:
            return self._through(value, variable, via) if len(via) == len({*origin.via}) else g.ZERO

        def weighted(weights: Sequence[np.ndarray], arrays: Sequence[LazyArray]) -> Node:
            pairs = zip(weights, arrays)
            return g.add_all(w[at] * a.at(at) for w, a in pairs for at in np.ndindex(a.shape))

        def by(array: LazyArray, x: LazyArray) -> LazyArray:
            rank = len(array.shape)
            return LazyArray(
                array.shape + x.shape, lambda at: slope(array.at(at[:rank]), x.at(at[rank:]))
            )

        def along(array: LazyArray) -> LazyArray:
            def entry(at: Position) -> Node:
                return weighted(extra, [by(LazyArray((), lambda _: array.at(at)), x) for x in wrt])

            return LazyArray(array.shape, entry)

        if method == "jacobian":
            found = [by(value, x) for value in values for x in wrt]
        elif method == "jvp":
            found = [along(value) for value in values]
        else:
            if method == "vjp":  # the cotangents are constants, even to a derivative via a name
                total = weighted(extra, values)
            else:
                total = values[0].at((0,) * len(values[0].shape))
            found = [by(LazyArray((), lambda _: total), x) for x in wrt]
            if method == "hessian":
                found = [by(gradient, x) for gradient in found for x in wrt]
            elif method == "hvp":
                found = [along(gradient) for gradient in found]
        return [*values, *found] if origin.value else found

    def _through(self, value: Node, variable: Node, via: Sequence[str]) -> Node:
        """The chain rule by way of each of these names, from the last."""
        if not via:
            return partial(value, variable)
        inside = set(g.walk([value]))
        return g.add_all(
            partial(value, self._perturbation(label, at)) * self._through(named, variable, via[1:])
            for (label, at), named in self._named.items()
            if label == via[0] and self._perturbation(label, at) in inside
        )

    def _variables(
        self, parent: Definition, target: Target, setting: Setting, rows: Mapping[str, Position]
    ) -> LazyArray:
        variables = []
        for base, shape, position in target.pieces:
            where = [g.build(shape, i) for i in (g.integer(0), *position)]
            whole, *parts = written_out(parent.program.inputs, where, setting, lambda _, v, __: v)
            for place in np.ndindex(whole.shape):
                at = tuple([part.at(place).literal for part in parts])
                if isinstance(base, Node) and base.op is Op.INPUT:
                    variables.append(setting.arguments[base.identity][at])
                else:
                    label = base if isinstance(base, str) else base.label
                    variables.append(self._perturbation(label, rows[label] + at))
        lengths = [n.literal for n in g.replace(target.shape, setting.sizes)]
        array = np.array(variables, object).reshape(lengths)
        return LazyArray(array.shape, array.__getitem__)


def _is_input(base: Node | str) -> bool:
    return isinstance(base, Node) and base.op is Op.INPUT


def as_written(node: Node) -> Node:
    """A float as the decimal that stands for it, so that nothing is rounded from here on."""
    if node.op is not Op.CONST or node.dtype != g.REAL or node.exact is not None:
        return node
    return g.real(sp.Rational(repr(node.value))) if math.isfinite(node.value) else node


def _unpacked(packed: Definition, parent: Definition, setting: Setting) -> Setting:
    flat, others = setting.arguments[0], iter(setting.arguments[1:])
    parts = {}
    for slot, shape in packed_of(packed, parent)[1].items():
        lengths = [n.literal for n in g.replace(shape, setting.sizes)]
        parts[slot], flat = flat[: math.prod(lengths)].reshape(lengths), flat[math.prod(lengths) :]
    nodes = parent.program.inputs
    arguments = [parts[k] if k in parts else next(others) for k in range(len(nodes))]
    given = {node: setting.sizes[node] for node in nodes if node.op is Op.SIZE}
    shapes = [g.as_shape(array.shape) for array in arguments]
    sizes = bind_sizes(nodes, [own.name for own in parent.inputs], shapes, given)
    return setting._replace(sizes=sizes, arguments=arguments)
