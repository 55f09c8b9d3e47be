"""What the compiler asks of a routine. Those of the library are in `symgrad.routines`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad.graph.node import Node, Shape
from symgrad.graph.ops import DType

Type: TypeAlias = tuple[DType, Shape]


class Routine(ABC):
    """Code outside the graph, such as LAPACK or a user's black box.

    Routines that do the same must compare equal, since they are part of a node's identity.
    """

    name: str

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
        cotangents: Sequence[Node | None],
        wanted: Sequence[bool],
    ) -> Sequence[Node | None]:
        """The cotangent of each wanted operand, without batch axes. None stands for zero.

        Forward mode is the pullback of this graph with respect to the cotangents.
        """

    def native(self, precision: np.dtype[Any]) -> Any:
        """A compiled form that needs no interpreter, if any: see `backends.cpu.routines`."""
        return None
