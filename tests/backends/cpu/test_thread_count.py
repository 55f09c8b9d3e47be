"""A process takes no more threads than it was given."""

import os
import sys

import pytest

from symgrad.backends.cpu import thread_count
from symgrad.base import cgroups
from tests.hardening.process import run


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 8),
        ({"OMP": "1"}, 1),
        ({"NUMBA": " 3 "}, 3),
        ({"OMP": "4,2", "NUMBA": "6"}, 4),
        ({"OMP": "100"}, 8),
        ({"OMP": "", "NUMBA": "0"}, 8),
        ({"OMP": "many", "NUMBA": "-1"}, 8),
        ({"SYMGRAD": "12", "OMP": "1"}, 12),
    ],
)
def test_the_default_follows_the_environment(settings, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cgroups, "core_limits", list)
    for owner in ("SYMGRAD", "OMP", "NUMBA"):
        monkeypatch.delenv(f"{owner}_NUM_THREADS", raising=False)
    for owner, setting in settings.items():
        monkeypatch.setenv(f"{owner}_NUM_THREADS", setting)
    assert thread_count._default() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_threads_start_only_as_the_environment_and_threadpoolctl_allow():
    script = """
        from threadpoolctl import threadpool_info, threadpool_limits
        os.sched_getaffinity, sg.base.cgroups.core_limits = lambda _: range(8), list
        f, before = sg.trace(lambda u: np.sin(u), u="n"), len(os.listdir("/proc/self/task"))

        def report():
            f(np.ones(10**6))
            [ours] = [pool for pool in threadpool_info() if pool["user_api"] == "symgrad"]
            print(ours["num_threads"], 1 + len(os.listdir("/proc/self/task")) - before)

        with threadpool_limits(1):
            report()
        report()
        with threadpool_limits(3, user_api="symgrad"):
            report()
        sg.set_num_threads(5)
        report()
    """
    printed = run(script, OMP_NUM_THREADS="2", SYMGRAD_NUM_THREADS="", NUMBA_NUM_THREADS="8")
    assert printed.splitlines() == ["1 1", "2 2", "3 3", "5 5"]
