"""How the shapes of an operation's operands fit together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.base.errors import OutOfRangeError, ShapeError
from symgrad.graph import Node, Op, Shape
from symgrad.graph.shapes import parse_shape

_MOST_DESCRIBED = 4


def describe(node: Node) -> str:
    """An operand for a message: its name, if it has one, and its shape."""
    label = getattr(node.attr, "name", node.attr) if node.op in (Op.INPUT, Op.NAME) else None
    shape = f"shape {g.shape_text(node.shape)}"
    return f"{label} of {shape}" if isinstance(label, str) else f"an array of {shape}"


def is_unit(length: Node) -> bool:
    """Whether a size broadcasts: it is 1, or never more, like that of `x[:1]`."""
    if length.op in (Op.CONST, Op.SIZE):
        return g.fixed(length) == 1
    return g.nonnegative(1 - length)


def spread(node: Node, at: Sequence[Node]) -> Node:
    """The element that broadcasting puts at a position."""
    own = at[len(at) - len(node.shape) :]
    return g.read(node, [0 if is_unit(n) else i for i, n in zip(own, node.shape)])


class Fit:
    """What one operation needs of its sizes.

    What can never hold raises at once. The rest is attached to the result, and checked at the call.
    """

    def __init__(self, operation: str, *operands: Node) -> None:
        self.operation, self.operands = operation, operands
        self.conditions: dict[Node, g.Diagnostic] = {}

    def message(self, reason: str) -> str:
        shown = [describe(node) for node in self.operands[:_MOST_DESCRIBED]]
        shown += ["others"] * (len(self.operands) > _MOST_DESCRIBED)
        return f"{self.operation}{' of ' * bool(shown)}{' and '.join(shown)}: {reason}."

    def error(self, reason: str) -> ShapeError:
        return ShapeError(self.message(reason))

    def need(self, condition: Node, reason: str, kind: str = "shape") -> None:
        if condition is g.FALSE:
            raise (OutOfRangeError if kind == "index" else ShapeError)(self.message(reason))
        if condition is not g.TRUE:
            self.conditions.setdefault(condition, g.Diagnostic(kind, self.message(reason)))

    def same(self, a: Node, b: Node) -> Node:
        """The simpler of two sizes that must be equal."""
        if a is b:
            return a
        reason = f"the sizes {g.brief(a)} and {g.brief(b)} must be equal"
        if a.op == b.op == Op.SIZE and a.size_name != b.size_name:
            raise self.error(reason + ". Give them one name if they are")
        # Sizes that agree only where both are 0, like those of x and x[1:], are a mistake.
        inner = [n.args[0] if n.op is Op.POS else n for n in (a, b)]
        if a.op is not Op.CONST and b.op is not Op.CONST and g.equal(*inner) is g.FALSE:
            raise self.error(reason)
        self.need(g.equal(a, b), reason)
        return min(a, b, key=lambda n: (n.op is not Op.CONST, len(g.walk([n]))))

    def same_shape(self, shapes: Iterable[Shape]) -> Shape:
        """The shape that all must have."""
        common, *others = shapes
        for shape in others:
            if len(shape) != len(common):
                raise self.error("the numbers of axes must be equal")
            common = tuple(map(self.same, common, shape))
        return common

    def stretch(self, a: Node, b: Node) -> Node:
        """The size that two sizes broadcast to."""
        if a is b or g.fixed(b) == 1:
            return a
        if g.fixed(a) == 1:
            return b
        if is_unit(a) == is_unit(b):
            return self.same(a, b)
        unit, full = (a, b) if is_unit(a) else (b, a)
        reason = f"the size {g.brief(unit)} must be 1 or {g.brief(full)}"
        self.need(g.equal(unit, 1) | g.equal(unit, full), reason)
        return full

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        """The shape that all broadcast to."""
        common: Shape = ()
        for shape in shapes:
            if shape != common:
                rank, one = max(len(common), len(shape)), (g.integer(1),)
                common = tuple(
                    map(self.stretch, *[one * (rank - len(s)) + s for s in (common, shape)])
                )
        return common

    def broadcast_to(self, shape: Shape, target: Shape) -> None:
        """The shape must broadcast to the target, which stays as it is."""
        extra = len(shape) - len(target)
        if any(g.fixed(n) != 1 for n in shape[: max(extra, 0)]):
            raise self.error(f"{g.shape_text(shape)} does not broadcast to {g.shape_text(target)}")
        for n, full in zip(shape[::-1], target[::-1]):
            (self.stretch if is_unit(n) else self.same)(n, full)

    def length(self, length: Node) -> Node:
        """A size that the user computed, which must not be negative."""
        self.need(length >= 0, f"the size {g.brief(length)} must not be negative")
        return g.pos(length)

    def shape(self, shape: Any) -> Shape:
        """A shape that the user gave for a result."""
        return tuple(map(self.length, parse_shape(shape, signed=True)))

    def checked(self, value: Node) -> Node:
        """The scalar or array, under the conditions so far."""
        for condition, diagnostic in self.conditions.items():
            value = g.require(condition, value, diagnostic)
        return value

    def tabulate(self, shape: Iterable[Node | int], element: Callable[..., Node]) -> Node:
        """`g.tabulate`, under the conditions so far."""
        return g.tabulate(shape, lambda *at: self.checked(element(*at)))

    def resized(self, node: Node, shape: Shape) -> Node:
        """The array under a shape that must equal its own."""
        self.same_shape([node.shape, shape])
        return node if node.shape == shape else self.tabulate(shape, lambda *at: g.read(node, at))
