"""Python that does not end is refused or can be stopped, and calls leave nothing behind."""

import functools
import gc
import itertools
import signal
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.base import limits
from symgrad.frontend.python import driver


def no_exit(x):
    while True:
        x = x / 2 + 1


def cycling(x):
    k = 0
    while k >= 0:
        k = k % 5 + 1
    return x


def growing(x):
    seen = {}
    while x > 0:
        seen[str(len(seen))] = x = x / 2 + 1
    return x


def counting(x):
    for _ in itertools.count():
        if (x := x / 2 + 1) < 0:
            return x


def huge(x):
    seen = {}
    for k in range(10**8):
        seen[k % 7] = x = x + 1
    return x


def branching(x, n=40):
    return x if n < 2 else branching(x, n - 1) + branching(x, n - 2)


def climbing(x):
    k = 0
    while k >= 0:
        k += 1
    return x


def logging(x):
    y, steps, log = np.array([x, 1.0]), 0, {}
    while np.sum(y**2) > 1e-9:
        y = -y[::-1]
        steps = steps + 1
        log[str(len(log))] = y
    return y[0]


@pytest.mark.parametrize("f", [cycling, growing, counting, logging])
def test_a_loop_that_comes_back_to_a_state_is_refused_early(f, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    with pytest.raises(sg.UnsupportedError, match=r"test_reading.py:\d+: this loop never ends"):
        sg.grad(f)(1.5)


def by_an_alias(x):
    same = log = []
    while len(same) < 200:
        log.append(0)
    return x * len(log)


def by_a_closure(x):
    k, is_done = 0, lambda: k == 200
    while not is_done():
        k += 1
    return x * k


def by_a_view(x):
    counts = np.zeros(2)
    first = counts[:1]
    while first[0] < 200:
        counts += 1
    return x * counts[1]


def by_an_iterator(x):
    items = iter([1] * 199 + [0])
    while next(items):
        pass
    return x * 200


def by_an_error(x):
    log = [0] * 200
    rest = []
    try:
        while True:
            rest.append(log.pop())
    except IndexError:
        return x * len(rest)


def by_the_count(x):
    for k in itertools.count():
        if k == 200:
            return x * k


def counter():
    class Unread:
        k = 0

    k = 0

    def count(x):
        nonlocal k
        while k < 300:
            k += 1
        while Unread.k < 500:
            Unread.k += 1
        return x * (Unread.k - k)

    return count


def by_a_cell(x):
    return counter()(x)


def by_a_list_outside(x, waiting=[]):  # noqa: B006
    waiting.extend([0] * 200)
    while waiting:
        waiting.pop()
    return x * 200


@pytest.mark.parametrize(
    "f",
    [
        by_an_alias,
        by_a_closure,
        by_a_view,
        by_an_iterator,
        by_an_error,
        by_the_count,
        by_a_cell,
        by_a_list_outside,
    ],
)
def test_a_loop_whose_progress_is_out_of_sight_is_followed_to_its_end(f):
    assert sg.grad(f)(1.5) == 200


@pytest.mark.parametrize("f", [climbing, branching])
def test_what_is_followed_step_by_step_ends_at_a_limit(f, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100)
    with pytest.raises(sg.UnsupportedError, match=r"test_reading.py:\d+: .* more than 100 steps"):
        sg.grad(f)(1.5)


@pytest.mark.parametrize(("f", "text"), [(no_exit, "nothing ends"), (huge, "1,000,000 steps")])
def test_what_cannot_end_in_time_is_refused_at_once(f, text):
    with pytest.raises(sg.UnsupportedError, match=rf"test_reading.py:\d+: .*{text}"):
        sg.jit(f)(1.5)


@pytest.mark.parametrize("f", [no_exit, huge, cycling])
def test_an_endless_side_that_is_not_taken_does_no_harm(f):
    assert sg.grad(lambda x: f(x) if x < 0 else x * x)(1.5) == 3


def test_too_large_a_graph_is_refused_without_running_the_function(monkeypatch):
    def endless(x):
        for _ in itertools.count():
            x = np.sin(x)

    monkeypatch.setattr(limits, "MOST_NODES", 100)
    with pytest.raises(sg.UnsupportedError, match="more than 100 operations"):
        sg.grad(endless)(1.5)


def test_endless_recursion_has_a_short_traceback(monkeypatch):
    def endless(x):
        return endless(x + 1)

    monkeypatch.setattr(driver, "_DEEPEST", 50)
    limit = sys.getrecursionlimit()
    with pytest.raises(RecursionError, match=r"test_reading.py:\d+: .* too deep") as caught:
        sg.grad(endless)(1.5)
    assert isinstance(caught.value, sg.Error) and len(caught.traceback) < 20
    assert sys.getrecursionlimit() == limit


def test_recursion_as_deep_as_python_allows_is_read():
    def nested(x, n):
        return nested(x, n - 1) if n else x * x

    assert sg.grad(nested)(1.5, 800) == 3


def test_ctrl_c_leaves_nothing_symbolic_outside():
    history = []

    def recorded(x, is_stopped):
        history.append(x * x)
        try:
            is_stopped and signal.raise_signal(signal.SIGINT)
        except Exception:
            return 0.0
        return x * x

    slope, usual = sg.grad(recorded), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            slope(3.0, True)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert slope(2.0, False) == 4 and history == [4.0]


def test_a_view_of_a_dict_is_not_frozen():
    view = types.MappingProxyType(options := {"scale": 2.0})
    slope = sg.grad(lambda x: view["scale"] * x)
    assert slope(1.0) == 2
    options["scale"] = 3.0
    assert slope(1.0) == 3


def test_guards_that_fail_at_every_call_keep_nothing():
    slope = sg.grad(lambda x, label: x * float(label) if [0] * int(x) else x)

    def objects_after(calls):
        for k in calls:
            assert_allclose(slope(k % 10 + 1.5, str(k)), k)
        modules = [x for name, x in sys.modules.items() if name.startswith("symgrad.graph")]
        for own in [x for module in modules for x in vars(module).values()]:
            if type(own) is functools._lru_cache_wrapper and own.cache_info().maxsize:
                own.cache_clear()  # These fill up for a while, and then stay as they are.
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(1, 50))
    assert objects_after(range(50, 100)) - before < 50
