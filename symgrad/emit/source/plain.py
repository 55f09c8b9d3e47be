"""A program's loops, without what source code can do without: views, batched calls, dead stores."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.lower import loops as ir
from symgrad.lower.loops import Buffer, Loop, Store
from symgrad.lower.schedule import schedule
from symgrad.lower.tiles import Target

#: A buffer, and the position in it of an array's first element.
Place = tuple[Buffer, Node]
_ZERO = g.integer(0)

#: Routines that work element by element: their results, given their operands.
_ELEMENTWISE: dict[str, Callable[..., Sequence[Node]]] = {
    "det": lambda _, *results: results,
    "slogdet": lambda _, *results: results,
    "over_gaps": lambda top, gap: [
        g.select(g.equal(top, 0.0), top, top / g.select(g.equal(gap, 0.0), math.nan, gap))
    ],
}


class PlainCall(NamedTuple):
    """A helper that is called with lengths and then arrays, once for each point of the loops."""

    #: What the helper may be called, the more special name first.
    names: tuple[str, ...]
    #: What to call it in a message.
    title: str
    loops: tuple[Loop, ...]
    lengths: tuple[Node, ...]
    arrays: tuple[Place, ...]


class PlainLoops:
    """The schedule of a program without tables."""

    def __init__(self, program: g.Program) -> None:
        plan = schedule(program, Target())
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.calls: dict[ir.Call, PlainCall] = {}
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

    def expressions(self, statement: ir.Statement) -> list[Node]:
        if not isinstance(statement, ir.Call):
            return ir.expressions(statement)
        call = self.calls[statement]
        return [*call.lengths, *(offset for _, offset in call.arrays)]

    def _read(self) -> set[Buffer]:
        roots = [node for statement in ir.each(self.body) for node in self.expressions(statement)]
        loaded = {node.attr for node in g.walk(roots) if node.op == "load"}
        return loaded | {buffer for call in self.calls.values() for buffer, _ in call.arrays}

    def _place(self, buffer: Buffer, address: Node = _ZERO) -> Place:
        base, offset = self._views.get(buffer, (buffer, _ZERO))
        return base, offset + address

    def _formulas(self, *roots: Node) -> list[Node]:
        done = self._done
        for node in g.walk(roots, done=done) if self._views else ():
            args = [done[arg] for arg in node.args]
            if node.op == "load":
                done[node] = ir.load(*self._place(node.attr, args[0]), args[1])
            else:
                done[node] = g.rebuild(node, args)
        return [done.get(root, root) for root in roots]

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
                    self._views[buffer] = self._place(base, *self._formulas(offset))
                case ir.Nest(loops, stores):
                    loops, stores = tuple(map(self._loop, loops)), tuple(map(self._store, stores))
                    result.append(dataclasses.replace(s, loops=loops, stores=stores))
                case ir.For(loop, body, work):
                    result.append(ir.For(self._loop(loop), self._statements(body), work))
                case ir.Fail(condition, check):
                    result.append(ir.Fail(self._formulas(condition)[0], check))
                case ir.Call():
                    result += self._call(s)
        return tuple(result)

    def _call(self, call: ir.Call) -> list[ir.Statement]:
        routine: Any = call.site.routine
        buffers, count = ir.buffers(call), len(call.operands)
        point = g.axes(call.batch)
        leading = [*call.site.leading, *[range(len(point))] * len(call.results)]
        cores = [buffer.shape[len(own) :] for buffer, own in zip(buffers, leading)]
        places = []
        for buffer, own, core in zip(buffers, leading, cores):
            row = _ZERO
            for axis in own:
                row = row * call.batch[axis] + point[axis]
            places.append(self._place(buffer, row * g.volume(core)))

        # A black box bears the user's name for it, which may be that of a routine of ours.
        is_box = hasattr(routine, "box")
        if not is_box and routine.name in _ELEMENTWISE:
            [at] = g.axes([g.volume(cores[-1])], len(point))
            operands = [ir.load(buffer, offset + at) for buffer, offset in places[:count]]
            pairs = zip(places[count:], _ELEMENTWISE[routine.name](*operands))
            stores = [Store(buffer, offset + at, value) for (buffer, offset), value in pairs]
            return [ir.Nest(_loops([*point, at]), tuple(stores))]

        copies = []
        for k, (buffer, _) in enumerate(places):
            if buffer.role == "input" and not buffer.shape:
                self._key += 1
                places[k] = Buffer(self._key, "scratch", buffer.dtype, ()), _ZERO
                copies.append(ir.Nest((), (Store(*places[k], ir.load(buffer, _ZERO)),)))
        lengths = [cores[0][0], g.volume(cores[count - 1])] if cores[0] and not is_box else []
        options = [] if is_box else [getattr(routine, f.name) for f in dataclasses.fields(routine)]
        name = "_".join(
            [routine.name, *(o if isinstance(o, str) else str(int(o)) for o in options)]
        )
        special = "_".join([name, *(buffer.dtype for buffer in call.operands)])
        self.calls[call] = PlainCall(
            () if is_box else (special, name),
            f"The black box {routine.name}" if is_box else _TITLES.get(routine.name, routine.name),
            _loops(point),
            tuple(lengths[: 1 + (count > 1)]),
            tuple(places),
        )
        return [*copies, call]


_TITLES = {"cofactors": "This derivative of det", "eigh": "eigh"}


def _loops(indices: Sequence[Node]) -> tuple[Loop, ...]:
    return tuple([Loop(i, _ZERO, g.extent(i)) for i in indices if i.op == "index"])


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
