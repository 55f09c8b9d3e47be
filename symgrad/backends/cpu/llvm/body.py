"""A schedule as the function `int32 body(words *arguments, words *context)`.

`arguments` holds a pointer for each input that is no size and for each output, then the value of
each size. `context` is laid out as `ContextWord` says. It returns a `Status`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from symgrad import graph as g
from symgrad.backends.cpu.llvm import pieces
from symgrad.backends.cpu.llvm.comparisons import by_sides
from symgrad.backends.cpu.llvm.nests import write_nest
from symgrad.backends.cpu.llvm.rare import doubt_if, run_carefully
from symgrad.backends.cpu.llvm.scratch import Scratch
from symgrad.backends.cpu.llvm.state import ContextWord, Status, Word
from symgrad.backends.cpu.llvm.values import Evaluator, Unit, has_many_routines
from symgrad.backends.cpu.llvm.watch import Patience, new_watch, poll
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.native.writer import I32, I64, PTR, Value, Writer, literal


def write_body(unit: Unit, schedule: ir.Schedule, sizes: Sequence[Node]) -> None:
    schedule = dataclasses.replace(schedule, body=by_sides(schedule))
    w = Writer(unit.module)
    f = Evaluator(unit, w)
    arguments, context = Value("%arguments", PTR), Value("%context", PTR)
    buffers = [*filter(None, schedule.inputs), *schedule.outputs]
    for k, key in enumerate([*buffers, *sizes]):
        w.remember(key, w.word(arguments, k, PTR if k < len(buffers) else I64))
    state = w.load(context, PTR)
    w.remember("links", w.offset(context, I64, ContextWord.FIRST_LINK))
    w.remember(ir.WORKERS, w.word(state, Word.THREADS, I64))

    roots = [node for s in ir.each(schedule.body) for node in ir.expressions(s)]
    nodes = g.walk(roots)
    unit.calls_routines = has_many_routines(node for node in nodes if not node.free)
    unit.has_rare_branches = any(node.op is Op.RARE for node in nodes)
    if len(nodes) > pieces.LONGEST:
        unit.pieces = pieces.Pieces(nodes, roots)
        w.remember(pieces.WORDS, w.load(Value("@spilled", PTR), I64))

    scratch = Scratch(f, schedule, state, "refused")
    watch = w.remember("watch", new_watch(w, state))
    calls_python = any(node.op == "extern" and node.function.python_callback for node in nodes)
    calls_out = any(isinstance(s, ir.Parallel | ir.Call) for s in ir.each(schedule.body))
    unit.may_be_long = calls_out or calls_python
    statements = _Statements(f, state, w.slot(I32), calls_python, scratch)
    statements.write(schedule.body)
    w.store(literal(Status.DONE, I32), statements.status)
    w.label("leave")
    scratch.release()
    if calls_python:
        poll(w, watch, calls_python)
    stop = w.load(watch, I32)
    status = w.select(w.binary("icmp ne", stop, 0), stop, w.load(statements.status, I32))
    if unit.doubted or unit.doubt_check is not None:
        run_carefully(w, watch, status)
    w.line(f"ret {status}")
    w.line(f"refused:\nret i32 {Status.TOO_LARGE:d}")
    if unit.pieces:
        words = 8 * (unit.pieces.size // 64 + 1)
        unit.module.definitions["spilled"] = f"@spilled = internal constant i64 {words}"
    w.define(I32, "body", [arguments, context], "noinline")


class _Statements:
    def __init__(
        self,
        f: Evaluator,
        state: Value,
        status: Value,
        calls_python: bool,
        scratch: Scratch | None = None,
    ) -> None:
        self.scratch = scratch
        self.f, self.w, self.state, self.status = f, f.w, state, status
        self.patience = Patience(f, calls_python)

    def write(self, statements: Sequence[ir.Statement]) -> None:
        f, w = self.f, self.w
        for statement in statements:
            match statement:
                case ir.Nest():
                    f.prepare([statement])
                    write_nest(f, statement, self.patience)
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
                case ir.Fail(condition, f.unit.doubt_check):
                    doubt_if(f, [f(condition)])
                case ir.Fail(condition, check):
                    self._fail_if(f(condition), Status.CHECK + check)

    def _fail_if(self, condition: Value, status: int) -> None:
        self.w.store(literal(status, I32), self.status)
        self.w.leave_if(condition, "leave")

    def _for(self, statement: ir.For) -> None:
        f, w, loop, floor = self.f, self.w, statement.loop, self.f.floor
        end = w.name("ended")
        with w.counting(f(loop.start), f(loop.stop), f(loop.step), end) as i:
            w.remember(loop.index, i)
            work = None
            if statement.work is not None:
                f.floor, work = w.level, f(statement.work * 8 + 32)
            if statement.until is not g.FALSE:
                w.leave_if(f(statement.until), end, hint="")
            for buffer in statement.own_scratch:
                assert self.scratch
                self._fail_if(self.scratch.grow(buffer), Status.TOO_LARGE)
            with self.patience.in_pass(work):
                self.write(statement.body)
        f.floor = floor

    def _call(self, call: ir.Call) -> None:
        f, w = self.f, self.w
        kinds = [
            tuple([(b.dtype, len(b.shape)) for b in own]) for own in (call.operands, call.results)
        ]
        routine = f.linked((call.site, *kinds))
        arrays = w.words([f.given(buffer) for buffer in ir.buffers(call)])
        dims = w.words(f.all(ir.expressions(call)))
        status = w.call(routine, I32, arrays, dims, f.given("watch"))
        self._fail_if(w.binary("icmp ne", status, 0), Status.RAISED)

    def _parallel(self, statement: ir.Parallel) -> None:
        """The body becomes a function, with what it needs from here in an environment."""
        f, w, module = self.f, self.w, self.f.unit.module
        inner, captured = Writer(module), []
        f.prepare([statement] if statement.private is None else [])

        def capture(key: Any) -> Value:
            captured.append(f(key) if isinstance(key, Node) else f.given(key))
            place = inner.offset(Value("%environment", PTR), I64, len(captured) - 1)
            return inner.load_like(place, captured[-1], 0)

        inner.remember(statement.chunk, Value("%chunk", I64))
        inner.remember(statement.worker, Value("%worker", I64))
        inner.remember(statement.step, Value("%step", I64))
        name = module.fresh_name("chunk")
        formulas = Evaluator(f.unit, inner, capture)
        formulas.has_own_memory = statement.private is not None
        for buffer in statement.private or ():
            kind = f"[{buffer.size.literal} x {f.unit.stored(buffer.dtype)}]"
            inner.remember(buffer, inner.slot(kind))
        formulas.worker = inner.known[statement.worker]
        _Statements(formulas, self.state, self.status, False).write(statement.body)
        inner.label("leave")
        inner.line("ret void")
        parameters = ["ptr %environment", "i64 %chunk", "i64 %step", "i64 %worker"]
        inner.define("internal void", name, parameters, "noinline")

        function, environment = Value(f"@{name}", PTR), w.words(captured)
        count, steps = f.all([statement.count, statement.steps])
        calls = w.binary("mul", count, steps)
        with w.when(w.binary("icmp eq", calls, 1)):
            w.call(function, "void", environment, *[literal(0)] * 3)
        with w.when(w.binary("icmp sgt", calls, 1)):
            job = function, environment, count, steps, f.given("watch")
            w.call(w.word(self.state, Word.DISPATCH), "void", *job, f(ir.WORKERS))
        w.leave_if(w.binary("icmp ne", w.load(f.given("watch"), I64), 0), "leave")
