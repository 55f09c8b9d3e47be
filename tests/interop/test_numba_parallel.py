"""A kernel's error in a parallel loop reaches whoever started that loop, and nobody else."""

import pytest

from tests.hardening.process import run

# In processes of their own, since Numba's threads would spoil later tests that fork.
PRELUDE = """
        import numba, pytest
        from concurrent.futures import ThreadPoolExecutor
        from sympy.utilities.lambdify import implemented_function
        is_big = sg.trace(lambda a, i: a[i] > 0, a="n", i=sg.array("i", (), int)).kernel
        a, good = np.ones(3), np.zeros(100, int)

        @numba.njit(parallel=True, nogil=True)
        def count(a, where, after):
            n = 0
            for q in numba.prange(len(where)):
                n += is_big(a, where[q])
            after[0] += 1
            return n

        def bad(*places):
            return np.where(np.isin(np.arange(100), places), 9, 0)
"""


def test_every_kind_of_error_comes_out_of_every_kind_of_loop():
    script = """
        after = np.zeros(1)
        for places in [0], [70], [99], range(100):
            with pytest.raises(IndexError, match="out of range for a"):
                count(a, bad(*places), after)
        assert after == 0 and count(a, good, after) == 100

        def positive(u):
            if u < 0:
                raise KeyError("negative")
            return 2 * u

        x = sp.Symbol("x")
        scalar = sg.function([x], implemented_function("positive", positive)(x)).kernel
        box = sg.custom("()->()", positive, finite_difference=True).kernel
        helper = numba.njit(lambda u, v: scalar(u) + box(v))

        @numba.njit(parallel=True)
        def largest(u, v):
            m = 0.0
            for q in numba.prange(len(u)):
                m = max(m, helper(u[q], v[q]))
            return m

        for u, v in (1 - bad(70), good), (good, 1 - bad(70)):
            with pytest.raises(KeyError, match="negative"):
                largest(u, v)
        assert largest(good + 1, bad(70)) == 20

        pointer = numba.types.FunctionType(numba.f8(numba.f8))

        @numba.njit((pointer, numba.f8[::1]), parallel=True)
        def total(f, u):
            s = 0.0
            for q in numba.prange(len(u)):
                s += f(u[q])
            return s

        with pytest.raises(KeyError, match="negative"):
            total(scalar, 1.0 - bad(70))

        each = numba.vectorize(["f8(f8)"], target="parallel")(lambda u: scalar(u))
        with pytest.raises(KeyError, match="negative"):
            each(1.0 - bad(70))
        assert (each(good + 1.0) == 2).all()
    """
    run(PRELUDE + script, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="3")


def test_loops_that_run_at_once_keep_their_errors_apart():
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    script = """
        def work(places):
            for _ in range(200):
                if places:
                    with pytest.raises(IndexError):
                        count(a, bad(*places), np.zeros(1))
                else:
                    assert count(a, good, np.zeros(1)) == 100

        work([])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [[], [0], [70], [0, 50, 99]]))
    """
    run(PRELUDE + script, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS="3")


def test_a_loop_that_was_compiled_before_any_kernel_loses_no_error():
    script = """
        import numba, pytest, time

        @numba.njit((numba.types.FunctionType(numba.f8(numba.i8)), numba.i8[::1]), parallel=True)
        def total(f, where):
            s = 0.0
            for q in numba.prange(len(where)):
                s += f(where[q])
            return s

        entry = sg.trace(lambda a, i: a[i], a=3, i=sg.array("i", (), int)).bind(a=np.ones(3)).kernel
        with pytest.raises(IndexError, match="out of range"):
            total(entry, np.array([0] * 70 + [9] * 30))
            time.sleep(0.01)
        assert total(entry, np.zeros(100, int)) == 100
    """
    run(script, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="3")
