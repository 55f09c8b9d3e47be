"""The native side of the thread pool: handing out chunks, and waiting for them.

The pool is an array of words. One caller has it at a time; any other runs its chunks itself. A
worker spins on its mailbox for a moment after a job, since the next is often near, then sleeps on
a lock. The caller works too, and takes back a job that a worker has not started, so it never waits
for one to wake. A job and its results are plain stores: the atomic operations on the mailbox, each
an acquire or a release, order them on any processor.
"""

from __future__ import annotations

import enum
import platform

from symgrad.backends.cpu.llvm.watch import poll
from symgrad.native.writer import I32, I64, LONG, NULL, PTR, Module, Value, Writer, literal

#: Words to a cache line, and to a worker's record: its mailbox, its lock, its number.
LINE = 16
_MAILBOX, _LOCK, _NUMBER = range(3)
_IDLE, _ASLEEP, _POSTED, _RUNNING = range(4)
#: About 0.1 ms of waiting before a worker sleeps.
_SPINS = 2500


class Slot(enum.IntEnum):
    BUSY = 0
    #: How many workers there are, the caller included.
    STARTED = 1
    FUNCTION = 2
    ENVIRONMENT = 3
    COUNT = 4
    STEPS = 5
    WATCH = 6
    #: A C function that gives up the processor.
    YIELD = 7
    NEXT = LINE
    #: Worker k's record starts k lines from here.
    WORKERS = LINE


_JOB = {
    Slot.FUNCTION: Value("%function", PTR),
    Slot.ENVIRONMENT: Value("%environment", PTR),
    Slot.COUNT: Value("%count", I64),
    Slot.STEPS: Value("%steps", I64),
    Slot.WATCH: Value("%watch", PTR),
}


def write_pool(module: Module) -> None:
    module.definitions["pool"] = "@pool = global ptr null"
    _write_chunks(module)
    _write_worker(module)
    _write_dispatch(module)


def _at(w: Writer, slot: Value | int) -> Value:
    if "pool" not in w.known:
        w.remember("pool", w.load(Value("@pool", PTR), PTR, level=0))
    return w.offset(w.known["pool"], I64, slot)


def _record(w: Writer, k: Value) -> Value:
    return _at(w, w.binary("add", w.binary("mul", k, LINE), Slot.WORKERS))


def _pause(w: Writer, spins: Value, watch: Value | None = None) -> None:
    """Wait a moment. Now and then let another thread have the core."""
    with w.when(w.binary("icmp eq", w.binary("and", spins, 127), 127)):
        w.call(w.load(_at(w, Slot.YIELD), PTR), "void")
        if watch:
            poll(w, watch)
    if platform.machine().lower() in ("x86_64", "amd64"):
        w.call("llvm.x86.sse2.pause", "void")
    elif platform.machine().lower() in ("aarch64", "arm64"):
        w.call("llvm.aarch64.isb", "void", literal(15, I32))  # Its `yield` takes no time.


def _write_chunks(module: Module) -> None:
    """The function that runs chunks until none is left, or the call is to stop."""
    w = Writer(module)
    function, environment, count, steps, watch = _JOB.values()
    w.label("again")
    chunk = w.now("atomicrmw add ptr %next, i64 1 monotonic", I64)
    w.leave_if(w.binary("icmp sge", chunk, count), "done")
    with w.counting(0, steps) as step:
        w.call(function, "void", environment, chunk, step, Value("%worker", I64))
        w.leave_if(poll(w, watch), "done")
    w.line("br label %again\ndone:\nret void")
    parameters = [*_JOB.values(), "ptr %next", "i64 %worker"]
    w.define("internal void", "chunks", parameters, "noinline optnone")


def _write_dispatch(module: Module) -> None:
    w, job, workers = Writer(module), _JOB.values(), Value("%workers", I64)
    own = w.slot(I64)
    w.store(literal(0), own)
    w.leave_if(w.binary("icmp sle", workers, 1), "alone")
    w.leave_if(w.binary("xor", w.swap_if(_at(w, Slot.BUSY), 0, 1), True), "alone")
    for slot, value in {**_JOB, Slot.NEXT: literal(0)}.items():
        w.store(value, _at(w, slot))
    wanted = w.intrinsic("smin", workers, _JOB[Slot.COUNT])
    _start_workers(w, wanted)
    used = w.intrinsic("smin", wanted, w.load(_at(w, Slot.STARTED), I64))

    with w.counting(1, used) as k:
        was = w.now(f"atomicrmw xchg {_record(w, k)}, i64 {_POSTED} acq_rel", I64)
        with w.when(w.binary("icmp eq", was, _ASLEEP)):
            lock = w.word(_record(w, k), _LOCK)
            w.call("PyThread_release_lock", "void", lock)
    w.call("chunks", "void", *job, _at(w, Slot.NEXT), literal(0))
    with w.counting(1, used) as k:
        w.swap_if(_record(w, k), _POSTED, _IDLE)
        with w.counting(0, 2**62) as spins:
            w.leave_if(w.binary("icmp ne", w.acquire(_record(w, k)), _RUNNING), "finished")
            _pause(w, spins, _JOB[Slot.WATCH])
        w.label("finished")
    w.release(literal(0), _at(w, Slot.BUSY))
    w.line("ret void\nalone:")
    w.call("chunks", "void", *job, own, literal(0))
    w.line("ret void")
    w.define("void", "dispatch", [*job, workers], "noinline optnone")


def _start_workers(w: Writer, wanted: Value) -> None:
    """They have no Python state, and take on the floating-point mode of the kernel."""
    started = _at(w, Slot.STARTED)
    with w.counting(w.load(started, I64), wanted) as k:
        lock = w.call("PyThread_allocate_lock", PTR)
        w.leave_if(w.binary("icmp eq", lock, NULL), "started")
        w.call("PyThread_acquire_lock", I32, lock, literal(1, I32))
        w.store(lock, w.offset(_record(w, k), I64, _LOCK))
        w.store(k, w.offset(_record(w, k), I64, _NUMBER))
        thread = w.call("PyThread_start_new_thread", LONG, Value("@worker", PTR), _record(w, k))
        with w.when(w.binary("icmp eq", thread, -1)):
            w.call("PyThread_free_lock", "void", lock)
            w.line("br label %started\nunreached:")
        w.store(w.binary("add", k, 1), started)
    w.label("started")


def _write_worker(module: Module) -> None:
    w = Writer(module)
    mailbox, places = Value("%record", PTR), {slot: _at(w, slot) for slot in (*_JOB, Slot.NEXT)}
    w.label("wait")
    with w.counting(0, _SPINS) as spins:
        with w.when(w.binary("icmp eq", w.acquire(mailbox), _POSTED)):
            w.leave_if(w.swap_if(mailbox, _POSTED, _RUNNING), "work")
        _pause(w, spins)
    with w.when(w.swap_if(mailbox, _IDLE, _ASLEEP)):
        lock = w.word(mailbox, _LOCK)
        w.call("PyThread_acquire_lock", I32, lock, literal(1, I32))
    w.line("br label %wait\nwork:")
    job = [w.load(places[slot], value.element) for slot, value in _JOB.items()]
    w.call("chunks", "void", *job, places[Slot.NEXT], w.word(mailbox, _NUMBER, I64))
    w.release(literal(_IDLE), mailbox)
    w.line("br label %wait")
    w.define("void", "worker", [mailbox], "noinline optnone")
