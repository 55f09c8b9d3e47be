"""A schedule as the function `int32 body(words *arguments, words *context, int32 polls)`.

`arguments` holds a pointer for each input that is no size and for each output, then the value of
each size. `context` holds the address of the shared state, one word for the entry, then the links.
`polls` says whether to run Python's signal handlers now and then. It returns a `Status`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from symgrad import graph as g
from symgrad.emit.llvm import pieces
from symgrad.emit.llvm.comparisons import by_sides
from symgrad.emit.llvm.nests import write_nest
from symgrad.emit.llvm.scratch import Scratch
from symgrad.emit.llvm.state import Status, Word, interrupted, word
from symgrad.emit.llvm.values import Formulas, Unit, has_many_routines
from symgrad.emit.llvm.writer import I1, I8, I32, I64, PTR, RARELY, Value, Writer, literal
from symgrad.graph import Node
from symgrad.lower import loops as ir

FIRST_LINK = 2
#: The work between two looks at Ctrl-C: some tens of milliseconds.
_PATIENCE = 1 << 28


def write_body(unit: Unit, schedule: ir.Schedule, sizes: Sequence[Node]) -> None:
    schedule = dataclasses.replace(schedule, body=by_sides(schedule))
    w = Writer(unit.module)
    f = Formulas(unit, w)
    arguments, context = Value("%arguments", PTR), Value("%context", PTR)
    buffers = [*filter(None, schedule.inputs), *schedule.outputs]
    for k, key in enumerate([*buffers, *sizes]):
        w.remember(key, w.load(w.offset(arguments, I64, k), PTR if k < len(buffers) else I64))
    state = w.load(context, PTR)
    w.remember("links", w.offset(context, I64, FIRST_LINK))
    w.remember(ir.WORKERS, word(w, state, Word.THREADS, I64))

    roots = [node for s in ir.each(schedule.body) for node in ir.expressions(s)]
    nodes = g.walk(roots)
    unit.calls_routines = has_many_routines(node for node in nodes if not node.free)
    if len(nodes) > pieces.LONGEST:
        unit.pieces = pieces.Pieces(nodes, roots)
        w.remember(pieces.WORDS, w.load(Value("@spilled", PTR), I64))

    scratch = Scratch(f, schedule, state, "refused")
    statements = _Statements(f, state, w.slot(I32))
    statements.write(schedule.body)
    w.store(literal(Status.DONE, I32), statements.status)
    w.label("leave")
    scratch.release()
    w.line(f"ret {w.load(statements.status, I32)}")
    w.line(f"refused:\nret i32 {Status.TOO_LARGE:d}")
    if unit.pieces:
        words = 8 * (unit.pieces.size // 64 + 1)
        unit.module.definitions["spilled"] = f"@spilled = internal constant i64 {words}"
    signature = "i32 @body(ptr %arguments, ptr %context, i32 %polls)"
    unit.module.definitions["body"] = w.finish(signature, "noinline")


class _Statements:
    def __init__(self, f: Formulas, state: Value, status: Value) -> None:
        self.f, self.w, self.state, self.status = f, f.w, state, status

    def write(self, statements: Sequence[ir.Statement]) -> None:
        f, w = self.f, self.w
        for statement in statements:
            match statement:
                case ir.Nest():
                    f.prepare([statement])
                    write_nest(f, statement)
                case ir.For():
                    self._for(statement)
                case ir.Parallel():
                    self._parallel(statement)
                case ir.View(buffer, base, offset, instead):
                    pointer = w.offset(f.given(base), f.unit.stored(base.dtype), f(offset))
                    if instead:
                        pointer = w.select(
                            w.binary("icmp slt", f(offset), 0), f.given(instead), pointer
                        )
                    w.remember(buffer, pointer)
                case ir.Call():
                    self._call(statement)
                case ir.Fail(condition, check):
                    self._fail_if(f(condition), Status.CHECK + check)

    def _fail_if(self, condition: Value, status: int) -> None:
        self.w.store(literal(status, I32), self.status)
        self.w.leave_if(condition, "leave")

    def _polls(self) -> Value:
        return self.w.binary("icmp ne", Value("%polls", I32), 0)

    def _for(self, statement: ir.For) -> None:
        f, w, loop, floor = self.f, self.w, statement.loop, self.f.floor
        if statement.work is not None and "patience" not in w.known:
            w.remember("patience", slot := w.slot(I64))
            w.entry.append(f"store i64 {_PATIENCE}, {slot}")
        with w.counting(f(loop.start), f(loop.stop), f(loop.step)) as i:
            w.remember(loop.index, i)
            if statement.work is not None:
                f.floor = w.level
                self._be_patient(f(statement.work * 8 + 32))
            self.write(statement.body)
        f.floor = floor

    def _be_patient(self, work: Value) -> None:
        w, slot = self.w, self.w.known["patience"]
        left = w.binary("sub", w.load(slot, I64), work)
        w.store(left, slot)
        with w.when(w.binary("icmp slt", left, 0), RARELY):
            w.store(literal(_PATIENCE), slot)
            with w.when(self._polls()):
                self._fail_if(interrupted(w), Status.INTERRUPTED)

    def _words(self, values: Sequence[Value]) -> Value:
        words = self.w.slot(f"[{len(values) + 1} x i64]")
        for k, value in enumerate(values):
            self.w.store(value, self.w.offset(words, I64, k))
        return words

    def _call(self, call: ir.Call) -> None:
        f, w = self.f, self.w
        kinds = [
            tuple([(b.dtype, len(b.shape)) for b in own]) for own in (call.operands, call.results)
        ]
        routine = f.linked((call.site, *kinds))
        arrays = self._words([f.given(buffer) for buffer in ir.buffers(call)])
        status = w.call(routine, I32, arrays, self._words(f.all(ir.expressions(call))))
        self._fail_if(w.binary("icmp ne", status, 0), Status.ROUTINE_FAILED)

    def _parallel(self, statement: ir.Parallel) -> None:
        """The body becomes a function, with what it needs from here in an environment."""
        f, w, module = self.f, self.w, self.f.unit.module
        inner, captured = Writer(module), []
        f.prepare([statement])

        def capture(key: Any) -> Value:
            value = f(key) if isinstance(key, Node) else f.given(key)
            captured.append(w.cast("zext", value, I8) if value.element == I1 else value)
            place = inner.offset(Value("%environment", PTR), I64, len(captured) - 1)
            loaded = inner.load(place, captured[-1].element, level=0)
            return inner.binary("icmp ne", loaded, 0) if value.element == I1 else loaded

        inner.remember(statement.chunk, Value("%chunk", I64))
        inner.remember(statement.worker, Value("%worker", I64))
        name = module.fresh_name("chunk")
        formulas = Formulas(f.unit, inner, capture)
        formulas.worker = inner.known[statement.worker]
        _Statements(formulas, self.state, self.status).write(statement.body)
        inner.line("ret void")
        signature = f"internal void @{name}(ptr %environment, i64 %chunk, i64 %worker)"
        module.definitions[name] = inner.finish(signature, "noinline")

        function, environment, count = (
            Value(f"@{name}", PTR),
            self._words(captured),
            f(statement.count),
        )
        with w.when(w.binary("icmp eq", count, 1)):
            w.call(function, "void", environment, literal(0), literal(0))
        with w.when(w.binary("icmp sgt", count, 1)):
            is_long = w.both(self._polls(), w.binary("icmp sgt", f(statement.work), 4 * _PATIENCE))
            dispatch = word(w, self.state, Word.DISPATCH)
            arguments = function, environment, count, f(ir.WORKERS), w.cast("zext", is_long, I64)
            self._fail_if(
                w.binary("icmp ne", w.call(dispatch, I32, *arguments), 0), Status.INTERRUPTED
            )
