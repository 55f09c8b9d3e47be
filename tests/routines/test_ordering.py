"""Sorting and searching run in the kernel, and order NaN, zeros and ties as NumPy does."""

import numpy as np
import pytest

import symgrad as sg
from symgrad.routines.argsort import Argsort
from symgrad.routines.searchsorted import Searchsorted

ODD = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40, -1e-40, 1.0, -1.0, 2.5]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, bool])
def test_the_order_and_the_places_are_numpys(dtype, monkeypatch):
    monkeypatch.delattr(Argsort, "evaluate")
    monkeypatch.delattr(Searchsorted, "evaluate")
    kind = {np.int64: int, bool: bool}.get(dtype, float)
    a, v = sg.array("a", (2, "n"), kind), sg.array("v", "m")
    places = [np.searchsorted(np.sort(a[0]), v, side) for side in ("left", "right")]
    f = sg.function([a, v], (np.argsort(a), *places, np.searchsorted(np.sort(a[0]), a[1])))
    rng, points = np.random.default_rng(0), np.array(ODD, np.float32)
    for n in (0, 1, 2, 3, 64, 101):
        data = rng.choice(ODD if kind is float else [-(2**63), -1, 0, 2, 2**63 - 1], (2, n))
        table = np.sort((data := data.astype(dtype))[0])
        expected = [np.argsort(data, kind="stable")]
        expected += [np.searchsorted(table, points, side) for side in ("left", "right")]
        for got, wanted in zip(f(data, points), [*expected, np.searchsorted(table, data[1])]):
            assert got.tolist() == wanted.tolist()
