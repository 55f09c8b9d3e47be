"""Long sums are about as accurate as NumPy's pairwise ones."""

import math

import numpy as np
import pytest

import symgrad as sg

whole = sg.trace(lambda u: np.sum(u), u="n")
along = [
    sg.trace(lambda M: M.sum(axis=0), M=("m", "n")),
    sg.trace(lambda M: M.sum(1), M=("m", "n")),
]
broadcast = sg.trace(lambda a, b: a + b).vjp("a")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_constant", [True, False])
def test_ten_million_terms_are_within_ten_times_numpys_error(dtype, is_constant):
    # Repeating a stretch makes the exact sum cheap.
    stretch = np.full(10**5, 0.1) if is_constant else np.random.default_rng(0).random(10**5)
    stretch = stretch.astype(dtype)
    u, exact = np.tile(stretch, 100), 100 * math.fsum(stretch.tolist())

    def check(ours, numpys, exact):
        error = lambda total: np.abs(np.asarray(total, float) - exact).max() / exact
        assert error(ours) <= 10 * max(error(numpys), np.finfo(dtype).eps)

    check(whole(u), u.sum(), exact)
    check(broadcast(1.0, u, u), u.sum(), exact)
    rows = u.reshape(2, -1)
    columns = np.ascontiguousarray(rows.T)
    check(along[1](rows), rows.sum(axis=1), exact / 2)
    check(along[0](columns), columns.sum(axis=0), exact / 2)
