"""A user's callables as routines: the box itself, and the derivative that was given for it."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.errors import InputError, ShapeError, UnsupportedError
from symgrad.frontend.blackbox.signature import Signature
from symgrad.frontend.trees import is_sequence
from symgrad.graph import Node, Shape
from symgrad.graph.functions import make

Maybe = Sequence[Node | None]
#: Steps of central differences in float32 and float64: the cube roots of their epsilons.
_STEPS = 5e-3, 6e-6


@dataclass(frozen=True, eq=False)
class Box:
    """What `sg.custom` was given."""

    name: str
    signature: Signature
    #: What messages call the inputs.
    names: tuple[str, ...]
    forward: Callable[..., Any]
    #: "vjp", "jacobian", "finite_difference", or None if it has no derivative.
    rule: str | None = None
    #: A callable, or a `Program` with the same arguments and results.
    derivative: Any = None

    def _identity(self) -> tuple[Any, ...]:
        # Not the callables' own equality: they may have none, or one that ignores their state.
        derivative = id(self.derivative) if callable(self.derivative) else self.derivative
        return self.name, self.signature, self.names, id(self.forward), self.rule, derivative

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


@dataclass(frozen=True)
class Callback(g.Routine):
    """Calls one of a box's callables at each point of a batch, on float64 copies."""

    box: Box

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.box.name

    @property
    def title(self) -> str:
        """For messages. A routine that has no name is called `box`."""
        return "black box" if self.name == "box" else f"black box {self.name}"

    @property
    def function(self) -> Callable[..., Any]:
        return self.box.derivative

    @property
    def nesting(self) -> tuple[int, ...]:
        """The length of the tuple that it returns, and of the tuples in that."""
        return (len(self.box.names),)

    def describe(self, k: int | None) -> str:
        """For a message: one of its results, or all of them."""
        raise NotImplementedError

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        shapes = _fixed_shapes(self, tuple([a.shape[len(batch) :] for a in operands]))
        results = [np.empty(batch + shape) for shape in shapes]
        function = self.function
        for at in np.ndindex(batch) if batch else [()]:
            returned = function(*[a[at].astype(np.float64, order="C") for a in operands])
            for k, value in enumerate(self._flattened(returned, shapes)):
                results[k][at] = value
        return results

    def _flattened(self, returned: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
        values = [returned]
        for level, count in enumerate(self.nesting):
            if count == 1:
                continue
            for value in values:
                if not is_sequence(value) or len(value) != count:
                    raise ShapeError(
                        f"{self.describe(None)} must be a tuple of {count} "
                        f"{'tuples' if level + 1 < len(self.nesting) else 'arrays'}, with shapes "
                        f"{', '.join(map(g.shape_text, shapes))}, but is {reprlib.repr(value)}."
                    )
            values = [item for value in values for item in value]
        return [self._checked(k, value, shapes[k], returned) for k, value in enumerate(values)]

    def _checked(self, k: int, value: Any, shape: tuple[int, ...], whole: Any) -> Any:
        if value is None and whole is not None and not isinstance(self, Forward):
            return 0.0
        expected = f"{self.describe(k)} must have shape {g.shape_text(shape)}"
        if value is None:
            raise ShapeError(f"{expected}, but is None. Is a return statement missing?")
        try:
            array = np.asarray(value)
        except ValueError:
            raise ShapeError(f"{expected}, but is ragged: {reprlib.repr(value)}.") from None
        if self.nesting[-1] == 1 and isinstance(value, tuple | list) and array.shape == (1, *shape):
            array = array[0]
        if array.dtype.kind not in "fiub" or (hasattr(value, "filled") and np.ma.is_masked(value)):
            raise InputError(f"{self.describe(k)} is not real numbers: {reprlib.repr(value)}.")
        if array.shape != shape:
            raise ShapeError(f"{expected}, but has shape {g.shape_text(array.shape)}.")
        return array

    def native(self, precision: np.dtype[Any]) -> Any:
        if not type(self.function).__module__.startswith("numba."):
            return None
        from symgrad.frontend.blackbox.jitted import compiled

        return compiled(self, precision)

    def operand_shapes(self) -> list[Shape]:
        """In the names of the signature."""
        return self.box.signature.input_shapes()

    def _refuse(self) -> UnsupportedError:
        return UnsupportedError(
            f"The {self.title} has no second derivative. "
            "Give sg.custom a vjp= or a jacobian= that is itself a Function."
        )


@functools.lru_cache(maxsize=64)
def _fixed_shapes(routine: Callback, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    types = routine.result_types([g.as_shape(shape) for shape in shapes])
    return [tuple([length.attr for length in shape]) for _, shape in types]


@dataclass(frozen=True)
class Forward(Callback):
    #: Whether this is an evaluation within a finite difference, which has no derivative.
    probing: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        return self.box.forward

    @property
    def nesting(self) -> tuple[int, ...]:
        return (len(self.box.signature.outputs),)

    def describe(self, k: int | None) -> str:
        which = "The result" if k is None or self.nesting == (1,) else f"Result {k}"
        return f"{which} of the {self.title}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in self.box.signature.output_shapes(shapes)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Maybe, wanted: Any
    ) -> Maybe:
        box = self.box
        if self.probing:
            raise self._refuse()
        if box.rule is None:
            raise UnsupportedError(
                f"The {self.title} has no derivative. "
                "Give sg.custom one of vjp=, jacobian= and finite_difference=True."
            )
        if box.rule == "finite_difference":
            return [
                _differences(box, operands, cotangents, k) if want else None
                for k, want in enumerate(wanted)
            ]
        if box.rule == "vjp":
            given = [ct or g.build(out.shape, g.ZERO) for ct, out in zip(cotangents, results)]
            return _derivative(Backward(box), [*operands, *given])
        blocks = _derivative(Jacobian(box), operands)
        return [
            _sum_of(
                [_contract(ct, J) for ct, J in zip(cotangents, blocks[k :: len(operands)]) if ct]
            )
            for k in range(len(operands))
        ]


class Backward(Callback):
    """The user's vjp: the inputs and the cotangents of the outputs give those of the inputs."""

    def describe(self, k: int | None) -> str:
        which = "" if k is None else f" for {self.box.names[k]}"
        return f"What the vjp of the {self.title} returns{which}"

    def operand_shapes(self) -> list[Shape]:
        shapes = super().operand_shapes()
        return shapes + self.box.signature.output_shapes(shapes)

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in shapes[: len(self.box.names)]]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Maybe, wanted: Any
    ) -> Maybe:
        """Forward mode. The vjp is linear in its cotangent, so unit vectors give its rows."""
        count = len(self.box.names)
        if any(wanted[:count]):
            raise self._refuse()
        found: list[Node | None] = [None] * len(operands)
        for k in range(count, len(operands)):
            shape = operands[k].shape
            rank, at = len(shape), g.axes(shape * 2)
            same = g.all_of(map(g.equal, at[:rank], at[rank:]))
            given = [*operands[:count], *[g.build(ct.shape, g.ZERO) for ct in operands[count:]]]
            given[k] = g.build(shape * 2, g.to_real(same))
            leading = [tuple(range(rank)) if j == k else () for j in range(len(operands))]
            rows = g.call(self, given, shape, leading)
            found[k] = _sum_of([_apply(J, ct) for J, ct in zip(rows, cotangents) if ct])
        return found


class Jacobian(Callback):
    """The user's jacobian: for each output, one block for each input."""

    @property
    def nesting(self) -> tuple[int, ...]:
        return len(self.box.signature.outputs), len(self.box.names)

    def describe(self, k: int | None) -> str:
        which = "" if k is None else f" for {self.box.names[k % len(self.box.names)]}"
        return f"What the jacobian of the {self.title} returns{which}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        outputs = self.box.signature.output_shapes(shapes)
        return [(g.REAL, out + shape) for out in outputs for shape in shapes]

    def pullback(self, *_: Any) -> Maybe:
        raise self._refuse()


def _derivative(routine: Callback, operands: Sequence[Node]) -> list[Node]:
    program = routine.box.derivative
    if not isinstance(program, g.Program):
        return g.call(routine, operands)
    sizes = routine.box.signature.sizes([a.shape for a in operands])
    roots = g.replace(program.roots, sizes | dict(zip(program.inputs, operands)))
    inlined = program.with_roots(roots)
    results = list(inlined.outputs)
    for failed, complaint in inlined.checks:
        results = [g.require(~failed, result, complaint) for result in results]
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


def _differences(box: Box, operands: Sequence[Node], cotangents: Maybe, k: int) -> Node:
    """Central differences, one entry of an input at each step of a scan: no Jacobian is stored."""
    x = operands[k]
    flat = g.flat_position(g.axes(x.shape), x.shape)
    turn = g.placeholder(g.INT, ())
    is_moved = g.equal(flat, turn)
    entry = g.reduce("sum", g.axes(x.shape), g.select(is_moved, g.element(x), g.ZERO))
    scale = make("maximum", make("abs", entry), g.ONE)
    step = scale * g.select(g.equal(scale + scale * 2.0**-30, scale), *_STEPS)
    ends = [make("rounded", entry + step), make("rounded", entry - step)]
    moved = [g.build(x.shape, g.select(is_moved, end, g.element(x))) for end in ends]
    above, below = (
        g.call(Forward(box, True), [*operands[:k], m, *operands[k + 1 :]]) for m in moved
    )
    change = g.add_all(
        g.reduce("sum", g.axes(ct.shape), g.element(ct) * (g.element(high) - g.element(low)))
        for ct, high, low in zip(cotangents, above, below)
        if ct
    )
    count = g.volume(x.shape)
    turns = g.tabulate([count], lambda i: i)
    [slopes] = g.scan(count, [], [(turn, turns)], [change / (ends[0] - ends[1])])
    return g.build(x.shape, g.read(slopes, [flat]))
