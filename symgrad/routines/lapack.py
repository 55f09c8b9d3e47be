"""Calls of SciPy's LAPACK: from Python, and generated from a description as a native form."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symgrad.native import capi
from symgrad.native.glue import pointer_to, python
from symgrad.native.point import PointFunction
from symgrad.native.writer import I8, I32, I64, LONG, NULL, PTR, TRUE, Value, literal

#: Up to this many elements in each array, a call takes a few milliseconds without threads.
_SERIAL = 512 * 512
_OPENBLAS = ["scipy_openblas_{}_num_threads", "scipy_openblas_{}_num_threads64_"]
_OPENBLAS += ["openblas_{}_num_threads"]
#: The spellings of LAPACK's integer. SciPy can be built with either width.
_INTEGERS = {"int": I32, "int32_t": I32, "long": LONG}
_INTEGERS |= dict.fromkeys(["int64_t", "PY_LONG_LONG", "long long"], I64)


class Lapack(NamedTuple):
    """A routine's native form. Arrays count operands, then results."""

    #: The name without its letter for the precision, or None if the copies are all there is to do.
    name: str | None
    #: Pairs of arrays, from and to, that are copied first.
    copies: tuple[tuple[int, int], ...]
    #: A letter, an array, or an array and an axis for that length. `info` follows unsaid.
    arguments: tuple[str | int | tuple[int, int], ...] = ()
    #: The array that is filled with NaN if `info` is not 0.
    spoiled: int | None = None

    def __call__(self, point: PointFunction) -> None:
        _write(self, point)


def from_scipy(name: str, like: np.ndarray) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


def _find(name: str) -> tuple[int, str | None]:
    """A function's address, and the type of its integers if its C signature tells that."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    info = re.search(r", ([\w ]+) \*\)$", (capi.name_of(capsule) or b"").decode())
    return capi.pointer_in(capsule), _INTEGERS.get(info[1]) if info else None


@functools.cache
def _thread_controls() -> list[int]:
    """The addresses of the getter and the setter of OpenBLAS's threads, if SciPy uses that."""
    from scipy.linalg import cython_lapack

    for name in _OPENBLAS:
        with contextlib.suppress(AttributeError, OSError):
            library = ctypes.CDLL(cython_lapack.__file__)
            return [capi.address_of(library[name.format(verb)]) for verb in ("get", "set")]
    return []


@contextlib.contextmanager
def _on_one_thread_if_small(point: PointFunction) -> Iterator[None]:
    """OpenBLAS's threads wait for each other many times in a call: on a busy machine, a time slice
    each. A caller that finds the count at 1 leaves it alone, so the last one restores it."""
    if not _thread_controls():
        yield
        return
    w, (get, put) = point.w, map(pointer_to, _thread_controls())
    largest = functools.reduce(
        functools.partial(w.intrinsic, "smax"), map(point.size, range(len(point.arrays)))
    )
    before = w.call(get, I32)
    is_changed = w.both(w.binary("icmp sle", largest, _SERIAL), w.binary("icmp sgt", before, 1))
    with w.when(is_changed):
        w.call(put, "void", literal(1, I32))
    yield
    with w.when(is_changed):
        w.call(put, "void", before)


def _write(form: Lapack, point: PointFunction) -> None:
    """The body of the function for one matrix."""
    w, shapes = point.w, point.shapes
    for source, target in form.copies:
        point.copy(source, target)
    if form.name is None:
        return
    address, integer = _find(("s" if point.dtypes[0] == np.float32 else "d") + form.name)
    if integer is None:
        return point.return_if(TRUE, 1)  # SciPy's Python wrappers know the width.
    # LAPACK prints a message about an empty matrix, and there is nothing to do for one.
    point.return_if(w.binary("icmp eq", point.size(0), 0), 0)

    # Where its integers have 32 bits, pivots pass through an array of their own.
    narrowed: dict[int, Value] = {}
    arguments, info = [], w.slot(integer)
    for argument in form.arguments:
        if isinstance(argument, str):
            place = w.slot_for(literal(ord(argument), I8))
        elif isinstance(argument, tuple):
            place = w.slot_for(w.cast("trunc", shapes[argument[0]][argument[1]], integer))
        elif point.dtypes[argument].kind == "i" and integer == I32:
            place = python(w, "PyMem_RawCalloc", PTR, shapes[argument][0], literal(4))
            point.return_if(w.binary("icmp eq", place, NULL), 1)
            narrowed[argument] = place
        else:
            place = point.arrays[argument]
        arguments.append(place)

    first_result = min(target for _, target in form.copies)
    for k, narrow in narrowed.items():
        if k < first_result:
            with w.counting(0, shapes[k][0]) as i:
                pivot = w.cast("trunc", w.word(point.arrays[k], i, I64), I32)
                w.store(pivot, w.offset(narrow, I32, i))
    with _on_one_thread_if_small(point):
        w.call(pointer_to(address), "void", *arguments, info)
    for k, narrow in narrowed.items():
        if k >= first_result:
            with w.counting(0, shapes[k][0]) as i:
                pivot = w.cast("sext", w.load(w.offset(narrow, I32, i), I32), I64)
                w.store(pivot, w.offset(point.arrays[k], I64, i))
        python(w, "PyMem_RawFree", "void", narrow)
    if form.spoiled is not None:
        with w.when(w.binary("icmp ne", w.load(info, integer), 0)):
            point.fill(form.spoiled, -1)  # all bits set is a NaN
