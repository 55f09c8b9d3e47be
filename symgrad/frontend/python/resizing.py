"""An array that each step of a loop shortens or lengthens by the same amount, as in a tree:

    for _ in range(n): values = q * values[1:] + (1 - q) * values[:-1]

It is carried at its greatest length, and a step sees a window of that: see `windows`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.frontend.python import integers
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.carries import Form
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import traits_of
from symgrad.frontend.python.windows import has_window
from symgrad.graph import Node


def _length(r: Reading, value: Any) -> Node | None:
    """That of an array's first axis, in the loops' counters, if the other axes are steady."""
    if not is_numeric(value) or not value.shape or has_window(value.shape[1:]):
        return None
    return r.windows.padded([g.constant(value.shape[0])])[0]


def _cut(array: Node, length: Node | int) -> Node:
    return g.tabulate([length, *array.shape[1:]], lambda *at: g.read(array, at))


class Resizing(NamedTuple):
    first: int
    change: int
    steps: int
    counter: Node
    rest: tuple[Any, ...]

    @staticmethod
    def of(
        r: Reading, before: Any, after: Any, counter: Node, count: Node | None
    ) -> Resizing | None:
        """A guess from the first step, which the next reading tests."""
        old, new, steps = _length(r, before), _length(r, after), count and g.fixed(count)
        if not (old and new and steps and before.shape[1:] == after.shape[1:]):
            return None
        first, change = g.fixed(old), g.fixed(g.replace([new], {counter: g.integer(0)})[0] - old)
        if first is None or not change or first + change * steps < 0:
            return None
        return Resizing(first, change, steps, counter, before.shape[1:])

    @property
    def most(self) -> int:
        return max(self.first, self.first + self.change * self.steps)

    def form_of(self, r: Reading, value: Any, is_first: bool) -> Form | None:
        """The padded form, if the value is as long as it should be at first, or after a step."""
        wanted = g.integer(self.first) + (0 if is_first else self.change * (self.counter + 1))
        if _length(r, value) is not wanted or value.shape[1:] != self.rest:
            return None
        return "array", (self.most, *value.shape[1:]), value.dtype, traits_of(value)

    def padded(self, r: Reading, array: Node) -> Node:
        [length], nothing = r.windows.padded(array.shape[:1]), g.zero(array.dtype)
        entry = lambda i, *at: g.select(i < length, g.read(array, [i, *at]), nothing)
        return g.tabulate([self.most, *array.shape[1:]], entry)

    def before_step(self, r: Reading, padded: Node) -> Node:
        return _cut(padded, integers.as_size(r, self.first + self.change * self.counter))

    def after_loop(self, padded: Node) -> Node:
        return _cut(padded, self.first + self.change * self.steps)
