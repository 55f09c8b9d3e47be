"""What `sg.custom` was given, and how one of its callables is called."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError, UnsupportedError
from symgrad.base.trees import is_sequence
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents
from symgrad.routines.blackbox.meter import metered
from symgrad.routines.blackbox.signature import Signature

Lengths = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Box:
    """What `sg.custom` was given."""

    name: str
    signature: Signature
    #: What messages call the inputs.
    names: tuple[str, ...]
    forward: Callable[..., Any]
    #: "vjp", "jacobian", "finite_difference", or None if it has none of those.
    rule: str | None = None
    #: A callable, or a `Program` with the same arguments and results.
    derivative: Any = None
    #: Likewise, for forward mode.
    jvp: Any = None

    def _identity(self) -> tuple[Any, ...]:
        # Not the callables' own equality: they may have none, or one that ignores their state.
        rules = [id(own) if callable(own) else own for own in (self.derivative, self.jvp)]
        return self.name, self.signature, self.names, id(self.forward), self.rule, *rules

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


@dataclass(frozen=True)
class BoxCaller(g.Routine):
    """Calls one of a box's callables at each point of a batch, on float64 copies."""

    box: Box

    @property
    def name(self) -> str:
        return self.box.name

    @property
    def noun(self) -> str:
        """For messages. A routine that has no name is called `box`."""
        return "black box" if self.name == "box" else f"black box {self.name}"

    @property
    def title(self) -> str:
        return f"The {self.noun}"

    @property
    def users_code(self) -> Sequence[Any]:
        return self.box.forward, self.box.derivative, self.box.jvp

    @property
    def overhead(self) -> int:
        # Only a box with a jvp is called less often in one mode than in the other.
        return 0 if self.box.jvp is None else 10_000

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
        shapes = self.fixed_shapes(batch, operands)
        results, function = [np.empty(batch + shape) for shape in shapes], metered(self.function)
        for at in np.ndindex(batch) if batch else [()]:
            for k, value in enumerate(self.called(function, [a[at] for a in operands], shapes)):
                results[k][at] = value
        return results

    def fixed_shapes(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> list[Lengths]:
        """Of the results at one point of the batch."""
        return _fixed_shapes(self, tuple([a.shape[len(batch) :] for a in operands]))

    def called(self, function: Any, arguments: list[Any], shapes: list[Lengths]) -> list[Any]:
        returned = function(*[a.astype(np.float64, order="C") for a in arguments])
        return self._flattened(returned, shapes)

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
        if value is None and whole is not None and not isinstance(self, Evaluation):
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
        from symgrad.routines.blackbox.jitted import compiled

        return compiled(self, precision)

    def operand_shapes(self) -> list[Shape]:
        """In the names of the signature."""
        return self.box.signature.input_shapes()

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Cotangents, wanted: Any
    ) -> Cotangents:
        raise self._refuse()

    def _refuse(self) -> UnsupportedError:
        return UnsupportedError(
            f"The {self.noun} has no second derivative. "
            "Give sg.custom a vjp= or a jacobian= that is itself a Function, and likewise any jvp=."
        )


@functools.lru_cache(maxsize=64)
def _fixed_shapes(routine: BoxCaller, shapes: tuple[Lengths, ...]) -> list[Lengths]:
    types = routine.result_types([g.as_shape(shape) for shape in shapes])
    return [tuple([length.literal for length in shape]) for _, shape in types]


class Evaluation(BoxCaller):
    """The box's own function."""

    @property
    def function(self) -> Callable[..., Any]:
        return self.box.forward

    @property
    def nesting(self) -> tuple[int, ...]:
        return (len(self.box.signature.outputs),)

    def describe(self, k: int | None) -> str:
        which = "The result" if k is None or self.nesting == (1,) else f"Result {k}"
        return f"{which} of the {self.noun}"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shape) for shape in self.box.signature.output_shapes(shapes)]
