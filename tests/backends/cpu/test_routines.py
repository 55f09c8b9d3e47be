import ctypes
import gc
import threading
import traceback
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.cpu import state, threads
from symgrad.backends.cpu.llvm.watch import WatchField
from symgrad.backends.cpu.routines import EntryPoint
from symgrad.functions.external import failure
from symgrad.routines.cholesky import Cholesky
from symgrad.routines.determinant import Determinant, Slogdet
from symgrad.routines.lu import Factorise
from symgrad.routines.solve import Solve

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.POINTER(ctypes.c_int64)] * 2)


class Scale(g.Routine):
    """A vector times a scalar."""

    name = "scale"

    def __init__(self, error=None, point=None):
        self.error, self.point, self.seen = error, point, []

    def result_types(self, shapes):
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch, operands):
        self.seen.append(operands)
        if self.error:
            raise self.error()
        return [operands[0] * operands[1][..., None]]

    def pullback(self, operands, results, cotangents, wanted):
        return [None, None]

    def native(self, precision):
        if self.point is not None:
            return SimpleNamespace(address=ctypes.cast(self.point, ctypes.c_void_p).value)


@SIGNATURE
def scale_point(arrays, dims):
    x, factor, out = (ctypes.cast(arrays[k], ctypes.POINTER(ctypes.c_double)) for k in range(3))
    for k in range(dims[1]):
        out[k] = x[k] * factor[0]
    return int(factor[0] < 0)


def run(routine, x, factor):
    """Rows of `x` along the second axis of the batch, and factors along the first."""
    site = g.Site(routine, 2, ((1,), (0,)))
    entry = EntryPoint(site, [(g.REAL, 2), (g.REAL, 1), (g.REAL, 3)], x.dtype)
    out = np.zeros((len(factor), *x.shape), x.dtype)
    return enter(entry, out.shape[:2], [x, factor, out]), out


def enter(entry, batch, arrays):
    dims = [*batch, *(n for a in arrays for n in a.shape)]
    words = [(ctypes.c_int64 * len(v))(*v) for v in ([a.ctypes.data for a in arrays], dims)]
    threads.prepare()
    watch = (ctypes.c_int64 * len(WatchField))()
    watch[WatchField.STATE] = ctypes.addressof(state.shared())
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)(entry.address)(*words, watch)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
def test_operands_are_broadcast_over_the_batch(dtype, shape):
    x, factor = np.arange(np.prod(shape), dtype=dtype).reshape(shape), np.array([2, 5], dtype)
    status, out = run(Scale(), x, factor)
    assert status == 0
    np.testing.assert_array_equal(out, factor[:, None, None] * x)


def test_a_routine_never_sees_the_kernels_memory():
    routine, x = Scale(), np.ones((3, 4))
    run(routine, x, np.ones(2))
    assert not np.shares_memory(routine.seen[0][0], x)


@pytest.mark.parametrize(("last", "evaluations"), [(5.0, 0), (-5.0, 1)])
def test_the_interpreter_runs_only_where_the_native_form_gives_up(last, evaluations):
    routine = Scale(point=scale_point)
    x, factor = np.arange(12.0).reshape(3, 4), np.array([2, last])
    status, out = run(routine, x, factor)
    assert (status, len(routine.seen)) == (0, evaluations)
    np.testing.assert_array_equal(out, factor[:, None, None] * x)


@pytest.mark.parametrize("base", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_is_kept_for_its_thread_and_then_released(base):
    class Failure(base):
        def __bool__(self):
            return False

    assert run(Scale(Failure), np.ones((1, 1)), np.ones(1))[0] == 1
    elsewhere = []
    thread = threading.Thread(target=lambda: elsewhere.append(failure.is_pending()))
    thread.start()
    thread.join()
    assert elsewhere == [False]
    error = failure.take()
    assert type(error) is Failure
    assert traceback.extract_tb(error.__traceback__)[-1].name == "evaluate"
    reference = weakref.ref(error)
    del error
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [0, 1, 7])
def test_native_lapack_does_what_evaluate_does(dtype, n, monkeypatch, capfd):
    rng = np.random.default_rng(n)
    a, b, numbers = (rng.normal(size=shape).astype(dtype) for shape in [(3, n, n), (3, 2, n), 3])
    signs = np.array([1, -1, 1], dtype)[:, None, None]
    factors = Factorise().evaluate((3,), [a])
    for routine, operands in [
        (Factorise(), [a]),
        (Solve(False), [a, *factors, b]),
        (Solve(True), [a, *factors, b]),
        (Cholesky(), [signs * (a @ a.mT + np.eye(n, dtype=dtype))]),
        (Determinant(), [a, numbers]),
        (Slogdet(), [a, numbers, 2 * numbers]),
    ]:
        expected = routine.evaluate((3,), operands)
        found = [np.zeros_like(result) for result in expected]
        types = [[(g.data(x).dtype, x.ndim) for x in side] for side in (operands, found)]
        entry = EntryPoint(
            g.Site(routine, 1, ((0,),) * len(operands)), [*types[0], *types[1]], np.dtype(dtype)
        )
        with monkeypatch.context() as patch:
            patch.setattr(type(routine), "evaluate", None)
            assert enter(entry, (3,), [*operands, *found]) == 0
        read = np.tril if isinstance(routine, Cholesky) else np.asarray
        for ours, theirs in zip(found, expected):
            np.testing.assert_allclose(read(ours), read(theirs), rtol=1e-5)
    assert capfd.readouterr() == ("", "")
