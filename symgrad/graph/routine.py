"""What the compiler asks of a routine. Those of the library are in `symgrad.routines`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from symgrad.graph.node import Node, Shape
from symgrad.graph.ops import REAL, DType

Type: TypeAlias = tuple[DType, Shape]
#: None stands for zero.
Cotangents: TypeAlias = Sequence[Node | None]
#: For each operand, the batch axes that lead its own shape, in increasing order.
Leading: TypeAlias = Sequence[tuple[int, ...]]


class RoutineSource(NamedTuple):
    """A routine in stand-alone source, if it has any.

    It is one function, whose name starts with `_` and is no other's. It is called at each point of
    the batch, with the integers and then the flat operands, results and work arrays.
    """

    #: If it has a docstring and only plain loops, `backends.source.c_routines` makes C of it.
    python: str | None = None
    #: Lengths and options.
    integers: Sequence[Node] = ()
    #: The shapes of the arrays of reals that it needs to work in.
    work: Sequence[Shape] = ()
    #: Otherwise its C, if any: functions named `sg_...`, with a blank line between them.
    c: str | None = None


class Routine(ABC):
    """Code outside the graph, such as LAPACK or a user's black box.

    It needs `result_types`, `evaluate` and `pullback`; the rest has defaults. Routines that do the
    same must compare equal, since they are part of a node's identity: make it a frozen dataclass.
    """

    #: What pickles call this class, and then what older ones did. They store its fields by name.
    tags: ClassVar[tuple[str, ...]] = ()
    #: Whether `formula()` gives a call a line of its own or writes it where it is used. A hidden
    #: one serves routines that are `shown` without it, and tests of its results for failure.
    display: ClassVar[Literal["line", "inline", "hidden"]] = "line"
    #: Whether it does nothing with its operands but compare them, as it could integers.
    only_compares: ClassVar[bool] = False
    #: Whether its one result is its first operand, to which it only gives other derivatives.
    passes_through: ClassVar[bool] = False
    #: Whether a kernel computes it by loops of the graph, which hide from the chain rule in it.
    is_loops: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def title(self) -> str:
        """As the subject of a message."""
        return self.name

    @property
    def label(self) -> str:
        """In a formula or a drawing."""
        return self.name

    @abstractmethod
    def result_types(self, shapes: Sequence[Shape]) -> list[Type]:
        """The dtype and shape of each result, given the operands' shapes without batch axes."""

    @abstractmethod
    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        """The results. Operands are read-only, and they and the results lead with `batch`."""

    @abstractmethod
    def pullback(
        self,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Cotangents,
        wanted: Sequence[bool],
    ) -> Cotangents:
        """The cotangent of each wanted operand, without batch axes.

        Forward mode is the pullback of this graph with respect to the cotangents, unless the
        routine `has_pushforward`.
        """

    @property
    def has_pushforward(self) -> bool:
        return False

    def pushforward(self, operands: Sequence[Node], tangents: Cotangents) -> Sequence[Node]:
        """The tangent of each result, without batch axes."""
        raise NotImplementedError

    @property
    def overhead(self) -> int:
        """What each call costs besides its operands, in multiplications."""
        return 0

    def unrolled(self, operands: Sequence[Node], batch: Shape) -> Sequence[Node] | None:
        """Formulas for a kernel to compute instead, if it is small. They are not differentiated.

        The operands lead with the batch, with length 1 where they lack an axis. So may the results.
        """
        return None

    def as_loops(self, operands: Sequence[Node]) -> Sequence[Node]:
        """If it `is_loops`: the results, without batch axes. They are not differentiated."""
        raise NotImplementedError

    @property
    def loops(self) -> Sequence[Node]:
        """Those, on stand-ins for the operands. They tell its machine code from any other's."""
        raise NotImplementedError

    @property
    def includes(self) -> Routine | None:
        """A routine that it can replace, whose operands and results are the first of its own."""
        return None

    @property
    def takes_any_points(self) -> bool:
        """Whether its first operand is a vector of points, in any order, that share its work.

        Each result that has axes has a row for each point.
        """
        return False

    def tolerance(self, operands: Sequence[np.ndarray]) -> tuple[float, float]:
        """For `check`: the relative and the absolute error that the user has allowed it."""
        return 0.0, 0.0

    def reference(self, operands: Sequence[np.ndarray]) -> Sequence[Any]:
        """For `check`: the results at one point, as accurately as floats can give them."""
        return self.evaluate((), operands)

    def native(self, precision: np.dtype[Any]) -> Any:
        """A compiled form that needs no interpreter, if any: see `backends.cpu.routines`."""
        return None

    def elementwise(self, elements: Sequence[Node]) -> Sequence[Node] | None:
        """For export: an element of each result, if it needs only that element of each operand."""
        return None

    def exported(self, types: Sequence[Type]) -> RoutineSource:
        """For export, given the operands' types without batch axes."""
        return RoutineSource()

    def closed_form(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        """The results for SymPy and for proofs. Both sides are nested tuples of scalar nodes."""
        return None

    def shown(
        self, operands: Sequence[Node], batch: Shape, leading: Leading
    ) -> Sequence[Node] | None:
        """The results as `formula()` shows them, if not as this call."""
        return None

    @property
    def users_code(self) -> Sequence[Any]:
        """The user's callables behind it, whose constants tell `check()` where to look."""
        return ()

    @property
    def has_users_vjp(self) -> bool:
        """Whether its pullback is the user's, and so may fail to be linear in the cotangents."""
        return False


@dataclass(frozen=True)
class Through(Routine):
    """Its result is its first operand. It has a rule of its own for derivatives."""

    passes_through = True

    def result_types(self, shapes: Sequence[Shape]) -> list[Type]:
        return [(REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return [operands[0]]
