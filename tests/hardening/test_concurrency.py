"""Threads, forks, Ctrl-C and exit leave the library usable."""

import os
import signal

import pytest

from tests.hardening.process import run


def test_threads_may_trace_compile_and_call_at_once():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        sg.set_num_threads(3)
        u, data = sg.array("u", "n"), np.linspace(0, 1, 300_000)
        start = threading.Barrier(8)

        def work(k):
            start.wait()
            chain = u
            for step in range(100):
                chain = np.cos(chain) + step
            c = 2 + k % 3
            f = sg.function([u], np.sum(np.sin(c * u))).value_and_grad()
            for _ in range(10):
                value, slope = f(data)
                assert np.isclose(value, np.sin(c * data).sum())
                assert np.allclose(slope, c * np.cos(c * data))
            return chain._node

        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(work, range(8)))) == 1
        assert gc.isenabled()
    """)


def test_threads_may_work_out_exact_constants_at_once():
    run("""
        import mpmath, scipy.special
        from concurrent.futures import ThreadPoolExecutor
        x, points = sp.Symbol("x"), range(1, 150)
        formulas = [x * sp.zeta(2 + sp.Rational(k, 151)) for k in points]
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            arrays = list(pool.map(sg.asarray, formulas))
        assert mpmath.mp.prec == 53
        expected = scipy.special.zeta(2 + np.array(points) / 151)
        np.testing.assert_allclose(sg.function([x], arrays)(1.0), expected, 1e-14)
    """)


def test_threads_never_get_each_others_large_results():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        f, data = sg.trace(lambda u, c: c * u, u="n"), np.ones(40_000)
        start = threading.Barrier(4)

        def work(k):
            start.wait()
            for _ in range(2000):
                results = [f(data, k + 0.25 * j) for j in range(3)]
                assert [result[-1] for result in results] == [k, k + 0.25, k + 0.5]

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        # Python turns the GIL back on for an extension that cannot do without it.
        assert "free-threading" not in sys.version or not sys._is_gil_enabled()
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_works_after_use_and_while_other_threads_work():
    run("""
        sg.set_num_threads(3)
        f = sg.trace(lambda u: np.sum(np.sin(u)), u="n").value_and_grad()
        data = np.linspace(0, 1, 10**6)
        expected, done = f(data)[0], threading.Event()

        def child(k):
            if not (pid := os.fork()):
                signal.alarm(200)
                good = f(data)[0] == expected and sg.trace(lambda x: x * k).grad()(1.0) == k
                os._exit(0 if good and gc.isenabled() else 1)
            assert os.waitpid(pid, 0)[1] == 0

        def calling():
            while not done.is_set():
                assert f(data)[0] == expected

        def compiling():
            k = 0
            while not done.is_set():
                k += 1
                assert sg.trace(lambda x: x + k)(1.0) == 1 + k

        def interning():
            while not done.is_set():
                sum(np.sin(sg.array("x") * k) for k in range(100))

        child(2)
        for busy in (calling, compiling, interning):
            done.clear()
            thread = threading.Thread(target=busy, daemon=True)
            thread.start()
            for k in range(3, 9):
                child(k)
            done.set()
            thread.join()
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_works_while_numba_compiles():
    run("""
        import logging, numba, time
        signal.alarm(100)
        from numba.core.compiler_lock import global_compiler_lock
        inside = threading.Event()

        def compiling():
            with global_compiler_lock:
                inside.set()
                time.sleep(0.1)  # Now the fork waits, and must not hold the lock of `logging`.
                logging.getLogger("compiling")
                numba.njit(lambda x: x + 1)(1.0)

        threading.Thread(target=compiling).start()
        inside.wait()
        if not (pid := os.fork()):
            signal.alarm(100)
            box = sg.custom("()->()", numba.njit(lambda x: 3 * x), finite_difference=True)
            os._exit(0 if sg.trace(lambda x: box(x) + 1)(2.0) == 7 else 1)
        assert os.waitpid(pid, 0)[1] == 0
    """)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_ctrl_c_stops_calls_and_compilations_and_the_next_call_works():
    run("""
        import time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sg.set_num_threads(3)

        def stopped(call, after=0.05):
            try:
                signal.setitimer(signal.ITIMER_REAL, after)
                call()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                return True

        n = sg.array("n", (), int)
        total = sg.function([n], np.sum(np.sin(sg.arange(n))))
        loop = sg.function([n], sg.scan(lambda c, _: (np.cos(c), None), 1.0, length=n)[0])
        box = sg.custom("()->()", lambda t: time.sleep(t / 10**9) or t, finite_difference=True)
        for f in (total, loop, box):
            before = f(10**6)
            assert stopped(lambda: f(10**13))
            assert f(10**6) == before

        # Python reports and drops an interrupt that lands in a finaliser.
        sys.unraisablehook = lambda e: e.exc_type is KeyboardInterrupt or sys.__unraisablehook__(e)
        for k, after in enumerate([0.002, 0.005, 0.01, 0.02, 0.04], 2):
            f = sg.trace(lambda u: np.sum(np.exp(k * u) * u), u="n")
            stopped(lambda: f.grad()([0.0]), after)
            assert f.grad()([0.0]) == [1]
    """)


def test_python_may_exit_while_threads_are_in_a_call():
    script = """
        sg.set_num_threads(4)
        f = sg.trace(lambda u: np.sum(np.sin(u)), u="n").value_and_grad()
        data = np.ones(10**6)
        kept = f(data)

        def calling():
            while True:
                f(data)

        threading.Thread(target=calling, daemon=True).start()
        print(kept[1].size)
    """
    assert run(script) == "1000000\n"


def test_bits_are_the_same_at_any_thread_count():
    run("""
        def loss(w, X, at):
            scores = np.tanh(X @ w)
            return np.sum(scores[at] * scores) + np.max(scores) + np.sum(X.sum(axis=0) ** 2)

        f = sg.trace(loss, w="d", X=("n", "d"), at=sg.array("at", "n", int))
        f = f.value_and_grad(("w", "X"))
        rng, n = np.random.default_rng(0), 200_003
        w, X, at = rng.normal(size=5), rng.normal(size=(n, 5)), rng.integers(0, n, n)
        for dtype in (np.float64, np.float32):
            found = set()
            for threads in (1, 2, 3, 7):
                sg.set_num_threads(threads)
                value, (dw, dX) = f(w.astype(dtype), X.astype(dtype), at)
                found.add((value, dw.tobytes(), dX.tobytes()))
            assert len(found) == 1
    """)


def test_bad_thread_counts_are_named():
    run("""
        import pytest
        f = sg.trace(lambda u: np.sum(np.sin(u)), u="n")
        for bad in ("0", "-2", "many", "1.5", "2,2"):
            os.environ["SYMGRAD_NUM_THREADS"] = bad
            with pytest.raises(sg.InputError, match=f"SYMGRAD_NUM_THREADS .* got '{bad}'"):
                f([0])
        os.environ["SYMGRAD_NUM_THREADS"] = " 1000000 "
        assert f(np.zeros(10**6)) == 0
        for bad in (0, -1, 2.0, "2", None):
            with pytest.raises(sg.InputError, match="set_num_threads"):
                sg.set_num_threads(bad)
    """)
