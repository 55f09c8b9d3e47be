"""The loop language: what every emitter reads.

Expressions are graph nodes without arrays or reductions: see `Level.LOWERED` in `graph.ops`.

A nest never loads from a buffer that it stores to. Within one pass through a list of statements, a
buffer is complete before it is first loaded, except that a scan updates its carries last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from symgrad import graph as g
from symgrad.graph import Node, Op


@dataclass(eq=False)
class Buffer:
    """Flat memory. Its role is "input", "output", "scratch", or "view" of another by a `View`."""

    key: int
    role: str
    dtype: g.DType
    shape: g.Shape

    @property
    def size(self) -> Node:
        return g.volume(self.shape)

    @property
    def bound_by(self) -> Node | None:
        """The innermost of the sizes in its shape that only data decides."""
        sizes = filter(g.is_dynamic_size, g.walk(self.shape))
        return min(sizes, key=lambda size: int(size.size_name[1:]), default=None)

    @property
    def name(self) -> str:
        return f"{self.role}{self.key}"


@dataclass(frozen=True)
class Loop:
    index: Node
    start: Node
    stop: Node
    step: Node = g.integer(1)  # noqa: RUF009


@dataclass(frozen=True)
class Store:
    """`buffer[address] = value`; or by a `kind` of reduction, joined to what is there."""

    buffer: Buffer
    address: Node
    value: Node
    kind: str | None = None
    #: Where it fails, the value takes no part in the reduction.
    guard: Node = g.TRUE
    #: Where it fails, the memory is not touched.
    valid: Node = g.TRUE
    #: The loops inside the address's last one hold the whole reduction: ignore what is there.
    overwrite: bool = False
    #: Where it fails, a sum ignores what is there too. Only the tiles of a product use it.
    resumes: Node = g.TRUE

    @property
    def formulas(self) -> list[Node]:
        return [self.address, self.value, self.guard, self.valid]


@dataclass(frozen=True)
class Fetch:
    """A hint, for each value of the index: `count` elements from the address on are needed soon."""

    index: Node
    buffer: Buffer
    #: That of the index 0, and how far it moves with the index.
    address: Node
    stride: Node
    count: float


@dataclass(frozen=True)
class Nest:
    """Perfectly nested loops, outermost first, around stores. With no loops, straight code."""

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    #: The index whose loop may run `lanes` iterations at once.
    vector: Node | None = None
    lanes: int = 1
    #: Whether its sums may be so long that their rounding errors need to be kept.
    compensated: bool = True
    #: Whether it is worth writing twice: without masks for whole vectors, and with them.
    peeled: bool = False
    #: The work of one point. Where it is 0, a call is not stopped inside the nest.
    price: int = 0
    #: The index whose loop covers only one step of a `Parallel`.
    stepped: Node | None = None
    #: The indices of short loops with fixed lengths, which are worth writing out.
    unrolled: frozenset[Node] = frozenset()
    fetches: tuple[Fetch, ...] = ()


@dataclass(frozen=True)
class For:
    """Statements for each value of the index, which is a block's first row or a scan's step."""

    loop: Loop
    body: tuple[Statement, ...]
    #: For a scan, the work of one step.
    work: Node | None = None
    #: It ends before a pass in which this holds.
    until: Node = g.FALSE

    @property
    def own_scratch(self) -> list[Buffer]:
        """If its index is a size, which takes one value: the buffers that each run has to make."""
        if self.loop.index.op is not Op.SIZE:
            return []
        used = used_buffers(self.body)
        return [b for b in used if b.role == "scratch" and b.bound_by is self.loop.index]


@dataclass(frozen=True)
class Parallel:
    """Statements for each chunk below `count`, in any order. `worker` is the thread's number.

    A chunk runs them for each `step` below `steps`, in order, and may be stopped in between.
    """

    chunk: Node
    worker: Node
    count: Node
    body: tuple[Statement, ...]
    step: Node | None = None
    steps: Node = g.integer(1)  # noqa: RUF009
    #: For rows of a scan: the small buffers that each chunk has for itself, and changes as it goes.
    private: tuple[Buffer, ...] | None = None


@dataclass(frozen=True)
class View:
    """From here on the buffer is `base[offset:]`; or it is `instead`, if given, when offset < 0."""

    buffer: Buffer
    base: Buffer
    offset: Node
    instead: Buffer | None = None


@dataclass(frozen=True)
class Call:
    """A routine on C-contiguous buffers."""

    site: g.Site
    batch: g.Shape
    operands: tuple[Buffer, ...]
    results: tuple[Buffer, ...]


@dataclass(frozen=True)
class Fail:
    """If the condition holds, stop with the diagnostic of that check of the program."""

    condition: Node
    check: int


Statement: TypeAlias = Nest | For | Parallel | View | Call | Fail


@dataclass
class Schedule:
    """A whole kernel. A scalar is a buffer of one element; an input that is a size has none."""

    inputs: list[Buffer | None]
    outputs: list[Buffer]
    body: list[Statement] = field(default_factory=list)
    #: Those whose size is known on entry. For the others see `For.own_scratch`.
    scratch: list[Buffer] = field(default_factory=list)
    work: Node = g.integer(0)  # noqa: RUF009


#: The extent of an index whose limits are its loop's business.
UNBOUNDED = g.integer(2**40)
# The indices that lowering adds, numbered above those of any nest: a thread's chunk and its step,
# the thread, the first row of a block, a product's piece and left edge, and a scan's step.
CHUNK, WORKER, BLOCK, PIECE, LEFT, STEP, FIRST_COUNTER = g.axes([UNBOUNDED] * 7, 100)
WORKERS = g.intern(Op.WORKERS, (), None, g.INT)


def load(buffer: Buffer, address: Node, guard: Node = g.TRUE) -> Node:
    return g.intern(Op.LOAD, (address, guard), buffer, buffer.dtype)


def _integer_op(op: g.Operation, a: Node | int, b: Node | int) -> Node:
    a, b = g.integer(a), g.integer(b)
    if a.op == b.op == Op.CONST:
        x, y = a.literal, b.literal
        return g.integer(min(x, y) if op is Op.LEAST else max(x, y) if op is Op.MOST else x // y)
    return g.intern(op, (a, b), None, g.INT)


def least(a: Node | int, b: Node | int) -> Node:
    return _integer_op(Op.LEAST, a, b)


def most(a: Node | int, b: Node | int) -> Node:
    return _integer_op(Op.MOST, a, b)


def quotient(a: Node | int, b: Node | int) -> Node:
    return g.integer(a) if g.fixed(g.integer(b)) == 1 else _integer_op(Op.QUOTIENT, a, b)


def assuming(stores: Sequence[Store], decided: dict[Node, Node]) -> list[Store]:
    """The stores with conditions on their indices replaced by constants."""
    done = dict(decided)
    formulas = [node for store in stores for node in store.formulas]
    for node in g.walk(formulas, lambda n: bool(n.free), decided) if decided else ():
        done[node] = g.rebuild(node, [done[arg] for arg in node.args]) if node.free else node
    new = [done.get(node, node) for node in formulas]
    return [
        replace(s, address=address, value=value, guard=guard, valid=valid)
        for s, address, value, guard, valid in zip(stores, *[new[k::4] for k in range(4)])
    ]


def each(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The statements and all those inside them."""
    for statement in statements:
        yield statement
        if isinstance(statement, For | Parallel):
            yield from each(statement.body)


def expressions(statement: Statement) -> list[Node]:
    """The formulas of a statement, without those of the statements inside it."""
    match statement:
        case Nest(loops, stores):
            limits = [node for loop in loops for node in (loop.start, loop.stop)]
            return limits + [n for s in stores for n in (*s.formulas, s.resumes)]
        case For(loop):
            return [loop.start, loop.stop, loop.step, statement.until]
        case Parallel():
            return [statement.count, statement.steps]
        case View():
            return [statement.offset]
        case Call(_, batch, operands, results):
            return [*batch, *(n for buffer in (*operands, *results) for n in buffer.shape)]
        case Fail(condition):
            return [condition]


def with_expressions(
    statements: Sequence[Statement], change: Callable[[Node], Node]
) -> list[Statement]:
    """The statements with their formulas changed, except for those that are sizes."""

    def changed(part: Any, *names: str) -> Any:
        return replace(part, **{name: change(getattr(part, name)) for name in names})

    def statement(s: Statement) -> Any:
        match s:
            case Nest(loops, stores):
                loops = tuple([changed(loop, "start", "stop") for loop in loops])
                stores = tuple([changed(x, "address", "value", "guard", "valid") for x in stores])
                return replace(s, loops=loops, stores=stores)
            case For() | Parallel():
                return replace(s, body=tuple(map(statement, s.body)))
            case Fail():
                return changed(s, "condition")
        return s

    return list(map(statement, statements))


def buffers(statement: Statement) -> list[Buffer]:
    """The buffers that a statement names outside its formulas."""
    match statement:
        case Nest(_, stores):
            return [store.buffer for store in stores]
        case View(buffer, base, _, instead):
            return [buffer, base, *filter(None, [instead])]
        case Call(_, _, operands, results):
            return [*operands, *results]
    return []


def used_buffers(statements: Sequence[Statement]) -> list[Buffer]:
    """Every buffer that the statements touch, in the order of their numbers."""
    every = list(each(statements))
    found = {buffer for statement in every for buffer in buffers(statement)}
    formulas = g.walk([node for statement in every for node in expressions(statement)])
    found.update(node.buffer for node in formulas if node.op is Op.LOAD)
    return sorted(found, key=lambda buffer: buffer.key)


def listing(statements: Sequence[Statement], indent: str = "") -> str:
    """The loops as text, to look at."""

    def header(loop: Loop) -> str:
        limits = [g.brief(node, 2) for node in (loop.start, loop.stop, loop.step)]
        return f"for {loop.index} in range({', '.join(limits)})"

    lines = []
    for s in statements:
        if isinstance(s, Nest):
            marks = [f" by {s.lanes} lanes" * (loop.index is s.vector) for loop in s.loops]
            lines.append(", ".join(header(x) + m for x, m in zip(s.loops, marks)) or "once")
            for store in s.stores:
                sign = f"{store.kind or ''}{':' * store.overwrite}="
                guard = f" if {store.guard}" * (store.guard is not g.TRUE)
                place = f"{store.buffer.name}[{g.brief(store.address, 2)}]"
                lines.append(f"    {place} {sign} {store.value}{guard}")
        elif isinstance(s, For | Parallel):
            lines.append(header(s.loop) if isinstance(s, For) else f"in parallel, for {s.chunk}")
            lines += listing(s.body, "    ").splitlines()
        else:
            names = [buffer.name for buffer in buffers(s)]
            lines.append(f"{type(s).__name__.lower()} {' '.join(names)} {expressions(s)}")
    return "\n".join(indent + line for line in lines)
