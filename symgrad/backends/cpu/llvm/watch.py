"""Stopping a long call: for Ctrl-C, or after Python code under it has raised.

Each call has a *watch*, a few words that all its threads see. The pool polls it after each step of
a chunk. Loops that steps do not keep short count down the work they have done, and then poll too.
That costs a look at the clock on the main thread, which runs Python's signal handlers several times
a second. Other threads only read whether they are to stop.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm.state import Status, Word
from symgrad.backends.cpu.llvm.values import Evaluator
from symgrad.graph import Node, Op
from symgrad.lower.loops import Loop, Nest
from symgrad.native.writer import I32, I64, LONG, PTR, RARELY, Module, Value, Writer, literal

#: The work between two polls: about 0.1 ms, or 10,000 calls of SciPy's routines.
_PATIENCE = 1 << 22
#: Below this price, one pass over an array in memory is as soon over as one of NumPy's.
_CHEAP = 400


class WatchField(enum.IntEnum):
    #: The `Status` with which the call is to stop, or 0.
    STOP = 0
    STATE = 1
    #: The eighth of a second in which the main thread last polled, or 0.
    TICK = 2
    #: For `backends.cpu.routines`: the points left before it polls, and how many that was.
    LEFT = 3
    STRIDE = 4
    #: Set if the results are to be computed again, by the careful program.
    DOUBT = 5


def new_watch(w: Writer, state: Value) -> Value:
    return w.words([state if field == WatchField.STATE else literal(0) for field in WatchField])


def poll(w: Writer, watch: Value, calls_python: bool = False) -> Value:
    """Whether the call is to stop. A worker must not say `calls_python`, which may take the GIL."""
    state = w.word(watch, WatchField.STATE)
    w.call(w.word(state, Word.POLL), "void", watch, literal(calls_python))
    return w.binary("icmp ne", w.acquire(watch), 0)


def write_poll(module: Module) -> None:
    """The function `void (watch, i64 calls_python)` that may set `STOP`."""
    w, watch = Writer(module), Value("%watch", PTR)
    state = w.word(watch, WatchField.STATE)
    w.leave_if(w.binary("icmp ne", w.acquire(watch), 0), "done")
    thread, failures = w.call("PyThread_get_thread_ident", LONG), w.word(state, Word.FAILURES)
    with w.when(w.binary("icmp ne", Value("%calls_python", I64), 0)):
        w.leave_if(w.binary("icmp ne", w.call("PyDict_Size", I64, failures), 0), "enter")
    w.leave_if(w.binary("icmp ne", thread, w.word(state, Word.MAIN_THREAD, LONG)), "done")
    time, tick = w.slot("[2 x i64]"), w.offset(watch, I64, WatchField.TICK)
    w.call(w.word(state, Word.CLOCK), I32, time, literal(1, I32))
    eighth = w.cast("zext", w.binary("lshr", w.word(time, 1, I32), 27), I64)
    now, before = w.binary("add", w.binary("mul", w.load(time, I64), 8), eighth), w.load(tick, I64)
    w.leave_if(w.binary("icmp eq", now, before), "done")
    w.store(now, tick)
    w.leave_if(w.binary("icmp eq", before, 0), "done")

    w.label("enter")
    held = w.call("PyGILState_Ensure", I32)
    key = w.call("PyLong_FromUnsignedLong", PTR, thread)
    with w.when(w.binary("icmp sgt", w.call("PyDict_Contains", I32, failures, key), 0)):
        w.release(literal(Status.RAISED), watch)
    w.call("Py_DecRef", "void", key)
    with w.when(w.binary("icmp eq", w.acquire(watch), 0)):
        # Numba may call again with an exception set, and then no handler may run.
        w.leave_if(w.binary("icmp ne", w.call("PyErr_Occurred", I64), 0), "interrupted")
        w.leave_if(w.binary("icmp eq", w.call("PyErr_CheckSignals", I32), 0), "release")
        w.label("interrupted")
        w.release(literal(Status.INTERRUPTED), watch)
    w.label("release")
    w.call("PyGILState_Release", "void", held)
    w.label("done")
    w.line("ret void")
    w.define("void", "look", [watch, "i64 %calls_python"], "noinline optnone")


class Patience:
    """The countdown of one function, which goes to its label `leave` when the call is to stop."""

    def __init__(self, f: Evaluator, calls_python: bool) -> None:
        self.f, self.w, self.calls_python = f, f.w, calls_python
        self._left: Value | None = None
        #: In a loop over blocks: whether its pass has to end with a check.
        self._owed: bool | None = None

    def spend(self, work: Value) -> None:
        w = self.w
        if self._left is None:
            self._left = w.slot(I64)
            w.entry.append(f"store i64 {_PATIENCE}, {self._left}")
        w.store(w.binary("sub", w.load(self._left, I64), work), self._left)

    def check(self) -> None:
        assert self._left is not None
        w = self.w
        with w.when(w.binary("icmp slt", w.load(self._left, I64), 0), RARELY):
            w.store(literal(_PATIENCE), self._left)
            w.leave_if(poll(w, self.f.given("watch"), self.calls_python), "leave")
        self.f.unit.may_be_long = True

    @contextlib.contextmanager
    def in_pass(self, work: Value | None) -> Iterator[None]:
        """One pass of a `For`. Unless its work is given, that is what its nests add up to."""
        outer, self._owed = self._owed, None
        if work is None:
            self._owed = False
        else:
            self.spend(work)
            self.check()
        yield
        if self._owed:
            self.check()
        self._owed = outer

    def enter(self, nest: Nest, depth: int) -> None:
        """Before a nest's loops from that depth on. Their actual bounds count: a band is narrow."""
        if not depth and (self._owed is None or nest.stepped):
            return
        f, w, price = self.f, self.w, nest.price
        for loop in nest.loops[:depth]:
            price *= nest.lanes if loop.index is nest.vector else loop.step.literal
        work = literal(price)
        for loop in nest.loops[depth:]:
            length = w.intrinsic("smax", w.binary("sub", f(loop.stop), f(loop.start)), literal(0))
            work = w.binary("mul", work, length)
        self.spend(work)
        if depth:
            self.check()
        else:
            self._owed = True


def watched_depth(nest: Nest, inside: Sequence[Node]) -> int:
    """How many of its loops are too long to run unwatched.

    As few as possible: a call, however rare, takes registers from the loops around it, and cost
    sums over pairs up to 15%.
    """
    addresses = [s.address for s in nest.stores if s.valid is g.TRUE]
    addresses += [n.args[0] for n in inside if n.op is Op.LOAD and n.args[1] is g.TRUE]
    is_priced = all(node.op != "extern" for node in inside)  # A call may take any time.
    price, long = nest.price, list[Loop]()
    for depth, loop in reversed(list(enumerate(nest.loops, 1))):
        is_bound = any(loop.index in x.start.free | x.stop.free for x in nest.loops[depth:])
        if loop.index is nest.stepped and is_priced and (depth == 1 or not is_bound):
            continue
        if is_bound:
            return depth
        length = g.fixed(g.extent(loop.index)) or _PATIENCE + 1
        if price * length <= (_CHEAP if long else _PATIENCE):
            price *= length
            continue
        long.append(loop)
        if price >= _CHEAP or not any(_is_one_pass(address, long) for address in addresses):
            return depth
    return 0


def _is_one_pass(address: Node, loops: Sequence[Loop]) -> bool:
    """Whether the loops run along different axes of an array, so that its size bounds them."""
    lines = [g.affine(address, loop.index) for loop in loops]
    strides = {frozenset(g.terms(line[0])) for line in lines if line and not line[0].free}
    return len(strides - {frozenset()}) == len(loops)
