"""Forms that put a product's rounding error back do so without a fused multiply-add too."""

import shutil

import mpmath
import numpy as np
import pytest

import symgrad as sg
from tests.exported import run_c, run_python


@pytest.mark.parametrize("run", [run_python, run_c])
@pytest.mark.parametrize("n", [2, 3])
def test_an_exported_determinant_keeps_its_digits(run, n):
    if run is run_c and not (shutil.which("cc") or shutil.which("gcc")):
        pytest.skip("there is no C compiler")
    a = 1e7 * np.pi + np.eye(n)
    with mpmath.workdps(60):
        exact = float(mpmath.det(mpmath.matrix(a.tolist())))
    found = run(sg.trace(np.linalg.det, a=(n, n)), a)
    np.testing.assert_allclose(found, exact, rtol=1e-7 if n == 3 else 1e-14)
