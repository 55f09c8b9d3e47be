"""A routine's loops are written in Python, and mean the same in C."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.source.c import C
from symgrad.graph.routine import RoutineSource
from tests.exported import SANITIZED, run_all_in_c, run_python


def test_sorting_and_searching_agree_with_numpy_for_every_dtype_and_with_nan():
    def code(x, k, b):
        sides = ("left", "right")
        places = [np.searchsorted(np.sort(a), v, s) for a in (x, k) for v in (x, k) for s in sides]
        return (*places, *[np.argsort(a, kind="stable") for a in (x, k, b)])

    x = np.array([2.0, np.nan, -1.0, 2.0, np.inf, np.nan, 0.5])
    args = x, np.array([3, 2, 2, -1, 0, 3, 7]), x > 1
    arrays = [sg.array(name, "n", dtype=kind) for name, kind in zip("xkb", (float, int, bool))]
    f = sg.function(arrays, code(*arrays))
    [[in_c]] = run_all_in_c([(f, [args])], SANITIZED)
    for results in (in_c, run_python(f, *args)):
        assert_array_equal(results, code(*args))


@pytest.mark.parametrize(
    "body",
    [
        "x[0] = 1.0*(n/2)",
        "k = n % 2",
        "k = 0; k = x[0]",
        "k = 1; k /= 2",
        "x[0], x[1] = x[1], x[0] + 1.0",
        "for i in range(n, 0, -2): x[i] = 0.0",
        "y = np.empty(n)",
    ],
)
def test_what_could_mean_something_else_in_c_has_no_form_there(body):
    source = RoutineSource(f'def _f(n, x):\n    """Does it."""\n    {body}', [g.size("n")])
    assert C("f").routine(source, [g.REAL], 0) is None
