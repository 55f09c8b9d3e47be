import random
import sys
import threading
import time

import mpmath
import pytest
import sympy as sp

from symgrad.base.budget import checkpoint, within

x, y = sp.symbols("x y", real=True)


def endless():
    while True:
        with mpmath.workprec(500):
            sp.expand((x + y + random.random()) ** 8)


def test_endless_work_is_stopped_in_any_thread():
    outcomes, precision = [], mpmath.mp.prec

    def attempt():
        with pytest.raises(TimeoutError):
            within(0.05, endless)
        outcomes.append(within(60, lambda: 7))

    attempt()
    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    assert outcomes == [7, 7] and mpmath.mp.prec == precision


@pytest.mark.parametrize(
    ("current", "install"), [(sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile)]
)
def test_a_debugger_or_profiler_keeps_seeing_events(current, install):
    called, seen = set(), []

    def observer(frame, event, argument):
        called.add(frame.f_code.co_name)

    def work():
        seen.append(current())
        endless()

    def afterwards():
        seen.append(current())

    before = current()
    install(observer)
    try:
        with pytest.raises(TimeoutError):
            within(0.05, work)
        afterwards()
    finally:
        install(before)
    assert seen == [observer, observer] and {"work", "expand", "afterwards"} <= called


def test_nothing_is_raised_after_the_block_and_its_locks_are_free():
    lock, outcomes = threading.Lock(), set()

    def work(count):
        for _ in range(count):
            with lock:
                sp.expand((x + random.random()) ** 3)
        return "finished"

    for count in [0, 1, 2, 4, 8, 16, 10**9] * 3:
        try:
            outcomes.add(within(0.002, lambda count=count: work(count)))
        except TimeoutError:
            outcomes.add("stopped")
        assert not lock.locked() and work(5) == "finished"
    assert outcomes == {"finished", "stopped"}


def test_work_that_swallows_the_interruption_is_stopped_again():
    def stubborn():
        with pytest.raises(BaseException, match=r"^$"):
            endless()
        endless()

    with pytest.raises(TimeoutError):
        within(0.01, stubborn)


def test_work_outside_the_interpreter_is_stopped_at_a_checkpoint():
    def waiting():
        while True:
            time.sleep(0.01)
            checkpoint()

    with pytest.raises(TimeoutError):
        within(0.01, waiting)
    checkpoint()
