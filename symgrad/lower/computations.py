"""What lowering arranges: a loop nest for each array, reduction and shared value."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.lower.loops import Buffer
from symgrad.rewrite.ragged import NAN, Ranges, ranges


@dataclass(frozen=True)
class Write:
    """`array[position] = value`, or with a `kind`, a reduction into it where the guard holds."""

    array: Node
    position: tuple[Node, ...]
    value: Node
    kind: str | None = None
    guard: Node = g.TRUE
    #: The reduction starts from what another computation wrote, not from its identity.
    continues: bool = False

    def with_nodes(self, nodes: Sequence[Node]) -> Write:
        return Write(self.array, tuple(nodes[2:]), nodes[0], self.kind, nodes[1], self.continues)

    @property
    def nodes(self) -> list[Node]:
        return [self.value, self.guard, *self.position]


@dataclass(eq=False)
class Computation:
    """Writes for each point of the loops; or a scan, a call or a check, which has no loops.

    Arrays here are variables whose identity is their `Buffer`.
    """

    loops: tuple[Node, ...]
    writes: list[Write]
    #: A scan or call on arrays, and the arrays of its results; or a check's condition and number.
    opaque: tuple[Node, Sequence[Node] | int] | None = None
    #: A copy made for its readers, which must run with them and with no others.
    is_copy: bool = False
    #: The positions at which it reads each array. None is a read that follows no loop.
    reads: dict[Node, list[tuple[Node, ...] | None]] = field(default_factory=dict)
    #: The price of one point of its loops.
    price: int = 0

    @functools.cached_property
    def ranges(self) -> Ranges:
        """The loops that data bounds. They must stay inside those that decide their bounds."""
        return ranges(self.writes[0].guard) if len(self.writes) == 1 else {}

    @property
    def is_bounded(self) -> bool:
        """Whether its guard cuts its loops short, which it cannot do if they are shared."""
        return bool(self.ranges) or (len(self.loops) > 1 and self.writes[0].value is NAN)

    @property
    def arrays(self) -> list[Node]:
        results = self.opaque[1] if self.opaque and not isinstance(self.opaque[1], int) else []
        return list(dict.fromkeys([*(write.array for write in self.writes), *results]))


class Arrays:
    """Makes the kernel's buffers, numbered in order of creation."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def new(self, role: str, dtype: g.DType, shape: Sequence[Node]) -> Node:
        return g.variable(Buffer(next(self._numbers), role, dtype, tuple(shape)), dtype, shape)
