"""What a variable may hold beside Python's own objects, and how a reading is cut short.

A symbolic array needs no class: it is a NumPy array whose memory stands for a node. So its shape,
its type and its views are NumPy's own. See `memory`.
"""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node

#: What a variable, key or attribute holds before it is set.
MISSING: Any = type("Missing", (), {"__repr__": lambda _: "MISSING"})()
NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


class Spot(NamedTuple):
    """A branch, loop or call in the user's code."""

    file: str
    line: int
    column: int
    kind: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Scalar:
    """A symbolic number. `kind` is the type that it has when the code runs."""

    __slots__ = ("kind", "node")

    def __init__(self, node: Node, kind: type) -> None:
        self.node, self.kind = node, kind

    def __bool__(self) -> bool:
        raise TypeError("A symbolic number has no truth value.")

    def __eq__(self, other: object) -> bool:
        raise TypeError("A symbolic number cannot be compared natively.")

    __hash__ = None  # type: ignore[assignment]


class Unknown:
    """What a branch or loop left that is no single value. To read it is to give up on that site."""

    def __init__(self, site: Spot, reason: str) -> None:
        self.site, self.reason = site, reason


class Conditional:
    """A variable that has been set only where the condition holds."""

    def __init__(self, value: Any, is_set: Node) -> None:
        self.value, self.is_set = value, is_set


class Rows:
    """In a list, the items that a loop has appended: the rows of one array."""

    def __init__(self, node: Node, like: Any) -> None:
        #: `like` has the type and shape of each.
        self.node, self.like = node, like

    def __len__(self) -> int:
        return int(self.node.shape[0].literal)


class Tagged:
    """A vector with a meaning of its own: a pandas column, or the entries that a mask selects."""

    def __init__(self, values: Any, index: Any = None, mask: Any = None) -> None:
        self.values, self.index, self.mask = values, index, mask


class Interruption(BaseException):
    """The user's `except` clauses never see these."""


class Restart(Interruption):
    """These sites are to be read in a plainer way. With none but a reason, every site is."""

    def __init__(self, reason: str, *sites: Spot) -> None:
        self.reason, self.sites = reason, sites


class Refusal(Interruption):
    """No derivative can be had. It carries the error for the caller."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Jump(Interruption):
    """`return`, `break` or `continue`. Flags in the frame say which."""


class NoPath(Interruption):
    """Every side of a branch has jumped or raised."""


class Raised(Interruption):
    """The code raises on a side that this call may not take."""


def kind_of(value: Any) -> type:
    return value.kind if type(value) is Scalar else type(value)


def is_number(value: Any) -> bool:
    return type(value) is Scalar or isinstance(value, NUMBERS)


def dtype_for(kind: Any) -> g.DType:
    letter = np.dtype(kind).kind
    return g.REAL if letter == "f" else g.BOOL if letter == "b" else g.INT


def node_of(number: Any) -> Node:
    return number.node if type(number) is Scalar else g.constant(number)


def scalar(node: Node, kind: type) -> Any:
    """A plain number if the node is a constant."""
    return kind(node.value) if node.op is g.Op.CONST else Scalar(node, kind)


def wider(a: type, b: type) -> type:
    """The type that holds both."""
    if a is b:
        return a
    if all(kind in (bool, int, float) for kind in (a, b)):
        return max(a, b, key=(bool, int, float).index)
    return np.result_type(*[k(0) if k in (bool, int, float) else k for k in (a, b)]).type


def is_whole(value: Any) -> bool:
    return issubclass(kind_of(value), numbers.Integral) and kind_of(value) is not bool
