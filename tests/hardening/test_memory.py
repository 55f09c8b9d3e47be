"""Calls leak nothing, and recycled memory never shows."""

import collections
import contextlib
import gc
import itertools
import pickle
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from tests.hardening.process import run

gather = sg.trace(
    lambda u, at, c: (c * u[at], np.sum(u), c > 0, at[0]), u="n", at=sg.array("at", "m", int)
)


def failing_box(u):
    raise KeyError("no")


box = sg.custom("(n)->(n)", failing_box, finite_difference=True)


@pytest.mark.parametrize(
    ("f", "args", "calls"),
    [
        (gather, (np.ones(3), np.array([2, 0]), 1.5), 1_000_000),
        (gather, ([1.0, 2.0, 3.0], np.array([2], np.int8), 1), 5_000),
        (gather, (np.ones(3), np.array([3, 0]), 1.5), 50_000),
        (gather, (np.ones((3, 1)), np.array([2, 0]), 1.5), 5_000),
        (gather, (np.ones(3), np.ones(2), "text"), 5_000),
        (box, (np.ones(3),), 5_000),
    ],
    ids=["direct", "converted", "index", "rank", "type", "box"],
)
def test_calls_leave_no_objects_or_references_behind(f, args, calls):
    def counts_after(times):
        for _ in itertools.repeat(None, times):
            with contextlib.suppress(sg.Error, KeyError):
                f(*args)
        gc.collect()
        shared = [None, True, False, NotImplemented, np.ndarray, np.dtype(int)]
        # A box's results come from `np.empty`, which in some versions adds a reference to this.
        shared += [np.dtype(float)] * (f is not box)
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, [*args, *shared])])

    before = counts_after(100)
    assert np.abs(counts_after(calls) - before).max() < 500


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_kept_between_calls_is_capped():
    run("""
        def megabytes():
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE") >> 20

        f = sg.trace(lambda u, k: np.cumsum(u)[::-1] * u[k], u="n", k=sg.array("k", (), int))
        # The C library gives blocks above 32 MiB straight back, so they show what is kept.
        data = np.ones(4_400_000)
        f(data[:10], 0)
        before = megabytes()
        for k in range(24):
            try:
                f(data[: 4_300_000 + k], -k if k % 4 else 10**9)
            except IndexError:
                pass
        assert megabytes() - before < 256 + 33 + 40
    """)


def test_large_results_are_independent_and_ordinary():
    f, u = sg.trace(lambda u, c: np.sqrt(c * u), u="n"), np.ones(200_000)
    alive = collections.deque(maxlen=3)
    for c in range(10):
        alive.append((c, f(u, c**2)[1:]))
        assert all((view == own).all() for own, view in alive)
    result = f(u, 4)
    del f
    gc.collect()
    assert result.flags.owndata and result.flags.writeable and result.base is None
    assert_array_equal(pickle.loads(pickle.dumps(result)), 2)
    result.resize(500_000, refcheck=False)
    assert (result[:200_000] == 2).all() and not result[200_000:].any()
    result.resize(3, refcheck=False)
    assert_array_equal(result, [2, 2, 2])


def test_nothing_of_an_earlier_call_shows_in_the_next():
    f = sg.trace(lambda u, at: np.sum(np.cumsum(u)[at] ** 2), u="n", at=sg.array("at", "m", int))
    n = 100_000
    assert np.isnan(f.grad()(np.full(n, np.nan), np.arange(n))).all()
    assert_allclose(f.grad()(np.ones(n), [1]), 4 * (np.arange(n) < 2))


def test_arguments_and_bound_data_are_not_kept():
    data = np.ones(200_000)
    bound = sg.trace(lambda w, u: w * u, u="n").bind(u=data)
    references = [weakref.ref(item) for item in (data, bound, bound(2.0))]
    del data, bound
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
