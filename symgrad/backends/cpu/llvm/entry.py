"""The function that Python calls: it checks arguments, binds sizes and allocates results.

Written as a built-in function, a call costs less than one through a dispatcher, and a first call
does not wait for Numba to start. Its `self` is a NumPy array of words: the context of `body`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.backends.cpu.llvm import recycler
from symgrad.backends.cpu.llvm.scratch import real_size
from symgrad.backends.cpu.llvm.state import ContextWord, Status, Word
from symgrad.backends.cpu.llvm.values import Evaluator, Unit
from symgrad.graph import Node, Op
from symgrad.lower.loops import Fail, Schedule
from symgrad.native import float_mode
from symgrad.native.writer import BYTES, F32, F64, I8, I32, I64, NULL, PTR, Value, Writer, literal

#: Byte offsets of the fields of NumPy's array, after the object's header. They are part of its ABI.
HEADER = object.__basicsize__
DATA, RANK, DIMENSIONS, DESCRIPTOR, FLAGS = (HEADER + offset for offset in (0, 8, 16, 40, 48))
TYPE = HEADER - 8
_CONTIGUOUS_AND_ALIGNED = 0x101
#: Shorter work keeps the GIL, since giving it up would cost more than the work.
_WORTH_RELEASING = 50_000
_DESCRIPTORS = {F64: Word.FLOAT64, F32: Word.FLOAT32, I64: Word.INT64, I8: Word.BOOL}


def write_entry(
    unit: Unit,
    schedule: Schedule,
    inputs: Sequence[Node],
    sizes: Sequence[Node],
    rules: Sequence[Any],
    largest: Mapping[int, int],
) -> None:
    """`inputs` are those that the caller passes; the schedule's others are constant arrays.

    `largest` gives, for some real scalars, the magnitude up to which they accept a Python int.
    """
    _Entry(unit, schedule, largest).write(inputs, sizes, rules)


def _again_in_default_mode(w: Writer) -> None:
    """In any other mode the entry calls itself, since LLVM may move arithmetic past a change."""
    code = float_mode.code()
    w.module.definitions |= {"float_mode": code.declarations, "entry": ""}
    w.line(code.read)
    with w.when(w.binary("icmp ne", Value("%mode", I64), 0)):
        w.line(code.write.format(mode=0, name=w.name()))
        arguments = Value("%self", PTR), Value("%args", PTR), Value("%count", I64)
        result = w.call("entry", PTR, *arguments)
        w.line(code.write.format(mode="%mode", name=w.name()))
        w.return_early(result)


class _Entry:
    def __init__(self, unit: Unit, schedule: Schedule, largest: Mapping[int, int]) -> None:
        self.unit, self.schedule, self.largest = unit, schedule, largest
        self.w = w = Writer(unit.module)
        self.f = Evaluator(unit, w)
        _again_in_default_mode(w)
        self.context = self.field(Value("%self", PTR), DATA)
        self.state = w.load(self.context, PTR)

    def field(self, base: Value, offset: int, element: str = PTR) -> Value:
        return self.w.load(self.w.offset(base, I8, offset), element)

    def shared(self, which: Word) -> Value:
        return self.w.word(self.state, which)

    def refuse_if(self, condition: Value) -> None:
        self.w.leave_if(condition, "mismatch")

    def write(self, inputs: Sequence[Node], sizes: Sequence[Node], rules: Sequence[Any]) -> None:
        w, f, schedule = self.w, self.f, self.schedule
        self.refuse_if(w.binary("icmp ne", Value("%count", I64), len(inputs)))
        pointers, dimensions = [], {}
        for k, node in enumerate(inputs):
            argument = w.load(w.offset(Value("%args", PTR), PTR, k), PTR)
            if node.shape:
                pointers.append(self._array(node, argument))
                lengths = self.field(argument, DIMENSIONS)
                for axis in range(len(node.shape)):
                    dimensions[k, axis] = self.field(lengths, 8 * axis, I64)
            elif node.op is Op.SIZE:
                w.remember(node, self._integer(argument))
            else:
                pointers.append(self._scalar(node.dtype, argument, self.largest.get(k)))
        for rule in rules:
            # A quotient of an unknown sign, with the interpreter's meaning.
            length = g.variable(rule, g.INT)
            w.remember(length, dimensions[rule.input, rule.axis])
            w.remember(rule.size, f((length - rule.offset) // rule.scale))
        wrong = [
            w.binary("icmp ne", value, f(inputs[k].shape[axis]))
            for (k, axis), value in dimensions.items()
        ]
        wrong += [w.binary("icmp slt", f(size), 0) for size in sizes if not size.signed]
        first_table = ContextWord.FIRST_LINK + len(self.unit.links)
        first_bound = first_table + len(schedule.inputs) - len(inputs)
        for k, size in enumerate(sizes):
            for place, test in enumerate(["icmp slt", "icmp sgt"], first_bound + 2 * k):
                wrong.append(w.binary(test, f(size), self.field(self.context, 8 * place, I64)))
        for condition in wrong:
            self.refuse_if(condition)
        pointers += [self.field(self.context, 8 * k) for k in range(first_table, first_bound)]
        self._run(pointers, sizes)

        w.label("mismatch", False)
        w.call("Py_IncRef", "void", nothing := self.shared(Word.NOT_IMPLEMENTED))
        w.line(f"ret {nothing}")
        w.define(PTR, "entry", ["ptr %self", "ptr %args", "i64 %count"], "noinline optnone")

    def _array(self, node: Node, argument: Value) -> Value:
        w = self.w
        self.refuse_if(
            w.binary("icmp ne", self.field(argument, TYPE), self.shared(Word.ARRAY_TYPE))
        )
        wanted = self.shared(_DESCRIPTORS[self.unit.stored(node.dtype)])
        flags = w.binary("and", self.field(argument, FLAGS, I32), _CONTIGUOUS_AND_ALIGNED)
        wrong = w.binary("icmp ne", self.field(argument, DESCRIPTOR), wanted)
        wrong = w.binary("or", wrong, w.binary("icmp ne", flags, _CONTIGUOUS_AND_ALIGNED))
        self.refuse_if(
            w.binary(
                "or", wrong, w.binary("icmp ne", self.field(argument, RANK, I32), len(node.shape))
            )
        )
        return self.field(argument, DATA)

    def _integer(self, argument: Value) -> Value:
        w, overflow = self.w, self.w.slot(I32)
        self.refuse_if(w.binary("icmp ne", self.field(argument, TYPE), self.shared(Word.INT_TYPE)))
        value = w.call("PyLong_AsLongLongAndOverflow", I64, argument, overflow)
        self.refuse_if(w.binary("icmp ne", w.load(overflow, I32), 0))
        return value

    def _scalar(self, dtype: g.DType, argument: Value, largest: int | None) -> Value:
        w, element = self.w, self.unit.stored(dtype)
        cell = w.slot(element)
        if dtype == g.INT:
            w.store(self._integer(argument), cell)
        elif dtype == g.BOOL:
            yes, no = (
                w.binary("icmp eq", argument, self.shared(x)) for x in (Word.TRUE, Word.FALSE)
            )
            self.refuse_if(w.binary("icmp eq", yes, no))
            w.store(w.as_stored(yes), cell)
        else:
            kind = self.field(argument, TYPE)
            is_float = w.binary("icmp eq", kind, self.shared(Word.FLOAT_TYPE))
            if element == F64:  # NumPy's float64 would make a float32 call a float64 one.
                is_numpys = w.binary("icmp eq", kind, self.shared(Word.NUMPY_FLOAT_TYPE))
                is_float = w.binary("or", is_float, is_numpys)
            with w.when(is_float):
                w.store(w.cast("fptrunc", self.field(argument, HEADER, F64), element), cell)
            with w.when(w.binary("xor", is_float, True)):
                integer = self._integer(argument)
                if largest is not None:
                    self.refuse_if(w.binary("icmp sgt", integer, largest))
                    self.refuse_if(w.binary("icmp slt", integer, -largest))
                w.store(w.cast("fptrunc", w.cast("sitofp", integer, F64), element), cell)
        return cell

    def _run(self, pointers: list[Value], sizes: Sequence[Node]) -> None:
        w, f, outputs = self.w, self.f, self.schedule.outputs
        status = w.slot(I32)
        objects = [w.slot(PTR) for _ in outputs]
        for place in objects:
            w.store(NULL, place)
        # Checks of sizes come before any allocation: where one fails, a shape may be negative.
        for check in self.schedule.body:
            if (
                isinstance(check, Fail)
                and check.condition.plain
                and check.check != self.unit.doubt_check
            ):
                w.store(literal(Status.CHECK + check.check, I32), status)
                w.leave_if(f(check.condition), "failed")
        w.store(literal(Status.TOO_LARGE, I32), status)
        needed = literal(0, F64)
        for output in outputs:
            if output.shape:
                needed = w.binary(
                    "fadd",
                    needed,
                    real_size(f, output.shape, BYTES[self.unit.stored(output.dtype)]),
                )
        limit = w.cast("sitofp", w.word(self.state, Word.MEMORY, I64), F64)
        w.leave_if(w.binary("fcmp ugt", needed, limit), "failed")

        cells = []
        for place, output in zip(objects, outputs):
            element = self.unit.stored(output.dtype)
            cells.append(
                self._allocate(element, output.shape, place) if output.shape else w.slot(element)
            )
        words = w.words([*pointers, *cells, *f.all(sizes)])
        is_long, thread = w.binary("icmp ugt", f(self.schedule.work), _WORTH_RELEASING), w.slot(PTR)
        with w.when(is_long):
            w.store(w.call("PyEval_SaveThread", PTR), thread)
        w.store(outcome := w.call("body", I32, words, self.context), status)
        with w.when(is_long):
            w.call("PyEval_RestoreThread", "void", w.load(thread, PTR))
        w.leave_if(w.binary("icmp ne", outcome, 0), "failed")

        for place, cell, output in zip(objects, cells, outputs):
            if not output.shape:
                self._keep(self._boxed(w.load(cell, self.unit.stored(output.dtype))), place)
        if len(outputs) == 1:
            w.line(f"ret {w.load(objects[0], PTR)}")
        else:
            result = w.call("PyTuple_New", PTR, literal(len(outputs)))
            w.leave_if(w.binary("icmp eq", result, NULL), "raised")
            for k, place in enumerate(objects):
                w.call("PyTuple_SetItem", I32, result, literal(k), w.load(place, PTR))
            w.line(f"ret {result}")

        w.label("failed", False)
        outcome = w.load(status, I32)
        with w.when(w.binary("icmp ne", outcome, Status.INTERRUPTED)):
            number = w.call("PyLong_FromLongLong", PTR, w.cast("sext", outcome, I64))
            w.call(
                "PyObject_CallOneArg",
                PTR,
                self.field(self.context, 8 * ContextWord.HANDLER),
                number,
            )
            w.call("Py_DecRef", "void", number)
        w.label("raised")
        for place in objects:
            w.call("Py_DecRef", "void", w.load(place, PTR))
        w.line("ret ptr null")

    def _keep(self, new: Value, place: Value) -> None:
        self.w.store(new, place)
        self.w.leave_if(self.w.binary("icmp eq", new, NULL), "raised")

    def _allocate(self, element: str, shape: g.Shape, place: Value) -> Value:
        w = self.w
        lengths = w.words([self.f(length) for length in shape])
        w.call("Py_IncRef", "void", descriptor := self.shared(_DESCRIPTORS[element]))
        is_large = w.binary("icmp sge", self.f(g.volume(shape) * BYTES[element]), recycler.SMALLEST)
        new_array = w.select(
            is_large, self.shared(Word.NEW_LARGE_ARRAY), self.shared(Word.NEW_ARRAY)
        )
        arguments = [self.shared(Word.ARRAY_TYPE), descriptor, literal(len(shape), I32), lengths]
        array = w.call(new_array, PTR, *arguments, NULL, NULL, literal(0, I32), NULL)
        self._keep(array, place)
        return self.field(array, DATA)

    def _boxed(self, value: Value) -> Value:
        w = self.w
        if value.element == I64:
            return w.call("PyLong_FromLongLong", PTR, value)
        if value.element == I8:
            return w.call("PyBool_FromLong", PTR, w.cast("zext", value, I64))
        return w.call("PyFloat_FromDouble", PTR, w.cast("fpext", value, F64))
