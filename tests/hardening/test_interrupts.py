"""Ctrl-C stops any long call. Each of these would take hours, so no test needs a stopwatch."""

import signal

import pytest

from tests.hardening.process import run

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")

PRELUDE = """
        import faulthandler, pytest, time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        pairs = sg.trace(lambda a: np.sum(np.exp(-((a[:, None] - a) ** 2))), a="n").grad()
        n = sg.array("n", (), int)

        def stop(f, arguments, size, threads=(1, 3)):
            before, large = f(*arguments(3)), arguments(size)
            faulthandler.dump_traceback_later(60, exit=True)
            for count in threads:
                sg.set_num_threads(count)
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, 0.02)
                    f(*large)
            faulthandler.cancel_dump_traceback_later()
            assert np.array_equal(f(*arguments(3)), before)

        ones = lambda *ks: lambda size: [np.ones(k * size) for k in ks]
"""


def test_loops_of_any_shape_stop():
    run(
        PRELUDE
        + """
        stop(pairs, ones(1), 10**7)
        windows = sg.trace(lambda a, b: np.sum(np.convolve(a, b, "valid") ** 2), a="n", b="m")
        stop(windows.grad("b"), ones(2, 1), 10**7, [3])
        rows = sg.trace(lambda a, n: np.sum(a[:, None] * sg.arange(n), axis=1), a="m", n=n)
        stop(rows, lambda size: (np.ones(2), size), 10**14)
        step = lambda a, _: (np.sum(np.sin(a[:, None] - a), axis=0), None)
        stop(sg.trace(lambda a: sg.scan(step, a, length=2)[0], a="n"), ones(1), 10**7, [3])

        # The caller's own chunks are empty, so it may be waiting for a worker.
        def uneven(a, n):
            j = sg.arange(n)
            return np.sum(np.where(j < a[:, None], np.sin(j), 0), axis=1)

        f = sg.trace(uneven, a=sg.array("a", "m", int), n=n)
        stop(f, lambda size: (np.repeat([0, size, 0], 32), size), 10**14, [3, 3])
        """
    )


def test_calls_of_other_code_stop_and_so_do_calls_from_numba():
    run(
        PRELUDE
        + """
        import numba
        from sympy.utilities.lambdify import implemented_function

        @numba.njit
        def slow(u):
            for _ in range(10**6):
                u = np.cos(u)
            return u

        stop(sg.custom("()->()", slow, finite_difference=True), ones(1), 10**6, [1])
        stop(pairs.kernel, ones(1), 10**7)

        x = sp.Symbol("x")
        inverse = sg.function([x], implemented_function("inverse", lambda u: 1 / float(u))(x))
        f = sg.trace(lambda a: np.sum(inverse(a[:, None] * a)), a="n")
        stop(f, ones(1), 10**6, [1])
        with pytest.raises(ZeroDivisionError):
            f(np.zeros(10**6))
        """
    )


def test_a_handler_that_returns_changes_nothing():
    run("""
        f = sg.trace(lambda a: np.sum(np.exp(-((a[:, None] - a) ** 2))), a="n").grad()
        # Long enough for chunks of several steps, which all add to the same copies of the result.
        a, seen = np.linspace(0, 9, 20_000), []
        expected, gaps = f(a), a[::500, None] - a
        assert np.allclose(expected[::500], np.sum(-4 * gaps * np.exp(-(gaps**2)), axis=1))
        sg.set_num_threads(3)
        signal.signal(signal.SIGALRM, lambda *_: seen.append(f(a[:999]).sum()))
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        found = f(a)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert seen and np.array_equal(found, expected)
    """)


def test_a_call_on_another_thread_never_asks_for_the_gil():
    run("""
        import ctypes
        from symgrad.compile import kernel_for

        n = sg.array("n", (), int)
        total = sg.function([n], np.sum(np.sin(sg.arange(n))))
        loop = sg.function([n], sg.scan(lambda c, _: (np.cos(c), None), 1.0, length=n)[0])
        sleep = ctypes.PyDLL(None).usleep
        sys.setswitchinterval(1000)
        for f, size in (total, 3 * 10**8), (loop, 2 * 10**7):
            kernel, result = kernel_for(f._definition.program, np.dtype(float)), np.zeros(1)
            body = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(kernel.body)
            words, expected = np.array([result.ctypes.data, size]), f(size)
            threading.Thread(target=body, args=(words.ctypes.data, kernel.context)).start()
            # That thread is now in the kernel, and this one holds the GIL until it has a result.
            for _ in range(6000):
                if result.item() != expected:
                    sleep(10_000)
            assert result.item() == expected
    """)
