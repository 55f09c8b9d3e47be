"""The example of a Numba loop around a kernel conserves energy, with forces that NumPy confirms."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "molecular_dynamics.py"


def test_the_neighbour_list_changes_length_and_nothing_is_compiled_again(monkeypatch):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--steps=200"])
    run = runpy.run_path(str(EXAMPLE), run_name="__main__")
    kernel, positions, box = run["energy_and_slope"], run["positions"], run["box"]
    assert len(set(run["lengths"])) > 5
    assert len(kernel.signatures) == 1
    assert np.ptp(run["totals"]) < 3e-3 * len(positions)

    def energy(shift):
        return run["potential"](positions + shift, np.transpose(np.tril_indices(216, -1)), box)

    step = 1e-6 * np.random.default_rng(0).normal(size=positions.shape)
    value, slope = kernel(positions, run["neighbours"](positions, box), box)
    assert value == pytest.approx(energy(0), rel=1e-12)
    assert np.sum(slope * step) == pytest.approx((energy(step) - energy(-step)) / 2, rel=1e-5)
