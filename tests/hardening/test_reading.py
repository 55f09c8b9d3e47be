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


@pytest.mark.parametrize("f", [cycling, growing, counting, branching])
def test_what_is_followed_step_by_step_ends_at_a_limit(f, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100)
    with pytest.raises(sg.UnsupportedError, match=r"test_reading.py:\d+: .* more than 100 steps"):
        sg.grad(f)(1.5)


@pytest.mark.parametrize(("f", "text"), [(no_exit, "nothing ends"), (huge, "1,000,000 steps")])
def test_what_cannot_end_in_time_is_refused_at_once(f, text):
    with pytest.raises(sg.UnsupportedError, match=rf"test_reading.py:\d+: .*{text}"):
        sg.jit(f)(1.5)


@pytest.mark.parametrize("f", [no_exit, huge])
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
