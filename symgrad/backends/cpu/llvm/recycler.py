"""A NumPy allocator that keeps a few freed results for the next call.

A fresh large array costs a page fault for each page, which took longer than most kernels. Arrays
from here are ordinary: they own their memory, which came from NumPy's default allocator.

There may be no GIL. A thread that finds another at work here goes to the default allocator, so
nobody waits, not even in a forked child.
"""

from __future__ import annotations

import enum

from symgrad.native.writer import I32, I64, NULL, PTR, Module, Value, Writer, literal

SMALLEST = 256 << 10
_MOST_BYTES, _MOST_BLOCKS = 256 << 20, 16


class RecyclerField(enum.IntEnum):
    """The words of the global `recycler`."""

    DEFAULT_MALLOC = 0
    DEFAULT_FREE = 1
    NEW_ARRAY = 2
    SET_HANDLER = 3
    HANDLER = 4
    HELD = 5
    OLDEST = 6
    BUSY = 7
    #: Pairs of a pointer and its size; the size of an empty place is 0.
    BLOCKS = 8


def write_recycler(module: Module) -> None:
    words = RecyclerField.BLOCKS + 2 * _MOST_BLOCKS
    module.definitions["recycler"] = f"@recycler = global [{words} x i64] zeroinitializer"
    for result, name, parameters, write in (
        (PTR, "take", [_CONTEXT, _SIZE], _take),
        ("void", "keep", [_CONTEXT, "ptr %block", _SIZE], _keep),
        (PTR, "new_array", _NEW_ARRAY_ARGUMENTS, _new_array),
    ):
        write(w := Writer(module))
        w.define(result, name, parameters, "noinline optnone")


_CONTEXT, _SIZE = Value("%context", PTR), Value("%size", I64)
_NEW_ARRAY_ARGUMENTS = [
    Value(f"%a{k}", kind) for k, kind in enumerate((PTR, PTR, I32, PTR, PTR, PTR, I32, PTR))
]


def _at(w: Writer, field: Value | int) -> Value:
    return w.offset(Value("@recycler", PTR), I64, field)


def _place(w: Writer, k: Value) -> tuple[Value, Value]:
    block = _at(w, w.binary("add", w.binary("mul", k, 2), RecyclerField.BLOCKS))
    return block, w.offset(block, I64, 1)


def _hold(w: Writer, op: str, size: Value) -> Value:
    held = w.binary(op, w.load(_at(w, RecyclerField.HELD), I64), size)
    w.store(held, _at(w, RecyclerField.HELD))
    return held


def _lock(w: Writer, otherwise: str) -> None:
    w.leave_if(w.binary("xor", w.swap_if(_at(w, RecyclerField.BUSY), 0, 1), True), otherwise)


def _unlock(w: Writer) -> None:
    w.release(literal(0), _at(w, RecyclerField.BUSY))


def _take(w: Writer) -> None:
    _lock(w, "fresh")
    with w.counting(0, _MOST_BLOCKS) as k:
        block, size = _place(w, k)
        found = w.binary("icmp eq", w.load(size, I64), w.intrinsic("smax", _SIZE, literal(1)))
        with w.when(found):
            w.store(literal(0), size)
            _hold(w, "sub", _SIZE)
            taken = w.load(block, PTR)
            _unlock(w)
            w.return_early(taken)
    _unlock(w)
    w.label("fresh")
    w.line(f"ret {w.call(w.load(_at(w, RecyclerField.DEFAULT_MALLOC), PTR), PTR, _CONTEXT, _SIZE)}")


def _keep(w: Writer) -> None:
    free, new = w.load(_at(w, RecyclerField.DEFAULT_FREE), PTR), Value("%block", PTR)
    w.leave_if(
        w.binary("icmp ugt", w.binary("sub", _SIZE, SMALLEST), _MOST_BYTES - SMALLEST), "unfit"
    )
    _lock(w, "unfit")
    _hold(w, "add", _SIZE)
    # Places are emptied in turn, until there is room.
    w.label("evict")
    k = w.load(_at(w, RecyclerField.OLDEST), I64)
    w.store(w.binary("and", w.binary("add", k, 1), _MOST_BLOCKS - 1), _at(w, RecyclerField.OLDEST))
    block, size = _place(w, k)
    old = w.load(size, I64)
    with w.when(w.binary("icmp ne", old, 0)):
        w.call(free, "void", _CONTEXT, w.load(block, PTR), old)
    w.store(literal(0), size)
    w.leave_if(w.binary("icmp sgt", _hold(w, "sub", old), _MOST_BYTES), "evict")
    w.store(new, block)
    w.store(_SIZE, size)
    _unlock(w)
    w.line("ret void\nunfit:")
    w.call(free, "void", _CONTEXT, new, _SIZE)
    w.line("ret void")


def _new_array(w: Writer) -> None:
    """`PyArray_NewFromDescr`, with this allocator in place for the moment."""
    set_handler, new_array = (
        w.load(_at(w, k), PTR) for k in (RecyclerField.SET_HANDLER, RecyclerField.NEW_ARRAY)
    )
    previous = w.call(set_handler, PTR, w.load(_at(w, RecyclerField.HANDLER), PTR))
    with w.when(w.binary("icmp eq", previous, NULL)):
        w.return_early(NULL)
    array = w.call(new_array, PTR, *_NEW_ARRAY_ARGUMENTS)
    error = [w.slot(PTR) for _ in range(3)]
    w.call("PyErr_Fetch", "void", *error)
    w.call("Py_DecRef", "void", w.call(set_handler, PTR, previous))
    w.call("Py_DecRef", "void", previous)
    w.call("PyErr_Restore", "void", *[w.load(slot, PTR) for slot in error])
    w.line(f"ret {array}")
