"""The native side of the thread pool: handing out chunks, and waiting for them.

The pool is an array of words. One caller has it at a time; any other runs its chunks itself. A
worker spins on its mailbox for a moment after a job, since the next is often near, then sleeps on
a lock. The caller works too, and takes back a job that a worker has not started, so it never waits
for one to wake.
"""

from __future__ import annotations

import enum
import platform

from symgrad.emit.llvm.state import interrupted
from symgrad.emit.llvm.writer import I32, I64, PTR, Module, Value, Writer, literal

#: Words to a cache line, and to a worker's record: its mailbox, its lock, its number.
LINE = 16
MAILBOX, LOCK, NUMBER = range(3)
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
    #: A C function that gives up the processor.
    YIELD = 5
    #: A C function that starts workers up to a number.
    GROW = 6
    NEXT = LINE
    #: Worker k's record starts k lines from here.
    WORKERS = LINE


def write_pool(module: Module) -> None:
    module.definitions["pool"] = "@pool = global ptr null"
    _write_chunks(module)
    _write_dispatch(module)
    _write_worker(module)


def _at(w: Writer, slot: Value | int) -> Value:
    if "pool" not in w.known:
        w.remember("pool", w.load(Value("@pool", PTR), PTR, level=0))
    return w.offset(w.known["pool"], I64, slot)


def _pause(w: Writer, spins: Value) -> None:
    """Wait a moment. Now and then let another thread have the core."""
    with w.when(w.binary("icmp eq", w.binary("and", spins, 127), 127)):
        w.call(w.load(_at(w, Slot.YIELD), PTR), "void")
    if platform.machine().lower() in ("x86_64", "amd64"):
        w.call("llvm.x86.sse2.pause", "void")


def _write_chunks(module: Module) -> None:
    """The function that runs chunks until none is left. It returns 1 if it was interrupted."""
    w = Writer(module)
    count, following = Value("%count", I64), Value("%next", PTR)
    w.label("again")
    chunk = w.now(f"atomicrmw add {following}, i64 1 monotonic", I64)
    w.leave_if(w.binary("icmp sge", chunk, count), "done")
    w.call(
        Value("%function", PTR), "void", Value("%environment", PTR), chunk, Value("%worker", I64)
    )
    with w.when(w.binary("icmp ne", Value("%polls", I64), 0)):
        w.leave_if(interrupted(w), "stopped")
    w.line("br label %again\nstopped:")
    w.release(count, following)
    w.line("ret i32 1\ndone:\nret i32 0")
    parameters = "ptr %function, ptr %environment, i64 %count, ptr %next, i64 %worker, i64 %polls"
    module.definitions["chunks"] = w.finish(f"internal i32 @chunks({parameters})", "noinline")


def _write_dispatch(module: Module) -> None:
    w = Writer(module)
    job = Value("%function", PTR), Value("%environment", PTR), Value("%count", I64)
    caller, workers = (literal(0), Value("%polls", I64)), Value("%workers", I64)
    own = w.slot(I64)
    w.store(literal(0), own)
    w.leave_if(w.binary("icmp sle", workers, 1), "alone")
    w.leave_if(w.binary("xor", w.swap_if(_at(w, Slot.BUSY), 0, 1), True), "alone")
    for slot, value in zip(
        (Slot.FUNCTION, Slot.ENVIRONMENT, Slot.COUNT, Slot.NEXT), (*job, literal(0))
    ):
        w.store(value, _at(w, slot))
    wanted = w.intrinsic("smin", workers, job[2])
    with w.when(w.binary("icmp sgt", wanted, w.acquire(_at(w, Slot.STARTED)))):
        w.call(w.load(_at(w, Slot.GROW), PTR), "void", wanted)
    used = w.intrinsic("smin", wanted, w.acquire(_at(w, Slot.STARTED)))

    def record(k: Value) -> Value:
        return _at(w, w.binary("add", w.binary("mul", k, LINE), Slot.WORKERS))

    with w.counting(literal(1), used, literal(1)) as k:
        was = w.now(f"atomicrmw xchg {record(k)}, i64 {_POSTED} acq_rel", I64)
        with w.when(w.binary("icmp eq", was, _ASLEEP)):
            w.call("PyThread_release_lock", "void", w.load(w.offset(record(k), I64, LOCK), PTR))
    status = w.call("chunks", I32, *job, _at(w, Slot.NEXT), *caller)
    with w.counting(literal(1), used, literal(1)) as k:
        w.swap_if(record(k), _POSTED, _IDLE)
        with w.counting(literal(0), literal(2**62), literal(1)) as spins:
            w.leave_if(w.binary("icmp ne", w.acquire(record(k)), _RUNNING), "finished")
            _pause(w, spins)
        w.label("finished")
    w.release(literal(0), _at(w, Slot.BUSY))
    w.line(f"ret {status}\nalone:")
    w.line(f"ret {w.call('chunks', I32, *job, own, *caller)}")
    parameters = "ptr %function, ptr %environment, i64 %count, i64 %workers, i64 %polls"
    module.definitions["dispatch"] = w.finish(f"i32 @dispatch({parameters})", "noinline optnone")


def _write_worker(module: Module) -> None:
    w = Writer(module)
    mailbox = Value("%record", PTR)
    job = [_at(w, slot) for slot in (Slot.FUNCTION, Slot.ENVIRONMENT, Slot.COUNT, Slot.NEXT)]
    w.label("wait")
    with w.counting(literal(0), literal(_SPINS), literal(1)) as spins:
        with w.when(w.binary("icmp eq", w.acquire(mailbox), _POSTED)):
            w.leave_if(w.swap_if(mailbox, _POSTED, _RUNNING), "work")
        _pause(w, spins)
    with w.when(w.swap_if(mailbox, _IDLE, _ASLEEP)):
        w.call(
            "PyThread_acquire_lock", I32, w.load(w.offset(mailbox, I64, LOCK), PTR), literal(1, I32)
        )
    w.line("br label %wait\nwork:")
    given = [w.load(place, element) for place, element in zip(job, (PTR, PTR, I64))]
    w.call("chunks", I32, *given, job[3], w.load(w.offset(mailbox, I64, NUMBER), I64), literal(0))
    w.release(literal(_IDLE), mailbox)
    w.line("br label %wait")
    module.definitions["worker"] = w.finish("void @worker(ptr %record)", "noinline optnone")
