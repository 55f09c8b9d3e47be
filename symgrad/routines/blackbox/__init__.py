"""A user's callables as routines: the box itself, and the derivative that was given for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents
from symgrad.routines.blackbox.callback import BoxCaller, Evaluation
from symgrad.routines.blackbox.differences import by_differences


@dataclass(frozen=True)
class Forward(Evaluation):
    #: Set in pickles that hold finite differences of a fixed step, which have no derivative.
    probing: bool = False
    tags = ("box.forward",)

    @property
    def has_users_vjp(self) -> bool:
        return self.box.rule == "vjp"

    @property
    def has_pushforward(self) -> bool:
        return self.box.jvp is not None

    def pushforward(self, operands: Sequence[Node], tangents: Cotangents) -> Sequence[Node]:
        return _derivative(Tangent(self.box), [*operands, *_or_zeros(tangents, operands)])

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Cotangents, wanted: Any
    ) -> Cotangents:
        box = self.box
        if self.probing:
            raise self._refuse()
        if box.rule is None and self.has_pushforward:
            return _transposed(Tangent(box), operands, operands, cotangents, wanted)
        if box.rule is None:
            raise UnsupportedError(
                f"The {self.noun} has no derivative. "
                "Give sg.custom one of vjp=, jvp=, jacobian= and finite_difference=True."
            )
        if box.rule == "finite_difference":
            return [
                by_differences(box, operands, results, cotangents, k) if want else None
                for k, want in enumerate(wanted)
            ]
        if box.rule == "vjp":
            return _derivative(Backward(box), [*operands, *_or_zeros(cotangents, results)])
        blocks = _derivative(Jacobian(box), operands)
        return [
            _sum_of(
                [_contract(ct, J) for ct, J in zip(cotangents, blocks[k :: len(operands)]) if ct]
            )
            for k in range(len(operands))
        ]


class Backward(BoxCaller):
    """The user's vjp: the inputs and the cotangents of the outputs give those of the inputs."""

    tags = ("box.vjp",)

    @property
    def label(self) -> str:
        return f"{self.name}_vjp"

    def describe(self, k: int | None) -> str:
        which = "" if k is None else f" for {self.box.names[k]}"
        return f"What the vjp of the {self.noun} returns{which}"

    def operand_shapes(self) -> list[Shape]:
        shapes = super().operand_shapes()
        return shapes + self.box.signature.output_shapes(shapes)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in shapes[: len(self.box.names)]]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Cotangents, wanted: Any
    ) -> Cotangents:
        """Forward mode."""
        count = len(self.box.names)
        if any(wanted[:count]):
            raise self._refuse()
        inputs, like, box = operands[:count], operands[count:], Forward(self.box)
        if box.has_pushforward:
            return [*[None] * count, *box.pushforward(inputs, cotangents)]
        return [*[None] * count, *_transposed(self, inputs, like, cotangents, [True] * len(like))]


class Tangent(BoxCaller):
    """The user's jvp: the inputs and their tangents give the tangents of the outputs."""

    tags = ("box.jvp",)

    @property
    def label(self) -> str:
        return f"{self.name}_jvp"

    @property
    def function(self) -> Any:
        return self.box.jvp

    @property
    def nesting(self) -> tuple[int, ...]:
        return (len(self.box.signature.outputs),)

    def describe(self, k: int | None) -> str:
        which = "" if k is None or self.nesting == (1,) else f" for result {k}"
        return f"What the jvp of the {self.noun} returns{which}"

    def operand_shapes(self) -> list[Shape]:
        return super().operand_shapes() * 2

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return Forward(self.box).result_types(shapes[: len(self.box.names)])

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Cotangents, wanted: Any
    ) -> Cotangents:
        count = len(self.box.names)
        if any(wanted[:count]):
            raise self._refuse()
        found = Forward(self.box).pullback(operands[:count], results, cotangents, wanted[count:])
        return [*[None] * count, *found]


class Jacobian(BoxCaller):
    """The user's jacobian: for each output, one block for each input."""

    tags = ("box.jacobian",)

    @property
    def label(self) -> str:
        return f"{self.name}_jacobian"

    @property
    def nesting(self) -> tuple[int, ...]:
        return len(self.box.signature.outputs), len(self.box.names)

    def describe(self, k: int | None) -> str:
        which = "" if k is None else f" for {self.box.names[k % len(self.box.names)]}"
        return f"What the jacobian of the {self.noun} returns{which}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        outputs = self.box.signature.output_shapes(shapes)
        return [(g.REAL, out + shape) for out in outputs for shape in shapes]


def _or_zeros(given: Cotangents, like: Sequence[Node]) -> list[Node]:
    return [own or g.build(array.shape, g.ZERO) for own, array in zip(given, like)]


def _transposed(
    rule: BoxCaller,
    inputs: Sequence[Node],
    like: Sequence[Node],
    weights: Cotangents,
    wanted: Sequence[bool],
) -> Cotangents:
    """The other mode, from a rule that is linear in arrays `like` these: a call for each entry."""

    def part(k: int) -> Node:
        shape, given = like[k].shape, _or_zeros([None] * len(like), like)
        at, axes = [g.placeholder(g.INT, ()) for _ in shape], g.axes(shape)
        given[k] = g.build(shape, g.to_real(g.all_of(map(g.equal, at, axes))))
        rows = _derivative(rule, [*inputs, *given])
        for place, length in reversed(list(zip(at, shape))):
            rows = g.batch(rows, {place: g.tabulate([length], lambda i: i)}, length)
        return _sum_of([_apply(J, own) for J, own in zip(rows, weights) if own])

    return [part(k) if want else None for k, want in enumerate(wanted)]


def _derivative(routine: BoxCaller, operands: Sequence[Node]) -> list[Node]:
    program = routine.function
    if not isinstance(program, g.Program):
        return g.call(routine, operands)
    sizes = routine.box.signature.sizes([a.shape for a in operands])
    roots = g.replace(program.roots, sizes | dict(zip(program.inputs, operands)))
    inlined = program.with_roots(roots)
    results = list(inlined.outputs)
    for failed, diagnostic in inlined.checks:
        results = [g.require(~failed, result, diagnostic) for result in results]
    return results


def _sum_of(arrays: Sequence[Node]) -> Node:
    return g.build(arrays[0].shape, g.add_all(map(g.element, arrays)))


def _contract(cotangent: Node, block: Node) -> Node:
    """The block summed over its leading axes, with these weights."""
    shape = block.shape[len(cotangent.shape) :]
    at, over = g.axes(shape), g.axes(cotangent.shape, len(shape))
    term = g.read(cotangent, over) * g.read(block, (*over, *at))
    return g.build(shape, g.reduce("sum", over, term))


def _apply(block: Node, tangent: Node) -> Node:
    """The block summed over its last axes, with these weights."""
    shape = block.shape[: len(block.shape) - len(tangent.shape)]
    over = g.axes(tangent.shape, len(shape))
    return g.build(shape, g.reduce("sum", over, g.element(block) * g.read(tangent, over)))
