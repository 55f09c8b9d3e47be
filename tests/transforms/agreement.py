"""A transformed function against running the function itself."""

import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg


def differences(f, x, step=1e-4):
    """The gradient, with an error in the fourth power of the step."""
    x = np.asarray(x, float)
    along = lambda e: sum(w * f(x + k * e) for k, w in {-2: 1, -1: -8, 1: 8, 2: -1}.items())
    slopes = [along(step * e.reshape(x.shape)) for e in np.eye(x.size)]
    return np.reshape(slopes, x.shape) / (12 * step)


def assert_agrees(f, x, is_compiled=True, rtol=1e-6):
    both = sg.value_and_grad(f)
    value, slope = both(np.array(x, float))
    assert_allclose(value, f(np.array(x, float)), rtol * 1e-3)
    expected = differences(f, x)
    assert_allclose(slope, expected, rtol, rtol * np.abs(expected).max())
    if is_compiled:
        assert "slow" not in both.explain(np.array(x, float))
