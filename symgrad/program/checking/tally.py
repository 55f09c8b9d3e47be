"""What the comparisons have found so far, and the time that is left for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from symgrad.base.budget import clock, within
from symgrad.program.arguments import DOUBLE
from symgrad.program.definition import Definition
from symgrad.routines.blackbox.meter import Meter

#: From a value for each input, and a precision, to the outputs.
Run: TypeAlias = Callable[[list[Any], Any], Sequence[Any]]
T = TypeVar("T")

#: Seconds, from which a call of the user's code is slow.
SLOW = 0.03


class Difference(NamedTuple):
    entry: str
    point: dict[str, Any]
    #: Floats, or mpmath's numbers where those would underflow.
    got: Any
    wanted: Any
    error: float
    #: "claim", "formula", "kernel" or "rounding"; "expression" or "code" for one that is misread.
    culprit: str


class Tally:
    """`meter` has the time for calls of the user's own code."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        #: Points at which the two sides could have differed, and those at which they could not.
        self.points = self.blanks = 0
        self.entries = 0
        self.worst = 0.0
        self.is_inexact = False
        self.wrong: Difference | None = None
        #: A difference below the range of floats, to report if no plainer one is found.
        self.faint: Difference | None = None
        #: Whether each output of each Function has been seen where it could be wrong.
        self.seen: dict[tuple[Definition, int], bool] = {}
        #: Whether a kernel was never compared, or time ran out over a gross difference.
        self.is_partial = False
        self.is_cut_short = False
        #: The largest magnitude of each entry at ordinary points, by its kernel and its place.
        self.usual: dict[Any, float] = {}
        #: Why nothing could be compared, if that is not for want of a point.
        self.obstacle: str | None = None
        #: Why a proof would not say enough.
        self.doubt: str | None = None
        #: Whether it was proved in index algebra, and so for all sizes.
        self.is_general = False
        self.notes: list[str] = []
        self._deadline = 0.0

    @property
    def is_slow(self) -> bool:
        return self.meter.latest > SLOW

    def allow(self, seconds: float) -> None:
        self._deadline = clock() + seconds

    def timed(self, work: Callable[[], T], share: float = 1.0) -> T:
        """With that share of the time that is left."""
        if clock() > self._deadline:
            raise TimeoutError
        return within(share * (self._deadline - clock()), work)

    def untimed(self, run: Run, values: Sequence[Any]) -> Sequence[Any]:
        """A kernel may have to be compiled first, which cannot be cut short."""
        start = clock()
        try:
            return run(list(values), DOUBLE)
        finally:
            self._deadline += clock() - start
