"""Real regressions: NIST's Statistical Reference Datasets, against their certified parameters."""

import json
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import least_squares

import symgrad as sg

DATA = Path(__file__).parents[2] / "shared" / "data" / "nist_strd.json"


def fits(problem):
    """The fitted parameters from each of NIST's two starts."""
    parameters, predictors = sp.symbols(problem["parameters"]), sp.symbols(problem["predictors"])
    y = sp.Symbol("y")
    model = sp.sympify(problem["model"])
    residuals = sg.function([parameters, *predictors, y], model - y)
    data = (*map(np.array, problem["x"]), np.array(problem["y"]))
    jacobian = residuals.jacobian(parameters)
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "max_nfev": 20_000}
    for start in "start1", "start2":
        with np.errstate(all="ignore"):  # The solver's trial steps from far away overflow.
            fit = least_squares(residuals, problem[start], jacobian, args=data, **tight)
        yield start, fit.x


@pytest.mark.skipif(not DATA.exists(), reason="NIST's data is not beside the checkout")
def test_53_of_the_54_nist_fits_reach_six_digits():
    problems = json.loads(DATA.read_text())
    missed = [
        (name, start)
        for name, problem in problems.items()
        for start, found in fits(problem)
        if not np.allclose(found, problem["certified"], rtol=1e-6, atol=0)
    ]
    assert len(problems) == 27
    assert len(missed) <= 1, missed
