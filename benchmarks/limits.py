"""Code that does not end, and calls that are repeated: `python -m benchmarks.limits [names]`.

Each case has a process of its own. It prints the processor time, the memory gained, and how it
ended. An endless one gets Ctrl-C after `--patience` seconds of processor time. Unix only.
"""

import argparse
import multiprocessing
import resource
import signal
import time

import numpy as np
import psutil
from scipy import integrate, optimize

import symgrad as sg
from tests.hardening import test_reading as endless


def recursion(x):
    return x if x < 0 else recursion(x / 2 + 1)


def newton(a):
    y = 0.3
    while abs(y * y + a) > 1e-12:
        y -= (y * y + a) / (2 * y)
    return y


def repeated(f, calls, warm):
    def run():
        slope, sizes = sg.grad(f), []
        for own in range(warm), range(warm, warm + calls):
            for k in own:
                slope(np.full(3, k + 1.5), float(k))
            sizes.append(psutil.Process().memory_info().rss)
        return f"{calls:,} more calls added {(sizes[1] - sizes[0]) >> 10} KiB"

    return run


def once(f):
    return lambda: sg.grad(f)(1.5)


CASES = {
    "calls": repeated(lambda x, _: np.sum(x**3), 10**6, 1000),
    "failing_guards": repeated(lambda x, k: x[0] ** 3 * float(str(k)), 2000, 1200),
    **{f.__name__: once(f) for f in (endless.no_exit, endless.huge, endless.cycling)},
    **{f.__name__: once(f) for f in (endless.growing, endless.counting, endless.branching)},
    **{f.__name__: once(f) for f in (endless.climbing, recursion, newton)},
    "fsolve": once(lambda a: optimize.fsolve(lambda y: y * y + a, [1.0])[0]),
    "minimize": once(lambda a: optimize.minimize(lambda y: a * y[0], [1.0]).x[0]),
    "quad": once(lambda a: integrate.quad(lambda t: a / t, 0, 1)[0]),
    "solve_ivp": once(lambda a: integrate.solve_ivp(lambda t, y: a * y**2, (0, 9), [1.0]).y[0, -1]),
}


def measure(name, patience):
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, patience)
    start, size = time.process_time(), psutil.Process().memory_info().rss >> 10
    try:
        outcome = CASES[name]()
    except BaseException as error:
        outcome = f"{type(error).__name__}: {error}"
    gained = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - size >> 10
    print(f"{name}: {time.process_time() - start:.1f} s, {gained} MiB. {outcome}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--patience", type=float, default=300)
    options = parser.parse_args()
    for name in options.names:
        child = multiprocessing.get_context("fork").Process(
            target=measure, args=(name, options.patience)
        )
        child.start()
        child.join()
