"""A whole computation, and the conditions under which it is defined."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.base.errors import DerivativeError, Error, OutOfRangeError, ShapeError
from symgrad.graph.arrays import in_range, read, tabulate
from symgrad.graph.integers import TRUE
from symgrad.graph.node import Node, intern
from symgrad.graph.ops import Op
from symgrad.graph.overflow import as_atom
from symgrad.graph.scalar import select

#: Each axis whose index may be negative doubles the reads.
_MOST_SPLIT_AXES = 4


class Diagnostic(NamedTuple):
    """What to raise: "index" is an index out of range, "shape" any other `ShapeError`."""

    #: Or "derivative", for one that does not exist at these arguments.
    kind: str
    message: str

    def error(self) -> Error:
        kinds: dict[str, type[Error]] = {"index": OutOfRangeError, "derivative": DerivativeError}
        return kinds.get(self.kind, ShapeError)(self.message)


class Check(NamedTuple):
    """A call fails if this closed condition holds."""

    failed: Node
    diagnostic: Diagnostic


@dataclass(frozen=True)
class Program:
    """Outputs as formulas in `variable(0)`, `variable(1)`, ... and in named sizes.

    It holds no `require` nodes: `rewrite.requirements` has turned them into `checks`, which
    derivatives inherit.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    checks: tuple[Check, ...] = ()

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs, *(check.failed for check in self.checks)]

    def with_roots(self, roots: Sequence[Node], inputs: Sequence[Node] | None = None) -> Program:
        """The program after a pass that changed its `roots`."""
        count = len(self.outputs)
        checks = [Check(new, old.diagnostic) for new, old in zip(roots[count:], self.checks)]
        return Program(
            self.inputs if inputs is None else tuple(inputs), tuple(roots[:count]), tuple(checks)
        )


def require(condition: Node, value: Node, diagnostic: Diagnostic) -> Node:
    """The scalar or array. A call fails if it uses the value where the condition is false."""
    if condition is TRUE:
        return value
    if value.shape:
        return tabulate(value.shape, lambda *at: require(condition, read(value, at), diagnostic))
    return intern(Op.REQUIRE, (condition, value), diagnostic, value.dtype)


def wrapped(position: Node, length: Node) -> Node:
    """A user's index, where negative ones count from the end."""
    return select(position < 0, position + length, position)


def atomic_index(position: Node, length: Node) -> Node:
    """A user's index. Unless both of its bounds are proved, neither can be relied on."""
    atom = as_atom(position)
    return position if atom is position or in_range([position], [length]) is TRUE else atom


def checked_read(array: Node, position: Iterable[Node], diagnostic: Diagnostic) -> Node:
    """A read at a user's indices: negative ones wrap, and one out of range fails the call."""
    given = [atomic_index(i, length) for i, length in zip(position, array.shape)]

    def resolve(at: list[Node]) -> Node:
        if len(at) == len(given):
            return read(array, at)
        i, length = given[len(at)], array.shape[len(at)]
        negative = i < 0
        if negative.op is not Op.CONST and i.plain and len(given) - len(at) <= _MOST_SPLIT_AXES:
            # Two affine reads vectorise and transpose; one read at a selected index does not.
            return select(negative, resolve([*at, i + length]), resolve([*at, i]))
        return resolve([*at, wrapped(i, length)])

    shifted = [i + length for i, length in zip(given, array.shape)]
    return require(in_range(shifted, [2 * n for n in array.shape]), resolve([]), diagnostic)


Op.REQUIRE.rebuild = lambda node, args: require(args[0], args[1], node.diagnostic)
