"""What a variable may hold beside Python's own objects, and how a reading is cut short.

A symbolic array is a NumPy array whose memory stands for a node. So its shape, its type and its
views are NumPy's own: see `memory`. One whose sizes may be names is `Formal`.

The node of a complex number or array is `stacked`: it has one more axis, for the two parts, as
NumPy's memory has. Only `untied` and `untied_contents` give it: code for real values refuses it.
"""

from __future__ import annotations

import numbers
import os
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.frontend.unshaped import Leading
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node

#: What a variable, key or attribute holds before it is set.
MISSING: Any = type("Missing", (), {"__repr__": lambda _: "MISSING"})()
NUMBERS = (bool, int, float, complex, np.bool_, np.integer, np.floating, np.complexfloating)
_PYTHONS = (bool, int, float, complex)
#: Where Python's own code, installed packages and symgrad are.
_INSTALLED = (
    *map(sysconfig.get_path, ("stdlib", "purelib")),
    str(Path(__file__).parents[2]) + os.sep,
)


class Spot(NamedTuple):
    """A branch, loop or call in the user's code."""

    file: str
    line: int
    column: int
    kind: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_users(self) -> bool:
        return bool(self.file) and not self.file.startswith(_INSTALLED)


class Either(np.float64):
    """The kind of a number that is Python's float or NumPy's, by the way that the code took."""


class Traits(NamedTuple):
    """What an `Array` knows beyond its node. Only `sg.trace` has a use for it."""

    #: The inputs whose dtype it takes, if it has none of its own.
    follows: frozenset[Node] | None = None
    leading: Leading | None = None

    def tie(self, use: str = "Python's or NumPy's own code for numbers") -> None:
        if self.leading:
            self.leading.tie(use)


PLAIN = Traits()


class Scalar:
    """A symbolic number. `kind` is the type that it has when the code runs."""

    __slots__ = ("kind", "traits", "untied")

    def __init__(self, node: Node, kind: type, traits: Traits = PLAIN) -> None:
        self.untied, self.kind, self.traits = node, kind, traits

    @property
    def node(self) -> Node:
        """For any use that is right only if it is one number."""
        self.traits.tie()
        if self.untied.shape:
            raise complex_refusal()
        return self.untied

    def __bool__(self) -> bool:
        raise TypeError("A symbolic number has no truth value.")

    def __eq__(self, other: object) -> bool:
        raise TypeError("A symbolic number cannot be compared natively.")

    __hash__ = None  # type: ignore[assignment]


class Formal(np.ndarray):
    """A symbolic array with no memory, whose lengths may be nodes. See `lenses` for its views."""

    lengths: tuple[Any, ...]
    traits: Traits
    #: For a view: the array that it was taken of, and how.
    parent: Any = None
    lens: Any = None
    #: Whether NumPy would surely hold it in C's order.
    is_contiguous = True

    @staticmethod
    def of(shape: g.Shape, dtype: Any, traits: Traits) -> Formal:
        own = np.ndarray.__new__(Formal, (0,) * len(shape), dtype)
        own.lengths, own.traits = tuple([_plain(n) for n in shape]), traits
        return own

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Any, ...]:
        return self.lengths

    @property
    def size(self) -> Any:
        return _plain(g.volume(g.as_shape(self.lengths)))

    def __len__(self) -> int:
        raise AssertionError("The length of a named array was taken for a number.")


def _plain(length: Node) -> Any:
    return length.literal if length.op is g.Op.CONST else length


def as_number(length: Any) -> Any:
    """A length as the code gets it."""
    return scalar(length, int) if isinstance(length, Node) else length


class Unknown:
    """What a branch or loop left that is no single value. To read it is to give up on that site."""

    def __init__(self, site: Spot, reason: str, count: Node | None = None) -> None:
        #: In a list it may stand for many items. This is their number, if that is known.
        self.site, self.reason, self.count = site, reason, count


class Some(Unknown):
    """In a list, an item or `Rows` that are there only where the mask holds.

    With a `count`, those are the first so many. Code that does not know of masks gives up on it.
    """

    def __init__(self, part: Any, mask: Node, site: Spot, count: Node | None = None) -> None:
        super().__init__(site, "the length of a list depends on it", count)
        self.part, self.mask = part, mask


class Conditional:
    """A variable that has been set only where the condition holds."""

    def __init__(self, value: Any, is_set: Node) -> None:
        self.value, self.is_set = value, is_set


class Rows:
    """In a list, many items as the rows of one array: those that a loop has appended, or sets."""

    def __init__(
        self,
        array: np.ndarray,
        kind: Any,
        columns: Sequence[Rows] = (),
        site: Any = None,
        is_held: bool = False,
        place: tuple[np.ndarray, int] | None = None,
    ) -> None:
        #: Items that are numbers have their type as the `kind`. Arrays have none, and are views.
        #: Records have their `Maker`, and `columns`, of which the first has this array.
        #: A column with a type and two axes has `Rows` for each record, which is a list.
        self.array, self.kind, self.columns, self.site = array, kind, columns, site
        #: Whether a write to the list goes to the array; and the matrix that this is a row of.
        self.is_held, self.place = is_held, place

    @property
    def arrays(self) -> list[np.ndarray]:
        return [x for column in self.columns for x in column.arrays] or [self.array]

    @property
    def count(self) -> Any:
        return as_number(self.array.shape[0])


#: The entries of a list that are not one item each.
GROUPS = frozenset([Rows, Unknown, Some])


def part_of(entry: Any) -> Any:
    return entry.part if type(entry) is Some else entry


def is_held(entry: Any) -> bool:
    return type(own := part_of(entry)) is Rows and own.is_held


class Tagged:
    """A vector with a meaning of its own: a pandas column, or the entries that a mask selects."""

    def __init__(self, values: Any, index: Any = None, mask: Any = None, name: Any = None) -> None:
        self.values, self.index, self.mask, self.name = values, index, mask, name
        #: Where a selection was made.
        self.site: Any = None


def is_selection(value: Any) -> bool:
    return type(value) is Tagged and value.index is None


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


def complex_refusal() -> Refusal:
    message = "A complex value is used where only real ones can be. Use .real, .imag or abs."
    return Refusal(UnsupportedError(message))


def is_complex_kind(kind: Any) -> bool:
    """Of a type or a dtype."""
    return issubclass(getattr(kind, "type", kind), complex | np.complexfloating)


def holds_complex(value: Any) -> bool:
    return is_complex_kind(value.dtype if isinstance(value, np.ndarray) else kind_of(value))


def table_of(values: Any) -> Node:
    """`g.data`, for complex numbers too."""
    if type(values) is np.ndarray and values.dtype == float and values.size > 1:
        # As from `np.zeros` or `np.full`: it needs no memory, and its entries are known.
        bits = values.view(np.int64)
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return g.build(values.shape, g.real(float(values.flat[0])))
    if not holds_complex(values):
        return g.data(values)
    return stacked(ComplexNode(g.data(values.real), g.data(values.imag)))


def numbers_as(values: Any, kind: Any) -> Any:
    """The numbers of a node, for a value of this type or dtype."""
    return (
        np.array(values, float, order="C").view(complex)[..., 0]
        if is_complex_kind(kind)
        else values
    )


def entry(whole: Node, at: Any) -> Node:
    """The node of the number at a position, given that of the array."""
    return stacked(unstacked(whole).at(*at)) if whole.shape[len(at) :] else g.read(whole, at)


def widened(value: Any, node: Node, kind: Any) -> Node:
    """The node of a number or an array, for a type or dtype that holds it."""
    if is_complex_kind(kind):
        return node if holds_complex(value) else stacked(ComplexNode.of(node))
    return g.build(node.shape, g.convert(g.element(node), dtype_for(kind)))


def kind_of(value: Any) -> type:
    return value.kind if type(value) is Scalar else type(value)


def plain_kind(kind: type) -> type:
    return np.float64 if kind is Either else kind


def is_number(value: Any) -> bool:
    return type(value) is Scalar or isinstance(value, NUMBERS)


def dtype_for(kind: Any) -> g.DType:
    letter = np.dtype(kind).kind
    return g.REAL if letter in "fc" else g.BOOL if letter == "b" else g.INT


def node_of(number: Any) -> Node:
    if isinstance(number, complex | np.complexfloating):
        raise complex_refusal()
    return number.node if type(number) is Scalar else g.constant(number)


def untied(number: Any) -> Node:
    """For a caller that passes its traits on."""
    if isinstance(number, complex | np.complexfloating):
        return table_of(number)
    return number.untied if type(number) is Scalar else g.constant(number)


def scalar(node: Node, kind: type, traits: Traits = PLAIN) -> Any:
    """A plain number if the node is a constant."""
    if node.shape and traits == PLAIN and all(x.op is g.Op.CONST for x in unstacked(node)):
        return kind(complex(*[x.value for x in unstacked(node)]))
    is_plain = node.op is g.Op.CONST and traits == PLAIN
    return plain_kind(kind)(node.value) if is_plain else Scalar(node, kind, traits)


def traits_of(value: Any) -> Traits:
    return value.traits if type(value) in (Scalar, Formal) else PLAIN


def joined_traits(*pairs: tuple[Any, Traits]) -> Traits:
    """Of a value that may be any of several, each given by its type or dtype and its traits."""
    own = [traits.follows for kind, traits in pairs if not any(kind is k for k in _PYTHONS)]
    led = [traits.leading.parameters for _, traits in pairs if traits.leading]
    for _, traits in pairs:
        if traits.leading and traits.leading.lost:
            traits.tie()
    follows = frozenset().union(*filter(None, own)) if own and None not in own else None
    return Traits(follows, Leading(frozenset().union(*led)) if led else None)


def wider(a: type, b: type) -> type:
    """The type that holds both."""
    if a is b:
        return a
    if all(kind in _PYTHONS for kind in (a, b)):
        return max(a, b, key=_PYTHONS.index)
    kind = np.result_type(*[k(0) if k in _PYTHONS else k for k in (a, b)]).type
    return Either if kind is np.float64 and {a, b} & {int, float, Either} else kind


def is_whole(value: Any) -> bool:
    return issubclass(kind_of(value), numbers.Integral) and kind_of(value) is not bool


def sample(value: Any) -> Any:
    """A value of the same type and rank, and of the same shape if that has no names."""
    traits_of(value).tie("a question about its type or shape")
    if is_selection(value):
        own = sample(value.values)
        return np.broadcast_to(np.zeros((), own.dtype), (2, *own.shape[value.mask.ndim :]))
    if type(value) is Tagged:
        return value.index.to_series()
    if type(value) is Formal:
        shape = [2 if isinstance(n, Node) else n for n in value.shape]
        return np.broadcast_to(np.zeros((), value.dtype), shape)
    return plain_kind(value.kind)(1) if type(value) is Scalar else value
