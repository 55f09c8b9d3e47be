"""One transformed function at several points, between which the code takes other ways."""

from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.transforms import transformed
from tests.transforms.agreement import differences

POINTS = np.array([[0.62, 0.35, 0.81], [1.13, 0.52, -0.33], [0.37, 0.94, 0.23]])


def assert_right(f):
    both = sg.value_and_grad(f)
    for p in POINTS:
        value, slope = both(p.copy())
        assert_allclose(value, f(p.copy()), 1e-10)
        assert_allclose(slope, differences(f, p, 1e-5), 1e-6, 1e-7)
    return both


def assert_one_reading(f):
    with mock.patch.object(transformed, "read_call", wraps=transformed.read_call) as read:
        both = assert_right(f)
    assert "slow" not in both.explain(POINTS[0])
    assert read.call_count == 1
