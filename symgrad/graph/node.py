"""The one node type, and the walk that every pass uses.

A node is a scalar formula with free indices, or an array, which has none. Nodes are immutable and
interned, so `a is b` means "the same formula". Make them with the constructors of this package,
which simplify; `intern` alone does not.

`graph.ops` declares the operations.
"""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from symgrad.base.limits import LimitError, work
from symgrad.base.locks import lasting_lock
from symgrad.graph.ops import REAL, DType, Op, Operation

if TYPE_CHECKING:
    from symgrad.graph.arrays import Table
    from symgrad.graph.opaque import Site, Step
    from symgrad.graph.program import Diagnostic

Shape: TypeAlias = "tuple[Node, ...]"
Operand: TypeAlias = "Node | int | float | bool"

#: What Python's operators do: the constructors of this package.
OPERATORS: dict[str, Callable[..., Node]] = {}

NO_INDICES: frozenset[Node] = frozenset()


def _operator(name: str) -> Callable[[Node, Operand], Node]:
    return lambda a, b: OPERATORS[name](a, b)


def _reflected(name: str) -> Callable[[Node, Operand], Node]:
    return lambda a, b: OPERATORS[name](b, a)


class Node:
    """One operation. `==` is identity; `equal(a, b)` makes the comparison."""

    __slots__ = (
        "__weakref__", "args", "attr", "dtype", "free", "height", "key", "memo", "op", "plain",
        "shape",
    )  # fmt: skip

    op: Operation
    args: tuple[Node, ...]
    #: For passes that treat all operations alike. Any other reads it by its typed name, below.
    attr: Any
    dtype: DType
    shape: Shape
    #: The indices that it depends on and does not bind.
    free: frozenset[Node]
    #: A hash of the structure that is the same in every process: the only thing to sort by.
    key: int
    #: Whether indices, sizes and constants alone decide its value.
    plain: bool
    #: The operations on the longest path down to a leaf.
    height: int
    memo: Any

    # The attribute, under the name that the operation declares for it.
    literal: Any
    #: (name, whether it may be negative).
    named_size: tuple[str, bool]
    #: Of an index, of a result among its siblings, or of the bits that a shift moves.
    number: int
    #: An input's position; before there is a Function, the user's name or symbol.
    identity: Any
    table: Table
    #: (coefficient, the positions of its factors among the arguments) for each.
    monomials: tuple[tuple[int, tuple[int, ...]], ...]
    exponent: int
    #: True for an array inside a contraction whose order is free: see `rewrite.contractions`.
    is_partial: bool | None
    #: "sum", "prod", "max", "min" or "any".
    kind: str
    #: The user's are strings. What shows a graph adds labels of its own.
    label: Any
    diagnostic: Diagnostic
    step: Step
    site: Site
    #: What has the row of a scalar function that is not in the table.
    function: Any
    buffer: Any
    libm: str
    pair: tuple[Any, Any]

    @property
    def exact(self) -> Any:
        """The SymPy number of a real constant, or None if it is only a float."""
        return self.attr[1]

    @property
    def size_name(self) -> str:
        return self.named_size[0]

    @property
    def signed(self) -> bool:
        """Whether a size may be negative."""
        return self.named_size[1]

    @property
    def value(self) -> Any:
        """The Python number of a constant."""
        return float.fromhex(self.attr[0]) if self.dtype == REAL else self.attr

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __lt__, __gt__ = _operator("lt"), _reflected("lt")
    __le__, __ge__ = _operator("le"), _reflected("le")

    def __neg__(self) -> Node:
        return OPERATORS["neg"](self)

    def __and__(self, other: Node) -> Node:
        return OPERATORS["and"](self, other)

    def __or__(self, other: Node) -> Node:
        return OPERATORS["or"](self, other)

    def __invert__(self) -> Node:
        return OPERATORS["not"](self)

    def __repr__(self) -> str:
        return str(OPERATORS["repr"](self))


for _field in Node.__annotations__.keys() - set(Node.__slots__):
    setattr(Node, _field, vars(Node)["attr"])

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_interning = lasting_lock()


def intern(
    op: Operation,
    args: tuple[Node, ...],
    attr: Any,
    dtype: DType,
    shape: Shape = (),
    binds: Iterable[Node] | None = None,
) -> Node:
    """The one node with these fields."""
    identity = (op, args, attr, dtype)
    node = _interned.get(identity)
    if node is not None:
        return node
    work.nodes_left = left = work.nodes_left - 1
    if left < 0:
        raise LimitError(work.diagnostic)
    node, height = Node(), 0
    node.op, node.args, node.attr, node.dtype, node.shape = op, args, attr, dtype, shape
    free, plain = NO_INDICES, not op.holds_data
    keys = [op.checksum, 0 if attr is None else _stable(attr)]
    for arg in args:
        if arg.free is not free and not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
        plain = plain and arg.plain
        keys.append(arg.key)
        if arg.height > height:
            height = arg.height
    node.height = height if op in (Op.READ, Op.BUILD) else height + 1
    node.key, node.plain, node.memo = hash(tuple(keys)), plain, None
    if op is Op.INDEX:
        free = frozenset([node])
    node.free = free if binds is None else free.difference(binds) or NO_INDICES
    with _interning:
        return _interned.setdefault(identity, node)


@functools.lru_cache(1024)
def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _stable(attr: Any) -> int:
    if attr is None:
        return 0
    if isinstance(attr, int):
        return 2 * attr + 1
    if isinstance(attr, str):
        return _checksum(attr)
    if isinstance(attr, tuple):
        return hash(tuple(map(_stable, attr)))
    key = getattr(attr, "key", None)
    return key if isinstance(key, int) else _stable(getattr(attr, "name", None))


def by_key(node: Node) -> int:
    return node.key


def walk(
    roots: Iterable[Node], enter: Callable[[Node], bool] | None = None, done: Container[Node] = ()
) -> list[Node]:
    """Every node under `roots`, arguments first. It does not look into the step of a scan.

    A node that `enter` refuses is listed, but not its arguments. A node in `done` is left out.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node, Iterator[Node]]] = []
    rest = iter(roots)
    while True:
        for node in rest:
            if node in seen or node in done:
                continue
            seen.add(node)
            if node.args and (enter is None or enter(node)):
                stack.append((node, rest))
                rest = iter(node.args)
                break
            order.append(node)
        else:
            if not stack:
                return order
            node, rest = stack.pop()
            order.append(node)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments, simplified."""
    if tuple(args) == node.args:
        return node
    make = node.op.rebuild
    return make(node, args) if make else intern(node.op, tuple(args), node.attr, node.dtype)


def dependents(
    order: Iterable[Node], sources: Iterable[Node], carries: Iterable[tuple[Node, Node]] = ()
) -> set[Node]:
    """The sources, and the nodes of a walk that are computed from any of them.

    `carries` pairs each carry of a scan with its next value. Then it is sooner or later.
    """
    order, carries, found = list(order), list(carries), set(sources)
    while True:
        for node in order:
            if not found.isdisjoint(node.args):
                found.add(node)
        more = {slot for slot, new in carries if new in found} - found
        if not more:
            return found
        found |= more
