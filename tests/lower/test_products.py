"""Large matrix products agree with NumPy around every size of tile, slab, band and part."""

import numpy as np
import pytest

import symgrad as sg

SIZES = [(0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1), (7, 129, 33), (265, 40, 65), (6, 9000, 70)]
SIZES += [(530, 257, 31), (33, 4100, 32)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_of_either_order_agree_with_numpy(dtype):
    f = sg.trace(
        lambda a, b, at, bt: (a @ b, at.T @ b, a @ bt.T),
        a=("m", "k"),
        b=("k", "n"),
        at=("k", "m"),
        bt=("n", "k"),
    )
    rng = np.random.default_rng(0)
    for m, k, n in SIZES:
        # Small integers make every order of summation exact.
        a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))
        for found in f(a, b, a.T, b.T):
            np.testing.assert_array_equal(found, a @ b)


def test_a_masked_row_of_nan_contributes_nothing_to_a_product():
    def loss(W, X, kept):
        return np.sum(np.where(kept[:, None] > 0, np.tanh(X @ W), 0))

    rng = np.random.default_rng(1)
    W, X, kept = rng.normal(size=(30, 40)), rng.normal(size=(50, 30)), np.arange(50.0) % 5
    expected = X[kept > 0].T @ (1 - np.tanh(X[kept > 0] @ W) ** 2)
    slope = sg.trace(loss, W=("d", "h"), X=("n", "d"), kept="n").grad("W")
    np.testing.assert_allclose(slope(W, X, kept), expected, atol=1e-12)
    X[kept == 0] = np.nan
    np.testing.assert_allclose(slope(W, X, kept), expected, atol=1e-12)
