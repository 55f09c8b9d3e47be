"""Formulas that are too long for one function give the same numbers wherever they stand."""

import numpy as np
import pytest

import symgrad as sg
from symgrad.backends.cpu.llvm import pieces


def long_formula(a, b):
    """Its values live long, and some are conditions, so much has to pass between pieces."""
    values = [a, b, a * b]
    for k in range(pieces.LONGEST // 4):
        x, y = values[-1], values[(7 * k) % len(values)]
        values.append(np.where(x > y, 0.5 * x, np.sin(y + 0.01 * k)) + 0.1 * y)
    return sum(values[::40])


def looped(scan, a, rows):
    return scan(lambda c, row: (0.1 * long_formula(c, row), None), a, rows)[0]


def python_scan(step, carry, rows):
    for row in rows:
        carry, _ = step(carry, row)
    return carry, None


PLACES = {
    "in a loop": lambda _, a, x: long_formula(a, x),
    "before a loop": lambda _, a, x: np.sum(long_formula(a, x[0]) * x),
    "in a scan": lambda scan, a, x: looped(scan, a, x[:3]),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_long_formula_is_right(place):
    f = sg.trace(lambda a, x: PLACES[place](sg.scan, a, x), x="n")
    for n in (3, 1001):
        x = np.random.default_rng(n).normal(size=n)
        np.testing.assert_allclose(f(0.3, x), PLACES[place](python_scan, 0.3, x), rtol=1e-9)


def test_the_gradient_of_a_long_formula_is_right():
    x, step = np.random.default_rng(0).normal(size=1001), 1e-7
    slopes = sg.trace(long_formula).grad("b")(0.3, x)
    differences = (long_formula(0.3, x + step) - long_formula(0.3, x - step)) / (2 * step)
    # A few points lie on a jump.
    assert np.mean(np.isclose(slopes, differences, rtol=1e-4, atol=1e-5)) > 0.99
