"""A program's loops for one thread and one lane, without views, batched calls or dead stores."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.routine import RoutineSource
from symgrad.lower import loops as ir
from symgrad.lower.loops import Buffer, Loop, Store
from symgrad.lower.machine import Machine

#: A buffer, and the position in it of an array's first element.
Place = tuple[Buffer, Node]
_ZERO = g.integer(0)
#: What C99 and NumPy both have, and a kernel builds from other functions.
LIBRARY = frozenset(
    {"sinh", "cosh", "tanh", "asin", "acos", "asinh", "acosh", "atanh", "log2", "log10"}
)
MACHINE = Machine(library=LIBRARY)


class HelperCall(NamedTuple):
    """The call of a routine's helper, once for each point of the loops."""

    exported: RoutineSource
    #: What to call it in a message.
    title: str
    loops: tuple[Loop, ...]
    #: The operands, the results and the work arrays; and how many the operands are.
    arrays: tuple[Place, ...]
    operands: int


class SerialLoops:
    """A schedule that was made for `MACHINE`."""

    def __init__(self, plan: ir.Schedule) -> None:
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.calls: dict[ir.Call, HelperCall] = {}
        #: For the sums that go on from block to block, where their rounding errors are kept.
        self.lost: dict[Store, Place] = {}
        self._views: dict[Buffer, Place] = {}
        self._done: dict[Node, Node] = {}
        self._key = max([b.key for b in (*ir.used_buffers(plan.body), *plan.outputs)], default=0)
        self.body = self._statements(plan.body)
        while (lean := _storing(self.body, {*self._read(), *plan.outputs})) != self.body:
            self.body = lean
        self.scratch = sorted((b for b in self._read() if b.role == "scratch"), key=lambda b: b.key)
        passed = {buffer for call in self.calls.values() for buffer, _ in call.arrays}
        #: The buffers that need no memory of their own.
        self.variables = {
            buffer
            for buffer in (*filter(None, plan.inputs), *plan.outputs, *self.scratch)
            if not buffer.shape and buffer not in passed
        }

    def stem(self, scratch: Buffer) -> str:
        """What its name starts with."""
        is_lost = any(scratch is buffer for buffer, _ in self.lost.values())
        return "lost" if is_lost else "s" if scratch in self.variables else "work"

    def shared(self) -> set[Node]:
        """The values with several uses that no nest has to itself."""
        statements = list(ir.each(self.body))
        outer = {s.loop.index for s in statements if isinstance(s, ir.For)}
        roots = [node for statement in statements for node in self._expressions(statement)]
        roots += [length for buffer in (*self.outputs, *self.scratch) for length in buffer.shape]
        uses = Counter(arg for node in g.walk(roots) for arg in node.args)
        uses.update(roots)
        return {node for node, count in uses.items() if count > 1 and node.free <= outer}

    def _expressions(self, statement: ir.Statement) -> list[Node]:
        if not isinstance(statement, ir.Call):
            return ir.expressions(statement)
        call = self.calls[statement]
        return [*call.exported.integers, *(offset for _, offset in call.arrays)]

    def _read(self) -> set[Buffer]:
        roots = [node for statement in ir.each(self.body) for node in self._expressions(statement)]
        return _loaded(roots) | {
            buffer for call in self.calls.values() for buffer, _ in call.arrays
        }

    def _place(self, buffer: Buffer, address: Node = _ZERO) -> Place:
        base, offset = self._views.get(buffer, (buffer, _ZERO))
        return base, offset + address

    def _formulas(self, *roots: Node) -> list[Node]:
        def rule(_: Node, node: Node) -> Node | None:
            if node.op is not Op.LOAD:
                return None
            return ir.load(*self._place(node.buffer, node.args[0]), node.args[1])

        return g.rewrite(roots, rule, done=self._done) if self._views else list(roots)

    def _loop(self, loop: Loop) -> Loop:
        return Loop(loop.index, *self._formulas(loop.start, loop.stop, loop.step))

    def _store(self, s: Store) -> Store:
        address, value, guard, valid = self._formulas(s.address, s.value, s.guard, s.valid)
        return Store(*self._place(s.buffer, address), value, s.kind, guard, valid, s.overwrite)

    def _statements(self, statements: Sequence[ir.Statement]) -> tuple[ir.Statement, ...]:
        result: list[ir.Statement] = []
        for s in statements:
            match s:
                case ir.View(buffer, base, offset):
                    # A long offset stays one term of each address, and so gets a name.
                    [offset] = self._formulas(offset)
                    is_long = any(node.op is Op.FLOORDIV for node in offset.args)
                    offset = g.intern(Op.GROUP, (offset,), None, g.INT) if is_long else offset
                    self._views[buffer] = self._place(base, offset)
                case ir.Nest(loops, stores):
                    loops, stores = tuple(map(self._loop, loops)), tuple(map(self._store, stores))
                    result.append(dataclasses.replace(s, loops=loops, stores=stores))
                case ir.For(work=None):
                    result += self._blocks(s)
                case ir.For(loop, body, work, until):
                    [until] = self._formulas(until)
                    result.append(ir.For(self._loop(loop), self._statements(body), work, until))
                case ir.Fail(condition, check):
                    result.append(ir.Fail(self._formulas(condition)[0], check))
                case ir.Call():
                    result += self._call(s)
        return tuple(result)

    def _scratch(self, dtype: g.DType, shape: g.Shape) -> Buffer:
        self._key += 1
        return Buffer(self._key, "scratch", dtype, shape)

    def _blocks(self, blocks: ir.For) -> tuple[ir.Statement, ...]:
        before, after, errors = [], [], {}
        for store in _long_sums(blocks):
            if store.buffer not in errors:
                errors[store.buffer] = lost = self._scratch(g.REAL, store.buffer.shape)
                [at] = g.axes([lost.size])
                before.append(ir.Nest(_loops([at]), (Store(lost, at, g.ZERO),)))
                after.append(
                    ir.Nest(_loops([at]), (Store(store.buffer, at, ir.load(lost, at), "sum"),))
                )
            self.lost[self._store(store)] = errors[store.buffer], self._formulas(store.address)[0]
        loop = ir.For(self._loop(blocks.loop), self._statements(blocks.body))
        return *before, loop, *self._statements(after)

    def _call(self, call: ir.Call) -> list[ir.Statement]:
        routine = call.site.routine
        buffers, count = ir.buffers(call), len(call.operands)
        point = g.axes(call.batch)
        leading = [*call.site.leading, *[range(len(point))] * len(call.results)]
        cores = [buffer.shape[len(own) :] for buffer, own in zip(buffers, leading)]
        places = []
        for buffer, own, core in zip(buffers, leading, cores):
            row = g.flat_position([point[k] for k in own], [call.batch[k] for k in own])
            places.append(self._place(buffer, row * g.volume(core)))

        [at] = g.axes([g.volume(cores[-1])], len(point))
        elements = [ir.load(buffer, offset + at) for buffer, offset in places[:count]]
        if values := routine.elementwise(elements):
            pairs = zip(places[count:], values)
            stores = [Store(buffer, offset + at, value) for (buffer, offset), value in pairs]
            return [ir.Nest(_loops([*point, at]), tuple(stores))]

        copies = []
        for k, (buffer, _) in enumerate(places):
            if buffer.role == "input" and not buffer.shape:
                places[k] = self._scratch(buffer.dtype, ()), _ZERO
                copies.append(ir.Nest((), (Store(*places[k], ir.load(buffer, _ZERO)),)))
        exported = routine.exported([(b.dtype, core) for b, core in zip(call.operands, cores)])
        places += [(self._scratch(g.REAL, shape), _ZERO) for shape in exported.work]
        self.calls[call] = HelperCall(exported, routine.title, _loops(point), tuple(places), count)
        return [*copies, call]


def _loops(indices: Sequence[Node]) -> tuple[Loop, ...]:
    return tuple([Loop(i, _ZERO, g.extent(i)) for i in indices if i.op is Op.INDEX])


def _loaded(roots: Sequence[Node]) -> set[Buffer]:
    return {node.buffer for node in g.walk(roots) if node.op is Op.LOAD}


def _long_sums(blocks: ir.For) -> list[Store]:
    """The sums that every block adds its total to."""
    loaded = _loaded([node for statement in blocks.body for node in ir.expressions(statement)])
    found = []
    for nest in blocks.body:
        assert isinstance(nest, ir.Nest)
        rows = [k for k, loop in enumerate(nest.loops) if blocks.loop.index in loop.start.free]
        inner = {blocks.loop.index, *(loop.index for loop in nest.loops[min(rows, default=0) :])}
        found += [
            store
            for store in nest.stores
            if (store.kind, store.buffer.dtype, store.overwrite) == ("sum", g.REAL, False)
            and store.buffer not in loaded
            and inner.isdisjoint(store.address.free)
        ]
    return found


def _storing(statements: Sequence[ir.Statement], wanted: set[Buffer]) -> tuple[ir.Statement, ...]:
    """The statements without their stores to other buffers."""
    kept: list[ir.Statement] = []
    for s in statements:
        if isinstance(s, ir.Nest):
            stores = tuple([store for store in s.stores if store.buffer in wanted])
            kept += [dataclasses.replace(s, stores=stores)] * bool(stores)
        elif isinstance(s, ir.For):
            body = _storing(s.body, wanted)
            kept += [dataclasses.replace(s, body=body)] * bool(body)
        else:
            kept.append(s)
    return tuple(kept)
